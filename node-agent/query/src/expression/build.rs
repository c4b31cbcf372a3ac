//! Builds arrays and documents within the limits on computed values.

use bson::RawDocument;

use super::Evaluated;
use crate::{ArrayWriter, Code, Error, OwnedValue, Result, Value, Writer, fields};

/// For one computed value, and for all that an evaluation holds at once.
pub(super) const MAX_COMPUTED_BYTES: usize = 100 << 20;
/// Comparing and encoding values recurse as deep as they nest.
pub(super) const MAX_COMPUTED_DEPTH: usize = 200;

#[inline]
pub(super) fn check_size(bytes: usize) -> Result<()> {
    if bytes > MAX_COMPUTED_BYTES { Err(too_large()) } else { Ok(()) }
}

#[cold]
fn too_large() -> Error {
    let message = format!("an expression may compute at most {} MiB", MAX_COMPUTED_BYTES >> 20);
    Error::new(Code::EXCEEDED_MEMORY_LIMIT, message)
}

/// The elements of an array.
#[inline]
pub(super) fn elements(array: &RawDocument) -> impl Iterator<Item = Value<'_>> + Clone {
    fields(array).map(|element| element.value())
}

/// The elements of an array, for random access.
pub(super) fn list(array: &RawDocument) -> Result<Vec<Value<'_>>> {
    let length = fields(array).count();
    check_size(length * size_of::<Value<'_>>())?;
    let mut list = Vec::with_capacity(length);
    list.extend(elements(array));
    Ok(list)
}

#[derive(Default)]
pub(super) struct ArrayBuilder(ArrayWriter);

impl ArrayBuilder {
    pub(super) fn push(&mut self, value: Value<'_>) -> Result<()> {
        check_depth(value)?;
        self.0.push(value);
        check_size(self.0.bytes())
    }

    pub(super) fn length(&self) -> usize {
        self.0.length()
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.bytes()
    }

    pub(super) fn finish(self) -> Evaluated<'static> {
        Evaluated::Owned(self.0.finish())
    }
}

pub(super) fn array<'v>(values: impl IntoIterator<Item = Value<'v>>) -> Result<Evaluated<'static>> {
    let mut array = ArrayBuilder::default();
    values.into_iter().try_for_each(|value| array.push(value))?;
    Ok(array.finish())
}

/// The names must differ, and hold no null byte.
pub(super) fn object<'v>(members: impl IntoIterator<Item = (&'v str, Value<'v>)>) -> Result<Evaluated<'static>> {
    let mut out = Writer::with_capacity(64);
    for (name, value) in members {
        check_depth(value)?;
        out.value(name, value);
        check_size(out.position())?;
    }
    Ok(Evaluated::Owned(OwnedValue::from(out.finish())))
}

#[inline]
fn check_depth(member: Value<'_>) -> Result<()> {
    match member {
        Value::Document(children) | Value::Array(children) if !nests_within(children, MAX_COMPUTED_DEPTH - 1) => {
            Err(Error::new(Code::OVERFLOW, format!("a computed value may nest at most {MAX_COMPUTED_DEPTH} levels")))
        }
        _ => Ok(()),
    }
}

fn nests_within(document: &RawDocument, levels: usize) -> bool {
    // A level takes at least 7 bytes, which spares most values the walk.
    document.as_bytes().len() < 7 * levels
        || levels > 0
            && fields(document).filter_map(|field| field.children()).all(|child| nests_within(child, levels - 1))
}
