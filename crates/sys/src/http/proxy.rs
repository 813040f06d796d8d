//! Which proxy a request goes through, by curl's rules.

use std::net::IpAddr;

use ipnet::IpNet;

/// The variable that decides, and its value.
pub fn address(scheme: &str, host: &str) -> Option<(String, String)> {
    choose(scheme, host, |name| std::env::var(name).ok())
}

fn choose(
    scheme: &str,
    host: &str,
    environment: impl Fn(&str) -> Option<String>,
) -> Option<(String, String)> {
    let variable = |kind: &str| {
        let name = format!("{kind}_proxy");
        [name.clone(), name.to_uppercase()].into_iter().find_map(|name| {
            environment(&name).filter(|value| !value.is_empty()).map(|value| (name, value))
        })
    };
    let is_direct = variable("no").is_some_and(|(_, list)| is_listed(host, &list));
    variable(scheme).or_else(|| variable("all")).filter(|_| !is_direct)
}

/// Whether `list`, as in `NO_PROXY`, covers the host.
pub fn is_listed(host: &str, list: &str) -> bool {
    let bare = |name: &str| name.trim_matches(['.', '[', ']']).to_ascii_lowercase();
    let host = bare(host);
    let covers = |entry: String| match host.parse::<IpAddr>() {
        Ok(address) => {
            entry.parse() == Ok(address)
                || entry.parse().is_ok_and(|network: IpNet| network.contains(&address))
        }
        Err(_) => !entry.is_empty() && (host == entry || host.ends_with(&format!(".{entry}"))),
    };
    list.trim() == "*" || list.split([',', ' ', '\t']).map(bare).any(covers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_variable_serves_its_own_scheme_in_either_case() {
        let chosen = |scheme, set: &[&str]| {
            choose(scheme, "a.example", |name| set.contains(&name).then(|| "p".to_owned()))
                .map(|(name, _)| name)
        };
        assert_eq!(chosen("http", &["HTTPS_PROXY"]), None);
        assert_eq!(chosen("https", &["http_proxy"]), None);
        assert_eq!(chosen("http", &["HTTP_PROXY", "all_proxy"]).unwrap(), "HTTP_PROXY");
        assert_eq!(chosen("https", &["HTTPS_PROXY", "https_proxy"]).unwrap(), "https_proxy");
        assert_eq!(chosen("https", &["ALL_PROXY"]).unwrap(), "ALL_PROXY");
    }

    #[test]
    fn no_proxy_covers_domains_addresses_and_networks() {
        for (host, list, is_direct) in [
            ("api.corp.example", "corp.example", true),
            ("corp.example", ".corp.example", true),
            ("CORP.example.", "other , corp.EXAMPLE", true),
            ("notcorp.example", "corp.example", false),
            ("a.corp.example", "*.corp.example", false),
            ("10.1.2.3", "10.0.0.0/8", true),
            ("10.1.2.3", "2.3", false),
            ("10.1.2.3", "*", true),
            ("[::1]", "localhost,::1", true),
            ("a.example", "b.example,", false),
        ] {
            assert_eq!(is_listed(host, list), is_direct, "{host} in {list}");
        }
    }
}
