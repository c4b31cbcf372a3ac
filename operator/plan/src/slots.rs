//! Gives each node of each pool an id that it keeps.

use std::collections::{BTreeMap, BTreeSet};

use ballast_control::NodeId;
use ballast_control::catalog::{Catalog, Node};
use ballast_crds::{DEFAULT_POOL, MAX_POOL_NODES, StorageClusterSpec};

pub const POOL_LABEL: &str = "ballast.dev/pool";
pub const ORDINAL_LABEL: &str = "ballast.dev/ordinal";

/// A node's place in its pool.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    pub id: NodeId,
    pub pool: String,
    /// Counts from 0 in each pool.
    pub ordinal: u32,
}

impl Slot {
    pub fn of(node: &Node) -> Self {
        let ordinal = node.labels.get(ORDINAL_LABEL).and_then(|ordinal| ordinal.parse().ok());
        Self { id: node.id, pool: node.pool.clone(), ordinal: ordinal.unwrap_or(node.id.0) }
    }

    /// The labels by which the catalog remembers the slot.
    pub fn labels(&self) -> BTreeMap<String, String> {
        [(POOL_LABEL.to_owned(), self.pool.clone()), (ORDINAL_LABEL.to_owned(), self.ordinal.to_string())].into()
    }

    /// `demo-0` in the default pool, and `demo-eu-0` in pool `eu`.
    pub fn name(&self, cluster: &str) -> String {
        match self.pool.as_str() {
            DEFAULT_POOL => format!("{cluster}-{}", self.ordinal),
            pool => format!("{cluster}-{pool}-{}", self.ordinal),
        }
    }

    /// False once its pool has been removed, and with it the settings that it followed.
    pub fn has_pool(&self, spec: &StorageClusterSpec) -> bool {
        spec.pool_sizes().any(|(pool, _)| pool == self.pool)
    }

    /// False for a node that a smaller spec has left over.
    pub fn is_declared(&self, spec: &StorageClusterSpec) -> bool {
        spec.pool_sizes().any(|(pool, nodes)| pool == self.pool && self.ordinal < nodes)
    }
}

/// Where the ids of pools other than the default one lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Numbering {
    /// Above any that the default pool can reach, so that its Pod N is always node N.
    Apart,
    /// At the lowest free ids, for ports that are a base plus the id. A default pool that grows later steps over them.
    Dense,
}

/// Every node that should run, by id: the declared ones, and any other in the catalog, since it may hold data.
/// `started` are slots that were handed out before and may not have reached the catalog yet.
pub fn node_slots(spec: &StorageClusterSpec, catalog: &Catalog, started: &[Slot], numbering: Numbering) -> Vec<Slot> {
    let mut slots = Slots::default();
    for slot in catalog.nodes().map(Slot::of).chain(started.iter().filter(|slot| slot.is_declared(spec)).cloned()) {
        slots.offer(slot);
    }
    for ordinal in 0..spec.nodes {
        slots.offer(Slot { id: NodeId(ordinal), pool: DEFAULT_POOL.to_owned(), ordinal });
    }
    // A node that is no longer declared may still be running under its id.
    let in_use: BTreeSet<_> = started.iter().map(|slot| slot.id).collect();
    let mut id = NodeId(if numbering == Numbering::Apart { MAX_POOL_NODES } else { 0 });
    for (pool, nodes) in spec.pool_sizes() {
        for ordinal in 0..nodes {
            while slots.by_id.contains_key(&id) || in_use.contains(&id) {
                id.0 += 1;
            }
            slots.offer(Slot { id, pool: pool.to_owned(), ordinal });
        }
    }
    slots.by_id.into_values().collect()
}

#[derive(Default)]
struct Slots {
    by_id: BTreeMap<NodeId, Slot>,
    places: BTreeSet<(String, u32)>,
}

impl Slots {
    /// Takes the slot unless its id or its place is taken.
    fn offer(&mut self, slot: Slot) {
        if !self.by_id.contains_key(&slot.id) && self.places.insert((slot.pool.clone(), slot.ordinal)) {
            self.by_id.insert(slot.id, slot);
        }
    }
}
