//! Programs that run other commands, which their arguments name.

use crate::{
    Command,
    walk::Walk,
    word::{Value, Word},
};

const SHELLS: [&str; 7] = ["bash", "sh", "dash", "ash", "ksh", "mksh", "zsh"];

/// Stands for a folder that is not followed.
const OLD_FOLDER: &str = "$OLDPWD";

/// These run commands in ways that are not followed.
const UNFOLLOWED: [&str; 20] = [
    "alias", "bind", "chroot", "compgen", "complete", "coproc", "csh", "enable", "fc", "fish",
    "ltrace", "nsenter", "parallel", "pwsh", "runuser", "script", "strace", "su", "tcsh",
    "unshare",
];

/// A program that takes options, then some operands of its own, and then a command.
struct Wrapper {
    name: &'static str,
    /// Its options that take a value.
    short: &'static str,
    long: &'static [&'static str],
    operands: usize,
}

const fn wrapper(
    name: &'static str,
    short: &'static str,
    long: &'static [&'static str],
) -> Wrapper {
    Wrapper { name, short, long, operands: 0 }
}

const WRAPPERS: [Wrapper; 19] = [
    wrapper("builtin", "", &[]),
    wrapper("busybox", "", &[]),
    Wrapper {
        operands: 1,
        ..wrapper("chrt", "DPT", &["sched-deadline", "sched-period", "sched-runtime"])
    },
    wrapper("command", "", &[]),
    wrapper("doas", "aCu", &[]),
    wrapper("env", "aCSu", &["argv0", "chdir", "split-string", "unset"]),
    wrapper("exec", "a", &[]),
    Wrapper { operands: 1, ..wrapper("flock", "Ew", &["conflict-exit-code", "timeout", "wait"]) },
    wrapper("ionice", "cn", &["class", "classdata"]),
    wrapper("nice", "n", &["adjustment"]),
    wrapper("nohup", "", &[]),
    wrapper("setsid", "", &[]),
    wrapper("stdbuf", "eio", &["error", "input", "output"]),
    wrapper(
        "sudo",
        "CDgpRrTtUu",
        &[
            "chdir",
            "chroot",
            "close-from",
            "command-timeout",
            "group",
            "prompt",
            "role",
            "type",
            "user",
        ],
    ),
    Wrapper { operands: 1, ..wrapper("taskset", "", &[]) },
    wrapper("time", "fo", &["format", "output"]),
    Wrapper { operands: 1, ..wrapper("timeout", "ks", &["kill-after", "signal"]) },
    wrapper("watch", "nq", &["equexit", "interval"]),
    wrapper(
        "xargs",
        "adEILnPs",
        &["arg-file", "delimiter", "max-args", "max-chars", "max-procs", "process-slot-var"],
    ),
];

/// What a command does with its arguments.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Plain,
    Wrapper,
    Opaque,
}

pub(crate) fn runs_others(program: &Word) -> bool {
    let name = program.name();
    let wrappers = WRAPPERS.iter().map(|wrapper| &wrapper.name);
    name == "find" || wrappers.chain(&SHELLS).chain(&UNFOLLOWED).any(|each| *each == name)
}

pub(crate) fn is_shell(name: &str) -> bool {
    SHELLS.contains(&name)
}

impl Walk {
    /// Notes a simple command, and then those that it runs.
    pub(crate) fn command(&mut self, words: &[Word], input: Option<&Word>) {
        let Some((program, arguments)) = words.split_first() else { return };
        if !program.is_written() {
            return;
        }
        let argv = words.iter().filter(|word| word.is_written()).map(|word| word.text.clone());
        let at = self.line.commands.len();
        self.line.commands.push(Command {
            argv: argv.collect(),
            cwd: self.cwd.clone(),
            ..Command::default()
        });
        self.note_code(words, input);
        let mut role = Role::Opaque;
        if program.is_fixed() && self.has_room() {
            self.deeper(|walk| role = walk.follow(program.name(), arguments, input));
        }
        // Anyone can name a script `env`.
        let folder = program.text.rsplit_once('/').map(|(folder, _)| folder);
        let is_genuine = folder.is_none_or(|folder| ["/bin", "/usr/bin"].contains(&folder));
        if let Some(command) = self.line.commands.get_mut(at) {
            command.is_opaque = role == Role::Opaque;
            command.is_wrapper = role == Role::Wrapper && is_genuine;
        }
    }

    fn follow(&mut self, name: &str, arguments: &[Word], input: Option<&Word>) -> Role {
        let has_option = |letter| {
            let is_option = |word: &Word| word.text.starts_with('-') && word.text.contains(letter);
            arguments.iter().any(|word| is_option(word) || !word.is_fixed())
        };
        let operands = || arguments.iter().skip_while(|word| word.text.starts_with('-'));
        match name {
            "popd" => {
                self.cwd = OLD_FOLDER.into();
                Role::Plain
            }
            "cd" if arguments.iter().any(|word| word.text == "-") => self.follow("popd", &[], None),
            "cd" | "pushd" => {
                self.cwd = self.folder(operands().next().map_or("~", |folder| &folder.text));
                Role::Plain
            }
            "eval" => {
                self.run_script(&joined(operands()));
                Role::Opaque
            }
            "trap" => match operands().next().filter(|_| operands().count() > 1) {
                Some(action) => self.apart(|walk| walk.run_script(action)),
                None if arguments.iter().all(Word::is_fixed) => Role::Plain,
                None => Role::Opaque,
            },
            "." | "source" => {
                operands().next().map_or(Role::Plain, |file| self.run_file(file, input))
            }
            "hash" if has_option('p') => Role::Opaque,
            "mapfile" | "readarray" if has_option('C') => Role::Opaque,
            "find" => self.find(arguments),
            _ if UNFOLLOWED.contains(&name) => Role::Opaque,
            _ if is_shell(name) => self.apart(|walk| walk.shell(name, arguments, input)),
            _ => match WRAPPERS.iter().find(|wrapper| wrapper.name == name) {
                Some(wrapper) if ["builtin", "command"].contains(&name) => {
                    self.unwrap(wrapper, arguments, input)
                }
                Some(wrapper) => self.apart(|walk| walk.unwrap(wrapper, arguments, input)),
                None => Role::Plain,
            },
        }
    }

    fn apart(&mut self, follow: impl FnOnce(&mut Self) -> Role) -> Role {
        let mut role = Role::Opaque;
        self.subshell(|walk| role = follow(walk));
        role
    }

    /// What can be read of a script that is partly unknown is noted all the same, so that a `forbid` binds it.
    fn run_script(&mut self, script: &Word) -> Role {
        self.script(&script.text);
        if script.is_fixed() { Role::Wrapper } else { Role::Opaque }
    }

    /// A script in a file is a program like any other, unless the file is really a pipe.
    fn run_file(&mut self, file: &Word, input: Option<&Word>) -> Role {
        let is_stream =
            file.text.split('/').any(|part| ["dev", "proc", "fd", "stdin"].contains(&part));
        match (file.text.as_str(), input) {
            ("-" | "/dev/stdin", Some(script)) => self.run_script(script),
            _ if is_stream || file.text == "-" || !file.is_fixed() => Role::Opaque,
            _ => Role::Plain,
        }
    }

    fn shell(&mut self, name: &str, arguments: &[Word], input: Option<&Word>) -> Role {
        self.is_posix = name != "bash";
        let (mut words, mut letters) = (arguments.iter().peekable(), String::new());
        while let Some(option) =
            words.next_if(|word| word.is_fixed() && word.text.starts_with(['-', '+']))
        {
            match option.text.as_str() {
                "-" | "--" => break,
                "--version" | "--help" => return Role::Plain,
                "--rcfile" | "--init-file" => return Role::Opaque,
                long if long.starts_with("--") => {}
                short => {
                    letters += short;
                    if !words.by_ref().take(short.matches(['o', 'O']).count()).all(Word::is_fixed) {
                        return Role::Opaque;
                    }
                }
            }
        }
        match words.next() {
            Some(script) if letters.contains('c') => self.run_script(script),
            Some(file) if !letters.contains('s') => self.run_file(file, input),
            _ => self.run_file(&Word::fixed("-"), input),
        }
    }

    fn find(&mut self, arguments: &[Word]) -> Role {
        let is_action =
            |word: &Word| ["-exec", "-execdir", "-ok", "-okdir"].contains(&word.text.as_str());
        let mut rest = arguments;
        while let Some(after) = rest.iter().position(is_action).and_then(|at| rest.get(at + 1..)) {
            let is_end = |pair: &[Word]| matches!(pair, [before, last] if last.text == ";" || (last.text == "+" && before.text == "{}"));
            let command;
            (command, rest) =
                after.split_at(after.windows(2).position(is_end).map_or(after.len(), |at| at + 1));
            self.subshell(|walk| walk.command(&with_placeholder(command, "{}"), None));
        }
        if arguments.iter().any(|word| word.value == Value::AnyWords) {
            Role::Opaque
        } else {
            Role::Plain
        }
    }

    fn unwrap(&mut self, wrapper: &Wrapper, arguments: &[Word], input: Option<&Word>) -> Role {
        let (options, command) = wrapper.split(arguments);
        let option = |names: &[&str]| {
            let is_named = |given: &str| {
                names
                    .iter()
                    .any(|name| name.starts_with(given) && (given.len() > 1) == (name.len() > 1))
            };
            options.iter().rfind(|(given, _)| is_named(given)).map(|(_, value)| value.as_str())
        };
        let own = arguments.split_at(arguments.len() - command.len()).0;
        let is_known = own
            .iter()
            .all(|word| word.is_fixed() || (word.value == Value::OneWord && is_assignment(word)));
        let mut role = if is_known && command.first().is_none_or(Word::is_written) {
            Role::Wrapper
        } else {
            Role::Opaque
        };
        match (wrapper.name, command) {
            ("command", _) if option(&["v", "V"]).is_some() => return Role::Plain,
            ("env", _) if let Some(line) = option(&["S", "split-string"]) => {
                self.script(line);
                return Role::Opaque;
            }
            ("sudo" | "doas", _) if option(&["i", "s", "login", "shell"]).is_some() => {
                self.command(command, input);
                return Role::Opaque;
            }
            ("xargs", []) => self.command(&[Word::fixed("echo")], None),
            (_, []) if role == Role::Wrapper => role = Role::Plain,
            ("flock", [flag, script]) if ["-c", "--command"].contains(&flag.text.as_str()) => {
                return self.shell("sh", &[Word::fixed("-c"), script.clone()], None).or_if(role);
            }
            ("watch", _) if option(&["x", "exec"]).is_none() => {
                return self
                    .shell("sh", &[Word::fixed("-c"), joined(command.iter())], None)
                    .or_if(role);
            }
            ("xargs", _) => {
                let placeholder = option(&["I", "i", "replace"])
                    .map(|given| if given.is_empty() { "{}" } else { given });
                let mut words = placeholder
                    .map_or_else(|| command.to_vec(), |each| with_placeholder(command, each));
                words.push(Word::unwritten());
                self.command(&words, None);
            }
            (name, _) => {
                if let Some(folder) = option(&["C", "chdir"]).filter(|_| name == "env") {
                    self.cwd = self.folder(folder);
                }
                self.command(command, input);
            }
        }
        // Another user's command is more than that command.
        if role == Role::Wrapper && ["sudo", "doas"].contains(&wrapper.name) {
            Role::Plain
        } else {
            role
        }
    }
}

impl Role {
    /// Opaque if either is.
    fn or_if(self, other: Self) -> Self {
        if other == Self::Opaque { other } else { self }
    }
}

impl Wrapper {
    /// Its options with their values, and the command.
    fn split<'w>(&self, arguments: &'w [Word]) -> (Vec<(String, String)>, &'w [Word]) {
        let (mut options, mut words) = (Vec::new(), arguments.iter());
        while let Some(Word { text, .. }) =
            words.as_slice().first().filter(|word| word.text.starts_with('-'))
        {
            words.next();
            let mut next = || words.next().map(|word| word.text.clone()).unwrap_or_default();
            match text.strip_prefix("--").map(|long| long.split_once('=').ok_or(long)) {
                Some(Err("")) => break,
                Some(Ok((name, value))) => options.push((name.to_owned(), value.to_owned())),
                // A long option may be cut short.
                Some(Err(name)) if self.long.iter().any(|each| each.starts_with(name)) => {
                    options.push((name.to_owned(), next()))
                }
                Some(Err(name)) => options.push((name.to_owned(), String::new())),
                None => {
                    let mut letters = text.chars().skip(1);
                    while let Some(letter) = letters.next() {
                        let is_optional = self.name == "xargs" && "eil".contains(letter);
                        let needs_value = self.short.contains(letter);
                        let joined: String = if needs_value || is_optional {
                            letters.by_ref().collect()
                        } else {
                            String::new()
                        };
                        options.push((
                            letter.to_string(),
                            if needs_value && joined.is_empty() { next() } else { joined },
                        ));
                    }
                }
            }
        }
        let sets_variables = ["env", "sudo"].contains(&self.name);
        let assignments =
            words.clone().take_while(|word| sets_variables && word.text.contains('=')).count();
        (options, words.as_slice().get(assignments + self.operands..).unwrap_or_default())
    }
}

fn is_assignment(word: &Word) -> bool {
    word.text
        .split_once('=')
        .is_some_and(|(name, _)| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
}

fn joined<'w>(words: impl Iterator<Item = &'w Word> + Clone) -> Word {
    let text = words.clone().map(|word| word.text.as_str()).collect::<Vec<_>>().join(" ");
    Word { text, value: words.map(|word| word.value).max().unwrap_or_default() }
}

fn with_placeholder(words: &[Word], placeholder: &str) -> Vec<Word> {
    let mark = |word: &Word| match word.text.contains(placeholder) {
        true => Word { value: word.value.max(Value::OneWord), ..word.clone() },
        false => word.clone(),
    };
    words.iter().map(mark).collect()
}
