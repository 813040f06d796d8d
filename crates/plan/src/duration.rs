//! Durations as workflow files spell them: `30s`, `10m`, `1h30m`.

use std::time::Duration;

use crate::limits::LONGEST_DURATION;

const UNITS: [(&str, u64); 5] =
    [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1_000), ("ms", 1)];

pub fn parse(text: &str) -> Result<Duration, String> {
    let invalid = || format!("`{text}` is not a duration such as `500ms`, `30s`, `10m` or `1h30m`");
    let mut rest = text.trim();
    let mut millis = 0.0;
    loop {
        let (amount, tail) = rest.split_at(rest.find(char::is_alphabetic).ok_or_else(invalid)?);
        let (unit, tail) =
            tail.split_at(tail.find(|c: char| !c.is_alphabetic()).unwrap_or(tail.len()));
        let amount = amount.trim().parse::<f64>().ok().filter(|n| *n >= 0.0).ok_or_else(invalid)?;
        let (_, scale) = UNITS.iter().find(|(name, _)| *name == unit).ok_or_else(invalid)?;
        millis += amount * *scale as f64;
        rest = tail;
        if rest.is_empty() {
            break;
        }
    }
    let duration = Duration::from_millis(millis.round() as u64);
    if duration > LONGEST_DURATION {
        return Err(format!("`{text}` is past the limit of {}", show(LONGEST_DURATION)));
    }
    Ok(duration)
}

/// The two largest units, which is as exact as a reader needs.
pub fn show(duration: Duration) -> String {
    let millis = duration.as_millis() as u64;
    if (1_000..60_000).contains(&millis) {
        return format!("{}s", (millis / 100) as f64 / 10.0);
    }
    let mut rest = millis;
    let mut text = String::new();
    for (unit, scale) in UNITS.iter().skip_while(|(_, scale)| *scale > millis.max(1)).take(2) {
        if rest >= *scale || text.is_empty() {
            text += &format!("{}{unit}", rest / scale);
        }
        rest %= scale;
    }
    text
}

pub fn parse_time(text: &str) -> Result<jiff::Timestamp, String> {
    text.trim().parse().map_err(|_| {
        format!(
            "expected a time with its zone, such as `2026-03-01T07:00:00Z`, found `{}`",
            crate::value::clip(text, 80)
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_and_writes_units() {
        for text in ["250ms", "30s", "1.5s", "10m", "1h30m", "2d"] {
            assert_eq!(show(parse(text).unwrap()), text);
        }
    }

    #[test]
    fn refuses_what_is_not_a_duration() {
        for text in ["", "30", "s", "-1s", "1 fortnight", "1m30", "99999999999999999999d"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
