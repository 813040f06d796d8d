use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE},
};
use serde_json::json;

use super::*;

fn secrets(values: &[&str]) -> Secrets {
    let named =
        values.iter().enumerate().map(|(name, value)| (name.to_string(), (*value).to_owned()));
    Secrets::new(named, |variable| Some(variable.to_owned()))
}

#[test]
fn masks_the_usual_spellings_in_keys_text_and_numbers() {
    let mut value = json!({ "p\"ss word/1": ["p\\\"ss word/1", "?k=p%22ss%20word%2F1", "cCJzcyB3b3JkLzE=", 48151623, 7] });
    secrets(&["p\"ss word/1", "48151623"]).mask_value(&mut value);
    assert_eq!(value, json!({ "***": ["***", "?k=***", "***=", "***", 7] }));
}

#[test]
fn masks_whichever_characters_a_program_chose_to_escape() {
    let secrets = secrets(&["it's <ü>/a&b 😀\n"]);
    for spelling in [
        "it's <ü>/a&b 😀",
        r"it's <\u00fc>/a&b \ud83d\ude00",
        r"it\u0027s \u003cü\u003e\/a\u0026b 😀",
        r"it's <\\u00FC>/a&b \\uD83D\\uDE00",
        r"it\'s <\xc3\xbc>/a&b \xf0\x9f\x98\x80",
        r"it\'s\ \<\303\274\>/a\&b\ \u{1f600}",
        r"it'\''s <ü>/a&b 😀",
        r#"it'"'"'s <ü>/a&b 😀"#,
        "it''s <ü>/a&b 😀",
        "it%27s%20%3c%c3%bc%3e/a%26b%20%f0%9f%98%80",
        "it%27s+%3C%C3%BC%3E%2Fa%26b+%F0%9F%98%80",
        "it%2527s%2520<ü>%252Fa&b%2520😀",
        "it&#x27;s &lt;&#252;&gt;/a&amp;b 😀",
        "69742773203cc3bc3e2f61266220f09f9880",
        "69 74 27 73 20 3c c3 bc 3e 2f 61 26 62 20 f0 9f\n 98 80",
        "69:74:27:73:20:3c:c3:bc:3e:2f:61:26:62:20:f0:9f:98:80",
        "69742773203cc3bc\n3e2f61266220f09f\n9880",
        "69742773203CC3BC3E2F61266220F09F9880",
    ] {
        assert_eq!(
            secrets.mask(&format!(r"\n%41 é{spelling}é &lt;")),
            r"\n%41 é***é &lt;",
            "{spelling}"
        );
    }
}

#[test]
fn masks_base64_at_any_offset_in_either_alphabet_and_across_lines() {
    let secret = "~~~???>>>a long secret, whose encoding has to be wrapped at some point~~~???>>>";
    for (before, engine) in
        ["", "a", "ab", "user:"].into_iter().flat_map(|text| [(text, STANDARD), (text, URL_SAFE)])
    {
        let encoded = engine.encode(format!("{before}{secret}\n"));
        for text in [format!("{}\n{}", &encoded[..76], &encoded[76..]), encoded] {
            let masked = secrets(&[secret]).mask(&text).into_owned();
            assert!(masked.contains(MASK) && masked.len() <= 16, "{masked}");
        }
    }
}

#[test]
fn masks_a_key_s_lines_and_not_what_every_key_has() {
    let key =
        "-----BEGIN PRIVATE KEY-----\nbm90IGEga2V5\nYXQgYWxsLCBubw==\n-----END PRIVATE KEY-----\n";
    let account = format!(
        "{:#}",
        json!({ "type": "service_account", "token_uri": "https://oauth2.example/token", "private_key": key })
    );
    for secret in [key, &account] {
        let secrets = secrets(&[secret]);
        assert_eq!(secrets.mask(secret).trim(), MASK);
        assert_eq!(secrets.mask("> YXQgYWxsLCBubw=="), "> ***");
        let source = r#"if text.startswith('-----BEGIN PRIVATE KEY-----'): kind = {"type": "service_account",}"#;
        assert_eq!(secrets.mask(source), source);
    }
}

#[test]
fn secrets_that_overlap_leave_nothing_of_either() {
    assert_eq!(secrets(&["alpha-beta", "beta-gamma"]).mask("<alpha-beta-gamma>"), "<***>");
}
