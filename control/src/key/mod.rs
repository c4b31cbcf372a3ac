//! BSON values as bytes that sort the way MongoDB sorts the values.
//!
//! The encoding is stored in chunk bounds and in shards, so it never changes. Values must come from validated BSON,
//! whose depth bounds the recursion here.

mod hash;
mod number;
mod order;
mod range;
#[cfg(test)]
mod tests;

use bson::RawDocument;

use crate::value::{Value, fields};

pub use hash::hash;
pub use number::is_nan;
pub use order::{compare, rank};
pub use range::{KeyRange, RangeSet};

/// Ends a string, a document or an array. It sorts below whatever could continue them.
const END: u8 = 0;

/// No key starts with this byte, so a key followed by it is above every compound key that starts with that key.
pub const ABOVE_ALL: u8 = 0xFF;

/// Appends the key of a value. Equal values (1, 1L, 1.0) give equal bytes, and no key is a prefix of another,
/// so keys can be concatenated, or inverted for a descending order.
pub fn encode(value: Value<'_>, out: &mut Vec<u8>) {
    out.push(tag(value));
    encode_body(value, out);
}

/// The first byte of a value's key. Values that a range query compares with each other share it.
pub fn tag(value: Value<'_>) -> u8 {
    (rank(value) as u8).wrapping_add(2)
}

fn encode_body(value: Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::MinKey | Value::MaxKey | Value::Null | Value::Undefined => {}
        Value::Int32(integer) => number::encode_integer(integer.into(), out),
        Value::Int64(integer) => number::encode_integer(integer, out),
        Value::Double(double) => number::encode_double(double, out),
        Value::Decimal128(decimal) => number::encode_decimal(decimal, out),
        Value::String(text) | Value::Symbol(text) | Value::Code(text) => encode_text(text, out),
        Value::Document(document) => encode_document(document, out),
        Value::Array(array) => {
            fields(array).for_each(|element| encode(element.value(), out));
            out.push(END);
        }
        Value::Binary(subtype, bytes) => {
            out.extend((bytes.len() as u32).to_be_bytes());
            out.push(subtype.into());
            out.extend_from_slice(bytes);
        }
        Value::ObjectId(id) => out.extend(id.bytes()),
        Value::Boolean(boolean) => out.push(boolean.into()),
        Value::DateTime(millis) => out.extend((millis ^ i64::MIN).to_be_bytes()),
        Value::Timestamp(timestamp) => out.extend(timestamp.to_be_bytes()),
        Value::Regex { pattern, options } => {
            encode_text(pattern, out);
            encode_text(options, out);
        }
        Value::DbPointer(bytes) => {
            out.extend((bytes.len() as u32).to_be_bytes());
            out.extend(bytes);
        }
        Value::CodeWithScope(code, scope) => {
            encode_text(code, out);
            encode_document(scope, out);
        }
    }
}

/// UTF-8 never holds 0xFF, so adding one to each byte frees `END` with no escaping.
fn encode_text(text: &str, out: &mut Vec<u8>) {
    out.extend(text.bytes().map(|byte| byte + 1));
    out.push(END);
}

fn encode_document(document: &RawDocument, out: &mut Vec<u8>) {
    for field in fields(document) {
        let value = field.value();
        out.push(tag(value));
        encode_text(field.name(), out);
        encode_body(value, out);
    }
    out.push(END);
}
