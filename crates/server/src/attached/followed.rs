//! A run as an attached agent is told of it, kept up to date from the last event that was seen.

use troth_engine::{Ledger, Result};
use troth_machine::{Event, Question, Record, Run, Site};
use troth_plan::{Map, RunId, Value, value};
use troth_runtime::{Reader, real::agent::describe_answer};

pub(super) struct Followed {
    reader: Reader,
    answers: Answers,
}

#[derive(Default)]
struct Answers {
    open: Vec<Question>,
    /// Since the agent last handed work back.
    recent: Vec<(Site, Map)>,
}

impl Followed {
    pub(super) fn open(ledger: &Ledger, run: &RunId) -> Result<Self> {
        let mut answers = Answers::default();
        Ok(Self {
            reader: Reader::open_with(ledger, run, |_, record| answers.note(record))?,
            answers,
        })
    }

    pub(super) fn catch_up(&mut self, ledger: &Ledger) -> Result<&mut Self> {
        self.reader.catch_up(ledger, |_, record| self.answers.note(record)).map(|()| self)
    }

    pub(super) fn run(&self) -> &Run {
        &self.reader.run
    }

    /// What people have answered since the agent last handed work back, and what that set.
    pub(super) fn recent_answers(&self) -> Vec<Value> {
        self.answers.recent.iter().map(|(_, answer)| answer.clone().into()).collect()
    }
}

impl Answers {
    fn note(&mut self, record: Record) {
        match record.event {
            Event::ReturnsSubmitted { refusal: None, .. } => self.recent.clear(),
            Event::QuestionAsked(question) => self.open.push(*question),
            Event::QuestionAnswered(answer) => {
                for question in self.open.extract_if(.., |question| question.id == answer.question)
                {
                    let site = question.site.clone();
                    self.recent.push((
                        site,
                        value::into_map(describe_answer(&(question, (*answer).clone()))),
                    ));
                }
            }
            Event::StepFinished { site, writes, trace: None, .. } => {
                if let Some((_, answer)) =
                    self.recent.iter_mut().rfind(|(asked_at, _)| *asked_at == site)
                {
                    answer.insert("set".into(), writes.into());
                }
            }
            _ => {}
        }
    }
}
