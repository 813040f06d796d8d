//! Moves a run on for an attached agent, and says where it has got to.

use std::collections::hash_map::Entry;

use serde_json::json;
use troth_engine::{Error, Reply, Result};
use troth_machine::{Channel, Refusal, Status};
use troth_mcp::host::{ToolResult, ToolUse};
use troth_plan::{QuestionId, RunId, Value, value};
use troth_runtime::report::{self, QuestionReport};

use super::{EditorTools, Followed};

impl EditorTools {
    pub(super) fn next(&self, run: &RunId, tool_use: &ToolUse) -> Result<ToolResult> {
        let offer = self.desk.settle(&self.driver, run)?;
        let (ledger, mut known) = (&self.runtime.ledger, self.followed.lock());
        let followed = match known.entry(run.clone()) {
            Entry::Occupied(known) => known.into_mut().catch_up(ledger)?,
            Entry::Vacant(unknown) => unknown.insert(Followed::open(ledger, run)?),
        };
        let (report, answered) = (report::of(ledger, followed.run())?, followed.recent_answers());
        if report.status.is_final() {
            known.remove(run);
        }
        let mut state =
            value::into_map(json!({ "run": run, "status": report.status, "answered": answered }));
        let more = match (offer, report.status) {
            (Some(offer), _) => {
                let mut task = value::into_map(json!({ "id": offer.id }));
                task.extend(value::into_map(offer.brief.clone()));
                json!({ "task": task })
            }
            (None, Status::Waiting) => match report.questions.iter().find(|question| {
                tool_use.can_elicit && !self.dismissed.lock().contains(question.id.as_str())
            }) {
                Some(question) => return Ok(form(question)),
                None if report.questions.is_empty() => {
                    json!({ "questions": [], "waiting_for": report.waiting_for, "next": "The run waits for a time or a signal. Call `next` after that." })
                }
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

    /// Records what the person chose, and gives the run to go on with.
    pub(super) fn take_form(&self, question: &str, form: &Value) -> Result<RunId> {
        let run = self.own_run(&QuestionId::from(question).run().unwrap_or_default())?;
        let field = |name| {
            form.get("content")
                .and_then(|content| content.get(name)?.as_str())
                .unwrap_or_default()
                .to_owned()
        };
        self.dismissed.lock().insert(question.to_owned());
        if form.get("action").is_some_and(|action| action == "accept") {
            let reply = Reply {
                question: question.into(),
                option: field("option"),
                note: field("note"),
                set: Vec::new(),
                channel: Channel::Elicitation,
            };
            match self.runtime.answer(&reply) {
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
        state: question.id.to_string(),
        message: question.text.clone(),
        schema: json!({ "type": "object", "properties": properties, "required": required }),
    }
}
