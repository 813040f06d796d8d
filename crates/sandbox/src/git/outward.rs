//! From the private repository to the real one, as a fetch from a stranger would go.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use troth_sys::{
    OnDrop,
    git::{self, Git},
    process::{Program, find_program, output_within},
};

use super::{
    inward::entry,
    private::{Agreement, PrivateGit},
};
use crate::{
    Bubblewrap, cannot,
    installed::{self, Installed},
    walls::Mount,
};

/// Prints `HEAD`, the commit that the branch `$0` should have, and the index as a tree. Work on another branch counts
/// as that one's where it only adds to it. Then come the sandbox's other branches and its stash, if they hold more.
const EXPORT: &str = r#"
head=$(git rev-parse --verify 'HEAD^{commit}')
tip=$(git rev-parse --quiet --verify "$0^{commit}") || tip=$head
if git symbolic-ref --quiet HEAD >/dev/null && git merge-base --is-ancestor "$tip" "$head"; then tip=$head; fi
tree=$(cp "$GIT_DIR/index" /tmp/index && GIT_INDEX_FILE=/tmp/index git write-tree) || tree=$(git rev-parse 'HEAD^{tree}')
git for-each-ref --format='%(objectname) %(refname)' --no-merged="$tip" refs/heads refs/stash | grep -vxFf /given | head -20 > /tmp/aside
{ printf '%s\n' "$head" "$tip" "$tree" "^$1"; cut -d' ' -f1 /tmp/aside; } | git pack-objects --revs --local --quiet --stdout > /out/pack
echo "$head $tip $tree"
cat /tmp/aside
"#;

/// A pipe in place of one of git's files would block it for good.
const PATIENCE: Duration = Duration::from_secs(120);

impl PrivateGit {
    /// Gives warnings. The real index is left alone if it `has_real_news` and nothing was committed.
    pub(super) fn publish(
        &self,
        agreed: &mut Agreement,
        has_real_news: bool,
    ) -> Result<Vec<String>, String> {
        let out = self.folder.join("out");
        fs::create_dir_all(&out).map_err(cannot("create", &out))?;
        let _removed = OnDrop(|| _ = fs::remove_dir_all(&out));
        let said = output_within(&self.export(agreed, &out)?, PATIENCE)?;
        let is_id = |id: &&str| id.bytes().all(|byte| byte.is_ascii_hexdigit());
        let ids: Vec<_> =
            said.lines().take(1).flat_map(|line| line.split(' ')).filter(is_id).collect();
        let [head, tip, tree] = ids[..] else { return Err(format!("git said `{said}`")) };
        self.git.feed(&out.join("pack"), &["unpack-objects", "-q", "--strict"])?;

        let has_branch = !agreed.branch.is_empty();
        let has_committed = head != agreed.head || (has_branch && tip != agreed.tip);
        if has_committed {
            [head, tip]
                .into_iter()
                .try_for_each(|new| self.check_protected(&agreed.head, new, &agreed.protected))?;
            // A Troth that was killed may have carried it across, and not noted that.
            let is_there = || {
                self.git
                    .run(&["rev-parse", "--verify", &agreed.branch])
                    .is_ok_and(|real| real == tip)
            };
            if has_branch && !is_there() {
                self.git.run(&[
                    "update-ref",
                    "-m",
                    "Commits from a sandbox",
                    &agreed.branch,
                    tip,
                    &agreed.tip,
                ])?;
            }
            match head == tip && has_branch {
                true => self.git.run(&["symbolic-ref", "HEAD", &agreed.branch])?,
                false => self.git.run(&["update-ref", "--no-deref", "HEAD", head])?,
            };
            (agreed.head, agreed.tip) = (head.to_owned(), tip.to_owned());
        }
        if has_committed || !has_real_news {
            let staged =
                self.check_protected(head, tree, &agreed.protected).map_or(head, |()| tree);
            // Even writing an index may put files through their filters.
            self.git.clone().without_filters()?.run(&["read-tree", "--reset", "-i", staged])?;
        }
        let branch = agreed.branch.trim_start_matches("refs/heads/");
        let detached = (head != tip).then(|| {
            format!("the worktree was left at {head}, which is not on its branch `{branch}`")
        });
        let aside = said.lines().skip(1).filter_map(entry).filter(|(_, commit)| is_id(commit));
        detached
            .map(Ok)
            .into_iter()
            .chain(aside.map(|(name, commit)| self.keep_aside(name, commit)))
            .collect()
    }

    fn keep_aside(&self, name: &str, commit: &str) -> Result<String, String> {
        let run = self.folder.parent().and_then(Path::file_name).unwrap_or_default().display();
        let name = name.trim_start_matches("refs/").trim_start_matches("heads/");
        let kept = format!("refs/troth-aside/{run}/{}", name.replace('/', "-"));
        self.git.run(&["update-ref", &kept, commit])?;
        Ok(format!(
            "the sandbox's `{name}` has work that is not on the run's branch; it is kept as {kept}"
        ))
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
        walls.mount("/given", Mount::Read(self.given()));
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
