//! Reading a declaration, in JSON or YAML, and its digest.

use serde::Deserialize;
use troth_load::yaml;
use troth_plan::{Sources, Value, digest::sha256, value};

use crate::{Problem, validate};

/// A declaration as it was written, with every fault that it has.
#[derive(Debug, Default)]
pub struct Declared {
    pub value: Value,
    /// Of its RFC 8785 form. `None` where it has no such form that is exact.
    pub digest: Option<troth_plan::Digest>,
    pub problems: Vec<Problem>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Declaration {
    pub commit: String,
    pub working_directory: Option<String>,
    pub fetch: Option<Phase>,
    pub build: Phase,
    #[serde(default)]
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub max_output_bytes: Option<u64>,
    pub max_memory_bytes: Option<u64>,
    pub max_disk_bytes: Option<u64>,
    #[serde(default)]
    pub secrets: Vec<String>,
    #[serde(default)]
    pub toolchain: Vec<Tool>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Phase {
    pub steps: Vec<Vec<String>>,
    pub timeout_seconds: u64,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Tool {
    pub name: String,
    pub probe: Probe,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Probe {
    pub argv: Vec<String>,
    pub pattern: String,
    pub expected: String,
}

const MALFORMED: &str = "declaration-json";

impl Declared {
    /// `commit` fills that field before anything is judged.
    pub fn read(name: &str, text: &str, commit: Option<&str>) -> Self {
        let (value, mut problems) = parse(name, text);
        let Value::Object(mut fields) = value else {
            problems.extend(
                problems
                    .is_empty()
                    .then(|| Problem::new(MALFORMED, "a declaration must be an object")),
            );
            return Self { problems, ..Self::default() };
        };
        let pinned = commit.and_then(|commit| fields.insert("commit".to_owned(), commit.into()));
        let value = Value::Object(fields);
        find_inexact(&value, "", &mut problems);
        let digest = problems.is_empty().then(|| sha256(canonical(&value)));
        problems.extend(validate::problems(&value));
        problems
            .extend(pinned.as_ref().and_then(Value::as_str).zip(commit).and_then(contradiction));
        Self { value, digest, problems }
    }

    pub fn unreadable(cause: String) -> Self {
        Self { problems: vec![Problem::new(MALFORMED, cause)], ..Self::default() }
    }

    pub fn commit(&self) -> Option<&str> {
        self.value.get("commit")?.as_str()
    }

    pub fn secrets(&self) -> Vec<String> {
        self.valid().map(|declaration| declaration.secrets).unwrap_or_default()
    }

    pub(crate) fn valid(&self) -> Option<Declaration> {
        Declaration::deserialize(&self.value).ok().filter(|_| self.problems.is_empty())
    }
}

impl Declaration {
    /// A path from the working directory, as one from the checkout's root.
    pub(crate) fn in_checkout(&self, path: &str) -> String {
        self.working_directory
            .iter()
            .filter(|folder| *folder != ".")
            .map(|folder| format!("{folder}/"))
            .collect::<String>()
            + path
    }
}

/// Zeros, or a word, only hold the place of a commit.
fn contradiction((pinned, given): (&str, &str)) -> Option<Problem> {
    let is_id = pinned.len() >= 7
        && pinned.bytes().all(|byte| byte.is_ascii_hexdigit())
        && pinned.bytes().any(|byte| byte != b'0');
    let message = || {
        format!(
            "the declaration is for the commit {pinned}, and {given} was asked for; leave one of them out"
        )
    };
    (is_id && !given.starts_with(&pinned.to_lowercase())).then(|| Problem::new("commit", message()))
}

/// The RFC 8785 form.
pub fn canonical(value: &Value) -> Vec<u8> {
    // Only a number that is not finite has none, and a `Value` cannot hold one.
    serde_json_canonicalizer::to_vec(value).unwrap_or_default()
}

fn parse(name: &str, text: &str) -> (Value, Vec<Problem>) {
    let mut sources = Sources::default();
    let (root, mut faults) = yaml::parse(&sources.add(name, text));
    let value = match serde_json::from_str(text) {
        Ok(value) => {
            // A JSON parser keeps the last of a repeated key and says nothing.
            faults.retain(|fault| !fault.related.is_empty());
            value
        }
        Err(error) if name.ends_with(".json") => {
            return (Value::Null, vec![Problem::new(MALFORMED, format!("{name}: {error}"))]);
        }
        Err(_) => {
            let mut value = root.to_value();
            // YAML takes a commit that happens to be all digits for a number.
            if let Some((node, commit)) = root
                .get("commit")
                .zip(value.get_mut("commit"))
                .filter(|(_, commit)| commit.is_number())
            {
                *commit = sources.text(node.span).into();
            }
            value
        }
    };
    (
        value,
        faults
            .iter()
            .map(|fault| {
                Problem::new(MALFORMED, format!("{}: {}", sources.place(fault.span), fault.message))
            })
            .collect(),
    )
}

fn find_inexact(value: &Value, at: &str, problems: &mut Vec<Problem>) {
    let fault = match value {
        Value::Array(items) => {
            return items
                .iter()
                .enumerate()
                .for_each(|(index, item)| find_inexact(item, &format!("{at}/{index}"), problems));
        }
        Value::Object(fields) => {
            return fields
                .iter()
                .for_each(|(key, field)| find_inexact(field, &format!("{at}/{key}"), problems));
        }
        Value::Null => "is null".to_owned(),
        Value::Number(number) if number.is_f64() => {
            format!("is {number}, which has a fraction or an exponent")
        }
        Value::Number(number) if value::whole(value).is_none() => {
            format!("is {number}, past the limit of ±(2^53−1)")
        }
        _ => return,
    };
    problems.push(Problem::new(MALFORMED, format!("`{at}` {fault}")));
}
