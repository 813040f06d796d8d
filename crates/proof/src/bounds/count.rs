//! The most that a workflow can call, cost and take.

use std::{collections::HashMap, time::Duration};

use petgraph::{algo::kosaraju_scc, graphmap::DiGraphMap};
use troth_gate::Forecast;
use troth_plan::{
    Activity, AgentTask, Capability, Effect, EffectKind, ExprKind, Plan, Project, Span, Step,
    StepKind, Value, Wait, builtin, duration, limits, own_tools::Grant, value,
};

use super::{
    reach::Reach,
    worst::{Amount, Blame, Measure, Worst},
};

pub(super) struct Counter<'a> {
    pub project: &'a Project,
    pub forecast: Forecast,
    pub has_untrusted_text: bool,
    pub reach: Reach,
    pub known: HashMap<(Span, Option<&'a str>), Worst<'a>>,
}

#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub plan: &'a Plan,
    pub activity: &'a Activity,
    /// The agent in whose name the workflow runs.
    pub caller: Option<&'a str>,
    pub is_child: bool,
    is_concurrent: bool,
}

impl Place<'_> {
    pub(super) fn name(&self, step: &str) -> String {
        let workflow = if self.is_child { format!("{}: ", self.plan.name) } else { String::new() };
        format!("{workflow}{}/{step}", self.activity.name)
    }

    fn endless(&self, step: &Step, key: Option<&'static str>) -> Amount {
        Amount::Endless(Blame { step: self.name(&step.id), key })
    }
}

fn seconds(time: Duration) -> Amount {
    Amount::AtMost(time.as_secs_f64())
}

impl<'a> Counter<'a> {
    pub(super) fn plan(
        &mut self,
        plan: &'a Plan,
        caller: Option<&'a str>,
        is_child: bool,
    ) -> Worst<'a> {
        if let Some(known) = self.known.get(&(plan.span, caller)) {
            return known.clone();
        }
        self.reach.note_plan(plan);
        let place = |activity| Place { plan, activity, caller, is_child, is_concurrent: false };
        let mut heaviest = Worst::default();
        let mut worst = self.activities(plan, &place, &mut heaviest);

        let limits = &plan.limits;
        if limits.steps != limits::DEFAULT_RUN_STEPS {
            let most = heaviest.times(&Amount::AtMost(limits.steps as f64)).0;
            most.iter()
                .filter(|((measure, _), _)| !matches!(measure, Measure::Overlap(_)))
                .for_each(|(key, most)| worst.cap(*key, most));
        }
        limits
            .cost_usd
            .into_iter()
            .for_each(|most| worst.cap((Measure::Cost, false), &Amount::AtMost(most)));
        limits
            .duration
            .into_iter()
            .for_each(|most| worst.cap((Measure::Work, false), &seconds(most)));
        for (called, most) in &limits.calls {
            let overlap = worst
                .0
                .get(&(Measure::Overlap(&called.name), false))
                .cloned()
                .unwrap_or(Amount::AtMost(0.0));
            let most = if *most == 0 {
                Amount::AtMost(0.0)
            } else {
                overlap.with(Amount::AtMost(*most as f64), |others, most| most * (others + 1.0))
            };
            worst.cap((Measure::Calls(&called.name), false), &most);
        }
        if let Some(last) = plan.finally.as_ref().and_then(|last| plan.activities.get(&last.name)) {
            worst = worst
                .then(&self.block(&last.steps, place(last), &mut Worst::default()).unlimited());
        }
        if let Some(wait) = limits.wait.filter(|_| worst.called().contains(&builtin::AGENT_RUN)) {
            worst = worst.then(&Worst::of(Measure::Wait, seconds(wait)));
        }
        self.known.insert((plan.span, caller), worst.clone());
        worst
    }

    /// The worst way through the activities that the start leads to. A cycle may be gone round for ever.
    fn activities(
        &mut self,
        plan: &'a Plan,
        place: &dyn Fn(&'a Activity) -> Place<'a>,
        heaviest: &mut Worst<'a>,
    ) -> Worst<'a> {
        let Some(start) = plan.start.as_ref().map(|start| start.name.as_str()) else {
            return Worst::default();
        };
        let (mut graph, mut pending) = (DiGraphMap::<&str, ()>::new(), vec![start]);
        graph.add_node(start);
        while let Some(from) = pending.pop() {
            for to in plan.activities.get(from).into_iter().flat_map(Activity::successors) {
                pending.extend((!graph.contains_node(&to.name)).then_some(to.name.as_str()));
                graph.add_edge(from, &to.name, ());
            }
        }
        let mut onward: HashMap<&str, Worst<'a>> = HashMap::new();
        // Those that lead nowhere come first.
        for members in kosaraju_scc(&graph) {
            let (mut own, mut rest) = (Worst::default(), Worst::default());
            for activity in members.iter().filter_map(|name| plan.activities.get(*name)) {
                let mut worst = self.block(&activity.steps, place(activity), heaviest);
                if members.len() > 1 || graph.contains_edge(&activity.name, &activity.name) {
                    worst = worst.times(&Amount::Endless(Blame {
                        step: place(activity).name("next"),
                        key: None,
                    }));
                }
                own = own.then(&worst);
                rest = graph
                    .neighbors(&activity.name)
                    .filter_map(|to| onward.get(to))
                    .fold(rest, Worst::or);
            }
            let whole = own.then(&rest);
            onward.extend(members.into_iter().map(|name| (name, whole.clone())));
        }
        onward.remove(start).unwrap_or_default()
    }

    /// `heaviest` keeps the most that any one step comes to, for `limits.steps`.
    fn block(
        &mut self,
        block: &'a [Step],
        place: Place<'a>,
        heaviest: &mut Worst<'a>,
    ) -> Worst<'a> {
        block
            .iter()
            .fold(Worst::default(), |worst, step| worst.then(&self.step(step, place, heaviest)))
    }

    fn step(&mut self, step: &'a Step, place: Place<'a>, heaviest: &mut Worst<'a>) -> Worst<'a> {
        self.reach.note_step(step, place);
        let own = match &step.kind {
            StepKind::Effect(effect) => self.effect(step, effect, place),
            StepKind::Wait(wait) => Worst::of(Measure::Wait, waited(step, wait, place)),
            StepKind::While(repeat) => {
                return self
                    .block(&repeat.body, place, heaviest)
                    .times(&Amount::AtMost(repeat.max as f64));
            }
            StepKind::ForEach(each) => {
                let count = match (&each.over.kind, each.over.constant()) {
                    (_, Some(Value::Array(items))) => Amount::AtMost(items.len() as f64),
                    (ExprKind::List(items), _) => Amount::AtMost(items.len() as f64),
                    _ => place.endless(step, None),
                };
                let at_once = each.concurrency.unwrap_or(1)
                    + if each.continues_on_wait { limits::WAITING_ELEMENTS } else { 0 };
                let body = self.block(
                    &each.body,
                    Place { is_concurrent: place.is_concurrent || at_once > 1, ..place },
                    heaviest,
                );
                // Loops inside loops share the run's slots, and may have to take turns.
                let lanes = Amount::AtMost(if place.is_concurrent {
                    1.0
                } else {
                    each.concurrency.unwrap_or(1) as f64
                });
                return body.scaled(|measure| match measure {
                    Measure::Work | Measure::Wait => {
                        count.clone().with(lanes.clone(), |count, lanes| (count / lanes).ceil())
                    }
                    Measure::Overlap(_) => {
                        Amount::AtMost(count.number().unwrap_or(f64::MAX).min(at_once as f64))
                    }
                    Measure::Cost | Measure::Calls(_) => count.clone(),
                });
            }
            StepKind::Parallel(branches) => {
                let inner = Place { is_concurrent: true, ..place };
                return branches.iter().fold(Worst::default(), |all, branch| {
                    all.beside(&self.block(branch, inner, heaviest))
                });
            }
            StepKind::Group(body) => return self.block(body, place, heaviest),
            StepKind::Set
            | StepKind::Ask(_)
            | StepKind::Assert { .. }
            | StepKind::Instruction(_) => Worst::default(),
        };
        *heaviest = std::mem::take(heaviest).or(&own);
        own
    }

    fn effect(&mut self, step: &'a Step, effect: &'a Effect, place: Place<'a>) -> Worst<'a> {
        let Some(capability) = self.project.capabilities.get(&effect.capability.name) else {
            return Worst::default();
        };
        let Some(mut attempt) = self.call(step, capability, place, place.caller) else {
            return Worst::default();
        };
        self.reach.note_effect(step, effect, place, self.project);
        let timeout = effect.timeout.or(capability.timeout).map(seconds);
        let has_child = self.project.workflows_behind(capability).next().is_some();
        let own_time = match &effect.kind {
            EffectKind::Agent(_) => timeout.unwrap_or(seconds(limits::AGENT_TIMEOUT)),
            EffectKind::Lane { .. } => {
                timeout.unwrap_or_else(|| place.endless(step, Some("timeout")))
            }
            _ if has_child
                && capability.drivers.iter().all(|driver| driver.workflow().is_some()) =>
            {
                // A child that waits is called again, with all its time.
                let never_waits = attempt.0.keys().all(|(measure, _)| *measure != Measure::Wait);
                timeout
                    .filter(|_| never_waits)
                    .into_iter()
                    .for_each(|most| attempt.cap((Measure::Work, false), &most));
                Amount::AtMost(0.0)
            }
            _ if capability.name == builtin::ECHO => Amount::AtMost(0.0),
            _ => timeout
                .unwrap_or(seconds(limits::COMMAND_TIMEOUT))
                .with(Amount::AtMost(capability.drivers.len().max(1) as f64), |each, drivers| {
                    each * drivers
                }),
        };
        let mut attempt = attempt.then(&Worst::of(Measure::Work, own_time));
        let mut once = Worst::default();
        if let Some(task) = effect.agent() {
            attempt = attempt.then(&self.tools(step, effect, task, place));
            once = Worst::of(
                Measure::Cost,
                task.max_cost_usd.map_or_else(|| place.endless(step, None), Amount::AtMost),
            );
        }
        let pauses =
            (1..effect.retry.attempts).map(|failures| effect.retry.delay_after(failures)).sum();
        attempt
            .times(&Amount::AtMost(effect.retry.attempts.into()))
            .then(&once)
            .then(&Worst::of(Measure::Work, seconds(pauses)))
    }

    /// An agent may call each as often as it likes, and several at once.
    fn tools(
        &mut self,
        step: &'a Step,
        effect: &'a Effect,
        task: &'a AgentTask,
        place: Place<'a>,
    ) -> Worst<'a> {
        let has_shell = self.project.sandbox_of(place.plan, effect).is_some()
            && task.own_tools().into_iter().any(|tool| Grant::new(tool).tool == "Bash");
        let names = task
            .tools
            .iter()
            .map(|tool| tool.name.as_str())
            .chain(has_shell.then_some(builtin::HOST_RUN));
        let (project, mut all) = (self.project, Worst::default());
        for capability in names.filter_map(|name| project.capabilities.get(name)) {
            let limit = place.plan.limits.calls.iter().find(|(name, _)| {
                name.name == capability.name && !place.plan.is_finally(&place.activity.name)
            });
            let count = limit.map_or_else(
                || place.endless(step, Some("limits.calls")),
                |(_, most)| Amount::AtMost(*most as f64),
            );
            let once = self
                .call(
                    step,
                    capability,
                    Place { is_concurrent: true, ..place },
                    Some(task.agent_name()),
                )
                .unwrap_or_default();
            // The step's own `timeout` covers the time that they work.
            all = all.beside(&once.scaled(|measure| {
                if measure == Measure::Work { Amount::AtMost(0.0) } else { count.clone() }
            }));
        }
        all
    }

    /// `None` where the policy denies every such call.
    fn call(
        &mut self,
        step: &'a Step,
        capability: &'a Capability,
        place: Place<'a>,
        agent: Option<&'a str>,
    ) -> Option<Worst<'a>> {
        let outlooks = [false, self.has_untrusted_text].map(|is_untrusted| {
            let occasion = troth_gate::Occasion {
                workflow: &place.plan.name,
                activity: &place.activity.name,
                agent,
                is_untrusted,
            };
            self.reach.outlook(&self.forecast, capability, occasion)
        });
        if !self.reach.note_call(step, capability, &self.forecast, outlooks) {
            return None;
        }
        let mut worst = Worst::of(Measure::Calls(&capability.name), Amount::AtMost(1.0));
        for child in self.project.workflows_behind(capability) {
            let below = self.plan(child, agent, true);
            let alive = below
                .called()
                .into_iter()
                .filter(|_| place.is_concurrent)
                .map(|name| Worst::of(Measure::Overlap(name), Amount::AtMost(1.0)));
            worst = worst.then(&alive.fold(below, |below, alive| below.beside(&alive)));
        }
        Some(worst)
    }
}

fn waited(step: &Step, wait: &Wait, place: Place<'_>) -> Amount {
    let written = wait.subject().constant();
    let time = match wait {
        Wait::For(_) => {
            written.and_then(|time| duration::parse(&value::text(&time)).ok()).ok_or("wait")
        }
        Wait::Until(_) => Err("wait"),
        Wait::Signal { timeout, .. } => timeout.ok_or("timeout"),
    };
    time.map_or_else(|key| place.endless(step, Some(key)), seconds)
}
