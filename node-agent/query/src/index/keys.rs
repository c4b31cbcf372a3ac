//! The keys that an index holds for a document.

use std::ops::Range;

use ballast_control::key;
use bson::RawDocument;
use bson::spec::BinarySubtype;
use smallvec::SmallVec;

use super::{Column, IndexSpec};
use crate::{Code, Error, Result, Value, fields, find};

/// A longer key keeps this much, followed by a hash of the rest.
pub const MAX_KEY_BYTES: usize = 4096;
/// Bounds the work for one document, since a compound index repeats its other fields for each element of an array.
const MAX_ENCODED_BYTES: usize = 64 << 20;

/// What a planner has to know about the keys of an index. Marks are never taken back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks(pub u64);

impl Marks {
    const SHORTENED: u64 = 1 << 63;

    /// Whether some document has an array on the path of this column.
    pub fn is_multikey(self, column: usize) -> bool {
        self.0 & (1 << column) != 0
    }

    pub fn has_arrays(self) -> bool {
        self.0 & !Self::SHORTENED != 0
    }

    /// Whether some key was too long, so that keys are not wholly in the order of their values.
    pub fn has_shortened_keys(self) -> bool {
        self.0 & Self::SHORTENED != 0
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// One document's keys, sorted and distinct. Its buffers serve for the next document too.
#[derive(Debug, Default)]
pub struct Keys {
    bytes: Vec<u8>,
    spans: SmallVec<[Range<usize>; 1]>,
    pub marks: Marks,
}

impl Keys {
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> + Clone {
        self.spans.iter().map(|span| &self.bytes[span.clone()])
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.spans.clear();
        self.marks = Marks::default();
    }

    /// Adds a key, and tells how long it was before any shortening.
    pub(super) fn push(&mut self, columns: &[Column], row: &[Slot<'_>]) -> usize {
        let start = self.bytes.len();
        columns.iter().zip(row).for_each(|(column, slot)| column.order.encode(slot.value(), &mut self.bytes));
        let length = self.bytes.len() - start;
        if length > MAX_KEY_BYTES {
            let rest = self.bytes.split_off(start + MAX_KEY_BYTES);
            // Two seeds give 128 bits, enough to stand for the rest in a unique index.
            for seed in [BinarySubtype::Generic, BinarySubtype::Md5] {
                self.bytes.extend(key::hash(Value::Binary(seed, &rest)).to_be_bytes());
            }
            self.marks.0 |= Marks::SHORTENED;
        }
        self.spans.push(start..self.bytes.len());
        length
    }
}

/// How far one column has got along its path.
#[derive(Clone, Copy)]
pub(super) enum Slot<'a> {
    Missing,
    Found(Value<'a>),
    /// A value, and the path to follow from it.
    Open(Value<'a>, &'a [String]),
    /// An array that gives a key for each element, and the path to follow in each.
    Spread(&'a RawDocument, &'a [String]),
}

type Row<'a> = SmallVec<[Slot<'a>; 4]>;

impl<'a> Slot<'a> {
    pub(super) fn value(self) -> Value<'a> {
        if let Self::Found(value) = self { value } else { Value::Null }
    }
}

impl IndexSpec {
    /// Replaces `keys` with those of `document`: none if a sparse or partial index leaves it out.
    pub fn keys(&self, document: &RawDocument, keys: &mut Keys) -> Result<()> {
        keys.clear();
        let mut encoded = 0;
        let arrays = self.rows(document, &mut |row| {
            encoded += keys.push(self.columns(), row);
            if encoded > MAX_ENCODED_BYTES {
                let (name, limit) = (self.name(), MAX_ENCODED_BYTES >> 20);
                let message = format!("the keys of a document in the index '{name}' take more than {limit} MiB");
                return Err(Error::new(Code::KEY_TOO_LONG, message));
            }
            Ok(())
        })?;
        keys.marks = keys.marks.with(arrays);
        if keys.spans.len() > 1 {
            let Keys { bytes, spans, .. } = keys;
            spans.sort_unstable_by(|a, b| bytes[a.clone()].cmp(&bytes[b.clone()]));
            spans.dedup_by(|a, b| bytes[a.clone()] == bytes[b.clone()]);
        }
        Ok(())
    }

    /// Passes the values of each key to `visit`.
    pub(super) fn rows<'a>(
        &'a self,
        document: &'a RawDocument,
        visit: &mut impl FnMut(&[Slot<'a>]) -> Result<()>,
    ) -> Result<Marks> {
        let mut marks = Marks::default();
        if self.partial().map_or(Ok(true), |partial| partial.matches(document))? {
            let row = self.columns().iter().map(|column| Slot::Open(Value::Document(document), &column.parts));
            self.expand(row.collect(), &mut marks, visit)?;
        }
        Ok(marks)
    }

    /// Each level of recursion enters an array, so the depth of a document bounds it.
    fn expand<'a>(
        &self,
        mut row: Row<'a>,
        marks: &mut Marks,
        visit: &mut impl FnMut(&[Slot<'a>]) -> Result<()>,
    ) -> Result<()> {
        let (mut entered, mut spread) = (None, None);
        for (column, slot) in row.iter_mut().enumerate() {
            let Slot::Open(start, path) = *slot else { continue };
            let first_array;
            (*slot, first_array) = follow(start, path)?;
            let Some(first_array) = first_array else { continue };
            marks.0 |= 1 << column;
            if self.is_hashed() {
                return Err(Error::new(Code(16766), format!("the hashed index '{}' cannot hold arrays", self.name())));
            }
            let is_same = |known: &mut Option<&'a RawDocument>, array| std::ptr::eq(*known.get_or_insert(array), array);
            if !is_same(&mut entered, first_array)
                || matches!(*slot, Slot::Spread(array, _) if !is_same(&mut spread, array))
            {
                let message = format!("cannot index parallel arrays in the index '{}'", self.name());
                return Err(Error::new(Code::CANNOT_INDEX_PARALLEL_ARRAYS, message));
            }
        }
        let Some(array) = spread else {
            let is_left_out = self.is_sparse() && row.iter().all(|slot| matches!(slot, Slot::Missing));
            return if is_left_out { Ok(()) } else { visit(&row) };
        };
        let elements = fields(array).map(|element| element.value());
        elements.chain(array.is_empty().then_some(Value::Undefined)).try_for_each(|element| {
            let enter = |slot: &Slot<'a>| match *slot {
                Slot::Spread(_, []) => Slot::Found(element),
                Slot::Spread(_, path) if element.as_document().is_some() => Slot::Open(element, path),
                Slot::Spread(..) => Slot::Missing,
                settled => settled,
            };
            self.expand(row.iter().map(enter).collect(), marks, visit)
        })
    }
}

/// Follows a path to its end, or to an array of which it names no single element. Also gives the first array met.
#[inline]
fn follow<'a>(mut value: Value<'a>, mut path: &'a [String]) -> Result<(Slot<'a>, Option<&'a RawDocument>)> {
    let (mut first_array, mut is_element) = (None, false);
    loop {
        let next = match (value, path.first()) {
            (Value::Array(array), part) => {
                first_array.get_or_insert(array);
                match part.and_then(|part| Some((part, find(array, part)?))) {
                    Some((part, element)) => check_unambiguous(array, part).map(|()| Some(element))?,
                    // An array that the path names by its position is one key.
                    None if is_element && part.is_none() && !array.is_empty() => {
                        return Ok((Slot::Found(value), first_array));
                    }
                    None => return Ok((Slot::Spread(array, path), first_array)),
                }
            }
            (_, None) => return Ok((Slot::Found(value), first_array)),
            (Value::Document(document), Some(part)) => find(document, part),
            _ => None,
        };
        let Some(next) = next else { return Ok((Slot::Missing, first_array)) };
        is_element = value.as_array().is_some();
        (value, path) = (next.value(), &path[1..]);
    }
}

fn check_unambiguous(array: &RawDocument, part: &str) -> Result<()> {
    if fields(array).filter_map(|element| element.document()).any(|element| find(element, part).is_some()) {
        let message =
            format!("cannot index '{part}', which is both a position in an array and a field of its elements");
        return Err(Error::new(Code(16746), message));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use bson::{RawDocumentBuf, rawdoc};

    use super::*;

    fn keys_of(pattern: RawDocumentBuf, document: &RawDocument) -> Result<Keys> {
        let mut keys = Keys::default();
        IndexSpec::parse(&rawdoc! { "key": pattern, "name": "i" })?.keys(document, &mut keys).map(|()| keys)
    }

    #[test]
    fn long_keys_stay_apart_within_a_bounded_length() {
        let long = |end: &str| "x".repeat(100_000) + end;
        let keys = keys_of(rawdoc! { "a": 1 }, &rawdoc! { "a": [long("1"), long("2"), long("1")] }).unwrap();
        assert_eq!(keys.iter().map(<[u8]>::len).collect::<Vec<_>>(), [MAX_KEY_BYTES + 16; 2]);
        assert!(keys.marks.has_shortened_keys() && keys.marks.is_multikey(0));
    }

    #[test]
    fn a_long_value_cannot_be_multiplied_by_an_array() {
        let document = rawdoc! { "a": bson::Binary { subtype: BinarySubtype::Generic, bytes: vec![0; 1 << 20] }, "b": bson::RawArrayBuf::from_iter(0..100_000) };
        assert_eq!(keys_of(rawdoc! { "a": 1, "b": 1 }, &document).unwrap_err().code, Code::KEY_TOO_LONG);
    }
}
