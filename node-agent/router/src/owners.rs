//! Who owns which keys of a collection, as far as one request knows: the chunk map, corrected by what shards have said.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use ballast_control::OwnerId;
use ballast_control::catalog::{Catalog, ChunkMap, Collection};
use ballast_control::key::{KeyRange, RangeSet};
use ballast_query::{Code, Error, Result};

/// Where a shard that refuses a request has handed its ranges. Empty if it cannot tell.
pub(crate) type Forwards = Vec<(KeyRange, OwnerId)>;

pub(crate) struct Owners<'a> {
    pub(crate) collection: &'a Collection,
    planned: ChunkMap<'a>,
    /// It has the collection under the same name and shard key.
    newer: Option<Arc<Catalog>>,
    /// Each entry holds up to the next. The map decides where there is `None`.
    forwards: BTreeMap<Vec<u8>, Option<OwnerId>>,
}

impl<'a> Owners<'a> {
    /// Not for a view.
    pub(crate) fn new(catalog: &'a Catalog, collection: &'a Collection) -> Self {
        Self { collection, planned: catalog.chunks(collection), newer: None, forwards: BTreeMap::new() }
    }

    /// Takes in a refusal. One that names no owner may be the end of a wrong trail, so only the map counts after it.
    pub(crate) fn learn(&mut self, forwards: &[(KeyRange, OwnerId)]) {
        if forwards.is_empty() {
            self.forwards.clear();
        }
        for (range, shard) in forwards {
            if let Some(max) = &range.max {
                self.forwards.insert(max.clone(), self.forwarded(max));
            }
            let inner = self.forwards.range::<[u8], _>(range.bounds());
            for start in inner.map(|(start, _)| start.clone()).collect::<Vec<_>>() {
                self.forwards.remove(&start);
            }
            self.forwards.insert(range.min.clone(), Some(*shard));
        }
    }

    /// Gives `StaleConfig` if more than the chunks have changed.
    pub(crate) fn refresh(&mut self, catalog: Arc<Catalog>) -> Result<()> {
        let Collection { id, namespace, shard_key, .. } = self.collection;
        if !catalog.collection(namespace).is_some_and(|now| now.id == *id && now.shard_key == *shard_key) {
            return Err(stale());
        }
        self.newer = Some(catalog);
        Ok(())
    }

    pub(crate) fn of_key(&self, key: &[u8]) -> OwnerId {
        self.forwarded(key).unwrap_or_else(|| self.chunks().containing(key).chunk.shard)
    }

    /// The owner of the first chunk, which is all of an unsharded collection.
    pub(crate) fn first(&self) -> OwnerId {
        self.of_key(&[])
    }

    /// Shares ascending ranges out. Neighbouring chunks of a shard make one range.
    pub(crate) fn of_ranges(&self, ranges: &[KeyRange]) -> Vec<(OwnerId, RangeSet)> {
        let mut shards: BTreeMap<OwnerId, RangeSet> = BTreeMap::new();
        for range in ranges {
            let mut rest = Some(range.min.as_slice()).filter(|min| range.ends_after(min));
            while let Some(min) = rest {
                let shard;
                (shard, rest) = self.run_from(min, range);
                let max = rest.or(range.max.as_deref()).map(<[u8]>::to_vec);
                shards.entry(shard).or_default().push(KeyRange { min: min.to_vec(), max });
            }
        }
        shards.into_iter().collect()
    }

    /// The owner of `key`, and the next place in `range` where another may take over.
    fn run_from(&self, key: &[u8], range: &KeyRange) -> (OwnerId, Option<&[u8]>) {
        let mut later = self.forwards.range::<[u8], _>((Excluded(key), Unbounded));
        let turn = later.next().map(|(start, _)| start.as_slice()).filter(|start| range.ends_after(start));
        if let Some(shard) = self.forwarded(key) {
            return (shard, turn);
        }
        let mut chunks = self.chunks().starting_at(key).map(|extent| extent.chunk);
        let shard = chunks.next().expect("chunks cover every key").shard;
        let limit = turn.or(range.max.as_deref());
        let mut inside = chunks.take_while(|chunk| limit.is_none_or(|limit| chunk.min.as_slice() < limit));
        (shard, inside.find(|chunk| chunk.shard != shard).map(|chunk| chunk.min.as_slice()).or(turn))
    }

    fn forwarded(&self, key: &[u8]) -> Option<OwnerId> {
        *self.forwards.range::<[u8], _>((Unbounded, Included(key))).next_back()?.1
    }

    fn chunks(&self) -> ChunkMap<'_> {
        let newer = self.newer.as_ref().and_then(|it| Some(it.chunks(it.collection(&self.collection.namespace)?)));
        newer.unwrap_or(self.planned)
    }
}

pub(crate) fn stale() -> Error {
    Error::new(Code::STALE_CONFIG, "the collection changed while the request ran")
}

#[cfg(test)]
mod tests {
    use ballast_control::catalog::{Chunk, Cut, Namespace};

    use super::*;

    const KEYS: u8 = 24;

    fn range(random: &mut fastrand::Rng) -> KeyRange {
        let min = random.u8(..KEYS);
        KeyRange { min: vec![min], max: Some(random.u8(min + 1..=KEYS)).filter(|&max| max < KEYS).map(|max| vec![max]) }
    }

    #[test]
    fn each_key_goes_where_the_latest_word_on_it_says() {
        let (mut random, catalog) = (fastrand::Rng::with_seed(3), Catalog::default());
        for _ in 0..200 {
            let mapped: Vec<_> = (0..KEYS).map(|_| OwnerId(random.u64(..3))).collect();
            let cut = |key: u8| Cut { key: if key == 0 { Vec::new() } else { vec![key] }, document: Vec::new() };
            let chunks = (0..).zip(&mapped).map(|(key, &shard)| Chunk::new(cut(key), shard)).collect();
            let namespace = Namespace { database: "d".into(), collection: "c".into() };
            let collection = Collection::new(OwnerId(9), namespace, Vec::new(), chunks);
            let (mut owners, mut expected) = (Owners::new(&catalog, &collection), mapped.clone());
            for _ in 0..8 {
                if random.u8(..6) == 0 {
                    owners.learn(&[]);
                    expected.clone_from(&mapped);
                } else {
                    let (moved, shard) = (range(&mut random), OwnerId(random.u64(..5)));
                    let keys = (moved.min[0]..KEYS).take_while(|&key| moved.ends_after(&[key]));
                    keys.for_each(|key| expected[usize::from(key)] = shard);
                    owners.learn(&[(moved, shard)]);
                }
                let wanted = RangeSet::from_iter([range(&mut random)]);
                let shares = owners.of_ranges(wanted.ranges());
                for (key, &owner) in (0..).zip(&expected) {
                    let asked = shares.iter().filter(|(_, ranges)| ranges.contains(&[key])).map(|(shard, _)| *shard);
                    assert!(asked.eq(wanted.contains(&[key]).then_some(owner)));
                    assert_eq!(owners.of_key(&[key]), owner);
                }
            }
        }
    }
}
