//! Gives every topic and shard in the catalog its groups, and forgets those of deleted ones.

use std::collections::BTreeMap;

use ballast_control::GroupId;
use ballast_control::catalog::{Edit, Group, GroupKind, Node, Replication, Shard, ShardKind};
use ballast_crds::ShardZone;

use super::Layout;
use super::placement::Load;
use super::shards::{selects, zone_name};
use crate::Slot;

impl<'a> Layout<'a> {
    pub(super) fn plan_groups(&mut self) {
        let catalog = self.catalog;
        let deleted = catalog.groups().filter(|group| self.tombstones.contains(&group.id.owner));
        self.edits.extend(deleted.map(|group| Edit::ForgetGroup(group.id)));

        // Shards, users' partitions and the coordinators' weigh differently, so each kind is balanced by itself.
        let (internal, public): (Vec<_>, Vec<_>) = catalog.topics().partition(|topic| topic.is_internal());
        for topics in [internal, public] {
            let mut load = Load::of(topics.iter().flat_map(|topic| topic.groups()).filter_map(|id| catalog.group(id)));
            for topic in topics {
                self.plan_owner(topic.groups(), GroupKind::Partition, topic.replication, None, &mut load);
            }
        }
        let mut loads = BTreeMap::new();
        let zones: BTreeMap<_, _> = self.declared.zones.iter().map(|zone| (zone_name(zone), zone)).collect();
        // A zone's shards have fewer nodes to choose from, so they choose first.
        let mut shards: Vec<_> = catalog.shards().collect();
        shards.sort_by_key(|shard| (shard.zone.is_none(), shard.name.len(), &shard.name));
        for shard in shards {
            let zone = shard.zone.as_deref().and_then(|name| zones.get(name).copied());
            let alike = || catalog.groups().filter(|it| it.kind == GroupKind::Shard && it.shard_kind == shard.kind);
            let load = loads.entry(shard.kind).or_insert_with(|| Load::of(alike()));
            let is_placeable = zone.is_some() == shard.zone.is_some();
            // Once its ShardZone is gone, nothing says where a shard may be placed.
            if shard.kind != ShardKind::Leader {
                if is_placeable {
                    self.plan_sole_groups(shard, zone, load);
                }
            } else if is_placeable || catalog.group(Shard::group(shard.id)).is_some() {
                self.plan_owner(shard.groups(), GroupKind::Shard, shard.replication, zone, load);
            }
        }
    }

    /// They are placed like the replicas of one group: on different nodes, and spread over zones.
    fn plan_sole_groups(&mut self, shard: &Shard, zone: Option<&ShardZone>, load: &mut Load) {
        let catalog = self.catalog;
        let missing: Vec<_> = shard.groups().filter(|&id| catalog.group(id).is_none()).collect();
        if missing.is_empty() || self.awaited_nodes.is_some() {
            return;
        }
        let taken: Vec<_> = shard.groups().filter_map(|id| catalog.group(id)).flat_map(Group::holders).collect();
        let mut nodes = self.candidates(zone, shard.replication.replicas.into());
        nodes.retain(|node| !taken.contains(&node.id));
        let together = Replication { replicas: missing.len() as u8, ..shard.replication };
        for (id, node) in missing.into_iter().zip(load.place(&nodes, &self.down, &[], 1, together).concat()) {
            let group = Group::new(id, GroupKind::Shard, shard.group_replication(), vec![node]);
            self.edits.push(Edit::PutGroup(Group { shard_kind: shard.kind, ..group }));
        }
    }

    fn plan_owner(
        &mut self,
        groups: impl Iterator<Item = GroupId>,
        kind: GroupKind,
        replication: Replication,
        zone: Option<&ShardZone>,
        load: &mut Load,
    ) {
        let (mut missing, mut siblings) = (Vec::new(), Vec::new());
        for id in groups {
            let Some(group) = self.catalog.group(id) else {
                missing.push(id);
                continue;
            };
            siblings.push(group);
            let min_in_sync = group.capped(replication.min_in_sync);
            if group.min_in_sync != min_in_sync {
                self.edits.push(Edit::PutGroup(Group { min_in_sync, ..group.clone() }));
            }
        }
        if missing.is_empty() || self.awaited_nodes.is_some() {
            return;
        }
        let nodes = self.candidates(zone, replication.replicas.into());
        for (&id, replicas) in missing.iter().zip(load.place(&nodes, &self.down, &siblings, missing.len(), replication))
        {
            self.edits.push(Edit::PutGroup(Group::new(id, kind, replication, replicas)));
        }
    }

    /// The selected nodes, without those that are no longer declared if enough remain.
    fn candidates(&self, zone: Option<&ShardZone>, replicas: usize) -> Vec<&'a Node> {
        let selected = || self.catalog.nodes().filter(|node| selects(zone, node));
        let declared: Vec<_> =
            selected().filter(|node| Slot::of(node).is_declared(&self.declared.cluster.spec)).collect();
        if declared.len() >= replicas { declared } else { selected().collect() }
    }
}
