//! Repairing contracts.

use crate::support::*;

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
    assert_eq!(project.fix(), [project.root.join(FLOW)]);
    assert_eq!(project.findings(), json!([]));
    assert_eq!(project.read(FLOW), after);
    assert!(project.fix().is_empty());
}

#[test]
fn fix_gives_a_return_the_type_that_its_uses_need() {
    for (uses, ty) in [
        ("assert: got", "boolean"),
        ("assert: '!got || true'", "boolean"),
        ("assert: got == false", "boolean"),
        ("assert: 7 < got", "number"),
        ("assert: got + 1 == 2", "integer"),
        ("assert: 'got in [1, 2]'", "integer"),
        ("assert: got.ok", "object"),
        ("run: [echo, '${{ got }}']", "string"),
    ] {
        let project = Project::with_activity(&format!(
            "steps: [{{ id: s, agent: Say., returns: [got] }}, {{ id: t, {uses} }}]"
        ));
        project.fix();
        assert_has(project.read(FLOW), &format!("got: {ty}"));
        project.passes();
    }
}
