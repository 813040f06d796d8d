//! Where a command takes its code from.

use crate::{Command, runners};

/// Each takes a script as its first operand, unless one of these options gives it its code.
const INTERPRETERS: [(&str, &[&str]); 11] = [
    ("python", &["-c", "-m"]),
    ("node", &["-e", "-p", "--eval", "--print"]),
    ("deno", &["eval"]),
    ("bun", &["-e"]),
    ("tsx", &["-e"]),
    ("ruby", &["-e"]),
    ("perl", &["-e", "-E", "-ne", "-pe"]),
    ("php", &["-r"]),
    ("lua", &["-e"]),
    ("Rscript", &["-e"]),
    ("source", &[]),
];

/// Interpreters' options whose next word is no script.
const SETTINGS: [&str; 6] = ["-W", "-X", "-o", "-O", "-I", "-d"];
/// And those whose next word is one, which runs before another.
const PRELOADS: [&str; 4] = ["-r", "--require", "--import", "--loader"];

/// They run what the files of their folder say.
const BUILD_TOOLS: [&str; 18] = [
    "bundle", "cargo", "go", "gradle", "just", "make", "mvn", "npm", "npx", "pipenv", "pnpm",
    "poetry", "pytest", "rake", "task", "tox", "uv", "yarn",
];

impl Command {
    /// The words that name a file of code, which it runs.
    pub fn scripts(&self) -> Vec<&str> {
        let mut words = self.argv.iter().map(String::as_str);
        let mut scripts = Vec::from_iter(words.next().filter(|program| program.contains('/')));
        let name = self.name().trim_end_matches(|last: char| last.is_ascii_digit() || last == '.');
        let inline = match INTERPRETERS.iter().find(|(each, _)| *each == name) {
            Some((_, inline)) => *inline,
            None if (runners::is_shell(name) && !self.is_wrapper) || self.name() == "." => &["-c"],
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
                _ if SETTINGS.contains(&word) => _ = words.next(),
                _ if PRELOADS.contains(&word) => {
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
