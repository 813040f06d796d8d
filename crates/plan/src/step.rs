//! Steps: the work inside an activity.

use std::{sync::Arc, time::Duration};

use crate::{Expr, ExprKind, Named, Project, Span, expr::Entry, own_tools, value};

/// Steps in order. Shared, so that a running strand can hold its place in one.
pub type Block = Arc<[Step]>;

#[derive(Clone, Debug)]
pub struct Step {
    pub id: String,
    pub span: Span,
    pub when: Option<Expr>,
    /// Each has to be true, and a fact about the files as they are.
    pub requires: Vec<Named>,
    pub kind: StepKind,
    /// Evaluated together, after the step's own work.
    pub set: Vec<Entry>,
}

#[derive(Clone, Debug)]
pub enum StepKind {
    Set,
    Effect(Box<Effect>),
    Ask(Ask),
    Wait(Wait),
    Assert {
        condition: Expr,
        message: Option<Expr>,
    },
    ForEach(Box<ForEach>),
    While(While),
    Parallel(Vec<Block>),
    /// Steps under one gate.
    Group(Block),
    /// Work that a delegated activity's agent does. Only its reads and writes are known.
    Instruction(Vec<Access>),
}

/// A step that passes through the gate.
#[derive(Clone, Debug)]
pub struct Effect {
    pub capability: Named,
    pub args: Vec<Entry>,
    pub kind: EffectKind,
    pub timeout: Option<Duration>,
    pub retry: Retry,
    pub is_idempotent: bool,
    pub on_error: Option<OnError>,
    pub sandbox: Option<Named>,
}

#[derive(Clone, Debug)]
pub enum EffectKind {
    Run { ok: ExitCodes },
    Call,
    Agent(Arc<AgentTask>),
    Lane { declaration: Named },
}

#[derive(Clone, Debug, PartialEq)]
pub enum ExitCodes {
    Any,
    Only(Vec<i64>),
}

impl Default for ExitCodes {
    fn default() -> Self {
        Self::Only(vec![0])
    }
}

impl ExitCodes {
    pub fn accepts(&self, code: i64) -> bool {
        match self {
            Self::Any => true,
            Self::Only(codes) => codes.contains(&code),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct AgentTask {
    pub using: Option<Named>,
    pub returns: Vec<Named>,
    pub tools: Vec<Named>,
    /// `None` leaves the harness its read-only tools.
    pub harness_tools: Option<Vec<Named>>,
    pub conversation: Option<String>,
    pub max_cost_usd: Option<f64>,
    pub max_tokens: Option<u64>,
    pub max_turns: Option<u64>,
}

impl AgentTask {
    /// As written in `harness_tools`.
    pub fn own_tools(&self) -> Vec<&str> {
        match &self.harness_tools {
            Some(tools) => tools.iter().map(|tool| tool.name.as_str()).collect(),
            None => own_tools::DEFAULT.into(),
        }
    }

    pub fn agent_name(&self) -> &str {
        self.using.as_ref().map_or(Project::DEFAULT_AGENT, |using| &using.name)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Retry {
    /// The first try included.
    pub attempts: u32,
    /// The wait before the second attempt. It doubles after each failure.
    pub backoff: Duration,
}

impl Retry {
    pub fn delay_after(&self, failures: u32) -> Duration {
        const LONGEST: Duration = Duration::from_secs(3600);
        self.backoff
            .saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)))
            .min(LONGEST.max(self.backoff))
    }
}

impl Default for Retry {
    fn default() -> Self {
        Self { attempts: 1, backoff: Duration::ZERO }
    }
}

#[derive(Clone, Debug, Default)]
pub struct OnError {
    pub set: Vec<Entry>,
    pub to: Option<Named>,
}

#[derive(Clone, Debug)]
pub struct Ask {
    pub question: Expr,
    pub options: Vec<Choice>,
    pub roles: Vec<Named>,
    /// The option that is taken when nobody answers in time.
    pub default: Option<(String, Duration)>,
    /// Its activity is not left until it has been answered.
    pub is_blocking: bool,
}

#[derive(Clone, Debug)]
pub struct Choice {
    pub id: String,
    pub label: Expr,
    pub needs_note: bool,
    pub set: Vec<Entry>,
    /// The values that a person clears by choosing it. The question shows each.
    pub vouch: Vec<Named>,
    /// Leaves the activity. Only delegated activities have such options.
    pub to: Option<Named>,
}

#[derive(Clone, Debug)]
pub enum Wait {
    /// A duration.
    For(Expr),
    /// A timestamp.
    Until(Expr),
    Signal {
        name: Expr,
        timeout: Option<Duration>,
    },
}

impl Wait {
    pub fn subject(&self) -> &Expr {
        let (Self::For(subject) | Self::Until(subject) | Self::Signal { name: subject, .. }) = self;
        subject
    }

    /// Whether it could wait for a signal of this name, as far as what is written out tells.
    pub fn may_take(&self, signal: &str) -> bool {
        let Self::Signal { name, .. } = self else { return false };
        let written = |part: Option<&Expr>| {
            part.and_then(Expr::constant).map(|fixed| value::text(&fixed).into_owned())
        };
        match (written(Some(name)), &name.kind) {
            (Some(fixed), _) => fixed == signal,
            (None, ExprKind::Text(parts)) => {
                let rest = signal.strip_prefix(&written(parts.first()).unwrap_or_default());
                rest.is_some_and(|rest| rest.ends_with(&written(parts.last()).unwrap_or_default()))
            }
            (None, _) => true,
        }
    }

    pub fn is_for_signal(&self) -> bool {
        matches!(self, Self::Signal { .. })
    }
}

#[derive(Clone, Debug)]
pub struct ForEach {
    pub over: Expr,
    /// The local name of the element.
    pub item: Option<Named>,
    pub body: Block,
    /// With a value, what the body writes is private to each element.
    pub concurrency: Option<usize>,
    /// An element that waits does not count toward `concurrency`.
    pub continues_on_wait: bool,
    pub collect: Vec<Entry>,
}

#[derive(Clone, Debug)]
pub struct While {
    pub condition: Expr,
    /// The body runs once before the first test.
    pub tests_last: bool,
    pub max: u64,
    pub fails_at_max: bool,
    pub body: Block,
}

#[derive(Clone, Debug)]
pub enum Access {
    Read(Expr),
    /// Used when it has a value, and not missed when it has none.
    Consult(Named),
    Write {
        variable: Named,
        value: Option<Expr>,
        is_artifact: bool,
    },
}

impl Step {
    pub fn new(id: Named, kind: StepKind) -> Self {
        Self { id: id.name, span: id.span, when: None, requires: Vec::new(), kind, set: Vec::new() }
    }

    pub fn effect(&self) -> Option<&Effect> {
        match &self.kind {
            StepKind::Effect(effect) => Some(effect),
            _ => None,
        }
    }

    pub fn blocks(&self) -> &[Block] {
        match &self.kind {
            StepKind::ForEach(each) => std::slice::from_ref(&each.body),
            StepKind::While(While { body, .. }) | StepKind::Group(body) => {
                std::slice::from_ref(body)
            }
            StepKind::Parallel(branches) => branches,
            _ => &[],
        }
    }

    /// The activities that this step can leave for, ahead of the routes.
    pub fn exits(&self) -> Vec<&Named> {
        match &self.kind {
            StepKind::Effect(effect) => {
                effect.on_error.iter().flat_map(|handler| &handler.to).collect()
            }
            StepKind::Ask(ask) => ask.options.iter().flat_map(|option| &option.to).collect(),
            _ => Vec::new(),
        }
    }
}

impl Effect {
    pub fn new(capability: Named, args: Vec<Entry>, kind: EffectKind) -> Self {
        let retry = Retry::default();
        Self {
            capability,
            args,
            kind,
            timeout: None,
            retry,
            is_idempotent: false,
            on_error: None,
            sandbox: None,
        }
    }

    pub fn argument(&self, name: &str) -> Option<&Expr> {
        self.args.iter().find(|argument| argument.name == name).map(|argument| &argument.value)
    }

    pub fn agent(&self) -> Option<&Arc<AgentTask>> {
        match &self.kind {
            EffectKind::Agent(task) => Some(task),
            _ => None,
        }
    }

    /// The step's own capability, and those that its agent may call.
    pub fn capabilities(&self) -> impl Iterator<Item = &Named> {
        [&self.capability].into_iter().chain(self.agent().into_iter().flat_map(|task| &task.tools))
    }
}

/// Every step of a block in document order, nested ones included.
pub fn all_steps(block: &[Step]) -> impl Iterator<Item = &Step> {
    let mut pending = vec![block.iter()];
    std::iter::from_fn(move || {
        loop {
            let Some(step) = pending.last_mut()?.next() else {
                pending.pop();
                continue;
            };
            pending.extend(step.blocks().iter().rev().map(|block| block.iter()));
            return Some(step);
        }
    })
}
