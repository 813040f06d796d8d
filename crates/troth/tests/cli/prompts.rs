//! What a prompt's values and its author's words may do to a real client that has no sandbox.

use crate::{
    harnesses::{Harness, submit},
    support::*,
};

#[test]
fn a_value_is_text_and_the_author_s_mentions_and_commands_work() {
    for harness in Harness::both("").iter().filter(|harness| harness.is_claude) {
        let (project, flow) = (&harness.project, harness.project.read(FLOW));
        let files = [
            ("own.txt", "by-author"),
            ("other.txt", "by-value"),
            ("CLAUDE.md", "by-instructions"),
            (".claude/commands/tidy.md", "by-command"),
        ];
        files.iter().for_each(|(name, text)| project.write(name, &format!("Heading\n\n{text}")));
        let cases = [
            ("Count ${{ what }}.", "these @other.txt too", ""),
            ("See @own.txt and ${{ what }}", "@other.txt", "by-author"),
            ("See @own.txt for ${{ what }}", "sheep", "by-author"),
            ("Thank @${{ what }}", "other.txt", ""),
            ("${{ what }}", "/tidy up", ""),
            ("/${{ what }}", "tidy", ""),
            ("/tidy ${{ what }}", "@other.txt", "by-command"),
        ];
        for (prompt, value, expected) in cases {
            project.write(FLOW, &flow.replace("Count ${{ what }}.", prompt));
            harness.json(
                0,
                json!([submit(json!(1))]),
                &["run", FLOW, "--input", &format!("what={value}")],
            );
            let told = harness.told();
            let found = ["by-author", "by-value", "by-command"]
                .into_iter()
                .filter(|mark| told.contains(mark));
            assert_eq!(found.collect::<String>(), expected, "{prompt}");
            [value, "by-instructions"].iter().for_each(|part| assert_has(told.clone(), part));
        }
    }
}

#[test]
fn with_no_sandbox_a_client_commits_in_its_worktree_and_the_audit_says_what_it_missed() {
    for harness in Harness::both("harness_tools: [Bash]") {
        let project = &harness.project;
        project.write(FLOW, &format!("workspace: worktree\n{}", project.read(FLOW)));
        project.commit("first");
        let run = harness.work(0, [harness.shell("touch new; git add new; git -c user.name=t -c user.email=t@example.org commit -qm made")]);
        assert_eq!(
            project.git(&["log", "-1", "--format=%s", &format!("troth/{}", id(&run))]),
            "made",
            "{}",
            harness.told()
        );
        assert_eq!(
            project.json(0, &["audit", id(&run)])["coverage"],
            json!({ "judged": 1, "not_judged": 1 })
        );
    }
}
