//! A collection's validator, with its level and action.

use ballast_query::filter::Validator;
use ballast_query::{Error, Value, document, find};
use bson::RawDocument;
use serde::{Deserialize, Deserializer, Serialize};

#[derive(Debug, Default, Serialize)]
#[serde(transparent)]
pub(crate) struct Validation {
    /// As the catalog has them.
    options: Vec<u8>,
    /// `None` if nothing is refused. A validator that does not parse refuses everything.
    #[serde(skip)]
    validator: Option<Result<Validator, Error>>,
    /// A document that is invalid already may stay so.
    #[serde(skip)]
    is_moderate: bool,
}

impl Validation {
    pub(crate) fn new(options: Vec<u8>) -> Self {
        let option = |name| Some(find(document(&options).ok()?, name)?.value());
        let level = option("validationLevel").and_then(Value::as_str);
        let refuses = level != Some("off") && option("validationAction") != Some(Value::String("warn"));
        let validator = option("validator").and_then(Value::as_document).filter(|_| refuses).map(Validator::parse);
        Self { validator, is_moderate: level == Some("moderate"), options }
    }

    pub(crate) fn check(&self, old: Option<&RawDocument>, new: &RawDocument) -> Result<(), Error> {
        let Some(validator) = &self.validator else { return Ok(()) };
        let validator = validator.as_ref().map_err(Error::clone)?;
        match validator.check(new) {
            Err(_) if self.is_moderate && old.is_some_and(|old| validator.check(old).is_err()) => Ok(()),
            verdict => verdict,
        }
    }
}

impl PartialEq for Validation {
    fn eq(&self, other: &Self) -> bool {
        self.options == other.options
    }
}

impl<'de> Deserialize<'de> for Validation {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::deserialize(deserializer).map(Self::new)
    }
}
