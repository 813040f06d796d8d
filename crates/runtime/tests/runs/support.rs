//! Ways to run a test's project. A run is given as its report, in JSON.

use std::{
    sync::Arc,
    thread::{self, JoinHandle},
};

use troth_analysis::{Workflow, findings};
use troth_audit::{Verdict, run::RunEvidence};
use troth_ledger::RunFilter;
pub(crate) use troth_machine::Status::{self, Cancelled, Completed, Failed, Waiting};
use troth_machine::{Outcome, Places, Principal, Refusal, Run};
use troth_plan::{Map, RunId, value};
use troth_runtime::{
    Error, Home, Ledger, Observer, Origin, Real, Reply, Result, Runtime, Started, Stop,
    real::Services,
    report::{self, QuestionReport},
};
pub(crate) use troth_testkit::*;

/// These are the engine's, and are tested there.
pub(crate) struct NoServices;

impl Services for NoServices {
    fn propose(&self, _: &Ledger, _: &Places, _: &Principal, _: Map, _: &str) -> Result<Outcome> {
        unreachable!("no workflow here proposes a decision")
    }

    fn receipt(&self, _: &Ledger, _: &RunId) -> Result<Outcome> {
        unreachable!("no workflow here asks for a receipt")
    }

    fn run_ended(&self, _: &Runtime, _: &Run, _: &dyn Observer) -> Result<()> {
        Ok(())
    }
}

/// A run that another thread drives. It is interrupted when this is dropped.
pub(crate) struct Driving {
    pub id: RunId,
    interrupt: Stop,
    thread: Option<JoinHandle<Result<Run>>>,
}

impl Driving {
    pub(crate) fn finish(mut self) -> RunId {
        self.thread.take().unwrap().join().unwrap().unwrap().id
    }

    pub(crate) fn interrupt(self) -> RunId {
        self.interrupt.request();
        self.finish()
    }
}

impl Drop for Driving {
    fn drop(&mut self) {
        self.interrupt.request();
        _ = self.thread.take().map(JoinHandle::join);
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

    fn spawn(&self) -> Driving {
        let runtime = self.runtime();
        let started = self.start(&runtime, json!({})).unwrap();
        let (id, interrupt) = (started.run().id.clone(), runtime.interrupt.clone());
        Driving { id, interrupt, thread: Some(thread::spawn(move || runtime.drive(started, &()))) }
    }

    /// Runs a workflow of this one call.
    #[track_caller]
    fn call(&self, status: Status, capability: &str, args: Value) -> Value {
        self.project().write(FLOW, &one_call(capability, &args));
        self.run(status)
    }

    /// What keeps the project's workflow from starting.
    #[track_caller]
    fn findings(&self) -> Value {
        match self.start(&self.runtime(), json!({})).err() {
            Some(Error::Unchecked(examined)) => json!(findings::entries(&examined)),
            other => panic!("the check finds no error: {other:?}"),
        }
    }

    /// Answers the run's first question, and goes on.
    #[track_caller]
    fn answer(&self, status: Status, run: &Value, option: &str) -> Value {
        self.send(status, &reply(run, option))
    }

    #[track_caller]
    fn send(&self, status: Status, reply: &Reply) -> Value {
        self.resume(status, &self.runtime().answer(reply).unwrap())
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

    fn has_runs(&self) -> bool {
        !self.runtime().ledger.store.runs(&RunFilter::default()).unwrap().is_empty()
    }

    /// The index of open questions.
    fn inbox(&self) -> Value {
        let open = self.runtime().ledger.store.questions().unwrap();
        open.iter()
            .map(|open| json!(QuestionReport::new(&open.run, &open.workflow, &open.question)))
            .collect()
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
        self.audit_of(&id(run).into());
    }

    #[track_caller]
    fn audit_of(&self, run: &RunId) -> troth_audit::Report {
        let report = troth_audit::run::audit(&self.evidence(run), &[]);
        assert_eq!(report.verdict(), Verdict::Pass, "{report:#?}");
        report
    }

    fn evidence(&self, run: &RunId) -> Vec<RunEvidence<'static>> {
        let (ledger, mut pending, mut runs) =
            (self.runtime().ledger, vec![run.clone()], Vec::new());
        while let Some(id) = pending.pop() {
            let (run, records) = (ledger.run(&id).unwrap(), ledger.records(&id).unwrap());
            pending.extend(run.children.into_iter().filter(|child| ledger.has(child).unwrap()));
            let mut outline = troth_audit::run::Outline::default();
            records.iter().for_each(|record| outline.add(record.event.clone()));
            runs.push(RunEvidence {
                id,
                definition: Some(run.definition),
                outline,
                records: Box::new(records),
                damage: None,
                newer: None,
            });
        }
        runs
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

/// It leaves the result in `got`, as a list of one, which takes a value of any type.
pub(crate) fn one_call(capability: &str, args: &Value) -> String {
    let step =
        json!({ "id": "s", "call": capability, "with": args, "set": { "got": "${{ [result] }}" } });
    one_activity("outputs: [got]", &format!("writes: {{ got: array }}\nsteps: [{step}]"))
}

#[track_caller]
pub(crate) fn refusal<T>(result: Result<T>) -> Refusal {
    match result.err() {
        Some(Error::Refused(refusal)) => refusal,
        other => panic!("it is not refused: {other:?}"),
    }
}

/// A project whose agent is `fixtures/client.py` on this script. `agent` and `settings` are further keys.
pub(crate) fn with_client(flow: &str, script: &str, agent: &str, settings: &str) -> Project {
    let command =
        json!(["python3", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/client.py")]);
    let agents =
        format!("agents: {{ default: {{ harness: claude-code, command: {command}, {agent} }} }}");
    Project::with_flow(flow)
        .file("agent.py", &format!("import time\n{}", dedent(script)))
        .file("troth.yaml", &format!("{agents}\n{}", dedent(settings)))
}

/// Resumes a waiting run until it no longer waits for a time.
#[track_caller]
pub(crate) fn outwait(project: &Project, status: Status, run: &Value) -> Value {
    let (runtime, id) = (project.runtime(), RunId::from(id(run)));
    eventually("the waits are over", || {
        let run = runtime.resume(&id, &()).unwrap();
        report::waiting_for(&runtime.ledger, &run).unwrap().is_none_or(|wait| wait.until.is_none())
    });
    project.expect(status, &id)
}
