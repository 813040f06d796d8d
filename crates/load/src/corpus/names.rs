//! Which names in a corpus are variables. Prose is full of `{words}` that are not.

use std::{cell::RefCell, ops::Range};

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashSet};
use troth_plan::{Contract, Declaration, Declarations, Finding, Named, Rule, suggest};

/// Notation, and probes of the environment.
const NEVER_VARIABLES: [&str; 23] = [
    "path",
    "token",
    "placeholder",
    "field",
    "key",
    "value",
    "var",
    "x",
    "n",
    "i",
    "templated",
    "output_id",
    "declared_id",
    "id",
    "name",
    "type",
    "o",
    "O",
    "gh",
    "gpg",
    "git",
    "signing",
    "workflows",
];

/// One workflow's merged declarations and declared reads.
pub(super) struct Namespace {
    names: IndexMap<String, Option<Declaration>, FxBuildHasher>,
    /// Undeclared names that some step gives a value.
    produced: RefCell<FxHashSet<String>>,
    /// Undeclared names that stand where only a variable can, each with its activity.
    suspects: RefCell<Vec<(Named, String, Suspicion)>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Suspicion {
    /// A gate tests it, so it is a fault unless something produces it.
    Tested,
    /// It may be an agent's own working value, so it is a fault only if it looks like a slip.
    Resembling,
    /// Likewise, although this very use produces it.
    Assigned,
}

impl Namespace {
    pub(super) fn new(owned: &Declarations, contracts: impl Iterator<Item = Contract>) -> Self {
        let mut names: IndexMap<_, _, _> =
            owned.iter().map(|(name, each)| (name.clone(), Some(each.clone()))).collect();
        for contract in contracts {
            contract.reads.into_keys().for_each(|name| _ = names.entry(name).or_default());
            contract
                .writes
                .into_iter()
                .for_each(|(name, each)| _ = names.entry(name).or_default().get_or_insert(each));
        }
        Self { names, produced: RefCell::default(), suspects: RefCell::default() }
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.names.contains_key(name)
    }

    pub(super) fn declaration(&self, name: &str) -> Option<&Declaration> {
        self.names.get(name)?.as_ref()
    }

    /// Whether the head of a token, a condition or a loop's `over` is a variable.
    pub(super) fn admits(&self, head: &str) -> bool {
        self.contains(head) && !is_notation(head)
    }

    pub(super) fn note_produced(&self, name: &str) {
        self.produced.borrow_mut().insert(name.to_owned());
    }

    pub(super) fn suspect(&self, name: Named, activity: &str, suspicion: Suspicion) {
        if !self.contains(&name.name)
            && !is_notation(&name.name)
            && !super::AMBIENT.contains(&name.name.as_str())
        {
            self.suspects.borrow_mut().push((name, activity.to_owned(), suspicion));
        }
    }

    /// The likely typos, once every activity has been read.
    pub(super) fn strays(self) -> Vec<Finding> {
        let produced = self.produced.into_inner();
        let mut seen = FxHashSet::default();
        let suspects =
            self.suspects.into_inner().into_iter().filter(|(stray, activity, suspicion)| {
                (*suspicion == Suspicion::Assigned || !produced.contains(&stray.name))
                    && seen.insert((stray.name.clone(), activity.clone()))
            });
        let finding = |(Named { name, span }, activity, suspicion): (Named, String, _)| {
            let is_slip = |known: &&String| {
                known.len().abs_diff(name.len()) <= 1 && suggest::distance(known, &name) <= 1
            };
            let help = match suspicion {
                Suspicion::Tested => suggest::did_you_mean(&name, self.names.keys()),
                Suspicion::Resembling | Suspicion::Assigned => {
                    Some(suggest::did_you_mean(&name, self.names.keys().filter(is_slip))?)
                }
            };
            let message = format!("nothing in the workflow declares `{name}`");
            Some(
                Finding::new(Rule::UnknownName, span, message)
                    .activity(&activity)
                    .variable(&name)
                    .help(help)
                    .warning(),
            )
        };
        suspects.filter_map(finding).collect()
    }
}

fn is_notation(head: &str) -> bool {
    NEVER_VARIABLES.contains(&head)
}

/// The head of each `{name}` or `{name.a.b}`, and the bytes between its braces.
pub fn tokens(text: &str) -> impl Iterator<Item = (&str, Range<usize>)> {
    memchr::memchr_iter(b'{', text.as_bytes()).filter_map(|open| {
        let rest = &text[open + 1..];
        let path =
            &rest[..rest.find(|c: char| !(c.is_ascii_alphanumeric() || c == '_' || c == '.'))?];
        let is_token = rest[path.len()..].starts_with('}')
            && !path.starts_with(|c: char| c.is_ascii_digit())
            && path.split('.').all(|part| !part.is_empty());
        is_token.then(|| (path.split('.').next().unwrap_or(path), open + 1..open + 1 + path.len()))
    })
}
