//! Places a collection's first chunks, as the ranges of ShardZones say.

use std::collections::BTreeMap;

use ballast_control::OwnerId;
use ballast_control::catalog::{Catalog, Chunk, KeyField, ShardKind};
use ballast_crds::{KeyRange, Kind, ResourceKey, ShardZone};

use super::chunks::{Span, spans};
use super::shards::zone_name;
use super::{Effect, Hold, Layout};
use crate::status::CREATING;

/// By the name of the Collection resource.
pub(super) type Ranges<'a> = BTreeMap<&'a str, Vec<(&'a ShardZone, &'a KeyRange)>>;
/// How many chunks each shard holds.
pub(super) type Usage = BTreeMap<OwnerId, usize>;

pub(super) fn ranges_of(zones: &[ShardZone]) -> Ranges<'_> {
    let mut ranges = Ranges::new();
    for zone in zones {
        zone.spec.ranges.iter().for_each(|range| ranges.entry(&range.collection).or_default().push((zone, range)));
    }
    ranges
}

fn usage_of(catalog: &Catalog) -> Usage {
    let mut usage = Usage::new();
    for extent in catalog.collections().flat_map(|collection| catalog.chunks(collection).iter()) {
        *usage.entry(extent.chunk.shard).or_default() += 1;
    }
    usage
}

impl<'a> Layout<'a> {
    pub(super) fn check_range_names(&mut self) {
        if self.ranges.is_empty() {
            return;
        }
        let mut strays = self.ranges.clone();
        for name in self.declared.collections.iter().filter_map(|it| it.metadata.name.as_deref()) {
            strays.remove(name);
        }
        for (zone, range) in strays.into_values().flatten() {
            let message = format!("a range names Collection {}, which this cluster does not have", range.collection);
            self.hold(&Kind::ShardZone.key(&zone.metadata), Effect::Harmless.because("CollectionMissing", message));
        }
    }

    /// Keys outside every zone go to the shards with the fewest chunks, or to `home` if they make one chunk.
    pub(super) fn first_chunks(
        &mut self,
        shard_key: &[KeyField],
        kind: ShardKind,
        home: Option<OwnerId>,
        key: Option<&ResourceKey>,
    ) -> Result<Vec<Chunk>, Hold> {
        let spans = self.checked_spans(key, shard_key, Effect::Blocks)?;
        key.map_or(Ok(()), |key| self.zones_are_known(key))?;
        let shards = spans.iter().map(|span| self.open_shards(span.zone, kind));
        let shards: Vec<_> = shards.collect::<Result<_, _>>()?;
        let home = home.and_then(|id| self.catalog.shard(id)).filter(|shard| !shard.is_draining);
        let home = home.and_then(|shard| self.sibling(shard, kind)).map(|shard| shard.id);
        let usage = self.usage.get_or_insert_with(|| usage_of(self.catalog));
        let mut chunks = Vec::new();
        for (span, mut shards) in spans.iter().zip(shards) {
            shards.sort_by_key(|shard| usage.get(shard).copied());
            let cuts = span.cuts(shard_key, shards.len());
            if let Some(home) = home.filter(|_| spans.len() == 1 && span.zone.is_none() && cuts.len() == 1) {
                shards.insert(0, home);
            }
            for (cut, shard) in cuts.into_iter().zip(shards) {
                *usage.entry(shard).or_default() += 1;
                chunks.push(Chunk::new(cut.into(), shard));
            }
        }
        Ok(chunks)
    }

    /// Ranges that cannot be followed block their zones, and have `effect` on the collection.
    pub(super) fn checked_spans(
        &mut self,
        key: Option<&ResourceKey>,
        shard_key: &[KeyField],
        effect: Effect,
    ) -> Result<Vec<Span<'a>>, Hold> {
        let ranges = key.and_then(|key| self.ranges.get(key.name.as_str()));
        spans(shard_key, ranges.map_or(&[], Vec::as_slice)).map_err(|bad| {
            for (zone, key) in bad.zones.into_iter().filter_map(|zone| Some((zone, key?))) {
                let hold = Effect::Blocks.because("InvalidRange", format!("{key}: {}", bad.problem));
                self.hold(&Kind::ShardZone.key(&zone.metadata), hold);
            }
            effect.because("InvalidRange", bad.problem)
        })
    }

    /// The shards for new keys of a zone. It takes none while its selector cannot be met.
    pub(super) fn open_shards(&self, zone: Option<&ShardZone>, kind: ShardKind) -> Result<Vec<OwnerId>, Hold> {
        let shards = self.shard_ids(zone, kind).filter(|_| zone.is_none() || self.check_selector(zone).is_ok());
        shards.ok_or_else(|| self.awaited_shards(zone))
    }

    fn awaited_shards(&self, zone: Option<&ShardZone>) -> Hold {
        self.awaited_nodes.clone().unwrap_or_else(|| match zone.map(zone_name) {
            Some(zone) => {
                Effect::Blocks.because("WaitingForZone", format!("waiting for the shards of ShardZone {zone}"))
            }
            None => Effect::Blocks.because(CREATING, "waiting for the cluster's shards"),
        })
    }
}
