//! Writes BSON as Extended JSON that keeps every type: relaxed where that reads back the same, and otherwise canonical.

use std::io::{self, Write};

use ballast_query::{Field, Value, fields};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bson::spec::{BinarySubtype, ElementType};
use bson::{DateTime, RawDocument};

/// The first millisecond of the year 10000.
const END_OF_RELAXED_DATES: i64 = 253_402_300_800_000;

/// Text that refuses to grow past a limit, since JSON can take many times the room of its BSON.
struct Json {
    text: Vec<u8>,
    limit: usize,
}

/// An object with these fields. `None` if it would take more than `limit` bytes.
pub(super) fn object<'a>(fields: impl Iterator<Item = Field<'a>>, capacity: usize, limit: usize) -> Option<Vec<u8>> {
    let mut json = Json { text: Vec::with_capacity(capacity.min(limit)), limit };
    json.object(fields).ok().map(|()| json.text)
}

impl Write for Json {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        if bytes.len() > self.limit - self.text.len() {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        self.text.extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Json {
    fn object<'a>(&mut self, fields: impl Iterator<Item = Field<'a>>) -> io::Result<()> {
        self.write_all(b"{")?;
        for (at, field) in fields.enumerate() {
            self.string(if at == 0 { "" } else { "," }, field.name(), ":")?;
            self.value(field.value())?;
        }
        self.write_all(b"}")
    }

    fn array(&mut self, elements: &RawDocument) -> io::Result<()> {
        self.write_all(b"[")?;
        for (at, element) in fields(elements).enumerate() {
            self.write_all(if at == 0 { b"" } else { b"," })?;
            self.value(element.value())?;
        }
        self.write_all(b"]")
    }

    fn string(&mut self, before: &str, text: &str, after: &str) -> io::Result<()> {
        self.write_all(before.as_bytes())?;
        serde_json::to_writer(&mut *self, text)?;
        self.write_all(after.as_bytes())
    }

    fn value(&mut self, value: Value<'_>) -> io::Result<()> {
        match value {
            // Always with a point or an exponent, which tells it from an integer.
            Value::Double(number) if number.is_finite() => Ok(serde_json::to_writer(self, &number)?),
            Value::Double(number) if number.is_nan() => write!(self, r#"{{"$numberDouble":"NaN"}}"#),
            Value::Double(number) => {
                write!(self, r#"{{"$numberDouble":"{}Infinity"}}"#, if number < 0.0 { "-" } else { "" })
            }
            Value::String(text) => self.string("", text, ""),
            Value::Document(document) => self.object(fields(document)),
            Value::Array(elements) => self.array(elements),
            Value::Binary(subtype, bytes) => {
                let bytes =
                    if subtype == BinarySubtype::BinaryOld { bytes.get(4..).unwrap_or_default() } else { bytes };
                let (text, subtype) = (BASE64_STANDARD.encode(bytes), u8::from(subtype));
                write!(self, r#"{{"$binary":{{"base64":"{text}","subType":"{subtype:02x}"}}}}"#)
            }
            Value::Undefined => write!(self, r#"{{"$undefined":true}}"#),
            Value::ObjectId(id) => self.object_id(&id.bytes()),
            Value::Boolean(boolean) => write!(self, "{boolean}"),
            Value::DateTime(time) => self.date(time),
            Value::Null => write!(self, "null"),
            Value::Regex { pattern, options } => {
                self.string(r#"{"$regularExpression":{"pattern":"#, pattern, ",")?;
                self.string(r#""options":"#, options, "}}")
            }
            Value::DbPointer(bytes) => {
                let (name, id) = bytes.split_at(bytes.len().saturating_sub(12));
                let name = Value::decode(ElementType::String, name).as_str().unwrap_or_default();
                self.string(r#"{"$dbPointer":{"$ref":"#, name, r#","$id":"#)?;
                self.object_id(id)?;
                self.write_all(b"}}")
            }
            Value::Code(code) => self.string(r#"{"$code":"#, code, "}"),
            Value::Symbol(symbol) => self.string(r#"{"$symbol":"#, symbol, "}"),
            Value::CodeWithScope(code, scope) => {
                self.string(r#"{"$code":"#, code, r#","$scope":"#)?;
                self.object(fields(scope))?;
                self.write_all(b"}")
            }
            Value::Int32(number) => write!(self, "{number}"),
            Value::Timestamp(time) => write!(self, r#"{{"$timestamp":{{"t":{},"i":{}}}}}"#, time >> 32, time as u32),
            Value::Int64(number) => write!(self, r#"{{"$numberLong":"{number}"}}"#),
            Value::Decimal128(number) => write!(self, r#"{{"$numberDecimal":"{number}"}}"#),
            Value::MinKey => write!(self, r#"{{"$minKey":1}}"#),
            Value::MaxKey => write!(self, r#"{{"$maxKey":1}}"#),
        }
    }

    fn object_id(&mut self, id: &[u8]) -> io::Result<()> {
        write!(self, r#"{{"$oid":"{:024x}"}}"#, id.iter().fold(0, |number, &byte| number << 8 | u128::from(byte)))
    }

    fn date(&mut self, time: i64) -> io::Result<()> {
        let is_relaxed = (0..END_OF_RELAXED_DATES).contains(&time);
        let second = is_relaxed.then(|| DateTime::from_millis(time - time % 1000).try_to_rfc3339_string().ok());
        match (second.flatten(), time % 1000) {
            (None, _) => write!(self, r#"{{"$date":{{"$numberLong":"{time}"}}}}"#),
            (Some(second), 0) => write!(self, r#"{{"$date":"{second}"}}"#),
            (Some(second), rest) => write!(self, r#"{{"$date":"{}.{rest:03}Z"}}"#, second.trim_end_matches('Z')),
        }
    }
}

#[cfg(test)]
mod tests {
    use bson::{Bson, RawDocumentBuf};

    use super::*;

    /// Each value as it is written. The `bson` crate's own reader says what it means.
    const EVERY_TYPE: &[&str] = &[
        "7",
        r#"{"$numberLong":"7"}"#,
        "7.0",
        "-0.0",
        r#"{"$numberDouble":"NaN"}"#,
        r#"{"$numberDouble":"-Infinity"}"#,
        r#"{"$numberDecimal":"7.50"}"#,
        r#""a\"\n\u0000é""#,
        r#"{"a\"b":[[],{},null,true]}"#,
        r#"{"$binary":{"base64":"AQI=","subType":"80"}}"#,
        r#"{"$binary":{"base64":"AQI=","subType":"02"}}"#,
        r#"{"$undefined":true}"#,
        r#"{"$oid":"00112233445566778899aabb"}"#,
        r#"{"$date":"1970-01-01T00:00:00Z"}"#,
        r#"{"$date":"9999-12-31T23:59:59.050Z"}"#,
        r#"{"$date":{"$numberLong":"-1"}}"#,
        r#"{"$date":{"$numberLong":"253402300800000"}}"#,
        r#"{"$regularExpression":{"pattern":"\\d","options":"im"}}"#,
        r#"{"$dbPointer":{"$ref":"a.b","$id":{"$oid":"00112233445566778899aabb"}}}"#,
        r#"{"$code":"f()"}"#,
        r#"{"$code":"f()","$scope":{"x":1}}"#,
        r#"{"$symbol":"s"}"#,
        r#"{"$timestamp":{"t":4294967295,"i":2}}"#,
        r#"{"$minKey":1}"#,
        r#"{"$maxKey":1}"#,
    ];

    #[test]
    fn every_type_reads_back_and_no_text_passes_its_limit() {
        for value in EVERY_TYPE {
            let text = format!(r#"{{"v":{value}}}"#);
            let read = Bson::try_from(serde_json::from_str::<serde_json::Value>(&text).unwrap()).unwrap();
            let document = RawDocumentBuf::try_from(read.as_document().unwrap()).unwrap();
            let written = |limit| object(fields(&document), 0, limit).map(|bytes| String::from_utf8(bytes).unwrap());
            assert_eq!(written(text.len()).as_ref(), Some(&text));
            assert_eq!(written(text.len() - 1), None);
        }
    }
}
