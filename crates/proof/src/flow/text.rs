//! How untrusted text comes in, and how each kind of step hands it on.

use troth_plan::{
    AgentTask, Capability, Effect, EffectKind, Expr, Span, Step, Wait, builtin,
    trust::{Path, RESULT, Reach, Typing},
};

use super::{Cell, Mark, Quality::Untrusted, Slot, State, Walk};

impl<'a> Walk<'a, '_> {
    pub(super) fn seed_text(&mut self, state: &mut State<'a>) {
        for entry in self.plan.inputs_from_events() {
            let mark = self.begin(
                entry.value.span,
                format!("`{}`", entry.name),
                format!("`{}` comes from an event, which anyone may have written", entry.name),
            );
            self.mark_name(state, Untrusted, &entry.name, Some(mark));
        }
        for (name, input) in self.plan.inputs.iter().filter(|(_, input)| input.is_untrusted) {
            self.write_text(state, name, input.span, None);
        }
        let base = Mark::any(
            self.plan.text_in_base().into_iter().flat_map(|path| state.at(Untrusted, path)),
        );
        let workspace = self.plan.workspace.as_ref();
        if let Some((mark, base)) =
            base.zip(workspace.and_then(|workspace| workspace.base.as_ref()))
        {
            let mark =
                self.extend(mark, base.span, "the workspace", "it chooses the workspace's files");
            self.mark(state, Cell::Files(base.span), &mark);
            if workspace.is_some_and(|workspace| !workspace.setup.is_empty()) {
                self.setup_breach(base.span, &mark);
            }
        }
    }

    pub(super) fn text_in(&self, state: &State<'a>, value: &'a Expr) -> Option<Mark> {
        let variable = |name: &str| Some(self.variables.get(name)?.ty.clone());
        let typing =
            Typing { variable: &variable, loops: &self.loops, result: self.result.clone() };
        Mark::any(typing.text_in(value).into_iter().flat_map(|path| state.at(Untrusted, path)))
    }

    pub(super) fn write_text(
        &mut self,
        state: &mut State<'a>,
        name: &'a str,
        span: Span,
        text: Option<Mark>,
    ) {
        let mark = match (
            self.variables.get(name).copied().filter(|declared| declared.ty.holds_text()),
            text,
        ) {
            (Some(declared), _) if declared.is_untrusted => Some(self.begin(
                declared.span,
                format!("`{name}`"),
                format!("`{name}` is untrusted"),
            )),
            (Some(_), Some(mark)) => {
                Some(self.extend(mark, span, format!("`{name}`"), format!("it goes into `{name}`")))
            }
            _ => None,
        };
        self.mark_name(state, Untrusted, name, mark);
    }

    /// The arguments that hold any.
    pub(super) fn arguments(&self, state: &State<'a>, effect: &'a Effect) -> Vec<(&'a str, Mark)> {
        let declared = self
            .project
            .capabilities
            .get(&effect.capability.name)
            .and_then(|capability| capability.args.as_ref());
        let takes_text = |name: &str| {
            declared.and_then(|declared| declared.get(name)).is_none_or(|each| each.ty.holds_text())
        };
        let texts = effect.args.iter().filter(|argument| takes_text(&argument.name));
        texts
            .filter_map(|argument| {
                Some((argument.name.as_str(), self.text_in(state, &argument.value)?))
            })
            .collect()
    }

    /// Marks its `result`, and all that it writes. Gives the text that it has met.
    pub(super) fn perform(
        &mut self,
        step: &'a Step,
        effect: &'a Effect,
        state: &mut State<'a>,
    ) -> Option<Mark> {
        let arguments = self.arguments(state, effect);
        let given = Mark::any(arguments.iter().map(|(_, mark)| mark));
        let held = match &effect.kind {
            EffectKind::Call => return self.call(step, effect, &arguments, state),
            EffectKind::Agent(task) => self.seen_by(step, task, given, state),
            EffectKind::Run { .. } | EffectKind::Lane { .. } => {
                self.check_run(step, effect, state);
                let held = Mark::any(given.iter().chain(state.files().map(|(_, mark)| mark)));
                held.map(|mark| {
                    self.extend(
                        mark,
                        step.span,
                        format!("the command `{}`", step.id),
                        format!("the step `{}` has it", step.id),
                    )
                })
            }
        };
        if let Some(mark) = &held {
            self.leave_in_files(step.span, self.project.reach_of(self.plan, effect), mark, state);
        }
        if let Some(task) = effect.agent() {
            self.use_tools(step, effect, task, held.as_ref(), state);
        }
        self.mark_name(state, Untrusted, RESULT, held.clone());
        held
    }

    fn seen_by(
        &mut self,
        step: &'a Step,
        task: &'a AgentTask,
        in_prompt: Option<Mark>,
        state: &mut State<'a>,
    ) -> Option<Mark> {
        let context =
            task.conversation.as_deref().map(|name| Cell::Conversation(task.agent_name(), name));
        let contract = self.activity.map(|activity| &activity.contract);
        let names =
            contract.into_iter().flat_map(|each| each.reads.keys().chain(each.writes.keys()));
        let tools = task
            .tools
            .iter()
            .filter_map(|tool| Some((tool, self.project.capabilities.get(&tool.name)?)));
        let source = tools
            .filter(|(_, capability)| self.project.has_source_behind(capability))
            .map(|(tool, _)| tool)
            .next();
        let ways = [
            ("in its prompt", in_prompt),
            (
                "among its activity's variables",
                Mark::any(names.flat_map(|name| state.at(Untrusted, Path::whole(name)))),
            ),
            ("in its conversation", context.and_then(|context| state.get(context).cloned())),
            ("in the workspace", Mark::any(state.files().map(|(_, mark)| mark))),
            ("in a result", source.map(|tool| self.source(&tool.name, tool.span))),
        ];
        let (way, _) = ways.iter().find(|(_, mark)| mark.is_some())?;
        let mark = Mark::any(ways.iter().filter_map(|(_, mark)| mark.as_ref()))?;
        let mark = self.extend(
            mark,
            step.span,
            format!("the agent `{}`", step.id),
            format!("the agent of `{}` sees it {way}", step.id),
        );
        context.into_iter().for_each(|context| self.mark(state, context, &mark));
        Some(mark)
    }

    fn source(&mut self, capability: &str, span: Span) -> Mark {
        self.begin(
            span,
            format!("`{capability}`"),
            format!("what `{capability}` gives is untrusted"),
        )
    }

    fn use_tools(
        &mut self,
        step: &'a Step,
        effect: &'a Effect,
        task: &'a AgentTask,
        held: Option<&Mark>,
        state: &mut State<'a>,
    ) {
        held.into_iter().for_each(|mark| self.check_agent(step, effect, task, mark, state));
        let project = self.project;
        // It may call them in any order, so each is tried on what all the others leave.
        for _ in 0..2 {
            for (tool, capability) in task
                .tools
                .iter()
                .filter_map(|tool| Some((tool, project.capabilities.get(&tool.name)?)))
            {
                let texts = capability
                    .args
                    .iter()
                    .flatten()
                    .filter(|(_, declared)| declared.ty.holds_text());
                let arguments: Vec<_> =
                    texts.filter_map(|(name, _)| Some((name.as_str(), held?.clone()))).collect();
                self.check_drivers(tool.span, capability, &arguments);
                held.into_iter().for_each(|mark| {
                    self.leave_in_files(tool.span, capability.conduct().writes, mark, state)
                });
                self.call_children(
                    tool.span,
                    capability,
                    Some(task.agent_name()),
                    &arguments,
                    &[],
                    state,
                );
                state.clear(RESULT);
            }
        }
    }

    fn call(
        &mut self,
        step: &'a Step,
        effect: &'a Effect,
        arguments: &[(&'a str, Mark)],
        state: &mut State<'a>,
    ) -> Option<Mark> {
        let (name, span) = (&effect.capability.name, effect.capability.span);
        let capability: &'a Capability = self.project.capabilities.get(name)?;
        let given = Mark::any(arguments.iter().map(|(_, mark)| mark));
        if name == builtin::ECHO {
            arguments.iter().for_each(|(field, mark)| {
                self.mark(state, Cell::Value(Untrusted, Slot::Field(field)), mark)
            });
            return given;
        }
        given.iter().for_each(|mark| self.check_call(step, capability, mark));
        self.check_drivers(span, capability, arguments);

        let conduct = capability.conduct();
        let source = capability.is_untrusted.then(|| self.source(name, span));
        let given = given.map(|mark| {
            self.extend(mark, span, format!("`{name}`"), format!("`{name}` is given it"))
        });
        let kept = Mark::any(source.iter().chain(&given));
        let read = Mark::any(state.files().map(|(_, mark)| mark).filter(|_| conduct.reads_files));
        let read = read.map(|mark| {
            self.extend(mark, span, format!("`{name}`"), format!("`{name}` may read it there"))
        });
        kept.iter().for_each(|mark| self.leave_in_files(step.span, conduct.writes, mark, state));
        let in_child =
            self.call_children(span, capability, self.caller, arguments, &effect.args, state);

        let met = Mark::any([&kept, &read, &in_child].into_iter().flatten());
        let is_only_child = !capability.is_built_in()
            && capability.drivers.iter().all(|driver| driver.workflow().is_some());
        self.mark_name(state, Untrusted, RESULT, if is_only_child { source } else { met.clone() });
        met
    }

    pub(super) fn leave_in_files(
        &mut self,
        writer: Span,
        reach: Reach,
        mark: &Mark,
        state: &mut State<'a>,
    ) {
        if reach != Reach::Nothing {
            let mark = self.extend(
                mark.clone(),
                writer,
                "the workspace",
                "it may be written to the workspace",
            );
            self.mark(state, Cell::Files(writer), &mark);
            (reach == Reach::Anywhere).then(|| self.mark(state, Cell::Host, &mark));
        }
    }

    /// Whatever could write files could have sent it, and so could whoever chose its name.
    pub(super) fn signal(&mut self, step: &'a Step, wait: &'a Wait, state: &mut State<'a>) {
        let named = self.text_in(state, wait.subject());
        let mark = Mark::any(named.iter().chain(state.files().map(|(_, mark)| mark)))
            .filter(|_| wait.is_for_signal());
        let mark = mark.map(|mark| {
            self.extend(mark, step.span, "a signal", "whoever has it may send this signal")
        });
        self.mark_name(state, Untrusted, RESULT, mark);
    }
}
