//! `workspace`, and `troth changes`, `merge` and `clean`.

use crate::support::*;

fn working(workspace: &str, script: &str) -> Project {
    let top = format!(
        "inputs: {{ title: {{ type: string, default: a }} }}\noutputs: [title]\nworkspace: {workspace}"
    );
    let project = Project::with_flow(&one_activity(
        &top,
        &format!("steps: [{{ id: s, run: {} }}]", json!(["sh", "-c", script])),
    ));
    project.write("text", "one\n\n\n\n\ntwo\n");
    project.git(&["init", "--quiet", "--initial-branch", "main"]);
    project.commit("first");
    project
}

/// All that a worktree could leave.
fn traces(project: &Project) -> (String, usize) {
    (
        project.git(&["for-each-ref", "--format=%(refname)"]),
        project.git(&["worktree", "list"]).lines().count(),
    )
}

#[test]
fn a_worktree_has_its_fetched_base_its_submodules_its_copies_and_its_set_up() {
    let library = Project::new().file("version", "pinned\n");
    library.commit("first");
    let upstream = working(
        "{ base: origin/main, branch: 'fix/${{ title }}', copy: [.env], setup: [[sh, -c, 'cat .env vendor/version > prepared']] }",
        "cat text >> prepared",
    );
    upstream.git(&[
        "-c",
        "protocol.file.allow=always",
        "submodule",
        "add",
        library.root.to_str().unwrap(),
        "vendor",
    ]);
    upstream.commit("a submodule");
    let project = Project::new();
    project.git(&[
        "-c",
        "protocol.file.allow=always",
        "clone",
        "--recurse-submodules",
        upstream.root.to_str().unwrap(),
        ".",
    ]);
    project.write(".env", "key\n");
    upstream.write("text", "newer\n");
    upstream.commit("later");

    let (first, second) = (project.run(0), project.run(0));
    assert_eq!(
        [&first["branch"], &second["branch"]],
        [&json!("fix/a"), &json!(format!("fix/a-{}", id(&second)))]
    );
    assert_eq!(each(&first["changes"]["files"], "path"), ["prepared"]);
    project.troth(&["changes", id(&first)]).says("+key\n+pinned\n+newer");

    std::fs::write(format!("{}/vendor/version", text(&second["worktree"])), "edited").unwrap();
    project.troth(&["merge", "last"]).exits(1).says("the submodule `vendor`");
    project.troth(&["merge", id(&first)]).exits(0);
    let cleaned = project.json(0, &["clean"]);
    assert_eq!(
        [each(&cleaned["removed"], "run"), each(&cleaned["kept"], "run")],
        [[id(&first)], [id(&second)]]
    );
}

#[test]
fn a_worktree_that_cannot_be_made_leaves_nothing() {
    for (workspace, title, cause) in [
        ("{ branch: '${{ title }}' }", "a$(touch x)", "holds more than letters"),
        ("{ branch: '${{ title }}' }", "--force", "cannot name a branch"),
        ("{ branch: '${{ title }}' }", "a..b", "cannot name a branch"),
        ("{ branch: '${{ title }}' }", "refs/heads/main", "something else"),
        ("{ branch: '${{ title }}' }", "main/below", "cannot make a worktree"),
        ("{ base: '${{ title }}' }", "--all", "names no commit"),
        ("{ copy: [absent] }", "a", "cannot copy"),
        ("{ branch: b, setup: [[sh, -c, 'touch x; echo no npm >&2; false']] }", "a", "no npm"),
    ] {
        let project = working(workspace, "true");
        let before = traces(&project);
        project.troth(&["run", FLOW, "-i", &format!("title={title}")]).exits(2).says(cause);
        assert_eq!(
            (traces(&project), project.home.join("runs").read_dir().map_or(0, Iterator::count)),
            (before, 0),
            "{title}"
        );
    }
    let project = working("{ copy: [absent] }", "true");
    let site = project.site(&[]);
    let failed = site.once(&site.api(201, "POST /runs", json!({ "workflow": "flow" })), "failed");
    assert_has(failed["error"].clone(), "cannot copy");
}

#[test]
fn merge_takes_committed_and_loose_work_or_changes_nothing() {
    let project =
        working("worktree", "sed -i s/one/uno/ text; git commit -qam uno; echo loose > new");
    let run = project.run(0);
    let state = || {
        (
            project.git(&["rev-parse", "HEAD"]),
            project.git(&["status", "--short"]),
            project.read("text"),
        )
    };
    let refused = |cause| {
        let before = state();
        project.troth(&["merge", "last"]).exits(1).says(cause);
        assert_eq!(state(), before);
    };
    project.write("text", "eins\n\n\n\n\ntwo\n");
    refused("would be overwritten");
    project.commit("eins");
    refused("it conflicts with `main` in `text`");
    assert_eq!(project.json(0, &["clean"])["removed"], json!([]));

    project.write("text", "one\n\n\n\n\ndos\n");
    project.commit("dos");
    project.write("mine", "not committed");
    assert_eq!(project.json(0, &["merge", id(&run)])["unchanged"], false);
    assert_eq!(
        [project.read("text"), project.read("new"), project.git(&["status", "--short"])],
        ["uno\n\n\n\n\ndos\n", "loose\n", "?? mine"]
    );
    assert_eq!(project.json(0, &["merge", "last"])["unchanged"], true);

    project.write("new", "moved on");
    project.commit("later");
    for flags in [&["--dry-run"][..], &["--older-than", "1d"]] {
        project.troth(&[&["clean"], flags].concat()).exits(0);
        assert_eq!(traces(&project).1, 2);
    }
    project.troth(&["clean"]).exits(0);
    assert_eq!(traces(&project), ("refs/heads/main".to_owned(), 1));
    project.troth(&["show", "last"]).says("It changed 2 files").says("That is merged.");
    project.troth(&["changes", "last"]).exits(0).says("Its work is merged");
}

#[test]
fn a_failed_run_s_work_is_merged_or_removed_only_when_that_is_asked() {
    let project = working("worktree", "echo $$ >> text; false");
    let first = project.run(1);
    project.troth(&["merge", "last"]).exits(1).says("--force");
    let second = project.json(1, &["retry", "last"]);
    let shown = project.troth(&["show", id(&first)]).says(&format!("Retried as  {}", id(&second)));
    assert!(
        !shown.stdout.contains("troth retry") && !shown.stdout.contains("troth merge"),
        "{shown:?}"
    );
    project.troth(&["merge", id(&first), "--force"]).exits(1).says("its retry");
    project.troth(&["clean"]).says("its work is not merged").says("removed the spare branch");
    assert_eq!(traces(&project).1, 2);
    project.troth(&["clean", "--unmerged"]).exits(0);
    assert_eq!(traces(&project), ("refs/heads/main".to_owned(), 1));
}

#[test]
fn a_copy_is_work_once_it_is_edited() {
    let project = working("{ copy: [config] }", "echo fixed > config/app; echo new > config/new");
    project.write("config/app", "old");
    project.commit("settings");
    project.write("config/local", "mine");
    assert_eq!(each(&project.run(0)["changes"]["files"], "path"), ["config/app", "config/new"]);
}

#[test]
fn a_repository_that_a_run_made_is_neither_merged_nor_cleaned_away() {
    for more in [
        "true",
        "git add .; git commit -qm w",
        "git add .; git commit -qm w; cd ..; git add lib; git commit -qm l",
    ] {
        let project =
            working("worktree", &format!("git init -q lib; cd lib; echo work > w; {more}"));
        assert_eq!(project.run(0)["changes"]["edited_submodules"], json!(["lib"]));
        project.troth(&["merge", "last"]).exits(1).says("`lib`");
        assert_eq!(project.json(0, &["clean"])["removed"], json!([]));
    }
}

#[test]
fn a_worktree_whose_maker_was_killed_is_cleaned_away() {
    let project =
        working("{ branch: b, setup: [[sh, -c, 'touch $TROTH_HOME/begun; sleep 100']] }", "true");
    let before = traces(&project);
    let run = Running(project.program(TROTH).args(["run", FLOW]).spawn().ok());
    eventually("its set-up begins", || project.home.join("begun").exists());
    project.troth(&["clean"]).exits(0);
    assert_ne!(traces(&project), before);
    drop(run);
    project.troth(&["clean"]).exits(0);
    assert_eq!(traces(&project), before);
}

#[test]
fn a_check_may_leave_a_server_behind_and_a_retry_has_new_attempts() {
    let project = Project::new()
        .file("troth.yaml", "agents: { default: { command: [sh, -c, 'echo >> n'] } }");
    project.commit("first");
    let check = "sleep 1000 & test $(wc -l < n) -ge 3";
    project
        .troth(&["do", "Count.", "--sandbox", "none", "--attempts", "2", "--check", check])
        .exits(1)
        .says("after attempt 2");
    assert_eq!(project.json(0, &["retry", "last"])["variables"]["attempts"], 1);
}

#[test]
fn a_recorded_run_gets_its_worktree_although_git_remembers_a_part_of_one() {
    let project = Project::with_flow(&one_activity(
        "workspace: worktree",
        "steps: [{ id: s, run: ['true'] }]",
    ));
    project.commit("first");
    let run = project.json(3, &["run", FLOW, "--detach"]);
    let path = project.home.join(format!("runs/{}/worktree", id(&run)));
    project.git(&[
        "worktree",
        "add",
        "--quiet",
        "-b",
        &format!("troth/{}", id(&run)),
        path.to_str().unwrap(),
    ]);
    std::fs::remove_dir_all(path).unwrap();
    project.json(0, &["resume", id(&run)]);
}

#[test]
fn a_commit_that_left_the_sandbox_just_before_a_kill_is_no_conflict() {
    if !has_bubblewrap() {
        return;
    }
    let project = Project::with_flow(&one_activity(
        "workspace: worktree\nsandbox: workspace",
        "steps:
  - { id: look, run: ['true'] }
  - { id: q, ask: Go?, options: [go] }
  - { id: edit, run: [sh, -c, 'echo x > new; git add new; git commit -qm new'] }",
    ));
    project.commit("first");
    let run = project.run(3);
    let record = project.home.join(format!("runs/{}/git/agreement.json", id(&run)));
    let before = std::fs::read(&record).unwrap();
    project.json(0, &["answer", question(&run), "go"]);
    std::fs::write(&record, before).unwrap();
    project.json(0, &["merge", "last"]);
    assert_eq!(project.read("new"), "x\n");
}
