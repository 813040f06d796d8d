//! Bounds for a reviewer to read.

use std::{collections::BTreeSet, time::Duration};

use troth_plan::{duration, suggest};

use super::Bounds;

pub(super) fn time(seconds: f64) -> String {
    duration::show(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

fn list(names: &BTreeSet<String>) -> String {
    if names.is_empty() {
        "none".to_owned()
    } else {
        Vec::from_iter(names.iter().map(String::as_str)).join(", ")
    }
}

impl Bounds {
    /// Each line with its label, which is empty where it goes on from the last.
    pub fn in_words(&self) -> Vec<(&'static str, String)> {
        let mut lines = vec![
            ("costs", self.or_why("cost_usd", self.cost_usd.map(|cost| format!("${cost:.2}")))),
            (
                "takes",
                self.or_why(
                    "duration_s",
                    self.duration_s
                        .map(|most| format!("{}, besides waiting for people", time(most))),
                ),
            ),
        ];
        for (index, (name, most)) in self.calls.iter().enumerate() {
            let approval = match self.needs_approval.contains(name) {
                true if self.always_needs_approval.contains(name) => " (each needs approval)",
                true => " (some need approval)",
                false => "",
            };
            let count = self.or_why(
                &format!("calls.{name}"),
                most.map(|most| suggest::count(most as usize, "time")),
            );
            lines.push((
                if index == 0 { "calls" } else { "" },
                format!("{name}{approval}: {count}"),
            ));
        }
        lines.extend(
            self.always_denied
                .iter()
                .map(|name| ("never", format!("{name}, which the policy denies"))),
        );
        lines.push(("hosts", self.or_why("hosts", self.hosts.as_ref().map(list))));
        lines.push(("writes", self.or_why("writes", self.writes.as_ref().map(list))));
        lines.extend((!self.reads.is_empty()).then(|| ("sees", list(&self.reads))));
        lines.push(("secrets", list(&self.secrets)));
        let outside = || {
            (
                "besides",
                format!("whatever the commands of {} reach and write", list(&self.commands)),
            )
        };
        lines.extend((!self.commands.is_empty()).then(outside));
        lines
    }

    fn or_why(&self, bound: &str, text: Option<String>) -> String {
        let blamed = self.unbounded.iter().find(|each| each.bound == bound).map(|each| match &each
            .key
        {
            Some(key) if key == "steps" => {
                format!("no bound, because of `{}`; as a step, it could have a sandbox", each.step)
            }
            Some(key) => format!("no bound, because of `{}`; `{key}` would give it one", each.step),
            None => format!("no bound, because of `{}`, and no limit binds a `finally`", each.step),
        });
        text.or(blamed).unwrap_or_default()
    }
}
