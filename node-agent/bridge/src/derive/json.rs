//! Reads Extended JSON straight into BSON.
//!
//! `serde_json` is not used for whole documents: its tree takes many times their size, it may miss a double by one bit,
//! and it stops short of the depth that a stored document may have.

use std::borrow::Cow;

use ballast_query::{MAX_DOCUMENT_DEPTH, Value, Writer, fields, validate};
use bson::spec::ElementType;
use bson::{Bson, RawDocumentBuf, doc};

/// A change event holds its document a few levels down, and a typed value takes up to three more.
const MAX_DEPTH: usize = MAX_DOCUMENT_DEPTH + 10;
const MAX_BSON_BYTES: usize = 48 << 20;
/// Only the scope of code has more than a few.
const MAX_VALUES_IN_TYPED: usize = 10_000;
/// An object whose first name is one of these stands for one value.
const TYPES: [&str; 16] = [
    "$oid",
    "$date",
    "$numberInt",
    "$numberLong",
    "$numberDouble",
    "$numberDecimal",
    "$binary",
    "$uuid",
    "$timestamp",
    "$regularExpression",
    "$minKey",
    "$maxKey",
    "$undefined",
    "$symbol",
    "$code",
    "$dbPointer",
];

type Parsed<T> = Result<T, Cow<'static, str>>;

/// Takes one object. The error says what is wrong, and where.
pub(super) fn parse(bytes: &[u8]) -> Result<RawDocumentBuf, String> {
    let text = str::from_utf8(bytes).map_err(|error| format!("not UTF-8 at byte {}", error.valid_up_to()))?;
    let mut parser = Parser { text, at: 0, out: Writer::with_capacity(text.len() + 16), values: 0, is_in_typed: false };
    let whole = parser.expect(b'{', "expected '{'").and_then(|()| parser.members(1));
    match whole.and_then(|()| parser.peek().map_or(Ok(()), |_| Err("text follows the object".into()))) {
        Ok(()) => Ok(parser.out.finish()),
        Err(cause) => Err(format!("{cause} at byte {}", parser.at)),
    }
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    out: Writer,
    values: usize,
    is_in_typed: bool,
}

impl<'a> Parser<'a> {
    /// The next byte that is no white space.
    fn peek(&mut self) -> Option<u8> {
        self.at += self.rest().iter().take_while(|byte| matches!(byte, b' ' | b'\t' | b'\n' | b'\r')).count();
        self.rest().first().copied()
    }

    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    fn take(&mut self, byte: u8) -> bool {
        let is_there = self.peek() == Some(byte);
        self.at += usize::from(is_there);
        is_there
    }

    fn expect(&mut self, byte: u8, otherwise: &'static str) -> Parsed<()> {
        if self.take(byte) { Ok(()) } else { Err(otherwise.into()) }
    }

    /// From after the opening brace.
    fn members(&mut self, depth: usize) -> Parsed<()> {
        if self.take(b'}') {
            return Ok(());
        }
        loop {
            let name = self.string()?;
            if name.contains('\0') {
                return Err("a name holds a NUL".into());
            }
            self.expect(b':', "expected ':'")?;
            self.value(&name, depth)?;
            if !self.take(b',') {
                return self.expect(b'}', "expected ',' or '}'");
            }
        }
    }

    fn elements(&mut self, depth: usize) -> Parsed<()> {
        if self.take(b']') {
            return Ok(());
        }
        let mut index = 0_usize;
        loop {
            self.value(itoa::Buffer::new().format(index), depth)?;
            if !self.take(b',') {
                return self.expect(b']', "expected ',' or ']'");
            }
            index += 1;
        }
    }

    fn value(&mut self, name: &str, depth: usize) -> Parsed<()> {
        self.values += 1;
        if self.out.position() > MAX_BSON_BYTES {
            return Err("too large".into());
        }
        match self.peek() {
            Some(b'{' | b'[') if depth >= MAX_DEPTH => return Err("nested too deeply".into()),
            Some(b'{') => self.object(name, depth + 1)?,
            Some(b'[') => {
                self.at += 1;
                let start = self.out.open(ElementType::Array, name);
                self.elements(depth + 1)?;
                self.out.close(start);
            }
            Some(b'"') => {
                let text = self.string()?;
                self.out.value(name, Value::String(&text));
            }
            _ => {
                let scalar = self.scalar().ok_or("expected a value")?;
                self.out.value(name, scalar);
            }
        }
        Ok(())
    }

    fn object(&mut self, name: &str, depth: usize) -> Parsed<()> {
        let (from, position, values) = (self.at, self.out.position(), self.values);
        self.at += 1;
        self.peek();
        let first = self.rest().strip_prefix(b"\"$").and_then(|rest| rest.split(|&byte| byte == b'"').next());
        let is_typed = !self.is_in_typed && TYPES.iter().any(|known| first == Some(&known.as_bytes()[1..]));
        self.is_in_typed |= is_typed;
        let start = self.out.open(ElementType::EmbeddedDocument, name);
        self.members(depth)?;
        self.out.close(start);
        if is_typed {
            self.is_in_typed = false;
            if self.values - values > MAX_VALUES_IN_TYPED {
                return Err("a typed value has too many parts".into());
            }
            let holder = typed(&self.text[from..self.at]).ok_or("a typed value is malformed")?;
            let holder = validate(holder.as_bytes(), MAX_DEPTH + 1 - depth.min(MAX_DEPTH)).map_err(|it| it.message)?;
            self.out.truncate(position);
            fields(holder).for_each(|field| self.out.put(field.kind(), name, field.value_bytes()));
        }
        Ok(())
    }

    fn string(&mut self) -> Parsed<Cow<'a, str>> {
        self.expect(b'"', "expected a string")?;
        let (from, mut is_escaped) = (self.at, false);
        loop {
            let plain = self.rest().iter().position(|&byte| byte == b'"' || byte == b'\\' || byte < b' ');
            self.at += plain.ok_or("a string has no end")?;
            match self.rest() {
                [b'"', ..] => break,
                [b'\\', _, ..] => (self.at, is_escaped) = (self.at + 2, true),
                _ => return Err("a string holds a control character".into()),
            }
        }
        self.at += 1;
        if !is_escaped {
            return Ok(self.text[from..self.at - 1].into());
        }
        let unescaped = serde_json::from_str::<String>(&self.text[from - 1..self.at]);
        unescaped.map(Cow::Owned).or(Err("a string has a bad escape".into()))
    }

    fn scalar(&mut self) -> Option<Value<'static>> {
        let length =
            self.rest().iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte)).count();
        let value = match self.text.get(self.at..self.at + length)? {
            "true" => Value::Boolean(true),
            "false" => Value::Boolean(false),
            "null" => Value::Null,
            word => number(word)?,
        };
        self.at += length;
        Some(value)
    }
}

/// An integer takes the smallest type that holds it.
fn number(word: &str) -> Option<Value<'static>> {
    let are_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let mantissa = word.strip_prefix('-').unwrap_or(word).split(['e', 'E']).next()?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, "0"));
    if !are_digits(whole) || !are_digits(fraction) || (whole.len() > 1 && whole.starts_with('0')) {
        return None;
    }
    let integer = word.parse().map(Value::Int32).or_else(|_| word.parse().map(Value::Int64));
    integer.ok().or_else(|| word.parse().ok().filter(|double: &f64| double.is_finite()).map(Value::Double))
}

/// A document of the one value that an object such as `{"$oid": …}` stands for.
fn typed(object: &str) -> Option<RawDocumentBuf> {
    let value = Bson::try_from(serde_json::from_str::<serde_json::Value>(object).ok()?).ok()?;
    RawDocumentBuf::try_from(&doc! { "": value }).ok()
}

#[cfg(test)]
mod tests {
    use bson::oid::ObjectId;
    use bson::{DateTime, Timestamp, rawdoc};

    use super::*;

    #[test]
    fn values_keep_their_types() {
        let text = r#" {"a": [1, -2147483649, 1.0, 1e2, 99999999999999999999, true, null, {}, []], "é\n": "\ud83d\ude00\"",
            "b": {"$numberLong": "7"}, "c": { "$date": "1970-01-01T00:00:01Z"}, "d": {"$date": {"$numberLong": "-5"}},
            "e": {"$oid": "000000000000000000000000"}, "f": {"$timestamp": {"t": 1, "i": 2}}, "g": {"$gt": 1}} "#;
        let expected = rawdoc! {
            "a": [1, -2_147_483_649_i64, 1.0, 100.0, 1e20, true, null, {}, []], "é\n": "😀\"", "b": 7_i64,
            "c": DateTime::from_millis(1000), "d": DateTime::from_millis(-5), "e": ObjectId::from_bytes([0; 12]),
            "f": Timestamp { time: 1, increment: 2 }, "g": { "$gt": 1 },
        };
        assert_eq!(parse(text.as_bytes()), Ok(expected));
    }

    #[test]
    fn every_double_is_read_back_exactly() {
        let mut random = fastrand::Rng::with_seed(1);
        for double in std::iter::repeat_with(|| f64::from_bits(random.u64(..))).filter(|it| it.is_finite()).take(2000) {
            assert_eq!(parse(format!(r#"{{"a":{double:?}}}"#).as_bytes()), Ok(rawdoc! { "a": double }));
        }
    }

    #[test]
    fn depth_is_limited() {
        let nested = |depth| parse(format!(r#"{{"a":{}{}}}"#, "[".repeat(depth), "]".repeat(depth)).as_bytes());
        assert!(nested(MAX_DOCUMENT_DEPTH).is_ok());
        assert!(nested(1_000_000).unwrap_err().contains("too deeply"));
    }

    #[test]
    fn damaged_text_passes_just_if_it_is_json_and_then_gives_valid_bson() {
        let sample = r#"{"a":[10,-0.5e+3,true,null,{"b":"é\u00e9\\"}],"c":{},"d":[]}"#.as_bytes();
        let (mut random, mut passed) = (fastrand::Rng::with_seed(2), 0);
        for _ in 0..20_000 {
            let mut text = sample.to_vec();
            for _ in 0..random.u8(1..3) {
                let (at, byte) = (random.usize(..text.len()), *random.choice(b"{}[]\",:\\ \t0-+.en\xc3").unwrap());
                if random.bool() { text[at] = byte } else { text.insert(at, byte) }
            }
            let is_json = serde_json::from_slice::<serde_json::Value>(&text).is_ok_and(|value| value.is_object());
            let parsed = parse(&text);
            assert_eq!(parsed.is_ok(), is_json, "{}", String::from_utf8_lossy(&text));
            passed += usize::from(parsed.is_ok_and(|parsed| validate(parsed.as_bytes(), 10).is_ok()));
        }
        assert!(passed > 1000);
        assert!(parse(br#"{"a":{"$oid":"12"}}"#).is_err() && parse(br#"{"a\u0000":1}"#).is_err());
    }
}
