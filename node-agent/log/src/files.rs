//! The folder's layout, and a bounded cache of open segment files.

use std::fs::{self, File, OpenOptions};
use std::io::{Error, ErrorKind, Result};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ballast_control::ReplicaId;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::metrics::timed_sync;
use crate::segment::PREAMBLE;

/// From this many files on, one sync of the file system is quicker than a sync of each.
const MANY_FILES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SegmentKey {
    pub(crate) replica: ReplicaId,
    pub(crate) segment: u64,
    /// 0 for a file that appends made.
    pub(crate) revision: u64,
}

impl SegmentKey {
    pub(crate) fn appended(replica: ReplicaId, segment: u64) -> Self {
        Self { replica, segment, revision: 0 }
    }

    fn file_name(self) -> String {
        match self.revision {
            0 => format!("{}-{:016x}.log", self.replica, self.segment),
            revision => format!("{}-{:016x}-{revision:016x}.log", self.replica, self.segment),
        }
    }

    fn parse(file_name: &str) -> Option<Self> {
        let mut numbers = file_name.strip_suffix(".log")?.split('-').map(|digits| u64::from_str_radix(digits, 16).ok());
        let (replica, segment) = (ReplicaId(numbers.next()??), numbers.next()??);
        Some(Self { replica, segment, revision: numbers.next().unwrap_or(Some(0))? })
            .filter(|key| key.file_name() == file_name)
    }
}

/// Names the file in an error.
pub(crate) fn at(path: &Path, error: Error) -> Error {
    Error::new(error.kind(), format!("{}: {error}", path.display()))
}

pub(crate) fn open_or_create(path: &Path) -> Result<File> {
    OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path).map_err(|error| at(path, error))
}

fn remove_if_present(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(at(path, error)),
        _ => Ok(()),
    }
}

#[derive(Default)]
struct Cache {
    open: FxHashMap<SegmentKey, (Arc<File>, u64)>,
    clock: u64,
}

pub(crate) struct Files {
    pub(crate) root: PathBuf,
    segments: PathBuf,
    folder: File,
    cache: Mutex<Cache>,
    capacity: usize,
    /// Counts of the changes to the folder's entries: all, and those that a sync has covered.
    entries_changed: AtomicU64,
    entries_synced: AtomicU64,
    #[cfg(test)]
    platter: crate::tests::Platter,
}

impl Files {
    pub(crate) fn open(root: &Path, capacity: usize) -> Result<Self> {
        let segments = root.join("segments");
        let folder = fs::create_dir_all(&segments).and_then(|()| File::open(&segments));
        Ok(Self {
            root: root.to_owned(),
            folder: folder.map_err(|error| at(&segments, error))?,
            segments,
            cache: Mutex::default(),
            capacity,
            // An earlier process may have left entries unsynced.
            entries_changed: AtomicU64::new(1),
            entries_synced: AtomicU64::new(0),
            #[cfg(test)]
            platter: crate::tests::Platter::new(root),
        })
    }

    pub(crate) fn path(&self, key: SegmentKey) -> PathBuf {
        self.segments.join(key.file_name())
    }

    /// Every segment file, with its length.
    pub(crate) fn list(&self) -> Result<FxHashMap<SegmentKey, u64>> {
        let mut lengths = FxHashMap::default();
        for entry in fs::read_dir(&self.segments)? {
            let entry = entry?;
            if let Some(key) = entry.file_name().to_str().and_then(SegmentKey::parse) {
                lengths.insert(key, entry.metadata()?.len());
            }
        }
        Ok(lengths)
    }

    pub(crate) fn get(&self, key: SegmentKey) -> Result<Arc<File>> {
        {
            let cache = &mut *self.cache.lock();
            if let Some((file, used)) = cache.open.get_mut(&key) {
                cache.clock += 1;
                *used = cache.clock;
                return Ok(file.clone());
            }
        }
        let path = self.path(key);
        let file = OpenOptions::new().read(true).write(true).open(&path).map_err(|error| at(&path, error))?;
        Ok(self.keep(key, file))
    }

    /// For use without the log's lock. In the cache, the file could stay open after it is deleted.
    pub(crate) fn open_uncached(&self, key: SegmentKey) -> Result<File> {
        let path = self.path(key);
        File::open(&path).map_err(|error| at(&path, error))
    }

    pub(crate) fn create(&self, key: SegmentKey) -> Result<Arc<File>> {
        let path = self.path(key);
        let file = open_or_create(&path)?;
        self.entries_changed.fetch_add(1, Ordering::SeqCst);
        file.write_all_at(PREAMBLE, 0).map_err(|error| at(&path, error))?;
        Ok(self.keep(key, file))
    }

    fn keep(&self, key: SegmentKey, file: File) -> Arc<File> {
        let file = Arc::new(file);
        let mut cache = self.cache.lock();
        let mut evicted = Vec::new();
        if cache.open.len() >= self.capacity.max(1) {
            // An eighth at a time, so that the search for the oldest is paid rarely.
            let mut uses: Vec<u64> = cache.open.values().map(|(_, used)| *used).collect();
            let eighth = uses.len() / 8;
            let newest_evicted = *uses.select_nth_unstable(eighth).1;
            evicted.extend(cache.open.extract_if(|_, (_, used)| *used <= newest_evicted));
        }
        cache.clock += 1;
        let now = cache.clock;
        cache.open.insert(key, (file.clone(), now));
        // Closes the evicted files outside the lock.
        drop(cache);
        file
    }

    pub(crate) fn remove(&self, key: SegmentKey) -> Result<()> {
        remove_if_present(&self.release(key))
    }

    pub(crate) fn move_aside(&self, key: SegmentKey) -> Result<()> {
        let path = self.release(key);
        fs::rename(&path, self.aside(key)?).map_err(|error| at(&path, error))
    }

    pub(crate) fn copy_aside(&self, key: SegmentKey) -> Result<()> {
        let path = self.path(key);
        fs::copy(&path, self.aside(key)?).map(drop).map_err(|error| at(&path, error))
    }

    /// Like `copy_aside` but quick, for a segment that is about to be deleted.
    pub(crate) fn link_aside(&self, key: SegmentKey) -> Result<()> {
        fs::hard_link(self.path(key), self.aside(key)?).or_else(|_| self.copy_aside(key))
    }

    fn aside(&self, key: SegmentKey) -> Result<PathBuf> {
        let folder = self.root.join("damaged");
        fs::create_dir_all(&folder).map_err(|error| at(&folder, error))?;
        let path = folder.join(key.file_name());
        // It may be a link to the segment itself, which a copy would empty.
        remove_if_present(&path).map(|()| path)
    }

    fn release(&self, key: SegmentKey) -> PathBuf {
        let _closed_outside_the_lock = self.cache.lock().open.remove(&key);
        self.path(key)
    }

    pub(crate) fn sync(&self, file: &File, path: &Path) -> Result<()> {
        #[cfg(test)]
        self.platter.record(path)?;
        timed_sync(|| file.sync_data()).map_err(|error| at(path, error))
    }

    /// Makes the bytes and the names of these segments durable.
    pub(crate) fn sync_segments(&self, keys: &[SegmentKey]) -> Result<()> {
        if keys.len() >= MANY_FILES {
            #[cfg(test)]
            keys.iter().try_for_each(|&key| self.platter.record(&self.path(key)))?;
            rustix::fs::syncfs(&self.folder).map_err(|error| at(&self.segments, error.into()))?;
        } else {
            keys.iter().try_for_each(|&key| self.sync(&*self.get(key)?, &self.path(key)))?;
        }
        if keys.is_empty() { Ok(()) } else { self.sync_entries() }
    }

    pub(crate) fn sync_entries(&self) -> Result<()> {
        let changed = self.entries_changed.load(Ordering::SeqCst);
        if self.entries_synced.load(Ordering::SeqCst) < changed {
            #[cfg(test)]
            self.platter.record_names(&self.segments);
            self.folder.sync_all().map_err(|error| at(&self.segments, error))?;
            self.entries_synced.fetch_max(changed, Ordering::SeqCst);
        }
        Ok(())
    }
}
