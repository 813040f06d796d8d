//! What agents spend, and the limits on it.

use crate::support::*;

const WORK: &str = "{ id: work, agent: Review. }";
const ENDLESS: &str = "
    while True:
        reply()
        time.sleep(0.5)";

fn working(top: &str, script: &str, settings: &str) -> Project {
    with_client(&one_activity(top, &format!("steps: [{WORK}]")), script, "", settings)
}

#[test]
fn one_limit_binds_concurrent_agents_in_child_runs() {
    let steps = "steps: [{ id: each, for_each: [1, 2, 3, 4], concurrency: 4, steps: [{ id: s, call: inner }] }]";
    let settings = "capabilities: { inner: { class: write, workflow: inner.troth.yaml } }";
    let project =
        with_client(&one_activity("limits: { cost_usd: 0.4 }", steps), ENDLESS, "", settings)
            .file("inner.troth.yaml", &one_activity("", &format!("steps: [{WORK}]")));
    let run = project.run(Failed);
    assert_has(run["error"].clone(), "`limits.cost_usd`");
    let (served, shown) =
        (project.read("replies").lines().count(), run["cost_usd"].as_f64().unwrap());
    assert!((14..=17).contains(&served), "{served} replies");
    assert!(shown > 0.4 && shown <= served as f64 * 0.03 + 1e-9, "${shown}");
}

#[test]
fn what_a_killed_agent_spent_is_counted() {
    let run = working("", "reply()\nreply()\nos.kill(os.getpid(), 9)", "").run(Failed);
    assert_eq!(
        [&run["cost_usd"], &run["cost_known"], &run["tokens"]],
        [&json!(0.06), &json!(true), &json!(12_000)]
    );
}

#[test]
fn a_price_is_the_project_s_then_the_client_s_and_otherwise_unknown() {
    let own = "prices: { mine: { input: 1, output: 2 } }";
    for (settings, total, cost, is_known) in
        [(own, "5", 0.007, true), ("", "5", 5.0, true), ("", "None", 0.0, false)]
    {
        let run = working("", &format!("reply('mine')\nend(total_cost_usd={total})"), settings)
            .run(Completed);
        assert_eq!((&run["cost_usd"], &run["cost_known"]), (&json!(cost), &json!(is_known)));
    }
}

#[test]
fn tokens_bind_a_model_with_no_price() {
    let script = ENDLESS.replace("reply()", "reply('mine')");
    let of_step =
        one_activity("", "steps: [{ id: work, agent: Review., limits: { tokens: 10000 } }]");
    for project in
        [working("limits: { tokens: 10000 }", &script, ""), with_client(&of_step, &script, "", "")]
    {
        let run = project.run(Failed);
        assert_has(run["error"].clone(), "`limits.tokens`");
        assert_eq!(run["tokens"], 12_000);
    }
}

#[test]
fn agents_wait_once_the_project_s_budget_is_spent() {
    let project = working("", "reply()\nend()", "budget: { cost_usd: 0.05, per: 6s }");
    project.run(Completed);
    project.run(Completed);
    let run = project.run(Waiting);
    assert_eq!(
        (&run["waiting_for"]["kind"], project.read("replies").lines().count()),
        (&json!("budget"), 2)
    );
    project.assert_audit_passes(&outwait(&project, Completed, &run));
}
