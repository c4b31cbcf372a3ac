//! Chooses the nodes of new groups.

use std::collections::BTreeMap;

use ballast_control::NodeId;
use ballast_control::catalog::{Group, Node};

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
    share: Share,
    /// How many groups of the owner that is being placed prefer it as their leader.
    own_leaders: usize,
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

    /// The nodes of `count` further groups of an owner whose others prefer `leaders`. Empty if the nodes are too few.
    pub(super) fn place(
        &mut self,
        nodes: &[&Node],
        leaders: &[NodeId],
        count: usize,
        replicas: usize,
    ) -> Vec<Vec<NodeId>> {
        if nodes.len() < replicas.max(1) {
            return Vec::new();
        }
        let mut zones = BTreeMap::new();
        let mut own_leaders = BTreeMap::<_, usize>::new();
        leaders.iter().for_each(|node| *own_leaders.entry(node).or_default() += 1);
        let mut candidates: Vec<_> = (nodes.iter().enumerate())
            .map(|(position, node)| Candidate {
                id: node.id,
                zone: *zones.entry(&node.zone).or_insert(position),
                share: self.0.get(&node.id).copied().unwrap_or_default(),
                own_leaders: own_leaders.get(&node.id).copied().unwrap_or_default(),
            })
            .collect();
        // Leaders go first, so that followers can even out what they leave.
        let mut groups: Vec<_> = (0..count).map(|_| Vec::from_iter(choose_leader(&mut candidates))).collect();
        for (number, group) in groups.iter_mut().enumerate() {
            for _ in 1..replicas {
                group.extend(choose_follower(&mut candidates, group, number));
            }
        }
        self.0.extend(candidates.iter().map(|candidate| (candidate.id, candidate.share)));
        groups.iter().map(|group| group.iter().map(|&position| candidates[position].id).collect()).collect()
    }
}

fn choose_leader(candidates: &mut [Candidate]) -> Option<usize> {
    let weight = |candidate: &Candidate| (candidate.own_leaders, candidate.share.leaders, candidate.share.replicas);
    let (position, leader) = candidates.iter_mut().enumerate().min_by_key(|(_, candidate)| weight(candidate))?;
    leader.own_leaders += 1;
    leader.share.leaders += 1;
    leader.share.replicas += 1;
    Some(position)
}

/// The emptiest node in the zone that the group uses least. Ties rotate, so that a dead leader's groups scatter.
fn choose_follower(candidates: &mut [Candidate], group: &[usize], number: usize) -> Option<usize> {
    let count = candidates.len();
    let start = group[0] + 1 + number / count;
    let free = (start..start + count).map(|position| position % count).filter(|position| !group.contains(position));
    let position = free.min_by_key(|&position| {
        let Candidate { zone, share, .. } = candidates[position];
        (group.iter().filter(|&&member| candidates[member].zone == zone).count(), share.replicas)
    })?;
    candidates[position].share.replicas += 1;
    Some(position)
}
