//! A run's events, a line each.

use troth_machine::{Call, Cause, Event, Record, Recovery, SetbackKind, Start, Trace, Via};
use troth_plan::{EffectId, Map, Value, builtin, digest, own_tools, value};
use troth_runtime::feed::Remark;

use super::{dollars, millis, time};

pub(crate) fn line(run: &troth_plan::RunId, seq: u64, record: &Record) -> String {
    let at = record.event.site().map(|site| format!("{} ", site.label())).unwrap_or_default();
    let news = match &record.event {
        Event::MessageSent { text } => {
            format!("{} tells the agent: {text}", record.principal.name())
        }
        event => describe(event, &EffectId::new(run, seq)),
    };
    format!("{seq:>4}  {}  {at}{}\n", time(record.at), news.replace('\n', "\n      "))
}

/// `None` for what only a transcript should hold.
pub(crate) fn remark(Remark { step, voice, tool, text, .. }: &Remark) -> Option<String> {
    let lines = |mark: &str| text.lines().map(|line| format!("  {step} {mark} {line}\n")).collect();
    let brief =
        || value::clip(&text.split_whitespace().collect::<Vec<_>>().join(" "), 200).into_owned();
    Some(match voice.as_str() {
        "agent" => lines("says:"),
        "output" => lines("|"),
        "call" => format!(
            "  {step} uses {}: {}\n",
            tool.as_deref().unwrap_or_default().trim_start_matches("mcp__troth__"),
            brief()
        ),
        "result" | "error" => format!("  {step} gets: {}\n", brief()),
        _ => return None,
    })
}

/// What a call is, in a few words.
pub(crate) fn call(call: &Call) -> String {
    let text = |key| call.args.get(key).map(value::text).unwrap_or_default();
    let words = match (call.capability.as_str(), call.args.get("argv")) {
        (builtin::HOST_RUN, Some(Value::Array(argv))) => {
            argv.iter().map(value::text).collect::<Vec<_>>().join(" ")
        }
        (builtin::AGENT_RUN, _) => format!("agent {}", text("agent")),
        (own_tools::CONNECT, _) if call.inner.is_some() => {
            format!("connect {}:{}", text("host"), text("port"))
        }
        (own_tools::READ, _) if call.inner.is_some() => format!("read {}", text("path")),
        (own_tools::WRITE, _) if call.inner.is_some() => format!("write {}", text("path")),
        (own_tools::TOOL, _) if call.inner.is_some() => text("name").into_owned(),
        (name, _) => format!("{name} {}", Value::Object(call.args.clone())),
    };
    value::clip(&words.replace('\n', " "), 120).into_owned()
}

fn describe(event: &Event, action: &str) -> String {
    match event {
        Event::RunStarted(start) => started(start),
        Event::RunResumed => "resumed".to_owned(),
        Event::RunQueued { reason } => format!("waits for a slot, since {reason}"),
        Event::TreeSeen { sight: troth_machine::Sight::Tree { id, .. }, .. } => {
            format!("the workspace has the tree {}", value::clip(id, 64))
        }
        Event::TreeSeen { sight: troth_machine::Sight::Fault(cause), .. } => {
            format!("the workspace has no git tree: {cause}")
        }
        Event::RunAdmitted => "has a slot".to_owned(),
        Event::MessageSent { text } => text.clone(),
        Event::StepParked { setback: Some(SetbackKind::Message), .. } => {
            "stops to hear the message".to_owned()
        }
        Event::RunContinued => "goes on from the run that it retries".to_owned(),
        Event::StepParked { wait, .. } => super::run::waiting(wait),
        Event::SignalReceived { name, value } => {
            format!("got the signal `{name}`: {}", value::preview(value))
        }
        Event::CallReplayed { call: again, .. } => {
            format!("is given the earlier result of {}", call(again))
        }
        Event::Spent { spend, .. }
            if let Some(cost) = spend.usage.cost_usd.filter(|cost| *cost < 0.0) =>
        {
            format!("cost {} less, by its client's count", dollars(-cost))
        }
        Event::Spent { spend, .. } => {
            let cost =
                spend.usage.cost_usd.map(|cost| format!(", {}", dollars(cost))).unwrap_or_default();
            format!("spent {} tokens{cost}", spend.usage.tokens())
        }
        Event::AgentReported { report, .. } if report.salvaged.is_some() => {
            "has the transcript of its interrupted process put on record".to_owned()
        }
        Event::ActivityEntered { activity, via, .. } => match via {
            Via::Start | Via::Route(_) | Via::Agent => format!("→ {activity}"),
            Via::Error(step) => format!("→ {activity}, after `{step}` failed"),
            Via::Finally => format!("→ {activity}, as `finally`"),
        },
        Event::StepSkipped { .. } => "skipped".to_owned(),
        Event::StepOpened { elements, .. } if elements.is_empty() => "began".to_owned(),
        Event::StepOpened { elements, .. } => {
            format!("began, over {}", troth_plan::suggest::count(elements.len(), "element"))
        }
        Event::BodyStarted { index, .. } => format!("began body {index}"),
        Event::BodyFinished { index, collected, .. } => {
            format!("finished body {index}{}", assignments(collected))
        }
        Event::CallStarted { call: started, .. } => {
            format!("calls {} (action {action})", call(started))
        }
        Event::CallDenied { call: denied, reason, .. } if denied.inner.is_some() => {
            format!("is denied {} (action {action}): {reason}", call(denied))
        }
        Event::CallDenied { reason, .. } => format!("denied (action {action}): {reason}"),
        Event::CallFinished { trace, .. } => format!(
            "call {} {}{}",
            trace.call,
            trace.error.as_deref().unwrap_or("finished"),
            took(Some(trace))
        ),
        Event::AgentReported { report, .. } => {
            let cost = report
                .usage
                .cost_usd
                .map(|cost| format!(", {}", dollars(cost)))
                .unwrap_or_default();
            let reply = if report.reply.is_empty() {
                String::new()
            } else {
                format!("\nreply: {}", report.reply)
            };
            let kept: String = report
                .transcripts
                .iter()
                .map(|file| format!("\ntranscript: $TROTH_HOME/{}", file.path))
                .collect();
            format!(
                "{} worked {}{cost}{kept}{reply}",
                report.harness,
                troth_plan::suggest::count(report.usage.turns as usize, "turn")
            )
        }
        Event::ReturnsSubmitted { refusal: Some(refusal), .. } => {
            format!("had its returns refused: {refusal}")
        }
        Event::ReturnsSubmitted { values, .. } => format!("submitted{}", assignments(values)),
        Event::StepSuspended { child, .. } => child.as_ref().map_or_else(
            || "waits for an answer".to_owned(),
            |child| format!("waits for run {child}"),
        ),
        Event::VariablesSet { writes, .. } => format!("set{}", assignments(writes)),
        Event::Noted { topic, data } => format!("noted {topic}{}", assignments(data)),
        Event::StepWoken { .. } => "goes on".to_owned(),
        Event::StepFinished { writes, .. } => {
            format!("finished{}{}", took(event.trace()), assignments(writes))
        }
        Event::StepFailed { failure, then, .. } => match then {
            Recovery::Retry { at } => {
                format!("failed, to be retried at {}: {}", time(*at), failure.message)
            }
            Recovery::Handled { writes, .. } => {
                format!("failed: {}\n`on_error` took over{}", failure.message, assignments(writes))
            }
            Recovery::Fatal => format!("failed: {}", failure.message),
        },
        Event::QuestionAsked(question) => format!(
            "asks {} ({}): {}",
            question.id,
            question.kind,
            value::clip(&question.text, 300)
        ),
        Event::QuestionAnswered(answer) => {
            let note =
                if answer.note.is_empty() { String::new() } else { format!(": {}", answer.note) };
            let verb = if answer.channel == troth_machine::Channel::Relayed {
                "relayed an answer to"
            } else {
                "answered"
            };
            format!("{} {verb} {} with `{}`{note}", answer.by, answer.question, answer.option)
        }
        Event::CancelDeferred { reason } => format!("{reason}; `finally` goes on"),
        Event::ChildrenAwaited { children } => {
            format!(
                "waits for the `finally` of {}",
                troth_plan::suggest::list(children.iter().map(|child| child.as_str()))
            )
        }
        Event::RunEnding { cause: Cause::ForcedCancel, error } => {
            format!("ending without `finally`: {}", error.as_deref().unwrap_or_default())
        }
        Event::RunEnding { cause: Cause::Limit, error } => {
            format!("stopped by a limit: {}", error.as_deref().unwrap_or_default())
        }
        Event::RunEnding { error, .. } => {
            error.as_ref().map_or_else(|| "→ end".to_owned(), |error| format!("ending: {error}"))
        }
        Event::RunFinished { status, outputs, .. } => format!("{status}{}", assignments(outputs)),
    }
}

fn started(start: &Start) -> String {
    let decisions: String = start
        .decisions
        .iter()
        .map(|note| format!("\ndecision {} is {}: {}", note.id, note.state, note.outcome))
        .collect();
    format!(
        "{} started {} at {}{}{decisions}",
        start.principal.name(),
        start.workflow,
        digest::short(&start.digest),
        assignments(&start.variables)
    )
}

fn took(trace: Option<&Trace>) -> String {
    let warning = |text: &String| format!(" (warning: {text})");
    let describe = |trace: &Trace| {
        format!(
            " in {}{}",
            millis(trace.millis),
            trace.warnings.iter().map(warning).collect::<String>()
        )
    };
    trace.map(describe).unwrap_or_default()
}

fn assignments(values: &Map) -> String {
    let each: Vec<_> =
        values.iter().map(|(name, each)| format!("{name} = {}", value::preview(each))).collect();
    if each.is_empty() { String::new() } else { format!(": {}", each.join(", ")) }
}
