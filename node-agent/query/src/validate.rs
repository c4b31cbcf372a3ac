//! The check that all BSON passes on arrival. The rest of the code relies on it.

use bson::RawDocument;
use bson::spec::ElementType;

use crate::{Code, Error, Result};

/// Checks that `bytes` is exactly one well-formed document, nested at most `max_depth` deep. A flat document has
/// depth 1.
pub fn validate(bytes: &[u8], max_depth: usize) -> Result<&RawDocument> {
    let invalid = |reason: &str| Error::new(Code::INVALID_BSON, format!("invalid BSON: {reason}"));
    let (mut rest, trailing) = split_document(bytes).map_err(invalid)?;
    if !trailing.is_empty() {
        return Err(invalid("bytes follow the document"));
    }
    // What is left to check in each enclosing document.
    let mut outer = Vec::new();
    loop {
        if outer.len() >= max_depth {
            return Err(too_deep(max_depth));
        }
        if let Some(nested) = skip_to_nested(&mut rest).map_err(invalid)? {
            outer.push(std::mem::replace(&mut rest, nested));
        } else if let Some(enclosing) = outer.pop() {
            rest = enclosing;
        } else {
            return RawDocument::from_bytes(bytes).map_err(|error| invalid(&error.to_string()));
        }
    }
}

pub(crate) fn too_deep(max_depth: usize) -> Error {
    Error::new(Code::OVERFLOW, format!("the document is nested more than {max_depth} levels deep"))
}

type Checked<T> = Result<T, &'static str>;

/// Checks fields up to and including the next one that holds fields of its own, and returns those.
fn skip_to_nested<'a>(rest: &mut &'a [u8]) -> Checked<Option<&'a [u8]>> {
    while let Some(&kind) = rest.split_off_first() {
        let kind = ElementType::from(kind).ok_or("unknown type")?;
        skip_name(rest)?;
        match kind {
            ElementType::Null | ElementType::Undefined | ElementType::MinKey | ElementType::MaxKey => {}
            ElementType::Int32 => _ = take(rest, 4)?,
            ElementType::Double | ElementType::Int64 | ElementType::DateTime | ElementType::Timestamp => {
                take(rest, 8)?;
            }
            ElementType::ObjectId => _ = take(rest, 12)?,
            ElementType::Decimal128 => _ = take(rest, 16)?,
            ElementType::Boolean if take(rest, 1)?[0] > 1 => return Err("a boolean is neither 0 nor 1"),
            ElementType::Boolean => {}
            ElementType::String | ElementType::Symbol | ElementType::JavaScriptCode => skip_string(rest)?,
            ElementType::Binary => skip_binary(rest)?,
            ElementType::RegularExpression => skip_name(rest).and_then(|()| skip_name(rest))?,
            ElementType::DbPointer => _ = skip_string(rest).and_then(|()| take(rest, 12))?,
            ElementType::EmbeddedDocument | ElementType::Array => {
                let nested;
                (nested, *rest) = split_document(rest)?;
                return Ok(Some(nested));
            }
            ElementType::JavaScriptCodeWithScope => return take_scope(rest).map(Some),
        }
    }
    Ok(None)
}

fn take<'a>(rest: &mut &'a [u8], count: usize) -> Checked<&'a [u8]> {
    rest.split_off(..count).ok_or("a value runs past the end of its document")
}

/// A negative length reads as a huge one, which no input satisfies.
fn take_length(rest: &mut &[u8]) -> Checked<usize> {
    let bytes = take(rest, 4)?;
    Ok(u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]) as usize)
}

/// Takes a value whose length counts itself.
fn take_sized<'a>(rest: &mut &'a [u8]) -> Checked<&'a [u8]> {
    let length = take_length(rest)?.checked_sub(4).ok_or("a length is too small")?;
    take(rest, length)
}

/// The fields of the document that `bytes` starts with, and what follows it.
fn split_document(mut bytes: &[u8]) -> Checked<(&[u8], &[u8])> {
    let fields = take_sized(&mut bytes)?.strip_suffix(&[0]).ok_or("a document does not end with NUL")?;
    Ok((fields, bytes))
}

fn take_scope<'a>(rest: &mut &'a [u8]) -> Checked<&'a [u8]> {
    let mut value = take_sized(rest)?;
    skip_string(&mut value)?;
    match split_document(value)? {
        (scope, []) => Ok(scope),
        _ => Err("bytes follow the scope of code"),
    }
}

fn skip_name(rest: &mut &[u8]) -> Checked<()> {
    let length = rest.iter().position(|&byte| byte == 0).ok_or("a name does not end with NUL")?;
    check_text(&take(rest, length + 1)?[..length])
}

fn skip_string(rest: &mut &[u8]) -> Checked<()> {
    let length = take_length(rest)?;
    check_text(take(rest, length)?.strip_suffix(&[0]).ok_or("a string does not end with NUL")?)
}

fn check_text(text: &[u8]) -> Checked<()> {
    if text.is_ascii() || str::from_utf8(text).is_ok() { Ok(()) } else { Err("text is not UTF-8") }
}

fn skip_binary(rest: &mut &[u8]) -> Checked<()> {
    const OLD_SUBTYPE: u8 = 2;
    let length = take_length(rest)?;
    let subtype = take(rest, 1)?[0];
    let mut data = take(rest, length)?;
    if subtype == OLD_SUBTYPE && take_length(&mut data)? != data.len() {
        return Err("the two lengths of a binary value differ");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use bson::raw::{RawJavaScriptCodeWithScope, cstr};
    use bson::spec::BinarySubtype;
    use bson::{Binary, Document, Regex, rawdoc};

    use super::*;
    use crate::testing::nested;

    #[test]
    fn depth_is_limited_without_recursion() {
        assert!(validate(nested(100).as_bytes(), 100).is_ok());
        assert_eq!(validate(nested(101).as_bytes(), 100).unwrap_err().code, Code::OVERFLOW);
        assert!(validate(nested(100_000).as_bytes(), usize::MAX).is_ok());
    }

    #[test]
    fn damaged_documents_pass_only_if_the_bson_crate_can_read_them() {
        let sample = rawdoc! {
            "é": "text", "n": [1, 2i64, 2.5, null, true], "d": {"e": {}},
            "old": Binary { subtype: BinarySubtype::BinaryOld, bytes: vec![1, 2] },
            "regex": Regex { pattern: cstr!("a").into(), options: cstr!("i").into() },
            "code": RawJavaScriptCodeWithScope { code: "f".into(), scope: rawdoc! {"x": 1} },
        };
        assert!(validate(sample.as_bytes(), 3).is_ok());
        let mut rng = fastrand::Rng::with_seed(1);
        let mut refused = 0;
        for _ in 0..20_000 {
            let mut bytes = sample.as_bytes().to_vec();
            for _ in 0..rng.u8(1..3) {
                let at = rng.usize(..bytes.len());
                bytes[at] = if rng.bool() { rng.u8(..20) } else { rng.u8(..) };
            }
            match validate(&bytes, 10) {
                Ok(document) => assert!(Document::try_from(document).is_ok(), "{bytes:?}"),
                Err(_) => refused += 1,
            }
        }
        assert!(refused > 10_000);
        for length in 0..sample.as_bytes().len() {
            assert_eq!(validate(&sample.as_bytes()[..length], 10).unwrap_err().code, Code::INVALID_BSON);
        }
    }
}
