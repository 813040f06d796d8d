//! `stale-fact`

use crate::*;

const TEST: &str =
    r#"{ id: test, run: [make], ok: any, set: { good: "${{ result.exit_code == 0 }}" } }"#;
const EDIT: &str = "{ id: edit, agent: Fix., harness_tools: [Edit] }";
const PUSH: &str = "{ id: push, requires: [good], call: core.echo }";

fn in_order(steps: &[&str]) -> Files {
    Files::of_steps("", &String::from_iter(steps.iter().map(|step| format!("- {step}\n"))))
}

#[test]
fn an_agent_that_may_edit_in_between_is_found() {
    let copy = r#"{ id: copy, set: { fine: "${{ good && flag }}" } }"#;
    for steps in [
        &[TEST, EDIT, PUSH][..],
        &[TEST, &EDIT.replace("agent:", "when: flag, agent:"), PUSH],
        &[TEST, &format!("{{ id: loop, for_each: [1, 2], steps: [{PUSH}, {EDIT}] }}")],
        &[&format!("{{ id: both, parallel: [[{EDIT}], [{TEST}]] }}"), PUSH],
        &[TEST, &format!("{{ id: both, parallel: [[{PUSH}], [{EDIT}]] }}")],
        &[TEST, copy, EDIT, &TEST.replace("id: test", "id: again"), &PUSH.replace("good", "fine")],
        &[TEST, "{ id: below, call: child }", PUSH],
        &[TEST, EDIT, &TEST.replace("id: test", "id: again").replace("{{ ", "{{ good && "), PUSH],
    ] {
        in_order(steps)
            .child("", &format!("- {EDIT}"))
            .finds("the agent of `edit` may edit the files in between");
    }
}

#[test]
fn a_fact_that_is_fresh_on_every_path_is_clean() {
    for steps in [
        &[EDIT, TEST, PUSH][..],
        &[TEST, "{ id: look, agent: Review. }", "{ id: tidy, run: [make, format] }", PUSH],
        &[TEST, &EDIT.replace("agent:", "when: '!good', agent:"), PUSH],
        &[&format!("{{ id: loop, while: '!good', max: 3, steps: [{EDIT}, {TEST}] }}"), PUSH],
        &[
            "{ id: ask, ask: Fine?, options: [{ id: y, set: { good: true } }, { id: n, set: { good: false } }] }",
            PUSH,
        ],
        &[
            r#"{ id: a, run: [make], set: { count: "${{ result.exit_code }}" } }"#,
            r#"{ id: b, set: { good: "${{ count == 0 }}" } }"#,
            PUSH,
        ],
        &[r#"{ id: below, call: child, set: { good: "${{ result.good }}" } }"#, PUSH],
    ] {
        in_order(steps).child("outputs: [good]", &format!("- {EDIT}\n- {TEST}")).is_clean();
    }
}

#[test]
fn a_constant_or_an_agent_s_word_is_no_fact() {
    let word = "{ id: a, agent: Is it fine?, returns: [fine] }";
    for steps in [
        &["{ id: a, set: { good: true } }", PUSH][..],
        &["{ id: a, run: [make], set: { good: true } }", PUSH],
        &["{ id: a, agent: Is it good?, returns: [good] }", PUSH],
        &[word, &TEST.replace("== 0", "== 0 || fine"), PUSH],
        &[r#"{ id: a, call: issues, set: { good: "${{ result.ok }}" } }"#, PUSH],
        &[
            "{ id: a, ask: Fine?, options: [{ id: y, set: { good: true } }], default: y, after: 1h }",
            PUSH,
        ],
    ] {
        in_order(steps).finds("it is no fact");
    }
}
