//! Locks as rows that expire. An advisory lock would be lost at a restart while its holder lives.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::client::Client;
use crate::{Lease, Lock, Result};

const RENEWALS_PER_TERM: u32 = 10;
/// How soon a holder hears that its lease has run out.
const TICK: Duration = Duration::from_millis(50);

pub(super) struct Leases {
    client: Arc<Client>,
    /// A connection of its own, so that a renewal never queues behind appends.
    renewer: Client,
    term: Duration,
    /// By epoch.
    held: Mutex<HashMap<i64, Arc<Lease>>>,
}

struct Held(Arc<Leases>, i64);

impl Leases {
    pub(super) fn start(client: Arc<Client>, renewer: Client, term: Duration) -> Arc<Self> {
        let leases = Arc::new(Self { client, renewer, term, held: Mutex::default() });
        repeat(Arc::downgrade(&leases), term / RENEWALS_PER_TERM, Self::renew);
        // A renewal can hang, so another thread watches the clock.
        repeat(Arc::downgrade(&leases), TICK, |leases| {
            leases.held.lock().retain(|_, lease| !lease.is_lost())
        });
        leases
    }

    pub(super) fn try_take(self: &Arc<Self>, name: &str) -> Result<Option<Lock>> {
        // With the epoch drawn first, a try that is repeated knows its own row.
        let epoch: i64 =
            self.client.value("SELECT nextval('troth.epochs')", &[])?.unwrap_or_default();
        let sql = "INSERT INTO troth.leases VALUES ($1, $2, clock_timestamp() + make_interval(secs => $3))
            ON CONFLICT (name) DO UPDATE SET epoch = $2, expires_at = excluded.expires_at
            WHERE leases.expires_at < clock_timestamp() OR leases.epoch = $2 RETURNING true";
        let deadline = self.client.persist(|_| {
            let deadline = self.deadline();
            Ok(self
                .client
                .try_once(sql, &[&name, &epoch, &self.term.as_secs_f64()])?
                .pop()
                .map(|_| deadline))
        })?;
        Ok(deadline.map(|deadline| {
            let lease =
                Arc::new(Lease { lost: Default::default(), epoch, deadline: Mutex::new(deadline) });
            self.held.lock().insert(epoch, lease.clone());
            Lock { lease: Some(lease), _held: Box::new(Held(self.clone(), epoch)) }
        }))
    }

    pub(super) fn is_held(&self, name: &str) -> Result<bool> {
        Ok(!self
            .client
            .query(
                "SELECT FROM troth.leases WHERE name = $1 AND expires_at >= clock_timestamp()",
                &[&name],
            )?
            .is_empty())
    }

    /// For a request that is about to be sent. What is left of the term is for killing effects.
    fn deadline(&self) -> Instant {
        Instant::now() + self.term.mul_f64(0.9)
    }

    fn renew(&self) {
        let (held, deadline) = (self.held.lock().clone(), self.deadline());
        if held.is_empty() {
            return;
        }
        let sql = "UPDATE troth.leases SET expires_at = clock_timestamp() + make_interval(secs => $2) WHERE epoch = ANY ($1) RETURNING epoch";
        let (epochs, term): (Vec<_>, _) = (held.keys().collect(), self.term.as_secs_f64());
        let through = |client: &Client| client.try_within(self.term / 3, sql, &[&epochs, &term]);
        // A server that is full leaves this process only the connections that it has.
        let rows = through(&self.renewer).or_else(|_| through(&self.client));
        let Ok(rows) = rows else { return };
        let renewed: Vec<i64> = rows.iter().flat_map(|row| row.try_get(0)).collect();
        for (epoch, lease) in held {
            if renewed.contains(&epoch) { *lease.deadline.lock() = deadline } else { lease.lose() }
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let Self(leases, epoch) = self;
        leases.held.lock().remove(epoch);
        // If this fails, the row expires by itself.
        _ = leases.client.try_within(
            leases.term / 3,
            "DELETE FROM troth.leases WHERE epoch = $1",
            &[&*epoch],
        );
    }
}

fn repeat(leases: Weak<Leases>, pause: Duration, work: fn(&Leases)) {
    thread::spawn(move || {
        while leases.upgrade().map(|leases| work(&leases)).is_some() {
            thread::sleep(pause);
        }
    });
}
