//! Equality between a field of local documents and a field of foreign ones.

use ballast_control::key;
use bson::RawDocument;
use bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::filter::equality_candidates;
use crate::path::Path;
use crate::pipeline::{limits, nested, shared, single};
use crate::raw::is_nullish;
use crate::{ArrayWriter, Result, Value, document};

/// About what a key and a document take in a table, besides their bytes.
const ENTRY_BYTES: usize = 64;

#[derive(Clone, Debug)]
pub struct Join {
    pub(super) local: Path,
    foreign: Path,
}

impl Join {
    pub(super) fn new(local: Path, foreign: Path) -> Self {
        Self { local, foreign }
    }

    /// Matches the foreign documents that any of these is joined with.
    pub fn filter<'a>(&self, locals: impl IntoIterator<Item = &'a RawDocument>) -> Result<Bytes> {
        let (mut seen, mut values, mut key) = (FxHashSet::default(), Vec::new(), Vec::new());
        for local in locals {
            visit_local(local, &self.local, &mut |value| {
                if !seen.contains(encode(value, &mut key)) {
                    seen.insert(key.clone());
                    values.push(value);
                }
            });
        }
        equal_to_any(&self.foreign, &values)
    }
}

/// A document without a value there is joined as if it had null.
fn visit_local<'a>(local: &'a RawDocument, path: &[String], visit: &mut impl FnMut(Value<'a>)) {
    let mut is_empty = true;
    nested::visit(Value::Document(local), path, &mut |value| {
        is_empty = false;
        visit(if is_nullish(value) { Value::Null } else { value });
    });
    if is_empty {
        visit(Value::Null);
    }
}

pub(super) fn encode<'a>(value: Value<'_>, buffer: &'a mut Vec<u8>) -> &'a [u8] {
    buffer.clear();
    key::encode(value, buffer);
    buffer
}

/// The filter that a path equals one of the values.
pub(super) fn equal_to_any(path: &[String], values: &[Value<'_>]) -> Result<Bytes> {
    let dotted = path.join(".");
    let test = |operator, operand: Value<'_>| single(&dotted, Value::Document(&single(operator, operand)));
    // `$in` would read these as patterns and operators.
    let needs_eq = |value: &Value<'_>| {
        matches!(value, Value::Regex { .. }) || value.as_document().is_some_and(crate::pipeline::arguments::is_operator)
    };
    if let [only] = values {
        return Ok(shared(test("$eq", *only)));
    }
    let plain: ArrayWriter = values.iter().copied().filter(|value| !needs_eq(value)).collect();
    let plain = test("$in", plain.finish().value());
    if !values.iter().any(needs_eq) {
        return Ok(shared(plain));
    }
    let mut branches = ArrayWriter::from_iter([Value::Document(&plain)]);
    for value in values.iter().copied().filter(needs_eq) {
        branches.push(Value::Document(&test("$eq", value)));
        limits::check_bytes(branches.bytes())?;
    }
    Ok(shared(single("$or", branches.finish().value())))
}

/// Foreign documents by the values that they are joined on.
pub struct JoinTable {
    join: Join,
    documents: Vec<Bytes>,
    places: FxHashMap<Box<[u8]>, SmallVec<[u32; 4]>>,
    weight: usize,
    key: Vec<u8>,
}

impl JoinTable {
    pub fn new(join: &Join) -> Self {
        Self { join: join.clone(), documents: Vec::new(), places: FxHashMap::default(), weight: 0, key: Vec::new() }
    }

    pub fn insert(&mut self, foreign: Bytes) {
        let Ok(parsed) = document(&foreign) else { return };
        let place = self.documents.len() as u32;
        equality_candidates(parsed, &self.join.foreign, &mut |value| {
            let key = encode(value, &mut self.key);
            self.weight += size_of_val(&place);
            match self.places.get_mut(key) {
                Some(places) if places.last() == Some(&place) => {}
                Some(places) => places.push(place),
                None => {
                    self.weight += ENTRY_BYTES + key.len();
                    self.places.insert(key.into(), SmallVec::from_slice(&[place]));
                }
            }
        });
        self.weight += ENTRY_BYTES + foreign.len();
        self.documents.push(foreign);
    }

    pub fn weight(&self) -> usize {
        self.weight
    }

    /// In the order in which they were inserted.
    pub fn matches<'a>(&'a self, local: &RawDocument) -> Result<impl Iterator<Item = &'a RawDocument> + use<'a>> {
        let (mut lists, mut key) = (SmallVec::<[&[u32]; 4]>::new(), Vec::new());
        visit_local(local, &self.join.local, &mut |value| {
            lists.extend(self.places.get(encode(value, &mut key)).map(SmallVec::as_slice));
        });
        // A value that the local document repeats must not multiply the work.
        lists.sort_unstable_by_key(|list| list.as_ptr());
        lists.dedup_by_key(|list| list.as_ptr());
        let mut places: SmallVec<[u32; 8]> = lists.into_iter().flatten().copied().collect();
        places.sort_unstable();
        places.dedup();
        Ok(places.into_iter().flat_map(|place| document(&self.documents[place as usize])))
    }
}
