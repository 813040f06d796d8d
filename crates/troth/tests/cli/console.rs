//! What the console's pages say, where no browser is needed to see it.

use crate::{
    decisions::propose,
    harnesses::{Harness, call, submit},
    support::*,
};

#[test]
fn a_failed_run_shows_every_failure_and_every_step() {
    let project = Project::with_activity(
        r#"
        steps:
          - { id: flaky, run: [sh, -c, 'test -e once || { touch once; echo first try >&2; false; }'], retry: { attempts: 2 } }
          - { id: minor, run: [sh, -c, 'echo shrugged off; false'], on_error: {} }
          - { id: many, while: 'true', max: 400, on_max: continue, steps: [{ id: tick, call: core.echo }] }
          - { id: last, run: [sh, -c, 'printf "\033[31m2 tests\033[0m failed"; false'] }
        "#,
    );
    let (run, site) = (project.run(1), project.site(&[]));
    let page = |query| site.page(&format!("/runs/{}{query}", id(&run)));
    ["2 tests failed", r#"<rect class="failed""#, "301 to 404 of 404"]
        .into_iter()
        .for_each(|part| assert_has(page(""), part));
    assert!(!page("").contains('\u{1b}'));
    ["Attempt 1: ", "first try", "shrugged off", ">handled<", "main/tick[0]"]
        .into_iter()
        .for_each(|part| assert_has(page("?steps=1"), part));

    project
        .database()
        .execute(
            "UPDATE events SET hash = (SELECT hash FROM events WHERE seq = 1) WHERE seq = 3",
            [],
        )
        .unwrap();
    ["broken_chain", r#"badge bad">fail"#].into_iter().for_each(|part| assert_has(page(""), part));
    assert_has(site.page("/"), "is damaged");
}

#[test]
fn a_real_client_s_transcript_and_its_failed_call_are_shown() {
    for harness in Harness::both("") {
        let project = &harness.project;
        project.write("troth.yaml", &project.read("troth.yaml").replace(">> notes", "&& false"));
        let run = harness.json(
            0,
            json!([call("note", json!({ "text": "hi" })), submit(json!(3)), "All counted."]),
            &["run", FLOW],
        );
        let site = project.site(&[]);
        let page = site.page(&format!("/runs/{}", id(&run)));
        let ruling = page
            .split(r#"id="policy""#)
            .nth(1)
            .unwrap()
            .split("<tr>")
            .find(|row| row.contains(">note "))
            .unwrap();
        assert!(ruling.contains(r#"badge bad">failed"#) && !ruling.contains("allowed"), "{ruling}");
        assert_has(site.page(&format!("/runs/{}/transcripts/0", id(&run))), "All counted.");
    }
}

#[test]
fn runs_are_found_by_text_and_time_and_charted_once_they_have_ended() {
    let steps = "reads: [what]\nsteps: [{ id: q, when: what == 'ask', ask: Go?, options: [go] }, { id: a, assert: what != 'Pear', message: no such fruit }]";
    let project = Project::with_flow(&one_activity("inputs: { what: string }", steps));
    let run = |code, what: &str| project.json(code, &["run", FLOW, "-i", &format!("what={what}")]);
    let (pear, apple, waiting) = (run(1, "Pear"), run(0, "apple"), run(3, "ask"));
    let site = project.site(&[]);
    let found =
        |query: &str| each(&site.get(&format!("/runs?limit=2&{query}"))["runs"], "run").join(" ");
    assert_eq!(
        [
            found("text=pEAR"),
            found("text=such+fruit"),
            found("until=1h"),
            found("text=apple&since=1h")
        ],
        [id(&pear), id(&pear), "", id(&apple)]
    );
    assert!(
        site.page("/runs?text=fruit").contains(id(&pear))
            && !site.page("/runs?text=fruit").contains(id(&apple))
    );

    assert_has(site.page("/runs?since=2020-01-01"), ">Pear<");
    assert_has(site.page("/inbox"), r#"<span class="text">ask<"#);
    let (status, page) = site.send(&site.token, "GET /runs?since=soon", &[], "");
    assert!(
        status == 400 && page.contains(r#"value="soon""#) && page.contains("such as"),
        "{page}"
    );

    let page = site.page("/workflows/flow");
    let chart = page.split("<figure").nth(1).unwrap().split("</figure>").next().unwrap();
    assert!(chart.contains(id(&apple)) && !chart.contains(id(&waiting)));
    ["no such fruit", "Go?", "Finished"]
        .into_iter()
        .for_each(|part| assert_has(site.page("/"), part));
    assert_eq!(site.send(&site.token, "GET /login", &[], "").0, 303);
    assert!(!site.send("", "GET /login", &[], "").1.contains("unknown, expired"));
}

#[test]
fn the_second_to_answer_is_told_who_was_first() {
    let project = Project::with_flow(
        &(dedent(NIGHTLY) + "      - { id: hold, ask: Go on?, options: [go, stop] }\n"),
    );
    let (run, decision, site) = (project.run(3), propose(&project, SHRINK), project.site(&[]));
    let page = site.page("/");
    let key = page.split(r#"name="form_key" value=""#).nth(1).unwrap().split('"').next().unwrap();
    for (question, first, second) in [(question(&run), "go", "stop"), (&decision, "keep", "change")]
    {
        Ran::from(
            project.command(&["answer", question, first]).env("USER", "ben").output().unwrap(),
        )
        .exits(0);
        let (status, page) = site.send(
            &site.token,
            &format!("POST /questions/{question}/answer"),
            &[],
            &format!("form_key={key}&option={second}"),
        );
        assert_eq!(status, 409);
        assert_has(
            page,
            &format!("ben has answered this with `{first}`. Your answer was not taken."),
        );
    }
}

#[test]
fn a_paused_schedule_skips_its_slots_until_it_is_resumed() {
    let project = Project::with_flow(&one_activity(
        "schedule: { cron: '* * * * * *' }",
        "steps: [{ id: s, wait: 1h }]",
    ));
    project.troth(&["schedules", FLOW, "--pause"]).exits(0).says("paused by ana");
    let site = project.site(&[]);
    eventually("a slot is skipped", || {
        site.page("/workflows/flow").contains("ana has paused the schedule")
    });
    assert_eq!(site.get("/runs")["runs"], json!([]));
    project.troth(&["schedules", "--resume"]).exits(0);
    eventually("a slot fires, and says what it waits for", || {
        site.page("/").contains("It waits: ")
    });
    assert_has(site.page("/"), ", until <time");
    site.api(403, "POST /do", json!({ "prompt": "Anything." }));
}

#[test]
fn a_message_is_shown_while_no_agent_has_heard_it() {
    let project = Project::with_activity(
        "steps: [{ id: q, ask: Go?, options: [go] }, { id: t, agent: Go. }]",
    );
    let run = project.run(3);
    project.json(0, &["tell", id(&run), "Mind the gap."]);
    assert_has(project.site(&[]).page(&format!("/runs/{}", id(&run))), "yet: Mind the gap.");
}
