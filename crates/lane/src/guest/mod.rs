//! Guests: places where a phase runs. There is never a fallback to the host.

pub mod image;
mod namespace;
mod vm;

use std::{
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use troth_gate::effect::Captured;
use troth_sys::Bounds;

use crate::{declaration::Declaration, workspace::Workspace};

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    #[default]
    Namespace,
    Vm,
}

pub(crate) trait Guest {
    fn image_digest(&self) -> Option<troth_plan::Digest> {
        None
    }

    /// Every process of the phase has ended when this returns.
    fn run(
        &self,
        phase: &Phase<'_>,
        workspace: &Workspace,
        log: &mut Captured,
    ) -> io::Result<Ending>;
}

pub(crate) struct Phase<'a> {
    pub steps: &'a [Vec<String>],
    pub declaration: &'a Declaration,
    pub secrets: &'a [(String, String)],
    pub has_network: bool,
    pub timeout: Duration,
    pub bounds: &'a Bounds,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Exited(i32),
    Timeout,
    /// It reached a cap on memory or disk.
    Capped(String),
    /// The guest itself failed, or was stopped.
    Broken(String),
}

/// Says why the guest cannot start, and how to mend that.
pub(crate) fn open(kind: Kind, images: &Path) -> Result<Box<dyn Guest>, String> {
    Ok(match kind {
        Kind::Namespace => Box::new(troth_sandbox::Bubblewrap::find()?),
        Kind::Vm => Box::new(vm::Vm::new(images)?),
    })
}

/// Of the workload's user, and of the guest.
const NAME: &str = "lane";
/// Made by each phase's script, as proof that the guest came up.
const STARTED: &str = ".started";

impl Phase<'_> {
    /// Goes in on a pipe, so that no secret is ever in an argument or a file of the host.
    fn script(&self) -> String {
        let folders: Vec<_> =
            extra_toolchains().iter().map(|folder| format!("{}/bin:", folder.display())).collect();
        let path = format!("{}/usr/local/bin:/usr/bin:/bin", folders.concat());
        let fixed = [
            ("PATH", path.as_str()),
            ("HOME", "/work/home"),
            ("LANG", "C.UTF-8"),
            ("USER", NAME),
            ("LOGNAME", NAME),
            ("TROTH_COMMIT", &self.declaration.commit),
        ];
        let variables = fixed
            .into_iter()
            .chain(self.secrets.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        let exports: String =
            variables.map(|(name, value)| format!("export {name}={}\n", quote(value))).collect();
        // `exec` makes each step a program, and never a builtin of this shell.
        let step = |argv: &Vec<String>| {
            format!(
                "(exec {}) </dev/null || exit\n",
                argv.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ")
            )
        };
        let steps: String = self.steps.iter().map(step).collect();
        // The watch on the disk looks only now and then, and one file can grow fast.
        let largest_file = self
            .declaration
            .max_disk_bytes
            .map(|bytes| format!("ulimit -f {}\n", bytes.div_ceil(512)))
            .unwrap_or_default();
        format!(
            ": >/work/{STARTED}\nulimit -c 0\n{largest_file}{exports}cd {} || exit\n{steps}",
            quote(&format!("/work/src/{}", self.declaration.in_checkout("")))
        )
    }
}

/// The files of `/etc` that give the workload's user and the guest their names.
fn names(user: u32) -> [(&'static str, String); 3] {
    [
        ("passwd", format!("root:x:0:0::/:/bin/sh\n{NAME}:x:{user}:{user}::/work/home:/bin/sh\n")),
        ("group", format!("root:x:0:\n{NAME}:x:{user}:\n")),
        ("hosts", format!("127.0.0.1 localhost {NAME}\n::1 localhost\n")),
    ]
}

fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

fn extra_toolchains() -> Vec<PathBuf> {
    std::env::var_os("TROTH_TOOLCHAIN")
        .map(|list| std::env::split_paths(&list).filter(|folder| folder.is_absolute()).collect())
        .unwrap_or_default()
}

/// A part of the host that a guest can read.
enum Share {
    Folder(PathBuf),
    /// Where `/bin` is only a link into `/usr`.
    Link(PathBuf, PathBuf),
}

fn toolchain() -> Vec<Share> {
    let system = [
        "/usr",
        "/bin",
        "/sbin",
        "/lib",
        "/lib64",
        "/etc/alternatives",
        "/etc/ssl/certs",
        "/etc/pki/tls/certs",
    ]
    .map(PathBuf::from);
    let share = |path: PathBuf| match path.read_link() {
        Ok(target) if path.parent() == Some(Path::new("/")) => Share::Link(path, target),
        _ => Share::Folder(path),
    };
    system.into_iter().chain(extra_toolchains()).filter(|path| path.is_dir()).map(share).collect()
}
