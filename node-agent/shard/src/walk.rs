//! Finds the documents of a selection, a bounded step at a time and always in the same order.

use std::ops::ControlFlow;

use ballast_control::catalog::KeyField;
use ballast_control::{OwnerId, key};
use ballast_query::{Error, Filter, Value, document};
use bytes::Bytes;

use crate::holding::Ownership;
use crate::layout::{self, DATA_PREFIX_BYTES};
use crate::protocol::{Failure, Selection};
use crate::range::{KeyRange, RangeSet};
use crate::store::Source;

/// What looking at one key costs, in the measure of a document's bytes.
const KEY_EFFORT: usize = 1024;
const SEEK_EFFORT: usize = 4 * KEY_EFFORT;

/// The work that a step may still do, in bytes handled.
pub(crate) struct Effort(pub(crate) usize);

impl Effort {
    pub(crate) fn spend(&mut self, bytes: usize) {
        self.0 = self.0.saturating_sub(KEY_EFFORT + bytes);
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.0 == 0
    }
}

/// Why a step ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Halt {
    End,
    Visitor,
    Effort,
}

pub(crate) struct Walk {
    pub(crate) filter: Filter,
    /// The lowest position that is not yet visited: an `_id` in a plan of ids, otherwise a shard key and an `_id`.
    pub(crate) from: Vec<u8>,
    collection: OwnerId,
    ranges: RangeSet,
    /// Set where the filter lists its `_id`s.
    ids: Option<Vec<Located>>,
}

/// An encoded `_id`, with its shard key unless the index has to give that.
type Located = (Vec<u8>, Option<Vec<u8>>);

/// Appends the part of a shard key that `value` gives to `field`.
pub fn encode_key_field(field: &KeyField, value: Value<'_>, out: &mut Vec<u8>) {
    key::encode(if field.hashed { Value::Int64(key::hash(value)) } else { value }, out);
}

impl Walk {
    pub(crate) fn new(collection: OwnerId, ownership: &Ownership, selection: &Selection) -> Result<Self, Failure> {
        ownership.check(&selection.ranges)?;
        let filter = Filter::parse(document(&selection.filter)?, &selection.variables)?;
        let locate = |value| {
            let (mut id, mut shard_key) = (Vec::new(), Vec::new());
            key::encode(value, &mut id);
            if ownership.indexes_ids() {
                return (id, None);
            }
            ownership.shard_key.iter().for_each(|field| encode_key_field(field, value, &mut shard_key));
            (id, Some(shard_key))
        };
        let ids = filter.points("_id").map(|values| values.into_iter().map(locate).collect());
        let by_id = (ids.is_none() && ownership.shard_key.is_empty()).then(|| filter.bounds("_id")).flatten();
        let ranges = match by_id {
            Some(intervals) => intervals.into_iter().map(KeyRange::from).collect(),
            None => selection.ranges.clone(),
        };
        Ok(Self { filter, from: Vec::new(), collection, ranges, ids })
    }

    /// Passes the next matching documents to `visit`.
    pub(crate) fn step(
        &mut self,
        source: &impl Source,
        effort: &mut Effort,
        mut visit: impl FnMut(Bytes) -> Result<ControlFlow<()>, Error>,
    ) -> Result<Halt, Failure> {
        let Self { filter, from, collection, ranges, ids } = self;
        let start = from.clone();
        let mut examine = |position: &[u8], found: Option<Bytes>, effort: &mut Effort| -> Result<_, Error> {
            from.clear();
            from.extend(position.iter().chain(&[0]));
            effort.spend(found.as_ref().map_or(0, Bytes::len));
            if let Some(found) = found
                && filter.matches(document(&found)?)?
                && visit(found)?.is_break()
            {
                return Ok(Some(Halt::Visitor));
            }
            Ok(effort.is_spent().then_some(Halt::Effort))
        };
        if let Some(ids) = ids {
            let mut rest = ids[ids.partition_point(|(id, _)| *id < start)..].iter().peekable();
            while let Some((id, shard_key)) = rest.next() {
                let found = look_up(source, *collection, ranges, id, shard_key.as_deref())?;
                if let Some(halt) = examine(id, found, effort)?
                    && rest.peek().is_some()
                {
                    return Ok(halt);
                }
            }
            return Ok(Halt::End);
        }
        let prefix = layout::document(*collection, &[], &[]);
        for range in ranges.starting_at(&start) {
            let rest = KeyRange { min: range.min.as_slice().max(&start).to_vec(), max: range.max.clone() };
            for pair in source.scan(&rest.under(&prefix)) {
                let (key, found) = pair?;
                if let Some(halt) = examine(&key[DATA_PREFIX_BYTES..], Some(found), effort)? {
                    return Ok(halt);
                }
            }
            effort.spend(SEEK_EFFORT);
            if let Some(max) = range.max.as_ref().filter(|max| effort.is_spent() && !ranges.starting_at(max).is_empty())
            {
                from.clone_from(max);
                return Ok(Halt::Effort);
            }
        }
        Ok(Halt::End)
    }
}

fn look_up(
    source: &impl Source,
    collection: OwnerId,
    ranges: &RangeSet,
    id: &[u8],
    shard_key: Option<&[u8]>,
) -> std::io::Result<Option<Bytes>> {
    let indexed = if shard_key.is_none() { source.get(&layout::id_entry(collection, id))? } else { None };
    match shard_key.or(indexed.as_deref()) {
        Some(shard_key) if ranges.contains(shard_key) => source.get(&layout::document(collection, shard_key, id)),
        _ => Ok(None),
    }
}
