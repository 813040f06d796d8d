//! The `git` program, for the engine's own needs.

use std::{path::Path, process::Command};

use troth_plan::Project;

/// Runs git in `folder`, and gives its trimmed output or its complaint.
pub(crate) fn git(folder: &str, arguments: &[&str], project: &Project) -> Result<String, String> {
    let mut command = Command::new("git");
    // Hooks run under git, and a `GIT_DIR` from a hook above us would point it elsewhere.
    let secrets = crate::secrets_of(project);
    let withheld = secrets.variables().chain(["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"]);
    withheld.for_each(|variable| _ = command.env_remove(variable));
    let output = command
        .arg("-C")
        .arg(Path::new(folder))
        .args(arguments)
        .output()
        .map_err(|error| format!("cannot run `git`: {error}"))?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}
