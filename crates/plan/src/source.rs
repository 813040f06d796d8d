//! Source files, and places in them.

use std::{
    ops::Range,
    sync::{Arc, OnceLock},
};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(pub u32);

/// A range of bytes in one file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    pub file: FileId,
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub fn new(file: FileId, range: Range<usize>) -> Self {
        Self { file, start: range.start as u32, end: range.end as u32 }
    }

    pub fn top_of(file: FileId) -> Self {
        Self::new(file, 0..0)
    }

    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    pub fn to(self, last: Self) -> Self {
        Self { end: last.end.max(self.end), ..self }
    }
}

/// A name, and where it was written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Named {
    pub name: String,
    pub span: Span,
}

impl Named {
    pub fn new(name: impl Into<String>, span: Span) -> Self {
        Self { name: name.into(), span }
    }
}

/// A version of the rules by which files are read. A run keeps the one that it began with, so a rule
/// that changes what a file means, or refuses it, must ask for this first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Language(pub u32);

impl Language {
    pub const FIRST: Self = Self(1);
    /// An integer of any length is past the limit. Before, one past 128 bits was rounded.
    pub const EXACT_INTEGERS: Self = Self(2);
    pub const CURRENT: Self = Self::EXACT_INTEGERS;
}

impl Default for Language {
    fn default() -> Self {
        Self::CURRENT
    }
}

#[derive(Debug)]
pub struct SourceFile {
    pub language: Language,
    pub id: FileId,
    /// From the project's folder, with `/` between its parts.
    pub path: String,
    pub text: String,
    index: OnceLock<Index>,
}

#[derive(Debug)]
struct Index {
    line_starts: Vec<usize>,
    /// How many characters begin before each block, so that a column costs little however long its line is.
    characters: Vec<usize>,
}

const BLOCK: usize = 256;

impl SourceFile {
    /// The line and column of a byte, both counted from 1. Columns count characters.
    pub fn position(&self, offset: u32) -> (usize, usize) {
        let offset = self.text.floor_char_boundary(offset as usize);
        let line = self.index().line_starts.partition_point(|start| *start <= offset);
        (
            line,
            self.characters_before(offset) - self.characters_before(self.line_around(offset).start)
                + 1,
        )
    }

    /// The bytes of the line that holds this one, without its end.
    pub fn line_around(&self, offset: usize) -> std::ops::Range<usize> {
        let starts = &self.index().line_starts;
        let next = starts.partition_point(|start| *start <= offset);
        let (start, end) = (
            starts.get(next - 1).copied().unwrap_or_default(),
            starts.get(next).copied().unwrap_or(self.text.len()),
        );
        start..start + self.text[start..end].trim_end_matches(['\r', '\n']).len()
    }

    fn characters_before(&self, offset: usize) -> usize {
        let rest = self.text.as_bytes().get(offset / BLOCK * BLOCK..offset).unwrap_or_default();
        self.index().characters.get(offset / BLOCK).copied().unwrap_or_default()
            + characters_in(rest)
    }

    fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let totals = self.text.as_bytes().chunks(BLOCK).scan(0, |total, block| {
                *total += characters_in(block);
                Some(*total)
            });
            Index {
                line_starts: [0]
                    .into_iter()
                    .chain(self.text.match_indices('\n').map(|(at, _)| at + 1))
                    .collect(),
                characters: [0].into_iter().chain(totals).collect(),
            }
        })
    }
}

/// Those that begin there: every byte but a continuation.
fn characters_in(bytes: &[u8]) -> usize {
    bytes.iter().filter(|byte| **byte & 0xc0 != 0x80).count()
}

/// The files that spans point into.
#[derive(Clone, Debug, Default)]
pub struct Sources(Vec<Arc<SourceFile>>, Language);

impl Sources {
    pub fn in_language(language: Language) -> Self {
        Self(Vec::new(), language)
    }

    pub fn language(&self) -> Language {
        self.1
    }

    pub fn add(&mut self, path: impl Into<String>, text: impl Into<String>) -> Arc<SourceFile> {
        let id = FileId(self.0.len() as u32);
        let (path, text) = (path.into(), text.into());
        let file =
            Arc::new(SourceFile { language: self.1, id, path, text, index: OnceLock::new() });
        self.0.push(file.clone());
        file
    }

    pub fn get(&self, id: FileId) -> Option<&Arc<SourceFile>> {
        self.0.get(id.0 as usize)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<SourceFile>> {
        self.0.iter()
    }

    pub fn text(&self, span: Span) -> &str {
        self.get(span.file).and_then(|file| file.text.get(span.range())).unwrap_or_default()
    }

    /// `path:line:column`
    pub fn place(&self, span: Span) -> String {
        self.get(span.file).map_or_else(String::new, |file| {
            let (line, column) = file.position(span.start);
            format!("{}:{line}:{column}", file.path)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_count_characters() {
        let file = Sources::default().add("a", "é: 1\r\nzé: 2");
        assert_eq!([0, 2, 7, 10].map(|at| file.position(at)), [(1, 1), (1, 2), (2, 1), (2, 3)]);
    }
}
