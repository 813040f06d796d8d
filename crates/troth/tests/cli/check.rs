//! The checker's reasoning, its repairs and its other outputs.

use crate::{docs::around, support::*};

#[track_caller]
fn assert_rules(steps: &str, expected: &[&str]) {
    let names = |wanted: &[&'static str]| {
        wanted.iter().copied().filter(|name| steps.contains(name)).collect::<Vec<_>>()
    };
    let writes = [
        ("val", "integer"),
        ("done", "boolean"),
        ("list", "array"),
        ("opt", "{ type: integer, optional: true }"),
    ];
    let writes: Vec<_> = writes
        .iter()
        .filter(|(name, _)| steps.split(|c: char| !c.is_alphanumeric()).any(|word| word == *name))
        .map(|(name, ty)| format!("{name}: {ty}"))
        .collect();
    let numbered: String = steps
        .split(" ; ")
        .enumerate()
        .map(|(n, step)| format!("    - {{ id: s{n}, {step} }}\n"))
        .collect();
    let flow = around(&format!(
        "a:\n  reads: {:?}\n  writes: {{ {} }}\n  steps:\n{numbered}",
        names(&["flag"]),
        writes.join(", ")
    ));
    let findings = Project::with_flow(&flow).troth(&["check", "--json"]).json()["findings"].clone();
    assert_eq!(each(&findings, "rule"), expected, "{steps}\n{findings:#}");
}

#[test]
fn a_read_is_safe_exactly_when_the_guards_say_so() {
    const LIST: &str = "run: [ls], set: { list: '${{ result.lines }}' }";
    const DONE: &str = "run: [ls], set: { done: '${{ result.stdout == result.stderr }}' }";
    for safe in [
        "when: flag, set: { val: 1 } ; when: '!flag', set: { val: 2 } ; assert: val > 0".to_owned(),
        "when: flag, set: { val: 1 } ; assert: '!has(val) || val > 0'".to_owned(),
        "when: flag, set: { val: 1 } ; assert: flag ; assert: val > 0".to_owned(),
        "set: { list: [1, 2, 3] } ; for_each: list, steps: [{ id: t, set: { val: 1 } }] ; assert: size(list) < 5 && val > 0".to_owned(),
        "when: flag, set: { val: 1 } ; set: { done: '${{ !flag }}' } ; when: '!done', assert: val > 0".to_owned(),
        "when: flag, set: { val: 1 } ; when: '!has(val)', set: { val: 2 } ; assert: val > 0".to_owned(),
        "for_each: [1], steps: [{ id: t, set: { val: 1 } }] ; assert: val > 0".to_owned(),
        "run: [ls], set: { val: 1 }, on_error: { set: { val: 2 } } ; assert: val > 0".to_owned(),
        "set: { done: false } ; while: '!done', max: 3, steps: [{ id: t, set: { val: 1, done: true } }] ; assert: val > 0".to_owned(),
        "ask: q, options: [{ id: y, set: { val: 1, done: true } }, { id: n, set: { done: false } }] ; when: done, assert: val > 0".to_owned(),
        format!("{LIST} ; for_each: list, steps: [{{ id: t, set: {{ val: 1 }} }}] ; when: size(list) > 0, assert: val > 0"),
        format!("{LIST} ; when: size(list) < 2, set: {{ val: 1 }} ; when: size(list) > 1, set: {{ val: 2 }} ; assert: val > 0"),
        format!("{LIST} ; for_each: list, concurrency: 2, steps: [{{ id: t, set: {{ val: 1 }} }}, {{ id: u, assert: val > 0 }}]"),
        "parallel: [[{ id: t, for_each: [1], steps: [{ id: u, set: { val: 1 } }] }]] ; assert: val > 0".to_owned(),
    ] {
        assert_rules(&safe, &[]);
    }
    for unsafe_read in [
        "when: flag, set: { val: 1 } ; assert: 'has(val) || val > 0'".to_owned(),
        "run: [ls], set: { val: 1 }, on_error: {} ; assert: val > 0".to_owned(),
        "ask: q, options: [{ id: y, set: { val: 1 } }, n] ; assert: val > 0".to_owned(),
        "agent: p, returns: [opt] ; assert: opt > 0".to_owned(),
        "when: flag, set: { val: 1 } ; for_each: [1], concurrency: 2, steps: [{ id: t, assert: val > 0 }]".to_owned(),
        "agent: p, returns: [opt] ; when: '!has(opt)', set: { val: 1 } ; when: has(opt) && opt != null && opt > 3, assert: val > 0".to_owned(),
        "parallel: [[{ id: t, set: { val: 1 } }], [{ id: u, assert: val > 0 }]]".to_owned(),
        format!(
            "{LIST} ; for_each: list, steps: [{{ id: t, set: {{ val: 1 }} }}] ; assert: val > 0"
        ),
        format!("{DONE} ; when: done, set: {{ val: 1 }} ; {DONE} ; when: done, assert: val > 0"),
    ] {
        assert_rules(&unsafe_read, &["maybe-unset"]);
    }
    assert_rules(
        "set: { val: 0 } ; for_each: [1], concurrency: 2, steps: [{ id: t, set: { val: '${{ val + 1 }}' } }] ; assert: val > 0",
        &["write-race"],
    );
}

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
fn finally_may_rely_only_on_what_its_guards_prove() {
    let flow = |when| {
        let tidy = format!(
            "tidy: {{ reads: [dir], steps: [{{ id: s, when: \"{when}\", run: [rmdir, '${{{{ dir }}}}'] }}] }}"
        );
        around(&format!(
            "a: {{ writes: {{ dir: string }}, steps: [{{ id: s, run: [mktemp], set: {{ dir: x }} }}] }}\n{tidy}"
        )) + "finally: tidy\n"
    };
    Project::with_flow(&flow("true")).troth(&["check"]).exits(1).says("`tidy` reads `dir`");
    for guard in ["has(dir)", "run.status == 'completed'"] {
        Project::with_flow(&flow(guard)).troth(&["check", "--strict"]).exits(0);
    }
}

#[test]
fn fix_corrects_contracts_and_nothing_else() {
    let before = r#"
        # Why this exists.
        workflow: flow
        inputs: { name: string, unused: string }
        outputs: [count, line]
        start: a
        activities:
          a:
            reads:
              - unused   # stale
            writes:
              count: { type: integer, description: How many }
              line:    string   # odd spacing
            steps: [{ id: s, set: { line: "${{ name }}" } }]
            next: b

          b:
            # Counts.
            steps:
              - { id: s, set: { count: "${{ size(line) }}", more: true } }
              - { id: t, assert: more }
        "#;
    let after = dedent(before)
        .replace("- unused   # stale", "- name   # stale")
        .replace("      count: { type: integer, description: How many }\n", "")
        .replace("# Counts.\n", "# Counts.\n    reads: [line]\n    writes:\n      count:\n        type: integer\n        description: How many\n      more: boolean\n");
    let project = Project::with_flow(before);
    project.troth(&["check", "--fix", "--strict"]).exits(0).says("fixed flow.troth.yaml");
    assert_eq!(project.read(FLOW), after);
    assert_eq!(project.json(0, &["check", "--fix"])["fixed"], json!([]));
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
