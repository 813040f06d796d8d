//! A run and the runs below it as they go: their events, and between those what their steps say.

use std::collections::VecDeque;

use troth_machine::Record;
use troth_plan::RunId;
use troth_runtime::feed::{Feed, Remark};

use crate::{Ledger, Result};

/// Events that are read at a time.
const PAGE: u64 = 4096;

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
        record: Record,
        hear: &mut dyn FnMut(&RunId, News) -> Result<()>,
    ) -> Result<()> {
        use troth_machine::Event::{AgentReported, CallStarted, RunFinished};
        if record.event.trace().is_some() {
            (index + 1..self.runs.len()).try_for_each(|below| self.read(ledger, below, hear))?;
        }
        let Some(run) = self.runs.get_mut(index) else { return Ok(()) };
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
