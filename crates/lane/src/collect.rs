//! Takes the declared outputs out of a workspace whose guest has ended.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::Path,
};

use troth_plan::digest::sha256_of;

use crate::{Problem, Status, declaration::Declaration, evidence::Output, run::Stopped};

const LARGEST: u64 = 8 << 30;

/// All the outputs, copied below `into`, or none and the reason.
pub(crate) fn outputs(
    declaration: &Declaration,
    checkout: &Path,
    into: &Path,
) -> io::Result<Result<Vec<Output>, Stopped>> {
    let (mut sizes, mut problems) = (Vec::new(), Vec::new());
    for name in &declaration.outputs {
        match measure(checkout, &declaration.in_checkout(name)) {
            Ok(size) => sizes.push(size),
            Err(fault) => problems
                .push(Problem::new("output-missing", format!("the output `{name}` {fault}"))),
        }
    }
    if !problems.is_empty() {
        return Ok(Err((Status::OutputMissing, problems)));
    }
    // The size of a tar archive of them, which is how the format defines the cap.
    let total = 2048 + sizes.iter().map(|size| 512 + size.next_multiple_of(512)).sum::<u64>();
    if let Some(most) = declaration.max_output_bytes.filter(|most| total > *most) {
        let problem = Problem::new(
            "output-size",
            format!("the outputs take {total} bytes, past the `maxOutputBytes` of {most}"),
        );
        return Ok(Err((Status::Failed, vec![problem])));
    }
    let copy = |name: &String| {
        let path = into.join(name);
        fs::create_dir_all(path.parent().unwrap_or(into))?;
        let bytes = io::copy(
            &mut File::open(checkout.join(declaration.in_checkout(name)))?,
            &mut File::create_new(&path)?,
        )?;
        Ok(Output { path: name.clone(), sha256: sha256_of(File::open(&path)?)?, bytes })
    };
    declaration.outputs.iter().map(copy).collect::<io::Result<_>>().map(Ok)
}

/// A link would be followed on the host, to files that the guest never had.
fn measure(checkout: &Path, name: &str) -> Result<u64, &'static str> {
    let path = checkout.join(name);
    let is_link =
        path.ancestors().take_while(|each| each.starts_with(checkout)).any(Path::is_symlink);
    match path.symlink_metadata() {
        _ if is_link => Err("is a link, or is reached through one"),
        Err(_) => Err("was not made"),
        Ok(about) if !about.is_file() => Err("is not a regular file"),
        Ok(about) if about.nlink() > 1 => Err("is a hard link"),
        Ok(about) if about.len() >= LARGEST => Err("is past the limit of 8 GiB"),
        Ok(about) => Ok(about.len()),
    }
}
