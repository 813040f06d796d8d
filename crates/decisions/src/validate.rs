//! Change validation: what differs between two versions, and what the new one has left behind.

use std::collections::{BTreeSet, HashMap};

use schemars::JsonSchema;
use serde::Serialize;
use troth_plan::{
    Activity, Definition, Map, Plan, SourceFile, Sources, Span, StepKind, Value, all_steps, value,
};
use troth_proof::bounds::{Bounds, Widening};

use crate::Proof;

pub struct Version<'a> {
    pub definition: &'a Definition,
    pub digest: troth_plan::Digest,
    pub tests: Sources,
    /// Those that its steps run.
    pub scripts: Sources,
    /// `None` where it does not check.
    pub bounds: Option<Bounds>,
}

/// The JSON keys here are a promise.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Comparison")]
pub struct Receipt {
    pub passed: bool,
    pub old_digest: troth_plan::Digest,
    pub new_digest: troth_plan::Digest,
    pub changes: Vec<Change>,
    pub widens: Vec<Widening>,
    pub removed_names: BTreeSet<String>,
    pub scanned: BTreeSet<String>,
    pub references: Vec<Reference>,
    pub read_mismatches: Vec<Mismatch>,
    /// Every reason for which it did not pass.
    pub issues: Vec<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Difference")]
pub struct Change {
    pub activity: Option<String>,
    /// Where the part is a key of this step.
    pub step: Option<String>,
    pub part: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct Reference {
    pub file: String,
    pub line: usize,
    pub name: String,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Mismatch {
    pub activity: String,
    pub expected: BTreeSet<String>,
    /// `None` where there is no such activity.
    pub actual: Option<BTreeSet<String>>,
}

/// `issues` holds what is already known to be wrong with the new version.
pub fn validate(
    old: &Version<'_>,
    new: &Version<'_>,
    proof: &Proof,
    mut issues: Vec<String>,
) -> Receipt {
    let (plan, sources) = (&new.definition.plan, &new.definition.sources);
    // What did not load only seems to have been removed.
    let removed_names =
        if plan.is_partial { BTreeSet::new() } else { removed_names(&old.definition.plan, plan) };
    let references = references(new, &removed_names, proof);
    issues.extend(references.iter().map(|Reference { file, line, name }| {
        format!("{file}:{line}: `{name}` is still mentioned")
    }));

    let compare = |(activity, expected): (&String, &Vec<String>)| {
        let expected = expected.iter().cloned().collect();
        let actual = plan
            .activities
            .get(activity)
            .map(|found| found.contract.reads.keys().cloned().collect());
        (actual.as_ref() != Some(&expected)).then(|| Mismatch {
            activity: activity.clone(),
            expected,
            actual,
        })
    };
    let read_mismatches: Vec<_> = proof.expected_reads.iter().filter_map(compare).collect();
    issues.extend(read_mismatches.iter().map(
        |Mismatch { activity, expected, actual }| match actual {
            Some(actual) => format!(
                "`{activity}` reads [{}], and should read [{}]",
                joined(actual),
                joined(expected)
            ),
            None => format!("`expected_reads` names `{activity}`, which is no activity"),
        },
    ));
    Receipt {
        passed: issues.is_empty(),
        widens: old
            .bounds
            .as_ref()
            .zip(new.bounds.as_ref())
            .map(|(old, new)| new.widened_from(old))
            .unwrap_or_default(),
        old_digest: old.digest.clone(),
        new_digest: new.digest.clone(),
        changes: changes(old.definition, new.definition),
        removed_names,
        scanned: sources
            .iter()
            .chain(new.tests.iter())
            .chain(new.scripts.iter())
            .map(|file| file.path.clone())
            .collect(),
        references,
        read_mismatches,
        issues,
    }
}

fn removed_names(old: &Plan, new: &Plan) -> BTreeSet<String> {
    let names = |plan: &Plan| -> BTreeSet<String> {
        let steps = plan.steps().map(|(_, step)| step.id.as_str());
        plan.activities
            .keys()
            .map(String::as_str)
            .chain(plan.variables().into_keys())
            .chain(steps)
            .map(str::to_owned)
            .collect()
    };
    let kept = names(new);
    let moved = old.steps().filter(|(activity, step)| {
        kept.contains(&step.id)
            && new.activities.get(&activity.name).is_some_and(|now| now.step(&step.id).is_none())
    });
    (&names(old) - &kept)
        .into_iter()
        .chain(moved.map(|(activity, step)| format!("{}/{}", activity.name, step.id)))
        .collect()
}

fn references(
    Version { definition, tests, scripts, .. }: &Version<'_>,
    removed: &BTreeSet<String>,
    proof: &Proof,
) -> Vec<Reference> {
    let Definition { plan, sources, .. } = definition;
    let said = plan.steps().filter_map(|(_, step)| match &step.kind {
        StepKind::Ask(ask) => Some(ask.question.span),
        _ => step
            .effect()?
            .args
            .iter()
            .find(|argument| argument.name == "prompt")
            .map(|prompt| prompt.value.span),
    });
    let prose: Vec<Span> = said.collect();
    let own: BTreeSet<_> = prose.iter().chain([&plan.span]).map(|span| span.file).collect();

    let mut found = BTreeSet::new();
    let mut search = |file: &SourceFile, name: &str, counts: &dyn Fn(usize) -> bool| {
        let places = mentions(&file.text, name).filter(|at| counts(*at));
        found.extend(places.map(|at| Reference {
            file: file.path.clone(),
            line: file.position(at as u32).0,
            name: name.to_owned(),
        }));
    };
    for name in &proof.forbidden_references {
        sources
            .iter()
            .chain(tests.iter())
            .chain(scripts.iter())
            .for_each(|file| search(file, name, &|_| true));
    }
    for name in removed.iter().filter(|name| !proof.allowed_references.contains(name)) {
        tests.iter().for_each(|file| search(file, name, &|_| true));
        // A plain word such as `test` is also a key or a program's argument, which is no reference.
        let is_word = name.chars().all(char::is_alphabetic);
        for file in sources.iter() {
            let is_prose =
                |at| prose.iter().any(|span| span.file == file.id && span.range().contains(&at));
            search(file, name, &|at| is_prose(at) || (!is_word && own.contains(&file.id)));
        }
    }
    found.into_iter().collect()
}

/// Where `name` stands whole, and not as part of a longer name.
fn mentions<'a>(text: &'a str, name: &'a str) -> impl Iterator<Item = usize> {
    let in_name = |c: char| c.is_alphanumeric() || c == '-' || c == '_';
    text.match_indices(name).map(|(at, _)| at).filter(move |at| {
        let runs_on = (name.starts_with(in_name) && text[..*at].ends_with(in_name))
            || (name.ends_with(in_name) && text[at + name.len()..].starts_with(in_name));
        !name.is_empty() && !runs_on
    })
}

fn changes(old: &Definition, new: &Definition) -> Vec<Change> {
    let mut changes = Vec::new();
    let mut note = |(activity, step): (Option<&String>, Option<&String>),
                    part: &str,
                    before: Option<String>,
                    after| {
        changes.extend((before != after).then(|| Change {
            activity: activity.cloned(),
            step: step.cloned(),
            part: part.to_owned(),
            before,
            after,
        }));
    };
    for ((part, before), (_, after)) in outline(&old.plan).into_iter().zip(outline(&new.plan)) {
        note((None, None), part, before, after);
    }
    let added = new.plan.activities.keys().filter(|name| !old.plan.activities.contains_key(*name));
    for name in old.plan.activities.keys().chain(added) {
        match [old, new].map(|version| version.plan.activities.get(name).map(contract_and_routes)) {
            [Some(before), Some(after)] => {
                before.into_iter().zip(after).for_each(|((part, before), (_, after))| {
                    note((Some(name), None), part, Some(before), Some(after))
                });
                for (step, [before, after]) in steps_in_both(old, new, name) {
                    for key in
                        before.keys().chain(after.keys().filter(|key| !before.contains_key(*key)))
                    {
                        let [was, is] = [&before, &after]
                            .map(|facts| facts.get(key).map(|fact| value::text(fact).into_owned()));
                        note((Some(name), Some(step)), key, was, is);
                    }
                }
            }
            [before, after] => note(
                (Some(name), None),
                "activity",
                before.map(|_| name.clone()),
                after.map(|_| name.clone()),
            ),
        }
    }
    changes
}

fn steps_in_both<'d>(
    old: &'d Definition,
    new: &'d Definition,
    activity: &str,
) -> Vec<(&'d String, [Map; 2])> {
    let steps = |version: &'d Definition| {
        version.plan.activities.get(activity).into_iter().flat_map(|each| all_steps(&each.steps))
    };
    let now: HashMap<_, _> = steps(new).map(|step| (&step.id, step)).collect();
    steps(old)
        .filter_map(|step| Some((&step.id, [step.facts(), now.get(&step.id)?.facts()])))
        .collect()
}

fn outline(plan: &Plan) -> [(&'static str, Option<String>); 10] {
    [
        ("limits", Some(Value::from(plan.limit_facts()).to_string())),
        ("sandbox", plan.sandbox.as_ref().map(|sandbox| sandbox.name.clone())),
        (
            "workspace",
            plan.workspace_facts().map(|facts| {
                if facts.is_empty() {
                    "worktree".to_owned()
                } else {
                    Value::from(facts).to_string()
                }
            }),
        ),
        (
            "triggers",
            (!plan.triggers.is_empty()).then(|| Value::from(plan.trigger_facts()).to_string()),
        ),
        ("concurrency", plan.concurrency.map(|most| most.to_string())),
        ("inputs", Some(declared(&plan.inputs))),
        ("outputs", Some(joined(plan.outputs.iter().map(|output| &output.name)))),
        ("start", plan.start.as_ref().map(|start| start.name.clone())),
        ("finally", plan.finally.as_ref().map(|last| last.name.clone())),
        (
            "schedule",
            plan.schedule
                .as_ref()
                .map(|schedule| format!("{} in {}", schedule.cron, schedule.timezone)),
        ),
    ]
}

fn contract_and_routes(activity: &Activity) -> [(&'static str, String); 4] {
    let routes = activity.routes.iter().map(|route| {
        format!(
            "{}{}",
            route.to.name(),
            route.when.as_ref().map(|when| format!(" when {when}")).unwrap_or_default()
        )
    });
    let exits = all_steps(&activity.steps).flat_map(|step| {
        step.exits().into_iter().map(|to| format!("{} when `{}` fails", to.name, step.id))
    });
    [
        ("reads", joined(activity.contract.reads.keys().collect::<BTreeSet<_>>())),
        ("writes", declared(&activity.contract.writes)),
        ("steps", joined(all_steps(&activity.steps).map(|step| &step.id))),
        ("routes", joined(routes.chain(exits))),
    ]
}

fn declared(declarations: &troth_plan::Declarations) -> String {
    let describe = |(name, each): (&String, &troth_plan::Declaration)| {
        let default =
            each.default.as_ref().map(|default| format!(" = {default}")).unwrap_or_default();
        let mark = if each.is_untrusted { " (untrusted)" } else { "" };
        format!("{name}{}: {}{mark}{default}", if each.is_optional { "?" } else { "" }, each.ty)
    };
    joined(declarations.iter().map(describe).collect::<BTreeSet<_>>())
}

fn joined<S: AsRef<str>>(items: impl IntoIterator<Item = S>) -> String {
    items.into_iter().map(|item| item.as_ref().to_owned()).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_is_not_found_inside_a_longer_one() {
        let count = |text, name| super::mentions(text, name).count();
        assert_eq!(count("build-docs rebuild build_all", "build"), 0);
        assert_eq!(count("build, then build/compile: `build`.", "build"), 3);
        assert_eq!(count("out/old/a.txt about/old/ out/older/", "out/old/"), 1);
    }
}
