//! Checking and fixing a project's files.

#![cfg(test)]

mod bad_input;
mod corpus;
mod fix;
mod guards;
mod support;
mod types;
