//! Shows a run as it goes: a line for each step that ends, and at a terminal a spinner for each
//! that is in flight.

use std::{collections::HashMap, time::Duration};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use troth_engine::Observer;
use troth_machine::{Caller, Event, Record, Recovery, Run, SetbackKind, Site};
use troth_plan::{RunId, duration, value};
use troth_runtime::feed::Remark;

use crate::{
    console::{Console, harmless},
    render,
};

pub(crate) struct Progress {
    console: Console,
    is_quiet: bool,
    display: MultiProgress,
    spinners: Mutex<HashMap<(RunId, Site), ProgressBar>>,
}

impl Progress {
    pub(crate) fn new(console: Console, is_quiet: bool) -> Self {
        Self { console, is_quiet, display: MultiProgress::new(), spinners: Mutex::default() }
    }

    fn line(&self, text: &str) {
        self.display.suspend(|| self.console.note(text));
    }

    fn spin(&self, key: (RunId, Site), label: &str) {
        let style = ProgressStyle::with_template("{spinner} {wide_msg} {elapsed}")
            .unwrap_or_else(|_| ProgressStyle::default_spinner());
        let spinner = self.display.add(
            ProgressBar::new_spinner().with_style(style).with_message(harmless(label).into_owned()),
        );
        spinner.enable_steady_tick(Duration::from_millis(100));
        self.spinners.lock().insert(key, spinner);
    }
}

impl Observer for Progress {
    fn recorded(&self, run: &Run, Record { event, .. }: &Record) {
        if self.is_quiet {
            return;
        }
        let inside = match run.start.caller {
            Caller::Parent { .. } | Caller::Decision { .. } => format!("{}: ", run.start.workflow),
            _ => String::new(),
        };
        let Some(site) = event.site() else {
            if let Event::RunQueued { reason } = event {
                self.line(&format!("… {inside}the run waits for a slot, since {reason}"));
            }
            if let (Event::RunStarted(start), "") = (event, inside.as_str()) {
                self.line(&format!("run {} of {}", run.id, start.workflow));
                start.decisions.iter().for_each(|note| {
                    self.line(&format!("decision {} is {}: {}", note.id, note.state, note.outcome))
                });
            }
            return;
        };
        let (key, step) = ((run.id.clone(), site.clone()), format!("{inside}{}", site.label()));
        if !run.is_calling(site)
            && let Some(spinner) = self.spinners.lock().remove(&key)
        {
            spinner.finish_and_clear();
        }
        for warning in event
            .trace()
            .into_iter()
            .flat_map(|trace| &trace.warnings)
            .filter(|_| !inside.is_empty())
        {
            self.warn(&format!("{step}: {warning}"));
        }
        let took = event
            .trace()
            .map(|trace| format!(" ({})", duration::show(Duration::from_millis(trace.millis))))
            .unwrap_or_default();
        match event {
            Event::CallStarted { call, .. } if call.inner.is_some() => {}
            Event::CallDenied { call, .. } if call.inner.is_some() => {
                self.line(&format!("  {step} is denied {}", render::events::call(call)))
            }
            Event::CallStarted { call, .. } if call.agent.is_some() => {
                self.line(&format!("  {step} calls {}", call.capability))
            }
            Event::CallStarted { call, .. }
                if !self.display.is_hidden() && call.capability != troth_plan::builtin::ECHO =>
            {
                self.spin(key, &format!("{step}  {}", render::events::call(call)));
            }
            Event::CallDenied { call, .. } if call.agent.is_some() => {
                self.line(&format!("  {step} is denied {}", call.capability))
            }
            // Inside loops, steps with no effect would bury the rest.
            Event::StepFinished { trace, .. } if trace.is_some() || site.iteration.is_empty() => {
                self.line(&format!("✓ {step}{took}"))
            }
            Event::StepParked { setback: Some(SetbackKind::Message), .. } => {
                self.line(&format!("… {step} is given a message"))
            }
            Event::StepParked { wait, setback: Some(SetbackKind::Stall), .. } => {
                self.line(&format!("… {step} is started again, since {}", wait.reason))
            }
            Event::StepParked { wait, .. } => {
                self.line(&format!("… {step} {}", render::run::waiting(wait)))
            }
            Event::StepSkipped { .. } if site.iteration.is_empty() => {
                self.line(&format!("- {step} (skipped)"))
            }
            Event::StepFailed { failure, then, .. } => {
                let then = match then {
                    Recovery::Retry { .. } => "; it will be retried",
                    Recovery::Handled { .. } => "; `on_error` takes over",
                    Recovery::Fatal => "",
                };
                self.line(&format!(
                    "✗ {step}{took}: {}{then}",
                    value::clip(failure.message.lines().next().unwrap_or_default(), 200)
                ));
            }
            _ => {}
        }
    }

    fn overheard(&self, remark: &Remark) {
        if !self.is_quiet && ["agent", "call"].contains(&remark.voice.as_str()) {
            render::events::remark(remark).iter().for_each(|text| self.line(text));
        }
    }

    fn warn(&self, message: &str) {
        self.line(&format!("warning: {message}"));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.spinners.get_mut().values().for_each(ProgressBar::finish_and_clear);
    }
}

/// For a server, which drives many runs: a line as each begins, asks and ends.
pub(crate) struct ServerLog(pub Console);

impl Observer for ServerLog {
    fn recorded(&self, run: &Run, Record { at, event, .. }: &Record) {
        for warning in event.trace().into_iter().flat_map(|trace| &trace.warnings) {
            self.warn(&format!("run {}: {warning}", run.id));
        }
        let news = match event {
            Event::RunStarted(start) => {
                start.decisions.iter().fold("started".to_owned(), |text, note| {
                    format!("{text}; decision {} is {}", note.id, note.state)
                })
            }
            Event::RunResumed => "resumed".to_owned(),
            Event::RunQueued { .. } => "waits for a slot".to_owned(),
            Event::StepParked { wait, .. } => render::run::waiting(wait),
            Event::QuestionAsked(question) => format!("asks {}", question.id),
            Event::RunFinished { status, error, .. } => error.as_ref().map_or_else(
                || status.to_string(),
                |error| format!("{status}: {}", value::clip(error, 200)),
            ),
            _ => return,
        };
        self.0.note(&format!("{}  {} {}  {news}", render::time(*at), run.start.workflow, run.id));
    }

    fn warn(&self, message: &str) {
        self.0.note(&format!("{}  warning: {message}", render::time(jiff::Timestamp::now())));
    }
}
