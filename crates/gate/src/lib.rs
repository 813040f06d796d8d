//! The one way out: policy → token → invoke → firewall → trace. Nothing here does I/O.

mod admit;
pub mod effect;
pub mod firewall;
mod invoke;
mod policy;
mod secrets;
mod token;

pub use self::{
    admit::{Admission, Circumstances, Permit, admit},
    invoke::{Driver, invoke},
    policy::{Forecast, Occasion, Outlook, Policy},
    secrets::Secrets,
    token::Token,
};
