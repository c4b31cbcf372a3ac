//! The record that stands for a change, and its partition.

use ballast_broker::{ChangeRecord, Position};
use ballast_query::{Field, fields};
use ballast_shard::ChangeEvent;
use bson::{RawDocument, rawdoc};

use super::json;

/// Holds the largest document of text or binary data, and is well within what Kafka's clients take by default.
const MAX_VALUE_BYTES: usize = 32 << 20;
/// What a larger event goes without, in this order.
const DISPENSABLE: [&str; 2] = ["updateDescription", "fullDocument"];

/// Also tells whether the event had to be shortened.
pub(super) fn of(change: &ChangeEvent) -> (ChangeRecord, bool) {
    let (value, is_short) = value(&change.event, MAX_VALUE_BYTES);
    let position = Position { kafka_epoch: change.kafka_epoch, offset: change.offset };
    let key = whole(fields(&change.document_key), 2 * change.document_key.as_bytes().len());
    (
        ChangeRecord { position, timestamp: milliseconds(change.cluster_time), key: key.into(), value: value.into() },
        is_short,
    )
}

fn whole<'a>(fields: impl Iterator<Item = Field<'a>>, capacity: usize) -> Vec<u8> {
    json::object(fields, capacity, usize::MAX).expect("no text is over this limit")
}

fn value(event: &RawDocument, limit: usize) -> (Vec<u8>, bool) {
    let capacity = event.as_bytes().len() * 9 / 8 + 128;
    if let Some(text) = json::object(fields(event), capacity, limit) {
        return (text, false);
    }
    let without = |count: usize, limit| {
        let is_omitted = |field: &Field<'_>| DISPENSABLE[..count].contains(&field.name());
        let names: bson::RawArrayBuf = fields(event).filter(is_omitted).map(|field| field.name()).collect();
        let note = rawdoc! { "omitted": names };
        json::object(fields(event).filter(|field| !is_omitted(field)).chain(fields(&note)), 0, limit)
    };
    (without(1, limit).or_else(|| without(2, usize::MAX)).expect("no text is over this limit"), true)
}

/// Undoes [`ballast_control::clock::cluster_clock`], and never falls as the cluster time rises.
pub(crate) fn milliseconds(cluster_time: u64) -> i64 {
    let microseconds = u64::from(cluster_time as u32 >> 11);
    ((cluster_time >> 32) * 1000 + (microseconds / 1000).min(999)) as i64
}

/// As the Java client chooses it.
pub(super) fn partition(key: &[u8], partitions: u32) -> u32 {
    (murmur2(key) & 0x7fff_ffff) % partitions
}

fn murmur2(bytes: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    const MIXER: u32 = 0x5bd1_e995;
    let (words, rest) = bytes.as_chunks::<4>();
    let mut hash = words.iter().fold(SEED ^ bytes.len() as u32, |hash, &word| {
        let word = u32::from_le_bytes(word).wrapping_mul(MIXER);
        hash.wrapping_mul(MIXER) ^ (word ^ word >> 24).wrapping_mul(MIXER)
    });
    if !rest.is_empty() {
        hash = (hash ^ rest.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte))).wrapping_mul(MIXER);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(MIXER);
    hash ^ hash >> 15
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_hash_as_in_kafka() {
        for (key, hash) in [("21", -973_932_308), ("foobar", -790_332_482), ("abc", 479_470_107)] {
            assert_eq!(murmur2(key.as_bytes()) as i32, hash, "{key}");
        }
    }

    #[test]
    fn an_event_that_is_too_large_names_what_it_goes_without() {
        let event = rawdoc! { "a": 1, "fullDocument": "d".repeat(30), "updateDescription": "u".repeat(30) };
        let text = |limit| {
            let (text, is_short) = value(&event, limit);
            (String::from_utf8(text).unwrap().replace("dddddddddd", "").replace("uuuuuuuuuu", ""), is_short)
        };
        assert_eq!(text(108), (r#"{"a":1,"fullDocument":"","updateDescription":""}"#.into(), false));
        assert_eq!(text(107), (r#"{"a":1,"fullDocument":"","omitted":["updateDescription"]}"#.into(), true));
        assert_eq!(text(50), (r#"{"a":1,"omitted":["fullDocument","updateDescription"]}"#.into(), true));
    }

    #[test]
    fn a_records_time_is_that_of_the_cluster_clock() {
        let times = [7 << 32, 7 << 32 | 250_999 << 11, (8 << 32) - 1];
        assert_eq!(times.map(milliseconds), [7000, 7250, 7999]);
    }
}
