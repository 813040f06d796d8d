//! What is done inside a sandbox, as a policy sees it.

use std::path::Path;

use serde_json::json;
use troth_plan::{Map, Value, builtin, own_tools, value};
use troth_shell::Command;

#[derive(Clone, Debug, PartialEq)]
pub struct Act {
    pub action: &'static str,
    pub args: Map,
    /// It is refused whatever the policy says.
    pub objection: Option<Objection>,
    /// Its arguments may not be the true ones, so no policy that looks at them can be held to.
    pub is_uncertain: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Objection {
    pub reason: String,
    /// The key of the sandbox, and the entry, that would lift it.
    pub remedy: Option<(&'static str, String)>,
}

impl Act {
    pub fn run(Command { argv, is_opaque, .. }: &Command, cwd: &Path) -> Self {
        let cwd = if cwd.as_os_str().is_empty() { ".".into() } else { cwd.to_string_lossy() };
        let args = json!({ "argv": argv, "program": argv.first(), "command": argv.join(" "), "cwd": cwd, "opaque": is_opaque });
        Self::new(builtin::HOST_RUN, args)
    }

    pub fn file(path: &Path, is_write: bool) -> Self {
        let path = if path.as_os_str().is_empty() { ".".into() } else { path.to_string_lossy() };
        Self::new(
            if is_write { own_tools::WRITE } else { own_tools::READ },
            json!({ "path": path }),
        )
    }

    pub fn tool(name: &str) -> Self {
        Self::new(own_tools::TOOL, json!({ "name": name }))
    }

    pub(crate) fn connect(host: &str, port: u16) -> Self {
        Self::new(own_tools::CONNECT, json!({ "host": host, "port": port }))
    }

    /// The first objection stands.
    pub fn refused(self, objection: impl Into<Option<Objection>>) -> Self {
        Self { objection: self.objection.or(objection.into()), ..self }
    }

    fn new(action: &'static str, args: Value) -> Self {
        Self { action, args: value::into_map(args), objection: None, is_uncertain: false }
    }
}

impl From<String> for Objection {
    fn from(reason: String) -> Self {
        Self { reason, remedy: None }
    }
}
