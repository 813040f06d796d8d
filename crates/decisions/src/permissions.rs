//! Whether a change bears on who may do what, which its card has to say.

use std::collections::BTreeSet;

use troth_load::PROJECT_FILE;
use troth_plan::{Definition, Value, value::below};

use crate::{
    Files,
    change::{changed, is_workflow},
    scope::{Scope, document},
};

const POLICY: &str = "policy";
const ROLES: &str = "roles";
const SANDBOX: &str = "sandbox";

/// Each key, and what it is a part of.
const KEYS: [(&str, &str); 7] = [
    ("approvers", ROLES),
    ("class", POLICY),
    ("confine", SANDBOX),
    ("policy", POLICY),
    ("roles", ROLES),
    ("sandbox", SANDBOX),
    ("sandboxes", SANDBOX),
];

/// Of `policy`, `roles` and `sandbox`.
pub fn changed_by(definition: &Definition, old: &Files, new: &Files) -> BTreeSet<&'static str> {
    let mut marks = BTreeSet::new();
    for file in changed(old, new) {
        marks.extend(is_policy(definition, file).then_some(POLICY));
        marks.extend(
            is_inner_project(file).then_some([POLICY, ROLES, SANDBOX]).into_iter().flatten(),
        );
        let [before, after] = [old, new].map(|files| settings(files, file, ""));
        marks.extend(before.symmetric_difference(&after).map(|(mark, ..)| *mark));
    }
    marks
}

/// The same, for what a fixer could do.
pub fn open_to(definition: &Definition, scope: &Scope, files: &Files) -> BTreeSet<&'static str> {
    let mut marks = BTreeSet::new();
    for (file, pointer) in &scope.parts {
        marks.extend(is_policy(definition, file).then_some(POLICY));
        marks.extend(settings(files, file, pointer).iter().map(|(mark, ..)| *mark));
        let top = pointer.split('/').nth(1);
        marks.extend(match (file.as_str(), top) {
            (PROJECT_FILE, None) => vec![POLICY, ROLES, SANDBOX],
            _ if is_inner_project(file) => vec![POLICY, ROLES, SANDBOX],
            (PROJECT_FILE, Some("agents")) => vec![SANDBOX],
            (_, Some(key)) if let Some(mark) = mark_of(key) => vec![mark],
            // Any step that it may edit could be given `sandbox: none`.
            (_, None | Some("activities")) if is_workflow(file) && definition.has_sandbox() => {
                vec![SANDBOX]
            }
            _ => Vec::new(),
        });
    }
    marks
}

/// It takes the place of the project's own, for the workflows below it.
fn is_inner_project(file: &str) -> bool {
    file.rsplit_once('/').is_some_and(|(_, name)| name == PROJECT_FILE)
}

fn is_policy(definition: &Definition, file: &str) -> bool {
    let named = definition.project.permissions.policy.as_ref();
    file.ends_with(".cedar")
        || named
            .is_some_and(|named| troth_load::snapshot::beside(PROJECT_FILE, &named.name) == file)
}

fn mark_of(key: &str) -> Option<&'static str> {
    KEYS.iter().find(|(each, _)| *each == key).map(|(_, mark)| *mark)
}

/// Each such key at or below a pointer: what it is a part of, where it is, and its value.
fn settings(files: &Files, file: &str, pointer: &str) -> BTreeSet<(&'static str, String, String)> {
    let whole = (file == PROJECT_FILE || is_workflow(file))
        .then(|| document(files, file).ok())
        .flatten()
        .unwrap_or_default();
    let (mut found, mut pending) = (
        BTreeSet::new(),
        Vec::from_iter(whole.pointer(pointer).map(|part| (pointer.to_owned(), part))),
    );
    while let Some((at, part)) = pending.pop() {
        found.extend(
            at.rsplit('/')
                .next()
                .and_then(mark_of)
                .map(|mark| (mark, at.clone(), part.to_string())),
        );
        match part {
            Value::Object(fields) => {
                pending.extend(fields.iter().map(|(key, each)| (below(&at, key), each)))
            }
            // By id, so that a step which has only moved is the same.
            Value::Array(items) => {
                pending.extend(items.iter().map(|item| {
                    (format!("{at}/#{}", item.get("id").unwrap_or(&Value::Null)), item)
                }))
            }
            _ => {}
        }
    }
    found
}
