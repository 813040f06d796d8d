//! What every rule may know about a plan, and where rules leave their findings.

use std::cell::Cell;

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};
use troth_plan::{
    Activity, Declaration, Finding, Plan, Project,
    uses::{self, Use},
};

use crate::graph::Graph;

pub(crate) struct Context<'a> {
    pub plan: &'a Plan,
    pub project: &'a Project,
    pub variables: IndexMap<&'a str, &'a Declaration>,
    /// In the order of the plan's activities.
    pub activities: Vec<Usage<'a>>,
    /// The activities that declare or make a write of each name.
    writers: FxHashMap<&'a str, Vec<usize>>,
    /// Names that something reads, or says that it reads.
    consumed: FxHashSet<&'a str>,
    pub graph: Graph<'a>,
    suggestions: Cell<u32>,
}

/// An activity, and what its steps really do.
pub(crate) struct Usage<'a> {
    pub index: usize,
    pub activity: &'a Activity,
    pub uses: Vec<Use<'a>>,
    /// Reads that its contract may list.
    pub reads: FxHashSet<&'a str>,
    pub writes: FxHashSet<&'a str>,
}

/// Each compares one name with all the others, so their number must not grow with the file.
const MOST_SUGGESTIONS: u32 = 100;

impl<'a> Context<'a> {
    pub(crate) fn may_suggest(&self) -> bool {
        self.suggestions.replace(self.suggestions.get().saturating_add(1)) < MOST_SUGGESTIONS
    }

    pub(crate) fn new(plan: &'a Plan, project: &'a Project) -> Self {
        let mut writers: FxHashMap<&str, Vec<usize>> = FxHashMap::default();
        let mut consumed: FxHashSet<&str> =
            plan.outputs.iter().map(|output| output.name.as_str()).collect();
        consumed
            .extend(plan.delegation.iter().flat_map(|around| &around.consumed).map(String::as_str));
        consumed.extend(
            plan.declarations()
                .filter(|(_, each, _)| each.is_for_people)
                .map(|(name, ..)| name.as_str()),
        );
        let around = plan
            .workspace
            .iter()
            .flat_map(|workspace| workspace.base.iter().chain(&workspace.branch));
        consumed.extend(around.flat_map(|expr| expr.names()).map(|(name, _)| name));
        let mut activities = Vec::new();
        for (index, activity) in plan.activities.values().enumerate() {
            let uses = uses::of_activity(activity);
            let names = |keep: &dyn Fn(&Use<'_>) -> bool| -> FxHashSet<&str> {
                uses.iter().filter(|used| keep(used)).map(|used| used.name).collect()
            };
            let reads = match plan.delegation {
                Some(_) => names(&|used| used.is_incoming() || used.role == uses::Role::Retest),
                None => names(&|used| used.is_read()),
            };
            let writes = names(&|used| used.is_write());
            let declared = activity.contract.writes.keys().map(String::as_str);
            for name in declared.filter(|name| !writes.contains(name)).chain(writes.iter().copied())
            {
                writers.entry(name).or_default().push(index);
            }
            consumed.extend(names(&|used| !used.is_write()));
            consumed.extend(activity.contract.reads.keys().map(String::as_str));
            activities.push(Usage { index, activity, uses, reads, writes });
        }
        Self {
            plan,
            project,
            variables: plan.variables(),
            activities,
            writers,
            consumed,
            graph: Graph::new(plan),
            suggestions: Cell::default(),
        }
    }

    pub(crate) fn is_delegated(&self) -> bool {
        self.plan.delegation.is_some()
    }

    /// Whether a name gets its value from outside the activities.
    pub(crate) fn is_owned(&self, name: &str) -> bool {
        self.plan.inputs.contains_key(name)
            || self.plan.delegation.as_ref().is_some_and(|around| around.ambient.contains(name))
    }

    pub(crate) fn writers(&self, name: &str) -> &[usize] {
        self.writers.get(name).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn is_writer(&self, activity: usize, name: &str) -> bool {
        self.writers(name).binary_search(&activity).is_ok()
    }

    /// Agents enter some delegated activities from outside the graph, at any time.
    pub(crate) fn is_written_aside(&self, name: &str) -> bool {
        self.is_delegated()
            && self.writers(name).iter().any(|writer| !self.graph.is_reachable(*writer))
    }

    pub(crate) fn has_source(&self, name: &str) -> bool {
        self.is_owned(name) || !self.writers(name).is_empty()
    }

    pub(crate) fn is_consumed(&self, name: &str) -> bool {
        self.consumed.contains(name)
    }

    /// Whether a name always has a value from the start of a run.
    pub(crate) fn is_seeded(&self, name: &str) -> bool {
        let is_left_out = self.plan.inputs.get(name).is_some_and(|input| input.is_optional);
        (self.is_owned(name) && !is_left_out)
            || self.variables.get(name).is_some_and(|each| each.default.is_some())
    }

    pub(crate) fn name(&self, activity: usize) -> &'a str {
        self.plan.activities.get_index(activity).map_or("", |(name, _)| name)
    }
}

/// Findings so far. One cause gives one finding, so rules also note what they have explained.
#[derive(Default)]
pub(crate) struct Report<'a> {
    pub findings: Vec<Finding>,
    explained: FxHashSet<&'a str>,
    explained_in: FxHashSet<(usize, &'a str)>,
}

impl<'a> Report<'a> {
    pub(crate) fn push(&mut self, finding: Finding) {
        self.findings.push(finding);
    }

    /// Later rules say nothing more of this variable.
    pub(crate) fn explain(&mut self, name: &'a str) {
        self.explained.insert(name);
    }

    /// Later rules say nothing more of this variable in one activity.
    pub(crate) fn explain_in(&mut self, activity: usize, name: &'a str) {
        self.explained_in.insert((activity, name));
    }

    pub(crate) fn is_explained(&self, activity: usize, name: &str) -> bool {
        self.explained.contains(name) || self.explained_in.contains(&(activity, name))
    }
}
