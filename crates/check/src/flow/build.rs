//! Lays out activities and routes as nodes. Nodes are numbered roughly in the order that they run.

use fixedbitset::FixedBitSet;
use petgraph::{graphmap::DiGraphMap, visit::DfsPostOrder};
use rustc_hash::FxHashSet;
use serde_json::json;
use troth_plan::{
    Activity, Expr, ExprKind, Named, Span, Target,
    expr::{Entry, Operator},
    uses,
};

use super::{Action, Bypass, Flow, Node, NodeId, Read, ReadKind, Routing, START, Write};
use crate::{
    context::Context,
    logic::{Formula, Known, Logic},
    typing::Types,
};

pub(super) struct Builder<'a> {
    pub flow: Flow<'a>,
    types: &'a Types<'a>,
    pub activity: usize,
    /// The node that the next one follows.
    pub at: NodeId,
    /// Edges to activities, by name.
    exits: Vec<(NodeId, &'a str)>,
    /// The states that a failure can leave for `finally`.
    failures: Vec<NodeId>,
    pub view: View<'a>,
}

/// How the steps being laid out relate to the run's variables.
#[derive(Clone, Default)]
pub(super) struct View<'a> {
    /// Their writes are seen by later steps of the same strand only.
    pub is_private: bool,
    /// They stand for a merge, and their reads are recorded elsewhere.
    pub is_silent: bool,
    /// Names that a sibling branch writes, whose value in the flow is not the one seen here.
    pub blurred: FxHashSet<&'a str>,
}

pub(super) fn build<'a>(context: &'a Context<'a>, types: &'a Types<'a>) -> Flow<'a> {
    let flow = Flow {
        context,
        logic: Logic::new(types, context.is_delegated()),
        nodes: Vec::new(),
        reads: Vec::new(),
        routings: Vec::new(),
        concurrent_loops: Vec::new(),
        unset: Vec::new(),
        live: Vec::new(),
        reachable: FixedBitSet::new(),
    };
    let mut builder = Builder {
        flow,
        types,
        activity: 0,
        at: START,
        exits: Vec::new(),
        failures: vec![START],
        view: View::default(),
    };
    builder.join(Vec::new());
    builder.workflow();
    builder.flow
}

impl<'a> Builder<'a> {
    fn workflow(&mut self) {
        let plan = self.flow.context.plan;
        let Some(start) = &plan.start else { return };
        self.status("running");
        self.leave_for(&start.name);
        let mut entries = rustc_hash::FxHashMap::default();
        for (index, activity) in running_order(self.flow.context, start) {
            entries.insert(activity.name.as_str(), self.activity(index, activity, Vec::new()));
        }
        let mut ends = Vec::new();
        for (from, to) in std::mem::take(&mut self.exits) {
            match entries.get(to) {
                Some(entry) => self.flow.nodes[*entry].before.push(from),
                None if to == Target::END => ends.push(from),
                None => {}
            }
        }
        let finally =
            plan.finally.as_ref().and_then(|finally| plan.activities.get_full(&finally.name));
        let failures = std::mem::take(&mut self.failures);
        self.join(ends);
        if let Some((index, _, activity)) = finally {
            let completed = self.status("completed");
            let failure = self.join(failures);
            let reason = "`finally` also runs after a failure, a limit or a cancel";
            self.bypass(
                START,
                plan.finally.as_ref().map_or(plan.span, |finally| finally.span),
                reason,
            );
            let stopped = ["failed", "cancelled"].map(|status| {
                self.at = failure;
                self.status(status)
            });
            self.activity(index, activity, stopped.into());
            self.exits.clear();
            self.activity(index, activity, vec![completed]);
            let ends = self.exits.drain(..).map(|(from, _)| from).collect();
            self.join(ends);
        }
        self.activity = usize::MAX;
        for Named { name, span } in &plan.outputs {
            let is_optional =
                self.flow.context.variables.get(name.as_str()).is_some_and(|each| each.is_optional);
            self.record(
                name,
                *span,
                if is_optional { ReadKind::Probe } else { ReadKind::Output },
                Formula::TRUE,
            );
        }
    }

    fn activity(&mut self, index: usize, activity: &'a Activity, before: Vec<NodeId>) -> NodeId {
        self.activity = index;
        let entry = self.push(Action::Enter, before);
        if activity.is_partial {
            let declared = activity.contract.writes.iter();
            self.write(
                declared.map(|(name, each)| Write::new(name, each.span, Known::Present)).collect(),
            );
        }
        self.block(&activity.steps);
        // Prose speaks of the activity as a whole, so a value that it names need not be there at the end.
        for prose in activity.idle_tests.iter().chain(&activity.mentions) {
            self.read_as(ReadKind::Gate, prose, Formula::TRUE);
        }
        let mut routing = Routing {
            activity: index,
            node: self.at,
            taken: Vec::new(),
            none_taken: Formula::TRUE,
        };
        for route in &activity.routes {
            let (holds, fails) =
                route.when.as_ref().map_or((Formula::TRUE, Formula::FALSE), |when| self.test(when));
            let untaken = self.at;
            self.assume(holds);
            if let Target::Fail(Some(message)) = &route.to {
                self.read(message);
            }
            self.leave_for(route.to.name());
            self.at = untaken;
            self.assume(fails);
            routing.taken.push(self.flow.logic.diagrams.and(routing.none_taken, holds));
            routing.none_taken = self.flow.logic.diagrams.and(routing.none_taken, fails);
        }
        if activity.routes.is_empty() {
            self.leave_for(Target::END);
        } else {
            self.flow.routings.push(routing);
        }
        entry
    }

    fn status(&mut self, status: &str) -> NodeId {
        let write =
            Write::new("run", Span::default(), Known::Constant(json!({ "status": status })));
        self.push(Action::Write(vec![write]), vec![self.at])
    }

    pub(super) fn leave_for(&mut self, activity: &'a str) {
        self.exits.push((self.at, activity));
    }

    fn push(&mut self, action: Action<'a>, before: Vec<NodeId>) -> NodeId {
        self.at = self.flow.nodes.len();
        self.flow.nodes.push(Node { activity: self.activity, action, before, bypass: None });
        self.at
    }

    pub(super) fn join(&mut self, before: Vec<NodeId>) -> NodeId {
        self.push(Action::Pass, before)
    }

    pub(super) fn assume(&mut self, condition: Formula) -> NodeId {
        let before = if condition == Formula::FALSE { Vec::new() } else { vec![self.at] };
        self.push(Action::Assume(condition), before)
    }

    /// Marks the current node as a way around the nodes since `from`.
    pub(super) fn bypass(&mut self, from: NodeId, span: Span, reason: &'static str) {
        self.flow.nodes[self.at].bypass = Some(Bypass { span, reason, skipped: (from, self.at) });
    }

    pub(super) fn write(&mut self, writes: Vec<Write<'a>>) {
        if writes.is_empty() {
            return;
        }
        let is_local = writes.iter().all(|write| uses::is_supplied(write.name));
        self.push(Action::Write(writes), vec![self.at]);
        if !is_local && !self.view.is_private {
            self.failures.push(self.at);
        }
    }

    /// Gives a name that needs no declaration a new value.
    pub(super) fn bind(&mut self, name: &'a str, known: Known) {
        self.write(vec![Write::new(name, Span::default(), known)]);
    }

    /// Reads a `set`, and gives its writes.
    pub(super) fn evaluate(&mut self, entries: &'a [Entry]) -> Vec<Write<'a>> {
        entries
            .iter()
            .map(|entry| Write::new(&entry.name, entry.span, self.value(&entry.value)))
            .collect()
    }

    pub(super) fn value(&mut self, value: &'a Expr) -> Known {
        self.read(value);
        let is_blurred = value.names().iter().any(|(name, _)| self.view.blurred.contains(name));
        if is_blurred { Known::Present } else { self.flow.logic.learn(value) }
    }

    /// Reads a condition, and gives what is known when it holds and when it does not.
    pub(super) fn test(&mut self, condition: &'a Expr) -> (Formula, Formula) {
        self.read_as(ReadKind::Gate, condition, Formula::TRUE);
        let holds = self.flow.logic.condition(condition);
        self.both_ways(holds)
    }

    pub(super) fn both_ways(&mut self, holds: Formula) -> (Formula, Formula) {
        let fails = self.flow.logic.diagrams.not(holds);
        let mut seen =
            |formula| self.flow.logic.forget(formula, |name| self.view.blurred.contains(name));
        (seen(holds), seen(fails))
    }

    pub(super) fn read(&mut self, expr: &'a Expr) {
        self.read_as(ReadKind::Value, expr, Formula::TRUE);
    }

    fn read_as(&mut self, kind: ReadKind<'a>, expr: &'a Expr, guard: Formula) {
        let read_if = |builder: &mut Self, test: &Expr, holds: bool, operand: &'a Expr| {
            let logic = &mut builder.flow.logic;
            let condition = if holds { logic.condition(test) } else { logic.denial(test) };
            let guard = logic.diagrams.and(guard, condition);
            builder.read_as(kind, operand, guard);
        };
        match &expr.kind {
            ExprKind::Name(name) => self.record(name, expr.span, kind, guard),
            ExprKind::Has(path) => self.read_as(ReadKind::Probe, path, guard),
            ExprKind::Binary(operator @ (Operator::And | Operator::Or), left, right) => {
                self.read_as(kind, left, guard);
                read_if(self, left, *operator == Operator::And, right);
            }
            ExprKind::If(test, then, otherwise) => {
                self.read_as(kind, test, guard);
                read_if(self, test, true, then);
                read_if(self, test, false, otherwise);
            }
            ExprKind::Index(container, key) if matches!(kind, ReadKind::Probe) => {
                self.read_as(kind, container, guard);
                self.read_as(ReadKind::Value, key, guard);
            }
            _ => {
                expr.children().for_each(|child| self.read_as(kind, child, guard));
                if let Some(root) = expr
                    .root()
                    .filter(|_| self.types.is_optional(expr) && !matches!(kind, ReadKind::Probe))
                {
                    self.record(root, expr.span, ReadKind::OptionalField(expr), guard);
                }
            }
        }
    }

    pub(super) fn record(&mut self, name: &'a str, span: Span, kind: ReadKind<'a>, guard: Formula) {
        if !self.view.is_silent {
            self.flow.reads.push(Read {
                activity: self.activity,
                node: self.at,
                name,
                span,
                kind,
                guard,
            });
        }
    }
}

impl<'a> Write<'a> {
    pub(super) fn new(name: &'a str, span: Span, known: Known) -> Self {
        Self { name, span, known, is_published: false }
    }
}

/// The activities that `start` leads to, each after those that lead to it, cycles apart.
fn running_order<'a>(context: &Context<'a>, start: &Named) -> Vec<(usize, &'a Activity)> {
    let Some(start) = context.plan.activities.get_index_of(&start.name) else { return Vec::new() };
    let edges = (0..context.activities.len())
        .flat_map(|from| context.graph.successors(from).map(move |to| (from, to)));
    let mut graph: DiGraphMap<usize, ()> = edges.collect();
    graph.add_node(start);
    let mut search = DfsPostOrder::new(&graph, start);
    let mut order: Vec<_> = std::iter::from_fn(|| search.next(&graph)).collect();
    order.reverse();
    order.into_iter().map(|index| (index, context.activities[index].activity)).collect()
}
