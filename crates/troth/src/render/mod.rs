//! Text for people. Nothing here prints.

pub(crate) mod action;
pub(crate) mod audit;
pub(crate) mod decision;
pub(crate) mod events;
pub(crate) mod findings;
pub(crate) mod graph;
pub(crate) mod run;
pub(crate) mod sarif;

use std::{path::Path, time::Duration};

use comfy_table::{Table, presets::NOTHING};
use jiff::{Timestamp, tz::TimeZone};

pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

pub(crate) fn time(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

pub(crate) fn millis(millis: u64) -> String {
    troth_plan::duration::show(Duration::from_millis(millis))
}

pub(crate) fn dollars(amount: f64) -> String {
    if amount > 0.0 && amount < 1.0 { format!("${amount:.4}") } else { format!("${amount:.2}") }
}

/// From the current folder where it lies below it, and otherwise in full.
pub(crate) fn path(path: &Path) -> String {
    let current = std::env::current_dir().unwrap_or_default();
    let path = troth_load::snapshot::beside("", &path.to_string_lossy());
    Path::new(&path)
        .strip_prefix(current)
        .map_or_else(|_| path.clone(), |below| below.display().to_string())
}

pub(crate) fn indent(text: &str, by: usize) -> String {
    text.lines().map(|line| format!("{:by$}{line}\n", "")).collect()
}
