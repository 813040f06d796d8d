//! From the real repository to the private one, by renames, which follow no link.

use std::{collections::BTreeMap, fs, io};

use troth_sys::{files, git};

use super::private::{Agreement, PrivateGit};
use crate::cannot;

/// With one of these, the private index holds conflicts that the real one knows nothing of.
const UNFINISHED: [&str; 5] =
    ["CHERRY_PICK_HEAD", "MERGE_HEAD", "REVERT_HEAD", "rebase-apply", "rebase-merge"];

impl PrivateGit {
    /// The private `HEAD` stays where it is, unless the real one has moved or this is a reset.
    pub(super) fn refresh(&self, agreed: &mut Agreement, is_reset: bool) -> Result<(), String> {
        let format = "--format=%(objectname) %(refname) %(HEAD)";
        let listed =
            self.git.run(&["for-each-ref", format, "refs/heads", "refs/remotes", "refs/tags"])?;
        let current = listed.lines().find(|line| line.ends_with('*')).and_then(entry);
        let before = (agreed.branch.clone(), agreed.tip.clone(), agreed.head.clone());
        match current {
            Some((branch, commit)) => {
                (agreed.branch, agreed.head) = (branch.to_owned(), commit.to_owned())
            }
            None => agreed.head = self.git.run(&["rev-parse", "--verify", "HEAD"])?,
        }
        let real: BTreeMap<_, _> = listed.lines().filter_map(entry).collect();
        agreed.tip = real.get(agreed.branch.as_str()).copied().unwrap_or_default().to_owned();
        let has_moved =
            is_reset || before != (agreed.branch.clone(), agreed.tip.clone(), agreed.head.clone());

        let (private, spare) = (self.private(), self.folder.join("spare"));
        if has_moved || !UNFINISHED.iter().any(|name| private.join(name).symlink_metadata().is_ok())
        {
            git::copy_index(&self.real.own.join("index"), &spare)?;
            fs::rename(&spare, private.join("index")).map_err(cannot("write in", &private))?;
        }
        let head =
            current.map_or_else(|| agreed.head.clone(), |(branch, _)| format!("ref: {branch}"));
        self.replace_refs(&real, has_moved.then_some((&head, &agreed.branch)))
            .map_err(cannot("write in", &private))
    }

    fn replace_refs(
        &self,
        real: &BTreeMap<&str, &str>,
        moved: Option<(&str, &str)>,
    ) -> io::Result<()> {
        let (private, spare) = (self.private(), self.folder.join("spare"));
        let put = |name, text: &str| {
            fs::write(&spare, text).and_then(|()| fs::rename(&spare, private.join(name)))
        };
        let lines = |refs: &BTreeMap<&str, &str>| {
            String::from_iter(refs.iter().map(|(name, commit)| format!("{commit} {name}\n")))
        };
        // `git gc` packs the sandbox's own branches there too.
        let packed = files::open_beneath(&private, "packed-refs".as_ref())
            .and_then(io::read_to_string)
            .unwrap_or_default();
        let own = packed.lines().filter_map(entry).filter(|(name, _)| name.starts_with("refs/"));
        put("packed-refs", &lines(&own.chain(real.clone()).collect()))?;
        fs::write(self.given(), lines(real))?;
        fs::read_to_string(self.real.common.join("shallow"))
            .map_or(Ok(()), |text| put("shallow", &text))?;
        let Some((head, branch)) = moved else { return Ok(()) };
        // A loose ref would outweigh the packed one.
        if let Some((folder, name)) = branch.rsplit_once('/')
            && let Ok(folder) = files::open_beneath(&private, folder.as_ref())
        {
            _ = fs::remove_file(files::path_of(&folder).join(name));
        }
        put("HEAD", &format!("{head}\n"))
    }

    /// Lists the refs that came from outside.
    pub(super) fn given(&self) -> std::path::PathBuf {
        self.folder.join("given")
    }
}

/// A ref's name and commit.
pub(super) fn entry(line: &str) -> Option<(&str, &str)> {
    let mut words = line.split(' ');
    words.next().zip(words.next()).map(|(commit, name)| (name, commit))
}
