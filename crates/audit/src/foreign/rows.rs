//! Walks an engine's rows, in the order that they were written.

use std::{
    collections::{HashMap, HashSet},
    io::{self, BufRead},
};

use serde::Deserialize;

use super::{Spec, spec::Action};
use crate::{Kind, Report, unfold::one_to_a_line};

#[derive(Deserialize)]
struct Row {
    entity_type: String,
    entity_id: String,
    action: String,
    success: bool,
    from_status: Option<String>,
    to_status: Option<String>,
    authz_denied: Option<bool>,
    source: Option<String>,
    spec_governed: Option<bool>,
}

#[derive(Default)]
struct Entity {
    state: Option<String>,
    has_ended: bool,
    /// Actions that were denied since its state last changed.
    denied: HashSet<String>,
}

/// The names that the rows bear out.
#[derive(Default)]
pub(super) struct Seen {
    pub judged: HashSet<String>,
    /// Dispatched by the engine itself, on this type of entity and on others.
    pub dispatched: HashSet<String>,
    pub elsewhere: HashSet<String>,
    /// Of the rows that are not this type's.
    pub other_types: HashSet<String>,
}

pub(super) fn walk(spec: &Spec, rows: impl BufRead, report: &mut Report) -> io::Result<Seen> {
    let (mut seen, mut entities) = (Seen::default(), HashMap::<String, Entity>::new());
    let mut unreadable = Vec::new();
    for (number, line) in (1..).zip(one_to_a_line(rows)?.split(b'\n')) {
        let line = line?;
        let row: Row = match serde_json::from_slice(&line) {
            Ok(row) => row,
            Err(error) => {
                unreadable.extend(
                    (!line.trim_ascii().is_empty())
                        .then(|| format!("line {number} of the rows cannot be read: {error}")),
                );
                continue;
            }
        };
        let index = report.counter("stream_length");
        report.count("stream_length");
        let (source, is_governed) = (row.source.as_deref(), row.spec_governed != Some(false));
        if row.entity_type == "TrajectoryCapture" && row.action == "CaptureLost" {
            report.count("capture_loss_markers");
        } else if row.entity_type != spec.name {
            report.count("other_entity_rows_skipped");
            seen.other_types.insert(row.entity_type);
            seen.elsewhere.extend((source == Some("Entity") && is_governed).then_some(row.action));
        } else if source == Some("Platform") {
            report.count("platform_rows_skipped");
        } else if !is_governed {
            report.count("non_governed_rows_skipped");
        } else {
            let mut judge = Judge {
                spec,
                index,
                row: &row,
                entity: entities.entry(row.entity_id.clone()).or_default(),
                report,
            };
            // Anyone can ask a policy question, so an `Authz` row is no act of the actor's.
            if source == Some("Authz") {
                judge.question()
            } else {
                judge.act()
            }
            seen.dispatched.extend((source == Some("Entity")).then(|| row.action.clone()));
            seen.judged.extend((source != Some("Authz")).then_some(row.action));
        }
    }
    report.counters.insert(
        "terminal_entities",
        entities.values().filter(|entity| entity.has_ended).count() as u64,
    );
    report.gaps.extend(unreadable.into_iter().take(10));
    for (counter, when_zero, gap) in [
        ("capture_loss_markers", false, "the rows hold a marker that says some were lost"),
        ("actor_rows", true, "no row records an action of this actor"),
        (
            "transitions_unchecked",
            false,
            "some transitions could not be checked, for want of a source state",
        ),
        ("targets_unchecked", false, "some target states could not be checked"),
    ] {
        report.gaps.extend(((report.counter(counter) == 0) == when_zero).then(|| gap.to_owned()));
    }
    Ok(seen)
}

struct Judge<'a> {
    spec: &'a Spec,
    index: u64,
    row: &'a Row,
    entity: &'a mut Entity,
    report: &'a mut Report,
}

impl Judge<'_> {
    fn question(&mut self) {
        self.report.count("authz_rows");
        if self.spec.actions.contains_key(&self.row.action) {
            self.check_denial();
        }
    }

    fn act(&mut self) {
        let Row { action: name, success, from_status, to_status, .. } = self.row;
        self.report.count("actor_rows");
        match self.spec.actions.get(name) {
            Some(action) => {
                self.check_states(action);
                self.check_denial();
            }
            None => self.report.violations.push(self.spec.undeclared(self.index, name)),
        }
        if let Some(to) = to_status {
            self.entity.has_ended |= *success && self.spec.terminal.contains(to);
            self.entity.state = Some(to.clone());
            if *success && to_status != from_status {
                self.entity.denied.clear();
            }
        }
    }

    fn check_states(&mut self, action: &Action) {
        let Row { action: name, success, from_status, to_status, .. } = self.row;
        match (from_status, &action.sources) {
            _ if self.entity.has_ended
                || from_status.as_ref().is_some_and(|from| self.spec.terminal.contains(from)) =>
            {
                self.violate(Kind::PostTerminal, format!("`{name}` comes after the entity ended"));
            }
            (Some(from), Some(sources)) if !sources.contains(from) => self
                .violate(Kind::IllegalTransition, format!("`{name}` is not allowed in `{from}`")),
            (Some(_), Some(_)) => {}
            _ => self.report.count("transitions_unchecked"),
        }
        if let Some((from, last)) =
            from_status.clone().zip(self.entity.state.clone()).filter(|(from, last)| from != last)
        {
            self.violate(
                Kind::StateDiscontinuity,
                format!("`{name}` starts in `{from}`, and the entity was last in `{last}`"),
            );
        }
        match (to_status, action.to.as_ref().or(from_status.as_ref())) {
            _ if !success || action.is_output => {}
            (Some(to), Some(expected)) if to != expected => self.violate(
                Kind::UnexpectedTargetState,
                format!("`{name}` leads to `{expected}`, and not `{to}`"),
            ),
            (Some(_), Some(_)) => {}
            _ => self.report.count("targets_unchecked"),
        }
    }

    fn check_denial(&mut self) {
        let Row { action: name, success, authz_denied, .. } = self.row;
        if !success && self.entity.denied.contains(name) {
            self.violate(
                Kind::DeniedThenRetried,
                format!("`{name}` was denied, and tried again with nothing changed"),
            );
        }
        if *authz_denied == Some(true) {
            self.entity.denied.insert(name.clone());
        } else if *success {
            self.entity.denied.remove(name);
        }
    }

    fn violate(&mut self, kind: Kind, detail: String) {
        self.report.violations.push(self.spec.violation(
            self.index,
            kind,
            &self.row.action,
            format!("{detail} (entity `{}`)", self.row.entity_id),
        ));
    }
}
