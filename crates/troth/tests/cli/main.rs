//! The real binary, used as people use it.

#![cfg(test)]

mod audit;
mod bad_input;
mod check;
mod corpus;
mod docs;
mod durability;
mod questions;
mod soundness;
mod steps;
mod support;
