//! Reading a client's records, none of whose fields can be relied on.

use troth_plan::Value;

pub(crate) fn text<'a>(record: &'a Value, pointer: &str) -> Option<&'a str> {
    record.pointer(pointer)?.as_str()
}

/// An absurd count is left out, so that no total can overflow.
pub(crate) fn sum(record: &Value, keys: &[&str]) -> u64 {
    keys.iter().filter_map(|key| record.get(key)?.as_u64().filter(|count| *count < 1 << 40)).sum()
}

/// A total that has gone down was not a running one after all.
pub(crate) fn since<T: PartialOrd + std::ops::Sub<Output = T>>(total: T, earlier: T) -> T {
    if total >= earlier { total - earlier } else { total }
}
