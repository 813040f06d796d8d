//! What a sandbox's settings and a run's places come to, as walls.

use std::{
    fs,
    path::{Path, PathBuf},
};

use troth_plan::Sandbox;
use troth_sys::{files, host, process::Starter};

use crate::{
    Layout, Needs, PrivateGit, cannot, git, home,
    installed::Installed,
    placeholder::Placeholder,
    walls::{Access, Mount, OWN_PROGRAM, Walls},
};

pub(crate) struct Builder<'a> {
    pub sandbox: &'a Sandbox,
    pub layout: &'a Layout,
    pub home: &'a Path,
    pub walls: Walls,
    pub placeholders: Vec<Placeholder>,
}

impl Builder<'_> {
    pub(crate) fn build(
        &mut self,
        needs: &mut Needs,
        git: Option<&PrivateGit>,
    ) -> Result<(), String> {
        let (Layout { workdir, project, state, files, .. }, home) = (self.layout, self.home);
        let workspace = self.layout.worktree.as_ref().unwrap_or(workdir);
        if home.starts_with(workspace) {
            return Err(format!(
                "its workspace `{}` holds the whole home; work in a project's own folder",
                workspace.display()
            ));
        }
        let [read, write] =
            [&self.sandbox.read, &self.sandbox.write].map(|listed| self.listed(listed));
        self.walls.mount(home, Mount::Scratch);
        needs.scratch.iter().for_each(|folder| self.walls.mount(folder, Mount::Scratch));
        self.show_programs(
            &needs.programs,
            &[&write[..], &[workspace.clone(), state.clone()]].concat(),
        )?;
        self.walls.hide(project);

        let mount = if needs.is_read_only { Mount::Read } else { Mount::Write };
        self.walls.mount(workspace, mount(workspace.clone()));
        self.walls.open(files);
        self.show_listed(&read, &write, workspace)?;
        self.walls.hide(state);
        needs
            .shared
            .iter()
            .for_each(|(source, place)| self.walls.mount(place, Mount::Write(source.clone())));

        let kept = self.layout.kept.join(&self.sandbox.name);
        fs::create_dir_all(&kept).map_err(cannot("create", &kept))?;
        home::furnish(&mut self.walls, home, &kept.join("caches"), &mut needs.preparation)?;
        let protected: Vec<_> =
            self.sandbox.protect.iter().map(|path| files::normalise(&workdir.join(path))).collect();
        let checkout =
            self.layout.worktree.as_deref().or_else(|| git::checkout_around(workdir, home));
        match (git, checkout) {
            (Some(git), _) => git.show(&mut self.walls, !needs.is_read_only, &protected)?,
            (None, Some(checkout)) => {
                git::show_checkout(&mut self.walls, checkout, &kept.join("git-config"))?
            }
            (None, None) => {}
        }
        // Git run here later would obey a repository that was nearer than the real one.
        let mut on_the_way = workdir
            .ancestors()
            .take_while(|folder| checkout.is_some_and(|checkout| *folder != checkout));
        on_the_way.try_for_each(|folder| self.protect(&folder.join(".git"), false))?;
        protected.iter().try_for_each(|path| self.protect(path, false))?;
        self.layout.definition.iter().try_for_each(|path| self.protect(path, true))
    }

    fn listed(&self, paths: &[String]) -> Vec<PathBuf> {
        let whole = |path: &Path| {
            path.strip_prefix("~")
                .map_or_else(|_| self.layout.project.join(path), |rest| self.home.join(rest))
        };
        paths.iter().map(|path| files::normalise(&whole(path.as_ref()))).collect()
    }

    fn show_programs(&mut self, programs: &[PathBuf], writable: &[PathBuf]) -> Result<(), String> {
        let project = Some(&self.layout.project).filter(|project| !self.home.starts_with(project));
        let untrusted: Vec<_> = writable.iter().chain(project).cloned().collect();
        let mut installed =
            Installed { walls: &mut self.walls, home: self.home, untrusted: &untrusted };
        installed.show_all();
        programs.iter().for_each(|program| installed.show_program(program));
        let troth = host::own_program()
            .map_err(|cause| format!("Troth's own program is gone ({cause}); start Troth again"))?;
        self.walls.mount(OWN_PROGRAM, Mount::Read(troth));
        self.walls.mount(Starter::PROGRAM, Mount::Link(OWN_PROGRAM.into()));
        Ok(())
    }

    /// What lies in a writable folder may be a planted link, so it is never shown by its own name.
    fn show_listed(
        &mut self,
        read: &[PathBuf],
        write: &[PathBuf],
        workspace: &Path,
    ) -> Result<(), String> {
        let mut all: Vec<_> = read
            .iter()
            .map(|path| (path, false))
            .chain(write.iter().map(|path| (path, true)))
            .collect();
        all.sort();
        for (path, is_writable) in all {
            if self.walls.access(path) == Access::Write || path.starts_with(workspace) {
                (!is_writable).then(|| self.walls.protect(path));
                continue;
            }
            if is_writable && !path.exists() {
                fs::create_dir_all(path).map_err(cannot("create", path))?;
            }
            let real = path.canonicalize().map_err(|cause| {
                format!("cannot use `{}`, which it lists: {cause}", path.display())
            })?;
            if real.parent().is_none() || real.starts_with(&self.layout.state) {
                return Err(format!(
                    "`{}` cannot be listed, as it is the root or Troth's own state",
                    path.display()
                ));
            }
            if real != *path && self.walls.access(path) != Access::Read {
                self.walls.mount(path, Mount::Link(real.clone()));
            }
            self.walls.mount(
                &real,
                if is_writable { Mount::Write(real.clone()) } else { Mount::Read(real.clone()) },
            );
        }
        Ok(())
    }

    /// The folders on the way to an absent path are made, and stay writable.
    fn protect(&mut self, path: &Path, is_file: bool) -> Result<(), String> {
        let way: Vec<_> = path.ancestors().collect();
        for each in way.into_iter().rev() {
            let folder = each.parent().and_then(|folder| folder.canonicalize().ok());
            if folder.is_none_or(|folder| self.walls.access(&folder) != Access::Write) {
                continue;
            }
            if each.is_symlink() {
                let [link, path] = [each, path].map(Path::display);
                return Err(format!(
                    "`{path}` cannot be protected, since the link `{link}` could be replaced; name its target instead"
                ));
            }
            // The innermost has to go first.
            let held = Placeholder::hold(each, is_file && each == path)
                .map_err(cannot("protect", path))?;
            self.placeholders.splice(..0, held);
        }
        self.walls.protect(path);
        Ok(())
    }
}
