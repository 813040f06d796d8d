//! `troth audit`, and the commands that give it evidence: `export`, `key` and `transcript`.

use std::{fs::File, io::Write, path::PathBuf};

use serde_json::json;
use troth_engine::{
    Error, Home, Result, audit,
    audit::{Report, Verdict},
};

use super::engine;
use crate::{
    console::{Console, Exit},
    render,
};

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("subject").required(true).args(["run", "bundle", "spec", "session"])))]
pub(crate) struct Audit {
    /// A run's id, or `last`
    run: Option<String>,
    /// A transcript to compare with the record, besides the stored ones
    #[arg(long, value_name = "FILE")]
    transcript: Vec<PathBuf>,
    /// A file that `troth export` wrote
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    /// The public key of the bundle's signer, as `troth key` prints it
    #[arg(long, value_name = "FILE", conflicts_with_all = ["run", "spec"])]
    key: Option<PathBuf>,
    /// A Temper `*.ioa.toml`, to audit another system's run
    #[arg(long, value_name = "FILE", requires = "rows")]
    spec: Option<PathBuf>,
    /// That run's rows, as JSON Lines
    #[arg(long, value_name = "FILE", conflicts_with_all = ["run", "bundle"])]
    rows: Option<PathBuf>,
    /// The version of the spec that the run used
    #[arg(long, value_name = "DIGEST", conflicts_with_all = ["run", "bundle"])]
    spec_version: Option<String>,
    /// A `session.json` that workflow-server wrote
    #[arg(long, value_name = "FILE", requires = "corpus", conflicts_with_all = ["transcript", "key", "rows", "spec_version"])]
    session: Option<PathBuf>,
    /// The corpus that the session ran
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["run", "bundle", "spec"])]
    corpus: Option<PathBuf>,
    /// The session is still going, so having completed nothing is no fault
    #[arg(long, conflicts_with_all = ["run", "bundle", "spec"])]
    unfinished: bool,
}

#[derive(clap::Args)]
pub(crate) struct Export {
    /// A run's id, or `last`
    run: String,
    /// Write the bundle here, and not to stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct Transcript {
    file: PathBuf,
}

impl Audit {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let report = match (&self.bundle, self.spec.as_ref().zip(self.rows.as_ref())) {
            _ if let Some((session, corpus)) = self.session.as_ref().zip(self.corpus.as_ref()) => {
                troth_compat::audit_session(session, corpus, !self.unfinished)?
            }
            (Some(bundle), _) => audit::audit_bundle(
                &Home::from_environment()?,
                bundle,
                self.key.as_deref(),
                &self.transcript,
            )?,
            (_, Some((spec, rows))) => {
                audit::audit_foreign(spec, rows, &self.transcript, self.spec_version.as_deref())?
            }
            _ => {
                let engine = engine()?;
                audit::audit_run(
                    engine.ledger(),
                    &engine.ledger().resolve(&self.run.unwrap_or_default())?,
                    &self.transcript,
                )?
            }
        };
        console.answer(&report, render::audit::text)?;
        Ok(exit(&report))
    }
}

impl Export {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let engine = engine()?;
        let bundle = audit::export(engine.ledger(), &engine.ledger().resolve(&self.run)?)?;
        match self.output {
            Some(path) => {
                let write = |mut file: File| {
                    file.write_all(format!("{bundle:#}\n").as_bytes())?;
                    // Some file systems say that they are full only here.
                    if file.metadata()?.is_file() { file.sync_all() } else { Ok(()) }
                };
                File::create(&path).and_then(write).map_err(Error::io("write", &path))?;
                console.answer(&json!({ "bundle": path }), |_| {
                    format!("wrote {}; `troth key` prints the key that verifies it", path.display())
                })?;
            }
            None => console.json(&bundle)?,
        }
        Ok(Exit::Success)
    }
}

impl Transcript {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        console.answer(&audit::summarise_transcript(&self.file)?, render::audit::transcript)?;
        Ok(Exit::Success)
    }
}

pub(super) fn key(console: Console) -> Result<Exit> {
    let pem = Home::from_environment()?.public_key()?;
    console.answer(&json!({ "public_key": pem }), |_| pem.clone())?;
    Ok(Exit::Success)
}

pub(super) fn exit(report: &Report) -> Exit {
    match report.verdict() {
        Verdict::Pass => Exit::Success,
        Verdict::Fail => Exit::No,
        Verdict::Indeterminate => Exit::Unsettled,
    }
}
