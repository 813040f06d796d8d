//! Where a command takes its code from.

use crate::{Command, runners};

/// Each takes a script as its first operand. Then come the options that give it its code instead, and those whose next
/// word is only a setting.
const INTERPRETERS: [(&str, &[&str], &[&str]); 11] = [
    ("python", &["-c", "-m"], &["-W", "-X"]),
    ("node", &["-e", "-p", "--eval", "--print"], &["-C", "--conditions"]),
    ("deno", &["eval"], &["-c", "--config"]),
    ("bun", &["-e"], &[]),
    ("tsx", &["-e"], &["--tsconfig"]),
    ("ruby", &["-e"], &["-I"]),
    ("perl", &["-e", "-E", "-ne", "-pe"], &["-I"]),
    ("php", &["-r"], &["-d"]),
    ("lua", &["-e"], &[]),
    ("Rscript", &["-e"], &[]),
    ("source", &[], &[]),
];

/// Their next word is a script that runs before another.
const PRELOADS: [&str; 4] = ["-r", "--require", "--import", "--loader"];

/// They run what the files of their folder say.
pub(crate) const BUILD_TOOLS: [&str; 18] = [
    "bundle", "cargo", "go", "gradle", "just", "make", "mvn", "npm", "npx", "pipenv", "pnpm",
    "poetry", "pytest", "rake", "task", "tox", "uv", "yarn",
];

type Options = &'static [&'static str];

pub(crate) fn interpreter(name: &str) -> Option<(Options, Options)> {
    INTERPRETERS
        .iter()
        .find(|(each, ..)| *each == name)
        .map(|(_, inline, settings)| (*inline, *settings))
}

pub(crate) fn without_version(name: &str) -> &str {
    name.trim_end_matches(|last: char| last.is_ascii_digit() || last == '.')
}

impl Command {
    /// The words that name a file of code, which it runs.
    pub fn scripts(&self) -> Vec<&str> {
        let mut words = self.argv.iter().map(String::as_str);
        let mut scripts = Vec::from_iter(words.next().filter(|program| program.contains('/')));
        let name = without_version(self.name());
        let (inline, settings): (&[_], &[_]) = match interpreter(name) {
            Some(options) => options,
            None if (runners::is_shell(name) && !self.is_wrapper) || self.name() == "." => {
                (&["-c"], &[])
            }
            None if name == "awk" => {
                return scripts
                    .into_iter()
                    .chain(words.skip_while(|word| *word != "-f").nth(1))
                    .collect();
            }
            None => return scripts,
        };
        while let Some(word) = words.next().filter(|word| !inline.contains(word)) {
            match word {
                // As in `bash -euo pipefail`.
                _ if runners::is_shell(name)
                    && word.starts_with(['-', '+'])
                    && !word.starts_with("--")
                    && word.ends_with(['o', 'O']) =>
                {
                    _ = words.next()
                }
                _ if settings.contains(&word) => _ = words.next(),
                _ if PRELOADS.contains(&word) && !runners::is_shell(name) => {
                    scripts.extend(words.next().filter(|file| file.contains('/')))
                }
                _ if word.starts_with('-')
                    || (word == "run" && ["deno", "bun"].contains(&name)) => {}
                _ => return scripts.into_iter().chain([word]).collect(),
            }
        }
        scripts
    }

    pub fn is_build_tool(&self) -> bool {
        BUILD_TOOLS.contains(&self.name())
    }

    /// Its program, without a folder.
    pub fn name(&self) -> &str {
        self.argv.first().and_then(|program| program.rsplit('/').next()).unwrap_or_default()
    }
}
