//! Fetch sessions (KIP-227). A connection has at most one, which ends with it, so none is ever abandoned or evicted.

use std::sync::{Arc, Weak};

use ballast_control::ids;
use ballast_replication::Host;
use kafka_protocol::ResponseError::{self, FetchSessionIdNotFound, FetchSessionTopicIdError, InvalidFetchSessionEpoch};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use super::request::{PartitionKey, Request};
use super::slots::Slots;
use super::source::Changes;
use crate::topics::{TopicKey, Topics, is_valid_name};

/// A partition in a session takes up to about 512 bytes, so they get an eighth of the broker's memory.
const MEMORY_PER_PARTITION: usize = 8 * 512;
const LEAST_PARTITIONS: usize = 16_384;

/// The partitions that all sessions of a node may hold. A client that gets no session lists its own each time.
pub(crate) struct Sessions {
    partitions: Arc<Semaphore>,
}

pub(super) struct Session {
    pub(super) id: i32,
    pub(super) slots: Slots,
    pub(super) changes: Arc<Changes>,
    next_epoch: i32,
    has_topic_ids: bool,
    /// One permit for each slot.
    held: OwnedSemaphorePermit,
    /// What the idle slots were judged by. No partition reports a change of these.
    topics: Weak<Topics>,
    leader_changes: watch::Receiver<()>,
    is_read_committed: bool,
}

impl Sessions {
    pub(crate) fn new(memory_bytes: usize) -> Self {
        Self { partitions: Arc::new(Semaphore::new((memory_bytes / MEMORY_PER_PARTITION).max(LEAST_PARTITIONS))) }
    }

    /// Opens, continues or closes a connection's session as `request` asks, and returns the one that it runs in.
    pub(super) fn resume<'a>(
        &self,
        current: &'a mut Option<Session>,
        request: &Request,
        host: &Host,
    ) -> Result<Option<&'a mut Session>, ResponseError> {
        let is_meant = |session: &mut Session| session.id == request.session_id;
        let mut session = match request.session_epoch {
            -1 => {
                current.take_if(is_meant);
                return Ok(None);
            }
            0 => self.open(request, host),
            epoch => {
                current.as_ref().ok_or(FetchSessionIdNotFound)?.check(request, epoch)?;
                current.take().ok_or(FetchSessionIdNotFound)?
            }
        };
        *current = None;
        session.next_epoch = session.next_epoch.checked_add(1).unwrap_or(1);
        if !session.update(request) {
            return if request.session_epoch == 0 { Ok(None) } else { Err(FetchSessionIdNotFound) };
        }
        *current = Some(session).filter(|session| session.slots.len() > 0);
        Ok(current.as_mut())
    }

    fn open(&self, request: &Request, host: &Host) -> Session {
        Session {
            id: (ids::random() % i32::MAX as u64) as i32 + 1,
            slots: Slots::default(),
            changes: Arc::default(),
            next_epoch: 0,
            has_topic_ids: request.has_topic_ids(),
            held: self.partitions.clone().try_acquire_many_owned(0).expect("the semaphore is never closed"),
            topics: Weak::new(),
            leader_changes: host.leader_changes(),
            is_read_committed: request.is_read_committed,
        }
    }
}

impl Session {
    fn check(&self, request: &Request, epoch: i32) -> Result<(), ResponseError> {
        match () {
            () if request.session_id != self.id => Err(FetchSessionIdNotFound),
            () if epoch != self.next_epoch => Err(InvalidFetchSessionEpoch),
            () if request.has_topic_ids() != self.has_topic_ids => Err(FetchSessionTopicIdError),
            () => Ok(()),
        }
    }

    /// False if the node has no memory for what it would hold.
    fn update(&mut self, request: &Request) -> bool {
        let is_unfit = |key: &PartitionKey| matches!(&key.topic, TopicKey::Name(name) if !is_valid_name(name));
        if request.positions.iter().any(|(key, _)| is_unfit(key)) {
            return false;
        }
        self.slots.update(&request.positions, if request.session_epoch == 0 { &[] } else { &request.forgotten });
        let (needed, held) = (self.slots.len(), self.held.num_permits());
        if needed <= held {
            drop(self.held.split(held - needed));
            return true;
        }
        let more = self.held.semaphore().clone().try_acquire_many_owned((needed - held) as u32);
        more.map(|more| self.held.merge(more)).is_ok()
    }

    /// Rouses the partitions that may have changed since they were last looked at.
    pub(super) fn catch_up(&mut self, known: &Arc<Topics>, request: &Request) {
        // Only a follower's answers depend on other nodes.
        let has_other_leaders = !request.rack.is_empty() && self.leader_changes.borrow_and_update().has_changed();
        let has_other_topics = self.topics.as_ptr() != Arc::as_ptr(known);
        if has_other_leaders || has_other_topics || self.is_read_committed != request.is_read_committed {
            (self.topics, self.is_read_committed) = (Arc::downgrade(known), request.is_read_committed);
            self.slots.rouse_all();
        }
        for group in self.changes.take() {
            let Some(topic) = known.of_owner(group.owner) else { continue };
            let topic = if self.has_topic_ids { TopicKey::Id(topic.id) } else { TopicKey::Name(topic.name.clone()) };
            self.slots.rouse(&PartitionKey { topic, index: group.index as i32 });
        }
    }
}
