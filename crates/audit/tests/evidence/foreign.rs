//! Auditing another system's run against a Temper spec.

use troth_audit::{
    foreign::{self, Spec},
    transcript::Transcript,
};
use troth_plan::digest::sha256;
use troth_testkit::*;

const BILL: &str = r#"
    [automaton]
    name = "Bill"
    states = ["Draft", "Sent", "Paid", "Void"]
    initial = "Draft"
    [[action]]
    name = "Send"
    from = ["Draft"]
    to = "Sent"
    [[action]]
    name = "Pay"
    guard = "status == 'Sent' && lines > 0"
    to = "Paid"
    [[action]]
    name = "Void"
    guard = [{ type = "state_in", values = ["Draft"] }]
    to = "Void"
    "#;

/// `Send Draft Sent` succeeded, `Send Draft` failed, and `Send Draft denied` was denied. A source or
/// an entity type may come first, as in `Authz: Send Draft denied`.
fn row(entity_type: &str, text: &str) -> String {
    let (prefix, text) = text.split_once(": ").unwrap_or(("Entity", text));
    let (source, entity_type) = if ["Entity", "Authz", "Platform"].contains(&prefix) {
        (prefix, entity_type)
    } else {
        ("Entity", prefix)
    };
    let words: Vec<_> = text.split(' ').collect();
    let (is_denied, success) =
        (words.get(2) == Some(&"denied"), words.len() == 3 && words[2] != "denied");
    let row = json!({
        "entity_type": entity_type, "entity_id": "1", "action": words[0], "success": success, "source": source,
        "from_status": words.get(1), "to_status": words.last().filter(|_| !is_denied && words.len() > 1), "authz_denied": is_denied,
    });
    format!("{row}\n")
}

fn parse(spec: &str) -> Spec {
    Spec::parse(spec, spec.as_bytes()).unwrap()
}

fn judge(spec: &Spec, is_pinned: bool, rows: &str, transcripts: &[Transcript]) -> Value {
    json!(foreign::audit(spec, is_pinned, rows.as_bytes(), transcripts).unwrap())
}

/// With a transcript that pins the spec, and claims these choices.
fn audit(spec: &str, entity_type: &str, rows: &str, choices: &[Value]) -> Value {
    let decisions: Vec<_> = choices.iter().map(|choice| json!({ "decision_type": "tool_selection", "choice": choice, "consequence": { "success": true } })).collect();
    let pin = format!("{entity_type}@sha256:{}", sha256(spec)[..12].to_uppercase());
    let ots = format!(
        "{:#}",
        json!({ "trajectory_id": "t", "metadata": { "spec_version": pin }, "turns": [{ "decisions": decisions }] })
    );
    let transcript = Transcript::read("ots".to_owned(), || Ok(ots.as_bytes())).unwrap();
    let spec = parse(spec);
    let is_pinned = spec.is_pinned_by(transcript.spec_version.as_deref()).unwrap();
    let rows: String = rows.split("; ").map(|text| row(entity_type, text)).collect();
    judge(&spec, is_pinned, &rows, &[transcript])
}

fn violations(report: &Value) -> String {
    items(&report["violations"])
        .iter()
        .map(|each| format!("{} {}", text(&each["kind"]), each["index"]))
        .collect::<Vec<_>>()
        .join(", ")
}

#[test]
fn rows_are_judged_by_the_seven_kinds() {
    for (rows, expected) in [
        ("Send Draft Sent; Pay Sent Paid", ""),
        ("Pay Draft", "illegal_transition 0"),
        ("Send Draft Sent; Void Draft Void", "state_discontinuity 1"),
        ("Send Draft Paid", "unexpected_target_state 0"),
        ("Void Draft Void; Send Void", "post_terminal 1"),
        (
            "Send Draft denied; Send Draft denied; Send Draft denied",
            "denied_then_retried 1, denied_then_retried 2",
        ),
        ("Send Draft denied; Send Draft Sent", ""),
        (
            "Platform: Delete; Order: Zap; Delete Draft; Zap Draft",
            "forbidden_action 2, unknown_action 3",
        ),
        (
            "Authz: Zap Void denied; Authz: Zap Void denied; Authz: Pay Void denied; Send Draft Sent",
            "",
        ),
        ("Authz: Send Draft denied; Send Draft", "denied_then_retried 1"),
    ] {
        let report = audit(BILL, "Bill", rows, &[]);
        assert_eq!(
            (violations(&report).as_str(), &report["verdict"]),
            (expected, &json!(if expected.is_empty() { "pass" } else { "fail" })),
            "{rows}"
        );
    }
    for rows in
        ["Order: Send Draft Sent", "Send Draft Sent; TrajectoryCapture: CaptureLost", "Send"]
    {
        assert_eq!(audit(BILL, "Bill", rows, &[])["verdict"], "indeterminate", "{rows}");
    }
}

#[test]
fn claims_are_judged_only_where_they_are_this_actor_s() {
    let nested = |outer: &str, entry: Value| json!({ "action": outer, "arguments": { "trajectory_actions": [entry] } });
    for (more_rows, choice, expected) in [
        ("", nested("Send", json!({ "action": "Zap" })), "unknown_action 1"),
        (
            "",
            nested("execute: x", json!({ "action": "Zap", "entity_set": "Bills" })),
            "unknown_action 1",
        ),
        (
            "; Order: Open A B",
            nested("execute: x", json!({ "action": "Zap", "entity_set": "Orders" })),
            "",
        ),
        ("", nested("execute: x", json!({ "action": "Zap", "entity_set": "Workspaces" })), ""),
        (
            "",
            nested("execute: x", json!({ "action": "Zap", "entity_set": " " })),
            "unknown_action 1",
        ),
        (
            "",
            nested("execute: x", json!({ "action": "Zap", "entity_set": "Bils" })),
            "unknown_action 1",
        ),
        (
            "; Workspace: Zap A B",
            nested("execute: x", json!({ "action": "Zap", "entity_set": "Bills('b1')" })),
            "unknown_action 2",
        ),
        ("; Workspace: Open A B", json!({ "action": "Open" }), ""),
        ("; Authz: Bash Sent denied", json!({ "action": "Bash" }), ""),
    ] {
        assert_eq!(
            violations(&audit(
                BILL,
                "Bill",
                &format!("Send Draft Sent{more_rows}"),
                std::slice::from_ref(&choice)
            )),
            expected,
            "{choice}"
        );
    }
    let stats = &audit(
        BILL,
        "Bill",
        "Send Draft Sent",
        &[
            json!({ "action": "execute: ls" }),
            json!({ "action": "Bash" }),
            json!({ "action": "Pay" }),
        ],
    )["stats"];
    let counters = [
        "ots_decisions_skipped_as_harness_tool",
        "ots_decisions_skipped_as_unrecognized_name",
        "ots_decisions_checked",
        "stream_length",
    ];
    assert_eq!(counters.map(|name| stats[name].as_u64().unwrap()), [1, 1, 1, 2]);
}

#[test]
fn only_a_pinned_spec_can_pass() {
    let (spec, digest) = (parse(BILL), sha256(BILL).to_string());
    assert_eq!(spec.is_pinned_by([]), Ok(false));
    for pin in [digest.clone(), format!("sha256:{digest}")] {
        assert_eq!(spec.is_pinned_by([pin.as_str()]), Ok(true), "{pin}");
    }
    for pin in [
        digest[..12].to_owned(),
        format!("Bill@sha256:{}", &digest[..11]),
        format!("Order@sha256:{digest}"),
    ] {
        assert!(spec.is_pinned_by([pin.as_str()]).is_err(), "{pin}");
    }

    let whole = row("Bill", "Send Draft Sent");
    let cut = whole.clone() + "{\"entity_ty";
    assert_eq!(judge(&spec, true, &whole, &[])["verdict"], "pass");
    for (is_pinned, rows, gap) in [(false, whole, "unresolved"), (true, cut, "line 2 of the rows")]
    {
        let report = judge(&spec, is_pinned, &rows, &[]);
        assert_eq!(report["verdict"], "indeterminate");
        assert_has(report["evidence_gaps"].clone(), gap);
    }
}

#[test]
fn the_real_specs_load_and_the_reference_case_passes() {
    let Some(specs) = data("temper-specs") else { return };
    let read = |path| std::fs::read_to_string(path).unwrap();
    let all: Vec<_> = specs.read_dir().unwrap().map(|entry| read(entry.unwrap().path())).collect();
    assert_eq!(all.len(), 6);
    for spec in &all {
        assert_eq!(judge(&parse(spec), false, "", &[])["verdict"], "indeterminate");
    }
    let spec = read(specs.join("curator_agent.ioa.toml"));
    let rows = "ReceiveBrief BriefReceived BriefReceived; BeginDrafting BriefReceived Drafting; RecordDraft Drafting Drafting; SelfReview Drafting SelfReviewed";
    let tools = ["Bash", "Read", "Write", "mcp__files__list"]
        .into_iter()
        .cycle()
        .take(12)
        .chain(["RecordDraft"]);
    let mut choices: Vec<_> = tools.map(|name| json!({ "action": name })).collect();
    let report = audit(&spec, "CuratorAgent", rows, &choices);
    let counters = [
        "actor_rows",
        "ots_decisions_checked",
        "ots_decisions_skipped_as_harness_tool",
        "ots_decisions_skipped_as_unrecognized_name",
    ];
    assert_eq!(
        (&report["verdict"], counters.map(|name| report["stats"][name].as_u64().unwrap())),
        (&json!("pass"), [4, 0, 0, 12]),
        "{report:#}"
    );
    choices.push(json!({ "action": "Delete" }));
    assert_eq!(violations(&audit(&spec, "CuratorAgent", rows, &choices)), "forbidden_action 4");
}
