//! What a derived collection may have, and how it takes up another source: in a shadow, which is then renamed.

use ballast_control::catalog::{Chunk, Collection, Cut, Deletion, Edit, Index, KeyField, Source};
use ballast_crds::{CollectionSpec, Kind, ResourceKey};

use super::{Effect, Hold, Layout};
use crate::balance::Scene;
use crate::indexes;
use crate::reception::has_stored_migrations;
use crate::status::{REBUILDING, derivation_of};

/// A shadow under steady writes is never quite level. It may take over with this many offsets more to pass than the
/// old copy has.
const TOLERATED_LAG: u64 = 1000;

pub(super) fn check_spec(spec: &CollectionSpec, shard_key: &[KeyField]) -> Result<(), Hold> {
    if spec.source.is_none() {
        return Ok(());
    }
    if shard_key.iter().any(|field| field.path != "_id") {
        let message =
            "the shardKey of a collection with a source can only be _id, since a deleting record has nothing else";
        return Err(Effect::Blocks.because("InvalidShardKey", message));
    }
    let mut indexes = spec.indexes.iter().filter_map(|index| indexes::stored(index).ok());
    indexes.try_for_each(|index| check_index(&index)).map_err(|why| Effect::Blocks.because("InvalidIndex", why))
}

/// For a client's change.
pub(super) fn check_revision(before: &Collection, after: &Collection) -> Result<(), String> {
    if before.source.is_none() {
        return Ok(());
    }
    if after.options != before.options {
        return Err("a collection with a source has no validator; put a $match in its pipeline".to_owned());
    }
    after.indexes.iter().try_for_each(check_index)
}

fn check_index(index: &Index) -> Result<(), String> {
    let refusal = |what: &str| Err(format!("the index {} of a collection with a source cannot {what}", index.name));
    if index.has_flag("unique") || index.has_flag("prepareUnique") {
        return refusal("be unique, since the order of partitions would decide which document stays");
    }
    index
        .option("expireAfterSeconds")
        .map_or(Ok(()), |_| refusal("expire documents, since only the topic deletes them"))
}

impl Layout<'_> {
    /// Holds for as long as `current` has another source than `wanted`.
    pub(super) fn follow_source(
        &mut self,
        key: &ResourceKey,
        wanted: Source,
        current: &Collection,
    ) -> Result<(), Hold> {
        let (catalog, is_met) = (self.catalog, current.source.as_ref() == Some(&wanted));
        let is_barred = current.change_topic.is_some();
        let shadow = catalog.shadow_of(&current.namespace);
        if let Some(outdated) = shadow.filter(|it| is_met || is_barred || !self.can_replace(it, current, &wanted)) {
            self.edit(key, Edit::DeleteCollection(outdated.namespace.clone(), outdated.id));
        }
        if is_met {
            return Ok(());
        }
        if is_barred {
            let message = "source cannot change while there is a changeTopic, which would miss what the switch changes";
            return Err(Effect::Harmless.because("SourceChangeUnsupported", message));
        }
        if shadow.is_none() && !catalog.is_renaming(&current.namespace) {
            self.cast_shadow(key, wanted, current).map_err(|hold| Hold { effect: Effect::Harmless, ..hold })?;
        }
        Err(Effect::Harmless.because(REBUILDING, "a copy with the new source is being built beside the old one"))
    }

    /// A shadow is cast again rather than changed. So its chunks never move, and none of its index builds can fail.
    fn can_replace(&self, shadow: &Collection, current: &Collection, wanted: &Source) -> bool {
        shadow.source.as_ref() == Some(wanted)
            && (shadow.kind, &shadow.shard_key) == (current.kind, &current.shard_key)
            && shadow.indexes.iter().map(|it| &it.spec).eq(current.indexes.iter().map(|it| &it.spec))
            && self.can_stay(shadow)
    }

    fn can_stay(&self, collection: &Collection) -> bool {
        let stays = |id| self.catalog.shard(id).is_some_and(|shard| !shard.is_draining);
        self.catalog.chunks(collection).shards().into_iter().all(stays)
    }

    /// Where `current` lies, with one chunk for each run on a shard.
    fn chunks_like(&self, current: &Collection) -> Result<Vec<Chunk>, Hold> {
        if !self.can_stay(current) {
            let message = "a copy with the new source will be built once the old one has left the draining shards";
            return Err(Effect::Harmless.because(REBUILDING, message));
        }
        let mut chunks: Vec<_> = self.catalog.chunks(current).iter().map(|extent| extent.chunk).collect();
        chunks.dedup_by_key(|chunk| chunk.shard);
        let anew = |it: &Chunk| Chunk::new(Cut { key: it.min.clone(), document: it.min_document.clone() }, it.shard);
        Ok(chunks.into_iter().map(anew).collect())
    }

    fn cast_shadow(&mut self, key: &ResourceKey, source: Source, current: &Collection) -> Result<(), Hold> {
        let (name, shard_key) = (current.namespace.shadow(), current.shard_key.clone());
        let built = |index: &Index| Index { proposal: 1, unbuilt: Default::default(), ..index.clone() };
        let mut shadow = Collection {
            source: Some(source),
            indexes: current.indexes.iter().map(built).collect(),
            next_index: current.next_index,
            ..self.new_collection(self.catalog, name, shard_key, current.kind, Some(key))?
        };
        // First chunks spread only hashed keys, and follow no tags of clients.
        if current.shard_key.iter().any(|field| !field.hashed) || !current.tags.is_empty() {
            shadow.chunks = self.chunks_like(current)?.into();
        }
        self.room.fit(self.catalog, None, &shadow).map_err(|full| Effect::Harmless.because("CatalogFull", full))?;
        self.edit(key, Edit::PutCollection(shadow));
        Ok(())
    }

    /// Whether the collection's resource wants just the shadow that it has.
    fn awaits_shadow(&self, current: &Collection) -> bool {
        let resource = self.collection_claims.get(&current.namespace);
        resource.map(|it| Kind::Collection.key(&it.metadata)).is_some_and(|key| {
            !self.changing.contains(&key)
                && self.holds.get(&key).into_iter().flatten().any(|it| it.reason == REBUILDING)
        })
    }

    /// Those whose collection is gone or has lost its resource, and those that would hold up a drain.
    pub(super) fn drop_stray_shadows(&mut self) {
        let catalog = self.catalog;
        for shadow in catalog.shadows() {
            let name = shadow.namespace.shadowed().filter(|name| self.collection_claims.contains_key(name));
            let is_orphan = name.and_then(|name| catalog.collection(&name)).is_none_or(|it| it.source.is_none());
            let is_in_the_way = !self.can_stay(shadow) && !catalog.is_renaming(&shadow.namespace);
            let drops_it = |edit: &Edit| matches!(edit, Edit::DeleteCollection(_, id) if *id == shadow.id);
            if (is_orphan || is_in_the_way) && !self.edits.iter().any(drops_it) {
                self.edits.push(Edit::DeleteCollection(shadow.namespace.clone(), shadow.id));
            }
        }
    }
}

/// Puts the shadows that have caught up in the places of their collections.
pub(super) fn switches(scene: &Scene) -> Vec<Edit> {
    let Scene { declared, catalog, observation, .. } = *scene;
    let pairs = catalog.shadows().filter_map(|it| Some((it, catalog.collection(&it.namespace.shadowed()?)?)));
    let due: Vec<_> = pairs.filter(|(shadow, current)| is_due(scene, shadow, current)).collect();
    let Some(layout) =
        (!due.is_empty() && !observation.is_unconfirmed).then(|| Layout::plan(declared, catalog)).flatten()
    else {
        return Vec::new();
    };
    let mut edits = Vec::new();
    for (shadow, current) in due.into_iter().filter(|(_, current)| layout.awaits_shadow(current)) {
        // Only its own topic could give the old copy back.
        if shadow.source.as_ref().map(|it| it.topic) != current.source.as_ref().map(|it| it.topic) {
            edits.push(layout.collection_deletion(current, Deletion { at: scene.now, is_replacement: true }));
        }
        let heir = Collection {
            namespace: current.namespace.clone(),
            version: shadow.version + 1,
            tags: current.tags.clone(),
            chunk_size: current.chunk_size,
            is_balanced: current.is_balanced,
            declaration: current.declaration.clone(),
            ..shadow.clone()
        };
        edits.push(Edit::BeginRename(shadow.namespace.clone(), heir));
    }
    edits
}

fn is_due(scene: &Scene, shadow: &Collection, current: &Collection) -> bool {
    let Scene { catalog, observation, .. } = *scene;
    let [new, old] = [shadow, current].map(|it| derivation_of(it, catalog, observation));
    let allowed_lag = TOLERATED_LAG + if old.sum.halt.is_none() { old.sum.lag } else { 0 };
    new.is_reported
        && new.sum.is_built
        && new.sum.halt.is_none()
        && new.sum.lag <= allowed_lag
        && current.indexes.iter().all(|index| index.unbuilt.is_empty())
        && has_stored_migrations(current, &observation.catalog, catalog)
}
