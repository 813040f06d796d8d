//! A response whose body is read as it comes, within the request's bounds.

use std::{
    borrow::Cow,
    io::{self, BufRead, Cursor, Read},
    time::{Duration, SystemTime},
};

use encoding_rs::{Encoding, UTF_8};
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use ureq::http::{HeaderMap, StatusCode, response::Parts};

use super::{Cause, Error};
use crate::{Bounds, Halt, wake};

pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    chunks: wake::Receiver<io::Result<Vec<u8>>>,
    chunk: Cursor<Vec<u8>>,
    bounds: Bounds,
}

impl Response {
    pub(super) fn new(
        head: Parts,
        chunks: wake::Receiver<io::Result<Vec<u8>>>,
        bounds: Bounds,
    ) -> Self {
        Self {
            status: head.status,
            headers: head.headers,
            chunks,
            chunk: Cursor::default(),
            bounds,
        }
    }

    /// All of its lines, joined by commas.
    pub fn header(&self, name: &str) -> Option<String> {
        let lines: Vec<_> = self
            .headers
            .get_all(name)
            .iter()
            .map(|line| String::from_utf8_lossy(line.as_bytes()))
            .collect();
        (!lines.is_empty()).then(|| lines.join(", "))
    }

    pub fn media_type(&self) -> Option<mime::Mime> {
        self.headers.get("content-type")?.to_str().ok()?.parse().ok()
    }

    /// A date is taken by the server's own clock, which may differ from this one.
    pub fn retry_after(&self) -> Option<Duration> {
        let date = |text: &str| httpdate::parse_http_date(text).ok();
        let asked = self.header("retry-after")?;
        let now = || self.header("date").as_deref().and_then(date).unwrap_or_else(SystemTime::now);
        asked
            .parse()
            .ok()
            .filter(|seconds: &f64| *seconds >= 0.0)
            .map(|seconds| Duration::from_secs_f64(seconds.min(1e9)))
            .or_else(|| date(&asked)?.duration_since(now()).ok())
    }

    pub fn bytes(&mut self, most: usize) -> Result<Vec<u8>, Error> {
        self.unpack(most).map_err(|error| self.broken(&error))
    }

    fn unpack(&mut self, most: usize) -> io::Result<Vec<u8>> {
        let coding = self.header("content-encoding").unwrap_or_default().to_lowercase();
        // An empty body is packed in no way, whatever its head says.
        let is_empty = self.fill_buf()?.is_empty();
        let body: Box<dyn Read> = match &*coding {
            _ if is_empty => return Ok(Vec::new()),
            "" | "identity" => Box::new(self),
            "gzip" | "x-gzip" => Box::new(MultiGzDecoder::new(self)),
            "deflate" => Box::new(ZlibDecoder::new(self)),
            _ => {
                return Err(io::Error::other(format!(
                    "the response is encoded as `{coding}`, and only `gzip` and `deflate` are read"
                )));
            }
        };
        let mut bytes = Vec::new();
        if body.take(most as u64 + 1).read_to_end(&mut bytes)? > most {
            return Err(io::Error::other(format!(
                "the response is past the limit of {} MiB",
                most >> 20
            )));
        }
        Ok(bytes)
    }

    /// In the declared charset, whose name comes too if some bytes were not of it.
    pub fn decode<'b>(&self, bytes: &'b [u8]) -> (Cow<'b, str>, Option<&'static str>) {
        let declared = self.media_type().and_then(|kind| {
            Encoding::for_label(kind.get_param(mime::CHARSET)?.as_str().as_bytes())
        });
        let (text, used, has_faults) = declared.unwrap_or(UTF_8).decode(bytes);
        (text, has_faults.then(|| used.name()))
    }

    /// What an error in reading the body means for the request.
    pub fn broken(&self, error: &io::Error) -> Error {
        let is_late = matches!(
            error.get_ref().and_then(|inner| inner.downcast_ref()),
            Some(ureq::Error::Timeout(_))
        );
        let halt =
            self.bounds.check().err().or(is_late.then(|| Halt::TimedOut(self.bounds.timeout())));
        Error {
            cause: halt.map_or_else(|| Cause::Failed(error.to_string()), Cause::Halted),
            may_have_arrived: true,
        }
    }
}

impl BufRead for Response {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.chunk.fill_buf()?.is_empty() {
            let next = self.bounds.receive(&self.chunks).map_err(|_| io::ErrorKind::TimedOut)?;
            self.chunk = Cursor::new(next.transpose()?.unwrap_or_default());
        }
        self.chunk.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.chunk.consume(amount);
    }
}

impl Read for Response {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        self.chunk.read(buffer)
    }
}
