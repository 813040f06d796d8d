//! Reading a client's records, none of whose fields can be relied on.

use troth_plan::Value;

pub(crate) fn text<'a>(record: &'a Value, pointer: &str) -> Option<&'a str> {
    record.pointer(pointer)?.as_str()
}

/// A field that holds seconds since 1970.
pub(crate) fn time(record: &Value, pointer: &str) -> Option<jiff::Timestamp> {
    jiff::Timestamp::from_second(record.pointer(pointer)?.as_i64()?).ok()
}

pub(crate) fn owned(record: &Value, pointer: &str) -> Option<String> {
    text(record, pointer).map(str::to_owned)
}

/// A variable that is set to something.
pub(crate) fn setting(program: &troth_sys::process::Program, name: &str) -> Option<String> {
    program.variable(name)?.into_string().ok().filter(|value| !value.is_empty())
}

/// An absurd count is left out, so that no total can overflow.
pub(crate) fn sum(record: &Value, keys: &[&str]) -> u64 {
    keys.iter().filter_map(|key| record.get(key)?.as_u64().filter(|count| *count < 1 << 40)).sum()
}

/// A total that has gone down was not a running one after all.
pub(crate) fn since<T: PartialOrd + std::ops::Sub<Output = T>>(total: T, earlier: T) -> T {
    if total >= earlier { total - earlier } else { total }
}
