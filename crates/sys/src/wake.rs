//! The one way to wait. Whatever changes rings a [`Bell`], and a [`Waiter`] sleeps until one of its
//! bells has rung. A ring only says "look again", and is never lost between two waits.

use std::{
    future, io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{Arc, Weak, mpsc},
    task::{Poll, Waker},
    time::Duration,
};

use parking_lot::{Condvar, Mutex};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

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

    /// For the edges that run on Tokio. It asks `holds` after each ring.
    pub async fn until(&self, holds: impl Fn() -> bool) {
        let mut listening = None;
        future::poll_fn(|context| {
            let waker = listening.insert(Arc::new(context.waker().clone()));
            self.add(Arc::<Waker>::downgrade(waker));
            if holds() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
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

impl Sleeper for Waker {
    fn wake(&self) {
        self.wake_by_ref();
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
pub struct FileWaiter(Arc<OwnedFd>);

impl Sleeper for OwnedFd {
    fn wake(&self) {
        _ = rustix::io::write(self, &1u64.to_ne_bytes());
    }
}

impl FileWaiter {
    pub fn on<'a>(bells: impl IntoIterator<Item = &'a Bell>) -> io::Result<Self> {
        let counter = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        bells.into_iter().for_each(|bell| bell.add(Arc::<OwnedFd>::downgrade(&counter)));
        Ok(Self(counter))
    }

    /// Says whether `file` can be read, once it can, a bell has rung, or `longest` has passed.
    pub fn wait_for_input(&self, file: impl AsFd, longest: Duration) -> bool {
        let mut files = [PollFd::new(&file, PollFlags::IN), PollFd::new(self, PollFlags::IN)];
        _ = poll(&mut files, Timespec::try_from(longest).ok().as_ref());
        self.reset();
        let [file, _] = files;
        !file.revents().is_empty()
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

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), bell: self.bell.clone() }
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.sender = None;
        self.bell.ring();
    }
}
