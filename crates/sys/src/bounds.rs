//! What ends a piece of work early.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::TryRecvError,
    },
    time::{Duration, Instant},
};

use crate::wake::{Bell, Receiver, Waiter};

/// A request to stop, which every clone sees.
#[derive(Clone, Debug, Default)]
pub struct Stop(Arc<Request>);

#[derive(Debug, Default)]
struct Request {
    is_made: AtomicBool,
    is_urgent: AtomicBool,
    bell: Bell,
}

impl Stop {
    pub fn request(&self) {
        self.0.is_made.store(true, Ordering::SeqCst);
        self.0.bell.ring();
    }

    /// Processes get no time to tidy up.
    pub fn request_urgently(&self) {
        self.0.is_urgent.store(true, Ordering::SeqCst);
        self.request();
    }

    pub fn is_requested(&self) -> bool {
        self.0.is_made.load(Ordering::SeqCst)
    }

    pub async fn requested(&self) {
        self.bell().until(|| self.is_requested()).await;
    }

    pub fn bell(&self) -> &Bell {
        &self.0.bell
    }
}

#[derive(Clone, Debug)]
pub struct Bounds {
    started: Instant,
    timeout: Duration,
    stops: Vec<Stop>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    TimedOut(Duration),
    Stopped,
}

impl Bounds {
    pub fn new(timeout: Duration, stops: Vec<Stop>) -> Self {
        Self { started: Instant::now(), timeout, stops }
    }

    /// With no timeout.
    pub fn until(stops: Vec<Stop>) -> Self {
        Self::new(Duration::MAX, stops)
    }

    /// The same stops, with a timeout that starts now.
    pub fn renewed(&self, timeout: Duration) -> Self {
        Self::new(timeout, self.stops.clone())
    }

    /// The same stops, with a timeout that starts now and ends no later than this one.
    pub fn within(&self, timeout: Duration) -> Self {
        self.renewed(timeout.min(self.time_left()))
    }

    pub fn with_stop(&self, stop: Stop) -> Self {
        Self { stops: [&self.stops[..], &[stop]].concat(), ..*self }
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    pub fn time_left(&self) -> Duration {
        self.timeout.saturating_sub(self.started.elapsed())
    }

    pub fn check(&self) -> Result<(), Halt> {
        if self.stops.iter().any(Stop::is_requested) {
            return Err(Halt::Stopped);
        }
        if self.time_left().is_zero() { Err(Halt::TimedOut(self.timeout)) } else { Ok(()) }
    }

    /// One of these rings at each stop.
    pub fn bells(&self) -> impl Iterator<Item = &Bell> {
        self.stops.iter().map(Stop::bell)
    }

    pub(crate) fn is_urgent(&self) -> bool {
        self.stops.iter().any(|stop| stop.0.is_urgent.load(Ordering::SeqCst))
    }

    /// The next message, or `None` once there can be no more.
    pub fn receive<T>(&self, receiver: &Receiver<T>) -> Result<Option<T>, Halt> {
        let waiter = Waiter::on(self.bells().chain([&receiver.bell]));
        loop {
            self.check()?;
            match receiver.messages.try_recv() {
                Ok(message) => return Ok(Some(message)),
                Err(TryRecvError::Disconnected) => return Ok(None),
                Err(TryRecvError::Empty) => waiter.wait(self.time_left()),
            }
        }
    }
}
