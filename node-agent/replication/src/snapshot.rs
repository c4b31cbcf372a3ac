//! Sends a machine's state to a follower whose log ends before the leader's starts. One part is in flight at a time.

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use ballast_control::{Epoch, GroupId, NodeId, Offset};
use ballast_log::Level;
use bytes::Bytes;
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tracing::{info, warn};

use crate::link::Service;
use crate::peers::Peer;
use crate::{Group, Host, SnapshotSink};

const TRANSFERS_PER_PEER: usize = 2;
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// Each try fills the follower's disk for a moment, and its other groups feel that.
const NO_ROOM_DELAY: Duration = Duration::from_secs(15);
const NO_ROOM: &str = "the follower's disk has no room for it";

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Step {
    group: GroupId,
    epoch: Epoch,
    at: Offset,
    stage: Stage,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Stage {
    Begin,
    Part,
    End,
}

/// The snapshots on their way to and from one peer.
pub(crate) struct Transfers {
    leaving: Mutex<FxHashSet<GroupId>>,
    /// For those at full speed, and for throttled ones.
    turns: [Semaphore; 2],
    arriving: Mutex<FxHashMap<GroupId, Box<dyn SnapshotSink>>>,
}

impl Default for Transfers {
    fn default() -> Self {
        let turns = [TRANSFERS_PER_PEER; 2].map(Semaphore::new);
        Self { leaving: Mutex::default(), turns, arriving: Mutex::default() }
    }
}

impl Transfers {
    pub(crate) fn drop_arriving(&self) {
        self.arriving.lock().clear();
    }
}

pub(crate) async fn offer(group: Weak<Group>, node: NodeId, epoch: Epoch) {
    let Some(group) = group.upgrade() else { return };
    let peer = group.services.peers.get(node);
    // The end of the transfer that is running makes the leader look at this follower again.
    if !peer.transfers.leaving.lock().insert(group.id()) {
        return;
    }
    match send(&group, node, &peer, epoch).await {
        Ok(at) => info!(group = %group.id(), %node, %at, "sent a snapshot"),
        Err(error) => {
            warn!(group = %group.id(), %node, "a snapshot was not delivered: {error}");
            tokio::time::sleep(if error.to_string() == NO_ROOM { NO_ROOM_DELAY } else { RETRY_DELAY }).await;
        }
    }
    peer.transfers.leaving.lock().remove(&group.id());
    group.drive(|replica, io| replica.snapshot_ended(node, io));
}

async fn send(group: &Group, node: NodeId, peer: &Peer, epoch: Epoch) -> io::Result<Offset> {
    let is_throttled = || group.drive(|replica, _| replica.throttles(node));
    // A voter's snapshot must not wait for a slow one to end.
    let _turn = peer.transfers.turns[usize::from(is_throttled())].acquire().await;
    let (at, mut source) = {
        let mut locked = group.lock();
        // Under a later leader the state could reach past what the follower's history describes.
        if !locked.leads(epoch) {
            return Err(io::Error::other("the leader has changed"));
        }
        let commit = locked.commit();
        let (machine, log) = locked.any_machine_and_log();
        machine.snapshot(commit, log)?
    };
    let step = |stage| Step { group: group.id(), epoch, at, stage };
    deliver(peer, step(Stage::Begin), Bytes::new()).await?;
    let mut sent = 0;
    loop {
        group.snapshot_reached(node, sent);
        let part;
        (source, part) = spawn_blocking(move || source.next_part().map(|part| (source, part))).await??;
        let Some(part) = part else { return deliver(peer, step(Stage::End), Bytes::new()).await.map(|()| at) };
        if is_throttled() {
            group.services.throttle.take(part.len()).await;
        }
        sent += part.len() as u64;
        deliver(peer, step(Stage::Part), part).await?;
    }
}

async fn deliver(peer: &Peer, step: Step, part: Bytes) -> io::Result<()> {
    let complaint = peer.call(Service::Snapshot(step), part).await.map_err(io::Error::other)?;
    if complaint.is_empty() { Ok(()) } else { Err(io::Error::other(String::from_utf8_lossy(&complaint))) }
}

/// Returns the reason why the step failed, or nothing.
pub(crate) async fn receive(host: &Host, peer: Arc<Peer>, step: Step, part: Bytes) -> Bytes {
    let group = host.group(step.group);
    let taken = spawn_blocking(move || take(&*group.ok_or(io::ErrorKind::NotFound)?, &peer.transfers, step, part));
    taken.await.map_err(io::Error::other).flatten().err().map(|error| error.to_string().into()).unwrap_or_default()
}

fn has_room(group: &Group) -> io::Result<bool> {
    let space = group.services.disk.space();
    space.measure().map(|_| space.level() == Level::Ample)
}

fn take(group: &Group, transfers: &Transfers, step: Step, part: Bytes) -> io::Result<()> {
    let begun = transfers.arriving.lock().remove(&step.group);
    if !group.drive(|replica, io| replica.wants_snapshot(step.epoch, step.at, io)) {
        return Err(io::Error::other("the follower has moved on"));
    }
    let sink = match (step.stage, begun) {
        (Stage::Begin, _) => group.lock().any_machine_and_log().0.restore(step.at)?,
        (Stage::Part, _) if !has_room(group)? => {
            return Err(io::Error::other(NO_ROOM));
        }
        (Stage::Part, Some(mut sink)) => sink.write(part).map(|()| sink)?,
        (Stage::End, Some(mut sink)) => {
            return sink.finish().map(|()| group.snapshot_arrived(step.epoch, step.at, sink));
        }
        (_, None) => return Err(io::Error::other("the transfer was interrupted")),
    };
    transfers.arriving.lock().insert(step.group, sink);
    Ok(())
}
