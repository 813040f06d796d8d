//! `troth check --fix`: makes each contract say what its steps do.

mod amend;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use troth_load::{edit, snapshot, yaml};
use troth_plan::{Rule, Span, Value};

use crate::{
    Error, Examined, Result,
    check::{CheckReport, Drafts},
    files,
};

/// A contract that grows widens the namespace of each workflow that borrows it, so one pass may
/// not be the last.
const MOST_ROUNDS: usize = 12;

/// The variables, by workflow, that must stay with the workflow although an activity writes them.
type Kept = BTreeSet<(String, String)>;

/// Gives the files that it changed.
pub fn fix(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut kept = Kept::new();
    let drafts = loop {
        let (drafts, report) = settle(paths, &kept)?;
        // A value that is read before any write comes from outside, and moving it would break that.
        let early = report.findings().filter(|finding| finding.rule == Rule::ReadBeforeWrite);
        let before = kept.len();
        kept.extend(
            early.filter_map(|finding| finding.workflow.clone().zip(finding.variable.clone())),
        );
        if kept.len() == before || drafts.is_empty() {
            break drafts;
        }
    };
    drafts.iter().try_for_each(|(path, text)| files::replace(path, text))?;
    Ok(drafts.into_keys().collect())
}

fn settle(paths: &[PathBuf], kept: &Kept) -> Result<(Drafts, CheckReport)> {
    let mut drafts = Drafts::new();
    let mut report = CheckReport::with_drafts(paths, &drafts, true)?;
    for _ in 0..MOST_ROUNDS {
        let mut sheets = Sheets::default();
        amend::all(&report, kept, &mut sheets);
        let changed = sheets.into_drafts()?;
        if changed.is_empty() {
            break;
        }
        drafts.extend(changed);
        report = CheckReport::with_drafts(paths, &drafts, true)?;
    }
    Ok((drafts, report))
}

/// The files being amended, as values.
#[derive(Default)]
struct Sheets(BTreeMap<PathBuf, Sheet>);

struct Sheet {
    text: String,
    root: yaml::Node,
    value: Value,
}

impl Sheets {
    fn sheet(&mut self, examined: &Examined, span: Span) -> Option<&mut Sheet> {
        let file = examined.sources.get(span.file)?;
        Some(self.0.entry(path_of(examined, span)?).or_insert_with(|| {
            let root = yaml::parse_text(Default::default(), &file.text).0;
            Sheet { text: file.text.clone(), value: root.to_value(), root }
        }))
    }

    /// The top of the file that `span` is in.
    fn document(&mut self, examined: &Examined, span: Span) -> Option<&mut Value> {
        Some(&mut self.sheet(examined, span)?.value)
    }

    /// The map that is written at `span`.
    fn map(&mut self, examined: &Examined, span: Span) -> Option<&mut Value> {
        let sheet = self.sheet(examined, span)?;
        sheet
            .value
            .pointer_mut(&edit::pointer_to(&sheet.root, Span { file: Default::default(), ..span })?)
    }

    fn into_drafts(self) -> Result<Drafts> {
        let changed = self.0.into_iter().filter(|(_, sheet)| sheet.root.to_value() != sheet.value);
        let draft = |(path, sheet): (PathBuf, Sheet)| match edit::reshape(&sheet.text, &sheet.value)
        {
            Some(text) => Ok((path, text)),
            None => Err(Error::Usage(format!(
                "`{}` cannot be fixed without losing its layout; nothing was changed",
                path.display()
            ))),
        };
        changed.map(draft).collect()
    }
}

fn path_of(examined: &Examined, span: Span) -> Option<PathBuf> {
    Some(
        snapshot::beside(
            "",
            &examined.root.join(&examined.sources.get(span.file)?.path).to_string_lossy(),
        )
        .into(),
    )
}
