//! The contract check on a `session.json` that workflow-server wrote.

use std::{collections::HashSet, sync::Arc};

use troth_plan::{Plan, Value};

use crate::{Kind, Report, Violation};

/// `load` gives a workflow's plan, or why it does not load.
pub fn audit(
    session: &Value,
    is_over: bool,
    load: &dyn Fn(&str) -> Result<Arc<Plan>, String>,
) -> Report {
    let mut report = Report::new(true);
    let mut pending = vec![session];
    while let Some(session) = pending.pop() {
        pending.extend(
            list(session, "triggeredWorkflows").iter().filter_map(|child| child.get("state")),
        );
        let workflow = text(session, "workflowId").unwrap_or_default();
        match load(workflow) {
            Ok(plan) => check(session, &plan, is_over, &mut report),
            Err(cause) => {
                report.is_pinned = false;
                report.gaps.push(format!("the workflow `{workflow}` does not load: {cause}"));
            }
        }
    }
    if report.counter("actor_rows") == 0 && report.gaps.is_empty() {
        report.gaps.push("nothing could be checked: no write in the session belongs to an activity of its workflow".to_owned());
    }
    report
}
fn check(session: &Value, plan: &Plan, is_over: bool, report: &mut Report) {
    let violation = |index, kind, action: &str, detail| Violation {
        index,
        kind,
        action: action.to_owned(),
        entity_type: plan.name.clone(),
        detail,
        run: None,
        transcript: None,
    };
    let (mut seen, mut has_worked) = (
        HashSet::new(),
        session
            .get("checkpointResponses")
            .and_then(Value::as_object)
            .is_some_and(|answers| !answers.is_empty()),
    );
    for (index, event) in (0..).zip(list(session, "history")) {
        report.count("stream_length");
        if text(event, "type") != Some("variable_set") {
            continue;
        }
        has_worked = true;
        let name = event.get("data").and_then(|data| text(data, "name")).unwrap_or_default();
        match text(event, "activity").map(|activity| plan.activities.get(activity)) {
            None => report.count("writes_outside_activities"),
            Some(None) => report.count("other_entity_rows_skipped"),
            Some(Some(activity)) => {
                report.count("actor_rows");
                if !activity.contract.writes.contains_key(name)
                    && seen.insert((&activity.name, name))
                {
                    report.violations.push(violation(
                        index,
                        Kind::UndeclaredWrite,
                        name,
                        format!("the contract of `{}` has no write of `{name}`", activity.name),
                    ));
                }
            }
        }
    }
    if is_over && has_worked && list(session, "completedActivities").is_empty() {
        report.violations.push(violation(
            0,
            Kind::NoProgress,
            "",
            "the session has writes or answers, and no completed activity".to_owned(),
        ));
    }
}

fn list<'a>(object: &'a Value, key: &str) -> &'a [Value] {
    object.get(key).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

fn text<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object.get(key)?.as_str()
}
