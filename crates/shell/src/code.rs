//! Which words of a command are run, and not only read. For words whose value a stranger chooses.

use crate::{
    Command, Line, guarded, opaque, runners, scripts,
    walk::Walk,
    word::{Value, Word},
};

/// Variables by which some program finds code, or is handed it.
const CODE_VARIABLES: [&str; 28] = [
    "AR",
    "CC",
    "CFLAGS",
    "CXX",
    "GOFLAGS",
    "LDFLAGS",
    "PYTEST_ADDOPTS",
    "VISUAL",
    "BASH_ENV",
    "EDITOR",
    "ENV",
    "HOME",
    "JAVA_TOOL_OPTIONS",
    "MAKEFLAGS",
    "NODE_OPTIONS",
    "NODE_PATH",
    "PAGER",
    "PATH",
    "PERL5LIB",
    "PERL5OPT",
    "PROMPT_COMMAND",
    "PS4",
    "PYTHONHOME",
    "PYTHONPATH",
    "PYTHONSTARTUP",
    "RUBYLIB",
    "RUBYOPT",
    "SHELL",
];
const CODE_PREFIXES: [&str; 10] = [
    "CARGO_",
    "PIP_",
    "RUST",
    "BASH_FUNC_",
    "GIT_CONFIG",
    "GIT_EDITOR",
    "GIT_EXTERNAL_DIFF",
    "GIT_SSH",
    "LD_",
    "npm_config_",
];

/// Each takes a program of its own language as its first operand.
const FILTERS: [&str; 4] = ["awk", "gawk", "mawk", "sed"];
/// These may run any of their words.
const EXECUTORS: [&str; 10] =
    ["bunx", "cmd", "mysql", "pip", "pipx", "powershell", "psql", "sqlite", "ssh", "uvx"];
const INERT: [&str; 22] = [
    ":", "[", "basename", "cat", "cut", "dirname", "echo", "exit", "false", "grep", "head", "jq",
    "ls", "printenv", "printf", "pwd", "sleep", "tail", "test", "tr", "true", "wc",
];

/// A word of a command, as far as it is written out.
#[derive(Clone)]
pub struct Argument {
    pub text: String,
    pub is_known: bool,
}

/// Whether it runs something that its known words do not settle.
pub fn runs_unknown_code(argv: &[Argument]) -> bool {
    let line = read(argv);
    let is_written = |script: &str| {
        let script = script.trim_start_matches("./");
        line.redirections.iter().any(|each| each.is_write && each.path.ends_with(script))
    };
    line.is_opaque()
        || line.has_unknown_code
        || line.commands.iter().flat_map(Command::scripts).any(is_written)
}

pub fn may_write(argv: &[Argument]) -> bool {
    let line = read(argv);
    let is_inert = |command: &Command| {
        command.is_wrapper
            || (!command.is_opaque
                && command.argv.first().is_some_and(|program| INERT.contains(&program.as_str())))
    };
    let is_stream = |path: &str| ["/dev/null", "/dev/stdout", "/dev/stderr"].contains(&path);
    !line.commands.iter().all(is_inert)
        || line
            .redirections
            .iter()
            .any(|each| each.is_write && !each.path.to_str().is_some_and(is_stream))
}

pub fn is_code_variable(name: &str) -> bool {
    CODE_VARIABLES.contains(&name) || CODE_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

fn read(argv: &[Argument]) -> Line {
    let word = |each: &Argument| Word {
        text: each.text.clone(),
        value: if each.is_known { Value::Fixed } else { Value::OneWord },
    };
    let words: Vec<_> = argv.iter().map(word).collect();
    let longest = words.iter().map(|word| word.text.len()).max().unwrap_or_default();
    guarded(longest, move |walk| walk.command(&words, None)).unwrap_or_else(|| opaque(&[""]))
}

impl Walk {
    pub(crate) fn note_code(&mut self, words: &[Word], input: Option<&Word>) {
        // As in `docker run IMAGE sh -c SCRIPT`.
        let is_handed_on = words.array_windows().skip(1).any(|[program, option, code]| {
            let inline =
                scripts::interpreter(language(program)).map_or(&["-c"][..], |(inline, _)| inline);
            let is_known = runners::is_shell(program.name())
                || scripts::interpreter(language(program)).is_some();
            is_known && inline.contains(&option.text.as_str()) && !code.is_fixed()
        });
        self.line.has_unknown_code |= (is_handed_on
            && !words.first().is_some_and(|program| INERT.contains(&program.name())))
            || takes_unknown_code(words, input);
    }
}

fn language(program: &Word) -> &str {
    scripts::without_version(program.name())
}

fn takes_unknown_code(words: &[Word], input: Option<&Word>) -> bool {
    let Some((program, arguments)) = words.split_first() else { return false };
    let is_unknown = |word: &Word| !word.is_fixed();
    let sets_code = |word: &Word| {
        is_unknown(word)
            && word.text.split_once('=').is_some_and(|(name, _)| is_code_variable(name))
    };
    match language(program) {
        "env" | "export" | "sudo" => arguments.iter().any(sets_code),
        "cd" | "pushd" => arguments.iter().any(|word| {
            word.text.trim_start_matches(['$', '{']).starts_with(|c: char| c.is_ascii_digit())
                && is_unknown(word)
        }),
        name if EXECUTORS.contains(&name) => arguments.iter().any(is_unknown),
        name if scripts::BUILD_TOOLS.contains(&name) => {
            arguments.iter().take_while(|word| word.text != "--" || name == "make").any(is_unknown)
        }
        name if FILTERS.contains(&name) => {
            let is_script = |[before, word]: &[Word; 2]| {
                is_unknown(word) && ["-e", "-f", "--expression"].contains(&before.text.as_str())
            };
            arguments.array_windows().any(is_script)
                || interprets_unknown(arguments, &[], &["-v", "-F"], true)
        }
        name => scripts::interpreter(name).is_some_and(|(inline, settings)| {
            interprets_unknown(arguments, inline, settings, input.is_some_and(Word::is_fixed))
        }),
    }
}

/// What follows its script is the script's. With no script, it runs its input.
fn interprets_unknown(
    arguments: &[Word],
    inline: &[&str],
    settings: &[&str],
    is_input_known: bool,
) -> bool {
    let mut words = arguments.iter();
    while let Some(word) = words.next() {
        match word.text.as_str() {
            _ if !word.is_fixed() => return true,
            "--version" | "-V" | "--help" => return false,
            "-" | "/dev/stdin" => break,
            option if inline.contains(&option) => {
                return words.next().is_some_and(|code| !code.is_fixed());
            }
            option if settings.contains(&option) => _ = words.next(),
            option if option.starts_with('-') || option == "run" => {}
            _ => return false,
        }
    }
    !is_input_known
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Words are parted by `|`, and one with `?` is unknown.
    fn argv(line: &str) -> Vec<Argument> {
        line.split(" | ")
            .map(|word| Argument { text: word.to_owned(), is_known: !word.contains('?') })
            .collect()
    }

    #[test]
    fn a_word_that_is_run_is_told_from_one_that_is_read() {
        for line in [
            "?",
            "sh | -c | echo ?",
            "bash | -euo | pipefail | -c | ?",
            "env | A=b | sh | ?",
            "timeout | 5 | python3.12 | -c | ?",
            "node | ? | a.js",
            "python3",
            "sh",
            "sh | -c | eval \"$1\" | - | ?",
            "sh | -c | echo \"$1\"|sh | - | ?",
            "sh | -c | perl -e \"print $1\" | - | ?",
            "sh | -c | echo \"$1\" > f; sh ./f | - | ?",
            "sh | -c | cd \"$1\"; make | - | ?",
            "make | NAME=?",
            "npm | install | ?",
            "ssh | host | ?",
            "sed | -i | s/a/?/ | f",
            "awk | ?",
            "env | BASH_ENV=? | tool",
            "docker | run | image | bash | -c | ?",
        ] {
            assert!(runs_unknown_code(&argv(line)), "{line}");
        }
        for line in [
            "echo | ?",
            "sh | -c | echo \"$1\" | - | ?",
            "python3 | tool.py | ?",
            "python3 | -c | import sys | ?",
            "sh | tool.sh | ?",
            "env | TITLE=? | tool",
            "awk | -v | t=? | {print $1 t}",
            "cargo | test | -- | ?",
            "git | commit | -m | ?",
        ] {
            assert!(!runs_unknown_code(&argv(line)), "{line}");
        }
    }

    #[test]
    fn only_a_few_programs_are_known_to_write_nothing() {
        assert!(!may_write(&argv("sh | -c | printf %s \"$1\" 2>/dev/null|wc -c | - | ?")));
        for line in ["sh | -c | echo \"$1\" > f | - | ?", "./echo | ?", "tee | f", "sh | -c | ?"] {
            assert!(may_write(&argv(line)), "{line}");
        }
    }
}
