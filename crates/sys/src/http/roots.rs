//! The authorities that Troth trusts: Mozilla's, the system's, and those that the environment names.

use std::{env, path::Path, sync::LazyLock};

use rustls_native_certs::load_certs_from_paths;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

static ROOTS: LazyLock<Result<Vec<Certificate<'static>>, String>> = LazyLock::new(|| {
    let mut roots = webpki_root_certs::TLS_SERVER_ROOT_CERTS.to_vec();
    let named = env::var_os("SSL_CERT_DIR").unwrap_or_default();
    for folder in
        env::split_paths(&named).chain(openssl_probe::candidate_cert_dirs().map(Into::into))
    {
        roots.extend(load_certs_from_paths(None, Some(&folder)).certs);
    }
    if let Some(file) = env::var_os("SSL_CERT_FILE").filter(|file| !file.is_empty()) {
        let found = load_certs_from_paths(Some(file.as_ref()), None);
        if found.certs.is_empty() {
            let cause = found
                .errors
                .first()
                .map_or("it has no PEM certificate".to_owned(), ToString::to_string);
            return Err(format!(
                "`SSL_CERT_FILE` names {}, which cannot be used: {cause}",
                file.display()
            ));
        }
        roots.extend(found.certs);
    }
    roots.sort_unstable_by(|one, other| one[..].cmp(other));
    roots.dedup();
    Ok(roots.iter().map(|root| Certificate::from_der(root).to_owned()).collect())
});

pub(super) fn tls(more: Option<&Path>) -> Result<TlsConfig, String> {
    let more = load_certs_from_paths(more, None).certs;
    let more = more.iter().map(|root| Certificate::from_der(root).to_owned());
    Ok(TlsConfig::builder()
        .root_certs(RootCerts::from(ROOTS.clone()?.into_iter().chain(more)))
        .build())
}
