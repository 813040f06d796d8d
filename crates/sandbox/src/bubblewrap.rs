//! Linux namespaces, through bubblewrap.

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

use troth_gate::effect::last_words;
use troth_sys::{
    Bounds,
    process::{Exit, Program, find_program},
};

const REMEDY: &str = "it needs user namespaces: see `sysctl kernel.unprivileged_userns_clone`, `user.max_user_namespaces` \
    and `kernel.apparmor_restrict_unprivileged_userns`, or a container's seccomp profile";

#[derive(Clone)]
pub struct Bubblewrap {
    pub path: PathBuf,
}

impl Bubblewrap {
    pub fn find() -> Result<Self, String> {
        let missing = "`bwrap` is not installed; install the package `bubblewrap`";
        find_program("bwrap", Path::new(""))
            .map(|path| Self { path })
            .ok_or_else(|| missing.to_owned())
    }

    /// One that has been seen to start here, or why it does not.
    pub fn working() -> Result<Self, String> {
        static TRIED: LazyLock<Result<Bubblewrap, String>> = LazyLock::new(|| {
            Bubblewrap::find()
                .and_then(|found| Bubblewrap::try_with(found.command()).map(|()| found))
        });
        TRIED.clone()
    }

    /// With the options that every sandbox has. Root would otherwise keep its capabilities, and could
    /// mount its way out.
    pub fn command(&self) -> Program {
        Program::new(&self.path).args(["--unshare-pid", "--cap-drop", "ALL"]).clone()
    }

    /// What to tell a person when `subject` has ended with these first words, and never started.
    pub fn complaint(subject: &str, said: &[u8]) -> String {
        format!("{subject} cannot start{}; {REMEDY}", last_words(&String::from_utf8_lossy(said)))
    }

    /// Why a sandbox did not start: this machine, or else what was asked of it.
    pub(crate) fn explain(&self, cause: &std::io::Error) -> String {
        let mut bare = self.command();
        bare.args(["--unshare-user", "--unshare-net"]);
        match (Self::try_with(bare), cause.to_string()) {
            (Err(complaint), _) => complaint,
            (Ok(()), said) if said.contains("--disable-userns") => {
                format!("{said}; it needs bubblewrap 0.8 or later")
            }
            (Ok(()), said) => said,
        }
    }

    fn try_with(mut command: Program) -> Result<(), String> {
        let mut said = Vec::new();
        command.args(["--dev-bind", "/", "/", "--proc", "/proc", "/bin/sh", "-c", ":"]).env_clear();
        let listen = |_, bytes: &[u8]| said.extend(bytes);
        match command
            .spawn()
            .and_then(|trial| trial.finish(&[], &Bounds::until(Vec::new()), listen))
        {
            Ok(Exit::Code(0)) => Ok(()),
            Ok(_) => Err(Self::complaint("bubblewrap", &said)),
            Err(error) => Err(format!("cannot run `bwrap`: {error}")),
        }
    }
}
