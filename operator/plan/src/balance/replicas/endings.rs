//! Turns the draft into edits, closes the moves that are over, and lets emptied nodes go.

use std::collections::BTreeSet;

use ballast_control::catalog::{Edit, Group};

use super::draft::{Draft, Piece};
use crate::balance::Scene;

pub(super) fn edit(scene: &Scene, draft: &Draft, piece: &Piece) -> Option<Edit> {
    let (group, nodes) = (piece.group, piece.sites.iter().map(|&site| draft.sites[site].id));
    if !nodes.clone().eq(group.replicas.iter().copied()) {
        return Some(Edit::PutGroup(group.moved_to(nodes.collect(), piece.min_in_sync, piece.placer)));
    }
    has_arrived(scene, draft, piece).then(|| Edit::PutGroup(Group { moved_from: Vec::new(), ..group.clone() }))
}

/// A first replica that is down or shunned is left to take over later, as after any failover.
fn has_arrived(scene: &Scene, draft: &Draft, piece: &Piece) -> bool {
    let group = piece.group;
    let votes_in_place = |group: &Group| {
        group.voters().count() == group.replicas.len() && group.voters().all(|node| group.replicas.contains(&node))
    };
    let is_stored = |stored: &Group| stored.replicas == group.replicas && votes_in_place(stored);
    group.is_moving()
        && votes_in_place(group)
        && scene.observation.catalog.group(group.id).is_some_and(is_stored)
        && (piece.health.leader == Some(group.replicas[0])
            || !draft.sites[piece.sites[0]].is_up
            || scene.observation.nodes.get(&group.replicas[0]).is_some_and(|health| health.vitals.is_full)
            || scene.declared.shunned.contains(&group.replicas[0]))
}

/// Pages land in any order, so the stored groups must have let go of a node too.
pub(super) fn forgotten_nodes(scene: &Scene, draft: &Draft) -> Vec<Edit> {
    let is_empty = |id| scene.observation.nodes.get(&id).is_some_and(|node| node.up && node.replicas == 0);
    let removed = draft.sites.iter().filter(|site| !site.is_declared && (site.is_lost || is_empty(site.id)));
    let mut removed: BTreeSet<_> = removed.map(|site| site.id).collect();
    if !removed.is_empty() {
        let groups = scene.catalog.groups().chain(scene.observation.catalog.groups());
        groups.flat_map(Group::holders).for_each(|node| _ = removed.remove(&node));
    }
    removed.into_iter().map(Edit::ForgetNode).collect()
}
