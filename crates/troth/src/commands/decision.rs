//! `troth decision` and `troth diff`.

use std::path::PathBuf;

use serde_json::json;
use troth_engine::{Result, decisions, decisions::Proof};

use super::{acting_engine, assignment, engine, interruptible_engine};
use crate::{
    console::{Console, Exit},
    progress::Progress,
    render,
};

#[derive(clap::Subcommand)]
pub(crate) enum Decision {
    /// Put a decision file's question in the inbox
    Propose { file: PathBuf },
    /// List decisions, and what has become of each
    List,
    /// Show a decision's question, answer, change and impact
    Show { decision: String },
    /// Undo an applied decision
    Revert {
        decision: String,
        #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
        note: String,
    },
    /// Apply a workflow's answered decisions now, fixers first
    Apply { workflow: PathBuf },
    /// Close a decision that has not been applied
    Withdraw {
        decision: String,
        #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
        note: String,
    },
    /// Compare the runs before and after an applied decision
    Impact { decision: String },
}

#[derive(clap::Args)]
pub(crate) struct Diff {
    /// The old version, or with `--against` the workflow
    old: PathBuf,
    #[arg(required_unless_present = "against", conflicts_with = "against")]
    new: Option<PathBuf>,
    /// Compare the workflow, with its project and policy, to what this git revision has
    #[arg(long, value_name = "REVISION")]
    against: Option<String>,
    /// Exit 1 if the change widens what the workflow may do
    #[arg(long)]
    no_widening: bool,
    /// A name or a path that must not be mentioned any more
    #[arg(long, value_name = "TEXT")]
    forbid: Vec<String>,
    /// A removed name that may still be mentioned
    #[arg(long, value_name = "NAME")]
    allow: Vec<String>,
    /// Exactly what an activity must read
    #[arg(long, value_name = "ACTIVITY=NAME,…", value_parser = assignment)]
    expected_reads: Vec<(String, String)>,
}

impl Decision {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        match self {
            Self::Propose { file } => console.answer(
                &{
                    let engine = acting_engine()?;
                    decisions::propose(engine.ledger(), &engine.runtime.user, &file)?
                },
                |decision| {
                    if decision.repeats > 0 {
                        return format!(
                            "It joins one that is still open:\n{}",
                            render::decision::standing(decision)
                        );
                    }
                    format!(
                        "{}Answer with: troth answer {} OPTION",
                        render::run::question(&decision.as_question()),
                        decision.id
                    )
                },
            )?,
            Self::List => {
                let decisions = decisions::list(engine()?.ledger(), None)?;
                console.answer(&json!({ "decisions": decisions }), |_| {
                    render::decision::list(&decisions, "There are no decisions.")
                })?;
            }
            Self::Show { decision } => {
                let engine = engine()?;
                let (decision, impact) = (
                    decisions::find(engine.ledger(), &decision)?,
                    decisions::impact(engine.ledger(), &decision)?,
                );
                let mut document = troth_plan::value::into_map(json!(decision));
                document.insert("impact".into(), json!(impact));
                console.answer(&document, |_| render::decision::details(&decision, &impact))?;
            }
            Self::Revert { decision, note } => {
                let runtime = interruptible_engine()?.runtime;
                console.answer(
                    &decisions::revert(&runtime, &decision, &note, &Progress::new(console, false))?,
                    |undone| {
                        render::decision::standing(undone)
                            + &undone
                                .applied
                                .iter()
                                .map(|applied| render::indent(&applied.diff, 2))
                                .collect::<String>()
                    },
                )?
            }
            Self::Apply { workflow } => {
                let application = decisions::apply(
                    &interruptible_engine()?.runtime,
                    &workflow,
                    &Progress::new(console, false),
                )?;
                console.answer(&application, |done| {
                    render::decision::list(&done.decisions, "No answered decision is waiting.")
                })?;
                return Ok(Exit::yes_if(application.failed.is_empty()));
            }
            Self::Withdraw { decision, note } => console.answer(
                &{
                    let engine = acting_engine()?;
                    decisions::withdraw(engine.ledger(), &engine.runtime.user, &decision, &note)?
                },
                render::decision::standing,
            )?,
            Self::Impact { decision } => console.answer(
                &decisions::impact(engine()?.ledger(), &decision)?,
                render::decision::impact,
            )?,
        }
        Ok(Exit::Success)
    }
}

impl Diff {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let names = |list: String| {
            list.split(',')
                .map(str::trim)
                .filter(|name| !name.is_empty())
                .map(str::to_owned)
                .collect()
        };
        let expected_reads = self
            .expected_reads
            .into_iter()
            .map(|(activity, list)| (activity, names(list)))
            .collect();
        let proof = Proof {
            forbidden_references: self.forbid,
            allowed_references: self.allow,
            expected_reads,
            ..Proof::default()
        };
        let receipt = match &self.new {
            Some(new) => decisions::diff(&self.old, new, &proof, self.no_widening)?,
            None => decisions::diff_with_revision(
                &self.against.unwrap_or_default(),
                &self.old,
                &proof,
                self.no_widening,
            )?,
        };
        console.answer(&receipt, render::decision::receipt)?;
        Ok(Exit::yes_if(receipt.passed))
    }
}
