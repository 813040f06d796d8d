//! Each target gives any bytes to a parser, and then uses what comes out. It must not panic or hang.

use std::collections::BTreeMap;

use troth_audit::{
    foreign::{self, Spec},
    transcript::{Transcript, dialogue},
};
use troth_load::{Loaded, Snapshot, corpus::Corpus, edit, yaml};
use troth_mcp::{
    client::events::Place,
    host::{self, Tool, ToolResult, ToolUse, Tools},
};
use troth_plan::{Finding, HarnessKind, Scheme, Sources, Span, Value, expr, value};

const SPEC: &str =
    "[automaton]\nname = 'A'\nstates = ['B']\n[[action]]\nname = 'C'\nfrom = ['B']\nto = 'B'\n";

type Target = fn(&[u8]);

pub const TARGETS: [(&str, Target); 10] = [
    ("expression", expression),
    ("workflow", workflow),
    ("edit", edit),
    ("technique", technique),
    ("transcript", transcript),
    ("declaration", declaration),
    ("shell", shell),
    ("decision", decision),
    ("message", message),
    ("connection", connection),
];

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// One input holds several files, with a form feed between them.
fn files(bytes: &[u8], names: &[&str]) -> BTreeMap<String, String> {
    names
        .iter()
        .zip(bytes.split(|byte| *byte == b'\x0c'))
        .map(|(name, bytes)| ((*name).to_owned(), text(bytes)))
        .collect()
}

fn assert_placed(findings: &[Finding], sources: &Sources) {
    for span in findings
        .iter()
        .flat_map(|finding| finding.related.iter().map(|(span, _)| *span).chain([finding.span]))
    {
        assert!(span.start <= span.end, "{span:?}");
        sources.place(span);
    }
}

fn expression(bytes: &[u8]) {
    let text = text(bytes);
    let scope = value::into_map(
        serde_json::json!({ "a": 9007199254740991_i64, "b": [1.5, "é", null], "c": { "d": true }, "s": "größe" }),
    );
    for parse in [expr::parse, expr::parse_template] {
        match parse(&text, &|range| Span::new(Default::default(), range)) {
            Ok(parsed) => _ = (parsed.eval(&scope), parsed.to_string(), parsed.names()),
            Err(error) => assert!(text.get(error.range).is_some()),
        }
    }
}

fn workflow(bytes: &[u8]) {
    let mut snapshot = Snapshot::default()
        .with(files(bytes, &["flow.troth.yaml", "troth.yaml", "inner.troth.yaml"]));
    if let Ok(Loaded { definition, mut findings }) =
        troth_load::workflow(&mut snapshot, "flow.troth.yaml")
    {
        troth_check::Checked::new(&definition, &mut findings);
        assert_placed(&findings, &definition.sources);
    }
}

/// An edit that is offered gives exactly the value that was wanted.
fn edit(bytes: &[u8]) {
    let (files, read) = (files(bytes, &["old", "wanted"]), |text: &str| {
        yaml::parse_text(Default::default(), text).0.to_value()
    });
    if let Some((old, wanted)) = files.get("old").zip(files.get("wanted").map(|text| read(text)))
        && let Some(new) = edit::reshape(old, &wanted)
    {
        assert!(value::equal(&read(&new), &wanted));
    }
}

fn technique(bytes: &[u8]) {
    let mut files =
        files(bytes, &["w/techniques/t.md", "w/activities/01-a.yaml", "w/workflow.yaml"]);
    files.entry("w/activities/01-a.yaml".into()).or_insert(
        "{ id: a, version: 1.0.0, name: A, steps: [{ kind: technique, id: s, technique: t }] }"
            .into(),
    );
    files
        .entry("w/workflow.yaml".into())
        .or_insert("{ id: w, version: 1.0.0, title: W, initialActivity: a }".into());
    let corpus = Corpus::pinned(troth_load::Pinned { files, ..Default::default() });
    let Loaded { definition, mut findings } = corpus.definition("w");
    findings.extend(troth_check::plan(&definition.plan, &definition.project));
    assert_placed(&findings, &definition.sources);
}

fn transcript(bytes: &[u8]) {
    Transcript::read(String::new(), || Ok(bytes))
        .expect("a bad line is a gap, and never an error")
        .summary();
    dialogue::read(bytes).for_each(drop);
    let records = || bytes.split(|byte| *byte == b'\n').flat_map(serde_json::from_slice::<Value>);
    for harness in
        [HarnessKind::ClaudeCode, HarnessKind::Codex].into_iter().filter_map(troth_agent::harness)
    {
        let mut parser = harness.parser(Default::default());
        records().for_each(|record| {
            _ = (parser.read(&record), parser.read_own(&record), harness.read_reply(&record))
        });
    }
    let files = files(bytes, &["rows", "spec"]);
    let spec = files.get("spec").map_or(SPEC, String::as_str);
    if let Some((spec, rows)) = Spec::parse(spec, spec.as_bytes()).ok().zip(files.get("rows")) {
        foreign::audit(&spec, true, rows.as_bytes(), &[])
            .expect("a bad row is a gap, and never an error");
    }
}

fn declaration(bytes: &[u8]) {
    let declared = troth_lane::Declared::read("lane.yaml", &text(bytes), Some(&"0".repeat(40)));
    assert!(declared.digest.is_some() || !declared.problems.is_empty());
}

fn shell(bytes: &[u8]) {
    let text = text(bytes);
    troth_shell::read(&text);
    troth_shell::read_argv(&text.split(' ').collect::<Vec<_>>());
    troth_gate::firewall::redact_text(&text);
}

fn decision(bytes: &[u8]) {
    let mut snapshot = Snapshot::default().with(files(bytes, &["decision.yaml"]));
    if let Ok(file) = snapshot.read("decision.yaml") {
        let (reader, root) = troth_load::Reader::open(file);
        troth_decisions::Proposal::read(&reader, &root);
    }
}

struct Echo;

impl Tools for Echo {
    fn instructions(&self) -> &str {
        ""
    }

    fn list(&self) -> Vec<Tool> {
        vec![Tool { name: "echo", description: "", input_schema: Value::Null }]
    }

    fn waits_its_turn(&self, _: &str) -> bool {
        true
    }

    fn call(&self, tool_use: &ToolUse) -> ToolResult {
        ToolResult::Done(troth_gate::firewall::view(
            &tool_use.args.clone().into(),
            None,
            Default::default(),
        ))
    }
}

/// What comes over a network: MCP, a webhook, a receipt, and the headers that Troth reads itself.
fn message(bytes: &[u8]) {
    let text = text(bytes);
    host::serve(bytes, std::io::sink(), &Echo).expect("a bad message gets an answer");
    _ = troth_service::triggers::parse(bytes);
    let incoming =
        troth_service::triggers::Incoming { header: &|_| text.lines().next(), body: bytes };
    for scheme in [Scheme::Github, Scheme::Gitlab, Scheme::Standard] {
        assert!(!incoming.is_signed(scheme, "whsec_c2VjcmV0\n", Default::default()));
    }
    let signer = troth_seal::PrivateKey::from_seed(&[1; 32]).public();
    let demands =
        troth_receipt::Demands { signer: Some(&signer), tree: "", workflow: None, facts: &[] };
    assert!(!troth_receipt::verify(&text, &demands).verified);
    troth_drivers::links::next(&text);
}

/// What a connection is made from, and the events that come over one.
fn connection(bytes: &[u8]) {
    let text = text(bytes);
    let (first, rest) = text.split_once('\n').unwrap_or((&text, ""));
    _ = troth_ledger::libpq::complete(first, |name| {
        Some(rest.to_owned()).filter(|rest| rest.contains(name))
    });
    troth_ledger::libpq::password_in(rest, [first, "5432", "troth", "troth"]);
    troth_sys::http::proxy::is_listed(first, rest);

    let events = |chunk| {
        let (mut stream, mut place) =
            (std::io::BufReader::with_capacity(chunk, bytes), Place::default());
        (Vec::from_iter(std::iter::from_fn(|| place.next_event(&mut stream).ok()?)), place)
    };
    assert_eq!(events(1), events(4096), "how a stream is cut up changes nothing");
}

/// `found/TARGET/` holds each input that once failed.
#[test]
fn what_fuzzing_found_stays_mended() {
    let mut count = 0;
    for (name, target) in TARGETS {
        for file in std::fs::read_dir(format!("{}/found/{name}", env!("CARGO_MANIFEST_DIR")))
            .into_iter()
            .flatten()
        {
            target(&std::fs::read(file.unwrap().path()).unwrap());
            count += 1;
        }
    }
    assert!(count > 0);
}
