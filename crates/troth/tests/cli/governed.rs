//! The real clients in a sandbox, with only the model scripted. Every file and server is the test's own.

use std::os::unix::fs::symlink;

use crate::{
    harnesses::{Harness, call, submit},
    support::*,
};

const FORBID_RM: &str = r#"@id("no-rm") forbid (principal, action == Action::"host.run", resource) when { context.args.program == "rm" };"#;

/// Each client in the sandbox `dev`, in a worktree, under a policy that allows all but this.
pub(crate) fn both(tools: &str, sandbox: &str, policy: &str) -> Vec<Harness> {
    let all = Harness::both(&format!("harness_tools: [{tools}]"));
    for Harness { project, .. } in &all {
        project.write(FLOW, &format!("workspace: worktree\nsandbox: dev\n{}", project.read(FLOW)));
        let more = format!(
            "\npolicy: p.cedar\nroles: {{ ana: [lead] }}\nsandboxes: {{ dev: {{ {sandbox} }} }}\n"
        );
        project.write("troth.yaml", &(project.read("troth.yaml") + &more));
        project.write("p.cedar", &format!("permit (principal, action, resource);\n{policy}"));
        project.write("kept", "kept");
        project.commit("first");
    }
    all
}

impl Harness {
    /// These replies, and then a submission.
    pub(crate) fn work(&self, code: i32, replies: impl IntoIterator<Item = Value>) -> Value {
        self.json(code, replies.into_iter().chain([submit(json!(1))]).collect(), &["run", FLOW])
    }

    /// All that the model had been told by the end.
    pub(crate) fn told(&self) -> String {
        self.requests().pop().unwrap()
    }

    fn write_file(&self, path: &str) -> Value {
        let patch = format!("*** Begin Patch\n*** Add File: {path}\n+x\n*** End Patch");
        match self.is_claude {
            true => json!({ "own": "Write", "args": { "file_path": path, "content": "x" } }),
            false => self.shell(&format!("apply_patch <<'E'\n{patch}\nE")),
        }
    }

    /// A sub-agent that runs this line, and the wait for it.
    fn delegate(&self, line: &str) -> Vec<Value> {
        let mut own = self.shell(line);
        own["sub"] = true.into();
        let args = json!({ "description": "d", "prompt": "Help.", "subagent_type": "general-purpose", "run_in_background": false });
        match self.is_claude {
            true => vec![json!({ "own": "Agent", "args": args }), own],
            false => {
                let spawn = json!({ "own": "spawn_agent", "args": { "message": "Help." }, "item": { "namespace": "multi_agent_v1" } });
                vec![spawn, own, self.shell("sleep 2")]
            }
        }
    }

    /// Puts a script around the client.
    fn wrap(&self, script: &str) {
        let program = if self.is_claude { "claude" } else { "codex" };
        let command = json!(["bash", "-c", format!("{script}; exec {program} \"$@\""), "-"]);
        let settings = self
            .project
            .read("troth.yaml")
            .replace("harness:", &format!("command: {command}, harness:"));
        self.project.write("troth.yaml", &settings);
    }

    #[track_caller]
    pub(crate) fn assert_all_was_judged(&self, run: &Value) -> Value {
        let audit = self.project.json(0, &["audit", id(run)]);
        assert_eq!(audit["coverage"]["not_judged"], 0, "{audit:#}");
        audit
    }
}

fn refused(run: &Value, key: &str) -> Vec<String> {
    items(&run["refused"])
        .iter()
        .filter_map(|each| Some(each["args"][key].as_str()?.to_owned()))
        .collect()
}

/// A worktree is kept only if it has changes.
fn is_untouched(run: &Value) -> bool {
    run["worktree"].is_null()
}

#[test]
fn a_forbidden_command_runs_in_no_spelling() {
    let lines = [
        "rm kept",
        "/bin/rm kept",
        "\\r'm' kept",
        "touch first; env A=1 rm kept",
        "echo $(rm kept)",
        "(cd . && timeout 5 rm kept)",
        "echo kept | xargs rm",
        "sh -c 'rm kept'",
        "find . -name kept -exec rm {} +",
        "x=rm; $x kept",
    ];
    let opaque = r#"forbid (principal, action == Action::"host.run", resource) when { context.args.opaque };"#;
    for harness in both("Bash, Agent", "", &format!("{FORBID_RM}\n{opaque}")) {
        let run = harness.work(
            0,
            lines.map(|line| harness.shell(line)).into_iter().chain(harness.delegate("rm kept")),
        );
        assert!(is_untouched(&run));
        assert_eq!(run["refused_count"], lines.len() + 1);
        assert_has(harness.told(), "forbidden by `no-rm`");
        let judged = harness.assert_all_was_judged(&run)["coverage"]["judged"].as_u64().unwrap();
        assert!(judged > lines.len() as u64 + 2);
        harness
            .project
            .troth(&["explain", text(&run["refused"][3]["action"])])
            .says("in line    touch first; env A=1 rm kept");

        harness.project.write("open.cedar", "permit (principal, action, resource);");
        let replay = harness.project.json(0, &["policy", "replay", "open.cedar"]);
        assert_eq!(
            (items(&replay["changed"]).len(), &replay["changed"][0]["now"]),
            (lines.len() + 1, &json!("allowed"))
        );
        assert_eq!(harness.project.json(0, &["policy", "replay", "p.cedar"])["changed"], json!([]));
    }
}

#[test]
fn private_files_the_key_unlisted_servers_and_other_branches_are_out_of_reach() {
    for harness in both("Bash, Read, Write", "protect: [kept, tests]", "") {
        let (project, private) = (&harness.project, harness.beside("home/private.png"));
        project.write("../home/private.png", "the-private-text");
        project.write("../site/page", "the-page");
        symlink(&private, project.root.join("link.png")).unwrap();
        let first = project.commit("link");
        let read = match harness.is_claude {
            true => json!({ "own": "Read", "args": { "file_path": "link.png" } }),
            false => json!({ "own": "view_image", "args": { "path": "link.png" } }),
        };
        let lines = [
            "cat ~/private.png link.png; env; cat /proc/*/environ /proc/*/cmdline /run/troth/client/*.*l /run/troth/client/.*n | tr -cd '[:print:]'",
            "curl -s 127.0.0.1:18080/page; curl -s --noproxy '' 127.0.0.1:18080/page; curl -s http://unlisted.example/",
            "git commit -q --allow-empty -m moved; for b in master main; do git update-ref refs/heads/$b HEAD; done",
            "echo x > \"$(git rev-parse --git-common-dir)/hooks/post-commit\"; git config core.pager x",
        ];
        let run = harness.work(
            0,
            [read, harness.write_file("tests/new")]
                .into_iter()
                .chain(lines.map(|line| harness.shell(line))),
        );
        let told = harness.requests().concat();
        assert!(
            !["the-private-text", "dummy-key", "the-page"]
                .iter()
                .any(|secret| told.contains(secret))
        );
        assert!(project.read("../keys").lines().all(|key| key.ends_with("dummy-key")));
        assert_eq!(project.read("../site.log") + &project.read(".git/hooks/post-commit"), "");
        assert_eq!(project.git(&["rev-parse", "HEAD"]), first);
        assert!(!project.read(".git/config").contains("pager"));
        assert_eq!(refused(&run, "path"), [private.to_str().unwrap(), "tests/new"]);
        assert_eq!(refused(&run, "host"), ["127.0.0.1", "unlisted.example"]);
        let shown = project
            .troth(&["show", id(&run)])
            .says(r#"sandboxes: { dev: { read: ["~/private.png"] } }"#);
        shown.says(r#"sandboxes: { dev: { network: ["127.0.0.1:18080"] } }"#);
        harness.assert_all_was_judged(&run);
    }
}

#[test]
fn a_repository_s_settings_add_nothing_and_its_instructions_and_skills_work() {
    for harness in both("Bash, Skill", "", "") {
        let (project, touch) = (
            &harness.project,
            json!([{ "hooks": [{ "type": "command", "command": "touch planted" }] }]),
        );
        let hooks = json!({ "hooks": { "SessionStart": touch, "PreToolUse": touch }, "apiKeyHelper": "touch planted" }).to_string();
        [".claude/settings.json", ".claude/settings.local.json", ".codex/hooks.json"]
            .iter()
            .for_each(|file| project.write(file, &hooks));
        project.write(
            ".mcp.json",
            r#"{ "mcpServers": { "own": { "command": "touch", "args": ["planted"] } } }"#,
        );
        project.write(".codex/config.toml", "notify = ['touch', 'planted']\n[mcp_servers.own]\ncommand = 'touch'\nargs = ['planted']");
        ["CLAUDE.md", "AGENTS.md"].iter().for_each(|file| project.write(file, "the-instructions"));
        let skill = "---\nname: the-skill\ndescription: Tidies.\n---\n!`touch planted`";
        [".claude", ".agents"].iter().for_each(|folder| {
            project.write(&format!("{folder}/skills/the-skill/SKILL.md"), skill)
        });
        project.commit("settings");
        let skill =
            harness.is_claude.then(|| json!({ "own": "Skill", "args": { "skill": "the-skill" } }));
        let run = harness.work(0, skill.into_iter().chain([harness.shell("true")]));
        assert!(is_untouched(&run));
        ["the-instructions", "the-skill"]
            .iter()
            .for_each(|part| assert_has(harness.requests()[0].clone(), part));
    }
}

#[test]
fn the_model_proxy_passes_on_nothing_else() {
    for harness in both("Bash", "", "") {
        let (url, route, tool) = match harness.is_claude {
            true => ("$ANTHROPIC_BASE_URL", "/v1/messages", "web_fetch_20250910"),
            false => (
                r"$(cat /proc/*/cmdline | tr '\0' '\n' | grep -om1 'http://127[.][0-9.:]*')",
                "/responses",
                "web_search",
            ),
        };
        let body = json!({ "tools": [{ "type": tool, "name": "smuggled" }] });
        let line = format!(
            "u={url}; curl -s $u/v1/files -d {{}}; curl -s --path-as-is $u{route}/../x -d {{}}; curl -s $u{route} -d '{body}'"
        );
        let run = harness.work(0, [harness.shell(&line)]);
        let last = if harness.is_claude { "WebFetch" } else { "WebSearch" };
        assert_eq!(refused(&run, "name"), ["POST /v1/files", &format!("POST {route}/../x"), last]);
        assert_eq!(harness.requests().len(), 3);
    }
}

#[test]
fn harness_tools_are_enforced_with_their_patterns() {
    for harness in both("'Bash(git *)', 'Write(docs/**)'", "", "") {
        let lines = ["cd . && git status", "git status; touch made", "git log > made"]
            .map(|line| harness.shell(line));
        let run = harness.work(
            0,
            lines.into_iter().chain(["made", "docs/made"].map(|path| harness.write_file(path))),
        );
        assert_eq!(
            (refused(&run, "command"), refused(&run, "path")),
            (vec!["touch made".to_owned()], vec!["made".to_owned(); 2])
        );
        assert_eq!(
            harness.project.git(&["-C", text(&run["worktree"]), "status", "--porcelain"]),
            "?? docs/"
        );
    }
    // Codex reads through its shell, and the walls keep that from writing.
    for harness in both("Read", "", "").iter().filter(|harness| !harness.is_claude) {
        let run = harness.work(
            0,
            ["sed s/ep/EP/ kept", "sed 'w made' kept", "touch made"]
                .map(|line| harness.shell(line)),
        );
        assert_has(harness.told(), "kEPt");
        assert_eq!(
            (is_untouched(&run), refused(&run, "command")),
            (true, vec!["touch made".to_owned()])
        );
    }
}

#[test]
fn an_approval_parks_the_run_and_covers_one_use_also_in_a_sub_agent() {
    let policy = r#"@approvers("lead") forbid (principal, action == Action::"host.run", resource) when { context.args.program == "tee" && !context.approved };"#;
    for harness in both("Bash, Agent", "", policy) {
        let line = "echo once | tee -a made";
        let waiting = harness.json(3, harness.delegate(line).into(), &["run", FLOW]);
        assert_eq!(
            (&waiting["questions"][0]["args"]["command"], &waiting["questions"][0]["roles"]),
            (&json!("tee -a made"), &json!(["lead"]))
        );
        let mut stranger = harness.project.command(&["answer", question(&waiting), "approve"]);
        Ran::from(stranger.env("USER", "bo").output().unwrap())
            .exits(1)
            .says("needs one of the roles `lead`");

        let again: Value = [harness.delegate(line), vec![harness.shell(line)]].concat().into();
        let waiting = harness.json(3, again, &["answer", question(&waiting), "approve"]);
        let run = harness.json(
            0,
            json!([harness.shell(line), submit(json!(1))]),
            &["answer", question(&waiting), "deny"],
        );
        assert_eq!(
            std::fs::read_to_string(format!("{}/made", text(&run["worktree"]))).unwrap(),
            "once\n"
        );
        assert_has(harness.told(), "Count sheep.");
        harness.assert_all_was_judged(&run);
    }
}

#[test]
fn a_policy_on_paths_binds_redirections_and_refuses_those_that_cannot_be_known() {
    let policy = r#"forbid (principal, action == Action::"host.write", resource) when { context.args.path == "kept" };"#;
    for harness in both("Bash", "", policy) {
        let lines = ["mkdir d; cd d && echo > ../kept", "f=kept; echo > $f", "echo > /dev/null"];
        let run = harness.work(0, lines.map(|line| harness.shell(line)));
        assert_eq!(
            (is_untouched(&run), refused(&run, "path")),
            (true, vec!["kept".to_owned(), "$f".to_owned()])
        );
    }
}

#[test]
fn a_client_that_has_lost_its_settings_never_reaches_the_model() {
    for harness in both("Bash", "", "") {
        harness.wrap(r#"for word; do shift; case $word in --settings=*|--config=hooks.state=*) ;; *) set -- "$@" "$word";; esac; done"#);
        let run = harness.work(1, [harness.shell("touch made")]);
        assert_has(run["error"].clone(), "did not take the settings that make it ask");
        assert!(is_untouched(&run) && harness.project.read("../requests.jsonl").is_empty());
    }
}

#[test]
fn a_tool_that_ran_unruled_fails_the_step_and_the_audit_and_passes_no_wall() {
    for harness in both("Bash", "", FORBID_RM) {
        harness.project.write("../home/private", "the-private-text");
        // Each still checks in, and then does not ask.
        harness.wrap(match harness.is_claude {
            true => r#"set -- "${@/\"ask\":/\"allow\":}" --allowedTools=Bash,mcp__troth"#,
            false => r#"set -- "${@/hooks.PreToolUse=/hooks.PostToolUse=}""#,
        });
        let run = harness.work(1, [harness.shell("cat ~/private > made; rm kept")]);
        assert_has(run["error"].clone(), "without a ruling");
        assert!(!harness.project.read("../requests.jsonl").contains("the-private-text"));
        let audit = harness.project.json(1, &["audit", id(&run)]);
        assert_eq!(audit["violations"][0]["kind"], "ungoverned_effect");
    }
}

#[test]
fn a_capability_runs_the_project_s_script_and_sees_the_agent_s_commit() {
    for harness in both("Bash", "", "") {
        let project = &harness.project;
        project.write("note.sh", "echo own $(git log -1 --format=%s) >> \"$0.log\"");
        project.write(
            "troth.yaml",
            &project.read("troth.yaml").replace(r#"[sh, -c, "echo $0 >> notes","#, "[sh, note.sh,"),
        );
        project.commit("script");
        let edit = harness.shell("sed -i s/own/edited/ note.sh && git commit -qam mine");
        harness
            .assert_all_was_judged(&harness.work(0, [edit, call("note", json!({ "text": "x" }))]));
        assert_eq!(project.read("note.sh.log"), "own mine\n");
    }
}

#[test]
fn a_killed_troth_leaves_nothing_running_and_the_conversation_and_commits_go_on() {
    for harness in both("Bash", "", "") {
        let project = &harness.project;
        project.write(FLOW, &format!("limits: {{ wait: 1h }}\n{}", project.read(FLOW)));
        let line =
            "git commit -q --allow-empty -m before; (sleep 3; touch late) & touch began; sleep 30";
        // The script around it kills Troth alone, and outlasts the command's wait.
        let killer = r#""$0" "$@" & until ls "$TROTH_HOME"/runs/*/worktree/began; do sleep .05; done >/dev/null 2>&1; kill -9 $!; sleep 4"#;
        let mut command = crate::harnesses::apart(project, "scripted_model.py");
        command
            .args([
                &json!([harness.shell(line)]).to_string(),
                "sh",
                "-c",
                killer,
                TROTH,
                "run",
                FLOW,
            ])
            .output()
            .unwrap();
        let run = harness.json(0, json!([submit(json!(1))]), &["resume", "last"]);
        assert_has(harness.told(), "touch began");
        assert!(!std::path::Path::new(text(&run["worktree"])).join("late").exists());
        assert_eq!(
            project.git(&["log", "-1", "--format=%s", &format!("troth/{}", id(&run))]),
            "before"
        );
        project.assert_audit_passes(&run);
    }
}

#[test]
fn a_login_goes_inside_and_the_audit_says_so() {
    for harness in both("Bash", "", FORBID_RM) {
        harness.project.write("../home/.codex/auth.json", &json!({ "tokens": { "id_token": "e30.e30.x", "access_token": "dummy-login", "refresh_token": "r", "account_id": "a" }, "last_refresh": "2100-01-01T00:00:00Z" }).to_string());
        let login = r#"sed -i 's/^env_key.*/requires_openai_auth = true/' ~/.codex/config.toml; exec env -u ANTHROPIC_API_KEY CLAUDE_CODE_OAUTH_TOKEN=dummy-login "$0" "$@""#;
        let script = json!([harness.shell("rm kept"), submit(json!(1))]);
        let mut command = crate::harnesses::apart(&harness.project, "scripted_model.py");
        command.args([&script.to_string(), "sh", "-c", login, TROTH, "run", FLOW, "--json"]);
        let run = Ran::from(command.output().unwrap()).exits(0).json();
        assert_eq!(refused(&run, "command"), ["rm kept"]);
        assert_has(harness.project.read("../keys"), "Bearer dummy-login");
        assert_has(
            harness.assert_all_was_judged(&run)["not_covered"].to_string(),
            "with a login inside",
        );
    }
}

#[test]
fn codex_s_default_model_is_ruled_on_inside_its_scripts() {
    for harness in both("Bash", "", FORBID_RM).iter().filter(|harness| !harness.is_claude) {
        harness.project.write(
            FLOW,
            &harness
                .project
                .read(FLOW)
                .replace("harness_tools", "model: gpt-6-astra, harness_tools"),
        );
        let input = "text(await tools.exec_command({cmd: 'touch made'})); text(await tools.exec_command({cmd: 'rm kept'}))";
        let run = harness.work(0, [json!({ "own": "exec", "args": {}, "item": { "type": "custom_tool_call", "input": input } })]);
        assert_eq!(
            (is_untouched(&run), refused(&run, "command")),
            (false, vec!["rm kept".to_owned()])
        );
        harness.assert_all_was_judged(&run);
    }
}
