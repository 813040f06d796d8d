//! A virtual machine under QEMU. Each phase is one boot, so the build has no network device at all.

use std::{
    fmt::Write,
    fs, io,
    os::unix::fs::lchown,
    path::{Path, PathBuf},
    time::Duration,
};

use troth_gate::effect::{Captured, last_words};
use troth_sys::{
    Halt,
    process::{Exit, Program, Stream, find_program},
};

use super::{Ending, Guest, NAME, Phase, Share, image::Image, names, quote, toolchain};
use crate::workspace::Workspace;

/// The guest times the phase itself. This is how much longer the host waits for it.
const GRACE: Duration = Duration::from_secs(300);
const MEMORY: u64 = 2 << 30;
const NOBODY: u32 = 65534;

pub(super) struct Vm {
    qemu: PathBuf,
    image: Image,
}

impl Vm {
    pub(super) fn new(images: &Path) -> Result<Self, String> {
        let missing =
            "`qemu-system-x86_64` is not installed; install the package `qemu-system-x86`";
        Ok(Self {
            qemu: find_program("qemu-system-x86_64", Path::new("")).ok_or(missing)?,
            image: Image::open(images)?,
        })
    }
}

impl Guest for Vm {
    fn image_digest(&self) -> Option<troth_plan::Digest> {
        Some(self.image.digest.clone())
    }

    fn run(
        &self,
        phase: &Phase<'_>,
        workspace: &Workspace,
        log: &mut Captured,
    ) -> io::Result<Ending> {
        let [setup, console, result] =
            ["setup", "console", "result"].map(|name| workspace.private().join(name));
        let option = |path: &Path| path.display().to_string().replace(',', ",,");
        let mut command = Program::new(&self.qemu);
        command.env_clear().args([
            "-M",
            "q35",
            "-m",
            &(phase.declaration.max_memory_bytes.unwrap_or(MEMORY) >> 20).to_string(),
            "-nodefaults",
            "-display",
            "none",
            "-no-reboot",
        ]);
        command.args(if has_kvm() {
            ["-accel", "kvm", "-cpu", "host"]
        } else {
            ["-accel", "tcg", "-cpu", "max"]
        });
        command.arg("-kernel").arg(&self.image.kernel).arg("-initrd").arg(&self.image.initramfs);
        command.args(["-append", "console=ttyS0 quiet panic=-1 reboot=t"]);
        // QEMU exits 0 whatever happens, so the result comes on a port that the workload cannot write.
        for (id, path) in
            [("console", console.as_path()), ("result", &result), ("log", Path::new("/dev/stdout"))]
        {
            command.args([
                "-chardev",
                &format!("file,id={id},path={}", option(path)),
                "-serial",
                &format!("chardev:{id}"),
            ]);
        }
        command
            .args(["-nic", if phase.has_network { "user,model=virtio-net-pci" } else { "none" }]);
        command.args([
            "-fw_cfg",
            &format!("name=opt/setup,file={}", option(&setup)),
            "-fw_cfg",
            "name=opt/script,file=/dev/stdin",
        ]);

        let user = hand_over(&workspace.shared())?;
        let mut script =
            format!("user={user}\nseconds={}\nhostname {NAME}\n", phase.timeout.as_secs());
        names(user).iter().for_each(|(name, text)| {
            _ = writeln!(script, "printf %s {} >/guest/etc/{name}", quote(text))
        });
        let mut share = |tag: String, host: &Path, guest: &Path, access: &str| {
            let read_only = if access == "ro" { ",readonly=on" } else { "" };
            command.args([
                "-virtfs",
                &format!(
                    "local,path={},mount_tag={tag},security_model=none,multidevs=remap{read_only}",
                    option(host)
                ),
            ]);
            format!("share {tag} {} {access}", quote(&guest.to_string_lossy()))
        };
        for (index, each) in toolchain().iter().enumerate() {
            _ = match each {
                Share::Folder(path) => {
                    writeln!(script, "{}", share(format!("tools{index}"), path, path, "ro"))
                }
                Share::Link(path, target) => writeln!(
                    script,
                    "ln -s {} /guest{}",
                    quote(&target.to_string_lossy()),
                    path.display()
                ),
            };
        }
        fs::write(
            &setup,
            script + &share("work".to_owned(), &workspace.shared(), Path::new("/work"), "rw"),
        )?;

        let mut complaint = Vec::new();
        let bounds = phase.bounds.renewed(phase.timeout.saturating_add(GRACE));
        let capture = |stream, bytes: &[u8]| {
            if stream == Stream::Out { log.push(bytes) } else { complaint.extend_from_slice(bytes) }
        };
        let exit = command.spawn()?.finish(phase.script().as_bytes(), &bounds, capture)?;
        let said =
            |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).trim().to_owned();
        Ok(match (exit, said(&result).lines().next().unwrap_or_default()) {
            (Exit::Halted(Halt::Stopped), _) => Ending::Broken("the lane was stopped".to_owned()),
            (Exit::Halted(Halt::TimedOut(_)), _) | (_, "timeout") => Ending::Timeout,
            (_, code)
                if code != "0"
                    && let Some(bytes) = phase.declaration.max_memory_bytes
                    && said(&console).contains("Out of memory") =>
            {
                Ending::Capped(format!("reached its `maxMemoryBytes` of {bytes}"))
            }
            (_, code) => code.parse().map_or_else(
                |_| {
                    Ending::Broken(format!(
                        "the virtual machine gave no result{}",
                        last_words(&(said(&console) + &String::from_utf8_lossy(&complaint)))
                    ))
                },
                Ending::Exited,
            ),
        })
    }
}

/// Some machines have the device and cannot run a guest on it.
fn has_kvm() -> bool {
    let is_virtualising =
        |cpu: String| cpu.split_whitespace().any(|flag| flag == "vmx" || flag == "svm");
    fs::read_to_string("/proc/cpuinfo").is_ok_and(is_virtualising)
        && fs::File::options().read(true).write(true).open("/dev/kvm").is_ok()
}

/// The workload runs as the owner of its files, who must not be root. Gives that user.
fn hand_over(path: &Path) -> io::Result<u32> {
    let user = rustix::process::getuid();
    if !user.is_root() {
        return Ok(user.as_raw());
    }
    if path.symlink_metadata()?.is_dir() {
        path.read_dir()?.try_for_each(|entry| hand_over(&entry?.path()).map(drop))?;
    }
    lchown(path, Some(NOBODY), Some(NOBODY)).map(|()| NOBODY)
}
