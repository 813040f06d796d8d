//! What people ask of a server. Each request is recorded at once, and its run goes on in the
//! background.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde_json::json;
use troth_analysis::{Workflow, one_off::OneOff};
use troth_engine::{
    Error, Reply, Result,
    audit::{self, Verdict},
    decisions::{self, Decision},
    lists::{self, RunFilter, RunSummary},
    retries, starts,
    work::{self, Cleaned, Cleaning, Merged},
};
use troth_gate::Secrets;
use troth_machine::Run;
use troth_plan::{Map, RunId, Value, bind_arguments, digest, suggest, value};
use troth_runtime::{Origin, path_text};
use troth_sys::Bounds;

use crate::{
    Service,
    morning::{self, Morning},
    triggers,
};

const ENTRY_LASTS: Duration = Duration::from_secs(60);
const VERDICT_LASTS: Duration = Duration::from_secs(300);

pub struct Served {
    /// Its name, with more where two workflows share one.
    pub id: String,
    pub file: PathBuf,
    pub workflow: Result<Workflow>,
}

pub enum Answered {
    Run(RunId),
    Decision(Box<Decision>),
}

impl Service {
    pub fn workflows(&self) -> Vec<Served> {
        let open = |file: PathBuf| {
            let workflow = Workflow::open(&file).map_err(Error::from);
            let unnamed = |_| file.file_name().unwrap_or_default().display().to_string();
            Served {
                id: workflow
                    .as_ref()
                    .map_or_else(unnamed, |each| each.definition.plan.name.clone()),
                file,
                workflow,
            }
        };
        let mut all: Vec<_> = self.files().into_iter().map(open).collect();
        let mut namesakes: HashMap<String, usize> = HashMap::new();
        all.iter().for_each(|served| *namesakes.entry(served.id.clone()).or_default() += 1);
        for served in &mut all {
            if namesakes.get(&served.id) > Some(&1) {
                served.id +=
                    &format!("@{}", digest::short(&digest::sha256(path_text(&served.file))));
            }
        }
        self.former_ids
            .lock()
            .extend(all.iter().map(|served| (served.id.clone(), served.file.clone())));
        all
    }

    pub fn workflow(&self, id: &str) -> Result<Workflow> {
        let (found, others): (Vec<_>, Vec<_>) =
            self.workflows().into_iter().partition(|served| served.id == id);
        let namesakes: Vec<_> = others
            .iter()
            .map(|served| served.id.clone())
            .filter(|other| other.starts_with(&format!("{id}@")))
            .collect();
        match found.into_iter().next() {
            Some(served) => served.workflow,
            None if namesakes.is_empty() => {
                let file = self.former_ids.lock().get(id).cloned();
                let renamed = others.into_iter().find(|served| Some(&served.file) == file.as_ref());
                renamed.map_or_else(
                    || Err(Error::not_found("served workflow", id)),
                    |served| served.workflow,
                )
            }
            None => Err(Error::Usage(format!(
                "several workflows are named `{id}`; choose from {}",
                suggest::list(namesakes)
            ))),
        }
    }

    /// Newest first.
    pub fn history(&self, workflow: &Workflow, most: u32) -> Result<Vec<RunSummary>> {
        let (name, file) = (workflow.definition.plan.name.clone(), path_text(&workflow.file()));
        lists::runs(
            self.ledger(),
            &RunFilter {
                workflow: Some(name),
                file: Some(file),
                limit: Some(most),
                ..RunFilter::default()
            },
        )
    }

    /// For lists, which cannot audit every run at every look. An unfinished run has none.
    pub fn verdict(&self, run: &RunSummary) -> Result<Option<Verdict>> {
        self.verdicts.lock().retain(|_, (at, _)| at.elapsed() < VERDICT_LASTS);
        let known = self.verdicts.lock().get(&run.run).map(|(_, verdict)| *verdict);
        if known.is_some() || !run.status.is_final() {
            return Ok(known);
        }
        let verdict = audit::audit_run(self.ledger(), &run.run, &[])?.verdict();
        self.verdicts.lock().insert(run.run.clone(), (Instant::now(), verdict));
        Ok(Some(verdict))
    }

    /// For a page that is looked at again and again. It lists only the newest `most` runs of each group.
    pub fn morning(&self, since: Timestamp, most: usize) -> Result<Morning> {
        self.entries.lock().retain(|_, (at, _)| at.elapsed() < ENTRY_LASTS);
        morning::gather(self.ledger(), since, most, |summary| {
            let (run, is_final) = (summary.run.clone(), summary.status.is_final());
            if let Some((_, entry)) = self.entries.lock().get(&run) {
                return Ok(entry.clone());
            }
            let entry = morning::entry(self.ledger(), summary)?;
            self.entries.lock().extend(is_final.then(|| (run, (Instant::now(), entry.clone()))));
            Ok(entry)
        })
    }

    /// Of the runs of the served workflows.
    pub fn clean(&self, mut cleaning: Cleaning) -> Result<Cleaned> {
        cleaning.runs.iter().try_for_each(|run| self.check_is_served(run))?;
        if cleaning.runs.is_empty() {
            let all = self
                .ledger()
                .store
                .runs(&RunFilter { includes_unlisted: true, ..RunFilter::default() })?;
            cleaning.runs.extend(
                all.into_iter().filter(|entry| self.serves(&entry.file)).map(|entry| entry.id),
            );
        }
        let cleaned = if cleaning.runs.is_empty() {
            Ok(Cleaned::default())
        } else {
            work::clean(self.ledger(), &cleaning)
        };
        cleaned.inspect(|_| self.entries.lock().clear())
    }

    /// The project around the first served path.
    pub fn root(&self) -> &Path {
        let first = self.paths.first().map_or(Path::new("."), PathBuf::as_path);
        let folder = first.parent().filter(|_| first.is_file()).unwrap_or(first);
        troth_load::snapshot::project_root(folder).unwrap_or(folder)
    }

    pub fn start_task(&self, user: &str, task: &OneOff) -> Result<RunId> {
        let (runtime, root) = (self.engine.runtime.as_user(user), self.root());
        let origin = Origin { workdir: Some(root.to_owned()), ..Origin::default() };
        let run = runtime.record(
            runtime.start(&task.write(root)?.load(root)?, Map::new(), origin)?,
            &*self.observer,
        )?;
        self.take_up(&run).map(|()| run)
    }

    pub fn revert(&self, user: &str, decision: &str, note: &str) -> Result<Decision> {
        decisions::revert(&self.engine.runtime.as_user(user), decision, note, &*self.observer)
    }

    /// Gives the new run's id.
    pub fn start(
        &self,
        user: &str,
        workflow: &str,
        inputs: impl FnOnce(&Workflow) -> Map,
    ) -> Result<RunId> {
        self.start_as(None, user, workflow, inputs)
    }

    /// The same request with the same key gives the run that it started before.
    pub fn start_once(&self, key: &str, user: &str, workflow: &str, inputs: Map) -> Result<RunId> {
        let (ledger, id) =
            (self.ledger(), RunId::derived(&json!(["Idempotency-Key", user, key]).to_string()));
        let (name, bounds) = (
            format!("request for {id}"),
            Bounds::until(vec![self.engine.runtime.interrupt.clone()]),
        );
        let _lock = ledger
            .wait_for(&name, &bounds, || ledger.try_lock(&name))?
            .ok_or(Error::Interrupted)?;
        if !ledger.has(&id)? {
            return self.start_as(Some(id), user, workflow, |_| inputs);
        }
        let Run { start, definition, .. } = ledger.opening(&id)?;
        let mut given = bind_arguments(&definition.plan.inputs, inputs, "input").ok();
        given.iter_mut().for_each(|given| {
            Secrets::of(&definition.project, |name| std::env::var(name).ok()).mask_map(given)
        });
        let has_same_inputs = |given: Map| {
            definition.plan.inputs.keys().all(|name| {
                value::equal(
                    given.get(name).unwrap_or_default(),
                    start.variables.get(name).unwrap_or_default(),
                )
            })
        };
        if workflow.split('@').next() != Some(&start.workflow)
            || !given.is_some_and(has_same_inputs)
        {
            return Err(Error::Denied(format!(
                "this `Idempotency-Key` has started run {id}, with another request"
            )));
        }
        Ok(id)
    }

    fn start_as(
        &self,
        id: Option<RunId>,
        user: &str,
        workflow: &str,
        inputs: impl FnOnce(&Workflow) -> Map,
    ) -> Result<RunId> {
        let (runtime, origin) =
            (self.engine.runtime.as_user(user), Origin { id, ..Origin::default() });
        let started = starts::prepare(
            &runtime,
            &self.workflow(workflow)?.file(),
            inputs,
            origin,
            &*self.observer,
        )?;
        let run = runtime.record(started, &*self.observer)?;
        self.take_up(&run).map(|()| run)
    }

    pub fn tell(&self, user: &str, run: &RunId, text: &str) -> Result<bool> {
        self.engine.runtime.as_user(user).tell(run, text)
    }

    /// Into the checkout that the run began from.
    pub fn merge(&self, run: &RunId, is_forced: bool) -> Result<Merged> {
        self.check_is_served(run)?;
        work::merge(self.ledger(), run, None, is_forced).inspect(|_| self.entries.lock().clear())
    }

    pub fn triggers(&self) -> Result<Vec<triggers::Report>> {
        self.listeners().iter().map(|listener| listener.report(self.ledger(), u32::MAX)).collect()
    }

    pub fn answer(&self, user: &str, reply: &Reply) -> Result<Answered> {
        if Decision::is_id(&reply.question) {
            return Ok(Answered::Decision(decisions::answer(self.ledger(), user, reply)?.into()));
        }
        let run = self.engine.runtime.as_user(user).answer(reply)?;
        self.take_up(&run).map(|()| Answered::Run(run))
    }

    pub fn cancel(&self, user: &str, run: &RunId, is_forced: bool) -> Result<()> {
        self.take_up(&self.engine.runtime.as_user(user).cancel(run, is_forced)?)
    }

    pub fn signal(&self, user: &str, run: &RunId, name: &str, value: Value) -> Result<()> {
        self.take_up(&self.engine.runtime.as_user(user).signal(run, name, value)?)
    }

    /// Gives the new run's id. As with any start, its workflow must be one that is served.
    pub fn retry(&self, user: &str, request: &retries::Request) -> Result<RunId> {
        self.check_is_served(&request.run)?;
        let runtime = self.engine.runtime.as_user(user);
        let run = runtime
            .record(retries::prepare(&runtime, request, &*self.observer)?.0, &*self.observer)?;
        self.entries.lock().remove(&request.run);
        self.take_up(&run).map(|()| run)
    }

    pub fn preview_retry(&self, request: &retries::Request) -> Result<retries::Preview> {
        self.check_is_served(&request.run).and_then(|()| retries::preview(self.ledger(), request))
    }

    fn check_is_served(&self, run: &RunId) -> Result<()> {
        let file = self.ledger().entry(&self.ledger().topmost(run)?)?.file;
        if self.serves(&file) { Ok(()) } else { Err(Error::not_found("served workflow", &file)) }
    }

    pub fn resume(&self, user: &str, run: &RunId) -> Result<()> {
        let top = self.ledger().topmost(run)?;
        self.engine.runtime.as_user(user).retry_stalled(&top)?;
        self.take_up(&top)
    }

    /// Applies the answered decisions of this one's workflow, without waiting for its next run.
    pub fn apply(&self, user: &str, decision: &str) -> Result<Decision> {
        let file = PathBuf::from(decisions::find(self.ledger(), decision)?.file);
        decisions::apply(&self.engine.runtime.as_user(user), &file, &*self.observer)?;
        decisions::find(self.ledger(), decision)
    }

    pub fn apply_alone(&self, user: &str, decision: &str) -> Result<Decision> {
        decisions::apply_one(&self.engine.runtime.as_user(user), decision, &*self.observer)
    }
}
