//! Gives the clients of an emptied node time to go elsewhere before it is forgotten.

use std::collections::BTreeSet;

use ballast_control::catalog::Edit;

use super::{Remark, Round, Scene, Weight};
use crate::{Slot, listed};

/// Drivers measure a router every 10 s. One that knows no other, as behind a Service, never leaves by itself.
const PATIENCE_MILLIS: i64 = 30_000;

/// Holds the round's `ForgetNode` edits back until the nodes are deserted. A node that it no longer forgets stays.
pub(super) fn delay(scene: &Scene, round: &mut Round) {
    let mut due = BTreeSet::new();
    round.edits.retain(|edit| {
        let Edit::ForgetNode(id) = edit else { return true };
        due.insert(*id);
        false
    });
    let cluster = scene.declared.cluster_name();
    let mut leaving = Vec::new();
    for node in scene.catalog.nodes() {
        let (id, slot) = (node.id, Slot::of(node));
        let health = scene.observation.nodes.get(&id).filter(|health| health.up);
        let is_in_use = health.is_some_and(|health| !health.vitals.is_deserted);
        round.edits.extend(match (due.contains(&id), scene.catalog.leaving_since(id)) {
            (true, None) if is_in_use => Some(Edit::SetLeaving(id, Some(scene.now))),
            (true, Some(since)) if is_in_use && (scene.now - since).abs() < PATIENCE_MILLIS => None,
            (true, _) if health.is_some_and(|health| health.replicas == 0) => Some(Edit::ForgetEmptyNode(id)),
            (true, _) => Some(Edit::ForgetNode(id)),
            (false, since) => since.map(|_| Edit::SetLeaving(id, None)),
        });
        leaving.extend(due.contains(&id).then(|| slot.name(cluster)));
    }
    let remark = listed(leaving).map(|names| Remark {
        about: Vec::new(),
        weight: Weight::Due,
        reason: "NodesLeaving",
        message: format!("these nodes are empty, and go once their clients have: {names}"),
    });
    // Ahead of the remark that they are being emptied.
    round.remarks.splice(..0, remark);
}
