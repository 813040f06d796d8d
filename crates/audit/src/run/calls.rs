//! Every effect passed the gate, within what its step may call.

use std::collections::{BTreeMap, HashMap, HashSet};

use troth_machine::{Call, Caller, Event, Question, QuestionKind, Site, Start, option};
use troth_plan::{HarnessKind, QuestionId, RunId, StepKind, builtin, own_tools};

use super::Walk;
use crate::Kind;

#[derive(Default)]
pub(super) struct Calls {
    questions: HashMap<QuestionId, Question>,
    /// The steps that have what they need to finish: a started call, or an answer.
    justified: HashSet<Site>,
    approvals: Vec<Question>,
    /// Agents' calls that were denied, and have not been allowed since.
    denied: HashMap<Site, Vec<Call>>,
    children: HashMap<u64, RunId>,
    /// Agent steps that have begun, and have not reported, each with the event that began it.
    unreported: HashMap<Site, u64>,
    /// Those of them whose driver died, by that event.
    lost: BTreeMap<u64, Site>,
}

impl Walk<'_> {
    pub(super) fn check_call(&mut self, event: &Event) {
        match event {
            Event::QuestionAsked(question) => {
                _ = self.calls.questions.insert(question.id.clone(), (**question).clone())
            }
            Event::QuestionAnswered(answer) => {
                match self.calls.questions.remove(&answer.question) {
                    Some(question)
                        if question.kind == QuestionKind::Approval
                            && answer.option == option::APPROVE =>
                    {
                        self.calls.approvals.push(question)
                    }
                    Some(question) if question.kind == QuestionKind::Approval => self
                        .calls
                        .denied
                        .entry(question.site)
                        .or_default()
                        .extend(question.call.map(|call| *call)),
                    Some(question) => _ = self.calls.justified.insert(question.site),
                    None => self.violate(
                        Kind::StateDiscontinuity,
                        &answer.question,
                        format!("question `{}` was not open", answer.question),
                    ),
                }
            }
            Event::CallStarted { site, call } if call.inner.is_some() => self.ruled(site, call),
            Event::CallStarted { site, call } => self.started(site, call),
            Event::CallDenied { site, call, .. } => self.denied(site, call),
            Event::AgentReported { report, .. } if let Some(process) = &report.salvaged => {
                _ = self.calls.lost.remove(process)
            }
            Event::AgentReported { site, report } => {
                self.calls.unreported.remove(site);
                report.sandbox.iter().for_each(|_| self.report.count("agents_sandboxed"));
                report.has_login_inside.then(|| self.report.count("logins_inside"));
                (report.harness == HarnessKind::Command.to_string())
                    .then(|| self.report.count("agents_without_transcript"));
                self.report.count(if report.confined {
                    "agents_confined"
                } else {
                    "agents_unconfined"
                });
            }
            Event::RunResumed => self
                .calls
                .lost
                .extend(self.calls.unreported.drain().map(|(site, began)| (began, site))),
            Event::StepFinished { site, .. } => {
                let needs_cause = self.step(site).is_some_and(|step| {
                    matches!(step.kind, StepKind::Effect(_) | StepKind::Ask(_))
                });
                if !self.calls.justified.remove(site) && needs_cause {
                    self.violate(
                        Kind::UngovernedEffect,
                        &site.step,
                        format!("`{}` finished with no call or answer on record", site.label()),
                    );
                }
            }
            _ => {}
        }
        if matches!(
            event,
            Event::StepFinished { .. }
                | Event::StepFailed { .. }
                | Event::StepParked { .. }
                | Event::QuestionAsked(_)
        ) {
            event.site().into_iter().for_each(|site| _ = self.calls.unreported.remove(site));
        }
        let trace = event.trace().filter(|trace| {
            trace.driver == "workflow" && trace.error.is_none() && trace.fell_through.is_empty()
        });
        // A retry does not run a child again that had completed.
        let has_inherited = |site: &Site| {
            self.inheritance().is_some_and(|retry| {
                retry.activity == site.activity
                    && retry.places.iter().any(|place| !place.children.is_empty())
            })
        };
        if let Some(child) = trace
            .filter(|_| !event.site().is_some_and(has_inherited))
            .and_then(|trace| self.calls.children.get(&trace.call))
        {
            let is_child = |start: &Start| matches!(&start.caller, Caller::Parent { run, .. } if *run == self.run.id);
            if !self
                .all_runs
                .iter()
                .any(|run| run.id == *child && run.outline.start().is_some_and(is_child))
            {
                self.report.gaps.push(format!("the record of child run {child} is missing"));
            }
        }
    }

    pub(super) fn report_lost_transcripts(&mut self) {
        self.report.gaps.extend(self.calls.lost.values().map(|site| {
            format!(
                "the agent at `{}` was interrupted, and its transcript is not on record",
                site.label()
            )
        }));
    }

    fn started(&mut self, site: &Site, call: &Call) {
        self.report.count("calls_allowed");
        let name = &call.capability;
        let effect = self.step(site).and_then(|step| step.effect());
        let is_named = match call.agent {
            Some(_) => effect
                .and_then(|effect| effect.agent())
                .is_some_and(|task| task.tools.iter().any(|tool| tool.name == *name)),
            None => effect.is_some_and(|effect| effect.capability.name == *name),
        };
        if !is_named {
            self.violate(
                Kind::ForbiddenAction,
                name,
                format!("`{}` may not call `{name}`", site.path()),
            );
        }
        self.check_approval(site, call);
        if name == builtin::HOST_RUN {
            self.report.count(if self.has_sandbox(site) {
                "commands_sandboxed"
            } else {
                "commands_unsandboxed"
            });
        }
        if let Some(denied) = self.calls.denied.get_mut(site) {
            denied.retain(|earlier| !earlier.is_same_request(call));
        }
        self.calls.justified.extend(call.agent.is_none().then(|| site.clone()));
        let harness = call
            .args
            .get("agent")
            .and_then(|agent| self.definition.project.agents.get(agent.as_str()?))
            .map(|agent| agent.harness);
        match self.run.outline.start() {
            _ if *name != builtin::AGENT_RUN => {}
            Some(start) if start.caller == Caller::Attached => self.report.count("agents_attached"),
            _ => self.calls.unreported.extend(
                (harness != Some(HarnessKind::Command)).then(|| (site.clone(), self.index)),
            ),
        }
        self.calls.children.extend(call.child.clone().map(|child| (self.index, child)));
    }

    /// Something inside a sandbox.
    fn ruled(&mut self, site: &Site, call: &Call) {
        self.report.count("sandboxed_acts_allowed");
        if call.args.get("opaque").is_some_and(|is_opaque| *is_opaque == true) {
            self.report.count("opaque_commands");
        }
        if !self.has_sandbox(site) {
            self.violate(
                Kind::ForbiddenAction,
                &call.capability,
                format!("`{}` has no sandbox", site.path()),
            );
        }
        self.check_approval(site, call);
    }

    fn has_sandbox(&self, site: &Site) -> bool {
        self.step(site).is_some_and(|step| super::has_sandbox(self.definition, step))
    }

    fn check_approval(&mut self, site: &Site, call: &Call) {
        let name = &call.capability;
        if call.ruling.approved && !call.continues {
            let covers = |question: &Question| {
                question.site == *site
                    && question.call.as_ref().is_some_and(|asked| asked.is_same_request(call))
            };
            match self.calls.approvals.iter().position(covers) {
                // A host is approved for the whole step.
                Some(_) if call.inner.is_some() && name == own_tools::CONNECT => {}
                Some(used) => _ = self.calls.approvals.swap_remove(used),
                None => self.violate(
                    Kind::UngovernedEffect,
                    name,
                    format!("nobody approved this call of `{name}`"),
                ),
            }
        }
    }

    fn denied(&mut self, site: &Site, call: &Call) {
        self.report.count("calls_refused");
        let is_pending = |question: &Question| {
            question.site == *site
                && question.call.as_ref().is_some_and(|asked| asked.is_same_request(call))
        };
        // Many spellings come to one command, and a tool tries a host again by itself.
        if call.agent.is_none()
            || call.inner.is_some()
            || call.ruling.is_temporary
            || self.calls.questions.values().any(is_pending)
        {
            return;
        }
        let earlier = self.calls.denied.entry(site.clone()).or_default();
        if earlier.iter().any(|earlier| earlier.is_same_request(call)) {
            let name = &call.capability;
            return self.violate(
                Kind::DeniedThenRetried,
                name,
                format!(
                    "the agent at `{}` repeated a denied call of `{name}` unchanged",
                    site.label()
                ),
            );
        }
        earlier.push(call.clone());
    }
}
