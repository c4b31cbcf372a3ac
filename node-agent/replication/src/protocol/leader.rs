//! A replica that takes writes: what it commits, and when it may answer reads.

use std::mem;
use std::time::Duration;

use ballast_control::messages::{ChangeProgress, Charter, Leadership, Positions};
use ballast_control::{Member, Moment, NodeId, Offset, Quorum, ReplicaId};
use bytes::Bytes;

use super::progress::{DamagedAt, Flow, Progress};
use super::state::State;
use super::{Confirmation, EpochStart, FollowerMessage, Io, LEASE, LeaderMessage, Refusal, Round, Term};

/// How much sooner a leader lets its lease go than a follower does, since their clocks run at different rates.
const DRIFT_MARGIN: Duration = Duration::from_millis(30);
/// Long enough that load alone starts no election.
const STALL_LIMIT: Duration = Duration::from_secs(5);
const PAUSE_LIMIT: Duration = Duration::from_millis(500);
/// How long a hand-over waits for long writes. New ones are refused meanwhile, which routers hide for 15 s.
const LONG_WRITE_LIMIT: Duration = Duration::from_secs(10);

/// It waits for the long writes that have begun, and then pauses appends.
struct HandOver {
    heir: Member,
    is_paused: bool,
    /// When this stage ends.
    until: Moment,
}

pub(super) struct Leader {
    start: EpochStart,
    quorum: Quorum,
    /// See [`Charter::spare_epochs`].
    spare_epochs: u32,
    /// The last reconfiguration that it obeyed.
    sequence: u64,
    /// Until its history is durable it is silent, so that it cannot be appointed twice in one epoch.
    announced: bool,
    serving: bool,
    followers: Vec<Progress>,
    /// When it last committed, or began to have something to commit.
    progress_at: Moment,
    hand_over: Option<HandOver>,
    /// The last round of confirmation that was sent, and the last that a read waits for.
    round: u64,
    wanted_round: u64,
    /// How far a reader on this node has replayed the log.
    pub(super) replayed: Option<Offset>,
}

impl Leader {
    pub(super) fn begin(
        kafka_epoch: i32,
        floor: Offset,
        quorum: Quorum,
        charter: Charter,
        state: &mut State,
        io: &mut impl Io,
    ) -> Self {
        let start = EpochStart { epoch: state.stored.promised, kafka_epoch, first: io.end() };
        state.stored.history.begin(start);
        if charter.follows_loss {
            state.stored.history.note_loss(start.epoch);
        }
        state.stored.spare_epochs = usable(charter.spare_epochs, &quorum, state);
        // Both are committed offsets, so only an election that reported loss leaves them past the end.
        (state.stored.floor, state.stored.horizon) = (floor.min(io.end()), state.stored.horizon.min(io.end()));
        state.settled_floor = state.settled_floor.min(io.end());
        // The election has shown that this log holds all that is committed.
        state.set_suspect(false, io);
        let mut leader = Self {
            start,
            quorum,
            spare_epochs: charter.spare_epochs,
            sequence: 0,
            announced: false,
            serving: false,
            followers: Vec::new(),
            progress_at: io.now(),
            hand_over: None,
            round: 0,
            wanted_round: 0,
            replayed: None,
        };
        leader.choose_followers(state, io);
        leader
    }

    pub(super) fn serving(&self) -> Option<Term> {
        self.serving.then_some(Term { epoch: self.start.epoch, kafka_epoch: self.start.kafka_epoch })
    }

    /// Copies to every voter and to every node that should hold a replica.
    pub(super) fn choose_followers(&mut self, state: &State, io: &mut impl Io) {
        let wanted: Vec<_> = self.quorum.voters().map(|voter| voter.node).chain(state.nodes.iter().copied()).collect();
        self.followers.retain(|follower| wanted.contains(&follower.node));
        for node in wanted {
            if node != state.me.node && self.follower_on(node).is_none() {
                self.followers.push(Progress::new(node));
                self.probe(node, state, io);
            }
        }
    }

    pub(super) fn reconfigure(&mut self, sequence: u64, quorum: Quorum, state: &mut State, io: &mut impl Io) {
        if sequence > self.sequence {
            (self.sequence, self.quorum) = (sequence, quorum);
            let spare_epochs = usable(self.spare_epochs, &self.quorum, state);
            if mem::replace(&mut state.stored.spare_epochs, spare_epochs) != spare_epochs {
                state.store(io);
            }
            self.choose_followers(state, io);
        }
    }

    pub(super) fn hand_over_to(&mut self, heir: Member, io: &impl Io) {
        let until = io.now() + LONG_WRITE_LIMIT;
        self.hand_over.get_or_insert(HandOver { heir, is_paused: false, until }).heir = heir;
    }

    pub(super) fn is_handing_over(&self) -> bool {
        self.hand_over.is_some()
    }

    pub(super) fn is_paused(&self) -> bool {
        self.hand_over.as_ref().is_some_and(|hand_over| hand_over.is_paused)
    }

    /// Called only after the last read has been served.
    pub(super) fn resign(&self, io: &mut impl Io) {
        self.followers.iter().for_each(|follower| follower.send(self.start.epoch, LeaderMessage::Resign, io));
    }

    pub(super) fn probe(&mut self, node: NodeId, state: &State, io: &mut impl Io) {
        if self.announced
            && let Some(follower) = self.follower_on(node)
        {
            follower.probe(state, io);
        }
    }

    pub(super) fn follower_on(&mut self, node: NodeId) -> Option<&mut Progress> {
        self.followers.iter_mut().find(|follower| follower.node == node)
    }

    pub(super) fn catch_up(&mut self, node: NodeId, state: &State, io: &mut impl Io) -> Result<(), DamagedAt> {
        let is_throttled = self.throttles(node, state);
        self.follower_on(node).map_or(Ok(()), |follower| follower.catch_up(is_throttled, state, io))
    }

    /// Whether the copy to `node` obeys the limit on moves. Not if commits wait for it, or for a voter to replace.
    pub(super) fn throttles(&self, node: NodeId, state: &State) -> bool {
        let is_learner = |follower: &Progress| self.quorum.voters().all(|voter| Some(voter) != follower.member());
        self.followers.iter().any(|follower| follower.node == node && follower.lacks_backlog() && is_learner(follower))
            && self.has_quorum(state)
    }

    pub(super) fn stragglers(&self) -> impl Iterator<Item = (NodeId, Option<Offset>)> {
        self.followers.iter().filter(|follower| !follower.caught_up).map(|follower| (follower.node, follower.matched))
    }

    pub(super) fn append(&mut self, entries: Bytes, state: &mut State, io: &mut impl Io) -> Result<(), Refusal> {
        let from = io.end();
        state.append(entries.clone(), io).map_err(|_| Refusal::Storage)?;
        if state.commit == from {
            self.progress_at = io.now();
        }
        self.followers.iter_mut().for_each(|follower| follower.forward(from, &entries, state, io));
        Ok(())
    }

    pub(super) fn receive(
        &mut self,
        sender: Member,
        message: FollowerMessage,
        state: &State,
        io: &mut impl Io,
    ) -> Result<(), DamagedAt> {
        let (epoch, round) = (self.start.epoch, self.round);
        let Some(follower) = self.follower_on(sender.node) else { return Ok(()) };
        match message {
            FollowerMessage::Joined { end, durable, floor, suspect } => {
                if let Some(suspect) = suspect {
                    // The log's end, since acknowledgements from before its loss may yet commit up to there.
                    follower.send(epoch, LeaderMessage::LogEnd { suspect, end: io.end() }, io);
                }
                if follower.flow == Flow::Probing {
                    follower.joined(sender.replica, end, durable, floor, state, io);
                    // Even a round that is over: the next starts only while W voters have confirmed this one.
                    if round > 0 {
                        follower.send(epoch, LeaderMessage::Confirm(Round { number: round, sent: io.now() }), io);
                    }
                    self.catch_up(sender.node, state, io)?;
                }
            }
            FollowerMessage::Superseded => follower.lose(),
            _ if follower.replica != Some(sender.replica) => {}
            FollowerMessage::Acknowledge(end) => follower.acknowledged(end, io),
            FollowerMessage::HoldsFloor(floor) => follower.floor = follower.floor.max(floor),
            FollowerMessage::AwaitsCommit(known) => follower.awaited = Some(known),
            FollowerMessage::Confirmed(round) => follower.confirmed = follower.confirmed.max(Some(round)),
        }
        Ok(())
    }

    /// Takes each step that the disk and the followers now allow.
    pub(super) fn advance(&mut self, state: &mut State, io: &mut impl Io) {
        if let Some(hand_over) = &mut self.hand_over
            && !hand_over.is_paused
            && (state.long_writes == 0 || hand_over.until <= io.now())
        {
            (hand_over.is_paused, hand_over.until) = (true, io.now() + PAUSE_LIMIT);
        }
        if !self.announced && state.is_stored() {
            self.announced = true;
            self.followers.iter_mut().for_each(|follower| follower.probe(state, io));
        }
        if let Some(commit) = self.quorum.reached(|voter| self.acknowledged(voter, state))
            && (!self.serving || commit > state.commit)
        {
            self.serving = true;
            self.progress_at = io.now();
            state.commit = state.commit.max(commit);
        }
        if self.serving && state.settled_floor < state.stored.floor {
            state.settled_floor = state.settled_floor.max(self.quorum.reached(|voter| self.floor_of(voter, state)));
        }
        self.followers.iter_mut().for_each(|follower| follower.hurry(state, io));
        // One round at a time, so that reads share them.
        if self.wanted_round > self.round && self.confirmed_round(state) == self.round {
            self.round = self.wanted_round;
            let confirm = LeaderMessage::Confirm(Round { number: self.round, sent: io.now() });
            for follower in self.followers.iter().filter(|follower| follower.replica.is_some()) {
                follower.send(self.start.epoch, confirm.clone(), io);
            }
        }
    }

    pub(super) fn needs_tick(&self, state: &State, io: &impl Io) -> bool {
        self.is_handing_over()
            || (self.has_work(state, io) && !self.is_stuck(state, io))
            || self.followers.iter().any(|follower| follower.needs_tick(state, io))
    }

    pub(super) fn tick(&mut self, state: &State, io: &mut impl Io) {
        self.hand_over.take_if(|hand_over| hand_over.is_paused && hand_over.until <= io.now());
        self.followers.iter_mut().for_each(|follower| follower.tick(state, io));
    }

    pub(super) fn confirm(&mut self, trust_lease: bool, state: &State, io: &impl Io) -> Confirmation {
        let now = io.now();
        let renewed = self.quorum.reached(|voter| match voter == state.me {
            true => Some(now),
            false => self.progress_of(voter)?.confirmed.map(|round| round.sent),
        });
        match renewed.map(|renewed| now.since(renewed)) {
            Some(age) if trust_lease && age < LEASE - DRIFT_MARGIN => {
                if age > LEASE / 2 && self.confirmed_round(state) == self.round {
                    self.wanted_round = self.round + 1;
                }
                Confirmation::Leased
            }
            _ => {
                self.wanted_round = self.round + 1;
                Confirmation::AfterRound(self.wanted_round)
            }
        }
    }

    pub(super) fn confirmed_round(&self, state: &State) -> u64 {
        self.quorum.reached(|voter| match voter == state.me {
            true => self.round,
            false => self.progress_of(voter).and_then(|follower| follower.confirmed).map_or(0, |round| round.number),
        })
    }

    /// Whether it is in touch with W voters. One that has not answered yet gets the benefit of the doubt.
    pub(super) fn has_quorum(&self, state: &State) -> bool {
        self.has_quorum_among(state, |_, _| true)
    }

    /// The same with only the followers that `counts`, by their node and by how far they have been sent the log.
    pub(super) fn has_quorum_among(&self, state: &State, counts: impl Fn(NodeId, Option<Offset>) -> bool) -> bool {
        let may_be = |follower: &Progress, replica: ReplicaId| follower.replica.is_none_or(|known| known == replica);
        !self.announced
            || self.quorum.reached(|voter| {
                voter == state.me
                    || self.followers.iter().any(|follower| {
                        follower.node == voter.node
                            && follower.flow != Flow::Away
                            && may_be(follower, voter.replica)
                            && counts(follower.node, follower.sent_to())
                    })
            })
    }

    pub(super) fn copies(&self, end: Offset, state: &State) -> usize {
        let followers = self.followers.iter().filter(|follower| follower.matched >= Some(end)).count();
        followers + usize::from(state.durable_end >= end)
    }

    /// The lowest offset that a follower within reach has yet to be sent.
    pub(super) fn needed_from(&self) -> Option<Offset> {
        let needs = |follower: &Progress| match follower.flow {
            Flow::Streaming { next } => Some(next),
            Flow::Snapshotting | Flow::Probing => Some(Offset(0)),
            Flow::Away => None,
        };
        self.followers.iter().filter_map(needs).min()
    }

    pub(super) fn purge_limit(&self, state: &State) -> Offset {
        let copied = self.followers.iter().filter_map(|follower| follower.purge_limit(state));
        copied.chain(self.replayed).fold(state.commit, Offset::min)
    }

    pub(super) fn in_sync(&self, leadership: &Leadership) -> impl Iterator<Item = NodeId> {
        let is_voter = |member: &&Member| self.quorum.voters().any(|voter| voter == **member);
        leadership.caught_up.iter().filter(is_voter).map(|member| member.node)
    }

    pub(super) fn positions(&self, io: &impl Io) -> Positions {
        let lag = |follower: &Progress| Some((follower.node, io.end() - follower.matched?));
        Positions { end: io.end(), lag: self.followers.iter().filter_map(lag).collect() }
    }

    pub(super) fn leadership(&self, state: &State, io: &impl Io) -> Leadership {
        let keeping_up = self.followers.iter().filter(|follower| follower.caught_up).filter_map(Progress::member);
        let mut caught_up: Vec<_> = keeping_up.chain([state.me]).collect();
        caught_up.sort_unstable();
        let change = self.quorum.next.as_ref().map(|next| {
            let holds_floor = next.reached(|voter| self.floor_of(voter, state)) >= state.settled_floor;
            // Once the change is stored, others can be elected without it, so a restart must not resume.
            let has_renounced = self.spare_epochs == 0 || state.is_stored();
            match holds_floor
                && has_renounced
                && next.reached(|voter| self.acknowledged(voter, state)) >= Some(state.commit)
            {
                true => ChangeProgress::Proposed,
                false => ChangeProgress::Joint,
            }
        });
        let holds_all = |&heir: &Member| state.commit == io.end() && self.acknowledged(heir, state) == Some(io.end());
        Leadership {
            kafka_epoch: self.start.kafka_epoch,
            serving: self.serving,
            stalled: !self.has_quorum(state) || self.is_stuck(state, io),
            sequence: self.sequence,
            change,
            caught_up,
            heir: self.hand_over.as_ref().filter(|it| it.is_paused).map(|it| it.heir).filter(holds_all),
        }
    }

    fn has_work(&self, state: &State, io: &impl Io) -> bool {
        !self.serving || state.commit < io.end()
    }

    fn is_stuck(&self, state: &State, io: &impl Io) -> bool {
        self.has_work(state, io) && io.now().since(self.progress_at) >= STALL_LIMIT
    }

    fn progress_of(&self, member: Member) -> Option<&Progress> {
        self.followers.iter().find(|follower| follower.member() == Some(member))
    }

    /// The floor that `member` has stored along with this epoch's history.
    fn floor_of(&self, member: Member, state: &State) -> Offset {
        let floor = match member == state.me {
            true => self.announced.then_some(state.durable_floor),
            false => self.progress_of(member).map(|follower| follower.floor),
        };
        floor.unwrap_or_default()
    }

    /// What `member` holds, once that includes this epoch's first offset. Short of it, its rank still shows an older
    /// epoch, and a later election could pass it over.
    fn acknowledged(&self, member: Member, state: &State) -> Option<Offset> {
        let end = match member == state.me {
            true => self.announced.then_some(state.durable_end),
            false => self.progress_of(member)?.matched,
        };
        end.filter(|&end| end >= self.start.first)
    }
}

/// Only the sole voter may take spare epochs, since no election can pass it by.
fn usable(spare_epochs: u32, quorum: &Quorum, state: &State) -> u32 {
    if quorum.next.is_none() && quorum.current.voters == [state.me] { spare_epochs } else { 0 }
}
