//! Takes what the build wrote out of a workspace whose guest has ended.

use std::{
    collections::HashMap,
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use troth_plan::{Digest, digest::sha256_of};
use walkdir::WalkDir;

use crate::{Problem, Status, declaration::Declaration, evidence::Output, run::Stopped, validate};

const LARGEST: u64 = 8 << 30;
const MOST_FILES: usize = 100_000;
/// A time in 1981 that no build sets. Being old, it also has `make` build the file again.
const UNTOUCHED: Duration = Duration::from_secs(353_535_353);

/// The outputs' places, as they were before the build.
pub(crate) struct Collector<'a> {
    declaration: &'a Declaration,
    checkout: PathBuf,
    /// By inode, so that a file which was only moved is known.
    earlier: HashMap<u64, Digest>,
}

impl<'a> Collector<'a> {
    pub(crate) fn before_build(
        declaration: &'a Declaration,
        checkout: PathBuf,
    ) -> io::Result<Self> {
        let mut collector = Self { declaration, checkout, earlier: HashMap::new() };
        for name in &declaration.outputs {
            for path in collector.files_of(name).unwrap_or_default() {
                if path.symlink_metadata()?.is_file() {
                    let file = File::open(&path)?;
                    file.set_modified(SystemTime::UNIX_EPOCH + UNTOUCHED)?;
                    collector.earlier.insert(file.metadata()?.ino(), sha256_of(file)?);
                }
            }
        }
        Ok(collector)
    }

    /// All the outputs, copied below `into`, or none and the reason.
    pub(crate) fn collect(&self, into: &Path) -> io::Result<Result<Vec<Output>, Stopped>> {
        let (mut files, mut problems) = (Vec::new(), Vec::new());
        for name in &self.declaration.outputs {
            match self.written(name) {
                Ok(more) => files.extend(more),
                Err(fault) => {
                    problems.push(Problem::new("output-missing", format!("the output {fault}")))
                }
            }
        }
        if !problems.is_empty() {
            return Ok(Err((Status::OutputMissing, problems)));
        }
        problems.extend(files.iter().filter_map(|(name, _)| validate::forbidden(name)));
        // The size of a tar archive of them, which is how the format defines the cap.
        let total =
            2048 + files.iter().map(|(_, size)| 512 + size.next_multiple_of(512)).sum::<u64>();
        if let Some(most) = self.declaration.max_output_bytes.filter(|most| total > *most) {
            let message =
                format!("the outputs take {total} bytes, past the `maxOutputBytes` of {most}");
            problems.push(Problem::new("output-size", message));
        }
        if !problems.is_empty() {
            return Ok(Err((Status::Failed, problems)));
        }
        let copy = |(name, _): (String, u64)| {
            let path = into.join(&name);
            fs::create_dir_all(path.parent().unwrap_or(into))?;
            let bytes =
                io::copy(&mut File::open(self.path(&name))?, &mut File::create_new(&path)?)?;
            Ok(Output { path: name, sha256: sha256_of(File::open(&path)?)?, bytes })
        };
        files.into_iter().map(copy).collect::<io::Result<_>>().map(Ok)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.checkout.join(self.declaration.in_checkout(name))
    }

    /// An output itself, or all that its folders hold. A link would be followed on the host, to files that the guest never had.
    fn files_of(&self, name: &str) -> Result<Vec<PathBuf>, String> {
        let path = self.path(name);
        if path
            .ancestors()
            .take_while(|each| each.starts_with(&self.checkout))
            .any(Path::is_symlink)
        {
            return Err(format!("`{name}` is a link, or is reached through one"));
        }
        if !path.exists() {
            return Err(format!("`{name}` was not made"));
        }
        let entries = WalkDir::new(path).sort_by_file_name().into_iter();
        let files =
            entries.filter(|entry| !entry.as_ref().is_ok_and(|entry| entry.file_type().is_dir()));
        match files
            .map(|file| file.map(|file| file.into_path()))
            .take(MOST_FILES + 1)
            .collect::<Result<Vec<_>, _>>()
        {
            Ok(files) if files.len() > MOST_FILES => {
                Err(format!("`{name}` is past the limit of {MOST_FILES} files"))
            }
            found => found.map_err(|cause| format!("`{name}` cannot be read: {cause}")),
        }
    }

    /// The name and size of each of an output's files that the build wrote.
    fn written(&self, output: &str) -> Result<Vec<(String, u64)>, String> {
        let (mut files, folder) = (Vec::new(), self.path(""));
        for path in self.files_of(output)?.into_iter().filter(|path| !self.is_untouched(path)) {
            let name = path.strip_prefix(&folder).unwrap_or(&path);
            let fault = match (
                name.to_str().filter(|name| validate::is_clean(name)),
                path.symlink_metadata(),
            ) {
                (None, _) => "has a backslash in its name, or bytes that are not UTF-8",
                (_, Err(_)) => "cannot be read",
                (_, Ok(about)) if about.is_symlink() => "is a link",
                (_, Ok(about)) if !about.is_file() => "is not a regular file",
                (_, Ok(about)) if about.nlink() > 1 => "is a hard link",
                (_, Ok(about)) if about.len() >= LARGEST => "is past the limit of 8 GiB",
                (Some(name), Ok(about)) => {
                    files.push((name.to_owned(), about.len()));
                    continue;
                }
            };
            return Err(format!("`{}` {fault}", name.display()));
        }
        match (files.is_empty(), self.path(output).is_dir()) {
            (false, _) => Ok(files),
            (true, true) => Err(format!("`{output}` holds no file that the build wrote")),
            (true, false) => {
                Err(format!("`{output}` was there before the build, which did not write it"))
            }
        }
    }

    fn is_untouched(&self, path: &Path) -> bool {
        let is_old = |about: fs::Metadata| {
            about.is_file()
                && about.modified().is_ok_and(|time| time == SystemTime::UNIX_EPOCH + UNTOUCHED)
        };
        path.symlink_metadata().ok().and_then(|about| self.earlier.get(&about.ino())).is_some_and(
            |digest| {
                path.symlink_metadata().is_ok_and(is_old)
                    && File::open(path).and_then(sha256_of).is_ok_and(|now| now == *digest)
            },
        )
    }
}
