//! The entries under `sandboxes`.

use std::path::{Component, Path};

use bytesize::{ByteSize, MIB};
use troth_plan::{Finding, Named, Sandbox};

use crate::{Reader, native::check_id, yaml::Node};

/// A process cannot start in less.
const LEAST_MEMORY: u64 = 16 * MIB;

pub(super) fn read(reader: &Reader, name: &Named, node: &Node) -> Sandbox {
    check_id(reader, name);
    if [Sandbox::WORKSPACE, Sandbox::NONE].contains(&name.name.as_str()) {
        let finding =
            Finding::invalid(name.span, format!("the sandbox `{}` is built in", name.name));
        reader.report(finding.help("give this one another name".to_owned()));
    }
    let fields =
        reader.fields(node, "a sandbox", &["network", "read", "write", "env", "protect", "memory"]);
    let checked = |key, fault: fn(&str) -> Option<&'static str>| {
        let check = |Named { name, span }| match fault(&name) {
            Some(fault) => reader.invalid(span, format!("`{name}` {fault}")),
            None => Some(name),
        };
        reader.names(fields.get(key)).into_iter().filter_map(check).collect()
    };
    let hosts = reader.names(fields.get("network")).into_iter();
    Sandbox {
        name: name.name.clone(),
        network: hosts.filter_map(|host| reader.accept(host.span, host.name.parse())).collect(),
        read: checked("read", path_fault),
        write: checked("write", path_fault),
        env: checked("env", variable_fault),
        protect: checked("protect", protected_fault),
        memory: reader.named(fields.get("memory")).and_then(|size| memory(reader, &size)),
    }
}

fn path_fault(path: &str) -> Option<&'static str> {
    if path.is_empty() || path.contains(['*', '?', '$', '\0']) {
        return Some("is not a path; name a file or a folder, with no pattern or variable");
    }
    let is_another_s = path.starts_with('~') && !Path::new(path).starts_with("~");
    is_another_s.then_some("is in another user's home; write the whole path")
}

fn protected_fault(path: &str) -> Option<&'static str> {
    let is_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    let is_outside = path.starts_with('~') || !Path::new(path).components().all(is_inside);
    path_fault(path).or(is_outside.then_some("is not a path inside the workspace"))
}

fn variable_fault(name: &str) -> Option<&'static str> {
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    (!is_name).then_some("is not the name of a variable; a value goes in a step's `env`")
}

fn memory(reader: &Reader, Named { name, span }: &Named) -> Option<u64> {
    let bytes =
        name.parse().ok().map(|ByteSize(bytes)| bytes).filter(|bytes| *bytes >= LEAST_MEMORY);
    let message = || format!("`{name}` is not a size of 16MiB or more, such as `4GiB`");
    bytes.or_else(|| reader.invalid(*span, message()))
}
