//! The console in headless Chromium, worked from the keyboard. The steps are in `browser.cjs`.

use crate::{
    decisions::propose,
    harnesses::{Harness, submit},
    support::*,
};

/// What the story printed, unless there is no browser.
fn tell(story: &str, project: &Project, served: &str) -> Option<String> {
    let site = project.site(&[served]);
    tell_at(story, project, &site, &site.url)
}

pub(crate) fn tell_at(story: &str, project: &Project, site: &Site, url: &str) -> Option<String> {
    let path = std::env::var_os("PATH").unwrap();
    let chromium = std::env::split_paths(&path)
        .map(|folder| folder.join("chromium"))
        .find(|file| file.exists());
    let modules = tool("npm/node_modules").filter(|_| has("chromium", chromium.is_some()))?;
    let mut node = project.program("node");
    node.args([&fixture("browser.cjs"), story, url, &site.token])
        .env("TROTH", TROTH)
        .env("SERVER", site.server.0.as_ref()?.id().to_string())
        .env("NODE_PATH", modules)
        .env("CHROMIUM", chromium?);
    Some(Ran::from(node.output().unwrap()).exits(0).stdout)
}

/// For the story `run`.
pub(crate) fn release() -> Project {
    Project::with_flow(
        "
        workflow: flow
        inputs: { version: integer }
        start: build
        activities:
          build:
            steps: [{ id: make, run: [sh, -c, 'until [ -e built ]; do sleep 0.1; done'] }]
            next: release
          release:
            reads: [version]
            steps:
              - { id: sign, ask: 'Release ${{ version }}?', options: [{ id: go, label: Ship it, note: required }] }
              - { id: publish, call: publish, with: { version: '${{ version }}' } }
        ",
    )
    .file("troth.yaml", "capabilities: { publish: { class: destructive, args: { version: integer }, command: [touch, 'v${{ version }}'] } }")
}

#[test]
fn a_run_is_started_watched_answered_and_completed_behind_a_tls_proxy() {
    isolated(|| {
        let (Some(nginx), project) = (tool("bin/nginx"), release()) else { return };
        let (site, folder) = (project.site(&[]), project.root.with_file_name("proxy"));
        let temporary = String::from_iter(
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
                .map(|kind| format!("{kind}_temp_path {kind}; ")),
        );
        let server = format!(
            "listen 127.0.0.1:8443 ssl; ssl_certificate cert; ssl_certificate_key key; location / {{ proxy_pass {}; proxy_set_header Host $http_host; }}",
            site.url
        );
        let settings = format!(
            "daemon off; master_process off; user root root; pid pid; events {{}} http {{ access_log off; gzip on; {temporary} server {{ {server} }} }}"
        );
        project.write("../proxy/nginx.conf", &settings);
        let certificate = [
            "req",
            "-x509",
            "-newkey",
            "rsa:2048",
            "-nodes",
            "-keyout",
            "key",
            "-out",
            "cert",
            "-subj",
            "/CN=localhost",
        ];
        Ran::from(
            project.program("openssl").args(certificate).current_dir(&folder).output().unwrap(),
        )
        .exits(0);
        let mut proxy = project.program(nginx);
        let _proxy = Running(
            proxy
                .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
                .arg(&folder)
                .stderr(std::process::Stdio::inherit())
                .spawn()
                .ok(),
        );
        eventually("the proxy listens", || std::net::TcpStream::connect("127.0.0.1:8443").is_ok());
        if tell_at("run", &project, &site, "https://localhost:8443").is_some() {
            assert!(project.root.join("v7").exists());
        }
    });
}

#[test]
fn an_answer_goes_only_to_the_question_that_was_seen() {
    let ask = json!({ "id": "q", "ask": "# Plan ${{ item }}\n- **one**", "options": [{ "id": "approve", "label": "Approve" }, "deny"] });
    let project = Project::with_activity(&format!(
        "steps: [{{ id: all, for_each: {}, concurrency: 30, steps: [{ask}] }}]",
        json!(Vec::from_iter(0..30))
    ));
    project.run(3);
    tell("inbox", &project, ".");
}

#[test]
fn an_agent_is_watched_told_and_merged() {
    let Some(harness) =
        Harness::both("harness_tools: [Bash], sandbox: workspace").into_iter().next()
    else {
        return;
    };
    let project = &harness.project;
    project.write(FLOW, &format!("workspace: worktree\n{}", project.read(FLOW)));
    project.write("troth.yaml", &format!("{}\npolicy: p.cedar", project.read("troth.yaml")));
    project.write("p.cedar", r#"permit (principal, action, resource); forbid (principal, action == Action::"host.run", resource) when { context.args.program == "rm" };"#);
    project.commit("first");
    let work = harness.shell("touch begun; until [ -e go ]; do sleep 0.1; done");
    let script = json!([
        harness.shell("rm -f anything"),
        work,
        submit(json!(1)),
        submit(json!(1)),
        "Counted."
    ]);
    let running = Running(harness.command(&script, &["run", FLOW]).spawn().ok());
    eventually("the run is recorded", || {
        project.troth(&["show", "last"]).stdout.contains("running")
    });
    if tell("live", project, ".").is_some() {
        running.finish().exits(0);
        assert_has(harness.told(), "Count goats too.");
    }
}

#[test]
fn a_workflow_s_page_follows_its_file_and_notices_when_the_server_goes() {
    let others = Vec::from_iter((0..11).map(|number| format!("another-activity-{number}")));
    let routes = String::from_iter(
        others.iter().map(|name| format!("{{ when: \"text == '{name}'\", to: {name} }}, ")),
    );
    let project = Project::with_flow(&format!(
        "workflow: flow\nstart: a\nschedule: {{ cron: '0 0 1 1 *' }}\ninputs: {{ title: {{ type: string, untrusted: true, default: '' }} }}\nactivities:
  a: {{ reads: [title], writes: {{ text: string }}, steps: [{{ id: s, set: {{ text: '${{{{ title }}}}' }} }}], next: [{routes}{{ to: b }}] }}
  b: {{ reads: [text], steps: [{{ id: s, run: [echo, '${{{{ text }}}}'] }}] }}\n{}",
        String::from_iter(others.iter().map(|name| format!("  {name}: {{}}\n")))
    ));
    if tell("workflow", &project, ".").is_some() {
        assert_eq!(project.json(0, &["schedules"])["schedules"][0]["paused"]["by"], "ana");
    }
}

#[test]
fn an_interrupted_run_is_resumed_and_cancelled() {
    let project = Project::with_flow(
        "
        workflow: flow
        finally: tidy
        activities:
          main:
            writes: { word: string }
            steps:
              - { id: s, run: [sh, -c, 'seq 40; echo halfway; sleep 1; echo x >> effects; sleep 600'], set: { word: '${{ result.stdout }}' } }
              - { id: t, run: [sleep, 600] }
          tidy: { steps: [{ id: s, run: [sh, -c, 'until [ -e tidied ]; do sleep 0.1; done'] }] }
        ",
    ).file("other/notes", "");
    let running = project.spawn(&["run", FLOW]);
    eventually("the step starts", || !project.read("effects").is_empty());
    drop(running);
    // A server recovers only the runs of the workflows that it serves.
    if tell("recovery", &project, "other").is_some() {
        assert_eq!(
            (project.read("effects"), &project.json(0, &["show", "last"])["variables"]["word"]),
            ("x\n".to_owned(), &json!("given"))
        );
    }
}

#[test]
fn a_decision_is_approved_and_applied() {
    let project = Project::with_flow(NIGHTLY);
    propose(&project, SHRINK);
    let other = propose(
        &project,
        "{ mode: direct_apply, patch: [{ op: add, path: /description, value: x }] }",
    );
    project.json(0, &["answer", &other, "change"]);
    if tell("decision", &project, ".").is_some() {
        assert_eq!(project.run(0)["outputs"]["size"], 7);
    }
}

#[test]
fn markup_is_text_on_every_page() {
    let Some(harness) = Harness::both("").into_iter().next() else { return };
    harness.json(
        0,
        json!([submit(json!(3)), "</pre><img src=transcript>"]),
        &["run", FLOW, "-i", "what=<img src=prompt>"],
    );
    let lane = json!({ "schema": "troth/lane@1", "build": { "steps": [["sh", "-c", "echo '<img src=log>' | tee out"]], "timeoutSeconds": 600 }, "outputs": ["out"] });
    let project = harness.project.file("lane.json", &lane.to_string());
    let commit = project.commit("first");
    project.write(
        FLOW,
        &format!(
            r#"
            workflow: flow
            workspace: worktree
            description: <img src=description>
            inputs: {{ kind: {{ type: string, enum: ['"><img src=choice>'], default: '"><img src=choice>' }} }}
            activities:
              main:
                reads: [kind]
                writes: {{ said: string }}
                steps:
                  - {{ id: build, lane: lane.json, commit: "{commit}" }}
                  - {{ id: file, run: [sh, -c, "echo '<img src=line>' > '<img src=file>'"] }}
                  - {{ id: say, run: [printf, '<img src=%s>', output], set: {{ said: "${{{{ result.stdout }}}}" }} }}
                  - {{ id: ask, ask: <img src=question>, options: [{{ id: go, label: <img src=label> }}] }}
                next: [{{ when: 'said == "<marquee>"', to: end }}, {{ to: fail, message: <img src=error> }}]
            "#
        ),
    );
    project.json(
        1,
        &["answer", question(&project.run(3)), "go", "--note", "</textarea><img src=note>"],
    );
    project.run(3);
    let option = "{ id: a, apply: { mode: direct_apply, patch: [{ op: replace, path: /description, value: <img src=diff> }] } }";
    project.write(
        "decision.yaml",
        &format!("{{ workflow: {FLOW}, question: Change it?, options: [{option}] }}"),
    );
    project.json(0, &["decision", "propose", "decision.yaml"]);
    if let Some(shown) = tell("markup", &project, ".") {
        assert_eq!(
            shown.trim(),
            "choice description diff error file graph label line log note output prompt question transcript"
        );
    }
}
