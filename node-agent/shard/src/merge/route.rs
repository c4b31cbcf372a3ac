//! Chooses the copy that takes a request: the nearest one that can.

use std::borrow::Cow;
use std::time::Duration;

use ballast_control::catalog::ShardKind;
use ballast_control::{GroupId, NodeId, OwnerId};
use ballast_query::{Code, Error};
use ballast_replication::Host;
use tokio::time::{Instant, sleep};

use crate::Shards;
use crate::protocol::{Acknowledgement, Concern, Failure, Mode, Page, Preference, Read, Write, Written};

const RETRY_PAUSE: Duration = Duration::from_millis(25);

/// Whether any replica of the shard takes writes.
#[inline]
pub(crate) fn leaderless(host: &Host, shard: OwnerId) -> bool {
    host.catalog().shard(shard).is_some_and(|shard| shard.kind == ShardKind::AnyReplica)
}

/// The node that serves a copy, if this one reaches it, and the catalog has not given the copy to another.
pub(super) fn holder(host: &Host, copy: GroupId) -> Option<NodeId> {
    let node = host.leader(copy)?.node;
    host.catalog().group(copy)?.holders().any(|holder| holder == node).then_some(node)
}

/// This node's first, and then those of its zone. An agent keeps to one order, so its clients see their own writes.
fn copies(host: &Host, shard: OwnerId) -> Vec<(GroupId, NodeId)> {
    let (catalog, me) = (host.catalog(), host.node());
    let zone = |node| catalog.node(node).map(|node| &node.zone);
    let groups = catalog.shard(shard).into_iter().flat_map(|shard| shard.groups());
    let mut copies: Vec<_> = groups.filter_map(|copy| Some((copy, holder(host, copy)?))).collect();
    copies.sort_by_key(|&(_, node)| (node != me, zone(node) != zone(me), node.0.wrapping_sub(me.0)));
    copies
}

/// Every copy is both a primary and a secondary, so only the tags count.
fn prefer(host: &Host, copies: &mut Vec<(GroupId, NodeId)>, preference: &Preference) {
    let catalog = host.catalog();
    let Some(me) = catalog.node(host.node()) else { return };
    let ranked = preference.rank(me, copies.iter().filter_map(|&(_, node)| catalog.node(node)));
    if matches!(preference.mode, Mode::Secondary | Mode::Nearest) {
        copies.retain(|(_, node)| ranked.contains(node));
    }
    copies.sort_by_key(|(_, node)| ranked.iter().position(|it| it == node).unwrap_or(usize::MAX));
}

/// The copies to try, each with what it is sent. Any but the levelled one may be stale, and must merge a quorum first.
fn offers(mut copies: Vec<(GroupId, NodeId)>, write: &Write) -> Vec<((GroupId, NodeId), Cow<'_, Write>)> {
    let is_levelled = |copy: &(GroupId, NodeId)| Some(copy.0) == write.levelled;
    copies.sort_by_key(|copy| !is_levelled(copy));
    let concern = Concern { wait_for: Acknowledgement::Appended, ..Concern::default() };
    let offer = |copy| match is_levelled(&copy) {
        true => (copy, Cow::Owned(Write { concern, ..write.clone() })),
        false => (copy, Cow::Borrowed(write)),
    };
    copies.into_iter().map(offer).collect()
}

impl Shards {
    pub(crate) async fn read_anywhere(&self, host: &Host, shard: OwnerId, read: &Read) -> Result<Page, Failure> {
        let mut copies = copies(host, shard);
        if let Some(preference) = &read.consistency.preference {
            prefer(host, &mut copies, preference);
        }
        for copy in copies {
            match self.read_copy(host, copy, read).await {
                Err(Failure::Unavailable | Failure::Overloaded | Failure::Unknown) => {}
                Ok(mut page) => {
                    page.report.iter_mut().for_each(|report| report.node = Some(copy.1));
                    return Ok(page);
                }
                answer => return answer,
            }
        }
        Err(Failure::Unavailable)
    }

    /// Goes on to the next copy only while nothing has been done.
    pub(crate) async fn write_anywhere(&self, host: &Host, shard: OwnerId, write: &Write) -> Result<Written, Failure> {
        let limit = write.concern.timeout.filter(|_| write.concern.wait_for != Acknowledgement::Appended);
        let began = Instant::now();
        loop {
            let mut refusal = Failure::Unavailable;
            for (copy, write) in offers(copies(host, shard), write) {
                match self.write_copy(host, copy, &write).await {
                    Err(Failure::Unavailable) => {}
                    Err(failure @ (Failure::Overloaded | Failure::Full(_))) => refusal = failure,
                    answer => return answer.map(|written| Written { copy: Some(copy.0), ..written }),
                }
            }
            match limit.filter(|_| refusal == Failure::Unavailable && host.catalog().shard(shard).is_some()) {
                None => return Err(refusal),
                Some(limit) if began.elapsed() < limit => sleep(RETRY_PAUSE).await,
                Some(_) => {
                    let message = "wtimeout passed with too few replicas within reach, and this part was not written";
                    return Err(Error::new(Code::WRITE_CONCERN_FAILED, message).into());
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_levelled_copy_skips_the_quorum_and_it_goes_before_a_nearer_one() {
        use Acknowledgement::{Appended, Committed};
        let copy = |index| GroupId { owner: OwnerId(1), index };
        let offered = |reachable: &[u32], levelled: Option<u32>| -> Vec<_> {
            let write = Write { levelled: levelled.map(copy), ..Write::default() };
            let offers = offers(reachable.iter().map(|&index| (copy(index), NodeId(0))).collect(), &write);
            offers.iter().map(|((copy, _), write)| (copy.index, write.concern.wait_for)).collect()
        };
        assert_eq!(offered(&[0, 1], None), [(0, Committed), (1, Committed)]);
        assert_eq!(offered(&[0, 1, 2], Some(1)), [(1, Appended), (0, Committed), (2, Committed)]);
        assert_eq!(offered(&[0, 2], Some(1)), [(0, Committed), (2, Committed)]);
    }
}
