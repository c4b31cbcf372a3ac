//! The one parser of records. It holds a window of a batch's expanded bytes, never a whole record.

use std::borrow::Cow;
use std::io::{self, Read};
use std::ops::Range;

use ballast_log::batch::{HEADER_BYTES, Header};

use super::codec::BUFFER_BYTES;
use super::{Codec, TOO_LARGE};

/// What a record says before its key.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Head {
    pub(crate) attributes: u8,
    pub(crate) timestamp_delta: i64,
    pub(crate) offset_delta: u32,
}

/// With the places of its key and value in the expanded bytes. `None` is null.
pub(crate) struct Parsed {
    pub(crate) head: Head,
    pub(crate) key: Option<Range<usize>>,
    pub(crate) value: Option<Range<usize>>,
}

pub(crate) struct Records<'a> {
    window: Cow<'a, [u8]>,
    /// Within the window.
    at: usize,
    /// Bytes before the window.
    passed: usize,
    source: Option<&'a mut dyn Read>,
    record_end: usize,
    limit: usize,
}

/// Lends `read` the records of one batch. They may expand to `limit` bytes.
pub(crate) fn with_records<T>(
    header: &Header,
    batch: &[u8],
    limit: usize,
    read: impl FnOnce(&mut Records<'_>) -> io::Result<T>,
) -> io::Result<T> {
    let body = &batch[HEADER_BYTES..];
    match Codec::of(header.attributes)? {
        None => read(&mut Records { limit, ..Records::plain(body) }),
        Some(codec) => codec
            .expand(body, limit, |source| read(&mut Records { source: Some(source), limit, ..Records::plain(&[]) })),
    }
}

#[cold]
fn malformed(cause: &'static str) -> io::Error {
    io::Error::other(cause)
}

impl<'a> Records<'a> {
    pub(super) fn plain(body: &'a [u8]) -> Self {
        Self { window: Cow::Borrowed(body), at: 0, passed: 0, source: None, record_end: 0, limit: usize::MAX }
    }

    #[inline]
    pub(super) fn position(&self) -> usize {
        self.passed + self.at
    }

    /// Checks and steps over one record. `key` is given its key, maybe in parts.
    #[inline]
    pub(crate) fn record(&mut self, key: impl FnMut(&[u8])) -> io::Result<Parsed> {
        self.record_and_value(key, |_| {})
    }

    /// The same, and `value` is given its value.
    #[inline]
    pub(super) fn record_and_value(&mut self, key: impl FnMut(&[u8]), value: impl FnMut(&[u8])) -> io::Result<Parsed> {
        let head = self.head()?;
        let (key, value) = (self.field(key)?, self.field(value)?);
        let headers = self.varint()?;
        for _ in 0..headers {
            self.field(|_| {})?.ok_or_else(|| malformed("a record header has no key"))?;
            self.field(|_| {})?;
        }
        if headers < 0 || self.position() != self.record_end {
            return Err(malformed("the fields of a record do not add up to its length"));
        }
        Ok(Parsed { head, key, value })
    }

    /// Starts a record. Its other bytes are `left`, for `pass`.
    #[inline]
    pub(super) fn head(&mut self) -> io::Result<Head> {
        let length = usize::try_from(self.varint()?).map_err(|_| malformed("a record's length is negative"))?;
        self.record_end = self.position().saturating_add(length);
        if self.record_end > self.limit {
            return Err(TOO_LARGE.into());
        }
        let (attributes, timestamp_delta) = (self.byte()?, self.varlong(10)?);
        let offset_delta = self.varint()?.try_into().map_err(|_| malformed("an offset delta is out of range"))?;
        Ok(Head { attributes, timestamp_delta, offset_delta })
    }

    pub(super) fn left(&self) -> usize {
        self.record_end.saturating_sub(self.position())
    }

    /// Steps over `count` bytes, and gives them to `sink`.
    #[inline]
    pub(super) fn pass(&mut self, mut count: usize, mut sink: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        while count > self.window.len() - self.at {
            sink(&self.window[self.at..])?;
            count -= self.window.len() - self.at;
            self.refill()?;
        }
        self.at += count;
        sink(&self.window[self.at - count..self.at])
    }

    /// Checks that nothing follows the last record.
    pub(super) fn end(&mut self) -> io::Result<()> {
        let unread = self.source.as_mut().map_or(Ok(0), |source| source.read(&mut [0]))?;
        if unread + self.window.len() > self.at { Err(malformed("bytes follow the last record")) } else { Ok(()) }
    }

    /// Steps over a length and that many bytes.
    #[inline]
    fn field(&mut self, mut visit: impl FnMut(&[u8])) -> io::Result<Option<Range<usize>>> {
        let length = self.varint()?;
        let place = self.position()..self.position() + length.max(0) as usize;
        if length < -1 || place.end > self.record_end {
            return Err(malformed("a field does not fit its record"));
        }
        self.pass(place.len(), |part| {
            visit(part);
            Ok(())
        })?;
        Ok((length >= 0).then_some(place))
    }

    #[inline]
    fn varint(&mut self) -> io::Result<i64> {
        self.varlong(5)
    }

    #[inline]
    fn varlong(&mut self, max_bytes: u32) -> io::Result<i64> {
        let mut zigzag = 0;
        for index in 0..max_bytes {
            let byte = self.byte()?;
            zigzag |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err(malformed("a varint is too long"))
    }

    #[inline]
    fn byte(&mut self) -> io::Result<u8> {
        if self.at >= self.window.len() {
            self.refill()?;
        }
        self.at += 1;
        Ok(self.window[self.at - 1])
    }

    /// Moves on to a window of at least one byte.
    #[cold]
    fn refill(&mut self) -> io::Result<()> {
        if let Some(source) = &mut self.source {
            (self.passed, self.at) = (self.passed + self.window.len(), 0);
            let window = self.window.to_mut();
            // Clearing a full window would cost a small batch more than parsing it.
            window.resize(self.passed.clamp(BUFFER_BYTES / 16, BUFFER_BYTES), 0);
            let length = source.read(window)?;
            window.truncate(length);
            if length > 0 {
                return Ok(());
            }
        }
        Err(malformed("the records end early"))
    }
}
