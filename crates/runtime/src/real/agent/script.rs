//! An agent that is any command: the task as JSON on stdin, and its returns as JSON on stdout.

use troth_drivers::command;
use troth_machine::{AgentReport, Outcome};
use troth_plan::{ExitCodes, Map, Value, value};

use super::{brief, launcher::Launcher};
use crate::{Error, Result};

pub(super) fn run(launcher: &Launcher<'_>) -> Result<Outcome> {
    let Launcher { tools, agent, permit, setting, .. } = *launcher;
    loop {
        let mut task =
            value::into_map(tools.at.inspect(|run| brief::task(run, tools.at.site, permit.args())));
        task.extend(tools.last_refusal().map(|refusal| ("correction".to_owned(), refusal.into())));
        let (process, confined) = match launcher.process(&agent.args) {
            Ok(prepared) => prepared,
            Err(outcome) => return Ok(outcome),
        };
        let ended = command::complete(
            &process,
            &format!("agent `{}`", tools.agent),
            &Value::from(task).to_string(),
            &ExitCodes::default(),
            setting,
        );
        launcher.report(AgentReport {
            harness: agent.harness.to_string(),
            confined,
            conversation: tools.at.site.to_string(),
            ..AgentReport::default()
        })?;
        let reply = match (tools.conclusion()?, ended) {
            (Some(outcome @ (Outcome::Suspended { .. } | Outcome::Failed(_))), _)
            | (Some(outcome), Ok(_)) => return Ok(outcome),
            (_, Err(failure)) => return Ok(failure.into()),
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
