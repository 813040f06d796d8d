//! Joins agents' transcripts to the ledger: the calls that went to Troth's MCP server, and in a sandbox all the others.

use std::collections::{HashMap, HashSet};

use troth_machine::{Call, Event};
use troth_plan::{Map, Value, builtin};

use super::{
    RunEvidence,
    own_tools::{Joined, Rulings},
    writes::holds_all_of,
};
use crate::{
    Kind, Report, Violation,
    transcript::{Format, ToolCall, Transcript, distinct_calls},
};

/// What the ledger knows of one of an agent's tool calls.
struct Row<'a> {
    run: &'a RunEvidence<'a>,
    index: u64,
    harness_id: Option<&'a str>,
    act: Act<'a>,
}

#[derive(Clone, Copy)]
enum Act<'a> {
    /// It was made, or put to a person.
    Call(&'a Call),
    Submission(&'a Map),
    Refused,
}

pub(super) fn join(runs: &[RunEvidence<'_>], transcripts: &[Transcript], report: &mut Report) {
    let Some(top) = runs.first() else { return };
    let rows: Vec<_> = runs.iter().flat_map(rows).collect();
    let by_id: HashMap<_, _> = rows.iter().filter_map(|row| Some((row.harness_id?, row))).collect();
    // An editor may know the server by another name, which its joined calls give away.
    let joined = distinct_calls(transcripts).filter(|(_, id, _)| by_id.contains_key(id));
    let servers: HashSet<_> =
        joined.filter_map(|(.., call)| Some(call.mcp()?.0)).chain(["troth"]).collect();
    // Codex's stream repeats its rollout, without the ids.
    let has_rollout =
        transcripts.iter().any(|transcript| transcript.format == Format::CodexRollout);
    let (mut taken, rulings) = (HashSet::new(), Rulings::of(runs));
    for (transcript, id, call) in distinct_calls(
        transcripts.iter().filter(|each| !(has_rollout && each.format == Format::CodexExec)),
    ) {
        let Some((_, tool)) = call.mcp().filter(|(server, _)| servers.contains(server)) else {
            match rulings.join(transcript, id, call) {
                Joined::Ruled => report.count("own_tools_ruled"),
                Joined::NotJudged => report.count(call.tooling_counter()),
                Joined::Nothing => {}
                Joined::Ungoverned(run, how) => {
                    report.count("own_tools_ruled");
                    let detail = format!(
                        "the transcript shows the agent's own tool `{}` running {how}",
                        call.name
                    );
                    let found = (Kind::UngovernedEffect, call.name.to_string(), detail);
                    report.violations.push(violation(
                        (run.unwrap_or(top), 0),
                        transcript,
                        call,
                        found,
                    ));
                }
            }
            continue;
        };
        let arguments = call.arguments();
        let task = arguments.get("task").and_then(Value::as_str);
        let is_ours =
            task.is_none_or(|task| runs.iter().any(|run| task.split('/').next() == Some(&run.id)));
        if !is_ours || !["call", "ask", "submit"].contains(&tool) {
            continue;
        }
        report.count("ots_decisions_checked");
        if call.succeeded != Some(true) {
            continue;
        }
        // Without an id, each row vouches for one call, except that a resent request adds no row.
        let is_resent = |row: &Row<'_>| match row.act {
            Act::Call(made) => made.request_id.as_deref().is_some_and(|request| {
                arguments.get("request_id").is_some_and(|sent| sent == request)
            }),
            _ => task.is_some(),
        };
        let has_ids = transcript.format.has_global_ids();
        let by_content = || {
            let mut alike = rows.iter().filter(|row| row.act.agrees_with(tool, &arguments));
            alike.find(|row| {
                is_resent(row)
                    || ((row.harness_id.is_none() || !has_ids)
                        && taken.insert((&row.run.id, row.index)))
            })
        };
        let row = by_id.get(id).copied().or_else(by_content);
        if row.is_none_or(|row| !row.act.agrees_with(tool, &arguments)) {
            report.violations.push(unrecorded(
                row.map_or((top, 0), |row| (row.run, row.index)),
                transcript,
                call,
                tool,
            ));
        }
    }
    report.gaps.extend(transcripts.iter().filter_map(Transcript::gap));
}

fn rows<'a>(run: &'a RunEvidence<'a>) -> impl Iterator<Item = Row<'a>> {
    let is_of_agent = |call: &Call| call.agent.is_some() && call.inner.is_none();
    run.outline.events().filter_map(move |(index, event)| {
        let (harness_id, act) = match event {
            Event::CallStarted { call, .. } | Event::CallReplayed { call, .. }
                if is_of_agent(call) =>
            {
                (&call.harness_id, Act::Call(call))
            }
            Event::CallDenied { call, .. } if is_of_agent(call) => (&call.harness_id, Act::Refused),
            Event::QuestionAsked(question) => question
                .call
                .as_deref()
                .filter(|call| is_of_agent(call))
                .map(|call| (&call.harness_id, Act::Call(call)))?,
            Event::ReturnsSubmitted { values, harness_id, refusal, .. } => {
                (harness_id, if refusal.is_none() { Act::Submission(values) } else { Act::Refused })
            }
            _ => return None,
        };
        Some(Row { run, index, harness_id: harness_id.as_deref(), act })
    })
}

impl Act<'_> {
    fn agrees_with(self, tool: &str, arguments: &Value) -> bool {
        let holds = |recorded: &Map, key| {
            arguments
                .get(key)
                .filter(|sent| !sent.is_null())
                .is_none_or(|sent| holds_all_of(&recorded.clone().into(), sent))
        };
        match (self, tool) {
            (Self::Call(call), "call") => {
                arguments.get("capability").is_some_and(|name| *name == *call.capability)
                    && holds(&call.args, "args")
            }
            (Self::Call(call), "ask") => {
                call.capability == builtin::ASK
                    && call.args.get("question") == arguments.get("question")
            }
            (Self::Submission(values), "submit") => holds(values, "values"),
            _ => false,
        }
    }
}

fn unrecorded(
    place: (&RunEvidence<'_>, u64),
    transcript: &Transcript,
    call: &ToolCall,
    tool: &str,
) -> Violation {
    let action =
        call.arguments().get("capability").and_then(Value::as_str).unwrap_or(tool).to_owned();
    let (kind, detail) = match tool {
        "submit" => (Kind::LostWrite, "the transcript shows a submission being accepted, and the ledger does not have its values".to_owned()),
        _ => (Kind::UnrecordedCall, format!("the transcript shows a call of `{action}` succeeding, and the ledger has no such call")),
    };
    violation(place, transcript, call, (kind, action, detail))
}

fn violation(
    (run, index): (&RunEvidence<'_>, u64),
    transcript: &Transcript,
    call: &ToolCall,
    (kind, action, detail): (Kind, String, String),
) -> Violation {
    let entity_type =
        run.definition.as_ref().map(|definition| definition.plan.name.clone()).unwrap_or_default();
    Violation {
        index,
        kind,
        action,
        entity_type,
        detail,
        run: Some(run.id.clone()),
        transcript: Some(format!("{}:{}", transcript.name, call.line)),
    }
}
