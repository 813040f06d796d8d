//! More work than there is room for, and more to show than fits on a page.

use crate::support::*;

fn limited(project: &Project, limit: &str) -> Ran {
    let script = format!("ulimit {limit} && exec \"$0\" run {FLOW} --json");
    project.program("sh").args(["-c", &script, TROTH]).output().unwrap().into()
}

#[test]
fn effects_wait_for_open_files_and_none_fails() {
    let items = json!((0..64).collect::<Vec<_>>());
    let project = Project::with_activity(&format!(
        "steps: [{{ id: all, for_each: '{items}', concurrency: 64, steps: [{{ id: s, run: [sh, -c, 'echo >> began; sleep 0.2'] }}] }}]"
    ));
    limited(&project, "-n 200").exits(0).says("open files have run out");
    assert_eq!(project.read("began").len(), 64);
}

#[test]
fn a_command_gets_the_limit_that_troth_was_given() {
    let project = Project::with_activity("steps: [{ id: s, run: [sh, -c, 'ulimit -n > limit'] }]");
    limited(&project, "-S -n 300").exits(0);
    assert_eq!(project.read("limit"), "300\n");
}

#[test]
fn the_inbox_and_a_run_s_events_can_be_read_a_page_at_a_time() {
    let project = Project::with_activity("steps: [{ id: s, ask: Go?, options: [go] }]");
    let asked = [(); 3].map(|()| question(&project.run(3)).to_owned());
    let site = project.site(&[]);
    let page = site.get("/inbox?offset=1&limit=1");
    assert_eq!((each(&page["questions"], "id"), &page["total"]), (vec![&*asked[1]], &json!(3)));
    assert_eq!(each(&site.get("/inbox")["questions"], "id"), asked);
    let events = |query| {
        site.get(&format!("/runs/{}/events{query}", id(&project.json(0, &["show", "last"]))))["events"].clone()
    };
    assert_eq!(items(&events("?offset=1&limit=2")), &items(&events(""))[1..3]);
}

#[test]
fn a_finding_far_along_one_line_is_shown_by_itself_with_its_true_column() {
    let steps: Vec<_> = (0..300)
        .map(|n| json!({ "id": format!("s{n}"), "run": ["é"] }))
        .chain([json!({ "id": "t", "run": ["ls"], "wrong": 1 })])
        .collect();
    let line = json!({ "workflow": "flow", "activities": { "a": { "steps": steps } } }).to_string();
    let column = line[..line.find("\"wrong\"").unwrap()].chars().count() + 1;
    let ran =
        Project::with_flow(&line).troth(&["check"]).exits(1).says(&format!("{FLOW}:1:{column}"));
    assert!(ran.stdout.len() + ran.stderr.len() < 1500, "{ran:?}");
}

#[test]
fn an_array_that_a_loop_adds_to_is_stored_once_and_shown_whole() {
    let add = r#"{ id: add, set: { items: "${{ items + ['the item of turn ' + string(size(items))] }}" } }"#;
    let project = Project::with_flow(&one_activity(
        "outputs: [items]",
        &format!(
            "writes: {{ items: {{ type: array, default: [] }} }}\nsteps:
  - {{ id: first, while: size(items) < 200, max: 200, steps: [{add}] }}
  - {{ id: both, parallel: [[{}]] }}
  - {{ id: second, while: size(items) < 400, max: 200, steps: [{}] }}
  - {{ id: gate, run: [test, -e, go] }}",
            add.replace("id: add", "id: branch"),
            add.replace("id: add", "id: more"),
        ),
    ));
    let failed = project.run(1);
    assert_has(failed["error"].clone(), "gate");
    let expected: Vec<_> = (0..400).map(|n| format!("the item of turn {n}")).collect();
    let writes: Vec<_> = project
        .events(id(&failed), "step_finished")
        .into_iter()
        .filter_map(|event| event["writes"].get("items").cloned())
        .collect();
    assert_eq!(writes.len(), 400);
    assert!(
        writes.iter().all(|whole| *whole == json!(expected[..items(whole).len()]))
            && items(&writes[399]).len() == 400
    );
    let site = project.site(&[]);
    let changes = &site.get(&format!("/runs/{}/timeline", id(&failed)))["changes"];
    assert_eq!(items(changes).last().unwrap()["values"]["items"], json!(expected));
    assert_has(site.page(&format!("/runs/{}", id(&failed))), "Only the new items of items");
    drop(site);
    let stored: i64 = project
        .database()
        .query_row("SELECT sum(length(bytes)) FROM blobs", [], |row| row.get(0))
        .unwrap();
    assert!(stored < 50_000, "{stored}");
    project.write("go", "");
    let retried = project.json(0, &["retry", id(&failed)]);
    assert_eq!(retried["outputs"]["items"], json!(expected));
    project.assert_audit_passes(&retried);
}
