//! The console in headless Chromium, worked from the keyboard. The steps are in `browser.cjs`.

use crate::{
    decisions::propose,
    harnesses::{Harness, submit},
    support::*,
};

/// What the story printed, unless there is no browser.
fn tell(story: &str, project: &Project, served: &str) -> Option<String> {
    let path = std::env::var_os("PATH").unwrap();
    let chromium = std::env::split_paths(&path)
        .map(|folder| folder.join("chromium"))
        .find(|file| file.exists());
    let modules = tool("npm/node_modules").filter(|_| has("chromium", chromium.is_some()))?;
    let site = project.site(&[served]);
    let mut node = project.program("node");
    node.args([&fixture("browser.cjs"), story, &site.url, &site.token])
        .env("NODE_PATH", modules)
        .env("CHROMIUM", chromium?);
    Some(Ran::from(node.output().unwrap()).exits(0).stdout)
}

#[test]
fn a_run_is_started_watched_answered_and_completed() {
    let project = Project::with_flow(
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
    .file("troth.yaml", "capabilities: { publish: { class: destructive, args: { version: integer }, command: [touch, 'v${{ version }}'] } }");
    if tell("run", &project, ".").is_some() {
        assert!(project.root.join("v7").exists());
    }
}

#[test]
fn an_interrupted_run_is_resumed_and_cancelled() {
    let project =
        Project::with_activity("steps: [{ id: s, run: [sh, -c, 'echo x >> effects; sleep 600'] }]")
            .file("other/notes", "");
    let running = project.spawn(&["run", FLOW]);
    eventually("the step starts", || !project.read("effects").is_empty());
    drop(running);
    // A server recovers only the runs of the workflows that it serves.
    if tell("recovery", &project, "other").is_some() {
        assert_eq!(project.read("effects"), "x\n");
    }
}

#[test]
fn a_decision_is_approved_and_applied() {
    let project = Project::with_flow(NIGHTLY);
    propose(&project, SHRINK);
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
            description: <img src=description>
            inputs: {{ kind: {{ type: string, enum: ['"><img src=choice>'], default: '"><img src=choice>' }} }}
            activities:
              main:
                reads: [kind]
                writes: {{ said: string }}
                steps:
                  - {{ id: build, lane: lane.json, commit: "{commit}" }}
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
            "choice description diff error graph label log note output prompt question transcript"
        );
    }
}
