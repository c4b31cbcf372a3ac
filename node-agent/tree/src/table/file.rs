//! A table's file, which goes when the manifest has let go of it and its last reader has ended.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use rustix::buffer::spare_capacity;

use crate::Cache;

const EXTENSION: &str = "table";

pub(crate) struct TableFile {
    id: u64,
    pub(super) path: PathBuf,
    cache: Arc<Cache>,
    is_kept: AtomicBool,
}

impl TableFile {
    pub(super) fn new(folder: &Path, id: u64, cache: Arc<Cache>, is_kept: bool) -> Self {
        Self { id, path: folder.join(format!("{id:016x}.{EXTENSION}")), cache, is_kept: is_kept.into() }
    }

    /// The id of the table at `path`, if that is one.
    pub(crate) fn id_of(path: &Path) -> Option<u64> {
        let stem = path.file_stem().filter(|_| path.extension() == Some(EXTENSION.as_ref()))?;
        u64::from_str_radix(stem.to_str()?, 16).ok()
    }

    pub(super) fn keep(&self, is_kept: bool) {
        self.is_kept.store(is_kept, Relaxed);
    }

    pub(super) fn read(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        let file = self.cache.files.get_or_insert_with(&self.id, || File::open(&self.path).map(Arc::new))?;
        // Unlike `read_exact_at`, this does not zero the buffer first.
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length {
            let at = offset + bytes.len() as u64;
            if rustix::io::retry_on_intr(|| rustix::io::pread(&file, spare_capacity(&mut bytes), at))? == 0 {
                return Err(io::Error::new(io::ErrorKind::InvalidData, "it is too short"));
            }
        }
        bytes.truncate(length);
        Ok(bytes.into())
    }
}

impl Drop for TableFile {
    fn drop(&mut self) {
        self.cache.files.remove(&self.id);
        if !*self.is_kept.get_mut()
            && let Err(error) = fs::remove_file(&self.path)
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!(path = %self.path.display(), %error, "cannot remove an unused table");
        }
    }
}
