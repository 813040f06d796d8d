//! What a server says when it wants a login, or a wider one.

use troth_sys::http::Response;

#[derive(Clone, Debug, Default)]
pub struct Challenge {
    pub(crate) metadata: Option<String>,
    pub(crate) scopes: Vec<String>,
    /// The token is good, and does not allow this.
    pub lacks_scope: bool,
}

impl Challenge {
    pub fn of(response: &Response) -> Option<Self> {
        let header = response.header("www-authenticate").unwrap_or_default();
        let bearer = http_auth::ChallengeParser::new(&header)
            .flatten()
            .find(|each| each.scheme.eq_ignore_ascii_case("bearer"));
        let parameter = |wanted: &str| {
            let (_, value) = bearer
                .as_ref()?
                .params
                .iter()
                .find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
            Some(value.to_unescaped())
        };
        let lacks_scope = parameter("error").is_some_and(|error| error == "insufficient_scope");
        (response.status == 401 || response.status == 403 && lacks_scope).then(|| Self {
            metadata: parameter("resource_metadata"),
            scopes: parameter("scope")
                .unwrap_or_default()
                .split_whitespace()
                .map(str::to_owned)
                .collect(),
            lacks_scope,
        })
    }
}
