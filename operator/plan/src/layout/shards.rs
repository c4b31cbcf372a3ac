//! Creates the general shards and those of each ShardZone.

use std::collections::BTreeSet;

use ballast_control::OwnerId;
use ballast_control::catalog::{Edit, Node, Shard};
use ballast_crds::{Kind, ReplicationSpec, ResourceKey, ShardZone};

use super::replication::check_node_count;
use super::{Effect, Hold, Layout};
use crate::wording::listed;

pub(super) fn zone_name(zone: &ShardZone) -> &str {
    zone.metadata.name.as_deref().unwrap_or_default()
}

/// With no zone, every node is selected.
pub(super) fn selects(zone: Option<&ShardZone>, node: &Node) -> bool {
    zone.iter().flat_map(|zone| &zone.spec.node_selector).all(|(label, value)| node.labels.get(label) == Some(value))
}

impl Layout<'_> {
    pub(super) fn plan_shards(&mut self) {
        let zones = || [None].into_iter().chain(self.declared.zones.iter().map(Some));
        let declared: BTreeSet<_> = zones().flat_map(|zone| self.shard_names(zone)).collect();
        for zone in zones().collect::<Vec<_>>() {
            self.plan_shards_of(zone);
        }
        if let Some(surplus) = listed(self.shards.keys().filter(|&&name| !declared.contains(name))) {
            let message = format!("removing shards is not supported, so these stay: {surplus}");
            self.hold(&self.cluster_key(), Effect::NeedsMove.because("ShardRemovalUnsupported", message));
        }
    }

    fn plan_shards_of(&mut self, zone: Option<&ShardZone>) {
        let key = zone.map_or_else(|| self.cluster_key(), |zone| Kind::ShardZone.key(&zone.metadata));
        let replication = self.replication(ReplicationSpec::default());
        let room = self.room_for_shards(zone);
        for name in self.shard_names(zone) {
            match (self.shards.get(name.as_str()).copied(), &room) {
                (Some(current), _) => {
                    let replication = self.changed_replication(&key, current.replication, replication);
                    if replication != current.replication {
                        self.edit(&key, Edit::PutShard(Shard { replication, ..current.clone() }));
                    }
                    self.check_selector(&key, zone, current);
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
                        }),
                    );
                }
                (None, Err(hold)) => self.hold(&key, hold.clone()),
            }
        }
    }

    fn room_for_shards(&self, zone: Option<&ShardZone>) -> Result<(), Hold> {
        self.nodes_are_known()?;
        let selected = self.catalog.nodes().filter(|node| selects(zone, node)).count();
        check_node_count(self.replication(ReplicationSpec::default()), selected, "nodeSelector matches")
    }

    fn check_selector(&mut self, key: &ResourceKey, zone: Option<&ShardZone>, shard: &Shard) {
        let Some(group) = self.catalog.group(Shard::group(shard.id)) else {
            if let Err(hold) = self.room_for_shards(zone) {
                self.hold(key, hold);
            }
            return;
        };
        let outside =
            group.replicas.iter().filter(|&&id| self.catalog.node(id).is_some_and(|node| !selects(zone, node)));
        if let Some(outside) = listed(outside) {
            let message = format!(
                "shard {} has replicas on nodes that nodeSelector does not match ({outside}), and moving them is not supported",
                shard.name
            );
            self.hold(&self.cluster_key(), Effect::NeedsMove.because("MoveUnsupported", &message));
            self.hold(key, Effect::Blocks.because("MoveUnsupported", message));
        }
    }

    fn shard_names(&self, zone: Option<&ShardZone>) -> Vec<String> {
        let cluster = &self.declared.cluster.spec;
        let general = ("shard", cluster.shards.unwrap_or(cluster.nodes));
        let (prefix, count) = zone.map_or(general, |zone| (zone_name(zone), zone.spec.shards));
        (0..count).map(|number| format!("{prefix}-{number}")).collect()
    }

    /// The zone's declared shards, or the general ones, in order. `None` until they all exist.
    pub(super) fn shard_ids(&self, zone: Option<&ShardZone>) -> Option<Vec<OwnerId>> {
        self.shard_names(zone).iter().map(|name| Some(self.shards.get(name.as_str())?.id)).collect()
    }
}
