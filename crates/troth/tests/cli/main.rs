//! The real binary, used as people use it.

#![cfg(test)]

mod agents;
mod api;
mod attached;
mod audit;
mod backlog;
mod bad_input;
mod browser;
mod cancels;
mod check;
#[cfg(feature = "cluster")]
mod cluster;

mod console;
mod crashes;
mod decisions;
mod docs;
mod drivers;
mod durability;
mod foreign;
mod gate;
mod governed;
mod harnesses;
mod http;
mod install;
mod lanes;
mod ledger;
mod load;
mod mcp_client;
mod mcp_http;
mod night;
mod ordinary_files;
mod processes;
mod prompts;
mod proofs;
mod questions;

mod real_work;
mod releases;
mod schedules;
mod sessions;

mod steps;
mod structure;

mod support;
mod telemetry;
mod testing;
mod transcripts;
mod values;
mod workspaces;
mod writing;
