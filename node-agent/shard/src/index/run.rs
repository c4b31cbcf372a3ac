//! The work of an index build that needs neither the log nor the group's lock.

use std::io;
use std::ops::ControlFlow;

use ballast_control::OwnerId;
use ballast_query::document;
use ballast_query::index::{Keys, Marks};
use bytes::Bytes;

use super::changes::{IndexChanges, IndexEntry, MAX_ENTRY_BYTES, charge, mark};
use crate::holding::{Index, Ownership};
use crate::layout::{self, COLLECTION_PREFIX_BYTES, DATA_PREFIX_BYTES, DOCUMENTS, Note};
use crate::overlay::Head;
use crate::protocol::Failure;
use crate::store::{Packed, Source, Stored, Watch, unpack};
use ballast_control::key::KeyRange;

/// The entries of one log entry, and so of one turn of the group's lock.
const CHUNK_BYTES: usize = 256 << 10;
/// A run reads at most this many times its size, so that it ends soon even if few documents have entries.
const READ_FACTOR: usize = 16;

/// The sorted entries of some consecutive documents, as of one view.
pub(super) struct Run {
    collection: OwnerId,
    index: u32,
    packed: Packed,
    /// The start of each entry's key, which decides most comparisons, and where the entry lies in `packed`.
    order: Vec<([u64; 2], usize)>,
    logged: usize,
    marks: Marks,
    /// The locator at which the next run begins.
    next: Vec<u8>,
    /// No document of the view comes after these. Later ones get their entries from their writes.
    pub(super) is_last: bool,
}

impl Run {
    /// Begins where the view says that the last run ended. Blocks.
    pub(super) fn collect(
        view: &impl Source,
        collection: OwnerId,
        ownership: &Ownership,
        index: &Index,
        max_bytes: usize,
    ) -> Result<Self, Failure> {
        let progress = view.get(&layout::note(collection, index.id, Note::Progress))?.unwrap_or_default();
        let rest = KeyRange { min: progress.to_vec(), max: None }.under(&layout::prefix(collection, DOCUMENTS));
        let (packed, marks, next) = Default::default();
        let mut run =
            Self { collection, index: index.id, packed, order: Vec::new(), logged: 0, marks, next, is_last: true };
        let (mut keys, mut read) = (Keys::default(), 0);
        let mut take = |key: &[u8], stored: Option<Stored<'_>>| -> Result<bool, Failure> {
            let apart = if stored.is_none() { view.get(key)? } else { None };
            let Some(bytes) = stored.map(Stored::bytes).or(apart.as_deref()) else { return Ok(true) };
            let (locator, document) = (&key[DATA_PREFIX_BYTES..], document(bytes)?);
            match index.spec.keys(document, &mut keys) {
                Err(_) if ownership.disowns(document) => return Ok(true),
                keyed => keyed?,
            }
            let before = run.packed.0.len();
            run.add(&keys, locator);
            if run.packed.0.len() - before > MAX_ENTRY_BYTES / 64 && !ownership.disowns(document) {
                let mut spent = 0;
                for other in ownership.indexes.iter().filter(|other| !other.is_layout) {
                    other.spec.keys(document, &mut keys).map_or(Ok(()), |()| charge(&mut spent, &keys, locator))?;
                }
            }
            read += bytes.len();
            run.is_last =
                run.packed.0.len() + size_of_val(&run.order[..]) < max_bytes && read < READ_FACTOR * max_bytes;
            Ok(run.is_last)
        };
        let stop = view.visit(&rest, false, |key, stored| match take(key, stored) {
            Ok(true) => ControlFlow::Continue(()),
            other => ControlFlow::Break(other),
        })?;
        stop.break_value().transpose()?;
        let Self { order, packed, .. } = &mut run;
        order.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| pair_at(packed, a.1).0.cmp(pair_at(packed, b.1).0)));
        Ok(run)
    }

    fn add(&mut self, keys: &Keys, locator: &[u8]) {
        for entry in IndexEntry::all(keys, locator) {
            let at = self.packed.0.len();
            entry.pack(&[], &mut self.packed);
            let (key, mut start) = (pair_at(&self.packed, at).0, [0; 16]);
            start[..key.len().min(16)].copy_from_slice(&key[..key.len().min(16)]);
            let start = u128::from_be_bytes(start);
            self.order.push(([(start >> 64) as u64, start as u64], at));
        }
        self.marks = self.marks.with(keys.marks);
        self.next.clear();
        [locator, &[0]].iter().for_each(|part| self.next.extend_from_slice(part));
    }

    pub(super) fn is_logged(&self) -> bool {
        self.logged == self.order.len()
    }

    /// The next entries to log, at the end of the log that `head` stands for. It leaves out those that a write has set
    /// or deleted since the view. `None` if there have been too many such writes to tell.
    pub(super) fn next_chunk(&mut self, head: &Head<'_>, watch: &Watch) -> io::Result<Option<IndexChanges>> {
        let prefix = layout::prefix(self.collection, self.index);
        let has_pending = head.overlay.contains_any(&prefix);
        let (mut chunk, mut size) = (Packed(Vec::with_capacity(CHUNK_BYTES + 256)), 0);
        let filled = watch.changed(|changed| {
            let end = self.order.len().min(self.logged + CHUNK_BYTES / 16);
            while self.logged < end && chunk.0.len() < CHUNK_BYTES {
                let (key, value) = pair_at(&self.packed, self.order[self.logged].1);
                self.logged += 1;
                if !(changed.contains(key) || has_pending && head.overlay.contains(&[&prefix, key].concat())) {
                    chunk.push(&[key], &[value]);
                    size += key.len() as i64;
                }
            }
        });
        if filled.is_none() {
            return Ok(None);
        }
        let mut pairs = Packed::default();
        if self.is_logged() && !self.next.is_empty() {
            mark(head, self.collection, self.index, self.marks, &mut pairs)?;
            let progress = layout::note(self.collection, self.index, Note::Progress);
            pairs.push(&[&progress[COLLECTION_PREFIX_BYTES..]], &[&self.next]);
        }
        let load = Some((self.index, chunk.0.into()));
        Ok(Some(IndexChanges {
            sizes: vec![(self.index, size)],
            pairs: pairs.0.into(),
            load,
            ..IndexChanges::default()
        }))
    }
}

#[inline]
fn pair_at(packed: &Packed, at: usize) -> (&[u8], &[u8]) {
    unpack(&packed.0[at..]).next().unwrap_or_default()
}

/// Fails if two documents share a key at or after `from`. Gives the key to go on with after `most` entries. Blocks.
pub(super) fn check_unique(
    view: &impl Source,
    collection: OwnerId,
    ownership: &Ownership,
    index: &Index,
    (from, most): (Vec<u8>, usize),
) -> Result<Option<Vec<u8>>, Failure> {
    let rest = KeyRange { min: from, max: None }.under(&layout::prefix(collection, index.id));
    let (mut last, mut seen) = (Vec::new(), 0);
    // It stops with the locator of a duplicate, or with none for a pause.
    let stop = view.visit(&rest, false, |key, value| {
        match IndexEntry::read(&key[DATA_PREFIX_BYTES..], value.map_or(&[], Stored::bytes)) {
            Err(error) => ControlFlow::Break(Err(error)),
            Ok(entry) if entry.key == last => ControlFlow::Break(Ok(Some(entry.locator.to_vec()))),
            Ok(entry) => {
                entry.key.clone_into(&mut last);
                seen += 1;
                if seen > most { ControlFlow::Break(Ok(None)) } else { ControlFlow::Continue(()) }
            }
        }
    })?;
    match stop.break_value().transpose()? {
        None => Ok(None),
        Some(None) => Ok(Some(last)),
        Some(Some(locator)) => {
            let found: Bytes = view.get(&layout::document(collection, &locator, &[]))?.unwrap_or_default();
            if ownership.disowns(document(&found)?) {
                return Ok(KeyRange::prefixed(&last).max);
            }
            Err(index.spec.duplicate(&ownership.namespace, document(&found)?, Some(&last)).into())
        }
    }
}
