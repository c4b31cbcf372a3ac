//! Sort orders, as keys that compare bytewise.

use std::collections::BTreeSet;

use ballast_control::key;
use bson::RawDocument;
use smallvec::SmallVec;

use crate::number::Number;
use crate::path::{self, Path};
use crate::pipeline::arguments::{ensure, fail};
use crate::{Error, Field, Result, Value, fields, find};

/// MongoDB's limit.
const MAX_FIELDS: usize = 32;

#[derive(Clone, Debug)]
pub struct Sort {
    fields: Vec<SortField>,
}

#[derive(Clone, Debug)]
struct SortField {
    dotted: String,
    path: Path,
    descends: bool,
}

impl Sort {
    pub fn parse(sort: &RawDocument) -> Result<Sort> {
        ensure!(fields(sort).count() <= MAX_FIELDS, 13103, "a sort has more than {MAX_FIELDS} fields");
        Ok(Sort { fields: fields(sort).map(|field| parse_field(&field)).collect::<Result<_>>()? })
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    /// Each dotted path, and whether it descends.
    pub fn fields(&self) -> impl ExactSizeIterator<Item = (&str, bool)> + Clone {
        self.fields.iter().map(|field| (field.dotted.as_str(), field.descends))
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.fields.iter().map(|field| &field.path)
    }

    /// Adds the top-level fields that it reads.
    pub(crate) fn dependencies(&self, names: &mut BTreeSet<String>) {
        names.extend(self.paths().map(|path| path[0].clone()));
    }

    pub fn key(&self, document: &RawDocument) -> Result<Vec<u8>> {
        let mut key = Vec::new();
        self.key_into(document, &mut key)?;
        Ok(key)
    }

    /// Appends bytes that sort as the documents do. An array counts as the element that comes first in the order.
    pub fn key_into(&self, document: &RawDocument, out: &mut Vec<u8>) -> Result<()> {
        let columns = self.fields.iter().map(|field| Column { path: &field.path, descends: field.descends });
        first_row(Value::Document(document), &columns.collect::<Few<_>>(), out, &mut Few::new())
    }
}

fn parse_field(field: &Field<'_>) -> Result<SortField> {
    let name = field.name();
    if let Some(inner) = field.document() {
        let Some(meta) = fields(inner).next().filter(|first| first.name() == "$meta") else {
            fail!(17312, "the sort order of '{name}' is a document without $meta")
        };
        ensure!(fields(inner).count() == 1, 9, "$meta must be alone in the sort order of '{name}'");
        match meta.value().as_str() {
            Some("textScore" | "randVal" | "searchScore" | "vectorSearchScore" | "geoNearDistance") => {
                return Err(Error::unsupported("sorting by $meta"));
            }
            _ => fail!(31138, "the sort order of '{name}' has an unknown $meta"),
        }
    }
    let Some(number) = Number::of(field.value()) else { fail!(15974, "the sort order of '{name}' must be 1 or -1") };
    let Some(direction @ (1 | -1)) = number.truncated() else {
        fail!(15975, "the sort order of '{name}' must be 1 or -1")
    };
    Ok(SortField { dotted: name.into(), path: path::split_strictly(name)?, descends: direction < 0 })
}

/// One item for each field of a sort.
type Few<T> = SmallVec<[T; 4]>;

/// One field of the sort, with the part of its path that is still to follow.
#[derive(Clone, Copy)]
struct Column<'a> {
    path: &'a [String],
    descends: bool,
}

impl Column<'_> {
    fn encode(self, value: Value<'_>, out: &mut Vec<u8>) {
        let start = out.len();
        key::encode(value, out);
        if self.descends {
            out[start..].iter_mut().for_each(|byte| *byte = !*byte);
        }
    }
}

enum Reached<'a> {
    Value(Value<'a>),
    /// An array whose elements compete, and the path to follow in each.
    Array(&'a RawDocument, &'a [String]),
    /// An array without elements, and what it counts as.
    Empty(&'a RawDocument, Value<'a>),
}

fn follow<'a>(start: Value<'a>, mut path: &'a [String]) -> Reached<'a> {
    if path.is_empty() {
        return Reached::Value(start);
    }
    let (mut container, mut is_element) = (start.as_document(), false);
    while let Some(field) = container.and_then(|container| find(container, path.split_off_first()?)) {
        if let Some(array) = field.array() {
            let names_element = path.first().is_some_and(|part| find(array, part).is_some());
            match (array.is_empty(), path.is_empty()) {
                // An empty array sorts below null.
                (true, true) if is_element => return Reached::Value(Value::Undefined),
                (true, true) => return Reached::Empty(array, Value::Undefined),
                (true, false) if !is_element => return Reached::Empty(array, Value::Null),
                // One that the path picks by its position counts as a whole.
                (false, true) if is_element => return Reached::Value(field.value()),
                (false, _) if !names_element => return Reached::Array(array, path),
                _ => {}
            }
        } else if path.is_empty() {
            return Reached::Value(field.value());
        }
        (container, is_element) = (field.children(), field.array().is_some());
    }
    Reached::Value(Value::Null)
}

/// Appends the key of the columns, and the value of each to `chosen`. Columns that pass through one array take their
/// values from the same element.
fn first_row<'a>(
    start: Value<'a>,
    columns: &[Column<'a>],
    out: &mut Vec<u8>,
    chosen: &mut Few<Value<'a>>,
) -> Result<()> {
    let mut shared: Option<&RawDocument> = None;
    let (mut places, mut inner) = (Few::new(), Few::new());
    for (place, column) in columns.iter().enumerate() {
        let reached = follow(start, column.path);
        if let Reached::Array(array, _) | Reached::Empty(array, _) = reached {
            let is_shared = std::ptr::eq(*shared.get_or_insert(array), array);
            ensure!(is_shared, 2, "cannot sort with keys that are parallel arrays");
        }
        chosen.push(match reached {
            Reached::Value(value) | Reached::Empty(_, value) => value,
            Reached::Array(_, path) => {
                places.push(place);
                inner.push(Column { path, ..*column });
                Value::Null
            }
        });
    }
    if let Some(array) = shared {
        // The end of `out` holds the lowest key so far, and then the candidate's.
        let base = out.len();
        for element in fields(array) {
            let (middle, mut candidate) = (out.len(), Few::new());
            first_row(element.value(), &inner, out, &mut candidate)?;
            if middle == base || out[middle..] < out[base..middle] {
                out.drain(base..middle);
                places.iter().zip(candidate).for_each(|(&place, value)| chosen[place] = value);
            } else {
                out.truncate(middle);
            }
        }
        out.truncate(base);
    }
    columns.iter().zip(chosen).for_each(|(column, value)| column.encode(*value, out));
    Ok(())
}

#[cfg(test)]
mod tests {
    use bson::{RawDocumentBuf, rawdoc};

    use super::*;
    use crate::Code;

    fn assert_rising(sort: RawDocumentBuf, documents: &[RawDocumentBuf]) {
        let sort = Sort::parse(&sort).unwrap();
        for (index, pair) in documents.windows(2).enumerate() {
            assert!(sort.key(&pair[0]).unwrap() < sort.key(&pair[1]).unwrap(), "after document {index} of {sort:?}");
        }
    }

    #[test]
    fn an_array_counts_as_its_first_element_in_the_order() {
        let (empty, missing, wide, two) = (rawdoc! {"a": []}, rawdoc! {}, rawdoc! {"a": [9, 1]}, rawdoc! {"a": 2});
        assert_rising(rawdoc! {"a": 1}, &[empty.clone(), missing.clone(), wide.clone(), two.clone()]);
        assert_rising(rawdoc! {"a": -1}, &[rawdoc! {"a": [[0]]}, wide.clone(), two, missing, empty.clone()]);
        assert_rising(rawdoc! {"a.1": 1}, &[empty, wide, rawdoc! {"a": [0, 3]}]);
    }

    #[test]
    fn later_fields_break_ties() {
        let documents = [rawdoc! {"a": "ab", "b": 1}, rawdoc! {"a": "a", "b": 1}, rawdoc! {"a": "a", "b": 2}];
        assert_rising(rawdoc! {"a": -1, "b": 1}, &documents);
    }

    #[test]
    fn fields_of_one_array_come_from_the_same_element() {
        let documents = [rawdoc! {"a": {"x": 1, "y": 5}}, rawdoc! {"a": [{"x": 1, "y": 9}, {"x": 2, "y": 0}]}];
        assert_rising(rawdoc! {"a.x": 1, "a.y": 1}, &documents);
    }

    #[test]
    fn bad_sorts_get_mongodb_codes() {
        let parallel = Sort::parse(&rawdoc! {"a": 1, "b": 1}).unwrap().key(&rawdoc! {"a": [1], "b": [1]});
        assert_eq!(parallel.unwrap_err().code, Code::BAD_VALUE);
        let empty = Sort::parse(&rawdoc! {"a": 1, "b": 1}).unwrap().key(&rawdoc! {"a": [1], "b": []});
        assert_eq!(empty.unwrap_err().code, Code::BAD_VALUE);
        assert_eq!(Sort::parse(&rawdoc! {"a": 0}).unwrap_err().code, Code(15975));
        assert_eq!(Sort::parse(&rawdoc! {"a": "up"}).unwrap_err().code, Code(15974));
    }
}
