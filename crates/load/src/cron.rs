//! The slots of a schedule.

use croner::parser::{CronParser, FixedTimeRule};
use jiff::{Timestamp, tz::TimeZone};

/// A cron pattern in a time zone.
///
/// A fixed time fires once when the clocks go back, and straight after the gap when they go forward.
#[derive(Clone, Debug)]
pub struct Timetable {
    cron: croner::Cron,
    zone: TimeZone,
}

impl Timetable {
    pub fn new(pattern: &str, zone: TimeZone) -> Result<Self, String> {
        let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let cron = parser
            .parse(pattern)
            .map_err(|error| format!("`{pattern}` is not a cron pattern: {error}"))?;
        let timetable = Self { cron, zone };
        match timetable.next_after(Timestamp::UNIX_EPOCH) {
            Some(_) => Ok(timetable),
            None => Err(format!("`{pattern}` matches no date")),
        }
    }

    /// With both a day and a weekday, either will do. Vixie cron wants both if one begins with `*`.
    pub fn days_that_vixie_joins(pattern: &str) -> Option<(&str, &str)> {
        let fields: Vec<_> = pattern.split_whitespace().collect();
        let ([_, _, day, _, weekday] | [_, _, _, day, _, weekday, ..]) = fields[..] else {
            return None;
        };
        let is_either = [day, weekday].iter().all(|field| !matches!(*field, "*" | "?"))
            && !weekday.starts_with('+');
        (is_either && (day.starts_with('*') || weekday.starts_with('*'))).then_some((day, weekday))
    }

    pub fn zone(name: &str) -> Result<TimeZone, String> {
        TimeZone::get(name)
            .map_err(|_| format!("`{name}` is not a time zone such as `Europe/Berlin`"))
    }

    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let slot = self.cron.find_next_occurrence(&self.whole_second(time)?, false);
        slot.ok().map(|slot| slot.timestamp())
    }

    pub fn latest_until(&self, time: Timestamp) -> Option<Timestamp> {
        let slot = self.cron.find_previous_occurrence(&self.whole_second(time)?, true);
        slot.ok().map(|slot| slot.timestamp())
    }

    fn whole_second(&self, time: Timestamp) -> Option<jiff::ZonedDateTime> {
        Some(Timestamp::from_second(time.as_second()).ok()?.to_zoned_datetime(self.zone.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slots(pattern: &str, from: &str) -> Vec<String> {
        let timetable = Timetable::new(pattern, Timetable::zone("Europe/Berlin").unwrap()).unwrap();
        let first = timetable.next_after(from.parse().unwrap());
        let slots = std::iter::successors(first, |slot| timetable.next_after(*slot));
        slots.take(2).map(|slot| slot.to_string()).collect()
    }

    #[test]
    fn a_fixed_time_fires_once_on_the_days_that_the_clocks_change() {
        assert_eq!(
            slots("30 2 * * *", "2026-03-28T12:00Z"),
            ["2026-03-29T01:00:00Z", "2026-03-30T00:30:00Z"]
        );
        assert_eq!(
            slots("30 2 * * *", "2026-10-24T12:00Z"),
            ["2026-10-25T00:30:00Z", "2026-10-26T01:30:00Z"]
        );
        assert_eq!(
            slots("30 2,14 * * *", "2026-10-24T20:00Z"),
            ["2026-10-25T00:30:00Z", "2026-10-25T13:30:00Z"]
        );
    }

    #[test]
    fn a_starred_step_beside_a_weekday_is_noted_and_both_remedies_work() {
        for (pattern, is_noted) in [
            ("0 0 */2 * 1", true),
            ("0 0 0 1 * */2", true),
            ("0 0 */2 * *", false),
            ("0 0 1-31/2 * 1", false),
            ("0 0 */2 * +1", false),
            ("@daily", false),
        ] {
            assert_eq!(Timetable::days_that_vixie_joins(pattern).is_some(), is_noted, "{pattern}");
        }
        let days = |pattern| {
            slots(pattern, "2026-06-01T12:00Z")
                .iter()
                .map(|slot| slot[8..10].to_owned())
                .collect::<Vec<_>>()
        };
        assert_eq!(days("0 12 */2 * 1"), ["03", "05"]);
        assert_eq!(days("0 12 1-31/2 * 1"), ["03", "05"]);
        assert_eq!(days("0 12 */2 * +1"), ["15", "29"]);
    }

    #[test]
    fn an_hourly_pattern_keeps_its_pace_through_the_repeated_hour() {
        assert_eq!(
            slots("30 * * * *", "2026-10-25T00:00Z"),
            ["2026-10-25T00:30:00Z", "2026-10-25T01:30:00Z"]
        );
    }
}
