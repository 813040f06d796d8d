//! The arithmetic of worst cases.

use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Amount {
    AtMost(f64),
    /// Because of this step.
    Endless(Blame),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Blame {
    pub step: String,
    /// Where the measure's own limit is not the remedy.
    pub key: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Measure<'a> {
    Cost,
    Work,
    Wait,
    Calls(&'a str),
    /// How many child runs that may call it are alive beside another caller. Each has all that `limits.calls` had left.
    Overlap(&'a str),
}

/// With each measure, whether it is of a `finally`, which no limit binds.
#[derive(Clone, Debug, Default)]
pub(super) struct Worst<'a>(pub BTreeMap<(Measure<'a>, bool), Amount>);

impl Amount {
    pub(super) fn with(self, other: Self, combine: impl FnOnce(f64, f64) -> f64) -> Self {
        match (self, other) {
            (Self::AtMost(a), Self::AtMost(b)) => Self::AtMost(combine(a, b)),
            (endless @ Self::Endless(_), _) | (_, endless) => endless,
        }
    }

    pub(super) fn number(&self) -> Option<f64> {
        if let Self::AtMost(number) = self { Some(*number) } else { None }
    }
}

impl<'a> Worst<'a> {
    pub(super) fn of(measure: Measure<'a>, amount: Amount) -> Self {
        Self([((measure, false), amount)].into())
    }

    fn merge(mut self, other: &Self, adds: impl Fn(Measure<'_>) -> bool) -> Self {
        for (key, theirs) in &other.0 {
            let ours = self.0.remove(key).unwrap_or(Amount::AtMost(0.0));
            self.0.insert(
                *key,
                ours.with(theirs.clone(), |a, b| if adds(key.0) { a + b } else { a.max(b) }),
            );
        }
        self
    }

    pub(super) fn then(self, other: &Self) -> Self {
        self.merge(other, |measure| !matches!(measure, Measure::Overlap(_)))
    }

    pub(super) fn or(self, other: &Self) -> Self {
        self.merge(other, |_| false)
    }

    pub(super) fn beside(self, other: &Self) -> Self {
        self.merge(other, |measure| !matches!(measure, Measure::Work | Measure::Wait))
    }

    /// One after another.
    pub(super) fn times(self, count: &Amount) -> Self {
        self.scaled(|measure| {
            if let Measure::Overlap(_) = measure { Amount::AtMost(1.0) } else { count.clone() }
        })
    }

    pub(super) fn scaled(self, factor: impl Fn(Measure<'_>) -> Amount) -> Self {
        let scale = |(key, amount): ((Measure<'a>, bool), Amount)| {
            let factor = factor(key.0);
            (amount.number() != Some(0.0) && factor.number() != Some(0.0))
                .then(|| (key, amount.with(factor, |a, b| a * b)))
        };
        Self(self.0.into_iter().filter_map(scale).collect())
    }

    pub(super) fn cap(&mut self, key: (Measure<'a>, bool), most: &Amount) {
        if let Some((amount, most)) = self.0.get_mut(&key).zip(most.number()) {
            *amount = Amount::AtMost(amount.number().map_or(most, |own| own.min(most)));
        }
    }

    pub(super) fn unlimited(self) -> Self {
        let free = |((measure, _), amount)| Self([((measure, true), amount)].into());
        self.0.into_iter().map(free).fold(Self::default(), |all, each| all.then(&each))
    }

    pub(super) fn called(&self) -> Vec<&'a str> {
        let mut names: Vec<_> = self
            .0
            .keys()
            .filter_map(
                |(measure, _)| if let Measure::Calls(name) = measure { Some(*name) } else { None },
            )
            .collect();
        names.dedup();
        names
    }
}
