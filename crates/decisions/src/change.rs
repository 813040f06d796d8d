//! Makes an option's change to a copy of the files, and holds it to what the person was shown.

use json_patch::{Patch, PatchOperation};
use similar::TextDiff;
use troth_load::{edit, snapshot, yaml};
use troth_plan::{FileId, Value, value::below};

use crate::{Files, Fixer, merge::merge};

/// The workflow's text with a patch that was proposed against the text `base`.
pub fn patched(base: &str, now: &str, patch: &Patch) -> Result<String, String> {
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

fn stale(part: &str) -> String {
    format!("it is stale: `{part}` has changed since it was proposed")
}

fn parse(text: &str) -> Result<Value, String> {
    let (root, faults) = yaml::parse_text(FileId::default(), text);
    faults.first().map_or_else(
        || Ok(root.to_value()),
        |fault| Err(format!("the workflow is not valid YAML: {}", fault.message)),
    )
}

/// A fixer's scope, in the workflow whose own file is `entry`.
pub struct Scope<'a> {
    entry: &'a str,
    pointers: Vec<&'a str>,
    pub files: Vec<String>,
}

impl<'a> Scope<'a> {
    pub fn new(fixer: &'a Fixer, entry: &'a str) -> Self {
        let (pointers, files): (Vec<_>, Vec<_>) =
            fixer.scope.iter().map(String::as_str).partition(|part| part.starts_with('/'));
        Self {
            entry,
            pointers,
            files: files.iter().map(|file| snapshot::beside(entry, file)).collect(),
        }
    }

    pub fn check_fresh(&self, base: &Files, now: &Files) -> Result<(), String> {
        let (before, current) = (self.document(base)?, self.document(now)?);
        let pointer = self
            .pointers
            .iter()
            .copied()
            .find(|pointer| before.pointer(pointer) != current.pointer(pointer));
        let file = self.files.iter().find(|file| base.get(*file) != now.get(*file));
        pointer.or(file.map(String::as_str)).map_or(Ok(()), |part| Err(stale(part)))
    }

    /// Whether a fixer that turned `old` into `new` kept inside.
    pub fn check_kept(&self, old: &Files, new: &Files) -> Result<(), String> {
        let mut outside = Vec::new();
        for path in old.keys().chain(new.keys().filter(|path| !old.contains_key(*path))) {
            match (old.get(path), new.get(path)) {
                (Some(before), Some(after)) if before == after || self.files.contains(path) => {}
                (Some(_), Some(_)) if path == self.entry => self.differences(
                    Some(&self.document(old)?),
                    Some(&self.document(new)?),
                    String::new(),
                    &mut outside,
                ),
                _ => outside.push(path.clone()),
            }
        }
        match outside.as_slice() {
            [] if old == new => Err("the fixer changed nothing".to_owned()),
            [] => Ok(()),
            _ => Err(format!(
                "the fixer changed {}, outside its scope",
                troth_plan::suggest::list(outside)
            )),
        }
    }

    fn differences(
        &self,
        old: Option<&Value>,
        new: Option<&Value>,
        at: String,
        outside: &mut Vec<String>,
    ) {
        let nothing = Value::Object(Default::default());
        match (old.unwrap_or(&nothing), new.unwrap_or(&nothing)) {
            _ if old == new
                || self.pointers.iter().any(|pointer| pointer.trim_end_matches('/') == at) => {}
            (Value::Object(before), Value::Object(after)) if before != after => {
                for key in
                    before.keys().chain(after.keys().filter(|key| !before.contains_key(*key)))
                {
                    self.differences(before.get(key), after.get(key), below(&at, key), outside);
                }
            }
            (Value::Array(before), Value::Array(after)) if before.len() == after.len() => {
                for (index, (before, after)) in before.iter().zip(after).enumerate() {
                    self.differences(Some(before), Some(after), format!("{at}/{index}"), outside);
                }
            }
            _ => outside.push(at),
        }
    }

    fn document(&self, files: &Files) -> Result<Value, String> {
        parse(files.get(self.entry).map_or("", String::as_str))
    }
}

/// In unified form.
pub fn diff(old: &Files, new: &Files) -> String {
    let one = |(path, after): (&String, &String)| {
        let before = old.get(path).filter(|before| *before != after)?;
        Some(
            TextDiff::from_lines(before, after)
                .unified_diff()
                .context_radius(2)
                .header(path, path)
                .to_string(),
        )
    };
    new.iter().filter_map(one).collect()
}
