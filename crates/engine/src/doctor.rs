//! `troth doctor`: the optional programs, and what each is for.

use std::path::{Path, PathBuf};

use serde::Serialize;
use troth_agent::Quarters;
use troth_plan::HarnessKind;
use troth_sandbox::Bubblewrap;
use troth_sys::process::{self, find_program};

/// The JSON keys here are a promise.
#[derive(Debug, Serialize)]
pub struct Program {
    pub name: &'static str,
    pub purpose: &'static str,
    /// `None` where it is missing, or does not work.
    pub path: Option<PathBuf>,
    pub remedy: Option<String>,
}

/// The JSON keys here are a promise.
#[derive(Debug, Serialize)]
pub struct Sandbox {
    pub works: bool,
    pub remedy: Option<String>,
    /// Why `memory` would be refused.
    pub memory_remedy: Option<String>,
    /// The installed clients that have no API key, so that their login would go inside.
    pub logins_inside: Vec<&'static str>,
}

/// Tries one.
pub fn sandbox() -> Sandbox {
    let remedy = troth_sandbox::try_out(None).err();
    let memory_remedy =
        remedy.is_none().then(|| troth_sandbox::try_out(Some(1 << 30)).err()).flatten();
    let nowhere = Path::new("");
    let quarters = Quarters {
        workdir: nowhere,
        workspace: nowhere,
        records: nowhere,
        extra_args: &[],
        tools: &[],
    };
    let has_no_key = |kind| {
        let harness = troth_agent::harness(kind)?;
        let program = process::Program::new(find_program(harness.client().program, nowhere)?);
        harness
            .move_in(&program, &quarters)
            .ok()?
            .provider
            .is_none()
            .then_some(harness.client().program)
    };
    let logins_inside =
        [HarnessKind::ClaudeCode, HarnessKind::Codex].into_iter().filter_map(has_no_key).collect();
    Sandbox { works: remedy.is_none(), remedy, memory_remedy, logins_inside }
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
    let harness = |kind, purpose| {
        let client = troth_agent::harness(kind)?.client();
        Some(on_path(client.program, purpose, client.how_to_install))
    };
    let all = [
        Some(on_path("git", "`workspace: worktree`, and lanes", "install the package `git`")),
        harness(HarnessKind::ClaudeCode, "agent steps with `harness: claude-code`, the default"),
        harness(HarnessKind::Codex, "agent steps with `harness: codex`"),
        Some(program(
            "bwrap",
            "sandboxes, lanes, and confining agents",
            Bubblewrap::working().map(|found| found.path),
        )),
        Some(on_path(
            "qemu-system-x86_64",
            "lanes with `guest: vm`",
            "install the package `qemu-system-x86`, then run `troth lane image`",
        )),
    ];
    all.into_iter().flatten().collect()
}
