//! Folds an event into a run. It evaluates nothing, so a stored run always folds the same way.

mod agent;
mod labels;
mod spending;
mod waits;

use jiff::Timestamp;
use troth_plan::{Map, StepKind, builtin, own_tools};

pub(crate) use self::agent::{can_continue, interrupt};
use crate::{
    Answer, Call, Cause, Denial, Event, Message, NamedCall, QuestionKind, Record, Recovery, Run,
    Site, Source, Status, Via, option,
    run::Phase,
    strand::{Bodies, History, State, Strand, StrandId},
};

const MOST_WARNINGS: usize = 100;
const MOST_DENIALS: usize = 100;

pub fn evolve(run: &mut Run, record: &Record) {
    // Only the process that drives a run can tell that it was at work until now.
    let is_own = !matches!(
        record.event,
        Event::RunResumed
            | Event::QuestionAnswered(_)
            | Event::SignalReceived { .. }
            | Event::MessageSent { .. }
    );
    if is_own && run.status() == Status::Running {
        run.worked += run.since_update(record.at);
    }
    if is_own || run.status() != Status::Running || record.event == Event::RunResumed {
        run.updated_at = record.at;
    }

    if record.source == Source::Person {
        run.touched_by_person_at = Some(record.at).max(run.touched_by_person_at);
    }
    match &record.event {
        Event::RunStarted(_) => {}
        Event::RunResumed => {
            run.strands.values_mut().for_each(|strand| strand.history.sight = None);
            let (project, waits) = (run.definition.project.clone(), run.waits_out_trouble());
            for strand in
                run.strands.values_mut().filter(|strand| matches!(strand.state, State::Calling))
            {
                strand.state = State::Interrupted;
                if strand.history.agent.submitted.is_some()
                    || (waits && can_continue(&project, strand))
                {
                    strand.history.agent.lost.extend(strand.history.agent.process.take());
                    interrupt(&mut strand.history, "Troth or its machine stopped");
                } else {
                    strand.history.agent.interruption = None;
                }
            }
        }
        Event::RunQueued { reason } => run.queued = Some(reason.clone()),
        Event::RunAdmitted => run.queued = None,
        Event::TreeSeen { before: None, sight } => run.last_sight = Some(sight.clone()),
        Event::TreeSeen { before: Some(site), sight } => {
            if let Some(id) = run.strand_at(site).map(|(id, _)| id) {
                run.strands
                    .entry(id)
                    .and_modify(|strand| strand.history.sight = Some(sight.clone()));
            }
        }
        Event::MessageSent { text } => {
            agent::tell(run, Message { by: record.principal.name().to_owned(), text: text.clone() })
        }
        Event::RunContinued => crate::inherit::take_over(run),
        Event::SignalReceived { name, value } => waits::signal(run, name, value, record.at),
        Event::ActivityEntered { activity, visit, via } => enter(run, activity, *visit, via),
        Event::QuestionAsked(question) if run.is_delegated() => {
            run.asked += 1;
            run.questions.push((**question).clone());
        }
        Event::QuestionAnswered(answer) if run.is_delegated() => {
            let asked = run.questions.extract_if(.., |question| question.id == answer.question);
            run.checkpoints.extend(asked.map(|question| (question, (**answer).clone())));
        }
        Event::VariablesSet { writes, .. } => run.variables.extend(writes.clone()),
        Event::Noted { data, .. } => {
            run.used.cost_usd +=
                data.get("cost_usd").and_then(|cost| cost.as_f64()).unwrap_or_default()
        }
        Event::QuestionAnswered(answer) => _ = answered(run, answer),
        Event::CancelDeferred { reason } => settle_on(run, Status::Cancelled, Some(reason.clone())),
        Event::ChildrenAwaited { children } => run.lingering.clone_from(children),
        Event::RunEnding { cause, error } => {
            run.is_forced |= *cause == Cause::ForcedCancel;
            let (status, phase) = match (cause, error) {
                (Cause::Cancel | Cause::ForcedCancel, _) => (Status::Cancelled, Phase::Aborting),
                (Cause::Limit, _) => (Status::Failed, Phase::Aborting),
                (_, Some(_)) => (Status::Failed, Phase::Settling),
                (_, None) => (Status::Completed, Phase::Settling),
            };
            end(run, status, phase, error.clone());
        }
        Event::RunFinished { status, outputs, error } => {
            (run.phase, run.ending) = (Phase::Finished, Some(*status));
            (run.outputs, run.error) = (outputs.clone(), error.clone());
            let unheard = run.messages.drain(..).map(|each| {
                format!("no agent heard {}: {}", each.by, troth_plan::value::clip(&each.text, 200))
            });
            run.warnings.extend(unheard);
            run.queued = None;
            run.strands.clear();
            run.lingering.clear();
            run.questions.clear();
        }
        event => _ = at_step(run, event, record.at),
    }
    run.length += 1;
}

fn enter(run: &mut Run, activity: &str, visit: u32, via: &Via) {
    run.idle_moves += 1;
    run.lingering.clear();
    run.path.push(activity.to_owned());
    run.visits.insert(activity.to_owned(), visit);
    if run.is_delegated() {
        return run.checkpoints.clear();
    }
    let block = run.activity().map(|activity| activity.steps.clone()).unwrap_or_default();
    run.strands.clear();
    run.add_strand(Strand { block, ..Strand::default() });
    if *via == Via::Finally {
        (run.phase, run.is_in_finally, run.steps, run.idle_moves) = (Phase::Working, true, 0, 0);
    }
}

fn end(run: &mut Run, status: Status, phase: Phase, error: Option<String>) {
    settle_on(run, status, error);
    run.queued = None;
    if run.phase != Phase::Aborting {
        run.phase = phase;
    }
    run.questions.clear();
    run.lingering.clear();
}

/// The first reason to stop stands, except that anything outweighs completing.
pub(crate) fn settle_on(run: &mut Run, status: Status, error: Option<String>) {
    if run.ending.is_none_or(|ending| ending == Status::Completed) {
        (run.ending, run.error) = (Some(status), error);
        if let Some(fact) = run.facts.get_mut("status") {
            *fact = status.to_string().into();
        }
    } else if let Some(error) = error.filter(|_| run.is_in_finally) {
        run.error = Some(
            run.error
                .take()
                .map_or_else(|| error.clone(), |first| format!("{first}; then {error}")),
        );
    }
}

fn at_step(run: &mut Run, event: &Event, at: Timestamp) -> Option<()> {
    let site = event.site()?;
    let (id, strand) = run.strand_at(site)?;
    let begins = !strand.history.has_begun && !matches!(event, Event::StepSkipped { .. });
    if begins {
        (run.steps, run.idle_moves) = (run.steps + 1, 0);
    }
    if let Some(trace) = event.trace() {
        spending::end_of_call(run, id, site, trace);
        add_warnings(run, site, &trace.warnings);
    }
    labels::follow(run, id, event);
    if let Some(writes) = event.writes() {
        match overlay(run, id) {
            Some(_) => write_aside(run, id, writes.clone()),
            None => run.write_own(writes, event.appends()),
        }
    }
    let strand = run.strands.get_mut(&id)?;
    strand.history.has_begun = true;
    let sight = strand.history.sight.take();
    if matches!(event, Event::StepFinished { .. } | Event::StepFailed { .. }) {
        let agent = &mut strand.history.agent;
        // Another attempt begins a new conversation, which has heard none.
        let is_retried = matches!(event, Event::StepFailed { then: Recovery::Retry { .. }, .. });
        run.messages.extend(std::mem::take(&mut agent.messages).into_iter().skip(if is_retried {
            0
        } else {
            agent.messages_heard
        }));
    }
    match event {
        Event::StepSkipped { .. } | Event::StepFinished { .. } => finish_step(run, id, site),
        Event::StepOpened { elements, .. } => {
            strand.state = State::Open(Bodies { elements: elements.clone(), ..Bodies::default() })
        }
        Event::BodyStarted { index, .. } => start_body(run, id, *index)?,
        Event::BodyFinished { index, collected, .. } => finish_body(run, id, *index, collected)?,
        Event::CallStarted { call, .. } if call.inner.is_some() => {
            // A host is approved for the step, since one fetch makes many connections.
            if call.capability != own_tools::CONNECT {
                use_approval(&mut strand.history, call);
            }
            // A `run` step's commands are the call that has been counted.
            if call.agent.is_some() || call.capability != builtin::HOST_RUN {
                *run.used.calls.entry(call.capability.clone()).or_default() += 1;
            }
        }
        Event::CallDenied { call, reason, .. } => {
            run.denied += 1;
            let denial = || Denial {
                seq: run.length,
                site: site.clone(),
                call: (**call).clone(),
                reason: reason.clone(),
            };
            run.denials.extend((run.denials.len() < MOST_DENIALS).then(denial));
        }
        Event::CallStarted { call, .. } => {
            start_call(strand, call, run.length);
            if call.capability == builtin::AGENT_RUN
                || (!run.messages.is_empty()
                    && agent::starts_one_below(&run.definition.project, call))
            {
                let agent = &mut strand.history.agent;
                agent.messages.append(&mut run.messages);
                agent.messages_heard = agent.messages.len();
            }
            run.children.extend(call.child.clone());
            if call.capability != builtin::ECHO {
                run.last_effect = run.length;
            }
            *run.used.calls.entry(call.capability.clone()).or_default() +=
                u64::from(!call.continues);
        }
        Event::CallFinished { trace, .. } => {
            agent::finish_call(&mut strand.history, trace, (&run.id, run.length))?
        }
        Event::CallReplayed { call, .. } => {
            let unseen = &mut strand.history.agent.unseen;
            unseen.remove(unseen.iter().position(|each| each.call.is_same_request(call))?);
        }
        Event::ReturnsSubmitted { values, refusal: None, .. } => {
            strand.history.agent.submitted = Some(values.clone())
        }
        Event::Spent { by, spend, .. } => spending::add(run, id, site, by, spend)?,
        Event::AgentReported { report, .. } => {
            if !report.reply.is_empty() {
                (strand.history.agent.reply, run.reply) =
                    (report.reply.clone(), Some(report.reply.clone()));
            }
            spending::report(run, id, site, report)?
        }
        Event::StepParked { wait, setback, trace, .. } => {
            if let Some(setback) = setback {
                agent::set_back(&mut strand.history, *setback, wait, trace.as_deref());
            }
            waits::park(run, id, wait, at)?;
        }
        Event::StepSuspended { child, .. } => {
            run.children.extend(child.clone());
            strand.history.is_suspended = true;
            (strand.history.agent.submitted, strand.history.agent.interruption) = (None, None);
            strand.state = State::Waiting(child.clone());
            release(run, id, site);
        }
        Event::StepWoken { .. } => {
            strand.state = State::Waiting(None);
            release(run, id, site);
        }
        Event::StepFailed { failure, then, .. } => {
            run.questions.retain(|question| question.site != *site);
            strand.history.last_error.clone_from(&failure.message);
            strand.history.is_in_doubt |= failure.in_doubt;
            run.is_in_doubt |= failure.in_doubt && !matches!(then, Recovery::Retry { .. });
            match then {
                Recovery::Retry { at } => {
                    strand.state = State::Backoff(*at);
                    strand.history.failures += 1;
                    (strand.history.call, strand.history.is_suspended) = (None, false);
                    (
                        strand.history.is_in_doubt,
                        strand.history.earlier_children,
                        strand.history.agent,
                    ) = Default::default();
                }
                Recovery::Handled { to: Some(to), .. } => strand.state = State::Leaving(to.clone()),
                Recovery::Handled { to: None, .. } => strand.advance(),
                Recovery::Fatal => {
                    // A retry goes on with the bodies that it had begun.
                    if !matches!(strand.state, State::Open(_)) {
                        strand.state = State::Failed;
                    }
                    end(
                        run,
                        Status::Failed,
                        Phase::Settling,
                        Some(format!("step `{}` failed: {}", site.label(), failure.message)),
                    );
                }
            }
        }
        Event::QuestionAsked(question) => {
            strand.history.asked_about = sight.and_then(|sight| Some(sight.tree()?.to_owned()));
            let is_doubt = question.kind == QuestionKind::InDoubt;
            if is_doubt || !question.is_of_agent() {
                strand.state = State::Waiting(None);
            }
            strand.history.is_in_doubt |= is_doubt && !question.stalled && !question.is_of_agent();
            run.asked += 1;
            run.questions.extend((run.phase == Phase::Working).then(|| (**question).clone()));
        }
        _ => {}
    }
    waits::recount(run, id);
    Some(())
}

fn finish_step(run: &mut Run, id: StrandId, site: &Site) {
    run.questions.retain(|question| question.site != *site);
    run.strands.entry(id).and_modify(Strand::advance);
}

fn use_approval(history: &mut History, call: &Call) {
    if let Some(used) = history
        .approvals
        .iter()
        .position(|approved| call.ruling.approved && approved.is_same_request(call))
    {
        history.approvals.remove(used);
    }
}

fn start_call(strand: &mut Strand, call: &Call, seq: u64) {
    let history = &mut strand.history;
    use_approval(history, call);
    if call.agent.is_some() {
        history.open_calls.retain(|_, open| !(call.continues && open.is_same_request(call)));
        history.open_calls.insert(seq, call.clone());
        let named = |id| (id, NamedCall { call: call.clone(), began: seq, ended: None });
        history.requests.extend(call.request_id.clone().map(named));
    } else {
        // Reattaching to a child run after a crash is the same call too.
        (history.call, history.is_suspended) = (Some(Box::new(call.clone())), call.child.is_some());
        strand.state = State::Calling;
        history.is_in_doubt = false;
        history.agent.process = Some(seq);
        history.agent.submitted.take_if(|_| history.agent.interruption.is_none());
    }
}

/// Lets a suspended step go on once nothing holds it.
fn release(run: &mut Run, id: StrandId, site: &Site) {
    let is_asked = run.questions.iter().any(|question| question.site == *site);
    if let Some(strand) = run
        .strands
        .get_mut(&id)
        .filter(|strand| !is_asked && matches!(strand.state, State::Waiting(None)))
    {
        strand.state = State::Ready;
    }
}

fn answered(run: &mut Run, answer: &Answer) -> Option<()> {
    let question =
        run.questions.remove(run.questions.iter().position(|each| each.id == answer.question)?);
    let site = question.site.clone();
    run.is_in_doubt |= question.kind == QuestionKind::InDoubt
        && !question.stalled
        && answer.option == option::FAIL;
    let id = run.strand_at(&site)?.0;
    let strand = run.strands.get_mut(&id)?;
    let is_approved = question.kind == QuestionKind::Approval && answer.option == option::APPROVE;
    let is_retried = question.kind == QuestionKind::InDoubt && answer.option == option::RETRY;
    strand.history.approvals.extend(question.call.as_deref().filter(|_| is_approved).cloned());
    if !question.is_of_agent() {
        strand.state = if is_approved || is_retried { State::Ready } else { State::Answered };
        strand.history.is_in_doubt &= !is_retried;
    } else if question.kind == QuestionKind::InDoubt && answer.option == option::FAIL {
        strand.state = State::Answered;
    } else if question.kind == QuestionKind::InDoubt {
        strand.history.agent.doubts.pop();
    }
    strand.history.answers.push((question, answer.clone()));
    release(run, id, &site);
    waits::recount(run, id);
    Some(())
}

fn start_body(run: &mut Run, id: StrandId, index: u64) -> Option<()> {
    let parent = run.strands.get_mut(&id)?;
    let (State::Open(bodies), Some(step)) = (&mut parent.state, parent.block.get(parent.position))
    else {
        return None;
    };
    bodies.started += 1;
    bodies.running += 1;
    let mut body = Strand {
        parent: Some((id, index)),
        iteration: parent.iteration.clone(),
        ..Strand::default()
    };
    if let StepKind::Parallel(branches) = &step.kind {
        (body.block, body.overlay) = (branches.get(index as usize)?.clone(), Some(Map::new()));
    } else {
        body.block = step.blocks().first()?.clone();
        body.iteration.push(index);
    }
    if let StepKind::ForEach(each) = &step.kind {
        let element = bodies.elements.get_mut(index as usize)?.take();
        body.element = each.item.as_ref().map(|item| (item.name.clone(), element));
        let label = |(name, _): &(String, _)| {
            (name.clone(), parent.history.gathered.get(name).cloned().unwrap_or_default())
        };
        body.labels.extend(body.element.as_ref().filter(|_| run.following.is_some()).map(label));
        body.overlay = each.concurrency.map(|_| Map::new());
    }
    run.add_strand(body);
    Some(())
}

fn finish_body(run: &mut Run, id: StrandId, index: u64, collected: &Map) -> Option<()> {
    let (body, _) = run.strands.iter().find(|(_, strand)| strand.parent == Some((id, index)))?;
    let body = run.strands.remove(&body.clone())?;
    let parent = run.strands.get_mut(&id)?;
    let (State::Open(bodies), Some(step)) = (&mut parent.state, parent.block.get(parent.position))
    else {
        return None;
    };
    bodies.running -= 1;
    let StepKind::Parallel(branches) = &step.kind else {
        bodies.results.extend((!collected.is_empty()).then(|| (index, collected.clone())));
        return Some(());
    };
    bodies.results.insert(index, body.overlay?);
    if bodies.results.len() == branches.len() {
        let merged = std::mem::take(&mut bodies.results).into_values().flatten().collect();
        write_aside(run, id, merged);
    }
    Some(())
}

/// Writes land in the nearest overlay, or else in the run.
fn overlay(run: &mut Run, id: StrandId) -> Option<&mut Map> {
    let mut chain = std::iter::successors(Some(id), |id| Some(run.strands.get(id)?.parent?.0));
    let owner =
        chain.find(|id| run.strands.get(id).is_some_and(|strand| strand.overlay.is_some()))?;
    run.strands.get_mut(&owner)?.overlay.as_mut()
}

/// In a branch, or from the branches as they end.
fn write_aside(run: &mut Run, id: StrandId, writes: Map) {
    run.growable.forget(&writes);
    match overlay(run, id) {
        Some(overlay) => overlay.extend(writes),
        None => run.variables.extend(writes),
    }
}

fn add_warnings(run: &mut Run, site: &Site, warnings: &[String]) {
    for warning in warnings.iter().map(|text| format!("step `{}`: {text}", site.path())) {
        if run.warnings.len() < MOST_WARNINGS && !run.warnings.contains(&warning) {
            run.warnings.push(warning);
        }
    }
}
