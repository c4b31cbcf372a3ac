//! Gives each shard a sibling for Replay and one for AnyReplica, while a collection of that kind needs them.
//!
//! A sibling's name has its number of copies, which therefore never changes: majorities of three and of five need not
//! overlap. Another number makes new siblings, and the old ones drain.

use std::collections::{BTreeMap, BTreeSet};

use ballast_control::Durability;
use ballast_control::catalog::{Edit, Replication, Shard, ShardKind};
use ballast_crds::Kind;

use super::{Layout, namespace_of};
use crate::mirrors::mirrored;

/// No declared shard has such a name, since those end in a dash and a number.
fn sibling_name(shard: &Shard, kind: ShardKind) -> String {
    match kind {
        ShardKind::Leader => shard.name.clone(),
        ShardKind::Replay => format!("{}-replay", shard.name),
        ShardKind::AnyReplica => format!("{}-any{}", shard.name, shard.replication.replicas),
    }
}

impl<'a> Layout<'a> {
    pub(super) fn plan_siblings(&mut self) {
        let (catalog, kinds) = (self.catalog, self.kinds_in_use());
        let staying = catalog.shards().filter(|shard| shard.kind == ShardKind::Leader && !shard.is_draining);
        let siblings = staying.flat_map(|shard| kinds.iter().map(move |&kind| (shard, kind)));
        let mut wanted: BTreeMap<_, _> =
            siblings.map(|(shard, kind)| (sibling_name(shard, kind), self.wanted_sibling(shard, kind))).collect();
        for shard in catalog.shards().filter(|shard| shard.kind != ShardKind::Leader) {
            wanted.entry(shard.name.clone()).or_insert_with(|| Shard { is_draining: true, ..shard.clone() });
        }
        for shard in wanted.into_values().filter(|shard| catalog.shard(shard.id) != Some(shard)) {
            self.edit(&self.cluster_key(), Edit::PutShard(shard));
        }
    }

    /// Of the collections that exist, also in the bin, and of those that are about to.
    fn kinds_in_use(&self) -> BTreeSet<ShardKind> {
        let Self { declared, catalog, .. } = *self;
        let is_coming = |it: &&ballast_crds::Collection| {
            it.shard_kind() != ShardKind::Leader
                && mirrored(&it.metadata).is_none()
                && it.metadata.deletion_timestamp.is_none()
                && !declared.deletions.contains(&Kind::Collection.key(&it.metadata))
                && catalog.collection(&namespace_of(it)).is_none()
        };
        let coming = declared.collections.iter().filter(is_coming).map(ballast_crds::Collection::shard_kind);
        catalog.records().map(|it| it.kind).filter(|&kind| kind != ShardKind::Leader).chain(coming).collect()
    }

    fn wanted_sibling(&self, shard: &Shard, kind: ShardKind) -> Shard {
        let name = sibling_name(shard, kind);
        let id = self.shards.get(name.as_str()).map_or_else(|| self.owner_id("shard", &name), |current| current.id);
        let replicas = if kind == ShardKind::AnyReplica { shard.replication.replicas } else { 1 };
        // No follower's memory covers for a sole replica's page cache.
        let replication = Replication { replicas, min_in_sync: replicas / 2 + 1, durability: Durability::Disk };
        Shard { id, name, replication, kind, ..shard.clone() }
    }

    /// The shard that takes chunks of `kind` in the place of a declared one.
    pub(super) fn sibling(&self, shard: &Shard, kind: ShardKind) -> Option<&'a Shard> {
        let sibling = self.shards.get(sibling_name(shard, kind).as_str()).copied();
        sibling.filter(|it| kind == ShardKind::Leader || !it.is_draining)
    }
}
