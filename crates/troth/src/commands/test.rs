//! `troth test`

use std::{fmt::Write, path::PathBuf};

use troth_engine::{Result, testing, testing::Results};

use crate::{
    console::{Console, Exit},
    render,
};

#[derive(clap::Args)]
pub(crate) struct Test {
    /// Test files, or folders to search for `*.test.yaml`
    #[arg(default_value = ".")]
    paths: Vec<PathBuf>,
}

impl Test {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let results = testing::test(&self.paths)?;
        console.answer(&results, text)?;
        Ok(Exit::yes_if(results.failed == 0))
    }
}

fn text(results: &Results) -> String {
    let mut text = String::new();
    for case in &results.cases {
        _ = writeln!(
            text,
            "{} {}: {}",
            if case.passed { "✓" } else { "✗" },
            render::path(&case.file),
            case.name
        );
        text += &render::indent(&case.problems.join("\n"), 4);
        case.unused.iter().for_each(|what| _ = writeln!(text, "    note: {what} was never used"));
    }
    for unreached in &results.unreached {
        for (what, names) in [
            ("activity", &unreached.activities),
            ("route", &unreached.routes),
            ("option", &unreached.options),
        ] {
            names.iter().for_each(|name| {
                _ = writeln!(text, "  no case of {} reaches the {what} {name}", unreached.workflow)
            });
        }
    }
    text + &format!("{} passed, {} failed", results.passed, results.failed)
}
