//! What `spec.paused` holds back of scaling and balancing.

use std::collections::BTreeMap;

use ballast_control::catalog::{Catalog, Edit, ShardKind};
use ballast_crds::{DEFAULT_POOL, Kind, Pool};

use super::{Remark, Round, Scene, Weight, chunks};
use crate::{Declared, Slot};

pub const PAUSED: &str = "Paused";

impl Declared {
    /// While paused, puts the catalog's numbers of nodes and shards in the place of the spec's, so that no planner sees
    /// a change. A cluster that has yet to start does so regardless.
    pub fn heed_pause(&mut self, catalog: &Catalog) {
        let general = catalog.shards().filter(|shard| shard.zone.is_none() && shard.kind == ShardKind::Leader);
        let shards = general.filter(|shard| !shard.is_draining).count() as u32;
        let spec = &mut self.cluster.spec;
        if !spec.paused || shards == 0 {
            return;
        }
        let mut sizes = BTreeMap::<_, u32>::new();
        for Slot { pool, ordinal, .. } in catalog.nodes().map(Slot::of) {
            let size = sizes.entry(pool).or_default();
            *size = (*size).max(ordinal + 1);
        }
        let asked: BTreeMap<_, _> = spec.pool_sizes().map(|(pool, nodes)| (pool.to_owned(), nodes)).collect();
        self.is_scaling_held |= asked != sizes || spec.shards.unwrap_or(spec.nodes) != shards;
        (spec.nodes, spec.shards) = (sizes.remove(DEFAULT_POOL).unwrap_or(spec.nodes), Some(shards));
        spec.pools.retain_mut(|pool| sizes.remove(&pool.name).map(|nodes| pool.nodes = nodes).is_some());
        let removed = |(name, nodes)| Pool { name, nodes, storage: None, resources: None, pod: None };
        spec.pools.extend(sizes.into_iter().map(removed));
    }
}

/// Leaves of a round only what ends the work that had begun.
pub(super) fn restrain(scene: &Scene, round: &mut Round) {
    let (planned, recalls) = (round.edits.len(), chunks::recalls(scene));
    round.edits.retain(|edit| match edit {
        Edit::PutGroup(group) => !group.is_moving(),
        Edit::SetLeaving(_, since) => since.is_none(),
        other => recalls.contains(other),
    });
    if round.edits.len() < planned || scene.declared.is_scaling_held {
        let cluster = Kind::StorageCluster.key(&scene.declared.cluster.metadata);
        let about = scene.declared.is_scaling_held.then_some(cluster).into_iter().collect();
        let message = "scaling or moves are due".to_owned();
        round.remarks.insert(0, Remark { about, weight: Weight::Due, reason: PAUSED, message });
    }
    let message = "spec.paused holds back rollouts, scaling, moves and replacements".to_owned();
    round.remarks.insert(0, Remark { about: Vec::new(), weight: Weight::Advice, reason: PAUSED, message });
}
