//! Kafka's primitive types, for the messages that `kafka-protocol` would copy or decode without a bound.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::protocol::buf::ByteBuf;
use kafka_protocol::protocol::{Decodable, StrBytes};
use uuid::Uuid;

use crate::error::Hangup;
use crate::topics::TopicKey;

/// The topics and partitions that one request may list. An entry takes far more memory than its bytes on the wire.
pub(crate) const MAX_ENTRIES: usize = 65_536;

/// The same bound for the requests that `kafka-protocol` decodes. A committed offset has six fields.
const MAX_FIELDS: usize = 4 * MAX_ENTRIES;

/// One value for each partition, grouped as in the request.
pub(crate) type ByTopic<T> = Vec<(TopicKey, Vec<T>)>;

/// Takes a frame apart without copying it.
pub(crate) struct Reader {
    rest: BytesMut,
    /// Whether lengths are varints, and structures end with tagged fields.
    pub(crate) flexible: bool,
    /// From the request's header.
    pub(crate) client_id: Bytes,
    entries_left: usize,
}

impl Reader {
    pub(crate) fn new(frame: BytesMut) -> Self {
        Self { rest: frame, flexible: false, client_id: Bytes::new(), entries_left: MAX_ENTRIES }
    }

    #[cfg(test)]
    pub(crate) fn rest(&mut self) -> &mut BytesMut {
        &mut self.rest
    }

    /// The rest of the frame, as one of `kafka-protocol`'s messages.
    pub(crate) fn message<T: Decodable>(self, version: i16) -> Result<T, Hangup> {
        let mut metered = Metered { rest: self.rest.freeze(), fields_left: MAX_FIELDS };
        T::decode(&mut metered, version).map_err(|error| match metered.fields_left {
            0 => Hangup::Malformed(format!("it has more than {MAX_FIELDS} fields")),
            _ => Hangup::Malformed(error.to_string()),
        })
    }

    pub(crate) fn i8(&mut self) -> Result<i8, Hangup> {
        Ok(self.rest.try_get_i8()?)
    }

    pub(crate) fn i16(&mut self) -> Result<i16, Hangup> {
        Ok(self.rest.try_get_i16()?)
    }

    pub(crate) fn i32(&mut self) -> Result<i32, Hangup> {
        Ok(self.rest.try_get_i32()?)
    }

    pub(crate) fn i64(&mut self) -> Result<i64, Hangup> {
        Ok(self.rest.try_get_i64()?)
    }

    pub(crate) fn uuid(&mut self) -> Result<Uuid, Hangup> {
        Ok(Uuid::from_u128(self.rest.try_get_u128()?))
    }

    fn varint(&mut self) -> Result<i64, Hangup> {
        let mut value = 0;
        for shift in (0..35).step_by(7) {
            let byte = self.rest.try_get_u8()?;
            value |= i64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Hangup::Malformed("a varint has more than 5 bytes".into()))
    }

    /// A count of bytes or entries, which the rest of the frame must be able to hold. `None` is null.
    fn length(&mut self, fixed: fn(&mut Self) -> Result<i32, Hangup>) -> Result<Option<usize>, Hangup> {
        match if self.flexible { self.varint()? - 1 } else { fixed(self)?.into() } {
            -1 => Ok(None),
            length => self.fitting(length).map(Some),
        }
    }

    fn fitting(&self, length: i64) -> Result<usize, Hangup> {
        let left = self.rest.len();
        let fitting = usize::try_from(length).ok().filter(|&length| length <= left);
        fitting.ok_or_else(|| Hangup::Malformed(format!("a length is {length}, and {left} bytes are left")))
    }

    pub(crate) fn bytes(&mut self) -> Result<Option<BytesMut>, Hangup> {
        Ok(self.length(Self::i32)?.map(|length| self.rest.split_to(length)))
    }

    /// The bytes of a string that nothing reads as text.
    pub(crate) fn raw_string(&mut self) -> Result<Option<BytesMut>, Hangup> {
        match self.length(|reader| reader.i16().map(i32::from))? {
            Some(length) if length > i16::MAX as usize => Err(Hangup::Malformed("a string is over 32767 bytes".into())),
            length => Ok(length.map(|length| self.rest.split_to(length))),
        }
    }

    pub(crate) fn string(&mut self) -> Result<Option<StrBytes>, Hangup> {
        let text = self.raw_string()?.map(|bytes| StrBytes::from_utf8(bytes.freeze()));
        text.transpose().map_err(|_| Hangup::Malformed("a string is not UTF-8".into()))
    }

    /// Skips the tagged fields that end a structure.
    pub(crate) fn tags(&mut self) -> Result<(), Hangup> {
        if self.flexible {
            let count = self.varint()?;
            self.spend_entries(count as usize)?;
            for _ in 0..count {
                let (_tag, size) = (self.varint()?, self.varint()?);
                self.rest.advance(self.fitting(size)?);
            }
        }
        Ok(())
    }

    fn spend_entries(&mut self, count: usize) -> Result<(), Hangup> {
        let too_many = || Hangup::Malformed(format!("it lists more than {MAX_ENTRIES} topics and partitions"));
        self.entries_left = self.entries_left.checked_sub(count).ok_or_else(too_many)?;
        Ok(())
    }

    /// An array of structures. `fields` reads one, without its tagged fields.
    pub(crate) fn structures<T>(
        &mut self,
        mut fields: impl FnMut(&mut Self) -> Result<T, Hangup>,
    ) -> Result<Option<Vec<T>>, Hangup> {
        let Some(count) = self.length(Self::i32)? else { return Ok(None) };
        self.spend_entries(count)?;
        let mut structures = Vec::with_capacity(count);
        for _ in 0..count {
            structures.push(fields(self)?);
            self.tags()?;
        }
        Ok(Some(structures))
    }

    /// An array of topics, each with an array of partitions.
    pub(crate) fn topics<T>(
        &mut self,
        by_id: bool,
        mut partition: impl FnMut(&mut Self) -> Result<T, Hangup>,
    ) -> Result<ByTopic<T>, Hangup> {
        let topics = self.structures(|reader| {
            Ok((reader.topic(by_id)?, reader.structures(&mut partition)?.ok_or_else(|| null("a list of partitions"))?))
        })?;
        topics.ok_or_else(|| null("the list of topics"))
    }

    pub(crate) fn topic(&mut self, by_id: bool) -> Result<TopicKey, Hangup> {
        if by_id {
            self.uuid().map(TopicKey::Id)
        } else {
            self.string()?.map(TopicKey::Name).ok_or_else(|| null("a topic's name"))
        }
    }

    /// An array of partition numbers.
    pub(crate) fn indexes(&mut self) -> Result<Vec<i32>, Hangup> {
        let count = self.length(Self::i32)?.ok_or_else(|| null("a list of partitions"))?;
        self.spend_entries(count)?;
        (0..count).map(|_| self.i32()).collect()
    }

    /// Reads an isolation level.
    pub(crate) fn is_read_committed(&mut self) -> Result<bool, Hangup> {
        match self.i8()? {
            level @ (0 | 1) => Ok(level == 1),
            level => Err(Hangup::Malformed(format!("its isolation level is {level}, not 0 or 1"))),
        }
    }
}

fn null(what: &str) -> Hangup {
    Hangup::Malformed(format!("{what} is null"))
}

/// Bytes that seem to end after a number of reads.
struct Metered {
    rest: Bytes,
    fields_left: usize,
}

impl Buf for Metered {
    fn remaining(&self) -> usize {
        if self.fields_left == 0 { 0 } else { self.rest.len() }
    }

    fn chunk(&self) -> &[u8] {
        &self.rest
    }

    fn advance(&mut self, count: usize) {
        self.fields_left = self.fields_left.saturating_sub(1);
        self.rest.advance(count);
    }
}

impl ByteBuf for Metered {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.rest.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.rest.split_to(size)
    }
}

/// The encodings that depend on whether a version is flexible.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub(crate) flexible: bool,
}

impl Layout {
    /// The length of an array or of bytes. `None` is null.
    pub(crate) fn put_length(self, out: &mut Vec<u8>, length: Option<usize>) {
        if self.flexible {
            put_varint(out, length.map_or(0, |length| length as u64 + 1));
        } else {
            out.put_i32(length.map_or(-1, |length| length as i32));
        }
    }

    pub(crate) fn put_string(self, out: &mut Vec<u8>, text: Option<&str>) {
        if self.flexible {
            self.put_length(out, text.map(str::len));
        } else {
            out.put_i16(text.map_or(-1, |text| text.len() as i16));
        }
        out.put_slice(text.unwrap_or_default().as_bytes());
    }

    /// Ends a structure with those tagged fields that have a value. The position of each is its tag.
    pub(crate) fn put_tags(self, out: &mut Vec<u8>, fields: &[Option<Vec<u8>>]) {
        if self.flexible {
            put_varint(out, fields.iter().flatten().count() as u64);
            for (tag, field) in (0..).zip(fields) {
                let Some(field) = field else { continue };
                put_varint(out, tag);
                put_varint(out, field.len() as u64);
                out.put_slice(field);
            }
        }
    }
}

pub(crate) fn put_varint(out: &mut impl BufMut, mut value: u64) {
    while value >= 0x80 {
        out.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    out.put_u8(value as u8);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_of_too_many_fields_is_refused() {
        let decode = |count: usize| {
            let mut frame = BytesMut::new();
            frame.put_i32(count as i32);
            frame.put_bytes(0, 2 * count);
            Reader::new(frame).message::<kafka_protocol::messages::DeleteGroupsRequest>(0)
        };
        assert_eq!(decode(MAX_ENTRIES).unwrap().groups_names.len(), MAX_ENTRIES);
        assert!(decode(MAX_FIELDS + 1).unwrap_err().to_string().contains("more than 262144 fields"));
    }

    #[test]
    fn counts_are_checked_before_anything_is_reserved() {
        for (count, padding, cause) in [
            (i32::MAX, 100, "100 bytes are left"),
            (-2, 100, "a length is -2"),
            (-1, 0, "is null"),
            (MAX_ENTRIES as i32 + 1, 1 << 20, "more than 65536"),
        ] {
            let mut frame = BytesMut::new();
            frame.put_i32(count);
            frame.put_bytes(0, padding);
            let error = Reader::new(frame).topics(false, Reader::i32).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
