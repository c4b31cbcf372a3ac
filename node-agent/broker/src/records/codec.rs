//! Kafka's four compression formats, as streams.

use std::cell::RefCell;
use std::io::{self, BufRead, BufReader, Read};

use bytes::Buf;
use zstd::zstd_safe::{DCtx, ResetDirective};

const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// The magic and two version numbers.
const XERIAL_HEADER_BYTES: usize = 16;
/// The densest element of snappy gives 64 bytes for 3.
const MAX_SNAPPY_RATIO: usize = 22;
const BUFFER_BYTES: usize = 32 << 10;

thread_local! {
    /// Making a context costs more than decoding a small batch.
    static ZSTD: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Codec {
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Codec {
    /// `None` is no compression.
    pub(crate) fn of(attributes: i16) -> io::Result<Option<Self>> {
        match attributes & 0b111 {
            0 => Ok(None),
            1 => Ok(Some(Self::Gzip)),
            2 => Ok(Some(Self::Snappy)),
            3 => Ok(Some(Self::Lz4)),
            4 => Ok(Some(Self::Zstd)),
            unknown => Err(io::Error::other(format!("compression type {unknown} is unknown"))),
        }
    }

    /// Lends `read` the expanded bytes. Snappy has to expand a block at once, and refuses one over `limit`.
    pub(super) fn expand<T>(
        self,
        compressed: &[u8],
        limit: usize,
        read: impl FnOnce(BufReader<&mut dyn Read>) -> io::Result<T>,
    ) -> io::Result<T> {
        // One concrete reader type keeps dynamic calls out of the loop over records.
        let buffered = |stream: &mut dyn Read| read(BufReader::with_capacity(BUFFER_BYTES, stream));
        match self {
            Self::Gzip => buffered(&mut flate2::bufread::MultiGzDecoder::new(compressed)),
            Self::Snappy => buffered(&mut Snappy::new(compressed, limit)),
            Self::Lz4 => buffered(&mut lz4_flex::frame::FrameDecoder::new(compressed)),
            Self::Zstd => ZSTD.with_borrow_mut(|context| {
                context.reset(ResetDirective::SessionOnly).map_err(|_| io::Error::other("cannot reset zstd"))?;
                buffered(&mut zstd::stream::read::Decoder::with_context(compressed, context))
            }),
        }
    }
}

/// One raw block, as librdkafka writes, or blocks with lengths after a header, as Java's xerial library does.
struct Snappy<'a> {
    rest: &'a [u8],
    is_framed: bool,
    limit: usize,
    block: io::Cursor<Vec<u8>>,
}

impl<'a> Snappy<'a> {
    fn new(compressed: &'a [u8], limit: usize) -> Self {
        Self { rest: compressed, is_framed: compressed.starts_with(XERIAL_MAGIC), limit, block: Default::default() }
    }

    fn take(&mut self, length: usize) -> io::Result<&'a [u8]> {
        self.rest.split_off(..length).ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
    }

    fn expand_block(&mut self) -> io::Result<()> {
        // Joined streams repeat the header.
        if self.rest.starts_with(XERIAL_MAGIC) {
            return self.take(XERIAL_HEADER_BYTES).map(drop);
        }
        let length = if self.is_framed { self.take(4)?.get_u32() as usize } else { self.rest.len() };
        let compressed = self.take(length)?;
        let size = snap::raw::decompress_len(compressed)?;
        if size > compressed.len() * MAX_SNAPPY_RATIO {
            return Err(io::Error::other("a snappy block declares more bytes than it can hold"));
        }
        if size > self.limit {
            return Err(super::TOO_LARGE.into());
        }
        self.block.set_position(0);
        self.block.get_mut().resize(size, 0);
        snap::raw::Decoder::new().decompress(compressed, self.block.get_mut())?;
        Ok(())
    }
}

impl Read for Snappy<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.block.fill_buf()?.is_empty() && !self.rest.is_empty() {
            self.expand_block()?;
        }
        self.block.read(out)
    }
}
