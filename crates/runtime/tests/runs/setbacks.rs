//! Trouble with an agent's provider, and agents that are interrupted.

use crate::support::*;

const WAITS: &str = "limits: { wait: 1h }";
const SEND: &str = "capabilities: { send: { class: write, command: [sh, -c, 'echo x >> sent; [ ! -e slow ] || sleep 600'] } }";

fn counting(top: &str, script: &str, agent: &str) -> Project {
    let steps = "writes: { count: integer }\nsteps: [{ id: work, agent: Count., returns: [count], tools: [send] }]";
    with_client(&one_activity(&format!("outputs: [count]\n{top}"), steps), script, agent, SEND)
}

/// It meets a limit of so many seconds, and finishes once it is resumed.
fn limited(seconds: u32) -> String {
    format!(
        r#"
        note("starts")
        reply()
        if not is_resumed:
            say(type="rate_limit_event", rate_limit_info=dict(status="rejected", resetsAt=int(time.time()) + {seconds}))
            end("You've hit your limit", api_error_status=429)
        note("prompt", prompt)
        tool("submit", values=dict(count=3))
        end()
        "#
    )
}

#[test]
fn a_usage_limit_is_waited_out_and_the_conversation_goes_on() {
    let project = counting(WAITS, &limited(3), "");
    let run = project.run(Waiting);
    assert_eq!(run["waiting_for"]["kind"], "provider");
    let run = outwait(&project, Completed, &run);
    assert_eq!((&run["outputs"]["count"], &run["cost_usd"]), (&json!(3), &json!(0.06)));
    assert_has(project.read("prompt"), "You were interrupted (`claude` met a usage limit");
    project.assert_audit_passes(&run);
}

#[test]
fn runs_share_a_known_limit_and_a_child_inherits_the_patience() {
    let project = counting("", &limited(1800), "");
    project.write("inner.troth.yaml", &project.read(FLOW));
    project.write(FLOW, &one_activity(WAITS, "steps: [{ id: s, call: inner }]"));
    project.write(
        "troth.yaml",
        &project
            .read("troth.yaml")
            .replace("{ send:", "{ inner: { class: write, workflow: inner.troth.yaml }, send:"),
    );
    let [first, second] = [(); 2].map(|()| project.run(Waiting));
    assert_eq!(first["waiting_for"], second["waiting_for"]);
    assert_eq!(project.read("starts"), "x\n");
}

#[test]
fn trouble_fails_the_step_where_no_wait_is_asked_for_or_left() {
    for (top, advice) in [
        ("", "`troth retry`"),
        ("limits: { wait: 0s }", "`limits.wait`"),
        ("limits: { wait: 1m }", "left of `limits.wait`"),
    ] {
        let run = counting(top, &limited(1800), "").run(Failed);
        assert_has(run["error"].clone(), advice);
        assert_eq!(run["continue_with"], format!("troth retry {}", id(&run)));
    }
}

#[test]
fn overload_is_given_half_a_minute_at_first() {
    let project = counting(WAITS, "end('Overloaded', api_error_status=529)", "");
    let run = project.run(Waiting);
    let time = |value: &Value| text(value).parse::<jiff::Timestamp>().unwrap();
    let parked = project.runtime().ledger.records(&id(&run).into()).unwrap().pop().unwrap();
    assert_eq!(
        time(&run["waiting_for"]["until"]).duration_since(parked.at).as_secs_f64().round(),
        30.0
    );
}

#[test]
fn a_silent_client_is_continued_three_times_and_one_at_a_tool_is_left_alone() {
    let project = counting(WAITS, "note('starts')\nreply()\ntime.sleep(600)", "stall: 1s");
    assert_has(project.run(Failed)["error"].clone(), "no sign of life for 1s");
    assert_eq!(project.read("starts").lines().count(), 4);

    let script = "
        reply(content=[dict(type='tool_use', id='t', name='Bash')])
        time.sleep(3)
        tool('submit', values=dict(count=3))
        end()";
    let project = counting(WAITS, script, "stall: 2s");
    assert_eq!(project.events(id(&project.run(Completed)), "step_parked"), [""; 0]);
}

#[test]
fn accepted_work_stands_whatever_the_client_does_next() {
    for next in
        ["end('Overloaded', api_error_status=529)", "os.kill(os.getpid(), 9)", "time.sleep(600)"]
    {
        let run = counting("", &format!("tool('submit', values=dict(count=3))\n{next}"), "")
            .run(Completed);
        assert_eq!(run["outputs"]["count"], 3);
    }
    let project =
        counting("", "tool('submit', values=dict(count=3))\nnote('starts')\ntime.sleep(600)", "");
    let driving = project.spawn();
    eventually("it has submitted", || !project.read("starts").is_empty());
    project.resume(Completed, &driving.interrupt());
    assert_eq!(project.read("starts"), "x\n");
}

#[test]
fn only_the_client_s_records_tell_of_a_failed_login() {
    counting("", "reply()\nend('401 Unauthorized: check your API key, then /login')", "")
        .run(Failed);
    let run = counting("", "say(type='assistant', error='authentication_failed')\nend('No.')", "")
        .run(Waiting);
    assert_has(run["error"].clone(), "could not log in");
}

#[test]
fn an_interrupted_agent_goes_on_and_a_call_whose_result_it_lost_is_not_made_twice() {
    let script = "
        if not is_resumed:
            reply()
        note('results', tool('call', capability='send'))
        time.sleep(0 if is_resumed else 600)
        tool('submit', values=dict(count=3))
        end()";
    let project = counting(WAITS, script, "");
    let driving = project.spawn();
    eventually("the call has ended", || !project.read("results").is_empty());
    let run = project.resume(Completed, &driving.interrupt());
    assert_eq!(project.read("sent"), "x\n");
    assert_has(project.read("results"), "It has not been made twice");
    project.assert_audit_passes(&run);
}

#[test]
fn a_call_that_was_cut_short_is_asked_about_and_the_agent_is_told() {
    let script = "
        reply()
        note('prompt', prompt) if is_resumed else tool('call', capability='send')
        time.sleep(0 if is_resumed else 600)
        tool('submit', values=dict(count=3))
        end()";
    let project = counting(WAITS, script, "").file("slow", "");
    let driving = project.spawn();
    eventually("the call has begun", || !project.read("sent").is_empty());
    let run = project.resume(Waiting, &driving.interrupt());
    assert_eq!(
        [&run["questions"][0]["kind"], &run["questions"][0]["capability"]],
        ["in_doubt", "send"]
    );
    project.assert_audit_passes(&project.answer(Completed, &run, "done"));
    assert_has(project.read("prompt"), "That call took effect");
    assert_eq!(project.read("sent"), "x\n");
}

#[test]
fn a_command_agent_may_say_when_to_try_again() {
    let script = r#"
        [ -e tried ] && exit 0
        touch tried
        echo "{\"retry_at\": \"$(date -u -d '2 seconds' +%FT%TZ)\", \"reason\": \"busy\"}"
        exit 75"#;
    let project = Project::with_flow(&one_activity(WAITS, "steps: [{ id: work, agent: Go. }]"))
        .file("agent.sh", script)
        .file("troth.yaml", "agents: { default: { command: [sh, agent.sh] } }");
    let run = project.run(Waiting);
    assert_eq!(run["waiting_for"]["reason"], "agent `default`: busy");
    assert_eq!(outwait(&project, Completed, &run)["cost_known"], false);
}

#[test]
fn an_approval_that_was_used_is_not_offered_again_after_a_setback() {
    let script = "
        reply()
        if 'It has not been made yet' in prompt or not is_resumed:
            tool('call', capability='send')
            if is_resumed:
                say(type='rate_limit_event', rate_limit_info=dict(status='rejected', resetsAt=1))
            end('Limit' if is_resumed else None)
        tool('submit', values=dict(count=3))
        end()";
    let project = counting(WAITS, script, "");
    project.write("troth.yaml", &project.read("troth.yaml").replace("write", "destructive"));
    let run = project.run(Waiting);
    project.runtime().answer(&reply(&run, "approve")).unwrap();
    outwait(&project, Completed, &run);
    assert_eq!(
        (project.read("sent"), project.events(id(&run), "call_replayed").len()),
        ("x\n".to_owned(), 0)
    );
}
