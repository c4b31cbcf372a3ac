//! What may be asked of a replica without changing it.

use ballast_control::messages::{Leadership, Positions, Report, Standing};
use ballast_control::{Epoch, Member, NodeId, Offset, Rank};
use ballast_log::Ticket;

use super::{Ending, Replica, Role};
use crate::protocol::leader::Leader;
use crate::protocol::{History, Io, Refusal, Stored, Term};

impl Replica {
    pub fn member(&self) -> Member {
        self.state.me
    }

    pub fn commit(&self) -> Offset {
        self.state.commit
    }

    /// The highest floor that it knows to be settled. The log may be trimmed up to here.
    pub fn floor(&self) -> Offset {
        self.state.settled_floor.min(self.state.stored.floor).min(self.state.commit)
    }

    pub fn horizon(&self) -> Offset {
        self.state.stored.horizon
    }

    pub fn history(&self) -> &History {
        &self.state.stored.history
    }

    pub fn ending(&self) -> Option<Ending> {
        if let Role::Ended(ending) = self.role { Some(ending) } else { None }
    }

    pub fn leads(&self, epoch: Epoch) -> bool {
        self.leader().is_some() && epoch == self.state.stored.promised
    }

    pub fn serving(&self) -> Option<Term> {
        self.leader()?.serving()
    }

    /// The leader's Kafka epoch, while this is a follower that may serve reads up to [`Self::commit`].
    pub fn following(&self) -> Option<i32> {
        if let Role::Following(follower) = &self.role { follower.serving(&self.state) } else { None }
    }

    /// Whether it has lost its leader, and nothing else.
    pub fn is_intact_without_leader(&self) -> bool {
        matches!(self.role, Role::Adrift { .. } | Role::Fenced) && !self.state.stored.suspect
    }

    /// How much of its own log it may acknowledge.
    pub fn durable_end(&self) -> Offset {
        self.state.durable_end
    }

    /// The term in which it can commit writes and confirm reads.
    pub fn in_charge(&self) -> Result<Term, Refusal> {
        let term = self.serving().ok_or(Refusal::NotLeader)?;
        self.leader().is_some_and(|leader| leader.has_quorum(&self.state)).then_some(term).ok_or(Refusal::NoQuorum)
    }

    /// Whether a leader could commit with only the followers that `counts`, which hears how far each has been sent.
    pub fn has_quorum_among(&self, counts: impl Fn(NodeId, Option<Offset>) -> bool) -> bool {
        self.leader().is_some_and(|leader| leader.has_quorum_among(&self.state, counts))
    }

    /// Appends wait while a hand-over is under way.
    pub fn is_paused(&self) -> bool {
        self.leader().is_some_and(Leader::is_paused)
    }

    pub fn confirmed_round(&self) -> u64 {
        self.leader().map_or(0, |leader| leader.confirmed_round(&self.state))
    }

    /// How many replicas a leader knows to hold the log up to `end`.
    pub fn copies(&self, end: Offset) -> usize {
        self.leader().map_or(0, |leader| leader.copies(end, &self.state))
    }

    /// Trimming the log past this offset costs a follower a snapshot.
    pub fn needed_from(&self) -> Offset {
        self.leader().and_then(Leader::needed_from).map_or(self.state.commit, |needed| needed.min(self.state.commit))
    }

    /// Tombstones and transaction markers may be purged below this offset. It can fall.
    pub fn purge_limit(&self) -> Offset {
        match &self.role {
            Role::Leading(leader) if leader.serving().is_some() => leader.purge_limit(&self.state),
            Role::Following(_) => self.state.commit,
            // It may be about to lead again, and a purge would restart the copies that others are making of it.
            _ => Offset(0),
        }
    }

    /// The nodes of the voters among `leadership.caught_up`.
    pub fn in_sync(&self, leadership: &Leadership) -> Vec<NodeId> {
        self.leader().map(|leader| leader.in_sync(leadership).collect()).unwrap_or_default()
    }

    /// Whether what it sends `node` now is the backlog of a move.
    pub fn throttles(&self, node: NodeId) -> bool {
        self.leader().is_some_and(|leader| leader.throttles(node, &self.state))
    }

    /// A leader's followers that are not caught up, with what they have acknowledged.
    pub fn stragglers(&self) -> impl Iterator<Item = (NodeId, Option<Offset>)> {
        self.leader().into_iter().flat_map(Leader::stragglers)
    }

    pub fn positions(&self, io: &impl Io) -> Option<Positions> {
        self.leader().map(|leader| leader.positions(io))
    }

    /// The ticket for which [`Self::synced`] is due next.
    pub fn awaited_ticket(&self) -> Option<Ticket> {
        self.state.awaited_ticket()
    }

    /// Whether [`Self::tick`] is due after [`crate::protocol::TICK`]. An idle replica needs none.
    pub fn needs_tick(&self, io: &impl Io) -> bool {
        match &self.role {
            Role::Adrift { rejoin_at } => rejoin_at.is_some(),
            Role::Fenced => self.state.grant.is_some(),
            Role::Leading(leader) => leader.needs_tick(&self.state, io),
            _ => false,
        }
    }

    /// What the operator should know. `None` while the replica does not exist for it.
    pub fn report(&self, io: &impl Io) -> Option<Report> {
        let Stored { promised, suspect, ref history, floor, .. } = self.state.stored;
        let standing = match &self.role {
            Role::Newborn | Role::Ended(_) => return None,
            Role::Adrift { .. } | Role::Damaged(_) => Standing::Adrift,
            Role::Fenced => self.answer(io).map_or(Standing::Fencing, |rank| Standing::Fenced {
                rank,
                kafka_epoch: history.kafka_epoch(),
                floor: (history.last_epoch(), floor),
            }),
            Role::Following(follower) => Standing::Following { leader: follower.leader },
            Role::Leading(leader) => Standing::Leading(leader.leadership(&self.state, io)),
        };
        let is_at_work =
            matches!(standing, Standing::Following { .. } | Standing::Leading(Leadership { stalled: false, .. }));
        let rank = (!is_at_work).then(|| history.rank(io.end()));
        Some(Report { replica: self.state.me.replica, promised, suspect, standing, rank })
    }

    /// The election trusts this rank, so the promise and the log must be durable and any lease over.
    pub(super) fn answer(&self, io: &impl Io) -> Option<Rank> {
        let is_free = self.state.awaited_ticket().is_none() && !self.state.is_granting(io.now());
        is_free.then(|| self.state.stored.history.rank(io.end()))
    }

    fn leader(&self) -> Option<&Leader> {
        if let Role::Leading(leader) = &self.role { Some(leader) } else { None }
    }
}
