//! Going on from a run that failed.

use std::{fs, path::Path};

use troth_engine::{
    Result,
    audit::Verdict,
    housekeeping,
    retries::{self, Request},
};

use crate::support::*;

fn request(run: &Value, from: Option<&str>, set: &[(&str, &str)]) -> Request {
    let set = set.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect();
    Request { run: id(run).into(), from: from.map(str::to_owned), set }
}

fn drive(project: &Project, request: &Request) -> Result<Value> {
    let runtime = project.runtime();
    let (started, _) = retries::prepare(&runtime, request, &())?;
    Ok(project.report(&runtime.drive(started, &())?.id))
}

#[track_caller]
fn retry(project: &Project, status: Status, request: &Request) -> Value {
    project.expect(status, id(&drive(project, request).unwrap()))
}

#[track_caller]
fn assert_refused(project: &Project, request: &Request, part: &str) {
    let before = project.runs(Default::default()).len();
    assert_has(drive(project, request).unwrap_err().to_string(), part);
    assert_eq!(project.runs(Default::default()).len(), before);
}

fn edit(project: &Project, old: &str, new: &str) {
    assert_has(project.read(FLOW), old);
    project.write(FLOW, &project.read(FLOW).replace(old, new));
}

/// Its last step fails until there is a file `mended`.
fn shipping() -> Project {
    Project::with_flow(
        "
        workflow: flow
        start: plan
        outputs: [size]
        activities:
          plan:
            writes: { size: integer }
            steps: [{ id: think, run: [sh, -c, 'echo think >> effects'], set: { size: 3 } }]
            next: ship
          ship:
            steps:
              - { id: build, run: [sh, -c, 'echo build >> effects'] }
              - { id: push, run: [test, -e, mended] }
        ",
    )
}

#[test]
fn a_retry_goes_on_at_the_failed_step_and_only_once() {
    let project = shipping();
    let first = project.run(Failed);
    let second = retry(&project, Failed, &request(&first, None, &[]));
    assert_refused(&project, &request(&first, None, &[]), id(&second));
    edit(&project, "[test, -e, mended]", "['true']");
    let third = retry(&project, Completed, &request(&second, None, &[("size", "4")]));
    assert_eq!((&third["retry_of"], &third["outputs"]), (&second["run"], &json!({ "size": 4 })));
    assert_eq!(project.read("effects"), "think\nbuild\n");
    project.audit(Verdict::Pass, &third);
    assert_refused(&project, &request(&third, None, &[]), "is completed");
}

#[test]
fn going_back_lists_what_is_repeated_and_reaches_into_earlier_runs() {
    let project = shipping();
    let run = retry(&project, Failed, &request(&project.run(Failed), None, &[]));
    edit(&project, "echo build", "echo rebuild");
    assert_refused(
        &project,
        &request(&run, None, &[]),
        "`ship/build` has been edited or moved since it ran, so the run cannot go on behind it; use `--from ship`",
    );
    assert_refused(&project, &request(&run, Some("shop"), &[]), "no activity `shop`");
    let back = request(&run, Some("ship"), &[]);
    let preview = json!(retries::preview(&project.ledger(), &back).unwrap());
    assert_eq!(each(&preview["repeats"], "step"), ["ship/build", "ship/push", "ship/push"]);
    project.write("mended", "");
    project.audit(Verdict::Pass, &retry(&project, Completed, &back));
    assert_eq!(project.read("effects"), "think\nbuild\nrebuild\n");
}

#[test]
fn what_is_inherited_must_satisfy_the_edited_workflow() {
    let project = shipping();
    let run = project.run(Failed);
    edit(&project, "{ size: integer }", "{ size: integer, name: string }");
    edit(&project, "{ size: 3 }", "{ size: 3, name: x }");
    edit(&project, "  ship:\n", "  ship:\n    reads: [name]\n");
    edit(&project, "[test, -e, mended]", "[echo, '${{ name }}']");
    assert_refused(&project, &request(&run, None, &[]), "`--set name=…`");
    assert_refused(&project, &request(&run, None, &[("nmae", "y")]), "no variable `nmae`");
    assert_refused(
        &project,
        &request(&run, None, &[("name", "y"), ("size", "big")]),
        "`--set size=…`",
    );
    project
        .audit(Verdict::Pass, &retry(&project, Completed, &request(&run, None, &[("name", "y")])));
}

#[test]
fn an_effect_in_doubt_is_asked_about() {
    let project = Project::with_activity(
        "steps: [{ id: s, run: [sh, -c, 'echo x >> effects; sleep 600'], timeout: 1s }]",
    );
    let run = retry(&project, Waiting, &request(&project.run(Failed), None, &[]));
    assert_eq!(run["questions"][0]["kind"], "in_doubt");
    let run = retry(&project, Waiting, &request(&project.answer(Failed, &run, "fail"), None, &[]));
    project.audit(Verdict::Pass, &project.answer(Completed, &run, "done"));
    assert_eq!(project.read("effects"), "x\n");
}

#[test]
fn a_worktree_goes_on_as_it_is_or_back_as_it_was_and_the_user_s_git_is_untouched() {
    let project = Project::with_flow("
        workflow: flow
        workspace: worktree
        start: one
        inputs: { passes: { type: boolean, default: false } }
        activities:
          one:
            steps: [{ id: s, run: [sh, -c, 'echo 1 > kept; git add kept; git commit -qm one; echo 1 > loose; rm old'], env: IDENTITY }]
            next: two
          two:
            reads: [passes]
            steps:
              - { id: s, run: [sh, -c, 'echo 2 >> loose; echo 2 >> kept'] }
              - { id: test, assert: passes }
        ".replace("IDENTITY", "{ GIT_AUTHOR_NAME: t, GIT_AUTHOR_EMAIL: t@example.org, GIT_COMMITTER_NAME: t, GIT_COMMITTER_EMAIL: t@example.org }").as_str()).file("old", "");
    project.commit("first");
    project.write("staged", "");
    project.git(&["add", "staged"]);
    let user_s = || {
        ["status --porcelain", "stash list", "rev-parse HEAD"]
            .map(|args| project.git(&args.split(' ').collect::<Vec<_>>()))
    };
    let (before, first) = (user_s(), project.run(Failed));

    let passing = [("passes", "true")];
    let back = retry(&project, Completed, &request(&first, Some("two"), &passing));
    let on = retry(&project, Completed, &request(&first, None, &passing));
    assert_ne!(back["worktree"], first["worktree"]);
    for run in [back, on] {
        let worktree = text(&run["worktree"]);
        let read = |name| fs::read_to_string(Path::new(worktree).join(name)).ok();
        assert_eq!(
            ["kept", "loose", "old"].map(read),
            [Some("1\n2\n".into()), Some("1\n2\n".into()), None]
        );
        assert_eq!(project.git(&["-C", worktree, "log", "--format=%s"]), "one\nfirst");
        assert_eq!(
            project.git(&["-C", worktree, "branch", "--show-current"]),
            format!("troth/{}", id(&run))
        );
    }
    assert_eq!(user_s(), before);
    assert_eq!(
        housekeeping::prune(&project.ledger(), Default::default(), false).unwrap().kept.len(),
        3
    );
}

#[test]
fn the_audit_follows_the_link_and_pruning_keeps_it() {
    let project = shipping();
    let first = project.run(Failed);
    edit(
        &project,
        "{ id: push, run: [test, -e, mended] }",
        "{ id: push, ask: Ready?, options: [go] }",
    );
    let run = retry(&project, Waiting, &request(&first, None, &[]));
    assert_eq!(
        housekeeping::prune(&project.ledger(), Default::default(), false).unwrap().runs.len(),
        0
    );
    let run = project.answer(Completed, &run, "go");
    project.audit(Verdict::Pass, &run);
    crate::audit::forge(&project, id(&run), |bodies| {
        bodies[0]["record"]["event"]["variables"]["size"] = json!(9)
    });
    assert_has(
        project.audit(Verdict::Fail, &run)["violations"][0]["detail"].clone(),
        "did not leave `size`",
    );
}

/// Random steps. Each effect logs its name, unless it is the one named in the file `fails`.
struct Generator {
    random: fastrand::Rng,
    steps: u32,
    variables: Vec<String>,
}

impl Generator {
    /// `place` is a template for the elements that enclose the block. Each block leaves its result in `into`.
    fn block(&mut self, depth: u32, place: &str, into: &str) -> Vec<Value> {
        (0..self.random.u32(1..=3)).map(|_| self.step(depth, place, into)).collect()
    }

    fn own_block(&mut self, depth: u32, place: &str, into: &str) -> Vec<Value> {
        [
            vec![json!({ "id": format!("clear-{into}"), "set": { into: "" } })],
            self.block(depth, place, into),
        ]
        .concat()
    }

    fn step(&mut self, depth: u32, place: &str, into: &str) -> Value {
        self.steps += 1;
        let (id, item) = (format!("s{}", self.steps), format!("e{}", self.steps));
        let name = format!("{id}{place}");
        let adding = |part: &str| json!({ into: format!("${{{{ {into} + {part} }}}}") });
        match self.random.u32(..if depth == 0 { 3 } else { 7 }) {
            0 | 1 => {
                json!({ "id": id, "run": ["sh", "effect.sh", name], "set": adding("result.stdout") })
            }
            2 => {
                json!({ "id": id, "call": "inner", "with": { "name": name }, "set": adding("result.said") })
            }
            3 => {
                json!({ "id": id, "for_each": [1, 2], "as": item, "steps": self.block(depth - 1, &format!("{place}-${{{{ {item} }}}}"), into) })
            }
            4 | 5 => {
                let (own, all) = (self.variable("string"), self.variable("array"));
                let steps = self.own_block(depth - 1, &format!("{place}-${{{{ {item} }}}}"), &own);
                let set = adding(&format!("string({all})"));
                json!({ "id": id, "for_each": [1, 2, 3], "as": item, "concurrency": 2, "steps": steps, "collect": { all: format!("${{{{ {own} }}}}") }, "set": set })
            }
            _ => {
                let [left, right] = [(); 2].map(|()| self.variable("string"));
                let branches = [&left, &right].map(|own| self.own_block(depth - 1, place, own));
                json!({ "id": id, "parallel": branches, "set": adding(&format!("{left} + {right}")) })
            }
        }
    }

    fn variable(&mut self, ty: &str) -> String {
        self.variables.push(format!("{ty}{}", self.variables.len()));
        self.variables.last().unwrap().clone()
    }
}

fn generated(seed: u64) -> Project {
    let mut generator =
        Generator { random: fastrand::Rng::with_seed(seed), steps: 0, variables: Vec::new() };
    let mut activity = |next: &str| {
        let first = generator.variables.len();
        let steps = generator.block(2, "", "out");
        let names: Vec<_> =
            generator.variables[first..].iter().cloned().chain(["out".to_owned()]).collect();
        let declared = |name: &String| match name.starts_with("array") {
            true => (name.clone(), json!({ "type": "array", "default": [] })),
            false => (name.clone(), json!({ "type": "string", "default": "" })),
        };
        json!({ "reads": names, "writes": names.iter().map(declared).collect::<Value>(), "steps": steps, "next": next })
    };
    let flow = json!({ "workflow": "flow", "start": "a", "outputs": ["out"], "activities": { "a": activity("b"), "b": activity("end") } });
    let inner = "
        reads: [name]
        writes: { said: string }
        steps:
          - { id: one, run: [sh, effect.sh, '${{ name }}.one'] }
          - { id: two, run: [sh, effect.sh, '${{ name }}.two'], set: { said: '${{ result.stdout }}' } }";
    Project::with_flow(&flow.to_string())
        .file("effect.sh", r#"! grep -qxF "$1" fails && echo "$1" >> effects && printf %s "$1""#)
        .file("fails", "")
        .file("inner.troth.yaml", &one_activity("inputs: { name: string }\noutputs: [said]", inner))
        .file("troth.yaml", "capabilities: { inner: { class: write, workflow: inner.troth.yaml } }")
}

#[test]
fn a_workflow_that_fails_anywhere_is_retried_to_the_same_outputs_with_no_effect_twice() {
    let effects = |project: &Project| {
        let mut effects: Vec<_> = project.read("effects").lines().map(str::to_owned).collect();
        effects.sort();
        effects
    };
    for seed in 0..30 {
        let (sound, project) = (generated(seed), generated(seed));
        let outputs = sound.run(Completed)["outputs"].clone();
        let mut faults = fastrand::Rng::with_seed(seed).choose_multiple(effects(&sound), 2);
        project.write("fails", &faults.join("\n"));
        let mut run = project.run(Failed);
        while run["status"] == "failed" {
            assert!(faults.pop().is_some(), "seed {seed}: {run:#}");
            project.write("fails", &faults.join("\n"));
            run = drive(&project, &request(&run, None, &[])).unwrap();
        }
        assert_eq!(
            (&run["outputs"], effects(&project)),
            (&outputs, effects(&sound)),
            "seed {seed}: {run:#}"
        );
        project.audit(Verdict::Pass, &run);
    }
}

#[test]
fn what_has_finished_in_an_open_step_is_neither_edited_nor_set_anew() {
    let project = Project::with_flow(&one_activity("inputs: { list: { type: array, default: [a, b] }, mark: { type: string, default: old } }\noutputs: [all, file]", "
        reads: [list, mark]
        writes: { all: array, file: string }
        steps:
          - { id: name, set: { file: '${{ run.dir }}/log' } }
          - id: both
            parallel:
              - [{ id: quick, run: [echo, one] }]
              - - id: each
                  for_each: list
                  concurrency: 2
                  collect: { all: '${{ item + mark }}' }
                  steps: [{ id: try, run: [test, -e, '${{ item }}'] }]")).file("a", "");
    let run = project.run(Failed);
    assert_refused(
        &project,
        &request(&run, None, &[("list", "[]")]),
        "part of the way through `list`",
    );
    edit(&project, "echo, one", "echo, two");
    assert_refused(&project, &request(&run, None, &[]), "`main/both` has been edited");
    edit(&project, "echo, two", "echo, one");
    project.write("b", "");
    let run = retry(&project, Completed, &request(&run, None, &[("mark", "new")]));
    assert_eq!(
        run["outputs"],
        json!({ "all": ["aold", "bnew"], "file": format!("{}/log", text(&run["dir"])) })
    );
    project.audit(Verdict::Pass, &run);
}
