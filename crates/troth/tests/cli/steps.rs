//! A first run, and what a step gets from the environment and may send to the terminal.

use crate::support::*;

#[test]
fn init_gives_a_workflow_that_runs_and_overwrites_nothing() {
    let project = Project::new().file("troth.yaml", "roles: {}\n");
    project.troth(&["init"]).exits(0).says("kept troth.yaml");
    project.troth(&["check", "--strict"]).exits(0);
    assert_has(
        project.json(0, &["run", "hello.troth.yaml", "-i", "name=42"])["outputs"]["greeting"]
            .clone(),
        "Hello, 42.",
    );
    assert_eq!(project.read("troth.yaml"), "roles: {}\n");
}

#[test]
fn the_example_writes_release_notes_and_passes_its_audit() {
    let project = Project::new();
    for subject in ["Add a thing", "Fix \"it\" ${{ now }}", "feat!: drop the old flag"] {
        project.commit(subject);
    }
    let example = repository().join("examples/release-notes/release-notes.troth.yaml");
    let run = project.json(0, &["run", example.to_str().unwrap(), "--audit"]);
    assert_eq!(run["path"], json!(["read", "sort", "warn", "write"]));
    assert_eq!(run["audit"]["verdict"], "pass");
    let notes = std::fs::read_to_string(text(&run["outputs"]["file"])).unwrap();
    assert_has(notes.clone(), "## Read before you upgrade\n\n- feat!: drop the old flag");
    assert_has(notes, "## Fixes\n\n- Fix \"it\" ${{ now }}");
}

#[test]
fn a_secret_reaches_only_the_step_that_names_it_and_is_stored_nowhere() {
    const SECRET: &str = "s3cr3t-\"value\"-91";
    let project = Project::with_activity(
        r#"
        writes: { named: string, unnamed: string }
        steps:
          - { id: a, run: [sh, -c, 'echo "$K"; echo "$K" | wc -c'], env: { K: "${{ secrets.KEY }}" }, set: { named: "${{ result.stdout }}" } }
          - { id: b, run: [sh, -c, 'printf "${THE_KEY-absent}"'], set: { unnamed: "${{ result.stdout }}" } }
          - { id: c, run: [sh, -c, 'echo "$K" >&2; exit 1'], env: { K: "x${{ secrets.KEY }}" } }
        "#,
    )
    .file("troth.yaml", "secrets: { KEY: { env: THE_KEY } }")
    .env("THE_KEY", SECRET);
    let ran = project.troth(&["run", FLOW, "--json"]).exits(1).says("code 1: x***");
    assert_eq!(ran.json()["variables"], json!({ "named": "***\n18\n", "unnamed": "absent" }));
    assert!(!format!("{ran:?}").contains("s3cr3t"));
    Ran::from(project.program("grep").args(["-r", "s3cr3t"]).arg(&project.home).output().unwrap())
        .exits(1);
}

#[test]
fn output_cannot_drive_the_terminal() {
    let project = Project::with_activity(
        r#"steps: [{ id: s, run: [sh, -c, 'printf "\033[2Jgone" >&2; exit 1'] }]"#,
    );
    for ran in [
        project.troth(&["run", FLOW]),
        project.troth(&["log", "last"]),
        project.troth(&["show", "last"]),
    ] {
        let ran = ran.says("\\u{1b}[2Jgone");
        assert!(!ran.stdout.contains('\u{1b}') && !ran.stderr.contains('\u{1b}'));
    }
}
