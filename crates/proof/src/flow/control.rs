//! The order of things: routes, gates, loops and branches.

use std::collections::{BTreeSet, HashMap};

use troth_plan::{
    Ask, Block, Effect, Expr, ForEach, Step, StepKind, Target, While,
    trust::{ERROR, RESULT},
    uses,
};

use super::{Cell, Inherited, Mark, Quality, Slot, State, Summary, Walk, facts::Standing};

/// What is so where the guard holds, and where it does not.
fn split<'a>(state: State<'a>, guard: Option<&Expr>) -> (State<'a>, State<'a>) {
    match guard {
        Some(guard) => (state.clone().assuming(guard, true), state.assuming(guard, false)),
        None => (state, State::default()),
    }
}

impl<'a> Walk<'a, '_> {
    pub(super) fn run(&mut self, mut state: State<'a>) -> Summary<'a> {
        self.ever = state.clone();
        self.seed_text(&mut state);
        self.seed_facts(&mut state);
        for (name, declared) in self
            .plan
            .declarations()
            .filter(|(.., activity)| activity.is_some())
            .map(|(name, each, _)| (name, each))
        {
            self.note_value(&mut state, name, declared.default.as_ref());
        }
        let start = self.plan.start.as_ref().map_or("", |start| &start.name);
        self.run_on(start, 0, state)
    }

    pub(super) fn run_from(
        &mut self,
        Inherited { activity, position, names, workspace, conversations }: &Inherited<'a>,
    ) -> Summary<'a> {
        let mut state = State::default();
        let next = self
            .plan
            .activities
            .get(*activity)
            .and_then(|each| each.steps.get(*position))
            .map_or(self.plan.span, |step| step.span);
        let values = names
            .iter()
            .map(|name| (Cell::Value(Quality::Untrusted, Slot::Name(name)), format!("`{name}`")));
        let contexts = conversations.iter().map(|(agent, name)| {
            (Cell::Conversation(agent, name), format!("the conversation `{name}`"))
        });
        for (cell, name) in values
            .chain(contexts)
            .chain(workspace.then(|| (Cell::Files(next), "the workspace".to_owned())))
        {
            let mark = self.begin(
                self.plan.span,
                format!("the earlier run → {name}"),
                format!("the run that is retried has left it in {name}"),
            );
            state.add(cell, &mark);
        }
        self.ever = state.clone();
        self.run_on(activity, *position, state)
    }

    fn run_on(&mut self, activity: &str, position: usize, state: State<'a>) -> Summary<'a> {
        let mut completed = self.activities(activity, position, state);
        if let Some(last) =
            self.plan.finally.as_ref().and_then(|last| self.plan.activities.get(&last.name))
        {
            self.activity = Some(last);
            completed = self.block(&last.steps, completed);
            self.block(&last.steps, self.ever.clone());
        }
        Summary {
            completed,
            ever: std::mem::take(&mut self.ever),
            breaches: std::mem::take(&mut self.breaches),
        }
    }

    /// Gives what is so where the run completes.
    fn activities(&mut self, start: &str, mut position: usize, first: State<'a>) -> State<'a> {
        let all = &self.plan.activities;
        let start = all.get_index_of(start);
        let (mut pending, mut completed) = (BTreeSet::from_iter(start), State::default());
        let mut entries: HashMap<_, _> = start.map(|start| (start, first)).into_iter().collect();
        while let Some((index, (_, activity))) =
            pending.pop_first().and_then(|index| Some((index, all.get_index(index)?)))
        {
            self.activity = Some(activity);
            // What a retry has midway is not what a later visit begins with.
            let entry =
                if position > 0 { entries.remove(&index) } else { entries.get(&index).cloned() };
            let steps = activity.steps.get(std::mem::take(&mut position)..).unwrap_or_default();
            let mut rest = self.block(steps, entry.unwrap_or_default());
            let mut exits = std::mem::take(&mut self.exits);
            for route in &activity.routes {
                let taken;
                (taken, rest) = split(rest, route.when.as_ref());
                exits.push((route.to.name(), taken));
            }
            exits.extend(activity.routes.is_empty().then_some((Target::END, rest)));
            for (to, state) in exits {
                match all.get_index_of(to) {
                    _ if to == Target::END => _ = completed.join(&state),
                    Some(next) => {
                        let is_first = !entries.contains_key(&next);
                        pending.extend(
                            (entries.entry(next).or_default().join(&state) || is_first)
                                .then_some(next),
                        );
                    }
                    None => {}
                }
            }
        }
        completed
    }

    fn block(&mut self, block: &'a [Step], mut state: State<'a>) -> State<'a> {
        for step in block {
            let (runs, skipped) = split(state, step.when.as_ref());
            state = self.step(step, runs);
            state.join(&skipped);
        }
        state
    }

    fn step(&mut self, step: &'a Step, mut state: State<'a>) -> State<'a> {
        self.check_required(step, &state);
        state = match &step.kind {
            StepKind::Effect(effect) => return self.effect(step, effect, state),
            StepKind::Ask(ask) => return self.ask(step, ask, &state),
            StepKind::Wait(wait) => {
                self.signal(step, wait, &mut state);
                state
            }
            StepKind::Assert { condition, .. } => state.assuming(condition, true),
            StepKind::ForEach(each) => self.for_each(step, each, state),
            StepKind::While(repeat) => self.repeat(step, repeat, state),
            StepKind::Parallel(branches) => self.parallel(step, branches, &state),
            StepKind::Group(body) => self.block(body, state),
            StepKind::Set | StepKind::Instruction(_) => state,
        };
        self.finish(step, state, None)
    }

    fn finish(&mut self, step: &'a Step, mut state: State<'a>, option: Option<&str>) -> State<'a> {
        self.result = step.result_type(self.project);
        self.assign(&mut state, &step.set, option);
        state.clear(RESULT);
        state
    }

    fn effect(&mut self, step: &'a Step, effect: &'a Effect, mut state: State<'a>) -> State<'a> {
        let quoted =
            Mark::any(step.quoted_in_errors().flat_map(|path| state.at(Quality::Untrusted, path)));
        let named_files =
            Mark::any(state.files().map(|(_, mark)| mark).filter(|_| !step.requires.is_empty()));
        let met = self.perform(step, effect, &mut state);
        self.age_facts(step, effect, &mut state);
        let failed = effect.on_error.as_ref().map(|handler| {
            let mut failed = state.clone();
            failed.clear(RESULT);
            let error = Mark::any([&met, &quoted, &named_files].into_iter().flatten());
            let error = error.map(|mark| {
                self.extend(
                    mark,
                    step.span,
                    format!("the error of `{}`", step.id),
                    "the step's error may quote it",
                )
            });
            self.mark_name(&mut failed, Quality::Untrusted, ERROR, error);
            self.assign(&mut failed, &handler.set, None);
            failed.clear(ERROR);
            (handler, failed)
        });
        self.take_returns(effect, &mut state);
        state = self.finish(step, state, None);
        match failed {
            Some((handler, failed)) if let Some(to) = &handler.to => {
                self.exits.push((&to.name, failed))
            }
            Some((_, failed)) => _ = state.join(&failed),
            None => {}
        }
        state
    }

    fn take_returns(&mut self, effect: &'a Effect, state: &mut State<'a>) {
        let text = state.get(Cell::Value(Quality::Untrusted, Slot::Name(RESULT))).cloned();
        for returned in effect.agent().into_iter().flat_map(|task| &task.returns) {
            let name = returned.name.as_str();
            // One that is left out keeps its value.
            let is_optional = self.variables.get(name).is_some_and(|declared| declared.is_optional);
            let kept = state
                .get(Cell::Value(Quality::Untrusted, Slot::Name(name)))
                .filter(|_| is_optional);
            let text = Mark::any(text.iter().chain(kept));
            self.write(state, name, returned.span, text, Standing::NoFact("is an agent's word"));
            self.note_value(state, name, None);
        }
    }

    fn ask(&mut self, step: &'a Step, ask: &'a Ask, before: &State<'a>) -> State<'a> {
        let mut after = State::default();
        for option in &ask.options {
            let mut state = before.clone();
            option.vouch.iter().for_each(|vouched| {
                _ = state.remove(Cell::Value(Quality::Untrusted, Slot::Name(&vouched.name)))
            });
            self.result = step.result_type(self.project);
            self.answer(step, ask, option, &mut state);
            self.assign(&mut state, &option.set, Some(&option.id));
            self.answer_outright(option, &mut state);
            after.join(&self.finish(step, state, Some(&option.id)));
        }
        after
    }

    /// Runs `round` on all that has reached a head, until it brings nothing new there.
    fn settle(
        &mut self,
        step: &'a Step,
        entry: &State<'a>,
        mut round: impl FnMut(&mut Self, State<'a>) -> State<'a>,
    ) -> State<'a> {
        let key = (std::ptr::from_ref(step), 0);
        let mut head = self.heads.remove(&key).unwrap_or_default();
        head.join(entry);
        loop {
            let after = round(self, head.clone());
            if !head.join(&after) {
                self.heads.insert(key, head.clone());
                return head;
            }
        }
    }

    fn repeat(&mut self, step: &'a Step, repeat: &'a While, entry: State<'a>) -> State<'a> {
        let head = self.settle(step, &entry, |walk, head| {
            walk.block(&repeat.body, head.assuming(&repeat.condition, true))
        });
        if repeat.fails_at_max { head.assuming(&repeat.condition, false) } else { head }
    }

    fn for_each(&mut self, step: &'a Step, each: &'a ForEach, mut entry: State<'a>) -> State<'a> {
        let element = self.text_in(&entry, &each.over).zip(each.item.as_ref());
        let element = element.map(|(mark, item)| {
            // The variables of its cases may change from round to round.
            (
                item.name.as_str(),
                self.extend(
                    Mark::always(mark.trail),
                    each.over.span,
                    format!("`{}`", item.name),
                    format!("`{}` is an element of it", item.name),
                ),
            )
        });
        let editor = each
            .concurrency
            .filter(|most| *most > 1 || each.continues_on_wait)
            .and_then(|_| self.editor_in(&each.body));
        if each.concurrency.is_some() {
            self.editor_in(&each.body).into_iter().for_each(|editor| self.edit(editor, &mut entry));
        }
        let mut collected = State::default();
        self.loops.push(each);
        let mut state = self.settle(step, &entry, |walk, mut head| {
            let was_edited = head.get(Cell::Editor).is_some();
            editor.into_iter().for_each(|editor| walk.edit_meanwhile(editor, &mut head));
            element.iter().for_each(|(name, mark)| {
                _ = head.add(Cell::Value(Quality::Untrusted, Slot::Name(name)), mark)
            });
            let mut after = walk.block(&each.body, head);
            for entry in &each.collect {
                let text = walk.text_in(&after, &entry.value);
                text.iter().for_each(|mark| {
                    _ = collected.add(
                        Cell::Value(Quality::Untrusted, Slot::Name(&entry.name)),
                        &Mark::always(mark.trail),
                    )
                });
            }
            each.item.iter().for_each(|item| after.clear(&item.name));
            after.only(|cell| {
                cell.is_shared()
                    || (each.concurrency.is_none() && (cell != Cell::Editor || was_edited))
            })
        });
        self.loops.pop();
        for entry in &each.collect {
            let text = collected.remove(Cell::Value(Quality::Untrusted, Slot::Name(&entry.name)));
            self.write(
                &mut state,
                &entry.name,
                entry.span,
                text,
                Standing::NoFact("is a collection"),
            );
            self.note_value(&mut state, &entry.name, None);
        }
        state
    }

    /// No branch reads a variable that another writes, so they meet only in files and conversations.
    fn parallel(&mut self, step: &'a Step, branches: &'a [Block], entry: &State<'a>) -> State<'a> {
        let key = |index| (std::ptr::from_ref(step), index);
        let editors: Vec<_> = branches.iter().map(|branch| self.editor_in(branch)).collect();
        let others = |own: usize| (0..branches.len()).filter(move |other| *other != own);
        let (mut exits, mut has_news) = (Vec::new(), true);
        while std::mem::take(&mut has_news) {
            exits.clear();
            for (index, branch) in branches.iter().enumerate() {
                let mut state = entry.clone();
                others(index)
                    .filter_map(|other| self.heads.get(&key(other)))
                    .for_each(|shared| _ = state.join(shared));
                others(index)
                    .find_map(|other| *editors.get(other)?)
                    .into_iter()
                    .for_each(|editor| self.edit_meanwhile(editor, &mut state));
                let exit = self.block(branch, state.clone());
                for (cell, mark) in exit
                    .iter()
                    .filter(|(cell, mark)| cell.is_shared() && state.get(*cell) != Some(mark))
                {
                    has_news |= self
                        .heads
                        .entry(key(index))
                        .or_default()
                        .add(cell, &Mark::always(mark.trail));
                }
                exits.push(exit);
            }
        }
        let is_changed = |cell| exits.iter().any(|exit| exit.get(cell) != entry.get(cell));
        let mut merged = entry.only(|cell| !is_changed(cell));
        for (index, exit) in exits.iter().enumerate() {
            let mut changes =
                exit.only(|cell| cell != Cell::Editor && exit.get(cell) != entry.get(cell));
            for used in others(index)
                .filter_map(|other| branches.get(other))
                .flat_map(|other| uses::of_block(other, Vec::new()))
            {
                if used.is_write() {
                    changes.clear(used.name);
                    changes.learn(used.name, None);
                }
            }
            merged.join(&changes);
        }
        merged
    }
}
