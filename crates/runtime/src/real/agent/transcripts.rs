//! An agent's transcripts, as files of its run.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Write},
    path::{Path, PathBuf},
};

use troth_audit::transcript::dialogue;
use troth_machine::{AgentReport, StoredFile};

use super::step_tools::StepTools;
use crate::{Error, Performing, Result, home, shared_files};

/// Takes a client's output, a whole line at a time, and tells whoever watches of it.
pub(super) struct Overheard<'a>(pub File, pub Performing<'a>);

impl Write for Overheard<'_> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.write_all(line)?;
        dialogue::read(line)
            .for_each(|each| self.1.overhear(&each.voice.to_string(), each.tool, each.text));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Where the client's output goes.
pub(super) fn stream(tools: &StepTools<'_>) -> Result<PathBuf> {
    path(tools, tools.at.seq, "stream")
}

/// Stores the client's output, and its own records of the conversation if it has any.
pub(super) fn keep(tools: &StepTools<'_>, own: Vec<File>) -> Result<Vec<StoredFile>> {
    let own = (0..)
        .zip(own)
        .map(|(number, source)| copy_masked(tools, source, number))
        .collect::<Result<Vec<_>>>()?;
    [stream(tools)?]
        .iter()
        .chain(&own)
        .filter(|path| has_content(path))
        .map(|path| stored(tools, path))
        .collect()
}

/// Puts on record the output of processes that died with their driver.
pub(super) fn salvage(tools: &StepTools<'_>) -> Result<()> {
    for process in tools.at.inspect(|run| run.lost_processes(tools.at.site).to_vec()) {
        let path = path(tools, process, "stream")?;
        // It may be on another machine, and is then a gap in the audit.
        if path.exists() || !tools.ledger().has_workers {
            let transcripts = has_content(&path)
                .then(|| stored(tools, &path))
                .into_iter()
                .collect::<Result<_>>()?;
            tools.report(AgentReport {
                transcripts,
                is_metered: true,
                salvaged: Some(process),
                ..AgentReport::default()
            })?;
        }
    }
    Ok(())
}

fn has_content(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.len() > 0)
}

fn path(tools: &StepTools<'_>, process: u64, kind: &str) -> Result<PathBuf> {
    let folder =
        tools.at.inspect(|run| tools.ledger().home.run_folder(&run.id)).join("transcripts");
    home::create_folder(&folder).map(|()| folder.join(format!("{process}-{kind}.jsonl")))
}

/// Copies a client's own record of the conversation, with secrets masked.
fn copy_masked(tools: &StepTools<'_>, source: File, number: usize) -> Result<PathBuf> {
    let kind = if number == 0 { "rollout".to_owned() } else { format!("rollout-{number}") };
    let (path, setting) = (path(tools, tools.at.seq, &kind)?, tools.at.setting);
    let copy = || {
        let mut file = BufWriter::new(File::create(&path)?);
        for line in BufReader::new(source).split(b'\n') {
            writeln!(
                file,
                "{}",
                setting.secrets.mask(&setting.warnings.decode(&line?, "the agent's transcript"))
            )?;
        }
        file.into_inner()?.sync_all()
    };
    copy().map_err(Error::io("write", &path))?;
    Ok(path)
}

fn stored(tools: &StepTools<'_>, path: &Path) -> Result<StoredFile> {
    let (ledger, run) = (tools.ledger(), tools.at.inspect(|run| run.id.clone()));
    let below = |folder: &Path| path.strip_prefix(folder).unwrap_or(path);
    shared_files::share(ledger, &run, path, below(&ledger.home.run_folder(&run)))?;
    Ok(StoredFile {
        path: home::path_text(below(ledger.home.path())),
        sha256: home::digest_of(path)?,
    })
}
