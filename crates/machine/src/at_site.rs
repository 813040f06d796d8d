//! What is asked of one step that is in progress.

use std::time::Duration;

use troth_plan::{Declaration, Declarations, Map, RunId, Sandbox, Step, bind_arguments};

use crate::{
    Answer, Call, FinishedCall, Message, NamedCall, Question, QuestionKind, Run, Site, Usage,
    option,
    strand::{History, State, Strand},
};

impl Run {
    pub fn step(&self, site: &Site) -> Option<&Step> {
        self.strand_at(site)?.1.step()
    }

    pub fn sandbox(&self, site: &Site) -> Option<&Sandbox> {
        self.definition.project.sandbox_of(&self.definition.plan, self.step(site)?.effect()?)
    }

    /// Whether the step at `site` has an effect in flight.
    pub fn is_calling(&self, site: &Site) -> bool {
        self.strand_at(site).is_some_and(|(_, strand)| matches!(strand.state, State::Calling))
    }

    /// The answers to the questions that the step at `site` has raised.
    pub fn answers(&self, site: &Site) -> &[(Question, Answer)] {
        self.history(site).map_or(&[], |history| &history.answers)
    }

    /// Those of them that its agent has yet to hear, or to act on. An approval that has been used is neither.
    pub fn news_for_agent(&self, site: &Site) -> impl Iterator<Item = &(Question, Answer)> {
        let heard = self
            .history(site)
            .filter(|history| history.agent.interruption.is_some())
            .map_or(0, |history| history.agent.answers_heard);
        let is_news =
            move |index, (question, answer): &(Question, Answer)| match question.call.as_deref() {
                Some(call)
                    if question.kind == QuestionKind::Approval
                        && answer.option == option::APPROVE =>
                {
                    self.is_approved(site, call)
                }
                _ => index >= heard,
            };
        let answers = self.answers(site).iter().enumerate();
        answers
            .filter(move |(index, each)| each.0.is_of_agent() && is_news(*index, each))
            .map(|(_, each)| each)
    }

    pub fn is_approved(&self, site: &Site, call: &Call) -> bool {
        self.strand_at(site).is_some_and(|(_, strand)| {
            let taken_up = strand
                .history
                .call
                .iter()
                .map(|own| &**own)
                .filter(|_| strand.history.is_suspended);
            let mut approved = taken_up
                .chain(strand.history.open_calls.values().filter(|open| open.child.is_some()))
                .filter(|each| each.ruling.approved);
            strand
                .history
                .approvals
                .iter()
                .chain(&mut approved)
                .any(|approved| approved.is_same_request(call))
        })
    }

    /// How often the same call has already run to its end at `site`, and whether one is unfinished.
    pub fn repeats(&self, site: &Site, call: &Call) -> (usize, bool) {
        self.strand_at(site).map_or((0, false), |(_, Strand { history, .. })| match call.agent {
            None => (history.failures as usize, history.is_suspended),
            Some(_) => (
                history
                    .finished_calls
                    .iter()
                    .filter(|earlier| earlier.is_same_request(call))
                    .count(),
                history
                    .open_calls
                    .values()
                    .any(|earlier| earlier.child.is_some() && earlier.is_same_request(call)),
            ),
        })
    }

    /// The call that the agent at `site` has made under this name.
    pub fn named_call(&self, site: &Site, request_id: &str) -> Option<&NamedCall> {
        self.history(site)?.requests.get(request_id)
    }

    /// The attempts at `site` that have been given up, here and in the runs that this one retries.
    pub fn failures(&self, site: &Site) -> u32 {
        self.history(site).map_or(0, |history| history.failures + history.earlier_failures)
    }

    /// The run in whose name the step at `site` makes its call.
    pub fn first_caller(&self, site: &Site) -> &RunId {
        self.history(site).and_then(|history| history.doubted_in.as_ref()).unwrap_or(&self.id)
    }

    /// The children that the step at `site` had in the runs which this one retries, newest first.
    pub fn earlier_children(&self, site: &Site) -> &[RunId] {
        self.history(site).map_or(&[], |history| &history.earlier_children)
    }

    /// What people have told the agent at `site`, and how many of those its process was given.
    pub fn messages(&self, site: &Site) -> (&[Message], usize) {
        self.history(site)
            .map_or((&[], 0), |history| (&history.agent.messages, history.agent.messages_heard))
    }

    /// What people have said, and no agent has been given yet.
    pub fn unheard(&self) -> impl Iterator<Item = &Message> {
        let agents = self.strands.values().map(|strand| &strand.history.agent);
        self.messages
            .iter()
            .chain(agents.flat_map(|agent| agent.messages.iter().skip(agent.messages_heard)))
    }

    /// The returns that the agent at `site` has had accepted.
    pub fn submitted(&self, site: &Site) -> Option<&Map> {
        self.history(site)?.agent.submitted.as_ref()
    }

    /// Why the last process of the agent at `site` stopped short.
    pub fn interruption(&self, site: &Site) -> Option<&str> {
        self.history(site)?.agent.interruption.as_deref()
    }

    /// The events that began those processes of the agent at `site` which died with their driver.
    pub fn lost_processes(&self, site: &Site) -> &[u64] {
        self.history(site).map_or(&[], |history| &history.agent.lost)
    }

    /// The calls of the agent at `site` whose results it may never have got.
    pub fn unseen_calls(&self, site: &Site) -> &[FinishedCall] {
        self.history(site).map_or(&[], |history| &history.agent.unseen)
    }

    /// How much of its `timeout` the agent at `site` had used before its last wait.
    pub fn worked_at(&self, site: &Site) -> Duration {
        self.history(site).map(|history| history.agent.worked).unwrap_or_default()
    }

    fn history(&self, site: &Site) -> Option<&History> {
        self.strand_at(site).map(|(_, strand)| &strand.history)
    }

    /// What the agent at `site` has used in this step.
    pub fn usage_at(&self, site: &Site) -> Usage {
        self.history(site).map(|history| history.usage).unwrap_or_default()
    }

    /// The variables of the activity's contract, which are all that its agents see.
    pub fn contract_variables(&self, site: &Site) -> Map {
        let Some(((_, strand), activity)) = self.strand_at(site).zip(self.activity()) else {
            return Map::new();
        };
        let scope = self.scope(strand);
        let names = activity.contract.reads.keys().chain(activity.contract.writes.keys());
        names
            .filter_map(|name| {
                Some((name.clone(), troth_plan::expr::Scope::lookup(&scope, name)?.clone()))
            })
            .collect()
    }

    /// What the agent at `site` must hand back.
    pub fn returns(&self, site: &Site) -> Declarations {
        let names = self
            .step(site)
            .and_then(|step| step.effect()?.agent())
            .into_iter()
            .flat_map(|task| &task.returns);
        // A default is the value before the step, and no excuse for leaving a return out.
        let declared = |name: &String| {
            Some((
                name.clone(),
                Declaration { default: None, ..self.declarations.get(name)?.clone() },
            ))
        };
        names.filter_map(|returned| declared(&returned.name)).collect()
    }

    pub fn check_returns(&self, site: &Site, values: Map) -> Result<Map, String> {
        bind_arguments(&self.returns(site), values, "return")
    }
}
