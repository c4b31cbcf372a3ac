//! Reading and writing validated BSON in place.

use bson::raw::{RawBsonRef, RawDocument, RawDocumentBuf, RawElement};
use bson::spec::ElementType;

/// One field of a document, or one element of an array. Its value is parsed only on demand.
pub(crate) struct Field<'a> {
    element: RawElement<'a>,
    /// Type, name and value.
    pub(crate) bytes: &'a [u8],
}

impl<'a> Field<'a> {
    pub(crate) fn name(&self) -> &'a str {
        self.element.key().as_str()
    }

    pub(crate) fn kind(&self) -> ElementType {
        self.element.element_type()
    }

    pub(crate) fn value(&self) -> RawBsonRef<'a> {
        // Validation has ruled the error out.
        self.element.value().unwrap_or(RawBsonRef::Undefined)
    }

    pub(crate) fn value_bytes(&self) -> &'a [u8] {
        &self.bytes[self.bytes.len() - self.element.size()..]
    }

    /// The fields of a document, or the elements of an array under their indexes.
    pub(crate) fn children(&self) -> Option<&'a RawDocument> {
        let nests = matches!(self.kind(), ElementType::EmbeddedDocument | ElementType::Array);
        nests.then(|| RawDocument::from_bytes(self.value_bytes()).ok()).flatten()
    }

    pub(crate) fn document(&self) -> Option<&'a RawDocument> {
        self.children().filter(|_| self.kind() == ElementType::EmbeddedDocument)
    }

    pub(crate) fn array(&self) -> Option<&'a RawDocument> {
        self.children().filter(|_| self.kind() == ElementType::Array)
    }
}

pub(crate) fn fields(document: &RawDocument) -> impl Iterator<Item = Field<'_>> {
    let mut rest = &document.as_bytes()[4..];
    document.iter_elements().map_while(move |element| {
        let element = element.ok()?;
        let bytes = rest.split_off(..element.key().len() + 2 + element.size())?;
        Some(Field { element, bytes })
    })
}

pub(crate) fn find<'a>(document: &'a RawDocument, name: &str) -> Option<Field<'a>> {
    fields(document).find(|field| field.name() == name)
}

/// How MongoDB reads a value as a flag.
pub(crate) fn is_truthy(value: RawBsonRef<'_>) -> bool {
    match value {
        RawBsonRef::Boolean(boolean) => boolean,
        RawBsonRef::Null | RawBsonRef::Undefined => false,
        _ => crate::compare(value, RawBsonRef::Int32(0)).is_ne(),
    }
}

/// Builds a document from pieces of others, in one buffer.
pub(crate) struct Writer {
    bytes: Vec<u8>,
}

impl Writer {
    pub(crate) fn with_capacity(capacity: usize) -> Writer {
        let mut bytes = Vec::with_capacity(capacity);
        bytes.extend([0; 4]);
        Writer { bytes }
    }

    pub(crate) fn position(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn since(&self, position: usize) -> &[u8] {
        &self.bytes[position..]
    }

    pub(crate) fn copy(&mut self, field: &Field<'_>) {
        self.bytes.extend_from_slice(field.bytes);
    }

    pub(crate) fn put(&mut self, kind: ElementType, name: &str, value: &[u8]) {
        self.bytes.push(kind as u8);
        self.bytes.extend_from_slice(name.as_bytes());
        self.bytes.push(0);
        self.bytes.extend_from_slice(value);
    }

    /// Starts a nested document or array, and returns the position of its value, for `close`.
    pub(crate) fn open(&mut self, kind: ElementType, name: &str) -> usize {
        self.put(kind, name, &[0; 4]);
        self.position() - 4
    }

    pub(crate) fn close(&mut self, start: usize) {
        self.bytes.push(0);
        let length = (self.position() - start) as u32;
        self.bytes[start..start + 4].copy_from_slice(&length.to_le_bytes());
    }

    pub(crate) fn finish(mut self) -> RawDocumentBuf {
        self.close(0);
        RawDocumentBuf::from_bytes(self.bytes).expect("the length and the terminator were just written")
    }
}
