//! workflow-server's protocol, served in this process.

#![cfg(test)]

mod audit;
mod checkpoints;
mod delivery;
mod moves;
mod support;
