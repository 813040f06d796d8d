//! What is read from a shell line, beside what a real shell does with it.

#![cfg(test)]

mod generated;
mod table;
