//! A stored value with its format version and checksum: `version: u16, crc32c: u32, postcard`, big-endian.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

const HEADER_BYTES: usize = 6;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum OpenError {
    #[error("it has format version {found}, and this build reads version {known}")]
    Version { found: u16, known: u16 },
    #[error("it is damaged")]
    Damaged,
}

pub fn seal<T: Serialize + ?Sized>(version: u16, value: &T) -> Vec<u8> {
    let mut bytes = postcard::to_extend(value, vec![0; HEADER_BYTES]).expect("stored values serialize");
    bytes[..2].copy_from_slice(&version.to_be_bytes());
    let checksum = checksum(&bytes);
    bytes[2..HEADER_BYTES].copy_from_slice(&checksum);
    bytes
}

pub fn open<T: DeserializeOwned>(version: u16, bytes: &[u8]) -> Result<T, OpenError> {
    if bytes.len() < HEADER_BYTES || bytes[2..HEADER_BYTES] != checksum(bytes) {
        return Err(OpenError::Damaged);
    }
    match u16::from_be_bytes([bytes[0], bytes[1]]) {
        found if found == version => postcard::from_bytes(&bytes[HEADER_BYTES..]).map_err(|_| OpenError::Damaged),
        found => Err(OpenError::Version { found, known: version }),
    }
}

/// Covers the version too, so that rot there does not look like a newer format.
fn checksum(sealed: &[u8]) -> [u8; 4] {
    let version = u32::from(u16::from_be_bytes([sealed[0], sealed[1]]));
    (crc_fast::crc32_iscsi(&sealed[HEADER_BYTES..]) ^ version).to_be_bytes()
}

/// Replaces the file at `path`. After a crash it holds the old bytes or the new ones.
pub fn replace_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let staged = path.with_added_extension("new");
    let mut file = File::create(&staged)?;
    file.write_all(bytes)?;
    file.sync_data()?;
    fs::rename(&staged, path)?;
    File::open(path.with_file_name("."))?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_flipped_bit_or_lost_tail_is_damage() {
        let sealed = seal(1, "ballast");
        assert_eq!(open::<String>(1, &sealed).as_deref(), Ok("ballast"));
        for bit in 0..sealed.len() * 8 {
            let mut rotten = sealed.clone();
            rotten[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(open::<String>(1, &rotten), Err(OpenError::Damaged));
            assert_eq!(open::<String>(1, &sealed[..bit / 8]), Err(OpenError::Damaged));
        }
    }

    #[test]
    fn another_version_is_named() {
        assert_eq!(open::<String>(1, &seal(2, "ballast")), Err(OpenError::Version { found: 2, known: 1 }));
    }
}
