//! The project: capabilities, agents, secrets and who may do what.

use std::{sync::Arc, time::Duration};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantNames};

use crate::{
    Declaration, Declarations, ExitCodes, Expr, Named, Plan, Prices, Sandbox, Span, Type,
    expr::Entry, limits,
};

/// The capabilities that every project has.
pub mod builtin {
    pub const ECHO: &str = "core.echo";
    pub const ASK: &str = "core.ask";
    pub const PROPOSE: &str = "core.propose";
    pub const RECEIPT: &str = "core.receipt";
    pub const HOST_RUN: &str = "host.run";
    pub const AGENT_RUN: &str = "agent.run";
    pub const LANE_RUN: &str = "lane.run";
}

#[derive(Clone, Debug)]
pub struct Project {
    pub agents: IndexMap<String, Agent>,
    pub sandboxes: IndexMap<String, Sandbox>,
    /// The environment variable behind each secret.
    pub secrets: IndexMap<String, String>,
    pub capabilities: IndexMap<String, Arc<Capability>>,
    /// Workflows that capabilities wrap, by file.
    pub workflows: IndexMap<String, Arc<Plan>>,
    pub permissions: Permissions,
    pub notify: Option<Notify>,
    pub prices: Prices,
    pub budget: Option<Budget>,
    /// Something did not load, so a name that seems unknown may not be.
    pub is_partial: bool,
}

/// The part of a project that a run never pins.
#[derive(Clone, Debug, Default)]
pub struct Permissions {
    /// The roles of each user and agent.
    pub roles: IndexMap<String, Vec<String>>,
    pub policy: Option<Named>,
}

/// What all the runs of a project may spend in any stretch of time of the length `per`.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub cost_usd: f64,
    pub per: Duration,
}

#[derive(Clone, Debug)]
pub struct Notify {
    pub on: Vec<String>,
    pub means: Means,
}

/// Its expressions read the run's report, as `run`.
#[derive(Clone, Debug)]
pub enum Means {
    Command { argv: Vec<String>, env: Option<Expr> },
    Call { capability: Named, args: Vec<Entry> },
}

#[derive(Clone, Debug)]
pub struct Agent {
    pub harness: HarnessKind,
    /// Replaces the harness's usual program. For [`HarnessKind::Command`] it is the whole command.
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub model: Option<String>,
    /// `None` confines the agent wherever the machine can.
    pub confine: Option<bool>,
    pub sandbox: Option<Named>,
    /// For how long it may show no sign of life.
    pub stall: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum HarnessKind {
    ClaudeCode,
    Codex,
    Command,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    IntoStaticStr,
    VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Class {
    Read,
    Write,
    Destructive,
}

#[derive(Clone, Debug)]
pub struct Capability {
    pub name: String,
    pub span: Span,
    pub description: Option<String>,
    pub class: Class,
    /// `None` where only the driver knows them.
    pub args: Option<Declarations>,
    pub result: Type,
    /// Tried in order. A built-in capability has none.
    pub drivers: Vec<DriverSpec>,
    /// The only fields of a result that an agent or `troth call` sees.
    pub fields: Option<Vec<String>>,
    pub rate_limit: Option<RateLimit>,
    pub timeout: Option<Duration>,
    pub is_idempotent: bool,
    /// The roles that may answer its approvals. With none, anyone may.
    pub approvers: Vec<Named>,
    /// What it gives holds a stranger's text.
    pub is_untrusted: bool,
    /// Its author says that such text does no harm in its arguments.
    pub accepts_untrusted: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct RateLimit {
    pub calls: u64,
    pub per: Duration,
}

/// What is made of an HTTP response.
#[derive(Clone, Debug)]
pub struct Reading {
    /// With none, every 2xx.
    pub ok: Vec<u16>,
    /// The result has the status and headers beside the body.
    pub is_whole: bool,
    /// The most pages to read, where `Link` is followed.
    pub pages: Option<u64>,
}

impl Reading {
    pub fn accepts(&self, status: u16) -> bool {
        if self.ok.is_empty() { (200..300).contains(&status) } else { self.ok.contains(&status) }
    }
}

/// How a capability is carried out. Each `request` is evaluated on the call's arguments.
#[derive(Clone, Debug)]
pub enum DriverSpec {
    Command {
        request: Vec<Entry>,
        ok: ExitCodes,
    },
    Http {
        request: Vec<Entry>,
        reading: Reading,
    },
    /// The request describes the server: `argv` and `env`, or `url` and `headers`.
    Mcp {
        request: Vec<Entry>,
        tool: String,
    },
    Workflow {
        file: Named,
    },
}

impl DriverSpec {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Command { .. } => "command",
            Self::Http { .. } => "http",
            Self::Mcp { .. } => "mcp",
            Self::Workflow { .. } => "workflow",
        }
    }

    pub fn request(&self) -> &[Entry] {
        match self {
            Self::Command { request, .. }
            | Self::Http { request, .. }
            | Self::Mcp { request, .. } => request,
            Self::Workflow { .. } => &[],
        }
    }

    pub fn part(&self, name: &str) -> Option<&Expr> {
        self.request().iter().find(|entry| entry.name == name).map(|entry| &entry.value)
    }

    pub fn workflow(&self) -> Option<&Named> {
        match self {
            Self::Workflow { file } => Some(file),
            _ => None,
        }
    }
}

impl Capability {
    pub fn new(name: Named, class: Class) -> Self {
        Self {
            name: name.name,
            span: name.span,
            description: None,
            class,
            args: None,
            result: Type::Any,
            drivers: Vec::new(),
            fields: None,
            rate_limit: None,
            timeout: None,
            is_idempotent: false,
            approvers: Vec::new(),
            is_untrusted: false,
            accepts_untrusted: false,
        }
    }

    pub fn is_built_in(&self) -> bool {
        self.drivers.is_empty()
    }

    /// The kind of step that stands for this capability, which nothing else may call.
    pub fn own_step(&self) -> Option<&'static str> {
        match self.name.as_str() {
            builtin::HOST_RUN => Some("run"),
            builtin::AGENT_RUN => Some("agent"),
            builtin::LANE_RUN => Some("lane"),
            _ => None,
        }
    }

    /// Whether a call with an unknown outcome may simply be made again.
    pub fn is_repeatable(&self) -> bool {
        self.class == Class::Read || self.is_idempotent
    }
}

impl Project {
    pub const DEFAULT_AGENT: &str = "default";

    pub fn workflows_called_by<'a>(
        &'a self,
        plan: &'a Plan,
    ) -> impl Iterator<Item = &'a Arc<Plan>> {
        plan.effects()
            .flat_map(|effect| effect.capabilities())
            .filter_map(|called| self.capabilities.get(&called.name))
            .flat_map(|capability| self.workflows_behind(capability))
    }

    pub fn workflows_behind<'a>(
        &'a self,
        capability: &'a Capability,
    ) -> impl Iterator<Item = &'a Arc<Plan>> {
        capability.drivers.iter().filter_map(|driver| self.workflows.get(&driver.workflow()?.name))
    }

    /// These workflows and those that they can call, directly or not.
    pub fn reachable_from<'a>(&'a self, mut plans: Vec<&'a Arc<Plan>>) -> Vec<&'a Arc<Plan>> {
        let mut visited = 0;
        while let Some(plan) = plans.get(visited).copied() {
            for child in self.workflows_called_by(plan) {
                if !plans.iter().any(|known| known.span == child.span) {
                    plans.push(child);
                }
            }
            visited += 1;
        }
        plans
    }
}

impl Default for Project {
    fn default() -> Self {
        let agent = |harness| Agent {
            harness,
            command: Vec::new(),
            args: Vec::new(),
            model: None,
            confine: None,
            sandbox: None,
            stall: limits::DEFAULT_STALL,
        };
        let workspace = Sandbox { name: Sandbox::WORKSPACE.to_owned(), ..Sandbox::default() };
        Self {
            sandboxes: [(workspace.name.clone(), workspace)].into(),
            agents: [
                (Self::DEFAULT_AGENT, HarnessKind::ClaudeCode),
                ("claude", HarnessKind::ClaudeCode),
                ("codex", HarnessKind::Codex),
            ]
            .map(|(name, harness)| (name.to_owned(), agent(harness)))
            .into(),
            secrets: IndexMap::new(),
            capabilities: builtins().map(|each| (each.name.clone(), Arc::new(each))).into(),
            workflows: IndexMap::new(),
            permissions: Permissions::default(),
            notify: None,
            prices: Prices::default(),
            budget: None,
            is_partial: false,
        }
    }
}

/// What a command gives.
pub fn command_result() -> Type {
    Type::object([
        ("stdout", Type::String),
        ("stderr", Type::String),
        ("exit_code", Type::Integer),
        ("lines", Type::array(Type::String)),
        ("json", Type::Any),
    ])
}

/// What an agent gives, besides its returns.
pub fn agent_result() -> Type {
    Type::object([(REPLY, Type::String)])
}

/// An agent's closing message.
pub const REPLY: &str = "reply";

/// What an answered question gives.
pub fn answer_result(option: Type) -> Type {
    Type::object([("option", option), ("note", Type::String), ("by", Type::String)])
}

/// What a wait for a signal gives.
pub fn signal_result() -> Type {
    Type::object([("value", Type::Any), ("timed_out", Type::Boolean)])
}

fn builtins() -> [Capability; 7] {
    let text = || Declaration::from(Type::String);
    let maybe_text = || Declaration::optional(Type::String);
    let texts = || Type::array(Type::String);
    let untyped = |name: &str, class, description: &str| Capability {
        description: Some(description.to_owned()),
        // A proposal does nothing until a person has chosen.
        accepts_untrusted: name == builtin::PROPOSE,
        ..Capability::new(Named::new(name, Span::default()), class)
    };
    let typed = |capability, args: &[(&str, Declaration)], result| Capability {
        args: Some(args.iter().map(|(name, each)| ((*name).to_owned(), each.clone())).collect()),
        result,
        ..capability
    };
    let statuses = ["succeeded", "failed", "timeout", "output-missing", "refused", "error"];
    let lane_result = Type::object([
        ("status", Type::OneOf(Type::String.into(), statuses.map(Into::into).into())),
        ("outputs", Type::array(Type::Any)),
        ("evidence_dir", Type::String),
    ]);
    [
        untyped(builtin::ECHO, Class::Read, "Returns its arguments."),
        typed(
            untyped(builtin::ASK, Class::Read, "Asks a person a question."),
            &[("question", text()), ("options", Declaration::optional(texts()))],
            answer_result(Type::String),
        ),
        typed(
            untyped(
                builtin::PROPOSE,
                Class::Write,
                "Proposes a change to a workflow, as a decision file has it.",
            ),
            &[
                ("workflow", maybe_text()),
                ("issue", maybe_text()),
                ("question", text()),
                ("options", Type::array(Type::object([])).into()),
            ],
            Type::object([("id", Type::String), ("state", Type::String)]),
        ),
        typed(
            untyped(
                builtin::RECEIPT,
                Class::Read,
                "Gives the signed receipt of a child run that has finished.",
            ),
            &[("run", maybe_text())],
            Type::object([
                ("run", Type::String),
                ("tree", Type::String),
                ("envelope", Type::String),
                ("markdown", Type::String),
            ]),
        ),
        typed(
            untyped(builtin::HOST_RUN, Class::Write, "Runs a command."),
            &[
                ("argv", texts().into()),
                ("program", text()),
                ("command", text()),
                ("opaque", Type::Boolean.into()),
                ("cwd", maybe_text()),
            ],
            command_result(),
        ),
        typed(
            untyped(builtin::AGENT_RUN, Class::Write, "Runs an agent."),
            &[
                ("agent", text()),
                ("prompt", text()),
                ("model", maybe_text()),
                ("cwd", maybe_text()),
            ],
            Type::Any,
        ),
        typed(
            untyped(builtin::LANE_RUN, Class::Write, "Runs a declared build in a guest."),
            &[("lane", text()), ("commit", maybe_text()), ("guest", maybe_text())],
            lane_result,
        ),
    ]
}
