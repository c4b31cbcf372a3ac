//! Builds BSON from pieces of other BSON.

use bson::spec::ElementType;
use bson::{RawDocument, RawDocumentBuf};

pub(crate) use ballast_control::value::{Field, fields, find};

use crate::{Code, Error, OwnedValue, Result, Value};

/// Views bytes that were validated when they arrived.
#[inline]
pub fn document(bytes: &[u8]) -> Result<&RawDocument> {
    RawDocument::from_bytes(bytes).map_err(|error| Error::new(Code::INVALID_BSON, error.to_string()))
}

/// How MongoDB reads a value as a flag.
pub fn is_truthy(value: Value<'_>) -> bool {
    match value {
        Value::Boolean(boolean) => boolean,
        Value::Null | Value::Undefined => false,
        _ => crate::compare(value, Value::Int32(0)).is_ne(),
    }
}

#[inline]
pub(crate) fn is_nullish(value: Value<'_>) -> bool {
    matches!(value, Value::Null | Value::Undefined)
}

/// Builds a document from pieces of others, in one buffer.
pub struct Writer {
    bytes: Vec<u8>,
}

impl Writer {
    pub fn with_capacity(capacity: usize) -> Writer {
        let mut bytes = Vec::with_capacity(capacity);
        bytes.extend([0; 4]);
        Writer { bytes }
    }

    pub fn position(&self) -> usize {
        self.bytes.len()
    }

    pub fn since(&self, position: usize) -> &[u8] {
        &self.bytes[position..]
    }

    pub fn copy(&mut self, field: &Field<'_>) {
        self.bytes.extend_from_slice(field.bytes);
    }

    pub fn put(&mut self, kind: ElementType, name: &str, value: &[u8]) {
        self.bytes.push(kind as u8);
        self.bytes.extend_from_slice(name.as_bytes());
        self.bytes.push(0);
        self.bytes.extend_from_slice(value);
    }

    pub fn value(&mut self, name: &str, value: Value<'_>) {
        self.put(value.kind(), name, &[]);
        value.encode(&mut self.bytes);
    }

    /// Starts a nested document or array, and returns the position of its value, for `close`.
    pub fn open(&mut self, kind: ElementType, name: &str) -> usize {
        self.put(kind, name, &[0; 4]);
        self.position() - 4
    }

    pub fn close(&mut self, start: usize) {
        self.bytes.push(0);
        let length = (self.position() - start) as u32;
        self.bytes[start..start + 4].copy_from_slice(&length.to_le_bytes());
    }

    /// Takes back all that was written since `position`.
    pub fn truncate(&mut self, position: usize) {
        self.bytes.truncate(position);
    }

    /// Starts the next document in the same buffer.
    pub fn clear(&mut self) {
        self.truncate(4);
    }

    /// Ends the document and lends it. Only `clear` may follow.
    pub fn finished(&mut self) -> &RawDocument {
        self.close(0);
        RawDocument::from_bytes(&self.bytes).expect("the length and the terminator were just written")
    }

    pub fn finish(mut self) -> RawDocumentBuf {
        self.close(0);
        RawDocumentBuf::from_bytes(self.bytes).expect("the length and the terminator were just written")
    }
}

pub struct ArrayWriter {
    out: Writer,
    length: usize,
}

impl Default for ArrayWriter {
    fn default() -> Self {
        Self { out: Writer::with_capacity(64), length: 0 }
    }
}

impl ArrayWriter {
    pub fn push(&mut self, value: Value<'_>) {
        self.out.value(itoa::Buffer::new().format(self.length), value);
        self.length += 1;
    }

    pub fn length(&self) -> usize {
        self.length
    }

    pub fn bytes(&self) -> usize {
        self.out.position()
    }

    pub fn finish(self) -> OwnedValue {
        OwnedValue::array(self.out.finish())
    }
}

impl<'a> FromIterator<Value<'a>> for ArrayWriter {
    fn from_iter<I: IntoIterator<Item = Value<'a>>>(values: I) -> Self {
        let mut array = Self::default();
        values.into_iter().for_each(|value| array.push(value));
        array
    }
}
