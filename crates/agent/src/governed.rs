//! What Troth needs of a client that runs in a sandbox.

use std::path::{Path, PathBuf};

use troth_mcp::host::ToolResult;
use troth_plan::{HostRule, Map, Value};
use troth_sandbox::Needs;
use troth_sys::process::Program;

use crate::{OwnUse, Provider};

/// The tool by which a client asks before it uses one of its own.
pub const RULE: &str = "rule";
/// The client's own folder inside. It is new for each process, so nothing that an agent puts there is loaded.
pub(crate) const CLIENT_HOME: &str = "/run/troth/client";
/// What the client has in place of a key.
pub(crate) const NO_KEY: &str = "held-by-troth";

pub trait Governed {
    /// From what the client would read outside. An error is the remedy.
    fn move_in(&self, program: &Program, quarters: &Quarters<'_>) -> Result<Inside, String>;

    /// Reads the arguments of [`RULE`].
    fn read_question(&self, question: &Map) -> Question;

    fn answer(&self, ruling: Result<(), String>) -> ToolResult;

    /// Whether a request to this path, below the provider's address, asks only the model.
    fn is_model_route(&self, is_post: bool, path: &str) -> bool;

    /// What an object of a request asks the provider itself to do, by its name in `harness_tools`. `key` is the one
    /// under which the object stands, perhaps in a list.
    fn provider_tool(&self, key: &str, object: &Map) -> Option<String>;
}

/// Where a sandboxed client works.
pub struct Quarters<'a> {
    pub workdir: &'a Path,
    pub workspace: &'a Path,
    /// Keeps its conversations between processes.
    pub records: &'a Path,
    pub extra_args: &'a [String],
    pub tools: &'a [&'a str],
}

#[derive(Default)]
pub struct Inside {
    pub needs: Needs,
    pub variables: Vec<(String, String)>,
    /// For the model proxy. Without one, the client's login goes inside.
    pub provider: Option<Provider>,
}

pub enum Question {
    /// The client has taken the settings that make it ask.
    CheckIn,
    /// One of Troth's tools, which passes the gate by itself.
    OfTroth,
    Use(OwnUse),
}

impl Inside {
    /// With a folder of the client's that leads to `records`.
    pub(crate) fn new(home_variable: &str, records_name: &str, records: &Path) -> Self {
        let mut inside = Self::default();
        inside.needs.scratch.push(CLIENT_HOME.into());
        inside.needs.shared.push((records.to_owned(), in_home(records_name)));
        inside.set(home_variable, CLIENT_HOME);
        inside
    }

    pub(crate) fn set(&mut self, name: &str, value: &str) {
        self.variables.push((name.to_owned(), value.to_owned()));
    }

    /// The file is not read, and the client may renew it.
    pub(crate) fn take_login<'u>(
        &mut self,
        file: Option<PathBuf>,
        urls: impl IntoIterator<Item = &'u str>,
    ) {
        let file = file.filter(|file| file.is_file());
        self.needs
            .shared
            .extend(file.and_then(|file| Some((file.clone(), in_home(file.file_name()?)))));
        let rule = |url: &str| {
            let url = url::Url::parse(url).ok()?;
            format!("{}:{}", url.host_str()?, url.port_or_known_default()?).parse::<HostRule>().ok()
        };
        self.needs.provider.extend(urls.into_iter().filter_map(rule));
    }
}

pub(crate) fn in_home(name: impl AsRef<Path>) -> PathBuf {
    Path::new(CLIENT_HOME).join(name)
}

pub(crate) fn read_json(file: &Path) -> Value {
    std::fs::read(file)
        .ok()
        .and_then(|bytes| serde_json::from_slice(&bytes).ok())
        .unwrap_or_default()
}
