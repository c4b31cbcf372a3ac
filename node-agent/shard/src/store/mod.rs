//! An ordered map on disk with no write-ahead log of its own. Nothing else touches `lsm-tree`'s trees.

mod bulk;
mod gaps;
#[cfg(test)]
mod tests;
mod totals;
mod view;

use std::fs;
use std::io;
use std::ops::{Bound, ControlFlow};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ballast_control::{Offset, OwnerId, envelope};
use bytes::Bytes;
use lsm_tree::compaction::Leveled;
use lsm_tree::config::{BlockSizePolicy, CompressionPolicy, PinningPolicy, RestartIntervalPolicy};
use lsm_tree::{
    AbstractTree, AnyTree, BlobTree, CompressionType, Config, KvSeparationOptions, SeqNo, SequenceNumberCounter,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::bulk::Loads;
pub(crate) use self::bulk::{Packed, Watch, unpack};
use self::gaps::Gaps;
pub(crate) use self::totals::Totals;
use self::totals::Unsettled;
pub(crate) use self::view::{Stored, View};
use crate::budget::Budget;
use crate::layout;
use crate::range::KeyRange;

const FORMAT_VERSION: u16 = 1;
/// A scan pays for a read and two searches in each block, and a point read for the whole of one.
const BLOCK_BYTES: u32 = 8 << 10;
const MIN_EARLY_FLUSH_BYTES: usize = 512 << 10;
const FLUSHED_BYTES_PER_SCANNED_KEY: usize = 64;
const MIN_TABLE_BYTES: usize = 8 << 20;
/// Values from this size on get files of their own. In a table, each read of a neighbouring key would load them too.
const SEPARATE_BYTES: u32 = 32 << 10;
/// A skip list's node and the allocations of its key and value, which `lsm-tree` does not count.
const ITEM_OVERHEAD_BYTES: usize = 96;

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
    tree: BlobTree,
    sequence: SequenceNumberCounter,
    /// Held through each batch. Scans start and memtables are sealed only under it, so neither sees half a batch.
    state: Mutex<State>,
    budget: Arc<Budget>,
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
    /// The moments that open views read at.
    views: Vec<SeqNo>,
    totals: Unsettled,
    loads: Loads,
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
        let sequence = SequenceNumberCounter::default();
        // The two upper levels are small and hot, so they trade some disk and memory for cheap reads.
        let uncompressed_above = [CompressionType::None, CompressionType::None, CompressionType::Lz4];
        let separation =
            KvSeparationOptions::default().separation_threshold(SEPARATE_BYTES).compression(CompressionType::None);
        let tree = Config::new(path, sequence.clone(), SequenceNumberCounter::default())
            .use_cache(budget.cache.clone())
            .use_descriptor_table(Some(budget.open_tables.clone()))
            .data_block_size_policy(BlockSizePolicy::all(BLOCK_BYTES))
            // Whole keys cost some disk, but a scan borrows them, where it would allocate to join a shared prefix.
            .data_block_restart_interval_policy(RestartIntervalPolicy::all(1))
            .data_block_compression_policy(CompressionPolicy::new(uncompressed_above))
            .filter_block_pinning_policy(PinningPolicy::new([true, true, false]))
            .filter_block_partitioning_policy(PinningPolicy::new([false, false, true]))
            .index_block_partitioning_policy(PinningPolicy::new([false, false, true]))
            .with_kv_separation(Some(separation))
            .open()
            .map_err(io::Error::other)?;
        let AnyTree::Blob(tree) = tree else { unreachable!("the tree separates large values") };
        sequence.set(tree.get_highest_seqno().unwrap_or(0) + 1);
        let position: Position = match tree.get(layout::POSITION, SeqNo::MAX).map_err(io::Error::other)? {
            Some(sealed) => envelope::open(FORMAT_VERSION, &sealed)
                .map_err(|error| io::Error::other(format!("cannot open the store {}: {error}", path.display())))?,
            None => Position::default(),
        };
        let state = Mutex::new(State { position, flushed: position.applied, ..State::default() });
        Ok(Self { tree, sequence, state, budget, folder: Folder { path: path.into(), keep: AtomicBool::new(false) } })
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
        self.budget.charge(bytes);
    }

    /// A scan that does not borrow the store. The caller keeps the store open meanwhile.
    pub(crate) fn detached_scan(&self, range: &KeyRange) -> Pairs<'static> {
        let _between_batches = self.state.lock();
        // The iterator pins the tables and memtables that it reads, so it needs no watermark afterwards.
        self.scan_at(range, self.sequence.get())
    }

    /// Makes all batches so far durable. Blocks.
    pub(crate) fn flush(&self) -> io::Result<()> {
        let flushing = self.tree.get_flush_lock();
        let (position, bytes) = {
            let mut state = self.state.lock();
            self.settle_totals(&mut state)?;
            self.tree.insert(layout::POSITION, envelope::seal(FORMAT_VERSION, &state.position), self.sequence.next());
            self.tree.rotate_memtable();
            (state.position, state.unflushed_bytes)
        };
        // First, since the position vouches for them, and the memtable may delete some of their keys.
        self.write_loads(&flushing)?;
        self.tree.flush(&flushing, self.watermark()).map_err(io::Error::other)?;
        self.release_old_versions()?;
        let mut state = self.state.lock();
        state.flushed = position.applied;
        state.unflushed_bytes -= bytes;
        self.budget.release(bytes);
        Ok(())
    }

    /// Puts into the tree what the store keeps beside it, so that a scan meets everything. May block.
    pub(crate) fn settle(&self) -> io::Result<()> {
        self.settle_loads()?;
        self.settle_totals(&mut self.state.lock())
    }

    /// Runs one compaction, and tells whether any was due. Blocks.
    pub(crate) fn compact(&self) -> io::Result<bool> {
        let before = self.tree.current_version().id();
        // The first level holds four tables. Were it much larger than four flushes, each merge would mostly rewrite it.
        let strategy = Leveled::default().with_table_target_size(self.budget.flush_bytes().max(MIN_TABLE_BYTES) as u64);
        self.tree.compact(Arc::new(strategy), self.watermark()).map_err(io::Error::other)?;
        self.release_old_versions()?;
        Ok(self.tree.current_version().id() != before)
    }

    /// Flushed memtables that wait for compaction. Each one slows every read.
    pub(crate) fn uncompacted_runs(&self) -> usize {
        self.tree.l0_run_count()
    }

    /// Drops the files that lie wholly in a range. Other keys of the range stay, or come back. Blocks.
    pub(crate) fn drop_files_within(&self, range: &KeyRange) -> io::Result<()> {
        self.tree.drop_range::<&[u8], _>(bounds(range)).map_err(io::Error::other)?;
        self.state.lock().gaps = Gaps::default();
        self.release_old_versions()
    }

    /// No view, and no scan that starts from now on, reads below this.
    fn watermark(&self) -> SeqNo {
        let state = self.state.lock();
        state.views.iter().copied().min().unwrap_or_else(|| self.sequence.get())
    }

    /// The tree would otherwise hold a flushed memtable, or compacted files, until its next change.
    fn release_old_versions(&self) -> io::Result<()> {
        let watermark = self.watermark();
        self.tree.get_version_history_lock().maintenance(&self.folder.path, watermark).map_err(io::Error::other)
    }
}

impl Source for Store {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        Ok(self.tree.get(cut(key), SeqNo::MAX).map_err(io::Error::other)?.map(Bytes::from_owner))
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
        let Store { tree, sequence, .. } = self.store;
        match value {
            Some(value) => tree.insert(key, value, sequence.next()),
            None => tree.remove(key, sequence.next()),
        };
        self.state.loads.note_change(key);
        if value.is_some() {
            self.state.gaps.fill(key);
        }
        self.bytes += key.len() + value.map_or(0, <[u8]>::len) + ITEM_OVERHEAD_BYTES;
    }
}

pub(crate) fn bounds(range: &KeyRange) -> (Bound<&[u8]>, Bound<&[u8]>) {
    (Bound::Included(cut(&range.min)), range.max.as_deref().map(cut).map_or(Bound::Unbounded, Bound::Excluded))
}

/// The tree panics on a longer key. Stored keys are much shorter, so they compare with the cut key as with the whole.
fn cut(key: &[u8]) -> &[u8] {
    &key[..key.len().min(u16::MAX.into())]
}

impl Drop for Store {
    fn drop(&mut self) {
        self.budget.release(self.state.get_mut().unflushed_bytes);
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if !*self.keep.get_mut()
            && let Err(error) = fs::remove_dir_all(&self.path)
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!(path = %self.path.display(), %error, "cannot remove an unused store");
        }
    }
}
