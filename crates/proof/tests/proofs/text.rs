//! `untrusted-flow`: each way that text goes, and each way that it is stopped.

use crate::*;

const SINK: &str = r#"- { id: sink, run: [sh, -c, "echo ${{ more }}"], sandbox: workspace }"#;

fn before_sink(steps: &str) -> Files {
    Files::of_steps("", &format!("{}\n{SINK}", dedent(steps).trim_end()))
}

#[test]
fn text_is_followed_into_a_script() {
    for steps in [
        r#"- { id: a, set: { more: "${{ json(title).a[0].trim() }}" } }"#,
        r#"- { id: a, while: flag, max: 2, steps: [{ id: b, set: { more: "${{ text }}", text: "${{ title }}" } }] }"#,
        r#"- { id: a, parallel: [[{ id: b, set: { more: "${{ title }}" } }], [{ id: c, call: core.echo }]] }"#,
        r#"- { id: a, call: core.echo, with: { n: "${{ int(title) }}" }, on_error: { set: { more: "${{ error.message }}" } } }"#,
        r#"
        - { id: a, for_each: "title.split(',')", concurrency: 2, collect: { list: "${{ item }}" } }
        - { id: b, set: { more: "${{ list.join() }}" } }
        "#,
        r#"
        - { id: a, run: [tee, f], stdin: "${{ title }}", sandbox: workspace }
        - { id: b, run: [cat, f], sandbox: workspace, set: { more: "${{ result.stdout }}" } }
        "#,
        r#"- { id: a, wait: { signal: "${{ title }}" }, set: { more: "${{ result.value }}" } }"#,
        r#"
        - { id: a, set: { more: "${{ title }}" } }
        - { id: b, when: flag, set: { more: clean } }
        "#,
    ] {
        before_sink(steps).finds("the script of the step `sink`");
    }
}

#[test]
fn what_holds_no_text_is_clean() {
    for steps in [
        r#"- { id: a, set: { more: "${{ title == 'a' ? 'x' : string(size(title)) }}" } }"#,
        r#"- { id: a, run: [wc, -c], stdin: "${{ title }}", set: { more: "code ${{ result.exit_code }}" } }"#,
        r#"- { id: a, call: core.echo, with: { a: "${{ title }}", b: x }, set: { more: "${{ result.b }}" } }"#,
        r#"
        - { id: a, set: { more: "${{ title }}", kind: "${{ title }}" } }
        - { id: b, set: { more: "${{ kind }}" } }
        "#,
    ] {
        before_sink(steps).is_clean();
    }
    Files::of_steps("", "- { id: a, run: [make] }\n- { id: b, run: [tool, '${{ title }}'] }")
        .is_clean();
    Files::of_steps("", "- { id: a, run: [echo, '${{ title }}'] }\n- { id: b, run: [make] }")
        .is_clean();
}

#[test]
fn a_finding_has_each_hop_and_a_remedy() {
    let files = Files::new(
        r#"
        workflow: flow
        inputs: { title: { type: string, untrusted: true } }
        start: read
        activities:
          read: { reads: [title], steps: [{ id: first, agent: Read., conversation: talk }], next: act }
          act:
            writes: { plan: string }
            steps:
              - { id: second, agent: Plan., conversation: talk, returns: [plan] }
              - { id: third, run: ["${{ plan }}"] }
        "#,
    );
    files.finds("the program of the step `third`, by way of `title` → the agent `first` → the agent `second` → `plan`");
    let finding = files.findings().remove(0);
    assert_eq!(
        (finding.path, finding.related.len()),
        (vec!["read".to_owned(), "act".to_owned()], 4)
    );
    assert_has(finding.help, "`enum`");
    Files { flow: files.flow.replace("Plan., conversation: talk", "Plan."), ..files }.is_clean();
}

#[test]
fn a_vouch_holds_only_behind_its_answer() {
    let asking = |guard: &str| {
        let ask = r#"- { id: a, ask: Fine?, options: [{ id: y, vouch: [title] }, n], set: { good: "${{ result.option == 'y' }}" } }"#;
        Files::of_steps(
            "",
            &format!("{ask}\n- {{ id: b, when: '{guard}', run: [sh, -c, '${{{{ title }}}}'] }}"),
        )
    };
    ["good", "flag && good", "good == true"].into_iter().for_each(|guard| asking(guard).is_clean());
    ["flag", "!good", "flag || good"]
        .into_iter()
        .for_each(|guard| asking(guard).finds("the script"));
    let files = asking("good");
    Files {
        flow: files.flow.replace("ask: Fine?", "when: title != '', ask: Fine?"),
        ..files.clone()
    }
    .is_clean();
    Files {
        flow: files
            .flow
            .replace("- { id: b,", "- { id: c, set: { good: true } }\n      - { id: b,"),
        ..files
    }
    .finds("the script");
}

#[test]
fn a_child_is_followed_in_and_out() {
    let top = "inputs: { title: string }\noutputs: [text, more]";
    let calling = |field| {
        before_sink(&format!(r#"- {{ id: a, call: child, with: {{ title: "${{{{ title }}}}" }}, set: {{ more: "${{{{ result.{field} }}}}" }} }}"#))
            .child(top, r#"- { id: in, set: { text: "${{ title }}", more: fixed } }"#)
    };
    calling("text").finds("`title` → `title` of `child` → `text` → `more`");
    calling("more").is_clean();

    let parent = Files::of_steps(
        "",
        "- { id: a, call: child, with: { title: '${{ title }}' } }\n- { id: b, run: [make] }",
    );
    let editing =
        "- { id: in, agent: 'Fix ${{ title }}.', harness_tools: [Edit], sandbox: workspace }";
    parent.clone().child("inputs: { title: string }", editing).finds("`b` runs with no sandbox");
    parent.clone().child("inputs: { title: string }\nworkspace: worktree", editing).is_clean();
    parent
        .child(
            "inputs: { title: string }\nworkspace: worktree",
            &editing.replace("workspace", "dev"),
        )
        .finds("`b` runs with no sandbox");
}

#[test]
fn a_branch_is_exposed_to_what_a_later_one_writes() {
    let (build, edit) = (
        "{ id: b, run: [make] }",
        "{ id: e, agent: '${{ title }}', harness_tools: [Edit], sandbox: workspace }",
    );
    Files::of_steps("", &format!("- {{ id: p, parallel: [[{build}], [{edit}]] }}"))
        .finds("`b` runs with no sandbox");
    Files::of_steps(
        "",
        &format!("- {{ id: p, parallel: [[{build}, {edit}], [{{ id: c, call: core.echo }}]] }}"),
    )
    .is_clean();
}

#[test]
fn a_capability_is_a_sink_by_its_command_and_by_the_policy() {
    let agent = |tool| {
        Files::of_steps("", &format!("- {{ id: a, agent: '${{{{ title }}}}', tools: [{tool}] }}"))
    };
    agent("search").finds("the script of `search`");
    agent("find").is_clean();
    Files::of_steps("", "- { id: a, agent: '${{ title }}', using: script }")
        .finds("nothing keeps to reading");

    let call = Files::of_steps("", "- { id: a, call: sql, with: { query: '${{ title }}' } }");
    let forbid =
        |test| format!(r#"{OPEN} forbid (principal, action == Action::"sql", resource) {test};"#);
    for test in [
        "unless { context.approved }",
        r#"unless { context.args.query == "" && context.approved }"#,
        "when { context.untrusted }",
    ] {
        call.clone().policy(&forbid(test)).is_clean();
    }
    for test in [
        r#"when { context.args.query like "drop*" } unless { context.approved }"#,
        r#"unless { principal == User::"ana" }"#,
    ] {
        call.clone().policy(&forbid(test)).finds("the arguments of `sql`");
    }
}
