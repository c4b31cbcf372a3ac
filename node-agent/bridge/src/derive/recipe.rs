//! What a record does to a derived collection. It depends on nothing but the record and the pipeline.

use std::io;
use std::ops::ControlFlow;

use ballast_broker::{Portion, WholeRecord};
use ballast_control::catalog::KeyField;
use ballast_control::key::{self, RangeSet};
use ballast_query::pipeline::PerDocument;
use ballast_query::{Value, Writer, fields, find, prepare_insert, shard_key};
use ballast_shard::{Effect, SourceRecord, Stretch};
use bson::spec::BinarySubtype;
use bson::{RawDocument, RawDocumentBuf};
use xxhash_rust::xxh3::xxh3_64;

use super::json;
use crate::publish::record::milliseconds;

/// Room for the largest document, with its types spelled out.
const MAX_VALUE_BYTES: usize = 64 << 20;
/// Of a key, and of its `_id` as the store encodes it. A shard stores that twice in a document's key.
const MAX_KEY_BYTES: usize = 15_000;
/// A small batch can expand to much, and so can a small document. The rest is read again.
pub(super) const PREPARED_BYTES: usize = 4 << 20;
const RECORD_OVERHEAD_BYTES: usize = 160;

pub(super) struct Recipe {
    pipeline: PerDocument,
    shard_key: Vec<KeyField>,
    keys: RangeSet,
}

impl Recipe {
    /// For the shard that owns `keys`.
    pub(super) fn new(pipeline: &[u8], shard_key: Vec<KeyField>, keys: RangeSet) -> ballast_query::Result<Self> {
        let stages = ballast_query::validate(pipeline, ballast_query::MAX_DOCUMENT_DEPTH)?;
        Ok(Self { pipeline: PerDocument::parse(stages)?, shard_key, keys })
    }

    /// One for each portion. Blocks.
    pub(super) fn stretches(&self, portions: &[(u32, Portion)]) -> io::Result<Vec<Stretch>> {
        let (mut stretches, mut bytes) = (Vec::new(), 0);
        for (partition, portion) in portions {
            let (mut records, has_room) = (Vec::new(), bytes < PREPARED_BYTES);
            let take = |record: WholeRecord<'_>| {
                records.extend(self.record(record).inspect(|record| bytes += weight(record)));
                if bytes < PREPARED_BYTES { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            };
            let to = if has_room { portion.visit(MAX_VALUE_BYTES + 1, take)? } else { portion.from };
            let &Portion { from, horizon, cleaned_to, .. } = portion;
            stretches.push(Stretch { partition: *partition, from, to, horizon, cleaned_to, records });
        }
        Ok(stretches)
    }

    /// `None` if it is another shard's.
    fn record(&self, WholeRecord { offset, timestamp, key, value }: WholeRecord<'_>) -> Option<SourceRecord> {
        let mut place = Vec::new();
        let named = identify(key).and_then(|(id, variant)| {
            shard_key(&self.shard_key, &id, &mut place).map_err(|error| error.message)?;
            Ok((id, variant))
        });
        if !self.keys.contains(&place) {
            return None;
        }
        let mut time = None;
        let (id, variant, effect) = match named {
            Ok((id, variant)) => {
                let effect = value.map_or(Ok(Effect::Delete), |value| {
                    let parsed = parse_value(value)?;
                    time = time_of_change(&parsed);
                    self.effect(&id, &parsed)
                });
                let effect = effect.unwrap_or_else(Effect::Skip);
                (Some(id), variant, effect)
            }
            Err(cause) => (None, 0, Effect::Skip(cause)),
        };
        let (timestamp, tick) = time.unwrap_or((timestamp, 0));
        Some(SourceRecord { offset, timestamp, tick, shard_key: place, id, variant, effect })
    }

    fn effect(&self, id: &RawDocument, value: &RawDocument) -> Result<Effect, String> {
        let input = with_id(id, value);
        let output = self.pipeline.apply(&input).map_err(|error| format!("the pipeline failed: {error}"))?;
        let Some(output) = output.map(|output| with_id(id, &output)) else { return Ok(Effect::Delete) };
        prepare_insert(&output).map_err(|error| error.message)?;
        Ok(Effect::Put(output))
    }
}

fn parse_value(value: &[u8]) -> Result<RawDocumentBuf, String> {
    if value.len() > MAX_VALUE_BYTES {
        return Err(format!("the value is longer than {} MiB", MAX_VALUE_BYTES >> 20));
    }
    json::parse(value).map_err(|cause| format!("the value is not a JSON object: {cause}"))
}

/// The timestamp and tick of a change event. Its record's timestamp is too coarse, and may be that of the append.
fn time_of_change(value: &RawDocument) -> Option<(i64, u32)> {
    let Value::Timestamp(time) = find(value, "clusterTime")?.value() else { return None };
    find(value, "documentKey").map(|_| (milliseconds(time), time as u32))
}

fn weight(record: &SourceRecord) -> usize {
    let effect = match &record.effect {
        Effect::Put(new) => new.as_bytes().len(),
        Effect::Delete => 0,
        Effect::Skip(cause) => cause.len(),
    };
    RECORD_OVERHEAD_BYTES + record.shard_key.len() + record.id.as_ref().map_or(0, |id| id.as_bytes().len()) + effect
}

/// A document of the `_id` that a key names, and a hash of what else the key says.
fn identify(key: Option<&[u8]>) -> Result<(RawDocumentBuf, u64), String> {
    let too_long = || format!("the key is longer than {MAX_KEY_BYTES} bytes");
    let key = key.ok_or("the record has no key")?;
    if key.len() > MAX_KEY_BYTES {
        return Err(too_long());
    }
    let object = key.trim_ascii_start().starts_with(b"{").then(|| json::parse(key).ok()).flatten();
    let named = object.as_deref().and_then(|object| Some((find(object, "_id")?.value(), object)));
    let plain = || str::from_utf8(key).map_or(Value::Binary(BinarySubtype::Generic, key), Value::String);
    let (value, mut encoded) = (named.map_or_else(plain, |(id, _)| id), Vec::new());
    key::encode(value, &mut encoded);
    if encoded.len() > MAX_KEY_BYTES + 8 {
        return Err(too_long());
    }
    let mut id = Writer::with_capacity(key.len() + 16);
    id.value("_id", value);
    let id = id.finish();
    prepare_insert(&id).map_err(|error| error.message)?;
    encoded.clear();
    let others = named.into_iter().flat_map(|(_, object)| fields(object)).filter(|field| field.name() != "_id");
    others.for_each(|field| key::encode(field.value(), &mut encoded));
    Ok((id, xxh3_64(&encoded)))
}

/// With this `_id` in front, and no other.
fn with_id(id: &RawDocument, rest: &RawDocument) -> RawDocumentBuf {
    let mut out = Writer::with_capacity(id.as_bytes().len() + rest.as_bytes().len());
    fields(id).chain(fields(rest).filter(|field| field.name_bytes() != b"_id")).for_each(|field| out.copy(&field));
    out.finish()
}

#[cfg(test)]
mod tests {
    use ballast_control::Offset;
    use ballast_control::key::KeyRange;
    use bson::{Binary, rawdoc};

    use super::*;

    fn run(keys: RangeSet, key: Option<&[u8]>, value: Option<&str>) -> Option<Effect> {
        let stages =
            rawdoc! { "0": { "$match": { "n": { "$ne": 9 } } }, "1": { "$set": { "n": { "$abs": "$n" }, "_id": 0 } } };
        let recipe = Recipe::new(stages.as_bytes(), vec![KeyField { path: "_id".into(), hashed: true }], keys).unwrap();
        let record = WholeRecord { offset: Offset(0), timestamp: 0, key, value: value.map(str::as_bytes) };
        recipe.record(record).map(|record| record.effect)
    }

    #[test]
    fn the_key_names_the_document_whatever_the_value_and_the_pipeline_say() {
        let binary = Binary { subtype: BinarySubtype::Generic, bytes: vec![255] };
        for (key, expected) in [
            (&b"42"[..], rawdoc! { "_id": "42", "n": 1 }),
            (br#"{"region":"eu","_id":{"$numberLong":"42"}}"#, rawdoc! { "_id": 42_i64, "n": 1 }),
            (br#"{"id":1}"#, rawdoc! { "_id": r#"{"id":1}"#, "n": 1 }),
            (&[255], rawdoc! { "_id": binary, "n": 1 }),
        ] {
            assert_eq!(
                run(RangeSet::everything(), Some(key), Some(r#"{"n":-1,"_id":7}"#)),
                Some(Effect::Put(expected))
            );
        }
        for value in [None, Some(r#"{"n":9}"#)] {
            assert_eq!(run(RangeSet::everything(), Some(b"a"), value), Some(Effect::Delete));
        }
    }

    #[test]
    fn a_bad_record_is_skipped_by_exactly_one_shard() {
        let (long, mut middle) = (vec![b'k'; MAX_KEY_BYTES + 1], Vec::new());
        key::encode(Value::Int64(0), &mut middle);
        let halves = [KeyRange { min: Vec::new(), max: Some(middle.clone()) }, KeyRange { min: middle, max: None }];
        for (key, value, cause) in [
            (None, "{}", "no key"),
            (Some(&long[..]), "{}", "the key is longer"),
            (Some(br#"{"_id":[1]}"#), "{}", "cannot be an array"),
            (Some(b"a"), "[1]", "not a JSON object"),
            (Some(b"b"), "", "not a JSON object"),
            (Some(b"c"), r#"{"n":"text"}"#, "the pipeline failed"),
        ] {
            let effects: Vec<_> =
                halves.iter().filter_map(|half| run([half.clone()].into_iter().collect(), key, Some(value))).collect();
            assert!(matches!(&effects[..], [Effect::Skip(given)] if given.contains(cause)), "{effects:?}");
        }
    }

    #[test]
    fn a_change_event_ranks_by_its_cluster_time() {
        let shard_key = vec![KeyField { path: "_id".into(), hashed: true }];
        let recipe = Recipe::new(rawdoc! {}.as_bytes(), shard_key, RangeSet::everything()).unwrap();
        let rank = |field: &str, tick: u32| {
            let value = format!(r#"{{"{field}":{{}},"clusterTime":{{"$timestamp":{{"t":7,"i":{tick}}}}}}}"#);
            let record =
                WholeRecord { offset: Offset(0), timestamp: 9, key: Some(b"a"), value: Some(value.as_bytes()) };
            recipe.record(record).map(|record| (record.timestamp, record.tick)).unwrap()
        };
        assert_eq!([rank("documentKey", 1), rank("documentKey", 2), rank("other", 2)], [(7000, 1), (7000, 2), (9, 0)]);
    }
}
