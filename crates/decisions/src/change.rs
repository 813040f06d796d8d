//! Makes an option's change to a copy of the files, and holds it to what the person was shown.

use std::collections::BTreeSet;

use json_patch::{Patch, PatchOperation};
use similar::TextDiff;
use troth_load::{PROJECT_FILE, discover, edit, snapshot, yaml};
use troth_plan::{FileId, Value};

use crate::{Action, Edit, FileEdit, Files, merge::merge, scope::Scope};

/// Turns the names in a proposal into paths from the project's folder.
#[derive(Clone, Copy)]
pub struct Names<'a> {
    /// The workflow's file.
    pub entry: &'a str,
    /// Where that was when the names were written.
    pub origin: &'a str,
}

impl Names<'_> {
    /// A name is a path from the workflow's file, but for the project file's own.
    pub fn of(self, name: &str) -> String {
        if name == PROJECT_FILE {
            return name.to_owned();
        }
        Some(snapshot::beside(self.origin, name))
            .filter(|path| path != self.origin)
            .unwrap_or_else(|| self.entry.to_owned())
    }
}

impl Action {
    /// The files that it may change, the workflow's own among them.
    pub fn files(&self, names: Names<'_>) -> BTreeSet<String> {
        match self {
            Self::DirectApply { patch, files, .. } => {
                let own = (!patch.is_empty()).then(|| names.entry.to_owned());
                files.iter().map(|each| names.of(&each.file)).chain(own).collect()
            }
            Self::TargetedFixer { fixer, .. } => Scope::new(fixer, names).files(),
            Self::Prose | Self::NoChange | Self::ExternalWait { .. } | Self::Revert { .. } => {
                BTreeSet::new()
            }
        }
    }

    pub fn may_change_schedule(&self, names: Names<'_>) -> bool {
        let is_about = |pointer: &str| {
            pointer.split('/').nth(1).is_none_or(|key| ["", "schedule"].contains(&key))
        };
        match self {
            Self::DirectApply { patch, files, .. } => {
                patch.iter().flat_map(touched).any(is_about)
                    || files.iter().any(|each| is_workflow(&each.file))
            }
            Self::TargetedFixer { fixer, .. } => Scope::new(fixer, names)
                .parts
                .iter()
                .any(|(file, pointer)| is_workflow(file) && is_about(pointer)),
            Self::Revert { .. } => true,
            Self::Prose | Self::NoChange | Self::ExternalWait { .. } => false,
        }
    }
}

pub(crate) fn is_workflow(file: &str) -> bool {
    discover::is_kind(file.as_ref(), discover::WORKFLOW)
}

pub(crate) fn is_yaml(file: &str) -> bool {
    discover::is_kind(file.as_ref(), "")
}

/// The files `now`, with a patch that was proposed against the files `base`.
pub fn edited(
    patch: &Patch,
    files: &[FileEdit],
    names: Names<'_>,
    base: &Files,
    now: &Files,
) -> Result<Files, String> {
    let own = (!patch.is_empty()).then(|| (names.entry.to_owned(), Edit::Patch(patch.clone())));
    let mut after = now.clone();
    for (path, edit) in
        own.into_iter().chain(files.iter().map(|each| (names.of(&each.file), each.edit.clone())))
    {
        let [was, is] = [base, &after].map(|files| files.get(&path).map_or("", String::as_str));
        let within = |fault: String| {
            if path == names.entry { fault } else { format!("in `{path}`, {fault}") }
        };
        let new = match edit {
            Edit::Patch(_) if !is_yaml(&path) => {
                return Err(format!("`{path}` is not YAML, so it has no `path`; use `old`"));
            }
            Edit::Patch(_) | Edit::Substitute { .. }
                if path != PROJECT_FILE && !after.contains_key(&path) =>
            {
                return Err(if base.contains_key(&path) {
                    format!("it is stale: `{path}` is gone")
                } else {
                    format!("there is no `{path}`; a `file` is a path from the workflow's file")
                });
            }
            Edit::Patch(patch) => Some(patched(was, is, &patch).map_err(within)?),
            Edit::Substitute { old, new } => match is.matches(&with_breaks_of(is, &old)).count() {
                1 => Some(is.replacen(&with_breaks_of(is, &old), &with_breaks_of(is, &new), 1)),
                _ if was != is => return Err(stale(&path)),
                count => {
                    return Err(format!(
                        "`{path}` holds the `old` text {count} times, and must hold it once"
                    ));
                }
            },
            Edit::Write(_) | Edit::Remove if base.get(&path) != now.get(&path) => {
                return Err(stale(&path));
            }
            Edit::Write(text) => Some(text),
            Edit::Remove if !now.contains_key(&path) => {
                return Err(format!("there is no `{path}` to remove"));
            }
            Edit::Remove => None,
        };
        _ = match new {
            Some(text) => after.insert(path, text),
            None => after.remove(&path),
        };
    }
    if after == *now { Err("the patch changes nothing".to_owned()) } else { Ok(after) }
}

fn with_breaks_of(file: &str, text: &str) -> String {
    if file.contains("\r\n") {
        text.replace("\r\n", "\n").replace('\n', "\r\n")
    } else {
        text.to_owned()
    }
}

fn patched(base: &str, now: &str, patch: &Patch) -> Result<String, String> {
    let (before, current) = (parse(base)?, parse(now)?);
    let mut wanted = before.clone();
    json_patch::patch(&mut wanted, patch)
        .map_err(|error| format!("the patch does not apply: {error}"))?;
    if wanted == before {
        return Err("the patch changes nothing".to_owned());
    }
    // A place in a list may have moved, which the merge allows for.
    let has_changed = |pointer: &&str| {
        !passes_list(&before, pointer) && before.pointer(pointer) != current.pointer(pointer)
    };
    if let Some(pointer) = patch.iter().flat_map(touched).find(has_changed) {
        return Err(stale(pointer));
    }
    let mut tested = patch
        .iter()
        .filter(|operation| matches!(operation, PatchOperation::Test(_)))
        .flat_map(touched);
    if let Some(pointer) =
        tested.find(|pointer| before.pointer(pointer) != current.pointer(pointer))
    {
        return Err(stale(pointer));
    }
    let merged = merge(&before, &current, &wanted).map_err(|pointer| stale(&pointer))?;
    // A file with nothing but comments gets a map to add to.
    let now = if yaml::parse_text(FileId::default(), now).0.is_null() {
        &format!("{now}\n{{}}\n").trim_start().to_owned()
    } else {
        now
    };
    edit::reshape(now, &merged)
        .ok_or_else(|| "the patch cannot be made without losing the file's comments".to_owned())
}

fn touched(operation: &PatchOperation) -> impl Iterator<Item = &str> {
    let source = match operation {
        PatchOperation::Move(moved) => Some(moved.from.as_str()),
        PatchOperation::Copy(copied) => Some(copied.from.as_str()),
        _ => None,
    };
    [operation.path().as_str()].into_iter().chain(source)
}

fn passes_list(document: &Value, pointer: &str) -> bool {
    pointer
        .match_indices('/')
        .any(|(end, _)| document.pointer(&pointer[..end]).is_some_and(Value::is_array))
}

pub(crate) fn stale(part: &str) -> String {
    format!("it is stale: `{part}` has changed since it was proposed")
}

/// An empty file is an empty map.
pub(crate) fn parse(text: &str) -> Result<Value, String> {
    let (root, faults) = yaml::parse_text(FileId::default(), text);
    faults.first().map_or_else(
        || Ok(if root.is_null() { Value::Object(Default::default()) } else { root.to_value() }),
        |fault| Err(format!("the file is not valid YAML: {}", fault.message)),
    )
}

/// The paths whose texts differ, or that only one side has.
pub fn changed<'f>(old: &'f Files, new: &'f Files) -> impl Iterator<Item = &'f String> {
    let all: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    all.into_iter().filter(|path| old.get(*path) != new.get(*path))
}

/// In unified form.
pub fn diff(old: &Files, new: &Files) -> String {
    let one = |path: &String| {
        let [(from, before), (to, after)] =
            [old, new].map(|files| files.get(path).map_or(("/dev/null", ""), |text| (path, text)));
        let hunks =
            TextDiff::from_lines(before, after).unified_diff().context_radius(2).to_string();
        format!("--- {from}\n+++ {to}\n{hunks}")
    };
    changed(old, new).map(one).collect()
}
