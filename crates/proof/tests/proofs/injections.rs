//! Patterns from public reports, each as a workflow of Troth's, with the change that mends it.

use crate::*;

enum Mend {
    Replace(&'static str, &'static str),
    /// By a policy that asks a person.
    Approval,
}

use Mend::*;

const EVENT: &str = "inputs: { title: string }\ntriggers: [{ webhook: { name: in, secret: TOKEN }, inputs: { title: '${{ event.title }}' } }]";

/// The report, the top of the workflow, its steps, the sink, and the mend.
const PATTERNS: [(&str, &str, &str, &str, Mend); 16] = [
    (
        "Nx, 2025: a pull request's title in a shell script",
        EVENT,
        r#"- { id: s, run: [bash, -c, 'echo "Checking ${{ title }}"'] }"#,
        "the script",
        Replace(r#"${{ title }}"']"#, r#"$1"', bash, "${{ title }}"]"#),
    ),
    (
        "Ultralytics, 2024: a branch's name in a shell script",
        EVENT,
        r#"- { id: s, run: [sh, -c, 'git pull origin ${{ title }}'] }"#,
        "the script",
        Replace("${{ title }}']", r#"-- "$REF"'], env: { REF: "${{ title }}" }"#),
    ),
    (
        "tj-actions/changed-files, 2023: files' names in a loop",
        "",
        r#"
        - { id: get, call: issues, set: { list: "${{ result }}" } }
        - { id: each, for_each: list, steps: [{ id: s, run: [sh, -c, "wc -l ${{ item }}"] }] }
        "#,
        "the script",
        Replace(r#"[sh, -c, "wc -l ${{ item }}"]"#, r#"[wc, -l, --, "${{ item }}"]"#),
    ),
    (
        "tj-actions/branch-names, 2025: an escaped name that is evaluated again",
        EVENT,
        r#"- { id: s, run: [bash, -c, 'eval printf %s "$NAME"'], env: { NAME: "${{ title }}" } }"#,
        "code that is put together",
        Replace("eval ", ""),
    ),
    (
        "GitHub Security Lab, on untrusted input: a comment in JavaScript",
        EVENT,
        r#"- { id: s, run: [node, -e, "console.log('${{ title }}')"] }"#,
        "the script",
        Replace(r#"'${{ title }}')"]"#, r#"process.env.BODY)"], env: { BODY: "${{ title }}" }"#),
    ),
    (
        "SpotBugs, 2024: a fork's code is checked out and built",
        "workspace: { base: 'fork/${{ title }}' }",
        "- { id: s, run: [./mvnw, verify] }",
        "runs with no sandbox",
        Replace("verify]", "verify], sandbox: workspace"),
    ),
    (
        "Legit Security, 2022: a fork's artifact replaces a script",
        "",
        "
        - { id: get, call: download }
        - { id: s, run: [python3, scripts/report.py] }
        ",
        "runs with no sandbox",
        Replace("report.py]", "report.py], sandbox: workspace"),
    ),
    (
        "Legit Security, 2022: text from a fork becomes `NODE_OPTIONS`",
        "",
        r#"
        - { id: get, call: issues, set: { text: "${{ result.options }}" } }
        - { id: s, run: [node, report.js], env: { NODE_OPTIONS: "${{ text }}" } }
        "#,
        "`NODE_OPTIONS`",
        Replace(
            "text: { type: string, default: '' }",
            "text: { type: string, enum: ['', --no-warnings], default: '' }",
        ),
    ),
    (
        "Clinejection, 2026: an issue's title is shown to a triage agent that has a shell",
        EVENT,
        r#"- { id: s, agent: "Triage ${{ title }}.", harness_tools: [Read, Bash] }"#,
        "an agent with no sandbox, which has `Bash`",
        Replace("Bash]", "Bash], sandbox: workspace"),
    ),
    (
        "PromptPwnd, 2025: an issue reaches an agent through its environment, and the agent may post",
        EVENT,
        r#"- { id: s, agent: Label the issue in $BODY., env: { BODY: "${{ title }}" }, tools: [comment] }"#,
        "may call `comment`",
        Replace("[comment]", "[label]"),
    ),
    (
        "Invariant Labs, 2025: an agent reads public issues with one tool, and publishes with another",
        "",
        "- { id: s, agent: Look at the open issues., tools: [issues, comment] }",
        "may call `comment`",
        Approval,
    ),
    (
        "Supabase MCP, 2025: a support ticket steers an agent that may run SQL",
        "",
        r#"
        - { id: get, call: issues, set: { text: "${{ result.ticket }}" } }
        - { id: s, agent: Answer the ticket., sandbox: workspace, tools: [sql] }
        "#,
        "may call `sql`",
        Approval,
    ),
    (
        "CodeRabbit, 2025: a linter runs outside the sandbox, on a pull request's own settings",
        "",
        r#"
        - { id: get, run: [git, apply], stdin: "${{ title }}", sandbox: workspace }
        - { id: s, run: [rubocop] }
        "#,
        "runs with no sandbox",
        Replace("[rubocop]", "[rubocop], sandbox: workspace"),
    ),
    (
        "Vanna, 2024: code that a model wrote from a stranger's question is run",
        "",
        r#"
        - { id: plot, agent: "Write Python for ${{ title }}.", returns: [text] }
        - { id: s, run: [python3, -c, "${{ text }}"] }
        "#,
        "the script",
        Replace(
            "- { id: s,",
            "- { id: look, ask: Run it?, options: [{ id: run, vouch: [text] }] }\n      - { id: s,",
        ),
    ),
    (
        "Devin, 2025: an issue has an agent fetch an address that holds a secret",
        "",
        r#"- { id: s, agent: "Look into ${{ title }}.", harness_tools: [Read, WebFetch] }"#,
        "has `WebFetch`",
        Replace(", WebFetch", ""),
    ),
    (
        "GitHub Copilot, 2025: a steered agent edits the settings that the next agent runs under",
        "",
        r#"
        - { id: fix, agent: "Fix ${{ title }}.", harness_tools: [Edit], sandbox: workspace }
        - { id: s, agent: Release it., harness_tools: [Bash] }
        "#,
        "an agent with no sandbox",
        Replace("[Bash]", "[Bash], sandbox: workspace"),
    ),
];

#[test]
fn each_is_found_and_its_twin_is_clean() {
    for (report, top, steps, sink, mend) in PATTERNS {
        println!("{report}");
        let files = Files::of_steps(top, steps);
        files.finds(sink);
        match mend {
            Replace(from, to) => Files { flow: files.flow.replace(from, to), ..files }.is_clean(),
            Approval => files.policy(CAREFUL).is_clean(),
        }
    }
}
