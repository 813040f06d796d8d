use serde_json::json;

use super::*;
use crate::{FileId, value::into_map};

fn locate(range: std::ops::Range<usize>) -> Span {
    Span::new(FileId(0), range)
}

fn evaluate(template: &str) -> Result<Value, String> {
    let scope = into_map(
        json!({ "n": 3, "s": " a,b ", "xs": [1, 2], "o": { "k": "${{ n }}", "no": null } }),
    );
    let expr = parse_template(template, &locate).map_err(|error| error.message)?;
    expr.eval(&scope).map(|value| value.into_owned()).map_err(|error| error.message)
}

#[test]
fn gives_values() {
    for (source, expected) in [
        ("1 + 2 * n - -1", json!(8)),
        ("7 / 2 == 3 && 7.0 / 2 == 3.5 && 7 % 4 == 3.0", json!(true)),
        ("n > 2 ? 'big' : missing", json!("big")),
        ("has(missing) && missing", json!(false)),
        ("[has(o.k), has(o.no), has(o.x.y), has(xs[2])]", json!([true, false, false, false])),
        ("s.trim().split(',') + ['c']", json!(["a", "b", "c"])),
        ("xs.join('-') + string(size(s))", json!("1-25")),
        ("2 in xs && 'k' in o && !xs.contains(5)", json!(true)),
        (r"'v12'.matches('^v\d+$')", json!(true)),
        (r#"json('{"a": [4]}').a[0] + int(' 12\n') + int(2.9)"#, json!(18)),
        ("n == '3'", json!(false)),
    ] {
        assert_eq!(evaluate(&format!("${{{{ {source} }}}}")), Ok(expected), "{source}");
    }
}

#[test]
fn errors_say_what_is_wrong() {
    for (source, expected) in [
        ("n = 3", "write `==`"),
        ("n > 1 and n < 5", "write `&&`"),
        ("s.startswith('a')", "did you mean `startsWith`?"),
        ("truthy(n)", "no function `truthy`"),
        ("s.split()", "takes 1 argument"),
        ("n + s", "cannot take an integer and a string"),
        ("n && true", "must be a boolean"),
        ("xs[2]", "no item 2"),
        ("n / 0", "division by zero"),
        ("9007199254740991 + 1", "past the limit"),
        ("s.matches('(')", "not a regular expression"),
        ("'open", "no closing"),
    ] {
        let error = evaluate(&format!("${{{{ {source} }}}}")).unwrap_err();
        assert!(error.contains(expected), "{source}: {error}");
    }
}

#[test]
fn strings_interpolate_once() {
    assert_eq!(evaluate("${{ xs }} and ${{ o.k }}"), Ok(json!("[1,2] and ${{ n }}")));
    assert_eq!(evaluate("${{ '}}' }}${{ '${{' }} it's"), Ok(json!("}}${{ it's")));
    assert_eq!(evaluate("a ${{ secrets.K }}"), Ok(json!(["a ", { "secret": "K" }, ""])));
}

#[test]
fn depth_is_limited() {
    for source in
        ["(".repeat(100_000), "!".repeat(100_000), "1+".repeat(100_000), "a.".repeat(100_000)]
    {
        assert!(parse(&source, &locate).unwrap_err().message.contains("limit"));
    }
    assert!(parse(&format!("{}1{}", "(".repeat(64), ")".repeat(64)), &locate).is_ok());
}

#[test]
fn dates_are_whole_seconds() {
    let value = |text: &str| {
        let parsed =
            super::parse(text, &|_| crate::Span::default()).map_err(|error| error.message)?;
        parsed
            .eval(&crate::Map::new())
            .map(|value| value.to_string())
            .map_err(|error| error.message)
    };
    for (text, expected) in [
        (
            "timestamp('2026-03-15T01:00:01+01:00') - timestamp('2026-03-01') > duration('14d')",
            "true",
        ),
        (
            "timestamp('2026-03-15T00:00:00.9Z') - timestamp('2026-03-01') > duration('14d')",
            "false",
        ),
        ("datetime(timestamp('2024-02-28') + duration('1d12h'))", r#""2024-02-29T12:00:00Z""#),
        (r#"json('[{"a": 1}, {}, {"a": 2}]').pluck('a')"#, "[1,2]"),
        ("slug('  Fix: `$(it)` #2!')", r#""fix-it-2""#),
    ] {
        assert_eq!(value(text).as_deref(), Ok(expected), "{text}");
    }
    for text in ["timestamp('2026-03-01T07:00')", "duration('soon')", "datetime(9007199254740991)"]
    {
        assert!(value(text).is_err(), "{text}");
    }
}
