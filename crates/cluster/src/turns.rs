//! What Temporal runs. Its histories outlive an upgrade, so the workflow's commands must not change.

#![allow(unreachable_pub, reason = "the macros make these public")]

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use temporalio_common::RetryPolicy;
use temporalio_macros::{activities, workflow, workflow_methods};
use temporalio_sdk::{
    ActivityOptions, ApplicationFailure, WorkflowContext, WorkflowResult,
    activities::{ActivityContext, ActivityError},
};
use tokio::{sync::RwLock, task::spawn_blocking, time::timeout};
use troth_engine::{
    Engine, Observer,
    dispatch::{Backlog, Turn, take_turn},
};
use troth_plan::limits::LONGEST_DURATION;

pub(crate) const HEARTBEAT: Duration = Duration::from_secs(2);
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);
const BACKLOG_TIME: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(5);

#[workflow]
#[derive(Default)]
pub struct DriveRun;

#[workflow_methods]
impl DriveRun {
    /// Ends when the run does, or waits for a person with no deadline. An answer starts another.
    #[run]
    pub async fn run(context: &mut WorkflowContext<Self>, run: String) -> WorkflowResult<()> {
        loop {
            let options = ActivityOptions::with_start_to_close_timeout(LONGEST_DURATION)
                .heartbeat_timeout(HEARTBEAT_TIMEOUT)
                .retry_policy(RetryPolicy::builder().maximum_interval(LONGEST_RETRY).build())
                .do_not_eagerly_execute(true)
                .build();
            let Some(pause) = context.execute_activity(Turns::drive, run.clone(), options).await?
            else {
                return Ok(());
            };
            context.timer(pause.max(Duration::from_millis(1))).await;
        }
    }
}

#[derive(Clone)]
pub struct Turns {
    pub engine: Engine,
    pub observer: Arc<dyn Observer + Send>,
    pub backlog: Arc<Backlog>,
    /// Each turn holds it shared.
    pub in_progress: Arc<RwLock<()>>,
}

impl Turns {
    /// For a short while, so that the runs which Temporal holds get the slot too. A run that fails here is the sweep's.
    fn work_off_backlog(&self, queue: &str) {
        let (began, engine) = (Instant::now(), &self.engine);
        while began.elapsed() < BACKLOG_TIME
            && !engine.runtime.drain.is_requested()
            && matches!(self.backlog.take_turn(engine, queue, &*self.observer), Ok(true))
        {}
    }
}

#[activities]
impl Turns {
    /// Gives the time until the run needs another turn. Temporal's cancel is not heeded: it may only
    /// mean that Temporal was restarted, and the lease says who drives.
    #[activity]
    pub async fn drive(
        self: Arc<Self>,
        context: ActivityContext,
        run: String,
    ) -> Result<Option<Duration>, ActivityError> {
        let (this, id, queue) = (self.clone(), run.clone(), context.info().task_queue.clone());
        let mut turn = spawn_blocking(move || {
            let _in_progress = this.in_progress.blocking_read();
            let turn = take_turn(&this.engine, &id.into(), &*this.observer);
            if let Ok(Turn::Over) = turn {
                this.work_off_backlog(&queue);
            }
            turn
        });
        let ended = loop {
            match timeout(HEARTBEAT, &mut turn).await {
                Ok(ended) => break ended?,
                Err(_) => context.record_heartbeat(()).await?,
            }
        };
        // A failed activity is tried again, on any worker of its queue.
        let cause = match ended {
            Ok(Turn::Over) => return Ok(None),
            Ok(Turn::AgainIn(pause)) => return Ok(Some(pause)),
            Ok(Turn::Busy) => "another process holds the run's lease",
            Err(error) => {
                if context.info().attempt.is_power_of_two() {
                    self.observer.warn(&format!("run {run} cannot go on here: {error}"));
                }
                "the worker could not drive the run; see its log"
            }
        };
        Err(ApplicationFailure::new(std::io::Error::other(cause)).into())
    }
}
