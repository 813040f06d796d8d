//! Records that were saved as one JSON array, or indented, read as if each had a line.

use std::io::{self, BufRead, BufReader, Cursor, Read};

struct Unfolded<R> {
    input: R,
    /// How deep its records are: 1 in an array, and otherwise 0.
    level: usize,
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

pub(crate) fn one_to_a_line<'a>(mut input: impl BufRead + 'a) -> io::Result<Box<dyn BufRead + 'a>> {
    let mut head = Vec::new();
    input.by_ref().take(1024).read_to_end(&mut head)?;
    let input = Cursor::new(head.clone()).chain(input);
    let level = match head.trim_ascii_start() {
        [b'[', rest @ ..] if matches!(rest.trim_ascii_start(), [b'{' | b']', ..]) => 1,
        [b'{', b'\n' | b'\r', ..] => 0,
        _ => return Ok(Box::new(input)),
    };
    Ok(Box::new(BufReader::new(Unfolded {
        input,
        level,
        depth: 0,
        is_in_string: false,
        is_escaped: false,
    })))
}

impl<R: Read> Read for Unfolded<R> {
    fn read(&mut self, mut buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        if count == 0 && self.level > 0 && std::mem::take(&mut self.depth) == self.level {
            // An array that is cut between two records must still show a line that cannot be read.
            return io::Write::write(&mut buffer, b"\n{");
        }
        for byte in buffer.iter_mut().take(count) {
            *byte = self.turn(*byte);
        }
        Ok(count)
    }
}

impl<R> Unfolded<R> {
    fn turn(&mut self, byte: u8) -> u8 {
        if self.is_in_string {
            self.is_in_string = self.is_escaped || byte != b'"';
            self.is_escaped = !self.is_escaped && byte == b'\\';
            return byte;
        }
        let before = self.depth;
        match byte {
            b'"' => self.is_in_string = true,
            b'[' | b'{' => self.depth += 1,
            b']' | b'}' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        match byte {
            b'[' | b']' if before.min(self.depth) < self.level => b' ',
            b',' if self.depth == self.level => b'\n',
            b'\n' if self.depth > 0 => b' ',
            other => other,
        }
    }
}
