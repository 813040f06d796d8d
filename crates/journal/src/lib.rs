//! Runs as they are stored. A [`Ledger`] reads them, a [`Journal`] appends to one, and nothing here performs an effect.

mod error;
pub mod feed;
pub mod home;
mod keys;

mod changes;
pub mod environment;
mod ledger;
mod reader;
mod records;
pub mod shared_files;
pub mod stored;

mod journal;
pub mod mailbox;
mod observer;

pub use self::{
    changes::Watch,
    error::{Error, Result},
    home::{Home, digest_of, path_text, random_id},
    journal::{Journal, index_entry},
    ledger::{Ledger, Lock},
    observer::Observer,
    reader::Reader,
    records::Records,
};
