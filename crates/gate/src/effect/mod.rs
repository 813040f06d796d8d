//! What every driver shares: where its effect happens, and how it tells of what came back.

mod captured;

use std::{borrow::Cow, path::Path};

use parking_lot::Mutex;
use troth_machine::{Failure, FailureKind, Places};
use troth_plan::{duration, limits::VALUE_BYTES};
use troth_sys::{Bounds, Halt, http};

pub use self::captured::{Captured, Printed};
use crate::Secrets;

/// Where an effect happens, and for how long it may.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub workdir: &'a Path,
    pub is_in_worktree: bool,
    /// Set for what runs outside the walls on behalf of a run whose workspace is written inside them.
    pub distrusted: Option<&'a Places>,
    /// The run's own folder, which its processes occupy until they have ended.
    pub run_folder: Option<&'a Path>,
    pub secrets: &'a Secrets,
    pub bounds: &'a Bounds,
    /// The same for every attempt at one effect, so that the other side can spot a repeat.
    pub idempotency_key: &'a str,
    pub warnings: &'a Warnings,
    /// A command's `lines` take many times the memory of its output, so they are made only for a reader.
    pub wants_lines: bool,
    /// Hears a command's output as it comes, in whole lines, with secrets masked.
    pub listener: Option<&'a (dyn Fn(&str) + Sync)>,
}

/// What was changed on the way in, or went less well than it should.
#[derive(Default)]
pub struct Warnings(Mutex<Vec<String>>);

impl Warnings {
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock())
    }

    pub fn not_utf8(&self, subject: &str) {
        self.add(format!("{subject} has bytes that are not UTF-8, which are replaced with U+FFFD"));
    }

    pub fn add(&self, warning: String) {
        let mut warnings = self.0.lock();
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    pub fn decode<'b>(&self, bytes: &'b [u8], subject: &str) -> Cow<'b, str> {
        let text = String::from_utf8_lossy(bytes);
        if matches!(text, Cow::Owned(_)) {
            self.not_utf8(subject);
        }
        text
    }
}

/// The failure of an effect that was ended early.
pub fn halted(subject: &str, halt: Halt) -> Failure {
    match halt {
        Halt::TimedOut(timeout) => FailureKind::Timeout
            .in_doubt(format!("{subject} timed out after {}", duration::show(timeout))),
        Halt::Stopped => FailureKind::Stopped.in_doubt(format!("{subject} was stopped")),
    }
}

/// The failure of a request that got no response.
pub fn unanswered(request: &str, error: http::Error) -> Failure {
    let failure = match error.cause {
        http::Cause::Halted(halt) => halted(request, halt),
        http::Cause::Invalid(cause) => {
            FailureKind::Setup.failure(format!("cannot make the request {request}: {cause}"))
        }
        http::Cause::Failed(cause) => {
            FailureKind::Service.failure(format!("{request} failed: {cause}"))
        }
    };
    Failure { in_doubt: error.may_have_arrived, ..failure }
}

/// The failure of a request whose status is not wanted.
pub fn refused(request: &str, response: &http::Response, body: &str) -> Failure {
    let (status, wait) = (response.status, response.retry_after());
    let hint = match wait {
        _ if status.is_redirection() => " (redirects are not followed)".to_owned(),
        Some(wait) => format!(" (it asks for a wait of {})", duration::show(wait)),
        None => String::new(),
    };
    Failure {
        in_doubt: http::is_from_gateway(status),
        retry_after_s: wait
            .map(|wait| wait.as_secs().saturating_add(u64::from(wait.subsec_nanos() > 0))),
        ..FailureKind::Service.failure(format!("{request} gave {status}{hint}{}", last_words(body)))
    }
}

impl<'a> Setting<'a> {
    /// For work that belongs to no run.
    pub fn plain(
        workdir: &'a Path,
        secrets: &'a Secrets,
        bounds: &'a Bounds,
        warnings: &'a Warnings,
    ) -> Self {
        Self {
            workdir,
            is_in_worktree: false,
            distrusted: None,
            run_folder: None,
            secrets,
            bounds,
            idempotency_key: "",
            warnings,
            wants_lines: false,
            listener: None,
        }
    }

    /// A response's whole body, with secrets masked.
    pub fn text_of(&self, response: &mut http::Response) -> Result<String, http::Error> {
        let bytes = response.bytes(VALUE_BYTES)?;
        let (text, broken) = response.decode(&bytes);
        if let Some(charset) = broken {
            self.warnings.add(format!(
                "the response has bytes that are not {charset}, which are replaced with U+FFFD"
            ));
        }
        Ok(self.secrets.mask(&text).into_owned())
    }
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
