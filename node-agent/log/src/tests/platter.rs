//! Remembers what was synced, to make the folder that a crash would leave.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use fastrand::Rng;
use parking_lot::Mutex;

use super::files_in;
use crate::journal::SECTOR_BYTES;

static WATCHED: Mutex<BTreeMap<PathBuf, Arc<Mutex<Synced>>>> = Mutex::new(BTreeMap::new());

/// By path within the folder.
#[derive(Clone, Default)]
struct Synced {
    contents: BTreeMap<PathBuf, Vec<u8>>,
    segment_names: BTreeSet<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Crash {
    /// The page cache survives.
    Kill,
    /// Each unsynced sector is kept, lost or garbled, and each unsynced name kept or lost.
    PowerCut,
}

/// Does nothing unless the folder is watched.
pub(crate) struct Platter {
    root: PathBuf,
    synced: Option<Arc<Mutex<Synced>>>,
}

impl Platter {
    pub(crate) fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), synced: WATCHED.lock().get(root).cloned() }
    }

    pub(super) fn watch(root: &Path) {
        WATCHED.lock().insert(root.to_owned(), Arc::default());
    }

    pub(crate) fn record(&self, path: &Path) -> io::Result<()> {
        if let Some(synced) = &self.synced {
            let mut synced = synced.lock();
            synced.contents.insert(self.relative(path), fs::read(path)?);
        }
        Ok(())
    }

    pub(crate) fn record_names(&self, segments: &Path) {
        if let Some(synced) = &self.synced {
            let Synced { contents, segment_names } = &mut *synced.lock();
            *segment_names = files_in(segments).iter().map(|path| self.relative(path)).collect();
            contents.retain(|path, _| !path.starts_with("segments") || segment_names.contains(path));
        }
    }

    fn relative(&self, path: &Path) -> PathBuf {
        path.strip_prefix(&self.root).unwrap().to_owned()
    }

    /// Fills `image` with what `crash` could leave of a folder in use, and watches that instead.
    pub(super) fn crash(&self, crash: Crash, image: &Path, rng: &mut Rng) {
        let watched = WATCHED.lock().remove(&self.root).unwrap();
        // Holds each disk thread at its next sync.
        let synced = watched.lock();
        let mut survived = synced.clone();
        fs::create_dir_all(image.join("segments")).unwrap();
        let mut paths = synced.segment_names.clone();
        paths.extend(files_in(&self.root.join("segments")).iter().map(|path| self.relative(path)));
        paths.extend(["journal-0", "journal-1"].map(PathBuf::from));
        for path in paths {
            let live = fs::read(self.root.join(&path)).ok();
            let old = synced.contents.get(&path).map_or(&[][..], Vec::as_slice);
            let named = !path.starts_with("segments") || synced.segment_names.contains(&path);
            let bytes = match (crash, live) {
                (Crash::Kill, live) => live,
                (Crash::PowerCut, Some(live)) => (named || rng.bool()).then(|| mix(old, live, rng)),
                (Crash::PowerCut, None) => rng.bool().then(|| old.to_vec()),
            };
            if crash == Crash::PowerCut {
                survived.contents.remove(&path);
                survived.segment_names.remove(&path);
            }
            let Some(bytes) = bytes else { continue };
            fs::write(image.join(&path), &bytes).unwrap();
            if crash == Crash::PowerCut {
                survived.segment_names.extend(path.starts_with("segments").then(|| path.clone()));
                survived.contents.insert(path, bytes);
            }
        }
        // Last, since a table is replaced atomically, and must be as new as any overwritten journal file.
        for table in ["table-0", "table-1"] {
            fs::copy(self.root.join(table), image.join(table)).unwrap();
        }
        WATCHED.lock().insert(image.to_owned(), Arc::new(Mutex::new(survived)));
    }
}

fn mix(old: &[u8], mut live: Vec<u8>, rng: &mut Rng) -> Vec<u8> {
    match rng.u8(..4) {
        0 => return old.to_vec(),
        1 if live.len() > old.len() => live.truncate(rng.usize(old.len()..live.len())),
        _ => {}
    }
    for (index, sector) in live.chunks_mut(SECTOR_BYTES).enumerate() {
        let old = old.get(index * SECTOR_BYTES..).unwrap_or_default();
        let fate = rng.u8(..6);
        if fate < 2 && !old.starts_with(sector) {
            for (at, byte) in sector.iter_mut().enumerate().filter(|(at, byte)| old.get(*at) != Some(byte)) {
                *byte = if fate == 0 { old.get(at).copied().unwrap_or(0) } else { rng.u8(..) };
            }
        }
    }
    live
}
