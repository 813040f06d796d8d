//! Runs a program with no shell: `run` steps, and capabilities with a `command`.

use std::io;

use serde_json::json;
use troth_gate::{
    Driver, Permit,
    effect::{Captured, Printed, Setting, halted, last_words},
};
use troth_machine::{Failure, FailureKind, Outcome, Output, Places};
use troth_plan::{
    ExitCodes, Map, Value,
    expr::Entry,
    json,
    limits::{MIB, STREAM_BYTES},
    value,
};
use troth_sandbox::outside;
use troth_sys::{
    git,
    process::{Exit, Program, Stream, Supervised},
};

use crate::{evaluate, relay::Relay};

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

/// Builds the process that a request's `argv`, `cwd` and `env` describe.
pub fn prepare(request: &Map, setting: Setting<'_>) -> Result<Program, Failure> {
    let words = request.get("argv").and_then(Value::as_array).into_iter().flatten();
    let mut argv: Vec<_> = words.map(|word| value::text(word).into_owned()).collect();
    let cwd = request
        .get("cwd")
        .map_or_else(|| setting.workdir.to_owned(), |cwd| setting.workdir.join(&*value::text(cwd)));
    if !cwd.is_dir() {
        return Err(FailureKind::Setup
            .failure(format!("the working directory `{}` does not exist", cwd.display())));
    }
    if let Some(copy) = setting.distrusted.and_then(Places::working_copy) {
        let refusal = |cause| FailureKind::Denied.failure(cause);
        argv = outside::with_own_scripts(&argv, &cwd, &copy).map_err(refusal)?;
    }
    let mut argv = argv.into_iter();
    let mut command = Program::new(argv.next().unwrap_or_default());
    command.without(setting.secrets.variables()).without(["TROTH_TOKEN"]);
    if setting.is_in_worktree {
        command.without(git::REPOSITORY_VARIABLES);
    }
    if let Some(folder) = setting.run_folder {
        command.occupying(folder);
    }
    command
        .args(argv)
        .env("PWD", &cwd)
        .current_dir(cwd)
        .env("TROTH_IDEMPOTENCY_KEY", setting.idempotency_key);
    for (name, value) in setting
        .secrets
        .resolve(request.get("env"))
        .map_err(|cause| FailureKind::Setup.failure(cause))?
    {
        command.env(name, value);
    }
    setting.distrusted.into_iter().for_each(|places| outside::distrust(&mut command, places));
    Ok(command)
}

fn why_not_found(command: &Program) -> &'static str {
    match command.find() {
        Some(_) => "the interpreter on its `#!` line is missing, or that line ends in CRLF",
        None if command.name().contains(' ') => {
            "there is no such program; give each argument as an item of its own"
        }
        None => "there is no such program; install it, or mend its name or `PATH`",
    }
}

pub fn spawn(command: &Program) -> Result<Supervised, Failure> {
    command.spawn().map_err(|error| {
        let program = command.name();
        let (cause, code) = match error.kind() {
            io::ErrorKind::NotFound => (why_not_found(command).to_owned(), 127),
            io::ErrorKind::ArgumentListTooLong => {
                ("its arguments are too long; pass large values through `stdin`".to_owned(), 126)
            }
            _ => (error.to_string(), 126),
        };
        Failure {
            details: value::into_map(json!({ "exit_code": code })),
            ..FailureKind::Setup.failure(format!("cannot run `{program}`: {cause}"))
        }
    })
}

pub fn run(request: &Map, ok: &ExitCodes, setting: Setting<'_>) -> Result<Output, Failure> {
    feed(&prepare(request, setting)?, request, ok, setting)
}

/// Runs a prepared process to its end, on a request's `stdin`.
pub fn feed(
    command: &Program,
    request: &Map,
    ok: &ExitCodes,
    setting: Setting<'_>,
) -> Result<Output, Failure> {
    let program = format!("`{}`", command.name());
    let input = request.get("stdin").map(value::text).unwrap_or_default();
    complete(command, &program, &input, ok, setting)
}

/// Runs a prepared process to its end. Messages call it `program`.
pub fn complete(
    command: &Program,
    program: &str,
    input: &str,
    ok: &ExitCodes,
    setting: Setting<'_>,
) -> Result<Output, Failure> {
    let (mut out, mut err) = (Captured::default(), Captured::default());
    let (mut live_out, mut live_err) = (Relay::default(), Relay::default());
    let capture = |stream, bytes: &[u8]| {
        let (kept, live) = if stream == Stream::Out {
            (&mut out, &mut live_out)
        } else {
            (&mut err, &mut live_err)
        };
        kept.push(bytes);
        live.push(bytes, setting);
    };
    let exit = spawn(command)?.finish(input.as_bytes(), setting.bounds, capture);
    [live_out, live_err].iter_mut().for_each(|live| live.flush(setting));
    let [out, err] = [(out, "stdout"), (err, "stderr")].map(|(captured, stream)| {
        let printed = captured.printed(setting.secrets);
        if printed.is_mended {
            setting.warnings.not_utf8(&format!("the {stream} of {program}"));
        }
        printed
    });
    let (mut failure, code) = match exit {
        Ok(Exit::Code(code)) if ok.accepts(code.into()) => {
            return Ok(output(code, &out, &err, setting.wants_lines));
        }
        Ok(Exit::Code(code)) => {
            (FailureKind::Exit.failure(format!("{program} exited with code {code}")), code)
        }
        Ok(Exit::Signal(signal)) => (
            FailureKind::Exit.in_doubt(format!("{program} was killed by signal {signal}")),
            128 + signal,
        ),
        Ok(Exit::Halted(halt)) => (halted(program, halt), 124),
        Err(error) => (FailureKind::Exit.in_doubt(format!("lost track of {program}: {error}")), -1),
    };
    let (stdout, stderr) = (out.text, err.text);
    failure.message += &last_words(if stderr.trim().is_empty() { &stdout } else { &stderr });
    failure.details =
        value::into_map(json!({ "stdout": stdout, "stderr": stderr, "exit_code": code }));
    Err(failure)
}

/// The result of a command that ended in this way.
pub fn output(code: i32, out: &Printed, err: &Printed, wants_lines: bool) -> Output {
    let (stdout, stderr) = (&out.text, &err.text);
    let cut = || format!("the output was cut off at the limit of {} MiB", STREAM_BYTES / MIB);
    let whole = |value: &dyn Fn() -> Value, is_cut| if is_cut { Err(cut()) } else { Ok(value()) };
    let json = whole(&|| Value::Null, out.is_cut).and_then(|_| {
        json::parse_result(stdout).map_err(|error| {
            let masked = if stdout.contains("***") {
                ", perhaps because a secret in it was masked"
            } else {
                ""
            };
            format!("the output is not JSON ({error}){masked}")
        })
    });
    let parts = [
        ("stdout", whole(&|| stdout.as_str().into(), out.is_cut)),
        ("stderr", whole(&|| stderr.as_str().into(), err.is_cut)),
        ("exit_code", Ok(code.into())),
        ("lines", whole(&|| stdout.lines().take_while(|_| wants_lines).collect(), out.is_cut)),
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
