//! `undeclared-use`: a read or write that the contract omits. A read of a name that exists
//! nowhere is an `unknown-name`.

use rustc_hash::FxHashSet;
use troth_plan::{Finding, Fix, Rule, suggest, uses::Use};

use crate::context::{Context, Report, Usage};

pub(super) fn check<'a>(context: &Context<'a>, report: &mut Report<'a>) {
    let declared_reads: FxHashSet<&str> = context
        .plan
        .activities
        .values()
        .flat_map(|activity| activity.contract.reads.keys())
        .map(String::as_str)
        .collect();
    for usage in &context.activities {
        let contract = &usage.activity.contract;
        let mut seen = FxHashSet::default();
        for used in &usage.uses {
            let is_omitted = match (used.is_write(), context.is_delegated()) {
                (true, _) => !contract.writes.contains_key(used.name),
                (false, true) => used.is_incoming() && !contract.reads.contains_key(used.name),
                (false, false) => !contract.covers(used.name) && !usage.writes.contains(used.name),
            };
            if !is_omitted || !seen.insert((used.name, used.is_write())) {
                continue;
            }
            let finding = match context.has_source(used.name) || declared_reads.contains(used.name)
            {
                true => omitted(context, usage, used, report),
                false => unknown(context, usage, used, report),
            };
            report.push(finding.activity(&usage.activity.name).variable(used.name));
        }
    }
}

fn omitted<'a>(
    context: &Context<'a>,
    usage: &Usage<'a>,
    used: &Use<'a>,
    report: &mut Report<'a>,
) -> Finding {
    let (name, activity) = (used.name, usage.activity);
    let list = if used.is_write() { "writes" } else { "reads" };
    let message = format!("`{}` {list} `{name}`, which its contract omits", activity.name);
    let finding = Finding::new(Rule::UndeclaredUse, used.span, message);
    if used.is_write() && !context.is_delegated() && context.is_owned(name) {
        return finding
            .help(format!("`{name}` is an input, and no activity may write one"))
            .fix(Fix::AddToContract);
    }
    let listed: Vec<&'a String> = match used.is_write() {
        true => activity
            .contract
            .writes
            .keys()
            .filter(|each| !usage.writes.contains(each.as_str()))
            .collect(),
        false => activity.contract.reads.keys().filter(|each| !context.has_source(each)).collect(),
    };
    match suggest::closest(name, listed).filter(|_| !context.is_delegated()) {
        // A name that may be misspelt is for a person to settle.
        Some(listed) => {
            report.explain(listed);
            finding.help(format!("`{list}` has `{listed}`; is one of the two misspelt?"))
        }
        None => finding
            .help(format!("add it to `{list}`, or run `troth check --fix`"))
            .fix(Fix::AddToContract),
    }
}

fn unknown<'a>(
    context: &Context<'a>,
    usage: &Usage<'a>,
    used: &Use<'a>,
    report: &mut Report<'a>,
) -> Finding {
    let elements =
        troth_plan::all_steps(&usage.activity.steps).filter_map(|step| match &step.kind {
            troth_plan::StepKind::ForEach(each) => {
                each.item.as_ref().map(|item| item.name.as_str())
            }
            _ => None,
        });
    let known = context.variables.keys().copied().chain(elements).chain(["result", "error", "run"]);
    let meant = suggest::closest(used.name, known);
    let help = match meant {
        Some(meant) if meant == used.name => format!("`{meant}` exists only inside its loop"),
        Some(meant) => format!("did you mean `{meant}`?"),
        None if context.is_delegated() => {
            "no workflow or activity declares it, so it is always missing".to_owned()
        }
        None => {
            "declare it under `inputs`, or under the `writes` of an activity; text needs quotes"
                .to_owned()
        }
    };
    meant.filter(|_| !context.is_delegated()).into_iter().for_each(|meant| report.explain(meant));
    Finding::new(Rule::UnknownName, used.span, format!("there is no variable `{}`", used.name))
        .help(help)
}
