//! Evidence that other programs wrote.

#![cfg(test)]

mod foreign;
mod transcripts;
