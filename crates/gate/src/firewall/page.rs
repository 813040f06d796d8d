//! Pages of a result, for the holder of its handle.

use serde::Deserialize;
use serde_json::json;
use troth_plan::{Map, Value, suggest, value};

use super::{BUDGET, body, bytes, permitted, redact_text, redact_value};

const DEFAULT_ROWS: usize = 50;
const MOST_ROWS: usize = 500;
/// A longer line is paged as several rows, so that none of it is out of reach.
const LONGEST_LINE: usize = 500;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Query {
    pub offset: usize,
    pub limit: Option<usize>,
    pub fields: Vec<String>,
    /// Fields, and the values that they must equal.
    pub filter: Map,
}

/// `fields` are the only ones that the capability permits.
pub fn expand(result: &Value, fields: Option<&[String]>, query: &Query) -> Result<Value, String> {
    if query.limit.is_some_and(|limit| !(1..=MOST_ROWS).contains(&limit)) {
        return Err(format!("the limit must be from 1 to {MOST_ROWS}"));
    }
    let mut asked = query.fields.iter().chain(query.filter.keys());
    if let Some((fields, name)) =
        fields.and_then(|fields| Some((fields, asked.find(|name| !fields.contains(name))?)))
    {
        return Err(format!(
            "the field `{name}` is not permitted; these are: {}",
            suggest::list(fields)
        ));
    }
    if let Some(name) = query.filter.keys().find(|name| super::redact::is_sensitive(name)) {
        return Err(format!("the field `{name}` is redacted, and cannot be filtered on"));
    }
    Ok(page(&permitted(result, fields), query))
}

pub(super) fn page(result: &Value, query: &Query) -> Value {
    let lines: Vec<Value>;
    let rows = match body(result) {
        Value::Array(rows) => rows.as_slice(),
        Value::String(text) => {
            lines = split(&redact_text(text));
            &lines
        }
        other => std::slice::from_ref(other),
    };
    // A filter sees what a page would show, or it could guess what redaction hides.
    let is_wanted = |row: &&Value| {
        query.filter.iter().all(|(name, wanted)| {
            row.get(name).map(redact_value).is_some_and(|cell| {
                value::equal(&cell, wanted) || wanted.as_str() == Some(&value::text(&cell))
            })
        })
    };
    let wanted: Vec<_> = rows.iter().filter(is_wanted).collect();
    let mut room = BUDGET - 120;
    let mut shown = Vec::new();
    for row in wanted.iter().skip(query.offset).take(query.limit.unwrap_or(DEFAULT_ROWS)) {
        let mut row = redact_value(row);
        if let Some(record) = row.as_object_mut().filter(|_| !query.fields.is_empty()) {
            record.retain(|name, _| query.fields.contains(name));
        }
        if bytes(&row) >= room && shown.is_empty() {
            row = shrink(row, room);
        }
        let Some(left) = room.checked_sub(bytes(&row) + 1) else { break };
        room = left;
        shown.push(row);
    }
    let next = Some(query.offset + shown.len()).filter(|next| *next < wanted.len());
    json!({ "rows": shown, "total": wanted.len(), "offset": query.offset, "next_offset": next })
}

fn split(text: &str) -> Vec<Value> {
    let mut rows = Vec::new();
    for mut line in text.lines() {
        while line.len() > LONGEST_LINE {
            let (piece, rest) = line.split_at(line.floor_char_boundary(LONGEST_LINE));
            rows.push(piece.into());
            line = rest;
        }
        rows.push(line.into());
    }
    rows
}

/// Cuts the cells of a row that would not fit a page by itself.
fn shrink(row: Value, room: usize) -> Value {
    let cut = |cell: &Value, characters| match value::size(cell) > characters {
        true => value::clip(&value::text(cell), characters).into(),
        false => cell.clone(),
    };
    let shorter = [3000, 1000, 200, 40].into_iter().filter_map(|characters| {
        Some(
            row.as_object()?
                .iter()
                .map(|(name, cell)| (name.clone(), cut(cell, characters)))
                .collect::<Value>(),
        )
    });
    shorter.chain([cut(&row, room / 8)]).find(|row| bytes(row) < room).unwrap_or_default()
}
