//! `troth lane`

use std::{fmt::Write, path::PathBuf};

use serde_json::json;
use troth_engine::{Home, Result};
use troth_plan::value;
use troth_runtime::lanes::{self, Evidence, Kind, Order, Problem, Status};
use troth_sys::Stop;

use super::{one_of, stop_on_signals};
use crate::{
    console::{Console, Exit},
    render,
};

#[derive(clap::Subcommand)]
pub(crate) enum Lane {
    /// Validate a declaration and give its digest; with --repo, look at its commit too
    Check(Declaration),
    /// Run a declaration in a guest, and leave signed evidence
    Run(Declaration),
    /// Check a folder of evidence
    Verify {
        folder: PathBuf,
        /// The signer's public key, as `troth key` prints it
        #[arg(long, value_name = "FILE")]
        key: Option<PathBuf>,
    },
    /// Build the virtual machine's image from the distribution's kernel and BusyBox
    Image {
        /// Where those packages are installed or unpacked
        #[arg(long, value_name = "FOLDER", default_value = "/")]
        from: PathBuf,
    },
}

#[derive(clap::Args)]
pub(crate) struct Declaration {
    file: PathBuf,
    /// The root of a git clone [default for `run`: the one around the current folder]
    #[arg(long, value_name = "FOLDER")]
    repo: Option<PathBuf>,
    /// Fills the declaration's `commit`
    #[arg(long, value_name = "SHA")]
    commit: Option<String>,
    #[arg(long, default_value = "namespace", value_parser = one_of::<Kind>())]
    guest: Kind,
}

impl Lane {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        Ok(match self {
            Self::Check(Declaration { file, repo, commit, .. }) => {
                let declared =
                    troth_analysis::lanes::declare(&file, commit.as_deref(), repo.as_deref())?;
                let valid = declared
                    .digest
                    .as_ref()
                    .filter(|_| declared.problems.is_empty())
                    .map(|digest| format!("valid; its digest is {digest}"));
                console.answer(&json!({ "declaration_sha256": declared.digest, "problems": declared.problems }), |_| valid.unwrap_or_else(|| list(&declared.problems)))?;
                Exit::yes_if(declared.problems.is_empty())
            }
            Self::Run(Declaration { file, repo, commit, guest }) => {
                let (declared, stop) = (
                    troth_analysis::lanes::declare(&file, commit.as_deref(), None)?,
                    Stop::default(),
                );
                stop_on_signals(&stop)?;
                let (evidence, folder) = lanes::run(
                    &Home::from_environment()?,
                    &Order { declared: &declared, repository: repo.as_deref(), guest },
                    stop,
                )?;
                let mut document = value::into_map(json!(evidence));
                document.insert("evidence_dir".into(), json!(folder));
                console.answer(&document, |_| {
                    format!("{}evidence: {}", describe(&evidence), folder.display())
                })?;
                Exit::yes_if(evidence.status == Status::Succeeded)
            }
            Self::Verify { folder, key } => {
                let found = lanes::verify(&Home::from_environment()?, &folder, key.as_deref())?;
                console.answer(&found, |found| match (found.status.filter(|_| found.problems.is_empty()), found.signer_trusted) {
                    (Some(status), true) => format!("verified: the lane's status is {status}, at {}", found.commit.as_deref().unwrap_or("no commit")),
                    (Some(_), false) => "the files are whole, but their signer is not known here; name its key with `--key`".to_owned(),
                    (None, _) => list(&found.problems),
                })?;
                if found.problems.is_empty() && !found.verified {
                    Exit::Unsettled
                } else {
                    Exit::yes_if(found.verified)
                }
            }
            Self::Image { from } => {
                let digest = lanes::build_image(&Home::from_environment()?, &from)?;
                console.answer(&json!({ "image_sha256": digest }), |_| {
                    format!("built the image {digest}")
                })?;
                Exit::Success
            }
        })
    }
}

fn list(problems: &[Problem]) -> String {
    problems.iter().map(|problem| format!("{}: {}\n", problem.id, problem.message)).collect()
}

fn describe(evidence: &Evidence) -> String {
    let mut text = format!(
        "lane {} in a {} guest: {}\n",
        evidence.lane.id, evidence.lane.guest, evidence.status
    );
    for phase in &evidence.phases {
        _ = writeln!(
            text,
            "  {}: {} ({}; see {})",
            phase.name,
            phase.result,
            render::millis(phase.duration_ms),
            phase.log
        );
    }
    for output in &evidence.outputs {
        _ = writeln!(text, "  outputs/{} ({} bytes)", output.path, output.bytes);
    }
    text + &render::indent(&list(&evidence.problems), 2)
}
