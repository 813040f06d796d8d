//! workflow-server's protocol, and what exists only for it: its sessions as runs in the ledger, and the
//! audit of a session that it kept itself.

mod library;
mod session;

mod audit;
mod server;

pub use self::{
    audit::audit_session,
    server::{Settings, serve},
};
