//! A leader's record of one follower, and the flow of entries to it.

use std::time::Duration;

use ballast_control::{Epoch, Member, Moment, NodeId, Offset, ReplicaId};
use bytes::Bytes;

use super::state::State;
use super::{Io, LeaderMessage, Message, News, Round};

/// A follower keeps up if it gets to where the leader's log ended within this time.
const LAG_LIMIT: Duration = Duration::from_secs(5);
/// A replica that missed the first probe asks for another, but only of the nodes that the group is placed on.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Progress {
    pub(super) node: NodeId,
    /// Known once it has joined.
    pub(super) replica: Option<ReplicaId>,
    pub(super) flow: Flow,
    /// What it has acknowledged in this epoch.
    pub(super) matched: Option<Offset>,
    pub(super) floor: Offset,
    pub(super) confirmed: Option<Round>,
    /// A consumer waits on it for the commit offset to pass this one.
    pub(super) awaited: Option<Offset>,
    pub(super) caught_up: bool,
    /// What was committed when it first joined. Only that is throttled, so a copy ends however fast clients write.
    backlog_end: Option<Offset>,
    /// Where the leader's log ended at a recent time.
    target: (Offset, Moment),
    sent: News,
    probed_at: Moment,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flow {
    /// Out of reach, or promised to a later epoch.
    Away,
    /// Asked to follow.
    Probing,
    Snapshotting,
    Streaming {
        next: Offset,
    },
}

/// The log cannot be read from this offset.
pub(super) struct DamagedAt(pub(super) Offset);

impl Progress {
    pub(super) fn new(node: NodeId) -> Self {
        Self {
            node,
            replica: None,
            flow: Flow::Away,
            matched: None,
            floor: Offset(0),
            confirmed: None,
            awaited: None,
            caught_up: false,
            backlog_end: None,
            target: Default::default(),
            sent: News::default(),
            probed_at: Moment(0),
        }
    }

    pub(super) fn member(&self) -> Option<Member> {
        self.replica.map(|replica| Member { node: self.node, replica })
    }

    pub(super) fn is_streaming(&self) -> bool {
        matches!(self.flow, Flow::Streaming { .. })
    }

    /// Where its log ends once it has all that was sent.
    pub(super) fn sent_to(&self) -> Option<Offset> {
        if let Flow::Streaming { next } = self.flow { Some(next) } else { None }
    }

    pub(super) fn probe(&mut self, state: &State, io: &mut impl Io) {
        if io.reaches(self.node) {
            (self.flow, self.probed_at) = (Flow::Probing, io.now());
            let (history, floor) = (state.stored.history.clone(), state.stored.floor);
            self.send(state.stored.promised, LeaderMessage::Lead { history, floor, purged: state.purged() }, io);
        } else {
            self.lose();
        }
    }

    pub(super) fn lose(&mut self) {
        self.flow = Flow::Away;
        (self.caught_up, self.backlog_end) = (false, None);
    }

    pub(super) fn joined(
        &mut self,
        replica: ReplicaId,
        end: Offset,
        durable: Offset,
        floor: Offset,
        state: &State,
        io: &impl Io,
    ) {
        *self = Self {
            backlog_end: self.backlog_end.filter(|_| self.replica == Some(replica)).or(Some(state.commit)),
            replica: Some(replica),
            flow: Flow::Streaming { next: end },
            floor,
            target: (io.end(), io.now()),
            ..Self::new(self.node)
        };
        self.acknowledged(durable, io);
    }

    pub(super) fn acknowledged(&mut self, end: Offset, io: &impl Io) {
        self.matched = self.matched.max(Some(end));
        if self.is_streaming() && end >= self.target.0 {
            self.caught_up = end == io.end() || io.now().since(self.target.1) < LAG_LIMIT;
            self.target = (io.end(), io.now());
        }
    }

    /// Passes on what the leader has just appended at `from`, without reading it back.
    pub(super) fn forward(&mut self, from: Offset, entries: &Bytes, state: &State, io: &mut impl Io) {
        if self.matched == Some(from) {
            self.target = (io.end(), io.now());
        }
        if self.flow == (Flow::Streaming { next: from }) && io.may_send(self.node, from) && io.has_room(self.node) {
            self.send_entries(from, io.end(), entries.clone(), state, io);
        }
    }

    pub(super) fn lacks_backlog(&self) -> bool {
        self.matched < self.backlog_end
    }

    /// Sends from the log until the follower has been sent everything, the link is full or the throttle says to wait.
    pub(super) fn catch_up(&mut self, is_throttled: bool, state: &State, io: &mut impl Io) -> Result<(), DamagedAt> {
        while let Flow::Streaming { next } = self.flow
            && next < io.end()
            && io.may_send(self.node, next)
            && io.has_room(self.node)
        {
            if next < io.start() {
                (self.flow, self.caught_up) = (Flow::Snapshotting, false);
                io.send_snapshot(self.node, state.stored.promised);
            } else if self
                .backlog_end
                .is_some_and(|end| is_throttled && next < end && !io.may_copy(self.node, next..end))
            {
                break;
            } else {
                let (entries, end) = io.read(next).map_err(|_| DamagedAt(next))?;
                self.send_entries(next, end, entries, state, io);
            }
        }
        Ok(())
    }

    pub(super) fn needs_tick(&self, state: &State, io: &impl Io) -> bool {
        let is_chasing = self.caught_up && self.matched < Some(io.end());
        is_chasing || self.flow == Flow::Probing || (self.is_streaming() && self.sent != self.news(state))
    }

    pub(super) fn tick(&mut self, state: &State, io: &mut impl Io) {
        if self.flow == Flow::Probing && io.now().since(self.probed_at) >= PROBE_INTERVAL {
            self.probe(state, io);
        }
        if self.matched < Some(io.end()) && io.now().since(self.target.1) >= LAG_LIMIT {
            self.caught_up = false;
        }
        // News rides on the next append. This sends it when none comes.
        if self.sent != self.news(state) {
            self.send_news(state, io);
        }
    }

    /// Sends the news that somebody waits for, without waiting for an append or a tick.
    pub(super) fn hurry(&mut self, state: &State, io: &mut impl Io) {
        let is_awaited = self.awaited.is_some_and(|known| (self.sent.commit..state.commit).contains(&known));
        if is_awaited || (self.sent.floor, self.sent.settled_floor) != (state.stored.floor, state.settled_floor) {
            self.send_news(state, io);
        }
    }

    /// How far the leader may purge without making this follower start over. One out of reach holds nothing back.
    pub(super) fn purge_limit(&self, state: &State) -> Option<Offset> {
        let whole_to = self.matched.filter(|&matched| self.is_streaming() && matched >= state.stored.horizon);
        (self.flow != Flow::Away).then(|| whole_to.unwrap_or_default())
    }

    pub(super) fn send(&self, epoch: Epoch, message: LeaderMessage, io: &mut impl Io) {
        io.send(self.node, Message::FromLeader(epoch, message), Bytes::new());
    }

    fn news(&self, state: &State) -> News {
        let (floor, settled_floor) = (state.stored.floor, state.settled_floor);
        News { commit: state.commit, floor, settled_floor, is_caught_up: self.caught_up }
    }

    fn send_news(&mut self, state: &State, io: &mut impl Io) {
        if let Flow::Streaming { next } = self.flow {
            self.send_entries(next, next, Bytes::new(), state, io);
        }
    }

    fn send_entries(&mut self, from: Offset, end: Offset, entries: Bytes, state: &State, io: &mut impl Io) {
        self.sent = self.news(state);
        let message = LeaderMessage::Append { from, news: self.sent, purged: state.purged() };
        io.send(self.node, Message::FromLeader(state.stored.promised, message), entries);
        self.flow = Flow::Streaming { next: end };
    }
}
