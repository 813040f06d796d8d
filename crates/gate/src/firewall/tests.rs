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
