//! What a stored document must be like, and where it is stored.

use std::borrow::Cow;
use std::sync::atomic::{AtomicU64, Ordering};

use ballast_control::catalog::KeyField;
use ballast_control::clock::wall_clock;
use ballast_control::key;
use bson::RawDocument;
use bson::oid::ObjectId;
use bson::spec::ElementType;

use crate::raw::{Field, Writer, fields, find};
use crate::validate::too_deep;
use crate::{Code, Error, Result, Value};

pub const MAX_DOCUMENT_BYTES: usize = 16 * 1024 * 1024;
/// What MongoDB enforces, though its manual says 100.
pub const MAX_DOCUMENT_DEPTH: usize = 180;

/// Checks a validated document for storage, and gives it an `_id` as its first field.
pub fn prepare_insert(document: &RawDocument) -> Result<Cow<'_, RawDocument>> {
    let mut id = None;
    for (position, field) in fields(document).enumerate() {
        check_depth(&field, 1)?;
        if field.name_bytes() == b"_id" {
            check_id(&field)?;
            if id.replace((position, field)).is_some() {
                return Err(Error::new(Code::BAD_VALUE, "a document cannot have several _id fields"));
            }
        }
    }
    let prepared = if let Some((0, _)) = id {
        Cow::Borrowed(document)
    } else {
        let mut out = Writer::with_capacity(document.as_bytes().len() + 17);
        match id {
            Some((_, id)) => out.copy(&id),
            None => out.put(ElementType::ObjectId, "_id", &ObjectId::new().bytes()),
        }
        fields(document).filter(|field| field.name() != "_id").for_each(|field| out.copy(&field));
        Cow::Owned(out.finish())
    };
    check_size(prepared.as_bytes().len())?;
    Ok(prepared)
}

/// Gives each top-level `Timestamp(0, 0)`, but for an `_id`, the value that `now` makes. None if there is none.
pub fn fill_empty_timestamps(document: &RawDocument, mut now: impl FnMut() -> u64) -> Option<bson::RawDocumentBuf> {
    let is_empty = |field: &Field<'_>| {
        field.kind() == ElementType::Timestamp && field.value_bytes() == [0; 8] && field.name_bytes() != b"_id"
    };
    fields(document).find(is_empty)?;
    let mut out = Writer::with_capacity(document.as_bytes().len());
    for field in fields(document) {
        if is_empty(&field) { out.value(field.name(), Value::Timestamp(now())) } else { out.copy(&field) }
    }
    Some(out.finish())
}

/// The present as a BSON timestamp, above all that this process has made before.
pub fn next_timestamp() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_max((wall_clock() as u64 / 1000) << 32, Ordering::Relaxed);
    LAST.fetch_add(1, Ordering::Relaxed) + 1
}

pub(crate) fn check_size(bytes: usize) -> Result<()> {
    if bytes > MAX_DOCUMENT_BYTES {
        let message = format!("the document is larger than the limit of {MAX_DOCUMENT_BYTES} bytes");
        return Err(Error::new(Code::BSON_OBJECT_TOO_LARGE, message));
    }
    Ok(())
}

/// `depth` is that of the document that holds the field.
pub(crate) fn check_depth(field: &Field<'_>, depth: usize) -> Result<()> {
    const BYTES_PER_LEVEL: usize = 7;
    if depth + field.bytes.len() / BYTES_PER_LEVEL <= MAX_DOCUMENT_DEPTH {
        return Ok(());
    }
    match field.children() {
        None => Ok(()),
        Some(_) if depth >= MAX_DOCUMENT_DEPTH => Err(too_deep(MAX_DOCUMENT_DEPTH)),
        Some(children) => fields(children).try_for_each(|child| check_depth(&child, depth + 1)),
    }
}

pub(crate) fn check_id(id: &Field<'_>) -> Result<()> {
    let refused = match id.kind() {
        ElementType::Array => "an array",
        ElementType::RegularExpression => "a regular expression",
        ElementType::Undefined => "undefined",
        _ => return check_names_in_id(id),
    };
    Err(Error::new(Code::INVALID_ID_FIELD, format!("the _id cannot be {refused}")))
}

fn check_names_in_id(field: &Field<'_>) -> Result<()> {
    let Some(children) = field.children() else { return Ok(()) };
    let reference = reference_length(fields(children));
    fields(children).enumerate().try_for_each(|(position, child)| {
        if position >= reference && child.name_bytes().starts_with(b"$") {
            let message = format!("the _id cannot hold the field '{}', which starts with '$'", child.name());
            return Err(Error::new(Code::DOLLAR_PREFIXED_FIELD_NAME, message));
        }
        check_names_in_id(&child)
    })
}

/// How many of the first fields make a DBRef: a string `$ref`, an `$id`, and perhaps a string `$db`.
pub(crate) fn reference_length<'a>(mut fields: impl Iterator<Item = Field<'a>>) -> usize {
    let mut next_is = |name: &str| {
        fields
            .next()
            .is_some_and(|field| field.name() == name && (name == "$id" || field.kind() == ElementType::String))
    };
    if next_is("$ref") && next_is("$id") { 2 + usize::from(next_is("$db")) } else { 0 }
}

/// Appends a document's encoded shard key. A missing field counts as null.
pub fn shard_key(fields: &[KeyField], document: &RawDocument, out: &mut Vec<u8>) -> Result<()> {
    for field in fields {
        let value = key_value(document, &field.path).unwrap_or(Value::Null);
        if let Value::Array(_) = value {
            let message = format!("the shard key '{}' cannot be an array or lie inside one", field.path);
            return Err(Error::new(Code::SHARD_KEY_NOT_FOUND, message));
        }
        encode_key_field(field, value, out);
    }
    Ok(())
}

/// Appends the part of a shard key that `value` gives to `field`.
pub fn encode_key_field(field: &KeyField, value: Value<'_>, out: &mut Vec<u8>) {
    key::encode(if field.hashed { Value::Int64(key::hash(value)) } else { value }, out);
}

/// The value at a path of a shard key, or the first array on the way there.
pub fn key_value<'a>(document: &'a RawDocument, path: &str) -> Option<Value<'a>> {
    path.split('.').try_fold(Value::Document(document), |value, part| match value {
        Value::Array(_) => Some(value),
        _ => Some(find(value.as_document()?, part)?.value()),
    })
}

#[cfg(test)]
mod tests {
    use bson::rawdoc;

    use super::*;
    use crate::testing::{key_of, nested};

    #[test]
    fn the_id_comes_first() {
        assert!(matches!(prepare_insert(&rawdoc! {"_id": 1, "a": 2}), Ok(Cow::Borrowed(_))));
        assert_eq!(prepare_insert(&rawdoc! {"a": 2, "_id": 1}).unwrap().into_owned(), rawdoc! {"_id": 1, "a": 2});
        let made = prepare_insert(&rawdoc! {"a": 2}).unwrap().into_owned();
        assert_eq!(made, rawdoc! {"_id": made.get_object_id("_id").unwrap(), "a": 2});
    }

    #[test]
    fn what_cannot_be_stored_is_refused() {
        assert!(prepare_insert(&nested(180)).is_ok());
        let cases = [
            (rawdoc! {"_id": [1]}, Code::INVALID_ID_FIELD),
            (rawdoc! {"_id": {"a": {"$b": 1}}}, Code::DOLLAR_PREFIXED_FIELD_NAME),
            (rawdoc! {"_id": 1, "_id": 2}, Code::BAD_VALUE),
            (nested(181), Code::OVERFLOW),
            (rawdoc! {"a": "x".repeat(MAX_DOCUMENT_BYTES - 20)}, Code::BSON_OBJECT_TOO_LARGE),
        ];
        for (document, code) in cases {
            assert_eq!(prepare_insert(&document).err().map(|error| error.code), Some(code));
        }
    }

    #[test]
    fn a_shard_key_reads_missing_as_null_and_refuses_arrays() {
        let fields = [KeyField { path: "a.b".into(), hashed: false }, KeyField { path: "c".into(), hashed: true }];
        let mut out = Vec::new();
        shard_key(&fields, &rawdoc! {"a": 7, "c": 1}, &mut out).unwrap();
        assert_eq!(out, [key_of(Value::Null), key_of(Value::Int64(5902408780260971510))].concat());
        for document in [rawdoc! {"a": [{"b": 1}]}, rawdoc! {"a": {"b": []}}] {
            assert_eq!(shard_key(&fields, &document, &mut out).unwrap_err().code, Code::SHARD_KEY_NOT_FOUND);
        }
    }
}
