//! Amounts and paths, as the command line and the console both show them.

use std::{path::Path, time::Duration};

pub fn millis(millis: u64) -> String {
    troth_plan::duration::show(Duration::from_millis(millis))
}

pub fn dollars(amount: f64) -> String {
    if amount > 0.0 && amount < 1.0 { format!("${amount:.4}") } else { format!("${amount:.2}") }
}

pub fn cost(usd: f64, is_known: bool) -> String {
    match is_known {
        true => dollars(usd),
        false if usd > 0.0 => format!("over {}", dollars(usd)),
        false => "cost unknown".to_owned(),
    }
}

/// From the current folder where it lies below it, and otherwise in full.
pub fn path(path: &Path) -> String {
    let current = std::env::current_dir().unwrap_or_default();
    let path = troth_load::snapshot::beside("", &path.to_string_lossy());
    Path::new(&path)
        .strip_prefix(current)
        .map_or_else(|_| path.clone(), |below| below.display().to_string())
}
