use super::*;

fn people(count: usize) -> Value {
    let person = |id| json!({ "id": id, "team": if id % 4 == 0 { "red" } else { "blue" }, "email": format!("p{id}@example.org"), "pay": 10 });
    (0..count).map(person).collect()
}

#[test]
fn redaction_takes_what_is_sensitive() {
    for (text, expected) in [
        ("mail ana@example.org now", "mail [REDACTED] now"),
        ("password=hunter2&x=1", "password=[REDACTED]&x=1"),
        ("password=hünter2 x", "password=[REDACTED] x"),
        (r#"{"api_key": "two words"}"#, r#"{"api_key": "[REDACTED]"}"#),
        ("Authorization: Bearer abcdef123456", "Authorization: Bearer [REDACTED]"),
        ("postgres://ana:pw@db/x", "postgres://[REDACTED]@db/x"),
        ("4111 1111 1111 1111, 078-05-1120, +1 415 555 0100", "[REDACTED], [REDACTED], [REDACTED]"),
    ] {
        assert_eq!(redact_text(text), expected);
    }
    let value = json!({ "access_token": 1, "API-Key": "x", "ana@example.org": true, "n": 4111111111111111u64 });
    let expected = json!({ "access_token": "[REDACTED]", "API-Key": "[REDACTED]", "[REDACTED]": true, "n": "[REDACTED]" });
    assert_eq!(redact_value(&value), expected);
}

#[test]
fn redaction_leaves_ordinary_text() {
    for text in [
        "react@18.2.0",
        "@types/node@20.1.0-rc.beta",
        "at 1767225600000 ms",
        "2026-12-25 10:00:00 +0100",
        "input_tokens: 5",
        "4111111111111112",
    ] {
        assert_eq!(redact_text(text), text);
    }
}

#[test]
fn no_view_or_page_is_past_the_budget() {
    let wide: Map = (0..3000)
        .map(|n| (format!("{n}{}", "k".repeat(200)), json!("\u{1}".repeat(900))))
        .collect();
    let results = [
        people(10_000),
        json!("é\u{1}".repeat(90_000)),
        json!([{ "cell": "x".repeat(90_000) }]),
        json!([wide]),
        wide.into(),
    ];
    for result in results {
        for mode in [View::Auto, View::Summary, View::Table] {
            let seen = view(&result, None, mode);
            assert!((20..=BUDGET).contains(&bytes(&seen)), "{mode:?}: {}", bytes(&seen));
        }
        assert!(!view(&result, None, View::Table)["rows"].as_array().unwrap().is_empty());
    }
}

#[test]
fn a_summary_gives_facts_and_no_redacted_value() {
    let expected = [
        "1000 rows",
        "id: min 0, max 999, mean 499.5",
        "team: red ×250, blue ×750",
        "email: [REDACTED]",
        "pay: min 10, max 10, mean 10",
    ];
    assert_eq!(view(&people(1000), None, View::Auto), json!({ "summary": expected }));
}

#[test]
fn pages_filter_and_keep_to_the_permitted_fields() {
    let fields = ["id".to_owned(), "team".to_owned()];
    let ask = |fields, query: Value| {
        expand(&json!({ "people": people(100) }), fields, &serde_json::from_value(query).unwrap())
    };
    let page = ask(
        Some(&fields),
        json!({ "offset": 1, "limit": 2, "fields": ["id"], "filter": { "team": "red" } }),
    );
    assert_eq!(
        page,
        Ok(
            json!({ "rows": [{ "id": 4 }, { "id": 8 }], "total": 25, "offset": 1, "next_offset": 3 })
        )
    );
    assert!(
        ask(Some(&fields), json!({ "filter": { "pay": 10 } }))
            .unwrap_err()
            .contains("not permitted")
    );
    assert!(
        ask(None, json!({ "filter": { "email": "p1@example.org" } }))
            .unwrap_err()
            .contains("redacted")
    );
    assert!(!view(&people(2), Some(&fields), View::Auto).to_string().contains("pay"));
    let hidden = json!([{ "note": "ana@example.org" }]);
    let guess =
        Query { filter: value::into_map(json!({ "note": "ana@example.org" })), ..Query::default() };
    assert_eq!(expand(&hidden, None, &guess).unwrap()["total"], 0);
}

#[test]
fn source_code_that_only_names_a_credential_arrives_whole() {
    for text in [
        "token = next(stream)",
        "    let token = self.lexer.next_token()?;",
        "if token == Token::Comma || password != other {",
        "token := scanner.Scan()",
        "fn login(password: &str, token: Token, secret: Option<String>, api_key: u32) {",
        "def login(user, password: str, token=None, secret=''):",
        "connect(user=user, password=password, token=tok, secret=config.secret)",
        "connect(password=entered, port=1)",
        "    self.password = entered",
        "let token = input.parse::<Token![pub]>()?; token = _RunVarToken(self)",
        "    secret = b64decode; token = sha256_digest",
        ":param password: The plaintext password.",
        "arn:aws:secretsmanager:eu-west-1:1:secret:deploy-key",
        "const token = await fetchToken();",
        "{ password: input, token: t }",
        "api_key = os.environ[\"API_KEY\"]",
        "API_KEY = \"OPENAI_API_KEY\"",
        "export TOKEN=$GITHUB_TOKEN PASSWORD=\"${DB_PASSWORD}\" SECRET=$(cat file)",
        "token: ${{ secrets.GITHUB_TOKEN }}",
        "password = getpass(\"Password: \")",
        "print(\"token: \" + token + \"!\")",
        "url = f\"postgres://{user}:{password}@{host}/db?token={token}\"",
        "token = \"(\"; token = 'identifier'; token = 0; token => token.text",
        "token = base64.b64encode(raw)",
        "headers = {'Authorization': f'Bearer {token}'}  # Bearer authentication",
        "is_key = text.startswith('-----BEGIN PRIVATE KEY-----')",
        "The file has -----BEGIN RSA PRIVATE KEY----- on its first line",
        "class=\"sk-folding-cube-wrapper\"",
    ] {
        assert_eq!(redact_text(text), text);
    }
}

#[test]
fn a_credential_is_redacted_wherever_it_is_written() {
    for (text, credential) in [
        ("DB_PASSWORD=swordfish", "swordfish"),
        ("  password: changeme\n", "changeme"),
        ("[db]\npassword = swordfish\n", "swordfish"),
        ("Server=db;Password=swordfish;", "swordfish"),
        ("User Id=sa;Password=MyPassword;", "MyPassword"),
        ("password = Summer.Time2024", "Summer"),
        ("password=1234", "1234"),
        ("password = P@ssw0rd!", "ssw0rd"),
        ("password=Password123", "Password123"),
        ("    password = \"swordfish\"", "swordfish"),
        ("token = \"9f86d081884c7d659a2feaa0\"", "9f86d081"),
        ("token=abc123def456ghi789", "abc123"),
        ("GET /?token=kQzXbTrLmWnPvYsD&page=2", "kQzXbTrL"),
        ("token: hvs.CAESIJ4x9Qm2ZtL8vB7c", "CAESIJ4x"),
        ("GITHUB_TOKEN=swordfish", "swordfish"),
        ("aws_secret_access_key = wJalrXUtnFEMI/K7MDENG/bPxRfiCY", "wJalrXUt"),
        ("token = Token(ghp_a1B2c3D4e5F6g7H8i9J0)", "a1B2c3D4"),
        ("ghp_abcdefghijklmnopqrstuvwxyz", "abcdefgh"),
        ("AKIAIOSFODNN7EXAMPLE", "IOSFODNN"),
        ("Authorization: Basic dXNlcjpwYXNz", "dXNlcjpw"),
        ("-----BEGIN PRIVATE KEY-----\nbm90IGEga2V5IGF0IGFsbA==\n-----END", "bm90IGEg"),
        (
            r"-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\n\nbm90IGEga2V5IGF0IGFsbA==",
            "bm90IGEg",
        ),
    ] {
        let redacted = redact_text(text);
        assert!(redacted.contains("[REDACTED]") && !redacted.contains(credential), "{redacted}");
    }
}
