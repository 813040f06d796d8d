//! A value is read back as it came, or is refused aloud, whichever way it came in.

use fastrand::Rng;

use crate::{attached::Client, support::*};

/// JSON text, since some of these are values that no parser here holds.
fn awkward(rng: &mut Rng, depth: u32) -> String {
    const LEAVES: [&str; 22] = [
        "null",
        "true",
        "0",
        "-0.0",
        "0.1",
        "1e308",
        "5e-324",
        "1.7976931348623157e308",
        "9007199254740991",
        "-9007199254740991",
        "9007199254740993",
        "18446744073709551616",
        "-123456789012345678901234",
        r#""""#,
        r#""\u0000""#,
        r#""é\ud83d\ude00\r\n""#,
        r#""${{ x }}""#,
        r#""12345678901234567890123""#,
        "[]",
        "{}",
        r#"{"a":1,"$serde_json::private::RawValue":"1"}"#,
        r#"{"":0,"a/b~":1}"#,
    ];
    let several =
        |rng: &mut Rng| (0..rng.usize(1..4)).map(|_| awkward(rng, depth + 1)).collect::<Vec<_>>();
    match rng.u8(..if depth < 2 { 10 } else { 5 }) {
        0..=3 => rng.choice(LEAVES).unwrap().to_owned(),
        4 => format!("\"{}\"", "long ".repeat(rng.usize(200..260))),
        5 => {
            let levels = rng.choice([60, 63, 64, 100, 118, 122, 124, 126, 127, 200]).unwrap();
            format!("{}{}", "[".repeat(levels), "]".repeat(levels))
        }
        6 | 7 => format!("[{}]", several(rng).join(",")),
        _ => {
            let fields = several(rng)
                .into_iter()
                .enumerate()
                .map(|(key, item)| format!(r#""k/{key}":{item}"#));
            format!("{{{}}}", fields.collect::<Vec<_>>().join(","))
        }
    }
}

/// With no library, which is the very thing that might round it.
fn is_spelled_alike(read: &Value, sent: &str) -> bool {
    let integers = |text: &str| {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !".-+".contains(c));
        words
            .filter(|word| word.len() > 15 && word.parse::<i128>().is_ok())
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    let text = read.to_string();
    serde_json::from_str::<Value>(sent).is_ok_and(|sent| sent == *read)
        && integers(&text) == integers(sent)
        && text.contains("RawValue") == sent.contains("RawValue")
}

/// A workflow for each route, each of which leaves the value in `got`.
const ROUTES: [(&str, &str); 8] = [
    ("stdout", "{ id: s, run: [cat, value.json], set: { got: '${{ result.json }}' } }"),
    ("function", "{ id: s, run: [cat, value.json], set: { got: '${{ json(result.stdout) }}' } }"),
    (
        "element",
        "{ id: s, run: [cat, value.json], set: { text: '[${{ result.stdout }}]' } }, { id: e, for_each: json(text), steps: [{ id: k, set: { got: '${{ item }}' } }] }",
    ),
    ("http", "{ id: s, call: fetch, set: { got: '${{ result }}' } }"),
    ("returns", "{ id: s, agent: Go., returns: [got] }"),
    ("doubt", "{ id: s, agent: Go., using: absent, returns: [got] }"),
    ("input", "{ id: s, set: { got: '${{ given }}' } }"),
    ("attached", "{ id: s, agent: Go., returns: [got] }"),
];

#[test]
fn every_value_that_any_route_accepts_is_read_back_equal() {
    let mut project =
        Project::new().file("agent.sh", r#"printf '{"got": %s}' "$(cat value.json)""#);
    let file = project.root.join("value.json");
    let url = serve(move |_| (200, std::fs::read_to_string(&file).unwrap()));
    project.write("troth.yaml", &format!(
        "agents: {{ default: {{ command: [sh, agent.sh] }}, absent: {{ command: [./absent] }} }}\ncapabilities: {{ fetch: {{ class: read, http: {{ url: '{url}' }} }} }}"
    ));
    for (name, steps) in ROUTES {
        let (top, reads) =
            if name == "input" { ("inputs: { given: object }", "given") } else { ("", "") };
        let text = if name == "element" { ", text: string" } else { "" };
        let flow = one_activity(
            top,
            &format!("reads: [{reads}]\nwrites: {{ got: object{text} }}\nsteps: [{steps}]"),
        );
        project = project.file(
            &format!("{name}.troth.yaml"),
            &flow.replace("workflow: flow", &format!("workflow: {name}")),
        );
    }
    let (site, mut editor) = (project.site(&["--rate", "10000"]), Client::new(&project));
    let (mut rng, mut accepted, mut refused) = (Rng::with_seed(15), [0; 11], 0);
    for round in 0..24 {
        let sent = format!(r#"{{"v":{}}}"#, awkward(&mut rng, 0));
        project.write("value.json", &sent);
        project.write("inputs.yaml", &format!("given: {sent}"));
        let run = |name: &str, more: &[&str]| {
            project
                .troth(&[&["run", &format!("{name}.troth.yaml"), "--json"], more].concat())
                .json()
        };
        let stalled = run("doubt", &[]);
        let task = editor.call("start", &json!({ "workflow": "attached" }));
        let submit = tool_call(
            round,
            "submit",
            &json!({ "task": task["task"]["id"], "values": { "got": "VALUE" } }),
        );
        editor.send(&submit.replace(r#""VALUE""#, &sent));
        let (status, reply) = site.send(
            &site.token,
            "POST /api/v1/runs",
            &[],
            &format!(r#"{{"workflow": "input", "inputs": {{"given": {sent}}}}}"#),
        );
        let posted: Value = serde_json::from_str(&reply).unwrap();
        let runs = [
            run("stdout", &[]),
            run("function", &[]),
            run("element", &[]),
            run("http", &[]),
            run("returns", &[]),
            project
                .troth(&[
                    "answer",
                    question(&stalled),
                    "done",
                    "--set",
                    &format!("got={sent}"),
                    "--json",
                ])
                .json(),
            run("input", &["-i", &format!("given={sent}")]),
            run("input", &["--inputs", "inputs.yaml"]),
            if status == 201 { site.once(&posted, "completed") } else { posted },
            task,
        ];
        for (route, run) in runs.iter().enumerate().filter(|(_, run)| run["run"].is_string()) {
            // A new process has only the ledger to go by.
            let read = project.json(0, &["show", id(run)]);
            if read["status"] == "completed" {
                assert!(
                    is_spelled_alike(&read["variables"]["got"], &sent),
                    "route {route} changed {sent}"
                );
                accepted[route] += 1;
            } else {
                refused += 1;
            }
        }
        let call = project.troth(&["call", "fetch", "--json"]).json();
        project.json(0, &["show", id(&call)]);
        let kept = &project.events(id(&call), "step_finished");
        assert_eq!(kept.len(), usize::from(call["handle"].is_string()), "{call}");
        accepted[10] += kept.len();
    }
    assert!(accepted.iter().all(|count| *count >= 8) && refused >= 20, "{accepted:?} {refused}");
}

#[test]
fn a_quiet_run_still_prints_its_warnings() {
    Project::with_activity(r"steps: [{ id: s, run: [printf, 'Z\374rich'] }]")
        .troth(&["run", FLOW, "--quiet"])
        .exits(0)
        .says("warning: step `main/s`: the stdout of `printf` has bytes that are not UTF-8");
}
