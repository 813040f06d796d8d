//! Logins on disk: a private file for each server.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use troth_plan::digest::sha256;
use troth_sys::{Bounds, files};

use crate::{Challenge, PATIENCE, grant::Grant};

#[derive(Clone)]
pub struct Logins(PathBuf);

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Login {
    pub grant: Option<Grant>,
    /// Those that were asked for, and those that a call has since been refused for.
    pub scopes: BTreeSet<String>,
}

impl Logins {
    pub fn at(folder: PathBuf) -> Self {
        Self(folder)
    }

    /// The server's token, if there is a login. It is renewed if it is stale, or is the `refused` one.
    pub fn token(&self, server: &str, refused: Option<&str>) -> Result<Option<String>, String> {
        let is_due = |grant: &Grant| {
            grant.refresh_token.is_some()
                && (refused == Some(&grant.access_token)
                    || grant.stale_at.is_some_and(|at| at <= Timestamp::now()))
        };
        let mut login = self.read(server)?;
        if login.grant.as_ref().is_some_and(is_due) {
            login = self.change(server, |login| {
                // A refresh token may be good only once, and another run may have just used it.
                let Some(old) = login.grant.take_if(|grant| is_due(grant)) else { return Ok(()) };
                let fields = [
                    ("grant_type", "refresh_token"),
                    ("refresh_token", old.refresh_token.as_deref().unwrap_or_default()),
                ];
                // No stop ends this, or the one good refresh token could be lost on its way here.
                let new = old.source.obtain(&fields, &Bounds::new(PATIENCE, Vec::new()))?;
                let new = new.map_err(|refusal| {
                    format!("its login has lapsed, so run `troth login` for it again: {refusal}")
                })?;
                login.grant =
                    Some(Grant { refresh_token: new.refresh_token.or(old.refresh_token), ..new });
                Ok(())
            })?;
        }
        Ok(login.grant.map(|grant| grant.access_token))
    }

    /// The next login asks for these scopes as well.
    pub fn remember(&self, server: &str, challenge: &Challenge) -> Result<(), String> {
        if challenge.scopes.is_empty() {
            return Ok(());
        }
        let add = |login: &mut Login| {
            login.scopes.extend(challenge.scopes.clone());
            Ok(())
        };
        self.change(server, add).map(drop)
    }

    /// Says whether there was a login.
    pub fn forget(&self, server: &str) -> Result<bool, String> {
        let file = self.file(server);
        let was_there = file.exists();
        if was_there {
            files::remove(&file).map_err(|error| unusable(&file, error))?;
        }
        Ok(was_there)
    }

    pub(crate) fn change(
        &self,
        server: &str,
        edit: impl FnOnce(&mut Login) -> Result<(), String>,
    ) -> Result<Login, String> {
        let file = self.file(server);
        let lock =
            files::private_folder(&self.0).and_then(|_| File::create(file.with_extension("lock")));
        let _held = lock
            .and_then(|lock| lock.lock().map(|()| lock))
            .map_err(|error| unusable(&file, error))?;
        let mut login = self.read(server)?;
        edit(&mut login)?;
        let bytes = serde_json::to_vec(&login).map_err(io::Error::from);
        bytes
            .and_then(|bytes| files::add(&file, &bytes, 0o600))
            .map_err(|error| unusable(&file, error))?;
        Ok(login)
    }

    pub(crate) fn read(&self, server: &str) -> Result<Login, String> {
        let file = self.file(server);
        match fs::read(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Login::default()),
            bytes => bytes
                .and_then(|bytes| Ok(serde_json::from_slice(&bytes)?))
                .map_err(|error| unusable(&file, error)),
        }
    }

    /// A URL may be a secret.
    fn file(&self, server: &str) -> PathBuf {
        self.0.join(format!("{}.json", sha256(server)))
    }
}

fn unusable(file: &Path, error: io::Error) -> String {
    format!("cannot use the login in {}: {error}", file.display())
}
