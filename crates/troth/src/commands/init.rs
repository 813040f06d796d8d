//! `troth init` and `troth schema`: what a new project starts from.

use std::{
    fs::{self, File},
    io::{ErrorKind, Write},
    path::PathBuf,
};

use serde_json::json;
use troth_engine::{Error, Result};

use crate::{
    console::{Console, Exit},
    schemas::Format,
};

const FILES: [(&str, &str); 2] = [
    ("troth.yaml", include_str!("../../starter/project.yaml")),
    ("hello.troth.yaml", include_str!("../../starter/workflow.yaml")),
];

#[derive(clap::Args)]
pub(crate) struct Init {
    #[arg(default_value = ".")]
    folder: PathBuf,
}

#[derive(clap::Args)]
pub(crate) struct Schema {
    #[arg(value_parser = super::one_of::<Format>())]
    format: Format,
}

impl Schema {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        console.json(&self.format.schema())?;
        Ok(Exit::Success)
    }
}

impl Init {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let (mut created, mut kept) = (Vec::new(), Vec::new());
        let schemas = <Format as strum::VariantArray>::VARIANTS.iter().map(|format| {
            (format!(".troth/{format}.schema.json"), format!("{:#}\n", format.schema()))
        });
        for (name, text) in
            FILES.map(|(name, text)| (name.to_owned(), text.to_owned())).into_iter().chain(schemas)
        {
            let path = self.folder.join(&name);
            let create = || {
                fs::create_dir_all(path.parent().unwrap_or(&self.folder))?;
                File::create_new(&path)?.write_all(text.as_bytes())
            };
            match create() {
                Ok(()) => created.push(name),
                Err(error) if error.kind() == ErrorKind::AlreadyExists && path.is_file() => {
                    kept.push(name)
                }
                Err(error) => return Err(Error::io("create", &path)(error)),
            }
        }
        console.answer(&json!({ "created": created, "kept": kept }), |_| {
            let created = created.iter().map(|name| format!("created {name}\n"));
            let lines: String = created
                .chain(kept.iter().map(|name| format!("kept {name}, which was already there\n")))
                .collect();
            format!(
                "{lines}\nTry: troth run {}",
                crate::render::path(&self.folder.join("hello.troth.yaml"))
            )
        })?;
        Ok(Exit::Success)
    }
}
