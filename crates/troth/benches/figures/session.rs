//! Serving `work-package` to fresh workers, over a pipe as an editor would.

use std::{
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{TROTH, median, resident_peak, scratch};

struct Client {
    server: Child,
    output: BufReader<std::process::ChildStdout>,
    requests: u32,
}

impl Client {
    /// The reply's text, and how long it took.
    fn call(&mut self, name: &str, arguments: Value) -> (String, Duration) {
        self.requests += 1;
        let request = format!(
            "{}\n",
            json!({ "jsonrpc": "2.0", "id": self.requests, "method": "tools/call", "params": { "name": name, "arguments": arguments } })
        );
        let (began, mut line) = (Instant::now(), String::new());
        self.server.stdin.as_ref().unwrap().write_all(request.as_bytes()).unwrap();
        self.output.read_line(&mut line).unwrap();
        let (took, reply) = (began.elapsed(), serde_json::from_str::<Value>(&line).unwrap());
        assert!(reply["result"]["isError"].is_null(), "{reply}");
        (reply["result"]["content"][0]["text"].as_str().unwrap().to_owned(), took)
    }
}

fn definition(text: &str) -> Value {
    serde_json::from_str(text.rsplit("\n\n---\n\n").next().unwrap()).unwrap()
}

fn technique_steps(steps: &Value) -> Vec<&Value> {
    steps
        .as_array()
        .into_iter()
        .flatten()
        .flat_map(|step| {
            if step["kind"] == "technique" { vec![step] } else { technique_steps(&step["steps"]) }
        })
        .collect()
}

pub(crate) fn run() {
    let corpus =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/workflow-server/corpus");
    if !corpus.exists() {
        return println!("  skipped: {} is missing", corpus.display());
    }
    let (folder, began) = (scratch(), Instant::now());
    let mut command = Command::new(TROTH);
    command
        .arg("mcp")
        .arg(corpus)
        .args(["--protocol", "workflow-server"])
        .env("TROTH_HOME", folder.path());
    let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut client =
        Client { output: BufReader::new(server.stdout.take().unwrap()), server, requests: 0 };
    let index = definition(
        &client.call("start_session", json!({ "workflow_id": "work-package" })).0,
    )["session_index"]
        .clone();
    println!("  cold start to a first session: {:.2?}", began.elapsed());

    let front = definition(&client.call("get_workflow", json!({ "session_index": index })).0);
    let (mut gets, mut moves, mut sizes) =
        (Vec::new(), Vec::new(), std::collections::BTreeMap::new());
    let (mut to, mut rng) = (front["initialActivity"].clone(), fastrand::Rng::with_seed(9));
    let mut index = index;
    while gets.len() < 300 || sizes.len() < 15 {
        moves.push(
            client.call("next_activity", json!({ "session_index": index, "activity_id": to })).1,
        );
        let worker =
            json!({ "session_index": index, "agent_id": format!("worker-{}", gets.len()) });
        let with = |key: &str, value: Value| {
            worker
                .as_object()
                .cloned()
                .into_iter()
                .flatten()
                .chain([(key.to_owned(), value)])
                .collect::<Value>()
        };
        let (text, took) = client.call("get_activity", with("context_tokens", 200_000.into()));
        gets.push(took);
        let activity = definition(&text);
        sizes.entry(to.to_string()).or_insert_with(|| {
            let fetch = |step: &Value| {
                client.call("get_technique", with("step_id", step["id"].clone())).0.chars().count()
            };
            (
                text.chars().count(),
                technique_steps(&activity["steps"]).into_iter().map(fetch).sum::<usize>(),
            )
        });
        for step in
            activity["steps"].as_array().unwrap().iter().filter(|step| step["kind"] == "checkpoint")
        {
            client.call("yield_checkpoint", with("checkpoint_id", step["id"].clone()));
            client.call("respond_checkpoint", with("option_id", step["options"][0]["id"].clone()));
        }
        let stub =
            front["activities"].as_array().unwrap().iter().find(|stub| stub["id"] == to).unwrap();
        let onward: Vec<_> = stub["next"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|next| *next != "__terminal__")
            .collect();
        to = rng.choice(onward).cloned().unwrap_or_else(|| {
            index = definition(
                &client.call("start_session", json!({ "workflow_id": "work-package" })).0,
            )["session_index"]
                .clone();
            front["initialActivity"].clone()
        });
    }
    let (given, fetched): (Vec<usize>, Vec<usize>) = sizes.into_values().unzip();
    let (given, fetched) = (given.iter().sum::<usize>(), fetched.iter().sum::<usize>());
    println!(
        "  get_activity: {:.2?}\n  next_activity: {:.2?}",
        median(&mut gets),
        median(&mut moves)
    );
    println!(
        "  characters from get_activity: {given}; with every step's technique fetched too: {}",
        given + fetched
    );
    println!("  peak memory: {} MB", resident_peak(client.server.id()));
    drop(client.server.stdin.take());
    client.server.wait().unwrap();
}
