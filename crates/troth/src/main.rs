//! The command line: a thin adapter over the engine.

mod commands;
mod console;
mod log;
mod progress;
mod prompt;
mod render;
mod schemas;

use std::process::ExitCode;

use clap::Parser;

use self::{
    commands::Command,
    console::{Console, Exit},
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs workflows of AI agents, commands and people under a contract.
#[derive(Parser)]
#[command(name = "troth", version, after_help = EXIT_CODES)]
struct Cli {
    /// Print one JSON document on stdout, on failure too
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

const EXIT_CODES: &str =
    "Exit codes: 0 success; 1 the answer is no; 2 wrong usage or unreadable input; 3 not settled.";

fn main() -> ExitCode {
    troth_sys::process::keep_if_asked();
    let exit = match Cli::try_parse() {
        Ok(Cli { json, command }) => {
            let console = Console { is_json: json };
            log::start()
                .and_then(|()| command.run(console))
                .unwrap_or_else(|error| console.fail(&error))
        }
        Err(help) if !help.use_stderr() => console::written(help.print())
            .map_or_else(|error| Console { is_json: false }.fail(&error), |()| Exit::Success),
        Err(error) => {
            _ = error.print();
            if std::env::args_os().any(|argument| argument == "--json") {
                _ = Console { is_json: true }
                    .json(&serde_json::json!({ "error": error.to_string().trim() }));
            }
            Exit::Usage
        }
    };
    ExitCode::from(exit as u8)
}
