//! Server-sent events, read so that a broken stream can be resumed.

use std::{
    io::{self, BufRead, Read},
    mem,
    time::Duration,
};

use crate::{LONGEST_MESSAGE, too_long};

/// How far a stream of events has been read.
#[derive(Debug, PartialEq, Eq)]
pub struct Place {
    pub(super) last_id: Option<String>,
    pub(super) retry: Duration,
    /// A line ends at its CR, without waiting to see whether an LF follows.
    follows_return: bool,
}

impl Default for Place {
    fn default() -> Self {
        Self { last_id: None, retry: Duration::from_secs(1), follows_return: false }
    }
}

impl Place {
    /// The data of the next event. Its id counts only once all of it has come.
    pub fn next_event(&mut self, stream: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
        let (mut data, mut id) = (Vec::new(), None);
        let text = |value: &[u8]| String::from_utf8_lossy(value.trim_ascii()).into_owned();
        while let Some(line) = self.next_line(stream)? {
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
            if line.is_empty() {
                self.last_id = id.or(self.last_id.take());
                return Ok(Some(data));
            } else if let Some(more) = line.strip_prefix(b"data:") {
                data.extend(more.iter().chain(b"\n"));
                if data.len() > LONGEST_MESSAGE {
                    return Err(too_long());
                }
            } else if let Some(value) = line.strip_prefix(b"id:") {
                id = Some(text(value));
            } else if let Some(Ok(millis)) =
                line.strip_prefix(b"retry:").map(|value| text(value).parse())
            {
                self.retry = Duration::from_millis(millis);
            }
        }
        Ok(Some(data).filter(|data| !data.is_empty()))
    }

    fn next_line(&mut self, stream: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        for byte in stream.bytes() {
            let byte = byte?;
            match (byte, mem::replace(&mut self.follows_return, byte == b'\r')) {
                (b'\n', true) => {}
                (b'\r' | b'\n', _) => return Ok(Some(line)),
                _ if line.len() == LONGEST_MESSAGE => return Err(too_long()),
                _ => line.push(byte),
            }
        }
        Ok(Some(line).filter(|line| !line.is_empty()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_line_end_gives_the_same_events() {
        for end in ["\n", "\r\n", "\r"] {
            let text = "\u{feff}: note\nid: 7\nretry: 20\ndata:[1,\ndata:2]\n\nid: 8\ndata:cut"
                .replace('\n', end);
            let (mut stream, mut place) = (text.as_bytes(), Place::default());
            let events =
                Vec::from_iter(std::iter::from_fn(|| place.next_event(&mut stream).unwrap()));
            assert_eq!(events, [&b"[1,\n2]\n"[..], b"cut\n"]);
            assert_eq!(
                (place.last_id.unwrap(), place.retry),
                ("7".into(), Duration::from_millis(20))
            );
        }
    }
}
