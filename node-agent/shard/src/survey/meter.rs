//! What a leader counts as it applies writes and admits reads. On a follower it does nothing.

use std::sync::Arc;

use ballast_control::OwnerId;
use ballast_control::catalog::{Deed, KeyField};
use ballast_control::key::{KeyRange, RangeSet};
use ballast_query::{Value, document, encode_key_field, find, shard_key};
use rustc_hash::FxHashMap;
use tokio::sync::Notify;

use super::heat::Touches;
use crate::entry::{Entry, Operation};
use crate::holding::Holding;
use crate::store::Totals;

/// The chunks that the catalog gives a shard of one collection.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Outline {
    pub(super) shard_key: Vec<KeyField>,
    /// Ascending. The deed tells a chunk that has been away from one that has stayed.
    pub(super) chunks: Vec<(KeyRange, Deed)>,
}

impl Outline {
    pub(super) fn place_of(&self, key: &[u8]) -> Option<usize> {
        let place = self.chunks.partition_point(|(range, _)| range.min.as_slice() <= key).checked_sub(1)?;
        self.chunks[place].0.ends_after(key).then_some(place)
    }
}

/// What has happened to a collection since the last round.
#[derive(Default)]
pub(super) struct Activity {
    /// By the chunk's place in the outline.
    pub(super) growth: FxHashMap<usize, Growth>,
    pub(super) touches: Touches,
    pub(super) written_bytes: usize,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Growth {
    pub(super) net: Totals,
    /// The bytes that came and those that went.
    pub(super) churn: u64,
}

#[derive(Default)]
pub(crate) struct Meter {
    /// Set while the shard is surveyed.
    pub(super) stirred: Option<Arc<Notify>>,
    pub(super) outlines: FxHashMap<OwnerId, Arc<Outline>>,
    pub(super) activity: FxHashMap<OwnerId, Activity>,
    /// Of all documents and indexes, as of the last round.
    pub(crate) bytes: Option<u64>,
    /// The catalog is removing the shard, and has no chunk on it or on the way to it.
    pub(crate) is_retired: bool,
}

impl Meter {
    pub(crate) fn applied(&mut self, entry: &Entry<'_>) {
        let Some((activity, outline)) = self.enter(entry.collection) else { return };
        let (place, image, is_whole) = match &entry.operation {
            Operation::Insert { key, document } | Operation::Update { key, document, .. } => {
                (key.shard_key.0, document.0, true)
            }
            Operation::Delete { key, key_document } => (key.shard_key.0, key_document.0, false),
            _ => return,
        };
        let Some(outline) = outline else { return };
        let computed = (place.is_empty() && !outline.shard_key.is_empty()).then(|| key_of(outline, image, is_whole));
        let key = computed.as_ref().and_then(Option::as_deref).unwrap_or(place);
        if let Some(chunk) = outline.place_of(key) {
            let (growth, change) = (activity.growth.entry(chunk).or_default(), entry.indexes.documents);
            *growth = Growth { net: growth.net.plus(change), churn: growth.churn + change.bytes.unsigned_abs() };
        }
        if !entry.migration {
            activity.written_bytes += image.len();
            activity.touches.add(key, matches!(entry.operation, Operation::Insert { .. }));
        }
    }

    /// A read of all that the shard has of a sharded collection is the load of no chunk in particular.
    pub(crate) fn read(&mut self, collection: OwnerId, holding: &Holding, wanted: &RangeSet) {
        let Holding::Owns(ownership) = holding else { return };
        if (ownership.shard_key.is_empty() || *wanted != ownership.ranges)
            && let Some(range) = fastrand::choice(wanted.ranges())
            && let Some((activity, _)) = self.enter(collection)
        {
            activity.touches.add(&range.min, false);
        }
    }

    fn enter(&mut self, collection: OwnerId) -> Option<(&mut Activity, Option<&Outline>)> {
        let stirred = self.stirred.as_ref()?;
        if self.activity.is_empty() {
            stirred.notify_one();
        }
        Some((self.activity.entry(collection).or_default(), self.outlines.get(&collection).map(|it| &**it)))
    }
}

/// The shard key of a whole document, or of the one that a delete logs, whose field names are paths.
fn key_of(outline: &Outline, image: &[u8], is_whole: bool) -> Option<Vec<u8>> {
    let (image, mut key) = (document(image).ok()?, Vec::new());
    if is_whole {
        shard_key(&outline.shard_key, image, &mut key).ok()?;
    } else {
        for field in &outline.shard_key {
            encode_key_field(field, find(image, &field.path).map_or(Value::Null, |it| it.value()), &mut key);
        }
    }
    Some(key)
}
