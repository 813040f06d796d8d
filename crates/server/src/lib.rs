//! Troth over a network or a pipe: the console, the HTTP API and MCP.

mod console;
pub mod graph;
pub mod http;
pub mod workflow_server;
