//! Moves a run on for an attached agent, and says where it has got to.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::json;
use troth_drivers::mcp::host::{ToolResult, ToolUse};
use troth_machine::{Channel, Event, Question, Refusal, Status};
use troth_plan::{Map, Value, value};

use super::{News, Session};
use crate::{Error, Reply, Result, drive::agent::describe_answer, report::QuestionReport};

/// Less than the minute after which editors give up on a tool.
const PATIENCE: Duration = Duration::from_secs(45);

impl Session<'_, '_> {
    /// Drives the run until it has a task, comes to rest or has kept the agent long enough.
    pub(super) fn settle(&mut self, run: &str) -> Result<()> {
        let began = Instant::now();
        let mut has_driven = false;
        loop {
            let mut news = self.news.try_recv().ok();
            if news.is_none() {
                self.offers.retain(|offer| Arc::strong_count(&offer.is_open) > 1);
                if self.offer_of(run).is_some() || (has_driven && !self.driving.contains(run)) {
                    return Ok(());
                }
                has_driven |= self.drive(run);
                news = self.news.recv_timeout(PATIENCE.saturating_sub(began.elapsed())).ok();
            }
            match news {
                Some(News::Offered(offer)) => self
                    .offers
                    .push(crate::Offer { run: self.engine.topmost(&offer.run)?, ..offer }),
                Some(News::Rested(rested, result)) => {
                    self.driving.remove(&rested);
                    result?;
                }
                None => return Ok(()),
            }
        }
    }

    /// Says whether it had to start.
    fn drive(&mut self, run: &str) -> bool {
        let (engine, editor, run) = (self.engine, self.editor, run.to_owned());
        let is_new = self.driving.insert(run.clone());
        if is_new {
            self.scope.spawn(move || {
                let result = troth_sys::catch_panic(|| engine.resume(&run, editor).map(drop))
                    .unwrap_or_else(|bug| Err(Error::Setup(bug)));
                _ = editor.0.send(News::Rested(run, result));
            });
        }
        is_new
    }

    fn offer_of(&self, run: &str) -> Option<&crate::Offer> {
        self.offers.iter().find(|offer| offer.run == run)
    }

    pub(super) fn next(&mut self, run: &str, tool_use: &ToolUse) -> Result<ToolResult> {
        self.settle(run)?;
        let report = self.engine.report(run)?;
        let mut state = value::into_map(
            json!({ "run": run, "status": report.status, "answered": self.recent_answers(run)? }),
        );
        let more = match (self.offer_of(run), report.status) {
            (Some(offer), _) => {
                let mut task = value::into_map(json!({ "id": offer.id }));
                task.extend(value::into_map(offer.brief.clone()));
                json!({ "task": task })
            }
            (None, Status::Waiting) => match report
                .questions
                .iter()
                .find(|question| tool_use.can_elicit && !self.dismissed.contains(&question.id))
            {
                Some(question) => return Ok(form(question)),
                None => {
                    let questions: Vec<_> = report.questions.iter().map(|question| json!({ "id": question.id, "kind": question.kind, "text": question.text, "options": question.options })).collect();
                    json!({ "questions": questions, "next": "Tell the person to answer with `troth answer QUESTION OPTION`. You cannot answer. Then call `next`." })
                }
            },
            (None, Status::Running) => {
                json!({ "next": "Other steps are still running. Call `next` again." })
            }
            (None, _) => {
                json!({ "outputs": report.outputs, "error": report.error.as_deref().map(troth_gate::firewall::error) })
            }
        };
        state.extend(value::into_map(more));
        Ok(ToolResult::Done(state.into()))
    }

    /// What people have answered since the agent last handed work back, and what that set.
    fn recent_answers(&self, run: &str) -> Result<Vec<Value>> {
        let (mut asked, mut answers): (Vec<Question>, Vec<(Question, Map)>) = Default::default();
        for record in self.engine.records(run)? {
            match record.event {
                Event::ReturnsSubmitted { refusal: None, .. } => answers.clear(),
                Event::QuestionAsked(question) => asked.push(*question),
                Event::QuestionAnswered(answer) => {
                    let Some(question) =
                        asked.iter().rfind(|question| question.id == answer.question)
                    else {
                        continue;
                    };
                    answers.push((
                        question.clone(),
                        value::into_map(describe_answer(&(question.clone(), *answer))),
                    ));
                }
                Event::StepFinished { site, writes, trace: None } => {
                    let answered = answers.iter_mut().rfind(|(question, _)| question.site == site);
                    answered.into_iter().for_each(|(_, answer)| {
                        _ = answer.insert("set".into(), writes.clone().into())
                    });
                }
                _ => {}
            }
        }
        Ok(answers.into_iter().map(|(_, answer)| answer.into()).collect())
    }

    /// Records what the person chose, and gives the run to go on with.
    pub(super) fn take_form(&mut self, question: &str, form: &Value) -> Result<String> {
        let run = self.own_run(Question::run_of(question).unwrap_or_default())?;
        let field = |name| {
            form.get("content")
                .and_then(|content| content.get(name)?.as_str())
                .unwrap_or_default()
                .to_owned()
        };
        self.dismissed.insert(question.to_owned());
        if form.get("action").is_some_and(|action| action == "accept") {
            let reply = Reply {
                question: question.to_owned(),
                option: field("option"),
                note: field("note"),
                set: Vec::new(),
                channel: Channel::Elicitation,
            };
            match self.engine.answer(&reply) {
                Ok(_) | Err(Error::Refused(Refusal::NotOpen(_))) => {}
                Err(error) => {
                    return Err(Error::Denied(format!(
                        "the person's answer was refused: {error}; they can answer with `troth answer`"
                    )));
                }
            }
        }
        Ok(run)
    }
}

fn form(question: &QuestionReport) -> ToolResult {
    let options: Vec<_> = question
        .options
        .iter()
        .map(|option| json!({ "const": option.id, "title": option.label }))
        .collect();
    let required: &[&str] = if question.options.iter().all(|option| option.note_required) {
        &["option", "note"]
    } else {
        &["option"]
    };
    let properties = json!({ "option": { "type": "string", "title": "Answer", "oneOf": options }, "note": { "type": "string", "title": "Note" } });
    ToolResult::Elicit {
        state: question.id.clone(),
        message: question.text.clone(),
        schema: json!({ "type": "object", "properties": properties, "required": required }),
    }
}
