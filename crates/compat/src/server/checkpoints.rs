//! A checkpoint is a question in the one inbox. An agent may relay its answer, unless that is barred.

use jiff::Timestamp;
use serde_json::json;
use troth_load::corpus::tokens;
use troth_machine::{Answer, Channel, Event, Offer, Question, Relay, option};
use troth_plan::{Delegation, Map, Value, suggest, value};
use troth_runtime::{Error, Result};

use super::{Open, Reply, items, text, tools::Args};

impl Open<'_> {
    pub(super) fn yield_checkpoint(&mut self, args: &Args) -> Result<Reply> {
        let (run, id) = (self.session.run(), args.text("checkpoint_id").unwrap_or_default());
        if id.is_empty() || id.contains('[') {
            return Err(Error::Usage("a checkpoint's id must not be empty or hold `[`".to_owned()));
        }
        if let Some(answered) =
            run.checkpoints.iter().rfind(|(question, _)| question.site.step == id)
        {
            return Ok(resolution("replayed", answered));
        }
        let own = args.only(&["message", "options"]);
        let body = match self.declared(id)? {
            Some(_) if !own.is_empty() => {
                return Err(Error::Usage(format!(
                    "`{id}` is declared; yield it without `message` and `options`"
                )));
            }
            Some(declared) => declared,
            None => self.ad_hoc(id, own.into())?,
        };
        let values = args.map("variables_changed");
        let bag: Map = run.variables.clone().into_iter().chain(values.clone()).collect();
        let mut warnings = Vec::new();
        let mut offer = |option: &Value| {
            let mut set = Map::new();
            for (name, written) in option
                .pointer("/effect/setVariable")
                .and_then(Value::as_object)
                .into_iter()
                .flatten()
            {
                let filled = fill(written, &bag)
                    .ok_or_else(|| format!("the session has no value for {written}"));
                match filled.and_then(|filled| run.misfit(name, &filled).map_or(Ok(filled), Err)) {
                    Ok(filled) => _ = set.insert(name.clone(), filled),
                    Err(cause) => warnings.push(format!("an option will not set `{name}`, as {cause}; hand it back in `variables_changed`")),
                }
            }
            let to =
                option.pointer("/effect/transitionTo").and_then(Value::as_str).map(str::to_owned);
            let [id, label] =
                ["id", "label"].map(|key| option.get(key).map(value::text).unwrap_or_default());
            Offer { set, to, ..Offer::new(id, interpolate(&label, &bag).0) }
        };
        let options = items(body.get("options")).iter().map(&mut offer).collect();
        let text = interpolate(text(&body, "message").unwrap_or_default(), &bag).0;
        self.session.relay(
            &self.agent(args),
            vec![Relay::Yield { checkpoint: id.to_owned(), text, options, values }],
        )?;
        Ok(Reply { warnings, ..json!({ "status": "yielded", "checkpoint_id": id, "question": self.active()?.id, "session_index": self.session.index }).into() })
    }

    /// By its exact id, or else by the part before `#`.
    fn declared(&self, id: &str) -> Result<Option<Value>> {
        let checkpoints = self.checkpoints()?;
        let find = |matches: &dyn Fn(&str) -> bool| {
            checkpoints.iter().find(|step| text(step, "id").is_some_and(matches))
        };
        Ok(find(&|each| each == id)
            .or_else(|| find(&|each| Delegation::base_id(each) == Delegation::base_id(id)))
            .cloned())
    }

    fn checkpoints(&self) -> Result<Vec<Value>> {
        Ok(self
            .chapter()?
            .steps()
            .into_iter()
            .map(|(step, _)| step)
            .filter(|step| text(step, "kind") == Some("checkpoint"))
            .cloned()
            .collect())
    }

    fn ad_hoc(&self, id: &str, body: Value) -> Result<Value> {
        let options = items(body.get("options"));
        let ids: std::collections::HashSet<_> = options
            .iter()
            .filter(|option| option.get("effect").is_none() && text(option, "label").is_some())
            .filter_map(|option| text(option, "id"))
            .collect();
        if text(&body, "message").is_some() && ids.len() == options.len() && options.len() >= 2 {
            return Ok(body);
        }
        let declared = self.checkpoints()?;
        let known = suggest::instead(id, declared.iter().filter_map(|step| text(step, "id")));
        Err(Error::Usage(format!(
            "the activity declares no checkpoint `{id}` ({known}); one of your own needs a `message`, and two or more `options` with an `id`, a `label` and no effect"
        )))
    }

    fn active(&self) -> Result<&Question> {
        self.session.run().questions.first().ok_or_else(|| Error::Denied("there is no active checkpoint on session; if a person has answered it, call `resume_checkpoint`".to_owned()))
    }

    pub(super) fn present_checkpoint(&self, needs_inbox: bool) -> Result<Reply> {
        let question = self.active()?;
        let own = || json!({ "options": question.options.iter().map(|offer| json!({ "id": offer.id, "label": offer.label })).collect::<Vec<_>>() });
        let mut shown = value::into_map(self.declared(&question.site.step)?.unwrap_or_else(own));
        shown.extend(value::into_map(
            json!({ "id": question.site.step, "message": question.text, "question": question.id }),
        ));
        if needs_inbox || self.session.settings.needs_inbox {
            shown.insert(
                "answer_with".into(),
                format!("Only the person can answer, with `troth answer {} OPTION`.", question.id)
                    .into(),
            );
        }
        Ok(Value::from(shown).into())
    }

    pub(super) fn respond_checkpoint(&mut self, args: &Args, needs_inbox: bool) -> Result<Reply> {
        let (question, needs_inbox) =
            (self.active()?, needs_inbox || self.session.settings.needs_inbox);
        let declared = self.declared(&question.site.step)?.unwrap_or_default();
        let barred = || {
            Error::Denied(format!(
                "answers must come from the inbox here; have the person run `troth answer {} OPTION`, then call `resume_checkpoint`",
                question.id
            ))
        };
        let (option, channel) = match (
            args.text("option_id"),
            args.is_set("auto_advance"),
            args.is_set("condition_not_met"),
        ) {
            (Some(_), false, false) if needs_inbox => return Err(barred()),
            (Some(option), false, false) if option != option::DISMISSED => {
                (option, Channel::Relayed)
            }
            (None, true, false) => (self.overdue_option(&declared)?, Channel::Deadline),
            (None, false, true) if declared.get("condition").is_none() => {
                return Err(Error::Denied(
                    "this checkpoint has no `condition`; answer it with `option_id`".to_owned(),
                ));
            }
            (None, false, true) if needs_inbox && !self.is_gated_out(&declared) => {
                return Err(barred());
            }
            (None, false, true) => (option::DISMISSED, Channel::Relayed),
            _ => {
                return Err(Error::Usage(
                    "give exactly one of `option_id`, `auto_advance` and `condition_not_met`"
                        .to_owned(),
                ));
            }
        };
        let answer = Answer {
            question: question.id.clone(),
            option: option.to_owned(),
            by: self.agent(args),
            channel,
            ..Answer::default()
        };
        self.session.answer(answer)?;
        self.latest("resolved")
    }

    fn overdue_option<'d>(&self, declared: &'d Value) -> Result<&'d str> {
        let Some((option, delay)) = text(declared, "defaultOption")
            .zip(declared.get("autoAdvanceMs").and_then(Value::as_f64))
        else {
            return Err(Error::Denied("this checkpoint has no `defaultOption` and `autoAdvanceMs`; answer it with `option_id`".to_owned()));
        };
        let asked = self
            .session
            .records()?
            .iter()
            .rfind(|record| matches!(record.event, Event::QuestionAsked(_)))
            .map_or(Timestamp::now(), |record| record.at);
        match delay / 1000.0 - Timestamp::now().duration_since(asked).as_secs_f64() {
            left if left > 0.0 => Err(Error::Denied(format!(
                "it advances by itself in {} s; until then, answer it with `option_id`",
                left.ceil()
            ))),
            _ => Ok(option),
        }
    }

    /// Whether the stored variables show that a checkpoint's gate is closed.
    fn is_gated_out(&self, declared: &Value) -> bool {
        let run = self.session.run();
        let gate = run
            .activity()
            .zip(text(declared, "id"))
            .and_then(|(activity, id)| activity.step(id)?.when.as_ref());
        gate.is_some_and(|gate| matches!(gate.holds(&run.variables), Ok(false)))
    }

    pub(super) fn resume_checkpoint(&self) -> Result<Reply> {
        self.latest("resumed")
    }

    fn latest(&self, status: &str) -> Result<Reply> {
        let answered = self.session.run().checkpoints.last().ok_or_else(|| {
            Error::Denied(
                "there is no active checkpoint, and none has been answered in this activity"
                    .to_owned(),
            )
        })?;
        Ok(resolution(status, answered))
    }
}

fn resolution(status: &str, (question, answer): &(Question, Answer)) -> Reply {
    let offer = question.offer(&answer.option);
    let set = offer.map(|offer| offer.set.clone()).unwrap_or_default();
    let mut effect = Map::new();
    effect.extend((!set.is_empty()).then(|| ("setVariable".to_owned(), set.clone().into())));
    effect.extend(
        offer.and_then(|offer| offer.to.clone()).map(|to| ("transitionTo".to_owned(), to.into())),
    );
    json!({
        "status": status,
        "checkpoint_id": question.site.step,
        "resolved_option": answer.option,
        "dismissed": offer.is_none(),
        "effect": effect,
        "variables_changed": set,
        "answered_by": answer.by,
        "channel": answer.channel,
        "note": answer.note,
    })
    .into()
}

/// An effect's value. One that is a single token keeps its type. `None` where a token has no value.
fn fill(written: &Value, bag: &Map) -> Option<Value> {
    let Some(template) = written.as_str() else { return Some(written.clone()) };
    match tokens(template).next() {
        Some((_, range)) if range.len() + 2 == template.len() => look_up(&template[range], bag),
        _ => Some(interpolate(template, bag))
            .filter(|(_, is_whole)| *is_whole)
            .map(|(text, _)| text.into()),
    }
}

/// The text, and whether every token in it had a value.
fn interpolate(template: &str, bag: &Map) -> (String, bool) {
    let (mut text, mut copied, mut is_whole) = (String::new(), 0, true);
    for (_, range) in tokens(template) {
        match look_up(&template[range.clone()], bag) {
            Some(found) => {
                text.extend([&template[copied..range.start - 1], &value::text(&found)]);
                copied = range.end + 1;
            }
            None => is_whole = false,
        }
    }
    (text + &template[copied..], is_whole)
}

fn look_up(path: &str, bag: &Map) -> Option<Value> {
    let mut segments = path.split('.');
    let head = bag.get(segments.next()?)?.clone();
    segments.try_fold(head, |outer, segment| match outer {
        Value::Array(items) if segment == "length" => Some(items.len().into()),
        Value::Array(items) => items.get(segment.parse::<usize>().ok()?).cloned(),
        _ => outer.get(segment).cloned(),
    })
}
