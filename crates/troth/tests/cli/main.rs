//! The real binary, used as people use it.

#![cfg(test)]

mod agents;
mod api;
mod attached;
mod audit;
mod bad_input;
mod browser;
mod check;
#[cfg(feature = "cluster")]
mod cluster;
mod corpus;
mod decisions;
mod docs;
mod drivers;
mod durability;
mod foreign;
mod gate;
mod harnesses;
mod lanes;
mod ledger;
mod mcp_http;
mod questions;
mod rehearsal;
mod schedules;
mod sessions;
mod soundness;
mod steps;
mod store;
mod support;
mod telemetry;
mod transcripts;
