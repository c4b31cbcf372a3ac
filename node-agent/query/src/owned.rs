//! A value that outlives the document it came from, or that was computed.

use bson::RawDocumentBuf;
use bson::spec::ElementType;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Value;

/// Values of fixed size take no allocation.
#[derive(Clone, Debug, PartialEq)]
pub struct OwnedValue(Stored);

#[derive(Clone, Debug, PartialEq)]
enum Stored {
    Fixed(Value<'static>),
    String(String),
    Encoded(ElementType, Vec<u8>),
}

impl OwnedValue {
    pub fn array(elements: RawDocumentBuf) -> Self {
        Self(Stored::Encoded(ElementType::Array, elements.into_bytes()))
    }

    /// The value that a document holds as exactly these bytes.
    pub fn decode(kind: ElementType, bytes: Vec<u8>) -> Self {
        match kind {
            ElementType::EmbeddedDocument | ElementType::Array => Self(Stored::Encoded(kind, bytes)),
            _ => Value::decode(kind, &bytes).into(),
        }
    }

    #[inline]
    pub fn value(&self) -> Value<'_> {
        match &self.0 {
            Stored::Fixed(value) => *value,
            Stored::String(text) => Value::String(text),
            Stored::Encoded(kind, bytes) => Value::decode(*kind, bytes),
        }
    }

    /// The value, if it is a number, a date or another common one of fixed size. Cheaper than `value`.
    #[inline]
    pub(crate) fn fixed(&self) -> Option<&Value<'static>> {
        if let Stored::Fixed(value) = &self.0 { Some(value) } else { None }
    }

    #[inline]
    pub(crate) fn text(&self) -> Option<&str> {
        if let Stored::String(text) = &self.0 { Some(text) } else { None }
    }

    /// About the memory that it holds.
    pub fn weight(&self) -> usize {
        size_of::<Self>()
            + match &self.0 {
                Stored::Fixed(_) => 0,
                Stored::String(text) => text.capacity(),
                Stored::Encoded(_, bytes) => bytes.capacity(),
            }
    }

    /// The length of what it keeps on the heap.
    #[inline]
    pub(crate) fn heap_bytes(&self) -> usize {
        match &self.0 {
            Stored::Fixed(_) => 0,
            Stored::String(text) => text.len(),
            Stored::Encoded(_, bytes) => bytes.len(),
        }
    }
}

impl From<Value<'_>> for OwnedValue {
    #[inline]
    fn from(value: Value<'_>) -> Self {
        Self(Stored::Fixed(match value {
            Value::Double(number) => Value::Double(number),
            Value::Int32(number) => Value::Int32(number),
            Value::Int64(number) => Value::Int64(number),
            Value::Decimal128(number) => Value::Decimal128(number),
            Value::Boolean(boolean) => Value::Boolean(boolean),
            Value::DateTime(millis) => Value::DateTime(millis),
            Value::ObjectId(id) => Value::ObjectId(id),
            Value::Null => Value::Null,
            Value::String(text) => return Self(Stored::String(text.into())),
            _ => return Self(Stored::Encoded(value.kind(), value.encoded())),
        }))
    }
}

impl From<String> for OwnedValue {
    fn from(text: String) -> Self {
        Self(Stored::String(text))
    }
}

impl From<RawDocumentBuf> for OwnedValue {
    fn from(document: RawDocumentBuf) -> Self {
        Self(Stored::Encoded(ElementType::EmbeddedDocument, document.into_bytes()))
    }
}

impl Serialize for OwnedValue {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = vec![self.value().kind() as u8];
        self.value().encode(&mut bytes);
        serializer.serialize_bytes(&bytes)
    }
}

impl<'de> Deserialize<'de> for OwnedValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let typed = <&[u8]>::deserialize(deserializer)?.split_first();
        let value = typed.and_then(|(&kind, bytes)| Some(Value::decode(ElementType::from(kind)?, bytes)));
        value.map(Self::from).ok_or_else(|| D::Error::custom("a value has no BSON type"))
    }
}
