//! A commit's files, from git's objects alone. `git archive` would obey `export-ignore`, and a
//! checkout would run filters.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::{
        ffi::OsStrExt,
        fs::{OpenOptionsExt, symlink},
    },
    path::Path,
    process::{Command, Stdio},
};

use crate::{Declared, Problem, declaration::Declaration, validate::is_clean};

const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";
const LINK: &str = "120000";
const SUBMODULE: &str = "160000";
const FOLDER: &str = "040000";
const EXECUTABLE: &str = "100755";

pub(crate) struct Tree<'a> {
    repository: &'a Path,
    /// The mode and the object of each path.
    entries: BTreeMap<String, (String, String)>,
}

/// The faults that show only beside the repository.
pub fn check_candidate(declared: &Declared, repository: &Path) -> io::Result<Vec<Problem>> {
    match declared.valid().map(|declaration| Tree::read(repository, &declaration)) {
        Some(Ok(tree)) => tree.export(None),
        Some(Err(problems)) => Ok(problems),
        None => Ok(Vec::new()),
    }
}

fn git(repository: &Path) -> Command {
    let mut command = Command::new("git");
    command.env_clear().envs(
        ["PATH", "HOME"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))),
    );
    command.args(["--no-replace-objects", "-C"]).arg(repository);
    command
}

impl<'a> Tree<'a> {
    pub(crate) fn read(
        repository: &'a Path,
        declaration: &Declaration,
    ) -> Result<Self, Vec<Problem>> {
        let commit = &declaration.commit;
        let missing = |cause: &str| {
            vec![Problem::new(
                "candidate-missing",
                format!("`{}` has no commit {commit}: {}", repository.display(), cause.trim()),
            )]
        };
        let ask = |arguments: &[&str]| match git(repository).args(arguments).output() {
            Ok(output) if output.status.success() => Ok(output.stdout),
            Ok(output) => Err(missing(
                String::from_utf8_lossy(&output.stderr).lines().last().unwrap_or_default(),
            )),
            Err(error) => Err(missing(&format!("cannot run `git`: {error}"))),
        };
        // A tag object peels to another id, and below the root there is a prefix.
        if ask(&["rev-parse", "--show-prefix", "--verify", &format!("{commit}^{{commit}}")])?
            .trim_ascii()
            != commit.as_bytes()
        {
            return Err(missing("that is a tag, or this is not the root of a clone"));
        }
        let (mut entries, mut problems) = (BTreeMap::new(), Vec::new());
        for record in ask(&["ls-tree", "-r", "-t", "-z", "--full-tree", commit])?
            .split(|byte| *byte == 0)
            .filter(|record| !record.is_empty())
        {
            let text = String::from_utf8_lossy(record);
            let (about, path) = text.split_once('\t').unwrap_or_default();
            let (mode, object) = (
                about.split(' ').next().unwrap_or_default(),
                about.rsplit(' ').next().unwrap_or_default(),
            );
            let is_repeated =
                entries.insert(path.to_owned(), (mode.to_owned(), object.to_owned())).is_some();
            if mode == SUBMODULE {
                problems.push(Problem::new(
                    "candidate-submodule",
                    format!("`{path}` is a submodule, whose files a lane would lack"),
                ));
            } else if is_repeated
                || !is_clean(&path.replace('\\', "_"))
                || str::from_utf8(record).is_err()
            {
                problems.push(Problem::new(
                    "candidate-path",
                    format!("the commit has a file whose name cannot be checked out: `{path}`"),
                ));
            }
        }
        let tree = Self { repository, entries };
        problems.extend(tree.check_paths(declaration));
        if problems.is_empty() { Ok(tree) } else { Err(problems) }
    }

    fn check_paths(&self, declaration: &Declaration) -> Vec<Problem> {
        let mode = |path: &str| self.entries.get(path).map(|(mode, _)| mode.as_str());
        let link = |path: &str| {
            let mut prefixes = path.match_indices('/').map(|(at, _)| &path[..at]).chain([path]);
            prefixes
                .find(|prefix| matches!(mode(prefix), Some(LINK | SUBMODULE)))
                .map(|prefix| format!("is at or under the link or submodule `{prefix}`"))
        };
        let absent = |path: &str| {
            link(path).or_else(|| mode(path).is_none().then(|| "is not in the commit".to_owned()))
        };
        let problem = |id, what, path: &str, fault: Option<String>| {
            fault.map(|fault| Problem::new(id, format!("the {what} `{path}` {fault}")))
        };
        let folder = declaration
            .working_directory
            .iter()
            .filter(|folder| *folder != ".")
            .filter_map(|folder| {
                problem(
                    "candidate-path",
                    "working directory",
                    folder,
                    absent(folder)
                        .or_else(|| (mode(folder) != Some(FOLDER)).then(|| "is a file".to_owned())),
                )
            });
        let inputs = declaration
            .inputs
            .iter()
            .filter_map(|path| problem("candidate-path", "input", path, absent(path)));
        let outputs = declaration.outputs.iter().filter_map(|path| {
            problem("output-path", "output", path, link(&declaration.in_checkout(path)))
        });
        folder.chain(inputs).chain(outputs).collect()
    }

    /// Reads every file, and writes it below `into` if that is given. Gives the LFS pointers.
    pub(crate) fn export(&self, into: Option<&Path>) -> io::Result<Vec<Problem>> {
        let mut git = git(self.repository)
            .args(["cat-file", "--batch", "--buffer"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let (mut requests, objects) =
            git.stdin.take().zip(git.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let wanted: String = self
            .entries
            .values()
            .filter(|(mode, _)| mode != FOLDER)
            .map(|(_, object)| format!("{object}\n"))
            .collect();
        let result = std::thread::scope(|scope| {
            scope.spawn(move || requests.write_all(wanted.as_bytes()));
            self.unpack(BufReader::new(objects), into)
        });
        git.wait().and(result)
    }

    fn unpack(&self, mut objects: impl BufRead, into: Option<&Path>) -> io::Result<Vec<Problem>> {
        let mut problems = Vec::new();
        for (name, (mode, _)) in &self.entries {
            let path = into.map(|root| root.join(name));
            if mode == FOLDER {
                path.map_or(Ok(()), fs::create_dir)?;
                continue;
            }
            let mut header = String::new();
            objects.read_line(&mut header)?;
            let size = header.split_once(" blob ").and_then(|(_, size)| size.trim().parse().ok());
            let mut content = objects.by_ref().take(size.ok_or_else(|| {
                io::Error::other(format!("the repository lacks the object of `{name}`"))
            })?);
            let mut head = Vec::new();
            content.by_ref().take(4096).read_to_end(&mut head)?;
            if head.starts_with(LFS_POINTER) && head.len() < 1024 {
                problems.push(Problem::new(
                    "candidate-lfs",
                    format!("`{name}` is a Git LFS pointer, whose content a lane would lack"),
                ));
            }
            match path {
                Some(path) if mode == LINK => symlink(OsStr::from_bytes(&head), path)?,
                Some(path) => {
                    let mut file = File::options()
                        .write(true)
                        .create_new(true)
                        .mode(if mode == EXECUTABLE { 0o755 } else { 0o644 })
                        .open(path)?;
                    io::copy(&mut head.as_slice().chain(&mut content), &mut file)?;
                }
                None => _ = io::copy(&mut content, &mut io::sink())?,
            }
            objects.skip_until(b'\n')?;
        }
        Ok(problems)
    }
}
