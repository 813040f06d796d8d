//! A connection URL, and the TLS that it asks for.

use std::{net::IpAddr, sync::Arc};

use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_postgres::{
    Config,
    config::{Host, SslMode},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::variables;

/// The driver knows nothing of these.
const OWN_KEYS: [&str; 5] = ["sslmode", "sslrootcert", "sslcert", "sslkey", "passfile"];

pub(super) struct Address {
    pub config: Config,
    pub tls: MakeRustlsConnect,
}

impl Address {
    /// Unlike libpq, TLS always verifies the server, and is required unless that is on this machine.
    pub(super) fn parse(
        url: &str,
        environment: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, String> {
        if !["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme)) {
            return Err("the URL must start with `postgres://`".to_owned());
        }
        let url = variables::complete(url, &environment)?;
        let (base, query) = url.split_once('?').unwrap_or((&url, ""));
        let is_ours = |pair: &&str| OWN_KEYS.contains(&pair.split('=').next().unwrap_or_default());
        let (ours, theirs): (Vec<_>, Vec<_>) =
            query.split('&').filter(|pair| !pair.is_empty()).partition(is_ours);
        let ours = ours.join("&");
        let setting = |name| {
            form_urlencoded::parse(ours.as_bytes())
                .find(|(key, _)| key == name)
                .map(|(_, value)| value)
        };

        let mut config: Config = format!("{base}?{}", theirs.join("&"))
            .parse()
            .map_err(|error| super::client::describe(&error))?;
        let passwords = setting("passfile")
            .map(Into::into)
            .or_else(|| Some(format!("{}/.pgpass", environment("HOME")?)));
        if let Some(password) =
            passwords.and_then(|file| variables::password(file.as_ref(), &config))
        {
            config.password(password);
        }
        let authority = setting("sslrootcert").filter(|file| file != "system");
        let uses_tls = match setting("sslmode").as_deref() {
            Some("disable") => false,
            Some("require" | "verify-ca" | "verify-full") => true,
            None | Some("allow" | "prefer") => {
                authority.is_some() || !config.get_hosts().iter().all(is_local)
            }
            Some(other) => return Err(format!("there is no `sslmode` named `{other}`")),
        };
        config.ssl_mode(if uses_tls { SslMode::Require } else { SslMode::Disable });
        if config.get_application_name().is_none() {
            config.application_name("troth");
        }

        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match authority {
            _ if !uses_tls => Vec::new(),
            Some(file) => certificates(&file)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        let tls = ClientConfig::builder_with_provider(Arc::new(
            rustls::crypto::aws_lc_rs::default_provider(),
        ))
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?;
        let tls = tls.with_root_certificates(roots);
        let tls = match setting("sslcert").filter(|_| uses_tls) {
            Some(file) => {
                let key = setting("sslkey").unwrap_or(file.clone());
                let key = PrivateKeyDer::from_pem_file(&*key)
                    .map_err(|cause| format!("cannot read `{key}`: {cause}"))?;
                tls.with_client_auth_cert(certificates(&file)?, key)
                    .map_err(|cause| format!("cannot use `{file}`: {cause}"))?
            }
            None => tls.with_no_client_auth(),
        };
        Ok(Self { config, tls: MakeRustlsConnect::new(tls) })
    }

    pub(super) fn place(&self) -> String {
        let host = self.config.get_hosts().first().map_or_else(String::new, |host| match host {
            Host::Tcp(name) => name.clone(),
            Host::Unix(folder) => folder.display().to_string(),
        });
        let port = self.config.get_ports().first().unwrap_or(&5432);
        format!("postgres://{host}:{port}/{}", self.config.get_dbname().unwrap_or_default())
    }
}

fn certificates(file: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect)
        .map_err(|cause| format!("cannot read `{file}`: {cause}"))
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
        }
        Host::Unix(_) => true,
    }
}
