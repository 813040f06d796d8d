//! Finds who issues a server's tokens: RFC 9728, then RFC 8414 or OpenID Connect.

use serde::{Deserialize, de::DeserializeOwned};
use troth_sys::Bounds;
use url::{Host, Url};

use crate::{Challenge, ask};

#[derive(Deserialize)]
pub(crate) struct Resource {
    pub resource: String,
    authorization_servers: Vec<String>,
    #[serde(default)]
    pub scopes_supported: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Authority {
    pub issuer: String,
    pub authorization_endpoint: String,
    pub token_endpoint: String,
    pub registration_endpoint: Option<String>,
    pub scopes_supported: Vec<String>,
    pub token_endpoint_auth_methods_supported: Vec<String>,
    pub authorization_response_iss_parameter_supported: bool,
    code_challenge_methods_supported: Vec<String>,
}

pub(crate) fn discover(
    server: &str,
    challenge: &Challenge,
    bounds: &Bounds,
) -> Result<(Resource, Authority), String> {
    let mut url = safe(server)?;
    url.set_fragment(None);
    let origin = url.origin().ascii_serialization();
    let well_known = format!("{origin}/.well-known/oauth-protected-resource");
    let places =
        challenge.metadata.clone().into_iter().chain([well_known.clone() + path(&url), well_known]);
    let Some(resource) = first::<Resource>(places, bounds)? else {
        // In revision 2025-03-26 the server's own origin issues its tokens.
        let resource = Resource {
            resource: url.into(),
            authorization_servers: Vec::new(),
            scopes_supported: Vec::new(),
        };
        let assumed = || Authority {
            authorization_endpoint: format!("{origin}/authorize"),
            token_endpoint: format!("{origin}/token"),
            registration_endpoint: Some(format!("{origin}/register")),
            issuer: origin.clone(),
            ..Authority::default()
        };
        return Ok((resource, authority(&origin, bounds)?.unwrap_or_else(assumed)));
    };
    // Or one server could have itself sent a token that is good at another.
    let named = safe(&resource.resource)?;
    if named.origin() != url.origin()
        || !format!("{}/", path(&url)).starts_with(&format!("{}/", path(&named)))
    {
        return Err(format!("it asks for a token that is meant for another server, {named}"));
    }
    let issuer =
        resource.authorization_servers.first().ok_or("it names no authorisation server")?;
    let authority = authority(issuer, bounds)?
        .ok_or_else(|| format!("{issuer} publishes no OAuth metadata"))?;
    Ok((resource, authority))
}

fn authority(issuer: &str, bounds: &Bounds) -> Result<Option<Authority>, String> {
    let url = safe(issuer)?;
    let (origin, path) = (url.origin().ascii_serialization(), path(&url));
    let mut places = vec![
        format!("{origin}/.well-known/oauth-authorization-server{path}"),
        format!("{origin}/.well-known/openid-configuration{path}"),
        format!("{origin}{path}/.well-known/openid-configuration"),
    ];
    places.dedup();
    let Some(found) = first::<Authority>(places, bounds)? else { return Ok(None) };
    if found.issuer.trim_end_matches('/') != issuer.trim_end_matches('/') {
        return Err(format!(
            "the metadata of {issuer} is that of another issuer, `{}`",
            found.issuer
        ));
    }
    if !found.code_challenge_methods_supported.iter().any(|method| method == "S256") {
        return Err(format!("{issuer} does not offer PKCE with S256, which MCP demands"));
    }
    for endpoint in [&found.authorization_endpoint, &found.token_endpoint]
        .into_iter()
        .chain(&found.registration_endpoint)
    {
        safe(endpoint)?;
    }
    Ok(Some(found))
}

fn first<T: DeserializeOwned>(
    places: impl IntoIterator<Item = String>,
    bounds: &Bounds,
) -> Result<Option<T>, String> {
    places
        .into_iter()
        .map(|place| Ok(ask(safe(&place)?.as_str(), &[], None, bounds)?.ok()))
        .find_map(Result::transpose)
        .transpose()
}

fn path(url: &Url) -> &str {
    url.path().trim_end_matches('/')
}

/// Tokens never cross a network in the clear.
pub(crate) fn safe(address: &str) -> Result<Url, String> {
    let url = Url::parse(address).map_err(|error| format!("`{address}` is not a URL: {error}"))?;
    let is_here = match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    match url.scheme() {
        "https" => Ok(url),
        "http" if is_here => Ok(url),
        _ => Err(format!("a login needs https, and {address} lacks it")),
    }
}
