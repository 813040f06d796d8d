//! The default guest: Linux namespaces, through bubblewrap.

use std::{fs, io};

use troth_gate::effect::Captured;
use troth_sandbox::{Bubblewrap, MemoryLimit};
use troth_sys::{Halt, process::Exit};

use super::{Ending, Guest, NAME, Phase, STARTED, Share, names, toolchain};
use crate::workspace::Workspace;

impl Guest for Bubblewrap {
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
            NAME,
        ]);
        for share in toolchain() {
            match share {
                Share::Folder(path) => command.arg("--ro-bind").args([&path, &path]),
                Share::Link(path, target) => command.arg("--symlink").args([target, path]),
            };
        }
        for (name, mut text) in names(1000) {
            if name == "hosts" && phase.has_network {
                text += &fs::read_to_string("/etc/hosts").unwrap_or_default();
            }
            let file = workspace.private().join(name);
            fs::write(&file, text)?;
            command.arg("--ro-bind").arg(file).arg(format!("/etc/{name}"));
        }
        let lookup =
            ["/etc/resolv.conf", "/etc/nsswitch.conf"].into_iter().filter(|_| phase.has_network);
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
        ]);
        // Under a cap, it is counted with the rest.
        match phase.declaration.max_disk_bytes {
            Some(_) => command.args(["--symlink", "work/tmp", "/tmp"]),
            None => command.args(["--tmpfs", "/tmp"]),
        };
        command.arg("--bind").arg(workspace.shared()).args([
            "/work",
            "--remount-ro",
            "/",
            "/bin/sh",
            "-s",
        ]);

        let memory = match phase.declaration.max_memory_bytes.map(MemoryLimit::new).transpose() {
            Ok(memory) => memory,
            Err(cause) => {
                return Ok(Ending::Broken(format!("the guest cannot start, since {cause}")));
            }
        };
        let command =
            memory.as_ref().map_or_else(|| command.clone(), |limit| limit.around(&command));

        let marker = workspace.shared().join(STARTED);
        _ = fs::remove_file(&marker);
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
            Exit::Code(0) => Ending::Exited(0),
            _ if let Some(limit) = memory.filter(MemoryLimit::was_passed) => {
                Ending::Capped(format!("reached its `maxMemoryBytes` of {}", limit.bytes))
            }
            Exit::Halted(Halt::TimedOut(_)) => Ending::Timeout,
            Exit::Halted(Halt::Stopped) => Ending::Broken("the lane was stopped".to_owned()),
            Exit::Code(1) if first.starts_with(b"bwrap:") && !marker.exists() => {
                Ending::Broken(Bubblewrap::complaint("the guest", &first))
            }
            Exit::Code(code) => Ending::Exited(code),
            Exit::Signal(signal) => {
                Ending::Broken(format!("the guest was killed by signal {signal}"))
            }
        })
    }
}
