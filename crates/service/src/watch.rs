//! The schedules and triggers of the served workflows, as their files now stand.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant, SystemTime},
};

use troth_analysis::Workflow;
use troth_load::PROJECT_FILE;
use troth_plan::Schedule;

use crate::{Service, triggers::Listener};

const SEARCH_EVERY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Watch {
    searched_at: Option<Instant>,
    /// The files that had a schedule when the others were last switched off.
    pub scheduled: Option<BTreeSet<String>>,
    files: BTreeMap<PathBuf, Loaded>,
}

#[derive(Default)]
struct Loaded {
    bytes: Vec<u8>,
    /// When the project file had last changed, for a workflow with triggers.
    project_time: Option<SystemTime>,
    schedule: Option<Schedule>,
    listener: Option<Listener>,
}

fn project_time(listener: Option<&Listener>) -> Option<SystemTime> {
    listener?.root.join(PROJECT_FILE).metadata().ok()?.modified().ok()
}

impl Watch {
    pub(crate) fn refresh(&mut self, service: &Service) {
        if self.searched_at.is_none_or(|at| at.elapsed() > SEARCH_EVERY) {
            let mut known = std::mem::take(&mut self.files);
            self.files = service
                .files()
                .into_iter()
                .map(|file| known.remove_entry(&file).unwrap_or((file, Default::default())))
                .collect();
            self.searched_at = Some(Instant::now());
        }
        for (file, loaded) in &mut self.files {
            match fs::read(file) {
                Ok(bytes)
                    if bytes != loaded.bytes
                        || project_time(loaded.listener.as_ref()) != loaded.project_time =>
                {
                    loaded.reload(file, bytes, service)
                }
                Err(_) if !file.exists() => *loaded = Loaded::default(),
                _ => {}
            }
        }
        *service.listeners.lock() =
            self.files.values().filter_map(|loaded| loaded.listener.clone()).collect();
    }

    pub(crate) fn schedules(&self) -> impl Iterator<Item = (&PathBuf, &Schedule)> {
        self.files.iter().filter_map(|(file, loaded)| Some((file, loaded.schedule.as_ref()?)))
    }
}

impl Loaded {
    fn reload(&mut self, file: &Path, bytes: Vec<u8>, service: &Service) {
        let workflow = Workflow::open(file);
        let fault = workflow
            .as_ref()
            .map_or_else(ToString::to_string, |workflow| workflow.examined.first_error());
        let schedule =
            workflow.as_ref().ok().and_then(|workflow| workflow.definition.plan.schedule.clone());
        let listener = workflow.as_ref().ok().and_then(Listener::of);
        if fault.is_empty() {
            (self.schedule, self.listener) = (schedule, listener);
        } else {
            service.observer.warn(&format!("{} cannot run: {fault}", file.display()));
            // A broken file keeps its slots, so that each is recorded as skipped, and its deliveries, until it is mended.
            (self.schedule, self.listener) =
                (schedule.or(self.schedule.take()), self.listener.take().or(listener));
        }
        (self.bytes, self.project_time) = (bytes, project_time(self.listener.as_ref()));
    }
}
