//! One use of a client's own tool, as the acts to rule on. `harness_tools` is enforced here.

use std::path::{Path, PathBuf};

use globset::GlobBuilder;
use troth_plan::{own_tools::Grant, suggest, value};
use troth_sandbox::{Act, Enclosure, Objection};
use troth_shell::Command;

const SHELL: &[&str] = &["Bash"];
pub(crate) const READERS: &[&str] = &["Read", "Glob", "Grep"];
pub(crate) const WRITERS: &[&str] = &["Edit", "Write", "MultiEdit"];

/// Beside a pattern such as `Bash(git *)`, these need none of their own.
const HARMLESS: [&str; 5] = [":", "cd", "false", "pwd", "true"];
/// What a client with no tool for reading reads with.
const READING_PROGRAMS: [&str; 19] = [
    "cat", "cut", "diff", "echo", "file", "find", "grep", "head", "ls", "nl", "printf", "rg",
    "sed", "sort", "stat", "tail", "tr", "uniq", "wc",
];
const WRITING_OPTIONS: [(&str, &str); 7] = [
    ("find", "-delete"),
    ("find", "-fprint"),
    ("git", "--output"),
    ("sed", "--in"),
    ("sed", "-i"),
    ("sort", "--out"),
    ("sort", "-o"),
];
const READING_GIT: [&str; 8] =
    ["blame", "diff", "grep", "log", "ls-files", "rev-parse", "show", "status"];

pub struct OwnUse {
    /// As its transcript has it.
    pub id: String,
    pub tool: String,
    pub(crate) cwd: Option<PathBuf>,
    pub(crate) deed: Deed,
    /// The other names under which `harness_tools` gives it.
    pub(crate) aliases: &'static [&'static str],
}

pub(crate) enum Deed {
    Shell {
        line: String,
        /// The client reads and edits files through its shell.
        is_for_files: bool,
    },
    Read(String),
    Write(Vec<String>),
    /// With what a pattern is matched against.
    Other(String),
    /// The client's bookkeeping, which needs no entry.
    Chore,
}

impl OwnUse {
    pub fn line(&self) -> Option<&str> {
        if let Deed::Shell { line, .. } = &self.deed { Some(line) } else { None }
    }

    /// At least one. `cwd` is where the client was started.
    pub fn acts(&self, tools: &[&str], enclosure: &Enclosure, cwd: &Path) -> Vec<Act> {
        let cwd = enclosure.resolve(cwd, self.cwd.as_deref().unwrap_or(cwd));
        let (grants, names) = (Grants { tools, enclosure }, [self.aliases, &[&self.tool]].concat());
        let file = |path: &String, is_write| {
            let path = enclosure.resolve(&cwd, path.as_ref());
            grants.file(&names, &path, is_write).refused(enclosure.objection(&path, is_write))
        };
        let acts = match &self.deed {
            Deed::Shell { line, is_for_files } => grants.line(&names, line, *is_for_files, &cwd),
            Deed::Read(path) => vec![file(path, false)],
            Deed::Write(paths) => paths.iter().map(|path| file(path, true)).collect(),
            Deed::Other(subject) => {
                let is_granted = grants.any(&names, |pattern| fits(pattern, subject));
                vec![Act::tool(&self.tool).refused(grants.objection(is_granted, &self.tool))]
            }
            Deed::Chore => vec![Act::tool(&self.tool)],
        };
        match acts.is_empty() {
            true => vec![
                Act::tool(&self.tool)
                    .refused(grants.objection(grants.any(&names, |_| true), &self.tool)),
            ],
            false => acts,
        }
    }
}

struct Grants<'a> {
    tools: &'a [&'a str],
    enclosure: &'a Enclosure,
}

impl Grants<'_> {
    fn any(&self, names: &[&str], is_met: impl Fn(&str) -> bool) -> bool {
        let mut grants = self.tools.iter().map(|entry| Grant::new(entry));
        grants.any(|grant| names.contains(&grant.tool) && grant.pattern.is_none_or(&is_met))
    }

    fn objection(&self, is_granted: bool, subject: &str) -> Option<Objection> {
        let listed =
            if self.tools.is_empty() { "none".to_owned() } else { suggest::list(self.tools) };
        let subject = value::clip(subject, 200);
        (!is_granted).then(|| {
            format!("`{subject}` is not among the step's `harness_tools`, which are {listed}")
                .into()
        })
    }

    /// A redirection is left to the walls, so that a line may try a path and go on.
    fn line(&self, names: &[&str], line: &str, is_for_files: bool, cwd: &Path) -> Vec<Act> {
        let (enclosure, read) = (self.enclosure, troth_shell::read(line));
        let whole = |names: &[&str]| self.any(names, |_| false);
        let command = |command: &Command| {
            let text = command.argv.join(" ");
            let is_free = command.is_wrapper
                || text == "cat"
                || command.argv.first().is_some_and(|name| HARMLESS.contains(&name.as_str()));
            let stands_for_tool = (whole(READERS) && (is_free || only_reads(command)))
                || (self.any(WRITERS, |_| true) && (is_free || text == "apply_patch"));
            let is_granted = match command.is_opaque {
                true => whole(names),
                false => {
                    self.any(names, |pattern| is_free || fits(pattern, &text))
                        || (is_for_files && stands_for_tool)
                }
            };
            Act::run(command, &enclosure.relative(&enclosure.resolve(cwd, &command.cwd)))
                .refused(self.objection(is_granted, &text))
        };
        let redirections = read.redirections.iter().map(|each| {
            let names = [
                if each.is_write { WRITERS } else { READERS },
                if whole(names) { SHELL } else { &[] },
            ]
            .concat();
            let act = self.file(&names, &enclosure.resolve(cwd, &each.path), each.is_write);
            let is_granted = each.is_known || whole(&names);
            Act { is_uncertain: !each.is_known, ..act }
                .refused(self.objection(is_granted, &each.path.to_string_lossy()))
        });
        read.commands.iter().map(command).chain(redirections).collect()
    }

    fn file(&self, names: &[&str], path: &Path, is_write: bool) -> Act {
        let relative = self.enclosure.relative(path);
        let is_granted = self.any(names, |pattern| {
            match (pattern.strip_prefix("//"), pattern.strip_prefix("~/")) {
                (Some(rest), _) => path.strip_prefix("/").is_ok_and(|path| covers(rest, path)),
                (_, Some(rest)) => {
                    path.strip_prefix(self.enclosure.home()).is_ok_and(|path| covers(rest, path))
                }
                // As in `.gitignore`, a bare name is found at any depth.
                _ if relative.is_absolute() || relative.starts_with("..") => false,
                _ if !pattern.trim_end_matches('/').contains('/') => {
                    covers(&format!("**/{pattern}"), &relative)
                }
                _ => covers(pattern.trim_start_matches("./").trim_start_matches('/'), &relative),
            }
        });
        let subject = format!("{}({})", if is_write { "Edit" } else { "Read" }, relative.display());
        Act::file(&relative, is_write).refused(self.objection(is_granted, &subject))
    }
}

fn only_reads(Command { argv, .. }: &Command) -> bool {
    let writes = |word: &String| {
        WRITING_OPTIONS.iter().any(|(program, option)| {
            argv.first().is_some_and(|name| name == program) && word.starts_with(option)
        })
    };
    match argv.as_slice() {
        _ if argv.iter().any(writes) => false,
        [git, verb, ..] if git == "git" => READING_GIT.contains(&verb.as_str()),
        [program, ..] => READING_PROGRAMS.contains(&program.as_str()),
        [] => false,
    }
}

/// `*` is any text. `git *` and its older form `git:*` also take `git` alone.
fn fits(pattern: &str, text: &str) -> bool {
    let stem =
        pattern.strip_suffix(" *").or(pattern.strip_suffix(":*").filter(|stem| *stem != "domain"));
    let parts: Vec<_> = stem.unwrap_or(pattern).split('*').map(regex::escape).collect();
    let expression =
        format!("(?s)^{}{}$", parts.join(".*"), if stem.is_some() { "( .*)?" } else { "" });
    regex::Regex::new(&expression).is_ok_and(|expression| expression.is_match(text))
}

/// The path, or a folder around it.
fn covers(pattern: &str, path: &Path) -> bool {
    let glob = GlobBuilder::new(pattern.trim_end_matches("/**").trim_end_matches('/'))
        .literal_separator(true)
        .build();
    glob.map(|glob| glob.compile_matcher())
        .is_ok_and(|glob| path.ancestors().any(|each| glob.is_match(each)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_takes_whole_words_and_whole_folders() {
        assert!(
            fits("git *", "git")
                && fits("git:*", "git log -1")
                && fits("npm run test*", "npm run test:unit")
        );
        assert!(
            !fits("git *", "gitk") && !fits("npm test", "npm test -- x") && !fits("a.b", "axb")
        );
        assert!(fits("domain:*.example", "domain:docs.example"));
        let covers = |pattern, path: &str| covers(pattern, path.as_ref());
        assert!(
            covers("docs/**", "docs/a/b.md")
                && covers("docs/**", "docs")
                && covers("**/*.md", "a.md")
        );
        assert!(!covers("docs/*.md", "docs/a/b.md") && !covers("docs/**", "docs2/a"));
    }
}
