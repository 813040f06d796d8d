//! Which calls held a stranger's text, worked out again from the definition and the order of events.

use std::collections::{HashMap, HashSet};

use troth_machine::{Call, Event, Provenance, Recovery, Site, Start, Trace};
use troth_plan::{
    Activity, Definition, Effect, EffectKind, Expr, ForEach, Map, QuestionId, RunId, Step,
    StepKind, Type, builtin,
    expr::Entry,
    trust::{ERROR, Path, RESULT, Reach, Typing},
};

use super::RunEvidence;
use crate::{Kind, Report, Violation};

/// A round of a loop, by the loop's id and the indices that lead to it. The run itself has neither.
type Round<'a> = (&'a str, Vec<u64>);

/// What passes between a parent and a child: the values that hold text, and whether the files do.
#[derive(Clone, Default, PartialEq)]
struct Handed<'a> {
    names: HashSet<&'a str>,
    workspace: bool,
    host: bool,
}

/// By activity, and then by step.
type Places<'a> = HashMap<&'a String, HashMap<&'a String, Place<'a>>>;

struct Place<'a> {
    activity: &'a Activity,
    step: &'a Step,
    /// The `for_each` steps around it, outermost first, each with how many indices name one of its rounds.
    loops: Vec<(&'a Step, &'a ForEach, usize)>,
    depth: usize,
}

struct Text<'a> {
    definition: &'a Definition,
    places: &'a Places<'a>,
    types: HashMap<&'a str, (Type, bool)>,
    values: HashMap<(Round<'a>, &'a str), bool>,
    /// What each open loop has collected.
    collected: HashSet<(Site, &'a str)>,
    /// Agents' steps and contexts.
    readers: HashSet<Site>,
    conversations: HashSet<String>,
    workspace: bool,
    host: bool,
    chosen: HashMap<QuestionId, (Site, String)>,
}

/// A call that was put to the policy as clean, and was not, is a violation. So is a record that tells another run so.
pub(super) fn check(runs: &[RunEvidence<'_>], report: &mut Report) {
    let claims = |run: &RunEvidence<'_>| {
        run.outline.start().is_some_and(|start| start.provenance != Provenance::default())
    };
    if !runs.iter().any(|run| {
        claims(run) || run.definition.as_ref().is_some_and(Definition::has_untrusted_text)
    }) {
        return;
    }
    for run in runs {
        let Some((definition, start)) = run.definition.as_ref().zip(run.outline.start()) else {
            continue;
        };
        let places = places(definition);
        let mut text = Text::new(definition, &places, start);
        let mut violate = |index, action: &str, detail: String| {
            let (action, entity_type) = (action.to_owned(), definition.plan.name.clone());
            report.violations.push(Violation {
                index,
                kind: Kind::UnmarkedText,
                action,
                entity_type,
                detail,
                run: Some(run.id.clone()),
                transcript: None,
            });
        };
        let find = |id: &RunId| runs.iter().find(|run| run.id == *id);
        let mut untrusted = 0;
        for (index, record) in (0..).zip(run.records.read()) {
            if let Some((site, call)) = call_in(&record.event) {
                let holds = text.holds(site);
                untrusted += u64::from(holds);
                if holds && !call.untrusted {
                    violate(
                        index,
                        &call.capability,
                        format!(
                            "the call at `{}` held untrusted text, and the policy was not told",
                            site.label()
                        ),
                    );
                }
                let child = call
                    .child
                    .as_ref()
                    .filter(|_| !call.continues)
                    .and_then(find)
                    .and_then(|child| child.outline.start());
                if child.is_some_and(|child| {
                    child.retry.is_none()
                        && !text.for_child(site, call).is_within(&child.provenance)
                }) {
                    violate(
                        index,
                        &call.capability,
                        format!(
                            "the child run of `{}` was not told of its untrusted text",
                            site.label()
                        ),
                    );
                }
            }
            text.follow(&record.event);
        }
        if let Some(told) =
            told_to_parent(run, start, runs).filter(|told| !text.for_parent(run).is_within(told))
        {
            let known = troth_plan::suggest::list(told.variables.keys());
            violate(
                0,
                "",
                format!(
                    "it left more untrusted text than its parent was told of, which was in {known}"
                ),
            );
        }
        *report.counters.entry("untrusted_calls").or_default() += untrusted;
    }
}

fn call_in(event: &Event) -> Option<(&Site, &Call)> {
    match event {
        Event::CallStarted { site, call } | Event::CallDenied { site, call, .. } => {
            Some((site, call))
        }
        _ => None,
    }
}

fn told_to_parent<'a>(
    run: &RunEvidence<'_>,
    start: &Start,
    runs: &'a [RunEvidence<'a>],
) -> Option<&'a Provenance> {
    let troth_machine::Caller::Parent { run: parent, .. } = &start.caller else { return None };
    let outline = &runs.iter().find(|each| each.id == *parent)?.outline;
    let is_ours = |trace: &&Trace| {
        outline
            .at(trace.call)
            .and_then(call_in)
            .is_some_and(|(_, call)| call.child.as_ref() == Some(&run.id))
    };
    let has_ended = matches!(
        run.outline.last()?,
        Event::RunFinished { status: troth_machine::Status::Completed, .. }
    );
    outline
        .events()
        .filter(|_| has_ended)
        .filter_map(|(_, event)| event.trace())
        .rfind(is_ours)?
        .provenance
        .as_ref()
}

fn places(definition: &Definition) -> Places<'_> {
    let mut pending: Vec<_> = definition
        .plan
        .activities
        .values()
        .map(|each| (each, &each.steps, Vec::new(), 0))
        .collect();
    let mut places = Places::new();
    while let Some((activity, block, loops, depth)) = pending.pop() {
        for step in block.iter() {
            let (mut inner, deeper) =
                (loops.clone(), depth + usize::from(!matches!(step.kind, StepKind::Parallel(_))));
            if let StepKind::ForEach(each) = &step.kind {
                inner.push((step, &**each, deeper));
            }
            pending
                .extend(step.blocks().iter().map(|block| (activity, block, inner.clone(), deeper)));
            places
                .entry(&activity.name)
                .or_default()
                .insert(&step.id, Place { activity, step, loops: loops.clone(), depth });
        }
    }
    places
}

impl Handed<'_> {
    fn is_within(&self, told: &Provenance) -> bool {
        self.names.iter().all(|name| told.variables.get(*name).is_some_and(|label| label.untrusted))
            && (told.workspace || !self.workspace)
            && (told.host || !self.host)
    }
}

/// Where a step stands, and what its `result` or its `error` holds.
#[derive(Clone, Copy)]
struct At<'a, 'l> {
    place: &'a Place<'a>,
    iteration: &'l [u64],
    local: &'l dyn Fn(Option<&str>) -> bool,
}

impl<'a> Text<'a> {
    /// What a retry or a child says that it began with is taken as given.
    fn new(definition: &'a Definition, places: &'a Places<'a>, start: &'a Start) -> Self {
        let (plan, given) = (&definition.plan, &start.provenance);
        let told = given
            .variables
            .iter()
            .filter(|(_, label)| label.untrusted)
            .map(|(name, _)| name.as_str());
        let names: HashSet<_> = plan
            .untrusted_inputs()
            .into_iter()
            .filter(|_| start.retry.is_none())
            .chain(told)
            .collect();
        Self {
            definition,
            places,
            types: plan
                .variables()
                .into_iter()
                .map(|(name, each)| (name, (each.ty.clone(), each.is_untrusted)))
                .collect(),
            workspace: given.workspace
                || plan.text_in_base().iter().any(|path| names.contains(path.root)),
            values: names.into_iter().map(|name| ((Round::default(), name), true)).collect(),
            collected: HashSet::new(),
            readers: HashSet::new(),
            conversations: given.conversations.iter().cloned().collect(),
            host: given.host,
            chosen: HashMap::new(),
        }
    }

    fn at<'l>(&self, site: &'l Site) -> Option<At<'a, 'l>> {
        let place = self.places.get(&site.activity)?.get(&site.step)?;
        (site.iteration.len() == place.depth).then_some(At {
            place,
            iteration: &site.iteration,
            local: &|_| false,
        })
    }

    fn rounds(at: At<'a, '_>) -> impl Iterator<Item = (Round<'a>, &'a ForEach)> {
        let At { place, iteration, .. } = at;
        place.loops.iter().rev().map(move |(step, each, depth)| {
            ((step.id.as_str(), iteration.get(..*depth).unwrap_or_default().to_vec()), *each)
        })
    }

    fn has(&self, at: At<'a, '_>, path: Path<'a>) -> bool {
        if [RESULT, ERROR].contains(&path.root) {
            return (at.local)(path.field);
        }
        for (round, each) in Self::rounds(at) {
            if let Some(own) = self.values.get(&(round.clone(), path.root)) {
                return *own;
            }
            if each.item.as_ref().is_some_and(|item| item.name == path.root) {
                let outer = round.1.split_last().map_or(&[][..], |(_, outer)| outer);
                return self.values.get(&((round.0, outer.to_vec()), path.root)) == Some(&true);
            }
        }
        self.values.get(&(Round::default(), path.root)) == Some(&true)
    }

    fn is_in(&self, at: At<'a, '_>, value: &'a Expr) -> bool {
        let loops: Vec<_> = at.place.loops.iter().map(|(_, each, _)| *each).collect();
        let variable = |name: &str| Some(self.types.get(name)?.0.clone());
        let typing = Typing {
            variable: &variable,
            loops: &loops,
            result: at.place.step.result_type(&self.definition.project),
        };
        typing.text_in(value).into_iter().any(|path| self.has(at, path))
    }

    fn put(&mut self, at: At<'a, '_>, name: &'a str, holds: bool) {
        let owns = |(_, each): &(_, &ForEach)| {
            each.concurrency.is_some() || each.item.as_ref().is_some_and(|item| item.name == name)
        };
        self.values.insert(
            (Self::rounds(at).find(owns).map(|(round, _)| round).unwrap_or_default(), name),
            holds,
        );
    }

    fn write(&mut self, at: At<'a, '_>, values: Vec<(&'a str, bool)>) {
        for (name, holds) in values {
            let holds = self
                .types
                .get(name)
                .is_some_and(|(ty, is_marked)| ty.holds_text() && (holds || *is_marked));
            self.put(at, name, holds);
        }
    }

    fn assign(&mut self, at: At<'a, '_>, entries: &'a [Entry], writes: &Map) {
        let written = entries.iter().filter(|entry| writes.contains_key(&entry.name));
        self.write(
            at,
            written.map(|entry| (entry.name.as_str(), self.is_in(at, &entry.value))).collect(),
        );
    }

    fn takes_text(&self, capability: &str, name: &str) -> bool {
        let declared = self
            .definition
            .project
            .capabilities
            .get(capability)
            .and_then(|each| each.args.as_ref()?.get(name));
        declared.is_none_or(|each| each.ty.holds_text())
    }

    fn arguments(&self, at: At<'a, '_>, effect: &'a Effect) -> HashSet<&'a str> {
        let texts = effect.args.iter().filter(|each| {
            self.takes_text(&effect.capability.name, &each.name) && self.is_in(at, &each.value)
        });
        texts.map(|each| each.name.as_str()).collect()
    }

    fn holds(&self, site: &Site) -> bool {
        let Some((at, effect)) = self.at(site).and_then(|at| Some((at, at.place.step.effect()?)))
        else {
            return false;
        };
        let contract = &at.place.activity.contract;
        let has_seen = effect.agent().is_some_and(|task| {
            self.readers.contains(site)
                || task
                    .shared_context()
                    .is_some_and(|context| self.conversations.contains(&context))
                || contract
                    .reads
                    .keys()
                    .chain(contract.writes.keys())
                    .any(|name| self.has(at, Path::whole(name)))
        });
        has_seen
            || (self.workspace && !matches!(effect.kind, EffectKind::Call))
            || !self.arguments(at, effect).is_empty()
    }

    fn gives(&self, site: &Site, effect: &Effect) -> bool {
        let project = &self.definition.project;
        self.holds(site)
            || project.capabilities.get(&effect.capability.name).is_some_and(|capability| {
                let looks = capability.conduct().reads_files
                    || project.workflows_behind(capability).next().is_some();
                project.has_source_behind(capability) || (looks && self.workspace)
            })
    }

    fn for_child<'c>(&'c self, site: &Site, call: &'c Call) -> Handed<'c> {
        let names = match self.at(site).and_then(|at| Some((at, at.place.step.effect()?))) {
            Some((at, effect)) if call.agent.is_none() => self.arguments(at, effect),
            _ => call
                .args
                .keys()
                .map(String::as_str)
                .filter(|name| self.holds(site) && self.takes_text(&call.capability, name))
                .collect(),
        };
        Handed { names, workspace: self.workspace, host: false }
    }

    fn for_parent(&self, run: &'a RunEvidence<'a>) -> Handed<'a> {
        let outputs = run.outline.last().and_then(|last| {
            if let Event::RunFinished { outputs, .. } = last { Some(outputs) } else { None }
        });
        let names = outputs.into_iter().flat_map(Map::keys).map(String::as_str);
        Handed {
            names: names
                .filter(|name| self.values.get(&(Round::default(), name)) == Some(&true))
                .collect(),
            workspace: self.workspace && self.definition.plan.workspace.is_none(),
            host: self.host,
        }
    }

    fn follow(&mut self, event: &Event) -> Option<()> {
        match event {
            Event::QuestionAsked(question) => {
                _ = self.chosen.insert(question.id.clone(), (question.site.clone(), String::new()))
            }
            Event::QuestionAnswered(answer) => {
                self.chosen.get_mut(&answer.question)?.1 = answer.option.clone()
            }
            Event::ActivityEntered { .. } => {
                self.values.retain(|(round, _), _| *round == Round::default())
            }
            _ => {}
        }
        let (site, project) = (event.site()?, &self.definition.project);
        let at = self.at(site)?;
        if let Some(child) = event.trace().and_then(|trace| trace.provenance.as_ref()) {
            (self.workspace, self.host) =
                (self.workspace || child.workspace, self.host || child.host);
        }
        match (event, &at.place.step.kind) {
            (Event::CallStarted { call, .. }, StepKind::Effect(effect)) => {
                let capability =
                    project.capabilities.get(&call.capability).filter(|_| call.inner.is_none());
                if capability.is_some_and(|each| {
                    each.conduct().writes != Reach::Nothing
                        && (each.is_untrusted || self.holds(site))
                }) {
                    (self.workspace, self.host) = (true, true);
                }
                self.readers.extend(
                    capability
                        .filter(|each| call.agent.is_some() && project.has_source_behind(each))
                        .map(|_| site.clone()),
                );
                self.spread(site, effect);
            }
            (_, StepKind::Effect(effect)) if event.trace().is_some() => self.spread(site, effect),
            _ => {}
        }
        match (event, &at.place.step.kind) {
            (Event::StepOpened { .. }, StepKind::ForEach(each)) => {
                self.values.insert(
                    ((&at.place.step.id, site.iteration.clone()), &each.item.as_ref()?.name),
                    self.is_in(at, &each.over),
                );
            }
            (Event::BodyFinished { index, .. }, StepKind::ForEach(each)) => {
                self.collect(site, at, each, *index)
            }
            (Event::StepFinished { writes, trace, .. }, _) => {
                self.finish(site, at, writes, trace.as_deref())
            }
            (
                Event::StepFailed { then: Recovery::Handled { writes, .. }, .. },
                StepKind::Effect(effect),
            ) => {
                let step = at.place.step;
                let is_quoted = step.quoted_in_errors().any(|path| self.has(at, path))
                    || (self.workspace && !step.requires.is_empty());
                let holds = is_quoted || self.gives(site, effect);
                self.assign(At { local: &|_| holds, ..at }, &effect.on_error.as_ref()?.set, writes);
            }
            _ => {}
        }
        Some(())
    }

    fn spread(&mut self, site: &Site, effect: &Effect) {
        if !matches!(effect.kind, EffectKind::Call) && self.holds(site) {
            self.conversations.extend(effect.agent().and_then(|task| task.shared_context()));
            let reach = self.definition.project.reach_of(&self.definition.plan, effect);
            (self.workspace, self.host) =
                (self.workspace || reach != Reach::Nothing, self.host || reach == Reach::Anywhere);
        }
    }

    fn collect(&mut self, site: &Site, at: At<'a, '_>, each: &'a ForEach, index: u64) {
        let is_round = |(step, indices): &Round<'_>| {
            *step == site.step && indices.split_last() == Some((&index, &site.iteration[..]))
        };
        let own: HashMap<_, _> = self
            .values
            .extract_if(|(round, _), _| is_round(round))
            .map(|((_, name), holds)| (name, holds))
            .collect();
        let loops: Vec<_> = at.place.loops.iter().map(|(_, each, _)| *each).chain([each]).collect();
        let variable = |name: &str| Some(self.types.get(name)?.0.clone());
        let typing = Typing { variable: &variable, loops: &loops, result: Type::Any };
        let has = |path: Path<'a>| {
            let element =
                || self.values.get(&((site.step.as_str(), site.iteration.clone()), path.root));
            own.get(path.root).or_else(element).copied().unwrap_or_else(|| self.has(at, path))
        };
        let texts: Vec<_> = each
            .collect
            .iter()
            .filter(|entry| typing.text_in(&entry.value).into_iter().any(has))
            .collect();
        self.collected.extend(texts.into_iter().map(|entry| (site.clone(), entry.name.as_str())));
    }

    fn finish(&mut self, site: &Site, at: At<'a, '_>, writes: &Map, trace: Option<&Trace>) {
        let (mut whole, mut parts) = (false, HashSet::new());
        match &at.place.step.kind {
            StepKind::Effect(effect) => {
                match trace
                    .filter(|trace| trace.driver == "workflow")
                    .and_then(|trace| trace.provenance.as_ref())
                {
                    _ if effect.capability.name == builtin::ECHO => {
                        parts = self.arguments(at, effect)
                    }
                    Some(child) => {
                        whole = self
                            .definition
                            .project
                            .capabilities
                            .get(&effect.capability.name)
                            .is_some_and(|each| each.is_untrusted);
                        parts.extend(
                            child
                                .variables
                                .iter()
                                .filter(|(_, label)| label.untrusted)
                                .map(|(name, _)| name.as_str()),
                        );
                    }
                    None => whole = self.gives(site, effect),
                }
                let returns = effect
                    .agent()
                    .into_iter()
                    .flat_map(|task| &task.returns)
                    .filter(|each| writes.contains_key(&each.name));
                self.write(at, returns.map(|each| (each.name.as_str(), whole)).collect());
            }
            StepKind::Ask(ask) => {
                let chosen = self
                    .chosen
                    .extract_if(|_, (asked, _)| asked == site)
                    .last()
                    .map(|(_, (_, option))| option);
                for option in
                    ask.options.iter().filter(|option| Some(&option.id) == chosen.as_ref())
                {
                    option.vouch.iter().for_each(|vouched| self.put(at, &vouched.name, false));
                    self.assign(at, &option.set, writes);
                }
            }
            StepKind::ForEach(each) => {
                let collected = each.collect.iter().map(|entry| {
                    (entry.name.as_str(), self.collected.contains(&(site.clone(), &entry.name)))
                });
                self.write(at, collected.collect());
            }
            StepKind::Wait(wait) => whole = self.workspace || self.is_in(at, wait.subject()),
            _ => {}
        }
        let local = |field: Option<&str>| {
            whole || field.map_or(!parts.is_empty(), |field| parts.contains(field))
        };
        self.assign(At { local: &local, ..at }, &at.place.step.set, writes);
    }
}
