//! Follows untrusted text and facts through one event at a step, before its values are written.

use troth_plan::{
    Effect, EffectKind, Expr, Map, StepKind, builtin,
    expr::Entry,
    trust::{Path, Reach},
    value,
};

use crate::{
    Call, Channel, Event, Ground, Label, Labels, Recovery, Run, Trace, Witness,
    labels::{Here, Local},
    strand::StrandId,
};

pub(super) fn follow(run: &mut Run, id: StrandId, event: &Event) -> Option<()> {
    run.following.as_ref()?;
    if let Some(child) = event.trace().and_then(|trace| trace.provenance.as_ref()) {
        run.provenance.workspace |= child.workspace;
        run.provenance.host |= child.host;
    }
    if let Event::CallStarted { call, .. } = event {
        begin_call(run, id, call);
    }
    if event.trace().is_some() || matches!(event, Event::CallStarted { .. }) {
        spread(run, id);
    }
    let here = run.here(run.strands.get(&id)?)?;
    match (event, &here.step.kind) {
        (Event::StepOpened { .. }, StepKind::ForEach(each)) => {
            let element = (
                each.item.as_ref()?.name.clone(),
                Label::of_text(here.label(&each.over, &Local::default()).untrusted),
            );
            run.strands.get_mut(&id)?.history.gathered = [element].into();
        }
        (Event::BodyFinished { index, .. }, StepKind::ForEach(each)) => {
            let body = Here {
                strand: run.strands.values().find(|body| body.parent == Some((id, *index)))?,
                ..here
            };
            let texts = each
                .collect
                .iter()
                .filter(|entry| body.label(&entry.value, &Local::default()).untrusted);
            let texts: Vec<_> =
                texts.map(|entry| (entry.name.clone(), Label::of_text(true))).collect();
            run.strands.get_mut(&id)?.history.gathered.extend(texts);
        }
        (Event::StepFinished { writes, trace, .. }, _) => {
            finish(run, id, writes, trace.as_deref())?
        }
        (Event::StepFailed { then: Recovery::Handled { .. }, .. }, StepKind::Effect(effect)) => {
            let error =
                Local { whole: Label::of_text(may_quote_text(&here, effect)), ..Local::default() };
            let labels = labelled(&here, &effect.on_error.as_ref()?.set, &error);
            write(run, id, labels);
        }
        _ => {}
    }
    Some(())
}

/// An agent has read what it asked for, as soon as it has asked.
fn begin_call(run: &mut Run, id: StrandId, call: &Call) -> Option<()> {
    let project = &run.definition.project;
    let capability = project.capabilities.get(&call.capability).filter(|_| call.inner.is_none())?;
    if call.agent.is_some() {
        run.strands.get_mut(&id)?.history.has_read_text |= project.has_source_behind(capability);
    }
    if capability.conduct().writes != Reach::Nothing && (call.untrusted || capability.is_untrusted)
    {
        (run.provenance.workspace, run.provenance.host) = (true, true);
    }
    Some(())
}

/// From a command or an agent, to its files and its conversation.
fn spread(run: &mut Run, id: StrandId) -> Option<()> {
    let here = run.here(run.strands.get(&id)?)?;
    let effect = here
        .step
        .effect()
        .filter(|effect| !matches!(effect.kind, EffectKind::Call) && here.holds_text())?;
    let reach = if run.provenance.host {
        Reach::Nothing
    } else {
        run.definition.project.reach_of(&run.definition.plan, effect)
    };
    let context = effect.agent().and_then(|task| task.shared_context());
    run.provenance.conversations.extend(context);
    run.provenance.workspace |= reach >= Reach::Workspace;
    run.provenance.host |= reach == Reach::Anywhere;
    Some(())
}

fn finish(run: &mut Run, id: StrandId, writes: &Map, trace: Option<&Trace>) -> Option<()> {
    let here = run.here(run.strands.get(&id)?)?;
    let (step, result) = (here.step.clone(), result(&here, trace));
    let own = match &step.kind {
        StepKind::Ask(ask) => {
            let (_, answer) = here.strand.history.answers.last()?;
            let option = ask.options.iter().find(|option| option.id == answer.option)?;
            let cleared = |name: &String| {
                (
                    name.clone(),
                    Label { untrusted: false, ..here.variable(name).cloned().unwrap_or_default() },
                )
            };
            let cleared: Labels =
                option.vouch.iter().map(|vouched| cleared(&vouched.name)).collect();
            cleared.into_iter().for_each(|(name, label)| put(run, id, name, label));
            let mut labels = labelled(&run.here(run.strands.get(&id)?)?, &option.set, &result);
            // What an option sets outright is the person's answer.
            for entry in option.set.iter().filter(|entry| entry.value.paths().is_empty()) {
                labels.insert(entry.name.clone(), result.whole.clone());
            }
            labels
        }
        StepKind::ForEach(each) => {
            let gathered = |entry: &Entry| {
                here.strand.history.gathered.get(&entry.name).cloned().unwrap_or_default()
            };
            each.collect.iter().map(|entry| (entry.name.clone(), gathered(entry))).collect()
        }
        StepKind::Effect(effect) => {
            let returns = effect
                .agent()
                .into_iter()
                .flat_map(|task| &task.returns)
                .filter(|each| writes.contains_key(&each.name));
            returns.map(|each| (each.name.clone(), result.whole.clone())).collect()
        }
        _ => Labels::new(),
    };
    write(run, id, own);
    let mut labels = labelled(&run.here(run.strands.get(&id)?)?, &step.set, &result);
    labels.retain(|name, _| writes.contains_key(name));
    write(run, id, labels);
    Some(())
}

fn result(here: &Here<'_>, trace: Option<&Trace>) -> Local {
    let (run, history) = (here.run, &here.strand.history);
    let ground = |tree: &String, by| Ground {
        tree: tree.clone(),
        step: run.site(here.strand).unwrap_or_default().path(),
        by,
    };
    let whole = match &here.step.kind {
        StepKind::Effect(effect) if effect.capability.name == builtin::ECHO => {
            return Local { parts: here.arguments(), ..Local::default() };
        }
        StepKind::Effect(effect) => {
            if let Some(child) = trace
                .filter(|trace| trace.driver == "workflow")
                .and_then(|trace| trace.provenance.as_ref())
            {
                let is_marked = run
                    .definition
                    .project
                    .capabilities
                    .get(&effect.capability.name)
                    .is_some_and(|each| each.is_untrusted);
                return Local { whole: Label::of_text(is_marked), parts: child.variables.clone() };
            }
            let grounds = trace
                .and_then(|trace| trace.tree.as_ref())
                .map(|tree| ground(tree, witness(run, effect)));
            Label { untrusted: may_give_text(here, effect), grounds: Vec::from_iter(grounds) }
        }
        StepKind::Ask(_) => {
            let answer = history
                .answers
                .last()
                .map(|(_, answer)| answer)
                .filter(|answer| answer.channel != Channel::Deadline);
            let grounds = history
                .asked_about
                .as_ref()
                .zip(answer)
                .map(|(tree, answer)| ground(tree, Witness::Person(answer.by.clone())));
            Label { untrusted: false, grounds: Vec::from_iter(grounds) }
        }
        StepKind::Wait(wait) => Label::of_text(
            run.provenance.workspace || here.label(wait.subject(), &Local::default()).untrusted,
        ),
        _ => Label::default(),
    };
    Local { whole, ..Local::default() }
}

fn may_give_text(here: &Here<'_>, effect: &Effect) -> bool {
    let project = &here.run.definition.project;
    let capability = project.capabilities.get(&effect.capability.name);
    let has_child = capability.is_some_and(|each| project.workflows_behind(each).next().is_some());
    here.holds_text()
        || (here.run.provenance.workspace && (has_child || project.reads_files(effect)))
        || capability.is_some_and(|each| project.has_source_behind(each))
}

/// The error of a stale fact names files.
fn may_quote_text<'a>(here: &Here<'a>, effect: &Effect) -> bool {
    let quoted: Vec<Path<'a>> = here.step.quoted_in_errors().collect();
    may_give_text(here, effect)
        || here.is_any_untrusted(quoted, &Local::default())
        || (here.run.provenance.workspace && !here.step.requires.is_empty())
}

fn witness(run: &Run, effect: &Effect) -> Witness {
    let written = |word: &Expr| {
        word.constant().map_or_else(
            || run.definition.sources.text(word.span).to_owned(),
            |fixed| value::text(&fixed).into_owned(),
        )
    };
    match &effect.kind {
        EffectKind::Lane { declaration } => Witness::Lane(declaration.name.clone()),
        EffectKind::Run { .. } => Witness::Command(
            effect.argument("argv").into_iter().flat_map(Expr::children).map(written).collect(),
        ),
        _ => Witness::Capability(effect.capability.name.clone()),
    }
}

fn labelled<'a>(here: &Here<'a>, entries: &'a [Entry], local: &Local) -> Labels {
    entries.iter().map(|entry| (entry.name.clone(), here.label(&entry.value, local))).collect()
}

fn write(run: &mut Run, id: StrandId, labels: Labels) {
    for (name, mut label) in labels {
        label.untrusted = run
            .declaration(&name)
            .is_some_and(|each| each.ty.holds_text() && (label.untrusted || each.is_untrusted));
        if run.following.as_ref().is_some_and(|each| !each.fact_variables.contains(&name)) {
            label.grounds.clear();
        }
        put(run, id, name, label);
    }
}

/// Branches of a `parallel` share their labels, since none may read what another writes.
fn put(run: &mut Run, id: StrandId, name: String, label: Label) {
    let owns = |id: &StrandId| {
        let strand = run.strands.get(id);
        strand.is_some_and(|each| {
            each.element
                .as_ref()
                .is_some_and(|(element, _)| *element == name || each.overlay.is_some())
        })
    };
    let owner =
        std::iter::successors(Some(id), |id| Some(run.strands.get(id)?.parent?.0)).find(owns);
    match owner.and_then(|owner| run.strands.get_mut(&owner)) {
        Some(strand) => _ = strand.labels.insert(name, label),
        None if label == Label::default() => _ = run.provenance.variables.remove(&name),
        None => _ = run.provenance.variables.insert(name, label),
    }
}
