//! Runs a program with no shell: `run` steps, and capabilities with a `command`.

use std::{io, process::Command};

use serde_json::json;
use troth_gate::{Driver, Permit};
use troth_machine::{Failure, Outcome, Output};
use troth_plan::{
    ExitCodes, Map, Value,
    expr::Entry,
    limits::{MIB, STREAM_BYTES},
    value,
};

use crate::{
    Setting, evaluate,
    process::{Exit, Stream, Supervised},
};

pub struct CommandDriver<'a> {
    pub setting: Setting<'a>,
    /// `None` where the call's arguments are themselves the request.
    pub request: Option<&'a [Entry]>,
    pub ok: &'a ExitCodes,
}

impl<E> Driver<E> for CommandDriver<'_> {
    fn name(&self) -> &'static str {
        "command"
    }

    fn invoke(&self, permit: &Permit) -> Result<Outcome, E> {
        let request = self
            .request
            .map_or_else(|| Ok(permit.args().clone()), |request| evaluate(request, permit.args()));
        Ok(request
            .and_then(|request| run(&request, self.ok, self.setting))
            .map_or_else(Outcome::Failed, Outcome::Done))
    }
}

/// What is kept of one stream.
#[derive(Default)]
pub struct Captured {
    bytes: Vec<u8>,
    pub is_cut: bool,
}

impl Captured {
    pub fn push(&mut self, bytes: &[u8]) {
        let (kept, dropped) = bytes.split_at(bytes.len().min(STREAM_BYTES - self.bytes.len()));
        self.bytes.extend(kept);
        self.is_cut |= !dropped.is_empty();
    }

    /// With secrets masked.
    pub fn text(&self, setting: Setting<'_>) -> String {
        let text = setting.secrets.mask(&String::from_utf8_lossy(&self.bytes)).into_owned();
        // The cut may have fallen inside a secret, where the mask cannot know it.
        let safe = if self.is_cut {
            text.floor_char_boundary(text.len().saturating_sub(16 * 1024))
        } else {
            text.len()
        };
        text[..safe].to_owned()
    }
}

/// Builds the process that a request's `argv`, `cwd` and `env` describe.
pub fn prepare(request: &Map, setting: Setting<'_>) -> Result<Command, Failure> {
    let mut argv = request
        .get("argv")
        .and_then(Value::as_array)
        .into_iter()
        .flatten()
        .map(|word| value::text(word).into_owned());
    let mut command = Command::new(argv.next().unwrap_or_default());
    let cwd = request
        .get("cwd")
        .map_or_else(|| setting.workdir.to_owned(), |cwd| setting.workdir.join(&*value::text(cwd)));
    if !cwd.is_dir() {
        return Err(Failure::new(format!(
            "the working directory `{}` does not exist",
            cwd.display()
        )));
    }
    setting
        .secrets
        .variables()
        .chain(["TROTH_TOKEN"])
        .for_each(|variable| _ = command.env_remove(variable));
    command
        .args(argv)
        .env("PWD", &cwd)
        .current_dir(cwd)
        .env("TROTH_IDEMPOTENCY_KEY", setting.idempotency_key);
    command.envs(setting.secrets.resolve(request.get("env")).map_err(Failure::new)?);
    Ok(command)
}

fn why_not_found(command: &Command) -> &'static str {
    let program = command.get_program().to_string_lossy();
    match crate::process::find_program(&program, command.get_current_dir().unwrap_or(".".as_ref()))
    {
        Some(_) => "the interpreter on its `#!` line is missing, or that line ends in CRLF",
        None if program.contains(' ') => {
            "there is no such program; give each argument as an item of its own"
        }
        None => "there is no such program; install it, or mend its name or `PATH`",
    }
}

pub fn spawn(command: &mut Command) -> Result<Supervised, Failure> {
    Supervised::spawn(command).map_err(|error| {
        let program = command.get_program().display();
        let (cause, code) = match error.kind() {
            io::ErrorKind::NotFound => (why_not_found(command).to_owned(), 127),
            io::ErrorKind::ArgumentListTooLong => {
                ("its arguments are too long; pass large values through `stdin`".to_owned(), 126)
            }
            _ => (error.to_string(), 126),
        };
        Failure {
            details: value::into_map(json!({ "exit_code": code })),
            ..Failure::new(format!("cannot run `{program}`: {cause}"))
        }
    })
}

pub fn run(request: &Map, ok: &ExitCodes, setting: Setting<'_>) -> Result<Output, Failure> {
    let mut command = prepare(request, setting)?;
    let program = format!("`{}`", command.get_program().display());
    let input = request.get("stdin").map(value::text).unwrap_or_default();
    complete(&mut command, &program, &input, ok, setting)
}

/// Runs a prepared process to its end. Messages call it `program`.
pub fn complete(
    command: &mut Command,
    program: &str,
    input: &str,
    ok: &ExitCodes,
    setting: Setting<'_>,
) -> Result<Output, Failure> {
    let (mut out, mut err) = (Captured::default(), Captured::default());
    let capture = |stream, bytes: &[u8]| {
        if stream == Stream::Out { out.push(bytes) } else { err.push(bytes) }
    };
    let exit = spawn(command)?.finish(input.as_bytes(), setting.bounds, capture);
    let (stdout, stderr) = (out.text(setting), err.text(setting));
    let (mut failure, code) = match exit {
        Ok(Exit::Code(code)) if ok.accepts(code.into()) => {
            return Ok(output(code, (stdout, out.is_cut), (stderr, err.is_cut)));
        }
        Ok(Exit::Code(code)) => (Failure::new(format!("{program} exited with code {code}")), code),
        Ok(Exit::Signal(signal)) => {
            (Failure::in_doubt(format!("{program} was killed by signal {signal}")), 128 + signal)
        }
        Ok(Exit::Halted(halt)) => (halt.failure(program), 124),
        Err(error) => (Failure::in_doubt(format!("lost track of {program}: {error}")), -1),
    };
    failure.message += &last_words(if stderr.trim().is_empty() { &stdout } else { &stderr });
    failure.details =
        value::into_map(json!({ "stdout": stdout, "stderr": stderr, "exit_code": code }));
    Err(failure)
}

/// The result of a command that ended in this way.
pub fn output(
    code: i32,
    (stdout, is_out_cut): (String, bool),
    (stderr, is_err_cut): (String, bool),
) -> Output {
    let cut = || format!("the output was cut off at the limit of {} MiB", STREAM_BYTES / MIB);
    let whole = |value: &dyn Fn() -> Value, is_cut| if is_cut { Err(cut()) } else { Ok(value()) };
    let json = whole(&|| Value::Null, is_out_cut).and_then(|_| {
        serde_json::from_str(stdout.trim_start_matches('\u{feff}')).map_err(|error| {
            let masked = if stdout.contains("***") {
                ", perhaps because a secret in it was masked"
            } else {
                ""
            };
            format!("the output is not JSON ({error}){masked}")
        })
    });
    let parts = [
        ("stdout", whole(&|| stdout.as_str().into(), is_out_cut)),
        ("stderr", whole(&|| stderr.as_str().into(), is_err_cut)),
        ("exit_code", Ok(code.into())),
        ("lines", whole(&|| stdout.lines().collect(), is_out_cut)),
        ("json", json),
    ];
    let (mut fields, mut withheld) = (Map::new(), Vec::new());
    for (name, part) in parts {
        match part {
            Ok(value) => drop(fields.insert(name.to_owned(), value)),
            Err(reason) => withheld.push((name, reason)),
        }
    }
    Output { value: fields.into(), withheld }
}

/// The end of a program's output, where it usually says what went wrong, after a colon.
pub fn last_words(output: &str) -> String {
    match output.trim() {
        "" => String::new(),
        text if text.len() <= 800 => format!(": {text}"),
        text => {
            let tail = &text[text.ceil_char_boundary(text.len() - 800)..];
            // From the start of a word, so that redaction can still recognise what is left.
            format!(": … {}", tail.split_once(char::is_whitespace).map_or("", |(_, rest)| rest))
        }
    }
}
