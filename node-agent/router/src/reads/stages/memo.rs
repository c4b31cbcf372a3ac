//! Remembers what sub-queries gave, for as long as there is memory to spare.

use std::sync::Arc;

use bytes::Bytes;
use rustc_hash::FxHashMap;

use crate::memory::{Share, Use};
use crate::reads::job::Scope;
use crate::reads::step::weigh;

/// MongoDB's limit for the same cache.
const MAX_MEMO_BYTES: usize = 100 << 20;
const ENTRY_BYTES: usize = 256;

pub(super) type Found = Arc<Vec<Bytes>>;

pub(super) struct Memo {
    results: FxHashMap<Vec<u8>, Found>,
    memory: Share,
}

impl Memo {
    pub(super) fn new(scope: &Scope) -> Self {
        Self { results: FxHashMap::default(), memory: scope.share() }
    }

    pub(super) fn get(&self, query: &[u8]) -> Option<Found> {
        self.results.get(query).cloned()
    }

    /// When it is full, it starts again.
    pub(super) fn put(&mut self, query: Vec<u8>, found: &[Bytes]) {
        let total = self.memory.bytes() + ENTRY_BYTES + query.len() + weigh(found.iter());
        if total <= MAX_MEMO_BYTES && self.memory.resize_for(Use::Work, total) {
            // A document can be a small part of a page or of a sort's buffer, all of which it would keep.
            self.results.insert(query, Arc::new(found.iter().map(|found| Bytes::copy_from_slice(found)).collect()));
        } else {
            self.results.clear();
            self.memory.resize(0);
        }
    }
}
