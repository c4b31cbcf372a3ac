//! The fields of a document, found without decoding their names or values.

use bson::RawDocument;
use bson::spec::ElementType;

use super::Value;

/// One field of a document, or one element of an array.
#[derive(Clone, Copy, Debug)]
pub struct Field<'a> {
    /// Type, name and value.
    pub bytes: &'a [u8],
    kind: ElementType,
    value_start: u32,
}

impl<'a> Field<'a> {
    /// Checks the text. To compare names, [`Field::name_bytes`] is faster.
    #[inline]
    pub fn name(&self) -> &'a str {
        str::from_utf8(self.name_bytes()).unwrap_or_default()
    }

    #[inline]
    pub fn name_bytes(&self) -> &'a [u8] {
        &self.bytes[1..self.value_start as usize - 1]
    }

    #[inline]
    pub fn kind(&self) -> ElementType {
        self.kind
    }

    #[inline]
    pub fn value(&self) -> Value<'a> {
        Value::decode(self.kind, self.value_bytes())
    }

    #[inline]
    pub fn value_bytes(&self) -> &'a [u8] {
        &self.bytes[self.value_start as usize..]
    }

    /// The fields of a document, or the elements of an array under their indexes.
    #[inline]
    pub fn children(&self) -> Option<&'a RawDocument> {
        let nests = matches!(self.kind, ElementType::EmbeddedDocument | ElementType::Array);
        nests.then(|| RawDocument::from_bytes(self.value_bytes()).ok()).flatten()
    }

    #[inline]
    pub fn document(&self) -> Option<&'a RawDocument> {
        self.children().filter(|_| self.kind == ElementType::EmbeddedDocument)
    }

    #[inline]
    pub fn array(&self) -> Option<&'a RawDocument> {
        self.children().filter(|_| self.kind == ElementType::Array)
    }
}

#[derive(Clone, Debug)]
pub struct Fields<'a> {
    rest: &'a [u8],
}

#[inline]
pub fn fields(document: &RawDocument) -> Fields<'_> {
    Fields { rest: &document.as_bytes()[4..] }
}

/// The first field of this name.
#[inline]
pub fn find<'a>(document: &'a RawDocument, name: &str) -> Option<Field<'a>> {
    fields(document).find(|field| field.name_bytes() == name.as_bytes())
}

impl<'a> Iterator for Fields<'a> {
    type Item = Field<'a>;

    #[inline]
    fn next(&mut self) -> Option<Field<'a>> {
        let (&kind, named) = self.rest.split_first()?;
        // The zero that ends a document is no type.
        let kind = ElementType::from(kind)?;
        let value_start = 1 + terminated_length(named)?;
        let bytes = self.rest.split_off(..value_start + value_length(kind, &self.rest[value_start..])?)?;
        Some(Field { bytes, kind, value_start: value_start as u32 })
    }
}

#[inline]
fn value_length(kind: ElementType, bytes: &[u8]) -> Option<usize> {
    Some(match kind {
        ElementType::Null | ElementType::Undefined | ElementType::MinKey | ElementType::MaxKey => 0,
        ElementType::Boolean => 1,
        ElementType::Int32 => 4,
        ElementType::Double | ElementType::Int64 | ElementType::DateTime | ElementType::Timestamp => 8,
        ElementType::ObjectId => 12,
        ElementType::Decimal128 => 16,
        ElementType::EmbeddedDocument | ElementType::Array | ElementType::JavaScriptCodeWithScope => length(bytes)?,
        ElementType::String | ElementType::Symbol | ElementType::JavaScriptCode => 4 + length(bytes)?,
        ElementType::Binary => 5 + length(bytes)?,
        ElementType::DbPointer => 16 + length(bytes)?,
        ElementType::RegularExpression => {
            let pattern = terminated_length(bytes)?;
            pattern + terminated_length(&bytes[pattern..])?
        }
    })
}

#[inline]
pub(super) fn length(bytes: &[u8]) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.first_chunk()?) as usize)
}

#[inline]
fn terminated_length(bytes: &[u8]) -> Option<usize> {
    Some(bytes.iter().position(|&byte| byte == 0)? + 1)
}
