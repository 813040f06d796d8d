//! Transcripts and evidence are files in a run's folder. A shared ledger keeps a copy of each, from
//! which other machines fill in their own folders.

use std::{
    fs::File,
    io::Write,
    os::unix::fs::FileExt,
    path::{Component, Path},
};

use troth_plan::{RunId, limits::MIB};

use crate::{Error, Ledger, Result, home};

const PART_BYTES: u64 = 4 * MIB as u64;

/// `source` is a file or a folder, which other machines get as `name` in the run's folder.
pub fn share(ledger: &Ledger, run: &RunId, source: &Path, name: &Path) -> Result<()> {
    let Some(shared) = ledger.store.shared_files() else { return Ok(()) };
    for entry in walkdir::WalkDir::new(source)
        .into_iter()
        .flatten()
        .filter(|entry| entry.file_type().is_file())
    {
        let path = entry.path();
        let name: std::path::PathBuf = name
            .components()
            .chain(path.strip_prefix(source).into_iter().flat_map(Path::components))
            .collect();
        let (length, file) = File::open(path)
            .and_then(|file| Ok((file.metadata()?.len(), file)))
            .map_err(Error::io("read", path))?;
        for number in (0..length.div_ceil(PART_BYTES).max(1)).rev() {
            let mut bytes = vec![0; (length - number * PART_BYTES).min(PART_BYTES) as usize];
            file.read_exact_at(&mut bytes, number * PART_BYTES).map_err(Error::io("read", path))?;
            shared.put_part(run, &home::path_text(&name), number as u32, &bytes)?;
        }
    }
    Ok(())
}

/// Gets the run's files that this machine lacks, and gives the folder that holds them.
pub fn fetch(ledger: &Ledger, run: &RunId) -> Result<std::path::PathBuf> {
    let folder = ledger.home.run_folder(run);
    let Some(shared) = ledger.store.shared_files() else { return Ok(folder) };
    let stays_inside = |name: &String| {
        Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
    };
    for name in shared.paths(run)?.into_iter().filter(stays_inside) {
        let path = folder.join(&name);
        let Some(parent) = path.parent().filter(|_| !path.exists()) else { continue };
        home::create_folder(parent)?;
        let write = |file: &mut File| {
            let mut parts = (0..).map_while(|number| shared.part(run, &name, number).transpose());
            parts.try_for_each(|part| file.write_all(&part.map_err(std::io::Error::other)?))
        };
        troth_sys::files::create_once(&path, write).map_err(Error::io("write", &path))?;
    }
    Ok(folder)
}
