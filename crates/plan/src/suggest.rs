//! Spelling help for names that do not exist.

/// The candidate that `name` is most likely a slip for.
pub fn closest<S: AsRef<str>>(name: &str, candidates: impl IntoIterator<Item = S>) -> Option<S> {
    // Comparing takes quadratic time, and nobody types a name so long.
    if name.len() > 128 {
        return None;
    }
    let allowed = (name.chars().count() / 3).clamp(1, 4);
    let name = name.to_lowercase();
    candidates
        .into_iter()
        .filter(|candidate| least_distance(&name, candidate.as_ref()) <= allowed)
        .map(|candidate| {
            (strsim::osa_distance(&name, &candidate.as_ref().to_lowercase()), candidate)
        })
        .filter(|(distance, _)| *distance <= allowed)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

/// A quick lower bound: each edit mends at most one missing and one surplus ASCII character.
fn least_distance(a: &str, b: &str) -> usize {
    let mut surplus = [0_isize; 128];
    for (text, sign) in [(a, 1), (b, -1)] {
        for byte in text.bytes() {
            if let Some(count) = surplus.get_mut(usize::from(byte.to_ascii_lowercase())) {
                *count += sign;
            }
        }
    }
    let side = |sign: isize| {
        surplus.iter().map(|count| (count * sign).max(0).unsigned_abs()).sum::<usize>()
    };
    side(1).max(side(-1)).max(a.chars().count().abs_diff(b.chars().count()))
}

/// Insertions, deletions, substitutions and swaps.
pub fn distance(a: &str, b: &str) -> usize {
    strsim::osa_distance(a, b)
}

pub fn did_you_mean<S: AsRef<str>>(
    name: &str,
    candidates: impl IntoIterator<Item = S>,
) -> Option<String> {
    closest(name, candidates).map(|found| format!("did you mean `{}`?", found.as_ref()))
}

/// A suggestion where one is close, and otherwise everything that would be accepted.
pub fn instead<S: AsRef<str>>(name: &str, candidates: impl IntoIterator<Item = S>) -> String {
    let candidates: Vec<S> = candidates.into_iter().collect();
    match did_you_mean(name, &candidates) {
        Some(suggestion) => suggestion,
        None if candidates.is_empty() => "there are none".to_owned(),
        None => format!("choose from {}", list(&candidates)),
    }
}

/// Names in backticks, cut short where the list would drown a message.
pub fn list<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    const SHOWN: usize = 24;
    let mut names = names.into_iter().map(|name| format!("`{}`", name.as_ref()));
    let shown = names.by_ref().take(SHOWN).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// `1 step`, `2 steps`, `3 activities`.
pub fn count(number: usize, noun: &str) -> String {
    match (number, noun.strip_suffix("ty")) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) => format!("{number} {stem}ties"),
        (_, None) => format!("{number} {noun}s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_bound_never_hides_a_close_name() {
        let names = ["review", "reveiw", "reviews", "rview", "revue", "révue", "обзор", "обзр", ""];
        for (a, b) in names.iter().flat_map(|a| names.map(|b| (a, b))) {
            assert!(least_distance(a, b) <= distance(a, b), "{a} and {b}");
        }
    }

    #[test]
    fn suggests_only_what_is_close() {
        assert_eq!(closest("reveiw", ["survey", "review"]), Some("review"));
        assert_eq!(instead("publish", ["survey", "review"]), "choose from `survey`, `review`");
    }
}
