//! What libpq takes from the environment and the password file, where the URL is silent.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio_postgres::{Config, config::Host};

const IN_VALUES: &AsciiSet = &CONTROLS.add(b'&').add(b'@').add(b'?');

const VARIABLES: [(&str, &str); 17] = [
    ("PGHOST", "host"),
    ("PGHOSTADDR", "hostaddr"),
    ("PGPORT", "port"),
    ("PGDATABASE", "dbname"),
    ("PGUSER", "user"),
    ("PGPASSWORD", "password"),
    ("PGPASSFILE", "passfile"),
    ("PGOPTIONS", "options"),
    ("PGAPPNAME", "application_name"),
    ("PGSSLMODE", "sslmode"),
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGSSLCERT", "sslcert"),
    ("PGSSLKEY", "sslkey"),
    ("PGCONNECT_TIMEOUT", "connect_timeout"),
    ("PGTARGETSESSIONATTRS", "target_session_attrs"),
    ("PGCHANNELBINDING", "channel_binding"),
    ("PGLOADBALANCEHOSTS", "load_balance_hosts"),
];

/// The URL with each of its parts, and each of the variables, as a key.
pub fn complete(url: &str, environment: impl Fn(&str) -> Option<String>) -> Result<String, String> {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    // A password may hold `@` and `?`, and so may a key's value.
    let authority = rest.split('/').next().unwrap_or_default();
    let is_login =
        |login: &&str| !login.split_once('?').is_some_and(|(_, after)| after.contains('='));
    let login = authority.rsplit_once('@').map(|(login, _)| login).filter(is_login);
    let (login, rest) = login.map_or(("", rest), |login| (login, rest.split_at(login.len() + 1).1));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (hosts, database) = rest.split_once('/').unwrap_or((rest, ""));
    if database.contains('@')
        || query.split('&').any(|pair| !pair.is_empty() && !pair.contains('='))
    {
        return Err(
            "it cannot be read; write each `/`, `?` and `@` of its password percent-encoded"
                .to_owned(),
        );
    }
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let mut pairs: Vec<_> = query
        .split('&')
        .filter(|pair| !pair.is_empty())
        .map(|pair| pair.replace('@', "%40"))
        .collect();
    // The driver takes a host with no port for one with 5432, so each part is given as a key.
    let (names, ports): (Vec<_>, Vec<_>) = hosts.split(',').map(name_and_port).unzip();
    let ports = ports.iter().any(|port| !port.is_empty()).then(|| ports.join(","));
    let given = [
        ("user", user),
        ("password", password),
        ("dbname", database),
        ("port", &ports.unwrap_or_default()),
    ];
    for (key, value) in given.into_iter().chain(names.into_iter().map(|name| ("host", name))) {
        if !value.is_empty() && !has(query.split('&'), key) {
            pairs.push(format!("{key}={}", utf8_percent_encode(value, IN_VALUES)));
        }
    }
    if environment("PGSERVICE").is_some() && !has(&pairs, "host") {
        return Err("`PGSERVICE` is not read; put the server in the URL, or in `PGHOST`".to_owned());
    }
    for (variable, key) in VARIABLES {
        let Some(value) = environment(variable).filter(|_| !has(&pairs, key)) else { continue };
        let values = if key == "host" { value.split(',').collect() } else { vec![&*value] };
        pairs.extend(
            values
                .into_iter()
                .map(|value| format!("{key}={}", utf8_percent_encode(value, NON_ALPHANUMERIC))),
        );
    }
    // The driver knows these by other names, or does as they say anyway.
    for pair in &mut pairs {
        match pair.as_str() {
            "target_session_attrs=primary" => "target_session_attrs=read-write".clone_into(pair),
            "gssencmode=disable"
            | "gssencmode=prefer"
            | "client_encoding=utf8"
            | "client_encoding=UTF8" => pair.clear(),
            _ => {}
        }
    }
    pairs.retain(|pair| !pair.is_empty());
    Ok(format!("{scheme}://?{}", pairs.join("&")))
}

fn has(pairs: impl IntoIterator<Item = impl AsRef<str>>, key: &str) -> bool {
    pairs.into_iter().any(|pair| pair.as_ref().split('=').next() == Some(key))
}

fn name_and_port(host: &str) -> (&str, &str) {
    let (name, port) = host.rsplit_once(':').filter(|_| !host.ends_with(']')).unwrap_or((host, ""));
    (name.trim_matches(['[', ']']), port)
}

/// As libpq does, this passes over a file that others can read.
pub(super) fn password(file: &Path, config: &Config) -> Option<String> {
    let is_private = || file.metadata().is_ok_and(|about| about.permissions().mode() & 0o077 == 0);
    let user = config.get_user().filter(|_| config.get_password().is_none() && is_private())?;
    let host = match config.get_hosts().first()? {
        Host::Tcp(name) => name,
        Host::Unix(_) => "localhost",
    };
    let port = config.get_ports().first().unwrap_or(&5432).to_string();
    let wanted = [host, &port, config.get_dbname().unwrap_or(user), user];
    password_in(&fs::read_to_string(file).ok()?, wanted)
}

/// Of the first line that fits a host, port, database and user.
pub fn password_in(lines: &str, wanted: [&str; 4]) -> Option<String> {
    let fits = |fields: &Vec<String>| {
        fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted)
    };
    lines.lines().map(fields).filter(fits).find_map(|fields| fields.into_iter().nth(4))
}

fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut characters) = (Vec::new(), String::new(), line.chars());
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.extend(characters.next()),
            other => field.push(other),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(url: &str, set: &[(&str, &str)]) -> Config {
        let variable = |name: &str| {
            set.iter().find(|(each, _)| *each == name).map(|(_, value)| value.to_string())
        };
        complete(url, variable).unwrap().parse().unwrap()
    }

    #[test]
    fn the_url_wins_and_the_environment_fills_in() {
        let set = [
            ("PGHOST", "a,b"),
            ("PGPORT", "6432"),
            ("PGUSER", "env"),
            ("PGPASSWORD", "p&q @/"),
            ("PGDATABASE", "d"),
        ];
        let bare = config("postgres://", &set);
        assert_eq!(
            (bare.get_hosts().len(), bare.get_ports(), bare.get_dbname()),
            (2, &[6432][..], Some("d"))
        );
        assert_eq!(bare.get_password(), Some(&b"p&q @/"[..]));
        let some = config("postgres://own@[::1]/mine", &set);
        assert_eq!(
            (some.get_hosts(), some.get_ports()),
            (&[Host::Tcp("::1".into())][..], &[6432][..])
        );
        assert_eq!((some.get_user(), some.get_dbname()), (Some("own"), Some("mine")));
        let all = config("postgres://u:a&b=%40@h:1,i/x", &set);
        assert_eq!((all.get_password(), all.get_ports()), (Some(&b"a&b=@"[..]), &[1, 5432][..]));
    }

    #[test]
    fn an_unescaped_password_reaches_only_its_own_server() {
        for (url, user, password) in [
            ("postgres://app@corp:pw@h:1/d", "app@corp", "pw"),
            ("postgres://app:se@c?ret@h:1/d?gssencmode=disable", "app", "se@c?ret"),
            ("postgres://h:1/d?user=app&password=se@cret", "app", "se@cret"),
            ("postgres://h:1?user=app&password=se@cret", "app", "se@cret"),
        ] {
            let config = config(url, &[]);
            assert_eq!(
                (config.get_hosts(), config.get_ports()),
                (&[Host::Tcp("h".into())][..], &[1][..])
            );
            assert_eq!(
                (config.get_user(), config.get_password()),
                (Some(user), Some(password.as_bytes()))
            );
        }
        assert!(
            complete("postgres://app:12/cret@h/d", |_| None)
                .unwrap_err()
                .contains("percent-encoded")
        );
    }

    #[test]
    fn the_first_line_that_fits_gives_the_password_if_the_file_is_private() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "# note\nother:*:*:*:no\r\nh:5432:*:u:a\\:b\r\n*:*:*:*:later\n").unwrap();
        let config = config("postgres://u@h/d", &[]);
        assert_eq!(password(file.path(), &config).unwrap(), "a:b");
        fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
        assert_eq!(password(file.path(), &config), None);
    }
}
