//! Dropping old runs.

use std::time::Duration;

use troth_engine::{audit::Verdict::Pass, housekeeping, lists::RunFilter};

use crate::support::*;

#[test]
fn prune_drops_only_old_finished_runs_with_their_children() {
    let large = "x".repeat(5000);
    let project = Project::with_activity(&format!("steps: [{{ id: s, call: inner }}, {{ id: e, call: core.echo, with: {{ a: {large} }} }}, {{ id: q, ask: Go?, options: [go] }}]"))
        .file("troth.yaml", "capabilities: { inner: { class: read, workflow: inner.troth.yaml } }")
        .file("inner.troth.yaml", &one_activity("", "steps: [{ id: s, call: core.echo }]"))
        .file("edit.troth.yaml", &one_activity("workspace: worktree", "steps: [{ id: s, run: [touch, new] }]"));
    project.commit("first");
    let [finished, waiting] = [project.run(Waiting), project.run(Waiting)];
    project.answer(Completed, &finished, "go");
    project.run_file(Completed, "edit.troth.yaml", &());
    let prune = |age, is_dry_run| housekeeping::prune(&project.ledger(), age, is_dry_run).unwrap();
    assert_eq!(prune(Duration::from_secs(3600), false).runs.len(), 0);
    assert_eq!(prune(Duration::ZERO, true).runs.len(), 2);

    let pruned = json!(prune(Duration::ZERO, false));
    let left = project.runs(RunFilter { includes_unlisted: true, ..RunFilter::default() });
    assert_eq!((text(&pruned["runs"][0]), left.len()), (id(&finished), 3));
    assert_has(pruned["kept"].clone(), "holds changes");
    assert!(!project.home.join("runs").join(id(&finished)).exists());
    project.audit(Pass, &project.answer(Completed, &waiting, "go"));
}
