//! The limits that `docs/limits.md` promises.

use std::time::Duration;

pub const MIB: usize = 1 << 20;

pub const FILE_BYTES: usize = 4 * MIB;
pub const DEFINITION_BYTES: usize = 64 * MIB;
pub const VALUE_BYTES: usize = 4 * MIB;
pub const STREAM_BYTES: usize = 4 * MIB;

pub const DATA_DEPTH: usize = 64;
/// For what the ledger keeps and no variable holds. With its event around it, it must stay within the
/// 128 levels that the JSON parser reads.
pub const STORED_DEPTH: usize = 120;
pub const STEP_DEPTH: usize = 16;
pub const WORKFLOW_DEPTH: usize = 8;

/// The largest integer that every JSON reader keeps exact.
pub const MAX_INTEGER: i64 = (1 << 53) - 1;

pub const DEFINED_STEPS: usize = 20_000;
pub const DEFAULT_RUN_STEPS: u64 = 100_000;
pub const IDLE_MOVES: u64 = 100_000;
pub const ELEMENTS: usize = 10_000;
pub const CONCURRENCY: usize = 64;
pub const WAITING_ELEMENTS: usize = 1000;
pub const CONCURRENT_RUNS: usize = 256;
pub const KEPT_MESSAGES: usize = 100;
pub const MESSAGE_BYTES: usize = 64 << 10;
pub const KEPT_SIGNALS: usize = 10_000;

pub const COMMAND_TIMEOUT: Duration = Duration::from_secs(10 * 60);
pub const AGENT_TIMEOUT: Duration = Duration::from_secs(60 * 60);
pub const DEFAULT_STALL: Duration = Duration::from_secs(15 * 60);
/// Keeps every deadline far inside the range of a timestamp.
pub const LONGEST_DURATION: Duration = Duration::from_secs(3650 * 86_400);
