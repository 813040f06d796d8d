//! The second front end, on a real workflow-server corpus and on small ones.

use std::collections::BTreeSet;

use crate::support::*;

#[test]
fn the_contract_rules_give_the_published_findings() {
    let Some(data) = data("workflow-server") else { return };
    let findings = findings_at(data.join("corpus-with-contracts"));
    assert!(has_error(&findings));
    let (contract, other): (Vec<_>, Vec<_>) = items(&findings).iter().partition(|finding| {
        text(&finding["rule"]).parse::<troth_plan::Rule>().unwrap().is_about_contracts()
    });
    let mut found: Vec<_> = contract
        .iter()
        .map(|finding| {
            ["workflow", "activity", "rule", "variable"]
                .map(|key| text(&finding[key]).to_owned())
                .to_vec()
        })
        .collect();
    let mut expected = rows(&data.join("findings.tsv"));
    assert_eq!(expected.len(), 152);
    // `assumptions-review` can lead back to itself without passing the outer cycle's writer.
    expected.extend(["remediate-vuln", "work-package"].map(|workflow| {
        [workflow, "assumptions-review", "stale-route", "needs_comprehension"]
            .map(str::to_owned)
            .to_vec()
    }));
    found.sort();
    expected.sort();
    assert_eq!(found, expected);
    assert!(other.iter().all(|finding| finding["severity"] == "warning"));
}

#[test]
fn the_real_corpus_loads_and_fix_gives_it_contracts_once() {
    let Some(corpus) = data("workflow-server/corpus") else { return };
    let project = Project::new();
    assert!(
        project
            .program("cp")
            .args(["-r", "--no-preserve=mode"])
            .arg(corpus.join("."))
            .arg(".")
            .status()
            .unwrap()
            .success()
    );
    project.passes();
    assert_eq!(project.report().plans().count(), 17);
    project.commit("before");
    project.fix();
    let findings = project.fails();
    let rules: BTreeSet<_> = each(&findings, "rule").into_iter().collect();
    assert!(
        rules.is_disjoint(
            &[
                "undeclared-use",
                "unused-declaration",
                "conflicting-declaration",
                "read-before-write"
            ]
            .into()
        ),
        "{rules:?}"
    );
    let removed = project.git(&["diff", "--numstat", "--", "*/activities/*"]);
    assert!(
        removed.lines().count() > 100
            && removed.lines().all(|line| line.split('\t').nth(1) == Some("0")),
        "{removed}"
    );
    project.commit("after");
    project.fix();
    assert_eq!(project.git(&["status", "--porcelain"]), "");
}

/// A corpus whose one workflow runs `a`, with these keys, and then `b`, which writes `late`.
fn small(keys: &str) -> Project {
    let technique =
        |body: &str| format!("---\nmetadata:\n  version: 1.0.0\n---\n## Capability\nBake.\n{body}");
    Project::new()
        .file("w/workflow.yaml", "id: w\nversion: 1.0.0\ntitle: W\ninitialActivity: a\nvariables: [{ name: oven_on, type: boolean }]\n")
        .file("w/activities/01-a.yaml", &format!("id: a\nversion: 1.0.0\nname: A\ntransitions: [{{ to: b }}]\n{}", dedent(keys)))
        .file("w/activities/02-b.yaml", "id: b\nversion: 1.0.0\nname: B\nvariables: { writes: [{ name: late, type: string }] }\nsteps: [{ kind: action, id: s, actions: [{ action: set, target: late }] }, { kind: action, id: t, actions: [{ action: log, message: '{late}' }] }]")
        .file("w/techniques/bake/TECHNIQUE.md", &technique("## Inputs\n### oven_on\nNeeded.\n### late\n*(Optional)* Not needed.\n"))
        .file("w/techniques/bake/loaf.md", &technique("## Outputs\n### loaf\nBread.\n").replace('\n', "\r\n"))
}

#[test]
fn the_reference_s_blind_spots_are_found_and_its_wrong_reports_are_not() {
    const LOAF: &str = "writes: [{ name: loaf, type: string }]";
    const EAT: &str = "{ kind: action, id: eat, actions: [{ action: log, message: '{loaf}' }] }";
    let action = |keys: &str| format!("steps: [{{ kind: action, id: s, {keys} }}]");
    let cases: [(String, &[&str]); 12] = [
        (
            format!(
                "variables: {{ reads: [oven_on], {LOAF} }}\nsteps: [{{ kind: technique, technique: 'bake::loaf' }}, {EAT}]"
            ),
            &[],
        ),
        (
            format!(
                "variables: {{ {LOAF} }}\nsteps: [{{ kind: technique, technique: 'bake::loaf' }}, {EAT}]"
            ),
            &["error undeclared-use"],
        ),
        (
            format!(
                "variables: {{ reads: [oven_on], {LOAF} }}\nsteps: [{{ kind: technique, technique: 'bake::loaf', when: oven_on }}, {EAT}]"
            ),
            &["warning maybe-unset"],
        ),
        (
            format!(
                "variables: {{ reads: [oven_on, loaf], {LOAF} }}\nsteps: [{{ kind: loop, id: l, loopType: doWhile, condition: {{ type: simple, variable: loaf, operator: ==, value: raw }}, steps: [{{ kind: technique, technique: 'bake::loaf' }}] }}]"
            ),
            &[],
        ),
        (
            format!(
                "variables: {{ reads: [late] }}\n{}",
                action(
                    "condition: { type: simple, variable: late, operator: exists }, actions: [{ action: log, message: '{late}' }]"
                )
            ),
            &[],
        ),
        (
            format!("variables: {{ reads: [late] }}\n{}", action("when: late == soon")),
            &["error read-before-write"],
        ),
        (action("when: late == soon"), &["warning read-before-write"]),
        (
            "variables: { writes: [{ name: late, type: number }] }\n".to_owned()
                + &action("actions: [{ action: set, target: late }]"),
            &["error conflicting-declaration"],
        ),
        (action("when: oven_no"), &["warning unknown-name"]),
        (action("when: oven_on exists"), &["warning invalid-expression"]),
        (action("when: oven_on == hot"), &["warning type-mismatch"]),
        ("steps: [{ kind: technique, technique: fry }]".to_owned(), &["warning unknown-name"]),
    ];
    for (keys, expected) in cases {
        let findings = small(&keys).findings();
        let found: Vec<_> = items(&findings)
            .iter()
            .map(|finding| format!("{} {}", text(&finding["severity"]), text(&finding["rule"])))
            .collect();
        assert_eq!(found, expected, "{keys}\n{findings:#}");
    }
}

#[test]
fn an_activity_outside_the_graph_may_write_at_any_time() {
    let routes = "transitions: [{ to: c, condition: { type: simple, variable: paused, operator: ==, value: true } }, { to: b }]";
    let project = small("");
    let activity = |id: &str, keys: &str| format!("id: {id}\nversion: 1.0.0\nname: X\n{keys}\n");
    let writes = "variables: { writes: [{ name: paused, type: boolean, defaultValue: false }] }\nsteps: [{ kind: action, id: s, actions: [{ action: set, target: paused, value: true }] }]";
    project.write(
        "w/activities/01-a.yaml",
        &activity("a", &format!("variables: {{ reads: [paused] }}\n{routes}")),
    );
    let has_dead_route = || each(&project.findings(), "rule").contains(&"dead-route");

    project.write("w/activities/03-c.yaml", &activity("c", writes));
    assert!(has_dead_route());
    project.write("w/activities/03-c.yaml", &activity("c", ""));
    project.write("w/activities/04-d.yaml", &activity("d", writes));
    assert!(!has_dead_route());
}

#[test]
fn a_broken_activity_fails_the_load_only_where_it_is_listed() {
    let project = small("colour: red");
    assert_has(project.passes(), "the activity is left out");
    project
        .write("w/workflow.yaml", &(project.read("w/workflow.yaml") + "activities: [01-a.yaml]\n"));
    let findings = findings_at(project.root.join("w"));
    assert!(has_error(&findings));
    assert_has(findings, "has no key `colour`");
}

#[test]
fn the_later_dialect_gets_one_message() {
    for (folder, graph) in [("", "graph: { a: { done: b } }"), ("", ""), ("corpus/", "graph: {}")] {
        let project = Project::new();
        for id in ["v", "w"] {
            project.write(
                &format!("{folder}{id}/workflow.yaml"),
                &format!("id: {id}\nversion: 1.0.0\ntitle: W\ninitialActivity: a\n{graph}"),
            );
            project.write(
                &format!("{folder}{id}/activities/01-a.yaml"),
                "id: a\nversion: 1.0.0\nname: A\nexits: [{ id: done }]",
            );
        }
        let findings = project.fails();
        let [message] = each(&findings, "message")[..] else { panic!("{findings}") };
        assert_has(message, "later dialect");
    }
}
