//! The duplicate key error. Applications and tools parse its message, so it follows MongoDB's to the letter.

use std::fmt::{self, Display, Formatter};

use bson::spec::BinarySubtype;
use bson::{RawDocument, rawdoc};

use super::{IndexSpec, Keys};
use crate::{Code, Error, Value, Writer, fields};

/// A batch may have 100,000 of these errors, so a larger value is shown cut short, and left out of `keyValue`.
const MAX_SHOWN_BYTES: usize = 2048;

impl IndexSpec {
    /// The error for one of `document`'s keys, or for its first.
    pub fn duplicate(&self, namespace: &str, document: &RawDocument, key: Option<&[u8]>) -> Error {
        let (mut found, mut encoded) = (None, Keys::default());
        let searched = self.rows(document, &mut |row| {
            encoded.clear();
            encoded.push(self.columns(), row);
            if found.is_none() && key.is_none_or(|key| encoded.iter().eq([key])) {
                let mut values = Writer::with_capacity(64);
                self.columns().iter().zip(row).for_each(|(column, slot)| values.value(&column.path, slot.value()));
                found = Some(values.finish());
            }
            Ok(())
        });
        if let Err(error) = searched {
            return error;
        }
        let values = found.unwrap_or_default();
        let mut shown = Shown(Value::Document(&values)).to_string();
        shown.truncate(shown.floor_char_boundary(MAX_SHOWN_BYTES));
        let name = self.name();
        let message = format!("E11000 duplicate key error collection: {namespace} index: {name} dup key: {shown}");
        let mut details = rawdoc! { "keyPattern": self.pattern().to_owned() };
        if values.as_bytes().len() <= MAX_SHOWN_BYTES {
            details.append(bson::raw::cstr!("keyValue"), values);
        }
        Error::new(Code::DUPLICATE_KEY, message).with_details(details)
    }
}

pub(super) struct Shown<'a>(pub(super) Value<'a>);

impl Display for Shown<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.0 {
            Value::Int32(number) => write!(f, "{number}"),
            Value::Int64(number) => write!(f, "{number}"),
            Value::Double(number) => write!(f, "{number:?}"),
            Value::Decimal128(number) => write!(f, "{number}"),
            Value::String(text) | Value::Symbol(text) => write!(f, "\"{text}\""),
            Value::Code(code) | Value::CodeWithScope(code, _) => f.write_str(code),
            Value::Boolean(boolean) => write!(f, "{boolean}"),
            Value::ObjectId(id) => write!(f, "ObjectId('{id}')"),
            Value::DateTime(millis) => write!(f, "new Date({millis})"),
            Value::Timestamp(timestamp) => write!(f, "Timestamp({}, {})", timestamp >> 32, timestamp as u32),
            Value::Regex { pattern, options } => write!(f, "/{pattern}/{options}"),
            Value::Binary(subtype, bytes) => match <[u8; 16]>::try_from(bytes) {
                Ok(uuid) if subtype == BinarySubtype::Uuid => write!(f, "UUID(\"{}\")", bson::Uuid::from_bytes(uuid)),
                _ => {
                    write!(f, "BinData({}, ", u8::from(subtype))?;
                    bytes.iter().try_for_each(|byte| write!(f, "{byte:02X}"))?;
                    f.write_str(")")
                }
            },
            Value::Document(children) | Value::Array(children) => {
                let is_array = self.0.as_array().is_some();
                f.write_str(if is_array { "[" } else { "{" })?;
                for (position, field) in fields(children).enumerate() {
                    f.write_str(if position == 0 { " " } else { ", " })?;
                    if !is_array {
                        write!(f, "{}: ", field.name())?;
                    }
                    Shown(field.value()).fmt(f)?;
                }
                write!(f, "{}{}", if children.is_empty() { "" } else { " " }, if is_array { "]" } else { "}" })
            }
            Value::Null => f.write_str("null"),
            Value::Undefined => f.write_str("undefined"),
            Value::MinKey => f.write_str("MinKey"),
            Value::MaxKey => f.write_str("MaxKey"),
            Value::DbPointer(_) => f.write_str("DBRef"),
        }
    }
}
