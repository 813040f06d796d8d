//! What to run. Unlike a [`Command`], it can be sent to a keeper, and wrapped in another program.

use std::{
    ffi::{OsStr, OsString},
    io,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{Starter, Supervised};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Program {
    name: OsString,
    args: Vec<OsString>,
    is_environment_cleared: bool,
    /// In order. `None` takes a variable out.
    variables: Vec<(OsString, Option<OsString>)>,
    folder: Option<OsString>,
    pub(super) occupies: Option<OsString>,
    pub(super) respite: Duration,
    #[serde(skip)]
    starter: Option<Arc<Starter>>,
}

impl Program {
    pub fn new(name: impl AsRef<OsStr>) -> Self {
        Self { name: name.as_ref().to_owned(), ..Self::default() }
    }

    pub fn arg(&mut self, arg: impl AsRef<OsStr>) -> &mut Self {
        self.args([arg])
    }

    pub fn args(&mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.variables.push((name.as_ref().to_owned(), Some(value.as_ref().to_owned())));
        self
    }

    /// It does not inherit these variables.
    pub fn without(&mut self, names: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Self {
        self.variables.extend(names.into_iter().map(|name| (name.as_ref().to_owned(), None)));
        self
    }

    pub fn env_clear(&mut self) -> &mut Self {
        self.variables.clear();
        self.is_environment_cleared = true;
        self
    }

    pub fn current_dir(&mut self, folder: impl AsRef<Path>) -> &mut Self {
        self.folder = Some(folder.as_ref().into());
        self
    }

    /// Lets another Troth [wait for its end](super::wait_until_vacant), should this one die.
    pub fn occupying(&mut self, folder: &Path) -> &mut Self {
        self.occupies = Some(folder.into());
        self
    }

    /// It gets this long to end by itself before it is told to.
    pub fn with_respite(&mut self, respite: Duration) -> &mut Self {
        self.respite = respite;
        self
    }

    /// It takes the starter's place, and inherits only these variables.
    pub fn started_by(
        &mut self,
        starter: Arc<Starter>,
        inherited: &[(OsString, OsString)],
    ) -> &mut Self {
        self.variables
            .splice(..0, inherited.iter().map(|(name, value)| (name.clone(), Some(value.clone()))));
        (self.is_environment_cleared, self.starter) = (true, Some(starter));
        self
    }

    /// This program as the last arguments of `outer`, with its own variables and folder.
    pub fn inside(&self, outer: &Self) -> Self {
        let args = outer.args.iter().chain([&self.name]).chain(&self.args).cloned().collect();
        Self { name: outer.name.clone(), args, ..self.clone() }
    }

    pub fn name(&self) -> String {
        self.name.to_string_lossy().into_owned()
    }

    pub fn argv(&self) -> Vec<String> {
        [&self.name]
            .into_iter()
            .chain(&self.args)
            .map(|word| word.to_string_lossy().into_owned())
            .collect()
    }

    /// The value that it would have for a variable.
    pub fn variable(&self, name: &str) -> Option<OsString> {
        let inherited = || std::env::var_os(name).filter(|_| !self.is_environment_cleared);
        let own = self.variables.iter().rfind(|(key, _)| key == name);
        own.map_or_else(inherited, |(_, value)| value.clone())
    }

    pub fn folder(&self) -> &Path {
        Path::new(self.folder.as_deref().unwrap_or_default())
    }

    /// The file that it would execute.
    pub fn find(&self) -> Option<PathBuf> {
        super::find_program(&self.name(), self.folder())
    }

    pub fn spawn(&self) -> io::Result<Supervised> {
        self.starter.as_ref().map_or_else(|| Supervised::spawn(self), |starter| starter.start(self))
    }

    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(&self.name);
        command.args(&self.args);
        if self.is_environment_cleared {
            command.env_clear();
        }
        for (name, value) in &self.variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        if let Some(folder) = &self.folder {
            command.current_dir(folder);
        }
        command
    }
}
