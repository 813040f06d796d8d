use serde_json::json;

use super::*;

const TEXT: &str = r#"# head
a: 1   # one
b: { x: 1, y: [p, "q"] }
empty:

# steps
steps:
  - id: s
    agent: |
      Two
      lines

    returns: [r]
  - { id: t, n: null }
  - plain
flush:
- q
- k: v
last:
  deep: { er: 0x10 }
# tail
"#;

fn pointers(value: &Value, at: String) -> Vec<String> {
    let members: Vec<(String, &Value)> = match value {
        Value::Array(items) => {
            items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect()
        }
        Value::Object(map) => map.iter().map(|(key, item)| (key.clone(), item)).collect(),
        _ => Vec::new(),
    };
    let below: Vec<_> =
        members.into_iter().flat_map(|(key, item)| pointers(item, format!("{at}/{key}"))).collect();
    [vec![at], below].concat()
}

/// Every way to replace, add or remove one thing.
fn single_edits(old: &Value) -> Vec<Value> {
    let mut edits = Vec::new();
    for pointer in pointers(old, String::new()) {
        let mut edit = |change: &dyn Fn(&mut Value)| {
            let mut new = old.clone();
            change(new.pointer_mut(&pointer).unwrap());
            edits.push(new);
        };
        let length = old.pointer(&pointer).map_or(0, |part| {
            part.as_array().map_or(part.as_object().map_or(0, |map| map.len()), Vec::len)
        });
        for item in [
            json!("true"),
            json!("a: b, #c"),
            json!("x\ny\n"),
            json!([]),
            json!({ "k": [{ "id": 1, "m": {} }] }),
        ] {
            edit(&|part| {
                if pointer.is_empty() {
                } else {
                    *part = item.clone()
                }
            });
            for at in 0..=length {
                edit(&|part| match part {
                    Value::Array(items) => items.insert(at, item.clone()),
                    Value::Object(map) => _ = map.shift_insert(at, "new key".into(), item.clone()),
                    _ => {}
                });
            }
        }
        for at in 0..length {
            edit(&|part| match part {
                Value::Array(items) => _ = items.remove(at),
                Value::Object(map) => _ = map.shift_remove(&map.keys().nth(at).unwrap().clone()),
                _ => {}
            });
        }
    }
    edits
}

#[test]
fn every_single_edit_can_be_made_and_keeps_the_comments_elsewhere() {
    for text in [TEXT.to_owned(), TEXT.replace('\n', "\r\n")] {
        for wanted in single_edits(&parse(&text).unwrap().to_value()) {
            let edited = reshape(&text, &wanted).unwrap_or_else(|| panic!("{wanted}"));
            assert_eq!(parse(&edited).unwrap().to_value(), wanted);
            assert!(
                ["# head", "# steps", "# tail"].iter().all(|comment| edited.contains(comment)),
                "{edited}"
            );
            assert_eq!(
                edited.matches("\r\n").count(),
                if text == TEXT { 0 } else { edited.matches('\n').count() }
            );
        }
    }
}

#[test]
fn an_edit_touches_only_its_own_bytes() {
    let mut wanted = parse(TEXT).unwrap().to_value();
    wanted["a"] = json!("0 3 * * *");
    wanted["b"]["y"] = json!(["q", "z"]);
    wanted["steps"][0]["cwd"] = json!("sub");
    let expected = TEXT
        .replace("a: 1 ", "a: 0 3 * * * ")
        .replace("[p, \"q\"]", "[\"q\", z]")
        .replace("[r]\n", "[r]\n    cwd: sub\n");
    assert_eq!(reshape(TEXT, &wanted), Some(expected));
}

#[test]
fn a_renamed_key_keeps_its_place_and_an_alias_keeps_its_value() {
    let text = "old: # why\n  k: 1\nbase: &b [1]\ncopy: *b\n";
    let wanted = json!({ "base": [1, 2], "copy": [1], "new": { "k": 1 } });
    assert_eq!(reshape(text, &wanted).unwrap(), "new: # why\n  k: 1\nbase: &b [1, 2]\ncopy: [1]\n");
}
