//! `conflicting-declaration`: two declarations that disagree.

use rustc_hash::FxHashMap;
use troth_plan::{Activity, Declaration, Finding, Rule};

use crate::context::{Context, Report};

pub(super) fn check<'a>(context: &Context<'a>, report: &mut Report<'a>) {
    let mut first: FxHashMap<&str, (&Declaration, Option<&Activity>)> = FxHashMap::default();
    for (name, declaration, activity) in context.plan.declarations() {
        let (earlier, owner) = *first.entry(name).or_insert((declaration, activity));
        let Some(activity) = activity else { continue };
        let other =
            owner.map_or_else(|| "the workflow".to_owned(), |owner| format!("`{}`", owner.name));
        let is_unloaded = activity.is_partial || owner.is_some_and(|owner| owner.is_partial);
        let message = match earlier.difference(declaration) {
            _ if owner.is_none() && !context.is_delegated() => {
                format!("`{}` declares a write of `{name}`, which is an input", activity.name)
            }
            Some(aspect) if !is_unloaded => {
                let [here, there] = [declaration, earlier].map(|each| describe(each, aspect));
                format!(
                    "`{}` declares `{name}` {here}, and {other} declares it {there}",
                    activity.name
                )
            }
            _ => continue,
        };
        let finding = Finding::new(Rule::ConflictingDeclaration, declaration.span, message);
        report.push(
            finding
                .activity(&activity.name)
                .variable(name)
                .related(earlier.span, format!("declared by {other}")),
        );
        report.explain(name);
        // Uses that fit either declaration would be blamed for the disagreement.
        report
            .findings
            .retain(|each| each.rule != Rule::TypeMismatch || each.variable.as_ref() != Some(name));
    }
}

fn describe(declaration: &Declaration, aspect: &str) -> String {
    match (aspect, &declaration.default) {
        ("type", _) => format!("as {}", declaration.ty),
        ("default", Some(default)) => format!("with the default {default}"),
        ("default", None) => "with no default".to_owned(),
        _ if declaration.is_optional => "as optional".to_owned(),
        _ => "as required".to_owned(),
    }
}
