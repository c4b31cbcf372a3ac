//! Which shards a document or a filter goes to.

use ballast_control::OwnerId;
use ballast_control::catalog::KeyField;
use ballast_control::key::{KeyRange, RangeSet};
use ballast_query::{Filter, Result, encode_key_field, shard_key};
use bson::RawDocument;

use crate::owners::Owners;

/// Lists on several fields of a key multiply. Past this size, the later fields are left to the filter.
const MAX_PRODUCT_BYTES: usize = 1 << 20;
const MAX_PRODUCT_RANGES: usize = 10_000;

pub(crate) struct Targets {
    /// Each shard that can hold a match, with the ranges to look in.
    pub(crate) shards: Vec<(OwnerId, RangeSet)>,
    /// The filter fixes the whole shard key.
    pub(crate) exact: bool,
}

pub(crate) fn of_document(owners: &Owners<'_>, document: &RawDocument) -> Result<OwnerId> {
    let mut key = Vec::new();
    shard_key(&owners.collection.shard_key, document, &mut key)?;
    Ok(owners.of_key(&key))
}

pub(crate) fn of_filter(owners: &Owners<'_>, filter: &Filter) -> Targets {
    let (ranges, exact) = key_ranges(&owners.collection.shard_key, filter);
    Targets { shards: owners.of_ranges(&ranges), exact }
}

/// Ascending ranges of the shard key that hold every match, and whether they are a single key.
fn key_ranges(fields: &[KeyField], filter: &Filter) -> (Vec<KeyRange>, bool) {
    let mut prefixes = vec![Vec::new()];
    let whole = |prefixes: &[Vec<u8>]| prefixes.iter().map(|prefix| KeyRange::prefixed(prefix)).collect();
    for (position, field) in fields.iter().enumerate() {
        let fits = |prefixes: &[Vec<u8>], count: usize, bytes: usize| {
            let prefix_bytes: usize = prefixes.iter().map(Vec::len).sum();
            let product_bytes = prefix_bytes.saturating_mul(count).max(bytes.saturating_mul(prefixes.len()));
            let most_ranges = MAX_PRODUCT_RANGES.max(count).max(prefixes.len());
            position == 0 || (product_bytes <= MAX_PRODUCT_BYTES && prefixes.len().saturating_mul(count) <= most_ranges)
        };
        let Some(values) = filter.points(&field.path) else {
            let bounds = filter.bounds(&field.path).filter(|bounds| {
                let bytes = bounds.iter().map(|interval| interval.start.len() + interval.end.len()).sum();
                !field.hashed && fits(&prefixes, bounds.len(), bytes)
            });
            let Some(bounds) = bounds else { return (whole(&prefixes), false) };
            let bounds: Vec<_> = bounds.into_iter().map(KeyRange::from).collect();
            return (
                prefixes.iter().flat_map(|prefix| bounds.iter().map(|range| range.under(prefix))).collect(),
                false,
            );
        };
        let encode = |value| {
            let mut part = Vec::new();
            encode_key_field(field, value, &mut part);
            part
        };
        let mut parts: Vec<_> = values.into_iter().map(encode).collect();
        parts.sort_unstable();
        parts.dedup();
        if !fits(&prefixes, parts.len(), parts.iter().map(Vec::len).sum()) {
            return (whole(&prefixes), false);
        }
        prefixes = prefixes.iter().flat_map(|prefix| parts.iter().map(|part| [&prefix[..], part].concat())).collect();
    }
    (whole(&prefixes), prefixes.len() == 1)
}

#[cfg(test)]
pub(crate) mod tests {
    use ballast_control::catalog::{Catalog, Chunk, Collection, Cut, Namespace};
    use ballast_control::key;
    use bson::{RawBson, RawDocumentBuf, rawbson, rawdoc};

    use super::*;

    /// Each chunk is on the shard with its index as id.
    pub(crate) fn collection(fields: &[(&str, bool)], bounds: &[&[i64]]) -> Collection {
        let chunk = |(shard, bound): (u64, &&[i64])| {
            let mut min = Vec::new();
            bound.iter().for_each(|&value| key::encode(ballast_query::Value::Int64(value), &mut min));
            Chunk::new(Cut { key: min, document: Vec::new() }, OwnerId(shard))
        };
        let namespace = Namespace { database: "d".into(), collection: "c".into() };
        let shard_key = fields.iter().map(|&(path, hashed)| KeyField { path: path.into(), hashed }).collect();
        Collection::new(OwnerId(9), namespace, shard_key, (0..).zip(bounds).map(chunk).collect())
    }

    fn shards(collection: &Collection, filter: RawDocumentBuf) -> (Vec<u64>, bool) {
        let filter = Filter::parse(&filter, &Default::default()).unwrap();
        let targets = of_filter(&Owners::new(&Catalog::default(), collection), &filter);
        (targets.shards.iter().map(|(shard, _)| shard.0).collect(), targets.exact)
    }

    #[test]
    fn a_filter_goes_only_where_its_key_can_be() {
        let ranged = collection(&[("a", false), ("b", false)], &[&[], &[5, 0], &[5, 10], &[9, 0]]);
        assert_eq!(shards(&ranged, rawdoc! { "a": 5.0, "b": 10 }), (vec![2], true));
        assert_eq!(shards(&ranged, rawdoc! { "a": 5 }), (vec![0, 1, 2], false));
        assert_eq!(shards(&ranged, rawdoc! { "a": 5, "b": { "$gte": 0, "$lt": 10 } }), (vec![1], false));
        assert_eq!(shards(&ranged, rawdoc! { "a": { "$gt": 5 } }), (vec![2, 3], false));
        assert_eq!(shards(&ranged, rawdoc! { "b": 1 }), (vec![0, 1, 2, 3], false));
        assert_eq!(shards(&ranged, rawdoc! { "a": { "$in": [] } }), (vec![], false));
        let hashed = collection(&[("a", true)], &[&[], &[0]]);
        assert_eq!(shards(&hashed, rawdoc! { "a": 1 }), (vec![1], true));
        assert_eq!(shards(&hashed, rawdoc! { "a": { "$gt": 1 } }), (vec![0, 1], false));
        assert_eq!(shards(&collection(&[], &[&[]]), rawdoc! { "a": { "$gt": 1 } }), (vec![0], true));
    }

    #[test]
    fn long_lists_on_two_fields_do_not_multiply() {
        let fields = collection(&[("a", false), ("b", false)], &[&[]]).shard_key;
        let ranges = |a, b| {
            let list = |length: i32| rawdoc! { "$in": bson::RawArrayBuf::from_iter(0..length) };
            key_ranges(&fields, &Filter::parse(&rawdoc! { "a": list(a), "b": list(b) }, &Default::default()).unwrap())
                .0
                .len()
        };
        assert_eq!([ranges(20, 20), ranges(200, 200), ranges(1, 12_000)], [400, 200, 12_000]);
    }

    #[test]
    fn every_match_lies_in_a_range_of_its_shard() {
        let mut random = fastrand::Rng::with_seed(5);
        let mut value = move || -> RawBson {
            [rawbson!(null), rawbson!("x"), rawbson!(random.i32(0..4)), rawbson!(1.5)][random.usize(..4)].clone()
        };
        let operators = ["$eq", "$gt", "$lte", "$ne", "$gte"].map(|name| <&bson::raw::CStr>::try_from(name).unwrap());
        let mut matches = 0;
        for round in 0..4000 {
            let fields = [("a", round % 3 == 1), ("b", round % 3 == 2)];
            let collection = collection(&fields, &[&[], &[1, 1], &[1, 2], &[3, 0]]);
            let condition = |turn: usize, one, other| match operators.get(turn % 6) {
                Some(operator) => RawDocumentBuf::from_iter([(operator, one)]),
                None => rawdoc! { "$in": [one, other] },
            };
            let filter =
                rawdoc! { "a": condition(round / 3, value(), value()), "b": condition(round / 18, value(), value()) };
            let (filter, document) =
                (Filter::parse(&filter, &Default::default()).unwrap(), rawdoc! { "a": value(), "b": value() });
            if filter.matches(&document).unwrap() {
                let catalog = Catalog::default();
                let owners = Owners::new(&catalog, &collection);
                let (home, mut key) = (of_document(&owners, &document).unwrap(), Vec::new());
                shard_key(&collection.shard_key, &document, &mut key).unwrap();
                let targets = of_filter(&owners, &filter).shards;
                assert!(targets.iter().any(|(shard, ranges)| *shard == home && ranges.contains(&key)), "{filter:?}");
                matches += 1;
            }
        }
        assert!(matches > 200);
    }
}
