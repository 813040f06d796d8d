//! What an agent is told. No variable outside its activity's contract gets in here.

use std::{fmt::Write, sync::Arc};

use serde_json::json;
use troth_machine::{Answer, Question, QuestionKind, Run, Site, option};
use troth_plan::{Map, Type, Value, value};

/// A larger value would crowd out the task. A prompt that needs it can interpolate it.
const LONGEST_VALUE: usize = 4000;

/// The task as data, for a command or an attached agent.
pub(super) fn task(run: &Run, site: &Site, args: &Map) -> Value {
    json!({
        "run": run.id,
        "activity": site.activity,
        "step": site.step,
        "prompt": args.get("prompt"),
        "variables": run.contract_variables(site),
        "returns": returns_schema(run, site),
        "tools": capabilities(run, site),
        "interrupted": run.interruption(site),
    "messages": run.messages(site).0,
    "answers": run.answers(site).iter().map(answer).collect::<Vec<_>>(),
        "workdir": std::path::Path::new(&run.start.places.workdir).join(args.get("cwd").and_then(Value::as_str).unwrap_or_default()),
    })
}

pub(super) fn returns_schema(run: &Run, site: &Site) -> Map {
    Type::Object(Arc::new(run.returns(site))).json_schema()
}

fn capabilities(run: &Run, site: &Site) -> Vec<Value> {
    let tools = run
        .step(site)
        .and_then(|step| step.effect()?.agent())
        .into_iter()
        .flat_map(|task| &task.tools);
    let describe = |capability: &Arc<troth_plan::Capability>| {
        let args =
            Type::Object(Arc::new(capability.args.clone().unwrap_or_default())).json_schema();
        json!({ "capability": capability.name, "class": capability.class, "description": capability.description, "args": args })
    };
    tools
        .filter_map(|tool| run.definition.project.capabilities.get(&tool.name))
        .map(describe)
        .collect()
}

pub fn answer((question, answer): &(Question, Answer)) -> Value {
    let next = match (question.kind, answer.option.as_str()) {
        (QuestionKind::Approval, option::APPROVE) if question.is_of_agent() => {
            Some("Make that call again, with the same arguments. It has not been made yet.")
        }
        (QuestionKind::InDoubt, option::RETRY) if question.is_of_agent() => {
            Some("That call did not take effect. Make it again if you need it.")
        }
        (QuestionKind::InDoubt, option::DONE) if question.is_of_agent() => {
            Some("That call took effect. Do not make it again.")
        }
        (QuestionKind::Approval, option::DENY) => Some("Do not make that call again."),
        _ => None,
    };
    json!({ "question": question.text, "option": answer.option, "note": answer.note, "by": answer.by, "next": next })
}

/// The task as a message to a model. One that ended its turn to wait is only told what it waited for.
pub(super) fn message(
    run: &Run,
    site: &Site,
    args: &Map,
    has_conversation: bool,
    is_continued: bool,
) -> String {
    let mut text = String::new();
    let interruption = run.interruption(site).filter(|_| has_conversation);
    if let Some(reason) = interruption {
        _ = writeln!(
            text,
            "You were interrupted ({}). Go on from where you were, and do not repeat what is done. Your task, again:\n",
            value::clip(reason, LONGEST_VALUE)
        );
    }
    if has_conversation && is_continued && interruption.is_none() {
        text += "The wait is over. Go on with your task, and repeat any call that was waiting.\n";
    } else {
        _ = writeln!(
            text,
            "{}\n\n---\nThis task is the step `{}` of a Troth workflow. Nobody can answer your replies, and your last is kept for people to read. If you cannot do the task, call Troth's `give_up` tool with the reason.",
            args.get("prompt").map(value::text).unwrap_or_default().trim_end(),
            site.path()
        );
        for (name, each) in run.contract_variables(site) {
            _ = writeln!(
                text,
                "Variable `{name}` = {}",
                value::clip(&each.to_string(), LONGEST_VALUE)
            );
        }
        for capability in capabilities(run, site) {
            _ = writeln!(text, "With Troth's `call` tool you may use: {capability}");
        }
    }
    for each in run.news_for_agent(site) {
        _ = writeln!(text, "A person has answered: {}", answer(each));
    }
    for each in run.messages(site).0 {
        _ = writeln!(text, "A message from {}, who oversees this run: {}", each.by, each.text);
    }
    if !run.returns(site).is_empty() {
        _ = writeln!(
            text,
            "Finish by calling Troth's `submit` tool, with `values` that fit: {}",
            Value::from(returns_schema(run, site))
        );
    }
    text
}
