//! What waits to be sent to each other agent, and the calls that wait for its answers.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use ballast_control::tls::WriteHalf;
use ballast_control::transport::Frames;
use ballast_control::{GroupId, NodeId, ids};
use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::timeout;

use crate::link::{Beat, Call, Service};
use crate::protocol::Message;
use crate::snapshot::Transfers;

/// Past this backlog, leaders stop queueing entries for a peer and read them from their logs later.
const BACKLOG_BYTES: usize = 4 << 20;
/// Frames without entries are always queued, so a peer that sends heartbeats but reads nothing must lose its link.
const WRITE_LIMIT: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    #[error("the node is out of reach")]
    NotSent,
    /// The call may or may not have been carried out.
    #[error("the connection to the node was lost")]
    Lost,
}

/// The answer to a call. The caller gets both parts as one, so a large one needs no copy to join the other.
pub struct Answer(pub [Bytes; 2]);

impl From<Bytes> for Answer {
    fn from(whole: Bytes) -> Self {
        Self([whole, Bytes::new()])
    }
}

#[derive(Default)]
pub(crate) struct Peers {
    all: RwLock<FxHashMap<NodeId, Arc<Peer>>>,
    /// The nodes whose links are up.
    pub(crate) reached: watch::Sender<BTreeSet<NodeId>>,
}

#[derive(Default)]
pub(crate) struct Peer {
    pub(crate) heartbeats: Outbox,
    pub(crate) replication: Outbox,
    pub(crate) calls: Outbox,
    pub(crate) transfers: Transfers,
    awaited: Mutex<Awaited>,
}

#[derive(Default)]
struct Awaited {
    last_id: u64,
    answers: FxHashMap<u64, oneshot::Sender<Bytes>>,
}

impl Peers {
    pub(crate) fn get(&self, node: NodeId) -> Arc<Peer> {
        let known = self.all.read().get(&node).cloned();
        known.unwrap_or_else(|| self.all.write().entry(node).or_default().clone())
    }

    pub(crate) fn reaches(&self, node: NodeId) -> bool {
        self.reached.borrow().contains(&node)
    }

    /// After `false`, the link's writer gives `group` a turn once the backlog has gone.
    pub(crate) fn has_room(&self, node: NodeId, group: GroupId) -> bool {
        self.all.read().get(&node).is_some_and(|peer| peer.replication.has_room(group))
    }

    pub(crate) fn send(&self, node: NodeId, group: GroupId, message: Message, entries: Bytes) {
        if let Some(peer) = self.all.read().get(&node) {
            peer.replication.push(&(group, message), entries);
        }
    }

    pub(crate) fn broadcast(&self, beat: &Beat) {
        self.all.read().values().for_each(|peer| peer.beat(beat));
    }
}

impl Peer {
    /// Forgets all that belonged to the last link, and takes frames for a new one or not.
    pub(crate) fn reset(&self, is_up: bool) {
        // A random start, since the peer may yet answer calls from before this process.
        let mut awaited = self.awaited.lock();
        *awaited = Awaited { last_id: ids::random() >> 32, ..Awaited::default() };
        for outbox in [&self.heartbeats, &self.replication, &self.calls] {
            *outbox.queue.lock() = is_up.then(Queue::default);
        }
        self.transfers.drop_arriving();
    }

    pub(crate) fn beat(&self, beat: &Beat) {
        self.heartbeats.push(beat, Bytes::new());
    }

    pub(crate) async fn call(&self, service: Service, request: Bytes) -> Result<Bytes, CallError> {
        let (sender, answer) = oneshot::channel();
        {
            let mut awaited = self.awaited.lock();
            awaited.last_id += 1;
            let id = awaited.last_id;
            if !self.calls.push(&Call::Request(id, service), request) {
                return Err(CallError::NotSent);
            }
            awaited.answers.insert(id, sender);
        }
        answer.await.map_err(|_| CallError::Lost)
    }

    pub(crate) fn answered(&self, id: u64, answer: Bytes) {
        if let Some(caller) = self.awaited.lock().answers.remove(&id) {
            caller.send(answer).ok();
        }
    }
}

/// The frames for one connection. Those that are pushed during a write go out together in the next.
#[derive(Default)]
pub(crate) struct Outbox {
    /// `None` while the link is down.
    queue: Mutex<Option<Queue>>,
    pushed: Notify,
}

#[derive(Default)]
struct Queue {
    frames: Frames,
    /// The groups that found no room, in turn.
    turns: VecDeque<GroupId>,
    waiting: FxHashSet<GroupId>,
}

impl Outbox {
    /// Returns whether the link is up.
    pub(crate) fn push(&self, header: &impl Serialize, payload: Bytes) -> bool {
        self.push_parts(header, [payload])
    }

    pub(crate) fn push_parts<const N: usize>(&self, header: &impl Serialize, parts: [Bytes; N]) -> bool {
        let Some(queue) = &mut *self.queue.lock() else { return false };
        if queue.frames.byte_count() == 0 {
            self.pushed.notify_one();
        }
        queue.frames.push_parts(header, parts);
        true
    }

    fn has_room(&self, group: GroupId) -> bool {
        let Some(queue) = &mut *self.queue.lock() else { return false };
        let has_room = queue.frames.byte_count() < BACKLOG_BYTES;
        if !has_room && queue.waiting.insert(group) {
            queue.turns.push_back(group);
        }
        has_room
    }

    fn next_turn(&self) -> Option<GroupId> {
        let mut queue = self.queue.lock();
        let queue = queue.as_mut().filter(|queue| queue.frames.byte_count() < BACKLOG_BYTES)?;
        queue.turns.pop_front().inspect(|group| _ = queue.waiting.remove(group))
    }

    /// Writes until the connection fails.
    pub(crate) async fn drain(&self, mut socket: WriteHalf, give_turn: impl Fn(GroupId)) -> io::Result<()> {
        let mut frames = Frames::default();
        loop {
            self.pushed.notified().await;
            if let Some(queue) = &mut *self.queue.lock() {
                mem::swap(&mut queue.frames, &mut frames);
            }
            while let Some(group) = self.next_turn() {
                give_turn(group);
            }
            write_or_give_up(&mut frames, &mut socket, WRITE_LIMIT).await?;
        }
    }
}

/// Fails once `limit` passes without a byte being taken.
async fn write_or_give_up(frames: &mut Frames, socket: &mut WriteHalf, limit: Duration) -> io::Result<()> {
    loop {
        let unwritten = frames.byte_count();
        match timeout(limit, frames.write_to(socket)).await {
            Ok(written) => return written,
            Err(_) if frames.byte_count() < unwritten => {}
            Err(_) => return Err(io::Error::new(io::ErrorKind::TimedOut, "the peer has stopped reading")),
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, TcpStream};

    use super::*;

    #[tokio::test]
    async fn a_peer_that_reads_nothing_is_given_up() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let socket = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (_reader, mut socket) = ballast_control::tls::Stream::Plain(socket).into_split();
        let (mut frames, payload) = (Frames::default(), Bytes::from(vec![0; 1 << 20]));
        (0..256).for_each(|_| frames.push(&(), payload.clone()));
        let error = write_or_give_up(&mut frames, &mut socket, Duration::from_millis(20)).await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::TimedOut);
    }
}
