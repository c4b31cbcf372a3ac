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
    pub fn is(&self, kind: ElementType) -> bool {
        self.bytes[0] == kind as u8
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

    /// The fields of a document, without the checks that a [`RawDocument`] takes.
    #[inline]
    pub fn document_fields(&self) -> Option<Fields<'a>> {
        self.is(ElementType::EmbeddedDocument).then(|| Fields { rest: &self.value_bytes()[4..] })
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
    fields(document).named(name)
}

impl<'a> Fields<'a> {
    /// The first field of this name.
    #[inline(always)]
    pub fn named(mut self, name: &str) -> Option<Field<'a>> {
        loop {
            let field = self.next()?;
            if field.value_start == name.len() + 2 && are_same_bytes(field.name_bytes(), name.as_bytes()) {
                return Some(field);
            }
        }
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Field<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Field<'a>> {
        let (&kind, named) = self.rest.split_first()?;
        let value_start = 1 + terminated_length(named)?;
        let value_length = match LENGTHS[usize::from(kind)] {
            Length::Fixed(length) => usize::from(length),
            Length::Counted(uncounted) => usize::from(uncounted) + length(self.rest.get(value_start..)?)?,
            Length::Irregular => irregular_length(kind, self.rest.get(value_start..)?)?,
        };
        Some(Field { bytes: self.rest.split_off(..value_start + value_length)?, value_start })
    }
}

#[cold]
fn irregular_length(kind: u8, value: &[u8]) -> Option<usize> {
    let pattern = terminated_length(value).filter(|_| kind == ElementType::RegularExpression as u8)?;
    Some(pattern + terminated_length(&value[pattern..])?)
}

#[derive(Clone, Copy)]
enum Length {
    Fixed(u8),
    /// The value starts with its length, which leaves out this many bytes.
    Counted(u8),
    /// A regular expression, or no type at all.
    Irregular,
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
    ];
    let (mut lengths, mut at) = ([Length::Irregular; 256], 0);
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

/// Looks at eight bytes at a time, which is enough for most names.
#[inline(always)]
fn terminated_length(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let mut rest = bytes;
    while let Some((word, after)) = rest.split_first_chunk() {
        let word = u64::from_le_bytes(*word);
        // The lowest bit that this sets is in the first zero byte.
        let zeros = word.wrapping_sub(ONES) & !word & (ONES << 7);
        if zeros != 0 {
            return Some(bytes.len() - rest.len() + zeros.trailing_zeros() as usize / 8 + 1);
        }
        rest = after;
    }
    Some(bytes.len() - rest.len() + rest.iter().position(|&byte| byte == 0)? + 1)
}

/// `==` for names and other text that is mostly short, where a call to `memcmp` would cost more than it saves.
#[inline(always)]
pub fn are_same_bytes(a: &[u8], b: &[u8]) -> bool {
    fn have_same_ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<N>() == b.first_chunk() && a.last_chunk::<N>() == b.last_chunk()
    }
    a.len() == b.len()
        && match a.len() {
            0..2 => a.first() == b.first(),
            2..4 => have_same_ends::<2>(a, b),
            4..8 => have_same_ends::<4>(a, b),
            length => have_same_ends::<8>(a, b) && (length <= 16 || a == b),
        }
}

#[cfg(test)]
mod tests {
    use bson::raw::{CString, cstr};
    use bson::{RawBson, RawDocumentBuf, Regex};

    use super::*;

    #[test]
    fn names_that_differ_in_one_place_are_told_apart() {
        let regex = Regex { pattern: cstr!("a long pattern").into(), options: cstr!("").into() };
        let values = [RawBson::Null, 1.into(), "text".into(), regex.into(), RawDocumentBuf::new().into()];
        let mut names = vec![String::new()];
        for length in 0..26 {
            for odd in ["\u{1}", "\u{80}"] {
                names.extend((0..=length).map(|at| ["a".repeat(at), "a".repeat(length - at)].join(odd)));
            }
        }
        let named = names.iter().map(|name| CString::try_from(name.as_str()).unwrap());
        let document: RawDocumentBuf = named.zip(values.iter().cloned().cycle()).collect();
        assert!(fields(&document).map(|field| field.name()).eq(&names));
        for (name, value) in names.iter().zip(values.iter().cycle()) {
            let field = find(&document, name).unwrap();
            assert_eq!((field.name(), field.kind()), (name.as_str(), value.element_type()));
            let alone = RawDocumentBuf::from_iter([(CString::try_from(name.as_str()).unwrap(), value.clone())]);
            assert_eq!(find(&alone, name).unwrap().bytes, field.bytes);
            assert!(find(&alone, &format!("{name}\0")).is_none());
        }
    }
}
