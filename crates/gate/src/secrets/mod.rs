//! The values of a project's secrets: filled in where they are named, and masked everywhere else.

mod escapes;
mod spellings;
#[cfg(test)]
mod tests;

use std::{borrow::Cow, collections::BTreeMap};

use aho_corasick::AhoCorasick;
use troth_machine::{Outcome, Setback};
use troth_plan::{Map, Project, Value, value};

/// Whoever has these can write the ledger, or dispatch its runs.
const OWN_VARIABLES: [&str; 3] =
    ["TROTH_DATABASE_URL", "TROTH_TEMPORAL_ADDRESS", "TEMPORAL_API_KEY"];
const MASK: &str = "***";

#[derive(Default)]
pub struct Secrets {
    /// Each secret's environment variable, and its value where that is set.
    by_name: BTreeMap<String, (String, Option<String>)>,
    spellings: Option<AhoCorasick>,
}

impl Secrets {
    pub fn of(project: &Project, environment: impl Fn(&str) -> Option<String>) -> Self {
        Self::new(
            project.secrets.iter().map(|(name, variable)| (name.clone(), variable.clone())),
            environment,
        )
    }

    /// `variables` pairs each secret's name with its environment variable.
    pub fn new(
        variables: impl Iterator<Item = (String, String)>,
        environment: impl Fn(&str) -> Option<String>,
    ) -> Self {
        let resolve = |(name, variable): (String, String)| {
            let value = environment(&variable).filter(|value| !value.is_empty());
            (name, (variable, value))
        };
        let by_name: BTreeMap<_, _> = variables.map(resolve).collect();
        let spellings: Vec<_> = by_name
            .values()
            .filter_map(|(_, value)| value.as_deref())
            .flat_map(spellings::of)
            .collect();
        let matcher = || AhoCorasick::new(&spellings).ok();
        Self { by_name, spellings: (!spellings.is_empty()).then(matcher).flatten() }
    }

    /// The environment variables that no process may inherit.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.by_name.values().map(|(variable, _)| variable.as_str()).chain(OWN_VARIABLES)
    }

    pub fn value(&self, name: &str) -> Result<&str, String> {
        let (variable, value) =
            self.by_name.get(name).ok_or_else(|| format!("the project has no secret `{name}`"))?;
        value.as_deref().ok_or_else(|| {
            format!(
                "the secret `{name}` needs the environment variable `{variable}`, which is not set or is empty"
            )
        })
    }

    /// An evaluated `url`, which may be a reference to a secret.
    pub fn resolve_url(&self, url: &Value) -> Result<String, String> {
        match url.get("secret").and_then(Value::as_str) {
            Some(name) => self.value(name).map(|url| url.trim().to_owned()),
            None => Ok(value::text(url).into_owned()),
        }
    }

    /// An evaluated `env` or `headers`, with its references to secrets filled in.
    pub fn resolve(&self, entries: Option<&Value>) -> Result<Vec<(String, String)>, String> {
        let piece = |piece: &Value| match piece.get("secret").and_then(Value::as_str) {
            Some(name) => self.value(name).map(str::to_owned),
            None => Ok(value::text(piece).into_owned()),
        };
        let entry = |(name, text): (&String, &Value)| {
            let pieces = text.as_array().map_or(std::slice::from_ref(text), Vec::as_slice);
            Ok((name.clone(), pieces.iter().map(piece).collect::<Result<String, String>>()?))
        };
        entries.and_then(Value::as_object).into_iter().flatten().map(entry).collect()
    }

    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let Some(spellings) = &self.spellings else { return text.into() };
        let mut found = escapes::find(text.as_bytes(), spellings);
        if found.is_empty() {
            return text.into();
        }
        found.sort_by_key(|range| range.start);
        let (mut masked, mut done) = (String::new(), 0);
        for range in found {
            let start = text.floor_char_boundary(range.start);
            // Secrets that overlap share one mask.
            if start >= done {
                masked += &text[done..start];
                masked += MASK;
            }
            done = done.max(text.ceil_char_boundary(range.end));
        }
        (masked + &text[done..]).into()
    }

    pub fn mask_value(&self, value: &mut Value) {
        match value {
            _ if self.spellings.is_none() => {}
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_value(item)),
            Value::Object(map) => self.mask_map(map),
            Value::String(_) | Value::Number(_) => {
                if let Cow::Owned(masked) = self.mask(&value::text(value)) {
                    *value = masked.into();
                }
            }
            Value::Null | Value::Bool(_) => {}
        }
    }

    pub fn mask_map(&self, map: &mut Map) {
        if self.spellings.is_some() {
            map.values_mut().for_each(|item| self.mask_value(item));
            *map = std::mem::take(map)
                .into_iter()
                .map(|(key, item)| (self.mask(&key).into_owned(), item))
                .collect();
        }
    }

    pub(crate) fn mask_outcome(&self, outcome: &mut Outcome) {
        match outcome {
            Outcome::Done(output) => self.mask_value(&mut output.value),
            Outcome::Failed(failure) => {
                failure.message = self.mask(&failure.message).into_owned();
                self.mask_map(&mut failure.details);
            }
            Outcome::Stalled(text) | Outcome::SetBack(Setback { reason: text, .. }) => {
                *text = self.mask(text).into_owned()
            }
            Outcome::Suspended { .. } | Outcome::Unapproved(_) => {}
        }
    }
}
