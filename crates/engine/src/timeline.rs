//! A run's events, regrouped by what people ask: what ran when, what changed, and what policy said.

use std::collections::HashMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use troth_machine::{
    Answer, Call, Event, Record, Recovery, Site, Spender, StoredFile, Usage, Via, add_dollars,
};
use troth_plan::{EffectId, Map, QuestionId, RunId, Target, Value, builtin};

use crate::{Ledger, Result};

/// The JSON keys here, and in the types below, are a promise.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Timeline {
    pub activities: Vec<Visit>,
    pub changes: Vec<Change>,
    pub rulings: Vec<Ruling>,
    pub answers: Vec<Answered>,
    pub transcripts: Vec<Transcript>,
    /// The step behind each signed file of a lane.
    #[serde(skip)]
    pub seals: Vec<(Site, StoredFile)>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Visit {
    pub activity: String,
    pub visit: u32,
    pub via: Via,
    #[schemars(with = "String")]
    pub started_at: Timestamp,
    #[schemars(with = "Option<String>")]
    pub ended_at: Option<Timestamp>,
    pub steps: Vec<StepSpan>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct StepSpan {
    pub site: Site,
    pub state: StepState,
    #[schemars(with = "String")]
    pub started_at: Timestamp,
    #[schemars(with = "Option<String>")]
    pub ended_at: Option<Timestamp>,
    pub capability: Option<String>,
    pub error: Option<String>,
    /// Each of its attempts that failed, even if it was handled or a later one succeeded.
    pub failures: Vec<Failed>,
    pub child: Option<RunId>,
    pub agent: Option<AgentWork>,
    /// Its agent's, or its child run's.
    pub cost_usd: Option<f64>,
    #[serde(skip)]
    is_metered: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum StepState {
    Running,
    Waiting,
    Completed,
    Skipped,
    Failed,
    /// The run left it unfinished.
    Stopped,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Failed {
    pub message: String,
    pub stdout: Option<String>,
    pub stderr: Option<String>,
    /// `retried`, `handled` or `fatal`
    pub then: &'static str,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct AgentWork {
    pub name: String,
    pub model: Option<String>,
    pub harness: Option<String>,
    pub session: Option<String>,
    pub usage: Usage,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Change {
    #[schemars(with = "String")]
    pub at: Timestamp,
    /// `None` for the inputs and defaults.
    pub by: Option<String>,
    pub values: Map,
    /// The arrays among them that were added to.
    #[serde(skip)]
    pub appends: Vec<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Ruling {
    pub action: EffectId,
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub site: Site,
    pub principal: String,
    pub capability: String,
    pub args: Map,
    pub policies: Vec<String>,
    pub approved: bool,
    /// `None` where the call was allowed.
    pub denial: Option<String>,
    /// Why the call failed, once it had been allowed.
    pub error: Option<String>,
    #[serde(skip)]
    pub is_own: bool,
    /// The principal, as people name it.
    #[serde(skip)]
    pub by: String,
}

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "AnsweredQuestion")]
pub struct Answered {
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub text: String,
    #[serde(flatten)]
    pub answer: Answer,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Transcript {
    pub site: Site,
    #[serde(flatten)]
    pub file: StoredFile,
}

/// Of an array that a step added to, a change holds only the new items.
pub fn of(ledger: &Ledger, run: &RunId) -> Result<Timeline> {
    read(run, ledger.stream(run)?)
}

/// Each change holds whole values.
pub fn with_whole_writes(ledger: &Ledger, run: &RunId) -> Result<Timeline> {
    read(run, ledger.stream(run)?.with_whole_writes())
}

fn read(run: &RunId, records: impl Iterator<Item = Result<Record>>) -> Result<Timeline> {
    let mut reader = Reader::default();
    for (seq, record) in (0..).zip(records) {
        reader.note(&record?, seq, || EffectId::new(run, seq));
    }
    Ok(reader.timeline)
}

#[derive(Default)]
struct Reader {
    timeline: Timeline,
    /// Where each step of the current visit stands in it.
    positions: HashMap<Site, usize>,
    questions: HashMap<QuestionId, String>,
    /// Where each call in flight stands among the rulings, by its event.
    calls: HashMap<u64, usize>,
    /// Where a retry goes on, as if it entered there.
    continuation: Option<Event>,
}

impl Reader {
    fn note(&mut self, record: &Record, seq: u64, action: impl FnOnce() -> EffectId) {
        let (at, event) = (record.at, &record.event);
        if let Event::RunStarted(start) = event
            && let Some(retry) = &start.retry
        {
            let visit = retry.visits.get(&retry.activity).copied().unwrap_or(1);
            self.continuation = Some(Event::ActivityEntered {
                activity: retry.activity.clone(),
                visit,
                via: Via::Start,
            });
        }
        let continuation = self.continuation.take_if(|_| *event == Event::RunContinued);
        let event = continuation.as_ref().unwrap_or(event);
        if let Some(values) = event.writes().filter(|values| !values.is_empty()) {
            let activity = self.timeline.activities.last().map(|visit| visit.activity.clone());
            let by = event.site().map(Site::label).or(activity);
            self.timeline.changes.push(Change {
                at,
                by,
                values: values.clone(),
                appends: event.appends().to_vec(),
            });
        }
        if let Some((site, trace)) = event.site().zip(event.trace()) {
            let ruling =
                self.calls.remove(&trace.call).and_then(|at| self.timeline.rulings.get_mut(at));
            ruling.into_iter().for_each(|ruling| ruling.error.clone_from(&trace.error));
            self.timeline
                .seals
                .extend(trace.evidence.iter().map(|file| (site.clone(), file.clone())));
        }
        match event {
            Event::RunStarted(start) if !start.variables.is_empty() => {
                self.timeline.changes.push(Change {
                    at,
                    by: None,
                    values: start.variables.clone(),
                    appends: Vec::new(),
                });
            }
            Event::ActivityEntered { activity, visit, via } => {
                self.close_visit(at);
                self.timeline.activities.push(Visit {
                    activity: activity.clone(),
                    visit: *visit,
                    via: via.clone(),
                    started_at: at,
                    ended_at: None,
                    steps: Vec::new(),
                });
            }
            Event::RunFinished { .. } => self.close_visit(at),
            Event::CallStarted { site, call } => {
                self.calls
                    .extend(call.inner.is_none().then_some((seq, self.timeline.rulings.len())));
                self.timeline.rulings.push(Ruling::new(action(), record, site, call))
            }
            Event::CallDenied { site, call, reason } => {
                self.timeline.rulings.push(Ruling {
                    denial: Some(reason.clone()),
                    ..Ruling::new(action(), record, site, call)
                });
            }
            Event::AgentReported { site, report } => {
                let kept = report
                    .transcripts
                    .iter()
                    .map(|file| Transcript { site: site.clone(), file: file.clone() });
                self.timeline.transcripts.extend(kept);
            }
            Event::QuestionAsked(question) => {
                _ = self.questions.insert(question.id.clone(), question.text.clone())
            }
            Event::QuestionAnswered(answer) => {
                let text = self.questions.remove(&answer.question).unwrap_or_default();
                self.timeline.answers.push(Answered { at, text, answer: (**answer).clone() });
            }
            _ => {}
        }
        if let Some(step) = event.site().and_then(|site| self.step(site, at)) {
            step.note(event, at);
        }
    }

    fn step(&mut self, site: &Site, at: Timestamp) -> Option<&mut StepSpan> {
        let steps = &mut self.timeline.activities.last_mut()?.steps;
        let position = *self.positions.entry(site.clone()).or_insert_with(|| {
            steps.push(StepSpan {
                site: site.clone(),
                state: StepState::Running,
                started_at: at,
                ended_at: None,
                capability: None,
                error: None,
                failures: Vec::new(),
                child: None,
                agent: None,
                cost_usd: None,
                is_metered: false,
            });
            steps.len() - 1
        });
        steps.get_mut(position)
    }

    fn close_visit(&mut self, at: Timestamp) {
        self.positions.clear();
        let Some(visit) = self.timeline.activities.last_mut() else { return };
        visit.ended_at = Some(at);
        for step in visit.steps.iter_mut().filter(|step| step.ended_at.is_none()) {
            (step.state, step.ended_at) = (StepState::Stopped, Some(at));
        }
    }
}

impl Visit {
    pub fn has_failed(&self) -> bool {
        self.steps
            .iter()
            .flat_map(|step| step.failures.last())
            .any(|failure| failure.then == "fatal")
    }
}

impl StepSpan {
    fn note(&mut self, event: &Event, at: Timestamp) {
        // Release 0.1.0 told of a child's cost only when it ended.
        let mut cost = event
            .trace()
            .map(|trace| trace.inner.cost_usd)
            .filter(|cost| *cost > 0.0 && !self.is_metered);
        match event {
            Event::CallStarted { call, .. } if call.is_own() => {
                let text = |key| call.args.get(key).and_then(Value::as_str).map(str::to_owned);
                (self.state, self.capability, self.child) =
                    (StepState::Running, Some(call.capability.clone()), call.child.clone());
                if call.capability == builtin::AGENT_RUN {
                    let agent = self.agent.get_or_insert_default();
                    (agent.name, agent.model) = (text("agent").unwrap_or_default(), text("model"));
                }
            }
            Event::Spent { by, spend, .. } => {
                (self.is_metered, cost) = (true, spend.usage.cost_usd);
                if let Spender::Agent { .. } = by {
                    self.agent.get_or_insert_default().usage += spend.usage;
                }
            }
            Event::AgentReported { report, .. } if report.salvaged.is_none() => {
                let agent = self.agent.get_or_insert_default();
                (agent.harness, agent.session) =
                    (Some(report.harness.clone()), report.session.clone());
                if !report.is_metered {
                    agent.usage += report.usage;
                    cost = report.usage.cost_usd;
                }
            }
            Event::QuestionAsked(_) | Event::StepSuspended { .. } | Event::StepParked { .. } => {
                self.state = StepState::Waiting
            }
            Event::StepSkipped { .. } => {
                (self.state, self.ended_at) = (StepState::Skipped, Some(at))
            }
            Event::StepFinished { .. } => {
                (self.state, self.ended_at, self.error) = (StepState::Completed, Some(at), None)
            }
            Event::StepFailed { failure, then, .. } => {
                self.error = Some(failure.message.clone());
                let stream = |name| {
                    failure
                        .details
                        .get(name)?
                        .as_str()
                        .filter(|text| !text.is_empty())
                        .map(str::to_owned)
                };
                self.failures.push(Failed {
                    message: failure.message.clone(),
                    stdout: stream("stdout"),
                    stderr: stream("stderr"),
                    then: match then {
                        Recovery::Retry { .. } => "retried",
                        Recovery::Handled { to: Some(to), .. } if to == Target::FAIL => "fatal",
                        Recovery::Handled { .. } => "handled",
                        Recovery::Fatal => "fatal",
                    },
                });
                if !matches!(then, Recovery::Retry { .. }) {
                    (self.state, self.ended_at) = (StepState::Failed, Some(at));
                }
            }
            _ => {}
        }
        self.cost_usd = self.cost_usd.into_iter().chain(cost).reduce(add_dollars);
    }
}

impl Ruling {
    pub fn word(&self) -> &'static str {
        match self {
            Self { denial: Some(_), .. } => "denied",
            Self { error: Some(_), .. } => "failed",
            Self { approved: true, .. } => "approved",
            _ => "allowed",
        }
    }

    fn new(action: EffectId, record: &Record, site: &Site, call: &Call) -> Self {
        Self {
            action,
            at: record.at,
            site: site.clone(),
            principal: record.principal.to_string(),
            capability: call.capability.clone(),
            args: call.args.clone(),
            policies: call.ruling.policies.clone(),
            approved: call.ruling.approved,
            denial: None,
            error: None,
            is_own: call.is_own(),
            by: record.principal.name().to_owned(),
        }
    }
}
