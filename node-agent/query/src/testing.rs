//! Helpers for this crate's tests.

use bson::{RawDocumentBuf, spec::ElementType};

use crate::Value;
use crate::raw::Writer;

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
