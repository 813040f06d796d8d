//! The report that the console asks for again and again.

use jiff::Timestamp;
use troth_service::morning::{self, Entry, Group};

use crate::{serving::serve, support::*};

#[test]
fn a_shortened_report_lists_the_newest_runs_and_counts_all() {
    let project = Project::with_activity("steps: [{ id: s, ask: Go?, options: [go] }]");
    let waiting = project.run(Waiting);
    // More than are read at a time.
    let ended =
        Vec::from_iter((0..130).map(|_| project.answer(Completed, &project.run(Waiting), "go")));
    let ids =
        |entries: &[Entry]| Vec::from_iter(entries.iter().map(|each| each.summary.run.to_string()));

    let short = serve(&project).service.morning(Timestamp::MIN, 2).unwrap();
    assert_eq!(ids(&short.finished), [id(&ended[128]), id(&ended[129])]);
    assert_eq!(ids(&short.in_progress), [id(&waiting)]);
    assert_eq!((short.count(Group::Finished), short.cost[0].runs), (130, 131));

    let whole = morning::since(&project.ledger(), Timestamp::MIN).unwrap();
    assert_eq!(ids(&whole.finished), Vec::from_iter(ended.iter().map(id)));
}

#[test]
fn a_date_with_no_zone_is_this_machine_s() {
    let midnight = jiff::tz::TimeZone::system()
        .to_timestamp(jiff::civil::datetime(2026, 3, 1, 0, 0, 0, 0))
        .unwrap();
    assert_eq!(morning::moment("2026-03-01"), Ok(midnight));
    assert_eq!(morning::moment("2026-03-01 00:00"), Ok(midnight));
    assert_eq!(
        morning::moment("2026-03-01T00:00+02:00").unwrap().to_string(),
        "2026-02-28T22:00:00Z"
    );
    assert_has(morning::moment("yesterday").unwrap_err(), "such as `2026-03-01 07:00`");
}
