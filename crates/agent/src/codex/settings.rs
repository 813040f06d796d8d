//! Codex's own configuration, as far as it says where the model is.

use std::path::{Path, PathBuf};

use serde_json::json;
use troth_plan::{Map, Value, value};
use troth_sys::process::Program;

use crate::record::owned;

pub(super) fn home(program: &Program) -> Option<PathBuf> {
    let usual = || Some(Path::new(&program.variable("HOME")?).join(".codex"));
    program.variable("CODEX_HOME").map(PathBuf::from).or_else(usual)
}

/// Its `config.toml`, and then each `--config` among its arguments.
pub(super) struct Settings(Vec<toml::Table>);

impl Settings {
    /// `None` where a profile, or a local model, would choose the provider.
    pub(super) fn read(program: &Program, arguments: &[String]) -> Option<Self> {
        let file =
            home(program).and_then(|home| std::fs::read_to_string(home.join("config.toml")).ok());
        let mut layers = vec![file.unwrap_or_default().parse().ok()?];
        let mut arguments = arguments.iter().map(String::as_str);
        while let Some(argument) = arguments.next() {
            let (flag, joined) = argument.split_once('=').unzip();
            match flag.unwrap_or(argument) {
                "-p" | "--profile" | "--oss" | "--ignore-user-config" => return None,
                "-c" | "--config" => {
                    let (key, value) = joined.or_else(|| arguments.next())?.split_once('=')?;
                    // As Codex does, it takes what is not TOML as a string.
                    let layer = format!("{key}={value}")
                        .parse()
                        .or_else(|_| format!("{key}={}", json!(value)).parse());
                    layers.push(layer.ok()?);
                }
                _ => {}
            }
        }
        Some(Self(layers)).filter(|settings| settings.text("profile").is_none())
    }

    /// With what each layer adds.
    pub(super) fn table(&self, dotted: &str) -> Map {
        let pointer: String =
            dotted.split('.').filter(|key| !key.is_empty()).map(|key| format!("/{key}")).collect();
        self.0
            .iter()
            .filter_map(|layer| json!(layer).pointer_mut(&pointer).map(Value::take))
            .flat_map(value::into_map)
            .collect()
    }

    pub(super) fn text(&self, dotted: &str) -> Option<String> {
        let pointer = format!("/{}", dotted.replace('.', "/"));
        self.0.iter().rev().find_map(|layer| owned(&json!(layer), &pointer))
    }
}
