//! `troth audit --spec`

use crate::support::*;

#[test]
fn a_spec_is_pinned_by_a_flag_or_by_a_transcript() {
    let spec = "[automaton]\nname = 'Bill'\nstates = ['Draft', 'Sent']\n[[action]]\nname = 'Send'\nfrom = ['Draft']\nto = 'Sent'\n";
    let digest = troth_plan::digest::sha256(spec);
    let row = json!({ "entity_type": "Bill", "entity_id": "1", "action": "Send", "success": true, "source": "Entity", "from_status": "Draft", "to_status": "Sent" });
    let ots = json!({ "trajectory_id": "t", "metadata": { "spec_version": digest }, "turns": [] });
    let project = Project::new()
        .file("spec.toml", spec)
        .file("rows", &format!("{row}\n"))
        .file("ots", &format!("{ots:#}"));
    let audit = |more: &[&str]| {
        project.troth(&[&["audit", "--spec", "spec.toml", "--rows", "rows"], more].concat())
    };
    audit(&[]).exits(3).says("unresolved");
    audit(&["--spec-version", &digest]).exits(0);
    audit(&["--spec-version", &digest[..12]]).exits(2);
    audit(&["--transcript", "ots"]).exits(0);
    project.write("rows", &format!("{:#}", json!([row])));
    audit(&["--transcript", "ots"]).exits(0);
    project.write("rows", &json!([row, row]).to_string());
    audit(&["--transcript", "ots"]).exits(1).says("state_discontinuity");
}
