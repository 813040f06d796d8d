//! What an audit is given of one run. A long record is read as a stream, and only its outline is held.

use troth_machine::{Event, Record, Start};
use troth_plan::{Definition, RunId, builtin};

/// One run, as far as its record could be verified.
pub struct RunEvidence<'e> {
    pub id: RunId,
    /// `None` where the pinned definition is lost.
    pub definition: Option<Definition>,
    pub records: Box<dyn Records + 'e>,
    pub outline: Outline,
    /// Where the chain breaks, and how.
    pub damage: Option<(u64, String)>,
    /// The first event that only a newer Troth can read, where the records stop.
    pub newer: Option<u64>,
}

pub trait Records {
    /// From the first, at each call.
    fn read(&self) -> Box<dyn Iterator<Item = Record> + '_>;
}

impl Records for Vec<Record> {
    fn read(&self) -> Box<dyn Iterator<Item = Record> + '_> {
        Box::new(self.iter().cloned())
    }
}

/// The events that are compared with something outside their run: another run, a transcript, or a lane's files.
#[derive(Default)]
pub struct Outline {
    length: u64,
    events: Vec<(u64, Event)>,
}

impl Outline {
    /// Is given every event, in order.
    pub fn add(&mut self, event: Event) {
        let is_kept = match &event {
            Event::RunStarted(_)
            | Event::RunFinished { .. }
            | Event::AgentReported { .. }
            | Event::ReturnsSubmitted { .. }
            | Event::StepSuspended { .. } => true,
            Event::CallStarted { call, .. }
            | Event::CallDenied { call, .. }
            | Event::CallReplayed { call, .. } => {
                !call.is_own() || call.child.is_some() || call.capability == builtin::AGENT_RUN
            }
            Event::QuestionAsked(question) => question.call.is_some(),
            other => other.trace().is_some_and(|trace| {
                trace.provenance.is_some() || matches!(&*trace.driver, "lane" | "workflow")
            }),
        };
        self.events.extend(is_kept.then_some((self.length, event)));
        self.length += 1;
    }

    /// Of the whole record.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// Each with its number in the record.
    pub fn events(&self) -> impl DoubleEndedIterator<Item = (u64, &Event)> {
        self.events.iter().map(|(seq, event)| (*seq, event))
    }

    pub fn start(&self) -> Option<&Start> {
        if let (0, Event::RunStarted(start)) = self.events.first()? { Some(start) } else { None }
    }

    pub(super) fn last(&self) -> Option<&Event> {
        Some(&self.events.last()?.1)
    }

    pub(super) fn at(&self, seq: u64) -> Option<&Event> {
        Some(&self.events.get(self.events.binary_search_by_key(&seq, |(each, _)| *each).ok()?)?.1)
    }
}
