//! `troth do`

use std::path::{Path, PathBuf};

use serde_json::json;
use troth_analysis::{
    current_project, files,
    one_off::{OneOff, Written},
};
use troth_engine::{Error, Result};
use troth_load::{PROJECT_FILE, snapshot::project_root};
use troth_plan::{Map, Severity};
use troth_runtime::{Origin, lanes};

use super::{interruptible_engine, watch::Watch};
use crate::{
    console::{Console, Exit},
    progress::Progress,
    render,
};

#[derive(clap::Args)]
pub(crate) struct Do {
    /// The task, in words
    #[arg(value_parser = words)]
    prompt: String,
    /// A shell line that must pass; the agent is shown each failure
    #[arg(long, value_name = "COMMAND", value_parser = words)]
    check: Option<String>,
    /// How often the agent may try for the check
    #[arg(long, value_name = "COUNT", default_value_t = OneOff::ATTEMPTS, requires = "check", value_parser = clap::value_parser!(u32).range(1..=100))]
    attempts: u32,
    /// The most that it may cost
    #[arg(long, value_name = "DOLLARS", value_parser = dollars)]
    budget: Option<f64>,
    /// `claude`, `codex`, or one of the project's agents [default: the project's, or the first that is installed]
    #[arg(long, value_name = "AGENT")]
    using: Option<String>,
    /// One of the project's sandboxes, or `none` [default: the worktree, with no network]
    #[arg(long, value_name = "NAME")]
    sandbox: Option<String>,
    /// A host that the sandbox may reach
    #[arg(long, value_name = "HOST")]
    allow: Vec<String>,
    /// Write the workflow to this `*.troth.yaml` file, and run nothing
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    #[command(flatten)]
    watch: Watch,
}

fn words(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("it is empty") } else { Ok(text.to_owned()) }
}

fn dollars(text: &str) -> Result<f64, &'static str> {
    text.trim_start_matches('$')
        .parse()
        .ok()
        .filter(|amount: &f64| amount.is_finite() && *amount > 0.0)
        .ok_or("expected a number above 0")
}

impl Do {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let Self { prompt, check, attempts, budget, using, sandbox, allow, save, watch } = self;
        let stem = save.as_ref().and_then(|file| file.file_name()?.to_str()?.split('.').next());
        let name = stem
            .filter(|stem| !stem.is_empty())
            .unwrap_or("do")
            .replace(|c: char| !c.is_alphanumeric() && c != '_', "-");
        let task = OneOff { name, prompt, check, attempts, budget, using, sandbox, hosts: allow };
        if let Some(file) = save {
            return self::save(console, &task, &file);
        }
        let root = current_project()?;
        let (workflow, engine) = (task.write(&root)?.load(&root)?, interruptible_engine()?);
        let notes =
            workflow.examined.findings.iter().filter(|finding| finding.severity == Severity::Note);
        notes.for_each(|note| console.note(&format!("note: {}", note.message)));
        let origin = Origin { workdir: Some(files::current_folder()?), ..Origin::default() };
        let started = engine.runtime.start(&workflow, Map::new(), origin)?;
        if lanes::head(None).is_ok_and(|(_, is_edited)| is_edited) {
            console.note("note: the agent begins from your last commit, without the changes that you have not committed");
        }
        watch.start(&engine, console, started, Progress::new(console, watch.quiet))
    }
}

fn save(console: Console, task: &OneOff, file: &Path) -> Result<Exit> {
    let folder = files::current_folder()?.join(file).with_file_name("");
    let root = project_root(&folder).unwrap_or(&folder);
    let written = task.write(root)?;
    written.load(root)?.checked()?;
    let Written { workflow, project } = written;
    let create = std::fs::create_dir_all(&folder).and_then(|()| std::fs::File::create_new(file));
    create
        .and_then(|mut new| std::io::Write::write_all(&mut new, workflow.as_bytes()))
        .map_err(Error::io("create", file))?;
    let settings = root.join(PROJECT_FILE);
    if let Some(text) = &project {
        let bytes =
            troth_load::snapshot::encode_like(&std::fs::read(&settings).unwrap_or_default(), text);
        std::fs::write(&settings, bytes).map_err(Error::io("write", &settings))?;
    }
    let also = project
        .as_ref()
        .map(|_| format!(", and its sandbox to {}", render::path(&settings)))
        .unwrap_or_default();
    let answer = json!({ "workflow": file, "project": project.map(|_| settings) });
    console.answer(&answer, |_| {
        format!("wrote {0}{also}\nRun it with: troth run {0}", file.display())
    })?;
    Ok(Exit::Success)
}
