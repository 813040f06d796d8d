//! The project's scripts that a workflow runs, and those that these name in turn. It errs toward too many.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use troth_decisions::Files;
use troth_load::snapshot::{beside, read_text};
use troth_plan::{Definition, expr::Entry, limits::FILE_BYTES, value};

const MOST_SCRIPTS: usize = 500;
const MOST_FOLDERS: usize = 16;
const EXTENSIONS: [&str; 15] = [
    "awk", "bash", "cjs", "jq", "js", "lua", "mjs", "mk", "php", "pl", "py", "rb", "sh", "sql",
    "ts",
];
/// Programs that take theirs from a file which they are not told of.
const IMPLIED: [(&str, &str); 5] = [
    ("just", "justfile"),
    ("make", "Makefile"),
    ("npm", "package.json"),
    ("pnpm", "package.json"),
    ("yarn", "package.json"),
];

/// `read` gives a file's text by its path from `root`.
pub(super) fn of(
    definition: &Definition,
    root: &Path,
    read: impl Fn(&str) -> Option<String>,
) -> Files {
    let (mut found, mut pending) = (Files::new(), commands(definition));
    while let Some((text, mut folders)) = pending.pop().filter(|_| found.len() < MOST_SCRIPTS) {
        let text = text.replace(&format!("{}/", root.display()), "");
        let entered =
            text.split("cd ").skip(1).filter_map(|rest| rest.split([' ', ';', '&', '\n']).next());
        let first = folders.first().cloned().unwrap_or_default();
        folders.extend(
            entered
                .map(|folder| beside(&first, folder.trim_matches(['"', '\'', '\\'])) + "/")
                .take(MOST_FOLDERS),
        );
        let words = text
            .split(|c: char| !c.is_alphanumeric() && !"._/-".contains(c))
            .filter(|word| !word.is_empty());
        for word in words.collect::<std::collections::BTreeSet<_>>() {
            let implied = IMPLIED
                .iter()
                .find(|(program, _)| *program == word)
                .map(|(_, file)| (*file).to_owned());
            let module = format!("{}.py", word.replace('.', "/"));
            // As in `$(dirname "$0")/other.sh`.
            let names = [word.trim_start_matches('/').to_owned(), module]
                .into_iter()
                .chain(implied.clone());
            for path in names
                .flat_map(|name| Vec::from_iter(folders.iter().map(|folder| beside(folder, &name))))
            {
                let is_code = implied.as_ref().is_some_and(|file| path.ends_with(file))
                    || is_script(&root.join(&path));
                if let Some(text) =
                    (is_code && !found.contains_key(&path)).then(|| read(&path)).flatten()
                {
                    pending.push((
                        text.clone(),
                        folders.iter().take(1).chain([&path]).cloned().collect(),
                    ));
                    found.insert(path, text);
                }
            }
        }
    }
    found
}

pub(super) fn on_disk(root: &Path) -> impl Fn(&str) -> Option<String> {
    // One that is not UTF-8 can still be searched.
    |path| {
        read_text(&root.join(path)).ok().or_else(|| {
            let bytes = root
                .join(path)
                .metadata()
                .ok()
                .filter(|file| file.is_file() && file.len() <= FILE_BYTES as u64)
                .and_then(|_| fs::read(root.join(path)).ok())?;
            (!bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).into_owned())
        })
    }
}

/// Each as text, with the folder that it runs in.
fn commands(definition: &Definition) -> Vec<(String, Vec<String>)> {
    let project = &definition.project;
    let command = |request: &[Entry]| {
        let part = |name| request.iter().find(|entry| entry.name == name).map(|entry| &entry.value);
        let cwd =
            part("cwd").and_then(|cwd| cwd.constant()).map(|cwd| format!("{}/", value::text(&cwd)));
        Some((part("argv")?.to_string().replace("\\n", " "), vec![cwd.unwrap_or_default()]))
    };
    let mut commands = Vec::new();
    for effect in definition.reachable_plans().into_iter().flat_map(|plan| plan.effects()) {
        let called =
            effect.capabilities().filter_map(|named| project.capabilities.get(&named.name));
        let requests =
            called.flat_map(|capability| &capability.drivers).map(|driver| driver.request());
        commands.extend(requests.chain([&effect.args[..]]).filter_map(command));
        let agent = effect.agent().and_then(|task| project.agents.get(task.agent_name()));
        commands.extend(agent.map(|agent| (agent.command.join(" "), vec![String::new()])));
    }
    commands
}

fn is_script(path: &Path) -> bool {
    path.extension().is_some_and(|extension| EXTENSIONS.iter().any(|each| *each == extension))
        || path
            .metadata()
            .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
