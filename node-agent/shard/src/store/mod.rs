//! A shard's tree, with the position in the log that it stands at.

mod bulk;
mod gaps;
#[cfg(test)]
mod tests;
mod totals;
mod view;

use std::fs;
use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ballast_control::{Offset, OwnerId, envelope};
pub(crate) use ballast_tree::Stored;
use ballast_tree::{Shape, Tree};
use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::bulk::Watched;
pub(crate) use self::bulk::{Packed, Watch, unpack};
use self::gaps::Gaps;
pub(crate) use self::totals::Totals;
use self::totals::{Shift, Unsettled};
pub(crate) use self::view::View;
use crate::budget::Budget;
use crate::layout;
use ballast_control::key::KeyRange;

const FORMAT_VERSION: u16 = 1;
/// The documents of a collection are one family, and so are the entries of each index.
const SHAPE: Shape = Shape::new(layout::DATA_PREFIX_BYTES);
const MIN_EARLY_FLUSH_BYTES: usize = 512 << 10;
const FLUSHED_BYTES_PER_SCANNED_KEY: usize = 128;
/// An item's place in a half-full node of the memtable, less a typical key, which lies there too.
const ITEM_OVERHEAD_BYTES: usize = 128;
/// Flushes, and in turn writes, wait for compaction when a read may have to look at more tables than this.
const MAX_DEPTH: usize = 24;

pub(crate) type Pairs<'a> = Box<dyn Iterator<Item = io::Result<(Bytes, Bytes)>> + Send + 'a>;

/// What a query or a write reads.
pub(crate) trait Source {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>>;
    /// In key order, as of this call.
    fn scan(&self, range: &KeyRange) -> Pairs<'_>;

    /// A scan that lends each pair, in either direction. A large value comes as `None`, and [`Source::get`] reads it.
    fn visit<B>(
        &self,
        range: &KeyRange,
        backward: bool,
        visit: impl FnMut(&[u8], Option<Stored<'_>>) -> ControlFlow<B>,
    ) -> io::Result<ControlFlow<B>>;

    /// The totals of one index of a collection, or of its documents, if they are known without a scan.
    fn totals(&self, _collection: OwnerId, _index: u32) -> io::Result<Option<Totals>> {
        Ok(None)
    }
}

/// How much of the log a store holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub(crate) applied: Offset,
    pub(crate) cluster_time: u64,
}

pub(crate) struct Store {
    tree: Tree,
    /// Held through each batch. Scans start and memtables are sealed only under it, so neither sees half a batch.
    state: Mutex<State>,
    budget: Arc<Budget>,
    compaction_fails: AtomicBool,
    /// After `tree`, so that the tree is closed before its folder goes.
    folder: Folder,
}

#[derive(Default)]
struct State {
    position: Position,
    flushed: Offset,
    unflushed_bytes: usize,
    /// The keys that long scans have passed since the last write.
    scanned_keys: usize,
    /// Counts the batches.
    moment: u64,
    totals: Unsettled,
    shift: Option<Shift>,
    has_erasures: bool,
    watched: Option<Watched>,
    gaps: Gaps,
}

struct Folder {
    path: PathBuf,
    keep: AtomicBool,
}

/// One atomic change.
pub(crate) struct Batch<'a> {
    store: &'a Store,
    state: &'a mut State,
    bytes: usize,
}

impl Store {
    /// Opens or creates a store. Its folder is removed with it unless [`Store::keep`] says otherwise.
    pub(crate) fn open(path: &Path, budget: Arc<Budget>) -> io::Result<Self> {
        let shape = Shape { region_bytes: SHAPE.region_bytes.min(budget.unit_bytes), ..SHAPE };
        let tree = Tree::open(path, budget.cache.clone(), shape)?;
        let position: Position = match tree.note() {
            none if none.is_empty() => Position::default(),
            sealed => envelope::open(FORMAT_VERSION, &sealed)
                .map_err(|error| io::Error::other(format!("cannot open the store {}: {error}", path.display())))?,
        };
        let state = Mutex::new(State { position, flushed: position.applied, ..State::default() });
        let folder = Folder { path: path.into(), keep: AtomicBool::new(false) };
        Ok(Self { tree, state, budget, compaction_fails: AtomicBool::new(false), folder })
    }

    pub(crate) fn keep(&self, keep: bool) {
        self.folder.keep.store(keep, Relaxed);
    }

    pub(crate) fn budget(&self) -> &Budget {
        &self.budget
    }

    pub(crate) fn position(&self) -> Position {
        self.state.lock().position
    }

    /// The log below this offset is no longer needed to recover the store.
    pub(crate) fn flushed(&self) -> Offset {
        self.state.lock().flushed
    }

    pub(crate) fn unflushed_bytes(&self) -> usize {
        self.state.lock().unflushed_bytes
    }

    /// Whether scans have spent about as much on the memtable as its flush would cost. They read a table faster.
    pub(crate) fn is_read_mostly(&self) -> bool {
        let state = self.state.lock();
        (MIN_EARLY_FLUSH_BYTES..state.scanned_keys * FLUSHED_BYTES_PER_SCANNED_KEY).contains(&state.unflushed_bytes)
    }

    fn note_scan(&self, keys: usize) {
        self.state.lock().scanned_keys += keys;
        if self.is_read_mostly() {
            self.budget.pressure.notify_one();
        }
    }

    /// Makes the changes that `fill` names and moves to `position`, all at once for scans and crashes.
    pub(crate) fn write(&self, position: Option<Position>, fill: impl FnOnce(&mut Batch<'_>)) {
        let mut state = self.state.lock();
        let mut batch = Batch { store: self, state: &mut state, bytes: 0 };
        fill(&mut batch);
        let bytes = batch.bytes;
        state.position = position.unwrap_or(state.position);
        state.unflushed_bytes += bytes;
        state.scanned_keys = 0;
        state.moment += 1;
        self.budget.charge(bytes);
    }

    /// A scan that does not borrow the store. The caller keeps the store open meanwhile.
    pub(crate) fn detached_scan(&self, range: &KeyRange) -> Pairs<'static> {
        View::of(self).pairs(range)
    }

    /// Makes all batches so far durable. Blocks.
    pub(crate) fn flush(&self) -> io::Result<()> {
        self.flush_and_erase(&[])
    }

    /// Erases ranges in a time that does not depend on their size. Later batches may set their keys again. Blocks.
    pub(crate) fn flush_and_erase(&self, ranges: &[KeyRange]) -> io::Result<()> {
        let mut flush = self.tree.begin_flush();
        let (position, bytes) = {
            let mut state = self.state.lock();
            self.settle_totals(&mut state)?;
            flush.seal();
            state.has_erasures = false;
            (state.position, state.unflushed_bytes)
        };
        flush.finish(envelope::seal(FORMAT_VERSION, &position).into(), ranges)?;
        let mut state = self.state.lock();
        state.flushed = position.applied;
        state.unflushed_bytes -= bytes;
        self.budget.release(bytes);
        Ok(())
    }

    /// Puts into the tree what the store keeps beside it, so that a scan meets everything.
    pub(crate) fn settle(&self) -> io::Result<()> {
        self.settle_totals(&mut self.state.lock())
    }

    /// Runs one compaction, and tells whether any was due. Blocks.
    pub(crate) fn compact(&self) -> io::Result<bool> {
        let outcome = self.tree.compact();
        self.compaction_fails.store(outcome.is_err(), Relaxed);
        outcome
    }

    /// Runs one merge that is due only while the disk is full, and tells whether any was. Blocks.
    pub(crate) fn reclaim(&self) -> io::Result<bool> {
        self.tree.reclaim()
    }

    /// Whether a flush should wait. Not for a compaction that fails, since the node's other stores would wait too.
    pub(crate) fn awaits_compaction(&self) -> bool {
        !self.compaction_fails.load(Relaxed) && self.tree.depth() > MAX_DEPTH
    }
}

impl Source for Store {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        self.tree.get(key)
    }

    fn scan(&self, range: &KeyRange) -> Pairs<'_> {
        self.detached_scan(range)
    }

    fn visit<B>(
        &self,
        range: &KeyRange,
        backward: bool,
        visit: impl FnMut(&[u8], Option<Stored<'_>>) -> ControlFlow<B>,
    ) -> io::Result<ControlFlow<B>> {
        View::of(self).visit(range, backward, visit)
    }
}

impl Batch<'_> {
    /// `None` deletes the key.
    pub(crate) fn set(&mut self, key: &[u8], value: Option<&[u8]>) {
        self.store.tree.set(key, value.map(Bytes::copy_from_slice));
        self.state.watched.iter_mut().for_each(|watched| watched.note_change(key));
        if value.is_some() {
            self.state.gaps.fill(key);
        }
        self.bytes += key.len() + value.map_or(0, <[u8]>::len) + ITEM_OVERHEAD_BYTES;
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.budget.release(self.state.get_mut().unflushed_bytes);
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if *self.keep.get_mut() {
            return;
        }
        let path = std::mem::take(&mut self.path);
        let remove = move || {
            if let Err(error) = fs::remove_dir_all(&path)
                && error.kind() != io::ErrorKind::NotFound
            {
                tracing::warn!(path = %path.display(), %error, "cannot remove an unused store");
            }
        };
        // Gigabytes take seconds, and the last user may be a network thread or hold a group's lock.
        match tokio::runtime::Handle::try_current() {
            Ok(runtime) => drop(runtime.spawn_blocking(remove)),
            Err(_) => remove(),
        }
    }
}
