//! The docs and the schemas say what the program does.

use std::fs;

use strum::VariantArray;
use troth_plan::{Rule, Severity};

use crate::support::*;

/// The YAML blocks of a page, or of part of one.
pub(crate) fn yaml_blocks(markdown: &str) -> Vec<&str> {
    markdown.split("```yaml\n").skip(1).map(|block| block.split("```").next().unwrap()).collect()
}

pub(crate) fn page(name: &str) -> String {
    fs::read_to_string(repository().join("docs").join(name)).unwrap()
}

#[track_caller]
pub(crate) fn assert_fits_schema(format: &str, yaml: &str) {
    let schema = serde_json::from_str(
        &fs::read_to_string(repository().join(format!("schemas/{format}.schema.json"))).unwrap(),
    )
    .unwrap();
    let document = troth_load::yaml::parse_text(Default::default(), &dedent(yaml)).0.to_value();
    jsonschema::validate(&schema, &document).unwrap_or_else(|error| panic!("{error}\n{yaml}"));
}

/// A workflow around some activities, as `docs/rules.md` describes it.
pub(crate) fn around(activities: &str) -> String {
    let indent =
        |line: &str| format!("{}{line}\n", if line.starts_with("schedule:") { "" } else { "  " });
    let activities: String = dedent(activities).lines().map(indent).collect();
    format!(
        "workflow: flow\nstart: a\ninputs: {{ flag: boolean, size: {{ type: string, enum: [s, m, l] }} }}\nactivities:\n{activities}"
    )
}

#[test]
fn every_rule_has_an_example_that_fires_and_a_near_miss_that_does_not() {
    let page = page("rules.md");
    for rule in Rule::VARIANTS {
        let section = page
            .split("\n## ")
            .find(|section| section.starts_with(&format!("{rule}\n")))
            .unwrap_or_else(|| panic!("{rule}"));
        let [failing, fixed] = yaml_blocks(section)[..] else {
            panic!("{rule} needs two examples")
        };
        let project = |activities| {
            Project::with_flow(&around(activities))
                .file("troth.yaml", "agents: { script: { command: [sh] } }\ncapabilities: { build: { class: write, command: [make] } }")
        };
        let code = i32::from(rule.severity() != Severity::Note);
        let findings = project(failing).json(code, &["check", "--strict"])["findings"].clone();
        assert_eq!(each(&findings, "rule"), [rule.to_string()], "{findings:#}");
        assert_has(
            section.lines().nth(2).unwrap(),
            &format!(" {}:", text(&findings[0]["severity"])),
        );
        project(fixed).troth(&["check", "--strict"]).exits(0).says("no findings");
        assert_fits_schema("workflow", &around(fixed));
    }
}

#[test]
fn the_manual_s_workflow_and_the_examples_are_clean() {
    let page = page("workflows.md");
    Project::with_flow(yaml_blocks(&page)[0]).troth(&["check", "--strict"]).exits(0);
    assert_fits_schema("workflow", yaml_blocks(&page)[0]);
    let examples = repository().join("examples");
    Project::new().troth(&["check", "--strict", examples.to_str().unwrap()]).exits(0);
    for (kind, format) in [(".troth", "workflow"), (".test", "test")] {
        for file in troth_load::discover::files(&examples, kind).unwrap() {
            assert_fits_schema(format, &fs::read_to_string(file).unwrap());
        }
    }
}

#[test]
fn the_agents_example_is_a_sound_project() {
    let project = Project::new().file("troth.yaml", yaml_blocks(&page("agents.md"))[0]);
    project.troth(&["check", "--strict"]).exits(0);
}

#[test]
fn the_overnight_examples_are_sound() {
    let page = page("overnight.md");
    let [flow, settings] = yaml_blocks(&page)[..] else { panic!("it needs two examples") };
    Project::with_flow(flow).file("troth.yaml", settings).troth(&["check", "--strict"]).exits(0);
    assert_fits_schema("workflow", flow);
    assert_fits_schema("project", settings);
}

#[test]
fn the_sandbox_examples_are_sound() {
    let page = page("sandbox.md");
    let [settings, flow] = yaml_blocks(&page)[..] else { panic!("it needs two examples") };
    let policy = page.split("```cedar\n").nth(1).unwrap().split("```").next().unwrap();
    let project =
        Project::with_flow(flow).file("troth.yaml", settings).file("policy.cedar", policy);
    project.troth(&["check", "--strict"]).exits(0);
    assert_fits_schema("workflow", flow);
    assert_fits_schema("project", settings);
}

#[test]
fn every_command_and_flag_that_the_docs_name_exists() {
    let pages = fs::read_dir(repository().join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .chain([repository().join("README.md")]);
    let (project, mut seen) = (Project::new(), std::collections::HashSet::new());
    for page in pages
        .filter(|path| path.extension().unwrap() == "md")
        .map(|path| fs::read_to_string(path).unwrap())
    {
        let mentions = page.split("`troth ").skip(1).chain(page.split("\ntroth ").skip(1));
        for mention in mentions
            .map(|rest| rest.split(['`', '\n', '&', '#']).next().unwrap())
            .filter(|mention| seen.insert(mention.to_string()))
        {
            let words: Vec<_> = mention.split([' ', '[', ']']).collect();
            let depth = if ["decision", "lane", "ledger", "policy", "receipt", "token"]
                .contains(&words[0])
            {
                words.len().min(2)
            } else {
                1
            };
            let help = project.troth(&[&words[..depth], &["--help"]].concat()).exits(0).stdout;
            words
                .iter()
                .filter(|word| word.starts_with("--"))
                .for_each(|flag| assert_has(help.clone(), flag));
        }
    }
    assert!(seen.len() > 40);
}

#[test]
fn the_published_schemas_are_the_ones_that_init_wires_up() {
    let project = Project::new();
    project.troth(&["init"]).exits(0);
    for format in ["workflow", "project", "test", "lane", "decision"] {
        let published =
            fs::read_to_string(repository().join(format!("schemas/{format}.schema.json"))).unwrap();
        assert!(
            project.read(&format!(".troth/{format}.schema.json")) == published,
            "run `troth schema {format} > schemas/{format}.schema.json`"
        );
    }
    assert_has(project.read("hello.troth.yaml"), "$schema=.troth/workflow.schema.json");
    assert_fits_schema("project", &project.read("troth.yaml"));
    let misspelt = json!({ "workflow": "w", "activities": { "a": { "stpes": [] } } });
    assert!(!jsonschema::is_valid(&project.json(0, &["schema", "workflow"]), &misspelt));
}
