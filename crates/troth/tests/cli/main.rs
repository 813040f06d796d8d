//! The real binary, used as people use it.

#![cfg(test)]

mod agents;
mod attached;
mod audit;
mod bad_input;
mod check;
mod corpus;
mod decisions;
mod docs;
mod drivers;
mod durability;
mod foreign;
mod gate;
mod harnesses;
mod lanes;
mod questions;
mod rehearsal;
mod schedules;
mod sessions;
mod soundness;
mod steps;
mod support;
mod transcripts;
