//! `workspace`

use troth_plan::Workspace;

use crate::{Reader, project::fixed_command, yaml::Node};

pub(super) fn read(reader: &Reader, node: &Node) -> Option<Workspace> {
    if !node.is_map() {
        return reader.word(Some(node), &["worktree"]).map(|_| Workspace::default());
    }
    let fields = reader.fields(node, "`workspace`", &["base", "branch", "copy", "setup"]);
    let path = |node: &Node| {
        let path = reader.text(node)?;
        let parts: Vec<_> = path.split('/').filter(|part| !["", "."].contains(part)).collect();
        let is_inside = !path.starts_with(['/', '~'])
            && !parts.is_empty()
            && parts.iter().all(|part| !["..", ".git"].contains(part));
        if is_inside {
            Some(parts.join("/"))
        } else {
            reader.wrong(node, "a path inside the project")
        }
    };
    Some(Workspace {
        base: fields.get("base").map(|node| reader.template(node)),
        branch: fields.get("branch").map(|node| reader.template(node)),
        copy: reader.list(fields.get("copy")).iter().filter_map(path).collect(),
        setup: reader
            .list(fields.get("setup"))
            .iter()
            .map(|node| fixed_command(reader, node))
            .collect(),
    })
}
