//! One transactional id: its producer, and the steps of that producer's transactions.

use std::collections::BTreeSet;

use ballast_control::GroupId;
use kafka_protocol::ResponseError::{
    self, ConcurrentTransactions, InvalidProducerIdMapping, InvalidTxnState, ProducerFenced,
};
use serde::{Deserialize, Serialize};

use crate::partition::{Identity, Marker, Number};

/// The last epoch that a client is given. The one above it is for the marker that fences this one.
const LAST_EPOCH: i16 = i16::MAX - 1;

/// What a step takes from the world.
#[derive(Clone, Copy)]
pub(crate) struct Context {
    pub(super) now: i64,
    pub(super) new_producer_id: fn() -> i64,
    /// The memory for all ids of the coordinator.
    pub(super) max_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Phase {
    Empty,
    Ongoing,
    /// The outcome is fixed, and some partitions may still lack the marker.
    Prepared(Marker),
    Complete {
        commits: bool,
    },
}

impl Phase {
    /// Kafka's name for it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Ongoing => "Ongoing",
            Self::Prepared(Marker { commits: true, .. }) => "PrepareCommit",
            Self::Prepared(Marker { commits: false, .. }) => "PrepareAbort",
            Self::Complete { commits: true } => "CompleteCommit",
            Self::Complete { commits: false } => "CompleteAbort",
        }
    }

    fn outcome(self) -> Option<bool> {
        match self {
            Self::Empty | Self::Ongoing => None,
            Self::Prepared(Marker { commits, .. }) | Self::Complete { commits } => Some(commits),
        }
    }
}

/// A step may change it even as it fails. `ConcurrentTransactions` means: ask again once the markers are written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Transaction {
    pub(crate) producer: Identity,
    /// The identity that `producer` replaced, while its owner may not have heard of that. Any other is fenced.
    previous: Option<Identity>,
    pub(crate) timeout_ms: i32,
    pub(crate) phase: Phase,
    pub(crate) number: Number,
    /// By the topic's id, so that a topic which is made again is not taken for the old one.
    pub(crate) partitions: BTreeSet<GroupId>,
    /// -1 while it is empty.
    pub(crate) started: i64,
    pub(super) updated: i64,
}

impl Transaction {
    pub(super) fn new(timeout_ms: i32, context: Context) -> Self {
        Self {
            producer: Identity { id: (context.new_producer_id)(), epoch: 0 },
            previous: None,
            timeout_ms,
            phase: Phase::Empty,
            number: Number::default(),
            partitions: BTreeSet::new(),
            started: -1,
            updated: context.now,
        }
    }

    /// A producer that claims no identity takes the id over. One that does gets its next epoch.
    pub(super) fn init(
        &mut self,
        claimed: Option<Identity>,
        timeout_ms: i32,
        context: Context,
    ) -> Result<Identity, ResponseError> {
        let is_retry = claimed.is_some() && claimed == self.previous;
        if !is_retry && claimed.is_some_and(|claimed| claimed != self.producer) {
            return Err(ProducerFenced);
        }
        match self.phase {
            Phase::Prepared(_) => return Err(ConcurrentTransactions),
            Phase::Ongoing => {
                self.abort(context);
                self.previous = claimed;
                return Err(ConcurrentTransactions);
            }
            _ if is_retry => {}
            _ => {
                self.bump(context);
                self.previous = claimed;
            }
        }
        (self.phase, self.timeout_ms, self.started) = (Phase::Empty, timeout_ms, -1);
        Ok(self.producer)
    }

    /// Adds partitions, and begins a transaction if none is open.
    pub(crate) fn enrol(
        &mut self,
        claimed: Identity,
        partitions: &[GroupId],
        context: Context,
    ) -> Result<(), ResponseError> {
        self.check(claimed)?;
        match self.phase {
            Phase::Prepared(_) => return Err(ConcurrentTransactions),
            Phase::Ongoing => {}
            Phase::Empty | Phase::Complete { .. } => {
                (self.phase, self.number) = (Phase::Ongoing, self.number.next());
                (self.previous, self.started) = (None, context.now);
            }
        }
        self.partitions.extend(partitions);
        Ok(())
    }

    pub(super) fn is_open_in(&self, partition: &GroupId) -> bool {
        self.phase == Phase::Ongoing && self.partitions.contains(partition)
    }

    /// Returns the identity for the next transaction. With `bumps` (KIP-890 part 2) that is a new one, so no request
    /// of this transaction can be taken for one of the next.
    pub(crate) fn end(
        &mut self,
        claimed: Identity,
        commits: bool,
        bumps: bool,
        context: Context,
    ) -> Result<Identity, ResponseError> {
        let is_retry = bumps && self.previous == Some(claimed);
        if !is_retry {
            self.check(claimed)?;
        }
        match (self.phase, self.phase.outcome()) {
            (Phase::Ongoing, _) => self.decide(commits, bumps, context),
            (_, outcome) if (is_retry || !bumps) && outcome == Some(commits) => {}
            (Phase::Empty, _) if is_retry => return Err(ProducerFenced),
            _ if is_retry || !bumps || commits => return Err(InvalidTxnState),
            (Phase::Prepared(_), _) => return Err(ConcurrentTransactions),
            // The client cannot know whether a write that would have begun a transaction is still on its way.
            _ => {
                self.bump(context);
                (self.phase, self.started) = (Phase::Complete { commits: false }, context.now);
            }
        }
        Ok(self.producer)
    }

    /// Ends the open transaction without its producer, which can write again only under the next epoch.
    pub(super) fn abort(&mut self, context: Context) {
        self.decide(false, true, context);
    }

    /// Once every partition has the marker.
    pub(super) fn complete(&self, commits: bool, now: i64) -> Self {
        Self { phase: Phase::Complete { commits }, partitions: BTreeSet::new(), updated: now, ..*self }
    }

    pub(super) fn check(&self, claimed: Identity) -> Result<(), ResponseError> {
        if claimed == self.producer {
            Ok(())
        } else if claimed.id == self.producer.id || Some(claimed) == self.previous {
            Err(ProducerFenced)
        } else {
            Err(InvalidProducerIdMapping)
        }
    }

    fn decide(&mut self, commits: bool, bumps: bool, context: Context) {
        let producer = Identity { epoch: self.producer.epoch + i16::from(bumps), ..self.producer };
        self.phase = Phase::Prepared(Marker { producer, commits, number: self.number });
        if bumps {
            self.bump(context);
        }
    }

    fn bump(&mut self, context: Context) {
        self.previous = Some(self.producer);
        self.producer = match self.producer {
            Identity { epoch: LAST_EPOCH.., .. } => Identity { id: (context.new_producer_id)(), epoch: 0 },
            Identity { id, epoch } => Identity { id, epoch: epoch + 1 },
        };
    }
}
