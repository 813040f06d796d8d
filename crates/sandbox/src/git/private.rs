//! A worktree's git folder, as a sandbox has it: a repository of its own, which borrows the real one's objects.
//!
//! All of git works there, and can change nothing real. Troth carries the run's branch across, as a fetch from a
//! stranger would: git reads the private folder only inside walls, and checks each object that comes out.

use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use troth_sys::{OnDrop, files, git::Git};

use super::Folders;
use crate::{
    cannot, home,
    walls::{Mount, Walls},
};

/// The real settings that go in. The others hold credentials, or name programs and files that are not there.
const SETTINGS: &str = r"^(user\.(name|email)|core\.(autocrlf|eol|filemode|hookspath|ignorecase|symlinks)|extensions\.objectformat|filter\..*|remote\..*\.(url|fetch))$";

pub struct PrivateGit {
    pub(super) worktree: PathBuf,
    pub(super) real: Folders,
    /// Holds the private git folder, and what Troth keeps about it.
    pub(super) folder: PathBuf,
    pub(super) git: Git,
}

/// How the two stood when they last agreed.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Agreement {
    /// The run's own: the one that the real worktree last had checked out.
    pub branch: String,
    pub tip: String,
    pub head: String,
    private: Stamp,
    real: Stamp,
    pub protected: Vec<PathBuf>,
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
    /// protected path, are left in the private reflog. Gives warnings about work that is not on the run's branch.
    pub fn synchronise(&self) -> Result<Vec<String>, String> {
        self.agree(None)
    }

    /// From then on, these paths are the protected ones.
    fn agree(&self, protected: Option<&[PathBuf]>) -> Result<Vec<String>, String> {
        let Ok(lock) = File::open(&self.folder) else { return Ok(Vec::new()) };
        lock.lock().map_err(cannot("lock", &self.folder))?;
        let _unlock = OnDrop(|| _ = lock.unlock());
        let record = self.folder.join("agreement.json");
        let kept = fs::read(&record).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let mut agreed: Agreement =
            kept.map_or_else(|| self.create().map(|()| Agreement::default()), Ok)?;
        let mut private = stamp(&self.private());
        let has_own_news = private != agreed.private && !agreed.head.is_empty();
        let has_real_news = self.real_stamp() != agreed.real;
        if !has_own_news
            && !has_real_news
            && protected.is_none_or(|paths| paths == agreed.protected)
        {
            return Ok(Vec::new());
        }
        let published =
            if has_own_news { self.publish(&mut agreed, has_real_news) } else { Ok(Vec::new()) };
        if has_real_news || published.is_err() {
            self.refresh(&mut agreed, published.is_err())?;
            private = stamp(&self.private());
        }
        (agreed.private, agreed.real) = (private, self.real_stamp());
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

    pub(super) fn private(&self) -> PathBuf {
        self.folder.join("private")
    }

    pub(super) fn mount(&self, walls: &mut Walls, is_writable: bool) {
        let mount = if is_writable { Mount::Write } else { Mount::Read };
        walls.mount(&self.real.own, mount(self.private()));
        walls.mount(self.real.own.join("config"), Mount::Read(self.private().join("config")));
        let objects = self.real.common.join("objects");
        let borrowed = fs::read_to_string(objects.join("info/alternates")).unwrap_or_default();
        borrowed.lines().for_each(|folder| walls.show(&files::normalise(&objects.join(folder))));
        walls.show(&objects);
    }

    fn real_stamp(&self) -> Stamp {
        let refs = ["FETCH_HEAD", "packed-refs"].map(|name| self.real.common.join(name));
        [&self.real.own].into_iter().chain(&refs).flat_map(|path| stamp(path)).collect()
    }

    fn create(&self) -> Result<(), String> {
        let private = self.private();
        let mut settings =
            "[core]\nrepositoryformatversion = 1\n[gc]\nauto = 0\n[maintenance]\nauto = false\n\
            [user]\nname = Troth\nemail = troth@localhost\n"
                .to_owned();
        settings += &format!(
            "[core]\nexcludesFile = {}\n",
            quoted(&self.real.own.join("ignore").to_string_lossy())
        );
        // With hooks as they are, and it fails where nothing is set.
        let plain = Git::new(&self.worktree, []);
        let usual = |_| std::env::home_dir().unwrap_or_default().join(".config/git/ignore");
        let ignore =
            plain.run(&["config", "--path", "core.excludesFile"]).map_or_else(usual, PathBuf::from);
        let ignored = fs::read(ignore).unwrap_or_default();
        for entry in plain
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
            fs::write(private.join("ignore"), &ignored)?;
            fs::write(private.join("config"), &settings)
        };
        make().map_err(cannot("create", &private))
    }
}

fn stamp(folder: &Path) -> Stamp {
    let found = [folder.to_owned()]
        .into_iter()
        .chain(["FETCH_HEAD", "HEAD", "index", "logs/HEAD"].map(|name| folder.join(name)));
    found
        .flat_map(|path| path.symlink_metadata())
        .map(|file| (file.ino(), file.ctime(), file.ctime_nsec()))
        .collect()
}

fn quoted(value: &str) -> String {
    format!("\"{}\"", value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}
