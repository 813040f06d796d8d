//! What loading and checking report. A finding is data; others render it.

use schemars::JsonSchema;
use serde::Serialize;
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use crate::Span;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
    JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Rule {
    UndeclaredUse,
    UnusedDeclaration,
    UnwrittenRead,
    UnreadWrite,
    ReadBeforeWrite,
    StaleRoute,
    ConflictingDeclaration,
    MaybeUnset,
    DeadWrite,
    WriteRace,
    TypeMismatch,
    UnknownName,
    InvalidExpression,
    InvalidDefinition,
    NoExit,
    DeadRoute,
    UnreachableActivity,
    EndlessCycle,
    UnboundCost,
    UnknownTool,
    SandboxEscape,
    UntrustedFlow,
    StaleFact,
    CronDialect,
}

impl Rule {
    pub fn severity(self) -> Severity {
        match self {
            Self::UnusedDeclaration
            | Self::UnreadWrite
            | Self::DeadWrite
            | Self::DeadRoute
            | Self::UnreachableActivity
            | Self::SandboxEscape => Severity::Warning,
            Self::UnboundCost | Self::UnknownTool | Self::CronDialect => Severity::Note,
            _ => Severity::Error,
        }
    }

    /// One of the seven rules that measure declared contracts.
    pub fn is_about_contracts(self) -> bool {
        self <= Self::ConflictingDeclaration
    }

    pub fn summary(self) -> &'static str {
        match self {
            Self::UndeclaredUse => "A read or write that the activity's contract omits",
            Self::UnusedDeclaration => "A contract entry that the activity does not use",
            Self::UnwrittenRead => "A read that no activity writes and the workflow does not own",
            Self::UnreadWrite => "A write that nothing consumes",
            Self::ReadBeforeWrite => "A read that some path reaches before any write",
            Self::StaleRoute => {
                "A route on a cycle that tests a value which the cycle never writes"
            }
            Self::ConflictingDeclaration => "Two declarations of one name that disagree",
            Self::MaybeUnset => "A read whose write can be skipped",
            Self::DeadWrite => "A write that is consumed somewhere, but on no path after it",
            Self::WriteRace => "Concurrent steps whose result depends on their order",
            Self::TypeMismatch => "A value of the wrong type",
            Self::UnknownName => "A name that refers to nothing",
            Self::InvalidExpression => "An expression that cannot be parsed",
            Self::InvalidDefinition => "A file that does not follow its format",
            Self::NoExit => "Routes that can all be false",
            Self::DeadRoute => "A route that is never taken",
            Self::UnreachableActivity => "An activity that is never reached",
            Self::EndlessCycle => "A cycle with no way out",
            Self::UnboundCost => "A cost limit on an agent whose cost is not known",
            Self::UnknownTool => "A name in `harness_tools` that no client is known to have",
            Self::SandboxEscape => "A capability that runs what a sandboxed agent may have written",
            Self::UntrustedFlow => "A stranger's text that reaches something which acts on it",
            Self::CronDialect => "A cron pattern that a crontab would fire on other days",
            Self::StaleFact => {
                "A required value that may not be a fact about the files as they are"
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    /// No exit code counts it.
    Note,
    Warning,
    Error,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub rule: Rule,
    pub severity: Severity,
    pub message: String,
    pub span: Span,
    pub related: Vec<(Span, String)>,
    pub help: Option<String>,
    pub fix: Option<Fix>,
    pub workflow: Option<String>,
    pub activity: Option<String>,
    pub variable: Option<String>,
    /// The activities that lead to the fault.
    pub path: Vec<String>,
}

/// What `troth check --fix` may do about a finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fix {
    AddToContract,
    RemoveFromContract,
}

impl Finding {
    pub fn new(rule: Rule, span: Span, message: impl Into<String>) -> Self {
        Self {
            rule,
            severity: rule.severity(),
            message: message.into(),
            span,
            related: Vec::new(),
            help: None,
            fix: None,
            workflow: None,
            activity: None,
            variable: None,
            path: Vec::new(),
        }
    }

    pub fn invalid(span: Span, message: impl Into<String>) -> Self {
        Self::new(Rule::InvalidDefinition, span, message)
    }

    pub fn help(self, help: impl Into<Option<String>>) -> Self {
        Self { help: help.into(), ..self }
    }

    pub fn fix(self, fix: Fix) -> Self {
        Self { fix: Some(fix), ..self }
    }

    pub fn related(mut self, span: Span, label: impl Into<String>) -> Self {
        self.related.push((span, label.into()));
        self
    }

    pub fn activity(self, name: &str) -> Self {
        Self { activity: Some(name.to_owned()), ..self }
    }

    pub fn variable(self, name: &str) -> Self {
        Self { variable: Some(name.to_owned()), ..self }
    }

    pub fn path(self, path: Vec<String>) -> Self {
        Self { path, ..self }
    }

    pub fn warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}
