//! Places a collection's first chunks, and checks that its chunks follow the ShardZones.

use std::collections::BTreeMap;

use ballast_control::OwnerId;
use ballast_control::catalog::{Catalog, Chunk, Collection, Cut, KeyField};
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
    for chunk in catalog.collections().flat_map(|collection| &collection.chunks) {
        *usage.entry(chunk.shard).or_default() += 1;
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
        home: Option<OwnerId>,
        key: Option<&ResourceKey>,
    ) -> Result<Vec<Chunk>, Hold> {
        let spans = self.checked_spans(key, shard_key, Effect::Blocks)?;
        key.map_or(Ok(()), |key| self.zones_are_known(key))?;
        let shards = spans.iter().map(|span| self.shard_ids(span.zone).ok_or_else(|| self.awaited_shards(span.zone)));
        let shards: Vec<_> = shards.collect::<Result<_, _>>()?;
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
                chunks.push(Chunk::new(Cut { key: cut.encoded, document: cut.document.into_bytes() }, shard));
            }
        }
        Ok(chunks)
    }

    /// Ranges that cannot be followed block their zones, and have `effect` on the collection.
    fn checked_spans(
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

    pub(super) fn awaited_shards(&self, zone: Option<&ShardZone>) -> Hold {
        self.awaited_nodes.clone().unwrap_or_else(|| match zone.map(zone_name) {
            Some(zone) => {
                Effect::Blocks.because("WaitingForZone", format!("waiting for the shards of ShardZone {zone}"))
            }
            None => Effect::Blocks.because(CREATING, "waiting for the cluster's shards"),
        })
    }

    pub(super) fn check_chunks(&mut self, key: &ResourceKey, collection: &Collection) -> Result<(), Hold> {
        let catalog = self.catalog;
        for span in self.checked_spans(Some(key), &collection.shard_key, Effect::Harmless)? {
            let chunks = collection.chunks[collection.chunk_index(&span.min.encoded)..].iter();
            let chunks = chunks.take_while(|chunk| span.max.as_ref().is_none_or(|max| chunk.min < max.encoded));
            let mut shards = chunks.filter_map(|chunk| catalog.shard(chunk.shard));
            let Some(shard) = shards.find(|shard| shard.zone.as_deref() != span.zone.map(zone_name)) else { continue };
            let home =
                span.zone.map_or("outside every zone".to_owned(), |zone| format!("in ShardZone {}", zone_name(zone)));
            let message = format!(
                "keys of {} that belong {home} are on shard {}, and moving chunks is not supported",
                collection.namespace, shard.name
            );
            if let Some(zone) = span.zone {
                self.hold(&Kind::ShardZone.key(&zone.metadata), Effect::Blocks.because("MoveUnsupported", &message));
            }
            self.hold(key, Effect::NeedsMove.because("MoveUnsupported", message));
        }
        Ok(())
    }
}
