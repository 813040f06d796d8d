//! Each target gives any bytes to a parser, and then uses what comes out. It must not panic or hang.

use std::collections::BTreeMap;

use troth_audit::transcript::{Transcript, dialogue};
use troth_load::{Loaded, Snapshot, corpus::Corpus, edit, yaml};
use troth_plan::{Finding, Sources, Span, expr, value};

type Target = fn(&[u8]);

pub const TARGETS: [(&str, Target); 6] = [
    ("expression", expression),
    ("workflow", workflow),
    ("edit", edit),
    ("technique", technique),
    ("transcript", transcript),
    ("declaration", declaration),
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
}

fn declaration(bytes: &[u8]) {
    let declared = troth_lane::Declared::read("lane.yaml", &text(bytes), Some(&"0".repeat(40)));
    assert!(declared.digest.is_some() || !declared.problems.is_empty());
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
