//! Creates and deletes collections, and checks that their chunks follow the ShardZones.

use std::collections::BTreeMap;

use ballast_control::OwnerId;
use ballast_control::catalog::{Chunk, Collection, Edit, KeyField, Namespace};
use ballast_crds::{KeyRange, Kind, ResourceKey, ShardZone};

use super::chunks::{Span, spans};
use super::shards::zone_name;
use super::{Effect, Hold, Layout};

type Ranges<'a> = Vec<(&'a ShardZone, &'a KeyRange)>;
/// How many chunks each shard holds.
type Usage = BTreeMap<OwnerId, usize>;

pub(crate) fn namespace_of(resource: &ballast_crds::Collection) -> Namespace {
    Namespace { database: resource.spec.database.clone(), collection: resource.collection_name().to_owned() }
}

impl<'a> Layout<'a> {
    pub(super) fn plan_collections(&mut self) {
        let Self { declared, catalog, .. } = *self;
        let mut ranges = BTreeMap::<&str, Ranges<'a>>::new();
        for zone in &declared.zones {
            zone.spec.ranges.iter().for_each(|range| ranges.entry(&range.collection).or_default().push((zone, range)));
        }
        let mut usage = Usage::new();
        for chunk in catalog.collections().flat_map(|collection| &collection.chunks) {
            *usage.entry(chunk.shard).or_default() += 1;
        }
        let owners =
            self.owners(Kind::Collection, &declared.collections, |it| (&it.metadata, namespace_of(it).to_string()));
        for (key, resource) in owners {
            if declared.deletions.contains(&key) {
                if let Some(current) = catalog.collection(&namespace_of(resource)) {
                    self.edit(&key, Edit::DeleteCollection(current.namespace.clone(), current.id));
                }
                continue;
            }
            let ranges = ranges.remove(key.name.as_str()).unwrap_or_default();
            if let Err(hold) = self.plan_collection(&key, resource, &ranges, &mut usage) {
                self.hold(&key, hold);
            }
        }
        for (zone, range) in ranges.into_values().flatten() {
            let message = format!("a range names Collection {}, which this cluster does not have", range.collection);
            self.hold(&Kind::ShardZone.key(&zone.metadata), Effect::Harmless.because("CollectionMissing", message));
        }
    }

    fn plan_collection(
        &mut self,
        key: &ResourceKey,
        resource: &ballast_crds::Collection,
        ranges: &Ranges<'a>,
        usage: &mut Usage,
    ) -> Result<(), Hold> {
        let namespace = namespace_of(resource);
        let fields = resource.spec.shard_key.iter();
        let shard_key: Vec<_> = fields.map(|key| KeyField { path: key.field.clone(), hashed: key.hashed }).collect();
        if let Some(current) = self.catalog.collection(&namespace) {
            if !shard_key.is_empty() && shard_key != current.shard_key {
                let message = match current.shard_key.is_empty() {
                    true => "sharding an existing collection is not supported, so it stays on one shard",
                    false => "the collection already exists with another shard key, which cannot be changed",
                };
                self.hold(key, Effect::Harmless.because("ShardKeyChangeUnsupported", message));
            }
            let spans = self.checked_spans(key, &current.shard_key, ranges, Effect::Harmless)?;
            self.check_chunks(key, current, &spans);
            return Ok(());
        }
        let spans = self.checked_spans(key, &shard_key, ranges, Effect::Blocks)?;
        if self.declared.fresh.contains(key) {
            return Err(Effect::Blocks.because("Creating", "waiting a moment for ShardZones that were applied with it"));
        }
        let shards = spans.iter().map(|span| self.shard_ids(span.zone).ok_or_else(|| self.awaited_shards(span.zone)));
        let shards: Vec<_> = shards.collect::<Result<_, _>>()?;
        let chunks =
            spans.iter().zip(shards).flat_map(|(span, shards)| first_chunks(span, &shard_key, shards, usage)).collect();
        let id = self.owner_id("collection", &namespace.to_string());
        self.edit(key, Edit::PutCollection(Collection::new(id, namespace, shard_key, chunks)));
        Ok(())
    }

    /// Ranges that cannot be followed block their zones, and have `effect` on the collection.
    fn checked_spans(
        &mut self,
        key: &ResourceKey,
        shard_key: &[KeyField],
        ranges: &Ranges<'a>,
        effect: Effect,
    ) -> Result<Vec<Span<'a>>, Hold> {
        spans(shard_key, ranges).map_err(|bad| {
            for zone in bad.zones {
                let hold = Effect::Blocks.because("InvalidRange", format!("{key}: {}", bad.problem));
                self.hold(&Kind::ShardZone.key(&zone.metadata), hold);
            }
            effect.because("InvalidRange", bad.problem)
        })
    }

    fn awaited_shards(&self, zone: Option<&ShardZone>) -> Hold {
        self.awaited_nodes.clone().unwrap_or_else(|| match zone.map(zone_name) {
            Some(zone) => {
                Effect::Blocks.because("WaitingForZone", format!("waiting for the shards of ShardZone {zone}"))
            }
            None => Effect::Blocks.because("Creating", "waiting for the cluster's shards"),
        })
    }

    fn check_chunks(&mut self, key: &ResourceKey, collection: &Collection, spans: &[Span<'_>]) {
        let catalog = self.catalog;
        for span in spans {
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
    }
}

fn first_chunks(span: &Span<'_>, shard_key: &[KeyField], mut shards: Vec<OwnerId>, usage: &mut Usage) -> Vec<Chunk> {
    shards.sort_by_key(|shard| usage.get(shard).copied());
    let chunks = span.cuts(shard_key, shards.len()).into_iter().zip(shards).map(|(cut, shard)| {
        *usage.entry(shard).or_default() += 1;
        Chunk { min: cut.encoded, min_document: cut.document.into_bytes(), shard }
    });
    chunks.collect()
}
