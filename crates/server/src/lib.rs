//! Troth over a network or a pipe: the console, the HTTP API and MCP.

pub mod attached;
mod console;
pub mod graph;
pub mod http;
