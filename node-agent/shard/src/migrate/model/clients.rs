//! Clients that each change their own documents, and so know what those must hold.

use std::collections::BTreeMap;

use ballast_control::OwnerId;
use ballast_control::key::{self, KeyRange, RangeSet};
use ballast_query::Value;
use bson::{RawDocumentBuf, rawdoc};
use bytes::Bytes;

use super::world::World;
use crate::commit::{Courier, complete_move};
use crate::played::pause;
use crate::protocol::*;

pub(super) const CHUNKS: i32 = 3;
pub(super) const CHUNK_WIDTH: i32 = 12;
pub(super) const KEYS: i32 = CHUNKS * CHUNK_WIDTH;
pub(super) const CLIENTS: i32 = 3;
const WRITES: i64 = 25;

/// The shard key and the count of changes, by `_id`.
pub(super) type Documents = BTreeMap<i32, (i32, i32)>;

pub(super) fn encoded(key: i32) -> Vec<u8> {
    let mut encoded = Vec::new();
    key::encode(Value::Int32(key), &mut encoded);
    encoded
}

pub(super) fn insert(id: i32, key: i32) -> Statement {
    Statement::Insert(bytes(rawdoc! { "_id": id, "k": key, "n": 0 }))
}

fn bytes(document: RawDocumentBuf) -> Bytes {
    document.into_bytes().into()
}

/// With no update, it deletes.
fn change(id: i32, key: i32, update: Option<RawDocumentBuf>) -> Statement {
    let ranges = RangeSet::from_iter([KeyRange::prefixed(&encoded(key))]);
    Statement::Change(Box::new(Change {
        selection: Selection { filter: bytes(rawdoc! { "_id": id }), ranges, ..Selection::default() },
        update: update.map(|spec| Modification { spec: bytes(spec), is_pipeline: false, array_filters: None }),
        image: Some(Image::Old),
        is_alone: true,
        ..Change::default()
    }))
}

impl World {
    /// By the catalog, or as a router that is behind it or ahead.
    fn route(&self, key: i32) -> OwnerId {
        let state = &mut *self.state.lock();
        let any = OwnerId(state.random.u64(..state.shards.len() as u64));
        if state.random.u8(..4) == 0 { any } else { state.map[(key / CHUNK_WIDTH) as usize] }
    }

    async fn try_write(&self, write: &Write, (key, new_key): (i32, i32)) -> Result<Written, Failure> {
        let written = self.deliver(self.route(key), write).await?;
        match written.outcomes[0].clone() {
            Outcome::Leaving { txn, document } => {
                complete_move(self, (write, 0), (txn, document), self.route(new_key)).await
            }
            _ => Ok(written),
        }
    }

    async fn write(&self, write: &Write, keys: (i32, i32)) -> Written {
        loop {
            match self.try_write(write, keys).await {
                Ok(written) if !matches!(written.outcomes[..], [Outcome::Moved(_)]) => return written,
                _ => pause().await,
            }
        }
    }
}

/// `documents` are the client's own at the start.
pub(super) async fn run(world: World, client: i32, mut documents: Documents, keys_change: bool) -> Documents {
    let mut random = world.state.lock().random.fork();
    for transaction in 0..WRITES {
        let id = random.i32(0..KEYS / CLIENTS) * CLIENTS + client;
        let (old, other_key) = (documents.remove(&id), if keys_change { random.i32(0..KEYS) } else { id });
        let (statement, new) = match (old, random.u8(..5)) {
            (None, _) => (insert(id, other_key), Some((other_key, 0))),
            (Some((key, _)), 0) => (change(id, key, None), None),
            (Some((key, count)), draw) => {
                let new_key = if draw > 2 { other_key } else { key };
                let update = rawdoc! { "$set": { "k": new_key }, "$inc": { "n": 1 } };
                (change(id, key, Some(update)), Some((new_key, count + 1)))
            }
        };
        let session = (u128::from(world.collection.0) << 8 | client as u128).to_be_bytes();
        let retry = Some(Retry { session, transaction });
        let write = Write { retry, ..Write::new(world.collection, 1, vec![(0, statement)]) };
        let keys = (old.or(new).unwrap().0, new.or(old).unwrap().0);
        // The second is a retry whose first answer was lost, and the chunk may move in between.
        for wait in [random.usize(..40), 0] {
            let Written { outcomes, image, .. } = world.write(&write, keys).await;
            assert_eq!(outcomes, [Outcome::ONE_CHANGE], "{write:?}");
            assert_eq!(image, old.map(|(key, count)| bytes(rawdoc! { "_id": id, "k": key, "n": count })));
            for _ in 0..wait {
                pause().await;
            }
        }
        documents.extend(new.map(|new| (id, new)));
    }
    documents
}
