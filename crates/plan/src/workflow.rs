//! The plan: one workflow, whichever format it was written in.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use indexmap::IndexMap;

use crate::{
    Block, Declaration, Declarations, Effect, Expr, Map, Named, Project, Rule, Sources, Span, Step,
    Trigger, all_steps, limits,
};

/// A workflow, with everything that a run of it pins.
#[derive(Clone, Debug)]
pub struct Definition {
    pub plan: Arc<Plan>,
    pub project: Arc<Project>,
    pub sources: Sources,
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub name: String,
    pub span: Span,
    pub description: Option<String>,
    /// What the workflow itself owns.
    pub inputs: Declarations,
    pub outputs: Vec<Named>,
    pub start: Option<Named>,
    pub activities: IndexMap<String, Activity>,
    pub finally: Option<Named>,
    /// Set where each run works in a git worktree of its own.
    pub workspace: Option<Workspace>,
    /// For its `agent` and `run` steps.
    pub sandbox: Option<Named>,
    pub limits: Limits,
    pub schedule: Option<Schedule>,
    pub triggers: Vec<Trigger>,
    /// How many of its runs may work at once.
    pub concurrency: Option<usize>,
    /// Which workers its runs go to, where there are workers.
    pub queue: Option<String>,
    /// Set when an agent runs the steps and chooses the routes.
    pub delegation: Option<Delegation>,
    /// Something did not load, so rules about what is absent would only echo that fault.
    pub is_partial: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Workspace {
    /// Both are evaluated on the run's inputs.
    pub base: Option<Expr>,
    pub branch: Option<Expr>,
    /// Paths from the working directory, of files that git would not bring.
    pub copy: Vec<String>,
    pub setup: Vec<Vec<String>>,
}

/// What surrounds activities that an agent runs whole.
///
/// An agent copes with a missing value, may write what the workflow owns, and may take any edge.
#[derive(Clone, Debug, Default)]
pub struct Delegation {
    /// Names that are always supplied from outside.
    pub ambient: BTreeSet<String>,
    /// Names that the orchestrating agent reads.
    pub consumed: BTreeSet<String>,
}

impl Delegation {
    /// The move that ends a run.
    pub const TERMINAL: &str = "__terminal__";
    /// Entering an activity of this name ends a run too, unless it has questions or routes.
    pub const LAST_ACTIVITY: &str = "complete";

    /// A checkpoint's id, without the `#instance` that tells a loop's rounds apart.
    pub fn base_id(checkpoint: &str) -> &str {
        checkpoint.split_once('#').map_or(checkpoint, |(base, _)| base)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Activity {
    pub name: String,
    pub span: Span,
    pub description: Option<String>,
    pub contract: Contract,
    pub steps: Block,
    /// The first match wins. With none, the run completes.
    pub routes: Vec<Route>,
    /// Conditions that the agent tests when it routes, but that lead to no other activity.
    pub idle_tests: Vec<Expr>,
    /// Values that the activity's prose mentions outside any step.
    pub mentions: Vec<Expr>,
    pub allow: Vec<Rule>,
    /// Written in another workflow, and only run in this one.
    pub is_borrowed: bool,
    /// Something in it did not load, and has been reported.
    pub is_partial: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Contract {
    /// The map that holds it, or would.
    pub home: Span,
    pub reads: IndexMap<String, Span>,
    pub writes: Declarations,
    /// Nobody wrote it down; it is what the steps were seen to use.
    pub is_inferred: bool,
}

impl Contract {
    pub fn covers(&self, name: &str) -> bool {
        self.reads.contains_key(name) || self.writes.contains_key(name)
    }
}

#[derive(Clone, Debug)]
pub struct Route {
    pub span: Span,
    pub when: Option<Expr>,
    pub to: Target,
}

#[derive(Clone, Debug)]
pub enum Target {
    Activity(Named),
    End,
    Fail(Option<Expr>),
}

impl Target {
    pub const END: &str = "end";
    pub const FAIL: &str = "fail";

    pub fn name(&self) -> &str {
        match self {
            Self::Activity(activity) => &activity.name,
            Self::End => Self::END,
            Self::Fail(_) => Self::FAIL,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Limits {
    pub steps: u64,
    pub cost_usd: Option<f64>,
    pub tokens: Option<u64>,
    /// Waits do not count.
    pub duration: Option<Duration>,
    /// For how long in all the run may wait out trouble with its agents' providers.
    pub wait: Option<Duration>,
    pub calls: Vec<(Named, u64)>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            steps: limits::DEFAULT_RUN_STEPS,
            cost_usd: None,
            tokens: None,
            duration: None,
            wait: None,
            calls: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Schedule {
    pub cron: String,
    pub timezone: String,
    pub inputs: Map,
    pub overlap: Overlap,
    pub catches_up: bool,
}

/// What a slot does while an earlier run of its workflow has not ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Overlap {
    #[default]
    Skip,
    Queue,
    Allow,
}

impl Plan {
    /// Every declaration, with the activity that makes it. The workflow's own come first.
    pub fn declarations(&self) -> impl Iterator<Item = (&String, &Declaration, Option<&Activity>)> {
        let written = self.activities.values().flat_map(|activity| {
            activity.contract.writes.iter().map(move |(name, each)| (name, each, Some(activity)))
        });
        self.inputs.iter().map(|(name, each)| (name, each, None)).chain(written)
    }

    /// The one namespace of a run. The first declaration of a name stands.
    pub fn variables(&self) -> IndexMap<&str, &Declaration> {
        let mut variables = IndexMap::new();
        for (name, declaration, _) in self.declarations() {
            variables.entry(name.as_str()).or_insert(declaration);
        }
        variables
    }

    pub fn steps(&self) -> impl Iterator<Item = (&Activity, &Step)> {
        self.activities
            .values()
            .flat_map(|activity| all_steps(&activity.steps).map(move |step| (activity, step)))
    }

    pub fn effects(&self) -> impl Iterator<Item = &Effect> {
        self.steps().filter_map(|(_, step)| step.effect())
    }

    pub fn has_agents(&self) -> bool {
        self.effects().any(|effect| effect.agent().is_some())
    }

    /// Where the agent of a delegated run may go from an activity, or from nowhere.
    pub fn moves_from(&self, from: Option<&Activity>) -> BTreeSet<&str> {
        let known = |name: &str| self.activities.get_key_value(name).map(|(name, _)| name.as_str());
        let Some(from) = from else {
            // An activity that nothing leads to is a sub-agent's way in.
            let led_to: BTreeSet<_> = self
                .activities
                .values()
                .flat_map(Activity::successors)
                .map(|to| to.name.as_str())
                .collect();
            let is_entry = |name: &&str| {
                self.start
                    .as_ref()
                    .is_none_or(|start| start.name == *name || !led_to.contains(name))
            };
            return self.activities.keys().map(String::as_str).filter(is_entry).collect();
        };
        let may_end = from.routes.is_empty()
            || from.routes.iter().any(|route| matches!(route.to, Target::End))
            || all_steps(&from.steps).flat_map(Step::exits).any(|to| to.name == Target::END);
        from.successors()
            .filter_map(|to| known(&to.name))
            .chain(may_end.then_some(Delegation::TERMINAL))
            .collect()
    }

    pub fn is_finally(&self, activity: &str) -> bool {
        self.finally.as_ref().is_some_and(|finally| finally.name == activity)
    }
}

impl Activity {
    pub fn step(&self, id: &str) -> Option<&Step> {
        all_steps(&self.steps).find(|step| step.id == id)
    }

    /// The first ungated, blocking question that lies before the way out to `to` and has no answer.
    /// Each of `answers` is a checkpoint's id, and where its answer leads.
    pub fn unanswered(&self, answers: &[(&str, Option<&str>)], to: &str) -> Option<&Step> {
        fn given<'a>(
            answers: &'a [(&str, Option<&'a str>)],
            step: &'a Step,
        ) -> impl Iterator<Item = Option<&'a str>> {
            answers
                .iter()
                .filter(|(id, _)| Delegation::base_id(id) == Delegation::base_id(&step.id))
                .map(|(_, leads)| *leads)
        }
        let leaves = |step: &Step| {
            all_steps(std::slice::from_ref(step))
                .any(|inner| given(answers, inner).any(|leads| leads == Some(to)))
        };
        let blocks = |step: &&Step| {
            step.when.is_none()
                && matches!(&step.kind, crate::StepKind::Ask(ask) if ask.is_blocking)
        };
        self.steps
            .iter()
            .take_while(|step| !leaves(step))
            .filter(blocks)
            .find(|step| given(answers, step).next().is_none())
    }

    /// Every name that a route or a step can leave for, apart from `end` and `fail`.
    pub fn successors(&self) -> impl Iterator<Item = &Named> {
        let routed = self.routes.iter().filter_map(|route| match &route.to {
            Target::Activity(activity) => Some(activity),
            _ => None,
        });
        let exits = all_steps(&self.steps).flat_map(Step::exits);
        routed.chain(exits.filter(|to| ![Target::END, Target::FAIL].contains(&to.name.as_str())))
    }
}

impl Definition {
    /// This workflow and those that it can call, directly or not.
    pub fn reachable_plans(&self) -> Vec<&Arc<Plan>> {
        self.project.reachable_from(vec![&self.plan])
    }
}
