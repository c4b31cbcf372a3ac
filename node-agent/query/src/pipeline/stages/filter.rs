//! `$match`.

use std::sync::{Arc, LazyLock};

use bson::RawDocument;
use bytes::Bytes;
use smallvec::{SmallVec, smallvec};

use crate::pipeline::{EMPTY_DOCUMENT, empty_document, may_be_random, may_name, shared};
use crate::{ArrayWriter, Filter, Result, Value, Variables, Writer, document, fields};

/// A filter with more conditions stays whole, which bounds the optimiser's work.
const MAX_PARTS: usize = 16;

#[derive(Clone, Debug)]
pub(crate) struct Match {
    /// Filters that must all hold.
    specs: SmallVec<[Bytes; 1]>,
    pub(crate) parsed: Arc<Filter>,
}

impl Match {
    pub(crate) fn parse(spec: Bytes, variables: &Variables) -> Result<Self> {
        Ok(Self { parsed: Arc::new(Filter::parse(document(&spec)?, variables)?), specs: smallvec![spec] })
    }

    /// One filter for each condition, so that each moves ahead as far as it can.
    pub(crate) fn parse_apart(spec: &RawDocument, variables: &Variables) -> Result<Vec<Self>> {
        if fields(spec).nth(MAX_PARTS).is_some() {
            return Ok(vec![Self::parse(shared(spec.to_owned()), variables)?]);
        }
        let alone = |condition| {
            let mut out = Writer::with_capacity(64);
            out.copy(&condition);
            Self::parse(shared(out.finish()), variables)
        };
        fields(spec).map(alone).collect()
    }

    pub(crate) fn everything() -> Self {
        static EVERYTHING: LazyLock<Arc<Filter>> = LazyLock::new(|| {
            Arc::new(Filter::parse(empty_document(), &Variables::default()).expect("the empty filter is valid"))
        });
        Self { specs: smallvec![Bytes::from_static(EMPTY_DOCUMENT)], parsed: EVERYTHING.clone() }
    }

    pub(crate) fn and(&mut self, other: Self) {
        let earlier = std::mem::replace(&mut self.parsed, Self::everything().parsed);
        self.parsed = Arc::new(Arc::unwrap_or_clone(earlier).and(Arc::unwrap_or_clone(other.parsed)));
        self.specs.extend(other.specs);
    }

    /// Errs on the side of yes.
    pub(crate) fn can_fail(&self) -> bool {
        self.specs.iter().any(|spec| may_name(spec, "$expr"))
    }

    /// Errs on the side of yes.
    pub(crate) fn is_random(&self) -> bool {
        self.specs.iter().any(|spec| may_be_random(spec))
    }

    pub(crate) fn spec(&self) -> Bytes {
        if let [only] = &self.specs[..] {
            return only.clone();
        }
        let all: ArrayWriter = self.specs.iter().flat_map(|spec| document(spec)).map(Value::Document).collect();
        let mut out = Writer::with_capacity(all.bytes() + 16);
        out.value("$and", all.finish().value());
        shared(out.finish())
    }
}
