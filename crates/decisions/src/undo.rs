//! Takes an applied change back, and keeps what has been edited since.

use serde::{Deserialize, Serialize};
use troth_load::edit;

use crate::{
    Files,
    change::{changed, is_yaml, parse},
    merge::merge,
};

/// The files that a change touched, on either side of it. A stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Undo {
    pub before: Files,
    pub after: Files,
}

impl Undo {
    pub fn of(old: &Files, new: &Files) -> Self {
        let side = |files: &Files| {
            changed(old, new)
                .filter_map(|path| Some((path.clone(), files.get(path)?.clone())))
                .collect()
        };
        Self { before: side(old), after: side(new) }
    }

    /// Release 0.1.0 kept only the diff, of files that were there before and after. `read` gives one as it is now.
    pub fn from_diff(diff: &str, read: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let mut undo = Self::default();
        let starts: Vec<_> = diff
            .match_indices("--- ")
            .map(|(at, _)| at)
            .filter(|at| is_header(diff, *at))
            .chain([diff.len()])
            .collect();
        for part in
            starts.iter().zip(starts.iter().skip(1)).filter_map(|(from, to)| diff.get(*from..*to))
        {
            let path = part.lines().next().unwrap_or_default().trim_start_matches("--- ");
            let patch = diffy::Patch::from_str(part).map_err(|error| error.to_string())?;
            let now = read(path).ok_or_else(|| edited_since(path))?;
            undo.before.insert(
                path.to_owned(),
                diffy::apply(&now, &patch.reverse()).map_err(|_| edited_since(path))?,
            );
            undo.after.insert(path.to_owned(), now);
        }
        Ok(undo)
    }

    pub fn paths(&self) -> impl Iterator<Item = &String> {
        changed(&self.before, &self.after)
    }

    pub fn apply(&self, now: &Files) -> Result<Files, String> {
        let mut files = now.clone();
        for path in self.paths() {
            let old = match [&self.after, now, &self.before].map(|side| side.get(path)) {
                [after, now, before] if now == after || now == before => before.cloned(),
                [Some(after), Some(now), Some(before)] => {
                    let by_keys = || {
                        let [after, value, before] = [after, now, before]
                            .map(|text| parse(text).ok().filter(|_| is_yaml(path)));
                        edit::reshape(now, &merge(&after?, &value?, &before?).ok()?)
                    };
                    Some(
                        diffy::merge(after, now, before)
                            .ok()
                            .or_else(by_keys)
                            .ok_or_else(|| edited_since(path))?,
                    )
                }
                _ => return Err(edited_since(path)),
            };
            _ = match old {
                Some(text) => files.insert(path.clone(), text),
                None => files.remove(path),
            };
        }
        if files == *now {
            Err("the files are already as they were before it".to_owned())
        } else {
            Ok(files)
        }
    }
}

fn is_header(diff: &str, at: usize) -> bool {
    let (before, rest) = diff.split_at(at);
    (before.is_empty() || before.ends_with('\n'))
        && rest.lines().nth(1).is_some_and(|next| next.starts_with("+++ "))
}

fn edited_since(path: &str) -> String {
    format!("what it changed in `{path}` has been edited since")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_that_kept_only_its_diff_is_undone_around_later_edits() {
        let files = |a: &str, b: &str| {
            Files::from([("a.md".to_owned(), a.to_owned()), ("b.md".to_owned(), b.to_owned())])
        };
        let diff =
            crate::change::diff(&files("1\n2\n3\n4\n5\n", "x"), &files("1\n2\n3\n4\nfive\n", "y"));
        let now = files("one\n2\n3\n4\nfive\n", "y");
        let undo = Undo::from_diff(&diff, |path| now.get(path).cloned()).unwrap();
        assert_eq!(undo.apply(&now).unwrap(), files("one\n2\n3\n4\n5\n", "x"));
    }
}
