//! The servers. Each is a thin adapter over the engine.

pub mod workflow_server;
