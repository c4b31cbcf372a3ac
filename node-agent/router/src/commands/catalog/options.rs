//! The options that `create` and `collMod` share, and how the catalog stores them.

use ballast_control::catalog::Collection;
use ballast_query::filter::Validator;
use ballast_query::{Code, Error, Result, Value, Writer};
use bson::RawDocument;

use crate::fields::Fields;

const EMPTY: &[u8] = &[5, 0, 0, 0, 0];

pub(super) fn empty() -> &'static RawDocument {
    RawDocument::from_bytes(EMPTY).expect("these bytes are the empty document")
}

/// As `listCollections` shows them.
pub(super) fn of(collection: &Collection) -> &RawDocument {
    RawDocument::from_bytes(&collection.options).unwrap_or(empty())
}

/// Takes options that no collection here can have, and names the first that is set.
pub(super) fn first_set<'a>(fields: &mut Fields<'_>, names: &[&'a str]) -> Option<&'a str> {
    names.iter().copied().find(|name| fields.value(name).is_some_and(|value| value != Value::Null))
}

pub(super) fn invalid(message: impl Into<String>) -> Error {
    Error::new(Code::INVALID_OPTIONS, message)
}

/// The options of a collection that is no view.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Options<'a> {
    /// Tuning for MongoDB's own engines. It is kept for dumps, and nothing reads it.
    pub storage_engine: Option<&'a RawDocument>,
    pub index_defaults: Option<&'a RawDocument>,
    pub validator: Option<&'a RawDocument>,
    pub level: Option<&'a str>,
    pub action: Option<&'a str>,
}

impl<'a> Options<'a> {
    /// Takes those that both commands have.
    pub(super) fn take(fields: &mut Fields<'a>) -> Result<Self> {
        let mut word = |name, words: &[&str]| match fields.string(name)? {
            Some(word) if !words.contains(&word) => {
                Err(Error::new(Code::BAD_VALUE, format!("{name} must be one of {}, not '{word}'", words.join(", "))))
            }
            word => Ok(word),
        };
        let level = word("validationLevel", &["off", "strict", "moderate"])?;
        let action = word("validationAction", &["error", "warn"])?;
        let validator = fields.document("validator")?;
        validator.map(Validator::parse).transpose()?;
        if let Some(images) = fields.document("changeStreamPreAndPostImages")? {
            let mut images = Fields::new("changeStreamPreAndPostImages", images)?;
            images.unset(&["enabled"])?;
            images.finish()?;
        }
        if first_set(fields, &["expireAfterSeconds"]).is_some() {
            return Err(invalid(
                "expireAfterSeconds is for time-series and clustered collections, which are not supported",
            ));
        }
        Ok(Self { validator, level, action, ..Self::default() })
    }

    /// Takes those that only `create` has.
    pub(super) fn with_engine(self, fields: &mut Fields<'a>) -> Result<Self> {
        let storage_engine = fields.document("storageEngine")?;
        Ok(Self { storage_engine, index_defaults: fields.document("indexOptionDefaults")?, ..self })
    }

    pub(super) fn stored(collection: &'a Collection) -> Result<Self> {
        let mut fields = Fields::new("options", of(collection))?;
        Self::take(&mut fields)?.with_engine(&mut fields)
    }

    /// In MongoDB's order.
    pub(super) fn encode(self) -> Vec<u8> {
        let document = |document: Option<&'a RawDocument>| document.filter(|it| !it.is_empty()).map(Value::Document);
        encode(&[
            ("storageEngine", document(self.storage_engine)),
            ("indexOptionDefaults", document(self.index_defaults)),
            ("validator", document(self.validator)),
            ("validationLevel", self.level.map(Value::String)),
            ("validationAction", self.action.map(Value::String)),
        ])
    }
}

/// No bytes for no options.
pub(super) fn encode(options: &[(&str, Option<Value<'_>>)]) -> Vec<u8> {
    let mut writer = Writer::with_capacity(64);
    options
        .iter()
        .filter_map(|&(name, value)| Some((name, value?)))
        .for_each(|(name, value)| writer.value(name, value));
    Some(writer.finish()).filter(|options| !options.is_empty()).map_or_else(Vec::new, |options| options.into_bytes())
}
