//! A valid index specification, and how it goes with others.

use ballast_control::catalog::{KeyField, shard_key};
use bson::{RawDocument, RawDocumentBuf, rawdoc};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::options;
use super::pattern::{self, Column, Order, cannot_create};
use crate::{Code, Error, Filter, Result, Value, Variables, Writer, compare, document, fields, find};

const ID_NAME: &str = "_id_";

#[derive(Clone, Debug)]
pub struct IndexSpec {
    document: RawDocumentBuf,
    name: String,
    pattern: RawDocumentBuf,
    columns: Vec<Column>,
    partial: Option<Filter>,
    is_sparse: bool,
    is_unique: bool,
    prepares_unique: bool,
    is_hidden: bool,
}

impl IndexSpec {
    pub fn parse(spec: &RawDocument) -> Result<Self> {
        options::check_known(spec)?;
        Self::parse_ignoring_unknown(spec)
    }

    pub fn parse_ignoring_unknown(spec: &RawDocument) -> Result<Self> {
        // First, so that a text index is refused as one, and not for its options.
        let columns = option(spec, "key").and_then(Value::as_document).map(pattern::parse).transpose()?;
        let document = options::normal_form(spec)?;
        let flag = |name| option(&document, name) == Some(Value::Boolean(true));
        let partial = option(&document, "partialFilterExpression").and_then(Value::as_document);
        let parsed = Self {
            name: option(&document, "name").and_then(Value::as_str).unwrap_or_default().into(),
            pattern: option(&document, "key")
                .and_then(Value::as_document)
                .map(RawDocument::to_owned)
                .unwrap_or_default(),
            columns: columns.unwrap_or_default(),
            partial: partial.map(|partial| Filter::parse(partial, &Variables::default())).transpose()?,
            is_sparse: flag("sparse"),
            is_unique: flag("unique"),
            prepares_unique: flag("prepareUnique"),
            is_hidden: flag("hidden"),
            document,
        };
        if parsed.is_id() {
            options::check_for_id(spec)?;
        }
        parsed.check_name()?;
        parsed.check_combination()?;
        Ok(parsed)
    }

    fn check_name(&self) -> Result<()> {
        let bad = |message| Err(Error::new(Code::BAD_VALUE, message));
        match (self.name(), &self.columns[..]) {
            (_, [only]) if only.path == "_id" && only.order != Order::Hashed && !self.is_id() => {
                bad("the key of an index on _id alone must be {_id: 1}")
            }
            _ if self.is_id() => Ok(()),
            ("*", _) => bad("an index cannot be named '*'"),
            (ID_NAME, _) => bad("only the index {_id: 1} can be named '_id_'"),
            (name, _) if name.is_empty() || name.contains('\0') => {
                Err(cannot_create("the name of an index cannot be empty or hold a NUL"))
            }
            _ => Ok(()),
        }
    }

    fn check_combination(&self) -> Result<()> {
        if self.expire_after_seconds().is_some() && self.columns.len() > 1 {
            return Err(cannot_create("a TTL index has a single field"));
        }
        if self.is_sparse && self.partial.is_some() {
            return Err(cannot_create("an index cannot be both sparse and partial"));
        }
        self.partial.iter().try_for_each(Filter::check_partial)?;
        if self.is_unique && self.is_hashed() {
            return Err(Error::new(Code(16764), "a hashed index cannot be unique"));
        }
        Ok(())
    }

    /// The index that every collection has.
    pub fn id() -> Self {
        Self::parse(&rawdoc! { "key": { "_id": 1 }, "name": ID_NAME }).expect("the _id index is valid")
    }

    /// The same index with one option set, as by `collMod`.
    pub fn with_option(&self, name: &str, value: Value<'_>) -> Result<Self> {
        let mut changed = Writer::with_capacity(self.document.as_bytes().len());
        fields(&self.document).filter(|field| field.name() != name).for_each(|field| changed.copy(&field));
        changed.value(name, value);
        Self::parse(&changed.finish())
    }

    /// As `listIndexes` shows it.
    pub fn document(&self) -> &RawDocument {
        &self.document
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn pattern(&self) -> &RawDocument {
        &self.pattern
    }

    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    pub fn partial(&self) -> Option<&Filter> {
        self.partial.as_ref()
    }

    pub fn has_pattern(&self, pattern: &RawDocument) -> bool {
        compare(Value::Document(&self.pattern), Value::Document(pattern)).is_eq()
    }

    pub fn is_id(&self) -> bool {
        self.columns.len() == 1 && self.has_pattern(&rawdoc! { "_id": 1 })
    }

    pub fn is_unique(&self) -> bool {
        self.is_unique
    }

    /// With `prepareUnique`, older duplicates may remain.
    pub fn refuses_duplicates(&self) -> bool {
        self.is_unique || self.prepares_unique
    }

    pub fn is_sparse(&self) -> bool {
        self.is_sparse
    }

    /// Whether every document has a key in it.
    pub fn is_complete(&self) -> bool {
        !self.is_sparse && self.partial.is_none()
    }

    pub fn is_hidden(&self) -> bool {
        self.is_hidden
    }

    pub fn is_hashed(&self) -> bool {
        self.columns.iter().any(|column| column.order == Order::Hashed)
    }

    pub fn expire_after_seconds(&self) -> Option<i32> {
        let Value::Int32(seconds) = option(&self.document, "expireAfterSeconds")? else { return None };
        Some(seconds)
    }

    /// Whether it holds every document, and starts with the shard key.
    pub fn supports_shard_key(&self, key: &[KeyField]) -> bool {
        let starts = |(field, column): (&KeyField, &Column)| {
            column.path == field.path && column.order == if field.hashed { Order::Hashed } else { Order::Ascending }
        };
        self.is_complete() && key.len() <= self.columns.len() && key.iter().zip(&self.columns).all(starts)
    }

    /// Shards can keep an index unique only if equal keys always meet on one of them.
    pub fn check_shard_key(&self, key: &[KeyField]) -> Result<()> {
        if self.refuses_duplicates() && !shard_key::allows_unique(key, &self.pattern) {
            return Err(cannot_create(format!("the unique index '{}' must start with the shard key", self.name)));
        }
        Ok(())
    }

    /// Whether creating it would change nothing. Fails if it conflicts with one of `existing`.
    pub fn is_among<'a>(&self, existing: impl IntoIterator<Item = &'a Self>) -> Result<bool> {
        let existing: Vec<_> = existing.into_iter().collect();
        let named = existing.iter().find(|other| other.name == self.name);
        let rival = named.or_else(|| existing.iter().find(|other| self.has_same_entries(other)));
        let (code, problem) = match rival {
            _ if self.is_id() => return Ok(true),
            None => return Ok(false),
            Some(other) if !self.has_same_entries(other) => {
                (Code::INDEX_KEY_SPECS_CONFLICT, "has this name, but another key or kind")
            }
            Some(other) if !self.settings().eq(other.settings()) => {
                (Code::INDEX_OPTIONS_CONFLICT, "already exists with different options")
            }
            Some(other) if other.name != self.name => {
                (Code::INDEX_OPTIONS_CONFLICT, "already exists with a different name")
            }
            Some(_) => return Ok(true),
        };
        let other = rival.map_or("", |other| other.name());
        Err(Error::new(code, format!("cannot create the index '{}': the index '{other}' {problem}", self.name)))
    }

    fn has_same_entries(&self, other: &Self) -> bool {
        let written = |spec| option(spec, "partialFilterExpression");
        let same_documents = written(&self.document) == written(&other.document)
            || self.partial().zip(other.partial()).is_some_and(|(a, b)| a.implies(b) && b.implies(a));
        same_documents
            && self.has_pattern(&other.pattern)
            && (self.is_unique, self.is_sparse) == (other.is_unique, other.is_sparse)
    }

    /// The options that leave its entries alone, but still have to agree.
    fn settings(&self) -> impl Iterator<Item = &[u8]> {
        let apart = ["v", "key", "name", "background", "unique", "sparse", "partialFilterExpression"];
        fields(&self.document).filter(move |field| !apart.contains(&field.name())).map(|field| field.bytes)
    }
}

fn option<'a>(spec: &'a RawDocument, name: &str) -> Option<Value<'a>> {
    find(spec, name).map(|field| field.value())
}

impl PartialEq for IndexSpec {
    fn eq(&self, other: &Self) -> bool {
        self.document == other.document
    }
}

impl Serialize for IndexSpec {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.document.as_bytes())
    }
}

impl<'de> Deserialize<'de> for IndexSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        document(<&[u8]>::deserialize(deserializer)?).and_then(Self::parse).map_err(D::Error::custom)
    }
}
