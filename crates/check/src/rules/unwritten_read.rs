//! `unwritten-read`: a read that no activity writes and the workflow does not own.

use troth_plan::{Finding, Rule, Span, suggest};

use crate::context::{Context, Report};

pub(super) fn check<'a>(context: &Context<'a>, report: &mut Report<'a>) {
    // The write may be in an activity that did not load.
    if context
        .plan
        .activities
        .values()
        .any(|each| each.is_partial && each.contract.writes.is_empty())
    {
        return;
    }
    let unwritten = |report: &mut Report<'a>, name: &'a str, span: Span, reader: String| {
        let message =
            format!("{reader} `{name}`, which no activity writes and the workflow does not own");
        let meant = context
            .may_suggest()
            .then(|| suggest::closest(name, context.variables.keys().copied()))
            .flatten();
        meant
            .filter(|_| !context.is_delegated())
            .into_iter()
            .for_each(|meant| report.explain(meant));
        let help = meant.map(|meant| format!("did you mean `{meant}`?"));
        Finding::new(Rule::UnwrittenRead, span, message).variable(name).help(help)
    };
    // An agent can hand back only what its contract declares, so no other write reaches a reader.
    let is_supplied = |name: &str| match context.is_delegated() {
        true => context.is_owned(name) || context.variables.contains_key(name),
        false => context.has_source(name),
    };
    for usage in &context.activities {
        for (name, span) in
            usage.activity.contract.reads.iter().filter(|(name, _)| !is_supplied(name))
        {
            let is_needed = context.is_delegated() || usage.reads.contains(name.as_str());
            if is_needed && !report.is_explained(usage.index, name) {
                let finding =
                    unwritten(report, name, *span, format!("`{}` reads", usage.activity.name));
                report.push(finding.activity(&usage.activity.name));
            }
        }
    }
    for output in context.plan.outputs.iter().filter(|output| !context.has_source(&output.name)) {
        let finding = unwritten(report, &output.name, output.span, "`outputs` names".to_owned());
        report.push(finding);
    }
}
