//! One replica of one group: its role, and the events that change it.

mod status;

use std::mem;
use std::time::Duration;

use ballast_control::messages::{Charter, Command};
use ballast_control::{Epoch, Member, Membership, Moment, NodeId, Offset, Quorum};
use ballast_log::Ticket;
use bytes::Bytes;

use super::follower::{Diverged, Follower, OutOfStep};
use super::leader::Leader;
use super::progress::{DamagedAt, Flow};
use super::state::State;
use super::{Confirmation, FollowerMessage, Io, LEASE, LeaderMessage, Message, Refusal, Stored};

/// Keeps a follower whose disk refuses appends from being sent them over and over.
const REJOIN_DELAY: Duration = Duration::from_millis(200);

pub struct Replica {
    state: State,
    role: Role,
}

enum Role {
    /// Its id is on its way to the disk, so nobody may learn of it yet.
    Newborn,
    /// In touch with no leader. At `rejoin_at` it asks for one.
    Adrift {
        rejoin_at: Option<Moment>,
    },
    Fenced,
    Following(Follower),
    Leading(Leader),
    /// The suspect mark is on its way to the disk. The log from this offset on is set aside after it.
    Damaged(Offset),
    Ended(Ending),
}

/// Why a replica must be erased.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Ordered,
    /// It has applied entries that an election gave up as lost.
    Diverged,
}

/// What a node finds of a replica when it starts.
pub struct Found {
    pub stored: Stored,
    /// What is known to be committed.
    pub commit: Offset,
    /// The log may have lost entries that were acknowledged.
    pub lost_tail: bool,
    /// The group's leaders serve reads under leases.
    pub grants_leases: bool,
}

impl Replica {
    /// `incarnation` is a random number, as for [`Self::recover`].
    pub fn create(me: Member, incarnation: u64, io: &mut impl Io) -> Self {
        let mut state = State::new(me, Stored::default(), Offset(0), incarnation, io);
        state.store(io);
        Self { state, role: Role::Newborn }
    }

    /// All that `io` holds must be durable. `incarnation` is random, so that no earlier message can name it.
    pub fn recover(me: Member, found: Found, incarnation: u64, io: &mut impl Io) -> Self {
        let mut state = State::new(me, found.stored, found.commit, incarnation, io);
        if found.lost_tail {
            state.set_suspect(true, io);
        }
        // It may have granted a lease just before it stopped.
        state.grant = found.grants_leases.then(|| (state.stored.promised, io.now() + LEASE));
        let mut replica = Self { state, role: Role::Adrift { rejoin_at: None } };
        replica.resume(io);
        replica
    }

    /// The catalog says which nodes should hold a replica.
    pub fn place_on(&mut self, nodes: &[NodeId], io: &mut impl Io) {
        self.state.nodes = nodes.to_vec();
        if let Role::Leading(leader) = &mut self.role {
            leader.choose_followers(&self.state, io);
        }
    }

    pub fn obey(&mut self, command: Command, io: &mut impl Io) {
        let promised = self.state.stored.promised;
        match (command, &mut self.role) {
            (_, Role::Newborn | Role::Damaged(_) | Role::Ended(_)) => {}
            (Command::Erase { epoch }, _) if epoch >= promised => self.delete(io),
            (Command::Fence { epoch }, role) => {
                // A repeated fence must not disturb that epoch's leader or followers.
                let is_unanswered = matches!(role, Role::Adrift { .. }) && !self.state.stored.history.ends_with(epoch);
                if epoch > promised || (epoch == promised && is_unanswered) {
                    self.change_role(Role::Fenced, io);
                    self.state.promise(epoch, io);
                }
            }
            (Command::Appoint { epoch, rank, floor, kafka_epoch, quorum, charter }, Role::Fenced)
                if epoch == promised =>
            {
                let is_unchanged = self.answer(io) == Some(rank);
                if is_unchanged {
                    self.role = Role::Leading(Leader::begin(kafka_epoch, floor, quorum, charter, &mut self.state, io));
                }
            }
            (Command::Reconfigure { epoch, sequence, quorum }, Role::Leading(leader)) if epoch == promised => {
                leader.reconfigure(sequence, quorum, &mut self.state, io);
            }
            (Command::HandOver { epoch, heir }, Role::Leading(leader)) if epoch == promised => {
                leader.hand_over_to(heir, io);
            }
            _ => {}
        }
        self.advance(io);
    }

    /// Ends the replica, whatever its role.
    pub fn delete(&mut self, io: &mut impl Io) {
        self.change_role(Role::Ended(Ending::Ordered), io);
    }

    pub fn receive(&mut self, from: NodeId, message: Message, entries: Bytes, io: &mut impl Io) {
        match (message, &mut self.role) {
            (_, Role::Newborn | Role::Damaged(_) | Role::Ended(_)) => {}
            (Message::FromLeader(epoch, message), _) => self.hear_leader(from, epoch, message, entries, io),
            (Message::FromFollower(epoch, replica, message), Role::Leading(leader))
                if epoch == self.state.stored.promised =>
            {
                let outcome = leader.receive(Member { node: from, replica }, message, &self.state, io);
                self.check(outcome, io);
            }
            (Message::Rejoin, Role::Leading(leader)) => leader.probe(from, &self.state, io),
            _ => {}
        }
        self.advance(io);
    }

    /// Appends entries that begin at the log's end.
    pub fn append(&mut self, entries: Bytes, io: &mut impl Io) -> Result<(), Refusal> {
        self.in_charge()?;
        match &mut self.role {
            Role::Leading(leader) if !leader.is_paused() => leader.append(entries, &mut self.state, io)?,
            _ => return Err(Refusal::NotLeader),
        }
        self.advance(io);
        Ok(())
    }

    /// Makes hand-overs wait, for a while, until [`Self::end_long_write`]. Refused once one has been ordered.
    pub fn begin_long_write(&mut self) -> Result<(), Refusal> {
        match &self.role {
            Role::Leading(leader) if !leader.is_handing_over() => self.state.long_writes += 1,
            _ => return Err(Refusal::NotLeader),
        }
        Ok(())
    }

    pub fn end_long_write(&mut self, io: &mut impl Io) {
        self.state.long_writes -= 1;
        self.advance(io);
    }

    /// Begins to raise the floor to `to`, or to the commit offset if that is lower. Returns which.
    pub fn raise_floor(&mut self, to: Offset, io: &mut impl Io) -> Result<Offset, Refusal> {
        self.in_charge()?;
        let floor = to.min(self.state.commit);
        self.state.raise_floor(floor, io);
        self.advance(io);
        Ok(floor)
    }

    /// Tombstones and markers below `below` may go once the ticket is durable, if what they cover is gone by now.
    pub fn will_purge(&mut self, below: Offset, io: &mut impl Io) -> Ticket {
        // Its log is being erased, and new metadata would bring it back.
        if self.ending().is_some() {
            return Ticket::default();
        }
        self.state.begin_edition();
        self.state.raise_horizon(below.min(self.state.commit), io)
    }

    /// For the rest of this term, or until the next call, a leader purges nothing from `offset` on.
    pub fn spare_from(&mut self, offset: Offset) {
        if let Role::Leading(leader) = &mut self.role {
            leader.replayed = Some(offset);
        }
    }

    /// A consumer waits here, so a follower asks to hear of the next commit at once.
    pub fn await_commit(&mut self, io: &mut impl Io) {
        if let Role::Following(follower) = &mut self.role {
            follower.await_commit(&self.state, io);
        }
    }

    /// Asks whether no later leader can have been serving at any time up to now.
    pub fn confirm(&mut self, trust_lease: bool, io: &mut impl Io) -> Result<Confirmation, Refusal> {
        self.in_charge()?;
        let Role::Leading(leader) = &mut self.role else { return Err(Refusal::NotLeader) };
        let confirmation = leader.confirm(trust_lease, &self.state, io);
        self.advance(io);
        Ok(confirmation)
    }

    pub fn synced(&mut self, durable: Ticket, io: &mut impl Io) {
        self.state.synced(durable);
        self.advance(io);
    }

    pub fn tick(&mut self, io: &mut impl Io) {
        if !self.state.is_granting(io.now()) {
            self.state.grant = None;
        }
        if let Role::Leading(leader) = &mut self.role {
            leader.tick(&self.state, io);
        }
        self.advance(io);
    }

    /// The link to `node` came up or went down. Either way, messages on it may have been lost.
    pub fn link_changed(&mut self, node: NodeId, io: &mut impl Io) {
        match &mut self.role {
            Role::Leading(leader) => leader.probe(node, &self.state, io),
            Role::Following(follower) if follower.leader == node => self.role = Role::Adrift { rejoin_at: None },
            _ => {}
        }
    }

    /// The link to `node` has room again, or the throttle has.
    pub fn room(&mut self, node: NodeId, io: &mut impl Io) {
        if let Role::Leading(leader) = &mut self.role {
            let outcome = leader.catch_up(node, &self.state, io);
            self.check(outcome, io);
        }
    }

    pub fn snapshot_ended(&mut self, node: NodeId, io: &mut impl Io) {
        if let Role::Leading(leader) = &mut self.role
            && leader.follower_on(node).is_some_and(|follower| follower.flow == Flow::Snapshotting)
        {
            leader.probe(node, &self.state, io);
        }
    }

    /// Only from the leader whose history it holds, since that must describe the entries in the snapshot.
    pub fn wants_snapshot(&self, epoch: Epoch, at: Offset, io: &impl Io) -> bool {
        matches!(&self.role, Role::Following(follower) if follower.is_streaming())
            && epoch == self.state.stored.promised
            && at > io.end()
    }

    /// The leader of `epoch` has sent its whole state as of `at`.
    pub fn snapshot_arrived(&mut self, epoch: Epoch, at: Offset, io: &mut impl Io) {
        if self.wants_snapshot(epoch, at, io) {
            let ticket = io.install_snapshot(at);
            self.state.reshaped(ticket, io);
        }
    }

    /// The log cannot be read from `from` on.
    pub fn damaged(&mut self, from: Offset, io: &mut impl Io) {
        let from = match self.role {
            Role::Ended(_) => return,
            Role::Damaged(earlier) => from.min(earlier),
            _ => from,
        };
        self.change_role(Role::Damaged(from), io);
        self.state.incarnation = self.state.incarnation.wrapping_add(1);
        self.state.set_suspect(true, io);
    }

    /// Leads again with no election, if it may. The epoch is new, since a learner may hold entries that this log has lost.
    fn resume(&mut self, io: &mut impl Io) {
        let stored = &mut self.state.stored;
        let Some(spare_epochs) = stored.spare_epochs.checked_sub(1) else { return };
        stored.promised.counter += 1;
        let charter = Charter { spare_epochs, follows_loss: stored.suspect };
        let (next_kafka_epoch, floor) = (stored.history.kafka_epoch().saturating_add(1), stored.floor);
        let alone = Quorum::settled(Membership::new([self.state.me], 1));
        self.role = Role::Leading(Leader::begin(next_kafka_epoch, floor, alone, charter, &mut self.state, io));
    }

    fn check(&mut self, outcome: Result<(), DamagedAt>, io: &mut impl Io) {
        if let Err(DamagedAt(from)) = outcome {
            self.damaged(from, io);
        }
    }

    fn hear_leader(&mut self, from: NodeId, epoch: Epoch, message: LeaderMessage, entries: Bytes, io: &mut impl Io) {
        let state = &mut self.state;
        let is_current = epoch == state.stored.promised;
        match (message, &mut self.role) {
            (LeaderMessage::Resign, role) => {
                state.grant.take_if(|(granted, _)| *granted == epoch);
                if is_current && matches!(role, Role::Following(_)) {
                    *role = Role::Adrift { rejoin_at: None };
                }
            }
            _ if epoch < state.stored.promised => {
                let refusal = Message::FromFollower(epoch, state.me.replica, FollowerMessage::Superseded);
                io.send(from, refusal, Bytes::new());
            }
            (LeaderMessage::Lead { .. }, Role::Following(follower)) if is_current => follower.introduce(state, io),
            (LeaderMessage::Lead { history, floor, purged }, _) => {
                state.promise(epoch, io);
                let role = match Follower::join(from, history, floor, purged, state, io) {
                    Ok(follower) => Role::Following(follower),
                    Err(Diverged) => Role::Ended(Ending::Diverged),
                };
                self.change_role(role, io);
            }
            _ if !is_current => {}
            (LeaderMessage::Append { from, news, purged }, Role::Following(follower)) => {
                if let Err(OutOfStep) = follower.append(from, news, purged, entries, state, io) {
                    self.role = Role::Adrift { rejoin_at: Some(io.now() + REJOIN_DELAY) };
                }
            }
            (LeaderMessage::LogEnd { suspect, end }, Role::Following(follower)) => {
                follower.learn_log_end(suspect, end, state);
            }
            (LeaderMessage::Confirm(round), Role::Following(follower)) => follower.confirm(round, state, io),
            _ => {}
        }
    }

    /// Takes each step that was waiting for the disk, the clock or a follower.
    fn advance(&mut self, io: &mut impl Io) {
        match self.role {
            Role::Newborn if self.state.is_stored() => self.role = Role::Adrift { rejoin_at: Some(io.now()) },
            Role::Damaged(from) if self.state.is_stored() => {
                let ticket = io.set_aside(from);
                self.state.reshaped(ticket, io);
                self.role = Role::Adrift { rejoin_at: Some(io.now()) };
                self.resume(io);
            }
            _ => {}
        }
        match &mut self.role {
            Role::Adrift { rejoin_at } if rejoin_at.is_some_and(|at| at <= io.now()) => {
                *rejoin_at = None;
                for &node in self.state.nodes.iter().filter(|&&node| node != self.state.me.node) {
                    io.send(node, Message::Rejoin, Bytes::new());
                }
            }
            Role::Following(follower) => follower.advance(&mut self.state, io),
            Role::Leading(leader) => leader.advance(&mut self.state, io),
            _ => {}
        }
    }

    fn change_role(&mut self, role: Role, io: &mut impl Io) {
        if let Role::Leading(leader) = mem::replace(&mut self.role, role) {
            leader.resign(io);
        }
    }
}
