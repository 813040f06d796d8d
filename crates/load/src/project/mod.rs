//! The project file, `troth.yaml`.

mod capability;
mod sandbox;
mod spending;

use std::sync::Arc;

use indexmap::IndexMap;
use troth_plan::{
    Agent, Capability, Finding, HarnessKind, Means, Named, Notify, Permissions, Plan, Project,
    Type, limits::DEFAULT_STALL,
};

use crate::{ReadError, Reader, Snapshot, native, yaml::Node};

pub const PROJECT_FILE: &str = "troth.yaml";

const KEYS: [&str; 9] = [
    "agents",
    "sandboxes",
    "secrets",
    "capabilities",
    "roles",
    "policy",
    "notify",
    "prices",
    "budget",
];

pub(crate) fn load(snapshot: &mut Snapshot) -> Result<(Project, Vec<Finding>), ReadError> {
    let mut project = Project::default();
    let (reader, root) = match snapshot.read(PROJECT_FILE) {
        Ok(file) => Reader::open(file),
        // A dangling link is a project that cannot be read, which must not mean the default policy.
        Err(error) if error.is_not_found() && !snapshot.has_link(PROJECT_FILE) => {
            return Ok((project, Vec::new()));
        }
        Err(error) => return Err(error),
    };
    if root.is_null() {
        return Ok((project, Vec::new()));
    }
    let fields = reader.fields(&root, "the project file", &KEYS);
    for (name, node) in reader.entries(fields.get("agents")) {
        project.agents.extend(agent(&reader, node).map(|agent| (name.name.clone(), agent)));
    }
    for (name, node) in reader.entries(fields.get("sandboxes")) {
        project.sandboxes.insert(name.name.clone(), sandbox::read(&reader, name, node));
    }
    for (name, node) in reader.entries(fields.get("secrets")) {
        let variable =
            reader.text(reader.require(&reader.fields(node, "a secret", &["env"]), "env"));
        project.secrets.insert(name.name.clone(), variable.unwrap_or_default());
    }
    let roles = reader.entries(fields.get("roles")).iter();
    project.permissions = Permissions {
        roles: roles.map(|(who, node)| (who.name.clone(), reader.texts(Some(node)))).collect(),
        policy: fields.entry("policy").and_then(|(_, node)| reader.named(node)),
    };
    project.notify = fields.get("notify").map(|node| notify(&reader, node));
    project.prices = spending::prices(&reader, fields.get("prices"));
    project.budget = fields.get("budget").and_then(|node| spending::budget(&reader, node));

    let mut wrapped = Vec::new();
    for (name, node) in reader.entries(fields.get("capabilities")) {
        for mut capability in capability::read(&reader, name, node) {
            wrapped.extend(load_wrapped(
                snapshot,
                &reader,
                &mut capability,
                &mut project.workflows,
            ));
            match project.capabilities.entry(capability.name.clone()) {
                indexmap::map::Entry::Vacant(place) => drop(place.insert(Arc::new(capability))),
                // The name was free in the first release.
                indexmap::map::Entry::Occupied(mut taken)
                    if taken.key() == troth_plan::builtin::RECEIPT && taken.get().is_built_in() =>
                {
                    drop(taken.insert(Arc::new(capability)))
                }
                indexmap::map::Entry::Occupied(taken) => {
                    reader.report(Finding::invalid(
                        capability.span,
                        format!("there is already a capability `{}`", taken.key()),
                    ));
                }
            }
        }
    }
    let mut findings = reader.take_findings();
    project.is_partial = !findings.is_empty();
    findings.extend(wrapped);
    Ok((project, findings))
}

/// Loads the workflows behind a capability. The first driver's gives it its signature.
fn load_wrapped(
    snapshot: &mut Snapshot,
    reader: &Reader,
    capability: &mut Capability,
    workflows: &mut IndexMap<String, Arc<Plan>>,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    for Named { name: path, span } in
        capability.drivers.iter().filter_map(|driver| driver.workflow())
    {
        if !workflows.contains_key(path)
            && let Some(file) =
                reader.accept(*span, snapshot.read(path).map_err(|error| error.to_string()))
        {
            let (plan, faults) = native::load(snapshot, &file);
            workflows.insert(path.clone(), Arc::new(plan));
            findings.extend(faults);
        }
    }
    if let Some(plan) =
        capability.drivers.first().and_then(|driver| workflows.get(&driver.workflow()?.name))
    {
        let variables = plan.variables();
        let output = |output: &Named| {
            Some((output.name.clone(), (*variables.get(output.name.as_str())?).clone()))
        };
        capability.result =
            Type::Object(Arc::new(plan.outputs.iter().filter_map(output).collect()));
        capability.args = Some(plan.inputs.clone());
        capability.description = capability.description.take().or_else(|| plan.description.clone());
    }
    findings
}

fn agent(reader: &Reader, node: &Node) -> Option<Agent> {
    let fields = reader.fields(
        node,
        "an agent",
        &["harness", "command", "args", "model", "confine", "sandbox", "stall"],
    );
    let command = fields.get("command").map(|node| fixed_command(reader, node)).unwrap_or_default();
    let harness = match (fields.get("harness"), fields.get("command")) {
        (None, Some(_)) => HarnessKind::Command,
        (None, None) => reader.lacks(&fields, "`harness` or `command`")?,
        (harness, _) => reader.word(harness, &["claude-code", "codex"])?.parse().ok()?,
    };
    Some(Agent {
        harness,
        command,
        args: reader.texts(fields.get("args")),
        model: reader.text(fields.get("model")),
        confine: reader.boolean(fields.get("confine")),
        sandbox: reader.named(fields.get("sandbox")),
        stall: reader.timeout(fields.get("stall")).unwrap_or(DEFAULT_STALL),
    })
}

fn notify(reader: &Reader, node: &Node) -> Notify {
    const STATUSES: [&str; 5] = ["waiting", "failed", "blocked", "completed", "cancelled"];
    let fields = reader.fields(node, "`notify`", &["on", "command", "env", "call", "with"]);
    let on: Vec<&str> = match fields.get("on") {
        Some(node) => {
            reader.list(node).iter().filter_map(|item| reader.word(Some(item), &STATUSES)).collect()
        }
        None => STATUSES.into_iter().take(3).collect(),
    };
    let means = match reader.named(fields.get("call")) {
        Some(capability) => {
            reader.forbid(&fields, ["command", "env"], "does not go with `call`");
            Means::Call { capability, args: reader.assignments(fields.get("with")) }
        }
        None => {
            reader.forbid(&fields, ["with"], "goes with `call`");
            let argv = fields
                .get("command")
                .or_else(|| reader.lacks(&fields, "`command` or `call`"))
                .map(|node| fixed_command(reader, node));
            Means::Command {
                argv: argv.unwrap_or_default(),
                env: fields.get("env").map(|node| reader.environment(node)),
            }
        }
    };
    Notify { on: on.into_iter().map(str::to_owned).collect(), means }
}

pub(crate) fn fixed_command(reader: &Reader, node: &Node) -> Vec<String> {
    if node.items().is_empty() {
        return reader.wrong(node, "a list of a program and its arguments").unwrap_or_default();
    }
    reader.texts(Some(node))
}
