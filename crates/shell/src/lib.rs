//! The commands in a shell line. What cannot be known without running the line is called opaque, and is never
//! guessed.

mod code;
mod runners;
mod scripts;
mod walk;
mod word;

use std::{path::PathBuf, sync::mpsc, thread, time::Duration};

pub use self::code::{Argument, is_code_variable, may_write, runs_unknown_code};
use self::{walk::Walk, word::Word};

/// Linux passes no longer argument to a shell.
const LONGEST_LINE: usize = 128 << 10;
/// The parser recurses, at worst once for every two bytes. What is not used costs nothing.
const STACK_PER_BYTE: usize = 16 << 10;
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Default, PartialEq)]
pub struct Line {
    /// A substitution's commands come before the one that it is part of.
    pub commands: Vec<Command>,
    pub redirections: Vec<Redirection>,
    /// An interpreter in it is given code that is not written out.
    has_unknown_code: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Command {
    /// Without their quotes. What only the shell can expand stays as it was written.
    pub argv: Vec<String>,
    /// Where the `cd`s before it lead, from the folder in which the line began.
    pub cwd: PathBuf,
    /// It runs a program that cannot be known.
    pub is_opaque: bool,
    /// It does nothing but run other commands of the line, as `env` and `sh -c` do.
    pub is_wrapper: bool,
}

#[derive(Debug, PartialEq)]
pub struct Redirection {
    /// From the folder in which the line began.
    pub path: PathBuf,
    pub is_write: bool,
    /// Nothing in its path is left for the shell to expand.
    pub is_known: bool,
}

/// Reads a line as bash would.
pub fn read(line: &str) -> Line {
    let script = line.to_owned();
    guarded(line.len(), move |walk| walk.script(&script)).unwrap_or_else(|| opaque(&[line]))
}

/// Reads a program and its arguments, which no shell has touched.
pub fn read_argv(argv: &[impl AsRef<str>]) -> Line {
    let words: Vec<_> = argv.iter().map(|word| Word::fixed(word.as_ref())).collect();
    if !words.first().is_some_and(runners::runs_others) {
        let argv = words.into_iter().map(|word| word.text).collect();
        return Line { commands: vec![Command { argv, ..Command::default() }], ..Line::default() };
    }
    let longest = words.iter().map(|word| word.text.len()).max().unwrap_or_default();
    guarded(longest, move |walk| walk.command(&words, None)).unwrap_or_else(|| opaque(argv))
}

impl Line {
    pub fn is_opaque(&self) -> bool {
        self.commands.iter().any(|command| command.is_opaque)
    }
}

/// The parser backtracks and may panic, and a line may come from anyone, so it gets a thread that is not waited for.
fn guarded(length: usize, read: impl FnOnce(&mut Walk) + Send + 'static) -> Option<Line> {
    let (sender, receiver) = mpsc::channel();
    let work = move || {
        let mut walk = Walk::default();
        read(&mut walk);
        _ = sender.send(walk.line);
    };
    let stack = (4 << 20) + STACK_PER_BYTE * length;
    (length <= LONGEST_LINE)
        .then(|| thread::Builder::new().stack_size(stack).spawn(work).ok())??;
    receiver.recv_timeout(PATIENCE).ok()
}

fn opaque(argv: &[impl AsRef<str>]) -> Line {
    let argv = argv.iter().map(|word| word.as_ref().to_owned()).collect();
    let command = Command { argv, is_opaque: true, ..Command::default() };
    Line { commands: vec![command], ..Line::default() }
}
