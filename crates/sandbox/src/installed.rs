//! The installed programs, which every sandbox may read: the system's, those on `PATH`, and the usual toolchains.

use std::{
    env,
    path::{Path, PathBuf},
};

use crate::walls::{Access, Mount, Walls};

const SYSTEM: [&str; 11] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/gnu/store",
    "/nix/store",
    "/run/current-system",
    "/home/linuxbrew/.linuxbrew",
];

/// Of `/etc`, which also holds keys.
const SETTINGS: [&str; 15] = [
    "alternatives",
    "ca-certificates/extracted",
    "crypto-policies",
    "group",
    "hosts",
    "ld.so.cache",
    "localtime",
    "os-release",
    "passwd",
    "pki/ca-trust",
    "pki/tls/cert.pem",
    "pki/tls/certs",
    "ssl/cert.pem",
    "ssl/certs",
    "ssl/openssl.cnf",
];
const SETTINGS_BY_PREFIX: [&str; 4] = ["fonts", "java", "maven", "php"];

/// In the home.
const TOOLCHAINS: [&str; 17] = [
    ".asdf",
    ".ghcup",
    ".local/share/fnm",
    ".local/share/mise",
    ".local/share/pipx/venvs",
    ".local/share/pnpm",
    ".local/share/uv/python",
    ".local/share/uv/tools",
    ".nodenv",
    ".nvm",
    ".opam",
    ".pyenv",
    ".rbenv",
    ".rustup",
    ".rvm",
    ".sdkman",
    ".volta",
];

/// These name more of them, or the authorities that they trust. Each is passed on.
pub(crate) const LOCATIONS: [&str; 13] = [
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "GOROOT",
    "JAVA_HOME",
    "NODE_EXTRA_CA_CERTS",
    "NVM_DIR",
    "PIP_CERT",
    "PYENV_ROOT",
    "REQUESTS_CA_BUNDLE",
    "RUSTUP_HOME",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
];

/// What a `bin` folder's programs look for beside it.
const BESIDE_BIN: [&str; 6] = ["include", "lib", "lib64", "libexec", "pyvenv.cfg", "share"];

/// Those of the system alone.
pub(crate) fn system() -> Walls {
    let mut walls = Walls::default();
    for path in SYSTEM.map(Path::new) {
        match path
            .read_link()
            .ok()
            .filter(|_| path.canonicalize().is_ok_and(|real| real.starts_with("/usr")))
        {
            Some(target) => walls.mount(path, Mount::Link(target)),
            None => walls.show(path),
        }
    }
    let etc = Path::new("/etc");
    SETTINGS.iter().for_each(|name| walls.show(&etc.join(name)));
    for entry in etc.read_dir().into_iter().flatten().flatten() {
        if SETTINGS_BY_PREFIX
            .iter()
            .any(|prefix| entry.file_name().to_string_lossy().starts_with(prefix))
        {
            walls.show(&entry.path());
        }
    }
    walls.mount("/tmp", Mount::Scratch);
    walls
}

pub(crate) struct Installed<'a> {
    pub walls: &'a mut Walls,
    pub home: &'a Path,
    /// An agent may have written in these, so no link there is followed, and none of them is shown by accident.
    pub untrusted: &'a [PathBuf],
}

impl Installed<'_> {
    pub(crate) fn show_all(&mut self) {
        TOOLCHAINS.iter().for_each(|name| self.show(&self.home.join(name)));
        LOCATIONS.iter().filter_map(env::var_os).for_each(|path| self.show(path.as_ref()));
        let folders: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
        for folder in &folders {
            // The system's links stay in the system, and are many.
            let is_system = ["/usr/bin", "/usr/sbin", "/bin", "/sbin"]
                .map(Path::new)
                .contains(&folder.as_path());
            if is_system || !self.is_trusted(folder) {
                continue;
            }
            self.show_bin(folder);
            let entries = folder.read_dir().into_iter().flatten().flatten();
            entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()))
                .for_each(|link| self.show_program(&link.path()));
        }
        let cargo =
            env::var_os("CARGO_HOME").map_or_else(|| self.home.join(".cargo"), PathBuf::from);
        ["credentials", "credentials.toml"]
            .iter()
            .for_each(|name| self.walls.hide(&cargo.join(name)));
    }

    /// With each link on the way to it, and the package that it belongs to.
    pub(crate) fn show_program(&mut self, program: &Path) {
        const MOST_LINKS: usize = 40;
        let follow = |link: &PathBuf| {
            let folder = link.parent()?.canonicalize().ok()?;
            Some(troth_sys::files::normalise(&folder.join(link.read_link().ok()?)))
        };
        for file in std::iter::successors(Some(program.to_owned()), follow).take(MOST_LINKS) {
            if !self.is_trusted(&file) || !file.is_file() {
                return;
            }
            if matches!(self.walls.access(&file), Access::Read | Access::Write) {
                continue;
            }
            let package = file.ancestors().filter(|each| each.ends_with("node_modules")).last();
            match (package, file.parent()) {
                (Some(package), _) => self.show(package),
                (None, Some(folder)) if folder.ends_with("bin") => self.show_bin(folder),
                _ => {}
            }
            match file.canonicalize().ok().filter(|_| file.is_symlink()) {
                Some(real) if self.walls.access(&file) != Access::Read => {
                    self.walls.mount(file, Mount::Link(real))
                }
                _ => self.show(&file),
            }
        }
    }

    fn show_bin(&mut self, folder: &Path) {
        self.show(folder);
        let Some(prefix) =
            folder.parent().filter(|prefix| folder.ends_with("bin") && *prefix != self.home)
        else {
            return;
        };
        // There, `share` is the user's data, keyrings and all.
        let is_shown = |name: &&&str| **name != "share" || !prefix.ends_with(".local");
        BESIDE_BIN.iter().filter(is_shown).for_each(|name| self.show(&prefix.join(name)));
    }

    fn show(&mut self, path: &Path) {
        let is_around_more = self.home.starts_with(path)
            || Path::new("/tmp").starts_with(path)
            || self.untrusted.iter().any(|folder| folder.starts_with(path));
        if self.is_trusted(path) && !is_around_more {
            self.walls.show(path);
        }
    }

    fn is_trusted(&self, path: &Path) -> bool {
        path.is_absolute() && !self.untrusted.iter().any(|folder| path.starts_with(folder))
    }
}
