//! Records what shards report of index builds and shard keys. A report may come twice, or late.

use ballast_control::OwnerId;
use ballast_control::catalog::{Collection, Edit, Fault};
use ballast_control::messages::Verdict;

use super::Clerk;
use crate::layout::declarations::Wish;

/// More than are likely to come before the client that waits for the first has looked.
const KEPT_REFUSALS: usize = 16;
pub(super) const MAX_MESSAGE_BYTES: usize = 512;
const MAX_DETAILS_BYTES: usize = 2048;

impl Clerk<'_> {
    /// A report is never refused. On a full page it loses its texts instead.
    pub(super) fn reported(
        &mut self,
        before: Collection,
        note: impl FnOnce(&Self, &mut Collection),
    ) -> (Collection, Vec<Edit>) {
        let mut after = before.clone();
        note(self, &mut after);
        if self.layout.room.fit(&self.catalog, Some(&before), &after).is_err() {
            after.refusals.clear();
            after.declaration.failed_indexes.values_mut().for_each(String::clear);
        }
        (after.clone(), Vec::from_iter((after != before).then_some(Edit::PutCollection(after))))
    }

    pub(super) fn note_build(&self, collection: &mut Collection, id: u32, shard: OwnerId, failure: Option<&Fault>) {
        let heir = self.catalog.chunks(collection).migrations().find(|it| it.donor == shard).map(|it| it.recipient);
        let awaited = collection.indexes.iter_mut().find(|index| index.id == id && index.unbuilt.contains(&shard));
        let Some(index) = awaited else { return };
        index.unbuilt.remove(&shard);
        // A donor's report does not speak for the range that it may have handed over.
        index.unbuilt.extend(heir);
        let Some(fault) = failure else { return };
        let (name, proposal) = (index.name.clone(), index.proposal);
        collection.indexes.retain(|index| index.proposal != proposal);
        let message = refuse(collection, proposal, fault);
        if self.wish(collection).is_some_and(|wish| wish.names(&name)) {
            collection.declaration.failed_indexes.insert(name, message);
        }
    }

    pub(super) fn note_verdict(&self, collection: &mut Collection, proposal: u64, verdict: &Verdict) {
        let Some(mut sharding) = collection.sharding.take_if(|sharding| sharding.proposal == proposal) else { return };
        match verdict {
            Verdict::Empty => {}
            Verdict::Filled => {
                sharding.chunks_if_empty.truncate(1);
                sharding.chunks_if_empty[0].shard = self.catalog.chunks(collection).containing(&[]).chunk.shard;
            }
            Verdict::Refused(code, message) => {
                let message =
                    refuse(collection, proposal, &Fault { code: *code, message: message.clone(), details: None });
                if self.wish(collection).is_some_and(|wish| wish.shard_key == sharding.shard_key) {
                    collection.declaration.failed_shard_key = Some(message);
                }
                return;
            }
        }
        collection.version += 1;
        (collection.shard_key, collection.is_key_unique) = (sharding.shard_key, sharding.is_unique);
        collection.chunks = sharding.chunks_if_empty.into();
        let shards = self.catalog.chunks(collection).shards();
        collection.indexes.iter_mut().for_each(|index| index.unbuilt.retain(|shard| shards.contains(shard)));
    }

    fn wish(&self, collection: &Collection) -> Option<Wish> {
        Wish::of(&self.layout.collection_claims.get(&collection.namespace)?.spec).ok()
    }
}

/// Returns the message as it is stored.
fn refuse(collection: &mut Collection, proposal: u64, fault: &Fault) -> String {
    let message = fault.message[..fault.message.floor_char_boundary(MAX_MESSAGE_BYTES)].to_owned();
    let details = fault.details.clone().filter(|details| details.len() <= MAX_DETAILS_BYTES);
    if collection.refusals.len() >= KEPT_REFUSALS {
        collection.refusals.pop_first();
    }
    collection.refusals.insert(proposal, Fault { code: fault.code, message: message.clone(), details });
    collection.version += 1;
    message
}
