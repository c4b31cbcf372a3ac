//! What an outbox holds. An item is a debt, or no debt and then a change.

use std::io;
use std::ops::Range;

use ballast_control::catalog::KeyField;
use ballast_control::{Offset, OwnerId};
use ballast_log::batch::Header;
use bson::RawDocumentBuf;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::entry::{Entry, Operation, decode, encode};
use crate::feed::{Edit, Stamp};
use crate::holding::Ownership;
use crate::layout;
use crate::protocol::Failure;
use crate::store::Source;

/// What a chunk's donor had yet to publish as it handed the chunk over.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Debt {
    pub donor: OwnerId,
    /// Of the donor's outbox.
    pub(crate) end: u64,
}

/// Written from references. It names its collection, which may have changed or gone by the time that it is read.
#[derive(Serialize, Deserialize)]
struct Change<'a, K, O> {
    kafka_epoch: i32,
    offset: Offset,
    cluster_time: u64,
    wall_time: i64,
    collection: OwnerId,
    namespace: &'a str,
    shard_key: K,
    operation: O,
}

/// A change as it is stored.
pub struct Unpublished(Bytes);

pub struct ChangeEvent {
    /// With `offset`, where it is in the shard's log.
    pub kafka_epoch: i32,
    pub offset: Offset,
    pub cluster_time: u64,
    pub document_key: RawDocumentBuf,
    /// As `watch()` gives it. That of an update has the document as the update left it.
    pub event: RawDocumentBuf,
}

/// What an outbox has from some number on.
pub enum Next {
    /// The route must be logged first.
    Unrouted,
    Nothing,
    Debt(Debt),
    /// One for each number, with the number of partitions that they are spread over.
    Changes(Vec<Unpublished>, u32),
}

pub(super) fn of_debt(debt: Debt) -> Vec<u8> {
    encode(&Some(debt))
}

pub(super) fn of_change(header: &Header, offset: Offset, entry: &Entry<'_>, ownership: &Ownership) -> Vec<u8> {
    let change = Change {
        kafka_epoch: header.leader_epoch,
        offset,
        cluster_time: entry.cluster_time,
        wall_time: header.max_timestamp,
        collection: entry.collection,
        namespace: &ownership.namespace,
        shard_key: &ownership.shard_key,
        operation: &entry.operation,
    };
    encode(&(None::<Debt>, change))
}

/// The first of `numbers`, and the changes that follow it until they take `max_bytes`.
pub(super) fn read(
    store: &impl Source,
    topic: &str,
    (numbers, partitions): (Range<u64>, u32),
    max_bytes: usize,
) -> io::Result<Next> {
    let (mut changes, mut bytes) = (Vec::new(), 0);
    for number in numbers {
        let missing = || io::Error::other(format!("the outbox for {topic} lacks item {number}"));
        let item = store.get(&layout::outbox_item(topic, number))?.ok_or_else(missing)?;
        match decode(&item)? {
            Some(debt) if changes.is_empty() => return Ok(Next::Debt(debt)),
            Some(_) => break,
            None => bytes += item.len(),
        }
        changes.push(Unpublished(item));
        if bytes >= max_bytes {
            break;
        }
    }
    Ok(if changes.is_empty() { Next::Nothing } else { Next::Changes(changes, partitions) })
}

impl Unpublished {
    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn event(&self, shard: OwnerId) -> Result<ChangeEvent, Failure> {
        let (_, change): (Option<Debt>, Change<'_, Vec<KeyField>, Operation<'_>>) = decode(&self.0)?;
        let Change { kafka_epoch, offset, cluster_time, wall_time, collection, namespace, shard_key, operation } =
            change;
        let (indexes, receipt) = Default::default();
        let entry = Entry { cluster_time, collection, migration: false, operation, indexes, receipt };
        let edit = Edit::of(&entry).ok_or_else(|| io::Error::other("an outbox has an item that is no change"))?;
        let event = edit.event(Stamp { shard, cluster_time, wall_time }, namespace, &shard_key, true)?;
        Ok(ChangeEvent { kafka_epoch, offset, cluster_time, document_key: edit.key(&shard_key)?, event })
    }
}
