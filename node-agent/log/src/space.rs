//! How much room the node's file system has, and the spare file that is given up when it has none.

use std::fs::File;
use std::io::{Error, ErrorKind, Result};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tracing::{debug, info, warn};

use crate::files;
use crate::sizes::{Level, Usage};

/// The spare file goes in pieces, since whatever filled the disk may take the rest of each.
const PIECE_BYTES: u64 = 512 << 10;
/// How often the disk is measured while one unit is appended.
const MEASUREMENTS_PER_UNIT: u64 = 16;
const RETRY_DELAY: Duration = Duration::from_millis(200);

/// What a node tells the leaders that send it entries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Room {
    pub level: Level,
    /// The largest backlog that it can take. It is 0 and means nothing while the level is ample.
    pub headroom: u64,
    /// It has no room even for data that frees room elsewhere.
    pub is_tight: bool,
}

pub struct Space {
    folder: File,
    /// What may be appended before the next measurement.
    credit: AtomicI64,
    is_ample: AtomicBool,
    room: watch::Sender<Room>,
    /// What was appended below the floor since the disk was last above it. Held through a measurement.
    overdrawn: Mutex<u64>,
    /// Held while the spare file changes.
    spare: Mutex<()>,
    spare_path: PathBuf,
}

pub fn is_out_of_room(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

fn spent() -> Error {
    Error::new(ErrorKind::StorageFull, "the disk's reserve is spent")
}

impl Space {
    pub(crate) fn open(dir: &Path) -> Result<Self> {
        // With no room, even the folder may have to wait.
        let nearest = dir.ancestors().map(|folder| folder.join(".")).find(|folder| folder.exists());
        let space = Self {
            folder: File::open(nearest.as_deref().unwrap_or(dir)).map_err(|error| files::at(dir, error))?,
            credit: AtomicI64::new(0),
            is_ample: AtomicBool::new(true),
            room: watch::Sender::default(),
            overdrawn: Mutex::default(),
            spare: Mutex::default(),
            spare_path: dir.join("spare"),
        };
        space.measure().map(|_| space)
    }

    pub fn level(&self) -> Level {
        if self.is_ample.load(Relaxed) { Level::Ample } else { self.room.borrow().level }
    }

    pub fn room(&self) -> Room {
        if self.is_ample.load(Relaxed) { Room::default() } else { *self.room.borrow() }
    }

    pub fn changes(&self) -> watch::Receiver<Room> {
        self.room.subscribe()
    }

    pub fn measure(&self) -> Result<Usage> {
        self.measure_for(0)
    }

    /// Counts bytes that are about to be written, or refuses them. The disk is measured after every few.
    pub(crate) fn take(&self, bytes: usize) -> Result<()> {
        if self.credit.fetch_sub(bytes as i64, Relaxed) >= bytes as i64 {
            return Ok(());
        }
        self.measure_for(bytes as u64).map(drop)
    }

    /// The same for what can wait, and so must leave the overdraft alone.
    pub(crate) fn take_above_floor(&self, bytes: usize) -> Result<()> {
        if self.level() == Level::Spent { Err(spent()) } else { self.take(bytes) }
    }

    fn measure_for(&self, bytes: u64) -> Result<Usage> {
        let mut overdrawn = self.overdrawn.lock();
        let usage = Usage::of(&self.folder)?;
        let is_above_floor = usage.free >= usage.floor() + bytes;
        let fits = is_above_floor || bytes <= usage.overdraft().saturating_sub(*overdrawn);
        let after = Usage { free: usage.free.saturating_sub(if fits { bytes } else { 0 }), ..usage };
        let level = after.level(self.level());
        if level < Level::Spent {
            *overdrawn = 0;
        } else if fits && !is_above_floor {
            *overdrawn += bytes;
        }
        let (usable, step) = (after.free.saturating_sub(usage.floor()), (usage.unit() / MEASUREMENTS_PER_UNIT).max(1));
        self.credit.store(usable.min(step) as i64, Relaxed);
        // A shard stores its entries a second time before it can trim them.
        let headroom = (usable / 3 * 2 / step * step).max(usage.overdraft().saturating_sub(*overdrawn));
        let headroom = if level == Level::Ample { 0 } else { headroom };
        self.publish(Room { level, headroom, is_tight: after.is_tight() }, after);
        if fits { Ok(usage) } else { Err(spent()) }
    }

    fn publish(&self, room: Room, usage: Usage) {
        let (before, free_bytes) = (self.level(), usage.free);
        self.room.send_if_modified(|old| std::mem::replace(old, room) != room);
        self.is_ample.store(room.level == Level::Ample, Relaxed);
        match room.level {
            level if level == before => {}
            Level::Ample => info!(free_bytes, "the disk has room again"),
            Level::Full => warn!(free_bytes, "the disk is full: new data is refused, and deletes go on"),
            Level::Spent => warn!(free_bytes, "the disk's reserve is spent: no log takes new entries"),
        }
    }

    /// Makes the spare file whole, if that leaves half of the reserve. Blocks.
    pub fn restock(&self) {
        let restock = || {
            let (_alone, usage) = (self.spare.lock(), Usage::of(&self.folder)?);
            let missing = usage.spare().saturating_sub(self.spare_path.metadata().map_or(0, |found| found.len()));
            if missing > 0 && usage.free >= missing + usage.reserve() / 2 {
                fallocate(files::open_or_create(&self.spare_path)?, FallocateFlags::empty(), 0, usage.spare())?;
            }
            Result::Ok(())
        };
        restock().unwrap_or_else(|error| debug!(%error, "cannot set spare room aside"));
    }

    /// Tells whether any was left.
    fn give_up_piece(&self) -> bool {
        let _alone = self.spare.lock();
        let shorten = |file: File| {
            let length = file.metadata()?.len();
            file.set_len(length.saturating_sub(PIECE_BYTES)).map(|()| length > 0)
        };
        File::options().write(true).open(&self.spare_path).and_then(shorten).unwrap_or(false)
    }

    /// Repeats `write` with more of the spare file while it finds no room.
    pub fn with_spare<T>(&self, mut write: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            match write() {
                Err(error) if is_out_of_room(&error) && self.give_up_piece() => {}
                outcome => return outcome,
            }
        }
    }

    /// Like [`Self::with_spare`], and then waits for room for as long as `is_wanted`. Blocks.
    pub fn insist<T>(&self, is_wanted: impl Fn() -> bool, mut write: impl FnMut() -> Result<T>) -> Result<T> {
        let mut has_warned = false;
        loop {
            match self.with_spare(&mut write) {
                Err(error) if is_out_of_room(&error) && is_wanted() => {
                    if !std::mem::replace(&mut has_warned, true) {
                        warn!(%error, "waiting for room on the disk");
                    }
                }
                outcome => return outcome,
            }
            thread::sleep(RETRY_DELAY);
            while self.measure()?.free == 0 && is_wanted() {
                thread::sleep(RETRY_DELAY);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    fn with_pieces(count: u64) -> (tempfile::TempDir, Space) {
        let dir = tempfile::tempdir().unwrap();
        let space = Space::open(dir.path()).unwrap();
        File::create(&space.spare_path).unwrap().set_len(count * PIECE_BYTES).unwrap();
        (dir, space)
    }

    fn failing(kind: ErrorKind, times: usize) -> impl FnMut() -> Result<()> {
        let mut failures = std::iter::repeat_n(kind, times);
        move || failures.next().map_or(Ok(()), |kind| Err(kind.into()))
    }

    #[test]
    fn a_write_takes_only_the_spare_pieces_that_it_needs() {
        let (_dir, space) = with_pieces(4);
        let left = || space.spare_path.metadata().unwrap().len() / PIECE_BYTES;
        assert!(space.with_spare(failing(ErrorKind::PermissionDenied, 1)).is_err());
        space.with_spare(failing(ErrorKind::StorageFull, 2)).unwrap();
        assert_eq!(left(), 2);
        assert!(space.with_spare(failing(ErrorKind::QuotaExceeded, 3)).is_err());
        assert_eq!(left(), 0);
    }

    #[test]
    fn with_no_spare_a_write_waits_until_it_fits_or_is_no_longer_wanted() {
        let (_dir, space) = with_pieces(0);
        space.insist(|| true, failing(ErrorKind::StorageFull, 1)).unwrap();
        let is_wanted = Cell::new(true);
        assert!(space.insist(|| is_wanted.replace(false), failing(ErrorKind::StorageFull, 9)).is_err());
    }

    #[test]
    fn an_append_that_is_larger_than_the_disk_is_refused_before_it_is_written() {
        let (_dir, space) = with_pieces(0);
        assert!(is_out_of_room(&space.take(space.measure().unwrap().total as usize).unwrap_err()));
        space.take(1).unwrap();
    }
}
