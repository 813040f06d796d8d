//! An agent that is any command: the task as JSON on stdin, and its returns as JSON on stdout.

use troth_drivers::command;
use troth_machine::{AgentReport, Failure, Outcome, Run, Setback, SetbackKind};
use troth_plan::{ExitCodes, Map, REPLY, Value, duration, value};
use troth_sandbox::Needs;

use super::{brief, launcher::Launcher, tools::GIVE_UP};
use crate::{Error, Result};

/// `EX_TEMPFAIL`
const TRY_AGAIN: i64 = 75;

pub(super) fn run(launcher: &Launcher<'_>) -> Result<Outcome> {
    let Launcher { tools, agent, permit, setting, .. } = *launcher;
    loop {
        let mut task =
            value::into_map(tools.at.inspect(|run| brief::task(run, tools.at.site, permit.args())));
        task.extend(tools.last_refusal().map(|refusal| ("correction".to_owned(), refusal.into())));
        let prepare = || {
            let mut program = launcher.program(&agent.args)?;
            let (mut around, _) = launcher.surround(&mut program, Needs::default())?;
            Ok((around.confine(program)?, around))
        };
        let (process, around) = match prepare() {
            Ok(prepared) => prepared,
            Err(outcome) => return Ok(outcome),
        };
        let (name, input) = (format!("agent `{}`", tools.agent), Value::from(task).to_string());
        let mut ended = around.serve_during(None, &process, |_| {
            command::complete(&process, &name, &input, &ExitCodes::default(), setting)
        });
        ended.as_mut().err().into_iter().for_each(|failure| around.explain(failure));
        // Beside its returns, it may print these, unless a return has the name.
        let mut aside = |key| {
            let is_return = tools.at.inspect(|run| run.returns(tools.at.site).contains_key(key));
            let printed = ended
                .as_mut()
                .ok()
                .filter(|_| !is_return)?
                .value
                .get_mut("json")?
                .as_object_mut()?
                .shift_remove(key)?;
            Some(value::text(&printed).into_owned())
        };
        let reply = aside(REPLY).unwrap_or_default();
        aside(GIVE_UP).iter().for_each(|reason| _ = tools.give_up(reason));
        tools.report(AgentReport { reply, ..around.report(tools.at.site.to_string()) })?;
        let reply = match (tools.conclusion()?, ended) {
            (Some(outcome), _) => return Ok(outcome),
            (_, Err(failure)) => {
                return Ok(setback(tools.agent, &failure)
                    .filter(|_| tools.at.inspect(Run::waits_out_trouble))
                    .map_or_else(|| failure.into(), Outcome::SetBack));
            }
            (None, Ok(output)) => output.value,
        };
        let printed = reply.get("stdout").and_then(Value::as_str).map(str::trim);
        let values = match (reply.get("json"), printed) {
            (Some(Value::Object(values)), _) => values.clone(),
            (_, Some("")) => Map::new(),
            _ => {
                let printed = value::clip(printed.unwrap_or("more than a stream holds"), 200);
                return Ok(Outcome::Stalled(format!(
                    "agent `{}` must print one JSON object of its returns, and printed `{printed}`; mend it, then run `troth resume`",
                    tools.agent
                )));
            }
        };
        match tools.submit(values, None) {
            Ok(_) | Err(Error::Usage(_)) => {}
            Err(error) => return Err(error),
        }
        if let Some(outcome) = tools.conclusion()? {
            return Ok(outcome);
        }
    }
}

/// It exited with [`TRY_AGAIN`], and may have printed `{ "retry_at": TIMESTAMP, "reason": TEXT }`.
fn setback(agent: &str, failure: &Failure) -> Option<Setback> {
    failure.details.get("exit_code").filter(|code| **code == TRY_AGAIN)?;
    let printed: Value =
        serde_json::from_str(failure.details.get("stdout")?.as_str()?).unwrap_or_default();
    let text = |key| printed.get(key).and_then(Value::as_str);
    let until = text("retry_at").and_then(|time| duration::parse_time(time).ok());
    Some(Setback {
        kind: if until.is_some() { SetbackKind::UsageLimit } else { SetbackKind::Overload },
        reason: text("reason").map_or_else(
            || failure.message.clone(),
            |reason| format!("agent `{agent}`: {}", value::clip(reason, 300)),
        ),
        until,
    })
}
