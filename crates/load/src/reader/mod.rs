//! Reads typed things out of a YAML tree, reporting each fault and carrying on.

mod data;
mod declarations;

use std::{cell::RefCell, str::FromStr, sync::Arc, time::Duration};

use strum::VariantNames;
use troth_plan::{Finding, Named, SourceFile, Span, Value, duration, suggest, value};

use crate::yaml::{self, Kind, Node, Style};

pub struct Reader {
    pub file: Arc<SourceFile>,
    findings: RefCell<Vec<Finding>>,
}

/// The entries of a map whose keys are fixed.
pub struct Fields<'a> {
    /// Its first key, which is where a fault of the whole map is shown.
    pub span: Span,
    pub whole: Span,
    what: &'a str,
    entries: Vec<(&'a str, &'a Named, &'a Node)>,
    /// A key was not understood, and may be the one that seems to be missing.
    is_doubtful: bool,
}

impl<'a> Fields<'a> {
    /// An empty value counts as absent.
    pub fn get(&self, key: &str) -> Option<&'a Node> {
        self.entry(key).map(|(_, node)| node).filter(|node| !node.is_null())
    }

    pub fn entry(&self, key: &str) -> Option<(&'a Named, &'a Node)> {
        self.entries.iter().find(|(name, ..)| *name == key).map(|(_, key, node)| (*key, *node))
    }
}

impl Reader {
    pub fn new(file: Arc<SourceFile>) -> Self {
        Self { file, findings: RefCell::default() }
    }

    /// A reader for a file, and the file's tree.
    pub fn open(file: Arc<SourceFile>) -> (Self, Node) {
        let (root, findings) = yaml::parse(&file);
        (Self { file, findings: findings.into() }, root)
    }

    pub fn report(&self, finding: Finding) {
        self.findings.borrow_mut().push(finding);
    }

    pub fn invalid<T>(&self, span: Span, message: impl Into<String>) -> Option<T> {
        self.report(Finding::invalid(span, message));
        None
    }

    /// Reports an error at `span`, if there is one.
    pub fn accept<T>(&self, span: Span, result: Result<T, String>) -> Option<T> {
        result.map_or_else(|message| self.invalid(span, message), Some)
    }

    pub fn take_findings(&self) -> Vec<Finding> {
        self.findings.take()
    }

    /// Reads a map with fixed keys. A misspelt key is reported, then read as the key it resembles.
    pub fn fields<'a>(&self, node: &'a Node, what: &'a str, keys: &[&'a str]) -> Fields<'a> {
        let span = node.entries().first().map_or(node.span, |(key, _)| key.span);
        let mut fields = Fields {
            span,
            whole: node.span,
            what,
            entries: Vec::new(),
            is_doubtful: !node.is_map(),
        };
        if !node.is_map() {
            self.wrong::<()>(node, &format!("{what}, which is a map"));
        }
        for (key, value) in node.entries() {
            let mut known = keys.iter().copied().find(|known| *known == key.name);
            if known.is_none() {
                let finding =
                    Finding::invalid(key.span, format!("{what} has no key `{}`", key.name));
                // Other tools spell it so.
                let meant = if key.name == "if" { "when" } else { &key.name };
                self.report(finding.help(suggest::instead(meant, keys)));
                known = suggest::closest(
                    meant,
                    keys.iter().copied().filter(|each| node.get(each).is_none()),
                );
            }
            fields.is_doubtful |= known.is_none();
            fields.entries.extend(known.map(|known| (known, key, value)));
        }
        fields
    }

    pub fn require<'a>(&self, fields: &Fields<'a>, key: &str) -> Option<&'a Node> {
        fields.get(key).or_else(|| self.lacks(fields, &format!("`{key}`")))
    }

    pub fn lacks<T>(&self, fields: &Fields<'_>, wanted: &str) -> Option<T> {
        if fields.is_doubtful {
            None
        } else {
            self.invalid(fields.span, format!("{} needs {wanted}", fields.what))
        }
    }

    /// Reports those of `keys` that are present.
    pub fn forbid<'k>(
        &self,
        fields: &Fields<'_>,
        keys: impl IntoIterator<Item = &'k str>,
        because: &str,
    ) {
        for (key, _) in keys.into_iter().filter_map(|key| fields.entry(key)) {
            self.report(Finding::invalid(key.span, format!("`{}` {because}", key.name)));
        }
    }

    pub fn entries<'a>(&self, node: impl Into<Option<&'a Node>>) -> &'a [(Named, Node)] {
        let Some(node) = node.into() else { return &[] };
        if !node.is_map() {
            self.wrong::<()>(node, "a map");
        }
        node.entries()
    }

    pub fn list<'a>(&self, node: impl Into<Option<&'a Node>>) -> &'a [Node] {
        let Some(node) = node.into() else { return &[] };
        if !node.is_list() {
            self.wrong::<()>(node, "a list");
        }
        node.items()
    }

    /// Any scalar, as it was written: `1.10` stays `1.10`.
    pub fn text<'a>(&self, node: impl Into<Option<&'a Node>>) -> Option<String> {
        let node = node.into()?;
        let written = self.file.text.get(node.span.range()).unwrap_or_default();
        match node.scalar() {
            Some(Value::String(text)) => Some(text.clone()),
            Some(_) if node.style == Style::Plain && !written.is_empty() => {
                Some(written.to_owned())
            }
            Some(other) if !other.is_null() => Some(value::text(other).into_owned()),
            _ => self.wrong(node, "text"),
        }
    }

    pub fn named<'a>(&self, node: impl Into<Option<&'a Node>>) -> Option<Named> {
        let node = node.into()?;
        Some(Named::new(self.text(node)?, node.span))
    }

    /// A list of distinct names.
    pub fn names(&self, node: Option<&Node>) -> Vec<Named> {
        let names: Vec<_> = self.list(node).iter().filter_map(|item| self.named(item)).collect();
        let mut seen = rustc_hash::FxHashSet::default();
        let is_new = |each: &&Named| {
            seen.insert(each.name.clone())
                || self
                    .invalid(each.span, format!("`{}` is listed twice", each.name))
                    .unwrap_or(false)
        };
        names.iter().filter(is_new).cloned().collect()
    }

    pub fn texts(&self, node: Option<&Node>) -> Vec<String> {
        self.list(node).iter().filter_map(|item| self.text(item)).collect()
    }

    pub fn boolean(&self, node: Option<&Node>) -> Option<bool> {
        let node = node?;
        node.scalar().and_then(Value::as_bool).or_else(|| self.wrong(node, "`true` or `false`"))
    }

    /// A whole number from 1 to `most`.
    pub fn count(&self, node: Option<&Node>, most: u64) -> Option<u64> {
        let node = node?;
        match node.scalar().and_then(Value::as_u64) {
            Some(count) if count > most => {
                self.invalid(node.span, format!("{count} is past the limit of {most}"))
            }
            Some(count @ 1..) => Some(count),
            _ => self.wrong(node, "a whole number above 0"),
        }
    }

    pub fn amount(&self, node: Option<&Node>) -> Option<f64> {
        let node = node?;
        let amount = node.scalar().and_then(Value::as_f64).filter(|amount| *amount > 0.0);
        amount.or_else(|| self.wrong(node, "a number above 0"))
    }

    pub fn duration(&self, node: Option<&Node>) -> Option<Duration> {
        self.accept(node?.span, duration::parse(&self.text(node)?))
    }

    pub fn timeout(&self, node: Option<&Node>) -> Option<Duration> {
        match self.duration(node)? {
            Duration::ZERO => self.wrong(node?, "a duration above 0"),
            duration => Some(duration),
        }
    }

    pub fn choice<T: FromStr + VariantNames>(&self, node: Option<&Node>) -> Option<T> {
        self.word(node, T::VARIANTS)?.parse().ok()
    }

    pub fn word<'w>(&self, node: Option<&Node>, words: &[&'w str]) -> Option<&'w str> {
        let Named { name, span } = self.named(node)?;
        words.iter().copied().find(|word| *word == name).or_else(|| {
            let finding = Finding::invalid(
                span,
                format!("expected one of {}, found `{name}`", suggest::list(words)),
            );
            self.report(finding.help(suggest::did_you_mean(&name, words)));
            None
        })
    }

    pub fn wrong<T>(&self, node: &Node, wanted: &str) -> Option<T> {
        let found = match &node.kind {
            Kind::Invalid => return None,
            Kind::Scalar(Value::Null) => "nothing".to_owned(),
            Kind::Scalar(scalar) => value::preview(scalar),
            Kind::List(_) => "a list".to_owned(),
            Kind::Map(_) => "a map".to_owned(),
        };
        self.invalid(node.span, format!("expected {wanted}, found {found}"))
    }
}
