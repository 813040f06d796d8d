//! Carries a change over to a document that has been edited since the change was drawn up.

use troth_plan::{Map, Value, value::below};

/// `now` with the change from `base` to `wanted`, or the pointer of a part that both changed.
pub(crate) fn merge(base: &Value, now: &Value, wanted: &Value) -> Result<Value, String> {
    part(Some(base), Some(now), Some(wanted), "").map(Option::unwrap_or_default)
}

fn part(
    base: Option<&Value>,
    now: Option<&Value>,
    wanted: Option<&Value>,
    at: &str,
) -> Result<Option<Value>, String> {
    match (base, now, wanted) {
        _ if base == wanted => Ok(now.cloned()),
        _ if base == now => Ok(wanted.cloned()),
        (Some(Value::Object(base)), Some(Value::Object(now)), Some(Value::Object(wanted))) => {
            Ok(Some(fields(base, now, wanted, now, at)?.into()))
        }
        (Some(Value::Array(base)), Some(Value::Array(now)), Some(Value::Array(wanted))) => {
            let [Some(base), Some(now), Some(wanted)] =
                [base, now, wanted].map(|items| by_name(items))
            else {
                return Err(at.to_owned());
            };
            // Order means something in a list, so only one side may have changed it.
            let keeps_order = |side: &Map| side.keys().eq(base.keys());
            let order = match (keeps_order(&wanted), keeps_order(&now)) {
                (true, _) => &now,
                (_, true) => &wanted,
                _ => return Err(at.to_owned()),
            };
            Ok(Some(fields(&base, &now, &wanted, order, at)?.into_values().collect()))
        }
        _ => Err(at.to_owned()),
    }
}

fn fields(base: &Map, now: &Map, wanted: &Map, order: &Map, at: &str) -> Result<Map, String> {
    let mut merged = Map::new();
    for key in [order, now, wanted, base].into_iter().flat_map(Map::keys) {
        if !merged.contains_key(key) {
            merged.extend(
                part(base.get(key), now.get(key), wanted.get(key), &below(at, key))?
                    .map(|value| (key.clone(), value)),
            );
        }
    }
    Ok(merged)
}

/// Steps and options by their ids, and routes by their targets.
fn by_name(items: &[Value]) -> Option<Map> {
    let named = |item: &Value| {
        Some((item.get("id").or(item.get("to"))?.as_str()?.to_owned(), item.clone()))
    };
    items.iter().map(named).collect::<Option<Map>>().filter(|named| named.len() == items.len())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_change_follows_its_step_when_another_is_put_before_it() {
        let base = json!({ "steps": [{ "id": "a" }, { "id": "b" }] });
        let wanted = json!({ "steps": [{ "id": "a" }, { "id": "b", "timeout": "1s" }] });
        let now = json!({ "steps": [{ "id": "new" }, { "id": "a" }, { "id": "b" }] });
        assert_eq!(
            merge(&base, &now, &wanted),
            Ok(
                json!({ "steps": [{ "id": "new" }, { "id": "a" }, { "id": "b", "timeout": "1s" }] })
            )
        );
        assert_eq!(
            merge(&base, &json!({ "steps": [{ "id": "a" }] }), &wanted),
            Err("/steps/b".to_owned())
        );
    }

    #[test]
    fn two_changes_to_one_order_conflict() {
        let list = |ids: &str| ids.chars().map(|id| json!({ "id": id })).collect::<Value>();
        assert_eq!(merge(&list("ab"), &list("abc"), &list("adb")), Err(String::new()));
    }
}
