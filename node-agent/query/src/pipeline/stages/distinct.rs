//! The values of the `distinct` command.

use std::collections::BTreeSet;

use ballast_control::key;
use bson::RawDocument;
use bytes::Bytes;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::path::{self, Path};
use crate::pipeline::arguments::ensure;
use crate::pipeline::run::{Blocking, Stream};
use crate::pipeline::{nested, shared};
use crate::{ArrayWriter, MAX_DOCUMENT_BYTES, OwnedValue, Result, Value, Writer, document};

const RESULT_FIELD: &str = "values";
/// What the rest of the reply may take.
const REPLY_BYTES: usize = 4096;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Distinct(Path);

impl Distinct {
    pub(crate) fn parse(dotted: &str) -> Result<Self> {
        ensure!(!dotted.contains('\0'), 31032, "the key of distinct cannot hold a null byte");
        Ok(Self(path::split_strictly(dotted)?))
    }

    /// Joins the results of several steps.
    pub(crate) fn of_results() -> Self {
        Self(vec![RESULT_FIELD.into()])
    }

    pub(crate) fn dependencies(&self, names: &mut BTreeSet<String>) -> bool {
        names.insert(self.0[0].clone());
        true
    }

    pub(crate) fn values(self) -> DistinctValues {
        DistinctValues { path: self.0, values: FxHashMap::default(), key: Vec::new(), bytes: 0 }
    }
}

pub(crate) struct DistinctValues {
    path: Path,
    values: FxHashMap<Box<[u8]>, OwnedValue>,
    key: Vec<u8>,
    /// The size of the values as an array.
    bytes: usize,
}

impl DistinctValues {
    pub(crate) fn visit(&mut self, document: &RawDocument) -> Result<()> {
        nested::visit(Value::Document(document), &self.path, &mut |value| {
            self.key.clear();
            key::encode(value, &mut self.key);
            if !self.values.contains_key(&self.key[..]) {
                self.bytes += 2 + itoa::Buffer::new().format(self.values.len()).len() + value.encoded().len();
                self.values.insert(self.key[..].into(), value.into());
            }
        });
        ensure!(self.bytes + REPLY_BYTES <= MAX_DOCUMENT_BYTES, 17217, "the distinct values take more than 16 MiB");
        Ok(())
    }

    pub(crate) fn weight(&self) -> usize {
        2 * self.bytes + self.values.len() * size_of::<(Box<[u8]>, OwnedValue)>()
    }

    pub(crate) fn into_document(self) -> Bytes {
        let mut values: Vec<_> = self.values.into_iter().collect();
        values.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        let array: ArrayWriter = values.iter().map(|(_, value)| value.value()).collect();
        let mut out = Writer::with_capacity(self.bytes + 32);
        out.value(RESULT_FIELD, array.finish().value());
        shared(out.finish())
    }
}

impl Blocking for DistinctValues {
    fn add(&mut self, input: Bytes) -> Result<()> {
        self.visit(document(&input)?)
    }

    fn finish(self) -> Result<Stream> {
        let mut result = Some(self.into_document());
        Ok(Box::new(move || Ok(result.take())))
    }
}
