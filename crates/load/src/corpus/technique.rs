//! What a technique takes and gives, with what it inherits from its containers.
//!
//! The format finds headings line by line, even inside code fences, so a Markdown parser would
//! read these files differently from the server that they were written for.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use troth_plan::FileId;

use super::{Corpus, META, names::tokens};
use crate::yaml;

type ById<T> = IndexMap<String, T, FxBuildHasher>;

#[derive(Clone, Debug, Default)]
pub(super) struct Signature {
    /// Whether each is optional.
    pub inputs: ById<bool>,
    /// For each that is saved as a file, the names in the file's name.
    pub outputs: ById<Option<Vec<String>>>,
    /// The names that each rule mentions.
    rules: ById<Vec<String>>,
    protocol: Vec<String>,
    /// From the `Initial` and `Final` blocks, which a container lends to its operations.
    lent: Vec<String>,
}

impl Signature {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (front, body) = text.strip_prefix("---")?.split_once("\n---")?;
        yaml::parse_text(FileId::default(), front).0.get("metadata")?.get("version")?;
        let mut signature = Self::default();
        let mut has_capability = false;
        for (title, section) in sections(body, "## ").1 {
            let entries = || {
                sections(section, "### ").1.into_iter().map(|(id, entry)| (id.to_owned(), entry))
            };
            match title.to_lowercase().as_str() {
                "capability" => has_capability = !section.trim().is_empty(),
                "inputs" => {
                    signature.inputs.extend(entries().map(|(id, entry)| (id, is_optional(entry))))
                }
                "outputs" => signature.outputs.extend(
                    entries().map(|(id, entry)| (id, member(entry, "artifact").map(names))),
                ),
                "rules" => signature.rules.extend(entries().map(|(id, entry)| (id, names(entry)))),
                "protocol" => signature.read_protocol(section),
                "input" | "output" | "output(s)" => return None,
                _ => {}
            }
        }
        has_capability.then_some(signature)
    }

    fn read_protocol(&mut self, section: &str) {
        let (whole, blocks) = sections(section, "### ");
        for (title, block) in if blocks.is_empty() { vec![("", whole)] } else { blocks } {
            let mut mentioned = names(title);
            // Where a block has list items, only they and the lines that continue them count.
            let has_items = block.lines().any(is_list_item);
            let mut is_in_item = false;
            for line in block.lines() {
                is_in_item = is_list_item(line) || (is_in_item && !line.trim().is_empty());
                mentioned.extend(
                    tokens(line)
                        .filter(|_| is_in_item || !has_items)
                        .map(|(name, _)| name.to_owned()),
                );
            }
            if ["initial", "final"].contains(
                &title.trim_start_matches(|c: char| !c.is_alphabetic()).to_lowercase().as_str(),
            ) {
                self.lent.extend(mentioned.clone());
            }
            self.protocol.extend(mentioned);
        }
    }

    /// The names in its prose that are not its own inputs or outputs.
    pub(super) fn mentions(&self) -> impl Iterator<Item = &String> {
        let all = self
            .protocol
            .iter()
            .chain(self.rules.values().flatten())
            .chain(self.outputs.values().flatten().flatten());
        all.filter(|name| !self.inputs.contains_key(*name) && !self.outputs.contains_key(*name))
    }

    fn overlay(&mut self, inner: &Self, protocol: &[String]) {
        self.inputs.extend(inner.inputs.clone());
        self.outputs.extend(inner.outputs.clone());
        self.rules.extend(inner.rules.clone());
        self.protocol.extend_from_slice(protocol);
    }
}

impl Corpus {
    /// The signature that a step of `activity`, written in the workflow `home`, binds.
    pub(super) fn compose(&self, home: &str, activity: &str, reference: &str) -> Option<Signature> {
        let (reference, path) = self.bind(home, activity, reference)?;
        let operation = self.signature(&path)?;
        let mut composed = Signature::default();
        // Containers come from `home`, even for an operation that was found elsewhere.
        for container in self
            .containers(
                home,
                reference.split_once('/').map_or(reference.as_str(), |(_, rest)| rest).split("::"),
            )
            .iter()
            .filter_map(|path| self.signature(path))
        {
            composed.overlay(&container, &container.lent);
        }
        composed.overlay(&operation, &operation.protocol);
        Some(composed)
    }

    /// The reference as it resolved, and the operation's file.
    pub(super) fn bind(
        &self,
        home: &str,
        activity: &str,
        reference: &str,
    ) -> Option<(String, String)> {
        let in_own_group = (!reference.contains("::") && !reference.contains('/'))
            .then(|| format!("{activity}::{reference}"));
        in_own_group
            .into_iter()
            .chain([reference.to_owned()])
            .find_map(|each| self.resolve(home, &each).map(|path| (each, path)))
    }

    /// The files around an operation, outermost first.
    pub(super) fn containers<'a>(
        &self,
        workflow: &str,
        segments: impl Iterator<Item = &'a str>,
    ) -> Vec<String> {
        let segments: Vec<_> = segments.collect();
        let groups = (1..segments.len())
            .filter_map(|length| segments.get(..length))
            .filter(|prefix| prefix.last() != segments.last());
        let root = Some(format!("{workflow}/techniques/TECHNIQUE.md"))
            .filter(|path| self.signature(path).is_some());
        root.into_iter()
            .chain(groups.filter_map(|prefix| self.file_or_group(workflow, &prefix.join("/"))))
            .collect()
    }
    pub(super) fn resolve(&self, home: &str, reference: &str) -> Option<String> {
        let elsewhere = reference
            .split_once("::")
            .filter(|(first, _)| self.exists(&format!("{first}/techniques")));
        let (workflows, name) = reference
            .split_once('/')
            .or(elsewhere)
            .map_or(([home, META], reference), |(only, name)| ([only, only], name));
        workflows.into_iter().find_map(|workflow| match name.contains("::") {
            true => Some(format!("{workflow}/techniques/{}.md", name.replace("::", "/")))
                .filter(|path| self.signature(path).is_some()),
            false => self.file_or_group(workflow, name),
        })
    }

    fn file_or_group(&self, workflow: &str, name: &str) -> Option<String> {
        [".md", "/TECHNIQUE.md"]
            .into_iter()
            .map(|ending| format!("{workflow}/techniques/{name}{ending}"))
            .find(|path| self.signature(path).is_some())
    }
}

/// The text before the first heading that starts with `mark`, and each heading with its text.
pub(super) fn sections<'a>(text: &'a str, mark: &str) -> (&'a str, Vec<(&'a str, &'a str)>) {
    let is_line_start = |at: &usize| *at == 0 || text.as_bytes().get(at - 1) == Some(&b'\n');
    let starts: Vec<_> = memchr::memchr_iter(b'#', text.as_bytes())
        .filter(is_line_start)
        .filter(|at| text[*at..].starts_with(mark))
        .collect();
    let ends = starts.iter().copied().skip(1).chain([text.len()]);
    let sections = starts.iter().zip(ends).map(|(start, end)| {
        let section = &text[start + mark.len()..end];
        let (title, body) = section.split_once('\n').unwrap_or((section, ""));
        (title.trim(), body)
    });
    (&text[..starts.first().copied().unwrap_or(text.len())], sections.collect())
}

pub(super) fn member<'a>(entry: &'a str, name: &str) -> Option<&'a str> {
    sections(entry, "#### ")
        .1
        .into_iter()
        .find(|(title, _)| title.trim_matches('`').eq_ignore_ascii_case(name))
        .map(|(_, body)| body)
}

pub(super) fn is_optional(entry: &str) -> bool {
    let description = sections(entry, "#### ").0.trim_start();
    let bare = description.trim_start_matches(['*', '_']);
    let opening =
        bare.split_at_checked("(optional".len()).filter(|_| description.len() - bare.len() <= 2);
    let says_so = opening.is_some_and(|(word, rest)| {
        word.eq_ignore_ascii_case("(optional")
            && !rest.starts_with(|c: char| c.is_alphanumeric() || c == '_')
            && rest.contains(')')
    });
    says_so || member(entry, "default").is_some()
}

fn is_list_item(line: &str) -> bool {
    let line = line.trim_start();
    let after_number = Some(line.trim_start_matches(|c: char| c.is_ascii_digit()))
        .filter(|rest| rest.len() < line.len());
    line.strip_prefix(['-', '*'])
        .or_else(|| after_number?.strip_prefix('.'))
        .is_some_and(|rest| rest.starts_with(char::is_whitespace))
}

fn names(text: &str) -> Vec<String> {
    tokens(text).map(|(name, _)| name.to_owned()).collect()
}
