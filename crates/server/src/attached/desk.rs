//! Where the threads that drive runs leave their tasks, and an attached agent's calls wait for them.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use troth_engine::{Error, Result, Runtime};
use troth_plan::RunId;
use troth_runtime::real::agent::{Editor, Offer};

/// Less than the minute after which editors give up on a tool.
const PATIENCE: Duration = Duration::from_secs(45);

#[derive(Default)]
pub(super) struct Desk {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    driving: HashSet<RunId>,
    /// What ended a run's thread, until a call has heard of it.
    faults: HashMap<RunId, Error>,
    /// Those whose topmost run is not yet known.
    new: Vec<Offer>,
    /// Each with the topmost run above its own.
    offers: Vec<(RunId, Offer)>,
}

impl Editor for Desk {
    fn offer(&self, offer: Offer) {
        self.state.lock().new.push(offer);
        self.changed.notify_all();
    }
}

impl Desk {
    /// Drives the run until it has a task, comes to rest or has kept the agent long enough.
    pub(super) fn settle(self: &Arc<Self>, driver: &Runtime, run: &RunId) -> Result<Option<Offer>> {
        let (deadline, mut has_driven) = (Instant::now() + PATIENCE, false);
        let mut state = self.state.lock();
        loop {
            for offer in std::mem::take(&mut state.new) {
                state.offers.push((driver.ledger.topmost(&offer.run)?, offer));
            }
            state.offers.retain(|(_, offer)| offer.is_open());
            if let Some(fault) = state.faults.remove(run) {
                return Err(fault);
            }
            let offer =
                state.offers.iter().find(|(top, _)| top == run).map(|(_, offer)| offer.clone());
            if offer.is_some() || has_driven && !state.driving.contains(run) {
                return Ok(offer);
            }
            if !state.driving.contains(run) {
                self.drive(driver.clone(), run.clone())?;
                state.driving.insert(run.clone());
                has_driven = true;
            }
            if self.changed.wait_until(&mut state, deadline).timed_out() {
                return Ok(None);
            }
        }
    }

    fn drive(self: &Arc<Self>, driver: Runtime, run: RunId) -> Result<()> {
        let desk = self.clone();
        let drive = move || {
            let fault = Error::catching(|| driver.try_resume(&run, &())).err();
            drop(driver);
            let mut state = desk.state.lock();
            state.driving.remove(&run);
            state.faults.extend(fault.map(|fault| (run, fault)));
            desk.changed.notify_all();
        };
        thread::Builder::new()
            .spawn(drive)
            .map(drop)
            .map_err(Error::io("start a thread for", "the run".as_ref()))
    }

    pub(super) fn task(&self, id: &str) -> Option<Offer> {
        self.state
            .lock()
            .offers
            .iter()
            .find(|(_, offer)| offer.id == id)
            .map(|(_, offer)| offer.clone())
    }

    pub(super) fn close(&self) {
        self.changed.wait_while(&mut self.state.lock(), |state| {
            state.new.clear();
            state.offers.clear();
            !state.driving.is_empty()
        });
    }
}
