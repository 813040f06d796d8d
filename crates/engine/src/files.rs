//! Writing users' files, so that a reader or a crash sees the old text or the new.

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
};

use troth_load::snapshot::encode_like;

use crate::{Error, Result};

/// Keeps the file's encoding and permissions, and writes through a link.
pub(crate) fn replace(path: &Path, text: &str) -> Result<()> {
    let write = || {
        let path = path.canonicalize()?;
        let bytes = encode_like(&fs::read(&path)?, text);
        let draft = path.with_file_name(format!(
            ".{}.troth-new",
            path.file_name().unwrap_or_default().display()
        ));
        let mut file = File::create(&draft)?;
        let written = file
            .set_permissions(path.metadata()?.permissions())
            .and_then(|()| file.write_all(&bytes))
            .and_then(|()| file.sync_all());
        written
            .and_then(|()| fs::rename(&draft, &path))
            .inspect_err(|_| _ = fs::remove_file(&draft))?;
        File::open(path.parent().unwrap_or(&path))?.sync_all()
    };
    write().map_err(Error::io("write", path))
}

pub(crate) fn digest(path: &Path) -> Result<String> {
    File::open(path).and_then(troth_plan::digest::sha256_of).map_err(Error::io("read", path))
}
