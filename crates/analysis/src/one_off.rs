//! `troth do`: a workflow that is made from one prompt.

use std::path::Path;

use serde_json::json;
use troth_load::{PROJECT_FILE, Snapshot, edit, snapshot::read_text, yaml};
use troth_plan::{Project, Sandbox, Value};

use crate::{Error, Result, Workflow};

/// The name that such a workflow has in place of a file's.
pub const FILE: &str = "(troth do)";
const TEMPLATE: &str = include_str!("one_off.yaml");

pub struct OneOff {
    pub name: String,
    pub prompt: String,
    /// A shell line.
    pub check: Option<String>,
    pub attempts: u32,
    pub budget: Option<f64>,
    pub using: Option<String>,
    pub sandbox: Option<String>,
    pub hosts: Vec<String>,
}

pub struct Written {
    pub workflow: String,
    /// The project file, where it needs a sandbox added.
    pub project: Option<String>,
}

impl OneOff {
    pub const ATTEMPTS: u32 = 5;

    pub fn write(&self, root: &Path) -> Result<Written> {
        let text = match read_text(&root.join(PROJECT_FILE)) {
            Err(error) if error.is_not_found() => String::new(),
            text => text?,
        };
        let settings = yaml::parse_text(Default::default(), &text).0.to_value();
        let entry = |list: &str, name: &str| settings.get(list).and_then(|list| list.get(name));
        let agent = match &self.using {
            Some(name) => name.as_str(),
            None if entry("agents", Project::DEFAULT_AGENT).is_some() => Project::DEFAULT_AGENT,
            None => installed_agent()?,
        };
        let own = entry("agents", agent).and_then(|agent| agent.get("sandbox")?.as_str());
        let (mut sandbox, mut project) =
            (self.sandbox.as_deref().or(own).unwrap_or(Sandbox::WORKSPACE).to_owned(), None);
        if !self.hosts.is_empty() {
            let base = entry("sandboxes", &sandbox)
                .cloned()
                .or_else(|| (sandbox == Sandbox::WORKSPACE).then(|| json!({})));
            let base = base.ok_or_else(|| {
                Error::Usage(format!(
                    "`--allow` needs a sandbox, and the project has none named `{sandbox}`"
                ))
            })?;
            let mut names = (1..).map(|number| {
                if number == 1 { self.name.clone() } else { format!("{}-{number}", self.name) }
            });
            sandbox = names.find(|name| entry("sandboxes", name).is_none()).unwrap_or_default();
            project = Some(with_sandbox(&text, &settings, &sandbox, base, &self.hosts)?);
        }
        let limits = self.budget.map_or("{ wait: 12h }".to_owned(), |most| {
            format!("{{ wait: 12h, cost_usd: {most} }}")
        });
        let values = [
            ("NAME", json!(self.name).to_string()),
            ("TASK", json!(self.prompt).to_string()),
            ("CHECK", json!(self.check).to_string()),
            ("ATTEMPTS", self.attempts.to_string()),
            ("AGENT", json!(agent).to_string()),
            ("SANDBOX", json!(sandbox).to_string()),
            ("LIMITS", limits),
        ];
        // The template is two documents: with a check, and without.
        let template =
            TEMPLATE.split("---\n").nth(usize::from(self.check.is_none())).unwrap_or_default();
        let filled = template.split('%').map(|part| {
            values.iter().find(|(name, _)| *name == part).map_or(part, |(_, value)| value)
        });
        Ok(Written { workflow: filled.collect(), project })
    }
}

impl Written {
    /// No file is needed.
    pub fn load(&self, root: &Path) -> Result<Workflow> {
        let project = self.project.iter().map(|text| (PROJECT_FILE.to_owned(), text.clone()));
        Workflow::load(
            Snapshot::live(root).with(project.chain([(FILE.to_owned(), self.workflow.clone())])),
            FILE,
        )
    }
}

fn installed_agent() -> Result<&'static str> {
    let found = ["claude", "codex"]
        .into_iter()
        .find(|name| troth_sys::process::find_program(name, Path::new("")).is_some());
    found.ok_or_else(|| Error::Usage("neither `claude` nor `codex` is on the `PATH`; `troth doctor` says how to install them".to_owned()))
}

fn with_sandbox(
    text: &str,
    settings: &Value,
    name: &str,
    base: Value,
    hosts: &[String],
) -> Result<String> {
    let part = |of: &Value, key| of.get(key).cloned().unwrap_or_default();
    let with = |of: Value, key: &str, part: Value| {
        Value::from_iter(
            troth_plan::value::into_map(of).into_iter().chain([(key.to_owned(), part)]),
        )
    };
    let network = part(&base, "network")
        .as_array()
        .into_iter()
        .flatten()
        .cloned()
        .chain(hosts.iter().map(|host| json!(host)))
        .collect();
    let sandbox = with(base, "network", network);
    if settings.is_null() {
        return Ok(format!("{text}\nsandboxes:\n  {name}: {sandbox}\n").trim_start().to_owned());
    }
    let wanted =
        with(settings.clone(), "sandboxes", with(part(settings, "sandboxes"), name, sandbox));
    edit::reshape(text, &wanted).ok_or_else(|| {
        Error::Usage(format!(
            "cannot add a sandbox to `{PROJECT_FILE}`; add it there, and name it with `--sandbox`"
        ))
    })
}
