//! Whether a delivery comes from whoever holds the webhook's secret.

use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use sha2::Sha256;
use troth_plan::{Scheme, digest::sha256};

/// A Standard Webhooks delivery that is further from now than this may be a replay.
const TOLERANCE_SECONDS: u64 = 5 * 60;

/// A request to `/hooks/NAME`.
pub struct Incoming<'a> {
    /// By its name in lower case.
    pub header: &'a dyn Fn(&str) -> Option<&'a str>,
    pub body: &'a [u8],
}

impl Incoming<'_> {
    pub fn is_signed(&self, scheme: Scheme, secret: &str, now: Timestamp) -> bool {
        let header = self.header;
        let signs = |key: &[u8], prefix: &str, signature: &[u8]| {
            Hmac::<Sha256>::new_from_slice(key).is_ok_and(|mac| {
                mac.chain_update(prefix).chain_update(self.body).verify_slice(signature).is_ok()
            })
        };
        let check = || match scheme {
            Scheme::Github => Some(signs(
                secret.as_bytes(),
                "",
                &hex::decode(header("x-hub-signature-256")?.strip_prefix("sha256=")?).ok()?,
            )),
            // Through a digest, so that the time taken tells nothing of the secret.
            Scheme::Gitlab => Some(sha256(header("x-gitlab-token")?) == sha256(secret)),
            Scheme::Standard => {
                let (id, time) = (header("webhook-id")?, header("webhook-timestamp")?);
                let decoded = BASE64_STANDARD.decode(secret.trim().trim_start_matches("whsec_"));
                let key = decoded.unwrap_or_else(|_| secret.into());
                let mut signatures = header("webhook-signature")?
                    .split(' ')
                    .filter_map(|each| BASE64_STANDARD.decode(each.strip_prefix("v1,")?).ok());
                let is_fresh = now.as_second().abs_diff(time.parse().ok()?) <= TOLERANCE_SECONDS;
                Some(
                    is_fresh
                        && signatures
                            .any(|signature| signs(&key, &format!("{id}.{time}."), &signature)),
                )
            }
        };
        check() == Some(true)
    }

    /// What its sender calls this delivery, and each repeat of it.
    pub(super) fn id(&self) -> Option<&str> {
        self.first_of(["webhook-id", "idempotency-key", "x-github-delivery", "x-gitlab-event-uuid"])
    }

    pub(super) fn event_type(&self) -> &str {
        self.first_of(["x-github-event", "x-gitlab-event"]).unwrap_or_default()
    }

    fn first_of<const N: usize>(&self, names: [&str; N]) -> Option<&str> {
        names.into_iter().find_map(self.header).filter(|value| !value.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_signed(
        scheme: Scheme,
        secret: &str,
        headers: &[(&str, &str)],
        body: &str,
        now: i64,
    ) -> bool {
        let header =
            |name: &str| headers.iter().find(|(each, _)| *each == name).map(|(_, value)| *value);
        Incoming { header: &header, body: body.as_bytes() }.is_signed(
            scheme,
            secret,
            Timestamp::from_second(now).unwrap(),
        )
    }

    /// From GitHub's page on validating webhook deliveries.
    #[test]
    fn github_s_published_example() {
        let headers = [(
            "x-hub-signature-256",
            "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17",
        )];
        let secret = "It's a Secret to Everybody";
        assert!(is_signed(Scheme::Github, secret, &headers, "Hello, World!", 0));
        assert!(!is_signed(Scheme::Github, secret, &headers, "Hello, World?", 0));
        assert!(!is_signed(Scheme::Github, "another", &headers, "Hello, World!", 0));
        for wrong in [
            &[][..],
            &[("x-hub-signature-256", "sha256=")],
            &[("x-hub-signature-256", "sha256=757107ea")],
        ] {
            assert!(!is_signed(Scheme::Github, secret, wrong, "Hello, World!", 0));
        }
    }

    /// From the tests of the Standard Webhooks libraries.
    #[test]
    fn standard_webhooks_published_example() {
        let (secret, body, time) =
            ("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", r#"{"test": 2432232314}"#, 1_614_265_330);
        let headers = |id| {
            [
                ("webhook-id", id),
                ("webhook-timestamp", "1614265330"),
                (
                    "webhook-signature",
                    "v1a,AAAA v1,AAAA v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
                ),
            ]
        };
        let right = headers("msg_p5jXN8AQM9LWM0D4loKWxJek");
        for (lag, holds) in [(0, true), (300, true), (301, false), (-301, false)] {
            assert_eq!(is_signed(Scheme::Standard, secret, &right, body, time + lag), holds);
        }
        assert!(!is_signed(Scheme::Standard, secret, &headers("another"), body, time));
    }

    #[test]
    fn gitlab_sends_the_secret_itself() {
        for (sent, holds) in [("token", true), ("token ", false), ("", false)] {
            assert_eq!(
                is_signed(Scheme::Gitlab, "token", &[("x-gitlab-token", sent)], "{}", 0),
                holds
            );
        }
    }
}
