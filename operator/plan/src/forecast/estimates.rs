//! Guesses what leaders would measure after a change of the catalog.

use std::collections::BTreeMap;

use ballast_control::OwnerId;
use ballast_control::catalog::{Catalog, ChunkMap, Cut, Extent};
use ballast_control::key::KeyRange;
use ballast_control::messages::{ChunkReading, GroupReading, Readings, Survey};

use crate::coordinator::{Gauges, Observation};

/// What a shard holds in documents, and in how many chunks.
type Holdings = BTreeMap<OwnerId, (u64, usize)>;

/// `observation` has the new catalog, and the readings that go with `before`.
pub(super) fn remeasure(before: &Catalog, observation: &Observation) -> Readings {
    let Observation { catalog, gauges, .. } = observation;
    let (mut surveys, mut held, mut holds) = (Vec::new(), Holdings::new(), Holdings::new());
    let add = |holdings: &mut Holdings, shard, bytes| {
        let holding = holdings.entry(shard).or_default();
        *holding = (holding.0 + bytes, holding.1 + 1);
    };
    for collection in before.records() {
        for (extent, reading) in gauges.walk(collection.id, before.chunks(collection)) {
            add(&mut held, extent.chunk.shard, reading.map_or(0, |reading| reading.bytes));
        }
    }
    for collection in catalog.records() {
        let (new, old) = (catalog.chunks(collection), before.record(&collection.namespace));
        for (extent, reading) in gauges.walk(collection.id, new) {
            let shard = extent.chunk.shard;
            let bytes = reading.map(|reading| reading.bytes).unwrap_or_else(|| {
                let guess = guess(extent.range(), collection.id, old.map(|old| before.chunks(old)), new, gauges);
                let bytes = guess.bytes;
                surveys.push(Survey { collection: collection.id, shard, chunks: vec![guess] });
                bytes
            });
            add(&mut holds, shard, bytes);
        }
    }
    let shard_bytes = |id| before.shard(id).and_then(|shard| gauges.shard_bytes(shard)).unwrap_or(0);
    // Documents take their indexes along.
    let weight = held.keys().map(|&id| shard_bytes(id)).sum::<u64>() as f64
        / held.values().map(|holding| holding.0).sum::<u64>().max(1) as f64;
    let mut groups: Vec<_> = catalog
        .groups()
        .filter(|it| gauges.group(it.id).is_none())
        .map(|it| (it.id, GroupReading::default()))
        .collect();
    for shard in catalog.shards() {
        let [(had, _), (has, chunks)] = [&held, &holds].map(|all| all.get(&shard.id).copied().unwrap_or_default());
        let bytes = shard_bytes(shard.id).saturating_add_signed(((has as f64 - had as f64) * weight) as i64);
        let (is_vacant, bytes) = (chunks == 0, if chunks == 0 { 0 } else { bytes });
        for id in shard.groups() {
            let load = gauges.group(id).map_or(0, |reading| reading.load);
            groups.push((id, GroupReading { bytes, load, is_vacant, ..GroupReading::default() }));
        }
    }
    Readings { groups, surveys }
}

/// Each old chunk is shared out evenly among the new ones that overlap it. The key that halves it is made up, since
/// only its shard knows the real one.
fn guess(range: KeyRange, id: OwnerId, old: Option<ChunkMap>, new: ChunkMap, gauges: &Gauges) -> ChunkReading {
    let mut guess = ChunkReading::default();
    let mut is_divisible = false;
    for source in old.into_iter().flat_map(|old| overlapping(old, &range)) {
        let Some(reading) = gauges.chunk(id, source) else { continue };
        if reading.range == range {
            return reading.clone();
        }
        let heirs = overlapping(new, &reading.range).count() as u64;
        is_divisible |= reading.middle.is_some() || (guess.documents > 0 && reading.documents > 0);
        guess.bytes += reading.bytes / heirs;
        guess.documents += reading.documents / heirs;
        guess.load += reading.load / heirs;
    }
    let middle = between(&range).filter(|_| is_divisible && guess.documents > 1);
    ChunkReading { middle: middle.map(|key| Cut { key, document: Vec::new() }), range, ..guess }
}

fn overlapping<'a>(chunks: ChunkMap<'a>, range: &KeyRange) -> impl Iterator<Item = Extent<'a>> {
    chunks.starting_at(&range.min).take_while(|extent| range.ends_after(&extent.chunk.min))
}

/// The mean of the bounds as fractions of base 256, if that lies strictly inside.
fn between(range: &KeyRange) -> Option<Vec<u8>> {
    let length = range.min.len().max(range.max.as_ref().map_or(0, Vec::len)) + 1;
    let digit = |key: &[u8], place: usize| u16::from(key.get(place).copied().unwrap_or(0));
    let (mut sum, mut carry) = (vec![0; length], 0);
    for place in (0..length).rev() {
        let total = digit(&range.min, place) + range.max.as_ref().map_or(255, |max| digit(max, place)) + carry;
        (sum[place], carry) = (total & 255, total >> 8);
    }
    let halve = |digit: u16| {
        let value = carry << 8 | digit;
        carry = value & 1;
        (value >> 1) as u8
    };
    let mean: Vec<_> = sum.into_iter().map(halve).collect();
    (range.min < mean && range.ends_after(&mean)).then_some(mean)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_half_of_a_range_can_be_halved_again() {
        for keeps_upper_half in [false, true] {
            for max in [None, Some(vec![7, 1]), Some(vec![255, 255])] {
                let mut range = KeyRange { min: vec![7], max };
                for _ in 0..64 {
                    let middle = between(&range).unwrap();
                    if keeps_upper_half { range.min = middle } else { range.max = Some(middle) }
                }
            }
        }
        assert_eq!(between(&KeyRange { min: vec![7], max: Some(vec![7, 0]) }), None);
    }
}
