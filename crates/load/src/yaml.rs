//! YAML 1.2 as a tree in which every key and value knows its place.

use granit_parser::{Event, Parser, ScalarStyle, StrInput, StructureStyle, Tag};
use rustc_hash::FxHashMap;
use troth_plan::{
    FileId, Finding, Language, Named, SourceFile, Span, Value,
    limits::{DATA_DEPTH, MAX_INTEGER, MIB},
};

#[derive(Clone, Debug)]
pub struct Node {
    pub kind: Kind,
    pub span: Span,
    pub style: Style,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Scalar(Value),
    List(Vec<Node>),
    Map(Vec<(Named, Node)>),
    /// Has been reported.
    Invalid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Plain,
    Quoted,
    /// A collection by indentation, or a `|` or `>` text.
    Block,
    /// A collection in brackets.
    Flow,
    /// A copy of an anchored node. Its parts keep their places at the anchor.
    Alias,
}

impl Node {
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entries().iter().find(|(name, _)| name.name == key).map(|(_, node)| node)
    }

    pub fn entries(&self) -> &[(Named, Self)] {
        match &self.kind {
            Kind::Map(entries) => entries,
            _ => &[],
        }
    }

    pub fn items(&self) -> &[Self] {
        match &self.kind {
            Kind::List(items) => items,
            _ => &[],
        }
    }

    pub fn scalar(&self) -> Option<&Value> {
        match &self.kind {
            Kind::Scalar(value) => Some(value),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        self.scalar()?.as_str()
    }

    pub fn is_null(&self) -> bool {
        self.scalar().is_some_and(Value::is_null)
    }

    pub fn is_map(&self) -> bool {
        matches!(self.kind, Kind::Map(_))
    }

    pub fn is_list(&self) -> bool {
        matches!(self.kind, Kind::List(_))
    }

    pub fn to_value(&self) -> Value {
        match &self.kind {
            Kind::Scalar(value) => value.clone(),
            Kind::List(items) => items.iter().map(Self::to_value).collect(),
            Kind::Map(entries) => {
                entries.iter().map(|(key, node)| (key.name.clone(), node.to_value())).collect()
            }
            Kind::Invalid => Value::Null,
        }
    }

    /// About the memory that a copy takes, and its depth.
    fn measure(&self) -> (usize, usize) {
        let own = size_of::<Self>() + self.as_str().map_or(0, str::len);
        let keys: usize = self.entries().iter().map(|(key, _)| key.name.len()).sum();
        let children = self.items().iter().chain(self.entries().iter().map(|(_, node)| node));
        children.map(Self::measure).fold((own + keys, 0), |(bytes, depth), (more, below)| {
            (bytes + more, depth.max(below + 1))
        })
    }
}

/// What anchors and aliases may copy in one file.
const ALIAS_BUDGET: usize = 32 * MIB;
/// Room for the deepest data inside the deepest steps.
const DEEPEST: usize = 2 * DATA_DEPTH;

/// Parses a file's one document. After a syntax error the root is [`Kind::Invalid`].
pub fn parse(file: &SourceFile) -> (Node, Vec<Finding>) {
    parse_in(file.language, file.id, &file.text)
}

pub fn parse_text(file: FileId, text: &str) -> (Node, Vec<Finding>) {
    parse_in(Language::CURRENT, file, text)
}

fn parse_in(language: Language, file: FileId, text: &str) -> (Node, Vec<Finding>) {
    let mut builder = Builder {
        language,
        parser: Parser::new_from_str(text),
        file,
        text,
        anchors: FxHashMap::default(),
        copied: 0,
        findings: Vec::new(),
    };
    let root = builder.document().unwrap_or_else(|fault| {
        builder.findings.push(*fault);
        Node { kind: Kind::Invalid, span: Span::top_of(file), style: Style::Plain }
    });
    (root, builder.findings)
}

struct Builder<'a> {
    language: Language,
    parser: Parser<'a, StrInput<'a>>,
    file: FileId,
    text: &'a str,
    anchors: FxHashMap<usize, Node>,
    copied: usize,
    findings: Vec<Finding>,
}

type Built<T> = Result<T, Box<Finding>>;

impl<'a> Builder<'a> {
    fn document(&mut self) -> Built<Node> {
        let mut root = Node {
            kind: Kind::Scalar(Value::Null),
            span: Span::top_of(self.file),
            style: Style::Plain,
        };
        while let Some((event, span)) = self.next()? {
            if !event.is_node() {
                continue;
            }
            match self.node(event, span, 0)? {
                node if root.is_null() => root = node,
                node if node.is_null() => {}
                _ => {
                    return Err(Finding::invalid(span, "a second YAML document begins here").into());
                }
            }
        }
        Ok(root)
    }

    fn next(&mut self) -> Built<Option<(Event<'a>, Span)>> {
        match self.parser.next_event().transpose() {
            Ok(event) => Ok(event.map(|(event, span)| {
                (event, Span::new(self.file, span.byte_range().unwrap_or_default()))
            })),
            Err(error) => {
                let at =
                    self.text.floor_char_boundary(error.marker().byte_offset().unwrap_or_default());

                let span = Span::new(self.file, at..self.text.ceil_char_boundary(at + 1));
                Err(Finding::invalid(span, format!("this is not valid YAML: {}", error.info()))
                    .help(self.likely_cause(at))
                    .into())
            }
        }
    }

    fn likely_cause(&self, at: usize) -> Option<String> {
        let start = self.line_start(at);
        let line = self.text[start..].lines().next().unwrap_or_default();
        // The parser often notices such a space only on the line after it.
        let near = &self.text[self
            .line_start(self.text.floor_char_boundary(start.saturating_sub(1)))
            ..start + line.len()];
        if let Some(space) = near.chars().find(|c| c.is_whitespace() && !c.is_ascii()) {
            return Some(format!(
                "this line or the one before has U+{:04X}, which looks like a space and is not one",
                u32::from(space)
            ));
        }
        ["${{", "!", " ? "].iter().any(|mark| line.contains(mark)).then(|| {
            "YAML gives `{`, `!` and `: ` meanings of its own; put the whole value in quotes"
                .to_owned()
        })
    }

    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Built<Node> {
        if depth > DEEPEST {
            return Err(too_deep(span).into());
        }
        let anchor = event.anchor_id();
        let tag = event.tag().cloned();
        let layout = |style| if style == StructureStyle::Flow { Style::Flow } else { Style::Block };
        let mut node = match event {
            Event::Scalar { value, style, .. } => {
                self.scalar(value.into_owned(), style, tag.as_ref(), span)
            }
            Event::SequenceStart { style, .. } => self.list(span, layout(style), depth)?,
            Event::MappingStart { style, .. } => self.map(span, layout(style), depth)?,
            Event::Alias { anchor_id, .. } => self.alias(anchor_id, span, depth)?,
            _ => return Err(Finding::invalid(span, "expected a value").into()),
        };
        if let Some(tag) = tag.filter(|tag| !tag.is_yaml_core_schema()) {
            self.report_tag(&tag.original(), span);
            node.kind = Kind::Invalid;
        }
        if let Some(anchor) = anchor {
            self.charge(node.measure().0, span)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn scalar(&mut self, text: String, style: ScalarStyle, tag: Option<&Tag>, span: Span) -> Node {
        let style = match style {
            ScalarStyle::Plain { .. } => Style::Plain,
            ScalarStyle::SingleQuoted { .. } | ScalarStyle::DoubleQuoted { .. } => Style::Quoted,
            _ => Style::Block,
        };
        let is_text =
            style != Style::Plain || tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
        Node {
            kind: Kind::Scalar(if is_text { text.into() } else { resolve(text, self.language) }),
            span,
            style,
        }
    }

    fn list(&mut self, open: Span, style: Style, depth: usize) -> Built<Node> {
        let mut items: Vec<Node> = Vec::new();
        let mut span = open;
        while let Some((event, at)) = self.next()? {
            if !event.is_node() {
                span = if style == Style::Flow { open.to(at) } else { span };
                break;
            }
            let item = self.node(event, at, depth + 1)?;
            span = open.to(item.span);
            items.push(item);
        }
        Ok(Node { kind: Kind::List(items), span, style })
    }

    fn map(&mut self, open: Span, style: Style, depth: usize) -> Built<Node> {
        let mut entries: Vec<(Named, Node)> = Vec::new();
        let mut merged = Vec::new();
        let mut span = open;
        while let Some((event, at)) = self.next()? {
            if !event.is_node() {
                span = if style == Style::Flow { open.to(at) } else { span };
                break;
            }
            let key = self.node(event, at, depth + 1)?;
            let Some((event, at)) = self.next()? else { break };
            let mut value = self.node(event, at, depth + 1)?;
            if value.is_null() && !matches!(self.source(value.span), "null" | "Null" | "NULL" | "~")
            {
                value.span = Span { start: key.span.end, ..key.span };
            }
            span = span.to(key.span).to(value.span);
            match key.kind {
                Kind::Scalar(Value::String(name)) if name == "<<" && key.style == Style::Plain => {
                    if !(value.is_map()
                        || value.is_list() && value.items().iter().all(Node::is_map))
                    {
                        self.findings.push(
                            Finding::invalid(value.span, "`<<` merges only maps")
                                .help("an alias starts with `*`".to_owned()),
                        );
                    }
                    merged.extend(
                        value.items().iter().chain([&value]).flat_map(Node::entries).cloned(),
                    );
                }
                Kind::Scalar(Value::String(name)) => {
                    entries.push((Named::new(name, key.span), value))
                }
                Kind::Scalar(_) => {
                    entries.push((Named::new(self.source(key.span), key.span), value))
                }
                Kind::Invalid => {}
                _ => self
                    .findings
                    .push(Finding::invalid(key.span, "a key must be text").help(
                        "a `${{ }}` inside `[ ]` or `{ }` needs quotes around it".to_owned(),
                    )),
            }
        }
        self.drop_repeats(&mut entries, merged);
        Ok(Node { kind: Kind::Map(entries), span, style })
    }

    /// Keeps the first of each key. A merged key gives way silently.
    fn drop_repeats(&mut self, entries: &mut Vec<(Named, Node)>, merged: Vec<(Named, Node)>) {
        let written = entries.len();
        entries.extend(merged);
        let mut first = FxHashMap::default();
        let mut repeats = Vec::new();
        for (index, (key, _)) in entries.iter().enumerate() {
            let earlier = *first.entry(key.name.as_str()).or_insert(key.span);
            repeats.push(earlier != key.span);
            if earlier != key.span && index < written {
                let message = format!("the key `{}` is repeated", key.name);
                self.findings
                    .push(Finding::invalid(key.span, message).related(earlier, "first given here"));
            }
        }
        let mut repeats = repeats.into_iter();
        entries.retain(|_| repeats.next() == Some(false));
    }

    fn alias(&mut self, anchor: usize, span: Span, depth: usize) -> Built<Node> {
        let anchored = self.anchors.get(&anchor).cloned();
        let anchored = anchored
            .ok_or_else(|| Finding::invalid(span, "this alias is inside its own anchor"))?;
        let (bytes, height) = anchored.measure();
        self.charge(bytes, span)?;
        if depth + height > DEEPEST {
            return Err(too_deep(span).into());
        }
        Ok(Node { span, style: Style::Alias, ..anchored })
    }

    fn charge(&mut self, bytes: usize, span: Span) -> Built<()> {
        self.copied += bytes;
        if self.copied > ALIAS_BUDGET {
            let message = format!("aliases expand past the limit of {} MiB", ALIAS_BUDGET / MIB);
            return Err(Finding::invalid(span, message).into());
        }
        Ok(())
    }

    fn report_tag(&mut self, tag: &str, value: Span) {
        let before = self.text.get(..value.start as usize).unwrap_or_default();
        let span = before.rfind(tag).map_or(value, |at| Span::new(self.file, at..at + tag.len()));
        let finding = Finding::invalid(span, format!("YAML reads `{tag}` as a tag, and drops it"));
        self.findings
            .push(finding.help("put quotes around a value that starts with `!`".to_owned()));
    }

    fn source(&self, span: Span) -> &'a str {
        self.text.get(span.range()).unwrap_or_default()
    }

    fn line_start(&self, at: usize) -> usize {
        self.text[..at].rfind('\n').map_or(0, |newline| newline + 1)
    }
}

fn too_deep(span: Span) -> Finding {
    Finding::invalid(span, format!("nested past the limit of {DATA_DEPTH} levels"))
}

/// What the YAML 1.2 core schema makes of an unquoted scalar.
pub(crate) fn resolve(text: String, language: Language) -> Value {
    let integer = match text.as_str() {
        "" | "~" | "null" | "Null" | "NULL" => return Value::Null,
        "true" | "True" | "TRUE" => return true.into(),
        "false" | "False" | "FALSE" => return false.into(),
        _ if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => {
            return text.into();
        }
        _ => match (text.strip_prefix("0x"), text.strip_prefix("0o")) {
            (Some(digits), _) => i128::from_str_radix(digits, 16).ok(),
            (_, Some(digits)) => i128::from_str_radix(digits, 8).ok(),
            _ => text.parse().ok(),
        },
    };
    match (integer, text.parse::<f64>()) {
        // Any integer past the limit stays one, so that the limit is what gets reported.
        (Some(integer), _) => i64::try_from(integer).unwrap_or(MAX_INTEGER + 1).into(),
        (None, Ok(_))
            if language >= Language::EXACT_INTEGERS
                && text.trim_start_matches(['+', '-']).bytes().all(|c| c.is_ascii_digit()) =>
        {
            (MAX_INTEGER + 1).into()
        }
        (None, Ok(number)) if number.is_finite() => number.into(),
        _ => text.into(),
    }
}
