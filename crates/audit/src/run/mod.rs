//! Troth's own runs. The walk shares the event types with the machine, and none of its logic.

mod calls;
mod delegated;
mod evidence;
mod join;
mod moves;
mod own_tools;
mod retry;
mod untrusted;
mod writes;

use std::collections::HashMap;

use troth_machine::{Event, Record, Site, Status};
use troth_plan::{Activity, Definition, Map, Step, StepKind};

pub use self::evidence::{Outline, Records, RunEvidence};
use crate::{Kind, Report, Violation, transcript::Transcript};

/// Audits a run, which comes first, and the runs that it started.
pub fn audit(runs: &[RunEvidence<'_>], transcripts: &[Transcript]) -> Report {
    let mut report = Report::new(runs.iter().all(|run| run.definition.is_some()));
    for run in runs {
        let id = &run.id;
        if let Some((index, detail)) = run.damage.clone() {
            let entity_type =
                run.definition.as_ref().map(|each| each.plan.name.clone()).unwrap_or_default();
            let (kind, action) = (Kind::BrokenChain, String::new());
            report.violations.push(Violation {
                index,
                kind,
                action,
                entity_type,
                detail,
                run: Some(id.clone()),
                transcript: None,
            });
        }
        match &run.definition {
            Some(definition) => Walk::new(run, definition, runs, &mut report).run(),
            None => report.gaps.push(format!("the pinned definition of run {id} is missing")),
        }
    }
    untrusted::check(runs, &mut report);
    // Past a break in the chain, every call would seem to have no row.
    if runs.iter().all(|run| run.damage.is_none() && run.newer.is_none()) {
        join::join(runs, transcripts, &mut report);
    }
    report
}

fn has_sandbox(definition: &Definition, step: &Step) -> bool {
    step.effect()
        .is_some_and(|effect| definition.project.sandbox_of(&definition.plan, effect).is_some())
}

struct Walk<'a> {
    run: &'a RunEvidence<'a>,
    definition: &'a Definition,
    all_runs: &'a [RunEvidence<'a>],
    report: &'a mut Report,
    index: u64,
    /// Each step by activity and id, and whether what it writes is private to an element.
    steps: HashMap<(&'a str, &'a str), (&'a Step, bool)>,
    variables: Map,
    position: moves::Position<'a>,
    calls: calls::Calls,
    progress: delegated::Progress<'a>,
    /// What each agent last handed back and had accepted.
    submitted: HashMap<Site, Map>,
}

impl<'a> Walk<'a> {
    fn new(
        run: &'a RunEvidence<'a>,
        definition: &'a Definition,
        all_runs: &'a [RunEvidence<'a>],
        report: &'a mut Report,
    ) -> Self {
        let mut steps = HashMap::new();
        let mut pending: Vec<_> =
            definition.plan.activities.values().map(|each| (each, &each.steps, false)).collect();
        while let Some((activity, block, is_private)) = pending.pop() {
            for step in block.iter() {
                steps.insert((activity.name.as_str(), step.id.as_str()), (step, is_private));
                let is_concurrent =
                    matches!(&step.kind, StepKind::ForEach(each) if each.concurrency.is_some());
                pending.extend(
                    step.blocks()
                        .iter()
                        .map(|inner| (activity, inner, is_private || is_concurrent)),
                );
            }
        }
        let (position, calls, progress, submitted) = Default::default();
        Self {
            run,
            definition,
            all_runs,
            report,
            index: 0,
            steps,
            variables: Map::new(),
            position,
            calls,
            progress,
            submitted,
        }
    }

    fn run(mut self) {
        let mut ended: Option<Status> = None;
        for Record { event, .. } in self.run.records.read() {
            let event = &event;
            self.report.count("stream_length");
            self.report.count("actor_rows");
            if let Some(status) = ended.filter(|_| !matches!(event, Event::Noted { .. })) {
                self.violate(
                    Kind::PostTerminal,
                    "",
                    format!("an event follows the end of the run, which was {status}"),
                );
                break;
            }
            match event {
                Event::RunStarted(start) if self.index == 0 => {
                    self.variables = start.variables.clone()
                }
                Event::RunStarted(_) => self.violate(
                    Kind::StateDiscontinuity,
                    "",
                    "the run starts a second time".to_owned(),
                ),
                Event::RunContinued => self.check_inheritance(),
                Event::RunFinished { status, .. } => ended = Some(*status),
                _ => {}
            }
            if self.definition.plan.delegation.is_some() {
                self.check_delegated(event);
            } else {
                self.check_move(event);
                self.check_call(event);
                self.check_writes(event);
            }
            self.index += 1;
        }
        self.report_lost_transcripts();
        match ended {
            Some(_) => self.report.count("terminal_entities"),
            None if self.run.damage.is_some() => {}
            None if let Some(event) = self.run.newer => self.report.gaps.push(format!(
                "event {event} of run {} was written by a newer Troth; upgrade to audit it",
                self.run.id
            )),
            None => self
                .report
                .gaps
                .push(format!("run {} has not finished, or its last events are lost", self.run.id)),
        }
    }

    fn activity(&self, name: &str) -> Option<&'a Activity> {
        self.definition.plan.activities.get(name)
    }

    fn step(&self, site: &Site) -> Option<&'a Step> {
        self.steps.get(&(site.activity.as_str(), site.step.as_str())).map(|(step, _)| *step)
    }

    fn violate(&mut self, kind: Kind, action: &str, detail: String) {
        self.report.violations.push(Violation {
            index: self.index,
            kind,
            action: action.to_owned(),
            entity_type: self.definition.plan.name.clone(),
            detail,
            run: Some(self.run.id.clone()),
            transcript: None,
        });
    }
}
