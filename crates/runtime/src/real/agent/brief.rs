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
        (QuestionKind::Approval, option::APPROVE)
            if question.call.as_ref().is_some_and(|call| call.agent.is_some()) =>
        {
            Some("Make that call again, with the same arguments. It has not been made yet.")
        }
        (QuestionKind::Approval, option::DENY) => Some("Do not make that call again."),
        _ => None,
    };
    json!({ "question": question.text, "option": answer.option, "note": answer.note, "by": answer.by, "next": next })
}

/// The task as a message to a model. One that `knows_task` is only told what it waited for.
pub(super) fn message(run: &Run, site: &Site, args: &Map, knows_task: bool) -> String {
    let mut text = String::new();
    if knows_task {
        text += "The wait is over. Go on with your task, and repeat any call that was waiting.\n";
    } else {
        _ = writeln!(
            text,
            "{}\n\n---\nThis task is the step `{}` of a Troth workflow. Nobody reads your replies.",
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
    for each in run
        .answers(site)
        .iter()
        .filter(|(question, _)| question.call.as_ref().is_some_and(|call| call.agent.is_some()))
    {
        _ = writeln!(text, "A person has answered: {}", answer(each));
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
