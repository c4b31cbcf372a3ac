//! Creates the general shards and those of each ShardZone, and marks the others for the balancer to empty.

use std::collections::BTreeSet;

use ballast_control::OwnerId;
use ballast_control::catalog::{Database, Edit, Node, Shard, ShardKind};
use ballast_crds::{Kind, ReplicationSpec, ResourceKey, ShardZone};

use super::replication::check_node_count;
use super::{Hold, Layout};

pub(crate) fn zone_name(zone: &ShardZone) -> &str {
    zone.metadata.name.as_deref().unwrap_or_default()
}

/// With no zone, every node is selected.
pub(crate) fn selects(zone: Option<&ShardZone>, node: &Node) -> bool {
    zone.iter().flat_map(|zone| &zone.spec.node_selector).all(|(label, value)| node.labels.get(label) == Some(value))
}

impl Layout<'_> {
    pub(super) fn plan_shards(&mut self) {
        let zones = || [None].into_iter().chain(self.declared.zones.iter().map(Some));
        let declared: BTreeSet<_> = zones().flat_map(|zone| self.shard_names(zone)).collect();
        for zone in zones().collect::<Vec<_>>() {
            self.plan_shards_of(zone);
        }
        for shard in self.catalog.shards().filter(|it| it.kind == ShardKind::Leader && !declared.contains(&it.name)) {
            self.plan_existing_shard(&self.cluster_key(), shard, true);
        }
        self.replace_draining_primaries();
    }

    fn plan_existing_shard(&mut self, key: &ResourceKey, current: &Shard, is_surplus: bool) {
        let replication = self.changed_replication(key, current.replication, ReplicationSpec::default());
        // A node count that is too low for its replicas cannot come about, so nothing moves for it.
        let follows_nodes = current.zone.is_none() && self.declared.cluster.spec.shards.is_none();
        let is_refused = follows_nodes && usize::from(replication.replicas) > self.declared_node_count();
        let is_draining = is_surplus && !is_refused;
        if (replication, is_draining) != (current.replication, current.is_draining) {
            self.edit(key, Edit::PutShard(Shard { replication, is_draining, ..current.clone() }));
        }
    }

    fn replace_draining_primaries(&mut self) {
        let catalog = self.catalog;
        let homeless = catalog.databases().filter(|it| catalog.shard(it.primary).is_none_or(|shard| shard.is_draining));
        let general = self.shard_ids(None, ShardKind::Leader).unwrap_or_default();
        for (database, &primary) in homeless.zip(general.iter().cycle()) {
            self.edit(&self.cluster_key(), Edit::PutDatabase(Database { primary, ..database.clone() }));
        }
    }

    fn plan_shards_of(&mut self, zone: Option<&ShardZone>) {
        let key = zone.map_or_else(|| self.cluster_key(), |zone| Kind::ShardZone.key(&zone.metadata));
        let replication = self.replication(ReplicationSpec::default());
        let room = self.nodes_are_known().and_then(|()| self.check_selector(zone));
        // Nodes that are still to come may be those that the selector lacks.
        let selector = if zone.is_some() && self.awaited_nodes.is_none() { room.clone() } else { Ok(()) };
        for name in self.shard_names(zone) {
            match (self.shards.get(name.as_str()).copied(), &room) {
                (Some(current), _) => {
                    self.plan_existing_shard(&key, current, false);
                    let is_placed = self.catalog.group(Shard::group(current.id)).is_some();
                    if let Err(hold) = if is_placed { &selector } else { &room } {
                        self.hold(&key, hold.clone());
                    }
                }
                (None, Ok(())) => {
                    let zone = zone.map(|zone| zone_name(zone).to_owned());
                    self.edit(
                        &key,
                        Edit::PutShard(Shard {
                            id: self.owner_id("shard", &name),
                            name,
                            zone,
                            tags: BTreeSet::new(),
                            is_draining: false,
                            replication,
                            kind: ShardKind::Leader,
                        }),
                    );
                }
                (None, Err(hold)) => self.hold(&key, hold.clone()),
            }
        }
    }

    pub(super) fn check_selector(&self, zone: Option<&ShardZone>) -> Result<(), Hold> {
        let selected = self.catalog.nodes().filter(|node| selects(zone, node)).count();
        check_node_count(self.replication(ReplicationSpec::default()), selected, "nodeSelector matches")
    }

    fn shard_names(&self, zone: Option<&ShardZone>) -> Vec<String> {
        let cluster = &self.declared.cluster.spec;
        let general = ("shard", cluster.shards.unwrap_or(cluster.nodes));
        let (prefix, count) = zone.map_or(general, |zone| (zone_name(zone), zone.spec.shards));
        (0..count).map(|number| format!("{prefix}-{number}")).collect()
    }

    /// The zone's declared shards, or the general ones, in order. `None` until they all exist.
    pub(super) fn shard_ids(&self, zone: Option<&ShardZone>, kind: ShardKind) -> Option<Vec<OwnerId>> {
        let id = |name: &String| Some(self.sibling(self.shards.get(name.as_str())?, kind)?.id);
        self.shard_names(zone).iter().map(id).collect()
    }
}
