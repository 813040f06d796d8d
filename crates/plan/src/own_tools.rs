//! An agent's own tools: their names in `harness_tools`, and the actions that a policy sees of them.

use std::sync::{Arc, LazyLock};

use crate::{Capability, Class, Declaration, Named, Project, Span, Type, builtin};

pub const READ: &str = "host.read";
pub const WRITE: &str = "host.write";
pub const CONNECT: &str = "host.connect";
pub const TOOL: &str = "host.tool";

/// Where a step names none.
pub const DEFAULT: [&str; 3] = ["Read", "Glob", "Grep"];

/// These change no file by themselves.
const READING: [&str; 25] = [
    "Agent",
    "AskUserQuestion",
    "BashOutput",
    "EnterPlanMode",
    "ExitPlanMode",
    "Glob",
    "Grep",
    "KillShell",
    "LSP",
    "ListAgents",
    "Read",
    "ReportFindings",
    "SendMessage",
    "Skill",
    "Task",
    "TaskCreate",
    "TaskGet",
    "TaskList",
    "TaskOutput",
    "TaskStop",
    "TaskUpdate",
    "TodoWrite",
    "ToolSearch",
    "WebFetch",
    "WebSearch",
];

const WRITING: [&str; 14] = [
    "Bash",
    "CronCreate",
    "CronDelete",
    "CronList",
    "Edit",
    "EnterWorktree",
    "ExitWorktree",
    "Monitor",
    "MultiEdit",
    "NotebookEdit",
    "PowerShell",
    "ScheduleWakeup",
    "Workflow",
    "Write",
];

/// An entry of `harness_tools`, such as `Bash(git *)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant<'a> {
    pub tool: &'a str,
    pub pattern: Option<&'a str>,
}

impl<'a> Grant<'a> {
    pub fn new(entry: &'a str) -> Self {
        let (tool, rest) = entry.split_once('(').unzip();
        Self {
            tool: tool.unwrap_or(entry),
            pattern: rest.map(|rest| rest.strip_suffix(')').unwrap_or(rest)),
        }
    }

    pub fn only_reads(self) -> bool {
        READING.contains(&self.tool)
    }
}

pub fn known() -> impl Iterator<Item = &'static str> {
    READING.into_iter().chain(WRITING)
}

/// No step can call these, so they are not among a project's capabilities, and their names stay free.
pub fn actions() -> &'static [Arc<Capability>] {
    static ACTIONS: LazyLock<[Arc<Capability>; 4]> = LazyLock::new(|| {
        let action = |name, class, args: &[(&str, Type)]| {
            let args =
                args.iter().map(|(name, ty)| ((*name).to_owned(), Declaration::from(ty.clone())));
            Arc::new(Capability {
                args: Some(args.collect()),
                ..Capability::new(Named::new(name, Span::default()), class)
            })
        };
        [
            action(READ, Class::Read, &[("path", Type::String)]),
            action(WRITE, Class::Write, &[("path", Type::String)]),
            action(CONNECT, Class::Write, &[("host", Type::String), ("port", Type::Integer)]),
            action(TOOL, Class::Write, &[("name", Type::String)]),
        ]
    });
    &*ACTIONS
}

impl Project {
    /// What a use inside a sandbox is ruled on as.
    pub fn inner_action(&self, name: &str) -> Option<&Arc<Capability>> {
        let command = || self.capabilities.get(name).filter(|_| name == builtin::HOST_RUN);
        actions().iter().find(|action| action.name == name).or_else(command)
    }
}
