//! Every format that Troth reads gives the same result however it was saved. Transcripts, which need
//! the public data, are in `transcripts.rs`.

use std::{fs, path::Path};

use crate::support::*;

type Saving = fn(&str) -> Vec<u8>;

const SAVINGS: [(&str, Saving); 5] = [
    ("a byte-order mark", |text| format!("\u{feff}{text}").into()),
    ("CRLF and blank lines", |text| format!("{text}\n\n\n").replace('\n', "\r\n").into()),
    ("no last line break", |text| text.trim_end().into()),
    ("UTF-16LE", |text| {
        format!("\u{feff}{text}")
            .replace('\n', "\r\n")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect()
    }),
    ("UTF-16BE", |text| {
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect()
    }),
];

/// `look` must give the same with all of `files` saved in each way.
#[track_caller]
fn assert_same(project: &Project, files: &[&str], look: impl Fn() -> Value) {
    let (texts, clean): (Vec<_>, _) = (
        files.iter().map(|file| fs::read_to_string(project.root.join(file)).unwrap()).collect(),
        look(),
    );
    for (name, save) in SAVINGS {
        files
            .iter()
            .zip(&texts)
            .for_each(|(file, text)| fs::write(project.root.join(file), save(text)).unwrap());
        assert_eq!(look(), clean, "with {name}");
    }
}

#[test]
fn workflows_with_their_project_policy_prompt_inputs_and_tests() {
    let project = Project::with_flow(
        "
        activities:
          main: { include: 'für alle/共有.troth.yaml#main' }
        outputs: [größe, asked]
        inputs: { größe: &text string, other: *text }
        workflow: flow
        ",
    )
    .file("für alle/共有.troth.yaml", &one_activity("", "steps:\n  - { returns: [asked], agent: { file: задача.md }, id: s }\nwrites: { asked: string }\nreads: [other]"))
    .file("für alle/задача.md", "Первая строка\n${{ other }}\n")
    .file("troth.yaml", "policy: règles.cedar\nagents:\n  default:\n    command: [python3, -c, 'import json, sys; print(json.dumps({\"asked\": json.load(sys.stdin)[\"prompt\"]}))']\n")
    .file("règles.cedar", "// Für alle\npermit (principal, action, resource)\nwhen { context.activity == \"main\" };\n")
    .file("inputs.yaml", "other: &same |-\n  no\n  大\ngröße: *same\n")
    .file("flow.test.yaml", "cases:\n  - name: größe\n    inputs: { größe: a, other: b }\n    stubs: { main/s: { asked: x } }\n    expect: { outputs: { asked: x } }\nworkflow: flow.troth.yaml\n");
    let files = [
        FLOW,
        "für alle/共有.troth.yaml",
        "für alle/задача.md",
        "troth.yaml",
        "règles.cedar",
        "inputs.yaml",
        "flow.test.yaml",
    ];
    assert_same(&project, &files, || {
        let outputs = project.json(0, &["run", FLOW, "--inputs", "inputs.yaml"])["outputs"].take();
        assert_eq!(
            [text(&outputs["größe"]), text(&outputs["asked"]).trim_end()],
            ["no\n大", "Первая строка\nno\n大"]
        );
        json!([project.json(0, &["test"]), project.json(0, &["check", FLOW])])
    });
}

#[test]
fn decisions_and_lane_declarations() {
    let project = Project::with_flow(NIGHTLY)
        .file("décision.yaml", &format!("options:\n  - {{ apply: &patch {SHRINK}, id: a }}\n  - {{ id: b, apply: *patch }}\nquestion: |-\n  Größe\n  ändern?\nworkflow: {FLOW}\n"))
        .file("lane ü.yaml", "outputs: &files [größe]\ninputs: *files\nbuild:\n  timeoutSeconds: 5\n  steps: [[echo, 大]]\nschema: troth/lane@1\n");
    let sorted = json!({ "schema": "troth/lane@1", "build": { "steps": [["echo", "大"]], "timeoutSeconds": 5 }, "inputs": ["größe"], "outputs": ["größe"] });
    project.write("lane.json", &format!("{sorted:#}"));
    assert_same(&project, &["décision.yaml", "lane ü.yaml", "lane.json"], || {
        let [yaml, json] = ["lane ü.yaml", "lane.json"]
            .map(|file| project.json(0, &["lane", "check", file, "--commit", &"a".repeat(40)]));
        assert_eq!(yaml, json);
        let decision = project.json(0, &["decision", "propose", "décision.yaml"]);
        json!([yaml, decision["question"], decision["options"]])
    });
}

#[test]
fn bundles_keys_specs_and_rows() {
    let project = Project::with_activity("steps: [{ id: s, call: core.echo, with: { a: 大 } }]")
        .file("spec.toml", "[[action]]\nto = 'Gesendet'\nfrom = ['Entwurf']\nname = 'Übergeben'\n[automaton]\ninitial = 'Entwurf'\nstates = ['Entwurf', 'Gesendet']\nname = 'Bill'\n")
        .file("rows.jsonl", &format!("{}\n", json!({ "action": "Übergeben", "entity_type": "Bill", "entity_id": "1", "success": true, "source": "Entity", "from_status": "Gesendet", "to_status": "Entwurf" })));
    project.json(0, &["export", id(&project.run(0)), "--output", "bündel.json"]);
    project.write("key.pem", text(&project.json(0, &["key"])["public_key"]));
    assert_same(&project, &["bündel.json", "key.pem", "spec.toml", "rows.jsonl"], || {
        json!([
            project.json(0, &["audit", "--bundle", "bündel.json", "--key", "key.pem"]),
            project.json(1, &["audit", "--spec", "spec.toml", "--rows", "rows.jsonl"])["violations"]
        ])
    });
}

#[test]
fn a_workflow_server_corpus() {
    let Some(corpus) = data("workflow-server/corpus-with-contracts") else { return };
    let project = Project::new();
    Ran::from(
        project
            .program("cp")
            .args(["-r", "--no-preserve=mode"])
            .arg(corpus)
            .arg("corpus")
            .output()
            .unwrap(),
    )
    .exits(0);
    let listing =
        Ran::from(project.program("find").args(["corpus", "-type", "f"]).output().unwrap()).stdout;
    let files: Vec<_> = listing
        .lines()
        .filter(|file| {
            Path::new(file)
                .extension()
                .is_some_and(|extension| extension == "md" || extension == "yaml")
        })
        .collect();
    assert_same(&project, &files, || project.troth(&["check", "corpus", "--json"]).json());
}
