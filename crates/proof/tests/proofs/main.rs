//! What is proved of workflows that are only text.

#![cfg(test)]

mod bounds;
mod facts;
mod injections;
mod text;

use troth_gate::Policy;
use troth_load::{Loaded, Snapshot};
use troth_plan::{Definition, Finding};
use troth_testkit::*;

const PROJECT: &str = r#"
    policy: policy.cedar
    secrets: { TOKEN: { env: TOKEN } }
    agents: { script: { command: [sh] } }
    sandboxes:
      dev: { network: [registry.example], write: [~/.cache], protect: [tests/] }
      wide: { network: [registry.example, other.example], write: [~/.cache] }
    capabilities:
      issues: { class: read, untrusted: true, http: { url: "https://forge.example/issues", headers: { key: "${{ secrets.TOKEN }}" } } }
      download: { class: write, untrusted: true, command: [gh, run, download] }
      comment: { class: write, args: { body: string }, http: { method: POST, url: "https://forge.example/comments", body: "${{ body }}" } }
      label: { class: write, accepts_untrusted: true, args: { name: string }, command: [gh, issue, edit, --add-label, "${{ name }}"] }
      sql: { class: destructive, args: { query: string }, http: { method: POST, url: "https://db.example:8443/", body: "${{ query }}" } }
      search: { class: read, args: { words: string }, command: [sh, -c, "grep -r ${{ words }}"] }
      find: { class: read, args: { words: string }, command: [grep, -r, --, "${{ words }}"] }
      child: { class: write, workflow: child.troth.yaml }
    "#;

const OPEN: &str = "permit (principal, action, resource);";
const CAREFUL: &str = r#"
    permit (principal, action, resource);
    forbid (principal, action in [Action::"write", Action::"destructive"], resource)
    when { context.untrusted && (principal is Agent || action in Action::"destructive") } unless { context.approved };
    "#;

#[derive(Clone)]
struct Files {
    flow: String,
    child: String,
    policy: String,
}

impl Files {
    fn new(flow: &str) -> Self {
        Self {
            flow: dedent(flow),
            child: "workflow: child\nactivities: { a: {} }".to_owned(),
            policy: OPEN.to_owned(),
        }
    }

    /// One activity, whose contract has those of the usual variables that its steps name.
    fn of_steps(top: &str, steps: &str) -> Self {
        Self::new(&flow("flow", top, steps))
    }

    fn child(self, top: &str, steps: &str) -> Self {
        Self { child: flow("child", top, steps), ..self }
    }

    fn policy(self, policy: &str) -> Self {
        Self { policy: policy.to_owned(), ..self }
    }

    /// It must have no fault but the proofs'.
    #[track_caller]
    fn load(&self) -> (Definition, Policy) {
        let files = [
            (FLOW, &*self.flow),
            ("child.troth.yaml", &self.child),
            ("troth.yaml", &dedent(PROJECT)),
            ("policy.cedar", &self.policy),
        ];
        let mut snapshot =
            Snapshot::default().with(files.map(|(name, text)| (name.to_owned(), text.to_owned())));
        let Loaded { definition, mut findings } =
            troth_load::workflow(&mut snapshot, FLOW).unwrap();
        let (policy, faults) =
            Policy::new(&definition.project, Some(&snapshot.read("policy.cedar").unwrap()));
        findings.extend(faults);
        assert!(
            troth_check::Checked::new(&definition, &mut findings).is_some(),
            "{findings:#?}\n{}",
            self.flow
        );
        (definition, policy)
    }

    #[track_caller]
    fn findings(&self) -> Vec<Finding> {
        let (definition, policy) = self.load();
        troth_proof::findings(&definition, &policy)
    }

    #[track_caller]
    fn finds(&self, part: &str) {
        let messages: Vec<_> = self.findings().into_iter().map(|finding| finding.message).collect();
        assert!(
            matches!(&messages[..], [only] if only.contains(part)),
            "not {part:?}: {messages:#?}\n{}",
            self.flow
        );
    }

    #[track_caller]
    fn is_clean(&self) {
        assert_eq!(self.findings(), [], "{}", self.flow);
    }
}

fn flow(name: &str, top: &str, steps: &str) -> String {
    let words: Vec<_> = steps.split(|c: char| !c.is_alphanumeric()).collect();
    let variables = [
        ("text", "{ type: string, default: '' }"),
        ("more", "{ type: string, default: '' }"),
        ("list", "{ type: array, default: [] }"),
        ("count", "{ type: integer, default: 0 }"),
        ("kind", "{ type: string, enum: [a, b], default: a }"),
        ("good", "{ type: boolean, default: false }"),
        ("fine", "{ type: boolean, default: false }"),
    ];
    let writes: Vec<_> = variables
        .iter()
        .filter(|(name, _)| words.contains(name))
        .map(|(name, ty)| format!("{name}: {ty}"))
        .collect();
    let reads: Vec<_> = ["title", "flag"].into_iter().filter(|name| words.contains(name)).collect();
    let inputs = "inputs: { title: { type: string, untrusted: true, default: '' }, flag: { type: boolean, default: false } }";
    let steps: String = dedent(steps).lines().map(|line| format!("      {line}\n")).collect();
    format!(
        "workflow: {name}\n{}\n{top}\nactivities:\n  main:\n    reads: [{}]\n    writes: {{ {} }}\n    steps:\n{steps}",
        if top.contains("inputs:") { "" } else { inputs },
        reads.join(", "),
        writes.join(", ")
    )
}
