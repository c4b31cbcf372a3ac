//! A block, filter or large value as it is stored: its bytes, whether they are compressed, and a CRC32C of both.

use std::io::{self, Write};

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest};
use serde::{Deserialize, Serialize};

pub(crate) const TRAILER_BYTES: usize = 5;

/// Where a frame lies in its table.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub(super) offset: u64,
    pub(crate) length: usize,
}

/// Returns the frame's length.
pub(super) fn write(out: &mut dyn Write, bytes: &[u8], compress: bool) -> io::Result<usize> {
    let compressed = compress.then(|| lz4_flex::block::compress_prepend_size(bytes));
    let compressed = compressed.filter(|compressed| compressed.len() < bytes.len() / 8 * 7);
    let (body, flag) = (compressed.as_deref().unwrap_or(bytes), [u8::from(compressed.is_some())]);
    let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
    digest.update(body);
    digest.update(&flag);
    for part in [body, &flag, &(digest.finalize() as u32).to_le_bytes()] {
        out.write_all(part)?;
    }
    Ok(body.len() + TRAILER_BYTES)
}

/// `None` if the frame is damaged.
pub(super) fn open(mut frame: Bytes) -> Option<Bytes> {
    let (checked, checksum) = frame.split_last_chunk()?;
    let (&flag, body) = checked.split_last()?;
    if crc_fast::crc32_iscsi(checked) != u32::from_le_bytes(*checksum) {
        return None;
    }
    if flag != 0 {
        return lz4_flex::block::decompress_size_prepended(body).ok().map(Bytes::from);
    }
    frame.truncate(body.len());
    Some(frame)
}
