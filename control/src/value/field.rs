//! The fields of a document, found without decoding their names or values.

use bson::RawDocument;
use bson::spec::ElementType;

use super::Value;

/// One field of a document, or one element of an array.
#[derive(Clone, Copy, Debug)]
pub struct Field<'a> {
    /// Type, name and value.
    pub bytes: &'a [u8],
    value_start: usize,
}

impl<'a> Field<'a> {
    /// Checks the text. To compare names, [`Field::name_bytes`] is faster.
    #[inline]
    pub fn name(&self) -> &'a str {
        str::from_utf8(self.name_bytes()).unwrap_or_default()
    }

    #[inline]
    pub fn name_bytes(&self) -> &'a [u8] {
        &self.bytes[1..self.value_start - 1]
    }

    #[inline]
    pub fn kind(&self) -> ElementType {
        ElementType::from(self.bytes[0]).unwrap_or(ElementType::Undefined)
    }

    #[inline]
    pub fn value(&self) -> Value<'a> {
        Value::decode(self.kind(), self.value_bytes())
    }

    #[inline]
    pub fn value_bytes(&self) -> &'a [u8] {
        &self.bytes[self.value_start..]
    }

    /// The fields of a document, or the elements of an array under their indexes.
    #[inline]
    pub fn children(&self) -> Option<&'a RawDocument> {
        let nests = matches!(self.kind(), ElementType::EmbeddedDocument | ElementType::Array);
        nests.then(|| RawDocument::from_bytes(self.value_bytes()).ok()).flatten()
    }

    #[inline]
    pub fn document(&self) -> Option<&'a RawDocument> {
        self.children().filter(|_| self.kind() == ElementType::EmbeddedDocument)
    }

    #[inline]
    pub fn array(&self) -> Option<&'a RawDocument> {
        self.children().filter(|_| self.kind() == ElementType::Array)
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
    // Names are short and mostly differ at once, so a call to `memcmp` would cost more than it saves.
    let is_named = |found: &[u8]| found.len() == name.len() && found.iter().zip(name.bytes()).all(|(&a, b)| a == b);
    fields(document).find(|field| is_named(field.name_bytes()))
}

impl<'a> Iterator for Fields<'a> {
    type Item = Field<'a>;

    #[inline]
    fn next(&mut self) -> Option<Field<'a>> {
        let (&kind, named) = self.rest.split_first()?;
        let (fixed_length, is_counted) = match LENGTHS[usize::from(kind)] {
            Length::Fixed(length) => (length, false),
            Length::Counted(uncounted) => (uncounted, true),
            Length::Regex => return self.regex(),
            Length::NoType => return None,
        };
        let value_start = 1 + terminated_length(named)?;
        let counted = if is_counted { length(&self.rest[value_start..])? } else { 0 };
        Some(Field { bytes: self.rest.split_off(..value_start + usize::from(fixed_length) + counted)?, value_start })
    }
}

impl<'a> Fields<'a> {
    #[cold]
    fn regex(&mut self) -> Option<Field<'a>> {
        let past_text = |start: usize| Some(start + terminated_length(&self.rest[start..])?);
        let value_start = past_text(1)?;
        let end = past_text(past_text(value_start)?)?;
        Some(Field { bytes: self.rest.split_off(..end)?, value_start })
    }
}

#[derive(Clone, Copy)]
enum Length {
    Fixed(u8),
    /// The value starts with its length, which leaves out this many bytes.
    Counted(u8),
    Regex,
    /// Such as the zero that ends a document.
    NoType,
}

/// By type byte. Skipping a field is the hottest step of a scan, and a lookup spares it an indirect jump.
static LENGTHS: [Length; 256] = {
    use ElementType::*;
    let known = [
        (Null, Length::Fixed(0)),
        (Undefined, Length::Fixed(0)),
        (MinKey, Length::Fixed(0)),
        (MaxKey, Length::Fixed(0)),
        (Boolean, Length::Fixed(1)),
        (Int32, Length::Fixed(4)),
        (Double, Length::Fixed(8)),
        (Int64, Length::Fixed(8)),
        (DateTime, Length::Fixed(8)),
        (Timestamp, Length::Fixed(8)),
        (ObjectId, Length::Fixed(12)),
        (Decimal128, Length::Fixed(16)),
        (EmbeddedDocument, Length::Counted(0)),
        (Array, Length::Counted(0)),
        (JavaScriptCodeWithScope, Length::Counted(0)),
        (String, Length::Counted(4)),
        (Symbol, Length::Counted(4)),
        (JavaScriptCode, Length::Counted(4)),
        (Binary, Length::Counted(5)),
        (DbPointer, Length::Counted(16)),
        (RegularExpression, Length::Regex),
    ];
    let (mut lengths, mut at) = ([Length::NoType; 256], 0);
    while at < known.len() {
        lengths[known[at].0 as usize] = known[at].1;
        at += 1;
    }
    lengths
};

#[inline]
pub(super) fn length(bytes: &[u8]) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.first_chunk()?) as usize)
}

#[inline]
fn terminated_length(bytes: &[u8]) -> Option<usize> {
    Some(bytes.iter().position(|&byte| byte == 0)? + 1)
}
