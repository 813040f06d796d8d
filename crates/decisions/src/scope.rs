//! What a fixer may change.

use std::collections::BTreeSet;

use troth_plan::{Value, suggest, value::below};

use crate::{
    Files, Fixer,
    change::{Names, changed, parse, stale},
};

pub struct Scope {
    entry: String,
    /// A file, and a JSON Pointer into it, which is empty for the whole file.
    pub(crate) parts: Vec<(String, String)>,
}

impl Scope {
    pub fn new(fixer: &Fixer, names: Names<'_>) -> Self {
        let part = |written: &String| {
            let (file, pointer) = match written.split_once("#/") {
                _ if written.starts_with('/') => (names.entry.to_owned(), written.clone()),
                Some((file, pointer)) => (names.of(file), format!("/{pointer}")),
                None => (names.of(written), String::new()),
            };
            (file, pointer.trim_end_matches('/').to_owned())
        };
        Self { entry: names.entry.to_owned(), parts: fixer.scope.iter().map(part).collect() }
    }

    pub fn files(&self) -> BTreeSet<String> {
        self.parts.iter().map(|(file, _)| file.clone()).collect()
    }

    pub fn check_fresh(&self, base: &Files, now: &Files) -> Result<(), String> {
        for (file, pointer) in self.parts.iter().filter(|(file, _)| base.get(file) != now.get(file))
        {
            if pointer.is_empty()
                || document(base, file)?.pointer(pointer) != document(now, file)?.pointer(pointer)
            {
                return Err(stale(&self.name(file, pointer)));
            }
        }
        Ok(())
    }

    /// Whether a fixer that turned `old` into `new`, and touched the other files in `outside`, kept inside.
    pub fn check_kept(
        &self,
        old: &Files,
        new: &Files,
        mut outside: Vec<String>,
    ) -> Result<(), String> {
        for file in changed(old, new) {
            let pointers: Vec<_> = self
                .parts
                .iter()
                .filter(|(each, _)| each == file)
                .map(|(_, pointer)| pointer.as_str())
                .collect();
            if pointers.is_empty() || (!pointers.contains(&"") && !new.contains_key(file)) {
                outside.push(file.clone());
            } else if !pointers.contains(&"") {
                let mut found = Vec::new();
                differences(
                    &pointers,
                    Some(&document(old, file)?),
                    Some(&document(new, file)?),
                    String::new(),
                    &mut found,
                );
                outside.extend(found.iter().map(|pointer| self.name(file, pointer)));
            }
        }
        match outside.as_slice() {
            [] if old == new => Err("the fixer changed nothing".to_owned()),
            [] => Ok(()),
            _ => Err(format!(
                "the fixer changed {}, outside its scope",
                suggest::list(outside.iter().take(20))
            )),
        }
    }

    /// As the fixer is told it, who works in the project's folder.
    pub fn describe(&self) -> String {
        Vec::from_iter(self.parts.iter().map(|(file, pointer)| self.name(file, pointer))).join(", ")
    }

    fn name(&self, file: &str, pointer: &str) -> String {
        match pointer {
            "" => file.to_owned(),
            _ if file == self.entry => pointer.to_owned(),
            _ => format!("{file}#{pointer}"),
        }
    }
}

pub(crate) fn document(files: &Files, file: &str) -> Result<Value, String> {
    parse(files.get(file).map_or("", String::as_str))
}

fn differences(
    pointers: &[&str],
    old: Option<&Value>,
    new: Option<&Value>,
    at: String,
    outside: &mut Vec<String>,
) {
    let nothing = Value::Object(Default::default());
    match (old.unwrap_or(&nothing), new.unwrap_or(&nothing)) {
        _ if old == new || pointers.contains(&at.as_str()) => {}
        (Value::Object(before), Value::Object(after)) if before != after => {
            for key in before.keys().chain(after.keys().filter(|key| !before.contains_key(*key))) {
                differences(pointers, before.get(key), after.get(key), below(&at, key), outside);
            }
        }
        (Value::Array(before), Value::Array(after)) if before.len() == after.len() => {
            for (index, (before, after)) in before.iter().zip(after).enumerate() {
                differences(pointers, Some(before), Some(after), format!("{at}/{index}"), outside);
            }
        }
        _ => outside.push(at),
    }
}
