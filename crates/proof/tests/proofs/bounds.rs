//! Bounds, and what widens them.

use troth_proof::bounds::Bounds;

use crate::*;

impl Files {
    fn bounds(&self) -> Bounds {
        let (definition, policy) = self.load();
        Bounds::of(&definition, &policy)
    }
}

const WORK: &str = "
    - { id: get, call: issues, timeout: 10s, retry: { attempts: 3, backoff: 1s } }
    - id: loop
      while: flag
      max: 2
      steps:
        - { id: fix, agent: Fix., harness_tools: [Edit], sandbox: dev, timeout: 1m, limits: { cost_usd: 1.5 } }
        - { id: rest, wait: 5s }
    - { id: wipe, call: sql, with: { query: x }, timeout: 1s }
    ";

#[test]
fn loops_attempts_and_the_policy_count() {
    let approved = format!(
        r#"{OPEN} forbid (principal, action == Action::"sql", resource) unless {{ context.approved }};"#
    );
    let bounds = json!(Files::of_steps("", WORK).policy(&approved).bounds());
    let expected = json!({
        "cost_usd": 3.0, "duration_s": 164.0, "calls": { "agent.run": 2, "issues": 3, "sql": 1 }, "needs_approval": ["sql"],
        "hosts": ["db.example:8443", "forge.example", "registry.example"], "writes": ["run.dir", "workspace", "~/.cache"],
        "secrets": ["TOKEN"], "unbounded": [],
    });
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(key, value)| assert_eq!(&bounds[key], value, "{key}"));

    let denied = json!(
        Files::of_steps("", WORK)
            .policy(&approved.replace(" unless { context.approved }", ""))
            .bounds()
    );
    assert_eq!((&denied["always_denied"], denied["calls"].get("sql")), (&json!(["sql"]), None));
}

#[test]
fn what_has_no_bound_names_the_step_and_the_key() {
    let steps = "- { id: fix, agent: Fix., harness_tools: [Bash], tools: [comment] }\n- { id: each, for_each: list, steps: [{ id: s, call: child }] }";
    let files = |top| Files::of_steps(top, steps).child("", "- { id: in, call: issues }");
    let blamed = |bounds: Bounds| {
        Vec::from_iter(
            bounds
                .unbounded
                .iter()
                .map(|each| format!("{} {} {}", each.bound, each.step, each.key.as_ref().unwrap())),
        )
    };
    assert_eq!(
        blamed(files("").bounds()),
        [
            "cost_usd main/fix limits.cost_usd",
            "duration_s main/each limits.duration",
            "calls.child main/each limits.calls",
            "calls.comment main/fix limits.calls",
            "calls.issues main/each limits.calls",
            "hosts main/fix sandbox",
            "writes main/fix sandbox",
        ]
    );
    let limited = files("sandbox: workspace\nlimits: { cost_usd: 2, duration: 1h, steps: 9, calls: { comment: 4, host.run: 50 } }").bounds();
    assert_eq!(
        json!(limited.calls),
        json!({ "agent.run": 1, "child": 9, "comment": 4, "host.run": 50, "issues": 9 })
    );
    assert_eq!(
        (limited.cost_usd, limited.duration_s, blamed(limited).len()),
        (Some(2.0), Some(3600.0), 0)
    );
}

#[test]
fn a_change_widens_only_where_more_can_be_done() {
    let old = Files::of_steps("", WORK).policy(CAREFUL);
    let widened = |new: &Files| {
        Vec::from_iter(
            new.bounds().widened_from(&old.bounds()).into_iter().map(|each| each.message),
        )
        .join("; ")
    };
    let edited = |from, to| Files { flow: old.flow.replace(from, to), ..old.clone() };
    for (new, expected) in [
        (edited("max: 2", "max: 3"), "cost: $3 → $4.5"),
        (
            edited("sandbox: dev", "sandbox: wide"),
            "it may reach `other.example`; it is no longer so that each sandbox protects `tests/`",
        ),
        (edited("sandbox: dev", "sandbox: none"), "`main/fix` may write anywhere"),
        (edited("call: issues", "call: download"), "calls of `download`: 0 → 3"),
        (edited("untrusted: true, ", ""), "`title` of `flow` is untrusted"),
        (old.clone().policy(OPEN), "`sql` needs approval"),
    ] {
        assert_has(widened(&new), expected);
    }
    for new in [edited("max: 2", "max: 1"), edited("Fix.", "Mend."), edited("id: get", "id: fetch")]
    {
        assert_eq!(widened(&new), "");
    }
    assert_eq!(old.bounds().widened_from(&edited("sandbox: dev", "sandbox: none").bounds()), []);
}

#[test]
fn a_guard_that_is_loosened_widens() {
    let policy = format!(
        r#"{OPEN} forbid (principal, action == Action::"sql", resource) when {{ context.args.query == "drop" }};"#
    );
    let steps = "- { id: q, ask: Go?, options: [y], roles: [lead] }\n- { id: s, call: sql, with: { query: x } }";
    let old = Files::of_steps("workspace: worktree\nlimits: { tokens: 10 }", steps).policy(&policy);
    for (from, to, expected) in [
        (r#""drop""#, r#""zzz""#, "is held to"),
        (", roles: [lead]", "", "the role that answers `main/q` may be any"),
        ("[y]", "[y], default: y, after: 1s", "waits for a person"),
        ("tokens: 10", "tokens: 11", "10 → 11"),
        ("workspace: worktree", "", "works in a worktree"),
        ("workspace: worktree", "workspace: { copy: [.env] }", "may be `.env`"),
    ] {
        let new = Files {
            flow: old.flow.replace(from, to),
            policy: policy.replace(from, to),
            ..old.clone()
        };
        assert_has(json!(new.bounds().widened_from(&old.bounds())), expected);
    }
}
