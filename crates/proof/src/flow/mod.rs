//! The rules `untrusted-flow` and `stale-fact`. Marks are carried forward along every path, until none is new.

mod child;
mod control;
mod facts;
mod sinks;
mod state;
mod text;
mod trail;

use std::collections::{BTreeMap, HashMap, HashSet};

use troth_gate::{Forecast, Policy};
use troth_plan::{
    Activity, Declaration, Definition, Finding, ForEach, Plan, Project, Rule, Span, Step, StepKind,
    Type, Value, expr::Entry, trust::RESULT,
};

use self::{
    child::{Entrance, Summary},
    state::{Cell, Mark, Quality, Slot, State},
    trail::{Hop, Trail, Trails},
};

pub fn findings(definition: &Definition, policy: &Policy) -> Vec<Finding> {
    let follows_facts = definition.requires_facts();
    if !follows_facts && !definition.has_untrusted_text() {
        return Vec::new();
    }
    Shared::new(definition, policy, follows_facts).findings(definition, |walk| {
        let given = walk.facts_from_a_parent();
        walk.run(given)
    })
}

/// What a retry takes over that holds untrusted text, and where it goes on.
pub struct Inherited<'a> {
    pub activity: &'a str,
    /// How many of the activity's steps are over.
    pub position: usize,
    pub names: Vec<&'a str>,
    pub workspace: bool,
    /// Each is an agent and a conversation.
    pub conversations: Vec<(&'a str, &'a str)>,
}

/// The workflow may have been edited, so that its own check knows nothing of that text.
pub fn findings_of_retry<'a>(
    definition: &'a Definition,
    policy: &Policy,
    inherited: &Inherited<'a>,
) -> Vec<Finding> {
    Shared::new(definition, policy, false).findings(definition, |walk| walk.run_from(inherited))
}

/// By the walks of a workflow and of its children.
struct Shared<'a> {
    project: &'a Project,
    forecast: Forecast,
    follows_facts: bool,
    trails: Trails<'a>,
    summaries: HashMap<Entrance<'a>, Summary<'a>>,
    /// By workflow: a step of it whose agent may edit its caller's files.
    editors: HashMap<Span, Option<&'a Step>>,
}

impl<'a> Shared<'a> {
    fn new(definition: &'a Definition, policy: &Policy, follows_facts: bool) -> Self {
        let (trails, summaries, editors) = Default::default();
        Self {
            project: &definition.project,
            forecast: policy.forecast(),
            follows_facts,
            trails,
            summaries,
            editors,
        }
    }

    fn findings(
        mut self,
        definition: &'a Definition,
        run: impl FnOnce(&mut Walk<'a, '_>) -> Summary<'a>,
    ) -> Vec<Finding> {
        let breaches = run(&mut Walk::new(&mut self, &definition.plan, None)).breaches;
        breaches.into_values().map(|breach| breach.into_finding(&self.trails)).collect()
    }
}

/// Over one workflow.
struct Walk<'a, 's> {
    shared: &'s mut Shared<'a>,
    project: &'a Project,
    plan: &'a Plan,
    /// The agent in whose name it runs.
    caller: Option<&'a str>,
    variables: HashMap<&'a str, &'a Declaration>,
    fact_variables: HashSet<&'a str>,
    /// What is set by a question at which a person may vouch.
    answers: HashSet<&'a str>,

    activity: Option<&'a Activity>,
    loops: Vec<&'a ForEach>,
    /// Of the step in hand.
    result: Type,
    /// What `on_error.to` has taken out of the activity in hand.
    exits: Vec<(&'a str, State<'a>)>,
    /// All that has reached the head of each loop or branch. Without it, each level of nesting would double the work.
    heads: HashMap<(*const Step, usize), State<'a>>,
    /// Every mark that has been made. A run may end at any step.
    ever: State<'a>,
    breaches: Breaches,
}

/// One for each place.
type Breaches = BTreeMap<(Span, Option<String>, String), Breach>;

#[derive(Clone)]
struct Breach {
    finding: Finding,
    trail: Trail,
}

impl Breach {
    fn into_finding(self, trails: &Trails<'_>) -> Finding {
        const MOST_HOPS: usize = 40;
        let (mut hops, mut finding) = (trails.hops(self.trail).0, self.finding);
        finding.path = hops
            .iter()
            .filter_map(|hop| hop.activity)
            .chain(finding.activity.as_deref())
            .map(str::to_owned)
            .collect();
        finding.path.dedup();
        if hops.len() > MOST_HOPS {
            hops.drain(MOST_HOPS / 2..hops.len() - MOST_HOPS / 2);
            hops.iter_mut()
                .skip(MOST_HOPS / 2)
                .take(1)
                .for_each(|hop| hop.name.insert_str(0, "… → "));
        }
        if finding.rule == Rule::UntrustedFlow {
            let mut names: Vec<_> = hops.iter().map(|hop| hop.name.as_str()).collect();
            names.dedup();
            finding.message += &format!(", by way of {}", names.join(" → "));
        }
        (1..).zip(hops).fold(finding, |finding, (number, hop)| {
            finding.related(hop.span, format!("{number}. {}", hop.label))
        })
    }
}

impl<'a, 's> Walk<'a, 's> {
    fn new(shared: &'s mut Shared<'a>, plan: &'a Plan, caller: Option<&'a str>) -> Self {
        let vouches = |step: &&Step| matches!(&step.kind, StepKind::Ask(ask) if ask.options.iter().any(|option| !option.vouch.is_empty()));
        let answers = plan
            .steps()
            .map(|(_, step)| step)
            .filter(vouches)
            .flat_map(Step::assignments)
            .map(|entry| entry.name.as_str());
        Self {
            project: shared.project,
            plan,
            caller,
            variables: plan.variables().into_iter().collect(),
            fact_variables: if shared.follows_facts {
                plan.fact_variables()
            } else {
                HashSet::new()
            },
            answers: answers.collect(),
            shared,
            activity: None,
            loops: Vec::new(),
            result: Type::Any,
            exits: Vec::new(),
            heads: HashMap::new(),
            ever: State::default(),
            breaches: Breaches::new(),
        }
    }

    fn hop(&self, span: Span, name: impl Into<String>, label: impl Into<String>) -> Hop<'a> {
        Hop {
            span,
            activity: self.activity.map(|each| each.name.as_str()),
            name: name.into(),
            label: label.into(),
        }
    }

    fn begin(&mut self, span: Span, name: impl Into<String>, label: impl Into<String>) -> Mark {
        let hop = self.hop(span, name, label);
        self.shared.trails.begin(hop)
    }

    fn extend(
        &mut self,
        mark: Mark,
        span: Span,
        name: impl Into<String>,
        label: impl Into<String>,
    ) -> Mark {
        let hop = self.hop(span, name, label);
        self.shared.trails.extend(mark, hop)
    }

    fn mark(&mut self, state: &mut State<'a>, cell: Cell<'a>, mark: &Mark) {
        state.add(cell, mark);
        if matches!(cell, Cell::Value(_, Slot::Name(name)) if self.variables.contains_key(name))
            || cell.is_shared()
        {
            self.ever.add(cell, &Mark::always(mark.trail));
        }
    }

    fn mark_name(
        &mut self,
        state: &mut State<'a>,
        quality: Quality,
        name: &'a str,
        mark: Option<Mark>,
    ) {
        mark.iter().for_each(|mark| self.mark(state, Cell::Value(quality, Slot::Name(name)), mark));
    }

    fn breach(&mut self, finding: Finding, mark: &Mark) {
        let activity = self.activity.map(|each| each.name.clone());
        let key = (finding.span, activity.clone(), finding.message.clone());
        let finding = Finding { workflow: Some(self.plan.name.clone()), activity, ..finding };
        self.breaches.entry(key).or_insert(Breach { finding, trail: mark.trail });
    }

    /// The entries of a `set` are evaluated together. `option` is the answer, where they follow one.
    fn assign(&mut self, state: &mut State<'a>, entries: &'a [Entry], option: Option<&str>) {
        let values: Vec<_> = entries
            .iter()
            .map(|entry| (entry, self.text_in(state, &entry.value), self.fact_in(state, entry)))
            .collect();
        for (entry, text, fact) in values {
            self.write(state, &entry.name, entry.span, text, fact);
        }
        for entry in entries {
            self.note_value(state, &entry.name, answer_in(entry, option).as_ref());
        }
    }

    fn write(
        &mut self,
        state: &mut State<'a>,
        name: &'a str,
        span: Span,
        text: Option<Mark>,
        fact: facts::Standing,
    ) {
        state.clear(name);
        self.write_text(state, name, span, text);
        self.write_fact(state, name, span, fact);
    }

    fn note_value(&self, state: &mut State<'a>, name: &str, value: Option<&Value>) {
        if self.answers.contains(name) {
            state.learn(name, value);
        }
        self.note_required(state, name);
    }
}

/// Its value, where that follows from the option alone.
fn answer_in(entry: &Entry, option: Option<&str>) -> Option<Value> {
    let is_settled = entry
        .value
        .paths()
        .iter()
        .all(|path| option.is_some() && (path.root, path.field) == (RESULT, Some("option")));
    let scope = troth_plan::value::into_map(serde_json::json!({ RESULT: { "option": option } }));
    is_settled.then(|| entry.value.eval(&scope).ok().map(|value| value.into_owned()))?
}
