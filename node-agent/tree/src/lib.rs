//! A log-structured merge tree with no log of its own.
//!
//! Writes go to a memtable, and a flush turns that into an immutable *table*. The keys are divided into *regions*, and
//! each region has its own stack of tables, which it may share with other regions. So a merge rewrites one region alone,
//! and a range is erased by emptying stacks. Nothing that a [`Snapshot`] holds ever changes, so no key needs a version.

mod cache;
mod compaction;
mod manifest;
mod merge;
mod regions;
mod sample;
mod snapshot;
mod table;
#[cfg(test)]
mod tests;

use std::io;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ballast_control::key::KeyRange;
use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};

pub use crate::cache::Cache;
use crate::compaction::Job;
pub use crate::merge::Stored;
use crate::merge::{Layer, Merge, spans};
use crate::regions::Regions;
pub use crate::sample::Sampled;
use crate::snapshot::Layers;
pub use crate::snapshot::{Pairs, Snapshot};
use crate::table::{Table, Tally, Writer};

/// The sizes that shape a tree. None is part of the format.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// Keys that share a prefix of this length are a *family*. A large one gets regions of its own.
    pub family_prefix_bytes: usize,
    /// A point read loads one block.
    pub block_bytes: usize,
    /// Values from this size on lie apart. In a block, each read of a neighbouring key would load them too.
    pub apart_bytes: usize,
    /// Each section of a table has an index and a filter in the cache, and one key in memory.
    pub section_bytes: u64,
    /// The most that a region holds, and so that a merge rewrites.
    pub region_bytes: u64,
    /// A smaller tree is not compressed: it is probably all hot, and scans would take half as long again.
    pub compress_from_bytes: u64,
}

impl Shape {
    pub const fn new(family_prefix_bytes: usize) -> Self {
        Self {
            family_prefix_bytes,
            block_bytes: 8 << 10,
            apart_bytes: 32 << 10,
            section_bytes: 512 << 10,
            region_bytes: 64 << 20,
            compress_from_bytes: 256 << 20,
        }
    }

    /// Less is not worth a region or a file of its own.
    const fn small_bytes(&self) -> u64 {
        self.region_bytes / 16
    }
}

pub struct Tree {
    folder: PathBuf,
    cache: Arc<Cache>,
    shape: Shape,
    latest: Mutex<Snapshot>,
    /// The last flush's note. Held while the manifest is replaced.
    note: Mutex<Bytes>,
    flushing: Mutex<()>,
    compacting: Mutex<()>,
}

/// The one flush that may run.
pub struct Flush<'a> {
    tree: &'a Tree,
    sealed: Vec<Layer>,
    _alone: MutexGuard<'a, ()>,
}

impl Tree {
    /// Creates the tree if its folder is missing or empty.
    pub fn open(folder: &Path, cache: Arc<Cache>, shape: Shape) -> io::Result<Self> {
        let (note, regions) = manifest::open(folder, &cache)?;
        let layers = Arc::new(Layers { sealed: Vec::new(), regions: Arc::new(regions) });
        let (flushing, compacting) = Default::default();
        let latest = Mutex::new(Snapshot { memtable: Default::default(), layers });
        Ok(Self { folder: folder.into(), cache, shape, latest, note: Mutex::new(note), flushing, compacting })
    }

    /// What the last flush stored with its keys. Empty before the first.
    pub fn note(&self) -> Bytes {
        self.note.lock().clone()
    }

    pub fn snapshot(&self) -> Snapshot {
        self.latest.lock().clone()
    }

    pub fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        let latest = self.latest.lock();
        if let Some(value) = latest.memtable.get(key) {
            return Ok(value.clone());
        }
        let layers = latest.layers.clone();
        drop(latest);
        layers.get(key)
    }

    /// `None` deletes the key.
    pub fn set(&self, key: &[u8], value: Option<Bytes>) {
        self.latest.lock().memtable.insert(key.into(), value);
    }

    /// Sets many ascending keys under `prefix`, at a fraction of the time and memory that [`Tree::set`] takes.
    /// Gives the bytes that they hold until the next flush.
    pub fn load<'a>(&self, prefix: &[u8], pairs: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> usize {
        let table = Table::in_memory(self.cache.clone(), self.shape, prefix, pairs);
        let bytes = table.bytes() as usize;
        let mut latest = self.latest.lock();
        // The table goes below the memtable, which must not hide any of it.
        let span = (Bound::Included(table.first_key()), Bound::Included(table.last_key()));
        let keys = latest.memtable.range::<_, [u8]>(span).map(|(key, _)| key);
        let outdated: Vec<_> = keys.filter(|key| table.holds(key)).cloned().collect();
        for key in outdated {
            latest.memtable.remove(&key);
        }
        Arc::make_mut(&mut latest.layers).sealed.insert(0, Layer::Table(Arc::new(table)));
        bytes
    }

    /// Deletes a range at once, in a time that does not depend on its size. The next flush gives its space back.
    pub fn erase(&self, range: KeyRange) {
        let mut latest = self.latest.lock();
        latest.seal();
        Arc::make_mut(&mut latest.layers).sealed.insert(0, Layer::Erasure(range));
    }

    /// Waits for any other flush.
    pub fn begin_flush(&self) -> Flush<'_> {
        Flush { tree: self, sealed: Vec::new(), _alone: self.flushing.lock() }
    }

    /// Runs one merge, and tells whether any was due. Blocks.
    pub fn compact(&self) -> io::Result<bool> {
        self.merge(compaction::pieces_due)
    }

    /// The same for a merge that is worth its cost only on a full disk, since it frees little.
    pub fn reclaim(&self) -> io::Result<bool> {
        self.merge(compaction::pieces_with_waste)
    }

    fn merge(&self, pieces_due: fn(&[Tally]) -> usize) -> io::Result<bool> {
        let _alone = self.compacting.lock();
        let Some(job) = Job::most_urgent(&self.regions(), &self.shape, pieces_due) else { return Ok(false) };
        let table = self.write_table(|writer| job.write(writer))?;
        self.commit(None, 0, |regions| job.install(regions, &table, &self.shape))?;
        Ok(true)
    }

    /// The most tables that a read has to look at.
    pub fn depth(&self) -> usize {
        self.regions().iter().map(|region| region.stack.len()).max().unwrap_or(0)
    }

    fn regions(&self) -> Arc<Regions> {
        self.latest.lock().layers.regions.clone()
    }

    fn write_table(&self, fill: impl FnOnce(&mut Writer<'_>) -> io::Result<()>) -> io::Result<Arc<Table>> {
        Table::create(&self.folder, self.cache.clone(), self.shape, fill).map(Arc::new)
    }

    /// Stores edited regions, and then shows them to readers in place of the `flushed` oldest layers.
    fn commit(
        &self,
        note: Option<Bytes>,
        flushed: usize,
        edit: impl FnOnce(&mut Regions) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut stored_note = self.note.lock();
        let old = self.regions();
        let mut regions = Regions::clone(&old);
        edit(&mut regions)?;
        regions.tidy(&self.shape);
        let note = note.unwrap_or_else(|| stored_note.clone());
        manifest::replace(&self.folder, &note, &old, &regions)?;
        *stored_note = note;
        let mut latest = self.latest.lock();
        let layers = Arc::make_mut(&mut latest.layers);
        layers.sealed.truncate(layers.sealed.len() - flushed);
        layers.regions = Arc::new(regions);
        Ok(())
    }
}

impl Flush<'_> {
    /// Fixes what is flushed: all that is set by now.
    pub fn seal(&mut self) {
        let mut latest = self.tree.latest.lock();
        latest.seal();
        self.sealed.clone_from(&latest.layers.sealed);
    }

    /// Makes the sealed keys durable, erases `erased` of them and of all older ones, and stores `note`: all or nothing.
    /// After an error, the next flush has the same keys. Blocks.
    pub fn finish(&mut self, note: Bytes, erased: &[KeyRange]) -> io::Result<()> {
        let (tree, sealed) = (self.tree, std::mem::take(&mut self.sealed));
        let everything = KeyRange::default();
        let table = tree.write_table(|writer| {
            spans(&sealed, &everything).iter().try_for_each(|span| {
                let cursors = span.layers.iter().filter_map(|layer| layer.cursor(&span.range, false));
                Merge::new(cursors, false)?.try_for_each(|key, item| writer.add(key, item))
            })
        })?;
        tree.commit(Some(note), sealed.len(), |regions| {
            sealed.iter().filter_map(Layer::erased).try_for_each(|range| regions.erase(range))?;
            regions.push(&table, &tree.shape)?;
            erased.iter().try_for_each(|range| regions.erase(range))
        })
    }
}
