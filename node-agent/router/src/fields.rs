//! Takes a command's options one by one, so that any that is left over can be refused by name.

use ballast_query::number::Number;
use ballast_query::{Code, Error, Result, Value};
use ballast_shard::Hint;
use bson::RawDocument;
use bytes::Bytes;

const MAX_FIELDS: usize = 64;

pub(crate) struct Fields<'a> {
    /// What messages call the document.
    context: &'a str,
    left: Vec<(&'a str, Value<'a>)>,
}

/// A number of any type that has no fraction.
pub(crate) fn whole_number(value: Value<'_>) -> Option<i64> {
    Number::of(value)?.to_i64()
}

/// The direction of a hint or a sort by `$natural`.
pub(crate) fn natural_direction(pattern: &RawDocument) -> Result<Option<i64>> {
    let Some(natural) = ballast_query::find(pattern, "$natural") else { return Ok(None) };
    match whole_number(natural.value()) {
        Some(direction @ (1 | -1)) if ballast_query::fields(pattern).count() == 1 => Ok(Some(direction)),
        _ => Err(Error::new(Code::BAD_VALUE, "$natural must stand alone, and be 1 or -1")),
    }
}

impl<'a> Fields<'a> {
    pub(crate) fn new(context: &'a str, document: &'a RawDocument) -> Result<Self> {
        let mut left = Vec::with_capacity(8);
        for field in ballast_query::fields(document) {
            if left.len() == MAX_FIELDS {
                return Err(Error::new(Code::BAD_VALUE, format!("'{context}' has more than {MAX_FIELDS} fields")));
            }
            left.push((field.name(), field.value()));
        }
        Ok(Self { context, left })
    }

    pub(crate) fn value(&mut self, name: &str) -> Option<Value<'a>> {
        let at = self.left.iter().position(|(found, _)| *found == name)?;
        Some(self.left.remove(at).1)
    }

    /// Null counts as absent.
    fn typed<T>(&mut self, name: &str, kind: &str, convert: impl Fn(Value<'a>) -> Option<T>) -> Result<Option<T>> {
        let value = self.value(name).filter(|value| *value != Value::Null);
        let mismatch =
            || Error::new(Code::TYPE_MISMATCH, format!("BSON field '{}.{name}' must be {kind}", self.context));
        value.map(|value| convert(value).ok_or_else(mismatch)).transpose()
    }

    pub(crate) fn document(&mut self, name: &str) -> Result<Option<&'a RawDocument>> {
        self.typed(name, "a document", Value::as_document)
    }

    pub(crate) fn array(&mut self, name: &str) -> Result<Option<&'a RawDocument>> {
        self.typed(name, "an array", Value::as_array)
    }

    pub(crate) fn string(&mut self, name: &str) -> Result<Option<&'a str>> {
        self.typed(name, "a string", Value::as_str)
    }

    pub(crate) fn flag(&mut self, name: &str) -> Result<Option<bool>> {
        self.typed(name, "a boolean", |value| value.as_bool().or_else(|| Some(whole_number(value)? != 0)))
    }

    /// A flag that no number can stand for.
    pub(crate) fn boolean(&mut self, name: &str) -> Result<Option<bool>> {
        self.typed(name, "a boolean", Value::as_bool)
    }

    pub(crate) fn integer(&mut self, name: &str) -> Result<Option<i64>> {
        self.typed(name, "a whole number", whole_number)
    }

    /// A fraction is cut off.
    pub(crate) fn count(&mut self, name: &str) -> Result<Option<u64>> {
        let number = self.typed(name, "a number", |value| {
            let number = Number::of(value)?;
            Some(number.truncated().unwrap_or(number.to_f64() as i64))
        })?;
        let negative =
            |_| Error::new(Code::BAD_VALUE, format!("BSON field '{}.{name}' must not be negative", self.context));
        number.map(|number| u64::try_from(number).map_err(negative)).transpose()
    }

    /// `hint`. An empty one is none.
    pub(crate) fn hint(&mut self) -> Result<Option<Hint>> {
        match self.value("hint") {
            None => Ok(None),
            Some(Value::String(name)) => Ok(Some(Hint::Name(name.into()))),
            Some(Value::Document(pattern)) if pattern.is_empty() => Ok(None),
            Some(Value::Document(pattern)) => {
                natural_direction(pattern)?;
                Ok(Some(Hint::Pattern(Bytes::copy_from_slice(pattern.as_bytes()))))
            }
            Some(_) => Err(Error::new(Code::FAILED_TO_PARSE, "a hint must be a string or a document")),
        }
    }

    /// Takes a `collation` that compares bytes, and refuses any other.
    pub(crate) fn simple_collation(&mut self) -> Result<()> {
        let Some(collation) = self.document("collation")?.filter(|collation| !collation.is_empty()) else {
            return Ok(());
        };
        match Fields::new("collation", collation)?.required("locale", Fields::string)? {
            "simple" => Ok(()),
            locale => Err(Error::unsupported(format_args!("a collation with the locale '{locale}'"))),
        }
    }

    pub(crate) fn required<T>(&mut self, name: &str, take: impl Fn(&mut Self, &str) -> Result<Option<T>>) -> Result<T> {
        take(self, name)?.ok_or_else(|| {
            Error::new(
                Code::IDL_FAILED_TO_PARSE,
                format!("BSON field '{}.{name}' is missing but required", self.context),
            )
        })
    }

    /// Takes flags that only have their default, false.
    pub(crate) fn unset(&mut self, names: &[&str]) -> Result<()> {
        for name in names {
            if self.flag(name)? == Some(true) {
                return Err(Error::unsupported(format_args!("the option '{}.{name}'", self.context)));
            }
        }
        Ok(())
    }

    pub(crate) fn finish(&self) -> Result<()> {
        self.left.first().map_or(Ok(()), |(name, _)| Err(self.unknown(name)))
    }

    pub(crate) fn is_left(&self, name: &str) -> bool {
        self.left.iter().any(|(left, _)| *left == name)
    }

    pub(crate) fn unknown(&self, name: &str) -> Error {
        let message = format!("BSON field '{}.{name}' is unknown, repeated or not supported", self.context);
        Error::new(Code::IDL_UNKNOWN_FIELD, message)
    }
}

#[cfg(test)]
mod tests {
    use bson::rawdoc;

    use super::*;

    #[test]
    fn each_fault_names_its_field() {
        let command = rawdoc! { "limit": 2.0, "skip": -1, "sort": 1, "tailable": true, "filter": null, "hint": "a" };
        let mut fields = Fields::new("find", &command).unwrap();
        assert_eq!((fields.count("limit"), fields.document("filter")), (Ok(Some(2)), Ok(None)));
        let faults = [
            (fields.count("skip").unwrap_err(), Code::BAD_VALUE, "find.skip"),
            (fields.document("sort").unwrap_err(), Code::TYPE_MISMATCH, "find.sort"),
            (fields.unset(&["tailable"]).unwrap_err(), Code::NOT_IMPLEMENTED, "find.tailable"),
            (fields.required("$db", Fields::string).unwrap_err(), Code::IDL_FAILED_TO_PARSE, "find.$db"),
            (fields.finish().unwrap_err(), Code::IDL_UNKNOWN_FIELD, "find.hint"),
        ];
        for (error, code, name) in faults {
            assert!(error.code == code && error.message.contains(name), "{error:?}");
        }
    }
}
