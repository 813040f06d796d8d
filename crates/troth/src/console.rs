//! The two ways that a command answers, text and JSON, and its exit code.

use std::{
    borrow::Cow,
    fs::File,
    io::{self, IsTerminal, Write},
    os::fd::AsFd,
    path::Path,
};

use serde::Serialize;
use serde_json::{Value, json};
use troth_engine::{Error, Result};
use troth_machine::{Refusal, Status};

use crate::render;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Success = 0,
    No = 1,
    Usage = 2,
    Unsettled = 3,
}

impl Exit {
    pub(crate) fn yes_if(is_yes: bool) -> Self {
        if is_yes { Self::Success } else { Self::No }
    }
}

impl From<Status> for Exit {
    fn from(status: Status) -> Self {
        match status {
            Status::Completed => Self::Success,
            Status::Failed | Status::Cancelled | Status::Blocked => Self::No,
            Status::Running | Status::Waiting => Self::Unsettled,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Console {
    pub is_json: bool,
}

/// A reader that has had enough and closed its pipe is no failure.
pub(crate) fn written(result: io::Result<()>) -> Result<()> {
    match result.and_then(|()| io::stdout().flush()) {
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.map_err(Error::io("write", Path::new("standard output"))),
    }
}

/// The standard library's own stream says nothing where it is not open for writing.
fn print(text: impl AsRef<[u8]>) -> io::Result<()> {
    io::stdout().flush()?;
    File::from(io::stdout().as_fd().try_clone_to_owned()?).write_all(text.as_ref())
}

fn print_each(parts: impl Iterator<Item = Result<String>>) -> Result<()> {
    let mut held = String::new();
    for part in parts {
        held += &part?;
        if held.len() > 1 << 16
            && let failed @ Err(_) = print(std::mem::take(&mut held))
        {
            return written(failed);
        }
    }
    written(print(held))
}

impl Console {
    /// The command's one answer.
    pub(crate) fn answer<T: Serialize>(
        self,
        document: &T,
        text: impl FnOnce(&T) -> String,
    ) -> Result<()> {
        if self.is_json { self.json(document) } else { self.say(&text(document)) }
    }

    pub(crate) fn json(self, document: &impl Serialize) -> Result<()> {
        let text = serde_json::to_string_pretty(document).map_err(io::Error::from);
        written(text.and_then(|text| print(text + "\n")))
    }

    /// An object of one field and one list, which is never all in memory.
    pub(crate) fn json_list<T: Serialize>(
        self,
        (key, field): (&str, &Value),
        name: &str,
        items: impl Iterator<Item = Result<T>>,
    ) -> Result<()> {
        let item = |(index, item): (usize, Result<T>)| {
            let text =
                serde_json::to_string_pretty(&item?).unwrap_or_default().replace('\n', "\n    ");
            Ok(format!("{}\n    {text}", if index == 0 { "" } else { "," }))
        };
        let (head, foot) =
            (format!("{{\n  \"{key}\": {field},\n  \"{name}\": ["), "\n  ]\n}\n".to_owned());
        print_each([Ok(head)].into_iter().chain(items.enumerate().map(item)).chain([Ok(foot)]))
    }

    pub(crate) fn say_each(self, texts: impl Iterator<Item = Result<String>>) -> Result<()> {
        print_each(texts.map(|text| Ok(harmless(&text?).into_owned())))
    }

    pub(crate) fn say(self, text: &str) -> Result<()> {
        written(print(format!("{}\n", harmless(text.trim_end()))))
    }

    /// Bytes that another program may read, such as a patch. Only a terminal gets them changed.
    pub(crate) fn pass_on(self, bytes: &[u8]) -> Result<()> {
        if io::stdout().is_terminal() {
            self.say(&String::from_utf8_lossy(bytes))
        } else {
            written(print(bytes))
        }
    }

    /// One line of an answer that goes on. Says whether anyone still reads it.
    pub(crate) fn stream(self, line: &str) -> Result<bool> {
        let printed = print(format!(
            "{}\n",
            if self.is_json { line.into() } else { harmless(line.trim_end()) }
        ));
        let is_read = printed.is_ok();
        written(printed).map(|()| is_read)
    }

    /// Progress and warnings, which stay out of the answer. Losing them must not end a run.
    pub(crate) fn note(self, text: &str) {
        _ = writeln!(std::io::stderr(), "{}", harmless(text.trim_end()));
    }

    pub(crate) fn fail(self, error: &Error) -> Exit {
        let mut document = troth_plan::value::into_map(json!({ "error": error.to_string() }));
        match error {
            Error::Unchecked(examined) => {
                _ = write!(anstream::stderr(), "{}", render::findings::text(examined));
                self.note(&format!(
                    "nothing was done: {}",
                    render::findings::tally(&examined.findings.iter().collect::<Vec<_>>())
                ));
                document.insert("findings".into(), json!(render::findings::entries(examined)));
            }
            _ => self.note(&format!("error: {error}")),
        }
        if self.is_json && self.json(&document).is_err() {
            return Exit::Usage;
        }
        match error {
            Error::Unchecked(_) | Error::Denied(_) => Exit::No,
            Error::Refused(Refusal::Invalid(_)) => Exit::Usage,
            Error::Refused(_) => Exit::No,
            Error::Interrupted | Error::Ledger(troth_runtime::LedgerError::LeaseLost(_)) => {
                Exit::Unsettled
            }
            Error::Ledger(_)
            | Error::Read(_)
            | Error::NotFound { .. }
            | Error::Io { .. }
            | Error::Unstorable(_)
            | Error::Usage(_)
            | Error::Setup(_) => Exit::Usage,
        }
    }
}

/// Text with nothing left in it that a terminal would obey.
pub(crate) fn harmless(text: &str) -> Cow<'_, str> {
    let is_obeyed = |c: char| {
        (c.is_control() && c != '\n' && c != '\t')
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_obeyed) {
        return text.into();
    }
    let escape =
        |c: char| if is_obeyed(c) { c.escape_default().to_string() } else { c.to_string() };
    text.replace("\r\n", "\n").chars().map(escape).collect::<String>().into()
}
