//! What a retry says that it inherited is what the record of the earlier run shows.

use std::collections::{HashMap, HashSet};

use troth_machine::{Bodies, Event, Inheritance, Record, Recovery, Site, Status};
use troth_plan::{Map, RunId, Value};

use super::{RunEvidence, Walk, writes::holds_all_of};
use crate::Kind;

impl RunEvidence<'_> {
    fn inheritance(&self) -> Option<&Inheritance> {
        self.outline.start()?.retry.as_ref()
    }
}

/// What a run's events show, up to the point that a retry takes over from.
#[derive(Default)]
struct Earlier {
    /// A variable has several where branches or elements that were still open had written it.
    values: HashMap<String, Vec<Value>>,
    activity: Option<String>,
    /// The steps of that activity which are over.
    done: HashSet<String>,
}

impl<'a> Walk<'a> {
    pub(super) fn inheritance(&self) -> Option<&'a Inheritance> {
        self.run.inheritance()
    }

    pub(super) fn check_inheritance(&mut self) {
        let Some(retry) = self.inheritance() else {
            return self.violate(
                Kind::StateDiscontinuity,
                "",
                "the run goes on from no other".to_owned(),
            );
        };
        let steps = self.activity(&retry.activity).map_or(&[][..], |activity| &activity.steps);
        let done =
            steps.get(..retry.places.first().map_or(0, |place| place.position)).unwrap_or(steps);
        self.continue_at(retry, done);

        let find = |id: &RunId| self.all_runs.iter().find(|run| run.id == *id);
        let (id, length) = &retry.source;
        let Some((retried, source)) = find(&retry.of).zip(find(id)) else {
            return self.report.gaps.push(format!(
                "the record of run {}, which this one retries, is missing",
                retry.of
            ));
        };
        let has_stopped = |(_, event): (_, &Event)| {
            matches!(event, Event::RunFinished { status: Status::Failed | Status::Cancelled, .. })
        };
        let earlier = Earlier::of(source, *length as usize);
        let mut faults = Vec::new();
        if !retried.outline.events().any(has_stopped)
            && retried.damage.is_none()
            && retried.newer.is_none()
        {
            faults.push(format!("run {} neither failed nor was cancelled", retry.of));
        }
        let first = self.definition.plan.start.as_ref().map(|start| start.name.as_str());
        if earlier.activity.as_deref().or(first) != Some(&retry.activity) {
            faults.push(format!("run {id} was not in `{}` at that point", retry.activity));
        }
        let undone = done.iter().filter(|step| !earlier.done.contains(step.id.as_str()));
        faults.extend(undone.map(|step| format!("run {id} did not finish the step `{}`", step.id)));
        let declared = self.definition.plan.variables();
        for (name, value) in self.variables.iter().filter(|(name, _)| !retry.set.contains(name)) {
            let default = declared.get(name.as_str()).and_then(|each| each.default.as_ref());
            if !earlier
                .values
                .get(name.as_str())
                .into_iter()
                .flatten()
                .chain(default)
                .any(|was| holds_all_of(value, was))
            {
                faults.push(format!(
                    "run {id} did not leave `{name}` with the value that this one began with"
                ));
            }
        }
        faults
            .into_iter()
            .for_each(|fault| self.violate(Kind::StateDiscontinuity, &retry.activity, fault));
        self.take_in_branches(retry);
    }

    /// What a `parallel` had written by then is merged when it ends, with no event.
    fn take_in_branches(&mut self, retry: &Inheritance) {
        let mut is_private = Vec::new();
        for place in &retry.places {
            let parent = place.parent.and_then(|(parent, _)| is_private.get(parent).copied());
            is_private
                .push(parent == Some(true) || (place.element.is_some() && place.overlay.is_some()));
            let is_parallel = |bodies: &&Bodies| bodies.elements.is_empty();
            let finished =
                place.bodies.iter().filter(is_parallel).flat_map(|bodies| bodies.results.values());
            let writes = finished.chain(&place.overlay).flatten();
            if is_private.last() == Some(&false) {
                self.variables.extend(writes.map(|(name, value)| (name.clone(), value.clone())));
            }
        }
    }
}

impl Earlier {
    fn of(run: &RunEvidence<'_>, length: usize) -> Self {
        let mut earlier = Self::default();
        let steps_of = |activity: &str| {
            run.definition
                .as_ref()
                .and_then(|definition| definition.plan.activities.get(activity))
                .map_or(&[][..], |each| &each.steps)
        };
        let is_outermost =
            |site: &Site| steps_of(&site.activity).iter().any(|step| step.id == site.step);
        if let Some(retry) = run.inheritance() {
            let done = steps_of(&retry.activity)
                .iter()
                .take(retry.places.first().map_or(0, |place| place.position));
            (earlier.activity, earlier.done) =
                (Some(retry.activity.clone()), done.map(|step| step.id.clone()).collect());
            let branches = retry.places.iter().flat_map(|place| {
                place
                    .overlay
                    .iter()
                    .chain(place.bodies.iter().flat_map(|bodies| bodies.results.values()))
            });
            branches.for_each(|writes| earlier.add(writes, false));
        }
        for Record { event, .. } in run.records.read().take(length) {
            match event {
                Event::RunStarted(start) => earlier.add(&start.variables, false),
                Event::ActivityEntered { activity, .. } => {
                    (earlier.activity, earlier.done) = (Some(activity), HashSet::new())
                }
                Event::StepFinished { site, mut writes, appends, .. } => {
                    for name in &appends {
                        let whole = earlier
                            .values
                            .get_mut(name)
                            .and_then(|values| values.last_mut()?.as_array_mut());
                        if let Some((whole, Value::Array(items))) =
                            whole.zip(writes.shift_remove(name))
                        {
                            whole.extend(items);
                        }
                    }
                    earlier.add(&writes, is_outermost(&site));
                    earlier.done.insert(site.step);
                }
                Event::StepFailed { site, then: Recovery::Handled { writes, .. }, .. } => {
                    earlier.add(&writes, false);
                    earlier.done.insert(site.step);
                }
                Event::StepSkipped { site } => _ = earlier.done.insert(site.step),
                _ => {}
            }
        }
        earlier
    }

    fn add(&mut self, writes: &Map, replaces: bool) {
        for (name, value) in writes {
            let values = self.values.entry(name.clone()).or_default();
            values.retain(|_| !replaces);
            values.push(value.clone());
        }
    }
}
