//! Makes a worktree whole, or leaves nothing of it.

use std::{fs, path::Path, time::Duration};

use troth_gate::effect::last_words;
use troth_journal::{Error, Result, home};
use troth_machine::{Run, Worktree};
use troth_sandbox::PrivateGit;
use troth_sys::{
    Bounds, Stop,
    git::REPOSITORY_VARIABLES,
    process::{Program, output_under},
};

use crate::{
    branch, branch_record, commit_of, copies, exclusively, git, git_for, secrets, submodules,
    synchronise, unfinished,
};

const SETUP_WITHIN: Duration = Duration::from_mins(30);

/// Made by whoever takes the first step, so that it is on that machine.
pub fn create(run: &Run, interrupt: &Stop) -> Result<()> {
    let Some(worktree) = &run.start.places.worktree else { return Ok(()) };
    let path = Path::new(&worktree.path);
    let is_own = path.starts_with(Path::new(&run.start.places.dir).with_file_name(""));
    let made = if path.exists() && !is_own {
        take_over(run, worktree)
    } else {
        // A crash may have left a part of one, if only git's note of it.
        path.with_file_name("").exists().then(|| discard(run, worktree));
        make(run, worktree, interrupt).inspect_err(|_| _ = discard(run, worktree))
    };
    match made {
        Err(_) if interrupt.is_requested() => Err(Error::Interrupted),
        Err(cause) => {
            _ = fs::remove_dir(path.with_file_name(""));
            let cause = secrets(&run.definition.project).mask(&cause).into_owned();
            Err(Error::Setup(format!(
                "cannot make a worktree of `{}`: {cause}",
                worktree.repository
            )))
        }
        Ok(()) => Ok(()),
    }
}

/// It is the retried run's. A branch that the workflow named, or that one of its steps chose, stays checked out.
fn take_over(run: &Run, worktree: &Worktree) -> Result<(), String> {
    synchronise(&run.start.places)?;
    let Some(branch) = branch(run).filter(|_| worktree.branch.is_none()) else { return Ok(()) };
    let git = git_for(run, &worktree.path)?;
    let is_ours = git.run(&["branch", "--show-current"])?.starts_with("troth/");
    let [verb, flag] = if is_ours { ["checkout", "-B"] } else { ["branch", "--force"] };
    git.run(&[verb, "--quiet", flag, &branch]).map(drop)
}

fn make(run: &Run, worktree: &Worktree, interrupt: &Stop) -> Result<(), String> {
    let (places, Worktree { repository, path, commit, snapshot, .. }) =
        (&run.start.places, worktree);
    // A commit of the user's own is checked out as git always would.
    let outside = if places.above.is_none() {
        git(repository, &run.definition.project)
    } else {
        git_for(run, repository)?
    };
    unfinished::sweep(Path::new(path).ancestors().nth(3).unwrap_or(path.as_ref()));
    let _note = exclusively(&outside, |outside| {
        let name = match &worktree.branch {
            Some(wanted) if commit_of(outside, wanted).is_some() => format!("{wanted}-{}", run.id),
            Some(wanted) => wanted.clone(),
            None => format!("troth/{}", run.id),
        };
        let note = unfinished::Note::leave(worktree, &name)?;
        if worktree.branch.is_some() {
            let record = branch_record(worktree);
            fs::create_dir_all(record.with_file_name(""))
                .and_then(|()| fs::write(&record, &name))
                .map_err(|cause| format!("cannot write `{}`: {cause}", record.display()))?;
        }
        outside
            .run(&[
                "worktree",
                "add",
                "--quiet",
                "--force",
                "--no-track",
                "-B",
                &name,
                path,
                commit,
            ])
            .map(|_| note)
    })?;
    home::create_folder(places.workdir.as_ref()).map_err(|error| error.to_string())?;
    // Where the user's own files are. A sandbox may have written those of the run above.
    let original = places.above.as_ref().map_or(repository, |above| &above.original);
    submodules::check_out(original.as_ref(), path.as_ref(), &run.definition.project)?;
    copies::bring(run, original.as_ref(), path.as_ref(), &git_for(run, path)?)?;
    set_up(run, worktree, interrupt)?;
    if let Some(snapshot) = snapshot {
        let inside = git_for(run, path)?;
        inside.run(&["reset", "--quiet", "--soft", &format!("{snapshot}^")])?;
        inside.run(&["read-tree", "-u", "--reset", snapshot])?;
        inside.run(&["reset", "--quiet"])?;
    }
    submodules::mark_as_made(path.as_ref())
}

/// It runs outside any sandbox, so only on a commit that none can have written.
fn set_up(run: &Run, worktree: &Worktree, interrupt: &Stop) -> Result<(), String> {
    let (places, project) = (&run.start.places, &run.definition.project);
    let is_user_s = |original: &str| {
        git(original, project)
            .run(&["merge-base", "--is-ancestor", &worktree.commit, "HEAD"])
            .is_ok()
    };
    for argv in run.definition.plan.workspace.iter().flat_map(|workspace| &workspace.setup) {
        if places.is_sandboxed
            && places.above.as_ref().is_some_and(|above| !is_user_s(&above.original))
        {
            return Err("`workspace.setup` would run, outside the sandbox, what a run above has committed; make it a step".to_owned());
        }
        let Some((program, arguments)) = argv.split_first() else { continue };
        let mut command = Program::new(program);
        command.args(arguments).current_dir(&places.workdir).env("PWD", &places.workdir);
        command
            .without(secrets(project).variables())
            .without(REPOSITORY_VARIABLES)
            .without(["TROTH_TOKEN"]);
        output_under(&command, &Bounds::new(SETUP_WITHIN, vec![interrupt.clone()])).map_err(
            |said| format!("`{}` of `workspace.setup` failed{}", argv.join(" "), last_words(&said)),
        )?;
    }
    Ok(())
}

/// Removes the worktree and the run's branch, whatever they hold.
pub(crate) fn discard(run: &Run, worktree: &Worktree) -> Result<(), String> {
    let (path, outside) = (Path::new(&worktree.path), git_for(run, &worktree.repository)?);
    PrivateGit::of(path).iter().for_each(PrivateGit::remove);

    exclusively(&outside, |outside| {
        unfinished::throw_away(path);
        _ = outside.run(&["worktree", "remove", "--force", "--force", &worktree.path]);
        let own =
            branch(run).filter(|name| commit_of(outside, &format!("refs/heads/{name}")).is_some());
        own.map_or(Ok(()), |name| outside.run(&["branch", "--quiet", "-D", &name]).map(drop))
    })
    .inspect_err(|_| unfinished::throw_away(path))?;
    [branch_record(worktree), copies::record(path)]
        .iter()
        .for_each(|file| _ = fs::remove_file(file));
    Ok(())
}
