//! What the audit needs of a `*.ioa.toml`: each action's sources and target.

use std::collections::{BTreeSet, HashMap};

use serde::Deserialize;
use troth_plan::{Value, digest::sha256};

#[derive(Debug)]
pub struct Spec {
    pub name: String,
    /// The SHA-256 of its text.
    pub version: String,
    pub(super) actions: HashMap<String, Action>,
    pub(super) terminal: BTreeSet<String>,
}

#[derive(Debug)]
pub(super) struct Action {
    /// `None` where the spec does not say.
    pub sources: Option<BTreeSet<String>>,
    pub to: Option<String>,
    pub is_output: bool,
}

#[derive(Deserialize)]
struct File {
    automaton: Automaton,
    #[serde(default)]
    action: Vec<WrittenAction>,
    #[serde(default)]
    state_timeout: Vec<Timeout>,
}

#[derive(Deserialize)]
struct Automaton {
    name: String,
    states: BTreeSet<String>,
}

#[derive(Deserialize)]
struct WrittenAction {
    name: String,
    #[serde(default)]
    kind: String,
    #[serde(default)]
    from: BTreeSet<String>,
    to: Option<String>,
    #[serde(default)]
    guard: Value,
}

#[derive(Deserialize)]
struct Timeout {
    state: String,
    on_timeout: String,
}

impl Spec {
    /// `bytes` are the file's own, which are what its version is the digest of.
    pub fn parse(text: &str, bytes: &[u8]) -> Result<Self, String> {
        let File { automaton, action, state_timeout } =
            toml::from_str(text).map_err(|error| error.to_string())?;
        let read = |mut written: WrittenAction| {
            written.from.extend(
                state_timeout
                    .iter()
                    .filter(|each| each.on_timeout == written.name)
                    .map(|each| each.state.clone()),
            );
            let is_always_enabled =
                written.kind == "input" || written.kind.eq_ignore_ascii_case("composite");
            let named = [written.from, guarded_states(&written.guard)]
                .into_iter()
                .find(|states| !states.is_empty());
            let sources = named.or_else(|| is_always_enabled.then(|| automaton.states.clone()));
            (written.name, Action { sources, to: written.to, is_output: written.kind == "output" })
        };
        let actions: HashMap<_, _> = action.into_iter().map(read).collect();
        let is_source = |state: &&String| {
            actions
                .values()
                .flat_map(|action| &action.sources)
                .any(|sources| sources.contains(*state))
        };
        let terminal = automaton.states.iter().filter(|state| !is_source(state)).cloned().collect();
        Ok(Self { name: automaton.name, version: sha256(bytes).to_string(), actions, terminal })
    }

    /// Whether any pin was given. One that names another spec leaves nothing to report on.
    pub fn is_pinned_by<'a>(
        &self,
        pins: impl IntoIterator<Item = &'a str>,
    ) -> Result<bool, String> {
        pins.into_iter().try_fold(false, |_, pin| {
            let matches = match pin.split_once("@sha256:") {
                Some((_, prefix)) if prefix.len() < 12 => {
                    return Err(format!("the spec version `{pin}` needs at least 12 hex digits"));
                }
                Some((entity, prefix)) => {
                    entity == self.name && self.version.starts_with(&prefix.to_lowercase())
                }
                None => {
                    pin.strip_prefix("sha256:").unwrap_or(pin).eq_ignore_ascii_case(&self.version)
                }
            };
            if matches {
                Ok(true)
            } else {
                Err(format!(
                    "the run used `{pin}`, and this spec is `{}@sha256:{}`",
                    self.name, self.version
                ))
            }
        })
    }
}

/// The states that a `state_in` guard, or a top-level test of `status`, names.
fn guarded_states(guard: &Value) -> BTreeSet<String> {
    match guard {
        Value::Array(guards) => guards.iter().flat_map(guarded_states).collect(),
        Value::Object(_) if guard.get("type").is_some_and(|kind| kind == "state_in") => guard
            .get("values")
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .map(str::to_owned)
            .collect(),
        Value::String(expression) => {
            // What is inside parentheses is no top-level term.
            let mut depth = 0;
            let top: String = expression
                .chars()
                .filter(|c| {
                    depth += i32::from(*c == '(') - i32::from(*c == ')');
                    depth == 0
                })
                .collect();
            let terms = top
                .split("&&")
                .filter(|_| !top.contains("||") && !top.contains("=>"))
                .filter_map(|term| term.trim().strip_prefix("status"));
            let lists = terms.filter_map(|test| {
                test.trim_start().strip_prefix("==").or_else(|| test.strip_prefix(" in"))
            });
            lists
                .flat_map(|list| list.split(['\'', '"']).skip(1).step_by(2))
                .map(str::to_owned)
                .collect()
        }
        _ => BTreeSet::new(),
    }
}
