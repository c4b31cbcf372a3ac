//! The records of `__consumer_offsets`.
//!
//! Offsets have Kafka's format, so that lag monitors can read them. A group's head and its members have key types
//! that Kafka does not use, and that its tools skip. No record depends on the order of other keys, so the log replays
//! the same however much of it is compacted.

use std::io;

use ballast_control::envelope;
use bytes::{Buf, BufMut};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Committed, text};
use crate::wire::put_varint;

const OFFSET_KEY: i16 = 1;
const HEAD_KEY: i16 = 0x4200;
const MEMBER_KEY: i16 = 0x4201;

const OFFSET_FORMAT: i16 = 4;
const TOPIC_ID_TAG: u64 = 0;
/// Not Kafka's, which has no format with both a topic id and an expiry. Its readers skip unknown tags.
const EXPIRY_TAG: u64 = 0x4200;
const MEMBERSHIP_FORMAT: u16 = 1;

/// What follows the group's name in a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Key<'a> {
    Offset(&'a str, i32),
    Head,
    Member(&'a str),
}

impl<'a> Key<'a> {
    pub(super) fn encode(self, group: &str, out: &mut Vec<u8>) {
        let (kind, name) = match self {
            Self::Offset(topic, _) => (OFFSET_KEY, Some(topic)),
            Self::Head => (HEAD_KEY, None),
            Self::Member(id) => (MEMBER_KEY, Some(id)),
        };
        out.put_i16(kind);
        for name in [group].into_iter().chain(name) {
            out.put_u16(name.len() as u16);
            out.put_slice(name.as_bytes());
        }
        if let Self::Offset(_, partition) = self {
            out.put_i32(partition);
        }
    }

    /// With the group's name.
    pub(super) fn decode(mut bytes: &'a [u8]) -> Option<(&'a str, Self)> {
        let name = |bytes: &mut &'a [u8]| {
            let length = bytes.try_get_u16().ok()?;
            str::from_utf8(bytes.split_off(..length.into())?).ok()
        };
        let (kind, group) = (bytes.try_get_i16().ok()?, name(&mut bytes)?);
        let key = match kind {
            OFFSET_KEY => Self::Offset(name(&mut bytes)?, bytes.try_get_i32().ok()?),
            HEAD_KEY => Self::Head,
            MEMBER_KEY => Self::Member(name(&mut bytes)?),
            _ => return None,
        };
        Some((group, key))
    }
}

impl Committed {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(64 + self.metadata.len());
        out.put_i16(OFFSET_FORMAT);
        out.put_i64(self.offset);
        out.put_i32(self.leader_epoch);
        put_varint(&mut out, self.metadata.len() as u64 + 1);
        out.put_slice(self.metadata.as_bytes());
        out.put_i64(self.time);
        put_varint(&mut out, 1 + u64::from(self.expiry.is_some()));
        let mut put_tagged = |tag, field: &[u8]| {
            put_varint(&mut out, tag);
            put_varint(&mut out, field.len() as u64);
            out.put_slice(field);
        };
        put_tagged(TOPIC_ID_TAG, self.topic.as_bytes());
        if let Some(expiry) = self.expiry {
            put_tagged(EXPIRY_TAG, &expiry.to_be_bytes());
        }
        out
    }

    pub(super) fn decode(mut bytes: &[u8]) -> Option<Self> {
        let bytes = &mut bytes;
        bytes.try_get_i16().ok().filter(|&format| format == OFFSET_FORMAT)?;
        let (offset, leader_epoch) = (bytes.try_get_i64().ok()?, bytes.try_get_i32().ok()?);
        let length = varint(bytes)?.checked_sub(1)?;
        let metadata = text(str::from_utf8(bytes.split_off(..length as usize)?).ok()?);
        let (time, mut topic, mut expiry) = (bytes.try_get_i64().ok()?, None, None);
        for _ in 0..varint(bytes)? {
            let (tag, length) = (varint(bytes)?, varint(bytes)?);
            let mut field = bytes.split_off(..length as usize)?;
            match tag {
                TOPIC_ID_TAG => topic = Uuid::from_slice(field).ok(),
                EXPIRY_TAG => expiry = field.try_get_i64().ok(),
                _ => {}
            }
        }
        Some(Self { topic: topic?, offset, leader_epoch, metadata, time, expiry })
    }
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let last = bytes.iter().take(5).position(|&byte| byte < 0x80)?;
    Some(bytes.split_off(..=last)?.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

/// A head, a member or a whole membership, under one of the two protocols.
#[derive(Serialize, Deserialize)]
pub(super) enum ByProtocol<A, B> {
    Classic(A),
    Consumer(B),
}

impl<A: Serialize, B: Serialize> ByProtocol<A, B> {
    pub(super) fn seal(&self) -> Vec<u8> {
        envelope::seal(MEMBERSHIP_FORMAT, self)
    }
}

impl<A: DeserializeOwned, B: DeserializeOwned> ByProtocol<A, B> {
    pub(super) fn open(bytes: &[u8]) -> io::Result<Self> {
        envelope::open(MEMBERSHIP_FORMAT, bytes).map_err(io::Error::other)
    }
}
