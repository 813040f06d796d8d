//! What ends an effect early.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use troth_machine::Failure;
use troth_plan::duration;

/// A request to stop, which every clone sees.
#[derive(Clone, Debug, Default)]
pub struct Stop(pub Arc<AtomicBool>);

impl Stop {
    pub fn request(&self) {
        self.0.store(true, Ordering::SeqCst);
    }

    pub fn is_requested(&self) -> bool {
        self.0.load(Ordering::SeqCst)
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

impl Halt {
    pub fn failure(self, subject: &str) -> Failure {
        Failure::in_doubt(match self {
            Self::TimedOut(timeout) => {
                format!("{subject} timed out after {}", duration::show(timeout))
            }
            Self::Stopped => format!("{subject} was stopped"),
        })
    }
}

impl Bounds {
    /// How soon a stop is noticed.
    pub const TICK: Duration = Duration::from_millis(20);

    pub fn new(timeout: Duration, stops: Vec<Stop>) -> Self {
        Self { started: Instant::now(), timeout, stops }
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

    /// The next message, or `None` once there can be no more.
    pub fn receive<T>(&self, receiver: &Receiver<T>) -> Result<Option<T>, Halt> {
        loop {
            self.check()?;
            match receiver.recv_timeout(Self::TICK) {
                Ok(message) => return Ok(Some(message)),
                Err(RecvTimeoutError::Disconnected) => return Ok(None),
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
    }
}
