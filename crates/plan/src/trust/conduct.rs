//! What a step or a capability may do to files.

use troth_shell::Argument;

use crate::{
    AgentTask, Capability, Class, Effect, EffectKind, Expr, ExprKind, HarnessKind, Plan, Project,
    own_tools::Grant, value,
};

#[derive(Clone, Copy, Debug, Default)]
pub struct Conduct {
    pub reads_files: bool,
    /// Where it may leave the text that it holds.
    pub writes: Reach,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    #[default]
    Nothing,
    Workspace,
    Anywhere,
}

impl Capability {
    /// A workflow behind it answers for itself.
    pub fn conduct(&self) -> Conduct {
        let is_local = self.drivers.iter().any(|driver| driver.part("argv").is_some());
        let may_keep = self.class != Class::Read && (self.is_untrusted || !self.accepts_untrusted);
        Conduct {
            reads_files: is_local,
            writes: if is_local && may_keep { Reach::Anywhere } else { Reach::Nothing },
        }
    }
}

impl AgentTask {
    /// The key of the context that it shares with other steps.
    pub fn shared_context(&self) -> Option<String> {
        Some(format!("{}: {}", self.agent_name(), self.conversation.as_ref()?))
    }
}

impl Project {
    /// Nothing holds a `command` agent to its `harness_tools`.
    pub fn may_edit(&self, task: &AgentTask) -> bool {
        self.agents
            .get(task.agent_name())
            .is_some_and(|agent| agent.harness == HarnessKind::Command)
            || !task.own_tools().into_iter().all(|tool| Grant::new(tool).only_reads())
    }

    pub fn reads_files(&self, effect: &Effect) -> bool {
        !matches!(effect.kind, EffectKind::Call)
            || self
                .capabilities
                .get(&effect.capability.name)
                .is_some_and(|capability| capability.conduct().reads_files)
    }

    pub fn reach_of(&self, plan: &Plan, effect: &Effect) -> Reach {
        let may_write = match &effect.kind {
            EffectKind::Call => {
                return self
                    .capabilities
                    .get(&effect.capability.name)
                    .map(|each| each.conduct().writes)
                    .unwrap_or_default();
            }
            // Its outputs land in `run.dir`.
            EffectKind::Lane { .. } => return Reach::Workspace,
            EffectKind::Agent(task) => self.may_edit(task),
            EffectKind::Run { .. } => effect.argument("argv").is_none_or(|argv| {
                troth_shell::may_write(&argv_of(argv, |word| word.constant().is_some()))
            }),
        };
        match self.sandbox_of(plan, effect) {
            _ if !may_write => Reach::Nothing,
            Some(sandbox) if sandbox.write.is_empty() => Reach::Workspace,
            _ => Reach::Anywhere,
        }
    }
}

/// A command's words, with `0` for each value that only a run has.
pub fn argv_of(argv: &Expr, is_known: impl Fn(&Expr) -> bool) -> Vec<Argument> {
    fn written(part: &Expr) -> String {
        match (part.constant(), &part.kind) {
            (Some(fixed), _) => value::text(&fixed).into_owned(),
            (None, ExprKind::Text(parts)) => parts.iter().map(written).collect(),
            (None, _) => "0".to_owned(),
        }
    }
    argv.children().map(|word| Argument { text: written(word), is_known: is_known(word) }).collect()
}
