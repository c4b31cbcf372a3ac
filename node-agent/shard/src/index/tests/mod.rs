//! One collection on a leader's store and overlay, with the log played by a list.

mod builds;
mod plans;
mod random;

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use ballast_control::catalog::{Chunk, Collection, KeyField, Namespace};
use ballast_control::{Offset, OwnerId, key};
use ballast_query::{find, shard_key};
use bson::{RawDocument, RawDocumentBuf};
use bytes::Bytes;

use super::follow::followed;
use super::{IndexChanges, changes};
use crate::budget::Budget;
use crate::holding::Ownership;
use crate::layout;
use crate::overlay::{Head, Overlay};
use crate::protocol::{Failure, Selection};
use crate::store::{Position, Source, Store};
use crate::walk::{Effort, Halt, Walk};
use ballast_control::key::RangeSet;

const COLLECTION: OwnerId = OwnerId(7);
const SHARD: OwnerId = OwnerId(1);

type Sets = Vec<(Vec<u8>, Option<Bytes>)>;

struct Leader {
    store: Arc<Store>,
    overlay: Overlay,
    uncommitted: Vec<(Sets, IndexChanges)>,
    /// The committed entries, for a replica to apply again.
    committed: Vec<(Sets, IndexChanges)>,
    end: Offset,
    collection: Collection,
    ownership: Ownership,
    documents: BTreeMap<i32, RawDocumentBuf>,
    dir: tempfile::TempDir,
}

fn key_fields(key: &[(&str, bool)]) -> Vec<KeyField> {
    key.iter().map(|&(path, hashed)| KeyField { path: path.into(), hashed }).collect()
}

fn one_chunk() -> Vec<Chunk> {
    vec![Chunk::new(Default::default(), SHARD)]
}

fn id_of(document: &RawDocument) -> i32 {
    document.get_i32("_id").unwrap()
}

fn select(filter: &RawDocument) -> Selection {
    Selection {
        filter: Bytes::copy_from_slice(filter.as_bytes()),
        ranges: RangeSet::everything(),
        ..Selection::default()
    }
}

fn open(dir: &tempfile::TempDir) -> Arc<Store> {
    let store = Store::open(dir.path(), Budget::new(64 << 20)).unwrap();
    store.keep(true);
    Arc::new(store)
}

impl Leader {
    fn new(key: &[(&str, bool)]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let namespace = Namespace { database: "d".into(), collection: "c".into() };
        let (store, collection) = (open(&dir), Collection::new(COLLECTION, namespace, key_fields(key), one_chunk()));
        let ownership = followed(None, &collection, SHARD, RangeSet::everything, &*store).unwrap();
        let (overlay, uncommitted, committed, end, documents) = Default::default();
        Self { store, overlay, uncommitted, committed, end, collection, ownership, documents, dir }
    }

    fn head(&self) -> Head<'_> {
        Head { overlay: &self.overlay, store: &self.store }
    }

    fn revise(&mut self, change: impl FnOnce(&mut Collection)) {
        self.collection.version += 1;
        change(&mut self.collection);
        self.ownership =
            followed(Some(&self.ownership), &self.collection, SHARD, RangeSet::everything, &self.head()).unwrap();
    }

    /// `spec` needs no name: the index is named after its id.
    fn add_index(&mut self, mut spec: RawDocumentBuf) -> u32 {
        let id = self.collection.next_index;
        spec.append(bson::raw::cstr!("name"), id.to_string());
        self.revise(|collection| collection.add_index(id.to_string(), spec.into_bytes(), &Default::default()));
        id
    }

    fn log(&mut self, mut sets: Sets, changes: IndexChanges) {
        changes.sets(COLLECTION, |key, value| sets.push((key, value.map(Bytes::copy_from_slice))));
        sets.iter().for_each(|(key, value)| self.overlay.set(self.end, key.clone(), value.clone()));
        self.overlay.settle();
        self.end = self.end + 1;
        self.uncommitted.push((sets, changes));
    }

    fn commit(&mut self) {
        self.committed.append(&mut self.uncommitted);
        self.catch_up(&self.store);
        self.overlay.forget_below(self.end);
    }

    fn catch_up(&self, store: &Store) {
        for (applied, (sets, changes)) in (1..).zip(&self.committed).skip(store.position().applied.0 as usize) {
            store.write(Some(Position { applied: Offset(applied), cluster_time: 0 }), |batch| {
                sets.iter().for_each(|(key, value)| batch.set(key, value.as_deref()));
                changes.apply(COLLECTION, batch);
            });
        }
    }

    fn restart(mut self) -> Self {
        self.commit();
        self.store.flush().unwrap();
        self.crash()
    }

    fn crash(self) -> Self {
        drop(self.store);
        let mut restarted = Self { store: open(&self.dir), ..self };
        restarted.commit();
        restarted
    }

    /// Inserts, replaces or deletes. A document keeps its shard key.
    fn put(&mut self, id: i32, new: Option<RawDocumentBuf>) -> Result<(), Failure> {
        let old = self.documents.get(&id);
        let Some(either) = new.as_ref().or(old) else { return Ok(()) };
        let (mut routed, mut encoded) = (Vec::new(), Vec::new());
        shard_key(&self.ownership.shard_key, either, &mut routed)?;
        key::encode(find(either, "_id").unwrap().value(), &mut encoded);
        let place = self.ownership.place(&routed);
        let changes =
            changes(&self.head(), COLLECTION, &self.ownership, (place, &encoded), old.map(|it| &**it), new.as_deref())?;
        let image = new.as_ref().map(|new| Bytes::copy_from_slice(new.as_bytes()));
        let mut sets = vec![(layout::document(COLLECTION, place, &encoded), image)];
        if self.ownership.indexes_ids() {
            sets.push((layout::id_entry(COLLECTION, &encoded), new.as_ref().map(|_| Bytes::copy_from_slice(place))));
        }
        self.log(sets, changes);
        match new {
            Some(new) => self.documents.insert(id, new),
            None => self.documents.remove(&id),
        };
        Ok(())
    }

    fn walk(&self, selection: &Selection, resume: &[u8]) -> Result<Walk, Failure> {
        Walk::open(&self.head(), COLLECTION, &self.ownership, selection, resume)
    }

    /// The `_id`s of the matches. Each step is planned anew from the last one's position.
    fn find(&self, source: &impl Source, selection: &Selection, effort: usize) -> Vec<i32> {
        let (mut found, mut resume) = (Vec::new(), Bytes::new());
        loop {
            let mut walk = Walk::open(source, COLLECTION, &self.ownership, selection, &resume).unwrap();
            let halt = walk.visit(source, &mut Effort(effort), |it| {
                found.push(id_of(it.document()));
                Ok(if found.len() % 7 == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
            });
            if halt.unwrap() == Halt::End {
                return found;
            }
            resume = walk.position();
        }
    }

    fn count(&self, source: &impl Source, selection: &Selection, effort: usize) -> u64 {
        let (mut total, mut resume) = (0, Bytes::new());
        loop {
            let mut walk = Walk::open(source, COLLECTION, &self.ownership, selection, &resume).unwrap();
            let (count, halt) = walk.count(source, &mut Effort(effort), u64::MAX).unwrap();
            total += count;
            if halt == Halt::End {
                return total;
            }
            resume = walk.position();
        }
    }
}
