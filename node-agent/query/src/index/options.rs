//! The fields of an index specification, and the form in which `listIndexes` shows them.

use ballast_control::key::is_nan;
use bson::{RawDocument, RawDocumentBuf};

use super::pattern::{cannot_create, is_number};
use crate::number::Number;
use crate::{Code, Error, Result, Value, Writer, fields, find, is_truthy};

/// In the order of the normal form.
const KNOWN: [&str; 28] = [
    "v",
    "key",
    "name",
    "ns",
    "background",
    "unique",
    "hidden",
    "partialFilterExpression",
    "sparse",
    "expireAfterSeconds",
    "storageEngine",
    "weights",
    "default_language",
    "language_override",
    "textIndexVersion",
    "2dsphereIndexVersion",
    "bits",
    "min",
    "max",
    "bucketSize",
    "collation",
    "wildcardProjection",
    "coarsestIndexedLevel",
    "finestIndexedLevel",
    "dropDups",
    "originalSpec",
    "clustered",
    "prepareUnique",
];
const OF_ID_INDEX: [&str; 5] = ["v", "key", "name", "ns", "collation"];

pub(super) fn check_known(spec: &RawDocument) -> Result<()> {
    refuse(fields(spec).map(|field| field.name()).find(|name| !KNOWN.contains(name)), "an index")
}

pub(super) fn check_for_id(spec: &RawDocument) -> Result<()> {
    let mut names = fields(spec).map(|field| field.name());
    refuse(names.find(|name| KNOWN.contains(name) && !OF_ID_INDEX.contains(name)), "the _id index")
}

fn refuse(option: Option<&str>, of: &str) -> Result<()> {
    let Some(option) = option else { return Ok(()) };
    Err(Error::new(Code::INVALID_INDEX_SPECIFICATION_OPTION, format!("'{option}' is not an option of {of}")))
}

/// Checks each known field by itself, and leaves out the others.
pub(super) fn normal_form(spec: &RawDocument) -> Result<RawDocumentBuf> {
    let mut out = Writer::with_capacity(spec.as_bytes().len() + 8);
    for name in KNOWN {
        let value = match (name, find(spec, name)) {
            (_, Some(field)) => normal(name, field.value())?,
            ("v", None) => Some(Value::Int32(2)),
            ("key" | "name", None) => {
                return Err(Error::new(Code::FAILED_TO_PARSE, format!("an index needs the field '{name}'")));
            }
            (_, None) => None,
        };
        value.into_iter().for_each(|value| out.value(name, value));
    }
    Ok(out.finish())
}

/// `None` if the field says nothing.
fn normal<'a>(name: &str, value: Value<'a>) -> Result<Option<Value<'a>>> {
    let wrong_type =
        |wanted| Error::new(Code::TYPE_MISMATCH, format!("the field '{name}' of an index must be {wanted}"));
    let number = || Number::of(value).ok_or_else(|| wrong_type("a number"));
    let object = || value.as_document().ok_or_else(|| wrong_type("an object"));
    let flag = || match value.as_bool().is_some() || is_number(value) {
        true => Ok(is_truthy(value)),
        false => Err(wrong_type("a boolean or a number")),
    };
    let bad = |message: &str| Error::new(Code::BAD_VALUE, message);
    Ok(match name {
        "v" => match number()?.to_i32().ok_or_else(|| bad("an index version must be a 32-bit integer"))? {
            version @ (1 | 2) => Some(Value::Int32(version)),
            version => return Err(cannot_create(format!("there is no index version {version}"))),
        },
        "key" | "partialFilterExpression" => Some(Value::Document(object()?)),
        "name" | "default_language" | "language_override" => {
            Some(Value::String(value.as_str().ok_or_else(|| wrong_type("a string"))?))
        }
        "background" | "sparse" | "prepareUnique" => Some(Value::Boolean(flag()?)),
        "unique" => flag()?.then_some(Value::Boolean(true)),
        "hidden" => value.as_bool().ok_or_else(|| wrong_type("a boolean"))?.then_some(value),
        "expireAfterSeconds" => {
            let seconds = Number::of(value).filter(|_| !is_nan(value)).and_then(|seconds| seconds.truncated());
            let seconds = seconds.and_then(|seconds| i32::try_from(seconds).ok()).filter(|seconds| *seconds >= 0);
            let refusal = || cannot_create("expireAfterSeconds must be a number from 0 to 2147483647");
            Some(Value::Int32(seconds.ok_or_else(refusal)?))
        }
        "storageEngine" => match value.as_document().filter(|engines| !engines.is_empty()) {
            Some(_) => Some(value),
            None => return Err(cannot_create("storageEngine must be a document with options")),
        },
        "bucketSize" => Some(Value::Double(number()?.to_f64())),
        "collation" => match find(object()?, "locale").map(|locale| locale.value()) {
            Some(Value::String("simple")) => None,
            None if object()?.is_empty() => return Err(bad("the collation of an index cannot be empty")),
            _ => return Err(Error::unsupported("an index with a collation")),
        },
        "weights" => return Err(cannot_create("only a text index has weights")),
        "wildcardProjection" => return Err(bad("only a wildcard index has a wildcardProjection")),
        "clustered" if flag()? => return Err(Error::unsupported("a clustered index")),
        "originalSpec" => return Err(Error::unsupported("an index of a time series collection")),
        // MongoDB drops these too: they are obsolete, or mean something only to text and geo indexes.
        _ => None,
    })
}
