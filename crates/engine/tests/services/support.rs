//! Ways to call the engine on a test's project. A run is given as its report, in JSON.

use parking_lot::Mutex;
use troth_engine::{
    Engine, Error, Home, Ledger, Observer, Reply, Result, Runtime, audit,
    decisions::{self, Decision, State},
    lists,
    lists::RunFilter,
    starts,
};
pub(crate) use troth_machine::Status::{self, *};
use troth_plan::{Finding, Map};
use troth_runtime::{Origin, report};
pub(crate) use troth_testkit::*;

pub(crate) const USER: &str = "ana";

pub(crate) trait Services {
    fn project(&self) -> &Project;

    /// A new one each time, which has only the store to go by, as a new process has.
    fn ledger(&self) -> Ledger {
        Ledger::open(Home::at(&self.project().home).unwrap()).unwrap()
    }

    fn engine(&self) -> Engine {
        Engine::new(self.ledger()).as_user(USER)
    }

    fn runtime(&self) -> Runtime {
        self.engine().runtime
    }

    fn database(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.project().home.join("ledger.db")).unwrap()
    }

    /// Runs the project's workflow, which must come to rest in this way.
    #[track_caller]
    fn run(&self, status: Status) -> Value {
        self.run_file(status, FLOW, &())
    }

    #[track_caller]
    fn run_file(&self, status: Status, file: &str, observer: &dyn Observer) -> Value {
        let (runtime, root) = (self.runtime(), &self.project().root);
        let origin = Origin { workdir: Some(root.clone()), ..Origin::default() };
        let started = starts::prepare(&runtime, &root.join(file), |_| Map::new(), origin, observer);
        self.expect(status, &runtime.drive(started.unwrap(), observer).unwrap().id)
    }

    /// Answers the run's first question, and goes on.
    #[track_caller]
    fn answer(&self, status: Status, run: &Value, option: &str) -> Value {
        let runtime = self.runtime();
        let id = runtime.answer(&reply(question(run), option)).unwrap();
        self.expect(status, &runtime.resume(&id, &()).unwrap().id)
    }

    #[track_caller]
    fn expect(&self, status: Status, run: &str) -> Value {
        let report = self.report(run);
        assert_eq!(report["status"], json!(status), "{report:#}");
        report
    }

    fn report(&self, run: &str) -> Value {
        let ledger = self.ledger();
        json!(report::of(&ledger, &ledger.run(&run.into()).unwrap()).unwrap())
    }

    /// Oldest first.
    fn runs(&self, filter: RunFilter) -> Vec<Value> {
        let listed = lists::runs(&self.ledger(), &filter).unwrap();
        listed.iter().rev().map(|each| self.report(&each.run)).collect()
    }

    /// The audit's report, which must have this verdict.
    #[track_caller]
    fn audit(&self, verdict: audit::Verdict, run: &Value) -> Value {
        let report = audit::audit_run(&self.ledger(), &id(run).into(), &[]).unwrap();
        assert_eq!(report.verdict(), verdict, "{report:#?}");
        json!(report)
    }
}

impl Services for Project {
    fn project(&self) -> &Project {
        self
    }
}

#[derive(Default)]
pub(crate) struct Warnings(Mutex<Vec<String>>);

impl Warnings {
    pub(crate) fn text(&self) -> String {
        self.0.lock().join("\n")
    }
}

impl Observer for Warnings {
    fn warn(&self, message: &str) {
        self.0.lock().push(message.to_owned());
    }
}

pub(crate) fn reply(question: &str, option: &str) -> Reply {
    Reply { question: question.into(), option: option.to_owned(), ..Reply::default() }
}

/// The faults for which files were refused, each with its place and its help.
#[track_caller]
pub(crate) fn findings(error: Error) -> String {
    let Error::Unchecked(examined) = error else { panic!("no file is at fault: {error}") };
    let line = |finding: &Finding| {
        format!("{} {}\n", examined.describe(finding), finding.help.as_deref().unwrap_or_default())
    };
    examined.errors().map(line).collect()
}

pub(crate) fn propose(project: &Project, apply: &str) -> Result<Decision> {
    let options = format!(
        "
  - {{ id: change, apply: {apply} }}
  - {{ id: smaller, apply: {} }}
  - {{ id: keep, apply: {{ mode: no_change }} }}
  - {{ id: wait, apply: {{ mode: external_wait, reason: the vendor }} }}
  - {{ id: discuss }}",
        SHRINK.replace('7', "9")
    );
    project.write(
        "decision.yaml",
        &format!("workflow: {FLOW}\nquestion: Shrink it?\noptions:{options}\n"),
    );
    decisions::propose(&project.ledger(), USER, &project.root.join("decision.yaml"))
}

pub(crate) fn answer(project: &Project, id: &str, option: &str) -> Result<Decision> {
    decisions::answer(&project.ledger(), USER, &reply(id, option))
}

pub(crate) fn decide(project: &Project, apply: &str, option: &str) -> String {
    let id = propose(project, apply).unwrap().id;
    assert_eq!(answer(project, &id, option).unwrap().state, State::Answered);
    id
}

pub(crate) fn latest(project: &Project) -> Value {
    json!(decisions::list(&project.ledger(), None).unwrap().last().unwrap())
}
