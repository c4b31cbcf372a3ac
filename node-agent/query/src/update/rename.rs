//! `$rename`, which is an `Unset` at its source and a `Rename` at its target.

use bson::RawDocument;

use super::change::array_index;
use super::parse::{is_dynamic, split};
use super::rewrite::not_viable;
use crate::error::bad_value;
use crate::{Code, Error, Field, Result, Value, fields, find};

/// The checked path that a field of `$rename` moves to.
pub(super) fn target<'a>(field: &Field<'a>) -> Result<&'a str> {
    let source = split(field.name())?;
    let dotted = field.value().as_str().ok_or_else(|| bad_value("the target of $rename must be a string"))?;
    if dotted.contains('\0') {
        return Err(Error::new(Code(9867600), "the target of $rename cannot hold a null byte"));
    }
    let target = split(dotted)?;
    if source.starts_with(&target) || target.starts_with(&source) {
        return Err(bad_value(format!("$rename cannot move '{}' along its own path, to '{dotted}'", field.name())));
    }
    if source.iter().chain(&target).any(|part| is_dynamic(part)) {
        return Err(bad_value("$rename cannot use positional operators"));
    }
    Ok(dotted)
}

/// The value to move, if there is one.
pub(super) fn source<'a>(document: &'a RawDocument, path: &[String]) -> Result<Option<Value<'a>>> {
    let (mut value, mut is_in_array) = (Value::Document(document), false);
    for (depth, part) in path.iter().enumerate() {
        let next = match (value, array_index(part)) {
            (Value::Document(document), _) => find(document, part),
            (Value::Array(array), Some(index)) => {
                is_in_array = true;
                fields(array).nth(index)
            }
            _ => return Err(not_viable(part, &path[..depth].join("."), value.kind())),
        };
        let Some(next) = next else { return Ok(None) };
        value = next.value();
    }
    if is_in_array { Err(through_array()) } else { Ok(Some(value)) }
}

pub(super) fn through_array() -> Error {
    bad_value("$rename cannot move a field out of an array or into one")
}
