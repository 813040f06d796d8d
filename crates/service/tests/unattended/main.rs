//! A service at work in this process.

#![cfg(test)]

mod morning;
mod schedules;
mod serving;
mod slots;
#[expect(dead_code, reason = "it is shared with the engine's tests")]
#[path = "../../../engine/tests/services/support.rs"]
mod support;
mod triggers;
