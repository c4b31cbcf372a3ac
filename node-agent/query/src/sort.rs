//! Sort orders, as keys that compare bytewise.

use ballast_control::key;
use bson::RawDocument;

use crate::path::{self, Path};
use crate::raw::{Field, fields, find};
use crate::{Code, Error, Result, Value, compare};

/// MongoDB's limit.
const MAX_FIELDS: usize = 32;

#[derive(Clone, Debug)]
pub struct Sort {
    /// Each path, and whether it descends.
    fields: Vec<(Path, bool)>,
}

impl Sort {
    pub fn parse(sort: &RawDocument) -> Result<Sort> {
        if fields(sort).count() > MAX_FIELDS {
            return Err(Error::new(Code(13103), format!("a sort has more than {MAX_FIELDS} fields")));
        }
        Ok(Sort { fields: fields(sort).map(|field| parse_field(&field)).collect::<Result<_>>()? })
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    /// Documents sort as these bytes do. An array counts as the element that comes first in the order.
    pub fn key(&self, document: &RawDocument) -> Result<Vec<u8>> {
        let columns: Vec<_> = self.fields.iter().map(|(path, descends)| Column { path, descends: *descends }).collect();
        Ok(first_row(Value::Document(document), &columns)?.concat())
    }
}

fn parse_field(field: &Field<'_>) -> Result<(Path, bool)> {
    let (name, value) = (field.name(), field.value());
    if name == "$natural" {
        return Err(Error::unsupported("sorting by $natural"));
    }
    if field.document().is_some_and(|document| find(document, "$meta").is_some()) {
        return Err(Error::unsupported("sorting by $meta"));
    }
    let is = |direction| compare(value, Value::Int32(direction)).is_eq();
    if !is(1) && !is(-1) {
        let code = if key::rank(value) == key::rank(Value::Int32(1)) { 15975 } else { 15974 };
        return Err(Error::new(Code(code), format!("the sort order of '{name}' must be 1 or -1")));
    }
    Ok((path::split_strictly(name)?, is(-1)))
}

/// One field of the sort, with the part of its path that is still to follow.
#[derive(Clone, Copy)]
struct Column<'a> {
    path: &'a [String],
    descends: bool,
}

impl Column<'_> {
    fn encode(self, value: Value<'_>) -> Vec<u8> {
        let mut bytes = Vec::new();
        key::encode(value, &mut bytes);
        if self.descends {
            bytes.iter_mut().for_each(|byte| *byte = !*byte);
        }
        bytes
    }
}

enum Reached<'a> {
    Value(Value<'a>),
    /// An array whose elements compete, and the path to follow in each.
    Array(&'a RawDocument, &'a [String]),
}

fn follow<'a>(start: Value<'a>, mut path: &'a [String]) -> Reached<'a> {
    if path.is_empty() {
        return Reached::Value(start);
    }
    let mut container = start.as_document();
    while let Some(field) = container.and_then(|container| find(container, path.split_off_first()?)) {
        if let Some(array) = field.array() {
            let names_element = path.first().is_some_and(|part| find(array, part).is_some());
            match (array.is_empty(), path.is_empty()) {
                // An empty array sorts below null.
                (true, true) => return Reached::Value(Value::Undefined),
                (false, _) if !names_element => return Reached::Array(array, path),
                _ => {}
            }
        } else if path.is_empty() {
            return Reached::Value(field.value());
        }
        container = field.children();
    }
    Reached::Value(Value::Null)
}

/// The encoded values of the columns. Those that pass through one array take theirs from the same element.
fn first_row(start: Value<'_>, columns: &[Column<'_>]) -> Result<Vec<Vec<u8>>> {
    let mut row = vec![Vec::new(); columns.len()];
    let mut shared: Option<&RawDocument> = None;
    let (mut places, mut inner) = (Vec::new(), Vec::new());
    for (place, column) in columns.iter().enumerate() {
        match follow(start, column.path) {
            Reached::Value(value) => row[place] = column.encode(value),
            Reached::Array(array, path) => {
                if !std::ptr::eq(*shared.get_or_insert(array), array) {
                    return Err(Error::new(Code::BAD_VALUE, "cannot sort with keys that are parallel arrays"));
                }
                places.push(place);
                inner.push(Column { path, ..*column });
            }
        }
    }
    let mut first: Option<Vec<Vec<u8>>> = None;
    for element in shared.into_iter().flat_map(fields) {
        let candidate = first_row(element.value(), &inner)?;
        if first.as_ref().is_none_or(|first| candidate < *first) {
            first = Some(candidate);
        }
    }
    for (place, bytes) in places.into_iter().zip(first.into_iter().flatten()) {
        row[place] = bytes;
    }
    Ok(row)
}

#[cfg(test)]
mod tests {
    use bson::{RawDocumentBuf, rawdoc};

    use super::*;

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
        assert_eq!(Sort::parse(&rawdoc! {"a": 0}).unwrap_err().code, Code(15975));
        assert_eq!(Sort::parse(&rawdoc! {"a": "up"}).unwrap_err().code, Code(15974));
        assert_eq!(Sort::parse(&rawdoc! {"$natural": 1}).unwrap_err().code, Code::NOT_IMPLEMENTED);
    }
}
