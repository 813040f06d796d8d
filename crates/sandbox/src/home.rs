//! The home and the variables of a sandbox. The home stands where the real one does, so toolchains find themselves.

use std::{borrow::Cow, env, ffi::OsString, fs, path::Path, sync::LazyLock};

use regex::Regex;
use troth_plan::Sandbox;
use troth_sys::process::Preparation;

use crate::{
    cannot, installed,
    walls::{Access, Mount, OWN_PROGRAM, Walls},
};

const CACHE_FOLDER: &str = "/var/cache/troth";

/// They last for the run, so that one step need not fetch what another has.
const CACHES: [&str; 7] = [
    ".cache",
    ".cargo/git",
    ".cargo/registry",
    ".gradle/caches",
    ".m2/repository",
    ".npm",
    "go/pkg",
];

/// They say where packages come from, and the like.
const SETTINGS: [&str; 6] = [
    ".cargo/config.toml",
    ".config/git/ignore",
    ".config/pip/pip.conf",
    ".npmrc",
    ".pip/pip.conf",
    ".tool-versions",
];

const VARIABLES: [&str; 10] = [
    "LANG",
    "LANGUAGE",
    "LC_ALL",
    "LC_CTYPE",
    "LOGNAME",
    "PYENV_VERSION",
    "RUSTUP_TOOLCHAIN",
    "TERM",
    "TZ",
    "USER",
];

/// Where the real home is shown, nothing is put in it.
pub(crate) fn furnish(
    walls: &mut Walls,
    home: &Path,
    caches: &Path,
    preparation: &mut Preparation,
) -> Result<(), String> {
    let is_new = !caches.exists();
    for name in CACHES.iter().filter(|name| walls.access(&home.join(name)) == Access::Scratch) {
        let flat = name.trim_start_matches('.').replace('/', "-");
        if is_new {
            fs::create_dir_all(caches.join(&flat)).map_err(cannot("create", caches))?;
        }
        preparation.links.push((home.join(name), Path::new(CACHE_FOLDER).join(flat)));
    }
    if caches.exists() {
        walls.mount(CACHE_FOLDER, Mount::Write(caches.to_owned()));
    }
    for path in SETTINGS.map(|name| home.join(name)) {
        if let Some(text) =
            fs::read_to_string(&path).ok().filter(|_| walls.access(&path) == Access::Scratch)
        {
            preparation.files.push((path, without_credentials(&text).into_owned()));
        }
    }
    Ok(())
}

/// A file of settings, without the lines that hold a credential and without the user in a URL.
pub(crate) fn without_credentials(settings: &str) -> Cow<'_, str> {
    static CREDENTIAL: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let line = r"^[^=\n]*(?:auth|token|passw|secret|key|extraheader|helper)[^=\n]*=.*$|^.*\{.*token.*$";
        Regex::new(&format!(r"(?im:{line})|(://)[^/\s]*@")).ok()
    });
    CREDENTIAL.as_ref().map_or("".into(), |credential| credential.replace_all(settings, "$1"))
}

pub(crate) fn variables(sandbox: &Sandbox, home: &Path) -> Vec<(OsString, OsString)> {
    let own = Path::new(OWN_PROGRAM).parent().map(Path::to_owned);
    let inherited = env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    let path =
        env::join_paths(own.into_iter().chain(env::split_paths(&inherited))).unwrap_or(inherited);
    let names = VARIABLES
        .into_iter()
        .chain(installed::LOCATIONS)
        .chain(sandbox.env.iter().map(String::as_str));
    let kept = names.filter_map(|name| Some((name.into(), env::var_os(name)?)));
    // The workspace is a mount of its own, perhaps below its repository.
    kept.chain([
        ("GIT_DISCOVERY_ACROSS_FILESYSTEM".into(), "1".into()),
        ("HOME".into(), home.into()),
        ("PATH".into(), path),
        ("SHELL".into(), "/bin/bash".into()),
    ])
    .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn settings_lose_only_their_credentials() {
        let settings = "registry=https://ana:p@ss@npm.example/\n//npm.example/:_authToken=abc\n[net]\nretry = 2\nx = { token = \"t\" }\n";
        assert_eq!(
            super::without_credentials(settings),
            "registry=https://npm.example/\n\n[net]\nretry = 2\n\n"
        );
    }
}
