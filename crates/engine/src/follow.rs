//! A run and the runs below it as they go: their events, and between those what their steps say.

use std::collections::VecDeque;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use troth_machine::Record;
use troth_plan::{RunId, Value, value};
use troth_runtime::feed::{Feed, Remark};

use crate::{Ledger, Result, timeline::Timeline};

/// Events that are read at a time.
const PAGE: u64 = 64;

pub enum News {
    Event(u64, Record),
    Remark(Remark),
}

pub struct Follower {
    /// The first is the one that was asked for.
    runs: Vec<Followed>,
}

struct Followed {
    id: RunId,
    seen: u64,
    feed: Feed,
    whole: troth_machine::WholeWrites,
    /// Remarks that wait for their place among the events.
    early: VecDeque<Remark>,
    is_over: bool,
}

impl Follower {
    pub fn new(ledger: &Ledger, run: &RunId) -> Result<Self> {
        ledger.entry(run).map(|_| Self { runs: vec![Followed::new(ledger, run)] })
    }

    /// Gives all that is new to `hear`, and says whether the run has ended.
    pub fn catch_up(
        &mut self,
        ledger: &Ledger,
        hear: &mut dyn FnMut(&RunId, News) -> Result<()>,
    ) -> Result<bool> {
        let mut index = 0;
        while index < self.runs.len() {
            self.read(ledger, index, hear)?;
            index += 1;
        }
        let is_over = self.runs.first().is_none_or(|first| first.is_over);
        self.runs.retain(|each| !each.is_over);
        Ok(is_over)
    }

    fn read(
        &mut self,
        ledger: &Ledger,
        index: usize,
        hear: &mut dyn FnMut(&RunId, News) -> Result<()>,
    ) -> Result<()> {
        loop {
            let Some(run) = self.runs.get_mut(index).filter(|run| !run.is_over) else {
                return Ok(());
            };
            let (id, first) = (run.id.clone(), run.seen);
            let records = ledger.records_in(&id, first..first + PAGE)?;
            // After the events, so that an effect whose end is among them has said all that it will.
            run.early.extend(run.feed.news());
            if records.is_empty() {
                return run.say(|remark| remark.call < first, hear);
            }
            for (seq, record) in (first..).zip(records) {
                self.take(ledger, index, seq, record, hear)?;
            }
        }
    }

    fn take(
        &mut self,
        ledger: &Ledger,
        index: usize,
        seq: u64,
        mut record: Record,
        hear: &mut dyn FnMut(&RunId, News) -> Result<()>,
    ) -> Result<()> {
        use troth_machine::Event::{AgentReported, CallStarted, RunFinished};
        if record.event.trace().is_some() {
            (index + 1..self.runs.len()).try_for_each(|below| self.read(ledger, below, hear))?;
        }
        let Some(run) = self.runs.get_mut(index) else { return Ok(()) };
        run.whole.restore(&mut record.event);
        let (id, step) = (run.id.clone(), record.event.site().map(|site| site.label()));
        (run.seen, run.is_over) = (seq + 1, matches!(record.event, RunFinished { .. }));
        let has_ended = |remark: &Remark| match &record.event {
            AgentReported { .. } => remark.call < seq && Some(&remark.step) == step.as_ref(),
            RunFinished { .. } => true,
            event => event.trace().is_some_and(|trace| trace.call == remark.call),
        };
        run.say(has_ended, hear)?;
        if let CallStarted { call, .. } = &record.event
            && let Some(child) = call.child.as_ref().filter(|_| !call.continues)
        {
            self.runs.push(Followed::new(ledger, child));
        }
        hear(&id, News::Event(seq, record))
    }
}

impl Followed {
    fn new(ledger: &Ledger, id: &RunId) -> Self {
        Self {
            id: id.clone(),
            seen: 0,
            feed: Feed::of(&ledger.home, id),
            whole: Default::default(),
            early: VecDeque::new(),
            is_over: false,
        }
    }

    fn say(
        &mut self,
        is_due: impl Fn(&Remark) -> bool,
        hear: &mut dyn FnMut(&RunId, News) -> Result<()>,
    ) -> Result<()> {
        while let Some(remark) = self.early.pop_front_if(|remark| is_due(remark)) {
            hear(&self.id, News::Remark(remark))?;
        }
        Ok(())
    }
}

/// Something that an agent or a command said or did, or a ruling on it. The JSON keys here are a promise.
#[derive(Serialize, JsonSchema)]
pub struct Moment {
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub step: String,
    /// As for a remark, or `allowed`, `approved`, `denied` or `failed`.
    pub voice: String,
    pub tool: Option<String>,
    pub text: String,
}

/// Oldest first. What is said on a worker stays there, and only the rulings are known.
pub fn moments(ledger: &Ledger, run: &RunId, timeline: &Timeline) -> Vec<Moment> {
    let said = Feed::of(&ledger.home, run).news().into_iter();
    let mut all: Vec<_> = said
        .map(|Remark { at, step, voice, tool, text, .. }| Moment { at, step, voice, tool, text })
        .collect();
    for ruling in timeline.rulings.iter().filter(|ruling| !ruling.is_own) {
        let subject =
            ["command", "path", "host"].into_iter().find_map(|key| ruling.args.get(key)?.as_str());
        let subject =
            subject.map_or_else(|| Value::from(ruling.args.clone()).to_string(), str::to_owned);
        let why = String::from_iter(
            ruling.denial.iter().chain(&ruling.error).map(|why| format!("\n{why}")),
        );
        let (voice, tool) = (ruling.word().to_owned(), Some(ruling.capability.clone()));
        all.push(Moment {
            at: ruling.at,
            step: ruling.site.label(),
            voice,
            tool,
            text: format!("{}{why}", value::clip(&subject, 400)),
        });
    }
    all.sort_by_key(|moment| moment.at);
    all
}
