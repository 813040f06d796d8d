//! Control flow at the level of steps, across all activities. Every path rule stands on it.

#![expect(clippy::indexing_slicing, reason = "node ids index the graph that made them")]

mod build;
mod search;
mod steps;

use fixedbitset::FixedBitSet;
use troth_plan::{Span, Step};

pub(crate) use self::search::Witness;
use crate::{
    context::Context,
    logic::{Formula, Known, Logic},
    typing::Types,
};

pub(crate) type NodeId = usize;

const START: NodeId = 0;

pub(crate) struct Flow<'a> {
    context: &'a Context<'a>,
    pub logic: Logic<'a>,
    nodes: Vec<Node<'a>>,
    pub reads: Vec<Read<'a>>,
    pub routings: Vec<Routing>,
    /// Each `for_each` with `concurrency`, and the node that follows it.
    pub concurrent_loops: Vec<(usize, &'a Step, NodeId)>,
    /// For each node, the variables that may have no value after it, whatever the guards say.
    unset: Vec<FixedBitSet>,
    /// For each node, the variables that some path from it reads before it writes them.
    live: Vec<FixedBitSet>,
    reachable: FixedBitSet,
}

struct Node<'a> {
    activity: usize,
    action: Action<'a>,
    before: Vec<NodeId>,
    /// Why a path through here misses the writes in a span of source.
    bypass: Option<Bypass>,
}

enum Action<'a> {
    Pass,
    Enter,
    Assume(Formula),
    Write(Vec<Write<'a>>),
}

pub(crate) struct Write<'a> {
    pub name: &'a str,
    pub span: Span,
    known: Known,
    /// Something outside the flow reads it.
    pub is_published: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Bypass {
    pub span: Span,
    pub reason: &'static str,
    /// The nodes that the path goes around.
    skipped: (NodeId, NodeId),
}

pub(crate) struct Read<'a> {
    pub activity: usize,
    /// It happens after this node.
    pub node: NodeId,
    pub name: &'a str,
    pub span: Span,
    pub kind: ReadKind<'a>,
    /// Holds when the read is made, as `has(x)` does in `has(x) && x`.
    pub guard: Formula,
}

#[derive(Clone, Copy)]
pub(crate) enum ReadKind<'a> {
    Value,
    Gate,
    Output,
    /// A path to a property that is declared optional.
    OptionalField(&'a troth_plan::Expr),
    /// Does not mind a missing value.
    Probe,
}

/// The point where an activity chooses its route.
pub(crate) struct Routing {
    pub activity: usize,
    pub node: NodeId,
    /// For each route, the condition under which it is the first that matches.
    pub taken: Vec<Formula>,
    pub none_taken: Formula,
}

impl<'a> Flow<'a> {
    pub(crate) fn new(context: &'a Context<'a>, types: &'a Types<'a>) -> Self {
        let mut flow = build::build(context, types);
        let mut after = vec![Vec::new(); flow.nodes.len()];
        for (id, node) in flow.nodes.iter().enumerate() {
            node.before.iter().for_each(|before| after[*before].push(id));
        }
        flow.find_unset(&after);
        flow.find_live();
        flow
    }

    pub(crate) fn may_be_unset(&self, node: NodeId, name: &str) -> bool {
        self.variable(name).is_some_and(|variable| self.unset[node].contains(variable))
    }

    pub(crate) fn is_live(&self, node: NodeId, name: &str) -> bool {
        self.variable(name).is_some_and(|variable| self.live[node].contains(variable))
    }

    /// Every write that a run can reach, with its activity and node.
    pub(crate) fn writes(&self) -> impl Iterator<Item = (usize, NodeId, &Write<'a>)> {
        self.reachable.ones().flat_map(move |id| {
            self.nodes[id].writes().iter().map(move |write| (self.nodes[id].activity, id, write))
        })
    }

    fn variable(&self, name: &str) -> Option<usize> {
        self.context.variables.get_index_of(name)
    }

    /// Clears the variables that a node surely writes.
    fn without_writes(&self, node: NodeId, mut variables: FixedBitSet) -> FixedBitSet {
        let sure =
            self.nodes[node].writes().iter().filter(|write| !matches!(write.known, Known::Nothing));
        sure.filter_map(|write| self.variable(write.name))
            .for_each(|variable| variables.remove(variable));
        variables
    }

    fn find_unset(&mut self, after: &[Vec<NodeId>]) {
        self.unset =
            vec![FixedBitSet::with_capacity(self.context.variables.len()); self.nodes.len()];
        let unseeded = self
            .context
            .variables
            .keys()
            .enumerate()
            .filter(|(_, name)| !self.context.is_seeded(name));
        self.unset[START].extend(unseeded.map(|(variable, _)| variable));
        self.reachable = FixedBitSet::with_capacity(self.nodes.len());
        self.reachable.insert(START);
        let mut pending = std::collections::BTreeSet::from([START]);
        while let Some(node) = pending.pop_first() {
            for next in after[node].iter().copied() {
                let arriving = self.without_writes(next, self.unset[node].clone());
                if !self.reachable.put(next) || !arriving.is_subset(&self.unset[next]) {
                    self.unset[next].union_with(&arriving);
                    pending.insert(next);
                }
            }
        }
    }

    fn find_live(&mut self) {
        self.live =
            vec![FixedBitSet::with_capacity(self.context.variables.len()); self.nodes.len()];
        for read in &self.reads {
            self.live[read.node].extend(self.context.variables.get_index_of(read.name));
        }
        let mut pending: std::collections::BTreeSet<_> =
            self.reads.iter().map(|read| read.node).collect();
        while let Some(node) = pending.pop_last() {
            let needed = self.without_writes(node, self.live[node].clone());
            for before in self.nodes[node].before.iter().copied() {
                if !needed.is_subset(&self.live[before]) {
                    self.live[before].union_with(&needed);
                    pending.insert(before);
                }
            }
        }
    }
}

impl<'a> Node<'a> {
    fn writes(&self) -> &[Write<'a>] {
        match &self.action {
            Action::Write(writes) => writes,
            _ => &[],
        }
    }
}
