//! What the operator and an agent say to each other.
//!
//! Reports describe a replica's present state and orders can be repeated, so a lost connection loses nothing
//! but the answers to clients' requests.

mod chunks;
mod collections;
mod derivations;
mod readings;
mod replicas;
mod requests;
mod testimony;
mod vitals;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::chunks::*;
pub use self::collections::*;
pub use self::derivations::*;
pub use self::readings::*;
pub use self::replicas::*;
pub use self::requests::*;
pub use self::testimony::*;
pub use self::vitals::*;
use crate::catalog::{Page, PageId};
use crate::{ClusterId, Generation, GroupId, NodeId};

/// The first message on each connection to an agent's peer port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    pub cluster: ClusterId,
    /// The StorageCluster's name. An agent with an empty disk knows only this, and Pod addresses are reused.
    pub cluster_name: String,
    pub to: NodeId,
    pub from: Caller,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Caller {
    Operator(Generation),
    Agent(NodeId, Lane),
}

/// Two agents keep one connection for each kind of traffic, so that none waits behind another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lane {
    Heartbeats,
    Replication,
    Calls,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToAgent {
    Heartbeat,
    /// The pages that differ from the agent's.
    Pages(Vec<(PageId, Arc<Page>)>),
    /// Some of them. They are adopted together with the next [`Self::Pages`], since one may name another.
    EarlyPages(Vec<(PageId, Arc<Page>)>),
    Orders(Vec<Order>),
    /// An [`Answer`].
    Answer(Parcel),
    Dismissal(Dismissal),
}

impl ToAgent {
    /// The messages to send for it. A whole catalog may be too large for one frame.
    pub fn into_frames(self) -> Vec<Self> {
        const PAGES_IN_FRAME: usize = 16;
        let Self::Pages(mut pages) = self else { return vec![self] };
        let last = pages.split_off(pages.len().saturating_sub(PAGES_IN_FRAME));
        pages.chunks(PAGES_IN_FRAME).map(|some| Self::EarlyPages(some.to_vec())).chain([Self::Pages(last)]).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToOperator {
    Heartbeat,
    /// The answer to [`Hello`].
    Welcome(Welcome),
    /// The agent will not work for this operator.
    Refused(Refusal),
    /// The agents that this one is connected to.
    Peers(BTreeSet<NodeId>),
    /// The replicas that changed. `None` stands for one that was erased.
    Reports(Vec<(GroupId, Option<Report>)>),
    /// The version of each page that the agent now serves clients from.
    Applied(BTreeMap<PageId, u64>),
    /// The led groups whose positions changed.
    Positions(Vec<(GroupId, Positions)>),
    Readings(Readings),
    Vitals(Vitals),
    /// Of every group that the agent coordinates.
    Commits(Arc<Vec<Commits>>),
    /// A [`Request`].
    Request(Parcel),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Welcome {
    /// The stamp and version of each page that the agent holds.
    pub pages: BTreeMap<PageId, (Generation, u64)>,
    /// The [`Page::edits`] of each.
    pub edits: BTreeMap<PageId, u64>,
    pub peers: BTreeSet<NodeId>,
    pub reports: Vec<(GroupId, Report)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("it has obeyed a later operator, of generation {0}")]
    Superseded(Generation),
    #[error("its data was made under another catalog, with id {0}")]
    OtherCatalog(ClusterId),
    #[error("another node answers at its address")]
    OtherNode,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_have_every_page_once_and_only_the_last_has_them_adopted() {
        for (count, frame_count) in [(1, 1), (16, 1), (17, 2), (50, 4)] {
            let pages: Vec<_> = (0..count).map(|number| (PageId::Chunks(number), Arc::default())).collect();
            let frames = ToAgent::Pages(pages.clone()).into_frames();
            let sent = frames.iter().zip(1..).flat_map(|(frame, number)| match (frame, number == frame_count) {
                (ToAgent::EarlyPages(some), false) | (ToAgent::Pages(some), true) => some.clone(),
                _ => panic!("frame {number} for {count} pages is of the wrong kind"),
            });
            assert_eq!((frames.len(), sent.collect::<Vec<_>>()), (frame_count, pages));
        }
    }
}
