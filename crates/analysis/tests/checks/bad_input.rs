//! Bad input names its place and its cause.

use crate::support::*;

#[test]
fn each_fault_is_one_finding_with_its_line_and_cause() {
    let steps =
        |step: &str| one_activity("", &format!("steps:\n  - {}", step.replace('\n', "\n    ")));
    let bomb: String =
        (1..40).map(|n| format!("k{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    let nested = (0..17).fold("{ id: s, assert: 'true' }".to_owned(), |inner, n| {
        format!("{{ id: p{n}, parallel: [[{inner}]] }}")
    });
    let many: String =
        (0..20_001).map(|n| format!("\n  - {{ id: s{n}, assert: 'true' }}")).collect();
    for (text, line, cause) in [
        ("workflow: [a\nactivities: {}".to_owned(), 2, "not valid YAML"),
        ("workflow:\u{a0}a\nactivities: {}".to_owned(), 2, "U+00A0, which looks like a space"),
        (String::new(), 1, "expected a workflow"),
        (format!("k0: &a0 [x]\n{bomb}"), 11, "aliases expand past the limit"),
        (one_activity("workflow: again", "{}"), 2, "is repeated"),
        (one_activity("", "stpes: []"), 5, "did you mean `steps`?"),
        (
            one_activity("inputs: { n: { type: integer, default: x } }", "{}"),
            2,
            "must be an integer",
        ),
        (
            one_activity("inputs: { n: { type: integer, default: 9007199254740992 } }", "{}"),
            2,
            "past the limit",
        ),
        (steps("id: s\nrun: ls -l"), 7, "a command is a list"),
        (steps("id: s\nif: 'true'\nrun: [ls]"), 7, "did you mean `when`?"),
        (steps("id: s\nrun: [ls]\n<<: defaults"), 8, "an alias starts with `*`"),
        (steps("id: s\nassert: ${{ 1 }} == 1"), 7, "around the whole condition"),
        (steps("id: s\nwhen: !green\nrun: [ls]"), 7, "as a tag"),
        (steps("id: s\nask: Fix #${{ 1 }}?\noptions: [a]"), 7, "as a comment"),
        (steps("id: s\nrun: [echo, ${{ run.id }}]"), 7, "quotes"),
        (steps("id: s\nrun: [ls]\ntimeout: 30"), 8, "not a duration"),
        (steps("id: s\nrun: [echo, '${{ secrets.K }}']"), 7, "valid only in `env`"),
        (steps("{ id: s, for_each: [1], concurrency: 65 }"), 6, "limit of 64"),
        (
            steps("{ id: s, parallel: [[{ id: t, run: [ls], on_error: { to: end } }]] }"),
            6,
            "inside concurrent steps",
        ),
        (
            steps(&format!("{{ id: s, assert: '{}true{}' }}", "(".repeat(65), ")".repeat(65))),
            6,
            "limit of 64 levels",
        ),
        (
            steps(&format!(
                "{{ id: s, call: core.echo, with: {{ a: {}{} }} }}",
                "[".repeat(65),
                "]".repeat(65)
            )),
            6,
            "limit of 64 levels",
        ),
        (steps(&nested), 6, "limit of 16 levels"),
        (one_activity("", &format!("steps:{many}")), 20_006, "limit of 20000 steps"),
        (one_activity("", "include: '#main'"), 5, "form a cycle"),
    ] {
        let findings = Project::with_flow(&text).fails();
        assert_has(findings.clone(), cause);
        assert_eq!((items(&findings).len(), &findings[0]["line"]), (1, &json!(line)), "{findings}");
    }
}

#[test]
fn a_forgotten_expression_is_a_warning_that_quotes_silence() {
    for (value, severities) in [("result.stdout", &["warning"][..]), ("'result.stdout'", &[])] {
        let keys = format!(
            "writes: {{ x: string }}\nsteps: [{{ id: s, run: [ls], set: {{ x: {value} }} }}]"
        );
        let findings = Project::with_flow(&one_activity("outputs: [x]", &keys)).findings();
        assert_eq!(each(&findings, "severity"), severities, "{findings:#}");
    }
}
