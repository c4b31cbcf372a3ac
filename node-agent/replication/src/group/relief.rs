//! The way out for a full follower that has missed more than it can take, and so never hears of deletes.
//!
//! It erases its replica and is copied afresh, as after a lost disk, but only if the new copy is smaller.

use ballast_control::{Epoch, GroupId, NodeId, Offset};
use ballast_log::Level;
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::rationing::fits;
use super::{Group, Inner};

/// A leader's word that W other voters hold its log up to `commit`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Relief {
    pub(crate) group: GroupId,
    epoch: Epoch,
    commit: Offset,
    /// Of the leader's state.
    bytes: u64,
}

impl Group {
    /// `Some` if this replica leads, cannot send `node` its backlog, and has a quorum without it.
    pub(crate) fn relief_for(&self, node: NodeId) -> Option<Relief> {
        let room = *self.services.full_peers.get().get(&node)?;
        let Inner { replica, storage, .. } = &mut *self.lock().inner;
        let (epoch, commit) = (replica.in_charge().ok()?.epoch, replica.commit());
        let held = replica.stragglers().find(|(straggler, _)| *straggler == node)?.1?;
        let is_stranded = held < commit && !fits(room, &mut storage.log, held);
        if !is_stranded || !replica.has_quorum_among(|other, sent| other != node && sent >= Some(commit)) {
            return None;
        }
        Some(Relief { group: self.id(), epoch, commit, bytes: storage.machine.state_bytes()? })
    }

    pub(crate) fn relieve(&self, Relief { epoch, commit, bytes, .. }: Relief) {
        let (space, mut locked) = (self.services.disk.space(), self.lock());
        let (Ok(usage), Some(own)) = (space.measure(), locked.inner.storage.machine.state_bytes()) else { return };
        if space.level() > Level::Ample && own >= bytes + usage.unit() {
            locked.drive(|replica, io| {
                // That is: it follows this leader, and its log ends below the commit offset.
                if replica.wants_snapshot(epoch, commit, io) {
                    warn!(group = %self.id(), "copying the replica afresh: its disk has no room for the deletes it missed");
                    replica.delete(io);
                }
            });
        }
    }
}
