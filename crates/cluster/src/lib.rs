//! Dispatch on Temporal, which supplies the queues, heartbeats, failover and timers. It is told
//! nothing but runs' ids, and can authorise no effect.

mod connection;
mod turns;
mod worker;

pub use self::{
    connection::Temporal,
    worker::{Settings, work},
};
