//! Creates, changes and deletes collections as their resources say.

use std::collections::BTreeSet;

use ballast_control::OwnerId;
use ballast_control::catalog::{
    Catalog, Collection, Declaration, Deletion, Edit, KeyField, Namespace, PageId, ShardKind, Sharding,
};
use ballast_crds::{Kind, ResourceKey};

use super::declarations::{Wish, awaited_verdict};
use super::streams::{check_kind, check_late_shard_key};
use super::{Effect, Hold, Layout};
use crate::indexes;
use crate::mirrors::{made_for, mirrored};
use crate::status::{CREATING, SHARDING, UPDATING};

pub(crate) fn namespace_of(resource: &ballast_crds::Collection) -> Namespace {
    Namespace { database: resource.spec.database.clone(), collection: resource.collection_name().to_owned() }
}

impl<'a> Layout<'a> {
    pub(super) fn plan_collections(&mut self) {
        let declared = self.declared;
        let (mirrors, applied): (Vec<_>, Vec<_>) =
            declared.collections.iter().partition(|it| mirrored(&it.metadata).is_some());
        for (key, resource) in self.owners(Kind::Collection, applied, |it| (&it.metadata, namespace_of(it).to_string()))
        {
            self.collection_claims.insert(namespace_of(resource), resource);
            if let Err(hold) = self.plan_claimed(&key, resource) {
                self.hold(&key, hold);
            }
        }
        mirrors.into_iter().for_each(|mirror| self.plan_mirrored(mirror));
        self.plan_tags();
        self.check_range_names();
    }

    fn plan_claimed(&mut self, key: &ResourceKey, resource: &ballast_crds::Collection) -> Result<(), Hold> {
        let namespace = namespace_of(resource);
        let current = self.settled_collection(key, &namespace)?;
        if self.declared.deletions.contains(key) {
            let is_own = |it: &&Collection| {
                (it.declaration.is_owner && it.declaration.resource == key.name)
                    || made_for(&resource.metadata) == Some(it.id)
            };
            if let Some(current) = current.filter(is_own) {
                self.delete_collection(key, current);
            } else if let Some(current) = current.filter(|it| it.declaration.resource == key.name) {
                // A later resource of the same name starts afresh.
                self.edit(
                    key,
                    Edit::PutCollection(Collection { declaration: Declaration::default(), ..current.clone() }),
                );
            }
            return Ok(());
        }
        // A new operator sees the resource of an erased collection before it has confirmed the deletion again.
        if current.is_none() && resource.metadata.deletion_timestamp.is_some() {
            return Ok(());
        }
        let wish = Wish::of(&resource.spec)?;
        super::derivations::check_spec(&resource.spec, &wish.shard_key)?;
        let mut wanted = match current {
            Some(view) if view.is_view() => {
                return Err(Effect::Blocks.because("NameTaken", format!("{namespace} is a view")));
            }
            Some(current) => {
                check_kind(resource, current)?;
                current.clone()
            }
            None => self.founded_collection(key, resource, wish.shard_key.clone())?,
        };
        let mut holds =
            wish.apply_indexes(self.catalog, &mut wanted, &key.name, resource.metadata.generation.unwrap_or_default());
        wish.apply_chunk_size(&mut wanted);
        if current.is_some() {
            holds.extend(self.follow_streams(key, resource, &mut wanted));
            holds.extend(self.plan_shard_key(key, &wish, &mut wanted).err());
        } else if !wish.shard_key.is_empty() {
            // The index that it adds is empty, and so built.
            let declared = wanted.indexes.len();
            holds.extend(wish.prepare_shard_key(self.catalog, &mut wanted).err());
            wanted.indexes[declared..].iter_mut().for_each(|index| index.unbuilt.clear());
        }
        // Whoever deletes a resource that is not yet the owner counts on the data staying.
        let adopts = holds.is_empty() && resource.metadata.deletion_timestamp.is_none();
        wanted.declaration.is_owner |= current.is_none() || adopts;
        holds.into_iter().for_each(|hold| self.hold(key, hold));
        if Some(&wanted) != current {
            self.room
                .fit(self.catalog, current, &wanted)
                .map_err(|full| Effect::Blocks.because("CatalogFull", full))?;
            self.edit(key, Edit::PutCollection(wanted));
        }
        Ok(())
    }

    /// It waits for the end of a rename, which tells by the new name whether the record under the old one may go.
    fn delete_collection(&mut self, key: &ResourceKey, collection: &Collection) {
        self.changing.insert(key.clone());
        if !self.catalog.is_renaming(&collection.namespace) {
            self.edits.push(self.collection_deletion(collection, Deletion::UNDATED));
        }
    }

    /// The old name of a collection that is being renamed is neither taken nor free.
    fn settled_collection(&mut self, key: &ResourceKey, name: &Namespace) -> Result<Option<&'a Collection>, Hold> {
        if self.catalog.renames().any(|(old, _)| old == name) {
            self.changing.insert(key.clone());
            return Err(Effect::Blocks.because(UPDATING, "a collection of this name is being renamed"));
        }
        Ok(self.catalog.collection(name))
    }

    fn plan_shard_key(&mut self, key: &ResourceKey, wish: &Wish, collection: &mut Collection) -> Result<(), Hold> {
        if wish.shard_key.is_empty() || wish.shard_key == collection.shard_key {
            return Ok(());
        }
        if !collection.shard_key.is_empty() {
            let message = "the collection already exists with another shard key, which cannot be changed";
            return Err(Effect::Harmless.because("ShardKeyChangeUnsupported", message));
        }
        check_late_shard_key(collection).map_err(|why| Effect::Harmless.because("ShardKeyChangeUnsupported", why))?;
        if collection.sharding.is_none() {
            wish.prepare_shard_key(self.catalog, collection)?;
            if self.catalog.chunks(collection).migrations().next().is_some() {
                return Err(Effect::Blocks.because(SHARDING, "the collection is moving to another shard"));
            }
            self.propose_shard_key(collection, wish.shard_key.clone(), false, Some(key))?;
        }
        Err(awaited_verdict())
    }

    /// A mirror changes nothing. Its indexes are noted, so that a user who takes one out of it drops that index.
    fn plan_mirrored(&mut self, mirror: &ballast_crds::Collection) {
        if mirror.spec.indexes.is_empty() && self.declared.deletions.is_empty() {
            return;
        }
        let (key, namespace) = (Kind::Collection.key(&mirror.metadata), namespace_of(mirror));
        let current = self.settled_collection(&key, &namespace).ok().flatten();
        let is_mirrored = |it: &&Collection| mirrored(&mirror.metadata) == Some(it.id);
        let Some(current) = current.filter(is_mirrored).filter(|_| !self.collection_claims.contains_key(&namespace))
        else {
            return;
        };
        if self.declared.deletions.contains(&key) {
            return self.delete_collection(&key, current);
        }
        let names = mirror.spec.indexes.iter().map(indexes::name_of);
        let indexes: BTreeSet<_> = names.filter(|name| current.index(name).is_some()).collect();
        let noted = &current.declaration;
        if indexes != noted.indexes || (!indexes.is_empty() && noted.resource != key.name) {
            let declaration = Declaration { resource: key.name.clone(), indexes, ..Declaration::default() };
            let wanted = Collection { declaration, ..current.clone() };
            if self.room.fit(self.catalog, Some(current), &wanted).is_ok() {
                self.edits.push(Edit::PutCollection(wanted));
            }
        }
    }

    /// `catalog` is the layout's, or one with later edits. `key` is the resource that ShardZones may name.
    pub(super) fn new_collection(
        &mut self,
        catalog: &Catalog,
        namespace: Namespace,
        shard_key: Vec<KeyField>,
        kind: ShardKind,
        key: Option<&ResourceKey>,
    ) -> Result<Collection, Hold> {
        let primary = catalog.database(&namespace.database).map(|database| database.primary);
        let chunks = self.first_chunks(&shard_key, kind, primary, key)?;
        Ok(Collection {
            kind,
            ..Collection::new(self.collection_id(catalog, &namespace), namespace, shard_key, chunks)
        })
    }

    /// A name can be used again only after a departure, and an earlier id may live on under another name.
    pub(super) fn collection_id(&self, catalog: &Catalog, namespace: &Namespace) -> OwnerId {
        let departures = catalog.pages.get(&PageId::of_collection(namespace)).map_or(0, |page| page.departures);
        self.owner_id("collection", &format!("{departures} {namespace}"))
    }

    pub(super) fn propose_shard_key(
        &mut self,
        collection: &mut Collection,
        shard_key: Vec<KeyField>,
        is_unique: bool,
        key: Option<&ResourceKey>,
    ) -> Result<(), Hold> {
        let home = self.catalog.chunks(collection).shards().pop_first();
        let chunks_if_empty = self.first_chunks(&shard_key, collection.kind, home, key)?;
        collection.version += 1;
        collection.sharding = Some(Sharding { proposal: collection.version, shard_key, is_unique, chunks_if_empty });
        Ok(())
    }

    pub(super) fn zones_are_known(&self, key: &ResourceKey) -> Result<(), Hold> {
        match self.declared.fresh.contains(key) {
            true => Err(Effect::Blocks.because(CREATING, "waiting a moment for ShardZones that were applied with it")),
            false => Ok(()),
        }
    }
}
