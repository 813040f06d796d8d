//! Users' files.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use troth_load::snapshot::encode_like;

use crate::{Error, Result};

/// In the file's own encoding, and at one stroke.
pub fn replace(path: &Path, text: &str) -> Result<()> {
    let write = |old: Vec<u8>| troth_sys::files::replace(path, &encode_like(&old, text));
    fs::read(path).and_then(write).map_err(Error::io("write", path))
}

pub fn current_folder() -> Result<PathBuf> {
    env::current_dir().map_err(Error::io("use", Path::new(".")))
}
