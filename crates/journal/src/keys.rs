//! The state folder's signing key, which is made on first use.

use std::{fs, io::Write, path::Path};

use troth_load::snapshot::read_text;
use troth_seal::{PrivateKey, PublicKey};
use troth_sys::{files, host};

use crate::{Error, Home, Result};

const PRIVATE: &str = "signing.key";

impl Home {
    pub fn signing_key(&self) -> Result<PrivateKey> {
        let path = self.path().join(PRIVATE);
        if !path.exists() {
            let write = |file: &mut fs::File| {
                file.write_all(hex::encode(host::random_bytes(32)?).as_bytes())
            };
            files::create_once(&path, write).map_err(Error::io("create", &path))?;
        }
        let mut seed = [0; 32];
        hex::decode_to_slice(
            fs::read_to_string(&path).map_err(Error::io("read", &path))?.trim(),
            &mut seed,
        )
        .map_err(|cause| {
            Error::Setup(format!("the signing key `{}` is damaged: {cause}", path.display()))
        })?;
        Ok(PrivateKey::from_seed(&seed))
    }

    /// In PEM form.
    pub fn public_key(&self) -> Result<String> {
        Ok(self.signing_key()?.public().to_pem())
    }

    /// The key that a person has named, and this folder's own if it has one yet.
    pub fn trusted_keys(
        &self,
        named: Option<&Path>,
    ) -> Result<(Option<PublicKey>, Option<PublicKey>)> {
        let read = |path: &Path| {
            PublicKey::from_pem(&read_text(path)?)
                .map_err(|cause| Error::Usage(format!("cannot use `{}`: {cause}", path.display())))
        };
        let own = self.path().join(PRIVATE).exists().then(|| self.signing_key()).transpose()?;
        Ok((named.map(read).transpose()?, own.map(|key| key.public())))
    }
}
