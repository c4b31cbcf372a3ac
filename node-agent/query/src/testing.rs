//! Helpers for this crate's tests.

use bson::{RawDocument, RawDocumentBuf, spec::ElementType};

use crate::{Filter, Result, Update, Value, Variables, Writer};

/// `{"": {"": ... {}}}`, the smallest document of its depth.
pub(crate) fn nested(depth: usize) -> RawDocumentBuf {
    let mut out = Writer::with_capacity(0);
    let starts: Vec<_> = (1..depth).map(|_| out.open(ElementType::EmbeddedDocument, "")).collect();
    starts.into_iter().rev().for_each(|start| out.close(start));
    out.finish()
}

pub(crate) fn key_of(value: Value<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    ballast_control::key::encode(value, &mut out);
    out
}

pub(crate) fn filter(filter: &RawDocument) -> Filter {
    Filter::parse(filter, &Variables::default()).unwrap()
}

pub(crate) fn update(update: &RawDocument) -> Result<Update> {
    Update::parse_statement(Value::Document(update), None, &Variables::default())
}
