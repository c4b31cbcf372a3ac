//! Finds the size and the middle of one chunk from a sample of the store.

use std::io;
use std::ops::ControlFlow;

use ballast_control::OwnerId;
use ballast_control::catalog::{Cut, KeyField, shard_key::is_id};
use ballast_control::key::{self, KeyRange};
use ballast_query::{Value, Writer, document, key_value};
use ballast_tree::Sampled;
use bytes::Bytes;

use crate::holding::{Ownership, Stage};
use crate::index::{IndexEntry, statistics};
use crate::layout::{self, DATA_PREFIX_BYTES, DOCUMENTS};
use crate::store::{Source, Totals, View};

/// The most documents that are read to learn the sizes behind the entries of an index.
const MAX_LOOKUPS: usize = 512;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Size {
    pub(super) totals: Totals,
    pub(super) middle: Option<Cut>,
}

/// The keys of the store that have a collection's documents in the order of its shard key.
pub(super) struct Order<'a> {
    view: &'a View,
    collection: OwnerId,
    ownership: &'a Ownership,
    shard_key: &'a [KeyField],
    index: u32,
}

impl<'a> Order<'a> {
    /// `None` while the index that it needs is not built.
    pub(super) fn of(
        view: &'a View,
        collection: OwnerId,
        ownership: &'a Ownership,
        shard_key: &'a [KeyField],
    ) -> Option<Self> {
        let index = if ownership.keeps_id_layout && !shard_key.is_empty() && !is_id(shard_key) {
            let mut ready = ownership.indexes.iter().filter(|index| index.stage == Stage::Ready);
            ready.find(|index| index.spec.supports_shard_key(shard_key))?.id
        } else {
            DOCUMENTS
        };
        Some(Self { view, collection, ownership, shard_key, index })
    }

    pub(super) fn measure(&self, range: &KeyRange) -> io::Result<Size> {
        if self.shard_key.is_empty() {
            let whole = statistics(self.view, self.collection, self.ownership)?;
            return Ok(Size {
                totals: Totals { count: whole.documents as i64, bytes: whole.bytes as i64 },
                middle: None,
            });
        }
        let Some(lowest) = self.first(range)? else { return Ok(Size::default()) };
        let sample = self.sample(range)?;
        let bytes: f64 = sample.iter().map(|it| it.value_bytes).sum();
        let count: f64 = sample.iter().map(|it| it.items).sum();

        // Documents with one key stay together, so the cut comes before or after all that share the median's.
        let mut passed = 0.0;
        let median = sample.iter().find(|it| {
            passed += it.value_bytes;
            2.0 * passed > bytes
        });
        let median = median.map(|it| self.cut_at(&it.key)).transpose()?.flatten().unwrap_or_else(|| lowest.clone());
        let rest = KeyRange::prefixed(&median.key).max.map(|min| KeyRange { min, max: range.max.clone() });
        let next = rest.map(|rest| self.first(&rest)).transpose()?.flatten();
        let imbalance = |cut: &Cut| {
            let below = sample.iter().take_while(|it| it.key[DATA_PREFIX_BYTES..] < cut.key[..]);
            (2.0 * below.map(|it| it.value_bytes).sum::<f64>() - bytes).abs()
        };
        let cuts = [median].into_iter().chain(next).filter(|cut| cut.key > lowest.key);
        let middle = cuts.min_by(|a, b| imbalance(a).total_cmp(&imbalance(b)));
        Ok(Size { totals: Totals { count: (count.round() as i64).max(1), bytes: bytes.round() as i64 }, middle })
    }

    /// The shard key of the first document in `range`.
    pub(super) fn first(&self, range: &KeyRange) -> io::Result<Option<Cut>> {
        if !range.ends_after(&range.min) {
            return Ok(None);
        }
        let found = self.view.visit(&self.stored(range), false, |key, _| ControlFlow::Break(key.to_vec()))?;
        Ok(found.break_value().map(|key| self.cut_at(&key)).transpose()?.flatten())
    }

    fn stored(&self, range: &KeyRange) -> KeyRange {
        range.under(&layout::prefix(self.collection, self.index))
    }

    /// Weighted by documents, also where the keys are those of an index.
    fn sample(&self, range: &KeyRange) -> io::Result<Vec<Sampled>> {
        let sample = self.view.sample(&self.stored(range))?;
        if self.index == DOCUMENTS {
            return Ok(sample);
        }
        let weigh = |run: &[Sampled]| {
            let (key, items) = (run[0].key.clone(), run.iter().map(|it| it.items).sum::<f64>());
            let document = self.document_at(&key)?.filter(|(_, is_repeat)| !is_repeat);
            let (items, size) = document.map_or((0.0, 0), |(document, _)| (items, document.len()));
            Ok(Sampled { key, items, value_bytes: items * size as f64 })
        };
        sample.chunks(sample.len().div_ceil(MAX_LOOKUPS).max(1)).map(weigh).collect()
    }

    /// Also whether a lower entry of the index has named the same document.
    fn document_at(&self, key: &[u8]) -> io::Result<Option<(Bytes, bool)>> {
        let Some(value) = self.view.get(key)? else { return Ok(None) };
        if self.index == DOCUMENTS {
            return Ok(Some((value, false)));
        }
        let entry = IndexEntry::read(&key[DATA_PREFIX_BYTES..], &value)?;
        let document = self.view.get(&layout::document(self.collection, &[], entry.locator))?;
        Ok(document.map(|document| (document, !entry.previous.is_empty())))
    }

    fn cut_at(&self, key: &[u8]) -> io::Result<Option<Cut>> {
        let Some((found, _)) = self.document_at(key)? else { return Ok(None) };
        let found = document(&found).map_err(|error| io::Error::other(error.message))?;
        let (mut key, mut bound) = (Vec::new(), Writer::with_capacity(64));
        for field in self.shard_key {
            let value = key_value(found, &field.path).unwrap_or(Value::Null);
            let value = if field.hashed { Value::Int64(key::hash(value)) } else { value };
            key::encode(value, &mut key);
            bound.value(&field.path, value);
        }
        Ok(Some(Cut { key, document: bound.finish().into_bytes() }))
    }
}
