//! Test files: `*.test.yaml`.

use indexmap::IndexMap;
use troth_plan::{Map, Named, Value, value};

use crate::{Reader, yaml::Node};

#[derive(Debug)]
pub struct TestFile {
    /// From the test file's folder.
    pub workflow: Named,
    pub cases: Vec<Case>,
}

#[derive(Clone, Debug, Default)]
pub struct Case {
    pub name: String,
    pub inputs: Map,
    /// By `activity/step`.
    pub stubs: IndexMap<String, (Named, Value)>,
    pub answers: IndexMap<String, (Named, Value)>,
    pub expect: Expectation,
}

#[derive(Clone, Debug, Default)]
pub struct Expectation {
    pub status: Option<&'static str>,
    pub path: Option<Vec<String>>,
    pub outputs: Map,
    pub variables: Map,
    /// Part of the run's error.
    pub error: Option<String>,
}

pub fn read(reader: &Reader, root: &Node) -> Option<TestFile> {
    let fields = reader.fields(root, "a test file", &["workflow", "cases"]);
    let cases = reader
        .list(reader.require(&fields, "cases"))
        .iter()
        .map(|node| case(reader, node))
        .collect();
    Some(TestFile { workflow: reader.named(reader.require(&fields, "workflow"))?, cases })
}

fn case(reader: &Reader, node: &Node) -> Case {
    let fields = reader.fields(node, "a case", &["name", "inputs", "stubs", "answers", "expect"]);
    let by_step = |key| {
        reader
            .entries(fields.get(key))
            .iter()
            .map(|(step, node)| (step.name.clone(), (step.clone(), node.to_value())))
            .collect()
    };
    let map = |node: Option<&Node>| {
        reader.entries(node);
        node.map(|node| value::into_map(node.to_value())).unwrap_or_default()
    };
    let expect = fields.get("expect").map(|node| {
        reader.fields(node, "`expect`", &["status", "path", "outputs", "variables", "error"])
    });
    let expected = |key| expect.as_ref()?.get(key);
    Case {
        name: reader.text(reader.require(&fields, "name")).unwrap_or_default(),
        inputs: map(fields.get("inputs")),
        stubs: by_step("stubs"),
        answers: by_step("answers"),
        expect: Expectation {
            status: reader.word(expected("status"), &["completed", "failed", "waiting"]),
            path: expected("path").map(|node| reader.texts(Some(node))),
            outputs: map(expected("outputs")),
            variables: map(expected("variables")),
            error: reader.text(expected("error")),
        },
    }
}
