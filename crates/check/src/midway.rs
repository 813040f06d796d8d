//! The proof that a workflow may be entered midway, with the variables that a retry inherits.

use std::collections::BTreeSet;

use troth_plan::{
    Activity, Definition, Expr, Map, Named, Plan, Span, Step, StepKind, Value, expr::Entry,
};

use crate::{
    context::{Context, Report},
    flow::{Flow, Read, ReadKind},
    typing,
};

/// No workflow can have an activity of this name.
const ENTRY: &str = "(retry)";

/// The variables that some path reads with no value, from the step at `position` of `activity` on.
pub fn unset_from(
    Definition { plan, project, .. }: &Definition,
    activity: &Activity,
    position: usize,
    variables: &Map,
) -> BTreeSet<String> {
    let plan = entered_at(plan, activity, position, variables);
    let context = Context::new(&plan, project);
    let types = typing::check(&context, &mut Report::default());
    let mut flow = Flow::new(&context, &types);
    let mut unset = BTreeSet::new();
    for index in 0..flow.reads.len() {
        if let Some(&Read { node, name, kind, .. }) = flow.reads.get(index)
            && matches!(kind, ReadKind::Value | ReadKind::Gate | ReadKind::Output)
            && flow.may_be_unset(node, name)
            && !unset.contains(name)
            && flow.path_to_unset(index, false).is_some()
        {
            unset.insert(name.to_owned());
        }
    }
    unset
}

/// The plan with a new start: a step that sets what guards may test, and then the rest of the activity.
fn entered_at(plan: &Plan, activity: &Activity, position: usize, variables: &Map) -> Plan {
    let mut plan = plan.clone();
    let is_in_finally = plan.is_finally(&activity.name);
    plan.finally.take_if(|_| is_in_finally);
    let written = plan.activities.values_mut().flat_map(|each| &mut each.contract.writes);
    // A default is how the flow knows that a variable has a value from the start.
    written
        .for_each(|(name, each)| each.default = variables.contains_key(name).then(Value::default));
    for (name, input) in &mut plan.inputs {
        (input.default, input.is_optional) = (None, !variables.contains_key(name));
    }

    let entry = Named::new(ENTRY, Span::default());
    let known = variables.iter().map(|(name, value)| Entry {
        name: name.clone(),
        span: entry.span,
        value: Expr::literal(value.clone(), entry.span),
    });
    let first = Step { set: known.collect(), ..Step::new(entry.clone(), StepKind::Set) };
    let steps = [first].into_iter().chain(activity.steps.iter().skip(position).cloned()).collect();
    let contract =
        plan.activities.get(&activity.name).map(|own| own.contract.clone()).unwrap_or_default();
    plan.activities.insert(
        entry.name.clone(),
        Activity { name: entry.name.clone(), steps, contract, ..activity.clone() },
    );
    Plan { start: Some(entry), ..plan }
}
