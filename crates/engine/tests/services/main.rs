//! The engine's services, called in this process.

#![cfg(test)]

mod audit;
mod changes;
mod decisions;
mod housekeeping;
mod retries;

mod soundness;
mod support;
mod testing;
