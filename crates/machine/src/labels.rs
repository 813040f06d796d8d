//! What is known of each value's origin at one step.

use std::collections::HashSet;

use troth_plan::{
    Definition, Effect, EffectKind, Expr, ForEach, Step, StepKind, Type,
    trust::{Path, RESULT, Typing},
};

use crate::{Call, Label, Labels, Provenance, Run, Site, Start, strand::Strand};

/// A run that has no untrusted text, and no use for facts, has none and follows nothing.
#[derive(Clone, Debug)]
pub(crate) struct Following {
    pub fact_variables: HashSet<String>,
}

/// A strand at a step.
pub(crate) struct Here<'a> {
    pub run: &'a Run,
    pub strand: &'a Strand,
    pub step: &'a Step,
}

/// The step's `result`, or its `error`.
#[derive(Default)]
pub(crate) struct Local {
    pub whole: Label,
    /// Where its fields differ.
    pub parts: Labels,
}

impl Following {
    pub(crate) fn of(definition: &Definition, start: &Start) -> Option<Self> {
        let is_watched = start.places.is_watched;
        let facts = if is_watched { definition.plan.fact_variables() } else { HashSet::new() };
        (is_watched
            || start.provenance != Provenance::default()
            || start.retry.is_some()
            || definition.has_untrusted_text())
        .then(|| Self { fact_variables: facts.into_iter().map(str::to_owned).collect() })
    }
}

impl Provenance {
    /// What it was given, and what the workflow says of its inputs. A retry keeps what a person has vouched for.
    pub(crate) fn at_start(definition: &Definition, start: &Start) -> Self {
        let (mut known, plan) = (start.provenance.clone(), &definition.plan);
        let is_new = |name: &&str| {
            start.retry.as_ref().is_none_or(|retry| retry.set.iter().any(|set| set == name))
        };
        for name in plan.untrusted_inputs().into_iter().filter(is_new) {
            known.variables.entry(name.to_owned()).or_default().untrusted = true;
        }
        known.workspace |= plan
            .text_in_base()
            .iter()
            .any(|path| known.variables.get(path.root).is_some_and(|label| label.untrusted));
        known
    }
}

impl Run {
    pub(crate) fn here<'a>(&'a self, strand: &'a Strand) -> Option<Here<'a>> {
        self.following.as_ref().and(strand.step()).map(|step| Here { run: self, strand, step })
    }

    /// `context.untrusted`, for any call at this step.
    pub fn is_untrusted(&self, site: &Site) -> bool {
        let here = self.following.as_ref().and_then(|_| self.here(self.strand_at(site)?.1));
        here.is_some_and(|here| here.holds_text())
    }

    /// What the child run of a call begins with.
    pub fn provenance_for_child(&self, site: &Site, call: &Call) -> Provenance {
        let Some(here) = self.strand_at(site).and_then(|(_, strand)| self.here(strand)) else {
            return Provenance::default();
        };
        let variables = match call.agent {
            Some(_) => {
                let texts = call
                    .args
                    .keys()
                    .filter(|name| call.untrusted && here.takes_text(&call.capability, name));
                texts.map(|name| (name.clone(), Label::of_text(true))).collect()
            }
            None => here.arguments(),
        };
        Provenance { variables, workspace: self.provenance.workspace, ..Provenance::default() }
    }

    /// What its parent learns from it.
    pub fn provenance_for_parent(&self) -> Provenance {
        let Provenance { variables, workspace, host, .. } = &self.provenance;
        let outputs = variables.iter().filter(|(name, _)| self.outputs.contains_key(*name));
        Provenance {
            variables: outputs.map(|(name, label)| (name.clone(), label.clone())).collect(),
            workspace: *host || (*workspace && self.definition.plan.workspace.is_none()),
            host: *host,
            ..Provenance::default()
        }
    }

    pub fn has_provenance(&self) -> bool {
        self.following.is_some()
    }

    /// Whether the step at `site` writes what may be a fact, and so needs to know the files.
    pub fn is_witness(&self, site: &Site) -> bool {
        self.strand_at(site)
            .and_then(|(_, strand)| self.here(strand))
            .is_some_and(|here| here.is_witness())
    }
}

impl<'a> Here<'a> {
    /// Its own strand, and those around it.
    fn strands(&self) -> impl Iterator<Item = &'a Strand> + use<'a> {
        let run = self.run;
        std::iter::successors(Some(self.strand), move |strand| run.strands.get(&strand.parent?.0))
    }

    pub(crate) fn variable(&self, name: &str) -> Option<&'a Label> {
        self.strands()
            .find_map(|strand| strand.labels.get(name))
            .or_else(|| self.run.provenance.variables.get(name))
    }

    fn at<'s>(&'s self, path: Path<'s>, local: &'s Local) -> Vec<&'s Label> {
        let parts =
            local.parts.iter().filter(|(name, _)| path.field.is_none_or(|field| field == *name));
        match path.root {
            RESULT | troth_plan::trust::ERROR => {
                parts.map(|(_, label)| label).chain([&local.whole]).collect()
            }
            name => self.variable(name).into_iter().collect(),
        }
    }

    pub(crate) fn is_any_untrusted(
        &self,
        paths: impl IntoIterator<Item = Path<'a>>,
        local: &Local,
    ) -> bool {
        paths.into_iter().any(|path| self.at(path, local).iter().any(|label| label.untrusted))
    }

    pub(crate) fn label(&self, value: &'a Expr, local: &Local) -> Label {
        let as_loop = |strand: &'a Strand| match &strand.step()?.kind {
            StepKind::ForEach(each) => Some(&**each),
            _ => None,
        };
        let mut loops: Vec<&ForEach> = self.strands().skip(1).filter_map(as_loop).collect();
        loops.reverse();
        let (variable, definition) =
            (|name: &str| Some(self.run.declaration(name)?.ty.clone()), &self.run.definition);
        let typing = Typing {
            variable: &variable,
            loops: &loops,
            result: self.step.result_type(&definition.project),
        };
        let mut label = Label::of_text(self.is_any_untrusted(typing.text_in(value), local));
        for paths in definition.plan.grounds_of(value) {
            let of = |path: &Path<'a>| {
                Vec::from_iter(
                    self.at(*path, local).into_iter().flat_map(|label| label.grounds.clone()),
                )
            };
            let each: Vec<_> = paths.iter().map(of).collect();
            for ground in each
                .iter()
                .all(|grounds| !grounds.is_empty())
                .then_some(each)
                .into_iter()
                .flatten()
                .flatten()
            {
                if !label.grounds.contains(&ground) {
                    label.grounds.push(ground);
                }
            }
        }
        label
    }

    /// Those of the step's own call that have anything to say.
    pub(crate) fn arguments(&self) -> Labels {
        let Some(effect) = self.step.effect() else { return Labels::new() };
        let labelled = effect.args.iter().map(|argument| {
            let mut label = self.label(&argument.value, &Local::default());
            label.untrusted &= self.takes_text(&effect.capability.name, &argument.name);
            (argument.name.clone(), label)
        });
        labelled.filter(|(_, label)| *label != Label::default()).collect()
    }

    fn takes_text(&self, capability: &str, argument: &str) -> bool {
        let capability = self.run.definition.project.capabilities.get(capability);
        capability
            .and_then(|each| each.args.as_ref()?.get(argument))
            .map_or(&Type::Any, |declared| &declared.ty)
            .holds_text()
    }

    /// A capability holds what it is given. A command or an agent also holds what is in the workspace.
    pub(crate) fn holds_text(&self) -> bool {
        let Some(Effect { kind, .. }) = self.step.effect() else { return false };
        let known = &self.run.provenance;
        let has_seen = |task: &troth_plan::AgentTask| {
            let contract = self.run.activity().map(|activity| &activity.contract);
            let mut names =
                contract.into_iter().flat_map(|each| each.reads.keys().chain(each.writes.keys()));
            self.strand.history.has_read_text
                || task
                    .shared_context()
                    .is_some_and(|context| known.conversations.contains(&context))
                || names.any(|name| self.variable(name).is_some_and(|label| label.untrusted))
        };
        (known.workspace && !matches!(kind, EffectKind::Call))
            || matches!(kind, EffectKind::Agent(task) if has_seen(task))
            || self.arguments().values().any(|label| label.untrusted)
    }

    pub(crate) fn is_witness(&self) -> bool {
        let is_wanted = |name: &String| {
            self.run.following.as_ref().is_some_and(|each| each.fact_variables.contains(name))
        };
        let mut facts = self.step.assignments().filter(|entry| is_wanted(&entry.name));
        match &self.step.kind {
            StepKind::Ask(_) => facts.next().is_some(),
            StepKind::Effect(effect) => {
                facts.any(|entry| entry.value.paths().iter().any(|path| path.root == RESULT))
                    && self.run.definition.project.is_witness(effect)
            }
            _ => false,
        }
    }
}
