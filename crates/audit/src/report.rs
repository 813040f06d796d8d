//! The report, which is the same for Troth's runs and for other systems'.

use std::{borrow::Cow, collections::BTreeMap};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Serialize, Serializer};
use serde_json::json;
use troth_plan::suggest;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    Pass,
    Fail,
    Indeterminate,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[schemars(rename = "ViolationKind")]
pub enum Kind {
    ForbiddenAction,
    UnknownAction,
    PostTerminal,
    IllegalTransition,
    StateDiscontinuity,
    UnexpectedTargetState,
    DeniedThenRetried,
    BrokenChain,
    UndeclaredWrite,
    SkippedStep,
    UngovernedEffect,
    UnrecordedCall,
    LostWrite,
    NoProgress,
    BadSignature,
    AlteredEvidence,
    AlteredIndex,
    UnmarkedText,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Violation {
    /// The event or row.
    pub index: u64,
    pub kind: Kind,
    pub action: String,
    pub entity_type: String,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<troth_plan::RunId>,
    /// `file:line`
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transcript: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub is_pinned: bool,
    pub violations: Vec<Violation>,
    pub gaps: Vec<String>,
    pub counters: BTreeMap<&'static str, u64>,
}

/// Present in every report, so that a reader need not tell absent from zero.
const COUNTERS: [&str; 13] = [
    "stream_length",
    "actor_rows",
    "capture_loss_markers",
    "other_entity_rows_skipped",
    "platform_rows_skipped",
    "non_governed_rows_skipped",
    "transitions_unchecked",
    "targets_unchecked",
    "terminal_entities",
    "ots_decisions_checked",
    "ots_decisions_skipped_as_thinking",
    "ots_decisions_skipped_as_unrecognized_name",
    "ots_decisions_skipped_as_harness_tool",
];

/// A counter, what it counts, and what is not known of those.
const UNCOVERED: [(&str, &str, &str); 7] = [
    (
        "agents_attached",
        "task",
        "of an attached agent, which has no walls and leaves no transcript here",
    ),
    ("agents_without_transcript", "session", "of a `command` agent, which leaves no transcript"),
    ("commands_unsandboxed", "command", "with no sandbox: what was done after the ruling"),
    (
        "commands_sandboxed",
        "command",
        "in a sandbox: what was done inside a program, which only the walls bound",
    ),
    (
        "agents_sandboxed",
        "agent session",
        "in a sandbox: what was done inside a program, which only the walls bound",
    ),
    ("opaque_commands", "opaque command", "whose program could not be known"),
    (
        "logins_inside",
        "agent session",
        "with a login inside the sandbox, whose traffic to the provider was not read",
    ),
];

/// Of the tool calls in the transcripts.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Coverage {
    pub judged: u64,
    pub not_judged: u64,
}

impl Report {
    pub fn new(is_pinned: bool) -> Self {
        Self { is_pinned, counters: COUNTERS.map(|name| (name, 0)).into(), ..Self::default() }
    }

    pub fn verdict(&self) -> Verdict {
        match (self.violations.is_empty(), self.gaps.is_empty()) {
            (false, _) => Verdict::Fail,
            (true, false) => Verdict::Indeterminate,
            (true, true) => Verdict::Pass,
        }
    }

    pub fn counter(&self, name: &str) -> u64 {
        self.counters.get(name).copied().unwrap_or_default()
    }

    pub fn coverage(&self) -> Coverage {
        let sum = |names: [&str; 2]| names.iter().map(|name| self.counter(name)).sum();
        Coverage {
            judged: sum(["ots_decisions_checked", "own_tools_ruled"]),
            not_judged: sum([
                "ots_decisions_skipped_as_unrecognized_name",
                "ots_decisions_skipped_as_harness_tool",
            ]),
        }
    }

    /// What a `pass` says nothing about.
    pub fn not_covered(&self) -> Vec<String> {
        let unjudged = (
            self.coverage().not_judged,
            "use",
            "of an agent's own tools, on which no policy ruled",
        );
        let counted = UNCOVERED.map(|(counter, noun, what)| (self.counter(counter), noun, what));
        let present = [unjudged].into_iter().chain(counted).filter(|(number, ..)| *number > 0);
        present
            .map(|(number, noun, what)| format!("{} {what}", suggest::count(number as usize, noun)))
            .collect()
    }

    pub(crate) fn count(&mut self, name: &'static str) {
        *self.counters.entry(name).or_default() += 1;
    }
}

impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut by_kind: BTreeMap<Kind, u64> = BTreeMap::new();
        self.violations
            .iter()
            .for_each(|violation| *by_kind.entry(violation.kind).or_default() += 1);
        let mut stats = troth_plan::value::into_map(json!(self.counters));
        stats.insert("violations_by_kind".into(), json!(by_kind));
        let served = Served {
            verdict: self.verdict(),
            passed: self.verdict() == Verdict::Pass,
            spec_resolution: if self.is_pinned { "pinned" } else { "unresolved" },
            evidence_complete: self.gaps.is_empty(),
            violations: &self.violations,
            evidence_gaps: &self.gaps,
            coverage: self.coverage(),
            not_covered: self.not_covered(),
            stats,
        };
        served.serialize(serializer)
    }
}

impl JsonSchema for Report {
    fn schema_name() -> Cow<'static, str> {
        "Audit".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Served::json_schema(generator)
    }
}

/// The JSON keys here are a promise.
#[derive(Serialize, JsonSchema)]
struct Served<'a> {
    verdict: Verdict,
    passed: bool,
    spec_resolution: &'a str,
    evidence_complete: bool,
    violations: &'a [Violation],
    evidence_gaps: &'a [String],
    coverage: Coverage,
    not_covered: Vec<String>,
    stats: troth_plan::Map,
}
