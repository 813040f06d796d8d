//! The schedules of the served workflows, as their files now stand.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

use troth_analysis::Workflow;
use troth_plan::Schedule;

use super::Service;

const SEARCH_EVERY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Watch {
    searched_at: Option<Instant>,
    /// The files that had a schedule when the others were last switched off.
    pub scheduled: Option<BTreeSet<String>>,
    /// Each file's bytes when it was last loaded, and its schedule.
    files: BTreeMap<PathBuf, (Vec<u8>, Option<Schedule>)>,
}

impl Watch {
    pub(super) fn refresh(&mut self, service: &Service) {
        if self.searched_at.is_none_or(|at| at.elapsed() > SEARCH_EVERY) {
            let mut known = std::mem::take(&mut self.files);
            self.files = service
                .files()
                .into_iter()
                .map(|file| known.remove_entry(&file).unwrap_or((file, Default::default())))
                .collect();
            self.searched_at = Some(Instant::now());
        }
        for (file, (seen, schedule)) in &mut self.files {
            let Ok(bytes) = fs::read(file) else {
                if !file.exists() {
                    (*seen, *schedule) = Default::default();
                }
                continue;
            };
            if bytes == *seen {
                continue;
            }
            *seen = bytes;
            let workflow = Workflow::open(file);
            let fault = workflow
                .as_ref()
                .map_or_else(ToString::to_string, |workflow| workflow.examined.first_error());
            let loaded =
                workflow.ok().and_then(|workflow| workflow.definition.plan.schedule.clone());
            if fault.is_empty() {
                *schedule = loaded;
            } else {
                service.observer.warn(&format!("{} cannot run: {fault}", file.display()));
                // A broken file keeps its slots, so that each is recorded as skipped.
                *schedule = loaded.or(schedule.take());
            }
        }
    }

    pub(super) fn schedules(&self) -> impl Iterator<Item = (&PathBuf, &Schedule)> {
        self.files.iter().filter_map(|(file, (_, schedule))| Some((file, schedule.as_ref()?)))
    }
}
