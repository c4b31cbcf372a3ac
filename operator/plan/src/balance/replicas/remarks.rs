//! Says what is moving, and why the rest is not.

use std::collections::{BTreeMap, BTreeSet};

use ballast_crds::{Kind, ResourceKey};

use super::census::position;
use super::draft::{Draft, Piece};
use super::repairs::Obstacle;
use crate::balance::{Remark, Scene, Weight};
use crate::wording::listed;

pub(super) fn of(scene: &Scene, draft: &Draft, obstacles: &[(usize, Obstacle)], is_measuring: bool) -> Vec<Remark> {
    let cluster = Kind::StorageCluster.key(&scene.declared.cluster.metadata);
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for &(piece, obstacle) in obstacles.iter().filter(|(_, obstacle)| *obstacle != Obstacle::Turn) {
        let piece = &draft.pieces[piece];
        alike.entry((obstacle, piece.selection, piece.nodes_needed())).or_default().push(piece);
    }
    let mut remarks: Vec<_> = (alike.into_iter())
        .map(|((obstacle, selection, wanted), pieces)| {
            let about: BTreeSet<_> = pieces.iter().filter_map(|piece| unmet_resource(draft, piece, &cluster)).collect();
            let owners: BTreeSet<_> = pieces.iter().map(|piece| piece.owner).collect();
            let remark = obstructed(draft, obstacle, selection, wanted, &listed(owners).unwrap_or_default());
            if about.is_empty() { remark } else { Remark { about: about.into_iter().collect(), ..remark } }
        })
        .collect();

    let removed = listed(draft.sites.iter().filter(|site| !site.is_declared).map(|site| site.id));
    remarks.extend(removed.map(|nodes| due(vec![cluster.clone()], "RemovingNodes", format!("emptying nodes {nodes}"))));

    let waiting = obstacles.iter().filter(|(_, obstacle)| *obstacle == Obstacle::Turn);
    let moving = draft.pieces.iter().filter(|piece| piece.group.is_moving() || is_redrafted(draft, piece));
    let mut moving = moving.chain(waiting.map(|&(piece, _)| &draft.pieces[piece])).peekable();
    if moving.peek().is_some() {
        let about: BTreeSet<_> = moving.filter_map(|piece| unmet_resource(draft, piece, &cluster)).collect();
        remarks.push(due(about.into_iter().collect(), "MovingReplicas", "replicas or leaders are moving".to_owned()));
    }
    if is_measuring {
        remarks.push(due(Vec::new(), "Measuring", "not every leader has reported its size yet".to_owned()));
    }
    remarks
}

fn due(about: Vec<ResourceKey>, reason: &'static str, message: String) -> Remark {
    Remark { about, weight: Weight::Due, reason, message }
}

fn obstructed(draft: &Draft, obstacle: Obstacle, selection: usize, wanted: usize, owners: &str) -> Remark {
    let selection = &draft.selections[selection];
    let impossible = |reason, message| Remark {
        about: selection.zone.iter().cloned().collect(),
        weight: Weight::Impossible,
        reason,
        message,
    };
    match obstacle {
        Obstacle::TooFewNodes => {
            let source = if selection.zone.is_some() { "nodeSelector matches" } else { "the spec leaves" };
            let need = format!("{wanted} replicas need as many nodes, and {source} {}", selection.count);
            impossible("NotEnoughNodes", format!("{need}, so these stay where they are: {owners}"))
        }
        Obstacle::NoSpace => {
            impossible("NotEnoughSpace", format!("replicas of {owners} would fill any other node's volume past 90%"))
        }
        Obstacle::NoLeader => {
            due(Vec::new(), "ReplicasLost", format!("too few copies are up to elect a leader for {owners}"))
        }
        Obstacle::NodesDown | Obstacle::Turn => {
            due(Vec::new(), "NoSpareNode", format!("no node that is up can take replicas of {owners}"))
        }
    }
}

fn is_redrafted(draft: &Draft, piece: &Piece) -> bool {
    !piece.sites.iter().map(|&site| &draft.sites[site].id).eq(&piece.group.replicas)
}

/// The resource whose replica count or selector is not in effect until the piece has moved.
fn unmet_resource(draft: &Draft, piece: &Piece, cluster: &ResourceKey) -> Option<ResourceKey> {
    let (before, selection) = (piece.group.settled_replicas(), &draft.selections[piece.selection]);
    let is_outside = |&node| position(&draft.sites, node).is_some_and(|site| !selection.allows[site]);
    let is_unmet = before.len() != piece.wanted || (selection.zone.is_some() && before.iter().any(is_outside));
    is_unmet.then(|| match piece.resource {
        "" => selection.zone.as_ref().unwrap_or(cluster).clone(),
        name => ResourceKey { kind: Kind::Topic, name: name.to_owned() },
    })
}
