//! HTTP as its specs and curl have it.

use std::{
    io::{BufRead, BufReader},
    net::TcpListener,
    sync::{Arc, Mutex},
};

use crate::{drivers::call, support::*};

fn project(http: &str) -> Project {
    let capability = format!(
        "{{ class: write, args: {{ n: {{ type: integer, default: 0 }} }}, timeout: 2s, http: {{ {http} }} }}"
    );
    Project::with_activity("steps: [{ id: s, call: get }]")
        .file("troth.yaml", &format!("capabilities: {{ get: {capability} }}"))
}

fn failure(project: &Project) -> Value {
    project.run(1);
    project.events("last", "step_failed")[0]["failure"].clone()
}

#[test]
fn a_body_is_read_as_its_type_and_charset_say() {
    let cases: [(&str, &[u8], Value); _] = [
        ("text/plain", b"1.10", json!("1.10")),
        ("text/plain", b"1e3\n", json!("1e3\n")),
        ("text/plain", b"\"quoted\"", json!("\"quoted\"")),
        ("text/plain", b"42\n", json!(42)),
        ("text/plain", b"{\"a\": 1}", json!({ "a": 1 })),
        ("application/vnd.api+json", b"1.10", json!(1.1)),
        ("text/plain; Charset=\"ISO-8859-1\"", b"caf\xe9", json!("café")),
        ("application/json; charset=utf-16le", b"[\x001\0]\0", json!([1])),
        ("application/json", b"\xef\xbb\xbf[2]", json!([2])),
    ];
    let served = cases.clone();
    let url = serve_fully(move |request| {
        let (kind, body, _) = &served[request.url()[1..].parse::<usize>().unwrap()];
        (200, vec![format!("Content-Type: {kind}")], body.to_vec())
    });
    let project = project(&format!("url: '{url}/${{{{ n }}}}'"));
    for (n, (.., expected)) in cases.iter().enumerate() {
        assert_eq!(&call(&project, 0, "get", json!({ "n": n }))["result"], expected, "{n}");
    }
}

#[test]
fn a_capability_lists_its_statuses_and_can_see_the_head() {
    let url = serve_fully(|request| {
        (
            request.url()[1..].parse().unwrap(),
            vec!["X-Left: 1".into(), "X-Left: 2".into()],
            b"gone".to_vec(),
        )
    });
    let project = project(&format!("url: '{url}/${{{{ n }}}}', ok: [200, 404], response: true"));
    let result = &call(&project, 0, "get", json!({ "n": 404 }))["result"];
    assert_eq!(
        [&result["status"], &result["headers"]["x-left"], &result["body"]],
        [&json!(404), &json!("1, 2"), &json!("gone")]
    );
    assert_has(call(&project, 1, "get", json!({ "n": 201 })).to_string(), "201 Created");
    for (keys, said) in [
        ("ok: [99]", "200 to 599"),
        ("pages: 0", "above 0"),
        ("body: x, pages: 2", "goes with a GET"),
    ] {
        self::project(&format!("url: '{url}', {keys}")).troth(&["call", "get"]).exits(1).says(said);
    }
}

#[test]
fn pages_are_joined_up_to_the_limit_and_never_from_another_server() {
    let url = serve_fully(|request| {
        let (kind, number) = request.url()[1..].split_once("?ids=a,b&page=").unwrap();
        let number: u32 = number.parse().unwrap();
        let next = if kind == "away" {
            "http://127.0.0.1:1/".to_owned()
        } else {
            format!("?ids=a,b&page={}", number + 1)
        };
        let mut links = vec!["Link: </first>; rel=first; title=\"a, b; rel=next\"".to_owned()];
        links.extend((number < 3).then(|| format!("Link: <{next}>; rel=\"next last\"")));
        let body = if kind == "search" {
            json!({ "total": 3, "errors": [], "data": { "items": [number] } })
        } else {
            json!([number])
        };
        (200, links, body.to_string().into())
    });
    let get = |kind, pages| project(&format!("url: '{url}/{kind}?ids=a,b&page=1', pages: {pages}"));
    assert_eq!(call(&get("list", 3), 0, "get", json!({}))["result"], json!([1, 2, 3]));
    assert_eq!(
        call(&get("search", 9), 0, "get", json!({}))["result"],
        json!({ "total": 3, "errors": [], "data": { "items": [1, 2, 3] } })
    );
    let short = get("list", 2);
    assert_eq!(call(&short, 0, "get", json!({}))["result"], json!([1, 2]));
    short.troth(&["call", "get"]).says("more pages than the 2");
    assert_has(failure(&get("away", 2))["message"].clone(), "another server");
}

#[test]
fn a_retry_waits_as_long_as_the_service_asks() {
    for asked in [
        &["Retry-After: 3600"][..],
        &["Date: Sun, 06 Nov 1994 08:00:00 GMT", "Retry-After: Sun, 06 Nov 1994 09:00:00 GMT"],
    ] {
        let url =
            serve_fully(|_| (429, asked.iter().map(ToString::to_string).collect(), Vec::new()));
        let project = Project::with_activity(
            "steps: [{ id: s, call: get, retry: { attempts: 2, backoff: 1ms } }]",
        )
        .file("troth.yaml", &project(&format!("url: '{url}'")).read("troth.yaml"));
        let _run = project.spawn(&["run", FLOW]);
        eventually("the first failure", || {
            project.troth(&["log", "last", "--json"]).stdout.contains("step_failed")
        });
        let failed = &project.events("last", "step_failed")[0];
        let then = failed["then"].to_string();
        let due: jiff::Timestamp = then.split('"').find_map(|part| part.parse().ok()).unwrap();
        assert_eq!(failed["failure"]["retry_after_s"], 3600);
        assert!(due.duration_since(jiff::Timestamp::now()).as_secs() > 3000, "{then}");
    }
}

/// It keeps each connection's first line, and then says nothing.
fn mute() -> (String, Arc<Mutex<Vec<String>>>) {
    let (listener, heard) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(Vec::new())));
    let (address, lines) = (listener.local_addr().unwrap().to_string(), heard.clone());
    std::thread::spawn(move || {
        let mut open = Vec::new();
        for client in listener.incoming().flatten() {
            let mut line = Vec::new();
            _ = BufReader::new(&client).read_until(b'\n', &mut line);
            lines.lock().unwrap().push(String::from_utf8_lossy(&line).into_owned());
            open.push(client);
        }
    });
    (address, heard)
}

#[test]
fn only_a_request_that_was_sent_is_in_doubt() {
    let (address, heard) = mute();
    let is_in_doubt = |project: Project| failure(&project)["in_doubt"] == true;
    assert!(is_in_doubt(project(&format!("url: 'http://{address}/sent'"))));
    assert!(!is_in_doubt(project("url: 'http://127.0.0.1:1/'")));
    // Neither a tunnel nor a handshake that is never finished has carried the request.
    assert!(!is_in_doubt(project("url: 'https://service.invalid/'").env("https_proxy", &address)));
    assert!(heard.lock().unwrap()[1].starts_with("CONNECT service.invalid:443 "));
    assert!(!is_in_doubt(project(&format!("url: 'https://{address}/'"))));
}

#[test]
fn a_proxy_serves_only_its_own_scheme_and_a_broken_one_is_not_bypassed() {
    let url = serve(|_| (200, "direct".into()));
    let with = |name, value| project(&format!("url: '{url}'")).env(name, value);
    call(&with("HTTPS_PROXY", "127.0.0.1:1"), 0, "get", json!({}));
    call(
        &with("http_proxy", "127.0.0.1:1").env("NO_PROXY", "a.example, 127.0.0.0/8"),
        0,
        "get",
        json!({}),
    );
    assert_has(failure(&with("HTTP_PROXY", "127.0.0.1:1"))["message"].clone(), "refused");
    assert_has(
        failure(&with("all_proxy", "ftp://127.0.0.1:1"))["message"].clone(),
        "`all_proxy` is not",
    );
}

#[test]
fn a_private_authority_is_trusted_once_it_is_named() {
    let keys = Project::new();
    let make = "req -x509 -newkey rsa:2048 -nodes -keyout key -out certs/own.pem -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
    keys.write("certs/readme", "");
    Ran::from(keys.program("openssl").args(make.split(' ')).output().unwrap()).exits(0);
    let serve = "s_server -accept 127.0.0.1:0 -www -key key -cert certs/own.pem";
    let mut child = keys.program("openssl").args(serve.split(' ')).spawn().unwrap();
    let mut said = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
    let _server = Running(Some(child));
    let address = said.find_map(|line| line.strip_prefix("ACCEPT ").map(str::to_owned)).unwrap();
    let with = |name, path: &str| {
        project(&format!("url: 'https://{address}/'"))
            .env(name, keys.root.join(path).to_str().unwrap())
    };
    call(&with("SSL_CERT_FILE", "certs/own.pem"), 0, "get", json!({}));
    call(&with("SSL_CERT_DIR", "certs"), 0, "get", json!({}));
    let unknown = failure(&with("UNRELATED", ""));
    assert_has(unknown["message"].clone(), "certificate");
    assert_ne!(unknown["in_doubt"], true);
    assert_has(
        failure(&with("SSL_CERT_FILE", "absent"))["message"].clone(),
        "`SSL_CERT_FILE` names",
    );
}

#[test]
fn an_empty_body_may_be_called_gzip_and_another_encoding_is_named() {
    let url = serve_fully(|request| match &request.url()[1..] {
        "2" => (
            200,
            vec!["Content-Encoding: GZIP".into()],
            b"\x1f\x8b\x08\0\0\0\0\0\0\x03\xab\0\0\x83\x16\xdc\x8c\x01\0\0\0".to_vec(),
        ),
        "1" => (200, vec!["Content-Encoding: br".into()], b"x".to_vec()),
        status => (status.parse().unwrap(), vec!["Content-Encoding: gzip".into()], Vec::new()),
    });
    let project = project(&format!("url: '{url}/${{{{ n }}}}'"));
    assert_eq!(call(&project, 0, "get", json!({ "n": 2 }))["result"], "x");
    [200, 204]
        .into_iter()
        .for_each(|n| assert_eq!(call(&project, 0, "get", json!({ "n": n }))["result"], ""));
    project
        .troth(&["call", "get", "--args", r#"{"n":1}"#])
        .exits(1)
        .says("encoded as `br`")
        .says("may have taken effect");
}
