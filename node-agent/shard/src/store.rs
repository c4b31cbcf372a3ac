//! An ordered map on disk with no write-ahead log of its own. Nothing else touches `lsm-tree`'s trees.

use std::fs;
use std::io;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ballast_control::{Offset, envelope};
use bytes::Bytes;
use lsm_tree::compaction::Leveled;
use lsm_tree::{AbstractTree, AnyTree, Config, Guard, KvSeparationOptions, SeqNo, SequenceNumberCounter};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::budget::Budget;
use crate::layout;
use crate::range::KeyRange;

const FORMAT_VERSION: u16 = 1;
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
}

/// How much of the log a store holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub(crate) applied: Offset,
    pub(crate) cluster_time: u64,
}

pub(crate) struct Store {
    tree: AnyTree,
    sequence: SequenceNumberCounter,
    /// Held through each batch. Scans start and memtables are sealed only under it, so neither sees half a batch.
    state: Mutex<State>,
    budget: Arc<Budget>,
    /// After `tree`, so that the tree is closed before its folder goes.
    folder: Folder,
}

struct State {
    position: Position,
    flushed: Offset,
    unflushed_bytes: usize,
}

struct Folder {
    path: PathBuf,
    keep: AtomicBool,
}

/// One atomic change.
pub(crate) struct Batch<'a> {
    store: &'a Store,
    bytes: usize,
}

impl Store {
    /// Opens or creates a store. Its folder is removed with it unless [`Store::keep`] says otherwise.
    pub(crate) fn open(path: &Path, budget: Arc<Budget>) -> io::Result<Self> {
        let sequence = SequenceNumberCounter::default();
        let tree = Config::new(path, sequence.clone(), SequenceNumberCounter::default())
            .use_cache(budget.cache.clone())
            .use_descriptor_table(Some(budget.open_tables.clone()))
            .with_kv_separation(Some(KvSeparationOptions::default().separation_threshold(SEPARATE_BYTES)))
            .open()
            .map_err(io::Error::other)?;
        sequence.set(tree.get_highest_seqno().unwrap_or(0) + 1);
        let position: Position = match tree.get(layout::POSITION, SeqNo::MAX).map_err(io::Error::other)? {
            Some(sealed) => envelope::open(FORMAT_VERSION, &sealed)
                .map_err(|error| io::Error::other(format!("cannot open the store {}: {error}", path.display())))?,
            None => Position::default(),
        };
        let state = Mutex::new(State { position, flushed: position.applied, unflushed_bytes: 0 });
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

    /// Makes the changes that `fill` names and moves to `position`, all at once for scans and crashes.
    pub(crate) fn write(&self, position: Option<Position>, fill: impl FnOnce(&mut Batch<'_>)) {
        let mut state = self.state.lock();
        let mut batch = Batch { store: self, bytes: 0 };
        fill(&mut batch);
        state.position = position.unwrap_or(state.position);
        state.unflushed_bytes += batch.bytes;
        self.budget.charge(batch.bytes);
    }

    /// A scan that does not borrow the store. The caller keeps the store open meanwhile.
    pub(crate) fn detached_scan(&self, range: &KeyRange) -> Pairs<'static> {
        let _between_batches = self.state.lock();
        // The iterator pins the tables and memtables that it reads, so it needs no watermark afterwards.
        let pairs = self.tree.range::<&[u8], _>(bounds(range), self.sequence.get(), None);
        Box::new(pairs.map(|pair| {
            let (key, value) = pair.into_inner().map_err(io::Error::other)?;
            Ok((Bytes::from_owner(key), Bytes::from_owner(value)))
        }))
    }

    /// Makes all batches so far durable. Blocks.
    pub(crate) fn flush(&self) -> io::Result<()> {
        let flushing = self.tree.get_flush_lock();
        let (position, bytes) = {
            let state = self.state.lock();
            self.tree.insert(layout::POSITION, envelope::seal(FORMAT_VERSION, &state.position), self.sequence.next());
            self.tree.rotate_memtable();
            (state.position, state.unflushed_bytes)
        };
        self.tree.flush(&flushing, self.watermark()).map_err(io::Error::other)?;
        self.release_old_versions()?;
        let mut state = self.state.lock();
        state.flushed = position.applied;
        state.unflushed_bytes -= bytes;
        self.budget.release(bytes);
        Ok(())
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
        self.release_old_versions()
    }

    /// No scan that starts from now on reads below this.
    fn watermark(&self) -> SeqNo {
        let _between_batches = self.state.lock();
        self.sequence.get()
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
}

impl Batch<'_> {
    /// `None` deletes the key.
    pub(crate) fn set(&mut self, key: &[u8], value: Option<&[u8]>) {
        let Store { tree, sequence, .. } = self.store;
        match value {
            Some(value) => tree.insert(key, value, sequence.next()),
            None => tree.remove(key, sequence.next()),
        };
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    type Model = BTreeMap<Vec<u8>, Vec<u8>>;

    fn open(path: &Path, budget: &Arc<Budget>) -> Store {
        let store = Store::open(path, budget.clone()).unwrap();
        store.keep(true);
        store
    }

    fn contents(pairs: Pairs<'_>) -> Model {
        pairs.map(Result::unwrap).map(|(key, value)| (key.to_vec(), value.to_vec())).collect()
    }

    #[test]
    fn it_matches_a_model_through_flushes_compactions_and_crashes() {
        let (dir, budget) = (tempfile::tempdir().unwrap(), Budget::new(1 << 20));
        let mut random = fastrand::Rng::with_seed(7);
        let everything = KeyRange::prefixed(b"k");
        let mut store = open(dir.path(), &budget);
        let (mut model, mut durable) = (Model::new(), (Model::new(), Position::default()));
        for step in 1..600 {
            let position = Position { applied: Offset(step), cluster_time: step * 3 };
            let (earlier_scan, earlier_model) = (store.detached_scan(&everything), model.clone());
            store.write(Some(position), |batch| {
                for _ in 0..random.usize(1..6) {
                    let key = vec![b'k', random.u8(..40)];
                    let size = random.usize(..300) + if random.u8(..20) == 0 { SEPARATE_BYTES as usize } else { 0 };
                    let value = (random.u8(..4) > 0).then(|| vec![random.u8(..); size]);
                    batch.set(&key, value.as_deref());
                    match value {
                        Some(value) => model.insert(key, value),
                        None => model.remove(&key),
                    };
                }
            });
            if random.u8(..12) == 0 {
                store.flush().unwrap();
                while store.compact().unwrap() {}
                assert_eq!((store.flushed(), store.unflushed_bytes()), (position.applied, 0));
                durable = (model.clone(), position);
            }
            assert_eq!(contents(earlier_scan), earlier_model, "a scan sees the moment of its start");
            if random.u8(..40) == 0 {
                drop(store);
                store = open(dir.path(), &budget);
                assert_eq!(store.position(), durable.1);
                model = durable.0.clone();
            }
            let key = [b'k', random.u8(..40)];
            assert_eq!(store.get(&key).unwrap().as_deref(), model.get(&key[..]).map(Vec::as_slice));
        }
    }

    #[test]
    fn large_values_stay_out_of_the_tables_and_their_old_versions_go() {
        let dir = tempfile::tempdir().unwrap();
        let store = open(dir.path(), &Budget::new(1 << 20));
        let size_of = |folder| -> u64 {
            fs::read_dir(dir.path().join(folder)).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum()
        };
        let mut value = vec![0; 100_000];
        fastrand::Rng::with_seed(3).fill(&mut value);
        for _ in 0..40 {
            store.write(None, |batch| batch.set(b"key", Some(&value)));
            store.flush().unwrap();
            while store.compact().unwrap() {}
        }
        assert!(size_of("tables") < 100_000 && size_of("blobs") < 1_000_000, "{} bytes", size_of("blobs"));
    }

    #[test]
    fn a_scan_never_sees_half_a_batch() {
        let dir = tempfile::tempdir().unwrap();
        let store = open(dir.path(), &Budget::new(1 << 20));
        std::thread::scope(|threads| {
            let writer = threads.spawn(|| {
                for round in 0..200 {
                    store.write(None, |batch| (0..50).for_each(|key| batch.set(&[b'k', key], Some(&[round]))));
                }
            });
            threads.spawn(|| (0..10).for_each(|_| store.flush().and_then(|()| store.compact()).map(drop).unwrap()));
            while !writer.is_finished() {
                let values: Vec<_> = contents(store.scan(&KeyRange::prefixed(b"k"))).into_values().collect();
                assert!(values.is_empty() || values == vec![values[0].clone(); 50]);
            }
        });
    }

    #[test]
    fn the_budget_comes_back_on_flush_and_on_close() {
        let (dir, budget) = (tempfile::tempdir().unwrap(), Budget::new(4096));
        let store = open(dir.path(), &budget);
        let fill = |store: &Store| store.write(None, |batch| batch.set(b"key", Some(&[0; 2048])));
        fill(&store);
        assert!(budget.is_spent());
        store.flush().unwrap();
        assert!(!budget.wants_flush());
        fill(&store);
        drop(store);
        assert!(!budget.wants_flush());
    }
}
