//! A worktree's git folder, as a sandbox has it: a repository of its own, which borrows the real one's objects.
//!
//! All of git works there, and can change nothing real. Troth carries the run's branch across, as a fetch from a
//! stranger would: git reads the private folder only inside walls, and checks each object that comes out.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use troth_sys::{
    OnDrop, files,
    git::{self, Git},
    process::{Program, find_program, output_of},
};

use super::Folders;
use crate::{
    Bubblewrap, cannot, home,
    installed::{self, Installed},
    walls::{Mount, Walls},
};

/// The real settings that go in. The others hold credentials, or name programs and files that are not there.
const SETTINGS: &str = r"^(user\.(name|email)|core\.(autocrlf|eol|filemode|hookspath|ignorecase|symlinks)|extensions\.objectformat|filter\.lfs\..*|remote\..*\.(url|fetch))$";

/// Prints `HEAD`, the commit that the branch `$0` should have, and the index as a tree. Work on another branch counts
/// as that one's where it only adds to it.
const EXPORT: &str = r#"
head=$(git rev-parse --verify 'HEAD^{commit}')
tip=$(git rev-parse --quiet --verify "$0^{commit}") || tip=$head
if git symbolic-ref --quiet HEAD >/dev/null && git merge-base --is-ancestor "$tip" "$head"; then tip=$head; fi
tree=$(cp "$GIT_DIR/index" /tmp/index && GIT_INDEX_FILE=/tmp/index git write-tree) || tree=$(git rev-parse 'HEAD^{tree}')
printf '%s\n' "$head" "$tip" "$tree" "^$1" | git pack-objects --revs --local --quiet --stdout > /out/pack
echo "$head $tip $tree"
"#;

pub struct PrivateGit {
    worktree: PathBuf,
    real: Folders,
    /// Holds the private git folder, and what Troth keeps about it.
    folder: PathBuf,
    git: Git,
}

/// How the two stood when they last agreed.
#[derive(Default, Serialize, Deserialize)]
struct Agreement {
    /// The run's own: the one that the real worktree last had checked out.
    branch: String,
    tip: String,
    head: String,
    private: Stamp,
    real: Stamp,
    protected: Vec<PathBuf>,
}

/// Git makes a lock file in its folder for every change to `HEAD`, its branch or the index.
type Stamp = Vec<(u64, i64, i64)>;

impl PrivateGit {
    /// `None` where the worktree is gone.
    pub fn of(worktree: &Path) -> Option<Self> {
        let (real, git) = (Folders::of(worktree)?, Git::new(worktree, []).without_hooks());
        Some(Self {
            worktree: worktree.to_owned(),
            real,
            folder: worktree.with_file_name("git"),
            git,
        })
    }

    pub fn remove(&self) {
        _ = fs::remove_dir_all(&self.folder);
    }

    /// Carries what has changed on either side to the other. Commits that cannot come out, such as those that change a
    /// protected path, are left in the private reflog.
    pub fn synchronise(&self) -> Result<(), String> {
        self.agree(None)
    }

    /// From then on, these paths are the protected ones.
    fn agree(&self, protected: Option<&[PathBuf]>) -> Result<(), String> {
        let Ok(lock) = File::open(&self.folder) else { return Ok(()) };
        lock.lock().map_err(cannot("lock", &self.folder))?;
        let _unlock = OnDrop(|| _ = lock.unlock());
        let record = self.folder.join("agreement.json");
        let kept = fs::read(&record).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let mut agreed: Agreement =
            kept.map_or_else(|| self.create().map(|()| Agreement::default()), Ok)?;
        let mut private = stamp(&self.private());
        let has_own_news = private != agreed.private && !agreed.head.is_empty();
        let has_real_news = stamp(&self.real.own) != agreed.real;
        if !has_own_news
            && !has_real_news
            && protected.is_none_or(|paths| paths == agreed.protected)
        {
            return Ok(());
        }
        let published =
            if has_own_news { self.publish(&mut agreed, has_real_news) } else { Ok(()) };
        if has_real_news || published.is_err() {
            self.refresh(&mut agreed)?;
            private = stamp(&self.private());
        }
        (agreed.private, agreed.real) = (private, stamp(&self.real.own));
        protected.into_iter().for_each(|paths| agreed.protected = paths.to_vec());
        let bytes = serde_json::to_vec(&agreed).map_err(|error| error.to_string())?;
        files::put(&record, &bytes).map_err(cannot("write", &record))?;
        published.map_err(|cause| {
            format!("what was committed in the sandbox cannot be taken over: {cause}")
        })
    }

    /// Puts it where the worktree's `.git` file leads.
    pub(crate) fn show(
        &self,
        walls: &mut Walls,
        is_writable: bool,
        protected: &[PathBuf],
    ) -> Result<(), String> {
        fs::create_dir_all(&self.folder).map_err(cannot("create", &self.folder))?;
        self.agree(Some(protected))?;
        self.mount(walls, is_writable);
        walls.protect(&self.worktree.join(".git"));
        for name in ["hooks", "info"] {
            let real = Some(self.real.common.join(name)).filter(|real| real.is_dir());
            walls.mount(
                self.real.own.join(name),
                Mount::Read(real.unwrap_or(self.private().join(name))),
            );
        }
        super::protect_hooks(
            walls,
            &self.worktree,
            &fs::read_to_string(self.private().join("config")).unwrap_or_default(),
        );
        Ok(())
    }

    fn private(&self) -> PathBuf {
        self.folder.join("private")
    }

    fn mount(&self, walls: &mut Walls, is_writable: bool) {
        let mount = if is_writable { Mount::Write } else { Mount::Read };
        walls.mount(&self.real.own, mount(self.private()));
        walls.mount(self.real.own.join("config"), Mount::Read(self.private().join("config")));
        let objects = self.real.common.join("objects");
        let borrowed = fs::read_to_string(objects.join("info/alternates")).unwrap_or_default();
        borrowed.lines().for_each(|folder| walls.show(&files::normalise(&objects.join(folder))));
        walls.show(&objects);
    }

    fn create(&self) -> Result<(), String> {
        let private = self.private();
        let mut settings =
            "[core]\nrepositoryformatversion = 1\n[gc]\nauto = 0\n[maintenance]\nauto = false\n\
            [user]\nname = Troth\nemail = troth@localhost\n"
                .to_owned();
        // It fails where none is set.
        for entry in self
            .git
            .run(&["config", "--null", "--get-regexp", SETTINGS])
            .unwrap_or_default()
            .split('\0')
        {
            let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
            let Some((section, name)) = key.rsplit_once('.') else { continue };
            let section = section
                .split_once('.')
                .map_or(section.to_owned(), |(kind, which)| format!("{kind} {}", quoted(which)));
            settings +=
                &format!("[{section}]\n{name} = {}\n", quoted(&home::without_credentials(value)));
        }
        let make = || {
            _ = fs::remove_dir_all(&private);
            for folder in ["hooks", "info", "objects/info", "refs/heads"] {
                fs::create_dir_all(private.join(folder))?;
            }
            let objects = self.real.common.join("objects");
            fs::write(
                private.join("objects/info/alternates"),
                objects.as_os_str().as_encoded_bytes(),
            )?;
            fs::write(private.join("config"), &settings)
        };
        make().map_err(cannot("create", &private))
    }

    /// From the real side to the private one, by renames, which follow no link.
    fn refresh(&self, agreed: &mut Agreement) -> Result<(), String> {
        let (private, spare) = (self.private(), self.folder.join("spare"));
        let listed = self.git.run(&[
            "for-each-ref",
            "--format=%(objectname) %(refname) %(HEAD)",
            "refs/heads",
            "refs/remotes",
            "refs/tags",
        ])?;
        let refs: Vec<_> = listed
            .lines()
            .filter_map(|line| {
                line.trim_end_matches([' ', '*']).split_once(' ').zip(Some(line.ends_with('*')))
            })
            .collect();
        let head = match refs.iter().find(|(_, is_current)| *is_current) {
            Some(((commit, branch), _)) => {
                (agreed.branch, agreed.head) = ((*branch).to_owned(), (*commit).to_owned());
                format!("ref: {branch}\n")
            }
            None => {
                agreed.head = self.git.run(&["rev-parse", "--verify", "HEAD"])?;
                format!("{}\n", agreed.head)
            }
        };
        let tip = refs
            .iter()
            .find(|((_, name), _)| *name == agreed.branch)
            .map(|((commit, _), _)| *commit);
        agreed.tip = tip.unwrap_or_default().to_owned();
        let packed: String =
            refs.iter().map(|((commit, name), _)| format!("{commit} {name}\n")).collect();
        let shallow = fs::read_to_string(self.real.common.join("shallow")).ok();
        git::copy_index(&self.real.own.join("index"), &spare)?;
        let replace = || -> io::Result<()> {
            fs::rename(&spare, private.join("index"))?;
            for (name, text) in [("packed-refs", packed), ("HEAD", head)]
                .into_iter()
                .chain(shallow.map(|text| ("shallow", text)))
            {
                fs::write(&spare, text).and_then(|()| fs::rename(&spare, private.join(name)))?;
            }
            // A loose ref would outweigh the packed one.
            if let Some((folder, name)) = agreed.branch.rsplit_once('/')
                && let Ok(folder) = files::open_beneath(&private, folder.as_ref())
            {
                _ = fs::remove_file(files::path_of(&folder).join(name));
            }
            Ok(())
        };
        replace().map_err(cannot("write in", &private))
    }

    /// From the private side to the real one.
    fn publish(&self, agreed: &mut Agreement, has_real_news: bool) -> Result<(), String> {
        let out = self.folder.join("out");
        fs::create_dir_all(&out).map_err(cannot("create", &out))?;
        let _removed = OnDrop(|| _ = fs::remove_dir_all(&out));
        let said = output_of(&self.export(agreed, &out)?)?;
        let ids: Vec<_> =
            said.split(' ').filter(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit())).collect();
        let [head, tip, tree] = ids[..] else { return Err(format!("git said `{said}`")) };
        let has_committed = head != agreed.head || (tip != agreed.tip && !agreed.branch.is_empty());
        if has_real_news && !has_committed {
            return Ok(());
        }
        self.git.feed(&out.join("pack"), &["unpack-objects", "-q", "--strict"])?;
        [head, tip, tree]
            .into_iter()
            .try_for_each(|new| self.check_protected(&agreed.head, new, &agreed.protected))?;
        if has_committed {
            if !agreed.branch.is_empty() {
                self.git.run(&[
                    "update-ref",
                    "-m",
                    "Commits from a sandbox",
                    &agreed.branch,
                    tip,
                    &agreed.tip,
                ])?;
            }
            match head == tip && !agreed.branch.is_empty() {
                true => self.git.run(&["symbolic-ref", "HEAD", &agreed.branch])?,
                false => self.git.run(&["update-ref", "--no-deref", "HEAD", head])?,
            };
            (agreed.head, agreed.tip) = (head.to_owned(), tip.to_owned());
        }
        // Even writing an index may put files through their filters.
        self.git.clone().without_filters()?.run(&["read-tree", "--reset", "-i", tree]).map(drop)
    }

    fn export(&self, agreed: &Agreement, out: &Path) -> Result<Program, String> {
        let (mut walls, git) =
            (installed::system(), find_program("git", Path::new("")).unwrap_or_default());
        Installed {
            walls: &mut walls,
            home: &std::env::home_dir().unwrap_or_default(),
            untrusted: &[],
        }
        .show_program(&git);
        self.mount(&mut walls, true);
        walls.mount("/out", Mount::Write(out.to_owned()));
        let mut export = walls.command(&Bubblewrap::find()?);
        export.args(["/bin/sh", "-ec", EXPORT, &agreed.branch, &agreed.head]);
        export
            .env("PATH", std::env::var_os("PATH").unwrap_or_default())
            .env("GIT_NO_REPLACE_OBJECTS", "1");
        // A `commondir` file would lead git to other settings.
        git::turn_off_hooks(
            export.env("GIT_DIR", &self.real.own).env("GIT_COMMON_DIR", &self.real.own),
        );
        Ok(export)
    }

    /// The files are read-only, but git can commit what no file holds.
    fn check_protected(&self, old: &str, new: &str, protected: &[PathBuf]) -> Result<(), String> {
        let inside =
            protected.iter().filter_map(|path| path.strip_prefix(&self.worktree).ok()?.to_str());
        let paths: Vec<_> = inside.map(|path| if path.is_empty() { "." } else { path }).collect();
        if paths.is_empty() || old == new {
            return Ok(());
        }
        let changes = |git: &Git, sides: &[&str]| {
            let options = [
                "--literal-pathspecs",
                "diff",
                "--name-only",
                "--no-renames",
                "--ignore-submodules=dirty",
            ];
            git.run(&[&options, sides, &["--"], &paths].concat())
        };
        let changed = changes(&self.git, &[old, new])?;
        if changed.is_empty() {
            return Ok(());
        }
        // A step outside the sandbox may have changed them.
        let unlike_files =
            changes(&self.git, &[&self.git.clone().without_filters()?.commit_aside()?, new])?;
        match changed.lines().find(|path| unlike_files.lines().any(|each| each == *path)) {
            Some(path) => Err(format!("it changes `{path}`, which is protected")),
            None => Ok(()),
        }
    }
}

fn stamp(folder: &Path) -> Stamp {
    let found = ["", "HEAD", "index", "logs/HEAD"].map(|name| folder.join(name).symlink_metadata());
    found.iter().flatten().map(|file| (file.ino(), file.ctime(), file.ctime_nsec())).collect()
}

fn quoted(value: &str) -> String {
    format!("\"{}\"", value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}
