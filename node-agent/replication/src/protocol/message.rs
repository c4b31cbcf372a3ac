//! What the replicas of one group say to each other.

use ballast_control::{Epoch, Moment, Offset, ReplicaId};
use serde::{Deserialize, Serialize};

use super::History;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Message {
    FromLeader(Epoch, LeaderMessage),
    FromFollower(Epoch, ReplicaId, FollowerMessage),
    /// The sender follows nobody, and wants a [`LeaderMessage::Lead`] if the receiver leads.
    Rejoin,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LeaderMessage {
    /// Follow me, and say where your log ends.
    Lead { history: History, floor: Offset, purged: Purged },
    /// Comes with the entries from `from` on, or with none if there is only news.
    Append { from: Offset, news: News, purged: Purged },
    /// The answer to the `suspect` of [`FollowerMessage::Joined`].
    LogEnd { suspect: u64, end: Offset },
    /// Confirm that you have promised no later epoch, and answer no fence for one lease.
    Confirm(Round),
    /// The leader has stopped serving, and gives its lease back.
    Resign,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FollowerMessage {
    /// It has durably adopted the history. A suspect names a number that is new each time it becomes one.
    Joined {
        end: Offset,
        durable: Offset,
        floor: Offset,
        suspect: Option<u64>,
    },
    Acknowledge(Offset),
    /// It has stored this floor.
    HoldsFloor(Offset),
    /// A consumer waits on it for the commit offset to pass this one.
    AwaitsCommit(Offset),
    Confirmed(Round),
    /// It has promised a later epoch.
    Superseded,
}

/// What a leader keeps a follower told of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct News {
    pub commit: Offset,
    /// The floor to store, and the one that W voters have stored.
    pub floor: Offset,
    pub settled_floor: Offset,
    pub is_caught_up: bool,
}

/// What a leader's log may lack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Purged {
    pub horizon: Offset,
    /// Differs between replicas, and changes with each purge, cut and restart. An election leaves it alone, so a long
    /// copy survives those that its own slowness causes.
    pub edition: u64,
}

/// One request for confirmation, with the time on the leader's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Round {
    pub number: u64,
    pub sent: Moment,
}
