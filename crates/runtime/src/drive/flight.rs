//! The effects that have started and not come back, each on a thread of its own.

use std::{
    sync::mpsc::{self, Receiver, Sender},
    thread::{self, Scope},
};

use troth_machine::Command;
use troth_sys::{Stop, room, wake::Bell};

use crate::{Error, Result};

pub(super) struct Flight<'s, 'e> {
    scope: &'s Scope<'s, 'e>,
    count: usize,
    pub stop: Stop,
    /// Rings as each comes back.
    pub bell: Bell,
    sender: Sender<Result<Command>>,
    receiver: Receiver<Result<Command>>,
}

/// However the driving ends, no effect goes on without it.
impl Drop for Flight<'_, '_> {
    fn drop(&mut self) {
        self.stop.request();
    }
}

impl<'s, 'e> Flight<'s, 'e> {
    pub(super) fn new(scope: &'s Scope<'s, 'e>) -> Self {
        let (sender, receiver) = mpsc::channel();
        Self { scope, count: 0, stop: Stop::default(), bell: Bell::default(), sender, receiver }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub(super) fn spawn(
        &mut self,
        work: impl FnOnce() -> Result<Command> + Send + 's,
    ) -> Result<()> {
        let (sender, bell, span) =
            (self.sender.clone(), self.bell.clone(), tracing::Span::current());
        let report = move || {
            _ = sender.send(span.in_scope(|| Error::catching(work)));
            bell.ring();
        };
        // The work is handed over afterwards, so that a thread which cannot start does not take it along.
        let start = || {
            let (hand_over, handed) = mpsc::channel();
            let run = move || handed.recv().map(|report: Box<dyn FnOnce() + Send + 's>| report());
            thread::Builder::new().spawn_scoped(self.scope, run).map(|_| hand_over)
        };
        let thread = room::patiently(start)
            .map_err(|cause| Error::Setup(format!("cannot start a thread for a step: {cause}")))?;
        _ = thread.send(Box::new(report));
        self.count += 1;
        Ok(())
    }

    /// The results that have come so far.
    pub(super) fn collect(&mut self) -> Result<Vec<Command>> {
        let results: Vec<_> = self.receiver.try_iter().collect();
        self.count -= results.len();
        results.into_iter().filter(|result| !matches!(result, Err(Error::Interrupted))).collect()
    }

    /// Waits for all that are left, and gives the results of those that have one.
    pub(super) fn land(&mut self) -> Vec<Command> {
        self.receiver.iter().take(std::mem::take(&mut self.count)).flatten().collect()
    }
}
