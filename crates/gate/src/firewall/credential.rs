//! Tells `password=hunter2` from `token = next(stream)`: a credential, from code that only names one.

use std::sync::LazyLock;

use regex::Regex;

/// Past this, a value is no name and no expression. It also bounds how deep redaction recurses.
const LONGEST_CODE: usize = 200;
/// Words that are a variable's type or its lack of a value.
const KEYWORDS: [&str; 23] = [
    "any",
    "async",
    "await",
    "bool",
    "boolean",
    "bytes",
    "false",
    "function",
    "int",
    "lambda",
    "new",
    "nil",
    "none",
    "null",
    "number",
    "object",
    "optional",
    "required",
    "self",
    "str",
    "string",
    "true",
    "undefined",
];

#[expect(clippy::expect_used, reason = "the patterns are fixed, and the tests compile them")]
static SHAPES: LazyLock<[Regex; 3]> = LazyLock::new(|| {
    [
        // A name, then any members, then perhaps a call, an index, a type's arguments or a closer.
        r"^[&*!@]*(?<path>[A-Za-z_]\w*(?<member>(?:\.|::|->|\?\.)[A-Za-z_]\w*)*)(?:(?<opens>(?:!|::)?[(\[<{].*)|(?<closes>[)\]}>|?!:.`]*))$",
        // Filled in later: by a shell, a template or the reader.
        r"^(?:\$\{|\$\(|\$[A-Z_][A-Z_0-9]*\b|\$[a-z_]+\b|\$[0-9]$|#?\{|<|%\(|%[srv]\b|%[A-Z_]+%|\*+$|\.{3})",
        // Words of a sentence, or of a name, with nothing random in them.
        r"^(?:[A-Z]?[a-z]+|[A-Z]+)(?:[._-]+(?:[A-Z]?[a-z]+|[A-Z]+)|[A-Z][a-z]{2,})*[0-9]?[._]*$",
    ]
    .map(|pattern| Regex::new(pattern).expect("a valid pattern"))
});

/// A sensitive name, and what it is given.
pub(super) struct Assignment<'a> {
    pub before: &'a str,
    /// From the sensitive word to the value.
    pub name: &'a str,
    pub value: &'a str,
    pub after: &'a str,
}

impl Assignment<'_> {
    pub(super) fn has_quoted_credential(&self) -> bool {
        // The quote closed the name's own string, as in `input("Password: ")` or `"token=" + t + "&"`.
        let is_between_strings =
            self.line_before().matches(self.name.chars().last().unwrap_or('"')).count() % 2 == 1
                && self.value.starts_with([')', ',', ' ', ';', '+']);
        let is_variable_s_name =
            self.value.contains('_') && names_one(self.value) && is_words(self.value);
        let is_a_lexer_s = self.is_plain_token() && (self.value.len() < 4 || is_words(self.value));
        !(is_between_strings || is_variable_s_name || is_a_lexer_s || is_placeholder(self.value))
    }

    pub(super) fn has_bare_credential(&self) -> bool {
        let [expression, ..] = &*SHAPES;
        let value = self.value;
        if value.len() > LONGEST_CODE {
            return true;
        }
        let is_operator =
            value.starts_with(['=', ':', '>', '(', '[']) || !value.contains(char::is_alphanumeric);
        let is_count =
            value.trim_end_matches([')', ']', '}']).parse::<i16>().is_ok() && !self.is_password();
        // As in `arn:aws:secretsmanager:REGION:ACCOUNT:secret:NAME`.
        let is_in_a_name = self.before.ends_with(':') && self.name.ends_with(':');
        if is_operator || is_count || is_in_a_name || is_placeholder(value) {
            return false;
        }
        let Some(code) = expression.captures(value) else { return true };
        let part = |name| code.name(name).map_or("", |part| part.as_str());
        let path = part("path");
        if path.split(|c: char| !c.is_alphanumeric() && c != '_').any(is_random) {
            return true;
        }
        let ends_in_digits = path.len() - path.trim_end_matches(|c: char| c.is_ascii_digit()).len();
        let is_in_a_list_of_settings = self.before.ends_with(';') && self.name.ends_with('=');
        let is_code = (!part("member").is_empty() && ends_in_digits < 4)
            || !part("opens").is_empty()
            || part("closes").contains([')', ']', '}'])
            || KEYWORDS.contains(&path.to_lowercase().as_str())
            || (names_one(path) && is_words(path) && !is_in_a_list_of_settings);
        !is_code
            && ((ends_in_digits > 0 && path.len() > 5 && !path.contains('_')) || self.is_setting())
    }

    /// Whether a plain word here is a value, as in an environment or a settings file, and not a variable.
    fn is_setting(&self) -> bool {
        let is_statement =
            self.after.starts_with([',', ';', '"', '\'']) && !self.name.ends_with('=');
        let is_in_code = self.name.contains(" =") && self.line_before().contains([' ', '\t', '.']);
        let is_argument = self.after.starts_with(',') && self.line_before().contains(['(', ' ']);
        let is_prose = self.name.ends_with(": ")
            && self
                .after
                .strip_prefix(' ')
                .is_some_and(|rest| rest.starts_with(char::is_lowercase))
            && self.value.starts_with(char::is_uppercase);
        !(self.is_plain_token() || is_prose || is_statement || is_in_code || is_argument)
    }

    fn line_before(&self) -> &str {
        let near = self.before.ceil_char_boundary(self.before.len().saturating_sub(LONGEST_CODE));
        self.before[near..].rsplit('\n').next().unwrap_or_default()
    }

    fn is_password(&self) -> bool {
        self.name.starts_with(['p', 'P'])
    }

    /// Parsers have tokens too, so only `GITHUB_TOKEN`, `access_token` and their like are sure.
    fn is_plain_token(&self) -> bool {
        let prefix = self.line_before().trim_end_matches(['_', '-']).to_lowercase();
        let is_qualified = ["access", "api", "auth", "refresh", "session"]
            .iter()
            .any(|kind| prefix.ends_with(kind));
        self.name.to_lowercase().starts_with("token")
            && !self.name.starts_with("TOKEN")
            && !is_qualified
    }
}

pub(super) fn is_placeholder(value: &str) -> bool {
    let [_, placeholder, _] = &*SHAPES;
    placeholder.is_match(value)
}

pub(super) fn is_words(value: &str) -> bool {
    let [.., words] = &*SHAPES;
    words.is_match(value) && !value.split(['.', '_', '-']).any(is_random)
}

fn names_one(value: &str) -> bool {
    let lower = value.to_lowercase();
    ["key", "pass", "secret", "token"].iter().any(|word| lower.contains(word))
}

/// Made of no words: one endless run of letters, or digits or capitals mixed in again and again.
fn is_random(name: &str) -> bool {
    let runs = |kind: fn(&char) -> bool| {
        let pieces = name.split(move |c| !kind(&c));
        pieces.map(str::len).filter(|length| *length > 0).collect::<Vec<_>>()
    };
    let (lower, upper) = (runs(char::is_ascii_lowercase), runs(char::is_ascii_uppercase));
    let has_no_words = lower.iter().sum::<usize>() < 2 * lower.len();
    runs(char::is_ascii_digit).len() > 1
        || lower.iter().chain(&upper).any(|length| *length > 15)
        || (name.len() >= 12 && has_no_words)
}
