//! Runs with real effects, in this process.

#![cfg(test)]

mod faults;
mod support;
