//! A commit's files, from git's objects alone. `git archive` would obey `export-ignore`, and a
//! checkout would run filters.

use std::{
    collections::{BTreeMap, VecDeque},
    ffi::OsStr,
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::{
        ffi::OsStrExt,
        fs::{OpenOptionsExt, symlink},
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use crate::{Problem, declaration::Declaration, submodule, validate::is_clean};

const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";
const LINK: &str = "120000";
const SUBMODULE: &str = "160000";
const FOLDER: &str = "040000";
const EXECUTABLE: &str = "100755";

pub(crate) struct Tree {
    /// The commit's own files first, and each submodule after the part that holds it.
    parts: Vec<Part>,
}

struct Part {
    objects: Objects,
    /// The mode and the object of each path from the checkout's root.
    entries: BTreeMap<String, (String, String)>,
}

pub(crate) enum Objects {
    Clone(PathBuf),
    /// A submodule's git folder.
    Inner(PathBuf),
}

impl Objects {
    fn git(&self) -> Command {
        let mut command = Command::new("git");
        command.env_clear().envs(
            ["PATH", "HOME"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))),
        );
        command.arg("--no-replace-objects");
        match self {
            Self::Clone(folder) => command.arg("-C").arg(folder),
            // Its own working tree may be gone.
            Self::Inner(folder) => command.arg("--work-tree=/").arg("--git-dir").arg(folder),
        };
        command
    }

    pub(crate) fn ask(&self, arguments: &[&str]) -> Result<Vec<u8>, String> {
        match self.git().args(arguments).output() {
            Ok(output) if output.status.success() => Ok(output.stdout),
            Ok(output) => Err(String::from_utf8_lossy(&output.stderr)
                .lines()
                .last()
                .unwrap_or_default()
                .trim()
                .to_owned()),
            Err(error) => Err(format!("cannot run `git`: {error}")),
        }
    }
}

impl Tree {
    pub(crate) fn read(repository: &Path, declaration: &Declaration) -> Result<Self, Vec<Problem>> {
        let (commit, objects) = (&declaration.commit, Objects::Clone(repository.to_owned()));
        let missing = |cause: String| {
            vec![Problem::new(
                "candidate-missing",
                format!("`{}` has no commit {commit}: {cause}", repository.display()),
            )]
        };
        // A tag object peels to another id, and below the root there is a prefix.
        let found = objects
            .ask(&["rev-parse", "--show-prefix", "--verify", &format!("{commit}^{{commit}}")])
            .map_err(missing)?;
        if found.trim_ascii() != commit.as_bytes() {
            return Err(missing(
                "that is a tag or a short id, or this is not the root of a clone".to_owned(),
            ));
        }
        let (mut tree, mut problems) = (Self { parts: Vec::new() }, Vec::new());
        let mut pending = VecDeque::from([(objects, commit.clone(), String::new())]);
        while let Some((objects, commit, prefix)) = pending.pop_front() {
            let part = Part::read(objects, &commit, &prefix, &mut problems).map_err(missing)?;
            for (path, (_, pinned)) in
                part.entries.iter().filter(|(_, (mode, _))| mode == SUBMODULE)
            {
                let inside = path.strip_prefix(&prefix).unwrap_or(path);
                match submodule::find(&part.objects, &commit, inside, pinned, &repository.join(path)) {
                    Some(objects) => pending.push_back((objects, pinned.clone(), format!("{path}/"))),
                    None => problems.push(Problem::new(
                        "candidate-submodule",
                        format!("`{path}` is a submodule whose commit {pinned} is not at hand; run `git submodule update --init --recursive`"),
                    )),
                }
            }
            tree.parts.push(part);
        }
        problems.extend(tree.check_paths(declaration));
        if problems.is_empty() { Ok(tree) } else { Err(problems) }
    }

    /// Reads every file, and writes it below `into` if that is given. Gives the LFS pointers.
    pub(crate) fn export(&self, into: Option<&Path>) -> io::Result<Vec<Problem>> {
        self.parts
            .iter()
            .map(|part| part.export(into))
            .collect::<io::Result<Vec<_>>>()
            .map(|problems| problems.concat())
    }

    fn check_paths(&self, declaration: &Declaration) -> Vec<Problem> {
        let mode = |path: &str| {
            self.parts.iter().find_map(|part| part.entries.get(path)).map(|(mode, _)| mode.as_str())
        };
        let link = |path: &str| {
            let mut prefixes = path.match_indices('/').map(|(at, _)| &path[..at]).chain([path]);
            prefixes
                .find(|prefix| mode(prefix) == Some(LINK))
                .map(|prefix| format!("is at or under the link `{prefix}`"))
        };
        let absent = |path: &str| {
            link(path).or_else(|| mode(path).is_none().then(|| "is not in the commit".to_owned()))
        };
        let problem = |id, what, path: &str, fault: Option<String>| {
            fault.map(|fault| Problem::new(id, format!("the {what} `{path}` {fault}")))
        };
        let folder =
            declaration.working_directory.iter().filter(|folder| *folder != ".").filter_map(
                |folder| {
                    problem(
                        "candidate-path",
                        "working directory",
                        folder,
                        absent(folder).or_else(|| {
                            (!mode(folder).is_some_and(is_folder)).then(|| "is a file".to_owned())
                        }),
                    )
                },
            );
        let inputs = declaration
            .inputs
            .iter()
            .filter_map(|path| problem("candidate-path", "input", path, absent(path)));
        let outputs = declaration.outputs.iter().filter_map(|path| {
            problem("output-path", "output", path, link(&declaration.in_checkout(path)))
        });
        folder.chain(inputs).chain(outputs).collect()
    }
}

fn is_folder(mode: &str) -> bool {
    matches!(mode, FOLDER | SUBMODULE)
}

impl Part {
    fn read(
        objects: Objects,
        commit: &str,
        prefix: &str,
        problems: &mut Vec<Problem>,
    ) -> Result<Self, String> {
        let (listing, mut entries) =
            (objects.ask(&["ls-tree", "-r", "-t", "-z", "--full-tree", commit])?, BTreeMap::new());
        for record in listing.split(|byte| *byte == 0).filter(|record| !record.is_empty()) {
            let text = String::from_utf8_lossy(record);
            let (about, path) = text.split_once('\t').unwrap_or_default();
            let (mode, object) = (
                about.split(' ').next().unwrap_or_default(),
                about.rsplit(' ').next().unwrap_or_default(),
            );
            let is_repeated = entries
                .insert(format!("{prefix}{path}"), (mode.to_owned(), object.to_owned()))
                .is_some();
            if is_repeated || !is_clean(&path.replace('\\', "_")) || str::from_utf8(record).is_err()
            {
                let message = format!(
                    "the commit has a file whose name cannot be checked out: `{prefix}{path}`"
                );
                problems.push(Problem::new("candidate-path", message));
            }
        }
        Ok(Self { objects, entries })
    }

    fn export(&self, into: Option<&Path>) -> io::Result<Vec<Problem>> {
        let mut git = self
            .objects
            .git()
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
            .filter(|(mode, _)| !is_folder(mode))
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
            if is_folder(mode) {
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
