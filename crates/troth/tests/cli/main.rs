//! The real binary, used as people use it.

#![cfg(test)]

mod audit;
mod bad_input;
mod durability;
mod questions;
mod steps;
mod support;
