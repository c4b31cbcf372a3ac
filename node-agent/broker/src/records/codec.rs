//! Kafka's four compression formats, as streams.

use std::cell::RefCell;
use std::io::{self, BufRead, BufWriter, Read, Write};

use bytes::{Buf, BufMut, BytesMut};
use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};
use zstd::zstd_safe::{CCtx, DCtx, ResetDirective};

pub(super) const CODEC_BITS: i16 = 0b111;
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// The magic and two version numbers.
const XERIAL_HEADER: &[u8] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
/// The densest element of snappy gives 64 bytes for 3.
const MAX_SNAPPY_RATIO: usize = 22;
/// Within a few percent of the default level's size, for much less work.
const GZIP_LEVEL: u32 = 3;
pub(super) const BUFFER_BYTES: usize = 32 << 10;

thread_local! {
    /// Making a context costs more than decoding a small batch.
    static ZSTD: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
    static ZSTD_ENCODER: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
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
        match attributes & CODEC_BITS {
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
        read: impl FnOnce(&mut dyn Read) -> io::Result<T>,
    ) -> io::Result<T> {
        match self {
            Self::Gzip => read(&mut flate2::bufread::MultiGzDecoder::new(compressed)),
            Self::Snappy => read(&mut Snappy::new(compressed, limit)),
            Self::Lz4 => read(&mut lz4_flex::frame::FrameDecoder::new(compressed)),
            Self::Zstd => ZSTD.with_borrow_mut(|context| {
                context.reset(ResetDirective::SessionOnly).map_err(|_| io::Error::other("cannot reset zstd"))?;
                read(&mut zstd::stream::read::Decoder::with_context(compressed, context))
            }),
        }
    }
}

/// Adds what `write` writes to `out`, in `codec`. More than `limit` bytes is an error of kind `WriteZero`.
pub(super) fn compress(
    codec: Option<Codec>,
    out: &mut BytesMut,
    limit: usize,
    write: impl FnOnce(&mut BufWriter<&mut dyn Write>) -> io::Result<()>,
) -> io::Result<()> {
    let mut out = out.limit(limit).writer();
    let fill = |encoder: &mut dyn Write| {
        let mut buffered = BufWriter::with_capacity(BUFFER_BYTES, encoder);
        write(&mut buffered)?;
        // Unlike a flush, this ends no block of the encoder.
        buffered.into_inner().map(drop).map_err(io::IntoInnerError::into_error)
    };
    match codec {
        None => fill(&mut out),
        Some(Codec::Gzip) => {
            let mut encoder = flate2::write::GzEncoder::new(out, flate2::Compression::new(GZIP_LEVEL));
            fill(&mut encoder).and_then(|()| encoder.try_finish())
        }
        Some(Codec::Snappy) => {
            out.write_all(XERIAL_HEADER)?;
            fill(&mut SnappyBlocks(out, snap::raw::Encoder::new()))
        }
        Some(Codec::Lz4) => {
            let mut encoder = FrameEncoder::with_frame_info(FrameInfo::new().block_size(BlockSize::Max64KB), out);
            fill(&mut encoder).and_then(|()| Ok(encoder.try_finish()?))
        }
        Some(Codec::Zstd) => ZSTD_ENCODER.with_borrow_mut(|context| {
            context.reset(ResetDirective::SessionOnly).map_err(|_| io::Error::other("cannot reset zstd"))?;
            let mut encoder = zstd::stream::write::Encoder::with_context(out, context);
            fill(&mut encoder).and_then(|()| encoder.do_finish())
        }),
    }
}

/// Each write makes one block, with its length.
struct SnappyBlocks<W>(W, snap::raw::Encoder);

impl<W: Write> Write for SnappyBlocks<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(BUFFER_BYTES)];
        let block = self.1.compress_vec(bytes)?;
        self.0.write_all(&(block.len() as u32).to_be_bytes())?;
        self.0.write_all(&block).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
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
            return self.take(XERIAL_HEADER.len()).map(drop);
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
