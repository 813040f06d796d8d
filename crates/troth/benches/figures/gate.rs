//! The firewall beside a JSON parser, and late calls beside early ones.

use std::{sync::Mutex, time::Instant};

use serde_json::{Value, json};
use troth_engine::Observer;
use troth_gate::firewall::{self, View};
use troth_machine::{Event, Record, Run};

use crate::{compare, scratch, step, time};

pub(crate) fn summary() {
    let row = |id: u32| json!({ "id": id, "name": format!("customer {id}"), "email": format!("c{id}@example.org"), "plan": format!("tier {}", id % 3), "paid": id.is_multiple_of(2), "total": f64::from(id) * 1.25 });
    let text = (0..10_000).map(row).collect::<Value>().to_string();
    let parse = || serde_json::from_str::<Value>(&text).unwrap();
    let both = || {
        let rows = parse();
        (firewall::view(&rows, None, View::Auto), rows)
    };
    compare(41, ("parse and summarise 10,000 rows", || time(both)), ("parse them", || time(parse)));
}

struct Clock(Mutex<Vec<Instant>>);

impl Observer for Clock {
    fn recorded(&self, _: &Run, record: &Record) {
        self.0
            .lock()
            .unwrap()
            .extend(matches!(record.event, Event::CallStarted { .. }).then(Instant::now));
    }
}

pub(crate) fn calls() {
    let folder = scratch();
    let steps = "      - { id: loop, while: 'true', max: 100000, on_max: continue, steps: [{ id: echo, call: core.echo }] }\n";
    let (engine, workflow) = step::prepare(folder.path(), steps);
    let clock = Clock(Mutex::default());
    step::complete(&engine, &workflow, &clock);
    let times = clock.0.into_inner().unwrap();
    let mut gaps = times.iter().zip(times.iter().skip(1)).map(|(before, after)| *after - *before);
    let mut late = gaps.clone().rev();
    compare(
        2000,
        ("one of the last 2,000 of 100,000 calls", || late.next().unwrap()),
        ("one of the first 2,000", || gaps.next().unwrap()),
    );
}
