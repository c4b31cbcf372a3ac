//! A copy of a cluster, with agents that do at once whatever the catalog asks of them.

use std::collections::BTreeMap;

use ballast_control::catalog::{Catalog, Edit, Phase};
use ballast_control::messages::Vitals;
use ballast_control::{Member, Membership, NodeId, ReplicaId};

use super::estimates::remeasure;
use crate::balance::{self, Scene};
use crate::coordinator::{GroupHealth, NodeHealth, Observation};
use crate::{Declared, catalog_edits};

/// Between rounds: longer than any of the planners' pauses.
const ROUND_MILLIS: i64 = 3_600_000;

pub(super) struct Rehearsal<'a> {
    declared: &'a Declared,
    pub(super) observation: Observation,
    pub(super) now: i64,
}

impl<'a> Rehearsal<'a> {
    pub(super) fn new(declared: &'a Declared, observation: &Observation, now: i64) -> Self {
        Self { declared, observation: observation.clone(), now }
    }

    /// Lets the layout plan, or the balancer once that has nothing left. Returns whether anything changed.
    pub(super) fn plan(&mut self) -> bool {
        let (declared, observation) = (self.declared, &self.observation);
        let mut edits = catalog_edits(declared, &observation.catalog);
        if edits.is_empty() {
            edits =
                balance::round(&Scene { declared, catalog: &observation.catalog, observation, now: self.now }).edits;
        }
        self.apply(edits)
    }

    /// Ends the moves that run. Returns whether there were any.
    pub(super) fn finish(&mut self) -> bool {
        let catalog = &self.observation.catalog;
        let migrations = catalog.migrations().filter_map(|migration| {
            let chunks = catalog.chunks(catalog.record_with_id(migration.collection)?);
            Some(chunks.advance(migration, Phase::Done, None, self.now))
        });
        let edits = migrations.chain(memberships(catalog)).collect();
        let has_changed = self.apply(edits);
        self.report_health();
        self.now += ROUND_MILLIS;
        has_changed
    }

    fn apply(&mut self, edits: Vec<Edit>) -> bool {
        let (before, has_edits) = (self.observation.catalog.clone(), !edits.is_empty());
        edits.into_iter().for_each(|edit| self.observation.catalog.apply(edit));
        let readings = remeasure(&before, &self.observation);
        self.observation.gauges.record(readings);
        has_edits
    }

    /// A node that is down stays down.
    fn report_health(&mut self) {
        let Observation { catalog, nodes, groups, .. } = &mut self.observation;
        let mut replicas = BTreeMap::<NodeId, usize>::new();
        catalog.groups().flat_map(|group| &group.replicas).for_each(|&node| *replicas.entry(node).or_default() += 1);
        let health = |id| match nodes.get(&id).filter(|health| !health.up) {
            Some(down) => down.clone(),
            None => {
                let replicas = replicas.get(&id).copied().unwrap_or(0);
                NodeHealth {
                    up: true,
                    current: true,
                    vitals: Vitals { is_deserted: true, ..Vitals::default() },
                    replicas,
                    ..NodeHealth::default()
                }
            }
        };
        *nodes = catalog.nodes().map(|node| (node.id, health(node.id))).collect();
        let healthy = catalog.groups().map(|group| {
            let in_sync: Vec<_> =
                group.replicas.iter().copied().filter(|id| nodes.get(id).is_some_and(|it| it.up)).collect();
            (
                group.id,
                GroupHealth {
                    leader: in_sync.first().copied(),
                    in_sync,
                    has_settled_leader: true,
                    ..GroupHealth::default()
                },
            )
        });
        *groups = healthy.collect();
    }
}

/// Gives each group the voters that it should have.
fn memberships(catalog: &Catalog) -> impl Iterator<Item = Edit> {
    catalog.groups().filter(|group| !group.replicas.is_empty()).filter_map(|group| {
        let voters = group.replicas.iter().map(|&node| Member { node, replica: ReplicaId(0) });
        let wanted = Membership::new(voters, group.min_in_sync.min(group.replicas.len() as u8));
        (group.membership.as_ref() != Some(&wanted)).then_some(Edit::SetMembership(group.id, wanted))
    })
}
