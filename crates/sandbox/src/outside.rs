//! A capability runs outside the walls, so it must not run what was written inside them.

use std::path::{Path, PathBuf};

use regex::{Captures, Regex};
use troth_machine::{Places, WorkingCopy};
use troth_shell::Command;
use troth_sys::{
    files::normalise,
    git,
    process::{Program, find_program},
};

/// The files of code that a command names, each as it is written and as a whole path.
pub fn scripts(argv: &[String], cwd: &Path) -> Vec<(String, PathBuf)> {
    let mut found = Vec::new();
    for command in troth_shell::read_argv(argv).commands.iter().filter(|command| !command.is_opaque)
    {
        let folder = cwd.join(&command.cwd);
        // `PATH` may have a relative folder.
        let on_path = command.argv.first().filter(|name| !name.contains('/'));
        found.extend(
            on_path.and_then(|name| Some((name.clone(), normalise(&find_program(name, &folder)?)))),
        );
        let named = command.scripts().into_iter().filter(|script| !script.starts_with(['~', '$']));
        found.extend(named.map(|script| (script.to_owned(), normalise(&folder.join(script)))));
    }
    found
}

/// The same command, with the project's own copy of each script.
pub fn with_own_scripts(
    argv: &[String],
    cwd: &Path,
    copy: &WorkingCopy,
) -> Result<Vec<String>, String> {
    let in_copy = |argv: &[String]| {
        let own = |(written, path): (String, PathBuf)| {
            Some((written, Path::new(&copy.original).join(path.strip_prefix(&copy.path).ok()?)))
        };
        Vec::from_iter(scripts(argv, cwd).into_iter().filter_map(own))
    };
    let mut argv = argv.to_vec();
    for (written, own) in in_copy(&argv) {
        let own = own.to_string_lossy();
        // Only the first, since a later word may be the same file as data.
        match argv.iter_mut().find(|word| **word == written) {
            Some(word) => *word = own.into_owned(),
            None => _ = argv.iter_mut().any(|line| replace_word(line, &written, &own)),
        }
    }
    match in_copy(&argv).first() {
        Some((written, _)) => Err(format!(
            "it would run `{written}` from the sandbox's copy of the project; give that script as an argument of its own"
        )),
        None => Ok(argv),
    }
}

/// Keeps git from running hooks, and Python from importing what lies in the working directory.
pub fn distrust(program: &mut Program, places: &Places) {
    git::turn_off_hooks(program);
    let commands = troth_shell::read_argv(&program.argv()).commands;
    // Where it has a script, Python looks beside that instead.
    let is_inline = |command: &Command| {
        command.name().starts_with("python")
            && command
                .scripts()
                .iter()
                .all(|script| command.argv.first().is_some_and(|name| name == script))
    };
    match places.working_copy() {
        None => _ = program.env("PYTHONSAFEPATH", "1"),
        Some(copy) if commands.iter().any(is_inline) => {
            let below = program.folder().strip_prefix(&copy.path);
            let own = below
                .map_or(program.folder().to_owned(), |below| Path::new(&copy.original).join(below));
            let earlier = program.variable("PYTHONPATH").filter(|earlier| !earlier.is_empty());
            let folders = [own].into_iter().chain(earlier.iter().flat_map(std::env::split_paths));
            program
                .env("PYTHONSAFEPATH", "1")
                .env("PYTHONPATH", std::env::join_paths(folders).unwrap_or_default());
        }
        Some(_) => {}
    }
}

/// In a shell line.
fn replace_word(line: &mut String, word: &str, path: &str) -> bool {
    let bounded =
        Regex::new(&format!(r#"(^|[\s;&|(])["']?{}["']?($|[\s;&|)<>])"#, regex::escape(word)));
    let Some(bounded) = bounded.ok().filter(|bounded| bounded.is_match(line)) else { return false };
    let quoted = |around: &Captures<'_>| {
        format!("{}'{}'{}", &around[1], path.replace('\'', r"'\''"), &around[2])
    };
    *line = bounded.replace(line, quoted).into_owned();
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scripts_are_the_project_s_and_data_is_the_worktree_s() {
        let copy = WorkingCopy { path: "/work tree".into(), original: "/my project".into() };
        let own = |argv: &[&str]| {
            let argv: Vec<_> = argv.iter().map(|word| (*word).to_owned()).collect();
            with_own_scripts(&argv, "/work tree/sub".as_ref(), &copy).map(|argv| argv.join(" "))
        };
        assert_eq!(own(&["./a.sh", "data"]).unwrap(), "/my project/sub/a.sh data");
        assert_eq!(
            own(&["env", "python3", "../b.py", "../b.py"]).unwrap(),
            "env python3 /my project/b.py ../b.py"
        );
        assert_eq!(
            own(&["sh", "-c", "cd x && sh \"c.sh\" f"]).unwrap(),
            "sh -c cd x && sh '/my project/sub/x/c.sh' f"
        );
        assert_eq!(own(&["wc", "-l", "a.sh"]).unwrap(), "wc -l a.sh");
        assert!(own(&["sh", "-c", "./a'.'sh"]).unwrap_err().contains("`./a.sh`"));
    }
}
