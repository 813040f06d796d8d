//! Faults that only a test inside the process can bring about.

use std::sync::Arc;

use jiff::Timestamp;
use troth_machine::{Call, Event, Record, Run};
use troth_plan::Capability;
use troth_runtime::{
    Drivers, Effects, Observer, Performing, Reply, Result, Runtime, driver, waiting::time_until,
};
use troth_sys::wake::Waiter;

use crate::support::*;

#[test]
fn a_panic_in_an_effect_fails_its_step() {
    struct Buggy;
    impl Effects for Buggy {
        fn now(&self) -> Timestamp {
            Timestamp::now()
        }

        fn wait(&self, waiter: &Waiter, due: Option<Timestamp>) {
            waiter.wait(time_until(due));
        }

        fn drivers<'a>(&'a self, _: &'a Capability, _: Performing<'a>) -> Result<Drivers<'a>> {
            Ok(vec![driver("buggy", |_| panic!("an index is out of range"))])
        }

        fn is_instant(&self, _: &Call) -> bool {
            false
        }
    }
    let project =
        Project::with_activity("steps: [{ id: s, run: ['true'], retry: { attempts: 2 } }]");
    let runtime = Runtime::new(project.runtime().ledger, Arc::new(Buggy));
    let run = runtime.drive(project.start(&runtime, json!({})).unwrap(), &()).unwrap();
    let error = project.expect(Failed, &run.id)["error"].clone();
    assert_has(error, "Troth has a bug: an index is out of range; it may have taken effect");
    assert_eq!(project.events(&run.id, "step_failed")[0]["failure"]["kind"], "bug");
}

#[test]
fn a_conflict_on_append_spends_no_rate_limit() {
    /// Answers from the driver's own thread, which therefore reads no letter and loses its next append.
    struct Meddler(Runtime);
    impl Observer for Meddler {
        fn recorded(&self, run: &Run, record: &Record) {
            if matches!(&record.event, Event::CallStarted { site, .. } if site.step == "first") {
                let question = run.questions[0].id.clone();
                self.0
                    .answer(&Reply { question, option: "go".into(), ..Reply::default() })
                    .unwrap();
            }
        }
    }
    let project = Project::with_activity("steps: [{ id: p, parallel: [[{ id: q, ask: Go?, options: [go] }], [{ id: first, call: core.echo }, { id: pay, call: pay }]] }]")
        .file("troth.yaml", "capabilities: { pay: { class: write, command: ['true'], rate_limit: { calls: 1, per: 1h } } }");
    let runtime = project.runtime();
    let started = project.start(&runtime, json!({})).unwrap();
    project.expect(Completed, &runtime.drive(started, &Meddler(project.runtime())).unwrap().id);
}

#[test]
fn a_loop_that_never_pauses_holds_up_no_effect_beside_it() {
    let project = Project::with_flow(&one_activity(
        "limits: { steps: 1000000000 }",
        r#"
        writes: { n: integer }
        steps:
          - id: both
            parallel:
              - [{ id: s, run: ["false"] }]
              - [{ id: spin, while: "true", max: 1000000000, steps: [{ id: i, set: { n: 1 } }] }]
        "#,
    ));
    assert_has(project.run(Failed)["error"].clone(), "`false` exited with code 1");
}
