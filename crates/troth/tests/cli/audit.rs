//! `troth audit RUN`, on records that have been tampered with.

use troth_ledger::Head;

use crate::support::*;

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
pub(crate) fn find(bodies: &[Value], kind: &str, part: &str) -> usize {
    let is_wanted =
        |body: &Value| body["record"]["event"]["type"] == kind && body.to_string().contains(part);
    bodies.iter().position(is_wanted).unwrap_or_else(|| panic!("no {kind} with {part}"))
}

pub(crate) fn event<'a>(bodies: &'a mut [Value], kind: &str, part: &str) -> &'a mut Value {
    &mut bodies[find(bodies, kind, part)]["record"]["event"]
}

#[test]
fn the_exit_code_follows_the_verdict() {
    let project = Project::with_activity("steps: [{ id: s, call: core.echo }]");
    let run = project.run(0);
    project.assert_audit_passes(&run);
    forge(&project, id(&run), |bodies| _ = bodies.pop());
    assert_eq!(project.json(3, &["audit", id(&run)])["verdict"], "indeterminate");
    project.database().execute("UPDATE events SET body = body || ' ' WHERE seq = 1", []).unwrap();
    project.troth(&["audit", id(&run)]).exits(1).says("broken_chain at event 1");
    project.troth(&["show", id(&run)]).exits(2).says("is damaged");
}
