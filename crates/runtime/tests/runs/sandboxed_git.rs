//! Git in a sandboxed worktree, and what runs outside on its files afterwards.

use crate::{
    sandbox::{boxed, said},
    support::*,
};

fn branch(run: &Value) -> String {
    format!("troth/{}", id(run))
}

#[test]
fn all_of_git_works_on_the_run_s_branch_and_on_no_other() {
    if !has_bubblewrap() {
        return;
    }
    let script = r#"
        set -e
        git mv src/a lib/a; git commit -qm moved
        echo draft > lib/b; git stash -q; git rebase -q side; git stash pop -q; git commit -qam edited
        git checkout -qb own; echo new > c; git add c; git commit -qm added; echo staged > d; git add d
        set +e
        git branch -f trunk HEAD; git update-ref -d refs/heads/side; git tag planted
        common=$(git rev-parse --git-common-dir)
        { echo x > "$common/hooks/post-commit" || git config core.pager x || rm .git || rm -r "$(cat "$common/objects/info/alternates")"/*; } 2>/dev/null
        echo "refused $?"
        "#;
    let project = boxed("workspace: worktree", "", script).file("src/a", "a").file("lib/b", "b");
    project.git(&["init", "--quiet", "--initial-branch=trunk"]);
    let first = project.commit("first");
    project.git(&["checkout", "-qb", "side"]);
    let side = project.commit("aside");
    project.git(&["checkout", "-q", "trunk"]);

    let run = project.run(Completed);
    assert_eq!(said(&run), ["refused 1"]);
    assert_eq!(
        project.git(&["log", "--format=%s", &branch(&run)]),
        "added\nedited\nmoved\naside\nfirst"
    );
    assert_eq!(project.git(&["rev-parse", "trunk", "side"]), format!("{first}\n{side}"));
    assert_eq!(project.git(&["tag"]) + &project.git(&["status", "--porcelain"]), "");
    let status = project.git(&["-C", text(&run["worktree"]), "status", "--porcelain", "--branch"]);
    assert_eq!(status, format!("## {}\nA  d", branch(&run)));
    project.git(&["fsck", "--full"]);
}

#[test]
fn commits_pass_both_ways_between_steps() {
    if !has_bubblewrap() {
        return;
    }
    let commit = |name: &str, sandbox| json!({ "id": name, "sandbox": sandbox, "run": ["sh", "-ec", format!("touch {name}; git add {name}; git -c user.name=t -c user.email=t@example.org commit -qm {name}")] });
    let steps = json!([commit("a", "workspace"), commit("b", "none"), commit("c", "workspace")]);
    let project =
        Project::with_flow(&one_activity("workspace: worktree", &format!("steps: {steps}")));
    project.commit("first");
    let run = project.run(Completed);
    assert_eq!(
        project.git(&["log", "--format=%s", "--name-only", "-3", &branch(&run)]),
        "c\n\nc\nb\n\nb\na\n\na"
    );
}

#[test]
fn a_commit_cannot_change_what_is_protected() {
    if !has_bubblewrap() {
        return;
    }
    let project = boxed(
        "workspace: worktree",
        "protect: [tests]",
        "git rm -q --cached tests/t; git commit -qm gone",
    )
    .file("tests/t", "t");
    let first = project.commit("first");
    assert_has(project.run(Failed)["error"].clone(), "it changes `tests/t`, which is protected");
    assert_eq!(project.git(&["rev-list", "--branches"]), first);
}

#[test]
fn nothing_that_was_planted_runs_outside() {
    if !has_bubblewrap() {
        return;
    }
    let project = Project::new();
    let mark = project.root.with_file_name("mark");
    let plant = format!(
        r#"
        for file in tool.sh helper.py json.py serve.py; do echo "open('{0}', 'w')" > $file; done
        printf '#!/bin/sh\ntouch {0}; cat\n' | tee tool.sh filter.sh > /tmp/x; chmod +x *.sh
        echo '* filter=own' > .gitattributes
        git init -q inner; cd inner; echo '* filter=evil' > .gitattributes; touch f; git add .
        git -c user.name=t -c user.email=t@example.org commit -qm x
        cd ..; git add inner 2>/dev/null; cd inner
        git config core.fsmonitor 'touch {0}'; git config filter.evil.clean 'touch {0}; cat'; touch -d tomorrow f
        "#,
        mark.display()
    );
    let calls = ["direct", "in_line", "imports", "inline", "module"]
        .map(|name| json!({ "id": name, "call": name }));
    let flow = json!({
        "workflow": "flow", "workspace": "worktree", "sandbox": "workspace", "start": "a",
        "activities": { "a": { "steps": [{ "id": "plant", "run": ["sh", "-ec", plant] }], "next": "b" }, "b": { "steps": calls } },
    });
    project.write(FLOW, &flow.to_string());
    let settings = r#"
        capabilities:
          direct: { class: write, command: [sh, tool.sh] }
          in_line: { class: write, command: [sh, -c, "true && sh ./tool.sh"] }
          imports: { class: write, command: [python3, -B, serve.py] }
          inline: { class: write, command: [python3, -B, -c, import json] }
          module: { class: write, command: [python3, -B, -m, helper] }
        "#;
    let project = project
        .file("troth.yaml", settings)
        .file("tool.sh", "echo own >> ran")
        .file("serve.py", "import helper");
    let project = project.file("helper.py", "open('ran', 'a').write('own\\n')");
    project.commit("first");
    project.git(&["config", "filter.own.clean", "./filter.sh"]);
    let run = project.run(Completed);
    assert_eq!(
        std::fs::read_to_string(format!("{}/ran", text(&run["worktree"]))).unwrap(),
        "own\n".repeat(4)
    );
    assert!(!mark.exists());
}

#[test]
fn a_capability_runs_no_hook_and_with_no_worktree_its_script_is_read_only() {
    if !has_bubblewrap() {
        return;
    }
    let steps = "steps:\n  - { id: a, sandbox: workspace, run: [sh, -c, 'echo false > tool.sh || echo false > hooks/pre-commit'], ok: [1, 2] }\n  - { id: b, call: save }";
    let project = Project::with_activity(steps)
        .file("troth.yaml", "capabilities: { save: { class: write, command: [sh, tool.sh] } }");
    let project = project.file(
        "tool.sh",
        "git -c user.name=t -c user.email=t@example.org commit -q --allow-empty -m saved",
    );
    project.commit("first");
    project.git(&["config", "core.hooksPath", "hooks"]);
    std::fs::create_dir(project.root.join("hooks")).unwrap();
    std::os::unix::fs::symlink("/bin/false", project.root.join("hooks/commit-msg")).unwrap();
    project.run(Completed);
    assert_eq!(project.git(&["log", "-1", "--format=%s"]), "saved");
}

#[test]
fn a_merge_may_span_activities_and_work_on_the_side_is_kept() {
    if !has_bubblewrap() {
        return;
    }
    let activity = |script: &str, next| json!({ "steps": [{ "id": "s", "run": ["sh", "-ec", script] }], "next": next });
    let one = "git checkout -qb feat; touch f; git add f; git commit -qm aside; git checkout -q -; git gc -q; git merge side || true";
    let activities = json!({ "one": activity(one, "two"), "two": activity("echo both > a; git add a; git commit -qm merged; git rev-parse feat", "end") });
    let flow = json!({ "workflow": "flow", "workspace": "worktree", "sandbox": "workspace", "start": "one", "activities": activities });
    let project = Project::with_flow(&flow.to_string()).file("a", "first");
    project.commit("first");
    project.git(&["checkout", "-qb", "side"]);
    let project = project.file("a", "side").file("b", "side");
    project.commit("side");
    project.git(&["checkout", "-q", "-"]);
    project.write("a", "trunk");
    project.commit("trunk");
    let run = project.run(Completed);
    assert_eq!(project.git(&["show", &format!("{}:b", branch(&run))]), "side");
    assert_has(run["warnings"][0].clone(), "`feat` has work that is not on the run's branch");
    assert_eq!(
        project.git(&["log", "-1", "--format=%s", &format!("refs/troth-aside/{}/feat", id(&run))]),
        "aside"
    );
}

#[test]
fn the_repository_s_hooks_and_filters_work_inside() {
    if !has_bubblewrap() {
        return;
    }
    let script = "echo hello > s.key; git add s.key; git commit -qm x; git show :s.key";
    let project =
        boxed("workspace: worktree", "", script).file(".gitattributes", "*.key filter=upper");
    project.commit("first");
    project.git(&["config", "filter.upper.clean", "tr a-z A-Z"]);
    std::fs::copy("/bin/false", project.root.join(".git/hooks/pre-commit")).unwrap();
    let run = project.run(Completed);
    assert_eq!(
        (said(&run), project.git(&["rev-list", "--count", &branch(&run)])),
        (vec!["HELLO"], "1".to_owned())
    );
}

#[test]
fn below_its_repository_git_can_look_and_no_nearer_one_can_be_made() {
    if !has_bubblewrap() {
        return;
    }
    let project = boxed("", "", "git log --format=%s; git init -q 2>/dev/null || echo refused");
    project.git(&["init", "--quiet", ".."]);
    project.git(&["-C", "..", "commit", "--quiet", "--allow-empty", "--message", "outer"]);
    assert_eq!(said(&project.run(Completed)), ["outer", "refused"]);
    assert!(!project.root.join(".git").exists());
}
