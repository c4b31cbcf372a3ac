//! Temporary files for what does not fit in memory. They have no names, so a crash leaves none behind.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ballast_query::pipeline::SpillFile;
use ballast_replication::Usage;

pub(crate) struct SpillFolder {
    path: PathBuf,
    /// Of all open files.
    bytes: AtomicU64,
}

pub(super) struct TemporaryFile {
    folder: Arc<SpillFolder>,
    file: File,
    length: u64,
}

impl SpillFolder {
    pub(crate) fn new(path: &Path) -> Arc<Self> {
        Arc::new(Self { path: path.into(), bytes: AtomicU64::new(0) })
    }

    pub(super) fn file(self: &Arc<Self>) -> io::Result<TemporaryFile> {
        Ok(TemporaryFile { folder: self.clone(), file: tempfile::tempfile_in(&self.path)?, length: 0 })
    }
}

/// The files share their disk with the logs, so they take at most half of what would be free beside the reserve.
fn check_room(spilled: u64, more: u64, free: u64) -> io::Result<()> {
    if spilled + more <= free.saturating_sub(more) {
        return Ok(());
    }
    let message =
        format!("temporary files take {spilled} bytes, and may use only half of this agent's free disk space");
    Err(io::Error::new(io::ErrorKind::StorageFull, message))
}

impl SpillFile for TemporaryFile {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let (disk, more) = (Usage::of(&self.file)?, bytes.len() as u64);
        check_room(self.folder.bytes.load(Relaxed), more, disk.free.saturating_sub(disk.reserve()))?;
        self.file.write_all_at(bytes, self.length)?;
        self.length += more;
        self.folder.bytes.fetch_add(more, Relaxed);
        Ok(())
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(into, offset)
    }
}

impl Drop for TemporaryFile {
    fn drop(&mut self) {
        self.folder.bytes.fetch_sub(self.length, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_leave_as_much_free_as_they_take() {
        assert!(check_room(40, 10, 60).is_ok());
        assert_eq!(check_room(40, 11, 60).unwrap_err().kind(), io::ErrorKind::StorageFull);
    }

    #[test]
    fn a_file_has_no_name_and_gives_its_space_back() {
        let path = tempfile::tempdir().unwrap();
        let folder = SpillFolder::new(path.path());
        let (mut file, mut read) = (folder.file().unwrap(), [0; 3]);
        [b"ab", b"cd"].into_iter().for_each(|bytes| file.append(bytes).unwrap());
        file.read_at(1, &mut read).unwrap();
        assert_eq!((&read, folder.bytes.load(Relaxed), path.path().read_dir().unwrap().count()), (b"bcd", 4, 0));
        drop(file);
        assert_eq!(folder.bytes.load(Relaxed), 0);
    }
}
