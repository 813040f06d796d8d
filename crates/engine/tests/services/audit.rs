//! Audits of records that have been tampered with.

use troth_engine::audit::Verdict::{Fail, Indeterminate, Pass};
use troth_ledger::Head;

use crate::support::*;

const BRANCHING: &str = r#"
    workflow: flow
    outputs: [size]
    start: measure
    activities:
      measure:
        writes: { size: integer, long: string }
        allow: [unread-write]
        steps:
          - { id: echo, call: core.echo, with: { n: 1 }, set: { size: "${{ result.n }}" } }
          - { id: seq, run: [seq, 1000], set: { long: "${{ result.stdout }}" } }
        next:
          - { when: size > 5, to: big }
          - { to: small }
      big: {}
      small: {}
    "#;

/// Rewrites a run as a forger with the database would: the chain and the index stay whole.
pub(crate) fn forge(project: &Project, run: &str, edit: impl FnOnce(&mut Vec<Value>)) {
    let database = project.database();
    let mut select =
        database.prepare("SELECT body FROM events WHERE run = ?1 ORDER BY seq").unwrap();
    let bodies = select.query_map([run], |row| row.get::<_, String>(0)).unwrap();
    let mut bodies: Vec<Value> =
        bodies.map(|body| serde_json::from_str(&body.unwrap()).unwrap()).collect();
    edit(&mut bodies);
    database.execute("DELETE FROM events WHERE run = ?1", [run]).unwrap();
    let mut hash = Head::start(&run.into()).hash.to_string();
    for (seq, body) in bodies.iter().enumerate() {
        hash = troth_plan::digest::sha256(format!("{hash}{body}")).to_string();
        database
            .execute(
                "INSERT INTO events VALUES (?1, ?2, ?3, ?4)",
                (run, seq, &hash, body.to_string()),
            )
            .unwrap();
    }
    database
        .execute("UPDATE runs SET length = ?2, hash = ?3 WHERE id = ?1", (run, bodies.len(), hash))
        .unwrap();
}

/// The place of the first event of a kind whose JSON holds `part`.
fn find(bodies: &[Value], kind: &str, part: &str) -> usize {
    let is_wanted =
        |body: &Value| body["record"]["event"]["type"] == kind && body.to_string().contains(part);
    bodies.iter().position(is_wanted).unwrap_or_else(|| panic!("no {kind} with {part}"))
}

fn event<'a>(bodies: &'a mut [Value], kind: &str, part: &str) -> &'a mut Value {
    &mut bodies[find(bodies, kind, part)]["record"]["event"]
}

#[test]
fn editing_removing_or_cutting_off_events_never_passes() {
    let project = Project::with_flow(BRANCHING);
    let length = project.ledger().records(&id(&project.run(Completed)).into()).unwrap().len();
    for seq in 0..length {
        for sql in [
            "UPDATE events SET body = body || ' ' WHERE seq =",
            "DELETE FROM events WHERE seq =",
            "DELETE FROM events WHERE seq >=",
        ] {
            let run = project.run(Completed);
            project.database().execute(&format!("{sql} {seq} AND run = ?1"), [id(&run)]).unwrap();
            let report = project.audit(Fail, &run);
            assert_eq!(
                (&report["violations"][0]["kind"], &report["violations"][0]["index"]),
                (&json!("broken_chain"), &json!(seq)),
                "{sql}"
            );
        }
    }
    let run = project.run(Completed);
    forge(&project, id(&run), |bodies| _ = bodies.pop());
    assert_eq!(project.audit(Indeterminate, &run)["verdict"], "indeterminate");

    let run = project.run(Completed);
    project
        .database()
        .execute("UPDATE blobs SET bytes = replace(bytes, '999', '998')", [])
        .unwrap();
    assert_has(project.audit(Fail, &run), "missing or altered");
    assert_has(project.ledger().run(&id(&run).into()).unwrap_err().to_string(), "is damaged");
}

#[test]
fn a_whole_chain_that_breaks_the_definition_fails() {
    type Edit = fn(&mut Vec<Value>);
    let project = Project::with_flow(BRANCHING);
    let forgeries: [(&str, Edit); 8] = [
        ("illegal_transition", |bodies| {
            event(bodies, "activity_entered", "small")["activity"] = json!("big")
        }),
        ("unexpected_target_state", |bodies| {
            event(bodies, "step_finished", "/echo")["writes"]["size"] = json!(9)
        }),
        ("undeclared_write", |bodies| {
            event(bodies, "step_finished", "/echo")["writes"]["other"] = json!(1)
        }),
        ("ungoverned_effect", |bodies| _ = bodies.remove(find(bodies, "call_started", "/seq"))),
        ("forbidden_action", |bodies| {
            event(bodies, "call_started", "/echo")["call"]["capability"] = json!("host.run")
        }),
        ("skipped_step", |bodies| bodies.retain(|body| !body.to_string().contains("/seq"))),
        ("post_terminal", |bodies| bodies.push(bodies[2].clone())),
        ("no_progress", |bodies| _ = bodies.drain(1..bodies.len() - 1)),
    ];
    let untouched = project.run(Completed);
    forge(&project, id(&untouched), |_| {});
    project.audit(Pass, &untouched);
    for (kind, edit) in forgeries {
        let run = project.run(Completed);
        forge(&project, id(&run), edit);
        assert_eq!(each(&project.audit(Fail, &run)["violations"], "kind"), [kind]);
    }
}

#[test]
fn an_index_that_differs_from_the_events_fails_the_audit() {
    for edit in [
        "UPDATE runs SET status = 'completed'",
        "UPDATE runs SET cost_usd = 9",
        "UPDATE runs SET is_listed = 0",
        "UPDATE runs SET workflow = 'other'",
        "UPDATE runs SET started_at = 0",
        "UPDATE runs SET wake_at = 1",
        "UPDATE questions SET body = replace(body, 'Wipe it?', 'Keep it?')",
        "DELETE FROM questions",
    ] {
        let project = Project::with_activity("steps: [{ id: q, ask: Wipe it?, options: [go] }]");
        let run = project.run(Waiting);
        project.audit(Indeterminate, &run);
        project.database().execute(edit, []).unwrap();
        assert_eq!(
            each(&project.audit(Fail, &run)["violations"], "kind"),
            ["altered_index"],
            "{edit}"
        );
    }
}

#[test]
fn what_a_newer_troth_wrote_is_called_newer_and_not_damaged() {
    let project = Project::with_activity("steps: [{ id: s, call: core.echo }]");
    let ledger = project.engine().ledger().clone();
    let edits: [fn(&mut Vec<Value>); 2] = [
        |bodies| bodies[2]["record"]["event"] = json!({ "type": "run_labelled" }),
        |bodies| bodies[0]["record"]["event"]["language"] = json!(99),
    ];
    for edit in edits {
        let run = project.run(Completed);
        forge(&project, id(&run), edit);
        assert_has(ledger.run(&id(&run).into()).unwrap_err().to_string(), "newer Troth");
        let audit = troth_engine::audit::audit_run(&ledger, &id(&run).into(), &[]).unwrap();
        assert_eq!(json!(audit)["verdict"], "indeterminate");
    }
}
