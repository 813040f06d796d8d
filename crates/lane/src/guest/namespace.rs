//! The default guest: Linux namespaces, through bubblewrap.

use std::{
    io,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use troth_drivers::{Captured, command::last_words};
use troth_sys::{
    Bounds, Halt,
    process::{Exit, Program, find_program},
};

use super::{Ending, Guest, Phase, STARTED, Share, toolchain};
use crate::workspace::Workspace;

const REMEDY: &str = "it needs user namespaces: see `sysctl kernel.unprivileged_userns_clone`, `user.max_user_namespaces` \
    and `kernel.apparmor_restrict_unprivileged_userns`, or a container's seccomp profile";

pub(super) struct Namespace(PathBuf);

impl Namespace {
    pub(super) fn new() -> Result<Self, String> {
        let missing = "`bwrap` is not installed; install the package `bubblewrap`";
        find_program("bwrap", Path::new("")).map(Self).ok_or_else(|| missing.to_owned())
    }

    /// Root would otherwise keep its capabilities, and could mount its way out.
    fn command(&self) -> Program {
        let mut command = Program::new(&self.0);
        command.args(["--unshare-pid", "--cap-drop", "ALL"]);
        command
    }
}

impl Guest for Namespace {
    fn run(
        &self,
        phase: &Phase<'_>,
        workspace: &Workspace,
        log: &mut Captured,
    ) -> io::Result<Ending> {
        let mut command = self.command();
        command.env_clear().args([
            "--die-with-parent",
            "--unshare-all",
            "--unshare-user",
            "--uid",
            "1000",
            "--gid",
            "1000",
            "--hostname",
            "lane",
        ]);
        for share in toolchain() {
            match share {
                Share::Folder(path) => command.arg("--ro-bind").args([&path, &path]),
                Share::Link(path, target) => command.arg("--symlink").args([target, path]),
            };
        }
        let lookup = ["/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf"]
            .into_iter()
            .filter(|_| phase.has_network);
        lookup
            .chain(["/etc/ld.so.cache"])
            .for_each(|file| _ = command.args(["--ro-bind-try", file, file]));
        command.args(phase.has_network.then_some("--share-net"));
        // With no terminal in reach, a build cannot type into the user's.
        command.args([
            "--proc",
            "/proc",
            "--remount-ro",
            "/proc",
            "--dev",
            "/dev",
            "--dev-bind",
            "/dev/null",
            "/dev/tty",
            "--tmpfs",
            "/tmp",
        ]);
        command.arg("--bind").arg(workspace.shared()).args([
            "/work",
            "--remount-ro",
            "/",
            "/bin/sh",
            "-s",
        ]);

        let marker = workspace.shared().join(STARTED);
        _ = std::fs::remove_file(&marker);
        let mut first = Vec::new();
        let exit = command.spawn()?.finish(
            phase.script().as_bytes(),
            &phase.bounds.renewed(phase.timeout),
            |_, bytes| {
                first.extend(bytes.iter().take(400usize.saturating_sub(first.len())));
                log.push(bytes);
            },
        )?;
        Ok(match exit {
            Exit::Halted(Halt::TimedOut(_)) => Ending::Timeout,
            Exit::Halted(Halt::Stopped) => Ending::Broken("the lane was stopped".to_owned()),
            Exit::Code(1) if first.starts_with(b"bwrap:") && !marker.exists() => {
                Ending::Broken(format!(
                    "the guest cannot start{}; {REMEDY}",
                    last_words(&String::from_utf8_lossy(&first))
                ))
            }
            Exit::Code(code) => Ending::Exited(code),
            Exit::Signal(signal) => {
                Ending::Broken(format!("the guest was killed by signal {signal}"))
            }
        })
    }
}

static WORKING: LazyLock<Result<Namespace, String>> = LazyLock::new(|| {
    let namespace = Namespace::new()?;
    let (mut command, mut said) = (namespace.command(), Vec::new());
    command.args(["--dev-bind", "/", "/", "--proc", "/proc", "/bin/sh", "-c", ":"]).env_clear();
    let listen = |_, bytes: &[u8]| said.extend(bytes);
    match command.spawn().and_then(|trial| trial.finish(&[], &Bounds::until(Vec::new()), listen)) {
        Ok(Exit::Code(0)) => Ok(namespace),
        Ok(_) => Err(format!(
            "bubblewrap cannot start{}; {REMEDY}",
            last_words(&String::from_utf8_lossy(&said))
        )),
        Err(error) => Err(format!("cannot run `bwrap`: {error}")),
    }
});

/// Bubblewrap's command with its usual options, or why it does not work here.
pub(crate) fn bubblewrap() -> Result<Program, String> {
    Ok(WORKING.as_ref()?.command())
}

/// Where bubblewrap is, or why it does not work here.
pub fn probe() -> Result<PathBuf, String> {
    Ok(WORKING.as_ref()?.0.clone())
}
