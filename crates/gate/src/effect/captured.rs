//! What is kept of a program's output.

use std::{borrow::Cow, collections::VecDeque};

use troth_plan::limits::STREAM_BYTES;

use crate::Secrets;

const HALF: usize = STREAM_BYTES / 2;
/// Given up on each side of a cut, which may fall inside a secret, where the mask cannot know it.
const MARGIN: usize = 16 * 1024;

/// All of a stream that is within the limit, and of a longer one its head and its tail.
#[derive(Default)]
pub struct Captured {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped: usize,
}

#[derive(Debug, Default)]
pub struct Printed {
    /// With secrets masked.
    pub text: String,
    pub is_cut: bool,
    /// Bytes that were not UTF-8 have been replaced.
    pub is_mended: bool,
}

impl Captured {
    pub fn push(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(HALF - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(HALF);
        self.dropped += self.tail.drain(..excess).len();
    }

    pub fn printed(&self, secrets: &Secrets) -> Printed {
        let (front, back) = self.tail.as_slices();
        if self.dropped == 0 {
            let bytes = [&self.head, front, back].concat();
            let text = String::from_utf8_lossy(&bytes);
            let is_mended = matches!(text, Cow::Owned(_));
            return Printed { text: secrets.mask(&text).into_owned(), is_cut: false, is_mended };
        }
        let masked = |bytes: &[u8]| secrets.mask(&String::from_utf8_lossy(bytes)).into_owned();
        let (head, tail) = (masked(&self.head), masked(&[front, back].concat()));
        let head = &head[..head.floor_char_boundary(head.len().saturating_sub(MARGIN))];
        let tail = &tail[tail.ceil_char_boundary(MARGIN)..];
        let text =
            format!("{head}\n[… {} bytes are left out …]\n{tail}", self.dropped + 2 * MARGIN);
        Printed { is_mended: text.contains(char::REPLACEMENT_CHARACTER), text, is_cut: true }
    }
}

impl From<String> for Printed {
    fn from(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn printed(pieces: &[&[u8]]) -> Printed {
        let mut captured = Captured::default();
        pieces.iter().for_each(|piece| captured.push(piece));
        let secret = [("KEY".to_owned(), "hunter2hunter2".to_owned())].into_iter();
        captured.printed(&Secrets::new(secret, |value| Some(value.to_owned())))
    }

    #[test]
    fn a_stream_at_the_limit_is_whole() {
        let text = format!("x{}x", "é".repeat(HALF - 1));
        let kept = printed(&[text.as_bytes()]);
        assert!(kept.text == text && !kept.is_cut && !kept.is_mended);
    }

    #[test]
    fn a_longer_one_keeps_both_ends_and_no_piece_of_a_secret() {
        let filler = vec![b'.'; HALF - 12];
        let kept =
            printed(&[b"first", &filler, b"hunter2hunter2", b"hunter2hunter2", &filler, b".last"]);
        assert!(kept.is_cut && kept.text.len() <= STREAM_BYTES);
        assert!(kept.text.starts_with("first") && kept.text.ends_with("last"));
        assert!(kept.text.contains("left out") && !kept.text.contains("hunter"));
    }
}
