//! The one service layer. The command line and the servers are thin adapters over [`Engine`].

mod answer;
mod attached;
pub mod audit;
pub mod decisions;
pub mod delegated;
pub mod direct;
pub mod dispatch;
pub mod doctor;
mod drive;
pub mod environment;
mod error;
pub mod exhibits;
mod files;
pub mod findings;
pub mod fix;
mod git;
mod home;
pub mod housekeeping;
mod journal;
mod keys;
pub mod lanes;
mod mailbox;
mod notify;
mod permissions;
pub mod rehearsal;
pub mod report;
pub mod service;
mod shelf;
mod start;
mod stored;
pub mod survey;
mod telemetry;
pub mod timeline;
pub mod tokens;
pub mod words;
mod workflow;
mod worktree;

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;
pub use troth_drivers::harness::link;
use troth_drivers::mcp::Servers;
use troth_gate::Secrets;
pub use troth_ledger::Error as LedgerError;
use troth_ledger::Store;
use troth_machine::{Outcome, Record, Run, Site};
use troth_plan::{Definition, Project};
pub use troth_sys::Stop;

pub use self::{
    answer::Reply,
    attached::Attachment,
    drive::agent::Offer,
    error::{Error, Result},
    home::Home,
    start::Started,
    workflow::{Examined, Workflow},
};

/// Clones share one ledger and one interrupt.
#[derive(Clone)]
pub struct Engine {
    pub home: Home,
    /// Who starts runs and answers questions here.
    pub user: String,
    /// Stops every effect, and leaves every run resumable.
    pub interrupt: Stop,
    /// Lets effects finish, starts no more, and leaves every run resumable.
    pub drain: Stop,
    pub dispatcher: Option<Arc<dyn dispatch::Dispatcher>>,
    store: Arc<dyn Store>,
    /// Pinned definitions, by digest.
    definitions: Arc<Mutex<HashMap<String, Definition>>>,
    /// By project folder.
    policies: Arc<Mutex<HashMap<PathBuf, permissions::Cached>>>,
    servers: Arc<Servers>,
    /// In a rehearsal nothing waits: this is the time that it has skipped to.
    rehearsal_clock: Option<Arc<Mutex<Timestamp>>>,
}

/// Whoever is present while a run is driven.
pub trait Attendant: Sync {
    /// Hears of each event once it is durable.
    fn recorded(&self, _run: &Run, _record: &Record) {}

    /// Hears of trouble that does not change the run.
    fn warn(&self, _message: &str) {}

    /// Whether agent steps are offered here, and no harness is started for them.
    fn takes_tasks(&self) -> bool {
        false
    }

    fn offer(&self, _offer: Offer) {}

    /// The outcome of the effect at `site`, where it is not to be performed.
    fn stand_in(&self, _run: &Run, _site: &Site) -> Option<Outcome> {
        None
    }
}

/// Nobody is watching.
impl Attendant for () {}

impl Engine {
    /// On the folder's own ledger, whatever the environment says.
    pub fn open(home: Home) -> Result<Self> {
        Ok(Self::on(environment::own_store(&home)?, home))
    }

    pub fn from_environment() -> Result<Self> {
        let home = Home::from_environment()?;
        Ok(Self::on(environment::store(&home)?, home))
    }

    fn on(store: Arc<dyn Store>, home: Home) -> Self {
        Self {
            store,
            drain: Stop::default(),
            dispatcher: None,
            home,
            user: home::user(),
            interrupt: Stop::default(),
            definitions: Arc::default(),
            policies: Arc::default(),
            servers: Arc::default(),
            rehearsal_clock: None,
        }
    }

    pub fn as_user(&self, user: &str) -> Self {
        Self { user: user.to_owned(), ..self.clone() }
    }

    /// Says where the ledger is, if it answers and there is room to write.
    pub fn check_ledger(&self) -> Result<String> {
        self.home.check_room()?;
        Ok(self.store.ping().map(|()| self.store.place())?)
    }

    fn is_rehearsal(&self) -> bool {
        self.rehearsal_clock.is_some()
    }

    fn now(&self) -> Timestamp {
        self.rehearsal_clock
            .as_ref()
            .map_or_else(Timestamp::now, |skipped| Timestamp::now().max(*skipped.lock()))
    }

    /// Says whether time could be skipped.
    fn skip_to(&self, time: Timestamp) -> bool {
        self.rehearsal_clock.as_ref().map(|skipped| *skipped.lock() = time).is_some()
    }
}

fn secrets_of(project: &Project) -> Secrets {
    Secrets::of(project, |variable| std::env::var(variable).ok())
}

/// Random text for ids: lowercase, and with no letter that is easily misread.
pub fn random_id(length: usize) -> Result<String> {
    random_bytes(length).map(|bytes| spell_id(&bytes))
}

fn random_bytes(length: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    getrandom::fill(&mut bytes).map_err(|cause| {
        Error::Setup(format!("the system has no source of randomness: {cause}"))
    })?;
    Ok(bytes)
}

fn spell_id(bytes: &[u8]) -> String {
    spell(bytes, b"0123456789abcdefghjkmnpqrstvwxyz")
}

fn spell(bytes: &[u8], letters: &[u8; 32]) -> String {
    bytes
        .iter()
        .filter_map(|byte| letters.get(usize::from(byte % 32)))
        .map(|letter| char::from(*letter))
        .collect()
}

const RUN_ID_LENGTH: usize = 10;
