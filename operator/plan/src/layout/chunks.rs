//! Cuts a shard key's space along ShardZone ranges.

use ballast_control::catalog::{Cut, KeyField};
use ballast_control::key;
use ballast_control::value::fields;
use ballast_crds::{Bound, KeyRange, ShardZone};
use bson::raw::CString;
use bson::{Bson, RawBson, RawDocumentBuf};

use super::shards::zone_name;

const HASH_SPACE: std::ops::Range<i128> = i64::MIN as i128..i64::MAX as i128 + 1;

/// A place in the key space.
#[derive(Clone, Debug)]
pub(super) struct Point {
    /// Empty at the very start, as in a chunk.
    pub encoded: Vec<u8>,
    pub document: RawDocumentBuf,
    /// The place among hashes, for a key that begins with a hashed field.
    hash: i128,
    /// Every value is MaxKey.
    is_end: bool,
}

impl Point {
    /// Fields beyond `values` are MinKey.
    fn new(shard_key: &[KeyField], mut values: Vec<RawBson>) -> Result<Self, String> {
        values.resize(shard_key.len(), RawBson::MinKey);
        let (mut encoded, mut document) = (Vec::new(), RawDocumentBuf::new());
        for (field, value) in shard_key.iter().zip(&values) {
            document.append(
                CString::try_from(field.path.as_str()).map_err(|error| error.to_string())?,
                value.as_raw_bson_ref(),
            );
        }
        fields(&document).for_each(|field| key::encode(field.value(), &mut encoded));
        if values.iter().all(|value| *value == RawBson::MinKey) {
            encoded.clear();
        }
        let hash = match values.first() {
            Some(&RawBson::Int64(hash)) => hash.into(),
            Some(RawBson::MaxKey) => HASH_SPACE.end,
            _ => HASH_SPACE.start,
        };
        Ok(Self { encoded, document, hash, is_end: values.iter().all(|value| *value == RawBson::MaxKey) })
    }

    fn parse(shard_key: &[KeyField], bound: &Bound) -> Result<Self, String> {
        if let Some(stray) = bound.keys().find(|&name| !shard_key.iter().any(|field| field.path == *name)) {
            return Err(format!("{stray:?} is not a field of the shard key"));
        }
        let values = shard_key.iter().map(|field| {
            let value = bound.get(&field.path).map_or(Ok(RawBson::MinKey), |value| bound_value(field, value));
            value.map_err(|problem| format!("{:?} {problem}", field.path))
        });
        let point = Self::new(shard_key, values.collect::<Result<_, _>>()?)?;
        Cut::from(point.clone()).check_length().map(|()| point)
    }
}

impl From<Point> for Cut {
    fn from(point: Point) -> Self {
        Self { key: point.encoded, document: point.document.into_bytes() }
    }
}

fn bound_value(field: &KeyField, json: &serde_json::Value) -> Result<RawBson, String> {
    let value = Bson::try_from(json.clone()).and_then(RawBson::try_from);
    match value.map_err(|error| format!("is not valid Extended JSON: {error}"))? {
        value @ (RawBson::MinKey | RawBson::MaxKey | RawBson::Int64(_)) => Ok(value),
        RawBson::Int32(hash) if field.hashed => Ok(RawBson::Int64(hash.into())),
        _ if field.hashed => Err("is hashed, so it takes a 64-bit integer, $minKey or $maxKey".to_owned()),
        RawBson::Array(_) | RawBson::RegularExpression(_) | RawBson::Undefined => {
            Err("cannot be an array, a regular expression or undefined".to_owned())
        }
        value => Ok(value),
    }
}

/// A stretch of the key space that belongs to one zone, or to the general shards.
pub(super) struct Span<'a> {
    pub min: Point,
    /// `None` at the end of the key space.
    pub max: Option<Point>,
    pub zone: Option<&'a ShardZone>,
}

impl Span<'_> {
    /// Where its first chunks begin. Hashes are uniform, so a key that begins with one is cut evenly among `shards`.
    pub(super) fn cuts(&self, shard_key: &[KeyField], shards: usize) -> Vec<Point> {
        let mut cuts = vec![self.min.clone()];
        if shard_key.first().is_some_and(|field| field.hashed) {
            let (start, end) = (self.min.hash, self.max.as_ref().map_or(HASH_SPACE.end, |max| max.hash));
            let mut hashes: Vec<_> =
                (1..shards as i128).map(|part| start + (end - start) * part / shards as i128).collect();
            hashes.dedup();
            let inside = hashes.into_iter().filter(|&hash| hash > start).filter_map(|hash| i64::try_from(hash).ok());
            cuts.extend(inside.filter_map(|hash| Point::new(shard_key, vec![RawBson::Int64(hash)]).ok()));
        }
        cuts
    }
}

/// Ranges that cannot be followed, and the zones that they are in.
pub(super) struct BadRanges<'a> {
    pub zones: Vec<&'a ShardZone>,
    pub problem: String,
}

/// The whole key space in order: the ranges, and the gaps between them.
pub(super) fn spans<'a>(
    shard_key: &[KeyField],
    ranges: &[(&'a ShardZone, &KeyRange)],
) -> Result<Vec<Span<'a>>, BadRanges<'a>> {
    let mut pinned = Vec::new();
    for &(zone, range) in ranges {
        let problem = |problem| format!("a range of ShardZone {} is invalid: {problem}", zone_name(zone));
        let (min, max) =
            parse_range(shard_key, range).map_err(|text| BadRanges { zones: vec![zone], problem: problem(text) })?;
        pinned.push((min, max, zone));
    }
    pinned.sort_by(|a, b| (&a.0.encoded, zone_name(a.2)).cmp(&(&b.0.encoded, zone_name(b.2))));
    if let Some([(.., first), (.., second)]) = pinned.windows(2).find(|pair| pair[1].0.encoded < pair[0].1.encoded) {
        let problem =
            format!("a range of ShardZone {} overlaps one of ShardZone {}", zone_name(first), zone_name(second));
        return Err(BadRanges { zones: vec![first, second], problem });
    }
    let mut spans = Vec::new();
    let mut next = Some(Point::new(shard_key, Vec::new()).map_err(|problem| BadRanges { zones: Vec::new(), problem })?);
    for (min, max, zone) in pinned {
        let gap = next.filter(|start| start.encoded < min.encoded);
        spans.extend(gap.map(|start| Span { min: start, max: Some(min.clone()), zone: None }));
        next = (!max.is_end).then_some(max);
        spans.push(Span { min, max: next.clone(), zone: Some(zone) });
    }
    spans.extend(next.map(|min| Span { min, max: None, zone: None }));
    Ok(spans)
}

fn parse_range(shard_key: &[KeyField], range: &KeyRange) -> Result<(Point, Point), String> {
    if shard_key.is_empty() {
        return Err("the collection has no shard key".to_owned());
    }
    let (min, max) = (Point::parse(shard_key, &range.min)?, Point::parse(shard_key, &range.max)?);
    if min.encoded < max.encoded { Ok((min, max)) } else { Err("min is not below max".to_owned()) }
}
