//! Wakes whoever waits for a change to a run or a lock, by its name.
//!
//! A change made in this process rings that name's bell. For other processes, one thread looks at the
//! store's revision for as long as anything is watched, and rings every bell when that has moved.

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use troth_ledger::Store;
use troth_sys::wake::Bell;

use crate::{Error, Result};

const LOOK_EVERY: Duration = Duration::from_millis(50);
/// After this many looks that found nothing, they are four times as rare.
const EAGER_LOOKS: u32 = 40;

pub(crate) struct Changes {
    store: Weak<dyn Store>,
    /// `None` while no thread is looking.
    watches: Mutex<Option<HashMap<String, Vec<Weak<Flag>>>>>,
}

pub struct Watch(Arc<Flag>);

#[derive(Default)]
struct Flag {
    is_raised: AtomicBool,
    bell: Bell,
}

impl Watch {
    pub fn bell(&self) -> &Bell {
        &self.0.bell
    }

    /// Whether there may have been a change since this was last asked.
    pub fn take_news(&self) -> bool {
        self.0.is_raised.swap(false, Ordering::SeqCst)
    }
}

impl Changes {
    pub(crate) fn of(store: &Arc<dyn Store>) -> Arc<Self> {
        Arc::new(Self { store: Arc::downgrade(store), watches: Mutex::default() })
    }

    pub(crate) fn watch(self: &Arc<Self>, name: &str) -> Result<Watch> {
        let (flag, mut watches) = (Arc::<Flag>::default(), self.watches.lock());
        if watches.is_none() {
            let changes = self.clone();
            let started = thread::Builder::new().spawn(move || changes.look_outside());
            started.map_err(|cause| Error::Setup(format!("cannot start a thread: {cause}")))?;
        }
        watches
            .get_or_insert_default()
            .entry(name.to_owned())
            .or_default()
            .push(Arc::downgrade(&flag));
        Ok(Watch(flag))
    }

    pub(crate) fn announce(&self, name: &str) {
        raise(self.watches.lock().iter().filter_map(|watches| watches.get(name)).flatten());
    }

    fn look_outside(&self) {
        let (mut last, mut in_vain) = (None, 0_u32);
        loop {
            thread::sleep(if in_vain < EAGER_LOOKS { LOOK_EVERY } else { LOOK_EVERY * 4 });
            // A store that fails is news too, and each watcher then meets the error itself.
            let revision = self.store.upgrade().and_then(|store| store.revision().ok());
            let mut watches = self.watches.lock();
            let Some(watched) = watches.as_mut() else { return };
            watched.retain(|_, flags| {
                flags.retain(|flag| flag.strong_count() > 0);
                !flags.is_empty()
            });
            if watched.is_empty() {
                return *watches = None;
            }
            in_vain = in_vain.saturating_add(1);
            if revision.is_none() || revision != last {
                in_vain = 0;
                raise(watched.values().flatten());
            }
            last = revision;
        }
    }
}

fn raise<'a>(flags: impl Iterator<Item = &'a Weak<Flag>>) {
    for flag in flags.filter_map(Weak::upgrade) {
        flag.is_raised.store(true, Ordering::SeqCst);
        flag.bell.ring();
    }
}
