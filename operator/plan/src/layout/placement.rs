//! Chooses the nodes of new groups.

use std::collections::{BTreeMap, BTreeSet};

use ballast_control::NodeId;
use ballast_control::catalog::{Group, Node, Replication};

/// What each node already carries.
pub(super) struct Load(BTreeMap<NodeId, Share>);

#[derive(Clone, Copy, Default)]
struct Share {
    leaders: usize,
    replicas: usize,
}

struct Candidate {
    id: NodeId,
    /// The position of the first candidate in the same zone.
    zone: usize,
    is_down: bool,
    share: Share,
    /// Of the owner that is being placed.
    own: Share,
}

impl Load {
    pub(super) fn of<'a>(groups: impl Iterator<Item = &'a Group>) -> Self {
        let mut shares = BTreeMap::<_, Share>::new();
        for (position, &node) in groups.flat_map(|group| group.replicas.iter().enumerate()) {
            let share = shares.entry(node).or_default();
            share.replicas += 1;
            share.leaders += usize::from(position == 0);
        }
        Self(shares)
    }

    /// The nodes of `count` further groups of an owner whose others are `siblings`. Empty if the nodes are too few.
    pub(super) fn place(
        &mut self,
        nodes: &[&Node],
        down: &BTreeSet<NodeId>,
        siblings: &[&Group],
        count: usize,
        replication: Replication,
    ) -> Vec<Vec<NodeId>> {
        let replicas = usize::from(replication.replicas);
        if nodes.len() < replicas.max(1) {
            return Vec::new();
        }
        let mut zones = BTreeMap::new();
        let own = Self::of(siblings.iter().copied());
        let mut candidates: Vec<_> = (nodes.iter().enumerate())
            .map(|(position, node)| Candidate {
                id: node.id,
                zone: *zones.entry(&node.zone).or_insert(position),
                is_down: down.contains(&node.id),
                share: self.0.get(&node.id).copied().unwrap_or_default(),
                own: own.0.get(&node.id).copied().unwrap_or_default(),
            })
            .collect();
        // Where each group needs a node that is down anyway, that node gets its share to lead once it is back.
        let shuns_down = candidates.iter().filter(|candidate| !candidate.is_down).count() >= replicas;
        // Leaders go first, so that followers can even out what they leave.
        let mut groups: Vec<_> =
            (0..count).map(|_| Vec::from_iter(choose_leader(&mut candidates, shuns_down))).collect();
        for (number, group) in groups.iter_mut().enumerate() {
            for _ in 1..replicas {
                group.extend(choose_follower(&mut candidates, group, number, replication.min_in_sync.into()));
            }
        }
        self.0.extend(candidates.iter().map(|candidate| (candidate.id, candidate.share)));
        groups.iter().map(|group| group.iter().map(|&position| candidates[position].id).collect()).collect()
    }
}

fn choose_leader(candidates: &mut [Candidate], shuns_down: bool) -> Option<usize> {
    let weight = |it: &Candidate| (shuns_down && it.is_down, it.own.leaders, it.share.leaders, it.share.replicas);
    let (position, leader) = candidates.iter_mut().enumerate().min_by_key(|(_, candidate)| weight(candidate))?;
    leader.own.leaders += 1;
    leader.own.replicas += 1;
    leader.share.leaders += 1;
    leader.share.replicas += 1;
    Some(position)
}

/// The emptiest node in the zone that the group uses least. Ties rotate, so that a dead leader's groups scatter.
/// An outage passes and a placement stays, so zones count for more than being up, once the group can commit.
fn choose_follower(candidates: &mut [Candidate], group: &[usize], number: usize, min_in_sync: usize) -> Option<usize> {
    let lacks_quorum = group.iter().filter(|&&member| !candidates[member].is_down).count() < min_in_sync;
    let count = candidates.len();
    let start = group[0] + 1 + number / count;
    let free = (start..start + count).map(|position| position % count).filter(|position| !group.contains(position));
    let position = free.min_by_key(|&position| {
        let Candidate { zone, is_down, share, own, .. } = candidates[position];
        let neighbours = group.iter().filter(|&&member| candidates[member].zone == zone).count();
        (lacks_quorum && is_down, neighbours, is_down, own.replicas, share.replicas)
    })?;
    candidates[position].share.replicas += 1;
    candidates[position].own.replicas += 1;
    Some(position)
}
