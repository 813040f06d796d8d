//! `troth lane`

use std::{fmt::Write, path::PathBuf};

use serde_json::json;
use troth_engine::{Home, Result};
use troth_plan::value;
use troth_runtime::lanes::{self, Declared, Evidence, Kind, Order, Problem, Status, Verification};
use troth_sys::Stop;

use super::{one_of, stop_on_signals};
use crate::{
    console::{Console, Exit},
    render,
};

#[derive(clap::Subcommand)]
pub(crate) enum Lane {
    /// Give a declaration's digest, and find all that would have its run refused
    Check(Declaration),
    /// Run a declaration in a guest, and leave signed evidence
    Run(Declaration),
    /// Check a folder of evidence
    Verify {
        folder: PathBuf,
        /// The signer's public key, as `troth key` prints it
        #[arg(long, value_name = "FILE")]
        key: Option<PathBuf>,
        /// Build it again, and compare the outputs
        #[arg(long)]
        rebuild: bool,
        /// The clone to build from [default: the one around the current folder]
        #[arg(long, value_name = "FOLDER", requires = "rebuild")]
        repo: Option<PathBuf>,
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
    /// The root of a git clone [default: the one around the current folder]
    #[arg(long, value_name = "FOLDER")]
    repo: Option<PathBuf>,
    /// Fills the declaration's `commit`
    #[arg(long, value_name = "SHA")]
    commit: Option<String>,
    /// Fills it with the commit that is checked out
    #[arg(long, conflicts_with = "commit")]
    head: bool,
    #[arg(long, default_value = "namespace", value_parser = one_of::<Kind>())]
    guest: Kind,
}

impl Declaration {
    fn read(&self, console: Console) -> Result<Declared> {
        let head = self.head.then(|| lanes::head(self.repo.as_deref())).transpose()?;
        if matches!(head, Some((_, true))) {
            console
                .note("warning: the checkout has changes that are not committed, which a lane does not see");
        }
        let commit = head.map(|(commit, _)| commit).or(self.commit.clone());
        Ok(troth_analysis::lanes::declare(&self.file, commit.as_deref())?)
    }

    fn order<'a>(&'a self, declared: &'a Declared) -> Order<'a> {
        Order { declared, repository: self.repo.as_deref(), guest: self.guest }
    }
}

impl Lane {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let (home, stop) = (Home::from_environment, Stop::default());
        stop_on_signals(&stop)?;
        Ok(match self {
            Self::Check(given) => {
                let declared = given.read(console)?;
                let problems = lanes::check(&home()?, &given.order(&declared), stop)?;
                let valid = declared
                    .digest
                    .as_ref()
                    .filter(|_| problems.is_empty())
                    .map(|digest| format!("valid; its digest is {digest}"));
                let answer = json!({ "declaration_sha256": declared.digest, "problems": problems });
                console.answer(&answer, |_| valid.unwrap_or_else(|| list(&problems)))?;
                Exit::yes_if(problems.is_empty())
            }
            Self::Run(given) => {
                let (evidence, folder) =
                    lanes::run(&home()?, &given.order(&given.read(console)?), stop)?;
                let mut document = value::into_map(json!(evidence));
                document.insert("evidence_dir".into(), json!(folder));
                console.answer(&document, |_| {
                    format!("{}evidence: {}", describe(&evidence), folder.display())
                })?;
                Exit::yes_if(evidence.status == Status::Succeeded)
            }
            Self::Verify { folder, key, rebuild, repo } => {
                let mut found = lanes::verify(&home()?, &folder, key.as_deref())?;
                if rebuild {
                    found = lanes::rebuild(&home()?, &folder, found, repo.as_deref(), stop)?;
                }
                console.answer(&found, verdict)?;
                if found.problems.is_empty() && !found.verified {
                    Exit::Unsettled
                } else {
                    Exit::yes_if(found.verified)
                }
            }
            Self::Image { from } => {
                let digest = lanes::build_image(&home()?, &from)?;
                console.answer(&json!({ "image_sha256": digest }), |_| {
                    format!("built the image {digest}")
                })?;
                Exit::Success
            }
        })
    }
}

fn verdict(found: &Verification) -> String {
    let text = match (found.status.filter(|_| found.problems.is_empty()), found.signer_trusted) {
        (Some(status), true) => format!(
            "verified: the lane's status is {status}, at {}\n",
            found.commit.as_deref().unwrap_or("no commit")
        ),
        (Some(_), false) => {
            "the files are whole, but their signer is not known here; name its key with `--key`"
                .to_owned()
        }
        (None, _) => list(&found.problems),
    };
    let outcome = if found.verified { "gave the same outputs" } else { "came out otherwise" };
    text + &found
        .rebuild_dir
        .iter()
        .map(|folder| format!("a second build {outcome}: {folder}"))
        .collect::<String>()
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
