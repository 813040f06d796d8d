//! The one way to wait. Whatever changes rings a [`Bell`], and a [`Waiter`] sleeps until one of its
//! bells has rung. A ring only says "look again", and is never lost between two waits.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{Arc, Weak, mpsc},
    time::Duration,
};

use parking_lot::{Condvar, Mutex};
use rustix::event::{EventfdFlags, eventfd};

trait Sleeper: Send + Sync {
    fn wake(&self);
}

/// Clones are one bell.
#[derive(Clone, Debug, Default)]
pub struct Bell(Arc<Mutex<Vec<Weak<dyn Sleeper>>>>);

impl Bell {
    pub fn ring(&self) {
        self.0.lock().retain(|sleeper| sleeper.upgrade().map(|each| each.wake()).is_some());
    }

    fn add(&self, sleeper: Weak<dyn Sleeper>) {
        let mut sleepers = self.0.lock();
        // Sweeping only before it would grow keeps adding cheap.
        if sleepers.len() == sleepers.capacity() {
            sleepers.retain(|each| each.strong_count() > 0);
        }
        sleepers.push(sleeper);
    }
}

pub struct Waiter(Arc<Latch>);

#[derive(Default)]
struct Latch {
    is_rung: Mutex<bool>,
    rung: Condvar,
}

impl Sleeper for Latch {
    fn wake(&self) {
        *self.is_rung.lock() = true;
        self.rung.notify_one();
    }
}

impl Waiter {
    pub fn on<'a>(bells: impl IntoIterator<Item = &'a Bell>) -> Self {
        let latch = Arc::new(Latch::default());
        bells.into_iter().for_each(|bell| bell.add(Arc::<Latch>::downgrade(&latch)));
        Self(latch)
    }

    /// Returns once a bell has rung since the last wait, or after `longest`.
    pub fn wait(&self, longest: Duration) {
        let mut is_rung = self.0.is_rung.lock();
        self.0.rung.wait_while_for(&mut is_rung, |is_rung| !*is_rung, longest);
        *is_rung = false;
    }
}

/// A waiter for a thread that also waits for files. It is readable once a bell has rung.
pub(crate) struct FileWaiter(Arc<OwnedFd>);

impl Sleeper for OwnedFd {
    fn wake(&self) {
        _ = rustix::io::write(self, &1u64.to_ne_bytes());
    }
}

impl FileWaiter {
    pub(crate) fn on<'a>(bells: impl IntoIterator<Item = &'a Bell>) -> io::Result<Self> {
        let counter = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        bells.into_iter().for_each(|bell| bell.add(Arc::<OwnedFd>::downgrade(&counter)));
        Ok(Self(counter))
    }

    pub(crate) fn reset(&self) {
        _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for FileWaiter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A channel that rings a bell for each message, and when a sender goes. It holds a few messages,
/// and then its senders wait.
pub fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let ((sender, messages), bell) = (mpsc::sync_channel(16), Bell::default());
    (Sender { sender: Some(sender), bell: bell.clone() }, Receiver { messages, bell })
}

pub struct Sender<T> {
    sender: Option<mpsc::SyncSender<T>>,
    bell: Bell,
}

pub struct Receiver<T> {
    pub(crate) messages: mpsc::Receiver<T>,
    pub(crate) bell: Bell,
}

impl<T> Sender<T> {
    /// Says whether there is still a receiver.
    pub fn send(&self, message: T) -> bool {
        let is_sent = self.sender.as_ref().is_some_and(|sender| sender.send(message).is_ok());
        self.bell.ring();
        is_sent
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.sender = None;
        self.bell.ring();
    }
}
