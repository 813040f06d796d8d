//! What is kept of an agent's work, so that another process can go on with it.

use std::time::Duration;

use troth_plan::{HarnessKind, Project, RunId};

use crate::{
    Call, FinishedCall, Message, Run, SetbackKind, Trace, WaitingFor,
    strand::{History, Strand},
};

/// An attached agent's model is never heard, so nothing else bounds its latest calls.
const LATEST_CALLS: usize = 32;

/// Whether the strand's step is for an agent that has a conversation to go back to.
pub(crate) fn can_continue(project: &Project, strand: &Strand) -> bool {
    let agent = || project.agents.get(strand.step()?.effect()?.agent()?.agent_name());
    agent().is_some_and(|agent| agent.harness != HarnessKind::Command)
}

/// The agent's process was cut off at no point of its own choosing.
pub(crate) fn interrupt(history: &mut History, reason: &str) {
    // A call to a child run is taken up by making it again.
    let in_flight = history.open_calls.extract_if(.., |_, call| call.child.is_none());
    history.agent.doubts.extend(in_flight.map(|(_, call)| call).filter(|call| !call.repeatable));
    history.agent.unseen.append(&mut history.agent.latest);
    history.agent.replies = 0;
    (history.is_suspended, history.agent.interruption) = (true, Some(reason.to_owned()));
}

/// It is for each agent that is at work, or else for the next.
pub(super) fn tell(run: &mut Run, message: Message) {
    if !run.has_agent_at_work() {
        return run.messages.push(message);
    }
    let at_work = run.strands.values_mut().filter(|strand| strand.has_agent_at_work());
    at_work.for_each(|strand| strand.history.agent.messages.push(message.clone()));
}

pub(super) fn set_back(
    history: &mut History,
    kind: SetbackKind,
    wait: &WaitingFor,
    trace: Option<&Trace>,
) {
    interrupt(history, &wait.reason);
    let agent = &mut history.agent;
    agent.setbacks += u32::from(kind != SetbackKind::Message);
    match (kind, trace) {
        (SetbackKind::Stall, _) => agent.stalls += 1,
        (_, trace) => agent.worked += Duration::from_millis(trace.map_or(0, |trace| trace.millis)),
    }
}

pub(super) fn finish_call(
    history: &mut History,
    trace: &Trace,
    (run, seq): (&RunId, u64),
) -> Option<()> {
    let call = history.open_calls.remove(&trace.call)?;
    if let Some(named) = call.request_id.as_ref().and_then(|id| history.requests.get_mut(id)) {
        named.ended = Some(seq);
    }
    history.finished_calls.extend(call.child.is_some().then(|| call.clone()));
    let agent = &mut history.agent;
    if trace.was_cut {
        agent.doubts.extend((!call.repeatable || call.child.is_some()).then_some(call));
    } else if trace.value.is_some() && (!call.repeatable || call.child.is_some()) {
        agent.latest.drain(..agent.latest.len().saturating_sub(LATEST_CALLS));
        agent.latest.push(FinishedCall { call, run: run.clone(), ended: seq });
    }
    Some(())
}

/// Such a child run takes along the messages that wait for an agent.
pub(super) fn starts_one_below(project: &Project, call: &Call) -> bool {
    let capability =
        project.capabilities.get(&call.capability).filter(|_| call.is_own() && !call.continues);
    let children =
        capability.into_iter().flat_map(|capability| project.workflows_behind(capability));
    project.reachable_from(children.collect()).iter().any(|plan| plan.has_agents())
}
