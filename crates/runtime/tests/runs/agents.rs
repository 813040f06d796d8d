//! Agents that are plain commands, and agents that cannot be started.

use crate::support::*;

fn project(script: &str) -> Project {
    let flow = one_activity(
        "inputs: { hidden: { type: string, default: not-for-agents } }\noutputs: [count]",
        "writes: { count: integer }\nsteps: [{ id: s, agent: Count., returns: [count] }]",
    );
    Project::with_flow(&flow)
        .file("troth.yaml", "agents: { default: { command: [sh, agent.sh] } }")
        .file("agent.sh", script)
}

#[test]
fn refused_returns_are_corrected_a_bounded_number_of_times() {
    let project = project(
        r#"grep -q "must be an integer" && echo '{"count": 2}' || echo '{"count": "two"}'"#,
    );
    assert_eq!(project.run(Completed)["outputs"]["count"], 2);
    project.write("agent.sh", r#"echo x >> tries; echo '{"count": 2, "hidden": "mine"}'"#);
    assert_has(
        project.run(Failed)["error"].clone(),
        "refused 4 times: there is no return `hidden`",
    );
    assert_eq!(project.read("tries").lines().count(), 4);
}

#[test]
fn a_missing_harness_or_an_unreadable_reply_gives_the_remedy_and_the_run_resumes() {
    let project = project("echo Sure, here you go");
    let retry = |status, run: &Value| {
        let run = id(run).into();
        project.runtime().retry_stalled(&run).unwrap();
        project.resume(status, &run)
    };
    let run = project.run(Waiting);
    assert_has(run["error"].clone(), "must print one JSON object");
    project.write("agent.sh", r#"echo '{"count": 1}'"#);
    retry(Completed, &run);

    project
        .write("troth.yaml", "agents: { default: { harness: claude-code, command: [./claude] } }");
    let run = project.run(Waiting);
    assert_has(run["error"].clone(), "npm install -g @anthropic-ai/claude-code");
    std::fs::copy("/bin/echo", project.root.join("claude")).unwrap();
    eventually("the copy can be run", || project.program("./claude").output().is_ok());
    assert_has(retry(Waiting, &run)["error"].clone(), "no reply that can be read");
}
