//! What stands in a workflow's way, in a form that can be compared with another version's.

use std::collections::{BTreeMap, BTreeSet};

use troth_plan::suggest;

/// Each is by subject, and holds at every use of that.
#[derive(Clone, Debug, Default)]
pub(super) struct Guards {
    statements: BTreeMap<String, BTreeSet<String>>,
    /// `None` is no limit, here and below.
    ceilings: BTreeMap<String, Option<f64>>,
    circles: BTreeMap<String, Option<BTreeSet<String>>>,
}

impl Guards {
    pub(super) fn hold(&mut self, subject: String, here: impl IntoIterator<Item = String>) {
        let here = BTreeSet::from_iter(here);
        self.statements
            .entry(subject)
            .and_modify(|known| known.retain(|guard| here.contains(guard)))
            .or_insert(here);
    }

    /// Where one use is enough.
    pub(super) fn note(&mut self, subject: String, here: impl IntoIterator<Item = String>) {
        self.statements.entry(subject).or_default().extend(here);
    }

    pub(super) fn ceiling(&mut self, subject: String, most: Option<f64>) {
        self.ceilings
            .entry(subject)
            .and_modify(|known| *known = known.zip(most).map(|(a, b)| a.max(b)))
            .or_insert(most);
    }

    pub(super) fn circle(
        &mut self,
        subject: String,
        members: Option<impl IntoIterator<Item = String>>,
    ) {
        self.circles.insert(subject, members.map(BTreeSet::from_iter));
    }

    /// Of the subjects that both versions have.
    pub(super) fn lost_since(&self, old: &Self) -> Vec<String> {
        let mut lost = Vec::new();
        for (subject, before, after) in both(&old.statements, &self.statements) {
            let gone = before
                .difference(after)
                .map(|guard| format!("it is no longer so that {subject} {guard}"));
            // The weaker guards of that kind go with it.
            let is_whole = before.contains(APPROVAL) && !after.contains(APPROVAL);
            lost.extend(gone.filter(|line| !(is_whole && line.contains(&format!(" {APPROVAL} ")))));
        }
        for (subject, before, after) in both(&old.ceilings, &self.ceilings) {
            let raised = before.filter(|was| after.is_none_or(|now| now > *was));
            lost.extend(raised.map(|was| {
                format!(
                    "{subject}: {was} → {}",
                    after.map_or("no limit".to_owned(), |now| now.to_string())
                )
            }));
        }
        for (subject, before, after) in both(&old.circles, &self.circles) {
            lost.extend(match (before, after) {
                (Some(_), None) => Some(format!("{subject} may be any")),
                (Some(before), Some(after)) if !after.is_subset(before) => {
                    Some(format!("{subject} may be {}", suggest::list(after.difference(before))))
                }
                _ => None,
            });
        }
        lost
    }
}

pub(super) const APPROVAL: &str = "needs approval";

fn both<'g, T>(
    old: &'g BTreeMap<String, T>,
    new: &'g BTreeMap<String, T>,
) -> impl Iterator<Item = (&'g String, &'g T, &'g T)> {
    old.iter().filter_map(|(subject, before)| Some((subject, before, new.get(subject)?)))
}
