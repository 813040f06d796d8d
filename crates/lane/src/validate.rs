//! Every fault that a declaration shows by itself, with no repository and no guest.

use regex::Regex;
use troth_plan::{Value, suggest, value};

use crate::Problem;

const OWN_SCHEMA: &str = "troth/lane@1";
const REFERENCE_SCHEMA: &str = "projectbuddy/lane-workload@2";
const REQUIRED: [&str; 4] = ["schema", "commit", "build", "outputs"];
/// The reference's schema requires these too.
const OPTIONAL: [&str; 6] =
    ["workingDirectory", "fetch", "inputs", "maxOutputBytes", "secrets", "toolchain"];
/// Only in Troth's own schema, each with its least value.
const CAPS: [(&str, u64); 2] = [("maxMemoryBytes", 128 << 20), ("maxDiskBytes", 1 << 20)];
const DISK_IMAGES: [&str; 6] = [".vdi", ".vmdk", ".vhd", ".vhdx", ".sav", ".vbox"];

#[derive(Default)]
struct Faults(Vec<Problem>);

pub(crate) fn problems(declaration: &Value) -> Vec<Problem> {
    let mut faults = Faults::default();
    let field = |name| declaration.get(name);
    let caps = CAPS.map(|(name, _)| name);
    let is_reference = field("schema").is_some_and(|schema| schema == REFERENCE_SCHEMA);
    let required = [&REQUIRED[..], if is_reference { &OPTIONAL } else { &[] }].concat();
    let optional = [&OPTIONAL[..], if is_reference { &[] } else { &caps }].concat();
    faults.keys("declaration-fields", "the declaration", declaration, &required, &optional);
    for (name, least) in CAPS {
        faults.check(
            "cap",
            name,
            field(name),
            &format!("an integer of at least {least}"),
            |size| size.as_u64() >= Some(least),
        );
    }
    let schemas = format!("`{OWN_SCHEMA}` or `{REFERENCE_SCHEMA}`");
    faults.check("declaration-fields", "schema", field("schema"), &schemas, |schema| {
        is_reference || schema == OWN_SCHEMA
    });
    let is_sha = |text: &str| {
        [40, 64].contains(&text.len())
            && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    };
    faults.text(
        "commit",
        "commit",
        field("commit"),
        "40 or 64 lowercase hex digits, and no branch, tag or short SHA",
        is_sha,
    );
    faults.text(
        "working-directory",
        "workingDirectory",
        field("workingDirectory"),
        CLEAN,
        |path| path == "." || is_clean(path),
    );
    for (name, fewest_steps) in [("fetch", 0), ("build", 1)] {
        field(name).into_iter().for_each(|phase| faults.phase(name, phase, fewest_steps));
    }
    faults.distinct("input-path", "inputs", field("inputs"), CLEAN, is_clean);
    faults.outputs(field("outputs"));
    faults.check(
        "output-size",
        "maxOutputBytes",
        field("maxOutputBytes"),
        "an integer of at least 2048",
        |size| size.as_u64() >= Some(2048),
    );
    let is_variable = |name: &str| name.is_ascii() && troth_plan::expr::is_identifier(name);
    faults.distinct(
        "secret-name",
        "secrets",
        field("secrets"),
        "the name of an environment variable",
        is_variable,
    );
    field("toolchain").into_iter().for_each(|tools| faults.toolchain(tools, is_reference.into()));
    faults.0
}

const CLEAN: &str = "a relative path with no `..`, `.`, empty part or backslash";

pub(crate) fn is_clean(path: &str) -> bool {
    !path.contains(['\\', '\0']) && path.split('/').all(|part| !["", ".", ".."].contains(&part))
}

pub(crate) fn forbidden(output: &str) -> Option<Problem> {
    let name = output.rsplit('/').next().unwrap_or_default().to_lowercase();
    let problem = || {
        Problem::new(
            "output-forbidden",
            format!("`{output}` is a kind of file that may not leave a guest"),
        )
    };
    (name == "known_hosts" || DISK_IMAGES.iter().any(|ending| name.ends_with(ending))).then(problem)
}

/// Matches all of a probe's output, with one group.
pub(crate) fn probe_pattern(pattern: &str) -> Option<Regex> {
    Regex::new(pattern)
        .ok()
        .and_then(|_| Regex::new(&format!("^(?:{pattern})$")).ok())
        .filter(|regex| regex.captures_len() == 2)
}

impl Faults {
    /// An absent value has been reported with its object's keys.
    fn check(
        &mut self,
        id: &str,
        at: &str,
        value: Option<&Value>,
        wanted: &str,
        holds: impl Fn(&Value) -> bool,
    ) {
        let wrong = value.filter(|value| !holds(value));
        self.0.extend(wrong.map(|wrong| {
            Problem::new(id, format!("`{at}` must be {wanted}, not {}", value::preview(wrong)))
        }));
    }

    fn text(
        &mut self,
        id: &str,
        at: &str,
        value: Option<&Value>,
        wanted: &str,
        holds: impl Fn(&str) -> bool,
    ) {
        self.check(id, at, value, wanted, |value| value.as_str().is_some_and(&holds));
    }

    fn keys(&mut self, id: &str, at: &str, value: &Value, required: &[&str], optional: &[&str]) {
        let Some(fields) = value.as_object() else {
            return self.check(id, at, Some(value), "an object", |_| false);
        };
        let known = [required, optional].concat();
        for key in fields.keys().filter(|key| !known.contains(&key.as_str())) {
            self.0.push(Problem::new(
                id,
                format!("{at} has no field `{key}` ({})", suggest::instead(key, &known)),
            ));
        }
        for key in required.iter().filter(|key| !fields.contains_key(**key)) {
            let id = if *key == "timeoutSeconds" { "timeout" } else { id };
            self.0.push(Problem::new(id, format!("{at} needs the field `{key}`")));
        }
    }

    fn list<'v>(
        &mut self,
        id: &str,
        at: &str,
        value: Option<&'v Value>,
        fewest: usize,
    ) -> &'v [Value] {
        let wanted = if fewest == 0 { "a list" } else { "a list that is not empty" };
        self.check(id, at, value, wanted, |value| {
            value.as_array().is_some_and(|items| items.len() >= fewest)
        });
        value.and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    fn distinct(
        &mut self,
        id: &str,
        at: &str,
        value: Option<&Value>,
        wanted: &str,
        holds: impl Fn(&str) -> bool,
    ) {
        let mut seen = std::collections::HashSet::new();
        for (index, item) in self.list(id, at, value, 0).iter().enumerate() {
            self.text(id, &format!("{at}[{index}]"), Some(item), wanted, &holds);
            self.0.extend(
                (!seen.insert(item))
                    .then(|| Problem::new(id, format!("`{at}` lists {item} twice"))),
            );
        }
    }

    fn argv(&mut self, id: &str, at: &str, value: Option<&Value>) {
        let is_word = |word: &Value| {
            word.as_str().is_some_and(|word| !word.is_empty() && !word.contains('\0'))
        };
        let is_argv = |argv: &Value| {
            argv.as_array().is_some_and(|words| !words.is_empty() && words.iter().all(is_word))
        };
        self.check(
            id,
            at,
            value,
            "a list of a program and its arguments, each a string that is not empty",
            is_argv,
        );
    }

    fn phase(&mut self, name: &str, phase: &Value, fewest_steps: usize) {
        self.keys("phase", name, phase, &["steps", "timeoutSeconds"], &[]);
        for (index, step) in self
            .list("phase", &format!("{name}.steps"), phase.get("steps"), fewest_steps)
            .iter()
            .enumerate()
        {
            self.argv("argv", &format!("{name}.steps[{index}]"), Some(step));
        }
        self.check(
            "timeout",
            &format!("{name}.timeoutSeconds"),
            phase.get("timeoutSeconds"),
            "an integer above 0",
            |seconds| seconds.as_u64() >= Some(1),
        );
    }

    fn outputs(&mut self, outputs: Option<&Value>) {
        self.distinct(
            "output-path",
            "outputs",
            outputs,
            &format!("{CLEAN}, of at most 100 bytes"),
            |path| is_clean(path) && path.len() <= 100,
        );
        let paths: std::collections::BTreeSet<_> = outputs
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .collect();
        for path in &paths {
            if let Some(outer) = path
                .match_indices('/')
                .map(|(at, _)| &path[..at])
                .find(|outer| paths.contains(outer))
            {
                self.0.push(Problem::new(
                    "output-path",
                    format!("the output `{path}` is inside the output `{outer}`"),
                ));
            }
            self.0.extend(forbidden(path));
        }
    }

    fn toolchain(&mut self, tools: &Value, fewest: usize) {
        const ID: &str = "toolchain";
        let tools = self.list(ID, ID, Some(tools), fewest);
        let is_name = |name: &str| {
            let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
            name.bytes().next().is_some_and(is_plain)
                && name.bytes().all(|byte| is_plain(byte) || b"._+-".contains(&byte))
        };
        self.distinct(
            ID,
            "toolchain names",
            Some(&tools.iter().filter_map(|tool| tool.get("name")).cloned().collect()),
            "lowercase letters, digits and `._+-`",
            is_name,
        );
        for (index, tool) in tools.iter().enumerate() {
            let at = format!("toolchain[{index}]");
            self.keys(ID, &at, tool, &["name", "probe"], &[]);
            let Some(probe) = tool.get("probe") else { continue };
            self.keys(ID, &format!("{at}.probe"), probe, &["argv", "pattern", "expected"], &[]);
            self.argv(ID, &format!("{at}.probe.argv"), probe.get("argv"));
            self.text(
                ID,
                &format!("{at}.probe.pattern"),
                probe.get("pattern"),
                "a regular expression with one group",
                |pattern| probe_pattern(pattern).is_some(),
            );
            self.text(
                ID,
                &format!("{at}.probe.expected"),
                probe.get("expected"),
                "a string that is not empty",
                |expected| !expected.is_empty(),
            );
        }
    }
}
