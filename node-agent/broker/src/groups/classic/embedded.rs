//! The subscriptions and assignments that consumers put into the classic protocol's opaque bytes.

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::messages::{ConsumerProtocolAssignment, ConsumerProtocolSubscription};
use kafka_protocol::protocol::{Decodable, Encodable, Message};

use crate::wire::Reader;

pub(in crate::groups) fn subscription(bytes: &[u8]) -> Option<ConsumerProtocolSubscription> {
    decode(bytes)
}

/// No bytes assign nothing.
pub(in crate::groups) fn assignment(bytes: &[u8]) -> Option<ConsumerProtocolAssignment> {
    if bytes.is_empty() { Some(ConsumerProtocolAssignment::default()) } else { decode(bytes) }
}

/// Later versions only add fields at the end.
fn decode<T: Decodable + Message>(mut bytes: &[u8]) -> Option<T> {
    let version = bytes.try_get_i16().ok()?.min(T::VERSIONS.max);
    Reader::new(bytes.into()).message(version).ok()
}

/// In version 0, which every client reads, and to which no later one adds.
pub(in crate::groups) fn encode(assignment: &ConsumerProtocolAssignment) -> Bytes {
    let mut bytes = Vec::new();
    bytes.put_i16(0);
    assignment.encode(&mut bytes, 0).expect("topic names are short");
    bytes.into()
}
