//! Runs with real effects, in this process.

#![cfg(test)]

mod agents;
mod doubt;
mod drivers;
mod faults;
mod gate;
mod generated;
mod proofs;
mod questions;
mod sandbox;
mod sandboxed_git;
mod setbacks;
mod spending;
mod steps;
mod support;
mod values;
mod waits;
