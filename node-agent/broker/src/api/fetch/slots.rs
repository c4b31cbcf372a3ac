//! The partitions of a fetch session. Only the lively ones are looked at, so an idle partition costs a fetch nothing.

use std::collections::HashMap;

use super::request::{PartitionKey, Position};
use super::response::{Bounds, Fetched};

#[derive(Default)]
pub(super) struct Slots {
    all: HashMap<PartitionKey, Slot>,
    /// Those that may have something to tell, in the order of their turns.
    lively: Vec<PartitionKey>,
}

struct Slot {
    position: Position,
    /// What the client last heard.
    told: Option<Bounds>,
    is_lively: bool,
}

impl Slots {
    pub(super) fn len(&self) -> usize {
        self.all.len()
    }

    pub(super) fn update(&mut self, positions: &[(PartitionKey, Position)], forgotten: &[PartitionKey]) {
        for &(ref key, position) in positions {
            match self.all.get_mut(key) {
                Some(slot) => slot.position = position,
                None => _ = self.all.insert(key.detached(), Slot { position, told: None, is_lively: false }),
            }
            self.rouse(key);
        }
        if !forgotten.is_empty() {
            for key in forgotten {
                self.all.remove(key);
            }
            self.lively.retain(|key| self.all.contains_key(key));
            self.all.shrink_to(4 * self.all.len());
        }
    }

    pub(super) fn rouse(&mut self, key: &PartitionKey) {
        if let Some((stored, Slot { is_lively: false, .. })) = self.all.get_key_value(key) {
            self.lively.push(stored.clone());
            self.all.get_mut(key).expect("it was just found").is_lively = true;
        }
    }

    pub(super) fn rouse_all(&mut self) {
        for (key, slot) in self.all.iter_mut().filter(|(_, slot)| !slot.is_lively) {
            slot.is_lively = true;
            self.lively.push(key.clone());
        }
    }

    pub(super) fn lively(&self) -> impl Iterator<Item = (&PartitionKey, &Position)> {
        self.lively.iter().map(|key| (key, &self.all[key].position))
    }

    /// Takes what was read for every lively partition, and returns what is news to the client.
    pub(super) fn settle(&mut self, mut read: Vec<(PartitionKey, Fetched)>) -> Vec<(PartitionKey, Fetched)> {
        let left_out = read.iter().filter(|(_, fetched)| fetched.is_left_out);
        let answered = read.iter().filter(|(_, fetched)| fetched.has_content());
        self.lively = left_out.chain(answered).map(|(key, _)| key.clone()).collect();
        read.retain(|(key, fetched)| {
            let slot = self.all.get_mut(key).expect("only its own partitions are read");
            slot.is_lively = fetched.is_left_out || fetched.has_content();
            std::mem::replace(&mut slot.told, fetched.bounds) != fetched.bounds || fetched.has_content()
        });
        read
    }
}

#[cfg(test)]
mod tests {
    use ballast_control::Offset;

    use super::super::response::Records;
    use super::*;
    use crate::topics::TopicKey;

    fn key(index: i32) -> PartitionKey {
        PartitionKey { topic: TopicKey::Name("orders".into()), index }
    }

    fn at(index: i32, offset: i64) -> (PartitionKey, Position) {
        (key(index), Position { offset, ..Default::default() })
    }

    /// One fetch with room for one partition's records: how many partitions it read, and those that it reports.
    fn fetch(slots: &mut Slots, ends: &[u64]) -> (usize, Vec<(i32, bool)>) {
        let mut has_room = true;
        let read = slots.lively().map(|(key, position)| {
            let end = Offset(ends[key.index as usize]);
            let bounds = Some(Bounds { log_start: Offset(0), last_stable: end, high_watermark: end });
            let mut fetched = Fetched { bounds, ..Default::default() };
            match position.offset < end.0 as i64 {
                true if std::mem::take(&mut has_room) => fetched.records = Records::Copied("batch".into()),
                has_records => fetched.is_left_out = has_records,
            }
            (key.clone(), fetched)
        });
        let read: Vec<_> = read.collect();
        (read.len(), slots.settle(read).iter().map(|(key, fetched)| (key.index, fetched.has_content())).collect())
    }

    #[test]
    fn a_fetch_reads_only_the_partitions_that_changed() {
        let (mut slots, mut ends) = (Slots::default(), [0; 5000]);
        slots.update(&(0..5000).map(|index| at(index, 0)).collect::<Vec<_>>(), &[]);
        assert_eq!(fetch(&mut slots, &ends).1.len(), 5000);
        assert_eq!(fetch(&mut slots, &ends), (0, vec![]));
        ends[7] = 1;
        slots.rouse(&key(7));
        assert_eq!(fetch(&mut slots, &ends), (1, vec![(7, true)]));
        assert_eq!(fetch(&mut slots, &ends), (1, vec![(7, true)]), "until the client moves on");
        slots.update(&[at(7, 1), at(8, 0)], &[key(8)]);
        assert_eq!(fetch(&mut slots, &ends), (1, vec![]));
        slots.rouse_all();
        assert_eq!(fetch(&mut slots, &ends), (4999, vec![]));
    }

    #[test]
    fn partitions_take_turns_in_a_small_reply() {
        let mut slots = Slots::default();
        slots.update(&[at(0, 0), at(1, 0), at(2, 0)], &[]);
        assert_eq!(fetch(&mut slots, &[9; 3]).1, [(0, true), (1, false), (2, false)]);
        for index in [1, 2, 0, 1] {
            assert_eq!(fetch(&mut slots, &[9; 3]).1, [(index, true)]);
            slots.update(&[at(index, 1)], &[]);
        }
    }
}
