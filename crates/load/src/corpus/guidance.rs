//! A corpus's Markdown as its agents read it: composed techniques, and resources.

use std::{collections::BTreeSet, sync::LazyLock};

use indexmap::IndexMap;
use regex::{Captures, Regex};
use serde::Serialize;

use super::{
    Corpus,
    technique::{is_optional, member, sections},
};
use crate::snapshot::beside;

type Entries = IndexMap<String, String>;

/// What one file gives a technique.
#[derive(Clone, Default, Serialize)]
pub struct Layer {
    /// An address that `get_resource` takes.
    pub from: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub capability: String,
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub inputs: Entries,
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub outputs: Entries,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub protocol: String,
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub rules: Entries,
}

#[derive(Clone)]
pub struct Technique {
    pub own: Layer,
    /// Innermost first, each without the entries that an inner one replaces.
    pub inherited: Vec<Layer>,
}

impl Technique {
    /// Each input, and whether it is optional.
    pub fn inputs(&self) -> impl Iterator<Item = (&String, bool)> {
        self.layers().flat_map(|layer| &layer.inputs).map(|(id, entry)| (id, is_optional(entry)))
    }

    /// The file name of each output that is saved as a file.
    pub fn artifacts(&self) -> impl Iterator<Item = (&String, &str)> {
        self.layers().flat_map(|layer| &layer.outputs).filter_map(|(id, entry)| {
            Some((id, member(entry, "artifact")?.trim().trim_matches('`')))
        })
    }

    fn layers(&self) -> impl Iterator<Item = &Layer> {
        [&self.own].into_iter().chain(&self.inherited)
    }
}

impl Corpus {
    /// As a step of `activity` binds it. An operation from another workflow inherits from its own
    /// containers first, and then from those of `home`.
    pub fn technique(&self, home: &str, activity: &str, reference: &str) -> Option<Technique> {
        let (_, path) = self.bind(home, activity, reference)?;
        let (workflow, name) = path.split_once("/techniques/")?;
        let name = name.trim_end_matches("/TECHNIQUE.md").trim_end_matches(".md");
        let mut containers =
            if workflow == home { Vec::new() } else { self.containers(home, name.split('/')) };
        containers.extend(self.containers(workflow, name.split('/')));

        let mut technique = Technique { own: self.layer(&path)?, inherited: Vec::new() };
        for mut layer in containers.iter().rev().filter_map(|path| self.layer(path)) {
            for inner in technique.layers() {
                layer.inputs.retain(|id, _| !inner.inputs.contains_key(id));
                layer.outputs.retain(|id, _| !inner.outputs.contains_key(id));
                layer.rules.retain(|id, _| !inner.rules.contains_key(id));
            }
            for (title, block) in sections(&layer.protocol, "### ").1 {
                let own = &mut technique.own.protocol;
                match title.trim_start_matches(|c: char| !c.is_alphabetic()).to_lowercase().as_str()
                {
                    "initial" => *own = format!("### {title}\n{block}\n{own}"),
                    "final" => *own = format!("{own}\n\n### {title}\n{block}"),
                    _ => {}
                }
            }
            let has_entries =
                !(layer.inputs.is_empty() && layer.outputs.is_empty() && layer.rules.is_empty());
            technique.inherited.extend(has_entries.then(|| Layer {
                capability: String::new(),
                protocol: String::new(),
                ..layer
            }));
        }
        Some(technique)
    }

    /// In a list of guidance, `group::name` may also pick that group's rules `name` and `name-…`.
    pub fn guidance(&self, home: &str, reference: &str) -> Option<Technique> {
        self.technique(home, "", reference).or_else(|| {
            let (group, name) = reference.rsplit_once("::")?;
            let Layer { from, mut rules, .. } = self.layer(&self.resolve(home, group)?)?;
            rules.retain(|id, _| id == name || id.starts_with(&format!("{name}-")));
            (!rules.is_empty()).then(|| Technique {
                own: Layer { from, rules, ..Layer::default() },
                inherited: Vec::new(),
            })
        })
    }

    fn layer(&self, path: &str) -> Option<Layer> {
        let text = self.readable(path)?;
        let mut layer = Layer { from: address(path)?, ..Layer::default() };
        for (title, section) in sections(&text, "## ").1 {
            let entries = || {
                sections(section, "### ")
                    .1
                    .into_iter()
                    .map(|(id, entry)| (id.to_owned(), entry.trim().to_owned()))
            };
            match title.to_lowercase().as_str() {
                "capability" => layer.capability = section.trim().to_owned(),
                "protocol" => layer.protocol = section.trim().to_owned(),
                "inputs" => layer.inputs.extend(entries()),
                "outputs" => layer.outputs.extend(entries()),
                "rules" => layer.rules.extend(entries()),
                _ => {}
            }
        }
        Some(layer)
    }

    /// Takes `slug`, `workflow/slug` or `workflow/techniques/…`, each with an optional `#anchor`.
    /// A bare slug is looked for in each of `homes`.
    pub fn resource(&self, homes: &[&str], id: &str) -> Result<String, String> {
        let (name, anchor) =
            id.split_once('#').map_or((id, None), |(name, anchor)| (name, Some(anchor)));
        let name = name.trim_end_matches(".md");
        let paths: Vec<_> = match name.split_once('/') {
            Some((_, rest)) if rest.starts_with("techniques/") => vec![format!("{name}.md")],
            Some((workflow, slug)) => vec![format!("{workflow}/resources/{slug}.md")],
            None => homes.iter().map(|home| format!("{home}/resources/{name}.md")).collect(),
        };
        let text = paths
            .iter()
            .find_map(|path| self.readable(path))
            .ok_or_else(|| format!("there is no resource `{name}`"))?;
        let Some(anchor) = anchor else { return Ok(text) };
        let headings = headings(&text);
        let Some(found) = headings.iter().position(|(.., each)| each == anchor) else {
            let anchors: BTreeSet<_> = headings.iter().map(|(.., each)| each).collect();
            return Err(format!(
                "`{name}` has no section `{anchor}` ({})",
                troth_plan::suggest::instead(anchor, anchors)
            ));
        };
        let mut from = headings.iter().skip(found);
        let (start, rank) = from.next().map_or((0, 0), |(start, rank, _)| (*start, *rank));
        let end = from.find(|(_, each, _)| *each <= rank).map_or(text.len(), |(end, ..)| *end);
        Ok(text[start..end].trim_end().to_owned())
    }

    /// A file's text, with each relative link turned into an address.
    fn readable(&self, path: &str) -> Option<String> {
        static LINK: LazyLock<Option<Regex>> =
            LazyLock::new(|| Regex::new(r"\]\(([^():#\x20\n]+\.md)([#)])").ok());
        // Listings hold no `..`, so this also keeps a request inside the corpus.
        let text = self.exists(path).then(|| self.text(path))?.ok()?.replace("\r\n", "\n");
        let rewrite = |link: &Captures<'_>| match address(&beside(path, &link[1])) {
            Some(address) => format!("]({address}{}", &link[2]),
            None => link[0].to_owned(),
        };
        Some(LINK.as_ref()?.replace_all(&text, rewrite).into_owned())
    }
}

fn address(path: &str) -> Option<String> {
    let (workflow, rest) = path
        .strip_suffix(".md")?
        .split_once('/')
        .filter(|(workflow, _)| !["", ".."].contains(workflow))?;
    let rest =
        rest.strip_prefix("resources/").or(rest.starts_with("techniques/").then_some(rest))?;
    Some(format!("{workflow}/{rest}"))
}

/// The offset, rank and anchor of each heading outside fenced code.
fn headings(text: &str) -> Vec<(usize, usize, String)> {
    let (mut headings, mut offset, mut fence) = (Vec::new(), 0, None::<&str>);
    for line in text.split_inclusive('\n') {
        let (bare, title) = (line.trim(), line.trim_start_matches('#'));
        let mark = ['`', '~']
            .into_iter()
            .map(|c| &bare[..bare.len() - bare.trim_start_matches(c).len()])
            .find(|mark| mark.len() >= 3);
        match (fence, mark) {
            (Some(open), Some(close)) if close.starts_with(open) && close == bare => fence = None,
            (None, Some(_)) => fence = mark,
            (None, None) if title.len() < line.len() && title.starts_with(' ') => {
                let kept: String = title
                    .to_lowercase()
                    .chars()
                    .filter(|c| c.is_alphanumeric() || c.is_whitespace() || "_-".contains(*c))
                    .collect();
                headings.push((
                    offset,
                    line.len() - title.len(),
                    kept.split_whitespace().collect::<Vec<_>>().join("-"),
                ));
            }
            _ => {}
        }
        offset += line.len();
    }
    headings
}
