//! Gives a collection the indexes, shard key and chunk size that its resource declares, and leaves clients' indexes alone.

use std::collections::BTreeSet;
use std::mem;

use ballast_control::catalog::{Catalog, Collection, Declaration, Index, KeyField, MAX_INDEXES, shard_key};
use ballast_crds::{CollectionSpec, Quantity};

use super::{Effect, Hold};
use crate::indexes::{self, are_equal, are_twins};
use crate::status::{BUILDING_INDEXES, SHARDING};

/// A resource's spec in the catalog's terms.
pub(super) struct Wish {
    pub shard_key: Vec<KeyField>,
    indexes: Vec<Index>,
    chunk_size: Option<u64>,
}

impl Wish {
    pub(super) fn of(spec: &CollectionSpec) -> Result<Self, Hold> {
        let invalid = |problem: String| Effect::Blocks.because("InvalidIndex", problem);
        let indexes: Vec<_> = spec.indexes.iter().map(indexes::stored).collect::<Result<_, _>>().map_err(invalid)?;
        let fields = spec.shard_key.iter().map(|key| KeyField { path: key.field.clone(), hashed: key.hashed });
        let shard_key: Vec<_> = fields.collect();
        for (at, index) in indexes.iter().enumerate() {
            if indexes[..at].iter().any(|earlier| earlier.name == index.name || are_twins(earlier, index)) {
                return Err(invalid(format!("index {} repeats the name or the definition of another", index.name)));
            }
            if index.forbids(&shard_key) {
                return Err(invalid(cannot_be_unique(index)));
            }
        }
        Ok(Self { shard_key, indexes, chunk_size: spec.chunk_size.as_ref().and_then(Quantity::bytes) })
    }

    /// Whether the resource asks for an index of this name, itself or for its shard key.
    pub(super) fn names(&self, name: &str) -> bool {
        self.indexes.iter().any(|index| index.name == name)
            || indexes::name_of(&indexes::for_shard_key(&self.shard_key)) == name
    }

    /// What a client's change would take further from the resource.
    pub(super) fn objection(&self, before: &Collection, after: &Collection) -> Option<String> {
        let key = after.coming_shard_key();
        if key != before.coming_shard_key() && !self.shard_key.is_empty() && key != self.shard_key {
            return Some("its shardKey differs".to_owned());
        }
        let is_met = |wanted: &Index, it: &Collection| it.index(&wanted.name).is_some_and(|it| are_equal(it, wanted));
        let is_barred = |wanted: &Index, it: &Collection| {
            let is_rival = |other: &Index| other.name == wanted.name || are_twins(other, wanted);
            !is_met(wanted, it) && (it.indexes.iter().any(is_rival) || wanted.forbids(it.coming_shard_key()))
        };
        let harmed = self.indexes.iter().find(|wanted| {
            (is_met(wanted, before) && !is_met(wanted, after))
                || (is_barred(wanted, after) && !is_barred(wanted, before))
        });
        if let Some(harmed) = harmed {
            return Some(format!("it lists the index {}, so change it there", harmed.name));
        }
        let is_new_obstacle = |index: &Index| index.forbids(&self.shard_key) && before.index(&index.name).is_none();
        let is_due = key.is_empty() && after.indexes.iter().any(is_new_obstacle);
        is_due.then(|| "a unique index must start with its shardKey".to_owned())
    }

    /// Returns why some of the indexes are not built.
    pub(super) fn apply_indexes(
        &self,
        catalog: &Catalog,
        collection: &mut Collection,
        resource: &str,
        generation: i64,
    ) -> Vec<Hold> {
        let declaration = &mut collection.declaration;
        if declaration.resource != resource {
            *declaration = Declaration { resource: resource.to_owned(), ..Declaration::default() };
        }
        if mem::replace(&mut declaration.generation, generation) != generation {
            declaration.failed_indexes.clear();
            declaration.failed_shard_key = None;
        }
        let listed = mem::take(&mut declaration.indexes);
        for name in listed.iter().filter(|&name| self.indexes.iter().all(|index| index.name != *name)) {
            remove(collection, name);
        }
        let mut holds = Vec::new();
        for wanted in &self.indexes {
            let outcome = put(catalog, collection, wanted, &listed);
            if outcome.is_ok() || listed.contains(&wanted.name) {
                collection.declaration.indexes.insert(wanted.name.clone());
            }
            holds.extend(outcome.and_then(|()| built(collection, &wanted.name)).err());
        }
        holds
    }

    /// A size that a client has set stays, unless the resource has one.
    pub(super) fn apply_chunk_size(&self, collection: &mut Collection) {
        let had_one = mem::replace(&mut collection.declaration.has_chunk_size, self.chunk_size.is_some());
        if had_one || self.chunk_size.is_some() {
            collection.chunk_size = self.chunk_size;
        }
    }

    /// Adds the index that the shard key needs, if there is none. It has `Ok` once that is built.
    pub(super) fn prepare_shard_key(&self, catalog: &Catalog, collection: &mut Collection) -> Result<(), Hold> {
        let refused = |cause: String| Effect::Blocks.because("ShardingFailed", format!("cannot set shardKey: {cause}"));
        let unique = collection.indexes.iter().find(|index| index.forbids(&self.shard_key));
        if let Some(cause) = unique.map(cannot_be_unique).or(collection.declaration.failed_shard_key.clone()) {
            return Err(refused(cause));
        }
        if shard_key::is_id(&self.shard_key) {
            return Ok(());
        }
        if let Some(index) = collection.indexes.iter().find(|index| index.supports(&self.shard_key)) {
            return built(collection, &index.name);
        }
        let index = indexes::stored(&indexes::for_shard_key(&self.shard_key)).map_err(refused)?;
        if collection.index(&index.name).is_some() {
            return Err(refused(format!(
                "it needs an index, and the index {} is sparse, partial or hidden",
                index.name
            )));
        }
        put(catalog, collection, &index, &BTreeSet::new())?;
        built(collection, &index.name)
    }
}

pub(super) fn awaited_verdict() -> Hold {
    Effect::Blocks.because(SHARDING, "the collection's shard is checking the shard key")
}

fn cannot_be_unique(index: &Index) -> String {
    format!("the unique index {} does not start with the shard key", index.name)
}

/// Keeps the last index that supports the shard key. Tells whether the name is free.
fn remove(collection: &mut Collection, name: &str) -> bool {
    let key = collection.coming_shard_key();
    let mut supporters = collection.indexes.iter().filter(|index| index.supports(key) && index.unbuilt.is_empty());
    let is_needed = !key.is_empty()
        && !shard_key::is_id(key)
        && supporters.next().is_some_and(|first| first.name == name)
        && supporters.next().is_none();
    if !is_needed && collection.index(name).is_some() {
        collection.indexes.retain(|index| index.name != name);
        collection.version += 1;
    }
    !is_needed
}

/// Only an index that the resource has `listed` before may be built anew.
fn put(catalog: &Catalog, collection: &mut Collection, wanted: &Index, listed: &BTreeSet<String>) -> Result<(), Hold> {
    let name = &wanted.name;
    let conflict = |problem: String| Err(Effect::Blocks.because("IndexConflict", problem));
    if let Some(twin) = collection.indexes.iter_mut().find(|index| are_twins(index, wanted)) {
        if twin.name != *name {
            return conflict(format!("index {name} already exists under the name {}; give it that name", twin.name));
        }
        if !are_equal(twin, wanted) {
            twin.spec.clone_from(&wanted.spec);
            collection.version += 1;
        }
        return Ok(());
    }
    if wanted.forbids(collection.coming_shard_key()) {
        return conflict(cannot_be_unique(wanted));
    }
    if collection.index(name).is_some() && !(listed.contains(name) && remove(collection, name)) {
        return conflict(format!("an index named {name} already exists with another definition; choose another name"));
    }
    if collection.indexes.len() >= MAX_INDEXES {
        return conflict(format!("there is no room for index {name}: the limit is {MAX_INDEXES} besides _id_"));
    }
    if !collection.declaration.failed_indexes.contains_key(name) {
        // A version for each, so that each fails alone.
        collection.version += 1;
        collection.add_index(name.clone(), wanted.spec.clone(), catalog);
    }
    Ok(())
}

fn built(collection: &Collection, name: &str) -> Result<(), Hold> {
    match (collection.index(name), collection.declaration.failed_indexes.get(name)) {
        (Some(index), _) if index.unbuilt.is_empty() => Ok(()),
        (None, Some(cause)) => {
            Err(Effect::Blocks.because("IndexBuildFailed", format!("cannot build index {name}: {cause}")))
        }
        _ => Err(Effect::Blocks.because(BUILDING_INDEXES, format!("index {name} is being built"))),
    }
}
