//! `stale-fact`: what makes a fact, what copies it, and the agents that may edit under it.

use troth_plan::{
    Ask, Choice, Effect, Finding, Plan, Rule, Span, Step, Type, Value, all_steps, builtin,
    expr::Entry,
    trust::{Path, RESULT},
};

use super::{
    Cell, Mark,
    Quality::{Fresh, Stale},
    Slot, State, Walk,
};

/// Of a value that is about to be written.
pub(super) enum Standing {
    /// On some paths it may be the one, and on some the other.
    Copy {
        fresh: Option<Mark>,
        stale: Option<Mark>,
    },
    NoFact(&'static str),
}

const AGAIN: &str = "establish it again after the last agent that may edit";
const FROM_A_WITNESS: &str = "set it from a command's result, as in `${{ result.exit_code == 0 }}`, or from a lane's or a person's answer";
const NEVER_TRUE: Standing = Standing::Copy { fresh: None, stale: None };

impl<'a> Walk<'a, '_> {
    /// A workflow that is checked by itself may be a child, whose parent has facts to give.
    pub(super) fn facts_from_a_parent(&mut self) -> State<'a> {
        let mut given = State::default();
        for (name, input) in
            self.plan.inputs.iter().filter(|(_, input)| *input.ty.base() == Type::Boolean)
        {
            let mark = self.begin(input.span, "", format!("`{name}` may come as a fact"));
            given.add(Cell::Value(Fresh, Slot::Name(name)), &mark);
        }
        given.only(|_| self.shared.follows_facts)
    }

    pub(super) fn seed_facts(&mut self, state: &mut State<'a>) {
        for (name, declared, _) in
            self.plan.declarations().filter(|(.., activity)| activity.is_some())
        {
            if declared.default.as_ref().is_some_and(|default| *default != false) {
                self.write_fact(
                    state,
                    name,
                    declared.span,
                    Standing::NoFact("has only its default"),
                );
            }
        }
        self.plan.inputs.keys().for_each(|name| self.note_required(state, name));
    }

    pub(super) fn fact_in(&self, state: &State<'a>, entry: &'a Entry) -> Standing {
        match entry.value.constant() {
            _ if !self.shared.follows_facts => return NEVER_TRUE,
            Some(Value::Bool(false)) => return NEVER_TRUE,
            Some(_) => return Standing::NoFact("is a constant"),
            None => {}
        }
        let marks = |quality, paths: &[Path<'a>]| {
            Mark::any(paths.iter().flat_map(|path| state.at(quality, *path)))
        };
        let was_edited = |mark: Mark| {
            self.shared.trails.hops(mark.trail).0.iter().any(|hop| !hop.name.is_empty())
        };
        let is_fact = |path: &Path<'a>| {
            marks(Fresh, &[*path]).is_some() || marks(Stale, &[*path]).is_some_and(was_edited)
        };
        let (parts, mut others): (Vec<_>, Vec<_>) = self
            .plan
            .grounds_of(&entry.value)
            .into_iter()
            .partition(|paths| paths.iter().all(is_fact));
        others.sort_by_key(|paths| marks(Stale, paths).is_none());
        let is_false = |path: &Path<'a>| {
            self.fact_variables.contains(path.root)
                && !is_fact(path)
                && marks(Stale, &[*path]).is_none()
        };
        match (parts.concat(), others.first()) {
            (paths, _) if !paths.is_empty() => {
                Standing::Copy { fresh: marks(Fresh, &paths), stale: marks(Stale, &paths) }
            }
            (_, Some(paths)) if marks(Stale, paths).is_some() || paths.iter().all(is_false) => {
                Standing::Copy { fresh: None, stale: marks(Stale, paths) }
            }
            _ => Standing::NoFact("comes from no command, lane or person"),
        }
    }

    pub(super) fn write_fact(
        &mut self,
        state: &mut State<'a>,
        name: &'a str,
        span: Span,
        standing: Standing,
    ) {
        let (fresh, stale) = match standing {
            _ if !self.fact_variables.contains(name) => return,
            Standing::NoFact(why) => {
                (None, Some(self.begin(span, "", format!("`{name}` {why}, which is no fact"))))
            }
            Standing::Copy { fresh, stale } => {
                let [fresh, stale] = [fresh, stale].map(|mark| {
                    Some(self.extend(
                        Mark::always(mark?.trail),
                        span,
                        "",
                        format!("`{name}` is set here"),
                    ))
                });
                (fresh, stale)
            }
        };
        self.mark_name(state, Fresh, name, fresh);
        self.mark_name(state, Stale, name, stale);
        state
            .get(Cell::Editor)
            .map(|mark| mark.trail)
            .into_iter()
            .for_each(|trail| self.age(trail, state));
    }

    /// A boolean matters only where it is true, so a path on which it is known to be false is none.
    pub(super) fn note_required(&self, state: &mut State<'a>, name: &str) {
        let Some((name, _)) = self
            .variables
            .get_key_value(name)
            .filter(|(_, declared)| *declared.ty.base() == Type::Boolean)
        else {
            return;
        };
        for cell in [Fresh, Stale].map(|quality| Cell::Value(quality, Slot::Name(name))) {
            if let Some(mut mark) = state.remove(cell) {
                mark.learn(name, Some(&Value::Bool(true)));
                state.add(cell, &mark);
            }
        }
    }

    pub(super) fn check_required(&mut self, step: &'a Step, state: &State<'a>) {
        for fact in &step.requires {
            let Some(mark) = state.get(Cell::Value(Stale, Slot::Name(&fact.name))) else {
                continue;
            };
            // Only the hop of an edit has a name.
            let (hops, given) = self.shared.trails.hops(mark.trail);
            let (why, help) = match (hops.iter().find(|hop| !hop.name.is_empty()), given) {
                (Some(edit), _) => (format!("{} may edit the files in between", edit.name), AGAIN),
                (None, Some(_)) => {
                    ("what its caller gives may be stale, or no fact".to_owned(), AGAIN)
                }
                (None, None) => ("on some path it is no fact".to_owned(), FROM_A_WITNESS),
            };
            let finding = Finding::new(
                Rule::StaleFact,
                fact.span,
                format!("`{}` requires `{}`, and {why}", step.id, fact.name),
            );
            self.breach(finding.variable(&fact.name).help(help.to_owned()), mark);
        }
    }

    /// After an effect: what it may have edited, and what its result is.
    pub(super) fn age_facts(&mut self, step: &'a Step, effect: &'a Effect, state: &mut State<'a>) {
        if !self.shared.follows_facts {
            return;
        }
        self.editor_of(step).into_iter().for_each(|editor| self.edit(editor, state));
        if self.project.is_witness(effect) {
            let mark = self.begin(step.span, "", format!("`{}` establishes it", step.id));
            self.mark_name(state, Fresh, RESULT, Some(mark));
        }
        for argument in effect.args.iter().filter(|_| effect.capability.name == builtin::ECHO) {
            self.copy_fact(state, argument, Slot::Field(&argument.name))
                .into_iter()
                .for_each(|(cell, mark)| self.mark(state, cell, &mark));
        }
    }

    pub(super) fn answer(
        &mut self,
        step: &'a Step,
        ask: &Ask,
        option: &Choice,
        state: &mut State<'a>,
    ) {
        let (quality, label) = match &ask.default {
            _ if !self.shared.follows_facts => return,
            Some((default, _)) if *default == option.id => {
                (Stale, format!("`{default}` may be taken with nobody's answer, which is no fact"))
            }
            _ => (Fresh, format!("a person establishes it at `{}`", step.id)),
        };
        let mark = self.begin(step.span, "", label);
        self.mark_name(state, quality, RESULT, Some(mark));
    }

    /// What an option sets outright is the person's answer.
    pub(super) fn answer_outright(&mut self, option: &'a Choice, state: &mut State<'a>) {
        for entry in option
            .set
            .iter()
            .filter(|entry| entry.value.constant().is_some_and(|value| value != false))
        {
            let [fresh, stale] = [Fresh, Stale].map(|quality| {
                state.remove(Cell::Value(quality, Slot::Name(&entry.name)));
                Mark::any(state.at(quality, Path::whole(RESULT)))
            });
            self.write_fact(state, &entry.name, entry.span, Standing::Copy { fresh, stale });
            self.note_required(state, &entry.name);
        }
    }

    pub(super) fn hand_facts(
        &mut self,
        child: &'a Plan,
        written: &'a [Entry],
        state: &State<'a>,
        given: &mut State<'a>,
    ) {
        let is_boolean = |entry: &&Entry| {
            child.inputs.get(&entry.name).is_some_and(|input| *input.ty.base() == Type::Boolean)
        };
        for entry in written.iter().filter(is_boolean) {
            self.copy_fact(state, entry, Slot::Name(&entry.name))
                .into_iter()
                .for_each(|(cell, mark)| _ = given.add(cell, &mark));
        }
    }

    fn copy_fact(
        &mut self,
        state: &State<'a>,
        entry: &'a Entry,
        to: Slot<'a>,
    ) -> Vec<(Cell<'a>, Mark)> {
        let (fresh, stale) = match self.fact_in(state, entry) {
            Standing::Copy { fresh, stale } => (fresh, stale),
            Standing::NoFact(why) => (
                None,
                Some(self.begin(
                    entry.span,
                    "",
                    format!("`{}` {why}, which is no fact", entry.name),
                )),
            ),
        };
        [(Fresh, fresh), (Stale, stale)]
            .into_iter()
            .filter_map(|(quality, mark)| Some((Cell::Value(quality, to), mark?)))
            .collect()
    }

    pub(super) fn editor_in(&mut self, block: &'a [Step]) -> Option<&'a Step> {
        self.shared.follows_facts.then(|| all_steps(block).find_map(|step| self.editor_of(step)))?
    }

    /// The step itself, or one of a child that works on the same files.
    fn editor_of(&mut self, step: &'a Step) -> Option<&'a Step> {
        let (effect, project) = (step.effect()?, self.project);
        if effect.agent().is_some_and(|task| project.may_edit(task)) {
            return Some(step);
        }
        let called =
            effect.capabilities().filter_map(|called| project.capabilities.get(&called.name));
        called
            .flat_map(|capability| project.workflows_behind(capability))
            .filter(|child| child.workspace.is_none())
            .find_map(|child| {
                if let Some(known) = self.shared.editors.get(&child.span) {
                    return *known;
                }
                self.shared.editors.insert(child.span, None);
                let editor = child.steps().find_map(|(_, step)| self.editor_of(step));
                self.shared.editors.insert(child.span, editor);
                editor
            })
    }

    pub(super) fn edit(&mut self, editor: &'a Step, state: &mut State<'a>) {
        let trail = self.editing(editor).trail;
        self.age(trail, state);
    }

    pub(super) fn edit_meanwhile(&mut self, editor: &'a Step, state: &mut State<'a>) {
        let mark = self.editing(editor);
        self.age(mark.trail, state);
        state.add(Cell::Editor, &mark);
    }

    fn editing(&mut self, editor: &Step) -> Mark {
        self.begin(
            editor.span,
            format!("the agent of `{}`", editor.id),
            format!("the agent of `{}` may edit the files", editor.id),
        )
    }

    fn age(&mut self, edit: super::Trail, state: &mut State<'a>) {
        let fresh: Vec<_> = state
            .iter()
            .filter_map(|(cell, _)| {
                if let Cell::Value(Fresh, Slot::Name(name)) = cell { Some(name) } else { None }
            })
            .collect();
        for name in fresh {
            let Some(mut mark) = state.remove(Cell::Value(Fresh, Slot::Name(name))) else {
                continue;
            };
            let hops = self.shared.trails.hops(edit).0;
            let unknown = hops.is_empty().then(|| {
                self.hop(
                    self.plan.span,
                    "an agent of its caller",
                    "an agent of its caller may edit the files",
                )
            });
            for hop in hops.into_iter().chain(unknown) {
                mark = self.shared.trails.extend(mark, hop);
            }
            self.mark_name(state, Stale, name, Some(mark));
        }
    }
}
