//! Faults that only a test inside the process can bring about.

#![cfg(test)]

use std::{fs, path::Path};

use troth_engine::{Attendant, Engine, Home, Reply, Workflow};
use troth_machine::{Event, Outcome, Record, Run, Site, Status};
use troth_testkit as _;

fn project(folder: &Path, settings: &str, steps: &str) -> (Engine, Workflow) {
    let file = folder.join("flow.troth.yaml");
    fs::write(folder.join("troth.yaml"), settings).unwrap();
    fs::write(&file, format!("workflow: flow\nactivities: {{ main: {{ steps: [{steps}] }} }}"))
        .unwrap();
    (
        Engine::open(Home::at(&folder.join("state")).unwrap()).unwrap(),
        Workflow::open(&file).unwrap(),
    )
}

#[test]
fn a_panic_in_an_effect_fails_its_step() {
    struct Buggy;
    impl Attendant for Buggy {
        fn stand_in(&self, _: &Run, _: &Site) -> Option<Outcome> {
            panic!("an index is out of range")
        }
    }
    let folder = tempfile::tempdir().unwrap();
    let (engine, workflow) =
        project(folder.path(), "{}", "{ id: s, run: ['true'], retry: { attempts: 2 } }");
    let run = engine.drive(engine.start(&workflow, Default::default()).unwrap(), &Buggy).unwrap();
    let error = run.error.as_deref().unwrap();
    assert_eq!(run.status(), Status::Failed);
    assert!(
        error.contains("Troth has a bug: an index is out of range")
            && error.contains("not retried"),
        "{error}"
    );
}

#[test]
fn a_conflict_on_append_spends_no_rate_limit() {
    /// Answers from the driver's own thread, which therefore reads no letter and loses its next append.
    struct Meddler(Engine);
    impl Attendant for Meddler {
        fn recorded(&self, run: &Run, record: &Record) {
            if matches!(&record.event, Event::CallStarted { site, .. } if site.step == "first") {
                let question = run.questions[0].id.clone();
                self.0
                    .answer(&Reply { question, option: "go".into(), ..Reply::default() })
                    .unwrap();
            }
        }
    }
    let folder = tempfile::tempdir().unwrap();
    let (engine, workflow) = project(
        folder.path(),
        "capabilities: { pay: { class: write, command: ['true'], rate_limit: { calls: 1, per: 1h } } }",
        "{ id: p, parallel: [[{ id: q, ask: Go?, options: [go] }], [{ id: first, call: core.echo }, { id: pay, call: pay }]] }",
    );
    let started = engine.start(&workflow, Default::default()).unwrap();
    let run = engine.drive(started, &Meddler(engine.clone())).unwrap();
    assert_eq!((run.status(), run.error), (Status::Completed, None));
}
