//! The placement that a round works on. Nodes and groups go by their positions in it.

use std::ops::Range;

use ballast_control::NodeId;
use ballast_control::catalog::{Group, Placer};
use ballast_crds::ResourceKey;

use crate::coordinator::{Blocker, GroupHealth};

/// What one node may have under way: four large copies, or this many small ones or new leaders.
const NODE_EFFORT: u64 = 64;
pub(super) const LARGE_COPY_EFFORT: u64 = 16;
/// Bounds the time that a round takes, and the pages that it writes.
const ROUND_CHANGES: usize = 4096;

pub(super) struct Draft<'a> {
    pub(super) sites: Vec<Site>,
    pub(super) zones: usize,
    pub(super) selections: Vec<Selection>,
    pub(super) families: Vec<Family>,
    pub(super) pieces: Vec<Piece<'a>>,
    pub(super) changes: usize,
}

/// A node, with what it carries once every move has ended.
pub(super) struct Site {
    pub(super) id: NodeId,
    pub(super) zone: usize,
    pub(super) is_declared: bool,
    pub(super) is_up: bool,
    pub(super) is_lost: bool,
    /// The bytes up to which moves may fill it.
    pub(super) capacity: u64,
    pub(super) size: Size,
    /// Of the groups that it leads.
    pub(super) load: u64,
    /// By [`Class`].
    pub(super) replicas: [usize; 6],
    pub(super) leaders: [usize; 6],
    pub(super) effort: u64,
}

/// In bytes. The two differ only while chunks move.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Size {
    pub(super) now: u64,
    /// Once the shards are even.
    pub(super) expected: u64,
}

/// Groups that weigh alike, and so are counted together.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    Partition,
    Internal,
    Shard,
    /// A Replay shard or a copy. It leads wherever it is, so it must not count against other shards' leaders.
    Sole,
    /// A shard that is about to be deleted.
    Draining,
    /// A partition of a topic in the bin. It is repaired, but not balanced.
    Binned,
}

/// The declared nodes that a ShardZone selects, or all of them.
pub(super) struct Selection {
    pub(super) zone: Option<ResourceKey>,
    /// By site.
    pub(super) allows: Vec<bool>,
    pub(super) count: usize,
    pub(super) count_not_lost: usize,
    /// The failure zones in which one of them is up.
    pub(super) zones_up: Vec<usize>,
}

/// A topic's partitions, or the shards of one selection.
pub(super) struct Family {
    pub(super) pieces: Range<usize>,
}

/// A group.
pub(super) struct Piece<'a> {
    pub(super) group: &'a Group,
    pub(super) health: &'a GroupHealth,
    pub(super) owner: &'a str,
    /// The Topic that declares it, if any.
    pub(super) resource: &'a str,
    pub(super) class: Class,
    pub(super) selection: usize,
    /// The leader first.
    pub(super) sites: Vec<usize>,
    pub(super) placer: Placer,
    pub(super) wanted: usize,
    /// The pieces of its AnyReplica shard, with itself. They keep apart like the replicas of one group.
    pub(super) copies: Range<usize>,
    /// Nothing would be lost if an empty replica took the place of its only one.
    pub(super) is_replaceable: bool,
    pub(super) min_in_sync: u8,
    pub(super) size: Size,
    pub(super) load: u64,
    pub(super) awaits_reading: bool,
    /// The balancer may choose its leader.
    pub(super) is_sound: bool,
    /// It may also choose its nodes, since no move was running when the round began.
    pub(super) is_free: bool,
}

impl Size {
    pub(super) fn most(self) -> u64 {
        self.now.max(self.expected)
    }

    /// How far it is above `other` by both measures.
    pub(super) fn above(self, other: Self) -> u64 {
        self.now.saturating_sub(other.now).min(self.expected.saturating_sub(other.expected))
    }
}

impl Site {
    pub(super) fn is_usable(&self) -> bool {
        self.is_declared && self.is_up
    }

    pub(super) fn can_bear(&self, effort: u64) -> bool {
        self.effort + effort <= NODE_EFFORT
    }

    pub(super) fn has_space_for(&self, piece: &Piece) -> bool {
        piece.size.now == 0 || piece.votes_on(self.id) || self.size.now + piece.size.now <= self.capacity
    }

    /// Counts a replica in or out.
    pub(super) fn tally(&mut self, piece: &Piece, leads: bool, sign: i8) {
        let bytes = |total: &mut u64, part: u64| *total = if sign > 0 { *total + part } else { *total - part };
        let count = |total: &mut usize| *total = total.wrapping_add_signed(sign.into());
        bytes(&mut self.size.now, piece.size.now);
        bytes(&mut self.size.expected, piece.size.expected);
        count(&mut self.replicas[piece.class as usize]);
        if leads {
            bytes(&mut self.load, piece.load);
            count(&mut self.leaders[piece.class as usize]);
        }
    }
}

impl Piece<'_> {
    /// Of copying it.
    pub(super) fn effort(&self) -> u64 {
        (1 + (self.size.now >> 20)).min(LARGE_COPY_EFFORT)
    }

    pub(super) fn nodes_needed(&self) -> usize {
        self.wanted.max(self.copies.len())
    }

    /// Nothing can be copied until more of its voters are back, since none leads and none can be elected.
    pub(super) fn is_stranded(&self) -> bool {
        self.health.in_sync.is_empty()
            && matches!(self.health.waiting, Some(Blocker::NoElectionQuorum { .. } | Blocker::Suspects))
    }

    pub(super) fn votes_on(&self, node: NodeId) -> bool {
        self.group.voters().any(|voter| voter == node)
    }
}

impl Draft<'_> {
    pub(super) fn is_full(&self) -> bool {
        self.changes >= ROUND_CHANGES
    }

    /// How many of the piece's replicas are in `zone`, apart from the one on `without`.
    pub(super) fn in_zone(&self, piece: &Piece, zone: usize, without: Option<usize>) -> usize {
        let own = piece.sites.iter().copied().filter(|&site| Some(site) != without);
        own.chain(self.sites_of_fellows(piece)).filter(|&site| self.sites[site].zone == zone).count()
    }

    /// Whether it is a copy of a draining shard that has more of them than there are nodes. They may then share one,
    /// since a lost copy must be replaced before the chunks can leave.
    pub(super) fn is_squeezed(&self, piece: &Piece) -> bool {
        piece.class == Class::Draining && self.selections[piece.selection].count < piece.copies.len()
    }

    /// The other copies of its shard, which it keeps away from.
    fn fellows(&self, piece: &Piece) -> impl Iterator<Item = &Piece<'_>> {
        let (own, copies) = (piece.group.id, if self.is_squeezed(piece) { 0..0 } else { piece.copies.clone() });
        self.pieces[copies].iter().filter(move |other| other.group.id != own)
    }

    pub(super) fn sites_of_fellows(&self, piece: &Piece) -> impl Iterator<Item = usize> {
        self.fellows(piece).flat_map(|other| other.sites.iter().copied())
    }

    /// Whether the piece is there, or another copy of its shard is, or has yet to leave.
    pub(super) fn is_taken(&self, piece: &Piece, site: usize) -> bool {
        let holds =
            |other: &Piece| other.sites.contains(&site) || other.group.holders().any(|it| it == self.sites[site].id);
        piece.sites.contains(&site) || self.fellows(piece).any(holds)
    }

    /// Whether the balancer may move this replica for the sake of evenness.
    pub(super) fn may_move(&self, piece: &Piece, from: usize, to: usize) -> bool {
        let (source, target) = (&self.sites[from], &self.sites[to]);
        piece.is_free
            && !self.is_taken(piece, to)
            && self.in_zone(piece, target.zone, Some(from)) <= self.in_zone(piece, source.zone, Some(from))
            && target.is_usable()
            && self.selections[piece.selection].allows[to]
            // Evening out leaves the target no fuller than the source was.
            && (target.capacity >= source.capacity || target.has_space_for(piece))
    }

    pub(super) fn can_begin(&self, piece: &Piece, from: usize, to: usize) -> bool {
        !self.is_full() && [from, to].iter().all(|&site| self.sites[site].can_bear(piece.effort()))
    }

    /// The new replica takes the old one's place, also as the leader.
    pub(super) fn move_replica(&mut self, piece: usize, from: usize, to: usize) {
        let effort = self.pieces[piece].effort();
        [from, to].into_iter().for_each(|site| self.sites[site].effort += effort);
        self.change(piece, |sites| sites.iter_mut().filter(|site| **site == from).for_each(|site| *site = to));
    }

    pub(super) fn move_leader(&mut self, piece: usize, to: usize) {
        self.sites[to].effort += 1;
        self.change(piece, |sites| sites.sort_by_key(|&site| site != to));
    }

    pub(super) fn change(&mut self, piece: usize, change: impl FnOnce(&mut Vec<usize>)) {
        self.tally(piece, -1);
        change(&mut self.pieces[piece].sites);
        self.tally(piece, 1);
        self.changes += 1;
    }

    pub(super) fn tally(&mut self, piece: usize, sign: i8) {
        let piece = &self.pieces[piece];
        for (position, &site) in piece.sites.iter().enumerate() {
            self.sites[site].tally(piece, position == 0, sign);
        }
    }

    /// The usable nodes of each zone.
    pub(super) fn usable_by_zone(&self) -> Vec<Vec<usize>> {
        let mut zones = vec![Vec::new(); self.zones];
        for (position, site) in self.sites.iter().enumerate().filter(|(_, site)| site.is_usable()) {
            zones[site.zone].push(position);
        }
        zones
    }
}

/// Whether moving `amount` narrows `gap` so clearly that no wavering reading calls for the move back.
pub(super) fn narrows(amount: u64, gap: u64) -> bool {
    amount <= gap - gap / 4
}

/// Whether two nodes' counts of a whole class differ by enough to act on. Topics come and go, so there is some slack.
pub(super) fn outnumbers(more: usize, fewer: usize) -> bool {
    more > fewer + (more / 20).max(2)
}
