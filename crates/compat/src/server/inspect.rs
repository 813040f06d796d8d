//! Views of a session, made from its run's events.

use serde_json::json;
use troth_machine::{Event, Question, Record, Status};
use troth_plan::{Map, Value, value};
use troth_runtime::{Error, Result};

use super::{Open, Reply, Server, text, tools::Args};

impl Server<'_> {
    pub(super) fn inspect(&mut self, index: &str, args: &Args) -> Result<Reply> {
        let mut index = index.to_owned();
        if let Some(position) = args.count("child_index") {
            let children = self.open(&index)?.notes("child")?;
            let child = children.get(position).and_then(|child| text(child, "session_index"));
            index = child
                .ok_or_else(|| {
                    Error::Usage(format!(
                        "`child_index` must be below {}, the number of children",
                        children.len()
                    ))
                })?
                .to_owned();
        }
        let mut children = self.open(&index)?.notes("child")?;
        for child in children.iter_mut().filter_map(Value::as_object_mut) {
            let open =
                self.open(child.get("session_index").and_then(Value::as_str).unwrap_or_default())?;
            child.extend(value::into_map(json!({ "status": open.state(), "current_activity": open.session.run().path.last() })));
        }
        let open = self.open(&index)?;
        let (run, history) = (open.session.run(), open.history()?);
        let of_type = |kind| history.iter().filter(move |event| text(event, "type") == Some(kind));
        let is_agents = |note: &Value| {
            args.text("agent_id").is_none_or(|agent| text(note, "agent_id") == Some(agent))
        };
        let key = |event: &Value| {
            format!(
                "{}-{}",
                text(event, "activity").unwrap_or_default(),
                event.pointer("/data/checkpoint").map(value::text).unwrap_or_default()
            )
        };
        let mut views = value::into_map(json!({
            "identity": { "session_index": index, "run": run.id, "workflow_id": run.start.workflow, "status": open.state(), "repo": open.session.settings.repo, "planning_folder_path": open.planning_folder()?, "parent": open.session.settings.parent },
            "variables": args.text("variable").map_or(json!(run.variables), |name| json!({ name: run.variables.get(name) })),
            "checkpoints": of_type("checkpoint_response").map(|event| (key(event), json!(event.get("data")))).collect::<Map>(),
            "activities": { "current": run.path.last(), "completed": open.completed(), "reports": open.notes("handover")? },
            "children": children,
            "usage": open.notes("usage")?.into_iter().filter(is_agents).collect::<Value>(),
        }));
        Ok(match args.text("view").unwrap_or("summary") {
            "history" => history.into_iter().filter(is_agents).collect::<Value>().into(),
            view => views.shift_remove(view).unwrap_or_else(|| views.into()).into(),
        })
    }
}

impl Open<'_> {
    pub(super) fn state(&self) -> String {
        match self.session.run().status() {
            Status::Running => "active".to_owned(),
            Status::Waiting => "blocked".to_owned(),
            ended => ended.to_string(),
        }
    }

    fn completed(&self) -> &[String] {
        let run = self.session.run();
        run.path
            .split_last()
            .filter(|_| run.status() != Status::Completed)
            .map_or(&run.path, |(_, earlier)| earlier)
    }

    pub(super) fn status(&self) -> Value {
        let run = self.session.run();
        json!({
            "status": self.state(),
            "session_index": self.session.index,
            "run": run.id,
            "workflow": { "id": run.start.workflow },
            "current_activity": run.path.last(),
            "completed_activities": self.completed(),
            "active_checkpoint": run.questions.first().map(|question| &question.site.step),
            "variables": run.variables,
        })
    }

    pub(super) fn notes(&self, wanted: &str) -> Result<Vec<Value>> {
        let note = |record: Record| match record.event {
            Event::Noted { topic, data } if topic == wanted => Some(data.into()),
            _ => None,
        };
        Ok(self.session.records()?.iter().cloned().filter_map(note).collect())
    }

    /// A token only marks a place, so the whole trace answers for any of them.
    pub(super) fn trace(&self, args: &Args) -> Result<Reply> {
        let mut events: Vec<_> = self.history()?.into_iter().chain(self.calls.clone()).collect();
        events.retain(|event| {
            args.text("agent_id").is_none_or(|agent| text(event, "agent_id") == Some(agent))
        });
        events.sort_by_cached_key(|event| {
            text(event, "timestamp").and_then(|at| at.parse::<jiff::Timestamp>().ok())
        });
        Ok(json!({ "session_index": self.session.index, "event_count": events.len(), "events": events }).into())
    }

    fn history(&self) -> Result<Vec<Value>> {
        let (mut history, mut current, mut asked) = (Vec::new(), None, None::<Box<Question>>);
        for Record { at, principal, event, .. } in self.session.records()?.iter().cloned() {
            let entries = match event {
                Event::RunStarted(_) => vec![("workflow_started".to_owned(), Value::Null)],
                Event::ActivityEntered { activity, .. } => {
                    current = Some(activity);
                    vec![("activity_entered".to_owned(), Value::Null)]
                }
                Event::VariablesSet { writes, question, .. } => {
                    let source =
                        if question.is_some() { "setVariable" } else { "variables_changed" };
                    writes
                        .iter()
                        .map(|(name, value)| {
                            (
                                "variable_set".to_owned(),
                                json!({ "name": name, "value": value, "source": source }),
                            )
                        })
                        .collect()
                }
                Event::QuestionAsked(question) => vec![(
                    "checkpoint_reached".to_owned(),
                    json!({ "checkpoint": asked.insert(question).site.step }),
                )],
                Event::QuestionAnswered(answer) => {
                    let data = json!({ "checkpoint": asked.as_ref().map(|question| &question.site.step), "optionId": answer.option, "by": answer.by, "channel": answer.channel });
                    vec![("checkpoint_response".to_owned(), data)]
                }
                Event::Noted { topic, data } => vec![(topic, data.into())],
                Event::RunFinished { status, .. } => {
                    vec![(format!("workflow_{status}"), Value::Null)]
                }
                _ => Vec::new(),
            };
            history.extend(entries.into_iter().map(|(kind, data)| json!({ "timestamp": at, "type": kind, "activity": current, "agent_id": principal.name(), "data": data })));
        }
        Ok(history)
    }
}
