//! One word: its text, and how much of that is certain.

use brush_parser::{
    ParserOptions,
    word::{self, WordPiece, WordPieceWithSource},
};

use crate::walk::Walk;

/// The parser's time doubles with each level, or worse.
const DEEPEST_EXPANSION: usize = 8;

#[derive(Clone, Debug, Default)]
pub(crate) struct Word {
    pub text: String,
    pub value: Value,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Value {
    #[default]
    Fixed,
    /// It is expanded in quotes.
    OneWord,
    AnyWords,
}

impl Word {
    pub(crate) fn fixed(text: &str) -> Self {
        Self { text: text.to_owned(), value: Value::Fixed }
    }

    /// What `xargs` adds to its command.
    pub(crate) fn unwritten() -> Self {
        Self { text: String::new(), value: Value::AnyWords }
    }

    pub(crate) fn is_written(&self) -> bool {
        self.is_fixed() || !self.text.is_empty()
    }

    pub(crate) fn is_fixed(&self) -> bool {
        self.value == Value::Fixed
    }

    /// As a program, without its folder.
    pub(crate) fn name(&self) -> &str {
        self.text.rsplit('/').next().unwrap_or_default()
    }

    fn expand(&mut self, written: &str, value: Value) {
        self.text += written;
        self.value = self.value.max(value);
    }
}

impl Walk {
    /// Also notes the commands that expanding the word would run.
    pub(crate) fn word(&mut self, written: &str) -> Word {
        let (word, unquoted) = self.pieces(written, word::parse, false);
        let spans = |open, inner: &[&str], close| {
            let inside = unquoted.split_once(open).and_then(|(_, rest)| rest.rsplit_once(close));
            inside.is_some_and(|(inside, _)| inner.iter().any(|each| inside.contains(each)))
        };
        let is_pattern = unquoted.contains(['*', '?', '('])
            || spans('[', &[""], ']')
            || spans('{', &[",", ".."], '}');
        Word { value: if is_pattern { Value::AnyWords } else { word.value }, ..word }
    }

    /// Text in which quotes mean nothing: a here-document, or arithmetic.
    pub(crate) fn document(&mut self, written: &str) -> Word {
        self.pieces(written, word::parse_heredoc, true).0
    }

    /// The word, and those of its characters that no quote protects.
    fn pieces<E>(
        &mut self,
        written: &str,
        parse: fn(&str, &ParserOptions) -> Result<Vec<WordPieceWithSource>, E>,
        is_quoted: bool,
    ) -> (Word, String) {
        let (mut word, mut unquoted) = (Word::default(), String::new());
        let parsed = without_message(written).unwrap_or_else(|| written.to_owned());
        let is_readable = self.has_room() && !is_too_deep(&parsed);
        match is_readable.then(|| parse(&parsed, &ParserOptions::default()).ok()).flatten() {
            Some(pieces) => self.deeper(|walk| {
                for piece in &pieces {
                    walk.piece(written, piece, is_quoted, (&mut word, &mut unquoted));
                }
            }),
            None => {
                self.unknown(written);
                word.expand(written, Value::AnyWords);
            }
        }
        (word, unquoted)
    }

    fn piece(
        &mut self,
        whole: &str,
        WordPieceWithSource { piece, start_index, end_index }: &WordPieceWithSource,
        is_quoted: bool,
        (word, unquoted): (&mut Word, &mut String),
    ) {
        let written = whole.get(*start_index..*end_index).unwrap_or(whole);
        let is_one = is_quoted && !written.contains('@');
        let expanded = if is_one { Value::OneWord } else { Value::AnyWords };
        match piece {
            WordPiece::Text(text) => {
                // The parser takes a substitution that it cannot read for text.
                if ["$(", "${", "$[", "`"].iter().any(|opening| text.contains(opening)) {
                    self.unknown(whole);
                }
                word.text += text;
                unquoted.push_str(if is_quoted { "" } else { text });
            }
            WordPiece::SingleQuotedText(text) => word.text += text,
            WordPiece::AnsiCQuotedText(text) => {
                self.needs_bash(written);
                word.expand(text, if text.contains('\\') { Value::OneWord } else { Value::Fixed });
            }
            WordPiece::DoubleQuotedSequence(inner)
            | WordPiece::GettextDoubleQuotedSequence(inner) => {
                inner.iter().for_each(|piece| self.piece(whole, piece, true, (word, unquoted)))
            }
            WordPiece::EscapeSequence(text) => {
                word.text += text.get(1..).filter(|rest| *rest != "\n").unwrap_or_default()
            }
            WordPiece::TildeExpansion(_) => word.text += written,
            WordPiece::ParameterExpansion(_) => {
                // `@P` expands a value as a prompt, substitutions and all.
                if written.ends_with("@P}") {
                    self.unknown(written);
                }
                let inside = written.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
                if inside.is_some_and(|inside| inside.contains("<(") || inside.contains(">(")) {
                    self.unknown(written);
                }
                inside.into_iter().for_each(|inside| _ = self.document(inside));
                word.expand(written, expanded);
            }
            WordPiece::CommandSubstitution(script) => {
                self.subshell(|walk| walk.script(script));
                word.expand(written, expanded);
            }
            WordPiece::BackquotedCommandSubstitution(script) => {
                // Between backquotes, a backslash is read twice.
                if script.contains('\\') {
                    self.unknown(written);
                }
                self.subshell(|walk| walk.script(script));
                word.expand(written, expanded);
            }
            WordPiece::ArithmeticExpression(expression) => {
                self.arithmetic(&expression.value);
                word.expand(written, Value::OneWord);
            }
        }
    }
}

/// Blanks the text in `"$(cat <<'EOF' … EOF)"`, the usual way to write a commit message. The parser would take its
/// quotes and brackets for the word's own.
fn without_message(written: &str) -> Option<String> {
    let (before, after) = written.split_once("$(cat <<'")?;
    let (end, rest) = after.split_once("'\n")?;
    let is_plain =
        !before.contains(['\'', '\\', '$', '`']) && end.chars().all(char::is_alphanumeric);
    // In a substitution, bash also ends it at a line that only begins so.
    let text = &rest[..format!("\n{rest}").find(&format!("\n{end}"))?.checked_sub(1)?];
    let blank = " ".repeat(text.len());
    is_plain.then(|| format!("{before}$(cat <<'{end}'\n{blank}{}", &rest[text.len()..]))
}

fn is_too_deep(written: &str) -> bool {
    let mut open = Vec::new();
    let mut pairs = written.bytes().zip(written.bytes().skip(1));
    pairs.any(|pair| {
        match pair {
            (b'$', opening @ (b'(' | b'{')) => open.push(opening),
            (_, b'[') if open.last() == Some(&b'{') => open.push(b'['),
            (_, b']') => _ = open.pop_if(|last| *last == b'['),
            (_, b')' | b'}') => _ = open.pop(),
            _ => {}
        }
        open.len() > DEEPEST_EXPANSION || open.iter().filter(|each| **each == b'[').count() > 2
    })
}
