//! Transcripts and evidence are files in a run's folder. A shared ledger keeps a copy of each, from
//! which other machines fill in their own folders.

use std::{
    fs::File,
    io::Write,
    os::unix::fs::FileExt,
    path::{Component, Path},
};

use troth_plan::limits::MIB;

use crate::{Engine, Error, Result, home};

const PART_BYTES: u64 = 4 * MIB as u64;

impl Engine {
    /// `source` is a file or a folder, which other machines get as `name` in the run's folder.
    pub(crate) fn share(&self, run: &str, source: &Path, name: &Path) -> Result<()> {
        let Some(shelf) = self.store.shelf() else { return Ok(()) };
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
                file.read_exact_at(&mut bytes, number * PART_BYTES)
                    .map_err(Error::io("read", path))?;
                shelf.put_part(run, &home::text(&name), number as u32, &bytes)?;
            }
        }
        Ok(())
    }

    /// Gets the run's files that this machine lacks, and gives the folder that holds them.
    pub fn fetch(&self, run: &str) -> Result<std::path::PathBuf> {
        let folder = self.home.run_folder(run);
        let Some(shelf) = self.store.shelf() else { return Ok(folder) };
        let stays_inside = |name: &String| {
            Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
        };
        for name in shelf.paths(run)?.into_iter().filter(stays_inside) {
            let path = folder.join(&name);
            let Some(parent) = path.parent().filter(|_| !path.exists()) else { continue };
            home::create_folder(parent)?;
            let mut draft =
                tempfile::NamedTempFile::new_in(parent).map_err(Error::io("write", &path))?;
            for part in (0..).map_while(|number| shelf.part(run, &name, number).transpose()) {
                draft.write_all(&part?).map_err(Error::io("write", &path))?;
            }
            draft
                .as_file()
                .sync_all()
                .and_then(|()| Ok(draft.persist(&path)?))
                .map_err(Error::io("write", &path))?;
        }
        Ok(folder)
    }
}
