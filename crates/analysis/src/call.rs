//! One call of a capability, as a workflow of one step.

use std::{path::Path, sync::Arc};

use serde_json::json;
use troth_load::Snapshot;
use troth_plan::{Capability, Map, bind_arguments, builtin, suggest};

use crate::{Error, Result, Workflow};

const FILE: &str = "(troth call)";

impl Workflow {
    /// The name of such a workflow, and of its activity.
    pub const DIRECT: &str = "direct";

    /// With its inputs.
    pub fn of_call(root: &Path, name: &str, args: Map) -> Result<(Self, Map)> {
        let examined = Self::examine_project(root)?;
        if examined.errors().any(|finding| finding.workflow.is_none()) {
            return Err(examined.into());
        }
        let project = troth_load::project(&mut Snapshot::live(root))?.definition.project;
        let is_callable =
            |each: &&Arc<Capability>| each.own_step().is_none() && each.name != builtin::ASK;
        let capability = project.capabilities.get(name).filter(is_callable).ok_or_else(|| {
            let callable = project.capabilities.values().filter(is_callable).map(|each| &each.name);
            Error::Usage(format!(
                "there is no capability `{name}` to call ({})",
                suggest::instead(name, callable)
            ))
        })?;
        if let Some(declared) = &capability.args {
            bind_arguments(declared, args.clone(), "argument").map_err(Error::Usage)?;
        }
        // The arguments go in as an input, so that nothing in them is ever evaluated.
        let with: Map = args
            .keys()
            .map(|key| (key.clone(), format!("${{{{ args[{}] }}}}", json!(key)).into()))
            .collect();
        let file = json!({
            "workflow": Self::DIRECT,
            "inputs": { "args": "object" },
            "activities": { (Self::DIRECT): { "reads": ["args"], "steps": [{ "id": "call", "call": name, "with": with }] } },
        });
        let workflow =
            Self::load(Snapshot::live(root).with([(FILE.to_owned(), format!("{file:#}"))]), FILE)?;
        Ok((workflow, Map::from_iter([("args".to_owned(), args.into())])))
    }
}
