//! Reads and writes values at the paths that stages take as options.

use bson::RawDocument;
use bson::spec::ElementType;
use bytes::Bytes;

use super::limits;
use crate::{Result, Value, Writer, fields, find, path};

/// Follows documents only: an array on the way hides the value.
pub(super) fn get<'a>(document: &'a RawDocument, path: &[String]) -> Option<Value<'a>> {
    path.iter().try_fold(Value::Document(document), |value, part| Some(find(value.as_document()?, part)?.value()))
}

/// Writes the fields of `document` with another value at `path`, or with none. What is in the way becomes a document.
pub(super) fn set(document: &RawDocument, path: &[String], value: Option<Value<'_>>, out: &mut Writer) {
    let Some((name, rest)) = path.split_first() else { return };
    let write = |old: Option<&RawDocument>, out: &mut Writer| {
        if !rest.is_empty() {
            let start = out.open(ElementType::EmbeddedDocument, name);
            set(old.unwrap_or(super::empty_document()), rest, value, out);
            out.close(start);
        } else if let Some(value) = value {
            out.value(name, value);
        }
    };
    let mut is_written = false;
    for field in fields(document) {
        if !is_written && field.name_bytes() == name.as_bytes() {
            write(field.document(), out);
            is_written = true;
        } else {
            out.copy(&field);
        }
    }
    if !is_written {
        write(None, out);
    }
}

/// A copy of `document` with another value at `path`, or with none.
pub(super) fn with(document: &RawDocument, path: &[String], value: Option<Value<'_>>) -> Result<Bytes> {
    let mut out = Writer::with_capacity(document.as_bytes().len() + 64);
    set(document, path, value, &mut out);
    limits::checked(out)
}

/// Visits the values at a path, through arrays. An array at its end gives its elements, and a number picks one.
pub(super) fn visit<'a>(value: Value<'a>, path: &[String], found: &mut impl FnMut(Value<'a>)) {
    match (value, path.split_first()) {
        (Value::Array(array), None) => fields(array).for_each(|element| found(element.value())),
        (_, None) => found(value),
        (Value::Array(array), Some((part, _))) if path::index(part).is_none() => {
            let documents = fields(array).filter_map(|element| element.document());
            documents.for_each(|inner| visit(Value::Document(inner), path, found));
        }
        (Value::Document(children) | Value::Array(children), Some((part, rest))) => {
            if let Some(child) = find(children, part) {
                visit(child.value(), rest, found);
            }
        }
        _ => {}
    }
}
