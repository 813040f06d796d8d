//! Asks a run's questions in place, at a terminal.

use std::{
    io::{IsTerminal, Write, stderr, stdin},
    path::Path,
};

use troth_engine::{Engine, Error, Reply, Result};
use troth_machine::{QuestionKind, option};
use troth_runtime::{report::QuestionReport, waiting::time_until};
use troth_sys::wake::FileWaiter;

use crate::{commands::assignment, console::Console, render};

pub(crate) fn is_available() -> bool {
    stdin().is_terminal() && stderr().is_terminal()
}

enum Typed {
    Line(String),
    /// It was answered elsewhere, or its deadline came.
    Overtaken,
    Left,
}

/// Says whether the run can go on.
pub(crate) fn ask(engine: &Engine, console: Console, question: &QuestionReport) -> Result<bool> {
    macro_rules! line {
        ($label:expr) => {
            match read(engine, question, $label)? {
                Typed::Line(line) => line,
                other => return Ok(matches!(other, Typed::Overtaken)),
            }
        };
    }
    console.note(&format!(
        "\n{}",
        render::run::question_with(question, |number| format!("{number}."))
    ));
    loop {
        let typed = line!("Your answer (Ctrl-D leaves it for later): ");
        let numbered = typed
            .parse::<usize>()
            .ok()
            .and_then(|number| question.options.get(number.checked_sub(1)?));
        let Some(chosen) = question.options.iter().find(|option| option.id == typed).or(numbered)
        else {
            console.note("Type an option's name or number.");
            continue;
        };
        let mut reply =
            Reply { question: question.id.clone(), option: chosen.id.clone(), ..Reply::default() };
        if chosen.note_required {
            reply.note = line!("Note: ");
        }
        while question.kind == QuestionKind::InDoubt
            && chosen.id == option::DONE
            && let Ok(pair) =
                assignment(&line!("What it wrote, as name=value (nothing to finish): "))
        {
            reply.set.push(pair);
        }
        match engine.runtime.answer(&reply) {
            Ok(_) | Err(Error::Refused(troth_machine::Refusal::NotOpen(_))) => return Ok(true),
            Err(Error::Refused(refusal)) => console.note(&refusal.to_string()),
            Err(error) => return Err(error),
        }
    }
}

fn read(engine: &Engine, question: &QuestionReport, label: &str) -> Result<Typed> {
    _ = write!(stderr(), "{label}");
    let (ledger, interrupt) = (engine.ledger(), &engine.runtime.interrupt);
    let watch = ledger.watch(question.run.as_deref().unwrap_or_default())?;
    let waiter = FileWaiter::on([watch.bell(), interrupt.bell()])
        .map_err(Error::io("read", Path::new("standard input")))?;
    let deadline = question.deadline.as_ref().map(|deadline| deadline.at);
    let typed = loop {
        if interrupt.is_requested() {
            break Typed::Left;
        }
        if time_until(deadline).is_zero()
            || ledger.store.questions()?.iter().all(|open| open.question.id != question.id)
        {
            break Typed::Overtaken;
        }
        let mut line = String::new();
        match waiter
            .wait_for_input(stdin(), time_until(deadline))
            .then(|| stdin().read_line(&mut line))
        {
            Some(Ok(1..)) => return Ok(Typed::Line(line.trim().to_owned())),
            Some(_) => break Typed::Left,
            None => {}
        }
    };
    _ = writeln!(stderr());
    Ok(typed)
}
