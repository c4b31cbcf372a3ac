//! A replica's folder, and the snapshots that replace its store.
//!
//! Each store has a folder of its own, and the file `current` names the one in use. Replacing that file is the swap.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ballast_control::{envelope, ids};
use ballast_replication::{SnapshotSink, SnapshotSource};
use bytes::Bytes;

use crate::budget::Budget;
use crate::store::{Pairs, Position, Store};
use ballast_control::key::KeyRange;

const FORMAT_VERSION: u16 = 1;
const PART_BYTES: usize = 1 << 20;
/// A store that is being received flushes and compacts itself, since upkeep does not know it yet.
const RECEIVE_FLUSH_BYTES: usize = 16 << 20;

type Part = (Position, Vec<(Bytes, Bytes)>);

#[derive(Clone)]
pub(crate) struct Home {
    pub(crate) path: PathBuf,
    pub(crate) budget: Arc<Budget>,
}

impl Home {
    /// Opens the current store, or makes the first, and removes what an interrupted swap left.
    pub(crate) fn open(&self) -> io::Result<Store> {
        let name: u64 = match fs::read(self.current_file()) {
            Ok(sealed) => envelope::open(FORMAT_VERSION, &sealed)
                .map_err(|error| io::Error::other(format!("cannot read {}: {error}", self.current_file().display())))?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let first = self.receive()?;
                sync_folder(&self.path.with_file_name("."))?;
                return self.install(first);
            }
            Err(error) => return Err(error),
        };
        let current = self.folder(name);
        if !current.try_exists()? {
            return Err(io::Error::other(format!("the store {} is missing", current.display())));
        }
        let store = Store::open(&current, self.budget.clone())?;
        store.keep(true);
        for entry in fs::read_dir(&self.path)? {
            let path = entry?.path();
            if path.is_dir() && path != current {
                fs::remove_dir_all(path)?;
            }
        }
        Ok(store)
    }

    /// An erased replica has no `current`, but a stop may have left its files.
    pub(crate) fn remove_if_erased(&self) -> io::Result<()> {
        if self.path.is_dir() && !self.current_file().try_exists()? {
            fs::remove_dir_all(&self.path)?;
        }
        Ok(())
    }

    pub(crate) fn receive(&self) -> io::Result<Incoming> {
        let name = ids::random();
        let store = Store::open(&self.folder(name), self.budget.clone())?;
        // Synced now, so that the swap, which holds the group's lock, is one rename.
        let pointer = self.folder(name).join("pointer");
        envelope::replace_file(&pointer, &envelope::seal(FORMAT_VERSION, &name))?;
        sync_folder(&self.path)?;
        Ok(Incoming { pointer, store })
    }

    pub(crate) fn install(&self, incoming: Incoming) -> io::Result<Store> {
        // Kept even on an error, after which `current` may name either store.
        incoming.store.keep(true);
        fs::rename(&incoming.pointer, self.current_file())?;
        sync_folder(&self.path)?;
        Ok(incoming.store)
    }

    pub(crate) fn current_file(&self) -> PathBuf {
        self.path.join("current")
    }

    fn folder(&self, name: u64) -> PathBuf {
        self.path.join(format!("{name:016x}"))
    }
}

fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

pub(crate) struct Outgoing {
    /// `None` after the last part. There is always one, which carries the position.
    pairs: Option<Pairs<'static>>,
    position: Position,
    /// Why the scan is incomplete.
    flaw: Option<io::Error>,
    _open: Arc<Store>,
}

impl Outgoing {
    /// The store must not move to another position during this call.
    pub(crate) fn new(store: Arc<Store>) -> Self {
        let flaw = store.settle().err();
        let pairs = store.detached_scan(&KeyRange::default());
        Self { pairs: Some(pairs), position: store.position(), flaw, _open: store }
    }
}

impl SnapshotSource for Outgoing {
    fn next_part(&mut self) -> io::Result<Option<Bytes>> {
        self.flaw.take().map_or(Ok(()), Err)?;
        let Some(pairs) = &mut self.pairs else { return Ok(None) };
        let (mut part, mut bytes): (Part, _) = ((self.position, Vec::new()), 0);
        while bytes < PART_BYTES {
            let Some((key, value)) = pairs.next().transpose()? else {
                self.pairs = None;
                break;
            };
            bytes += key.len() + value.len();
            part.1.push((key, value));
        }
        Ok(Some(envelope::seal(FORMAT_VERSION, &part).into()))
    }
}

pub(crate) struct Incoming {
    /// The file that is to become `current`.
    pointer: PathBuf,
    pub(crate) store: Store,
}

/// Makes its store with the first part, which is written without the group's lock.
pub(crate) struct Sink {
    pub(crate) home: Home,
    pub(crate) incoming: Option<Incoming>,
}

impl SnapshotSink for Sink {
    fn write(&mut self, part: Bytes) -> io::Result<()> {
        let incoming = self.incoming.take().map_or_else(|| self.home.receive(), Ok)?;
        self.incoming.insert(incoming).write(part)
    }

    fn finish(&mut self) -> io::Result<()> {
        self.incoming.as_ref().ok_or_else(|| io::Error::other("a shard's snapshot has no part"))?.store.flush()
    }
}

impl Incoming {
    fn write(&mut self, part: Bytes) -> io::Result<()> {
        let (position, pairs): Part = envelope::open(FORMAT_VERSION, &part)
            .map_err(|error| io::Error::other(format!("cannot read part of a shard's snapshot: {error}")))?;
        self.store.write(Some(position), |batch| pairs.iter().for_each(|(key, value)| batch.set(key, Some(value))));
        if self.store.unflushed_bytes() >= RECEIVE_FLUSH_BYTES || self.store.budget().wants_flush() {
            self.store.flush()?;
            // Short of memory, each part is a table. A large shard would end with a file for every megabyte.
            while self.store.compact()? {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use ballast_control::Offset;

    use super::*;
    use crate::store::Source;

    fn copy(from: &Arc<Store>, to: &Home) -> Incoming {
        let (mut outgoing, mut incoming) = (Outgoing::new(from.clone()), Sink { home: to.clone(), incoming: None });
        from.write(None, |batch| batch.set(b"later", Some(b"")));
        while let Some(part) = outgoing.next_part().unwrap() {
            incoming.write(part).unwrap();
        }
        from.write(None, |batch| batch.set(b"later", None));
        incoming.finish().unwrap();
        incoming.incoming.unwrap()
    }

    #[test]
    fn a_snapshot_that_arrives_short_of_memory_leaves_few_tables() {
        let dir = tempfile::tempdir().unwrap();
        let home = Home { path: dir.path().into(), budget: Budget::new(4096) };
        let mut incoming = home.receive().unwrap();
        for key in 0..30 {
            let part: Part = (Position::default(), vec![(vec![key].into(), vec![0; 1000].into())]);
            incoming.write(envelope::seal(FORMAT_VERSION, &part).into()).unwrap();
        }
        assert!(fs::read_dir(incoming.pointer.parent().unwrap()).unwrap().count() <= 7);
        assert_eq!(incoming.store.scan(&KeyRange::default()).count(), 30);
    }

    #[test]
    fn a_snapshot_replaces_the_store_wholly_or_not_at_all() {
        let dir = tempfile::tempdir().unwrap();
        let home = |name| Home { path: dir.path().join(name), budget: Budget::new(64 << 20) };
        let (leader, follower) = (Arc::new(home("leader").open().unwrap()), home("follower"));
        let position = Position { applied: Offset(9), cluster_time: 4 };
        leader.write(Some(position), |batch| (0..5).for_each(|key| batch.set(&[9, key], Some(&vec![key; 600_000]))));
        let old = follower.open().unwrap();
        old.write(None, |batch| batch.set(b"old", Some(b"")));
        old.flush().unwrap();
        drop(old);

        // A crash before the swap leaves the received folder behind.
        copy(&leader, &follower).store.keep(true);
        assert!(follower.open().unwrap().get(b"old").unwrap().is_some());
        assert_eq!(fs::read_dir(&follower.path).unwrap().count(), 2);

        drop(follower.install(copy(&leader, &follower)).unwrap());
        let new = follower.open().unwrap();
        let contents = |store: &Store| store.scan(&KeyRange::default()).flatten().collect::<Vec<_>>();
        assert_eq!(new.position(), position);
        assert!(contents(&new) == contents(&leader));
        assert_eq!(fs::read_dir(&follower.path).unwrap().count(), 2);
    }
}
