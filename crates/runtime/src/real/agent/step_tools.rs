//! Serves an agent's tool calls for one attempt at one step.

use std::collections::HashMap;

use parking_lot::Mutex;
use serde_json::json;
use troth_gate::firewall::{self, Query, View};
use troth_machine::{
    AgentReport, Call, Command, Event, Failure, FailureKind, NamedCall, Outcome, Principal, Run,
    Setback, SetbackKind, Source, Trace,
};
use troth_mcp::host::{Tool, ToolResult, ToolUse, Tools};
use troth_plan::{EffectId, HarnessKind, Map, RunId, Value, builtin, value};
use troth_sys::Stop;

use super::{brief, tools};
use crate::{
    Error, Ledger, Performing, Result,
    drive::{Launch, fill_defaults},
    results::{self, permitted_fields},
};

const LONGEST_REASON: usize = 4000;
pub(super) const MOST_REFUSALS: usize = 4;

pub(super) struct StepTools<'a> {
    pub at: Performing<'a>,
    pub agent: &'a str,
    /// Ends the agent's process when the step cannot go on.
    pub stop: Stop,
    state: Mutex<State>,
}

enum Admitted {
    Now(Box<Launch>),
    /// Under the same `request_id`, and ended by this event.
    Before(Option<u64>),
    /// By a process that died before it had the result, which this run and event hold.
    Unseen(RunId, u64),
    OnceAnswered,
    Never(Error),
}

#[derive(Default)]
struct State {
    submitted: Option<Map>,
    refusals: Vec<String>,
    is_waiting: bool,
    calls_in_progress: usize,
    awaited_child: Option<RunId>,
    /// Its reason.
    given_up: Option<String>,
    /// What fails the step, whatever the agent has submitted.
    breach: Option<Failure>,
    /// A fault of the engine, which is not the agent's to hear of.
    fault: Option<Error>,
    /// By the harness's id and the arguments.
    results: HashMap<String, ToolResult>,
}

impl<'a> StepTools<'a> {
    pub(super) fn new(at: Performing<'a>, agent: &'a str) -> Self {
        let submitted =
            at.inspect(|run| run.check_returns(at.site, run.submitted(at.site)?.clone()).ok());
        Self {
            at,
            agent,
            stop: Stop::default(),
            state: Mutex::new(State { submitted, ..State::default() }),
        }
    }

    pub(super) fn has_submitted(&self) -> bool {
        let state = self.state.lock();
        state.submitted.is_some() || state.given_up.is_some()
    }

    /// Set where a person has said something that the agent's process has not been given.
    pub(super) fn news(&self) -> Option<Setback> {
        let state = self.state.lock();
        let is_open = state.submitted.is_none() && state.given_up.is_none() && !state.is_waiting;
        drop(state);
        let has_news = self
            .at
            .inspect(|run| matches!(run.messages(self.at.site), (all, heard) if heard < all.len()));
        (is_open && has_news).then(|| Setback {
            kind: SetbackKind::Message,
            reason: "a person sent a message".to_owned(),
            until: None,
        })
    }

    pub(super) fn is_calling(&self) -> bool {
        self.state.lock().calls_in_progress > 0
    }

    /// Ends the step, for a fault of the engine.
    pub(super) fn abort(&self, fault: Error) {
        self.state.lock().fault = Some(fault);
        self.stop.request();
    }

    pub(super) fn fail(&self, breach: Failure) {
        self.state.lock().breach.get_or_insert(breach);
        self.stop.request();
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.state.lock().is_waiting
    }

    pub(super) fn ledger(&self) -> &'a Ledger {
        &self.at.turn.runtime.ledger
    }

    /// How the step ends, if the agent's calls have settled that.
    pub(super) fn conclusion(&self) -> Result<Option<Outcome>> {
        let mut state = self.state.lock();
        if let Some(fault) = state.fault.take() {
            return Err(fault);
        }
        Ok(match (&state.submitted, state.refusals.last()) {
            _ if let Some(breach) = &state.breach => Some(breach.clone().into()),
            _ if let Some(reason) = &state.given_up => {
                Some(FailureKind::Agent.failure(format!("the agent gave up: {reason}")).into())
            }
            _ if state.is_waiting => {
                Some(Outcome::Suspended { child: state.awaited_child.clone() })
            }
            (Some(values), _) => Some(Value::Object(values.clone()).into()),
            (None, Some(last)) if state.refusals.len() >= MOST_REFUSALS => Some(
                FailureKind::Agent
                    .failure(format!(
                        "the agent's returns were refused {MOST_REFUSALS} times: {last}"
                    ))
                    .into(),
            ),
            (None, _) => None,
        })
    }

    pub(super) fn report(&self, report: AgentReport) -> Result<()> {
        let at = self.at;
        let command = Command::Report { site: at.site.clone(), report };
        at.turn.transact(|journal| journal.apply(&command, at.turn.now()))
    }

    pub(super) fn last_refusal(&self) -> Option<String> {
        self.state.lock().refusals.last().cloned()
    }

    pub(super) fn handle(&self, tool_use: &ToolUse) -> ToolResult {
        let key = tool_use
            .harness_id
            .as_ref()
            .map(|id| json!([id, tool_use.name, tool_use.args]).to_string());
        if let Some(earlier) =
            key.as_ref().and_then(|key| self.state.lock().results.get(key).cloned())
        {
            return earlier;
        }
        let mut args = tool_use.args.clone();
        self.at.setting.secrets.mask_map(&mut args);
        self.state.lock().calls_in_progress += 1;
        let result = match Error::catching(|| self.dispatch(tool_use, args)) {
            Ok(value) => ToolResult::Done(value),
            Err(
                error @ (Error::Denied(_)
                | Error::Usage(_)
                | Error::NotFound { .. }
                | Error::Unstorable(_)
                | Error::Refused(_)),
            ) => ToolResult::Refused(error.to_string()),
            Err(fault) => {
                self.abort(fault);
                ToolResult::Refused("Troth cannot go on with this step. Stop now.".to_owned())
            }
        };
        let mut state = self.state.lock();
        state.calls_in_progress -= 1;
        state.results.extend(key.map(|key| (key, result.clone())));
        result
    }

    fn dispatch(&self, tool_use: &ToolUse, mut args: Map) -> Result<Value> {
        args.shift_remove("task");
        let text = |args: &Map, key| args.get(key).and_then(Value::as_str).map(str::to_owned);
        let needed = |key| {
            text(&args, key).ok_or_else(|| {
                Error::Usage(format!("`{}` needs the argument `{key}`, a string", tool_use.name))
            })
        };
        let object = |key| match args.get(key) {
            None | Some(Value::Null) => Ok(Map::new()),
            Some(Value::Object(map)) => Ok(map.clone()),
            Some(other) => {
                Err(Error::Usage(format!("`{key}` must be an object, not {}", value::kind(other))))
            }
        };
        args.values()
            .try_for_each(value::check_limits)
            .map_err(|problem| Error::Usage(format!("an argument {problem}")))?;
        let call = |capability, given| Call {
            agent: Some(self.agent.to_owned()),
            harness_id: tool_use.harness_id.clone(),
            request_id: text(&args, "request_id"),
            ..Call::new(capability, given)
        };
        match tool_use.name.as_str() {
            tools::CALL => self.call(
                call(needed("capability")?, object("args")?),
                text(&args, "view").and_then(|view| view.parse().ok()).unwrap_or_default(),
            ),
            tools::ASK => self.call(call(builtin::ASK.to_owned(), args.clone()), View::Auto),
            tools::EXPAND => {
                let query = serde_json::from_value(args.clone().into())
                    .map_err(|error| Error::Usage(format!("the query is wrong: {error}")))?;
                self.expand(&needed("handle")?, &query)
            }
            tools::GIVE_UP => Ok(self.give_up(&needed("reason")?)),
            _ => self.submit(object("values")?, tool_use.harness_id.clone()),
        }
    }

    fn call(&self, mut call: Call, view: View) -> Result<Value> {
        let (at, turn) = (self.at, self.at.turn);
        let (run, places, fields) = turn.inspect(|run| {
            fill_defaults(run, &mut call);
            (
                run.id.clone(),
                run.start.places.clone(),
                permitted_fields(run, &call).map(<[_]>::to_vec),
            )
        });
        // The call may push what the agent has committed, or fetch what it is to work on.
        let synchronise = || {
            troth_worktree::synchronise(&places)
                .inspect_err(|cause| self.fail(FailureKind::Denied.failure(cause)))
        };
        synchronise().map_err(Error::Denied)?;
        let refused = |seq, reason: &str| {
            Error::Denied(format!(
                "{} (action {})",
                firewall::error(reason),
                EffectId::new(&run, seq)
            ))
        };
        let reply = |trace: &Trace| match (&trace.value, EffectId::new(&run, trace.call)) {
            (Some(value), action) => Ok(
                json!({ "action": action, "result": firewall::view(value, fields.as_deref(), view), "handle": action }),
            ),
            (None, _) => {
                Err(refused(trace.call, trace.error.as_deref().unwrap_or("the call failed")))
            }
        };
        let admitted = turn.transact(|journal| {
            if let Some(earlier) = self.earlier(journal.run(), &call)? {
                return Ok(Admitted::Before(earlier.ended));
            }
            let mut unseen = journal.run().unseen_calls(at.site).iter();
            if let Some(made) = unseen.find(|made| made.call.is_same_request(&call)).cloned() {
                let replay =
                    Command::Replay { site: at.site.clone(), call: Box::new(call.clone()) };
                journal.apply_as(
                    Source::Agent,
                    Principal::Agent(self.agent.to_owned()),
                    &replay,
                    turn.now(),
                )?;
                return Ok(Admitted::Unseen(made.run, made.ended));
            }
            let seq = journal.run().length;
            Ok(
                match (
                    turn.admit(journal, at.site.clone(), call.clone())?,
                    journal.pending().last().map(|record| &record.event),
                ) {
                    (Some(launch), _) => Admitted::Now(Box::new(launch)),
                    (None, Some(Event::CallDenied { reason, .. })) => {
                        Admitted::Never(refused(seq, reason))
                    }
                    (None, _) => Admitted::OnceAnswered,
                },
            )
        })?;
        let launch = match admitted {
            Admitted::Now(launch) => *launch,
            Admitted::Never(refusal) => return Err(refusal),
            Admitted::OnceAnswered => return Err(self.wait(None)),
            Admitted::Unseen(run, ended) => {
                let records = self.ledger().records_in(&run, ended..ended + 1)?;
                let value = records.iter().find_map(|record| record.event.trace()?.value.as_ref());
                let result = firewall::view(value.unwrap_or(&Value::Null), fields.as_deref(), view);
                let note = "You made this call just before you were interrupted, and this was its result. It has not been made twice.";
                return Ok(json!({ "result": result, "note": note }));
            }
            Admitted::Before(ended) => {
                let end =
                    ended.map(|seq| self.ledger().records_in(&run, seq..seq + 1)).transpose()?;
                let unknown = || {
                    Err(Error::Denied(
                        "that request was begun, and its outcome is unknown".to_owned(),
                    ))
                };
                return end
                    .iter()
                    .flatten()
                    .find_map(|record| record.event.trace())
                    .map_or_else(unknown, reply);
            }
        };
        let (outcome, trace) =
            turn.perform(launch, &at.setting.bounds.with_stop(self.stop.clone()))?;
        if let Outcome::Suspended { child } = outcome {
            return Err(self.wait(child));
        }
        let result = reply(&trace);
        let finished = Command::FinishCall { site: at.site.clone(), trace };
        turn.transact(|journal| journal.apply(&finished, turn.now()))?;
        _ = synchronise();
        result
    }

    /// The call that this one sends again.
    fn earlier<'r>(&self, run: &'r Run, call: &Call) -> Result<Option<&'r NamedCall>> {
        let Some((id, earlier)) =
            call.request_id.as_ref().and_then(|id| Some((id, run.named_call(self.at.site, id)?)))
        else {
            return Ok(None);
        };
        if !earlier.call.is_same_request(call) {
            return Err(Error::Usage(format!(
                "the `request_id` `{}` belongs to another call (action {}), so this one was not made; give it an id of its own",
                value::clip(id, 100),
                EffectId::new(&run.id, earlier.began)
            )));
        }
        // A child run that waited for a person is taken up by sending its call again.
        Ok(Some(earlier).filter(|_| !run.repeats(self.at.site, call).1))
    }

    pub(super) fn wait(&self, child: Option<RunId>) -> Error {
        let mut state = self.state.lock();
        (state.is_waiting, state.awaited_child) = (true, child.or(state.awaited_child.take()));
        Error::Denied("A person has been asked, or a workflow is waiting, and this has not been done yet. End your turn now, without submitting; you will be resumed with the answer.".to_owned())
    }

    fn expand(&self, handle: &str, query: &Query) -> Result<Value> {
        let run = self.ledger().opening(&self.at.inspect(|run| run.id.clone()))?;
        results::page(self.ledger(), &run, &handle.into(), query, |site, _| {
            Ok((site != self.at.site).then(|| "it belongs to another step".to_owned()))
        })
    }

    pub(super) fn give_up(&self, reason: &str) -> Value {
        self.state.lock().given_up = Some(value::clip(reason.trim(), LONGEST_REASON).into_owned());
        json!({ "accepted": true, "next": "The step has failed. End your turn now." })
    }

    pub(super) fn submit(&self, values: Map, harness_id: Option<String>) -> Result<Value> {
        if self.state.lock().is_waiting {
            return Err(self.wait(None));
        }
        let command =
            Command::Submit { site: self.at.site.clone(), values: values.clone(), harness_id };
        self.at.turn.transact(|journal| {
            journal.apply_as(
                Source::Agent,
                Principal::Agent(self.agent.to_owned()),
                &command,
                self.at.turn.now(),
            )
        })?;
        let checked = self.at.inspect(|run| run.check_returns(self.at.site, values));
        let mut state = self.state.lock();
        match checked {
            Ok(values) => {
                state.submitted = Some(values);
                Ok(json!({ "accepted": true }))
            }
            Err(problems) => {
                state.refusals.push(problems.clone());
                if state.refusals.len() >= MOST_REFUSALS {
                    self.stop.request();
                }
                Err(Error::Usage(format!(
                    "Not accepted: {problems}. Correct this, and submit all the values again."
                )))
            }
        }
    }
}

impl Tools for &StepTools<'_> {
    fn instructions(&self) -> &str {
        "Tools for the workflow step that you are working on."
    }

    fn list(&self) -> Vec<Tool> {
        let (returns, may_ask) = self.at.inspect(|run| {
            let task = run.step(self.at.site).and_then(|step| step.effect()?.agent());
            (
                brief::returns_schema(run, self.at.site),
                task.is_some_and(|task| task.tools.iter().any(|tool| tool.name == builtin::ASK)),
            )
        });
        tools::of_step(&returns, false)
            .into_iter()
            .filter(|tool| tool.name != tools::ASK || may_ask)
            .collect()
    }

    fn waits_its_turn(&self, tool: &str) -> bool {
        [tools::SUBMIT, tools::GIVE_UP].contains(&tool)
    }

    fn call(&self, tool_use: &ToolUse) -> ToolResult {
        let is_stopped_for_news = || {
            self.at.inspect(|run| {
                run.definition
                    .project
                    .agents
                    .get(self.agent)
                    .is_some_and(|agent| agent.harness != HarnessKind::Command)
            })
        };
        if tool_use.name == tools::SUBMIT && self.news().is_some() && is_stopped_for_news() {
            return ToolResult::Refused("Not yet: a person has sent you a message. End your turn, and you will be given it.".to_owned());
        }
        self.handle(tool_use)
    }
}
