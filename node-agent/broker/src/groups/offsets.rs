//! One group's committed offsets, and those that wait for their transaction's marker.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::{self, InvalidCommitOffsetSize, OffsetMetadataTooLarge, UnstableOffsetCommit};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::records::Key;
use super::{Name, Step, World, text};

/// About what an offset takes beside its names and metadata.
const OFFSET_BYTES: usize = 160;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Committed {
    pub(crate) topic: Uuid,
    pub(crate) offset: i64,
    pub(crate) leader_epoch: i32,
    pub(crate) metadata: StrBytes,
    pub(crate) time: i64,
    /// When it expires, if the client chose.
    pub(crate) expiry: Option<i64>,
}

#[derive(Debug, Default, PartialEq, Eq)]
struct Slot {
    committed: Option<Committed>,
    /// By producer, in the log's order. `None` where a later record has been committed, since the later one wins.
    pending: Vec<(i64, Option<Committed>)>,
}

impl Slot {
    fn put(&mut self, committed: Committed, producer: Option<i64>) {
        self.pending.retain(|(other, _)| Some(*other) != producer);
        match producer {
            Some(producer) => self.pending.push((producer, Some(committed))),
            None => self.settle(committed, self.pending.len()),
        }
    }

    fn settle(&mut self, committed: Committed, earlier_pending: usize) {
        self.pending[..earlier_pending].iter_mut().for_each(|(_, overtaken)| *overtaken = None);
        self.committed = Some(committed);
    }

    fn end_transaction(&mut self, producer: i64, commits: bool) {
        if let Some(at) = self.pending.iter().position(|(other, _)| *other == producer)
            && let (_, Some(committed)) = self.pending.remove(at)
            && commits
        {
            self.settle(committed, at);
        }
    }

    fn values(&self) -> impl Iterator<Item = &Committed> {
        self.committed.iter().chain(self.pending.iter().flat_map(|(_, pending)| pending))
    }

    fn is_empty(&self) -> bool {
        self.committed.is_none() && self.pending.is_empty()
    }

    fn bytes(&self, topic: &str) -> usize {
        self.values().map(|committed| weight(topic, committed)).sum()
    }
}

fn weight(topic: &str, committed: &Committed) -> usize {
    OFFSET_BYTES + topic.len() + committed.metadata.len()
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Offsets {
    topics: BTreeMap<Name, BTreeMap<i32, Slot>>,
    /// The slots that each producer has an offset pending in. A deleted one stays listed.
    open: BTreeMap<i64, BTreeMap<Name, Vec<i32>>>,
    slots: usize,
    bytes: usize,
}

impl Offsets {
    pub(super) fn is_empty(&self) -> bool {
        self.topics.is_empty()
    }

    /// Each record's key repeats the group's name.
    pub(super) fn bytes(&self, group: &str) -> usize {
        self.bytes + self.slots * group.len()
    }

    fn slot(&self, topic: &str, partition: i32) -> Option<&Slot> {
        self.topics.get(topic)?.get(&partition)
    }

    /// What a deleted topic left behind is no offset, even before it is swept.
    pub(crate) fn get(
        &self,
        (topic, partition): (&str, i32),
        require_stable: bool,
        world: &World,
    ) -> Result<Option<&Committed>, ResponseError> {
        match self.slot(topic, partition) {
            Some(slot) if require_stable && !slot.pending.is_empty() => Err(UnstableOffsetCommit),
            slot => {
                Ok(slot.and_then(|slot| slot.committed.as_ref()).filter(|found| !world.has_left(found.topic, topic)))
            }
        }
    }

    /// The topics and partitions that have a committed offset.
    pub(crate) fn listing(&self, world: &World) -> impl Iterator<Item = (&str, Vec<i32>)> {
        let is_live =
            |topic: &str, slot: &Slot| slot.committed.as_ref().is_some_and(|found| !world.has_left(found.topic, topic));
        let topics = self.topics.iter().map(move |(topic, slots)| {
            (
                &**topic,
                slots.iter().filter(|(_, slot)| is_live(topic, slot)).map(|(&index, _)| index).collect::<Vec<_>>(),
            )
        });
        topics.filter(|(_, partitions)| !partitions.is_empty())
    }

    /// Each committed offset, with its partition's number.
    pub(super) fn committed(&self) -> impl Iterator<Item = (i32, &Committed)> {
        self.topics.values().flatten().filter_map(|(&index, slot)| Some((index, slot.committed.as_ref()?)))
    }

    /// `producer` is the id and epoch of the transaction, which must be the same for all commits of a step.
    pub(super) fn commit(
        &mut self,
        (topic, partition): (&str, i32),
        committed: Committed,
        producer: Option<(i64, i16)>,
        step: &mut Step<'_>,
    ) -> Result<(), ResponseError> {
        // Java counts UTF-16 units.
        let metadata = &committed.metadata;
        if metadata.encode_utf16().count() > step.world.rules.max_metadata_length
            || metadata.len() > super::MAX_NAME_BYTES
        {
            return Err(OffsetMetadataTooLarge);
        }
        // When memory is full, groups can still move the offsets that they have, also in one transaction at a time.
        let growth = match self.slot(topic, partition) {
            Some(Slot { committed: Some(earlier), pending }) if producer.is_none() || pending.len() < 2 => {
                metadata.len().saturating_sub(earlier.metadata.len())
            }
            _ => step.group.len() + weight(topic, &committed),
        };
        if !step.admits(growth) {
            return Err(InvalidCommitOffsetSize);
        }
        if let Some((id, epoch)) = producer {
            step.join_transaction(id, epoch);
        }
        step.write(Key::Offset(topic, partition), Some(&committed.encode()));
        self.put((topic, partition), Committed { metadata: text(metadata), ..committed }, producer.map(|(id, _)| id));
        Ok(())
    }

    pub(super) fn put(&mut self, (topic, partition): (&str, i32), committed: Committed, producer: Option<i64>) {
        if let Some(producer) = producer
            && self.slot(topic, partition).is_none_or(|slot| slot.pending.iter().all(|(other, _)| *other != producer))
        {
            self.open.entry(producer).or_default().entry(topic.into()).or_default().push(partition);
        }
        self.edit((topic, partition), |slot| slot.put(committed, producer));
    }

    pub(super) fn end_transaction(&mut self, producer: i64, commits: bool) {
        for (topic, partitions) in self.open.remove(&producer).unwrap_or_default() {
            for partition in partitions {
                self.edit((&topic, partition), |slot| slot.end_transaction(producer, commits));
            }
        }
    }

    /// A tombstone takes the pending offsets too.
    pub(super) fn forget(&mut self, partition: (&str, i32)) {
        self.edit(partition, |slot| *slot = Slot::default());
    }

    pub(super) fn delete(&mut self, (topic, partition): (&str, i32), step: &mut Step<'_>) {
        if self.slot(topic, partition).is_some() {
            step.write(Key::Offset(topic, partition), None);
            self.forget((topic, partition));
        }
    }

    pub(super) fn delete_all(&mut self, step: &mut Step<'_>) {
        self.delete_where(|_, _| true, step);
    }

    /// Deletes the offsets of deleted topics, and those that have expired and that no transaction holds.
    pub(super) fn sweep(&mut self, has_expired: impl Fn(&str, &Committed) -> bool, step: &mut Step<'_>) {
        let world = step.world;
        let is_over = |topic: &str, slot: &Slot| {
            slot.values().all(|found| world.is_deleted(found.topic))
                || slot.pending.is_empty() && slot.values().all(|found| has_expired(topic, found))
        };
        self.delete_where(is_over, step);
    }

    fn delete_where(&mut self, test: impl Fn(&str, &Slot) -> bool, step: &mut Step<'_>) {
        let slots = self.topics.iter().flat_map(|(topic, slots)| slots.iter().map(move |slot| (topic, slot)));
        let doomed = slots.filter(|(topic, (_, slot))| test(topic, slot));
        for (topic, partition) in doomed.map(|(topic, (&index, _))| (topic.clone(), index)).collect::<Vec<_>>() {
            self.delete((&topic, partition), step);
        }
    }

    /// Keeps the counts right, and holds no empty slot.
    fn edit(&mut self, (topic, partition): (&str, i32), change: impl FnOnce(&mut Slot)) {
        let slots = match self.topics.get_mut(topic) {
            Some(slots) => slots,
            None => self.topics.entry(topic.into()).or_default(),
        };
        self.slots -= slots.len();
        let slot = slots.entry(partition).or_default();
        self.bytes -= slot.bytes(topic);
        change(slot);
        self.bytes += slot.bytes(topic);
        if slot.is_empty() {
            slots.remove(&partition);
        }
        self.slots += slots.len();
        if slots.is_empty() {
            self.topics.remove(topic);
        }
    }
}
