//! What a retry takes over from a run that failed or was cancelled.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use troth_plan::{
    Activity, Block, Definition, Map, RunId, Step, StepKind, Target, Value, are_alike,
};

use crate::{
    Call, Conversation, Event, FinishedCall, Labels, Record, Recovery, Run, Site, Status, Via,
    evolve,
    evolve::{can_continue, interrupt, settle_on},
    is_default,
    next::{self, step::At},
    strand::{Bodies, History, State, Strand, StrandId},
};

/// A stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inheritance {
    /// The run that is retried.
    pub of: RunId,
    /// The run whose state is taken, which `--from` may find further back, and after how many events.
    pub source: (RunId, u64),
    pub activity: String,
    /// This one included.
    pub visits: BTreeMap<String, u32>,
    /// A step comes before its bodies.
    pub places: Vec<Place>,
    /// The variables that a person, or a parent run, gave other values.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub set: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub conversations: BTreeMap<String, Conversation>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub signals: Vec<(String, Value)>,
}

/// Where one strand stood, and what it had to show.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Place {
    /// The place that it is a body of, and which body.
    pub parent: Option<(usize, u64)>,
    /// How many steps of its block are over.
    pub position: usize,
    pub element: Option<(String, Value)>,
    pub overlay: Option<Map>,
    pub bodies: Option<Bodies>,
    /// Where its `on_error` was about to take the run.
    pub leaving: Option<String>,
    pub failures: u32,
    /// Its own call, where that may have taken effect, and the run that first made it.
    pub doubt: Option<(Call, RunId)>,
    pub children: Vec<RunId>,
    /// Its agent has work to go on with.
    pub interruption: Option<String>,
    pub submitted: Option<Map>,
    pub cut_calls: Vec<Call>,
    pub unseen_calls: Vec<FinishedCall>,
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Labels,
    #[serde(skip_serializing_if = "is_default")]
    pub gathered: Labels,
    #[serde(skip_serializing_if = "is_default")]
    pub has_read_text: bool,
}

/// Why a workflow, as it is now, cannot go on from where a run stood.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unfit {
    #[error("the workflow no longer has the activity `{0}`; name another with `--from`")]
    NoActivity(String),
    #[error(
        "the step `{activity}/{step}` has been edited or moved since it ran, so the run cannot go on behind it; use `--from {activity}`"
    )]
    Edited { activity: String, step: String },
}

/// A run as it stood at the point that a retry goes on from.
pub struct Remains {
    pub run: Run,
}

impl Remains {
    /// Where it stopped: before its `finally`, unless only that failed.
    pub fn at_end(mut run: Run, records: &[Record]) -> Self {
        for record in records.iter().skip(1) {
            match &record.event {
                Event::RunFinished { .. } => break,
                Event::ActivityEntered { via: Via::Finally, .. }
                    if run.ending != Some(Status::Completed) =>
                {
                    break;
                }
                // The step is tried again, so what its handler wrote does not hold.
                Event::StepFailed {
                    site,
                    failure,
                    then: Recovery::Handled { to: Some(to), .. },
                    trace,
                } if to == Target::FAIL => {
                    let (site, failure, trace) = (site.clone(), failure.clone(), trace.clone());
                    let event = Event::StepFailed { site, failure, then: Recovery::Fatal, trace };
                    evolve(&mut run, &Record { event, ..record.clone() });
                }
                _ => evolve(&mut run, record),
            }
        }
        let length = run.length;
        while let Some((event, first)) = Self::overdue(&run).zip(records.first()) {
            evolve(&mut run, &Record { event, ..first.clone() });
        }
        Self { run: Run { length, ..run } }
    }

    /// What was only waiting to be recorded: the beginning of a run that was cancelled in its queue, or the end of a body.
    fn overdue(run: &Run) -> Option<Event> {
        let end_of = |body: &Strand| {
            let (owner, index) = body.parent.filter(|_| body.step().is_none())?;
            let event =
                At::new(run, run.strands.get(&owner)?, run.updated_at)?.finish_body(body, index);
            Some(event).filter(|event| matches!(event, Event::BodyFinished { .. }))
        };
        next::begin(run).or_else(|| run.strands.values().find_map(end_of))
    }

    /// At the latest start of an activity among these records, if there is one.
    pub fn at_start_of(activity: &str, mut run: Run, records: &[Record]) -> Option<Self> {
        let entry = records.iter().rposition(|record| {
            matches!(&record.event, Event::ActivityEntered { activity: entered, .. } if entered == activity)
        });
        // A retry that went back began its activity without entering it.
        let begun = run
            .start
            .retry
            .as_ref()
            .filter(|retry| retry.activity == activity && retry.places == [Place::default()]);
        let continued =
            || begun.and(records.iter().position(|record| record.event == Event::RunContinued));
        records
            .iter()
            .take(entry.or_else(continued)? + 1)
            .skip(1)
            .for_each(|record| evolve(&mut run, record));
        // A client cannot take a conversation back.
        run.conversations.clear();
        Some(Self { run })
    }

    pub fn inheritance(&self, of: &RunId, now: &Definition) -> Result<Inheritance, Unfit> {
        let run = &self.run;
        let name = &run.path.last().cloned().unwrap_or_default();
        let activity =
            now.plan.activities.get(name).ok_or_else(|| Unfit::NoActivity(name.clone()))?;
        let ids: Vec<_> = run.strands.keys().copied().collect();
        let mut places: Vec<_> =
            run.strands.values().map(|strand| self.place(strand, &ids)).collect();
        let blocks = blocks(activity, &places);
        for ((strand, place), block) in run.strands.values().zip(&mut places).zip(blocks) {
            if let Some(step) = edited_step(strand, place, &block) {
                return Err(Unfit::Edited { activity: name.clone(), step });
            }
            match strand.step().zip(block.get(place.position)) {
                Some((old, new)) if old.opens_like(new) => {}
                // Its agent is asked for something else now.
                Some((old, new)) if old.id == new.id => place.submitted = None,
                _ => (place.submitted, place.interruption, place.unseen_calls) = Default::default(),
            }
        }
        let harness = |definition: &Definition, conversation: &str| {
            Some(definition.project.agents.get(conversation.split_once(": ")?.0)?.harness)
        };
        let conversations = run
            .conversations
            .iter()
            .filter(|(name, _)| harness(now, name) == harness(&run.definition, name));
        let taken = run.strands.values().filter_map(|strand| match &strand.state {
            State::Signalled(value) => Some((strand.history.signal.clone()?, value.clone())),
            _ => None,
        });
        Ok(Inheritance {
            of: of.clone(),
            source: (run.id.clone(), run.length),
            activity: name.clone(),
            visits: run.visits.clone().into_iter().collect(),
            places,
            set: Vec::new(),
            conversations: conversations.map(|(name, each)| (name.clone(), each.clone())).collect(),
            signals: taken.chain(run.signals.iter().cloned()).collect(),
        })
    }

    /// The steps that it goes on with, each with the child runs that it has had.
    pub fn steps(&self) -> Vec<(Site, Vec<RunId>)> {
        let leaves =
            self.run.strands.values().filter(
                |strand| !matches!(&strand.state, State::Open(bodies) if bodies.running > 0),
            );
        leaves
            .filter_map(|strand| Some((self.run.site(strand)?, children_of(&strand.history))))
            .collect()
    }

    /// The variables from which a `for_each` that is under way has taken its elements.
    pub fn lists_in_use(&self) -> impl Iterator<Item = &str> {
        let open =
            self.run.strands.values().filter(|strand| matches!(strand.state, State::Open(_)));
        let lists = open.filter_map(|strand| match &strand.step()?.kind {
            StepKind::ForEach(each) => Some(each.over.names()),
            _ => None,
        });
        lists.flatten().map(|(name, _)| name)
    }

    fn place(&self, strand: &Strand, ids: &[StrandId]) -> Place {
        let mut history = strand.history.clone();
        let has_conversation =
            history.has_begun && can_continue(&self.run.definition.project, strand);
        if has_conversation || history.agent.submitted.is_some() {
            let reason = self.run.error.as_deref().unwrap_or("the run was stopped");
            interrupt(&mut history, &format!("an earlier run ended: {reason}"));
        }
        // A child run answers for its own effects, and so does an agent for its calls.
        let is_delegated = |call: &Call| {
            (call.child.is_some() && call.repeatable) || history.agent.interruption.is_some()
        };
        let doubted =
            history.call.as_deref().filter(|call| history.is_in_doubt && !is_delegated(call));
        Place {
            parent: strand
                .parent
                .and_then(|(id, index)| Some((ids.binary_search(&id).ok()?, index))),
            position: strand.position,
            element: strand.element.clone(),
            overlay: strand.overlay.clone(),
            bodies: if let State::Open(bodies) = &strand.state {
                Some(Bodies { idle: 0, ..bodies.clone() })
            } else {
                None
            },
            leaving: if let State::Leaving(to) = &strand.state { Some(to.clone()) } else { None },
            failures: history.failures + history.earlier_failures,
            doubt: doubted.map(|call| {
                (call.clone(), history.doubted_in.clone().unwrap_or_else(|| self.run.id.clone()))
            }),
            children: children_of(&history),
            // Returns that were accepted and then failed the step's `set` need no new work.
            submitted: history.agent.submitted,
            interruption: history.agent.interruption,
            cut_calls: history.agent.doubts,
            unseen_calls: history.agent.unseen,
            labels: strand.labels.clone(),
            gathered: history.gathered,
            has_read_text: history.has_read_text,
        }
    }
}

/// Newest first. The newest may never have come to start.
fn children_of(history: &History) -> Vec<RunId> {
    history
        .call
        .iter()
        .flat_map(|call| &call.child)
        .chain(&history.earlier_children)
        .cloned()
        .collect()
}

/// The first step that ran, or is half done, and is not in `block` as it was.
fn edited_step(strand: &Strand, place: &Place, block: &Block) -> Option<String> {
    let done = strand.block.iter().take(strand.position).enumerate();
    let mut changed =
        done.filter(|(index, step)| !block.get(*index).is_some_and(|now| step.is_like(now)));
    let (current, now) = (strand.step(), block.get(strand.position));
    let is_lost = current.is_some_and(|step| match now {
        now if let Some(bodies) = &place.bodies => !now.is_some_and(|now| {
            step.opens_like(now) && has_same_finished_branches(step, now, bodies)
        }),
        now if place.doubt.is_some()
            || !place.children.is_empty()
            || place.leaving.is_some()
            || !place.cut_calls.is_empty() =>
        {
            now.is_none_or(|now| now.id != step.id)
        }
        _ => false,
    });
    changed.next().map(|(_, step)| step).or(current.filter(|_| is_lost)).map(|step| step.id.clone())
}

fn has_same_finished_branches(old: &Step, new: &Step, bodies: &Bodies) -> bool {
    let branches = (0..).zip(old.blocks().iter().zip(new.blocks()));
    let mut finished = branches.filter(|(index, _)| bodies.results.contains_key(index));
    !matches!(old.kind, StepKind::Parallel(_))
        || finished.all(|(_, (old, new))| are_alike(old, new))
}

/// The block that each place is in.
fn blocks(activity: &Activity, places: &[Place]) -> Vec<Block> {
    let mut blocks: Vec<Block> = Vec::new();
    for place in places {
        let body = |(parent, index): (usize, u64)| {
            let step = blocks.get(parent)?.get(places.get(parent)?.position)?;
            let is_branch = matches!(step.kind, StepKind::Parallel(_));
            step.blocks().get(if is_branch { index as usize } else { 0 }).cloned()
        };
        blocks.push(
            place.parent.map_or_else(|| Some(activity.steps.clone()), body).unwrap_or_default(),
        );
    }
    blocks
}

/// Puts a retry where its start says.
pub(crate) fn take_over(run: &mut Run) {
    let Some(retry) = run.start.retry.clone() else { return };
    run.path.push(retry.activity.clone());
    run.visits.extend(retry.visits);
    run.conversations.extend(retry.conversations);
    retry.signals.into_iter().rev().for_each(|signal| run.signals.push_front(signal));
    if run.definition.plan.is_finally(&retry.activity) {
        settle_on(run, Status::Completed, None);
        run.is_in_finally = true;
    }
    let blocks = run.activity().map(|activity| blocks(activity, &retry.places)).unwrap_or_default();
    for (place, block) in retry.places.into_iter().zip(blocks) {
        let parent = place.parent.map(|(parent, index)| (parent as StrandId, index));
        let iteration = parent.and_then(|(parent, index)| {
            let owner = run.strands.get(&parent)?;
            let is_round = !matches!(owner.step()?.kind, StepKind::Parallel(_));
            Some(owner.iteration.iter().copied().chain(is_round.then_some(index)).collect())
        });
        let strand = Strand {
            parent,
            block,
            iteration: iteration.unwrap_or_default(),
            ..place.into_strand()
        };
        run.add_strand(strand);
    }
}

impl Place {
    fn into_strand(self) -> Strand {
        let mut history = History {
            earlier_failures: self.failures,
            earlier_children: self.children,
            is_in_doubt: self.doubt.is_some(),
            gathered: self.gathered,
            has_read_text: self.has_read_text,
            ..History::default()
        };
        (history.call, history.doubted_in) =
            self.doubt.map(|(call, run)| (Box::new(call), run)).unzip();
        let agent = &mut history.agent;
        (agent.interruption, agent.submitted) = (self.interruption, self.submitted);
        (agent.doubts, agent.unseen) = (self.cut_calls, self.unseen_calls);
        let state = match (self.bodies, self.leaving) {
            (Some(bodies), _) => State::Open(bodies),
            (_, Some(to)) => State::Leaving(to),
            _ if history.is_in_doubt => State::Interrupted,
            _ => State::Ready,
        };
        Strand {
            position: self.position,
            element: self.element,
            overlay: self.overlay,
            labels: self.labels,
            state,
            history,
            ..Strand::default()
        }
    }
}
