//! Runs one process of a client, and says how it ended.

use std::{
    io::{self, Write},
    sync::mpsc::{self, SyncSender},
    thread,
    time::Duration,
};

use troth_drivers::command;
use troth_gate::{
    Permit,
    effect::{Captured, Setting, last_words},
};
use troth_machine::{Failure, FailureKind, Setback, SetbackKind, Spend, Usage};
use troth_plan::{Value, duration, value};
use troth_sys::{
    Halt, OnDrop, Stop,
    process::{Exit, Program, Stream, Supervised},
};

use crate::{
    Harness, Task, Trouble, TroubleKind,
    watch::{News, Watch},
};

const LONGEST_LINE: usize = 64 << 20;

/// The step that a client works on.
pub trait Step {
    /// Hears what the process has spent in all, each time that it changes.
    fn spent(&self, conversation: Option<&str>, total: &Spend);

    /// Why the client must not ask the model again, if it must not.
    fn objection(&self) -> Option<Ending>;

    /// Set where it should stop between two turns, to be told something.
    fn news(&self) -> Option<Ending>;

    /// Whether one of Troth's tools is at work.
    fn is_calling(&self) -> bool;

    fn has_submitted(&self) -> bool;

    /// Whether a sandboxed client has checked in. It may take a moment to say no.
    fn is_asking(&self) -> bool;

    /// Whether the use with this id was allowed, or without an id, whether `count` uses were.
    fn has_allowed(&self, id: Option<&str>, count: usize) -> bool;

    /// Hears what a request asked for that the proxy would not pass on.
    fn barred(&self, what: &str);
}

/// What one process did.
#[derive(Debug)]
pub struct Work {
    pub conversation: Option<String>,
    pub usage: Usage,
    pub reply: String,
    pub ending: Ending,
}

#[derive(Debug, PartialEq)]
pub enum Ending {
    Finished,
    OutOfMoney,
    OutOfTokens,
    OutOfTurns,
    SetBack(Setback),
    /// The client has no record of the conversation that it was to continue.
    Forgot,
    /// Nothing can be done until a person follows this remedy.
    Stalled(String),
    Failed(Failure),
    /// A sandboxed client did not ask, as this says.
    Unruled(String),
    Halted(Halt),
}

/// Runs `program` on `prompt`. Its output goes to `transcript`, with secrets masked.
pub fn invoke(
    _permit: &Permit,
    (harness, task, step): (&'static dyn Harness, &Task<'_>, &dyn Step),
    program: &Program,
    prompt: &str,
    setting: Setting<'_>,
    transcript: &mut (impl Write + Send),
) -> io::Result<Work> {
    let mut watch = Watch::new(harness, task, program, step);
    let process = match command::spawn(program) {
        Ok(process) => process,
        Err(failure) => {
            return Ok(Work {
                conversation: None,
                reply: String::new(),
                usage: Usage::default(),
                ending: Ending::Stalled(failure.message),
            });
        }
    };
    let ((sender, news), stop, done) =
        (mpsc::sync_channel(256), watch.stop.clone(), Stop::default());
    let listener = Listener { harness, setting, news: &sender, stop: &stop };
    let output = thread::scope(|scope| {
        let _ending = OnDrop(|| [&stop, &done].into_iter().for_each(Stop::request));
        let proxy = task.proxy.map(|proxy| {
            let serve = || proxy.serve(harness, sender.clone(), setting.bounds.time_left(), &done);
            scope.spawn(move || serve().inspect_err(|_| listener.stop.request()))
        });
        let client = scope.spawn(|| listener.listen(process, prompt, transcript));
        watch.follow(news);
        done.request();
        proxy.map(joined).transpose().and(joined(client))
    })?;
    let (conversation, usage) = (watch.conversation.clone(), watch.bill.total().usage);
    let reply = std::mem::take(&mut watch.reply);
    Ok(Work { conversation, usage, reply, ending: ending(harness, task, watch, output) })
}

fn joined<T>(thread: thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Takes a process's output to its transcript and to the watch.
#[derive(Clone, Copy)]
struct Listener<'a> {
    harness: &'a dyn Harness,
    setting: Setting<'a>,
    news: &'a SyncSender<News>,
    stop: &'a Stop,
}

struct Output {
    exit: Exit,
    has_records: bool,
    /// The first line that was no record, or else its standard error.
    complaint: String,
}

impl Listener<'_> {
    fn listen(
        &self,
        process: Supervised,
        prompt: &str,
        transcript: &mut impl Write,
    ) -> io::Result<Output> {
        let _exited = OnDrop(|| _ = self.news.send(News::Exited));
        let Setting { secrets, warnings, bounds, .. } = self.setting;
        let (mut pending, mut log, mut written) = (Vec::new(), Captured::default(), Ok(()));
        let (mut has_records, mut stray) = (false, None);
        let mut take = |line: &[u8]| {
            let line = warnings.decode(line, "the agent's transcript");
            let line = secrets.mask(line.trim_end());
            if line.is_empty() || written.is_err() {
                return;
            }
            let record = serde_json::from_str::<Value>(&line)
                .ok()
                .filter(|record| record.get("type").is_some());
            if !record.as_ref().is_some_and(|record| self.harness.is_fragment(record)) {
                // In one write, so that a crash leaves whole lines.
                written = transcript
                    .write_all(format!("{line}\n").as_bytes())
                    .inspect_err(|_| self.stop.request());
            }
            has_records |= record.is_some();
            match record {
                Some(record) => _ = self.news.send(News::Record(record)),
                None => _ = stray.get_or_insert_with(|| value::clip(&line, 200).into_owned()),
            }
        };
        let output = |stream, bytes: &[u8]| match stream {
            Stream::Err => log.push(bytes),
            Stream::Out => {
                for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
                    pending.extend_from_slice(piece);
                    if piece.ends_with(b"\n") || pending.len() > LONGEST_LINE {
                        take(&std::mem::take(&mut pending));
                    }
                }
            }
        };
        let exit =
            process.finish(prompt.as_bytes(), &bounds.with_stop(self.stop.clone()), output)?;
        take(&pending);
        written?;
        Ok(Output {
            exit,
            has_records,
            complaint: stray.unwrap_or_else(|| log.printed(secrets).text),
        })
    }
}

fn ending(harness: &dyn Harness, task: &Task<'_>, watch: Watch<'_>, output: Output) -> Ending {
    let (program, said) = (harness.client().program, last_words(&output.complaint));
    let crashed = |how: String| {
        Ending::Failed(
            FailureKind::Agent.in_doubt(format!("`{program}` {how} before it finished{said}")),
        )
    };
    let has_forgotten =
        |said: &str| task.conversation.is_some() && harness.has_lost_conversation(said);
    let refusal = watch.refusal.map(|(trouble, _)| trouble);
    match (watch.verdict, watch.result, output.exit) {
        // Its work was done before it could be stopped for the project's budget.
        (Some(Ending::SetBack(_)), Some(Ok(())), _) | (None, Some(Ok(())), _) => Ending::Finished,
        (Some(verdict), ..) => verdict,
        (_, Some(Err(trouble)), _) if has_forgotten(&trouble.message) => Ending::Forgot,
        (_, Some(Err(told)), _) => {
            // The provider's own reply has the reset time, which the client may not pass on.
            let is_about_request = told.kind.passes_by_itself() || told.kind == TroubleKind::Other;
            Ending::of_trouble(harness, &refusal.filter(|_| is_about_request).unwrap_or(told))
        }
        (_, None, Exit::Halted(halt)) => Ending::Halted(halt),
        _ if has_forgotten(&said) => Ending::Forgot,
        (_, None, Exit::Signal(signal)) => crashed(format!("was killed by signal {signal}")),
        (_, None, Exit::Code(code)) if output.has_records && code != 0 => {
            crashed(format!("exited with code {code}"))
        }
        (_, None, Exit::Code(code)) => Ending::Stalled(format!(
            "`{program}` exited with code {code} and no reply that can be read{said}; check that it is the real program, that it is up to date, and the agent's `args`"
        )),
    }
}

impl Ending {
    pub(crate) fn of_trouble(
        harness: &dyn Harness,
        Trouble { kind, message, resets_at }: &Trouble,
    ) -> Self {
        let client = harness.client();
        let (program, words) =
            (client.program, value::clip(message.trim().trim_end_matches('.'), 300));
        let set_back = |kind, what| {
            Self::SetBack(Setback {
                kind,
                reason: format!("`{program}` {what}: {words}"),
                until: *resets_at,
            })
        };
        match kind {
            TroubleKind::OutOfMoney => Self::OutOfMoney,
            TroubleKind::OutOfTurns => Self::OutOfTurns,
            TroubleKind::Login => Self::Stalled(format!(
                "`{program}` could not log in ({words}); {}",
                client.how_to_log_in
            )),
            TroubleKind::NoCredit => Self::Stalled(format!(
                "the account of `{program}` has no credit ({words}); add some"
            )),
            TroubleKind::UsageLimit => set_back(SetbackKind::UsageLimit, "met a usage limit"),
            TroubleKind::Overload => {
                set_back(SetbackKind::Overload, "could not get a reply from its provider")
            }
            TroubleKind::Other => Self::Failed(
                FailureKind::Agent.failure(format!("`{program}` failed{}", last_words(message))),
            ),
        }
    }

    pub(crate) fn of_stall(harness: &dyn Harness, stall: Duration) -> Self {
        let reason = format!(
            "`{}` showed no sign of life for {}",
            harness.client().program,
            duration::show(stall)
        );
        Self::SetBack(Setback { kind: SetbackKind::Stall, reason, until: None })
    }
}
