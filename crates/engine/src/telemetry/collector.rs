//! Where traces go, as OpenTelemetry's standard variables say.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use troth_gate::effect::unanswered;
use troth_plan::{Map, Value};
use troth_runtime::environment::setting;
use troth_sys::{Bounds, Stop, http};

const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Collector {
    url: String,
    headers: Vec<(String, String)>,
    timeout: Duration,
    pub resource: Value,
}

impl Collector {
    /// What cannot be honoured is warned of by name.
    pub(super) fn from_environment(warn: impl Fn(&str)) -> Option<Self> {
        let (name, mut url) = exporter("ENDPOINT")?;
        if !name.contains("TRACES") {
            url = format!("{}/v1/traces", url.trim_end_matches('/'));
        }
        let is = |name, values: &[&str]| {
            setting(name).is_some_and(|set| values.contains(&&*set.trim().to_lowercase()))
        };
        if is("OTEL_SDK_DISABLED", &["true"])
            || is("OTEL_TRACES_EXPORTER", &["none"])
            || is("OTEL_TRACES_SAMPLER", &["always_off", "parentbased_always_off"])
        {
            return None;
        }
        let fixed: [(_, &[&str], _); _] = [
            (
                exporter("PROTOCOL"),
                &["http/json"],
                "traces are sent as `http/json`, which a collector takes on its HTTP port",
            ),
            (exporter("COMPRESSION"), &["none"], "traces are not compressed"),
            (exporter("CERTIFICATE"), &[], "name the authority in `SSL_CERT_FILE`"),
            (exporter("CLIENT_CERTIFICATE"), &[], "no client certificate is sent"),
            (named("OTEL_TRACES_EXPORTER"), &["otlp"], "traces are sent only by OTLP"),
            (
                named("OTEL_TRACES_SAMPLER"),
                &["always_on", "parentbased_always_on"],
                "every run is sent",
            ),
        ];
        let pass_over =
            |name: &str, instead: &str| warn(&format!("`{name}` is not honoured: {instead}"));
        for (variable, honoured, instead) in fixed {
            variable
                .filter(|(_, value)| !honoured.contains(&&*value.to_lowercase()))
                .inspect(|(name, _)| pass_over(name, instead));
        }
        let timeout = exporter("TIMEOUT").and_then(|(name, millis)| {
            millis
                .trim()
                .parse()
                .inspect_err(|_| pass_over(&name, "it is not a number of milliseconds"))
                .ok()
        });
        let pairs = |variable: Option<(String, String)>| {
            let Some((name, list)) = variable else { return Vec::new() };
            let decoded =
                |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
            let pair = |entry: &str| {
                let pair = entry.split_once('=').map(|(key, text)| (decoded(key), decoded(text)));
                pair.ok_or_else(|| {
                    warn(&format!("`{name}` has an entry with no `=`, which is left out"))
                })
                .ok()
            };
            list.split(',').filter(|entry| !entry.trim().is_empty()).filter_map(pair).collect()
        };
        let service = |name: String| ("service.name".to_owned(), name);
        let resource = [service("troth".to_owned())]
            .into_iter()
            .chain(pairs(named("OTEL_RESOURCE_ATTRIBUTES")))
            .chain(setting("OTEL_SERVICE_NAME").map(service));
        let mut headers = pairs(exporter("HEADERS"));
        headers.push(("Content-Type".to_owned(), "application/json".to_owned()));
        Some(Self {
            url,
            headers,
            timeout: timeout.map_or(TIMEOUT, |millis| {
                if millis == 0 { Duration::MAX } else { Duration::from_millis(millis) }
            }),
            resource: resource.map(|(key, text)| (key, text.into())).collect::<Map>().into(),
        })
    }

    pub(super) fn post(&self, body: &Value, stop: &Stop) -> Result<(), String> {
        let (request, bounds) =
            (format!("POST {}", self.url), Bounds::new(self.timeout, vec![stop.clone()]));
        match http::send("POST", &self.url, &self.headers, body.to_string(), &bounds) {
            Ok(response) if response.status.is_success() => Ok(()),
            Ok(response) => Err(format!("{request} gave {}", response.status)),
            Err(error) => Err(unanswered(&request, error).message),
        }
    }
}

/// The setting for traces, or else the one for every signal.
fn exporter(key: &str) -> Option<(String, String)> {
    named(&format!("OTEL_EXPORTER_OTLP_TRACES_{key}"))
        .or_else(|| named(&format!("OTEL_EXPORTER_OTLP_{key}")))
}

fn named(name: &str) -> Option<(String, String)> {
    Some((name.to_owned(), setting(name)?))
}
