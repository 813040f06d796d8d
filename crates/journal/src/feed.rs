//! What a run's agents and commands say while they work, for whoever watches. It is no evidence, and is not kept whole.

use std::{
    fs::File,
    io::{BufRead, BufReader, Write},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};
use troth_plan::RunId;

use crate::Home;

const LARGEST: u64 = 16 << 20;

/// The JSON keys here are a promise.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Remark {
    #[serde(default)]
    pub at: jiff::Timestamp,
    pub step: String,
    /// The event that began the step's effect.
    pub call: u64,
    /// `agent`, `call`, `result` and so on for an agent, and `output` for a command.
    pub voice: String,
    pub tool: Option<String>,
    pub text: String,
}

pub struct Feed {
    path: PathBuf,
    /// With a line that is not whole yet.
    reading: Option<(BufReader<File>, Vec<u8>)>,
}

impl Feed {
    pub fn of(home: &Home, run: &RunId) -> Self {
        Self { path: home.run_folder(run).join("feed.jsonl"), reading: None }
    }

    /// A remark that cannot be written is lost, and changes nothing.
    pub fn add(&self, remark: &Remark) {
        let file = File::options().append(true).create(true).open(&self.path).ok();
        if let Some(mut file) =
            file.filter(|file| file.metadata().is_ok_and(|about| about.len() < LARGEST))
        {
            _ = file.write_all(format!("{}\n", serde_json::json!(remark)).as_bytes());
        }
    }

    /// It grows with each remark.
    pub fn size(&self) -> u64 {
        self.path.metadata().map_or(0, |about| about.len())
    }

    /// Those since the last call.
    pub fn news(&mut self) -> Vec<Remark> {
        if self.reading.is_none() {
            self.reading =
                File::open(&self.path).ok().map(|file| (BufReader::new(file), Vec::new()));
        }
        let mut news = Vec::new();
        while let Some((file, line)) = &mut self.reading
            && file.read_until(b'\n', line).is_ok()
            && line.ends_with(b"\n")
        {
            news.extend(serde_json::from_slice::<Remark>(&std::mem::take(line)));
        }
        news
    }
}
