//! `troth worker`: takes turns at runs until it is told to drain.

use std::{sync::Arc, thread, time::Duration};

use futures::future::{join_all, select};
use temporalio_sdk::{
    Runtime, Worker, WorkerOptions,
    runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder},
};
use tokio::time::sleep;
use troth_engine::{Engine, Error, Observer, Result, dispatch::Sweeper};
use troth_sys::wake::Waiter;

use crate::{
    Temporal,
    turns::{DriveRun, HEARTBEAT, Turns},
};

const PAUSE: Duration = Duration::from_secs(2);
/// For telling Temporal of the last turns, which it may be too far away to hear.
const FAREWELL: Duration = Duration::from_secs(3);
const WORKFLOW_SLOTS: usize = 16;

pub struct Settings {
    pub queues: Vec<String>,
    /// Runs at once, for each queue.
    pub slots: usize,
    /// How long a drain waits for effects before it kills them.
    pub grace: Duration,
}

pub fn work(
    temporal: &Temporal,
    engine: Engine,
    settings: &Settings,
    observer: Arc<dyn Observer + Send>,
) -> Result<()> {
    let turns = Turns { engine, observer, backlog: Arc::default(), in_progress: Arc::default() };
    let sweeping = turns.clone();
    let sweeper = thread::spawn(move || sweep(&sweeping));
    temporal.runtime.block_on(async {
        let runtime = Runtime::from_current_tokio(Default::default())
            .map_err(|cause| Error::Setup(format!("cannot start a worker: {cause}")))?;
        let polling = join_all(
            settings
                .queues
                .iter()
                .map(|queue| keep_polling(temporal, &runtime, queue, settings.slots, &turns)),
        );
        select(polling, Box::pin(give_up_in_time(&turns, settings))).await;
        Ok::<_, Error>(())
    })?;
    _ = sweeper.join();
    Ok(())
}

fn sweep(Turns { engine, observer, .. }: &Turns) {
    let (mut sweeper, mut last_fault, drain) = (Sweeper::default(), None, &engine.runtime.drain);
    let waiter = Waiter::on([drain.bell()]);
    while !drain.is_requested() {
        let fault = sweeper.sweep(engine, &**observer).err().map(|error| error.to_string());
        fault.iter().filter(|_| fault != last_fault).for_each(|fault| observer.warn(fault));
        last_fault = fault;
        waiter.wait(PAUSE);
    }
}

async fn keep_polling(
    temporal: &Temporal,
    runtime: &Runtime,
    queue: &str,
    slots: usize,
    turns: &Turns,
) {
    let mut last_fault = None;
    while !turns.engine.runtime.drain.is_requested() {
        let Err(fault) = poll(temporal, runtime, queue, slots, turns).await else { return };
        if last_fault.as_ref() != Some(&fault) {
            turns.observer.warn(&format!("the queue `{queue}` is not being served: {fault}"));
        }
        last_fault = Some(fault);
        sleep(PAUSE).await;
    }
}

async fn poll(
    temporal: &Temporal,
    runtime: &Runtime,
    queue: &str,
    slots: usize,
    turns: &Turns,
) -> Result<(), String> {
    let tuner = TunerHolder::builder()
        .activity_task_slot_supplier(FixedSizeSlotSupplier::new(slots))
        .workflow_task_slot_supplier(FixedSizeSlotSupplier::new(WORKFLOW_SLOTS))
        .local_activity_task_slot_supplier(FixedSizeSlotSupplier::new(1))
        .nexus_task_slot_supplier(FixedSizeSlotSupplier::new(1))
        .build();
    let options = WorkerOptions::new(queue)
        .register_workflow::<DriveRun>()
        .map_err(|error| error.to_string())?
        .register_activities(turns.clone())
        .tuner(tuner)
        // Histories are tiny, and a cached one would tie its run to a worker that may die.
        .max_cached_workflows(0)
        .max_heartbeat_throttle_interval(HEARTBEAT)
        .build();
    let mut worker = Worker::new(runtime, temporal.connect().await?, options)
        .map_err(|error| error.to_string())?;
    let (shut_down, engine) = (worker.shutdown_handle(), &turns.engine);
    let drain = async {
        engine.runtime.drain.requested().await;
        shut_down();
        std::future::pending().await
    };
    select(Box::pin(worker.run()), Box::pin(drain))
        .await
        .factor_first()
        .0
        .map_err(|error| error.to_string())
}

/// Ends a drain that effects, or Temporal's absence, would hold up.
async fn give_up_in_time(Turns { engine, in_progress, .. }: &Turns, settings: &Settings) {
    engine.runtime.drain.requested().await;
    _ = tokio::time::timeout(settings.grace, in_progress.write()).await;
    engine.runtime.interrupt.request();
    drop(in_progress.write().await);
    sleep(FAREWELL).await;
}
