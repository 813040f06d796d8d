//! The commands, a file for each family.

mod audit;
mod call;
mod check;
mod decision;
mod init;
mod install;
mod lane;
mod ledger;
mod login;
mod look;
mod mcp;
mod one_off;
mod policy;
mod proofs;
mod run;
mod serve;
mod test;
mod token;
mod triggers;
mod watch;
mod work;
mod worker;

use std::str::FromStr;

use clap::{
    Subcommand,
    builder::{PossibleValuesParser, TypedValueParser},
};
use strum::VariantNames;
use troth_engine::{Engine, Error, Home, Result};
use troth_sys::Stop;

use crate::console::{Console, Exit};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Have an agent do one task, in a worktree and a sandbox
    Do(one_off::Do),
    /// Start a project here, with a workflow that runs as it is
    Init(init::Init),
    /// Find what is wrong with workflows, without running them
    Check(check::Check),
    /// Say what a workflow may do at worst, on any path
    Bounds(proofs::Bounds),
    /// Draw a workflow's activities and routes
    Graph(check::Graph),
    /// Print the JSON Schema of a file format
    Schema(init::Schema),
    /// Run test files, with every effect scripted
    Test(test::Test),
    /// Check a workflow and run it
    Run(run::Start),
    /// List runs, newest first
    Runs(look::Runs),
    /// Show a run's state, variables and cost
    Show(look::Show),
    /// Show a run's events
    Log(look::Log),
    /// Say what needs you, what has finished or failed, and what it cost
    Report(look::Report),
    /// Show what a run has changed, committed or not
    Changes(work::Changes),
    /// Merge a run's work into the current branch
    Merge(work::Merge),
    /// Remove the worktrees and branches that are merged or empty
    Clean(work::Clean),
    /// Send a run's agent a message
    Tell(run::Tell),
    /// Continue a run that was interrupted
    Resume(run::Resume),
    /// Go on from a run that failed or was cancelled, in a new one
    Retry(run::Retry),
    /// Send a run a signal, and continue it
    Signal(run::Signal),
    /// Stop a run; its `finally` still runs, unless you force it
    Cancel(run::Cancel),
    /// List the questions that wait for a person
    Inbox,
    /// Answer a question, and continue its run
    Answer(run::Answer),
    /// Propose changes to a workflow, apply them and measure them
    #[command(subcommand)]
    Decision(decision::Decision),
    /// Compare two versions of a workflow, and find what the new one left behind
    Diff(decision::Diff),
    /// Serve the console and the API, fire schedules and triggers, and recover interrupted runs
    Serve(serve::Serve),
    /// Show each schedule's next slot, and what became of its last ones
    Schedules(serve::Schedules),
    /// Show what has arrived at each trigger, or try one on a saved payload
    Triggers(triggers::Triggers),
    /// Drive the runs that Temporal hands out
    Worker(worker::Worker),
    /// Copy the ledger to PostgreSQL, drop old runs, or fetch a run's files
    #[command(subcommand)]
    Ledger(ledger::Ledger),
    /// Call a capability through the gate
    Call(call::Call),
    /// See more of a call's result
    Expand(call::Expand),
    /// Show who made a call, which policy decided, and what happened
    Explain(call::Explain),
    /// Try a policy on past rulings
    #[command(subcommand)]
    Policy(policy::Policy),
    /// Create, list and revoke tokens, for people and for agents
    #[command(subcommand)]
    Token(token::Token),
    /// Sign in to an MCP server that needs OAuth
    Login(login::Login),
    /// Check, run and verify declared builds
    #[command(subcommand)]
    Lane(lane::Lane),
    /// Serve workflows to an agent in an editor, over MCP on stdio
    Mcp(mcp::Mcp),
    #[command(hide = true)]
    Hook,
    /// Check that a run followed its workflow
    Audit(audit::Audit),
    /// Write a run's evidence as one signed bundle
    Export(audit::Export),
    /// Sign what a run has proved of its last tree, or verify that
    #[command(subcommand)]
    Receipt(proofs::Receipt),
    /// Print the public key that verifies bundles, receipts and lane evidence
    Key,
    /// Summarise an agent's transcript
    Transcript(audit::Transcript),
    /// Say which optional programs are missing, and what each is for
    Doctor,
    /// Print a shell's completion script
    Completions(install::Completions),
}

impl Command {
    pub(crate) fn run(self, console: Console) -> Result<Exit> {
        match self {
            Self::Do(command) => command.run(console),
            Self::Report(command) => command.run(console),
            Self::Changes(command) => command.run(console),
            Self::Merge(command) => command.run(console),
            Self::Clean(command) => command.run(console),
            Self::Tell(command) => command.run(console),
            Self::Triggers(command) => command.run(console),
            Self::Init(command) => command.run(console),

            Self::Check(command) => command.run(console),
            Self::Bounds(command) => command.run(console),
            Self::Receipt(command) => command.run(console),
            Self::Graph(command) => command.run(console),
            Self::Schema(command) => command.run(console),
            Self::Test(command) => command.run(console),
            Self::Mcp(command) => command.run(),
            Self::Hook => mcp::hook(),
            Self::Lane(command) => command.run(console),
            Self::Run(command) => command.run(console),
            Self::Runs(command) => command.run(console),
            Self::Show(command) => command.run(console),
            Self::Log(command) => command.run(console),
            Self::Resume(command) => command.run(console),
            Self::Retry(command) => command.run(console),
            Self::Signal(command) => command.run(console),
            Self::Cancel(command) => command.run(console),
            Self::Inbox => look::inbox(console),
            Self::Answer(command) => command.run(console),
            Self::Decision(command) => command.run(console),
            Self::Diff(command) => command.run(console),
            Self::Serve(command) => command.run(console),
            Self::Schedules(command) => command.run(console),
            Self::Worker(command) => command.run(console),
            Self::Ledger(command) => command.run(console),
            Self::Call(command) => command.run(console),
            Self::Expand(command) => command.run(console),
            Self::Explain(command) => command.run(console),
            Self::Policy(command) => command.run(console),
            Self::Token(command) => command.run(console),
            Self::Login(command) => command.run(console),
            Self::Audit(command) => command.run(console),
            Self::Export(command) => command.run(console),
            Self::Doctor => install::doctor(console),
            Self::Completions(command) => command.run(console),
            Self::Key => audit::key(console),
            Self::Transcript(command) => command.run(console),
        }
    }
}

fn engine() -> Result<Engine> {
    worker::with_dispatcher(Engine::new(troth_engine::Ledger::from_environment()?))
}

/// An engine for a command that acts in a person's name.
fn acting_engine() -> Result<Engine> {
    Home::from_environment()?.refuse_agents().and_then(|()| engine())
}

/// An engine for a command that has effects. The first signal stops them and leaves every run
/// resumable; a second one ends the process at once.
fn interruptible_engine() -> Result<Engine> {
    acting_engine().and_then(|engine| stop_on_signals(&engine.runtime.interrupt).map(|()| engine))
}

fn stop_on_signals(stop: &Stop) -> Result<()> {
    troth_sys::host::stop_on_signals(stop.clone(), Exit::Unsettled as i32)
        .map_err(|cause| Error::Setup(format!("cannot handle signals: {cause}")))
}

/// Reads `name=value`.
pub(crate) fn assignment(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("expected `name=value`")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

/// Reads one of an enum's names, and lists them in the help.
fn one_of<T>() -> impl TypedValueParser<Value = T>
where
    T: FromStr<Err = strum::ParseError> + VariantNames + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(T::VARIANTS).try_map(|name| name.parse::<T>())
}
