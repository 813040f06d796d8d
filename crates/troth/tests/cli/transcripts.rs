//! Reading transcripts, joining them to the ledger, and bundles.

use std::fs;

use crate::{
    audit::{event, find, forge},
    harnesses::{Harness, call, submit},
    support::*,
};

#[test]
fn a_transcript_is_summarised_even_when_its_only_line_is_cut() {
    let call = r#"{"type":"assistant","message":{"content":[{"type":"tool_use","id":"a","name":"Bash","input":{}}]}}"#;
    let project = Project::new().file("whole", call).file("cut", &call[..40]);
    assert_eq!(project.json(0, &["transcript", "whole"])["tool_calls"], 1);
    assert_eq!(project.json(0, &["transcript", "cut"])["bad_lines"], 1);
}

#[test]
fn a_clean_run_passes_and_each_planted_fault_is_caught_with_its_kind() {
    for harness in Harness::both("harness_tools: [Bash]") {
        let mut script = vec![harness.shell("echo Delete"), call("other", json!({}))];
        script.extend(
            (0..4)
                .map(|n| call("note", json!({ "text": n.to_string() })))
                .chain([submit(json!(3))]),
        );
        let (run, project) = (harness.json(0, script.into(), &["run", FLOW]), &harness.project);
        let report = project.json(0, &["audit", id(&run)]);
        let counters = [
            "ots_decisions_checked",
            "ots_decisions_skipped_as_unrecognized_name",
            "calls_refused",
        ]
        .map(|name| report["stats"][name].as_u64().unwrap());
        assert_eq!((&report["evidence_complete"], counters), (&json!(true), [6, 1, 1]));

        let mut clean = Vec::new();
        forge(project, id(&run), |bodies| clean = bodies.clone());
        for seed in 0..18 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (note, number) = (format!("\"text\":\"{}\"", rng.u8(..4)), json!(rng.u8(4..)));
            let mut bodies = clean.clone();
            let kind = match seed % 6 {
                0 => {
                    _ = bodies.remove(find(&bodies, "call_started", &note));
                    "unrecorded_call"
                }
                1 => {
                    bodies.insert(
                        find(&bodies, "call_started", &note),
                        bodies[find(&bodies, "call_denied", "")].clone(),
                    );
                    "denied_then_retried"
                }
                2 => {
                    event(&mut bodies, "step_finished", "")["writes"]["hidden"] = number;
                    "undeclared_write"
                }
                3 => {
                    event(&mut bodies, "step_finished", "")["writes"]["count"] = number;
                    "lost_write"
                }
                4 => {
                    event(&mut bodies, "call_started", &note)["call"]["args"]["text"] =
                        json!("else");
                    "unrecorded_call"
                }
                _ => {
                    _ = bodies.drain(1..bodies.len() - 1);
                    "no_progress"
                }
            };
            forge(project, id(&run), |stored| *stored = bodies);
            let violations = project.json(1, &["audit", id(&run)])["violations"].clone();
            assert_eq!(each(&violations, "kind"), [kind], "seed {seed}");
            assert_eq!(violations[0]["transcript"].is_string(), kind == "unrecorded_call");
        }

        forge(project, id(&run), |stored| *stored = clean);
        let stream = project.home.join(text(
            &project.events(id(&run), "agent_reported")[0]["report"]["transcripts"][0]["path"],
        ));
        fs::write(&stream, "{}").unwrap();
        project.troth(&["audit", id(&run)]).exits(1).says("does not match the digest");
        fs::remove_file(&stream).unwrap();
        project.troth(&["audit", id(&run)]).exits(3).says("is missing");
    }
}

#[test]
fn a_bundle_is_audited_elsewhere_with_only_the_public_key() {
    for harness in Harness::both("").into_iter().take(1) {
        let run = harness.json(
            0,
            json!([call("note", json!({ "text": "a" })), submit(json!(1))]),
            &["run", FLOW],
        );
        let (bundle, key) = (
            harness.project.troth(&["export", id(&run)]).exits(0).stdout,
            harness.project.troth(&["key"]).stdout,
        );
        let elsewhere = Project::new().file("bundle", &bundle).file("key.pem", &key);
        let report = elsewhere.json(0, &["audit", "--bundle", "bundle", "--key", "key.pem"]);
        assert_eq!(report, harness.project.json(0, &["audit", id(&run)]));
        elsewhere.troth(&["audit", "--bundle", "bundle"]).exits(3).says("not known here");
        elsewhere.write("own.pem", &elsewhere.troth(&["key"]).stdout);
        elsewhere
            .troth(&["audit", "--bundle", "bundle", "--key", "own.pem"])
            .exits(1)
            .says("bad_signature");
        elsewhere.write("bundle", &bundle.replacen("\"payload\": \"eyJ", "\"payload\": \"eyK", 1));
        elsewhere
            .troth(&["audit", "--bundle", "bundle", "--key", "key.pem"])
            .exits(1)
            .says("bad_signature");
    }
}
