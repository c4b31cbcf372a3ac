//! The latest readings of leaders. A clone shares them, and recording copies only the few tree nodes that it changes.

use std::ops::Bound;

use ballast_control::catalog::{Catalog, ChunkMap, Extent, Shard};
use ballast_control::messages::{ChunkReading, GroupReading, Readings, Survey};
use ballast_control::{GroupId, OwnerId};
use imbl::OrdMap;

/// By their lower bounds.
type Slots = OrdMap<Vec<u8>, Slot>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gauges {
    groups: OrdMap<GroupId, GroupReading>,
    chunks: OrdMap<OwnerId, Slots>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Slot {
    shard: OwnerId,
    reading: ChunkReading,
    /// The last reading of another shard. A donor's may arrive after the recipient's, which is not sent again.
    displaced: Option<Box<Self>>,
}

impl Slot {
    fn of(&self, extent: Extent) -> Option<&ChunkReading> {
        let slot = if self.shard == extent.chunk.shard { self } else { self.displaced.as_ref()? };
        (slot.shard == extent.chunk.shard && slot.reading.range.max.as_deref() == extent.max()).then_some(&slot.reading)
    }
}

impl Gauges {
    pub fn record(&mut self, readings: Readings) {
        self.groups.extend(readings.groups);
        for Survey { collection, shard, chunks } in readings.surveys {
            let slots = self.chunks.entry(collection).or_default();
            chunks.into_iter().for_each(|reading| insert(slots, Slot { shard, reading, displaced: None }));
        }
    }

    pub fn group(&self, id: GroupId) -> Option<&GroupReading> {
        self.groups.get(&id)
    }

    /// Of its largest copy.
    pub fn shard_bytes(&self, shard: &Shard) -> Option<u64> {
        shard.groups().filter_map(|id| self.group(id)).map(|reading| reading.bytes).max()
    }

    /// For a group whose replica is replaced.
    pub(super) fn forget(&mut self, id: GroupId) {
        self.groups.remove(&id);
    }

    /// `None` until the chunk's shard has measured it with its present bounds.
    pub fn chunk(&self, collection: OwnerId, extent: Extent) -> Option<&ChunkReading> {
        self.chunks.get(&collection)?.get(&extent.chunk.min)?.of(extent)
    }

    /// Every chunk of a collection with its [`Self::chunk`], in linear time.
    pub fn walk<'g, 'c>(
        &'g self,
        collection: OwnerId,
        map: ChunkMap<'c>,
    ) -> impl Iterator<Item = (Extent<'c>, Option<&'g ChunkReading>)> + use<'g, 'c> {
        let mut slots = self.chunks.get(&collection).into_iter().flatten().peekable();
        map.iter().map(move |extent| {
            while let Some((min, slot)) = slots.next_if(|(min, _)| **min <= extent.chunk.min) {
                if *min == extent.chunk.min {
                    return (extent, slot.of(extent));
                }
            }
            (extent, None)
        })
    }

    /// Forgets the groups, collections and chunks that the catalog no longer has.
    pub fn prune(&mut self, catalog: &Catalog) {
        let gone: Vec<_> = self.groups.keys().copied().filter(|&id| catalog.group(id).is_none()).collect();
        gone.iter().for_each(|id| drop(self.groups.remove(id)));

        let mut listed: Vec<_> = catalog.records().map(|it| (it.id, catalog.chunks(it))).collect();
        listed.sort_by_key(|(id, _)| *id);
        for (id, slots) in &self.chunks.clone() {
            let Ok(place) = listed.binary_search_by_key(id, |(id, _)| *id) else {
                self.chunks.remove(id);
                continue;
            };
            // Leftovers are harmless, so a walk is worth it only when they are many.
            let map = listed[place].1;
            if slots.len() > map.count() + map.count() / 4 {
                let kept = map.iter().filter_map(|it| slots.get_key_value(&it.chunk.min));
                self.chunks.insert(*id, kept.map(|(min, slot)| (min.clone(), slot.clone())).collect());
            }
        }
    }
}

/// Also drops the shard's readings of the chunks that were merged into this one.
fn insert(slots: &mut Slots, mut new: Slot) {
    let range = &new.reading.range;
    let inside = slots.range::<_, [u8]>((Bound::Excluded(&range.min[..]), range.bounds().1));
    let merged: Vec<_> = inside.filter(|(_, slot)| slot.shard == new.shard).map(|(min, _)| min.clone()).collect();
    merged.iter().for_each(|min| drop(slots.remove(min)));
    let Some(slot) = slots.get_mut(&range.min) else { return drop(slots.insert(range.min.clone(), new)) };
    new.displaced = slot.displaced.take();
    let old = std::mem::replace(slot, new);
    if old.shard != slot.shard {
        slot.displaced = Some(Box::new(old));
    }
}

#[cfg(test)]
mod tests {
    use ballast_control::catalog::{Chunk, Collection, Cut, Edit, Namespace};
    use ballast_control::key::KeyRange;

    use super::*;

    const ID: OwnerId = OwnerId(9);

    /// From the start and the shard of each chunk.
    fn catalog(chunks: &[(&str, u64)]) -> Catalog {
        let chunk =
            |&(min, shard): &(&str, u64)| Chunk::new(Cut { key: min.into(), document: Vec::new() }, OwnerId(shard));
        let (namespace, mut catalog) = (Namespace { database: "d".into(), collection: "c".into() }, Catalog::default());
        catalog.apply(Edit::PutCollection(Collection::new(
            ID,
            namespace,
            Vec::new(),
            chunks.iter().map(chunk).collect(),
        )));
        catalog
    }

    fn tell(gauges: &mut Gauges, shard: u64, min: &str, max: Option<&str>, bytes: u64) {
        let range = KeyRange { min: min.into(), max: max.map(Into::into) };
        let chunks = vec![ChunkReading { range, bytes, ..ChunkReading::default() }];
        gauges.record(Readings {
            groups: Vec::new(),
            surveys: vec![Survey { collection: ID, shard: OwnerId(shard), chunks }],
        });
    }

    fn bytes(gauges: &Gauges, chunks: &[(&str, u64)]) -> Vec<Option<u64>> {
        let catalog = catalog(chunks);
        let walked = gauges.walk(ID, catalog.chunks(catalog.collection_with_id(ID).unwrap()));
        let checked = walked.inspect(|&(extent, reading)| assert_eq!(gauges.chunk(ID, extent), reading));
        checked.map(|(_, reading)| reading.map(|reading| reading.bytes)).collect()
    }

    #[test]
    fn a_reading_counts_only_for_its_bounds_and_its_shard() {
        let mut gauges = Gauges::default();
        tell(&mut gauges, 1, "", Some("b"), 10);
        tell(&mut gauges, 1, "b", Some("d"), 20);
        tell(&mut gauges, 2, "d", None, 30);
        let before = gauges.clone();
        assert_eq!(bytes(&gauges, &[("", 1), ("b", 1), ("c", 1), ("d", 2)]), [Some(10), None, None, Some(30)]);
        assert_eq!(bytes(&gauges, &[("", 1), ("d", 1)]), [None, None]);

        tell(&mut gauges, 1, "", Some("d"), 31);
        assert_eq!(bytes(&gauges, &[("", 1), ("d", 2)]), [Some(31), Some(30)]);
        assert_eq!(bytes(&gauges, &[("", 1), ("b", 1), ("d", 2)]), [None, None, Some(30)], "split again");
        assert_eq!(bytes(&before, &[("", 1), ("b", 1), ("d", 2)]), [Some(10), Some(20), Some(30)]);
    }

    #[test]
    fn a_late_reading_of_the_donor_does_not_hide_the_recipients() {
        let mut gauges = Gauges::default();
        for (shard, bytes) in [(1, 10), (2, 20), (1, 0), (1, 1)] {
            tell(&mut gauges, shard, "", None, bytes);
        }
        assert_eq!(bytes(&gauges, &[("", 2)]), [Some(20)]);
    }

    #[test]
    fn what_the_catalog_has_lost_is_forgotten() {
        let mut gauges = Gauges::default();
        gauges.record(Readings {
            groups: vec![(GroupId { owner: ID, index: 0 }, GroupReading::default())],
            surveys: Vec::new(),
        });
        tell(&mut gauges, 2, "b", None, 5);
        tell(&mut gauges, 1, "", None, 10);
        gauges.prune(&catalog(&[("", 1)]));
        assert_eq!((gauges.chunks[&ID].len(), bytes(&gauges, &[("", 1)])), (1, vec![Some(10)]));
        gauges.prune(&Catalog::default());
        assert_eq!(gauges, Gauges::default());
    }
}
