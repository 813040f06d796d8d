//! `unused-declaration`: a contract entry that the activity does not use.

use troth_plan::{Finding, Fix, Rule};

use crate::context::{Context, Report};

pub(super) fn check<'a>(context: &Context<'a>, report: &mut Report<'a>) {
    for usage in context.activities.iter().filter(|usage| !usage.activity.is_partial) {
        let contract = &usage.activity.contract;
        let is_own_write =
            |name: &str| !context.is_delegated() && contract.writes.contains_key(name);
        let reads = contract
            .reads
            .iter()
            .filter(|(name, _)| !usage.reads.contains(name.as_str()) && !is_own_write(name));
        let writes =
            contract.writes.iter().filter(|(name, _)| !usage.writes.contains(name.as_str()));
        let unused = reads
            .map(|(name, span)| (name, *span, "read"))
            .chain(writes.map(|(name, each)| (name, each.span, "write")));
        for (name, span, verb) in unused
            .filter(|(name, ..)| context.is_delegated() || !report.is_explained(usage.index, name))
            .collect::<Vec<_>>()
        {
            let message = format!(
                "`{}` declares a {verb} of `{name}`, and never {verb}s it",
                usage.activity.name
            );
            let finding = Finding::new(Rule::UnusedDeclaration, span, message)
                .activity(&usage.activity.name)
                .variable(name)
                .fix(Fix::RemoveFromContract);
            report.push(finding.help("remove it, or run `troth check --fix`".to_owned()));
            if verb == "write" && !usage.reads.contains(name.as_str()) {
                report.explain_in(usage.index, name);
            }
        }
    }
}
