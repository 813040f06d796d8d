//! Values that are too long, too many, or not text.

use crate::support::*;

#[test]
fn an_integer_too_long_to_keep_fails_only_where_it_is_used() {
    for (expression, status) in [
        (
            "${{ result.json.name }} ${{ size(result.json) }} ${{ has(result.json.id) }} ${{ result.json.wide }}",
            Completed,
        ),
        ("id=${{ result.json.id }}", Failed),
        ("${{ string(result.json) }}", Failed),
        ("${{ json(result.stdout).id == 1 }}.", Failed),
        ("${{ result.json.wide + 1 }}.", Failed),
    ] {
        let project = Project::with_activity(&format!("writes: {{ got: string }}\nsteps: [{{ id: s, run: [cat, order], set: {{ got: '{expression}' }} }}]"))
            .file("order", r#"{"id": 123456789012345678901234, "wide": 12345678901234567890, "name": "x"}"#);
        let run = project.run(status);
        match status {
            Completed => assert_eq!(run["variables"]["got"], "x 3 true 12345678901234567890"),
            _ => assert_has(run["error"].clone(), "for an integer"),
        }
    }
}

#[test]
fn bytes_that_are_not_utf8_are_replaced_with_a_warning() {
    let project = Project::with_activity(
        r#"
        writes: { city: string }
        steps: [{ id: s, run: [printf, 'Z\374rich'], set: { city: "${{ result.stdout }}" } }]
        "#,
    );
    let run = project.run(Completed);
    assert_eq!(
        (&run["variables"]["city"], items(&run["warnings"]).len()),
        (&json!("Z\u{fffd}rich"), 1)
    );
    assert_has(
        run["warnings"][0].clone(),
        "step `main/s`: the stdout of `printf` has bytes that are not UTF-8",
    );
}

#[test]
fn a_long_log_keeps_its_head_and_its_tail() {
    let project = Project::with_activity(
        r#"
        writes: { log: string }
        steps: [{ id: s, run: [sh, -c, "echo first; yes | head -c 9000000; echo last; exit 1"], on_error: { set: { log: "${{ error.stdout }}" } } }]
        "#,
    );
    let run = project.run(Completed);
    let log = text(&run["variables"]["log"]);
    assert!(
        log.starts_with("first\n") && log.ends_with("last\n") && log.contains("bytes are left out")
    );
}

#[test]
fn skipped_steps_count_toward_no_limit() {
    let skipped: Vec<_> =
        (0..12).map(|n| format!("{{ id: s{n}, when: item == 'none', call: core.echo }}")).collect();
    let project = Project::with_activity(&format!(
        "writes: {{ all: array }}\nsteps: [{{ id: l, run: [seq, '10000'], set: {{ all: '${{{{ result.lines }}}}' }} }}, {{ id: e, for_each: all, steps: [{}] }}]",
        skipped.join(", ")
    ));
    project.run(Completed);
}
