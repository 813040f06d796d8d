//! Ways to run a test's project. A run is given as its report, in JSON.

use std::sync::Arc;

use troth_analysis::Workflow;
use troth_audit::{Verdict, run::RunEvidence};
pub(crate) use troth_machine::Status::{self, *};
use troth_machine::{Outcome, Places, Principal, Run};
use troth_plan::{Map, RunId, value};
use troth_runtime::{
    Home, Ledger, Observer, Origin, Real, Reply, Result, Runtime, Started, real::Services, report,
};
pub(crate) use troth_testkit::*;

/// These are the engine's, and are tested there.
pub(crate) struct NoServices;

impl Services for NoServices {
    fn propose(&self, _: &Ledger, _: &Places, _: &Principal, _: Map, _: &str) -> Result<Outcome> {
        unreachable!("no workflow here proposes a decision")
    }

    fn run_ended(&self, _: &Runtime, _: &Run, _: &dyn Observer) -> Result<()> {
        Ok(())
    }
}

pub(crate) trait Runs {
    fn project(&self) -> &Project;

    /// A new one each time, which has only the ledger to go by, as a new process has.
    fn runtime(&self) -> Runtime {
        let ledger = Ledger::open(Home::at(&self.project().home).unwrap()).unwrap();
        Runtime::new(ledger, Arc::new(Real::new(Arc::new(NoServices)))).as_user("ana")
    }

    fn start(&self, runtime: &Runtime, inputs: Value) -> Result<Started> {
        let root = &self.project().root;
        let origin = Origin { workdir: Some(root.clone()), ..Origin::default() };
        runtime.start(&Workflow::open(&root.join(FLOW))?, value::into_map(inputs), origin)
    }

    /// Runs the project's workflow, which must come to rest in this way.
    #[track_caller]
    fn run(&self, status: Status) -> Value {
        self.run_with(status, json!({}))
    }

    #[track_caller]
    fn run_with(&self, status: Status, inputs: Value) -> Value {
        let runtime = self.runtime();
        let run = runtime.drive(self.start(&runtime, inputs).unwrap(), &()).unwrap();
        self.expect(status, &run.id)
    }

    /// Answers the run's first question, and goes on.
    #[track_caller]
    fn answer(&self, status: Status, run: &Value, option: &str) -> Value {
        self.resume(status, &self.runtime().answer(&reply(run, option)).unwrap())
    }

    #[track_caller]
    fn resume(&self, status: Status, run: &RunId) -> Value {
        self.expect(status, &self.runtime().resume(run, &()).unwrap().id)
    }

    #[track_caller]
    fn expect(&self, status: Status, run: &RunId) -> Value {
        let ledger = self.runtime().ledger;
        let report = json!(report::of(&ledger, &ledger.run(run).unwrap()).unwrap());
        assert_eq!(report["status"], json!(status), "{report:#}");
        report
    }

    fn events(&self, run: &str, kind: &str) -> Vec<Value> {
        let records = self.runtime().ledger.records(&run.into()).unwrap();
        records
            .iter()
            .map(|record| json!(record.event))
            .filter(|event| event["type"] == kind)
            .collect()
    }

    /// Of the run and its children.
    #[track_caller]
    fn assert_audit_passes(&self, run: &Value) {
        let (ledger, mut pending, mut runs) =
            (self.runtime().ledger, vec![RunId::from(id(run))], Vec::new());
        while let Some(id) = pending.pop() {
            let (run, records) = (ledger.run(&id).unwrap(), ledger.records(&id).unwrap());
            pending.extend(run.children.into_iter().filter(|child| ledger.has(child).unwrap()));
            runs.push(RunEvidence {
                id,
                definition: Some(run.definition),
                records,
                damage: None,
                newer: None,
            });
        }
        let report = troth_audit::run::audit(&runs, &[]);
        assert_eq!(report.verdict(), Verdict::Pass, "{report:#?}");
    }
}

impl Runs for Project {
    fn project(&self) -> &Project {
        self
    }
}

pub(crate) fn reply(run: &Value, option: &str) -> Reply {
    Reply { question: question(run).into(), option: option.to_owned(), ..Reply::default() }
}
