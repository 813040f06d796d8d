//! Facts about a result that is too large to show, from one pass over its rows.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use serde_json::json;
use troth_plan::{Value, suggest::count, value};

use super::{
    BUDGET, body, bytes, command_output,
    redact::{self, REDACTED, excerpt},
};

const MOST_COLUMNS: usize = 20;
const MOST_DISTINCT: usize = 10;

pub(super) fn summarise(result: &Value) -> Value {
    let mut facts = Vec::new();
    let bulk = body(result);
    match bulk {
        Value::Array(rows) => facts.extend(table_facts(rows)),
        Value::String(text) => {
            facts.push(format!(
                "text of {} in {}",
                count(text.len(), "byte"),
                count(text.lines().count(), "line")
            ));
            facts.push(format!("it begins: {}", excerpt(text, 500)));
        }
        Value::Object(_) => {}
        other => facts.push(redact::redact_value(other).to_string()),
    }
    let beside = command_output(result)
        .into_iter()
        .flatten()
        .filter(|(name, _)| ["exit_code", "stderr"].contains(&name.as_str()));
    let record = command_output(result).and_then(|output| output.get("json")).unwrap_or(result);
    let fields =
        record.as_object().filter(|_| command_output(record).is_none()).into_iter().flatten();
    for (name, field) in beside.chain(fields).take(MOST_COLUMNS) {
        let shown = match field {
            _ if redact::is_sensitive(name) => REDACTED.to_owned(),
            _ if std::ptr::eq(field, bulk) => "described above".to_owned(),
            Value::String(text) => excerpt(text, 120),
            Value::Array(_) | Value::Object(_) => super::headline(field),
            other => redact::redact_value(other).to_string(),
        };
        facts.push(format!("{}: {shown}", excerpt(name, 40)));
    }
    let mut spent = 20;
    let fitting = facts.into_iter().map(Value::from).filter(|fact| {
        let fits = spent + bytes(fact) < BUDGET;
        spent += if fits { bytes(fact) + 1 } else { 0 };
        fits
    });
    json!({ "summary": fitting.collect::<Vec<_>>() })
}

#[derive(Default)]
struct Column<'a> {
    present: usize,
    numbers: usize,
    least: f64,
    most: f64,
    sum: f64,
    has_card: bool,
    /// Stops growing once it shows that there are too many values to list.
    counts: Vec<(&'a Value, usize)>,
}

fn table_facts(rows: &[Value]) -> Vec<String> {
    let mut columns: IndexMap<&str, Column<'_>, FxBuildHasher> = IndexMap::default();
    for row in rows {
        let Value::Object(record) = row else {
            columns.entry("value").or_default().add(row);
            continue;
        };
        for (position, (name, cell)) in record.iter().enumerate() {
            // Rows nearly always list their fields in one order, which saves hashing.
            if let Some((_, column)) =
                columns.get_index_mut(position).filter(|(known, _)| *known == name)
            {
                column.add(cell);
            } else if columns.len() < MOST_COLUMNS || columns.contains_key(name.as_str()) {
                columns.entry(name).or_default().add(cell);
            }
        }
    }
    let facts = columns.iter().map(|(name, column)| {
        let fact = if redact::is_sensitive(name) || column.has_card {
            REDACTED.to_owned()
        } else {
            column.describe()
        };
        format!("{}: {fact}", excerpt(name, 40))
    });
    [count(rows.len(), "row")].into_iter().chain(facts).collect()
}

impl<'a> Column<'a> {
    fn add(&mut self, cell: &'a Value) {
        self.present += 1;
        match cell {
            Value::Number(written) => {
                let number = written.as_f64().unwrap_or_default();
                (self.least, self.most) = if self.numbers == 0 {
                    (number, number)
                } else {
                    (self.least.min(number), self.most.max(number))
                };
                self.numbers += 1;
                self.sum += number;
                self.has_card |= redact::is_card_number(written);
            }
            Value::Bool(_) | Value::String(_) if self.counts.len() <= MOST_DISTINCT => {
                match self.counts.iter_mut().find(|(seen, _)| *seen == cell) {
                    Some((_, count)) => *count += 1,
                    None => self.counts.push((cell, 1)),
                }
            }
            _ => {}
        }
    }

    fn describe(&self) -> String {
        if self.numbers > 0 {
            let mean = (self.sum / self.numbers as f64 * 1e6).round() / 1e6;
            let [least, most, mean] = [self.least, self.most, mean]
                .map(|number| value::text(&number.into()).into_owned());
            return format!("min {least}, max {most}, mean {mean}");
        }
        if !(1..=MOST_DISTINCT).contains(&self.counts.len()) {
            return format!("in {}", count(self.present, "row"));
        }
        let counts = self
            .counts
            .iter()
            .map(|(cell, count)| format!("{} ×{count}", excerpt(&value::text(cell), 40)));
        counts.collect::<Vec<_>>().join(", ")
    }
}
