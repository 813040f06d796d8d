//! What each contract must gain and lose, and how each format spells that.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use troth_plan::{Activity, Fix, Map, Plan, Type, Value, uses, value};

use super::{Kept, Sheets, path_of};
use crate::check::{CheckReport, Part};

/// An activity in one workflow that runs it.
#[derive(Clone, Copy)]
struct Running<'a> {
    part: &'a Part,
    plan: &'a Plan,
    activity: &'a Activity,
}

/// A borrowed activity has one contract, which must suit every workflow that runs it.
pub(super) fn all(report: &CheckReport, kept: &Kept, sheets: &mut Sheets) {
    let mut by_home: BTreeMap<_, Vec<Running<'_>>> = BTreeMap::new();
    for (part, plan) in report
        .parts
        .iter()
        .flat_map(|part| part.plans.iter().map(move |plan| (part, plan)))
        .filter(|(_, plan)| !plan.is_partial)
    {
        for activity in plan.activities.values() {
            let home = activity.contract.home;
            by_home.entry((path_of(&part.examined, home), home.start)).or_default().push(Running {
                part,
                plan,
                activity,
            });
        }
    }
    // Declarations are copied before any is taken from where it stood.
    let amendments: Vec<_> =
        by_home.into_values().filter_map(|runs| Amendment::new(runs, kept, sheets)).collect();
    amendments.iter().for_each(|amendment| _ = amendment.apply(kept, sheets));
}

struct Amendment<'a> {
    /// Its own workflow comes first.
    runs: Vec<Running<'a>>,
    new_reads: BTreeSet<&'a str>,
    stale_reads: BTreeSet<&'a str>,
    new_writes: BTreeMap<&'a str, Value>,
    stale_writes: BTreeSet<&'a str>,
}

impl<'a> Amendment<'a> {
    fn new(mut runs: Vec<Running<'a>>, kept: &Kept, sheets: &mut Sheets) -> Option<Self> {
        runs.sort_by_key(|run| run.activity.is_borrowed);
        let contract = &runs.first()?.activity.contract;
        let (mut new_reads, mut new_writes) = (BTreeSet::new(), BTreeMap::new());
        let mut stale_reads: BTreeSet<_> = contract.reads.keys().map(String::as_str).collect();
        let mut stale_writes: BTreeSet<_> = contract.writes.keys().map(String::as_str).collect();
        for run in &runs {
            let contract = &run.activity.contract;
            let is_about = |finding: &&troth_plan::Finding| {
                finding.workflow.as_ref() == Some(&run.plan.name)
                    && finding.activity.as_ref() == Some(&run.activity.name)
            };
            let findings = || run.part.examined.findings.iter().filter(is_about);
            let reported = |fix| findings().filter(move |finding| finding.fix == Some(fix));
            let is_omitted = |used: &uses::Use<'_>| {
                (contract.is_inferred && (used.is_write() || used.is_incoming()))
                    || reported(Fix::AddToContract).any(|finding| {
                        finding.span == used.span && finding.variable.as_deref() == Some(used.name)
                    })
            };
            for used in uses::of_activity(run.activity).into_iter().filter(is_omitted) {
                let is_supplied = run.plan.delegation.is_none()
                    && run.plan.inputs.contains_key(used.name)
                    && is_kept(kept, run.plan, used.name);
                if used.is_write() && !is_supplied && !new_writes.contains_key(used.name) {
                    new_writes.extend(
                        run.declaration(used.name, sheets).map(|declared| (used.name, declared)),
                    );
                } else if used.is_read() && (run.plan.delegation.is_none() || used.is_incoming()) {
                    new_reads.insert(used.name);
                }
            }
            let is_unused =
                |span| reported(Fix::RemoveFromContract).any(|finding| finding.span == span);
            stale_reads
                .retain(|name| contract.reads.get(*name).is_some_and(|span| is_unused(*span)));
            stale_writes.retain(|name| {
                contract.writes.get(*name).is_some_and(|declared| is_unused(declared.span))
                    && !run.is_constant(name)
            });
        }
        let is_needed = !(new_reads.is_empty()
            && new_writes.is_empty()
            && stale_reads.is_empty()
            && stale_writes.is_empty());
        is_needed.then_some(Self { runs, new_reads, stale_reads, new_writes, stale_writes })
    }

    fn apply(&self, kept: &Kept, sheets: &mut Sheets) -> Option<()> {
        let first = self.runs.first()?;
        let is_corpus = first.plan.delegation.is_some();
        let activity =
            sheets.map(&first.part.examined, first.activity.contract.home)?.as_object_mut()?;
        if is_corpus {
            amend(activity, "variables", &["techniques", "steps"], json!({}), |variables| {
                variables.as_object_mut().map(|contract| self.write(contract, true))
            });
        } else {
            self.write(activity, false);
        }
        for run in &self.runs {
            let moves =
                |name: &str| self.new_writes.contains_key(name) && !is_kept(kept, run.plan, name);
            let workflow = sheets.document(&run.part.examined, run.plan.span)?.as_object_mut()?;
            amend(
                workflow,
                if is_corpus { "variables" } else { "inputs" },
                &[],
                Value::Null,
                |owned| retain(owned, |name| !moves(name)),
            );
        }
        Some(())
    }

    fn write(&self, contract: &mut Map, is_corpus: bool) {
        amend(contract, "reads", &["writes", "steps", "next"], json!([]), |reads| {
            retain(reads, |name| !self.stale_reads.contains(name));
            reads
                .as_array_mut()
                .map(|reads| reads.extend(self.new_reads.iter().map(|name| json!(name))))
        });
        amend(
            contract,
            "writes",
            &["steps", "next"],
            if is_corpus { json!([]) } else { json!({}) },
            |writes| {
                retain(writes, |name| !self.stale_writes.contains(name));
                match writes {
                    Value::Array(writes) => writes.extend(self.new_writes.values().cloned()),
                    _ => writes.as_object_mut()?.extend(
                        self.new_writes
                            .iter()
                            .map(|(name, declared)| ((*name).to_owned(), declared.clone())),
                    ),
                }
                Some(())
            },
        );
    }
}

impl Running<'_> {
    /// As it is already written somewhere, or else from the value that the step assigns.
    fn declaration(self, name: &str, sheets: &mut Sheets) -> Option<Value> {
        let is_corpus = self.plan.delegation.is_some();
        let existing =
            self.plan.declarations().filter(|(each, ..)| *each == name).find_map(|(.., owner)| {
                let list = match owner {
                    Some(owner) => sheets
                        .map(&self.part.examined, owner.contract.home)?
                        .pointer(if is_corpus { "/variables/writes" } else { "/writes" })?,
                    None => sheets
                        .document(&self.part.examined, self.plan.span)?
                        .get(if is_corpus { "variables" } else { "inputs" })?,
                };
                list.get(name)
                    .or_else(|| list.as_array()?.iter().find(|declared| name_of(declared) == name))
                    .cloned()
            });
        existing.or_else(|| {
            let is_returned = self
                .plan
                .effects()
                .filter_map(|effect| effect.agent())
                .any(|task| task.returns.iter().any(|each| each.name == name));
            let assigned = troth_check::assigned_types(self.plan, &self.part.project).remove(name);
            let needed = || {
                troth_check::needed_types(self.plan, &self.part.project)
                    .remove(name)
                    .filter(|_| is_returned)
            };
            let ty =
                assigned.or_else(needed).or((is_returned || is_corpus).then_some(Type::String))?;
            Some(if is_corpus {
                json!({ "name": name, "type": ty.name().replace("integer", "number") })
            } else {
                json!(ty.name())
            })
        })
    }

    /// Its default is all that its readers get, so removing the declaration would break them.
    fn is_constant(self, name: &str) -> bool {
        let uses: Vec<_> = self
            .plan
            .activities
            .values()
            .flat_map(uses::of_activity)
            .filter(|used| used.name == name)
            .collect();
        let is_read =
            !uses.is_empty() || self.plan.outputs.iter().any(|output| output.name == name);
        let has_default = self
            .activity
            .contract
            .writes
            .get(name)
            .is_some_and(|declared| declared.default.is_some());
        is_read
            && has_default
            && !self.plan.inputs.contains_key(name)
            && !uses.iter().any(uses::Use::is_write)
    }
}

fn is_kept(kept: &Kept, plan: &Plan, name: &str) -> bool {
    kept.contains(&(plan.name.clone(), name.to_owned()))
}

/// Changes the collection under `key`. A new one goes before the first of `followers`, and one
/// that has become empty goes away.
fn amend(
    map: &mut Map,
    key: &str,
    followers: &[&str],
    empty: Value,
    change: impl FnOnce(&mut Value) -> Option<()>,
) {
    let old = map.get(key).filter(|old| !old.is_null()).cloned().unwrap_or(empty);
    let mut new = old.clone();
    change(&mut new);
    if new == old {
        return;
    }
    let place = map
        .keys()
        .position(|each| each == key)
        .or_else(|| map.keys().position(|each| followers.contains(&each.as_str())));
    map.shift_remove(key);
    if value::size(&new) > 0 {
        map.shift_insert(place.unwrap_or(map.len()), key.to_owned(), new);
    }
}

fn retain(collection: &mut Value, keeps: impl Fn(&str) -> bool) -> Option<()> {
    match collection {
        Value::Array(items) => items.retain(|item| keeps(name_of(item))),
        _ => collection.as_object_mut()?.retain(|name, _| keeps(name)),
    }
    Some(())
}

fn name_of(item: &Value) -> &str {
    item.get("name").unwrap_or(item).as_str().unwrap_or_default()
}
