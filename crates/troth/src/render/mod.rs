//! Text for people. Nothing here prints.

pub(crate) mod action;
pub(crate) mod audit;
pub(crate) mod decision;
pub(crate) mod events;
pub(crate) mod findings;
pub(crate) mod proofs;
pub(crate) mod run;
pub(crate) mod sarif;
pub(crate) mod work;

use comfy_table::{Table, presets::NOTHING};
use jiff::{Timestamp, tz::TimeZone};
pub(crate) use troth_analysis::words::{cost, dollars, millis, path};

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
    time_in(time, TimeZone::system())
}

pub(crate) fn time_in(time: Timestamp, zone: TimeZone) -> String {
    time.to_zoned_datetime(zone).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

pub(crate) fn indent(text: &str, by: usize) -> String {
    text.lines().map(|line| format!("{:by$}{line}\n", "")).collect()
}
