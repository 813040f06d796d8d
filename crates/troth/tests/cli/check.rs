//! What `check` and `graph` print, and the flags of `check`.

use crate::{docs::around, support::*};

#[test]
fn a_path_finding_shows_its_witness_and_the_write_that_it_misses() {
    let project = Project::with_flow(&around(
        r#"
        a: { reads: [flag], next: [{ when: flag, to: draft }, { to: review }] }
        draft: { writes: { notes: string }, steps: [{ id: s, set: { notes: x } }], next: publish }
        review: { next: publish }
        publish: { reads: [notes], steps: [{ id: s, run: [echo, "${{ notes }}"] }] }
        "#,
    ));
    project
        .troth(&["check"])
        .exits(1)
        .says("a → review → publish")
        .says("----- the write in `draft` that this path misses");
    let finding = &project.json(1, &["check"])["findings"][0];
    assert_eq!(
        [&finding["path"], &finding["variable"], &finding["activity"]],
        [&json!(["a", "review", "publish"]), &json!("notes"), &json!("publish")]
    );

    let result = &project.troth(&["check", "--format", "sarif"]).exits(1).json()["runs"][0];
    let place = &result["results"][0]["locations"][0]["physicalLocation"];
    assert_eq!(
        [
            &place["artifactLocation"]["uri"],
            &place["region"]["startLine"],
            &place["region"]["startColumn"]
        ],
        [&json!(FLOW), &finding["line"], &finding["column"]]
    );
    assert_eq!(
        result["tool"]["driver"]["rules"]
            [result["results"][0]["ruleIndex"].as_u64().unwrap() as usize]["id"],
        "read-before-write"
    );
}

#[test]
fn fix_names_the_files_that_it_changed() {
    let project = Project::with_flow(&around("a: { steps: [{ id: s, assert: flag }] }"));
    project.troth(&["check", "--fix", "--strict"]).exits(0).says("fixed flow.troth.yaml");
    assert_eq!(project.json(0, &["check", "--fix"])["fixed"], json!([]));
}

#[test]
fn a_warning_counts_only_with_strict() {
    let project = Project::with_flow(&one_activity(
        "outputs: [x]",
        "writes: { x: string }\nsteps: [{ id: s, run: [ls], set: { x: result.stdout } }]",
    ));
    assert_eq!(project.json(0, &["check"])["workflows"], 1);
    project.troth(&["check", "--strict"]).exits(1);
}

#[test]
fn a_graph_keeps_users_text_as_text() {
    let project = Project::with_flow(&around(
        "a: { reads: [size], steps: [{ id: s, run: [ls], on_error: { to: b } }], next: [{ when: 'size + \"<b>|\" < \"x\"', to: a }, { to: end }] }\nb: {}",
    ));
    project
        .troth(&["graph", FLOW])
        .exits(0)
        .says("n1 -->|\"size + #34;#60;b#62;#124;#34; #60; #34;x#34;\"| n1")
        .says("n1 -.->|\"s fails\"| n2");
    let svg = project.troth(&["graph", FLOW, "--format", "svg"]).exits(0).says("&lt;b&gt;").stdout;
    assert!(svg.contains("<svg") && !svg.contains("<b>"));
}

#[test]
fn sarif_fingerprints_tell_twins_apart_and_survive_a_moved_line() {
    let prints = |above: &str| {
        let flow =
            one_activity("", "steps: [{ id: s, run: [ls], x: 1 }, { id: t, run: [ls], x: 1 }]");
        let log = Project::with_flow(&format!("{above}{flow}"))
            .troth(&["check", "--format", "sarif"])
            .json();
        items(&log["runs"][0]["results"])
            .iter()
            .map(|result| result["partialFingerprints"].clone())
            .collect::<Vec<_>>()
    };
    let before = prints("");
    assert_ne!(before[0]["primaryLocationLineHash"], before[1]["primaryLocationLineHash"]);
    assert_eq!(before, prints("# A note.\n\n"));
}

#[test]
fn a_fact_that_is_required_before_it_is_written_is_found() {
    let steps = r#"[{ id: pack, requires: [p], run: ["true"] }, { id: t, run: ["true"], set: { p: "${{ result.exit_code == 0 }}" } }]"#;
    Project::with_activity(&format!("writes: {{ p: boolean }}\nsteps: {steps}"))
        .troth(&["check"])
        .exits(1)
        .says("reads `p`");
}
