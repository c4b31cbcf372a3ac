//! Decides changes to collections and databases. MongoDB's rules are the router's; these are versions, resources and room.

use ballast_control::catalog::{Collection, Database, Declaration, Deletion, Edit, Namespace, ShardKind};
use ballast_control::messages::{Blueprint, CollectionChange, DatabaseChange, Denial, Ground, Revision, Seen};
use ballast_crds::{Kind, ResourceKey};

use super::Clerk;
use super::balancer::check_declared;
use crate::layout::declarations::Wish;
use crate::layout::derivations::check_revision;
use crate::layout::streams::{check_late_shard_key, peculiarity};
use crate::layout::{Effect, Hold};
use crate::status::DELETING;

impl Clerk<'_> {
    /// A first insert may come a moment before a resource has made its collection, or before the last of it is gone.
    pub(super) fn can_create(&self, namespace: &Namespace) -> Result<(), Hold> {
        self.layout.open_shards(None, ShardKind::Leader)?;
        let Some(key) = self.claimant(namespace).filter(|_| self.catalog.collection(namespace).is_none()) else {
            return Ok(());
        };
        match self.layout.declared.deletions.contains(&key) {
            true => Err(Effect::Blocks.because(DELETING, format!("deleting {key}"))),
            false => self.layout.zones_are_known(&key),
        }
    }

    /// The record as the change leaves it, or as it was before its deletion.
    pub(super) fn changed_collection(
        &mut self,
        namespace: &Namespace,
        change: &CollectionChange,
    ) -> Result<(Collection, Vec<Edit>), Denial> {
        // Shards go on reporting about a collection in the bin, under its hidden name.
        let is_report =
            matches!(change, CollectionChange::IndexBuilt { .. } | CollectionChange::ShardingDecided { .. });
        let current = self.catalog.record(namespace).filter(|it| is_report || it.is_shown()).cloned();
        let with_id = |id| {
            let missing = || Ground::Missing.because(format!("the collection {namespace} does not exist"));
            current.clone().filter(|current| current.id == id).ok_or_else(missing)
        };
        let changed = match change {
            CollectionChange::Create(_) if current.is_some() => {
                return Err(Ground::Exists.because(format!("the collection {namespace} already exists")));
            }
            CollectionChange::Create(blueprint) => self.created_collection(namespace, blueprint)?,
            CollectionChange::Revise(seen, revision) => self.revised(self.as_seen(namespace, *seen)?, revision)?,
            CollectionChange::Drop(id) => {
                let doomed = with_id(id.or(current.as_ref().map(|current| current.id)).unwrap_or_default())?;
                return self.deletion(&doomed).map(|edit| (doomed, vec![edit]));
            }
            CollectionChange::Rename { seen, to, replaces } => {
                let source = self.as_seen(namespace, *seen)?;
                let carried = self.catalog.chunks(&source).carry_to(to);
                let renamed = self.renamed(source, to, *replaces)?;
                let begin = Edit::BeginRename(namespace.clone(), renamed.clone());
                let replaced = self.replacement(to);
                return Ok((renamed, replaced.into_iter().chain([begin]).chain(carried).collect()));
            }
            CollectionChange::IndexBuilt { id, index, shard, failure } => {
                return Ok(
                    self.reported(with_id(*id)?, |clerk, it| clerk.note_build(it, *index, *shard, failure.as_ref()))
                );
            }
            CollectionChange::ShardingDecided { id, proposal, verdict } => {
                return Ok(self.reported(with_id(*id)?, |clerk, it| clerk.note_verdict(it, *proposal, verdict)));
            }
        };
        self.layout.room.fit(&self.catalog, current.as_ref(), &changed).map_err(|full| Ground::Full.because(full))?;
        Ok((changed.clone(), vec![Edit::PutCollection(changed)]))
    }

    pub(super) fn changed_database(&mut self, name: &str, change: &DatabaseChange) -> Result<Vec<Edit>, Denial> {
        let current = self.catalog.database(name);
        match *change {
            DatabaseChange::Pin(primary) => match current {
                Some(current) if current.primary == primary => Ok(Vec::new()),
                Some(_) => {
                    Err(Ground::Exists.because(format!("the database {name} already has another primary shard")))
                }
                None => {
                    self.catalog.shard(primary).map_or(Ok(()), check_declared)?;
                    let database = Database { name: name.to_owned(), primary };
                    self.layout
                        .room
                        .fit_database(&self.catalog, &database)
                        .map_err(|full| Ground::Full.because(full))?;
                    Ok(vec![Edit::PutDatabase(database)])
                }
            },
            DatabaseChange::Drop => {
                let deletions = self.catalog.collections_in(name).map(|collection| self.deletion(collection));
                deletions.chain(current.map(|_| Ok(Edit::ForgetDatabase(name.to_owned())))).collect()
            }
        }
    }

    fn as_seen(&self, namespace: &Namespace, seen: Seen) -> Result<Collection, Denial> {
        let current = self.catalog.collection(namespace).filter(|&current| Seen::from(current) == seen);
        current.cloned().ok_or_else(|| stale(namespace))
    }

    fn created_collection(&mut self, namespace: &Namespace, blueprint: &Blueprint) -> Result<Collection, Denial> {
        self.unclaimed_collection(namespace, "its status says why the collection does not exist")?;
        let (name, shard_key) = (namespace.clone(), blueprint.shard_key.clone());
        let mut collection = match blueprint.is_view {
            true => Collection::new(self.layout.collection_id(&self.catalog, namespace), name, Vec::new(), Vec::new()),
            false => {
                self.layout.new_collection(&self.catalog, name, shard_key, ShardKind::Leader, None).map_err(held)?
            }
        };
        (collection.options, collection.is_key_unique) = (blueprint.options.clone(), blueprint.is_key_unique);
        blueprint
            .indexes
            .iter()
            .for_each(|index| collection.add_index(index.name.clone(), index.spec.clone(), &self.catalog));
        collection.indexes.iter_mut().for_each(|index| index.unbuilt.clear());
        Ok(collection)
    }

    fn revised(&mut self, before: Collection, revision: &Revision) -> Result<Collection, Denial> {
        let mut after = Collection { version: before.version + 1, ..before.clone() };
        match revision {
            Revision::AddIndexes(new) => {
                new.iter().for_each(|it| after.add_index(it.name.clone(), it.spec.clone(), &self.catalog));
                if before.kind == ShardKind::AnyReplica && after.indexes.iter().any(|it| it.has_flag("unique")) {
                    return Err(Ground::Forbidden.because(
                        "an index cannot be unique with writes: AnyReplica, since two replicas could each accept the same key",
                    ));
                }
            }
            Revision::DropIndexes(ids) => {
                for dropped in after.indexes.extract_if(.., |index| ids.contains(&index.id)) {
                    after.declaration.indexes.remove(&dropped.name);
                }
            }
            Revision::Modify { options, index } => {
                after.options.clone_from(options);
                if let Some((id, spec)) = index {
                    after.indexes.iter_mut().filter(|it| it.id == *id).for_each(|it| it.spec.clone_from(spec));
                }
            }
            Revision::Shard { shard_key, is_unique } => {
                check_late_shard_key(&before).map_err(|why| Ground::Forbidden.because(why))?;
                self.check_at_rest(&before)?;
                let key = self.claimant(&before.namespace);
                self.layout.propose_shard_key(&mut after, shard_key.clone(), *is_unique, key.as_ref()).map_err(held)?;
            }
        }
        check_revision(&before, &after).map_err(|why| Ground::Forbidden.because(why))?;
        self.check_against_resource(&before, &after).map(|()| after)
    }

    /// A resource lets its collection be replaced by one that has all that it declares, as `$out` does it.
    fn renamed(&mut self, source: Collection, to: &Namespace, replaces: Option<Seen>) -> Result<Collection, Denial> {
        let target = self.catalog.collection(to);
        if target.map(Seen::from) != replaces || source.namespace == *to {
            return Err(stale(to));
        }
        check_plain(&source, "renamed")?;
        target.map_or(Ok(()), |target| check_plain(target, "replaced"))?;
        self.unclaimed_collection(&source.namespace, "it cannot be renamed")?;
        let declaration = target.filter(|_| self.claimant(to).is_some()).map(|target| target.declaration.clone());
        let declaration: Declaration = declaration.unwrap_or_default();
        let renamed = Collection { namespace: to.clone(), version: source.version + 1, declaration, ..source };
        match target {
            Some(target) => self.check_against_resource(target, &renamed)?,
            None => self.unclaimed_collection(to, "its status says why the collection does not exist")?,
        }
        self.layout.room.fit(&self.catalog, target, &renamed).map_err(|full| Ground::Full.because(full))?;
        Ok(renamed)
    }

    /// Puts the target of a rename in the bin, if its page has room for both. Otherwise the rename erases it.
    fn replacement(&mut self, name: &Namespace) -> Option<Edit> {
        let target = self.catalog.collection(name).filter(|it| self.layout.keeps(it))?;
        self.layout.room.keep(&self.catalog, target).ok()?;
        Some(self.layout.collection_deletion(target, Deletion { is_replacement: true, ..self.deleted_now() }))
    }

    /// No resource is a view's, which may be in its way.
    fn deletion(&self, collection: &Collection) -> Result<Edit, Denial> {
        if !collection.is_view() {
            self.unclaimed_collection(&collection.namespace, "delete that resource instead")?;
        }
        Ok(self.layout.collection_deletion(collection, self.deleted_now()))
    }

    fn check_against_resource(&self, before: &Collection, after: &Collection) -> Result<(), Denial> {
        let Some(resource) = self.layout.collection_claims.get(&before.namespace) else { return Ok(()) };
        let objection = match Wish::of(&resource.spec) {
            Ok(wish) => wish.objection(before, after),
            Err(_) => Some("mend its spec.indexes first".to_owned()),
        };
        objection.map_or(Ok(()), |advice| self.unclaimed_collection(&before.namespace, &advice))
    }

    fn claimant(&self, namespace: &Namespace) -> Option<ResourceKey> {
        self.layout.collection_claims.get(namespace).map(|resource| Kind::Collection.key(&resource.metadata))
    }

    pub(super) fn unclaimed_collection(&self, namespace: &Namespace, advice: &str) -> Result<(), Denial> {
        if namespace.is_hidden() {
            return Err(Ground::Forbidden.because(format!("the name {namespace} is reserved")));
        }
        let refusal =
            |key| Err(Ground::Forbidden.because(format!("the resource {key} declares {namespace}; {advice}")));
        self.claimant(namespace).map_or(Ok(()), refusal)
    }
}

/// What takes the place of a collection has none of its ties to topics, and is not merged with its other copies.
fn check_plain(collection: &Collection, verb: &str) -> Result<(), Denial> {
    let has = peculiarity(collection.kind, collection.source.is_some());
    has.or(collection.change_topic.as_ref().map(|_| "a changeTopic")).map_or(Ok(()), |has| {
        Err(Ground::Forbidden.because(format!("{} has {has}, so it cannot be {verb}", collection.namespace)))
    })
}

fn stale(namespace: &Namespace) -> Denial {
    Ground::Stale.because(format!("the collection {namespace} has changed meanwhile"))
}

fn held(hold: Hold) -> Denial {
    Ground::Forbidden.because(hold.message)
}
