//! BSON values as bytes that sort the way MongoDB sorts the values.
//!
//! The encoding is stored in chunk bounds and in shards, so it never changes. Values must come from validated BSON,
//! whose depth bounds the recursion here.

mod hash;
mod number;
mod order;
#[cfg(test)]
mod tests;

use bson::raw::{RawBinaryRef, RawBsonRef, RawDocument, RawDocumentBuf, cstr};
use bson::spec::BinarySubtype;

pub use hash::hash;
pub use number::is_nan;
pub use order::{compare, rank};

/// Ends a string, a document or an array. It sorts below whatever could continue them.
const END: u8 = 0;

/// No key starts with this byte, so a key followed by it is above every compound key that starts with that key.
pub const ABOVE_ALL: u8 = 0xFF;

/// Appends the key of a value. Equal values (1, 1L, 1.0) give equal bytes, and no key is a prefix of another,
/// so keys can be concatenated, or inverted for a descending order.
pub fn encode(value: RawBsonRef<'_>, out: &mut Vec<u8>) {
    out.push(tag(value));
    encode_body(value, out);
}

/// The first byte of a value's key. Values that a range query compares with each other share it.
pub fn tag(value: RawBsonRef<'_>) -> u8 {
    (rank(value) as u8).wrapping_add(2)
}

fn encode_body(value: RawBsonRef<'_>, out: &mut Vec<u8>) {
    match value {
        RawBsonRef::MinKey | RawBsonRef::MaxKey | RawBsonRef::Null | RawBsonRef::Undefined => {}
        RawBsonRef::Int32(integer) => number::encode_integer(integer.into(), out),
        RawBsonRef::Int64(integer) => number::encode_integer(integer, out),
        RawBsonRef::Double(double) => number::encode_double(double, out),
        RawBsonRef::Decimal128(decimal) => number::encode_decimal(decimal, out),
        RawBsonRef::String(text) | RawBsonRef::Symbol(text) | RawBsonRef::JavaScriptCode(text) => {
            encode_text(text, out)
        }
        RawBsonRef::Document(document) => encode_document(document, out),
        RawBsonRef::Array(array) => {
            array.into_iter().flatten().for_each(|element| encode(element, out));
            out.push(END);
        }
        RawBsonRef::Binary(binary) => {
            out.extend(stored_length(binary).to_be_bytes());
            out.push(binary.subtype.into());
            out.extend_from_slice(binary.bytes);
        }
        RawBsonRef::ObjectId(id) => out.extend(id.bytes()),
        RawBsonRef::Boolean(boolean) => out.push(boolean.into()),
        RawBsonRef::DateTime(date) => out.extend((date.timestamp_millis() ^ i64::MIN).to_be_bytes()),
        RawBsonRef::Timestamp(timestamp) => {
            out.extend(timestamp.time.to_be_bytes());
            out.extend(timestamp.increment.to_be_bytes());
        }
        RawBsonRef::RegularExpression(regex) => {
            encode_text(regex.pattern.as_str(), out);
            encode_text(regex.options.as_str(), out);
        }
        RawBsonRef::DbPointer(_) => {
            let bytes = bson_bytes(value);
            out.extend((bytes.len() as u32).to_be_bytes());
            out.extend(bytes);
        }
        RawBsonRef::JavaScriptCodeWithScope(code) => {
            encode_text(code.code, out);
            encode_document(code.scope, out);
        }
    }
}

/// UTF-8 never holds 0xFF, so adding one to each byte frees `END` with no escaping.
fn encode_text(text: &str, out: &mut Vec<u8>) {
    out.extend(text.bytes().map(|byte| byte + 1));
    out.push(END);
}

fn encode_document(document: &RawDocument, out: &mut Vec<u8>) {
    for (name, value) in document.iter().flatten() {
        out.push(tag(value));
        encode_text(name.as_str(), out);
        encode_body(value, out);
    }
    out.push(END);
}

/// The old binary subtype repeats its length inside the data, and MongoDB counts that.
fn stored_length(binary: RawBinaryRef<'_>) -> u32 {
    binary.bytes.len() as u32 + if binary.subtype == BinarySubtype::BinaryOld { 4 } else { 0 }
}

/// A value's bytes as they are in a document, without type and name.
fn bson_bytes(value: RawBsonRef<'_>) -> Vec<u8> {
    const LENGTH_TYPE_AND_NAME: usize = 6;
    let mut document = RawDocumentBuf::new();
    document.append(cstr!(""), value);
    let mut bytes = document.into_bytes();
    bytes.pop();
    bytes.drain(..LENGTH_TYPE_AND_NAME);
    bytes
}
