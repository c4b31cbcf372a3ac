//! What clients are told about leaders and brokers: never an older leader than before, and that one is gone only
//! after a short wait.

use std::sync::Arc;
use std::time::Duration;

use ballast_control::catalog::{Catalog, Node};
use ballast_control::{GroupId, NodeId};
use ballast_replication::{Host, Leader};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::time::{Instant, timeout_at};

use crate::listener::Listener;

/// How long requests wait for an election. A client that hears "no leader" backs off for up to a second, and most
/// elections take milliseconds. It counts from the first miss, so a partition that stays down delays nobody.
const HOLD: Duration = Duration::from_millis(750);
/// How long a lost broker stays listed. If one reply both moves a partition and drops its old broker, librdkafka
/// forgets the new leader too, and asks again only up to a second later.
const LINGER: Duration = Duration::from_secs(5);
const REVIEW_PAUSE: Duration = Duration::from_millis(100);

/// The leader that a refused client should try next (KIP-951).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Hint {
    pub(crate) node: NodeId,
    pub(crate) epoch: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Vacancy {
    /// The last leader's epoch, or -1.
    pub(crate) epoch: i32,
    since: Instant,
}

/// What this node has told clients about one partition.
struct Told {
    epoch: i32,
    vacant_since: Option<Instant>,
}

impl Told {
    fn update(&mut self, leader: Option<Leader>, now: impl FnOnce() -> Instant) -> Result<Leader, Vacancy> {
        match leader {
            Some(leader) if leader.kafka_epoch >= self.epoch => {
                *self = Self { epoch: leader.kafka_epoch, vacant_since: None };
                Ok(leader)
            }
            _ => Err(Vacancy { epoch: self.epoch, since: *self.vacant_since.get_or_insert_with(now) }),
        }
    }
}

pub(crate) struct Leaders {
    host: Arc<Host>,
    told: Mutex<FxHashMap<GroupId, Told>>,
    unreached_since: Mutex<FxHashMap<NodeId, Instant>>,
}

impl Leaders {
    pub(crate) fn new(host: Arc<Host>) -> Self {
        Self { host, told: Mutex::default(), unreached_since: Mutex::default() }
    }

    /// Notices what has come back while no client asked, so that its next loss counts from the start.
    pub(crate) async fn review_forever(&self) {
        let mut changes = self.host.leader_changes();
        while changes.changed().await.is_ok() {
            self.unreached_since.lock().retain(|&node, _| !self.host.reaches(node));
            for (&group, told) in self.told.lock().iter_mut().filter(|(_, told)| told.vacant_since.is_some()) {
                told.update(self.host.leader(group), Instant::now).ok();
            }
            tokio::time::sleep(REVIEW_PAUSE).await;
        }
    }

    /// The nodes that this one reaches or has just lost. Clients forget the rest, so a node that is cut off names all.
    pub(crate) fn brokers<'a>(&self, catalog: &'a Catalog) -> Vec<&'a Node> {
        let is_isolated = self.is_isolated(catalog);
        let mut unreached_since = self.unreached_since.lock();
        let is_listed = |node: &&Node| {
            if self.host.reaches(node.id) {
                unreached_since.remove(&node.id);
                return true;
            }
            unreached_since.entry(node.id).or_insert_with(Instant::now).elapsed() < LINGER || is_isolated
        };
        // A node names itself as the controller, so it lists itself to the end.
        let stays = |node: &&Node| node.id == self.host.node() || catalog.leaving_since(node.id).is_none();
        catalog.nodes().filter(stays).filter(is_listed).collect()
    }

    pub(crate) fn keep_only(&self, catalog: &Catalog) {
        self.told.lock().retain(|&group, _| catalog.group(group).is_some());
    }

    pub(crate) fn of(&self, group: GroupId) -> Result<Leader, Vacancy> {
        let leader = self.host.leader(group);
        self.told.lock().entry(group).or_insert(Told { epoch: -1, vacant_since: None }).update(leader, Instant::now)
    }

    pub(crate) fn hint(&self, group: GroupId, listener: Listener) -> Option<Hint> {
        let leader = self.of(group).ok().filter(|leader| listener.exposes(&self.host.catalog(), leader.node))?;
        Some(Hint { node: leader.node, epoch: leader.kafka_epoch })
    }

    /// Returns once each of `groups` has a leader, or has lacked one for [`HOLD`].
    pub(crate) async fn await_elections(&self, mut groups: Vec<GroupId>) {
        let mut changes = self.host.leader_changes();
        loop {
            changes.mark_unchanged();
            let now = Instant::now();
            let mut deadline = now;
            groups.retain(|&group| {
                let until = self.of(group).err().map_or(now, |vacancy| vacancy.since + HOLD);
                deadline = deadline.max(until);
                until > now
            });
            if groups.is_empty() || !matches!(timeout_at(deadline, changes.changed()).await, Ok(Ok(()))) {
                return;
            }
        }
    }

    /// Whether most nodes are out of reach, in which case this one is likely the one that is cut off.
    pub(crate) fn is_isolated(&self, catalog: &Catalog) -> bool {
        2 * catalog.nodes().filter(|node| self.host.reaches(node.id)).count() < catalog.nodes().count()
    }
}

pub(crate) fn rack(node: &Node) -> Option<&str> {
    Some(node.zone.as_str()).filter(|zone| !zone.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epoch_never_falls_and_a_vacancy_counts_from_its_first_miss() {
        let start = Instant::now();
        let mut told = Told { epoch: -1, vacant_since: None };
        let mut update = |epoch: Option<i32>, second| {
            let leader = epoch.map(|kafka_epoch| Leader { node: NodeId(0), kafka_epoch, in_sync: Arc::new([]) });
            let outcome = told.update(leader, || start + Duration::from_secs(second));
            outcome.map(|leader| leader.kafka_epoch).map_err(|gap| (gap.epoch, (gap.since - start).as_secs()))
        };
        assert_eq!(update(None, 0), Err((-1, 0)));
        assert_eq!(update(Some(5), 1), Ok(5));
        assert_eq!(update(None, 2), Err((5, 2)));
        assert_eq!(update(Some(4), 3), Err((5, 2)));
        assert_eq!(update(Some(6), 4), Ok(6));
    }
}
