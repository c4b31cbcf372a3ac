//! OP_COMPRESSED: a message whose header stays plain, and whose rest is compressed.

use std::io::{self, Read, Write};

use bytes::{Buf, Bytes};

use crate::wire::{HEADER_BYTES, MAX_MESSAGE_BYTES, Malformed};

const OP_COMPRESSED: [u8; 4] = 2012_u32.to_le_bytes();
const OPCODE_AT: usize = HEADER_BYTES - 4;
/// The header, then the original opcode, the size of the original rest, and the compressor.
const PREFIX_BYTES: usize = HEADER_BYTES + 9;
/// Longer messages are handled off the network thread.
const INLINE_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compressor {
    Snappy = 1,
    Zlib = 2,
    Zstd = 3,
}

impl Compressor {
    pub(crate) const ALL: [(Self, &str); 3] = [(Self::Snappy, "snappy"), (Self::Zlib, "zlib"), (Self::Zstd, "zstd")];

    pub(crate) fn is_known(name: &str) -> bool {
        Self::ALL.iter().any(|(_, known)| *known == name)
    }

    /// How a message is compressed, and its length once expanded.
    pub(crate) fn of(start: &[u8], length: usize) -> Result<Option<(Self, usize)>, Malformed> {
        if start[OPCODE_AT..HEADER_BYTES] != OP_COMPRESSED {
            return Ok(None);
        }
        if length < PREFIX_BYTES {
            return Err(Malformed("it ends early"));
        }
        let mut rest = &start[HEADER_BYTES + 4..];
        let (expanded, id) = (HEADER_BYTES + rest.get_u32_le() as usize, rest.get_u8());
        match Self::ALL.iter().find(|(compressor, _)| *compressor as u8 == id) {
            None => Err(Malformed("its compressor is unknown")),
            Some(_) if expanded > MAX_MESSAGE_BYTES => Err(Malformed("it expands to more than 48,000,000 bytes")),
            Some(&(compressor, _)) => Ok(Some((compressor, expanded))),
        }
    }

    /// The original of a message for which [`Compressor::of`] gave `length`.
    pub(crate) async fn expand(self, message: Bytes, length: usize) -> io::Result<Bytes> {
        run(length.max(message.len()), move || {
            let mut plain = vec![0; length];
            let (header, rest) = plain.split_at_mut(HEADER_BYTES);
            header.copy_from_slice(&header_with(&message, length, &message[HEADER_BYTES..][..4]));
            let packed = &message[PREFIX_BYTES..];
            let filled = match self {
                Self::Snappy => snap::raw::Decoder::new().decompress(packed, rest)?,
                Self::Zstd => zstd::bulk::decompress_to_buffer(packed, rest)?,
                Self::Zlib => {
                    let mut decoder = flate2::bufread::ZlibDecoder::new(packed);
                    decoder.read_exact(rest)?;
                    // Reading to the end checks the checksum.
                    rest.len() + decoder.read(&mut [0])?
                }
            };
            if filled != rest.len() {
                return Err(io::Error::other(Malformed("it does not expand to the size that it declares")));
            }
            Ok(plain)
        })
        .await
    }

    /// The fastest levels are used, since an agent pays for them with every reply.
    pub(crate) async fn compress(self, message: Vec<u8>) -> io::Result<Bytes> {
        run(message.len(), move || {
            let rest = &message[HEADER_BYTES..];
            let packed = match self {
                Self::Snappy => snap::raw::Encoder::new().compress_vec(rest)?,
                Self::Zstd => zstd::bulk::compress(rest, 1)?,
                Self::Zlib => {
                    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
                    encoder.write_all(rest)?;
                    encoder.finish()?
                }
            };
            let header = header_with(&message, PREFIX_BYTES + packed.len(), &OP_COMPRESSED);
            let size = (rest.len() as u32).to_le_bytes();
            Ok([&header, &message[OPCODE_AT..HEADER_BYTES], &size, &[self as u8], &packed].concat())
        })
        .await
    }
}

fn header_with(message: &[u8], length: usize, opcode: &[u8]) -> Vec<u8> {
    [&(length as u32).to_le_bytes(), &message[4..OPCODE_AT], opcode].concat()
}

async fn run(bytes: usize, work: impl FnOnce() -> io::Result<Vec<u8>> + Send + 'static) -> io::Result<Bytes> {
    let done = if bytes <= INLINE_BYTES { work() } else { tokio::task::spawn_blocking(work).await? };
    done.map(Bytes::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn expand(message: &[u8]) -> io::Result<Bytes> {
        let (compressor, length) = Compressor::of(message, message.len()).map_err(io::Error::other)?.unwrap();
        compressor.expand(Bytes::copy_from_slice(message), length).await
    }

    #[tokio::test]
    async fn a_message_expands_only_if_it_is_whole_and_has_its_declared_size() {
        for ((compressor, _), size) in Compressor::ALL.into_iter().flat_map(|known| [(known, 300), (known, 100_000)]) {
            let header = [HEADER_BYTES as u32 + size, 7, 8, 2013].map(u32::to_le_bytes).concat();
            let plain = [header, (0..=250).cycle().take(size as usize).collect()].concat();
            assert_eq!(Compressor::of(&plain, plain.len()), Ok(None));
            let packed = compressor.compress(plain.clone()).await.unwrap().to_vec();
            assert_eq!(expand(&packed).await.unwrap(), plain);
            for cut in [HEADER_BYTES, PREFIX_BYTES, packed.len() / 2] {
                assert!(expand(&packed[..cut]).await.is_err(), "{compressor:?} cut at {cut}");
            }
            for wrong in [0, size - 1, size + 1, MAX_MESSAGE_BYTES as u32, u32::MAX] {
                let mut lying = packed.clone();
                lying[HEADER_BYTES + 4..][..4].copy_from_slice(&wrong.to_le_bytes());
                assert!(expand(&lying).await.is_err(), "{compressor:?} declares {wrong}");
            }
        }
    }
}
