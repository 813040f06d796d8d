//! The graph of activities, with every condition ignored.

use std::collections::VecDeque;

use fixedbitset::FixedBitSet;
use petgraph::{
    algo::kosaraju_scc,
    graph::{DiGraph, NodeIndex},
    visit::Dfs,
};
use rustc_hash::FxHashMap;
use troth_plan::Plan;

/// Activities are named by their index in the plan.
pub(crate) struct Graph<'a> {
    edges: DiGraph<&'a str, ()>,
    reachable: FixedBitSet,
    /// The reachable components that hold a cycle, each in order.
    pub cycles: Vec<Vec<usize>>,
}

impl<'a> Graph<'a> {
    pub(crate) fn new(plan: &'a Plan) -> Self {
        let node = |name: &str| plan.activities.get_index_of(name).map(NodeIndex::new);
        let mut edges = DiGraph::new();
        plan.activities.keys().for_each(|name| _ = edges.add_node(name.as_str()));
        for (from, activity) in plan.activities.values().enumerate() {
            for to in activity.successors().filter_map(|to| node(&to.name)) {
                edges.add_edge(NodeIndex::new(from), to, ());
            }
        }
        let mut search = Dfs::empty(&edges);
        search
            .stack
            .extend(plan.start.iter().chain(&plan.finally).filter_map(|entry| node(&entry.name)));
        let mut reachable = FixedBitSet::with_capacity(edges.node_count());
        while let Some(found) = search.next(&edges) {
            reachable.insert(found.index());
        }
        let is_cycle = |members: &Vec<NodeIndex>| {
            let first = members.first().filter(|first| reachable.contains(first.index()));
            first.is_some_and(|first| members.len() > 1 || edges.contains_edge(*first, *first))
        };
        let cycles = kosaraju_scc(&edges).into_iter().filter(is_cycle).map(|mut members| {
            members.sort();
            members.into_iter().map(NodeIndex::index).collect()
        });
        let cycles = cycles.collect();
        Self { edges, reachable, cycles }
    }

    pub(crate) fn is_reachable(&self, activity: usize) -> bool {
        self.reachable.contains(activity)
    }

    pub(crate) fn successors(&self, activity: usize) -> impl Iterator<Item = usize> {
        self.edges.neighbors(NodeIndex::new(activity)).map(NodeIndex::index)
    }

    /// The shortest way from one of `starts` to `goal`, through activities that `may_pass`.
    pub(crate) fn path(
        &self,
        starts: impl Iterator<Item = usize>,
        goal: usize,
        may_pass: impl Fn(usize) -> bool,
    ) -> Option<Vec<String>> {
        let mut came_from = FxHashMap::default();
        let mut queue: VecDeque<_> = starts.map(|start| (start, None)).collect();
        while let Some((activity, previous)) = queue.pop_front() {
            if !may_pass(activity) || came_from.contains_key(&activity) {
                continue;
            }
            came_from.insert(activity, previous);
            if activity == goal {
                let back = std::iter::successors(Some(goal), |at| *came_from.get(at)?);
                let names = back.filter_map(|at| self.edges.node_weight(NodeIndex::new(at)));
                let mut path: Vec<String> = names.map(|name| (*name).to_owned()).collect();
                path.reverse();
                return Some(path);
            }
            queue.extend(self.successors(activity).map(|next| (next, Some(activity))));
        }
        None
    }
}
