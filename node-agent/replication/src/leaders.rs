//! Who leads each group. Leaders tell every agent themselves, so this works without the operator.

use std::sync::Arc;

use ballast_control::{Epoch, GroupId, NodeId};
use parking_lot::RwLock;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::link::Beat;
use crate::peers::{Peer, Peers};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leader {
    pub node: NodeId,
    pub kafka_epoch: i32,
    /// The voters that are caught up.
    pub in_sync: Arc<[NodeId]>,
}

/// What a serving leader says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Advert {
    pub(crate) epoch: Epoch,
    pub(crate) kafka_epoch: i32,
    pub(crate) in_sync: Arc<[NodeId]>,
}

pub(crate) struct Leaders {
    me: NodeId,
    known: RwLock<FxHashMap<GroupId, Known>>,
    changes: watch::Sender<()>,
}

/// The latest leader that was heard of. It stays after it has gone, so that an earlier one is not believed again.
struct Known {
    node: NodeId,
    advert: Advert,
    is_serving: bool,
}

impl Leaders {
    pub(crate) fn new(me: NodeId) -> Self {
        Self { me, known: RwLock::default(), changes: watch::Sender::new(()) }
    }

    pub(crate) fn of(&self, group: GroupId) -> Option<Leader> {
        self.known.read().get(&group).filter(|known| known.is_serving).map(|Known { node, advert, .. }| Leader {
            node: *node,
            kafka_epoch: advert.kafka_epoch,
            in_sync: advert.in_sync.clone(),
        })
    }

    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// `None` withdraws this node's advert.
    pub(crate) fn advertise(&self, group: GroupId, advert: Option<Advert>, peers: &Peers) {
        self.hear(self.me, group, advert.clone());
        peers.broadcast(&Beat::Leads(group, advert));
    }

    pub(crate) fn hear(&self, node: NodeId, group: GroupId, advert: Option<Advert>) {
        let mut all = self.known.write();
        match (advert, all.get_mut(&group)) {
            (Some(advert), known) if known.as_ref().is_none_or(|known| known.advert.epoch <= advert.epoch) => {
                all.insert(group, Known { node, advert, is_serving: true });
            }
            (None, Some(known)) if known.node == node => known.is_serving = false,
            _ => return,
        }
        self.changes.send_replace(());
    }

    /// Tells a newly linked peer what this node leads. Holding the lock keeps later changes behind these.
    pub(crate) fn introduce(&self, peer: &Peer) {
        for (&group, known) in self.known.read().iter().filter(|(_, known)| known.node == self.me && known.is_serving) {
            peer.beat(&Beat::Leads(group, Some(known.advert.clone())));
        }
    }

    pub(crate) fn lose(&self, node: NodeId) {
        self.known.write().values_mut().filter(|known| known.node == node).for_each(|known| known.is_serving = false);
        self.changes.send_replace(());
    }

    pub(crate) fn retain(&self, exists: impl Fn(GroupId) -> bool) {
        self.known.write().retain(|&group, _| exists(group));
    }
}
