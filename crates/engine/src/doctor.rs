//! `troth doctor`: the optional programs, and what each is for.

use std::path::{Path, PathBuf};

use serde::Serialize;
use troth_drivers::harness::Assignment;
use troth_lane::guest::namespace;
use troth_plan::Harness;
use troth_sys::process::find_program;

/// The JSON keys here are a promise.
#[derive(Debug, Serialize)]
pub struct Program {
    pub name: &'static str,
    pub purpose: &'static str,
    /// `None` where it is missing, or does not work.
    pub path: Option<PathBuf>,
    pub remedy: Option<String>,
}

pub fn programs() -> Vec<Program> {
    let program = |name, purpose, found: Result<PathBuf, String>| Program {
        name,
        purpose,
        path: found.clone().ok(),
        remedy: found.err(),
    };
    let on_path = |name, purpose, remedy: &str| {
        program(name, purpose, find_program(name, Path::new("")).ok_or_else(|| remedy.to_owned()))
    };
    let harness = |harness, purpose| {
        on_path(Assignment::program(harness), purpose, Assignment::how_to_install(harness))
    };
    vec![
        on_path("git", "`workspace: worktree`, and lanes", "install the package `git`"),
        harness(Harness::ClaudeCode, "agent steps with `harness: claude-code`, the default"),
        harness(Harness::Codex, "agent steps with `harness: codex`"),
        program("bwrap", "lanes, and confining agents", namespace::probe()),
        on_path(
            "qemu-system-x86_64",
            "lanes with `guest: vm`",
            "install the package `qemu-system-x86`, then run `troth lane image`",
        ),
    ]
}
