//! A small corpus, an editor that is served it, and ways to look at its run.

use std::{
    io::{BufRead, BufReader, Write},
    net::Shutdown,
    os::unix::net::UnixStream,
    thread::{self, JoinHandle},
};

use troth_compat::Settings;
use troth_engine::{Engine, Home, Ledger, audit::audit_run};
use troth_plan::RunId;
use troth_runtime::report;
pub(crate) use troth_testkit::*;

const MIX: &str = r#"
    id: mix
    version: 1.0.0
    name: Mix
    variables:
      reads: [tray]
      writes: [{ name: is_ready, type: boolean, defaultValue: false }, { name: tin_size, type: number }, { name: tray, type: object }]
    steps:
      - { kind: technique, technique: 'oven::heat' }
      - { kind: checkpoint, id: taste, ref: taste }
      - { kind: checkpoint, id: 'wait#{tray.size}', message: Wait?, blocking: false, defaultOption: go, autoAdvanceMs: 1, options: [{ id: go, label: Go }] }
      - { kind: checkpoint, id: later, message: Later?, defaultOption: go, autoAdvanceMs: 600000, options: [{ id: go, label: Go }], condition: { type: simple, variable: is_ready, operator: '==', value: true } }
    transitions: [{ to: bake }, { to: mix }]
"#;

pub(crate) fn bakery() -> Project {
    let technique = |body: &str| {
        format!("---\nmetadata:\n  version: 1.0.0\n---\n\n## Capability\n\nDoes it.\n\n{body}")
    };
    let workflow = r#"
        id: bakery
        version: 1.0.0
        title: Bakery
        initialActivity: mix
        rules: { activity: [{ ref: care }] }
        fragments:
          rules: { care: [Wash your hands] }
          checkpoints:
            taste:
              message: Is {tray.size} enough?
              options:
                - { id: good, label: Good, effect: { setVariable: { is_ready: true, tin_size: '{tray.size}' } } }
                - { id: again, label: Again, effect: { transitionTo: mix } }
    "#;
    Project::new()
        .file("corpus/bakery/workflow.yaml", workflow)
        .file("corpus/bakery/activities/01-mix.yaml", MIX)
        .file("corpus/bakery/activities/02-bake.yaml", "{ id: bake, version: 1.0.0, name: Bake, transitions: [{ to: complete }] }")
        .file("corpus/bakery/activities/03-complete.yaml", "{ id: complete, version: 1.0.0, name: Done }")
        .file("corpus/broken/workflow.yaml", "{ id: broken, version: 1.0.0, title: Broken, activities: [01-none.yaml] }")
        .file("corpus/meta/techniques/oven/TECHNIQUE.md", &technique("## Rules\n\n### gloves\n\nWear gloves.\n"))
        .file("corpus/meta/techniques/oven/heat.md", &technique("## Protocol\n\n1. See [the chart](../../resources/chart.md#hot-ovens).\n"))
        .file("corpus/meta/resources/chart.md", "# Chart\n\n## Hot ovens!\n\n```\n# no heading\n```\n\n### Gas\n\n220\n\n## Cool\n\n140\n")
}

/// All but `engine` are of the last run.
pub(crate) trait Runs {
    /// A new one each time, which has only the ledger to go by, as a new process has.
    fn engine(&self) -> Engine;

    fn last(&self) -> RunId {
        self.engine().ledger().resolve("last").unwrap()
    }

    fn report(&self) -> Value {
        let ledger = self.engine().runtime.ledger;
        json!(report::of(&ledger, &ledger.run(&self.last()).unwrap()).unwrap())
    }

    fn audit(&self) -> Value {
        json!(audit_run(self.engine().ledger(), &self.last(), &[]).unwrap())
    }

    fn first_event(&self, kind: &str) -> Value {
        let records = self.engine().ledger().records(&self.last()).unwrap();
        records
            .iter()
            .map(|record| json!(record.event))
            .find(|event| event["type"] == kind)
            .unwrap()
    }
}

impl Runs for Project {
    fn engine(&self) -> Engine {
        Engine::new(Ledger::open(Home::at(&self.home).unwrap()).unwrap()).as_user("ana")
    }
}

/// In a session of `bakery`, with a server of its own that ends with it.
pub(crate) struct Editor {
    server: Option<JoinHandle<()>>,
    stream: BufReader<UnixStream>,
    requests: u32,
    index: Value,
}

impl Editor {
    pub(crate) fn open(project: &Project) -> Self {
        Self::with(project, Settings { workspace: project.root.clone(), needs_inbox: false })
    }

    pub(crate) fn with(project: &Project, settings: Settings) -> Self {
        let (runtime, corpus) = (project.engine().runtime, project.root.join("corpus"));
        let (ours, theirs) = UnixStream::pair().unwrap();
        let server = thread::spawn(move || {
            troth_compat::serve(&runtime, &corpus, settings, BufReader::new(&theirs), &theirs)
                .unwrap();
        });
        let mut editor = Self {
            server: Some(server),
            stream: BufReader::new(ours),
            requests: 0,
            index: Value::Null,
        };
        editor.index = editor.call("start_session", json!({ "workflow_id": "bakery", "planning_folder": "/anywhere/bread", "user_request": "Bread." }))["session_index"].clone();
        editor
    }

    pub(crate) fn attempt(&mut self, name: &str, mut arguments: Value) -> Result<String, String> {
        if name != "start_session" && arguments["session_index"].is_null() {
            arguments["session_index"] = self.index.clone();
        }
        self.requests += 1;
        writeln!(self.stream.get_ref(), "{}", tool_call(self.requests, name, &arguments)).unwrap();
        let mut line = String::new();
        self.stream.read_line(&mut line).unwrap();
        let result = &serde_json::from_str::<Value>(&line).unwrap()["result"];
        let said = text(&result["content"][0]["text"]).to_owned();
        if result["isError"] == true { Err(said) } else { Ok(said) }
    }

    #[track_caller]
    pub(crate) fn call(&mut self, name: &str, arguments: Value) -> Value {
        serde_json::from_str(
            self.attempt(name, arguments).unwrap().rsplit("\n\n---\n\n").next().unwrap(),
        )
        .unwrap()
    }

    #[track_caller]
    pub(crate) fn is_refused(&mut self, name: &str, arguments: Value, because: &str) {
        assert_has(self.attempt(name, arguments).unwrap_err(), because);
    }

    pub(crate) fn go(&mut self, to: &str, values: Value) -> Value {
        self.call("next_activity", json!({ "activity_id": to, "variables_changed": values }))
    }

    pub(crate) fn taste(&mut self, option: &str) -> Value {
        assert_eq!(
            self.call(
                "yield_checkpoint",
                json!({ "checkpoint_id": "taste", "variables_changed": { "tray": { "size": 9 } } })
            )["status"],
            "yielded"
        );
        self.call("respond_checkpoint", json!({ "option_id": option }));
        self.call("resume_checkpoint", json!({}))
    }
}

impl Drop for Editor {
    fn drop(&mut self) {
        _ = self.stream.get_ref().shutdown(Shutdown::Both);
        _ = self.server.take().map(JoinHandle::join);
    }
}
