//! Reads a chunk's documents from the donor's store.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;

use ballast_control::OwnerId;
use ballast_control::catalog::KeyField;
use ballast_control::key::KeyRange;
use ballast_query::{document, shard_key};
use bytes::Bytes;

use super::records::Passage;
use crate::holding::Ownership;
use crate::layout::{self, DATA_PREFIX_BYTES, DOCUMENTS};
use crate::store::{Packed, Source, Stored, View};

/// Tells a chunk's documents from the others of its collection.
#[derive(Clone)]
pub(super) struct Sieve {
    pub(super) locators: KeyRange,
    /// Set if other documents lie among them.
    by_key: Option<Arc<(Vec<KeyField>, KeyRange)>>,
}

impl Sieve {
    pub(super) fn new(ownership: &Ownership, range: &KeyRange) -> Self {
        if ownership.is_in_key_order() || *range == KeyRange::default() {
            return Self::contiguous(range);
        }
        Self { locators: KeyRange::default(), by_key: Some(Arc::new((ownership.shard_key.clone(), range.clone()))) }
    }

    /// For documents that lie in the order of their shard key.
    pub(super) fn contiguous(range: &KeyRange) -> Self {
        Self { locators: range.clone(), by_key: None }
    }

    pub(super) fn is_contiguous(&self) -> bool {
        self.by_key.is_none()
    }

    pub(super) fn keys(&self, collection: OwnerId) -> KeyRange {
        self.locators.under(&layout::prefix(collection, DOCUMENTS))
    }

    /// For a document at one of its locators.
    pub(super) fn passes(&self, bytes: &[u8]) -> io::Result<bool> {
        let Some((fields, range)) = self.by_key.as_deref() else { return Ok(true) };
        let mut key = Vec::new();
        document(bytes).and_then(|document| shard_key(fields, document, &mut key)).map_err(io::Error::other)?;
        Ok(range.contains(&key))
    }
}

/// Goes once through a chunk as of one moment, in which no two documents share an `_id`.
pub(super) struct Copier {
    sieve: Sieve,
    /// The keys that are left. The view goes with the last of them.
    rest: Option<(View, KeyRange)>,
}

impl Copier {
    pub(super) fn new(view: View, passage: &Passage, sieve: Sieve) -> Self {
        Self { rest: Some((view, sieve.keys(passage.collection))), sieve }
    }

    /// The next [`Packed`] locators and documents, which are none at the end. Blocks.
    pub(super) fn next(&mut self, max_bytes: usize) -> io::Result<Bytes> {
        let Some((view, rest)) = &mut self.rest else { return Ok(Bytes::new()) };
        let mut packed = Packed(Vec::with_capacity(max_bytes + max_bytes / 16));
        let mut take = |key: &[u8], stored: Option<Stored<'_>>| -> io::Result<bool> {
            let apart = if stored.is_none() { view.get(key)? } else { None };
            if let Some(bytes) = stored.map(Stored::bytes).or(apart.as_deref())
                && self.sieve.passes(bytes)?
            {
                packed.push(&[&key[DATA_PREFIX_BYTES..]], &[bytes]);
            }
            Ok(packed.0.len() >= max_bytes)
        };
        let flow = view.visit(rest, false, |key, stored| match take(key, stored) {
            Ok(false) => ControlFlow::Continue(()),
            full => ControlFlow::Break(full.map(|_| [key, &[0]].concat())),
        })?;
        match flow.break_value().transpose()? {
            Some(next) => rest.min = next,
            None => self.rest = None,
        }
        Ok(packed.0.into())
    }
}

/// About how many bytes a chunk's documents have. Blocks.
pub(super) fn estimate(view: &View, collection: OwnerId, sieve: &Sieve) -> io::Result<u64> {
    let mut bytes = 0.0;
    for sampled in view.sample(&sieve.keys(collection))? {
        let counts = sieve.is_contiguous() || view.get(&sampled.key)?.map_or(Ok(false), |it| sieve.passes(&it))?;
        bytes += if counts { sampled.value_bytes } else { 0.0 };
    }
    Ok(bytes as u64)
}
