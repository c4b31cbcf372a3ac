//! Who votes in a group, and how many of them a commit or an election needs.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{NodeId, ReplicaId};

/// When a replica acknowledges an append.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Durability {
    /// After `fdatasync`.
    Disk,
    /// From the page cache.
    Replicated,
}

/// A replica and where it lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Member {
    pub node: NodeId,
    pub replica: ReplicaId,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    /// Sorted, and never fewer than `min_in_sync`.
    pub voters: Vec<Member>,
    pub min_in_sync: u8,
}

impl Membership {
    pub fn new(voters: impl IntoIterator<Item = Member>, min_in_sync: u8) -> Self {
        let mut voters: Vec<_> = voters.into_iter().collect();
        voters.sort_unstable();
        assert!(voters.len() >= usize::from(min_in_sync.max(1)), "fewer voters than min_in_sync");
        Self { voters, min_in_sync }
    }

    /// W: the voters that a commit needs.
    pub fn write_quorum(&self) -> usize {
        usize::from(self.min_in_sync).max(self.voters.len() / 2 + 1)
    }

    /// E: the voters that an election needs. Any E of them overlap any W.
    pub fn election_quorum(&self) -> usize {
        self.voters.len() - self.write_quorum() + 1
    }

    /// The highest value that W voters have all reached.
    pub fn reached<T: Ord + Copy>(&self, value_of: impl Fn(Member) -> T) -> T {
        let mut values: SmallVec<[T; 8]> = self.voters.iter().map(|&voter| value_of(voter)).collect();
        values.sort_unstable();
        values[values.len() - self.write_quorum()]
    }
}

/// The membership that counts. During a change, the old and the new one both do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quorum {
    pub current: Membership,
    pub next: Option<Membership>,
}

impl Quorum {
    pub fn settled(current: Membership) -> Self {
        Self { current, next: None }
    }

    pub fn memberships(&self) -> impl Iterator<Item = &Membership> {
        [&self.current].into_iter().chain(&self.next)
    }

    /// Each voter of either membership, once.
    pub fn voters(&self) -> impl Iterator<Item = Member> {
        let joining =
            self.next.iter().flat_map(|next| &next.voters).filter(|voter| !self.current.voters.contains(voter));
        self.current.voters.iter().chain(joining).copied()
    }

    /// The highest value that W voters of each membership have all reached.
    pub fn reached<T: Ord + Copy>(&self, value_of: impl Fn(Member) -> T) -> T {
        let current = self.current.reached(&value_of);
        self.next.as_ref().map_or(current, |next| current.min(next.reached(&value_of)))
    }

    /// Whether E voters of each membership count.
    pub fn elects(&self, counts: impl Fn(Member) -> bool) -> bool {
        self.memberships()
            .all(|members| members.voters.iter().filter(|&&voter| counts(voter)).count() >= members.election_quorum())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn membership(nodes: impl IntoIterator<Item = u32>, min_in_sync: u8) -> Membership {
        let member = |node| Member { node: NodeId(node), replica: ReplicaId(u64::from(node)) };
        Membership::new(nodes.into_iter().map(member), min_in_sync)
    }

    #[test]
    fn quorums_follow_the_voters_and_min_in_sync() {
        for (voters, min_in_sync, write, election) in
            [(1, 1, 1, 1), (2, 1, 2, 1), (3, 2, 2, 2), (3, 3, 3, 1), (5, 2, 3, 3)]
        {
            let members = membership(0..voters, min_in_sync);
            assert_eq!((members.write_quorum(), members.election_quorum()), (write, election));
        }
    }

    #[test]
    fn a_change_counts_under_both_memberships() {
        let quorum = Quorum { current: membership([0, 1, 2], 2), next: Some(membership([0, 1, 3], 2)) };
        assert_eq!(quorum.reached(|voter| [9, 4, 8, 2][voter.node.0 as usize]), 4);
        assert!(!quorum.elects(|voter| [1, 2].contains(&voter.node.0)));
        assert!(quorum.elects(|voter| [0, 1].contains(&voter.node.0)));
        assert_eq!(quorum.voters().count(), 4);
    }
}
