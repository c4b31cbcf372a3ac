//! The file that says which tables make up a tree. Replacing it is a tree's only commit.

use std::collections::hash_map::Entry;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use ballast_control::envelope;
use bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::Cache;
use crate::regions::{Piece, Region, Regions};
use crate::table::{FORMAT_VERSION, Table, TableFile, Tally, unreadable};

const NAME: &str = "manifest";

#[derive(Serialize, Deserialize)]
struct Manifest {
    note: Bytes,
    regions: Vec<StoredRegion>,
}

#[derive(Serialize, Deserialize)]
struct StoredRegion {
    start: Vec<u8>,
    stack: Vec<(u64, Tally)>,
}

/// Gives the note and the regions, and removes the tables that a crash left behind.
pub(crate) fn open(folder: &Path, cache: &Arc<Cache>) -> io::Result<(Bytes, Regions)> {
    fs::create_dir_all(folder)?;
    let files = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    if files.is_empty() {
        let regions = Regions::new(vec![Region::default()]);
        return replace(folder, &Bytes::new(), &regions, &regions).map(|()| (Bytes::new(), regions));
    }
    let path = folder.join(NAME);
    let manifest: io::Result<Manifest> = fs::read(&path).and_then(|sealed| {
        envelope::open(FORMAT_VERSION, &sealed).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    });
    let Manifest { note, regions } = manifest.map_err(|error| unreadable(&path, error))?;
    let mut tables = FxHashMap::default();
    let mut piece = |(id, tally)| {
        let table = match tables.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => slot.insert(Arc::new(Table::open(folder, id, cache.clone())?)),
        };
        Ok(Piece { table: table.clone(), tally })
    };
    let regions = regions.into_iter().map(|StoredRegion { start, stack }| {
        Ok(Region { start, stack: stack.into_iter().map(&mut piece).collect::<io::Result<_>>()? })
    });
    let regions = Regions::new(regions.collect::<io::Result<_>>()?);
    // The process may have died between the manifest's rename and its sync. An older one needs other tables, and more log.
    fs::File::open(folder)?.sync_all()?;
    let mut unused = files.iter().filter(|file| TableFile::id_of(file).is_some_and(|id| !tables.contains_key(&id)));
    unused.try_for_each(fs::remove_file)?;
    Ok((note, regions))
}

/// Stores `new`, and lets go of the files that only `old` uses. After an error, the files stay that may be needed.
pub(crate) fn replace(folder: &Path, note: &Bytes, old: &Regions, new: &Regions) -> io::Result<()> {
    new.pieces().for_each(|piece| piece.table.keep(true));
    let stored = |Region { start, stack }: &Region| StoredRegion {
        start: start.clone(),
        stack: stack.iter().map(|piece| (piece.table.id, piece.tally)).collect(),
    };
    let manifest = Manifest { note: note.clone(), regions: new.iter().map(stored).collect() };
    let (path, sealed) = (folder.join(NAME), envelope::seal(FORMAT_VERSION, &manifest));
    let outcome = envelope::replace_file(&path, &sealed);
    match outcome {
        Ok(()) => let_go(old, new),
        // It failed before the rename. If its tables stayed, retries would take whatever a full disk frees.
        Err(_) if fs::read(&path).is_ok_and(|stored| stored != sealed) => let_go(new, old),
        Err(_) => {}
    }
    outcome
}

fn let_go(unused: &Regions, stored: &Regions) {
    let used: FxHashSet<_> = stored.pieces().map(|piece| piece.table.id).collect();
    unused.pieces().filter(|piece| !used.contains(&piece.table.id)).for_each(|piece| piece.table.keep(false));
}
