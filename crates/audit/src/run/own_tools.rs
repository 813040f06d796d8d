//! Joins the agent's own tools to their rulings. Only a sandboxed agent has any.

use std::collections::{HashMap, HashSet};

use troth_machine::{Caller, Event, Site};
use troth_plan::{all_steps, builtin};

use super::{RunEvidence, has_sandbox};
use crate::transcript::{ToolCall, Transcript};

/// Codex's default model calls each tool from a script, which does nothing else.
const SCRIPTS: [&str; 2] = ["exec", "wait"];

#[derive(Default)]
pub(super) struct Rulings<'a> {
    /// By the use's id: whether it was allowed.
    allowed: HashMap<&'a str, bool>,
    /// By each stored transcript's path: its run, and whether its agent had a sandbox.
    stored: Vec<(&'a str, &'a RunEvidence<'a>, bool)>,
    /// Whether each agent had one.
    kinds: HashSet<bool>,
}

pub(super) enum Joined<'a> {
    Ruled,
    /// It ran in this run, with no ruling or against one.
    Ungoverned(Option<&'a RunEvidence<'a>>, &'static str),
    NotJudged,
    /// It did nothing by itself.
    Nothing,
}

impl<'a> Rulings<'a> {
    pub(super) fn of(runs: &'a [RunEvidence<'a>]) -> Self {
        let mut rulings = Self::default();
        for run in runs {
            let is_attached =
                run.outline.start().is_some_and(|start| start.caller == Caller::Attached);
            let is_sandboxed = |site: &Site| {
                let definition = run.definition.as_ref()?;
                let step = all_steps(&definition.plan.activities.get(&site.activity)?.steps)
                    .find(|step| step.id == site.step)?;
                Some(!is_attached && has_sandbox(definition, step))
            };
            for (_, event) in run.outline.events() {
                let (call, is_allowed) = match event {
                    Event::AgentReported { site, report } => {
                        let is_sandboxed =
                            report.sandbox.is_some() || is_sandboxed(site) == Some(true);
                        rulings.stored.extend(
                            report
                                .transcripts
                                .iter()
                                .map(|file| (file.path.as_str(), run, is_sandboxed)),
                        );
                        continue;
                    }
                    Event::CallStarted { site, call } if call.capability == builtin::AGENT_RUN => {
                        rulings.kinds.insert(is_sandboxed(site) == Some(true));
                        continue;
                    }
                    Event::CallStarted { call, .. } => (call, true),
                    Event::CallDenied { call, .. } => (call, false),
                    Event::QuestionAsked(question) if let Some(call) = &question.call => {
                        (call, false)
                    }
                    _ => continue,
                };
                if let Some(id) = call.harness_id.as_deref().filter(|_| call.inner.is_some()) {
                    *rulings.allowed.entry(id).or_insert(true) &= is_allowed;
                }
            }
        }
        rulings
    }

    pub(super) fn join(&self, transcript: &Transcript, id: &str, call: &ToolCall) -> Joined<'a> {
        let stored = || self.stored.iter().find(|(path, ..)| transcript.name.ends_with(path));
        // One that was handed in could be of any agent of the run.
        let is_sandboxed = || {
            stored().map_or(self.kinds == HashSet::from([true]), |(.., is_sandboxed)| *is_sandboxed)
        };
        let (has_run, run) = (call.has_exit_code || call.succeeded == Some(true), || {
            stored().map(|(_, run, _)| *run)
        });
        match self.allowed.get(id) {
            Some(false) if has_run => Joined::Ungoverned(run(), "although it was refused"),
            Some(_) => Joined::Ruled,
            None if !is_sandboxed() || !transcript.format.has_global_ids() => Joined::NotJudged,
            None if has_run => Joined::Ungoverned(run(), "with no ruling"),
            // The client refused it before it would have asked.
            None if call.succeeded == Some(false) || SCRIPTS.contains(&&*call.name) => {
                Joined::Nothing
            }
            None => Joined::NotJudged,
        }
    }
}
