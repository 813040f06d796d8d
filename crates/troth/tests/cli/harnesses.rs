//! The real `claude` and `codex`, with only the model scripted. Each runs with an empty home, a
//! cleared environment, a dummy key and no network but its own loopback.

use std::{path::PathBuf, process::Command};

use crate::support::*;

pub(crate) const CAPABILITIES: &str = r#"
    capabilities:
      note: { class: write, args: { text: string }, command: [sh, -c, "echo $0 >> notes", "${{ text }}"] }
      wipe: { class: destructive, command: [sh, -c, "echo once >> wiped"] }
      other: { class: read, command: [touch, other] }
    "#;

pub(crate) struct Harness {
    pub project: Project,
    pub is_claude: bool,
}

impl Harness {
    /// Each harness, on a workflow whose one agent step has these further keys.
    pub(crate) fn both(keys: &str) -> Vec<Self> {
        if !has_clients() {
            return Vec::new();
        }
        let step = format!(
            "{{ id: work, agent: 'Count ${{{{ what }}}}.', returns: [count], tools: [note, wipe], {keys} }}"
        );
        let top = "inputs: { what: { type: string, default: sheep }, hidden: { type: string, default: not-for-agents } }\noutputs: [count]";
        let flow = one_activity(
            top,
            &format!("reads: [what]\nwrites: {{ count: integer }}\nsteps:\n  - {step}"),
        );
        let harness = |name| {
            let project = Project::with_flow(&flow).file(
                "troth.yaml",
                &format!("{}agents: {{ default: {{ harness: {name} }} }}", dedent(CAPABILITIES)),
            );
            Self { project, is_claude: name == "claude-code" }
        };
        ["claude-code", "codex"].map(harness).into()
    }

    pub(crate) fn beside(&self, name: &str) -> PathBuf {
        self.project.root.with_file_name(name)
    }

    #[track_caller]
    pub(crate) fn json(&self, code: i32, script: Value, args: &[&str]) -> Value {
        Ran::from(self.command(&script, args).output().unwrap()).exits(code).json()
    }

    pub(crate) fn command(&self, script: &Value, args: &[&str]) -> Command {
        let mut command = apart(&self.project, "scripted_model.py");
        command.args([&script.to_string(), TROTH]).args(args).arg("--json");
        command
    }

    /// Everything that the model has been sent.
    pub(crate) fn requests(&self) -> Vec<String> {
        std::fs::read_to_string(self.beside("requests.jsonl"))
            .unwrap()
            .lines()
            .map(str::to_owned)
            .collect()
    }

    pub(crate) fn shell(&self, command: &str) -> Value {
        if self.is_claude {
            json!({ "own": "Bash", "args": { "command": command } })
        } else {
            json!({ "own": "exec_command", "args": { "cmd": command } })
        }
    }
}

pub(crate) fn has_clients() -> bool {
    has_bubblewrap() && tool("bin/claude").is_some() && tool("bin/codex").is_some()
}

/// Runs a fixture with a home, an environment and a network of its own.
pub(crate) fn apart(project: &Project, script: &str) -> Command {
    let home = project.root.with_file_name("home");
    std::fs::create_dir_all(&home).unwrap();
    let mut command = project.program("bwrap");
    command.env_clear().env("HOME", home).env("TROTH_HOME", &project.home).env("USER", "ana");
    command.env("PATH", format!("{}:/usr/bin:/bin", tools().join("bin").display()));
    command.args([
        "--dev-bind",
        "/",
        "/",
        "--unshare-net",
        "--die-with-parent",
        "python3",
        "-B",
        &fixture(script),
    ]);
    command
}

pub(crate) fn call(capability: &str, args: Value) -> Value {
    json!(["call", { "capability": capability, "args": args }])
}

pub(crate) fn submit(count: Value) -> Value {
    json!(["submit", { "values": { "count": count } }])
}

#[test]
fn calls_are_governed_and_a_wrong_return_is_corrected() {
    for harness in Harness::both("") {
        let script = json!([
            call("note", json!({ "text": "hi" })),
            call("other", json!({})),
            submit(json!("three")),
            submit(json!(3))
        ]);
        let (run, project) = (harness.json(0, script, &["run", FLOW]), &harness.project);
        assert_eq!(
            (
                &run["outputs"]["count"],
                project.read("notes").as_str(),
                project.root.join("other").exists()
            ),
            (&json!(3), "hi\n", false)
        );
        let told = harness.requests().pop().unwrap();
        ["Count sheep.", "not among the step's `tools`", "`count` must be an integer"]
            .into_iter()
            .for_each(|part| assert_has(told.clone(), part));
        assert!(!told.contains("not-for-agents"));
        assert_has(
            project.events(id(&run), "call_started")[1]["call"]["harness_id"].clone(),
            if harness.is_claude { "toolu_" } else { "call_" },
        );
        assert_eq!(
            (&run["spending"][0]["input_tokens"], &run["spending"][0]["output_tokens"]),
            (&json!(5000), &json!(500))
        );
        project.troth(&["show", id(&run)]).says(if harness.is_claude {
            "main/work  $0.0300"
        } else {
            "main/work  not reported"
        });
        project.assert_audit_passes(&run);
    }
}

#[test]
fn an_approval_suspends_the_agent_and_resuming_counts_nothing_twice() {
    for harness in Harness::both("") {
        let waiting = harness.json(3, json!([call("wipe", json!({}))]), &["run", FLOW]);
        assert_eq!(
            (&waiting["questions"][0]["kind"], harness.project.read("wiped").as_str()),
            (&json!("approval"), "")
        );
        let run = harness.json(
            0,
            json!([call("wipe", json!({})), submit(json!(1))]),
            &["answer", question(&waiting), "approve"],
        );
        assert_eq!(harness.project.read("wiped"), "once\n");
        let requests = harness.requests();
        ["Count sheep.", "A person has answered"]
            .into_iter()
            .for_each(|part| assert_has(requests[2].clone(), part));
        assert_eq!(
            (requests.len(), &run["spending"][0]["input_tokens"], &run["spending"][0]["sessions"]),
            (5, &json!(5000), &json!(2))
        );
        let [first, all] = [&waiting, &run].map(|run| run["cost_usd"].as_f64().unwrap());
        assert!(
            (all - first * 2.5).abs() < 1e-9 && (first > 0.0) == harness.is_claude,
            "{first} then {all}"
        );
        harness.project.assert_audit_passes(&run);
    }
}

#[test]
fn a_context_that_is_gone_stalls_the_step_until_it_is_back() {
    for harness in Harness::both("") {
        let waiting = harness.json(3, json!([call("wipe", json!({}))]), &["run", FLOW]);
        let [home, away] = ["home", "away"].map(|name| harness.beside(name));
        std::fs::rename(&home, &away).unwrap();
        let script = json!([call("wipe", json!({})), submit(json!(1))]);
        let stalled = harness.json(3, script.clone(), &["answer", question(&waiting), "approve"]);
        assert_has(stalled["error"].clone(), "has no record of the conversation");
        assert_eq!(harness.project.read("wiped"), "");

        std::fs::remove_dir_all(&home).unwrap();
        std::fs::rename(&away, &home).unwrap();
        let run = harness.json(0, script, &["resume", id(&stalled)]);
        assert_eq!(harness.project.read("wiped"), "once\n");
        harness.project.assert_audit_passes(&run);
    }
}

#[test]
fn a_conversation_goes_on_across_steps_each_with_its_own_budget() {
    let keys = "conversation: c }\n  - { id: more, agent: Go on., conversation: c, returns: [count], limits: { cost_usd: 0.018 }";
    for harness in Harness::both(keys) {
        let run =
            harness.json(0, json!([submit(json!(1)), "Done.", submit(json!(2))]), &["run", FLOW]);
        assert_has(harness.requests()[2].clone(), "Count sheep.");
        assert_eq!(
            (&run["outputs"]["count"], &run["spending"][1]["input_tokens"]),
            (&json!(2), &json!(2000))
        );
        harness.project.assert_audit_passes(&run);
    }
}

#[test]
fn a_budget_stops_the_agent() {
    let busy: Value = (0..30).map(|n| call("note", json!({ "text": n.to_string() }))).collect();
    let by_money = Harness::both("limits: { cost_usd: 0.01 }")
        .into_iter()
        .filter(|harness| harness.is_claude)
        .map(|harness| (harness, "cost_usd"));
    for (harness, limit) in Harness::both("limits: { turns: 2 }")
        .into_iter()
        .map(|harness| (harness, "turns"))
        .chain(by_money)
    {
        assert_has(
            harness.json(1, busy.clone(), &["run", FLOW])["error"].clone(),
            &format!("stopped by `limits.{limit}`"),
        );
        assert!(harness.project.read("notes").lines().count() < 10);
    }
}

#[test]
fn missing_returns_and_a_crash_fail_the_step() {
    for harness in Harness::both("") {
        assert_has(
            harness.json(1, json!(["I would rather not."]), &["run", FLOW])["error"].clone(),
            "`count` is missing",
        );
        // The wrapper kills the harness in the middle of its call.
        let program = if harness.is_claude { "claude" } else { "codex" };
        let agents = format!(
            "command: [sh, -c, '(until [ -e notes ]; do sleep .02; done; kill -9 $$) & exec {program} \"$@\"', sh], harness:"
        );
        harness.project.write(
            "troth.yaml",
            &harness
                .project
                .read("troth.yaml")
                .replace("harness:", &agents)
                .replace(">> notes", ">> notes; sleep 3"),
        );
        let run = harness.json(
            1,
            json!([call("note", json!({ "text": "x" })), submit(json!(1))]),
            &["run", FLOW],
        );
        assert_has(run["error"].clone(), "before it finished");
    }
}

#[test]
fn a_failed_login_gives_the_remedy_and_the_run_resumes() {
    for harness in Harness::both("") {
        let stalled = harness.json(3, json!([{ "status": 401 }]), &["run", FLOW]);
        assert_has(
            stalled["error"].clone(),
            if harness.is_claude { "set `ANTHROPIC_API_KEY`" } else { "run `codex login`" },
        );
        harness.project.assert_audit_passes(&harness.json(
            0,
            json!([submit(json!(1))]),
            &["resume", id(&stalled)],
        ));
    }
}
