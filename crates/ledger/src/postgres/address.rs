//! A connection URL, and the TLS that it asks for.

use std::{net::IpAddr, sync::Arc};

use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio_postgres::{
    Config,
    config::{Host, SslMode},
};
use tokio_postgres_rustls::MakeRustlsConnect;

pub(super) struct Address {
    pub config: Config,
    pub tls: MakeRustlsConnect,
}

impl Address {
    /// Unlike libpq, TLS always verifies the server, and is required unless that is on this machine.
    pub(super) fn parse(url: &str) -> Result<Self, String> {
        if !["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme)) {
            return Err("the URL must start with `postgres://`".to_owned());
        }
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let (ours, theirs): (Vec<_>, Vec<_>) = query
            .split('&')
            .partition(|pair| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert="));
        let ours = ours.join("&");
        let setting = |name| {
            form_urlencoded::parse(ours.as_bytes())
                .find(|(key, _)| key == name)
                .map(|(_, value)| value)
        };

        let mut config: Config = format!("{base}?{}", theirs.join("&"))
            .parse()
            .map_err(|error| super::client::describe(&error))?;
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
            Some(file) => CertificateDer::pem_file_iter(&*file)
                .and_then(Iterator::collect)
                .map_err(|cause| format!("cannot read `{file}`: {cause}"))?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        let tls = ClientConfig::builder_with_provider(Arc::new(
            rustls::crypto::aws_lc_rs::default_provider(),
        ))
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?;
        Ok(Self {
            config,
            tls: MakeRustlsConnect::new(tls.with_root_certificates(roots).with_no_client_auth()),
        })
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

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
        }
        Host::Unix(_) => true,
    }
}
