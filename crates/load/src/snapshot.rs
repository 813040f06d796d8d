//! The files of one definition: read once, and pinned exactly as they were read.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use troth_plan::{
    Language, SourceFile, Sources,
    limits::{DEFINITION_BYTES, FILE_BYTES, MIB},
};

use crate::PROJECT_FILE;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot read `{path}`: {cause}")]
    Io { path: String, cause: io::Error },
    #[error("`{0}` is past the limit of {mib} MiB for a file", mib = FILE_BYTES / MIB)]
    TooLarge(String),
    #[error("`{0}` takes the workflow past the limit of {mib} MiB for all its files", mib = DEFINITION_BYTES / MIB)]
    DefinitionTooLarge(String),
    #[error("`{0}` is not text in UTF-8, or in UTF-16 with a byte-order mark; save it as UTF-8")]
    Encoding(String),
    #[error("`{0}` was pinned by a newer Troth; upgrade to open its run")]
    Newer(String),
}

impl ReadError {
    pub fn io(path: impl AsRef<Path>, cause: io::Error) -> Self {
        Self::Io { path: path.as_ref().display().to_string(), cause }
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }
}

/// A definition as the ledger stores it. Its digest is that of [`Pinned::to_bytes`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pinned {
    pub entry: String,
    pub files: BTreeMap<String, String>,
    /// The files are part of a workflow-server corpus, and `entry` is a workflow's folder in it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_corpus: bool,
    /// Stored with the run's start, so that an upgrade changes no digest.
    #[serde(skip)]
    pub language: Language,
}

impl Pinned {
    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }
}

#[derive(Debug, Default)]
pub struct Snapshot {
    /// `None` for a pinned definition, which never looks at the disk.
    root: Option<PathBuf>,
    /// Texts that stand in for files.
    given: BTreeMap<String, String>,
    read: FxHashMap<String, Arc<SourceFile>>,
    sources: Sources,
    bytes: usize,
}

impl Snapshot {
    pub fn live(root: impl Into<PathBuf>) -> Self {
        Self { root: Some(root.into()), ..Self::default() }
    }

    pub fn pinned(pinned: Pinned) -> Self {
        Self { sources: Sources::in_language(pinned.language), ..Self::default() }
            .with(pinned.files)
    }

    /// A snapshot rooted at the file's project, or else at its folder, and the file's path in it.
    pub fn around(file: &Path) -> Result<(Self, String), ReadError> {
        let file = file.canonicalize().map_err(|cause| ReadError::io(file, cause))?;
        let folder = file.parent().unwrap_or(&file);
        let root = project_root(folder).unwrap_or(folder);
        let entry = file.strip_prefix(root).unwrap_or(&file).to_string_lossy().into_owned();
        Ok((Self::live(root), entry))
    }

    pub fn with(mut self, files: impl IntoIterator<Item = (String, String)>) -> Self {
        self.given.extend(files);
        self
    }

    pub fn root(&self) -> &Path {
        self.root.as_deref().unwrap_or(Path::new(""))
    }

    pub(crate) fn has_link(&self, path: &str) -> bool {
        self.root.as_ref().is_some_and(|root| root.join(path).is_symlink())
    }

    pub fn sources(&self) -> Sources {
        self.sources.clone()
    }

    /// Everything that has been read so far.
    pub fn pin(&self, entry: &str) -> Pinned {
        let files =
            self.sources.iter().map(|file| (file.path.clone(), file.text.clone())).collect();
        Pinned {
            entry: entry.to_owned(),
            files,
            is_corpus: false,
            language: self.sources.language(),
        }
    }

    pub fn read(&mut self, path: &str) -> Result<Arc<SourceFile>, ReadError> {
        if let Some(file) = self.read.get(path) {
            return Ok(file.clone());
        }
        let text = match (self.given.get(path), &self.root) {
            (Some(_), _) => String::new(),
            (None, Some(root)) => read_as(&root.join(path), path)?,
            (None, None) => return Err(ReadError::io(path, io::ErrorKind::NotFound.into())),
        };
        self.add(path, text)
    }

    /// Takes in a file that the caller has read from below the root.
    pub(crate) fn add(&mut self, path: &str, text: String) -> Result<Arc<SourceFile>, ReadError> {
        let text = self.given.get(path).cloned().unwrap_or(text);
        self.bytes += text.len();
        if self.bytes > DEFINITION_BYTES {
            return Err(ReadError::DefinitionTooLarge(path.to_owned()));
        }
        let file = self.sources.add(path, text);
        self.read.insert(path.to_owned(), file.clone());
        Ok(file)
    }
}

/// The nearest folder, from this one up, that holds a project file.
pub fn project_root(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|folder| folder.join(PROJECT_FILE).symlink_metadata().is_ok())
}

/// The snapshot path of `relative`, as the file `from` names it.
pub fn beside(from: &str, relative: &str) -> String {
    let folder = from.rsplit_once('/').map_or("", |(folder, _)| folder);
    let base = if relative.starts_with('/') { "" } else { folder };
    let mut parts: Vec<&str> = Vec::new();
    for part in base.split('/').chain(relative.split('/')) {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    let is_absolute = relative.starts_with('/') || from.starts_with('/');
    format!("{}{}", if is_absolute { "/" } else { "" }, parts.join("/"))
}

/// Reads a text file of limited size, in any encoding that a byte-order mark announces.
pub fn read_text(path: &Path) -> Result<String, ReadError> {
    read_as(path, &path.display().to_string())
}

pub(crate) fn read_as(path: &Path, shown: &str) -> Result<String, ReadError> {
    let read = |file: File| {
        let mut bytes = Vec::with_capacity((file.metadata()?.len() as usize).min(FILE_BYTES) + 1);
        file.take(FILE_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
    };
    let bytes = File::open(path).and_then(read).map_err(|cause| ReadError::io(shown, cause))?;
    if bytes.len() > FILE_BYTES {
        return Err(ReadError::TooLarge(shown.to_owned()));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err(ReadError::Encoding(shown.to_owned())),
    }
}

/// `text` in the encoding of the file that it replaces, byte-order mark included.
pub fn encode_like(original: &[u8], text: &str) -> Vec<u8> {
    let units = "\u{feff}".encode_utf16().chain(text.encode_utf16());
    match original {
        [0xff, 0xfe, ..] => units.flat_map(u16::to_le_bytes).collect(),
        [0xfe, 0xff, ..] => units.flat_map(u16::to_be_bytes).collect(),
        [0xef, 0xbb, 0xbf, ..] => format!("\u{feff}{text}").into_bytes(),
        _ => text.as_bytes().to_vec(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_relative_to_the_file_that_names_them() {
        assert_eq!(beside("a/b.yaml", "./c/../d.md"), "a/d.md");
        assert_eq!(beside("a/b.yaml", "../../d.md"), "../d.md");
        assert_eq!(beside("a/b.yaml", "/x/d.md"), "/x/d.md");
        assert_eq!(beside("/x/b.yaml", "d.md"), "/x/d.md");
    }
}
