//! The document stores of a node's shards.
//!
//! A shard's leader runs a write against its store and its own uncommitted entries, and logs the resulting documents.
//! Every replica applies the committed entries to its store. The log is the store's only write-ahead log.

mod budget;
mod calls;
mod commit;
mod derived;
mod draft;
mod entry;
mod execute;
mod feed;
mod follower;
mod gate;
mod holding;
mod index;
mod layout;
mod machine;
mod merge;
mod migrate;
mod overlay;
#[cfg(test)]
mod played;
mod protocol;
mod publication;
mod read;
mod receipts;
mod snapshot;
mod store;
mod survey;
#[cfg(test)]
mod tests;
mod upkeep;
mod walk;
mod write;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};

use ballast_control::{GroupId, ReplicaId};
use ballast_log::{Log, Usage};
use ballast_replication::{Callee, Group, Host, Machine, Machines};
use parking_lot::Mutex;

use crate::budget::Budget;
pub use crate::calls::RouterHandler;
pub use crate::commit::{Courier, PIN_RENEWAL, Prefix, complete_move, insert_in_order, overlaps};
pub use crate::derived::{Advance, Effect, Footing, Seat, SourceRecord, Stretch};
pub use crate::feed::{Stamp, ordered_shards};
pub use crate::index::Statistics;
use crate::machine::Replica;
pub use crate::protocol::*;
pub use crate::publication::{ChangeEvent, Debt, Next, Outbox, Route, Unpublished};
pub use crate::receipts::SESSION_MINUTES;
use crate::snapshot::Home;
use crate::upkeep::Signals;
pub use crate::walk::Examined;

/// All shard replicas of one node.
pub struct Shards {
    dir: PathBuf,
    budget: Arc<Budget>,
    signals: Arc<Signals>,
    groups: Mutex<Vec<Weak<Group>>>,
    router: OnceLock<RouterHandler>,
    _lock: File,
}

impl Shards {
    /// Memtables take up to a third of `memory_bytes`, and the block cache a quarter.
    pub fn open(dir: &Path, memory_bytes: usize) -> io::Result<Arc<Self>> {
        fs::create_dir_all(dir)?;
        File::open(dir.join(".."))?.sync_all()?;
        let lock = File::create(dir.join("lock"))?;
        lock.try_lock().map_err(|error| io::Error::other(format!("cannot lock {}: {error}", dir.display())))?;
        let budget = Budget::on_disk(memory_bytes, Usage::of(&lock)?.unit());
        for entry in fs::read_dir(dir)? {
            Home { path: entry?.path(), budget: budget.clone() }.remove_if_erased()?;
        }
        Ok(Arc::new(Self {
            dir: dir.into(),
            budget,
            signals: Arc::default(),
            groups: Mutex::default(),
            router: OnceLock::new(),
            _lock: lock,
        }))
    }

    /// Starts to answer other nodes, and the background work.
    pub fn attach(self: &Arc<Self>, host: Arc<Host>) {
        upkeep::start(self, &host);
        commit::start(self, &host);
        tokio::spawn(migrate::tend(self.clone(), host.clone()));
        tokio::spawn(follower::sample_links(self.clone(), host.clone()));
        tokio::spawn(merge::tend(self.clone(), host.clone()));
        tokio::spawn(merge::bequest::tend(self.clone(), host.clone()));
        tokio::spawn(migrate::roaming::tend(self.clone(), host.clone()));
        tokio::spawn(survey::run(self.clone(), host.clone()));
        let (shards, callee) = (self.clone(), host.clone());
        host.serve_calls(Callee::Shards, move |request| {
            let (shards, host) = (shards.clone(), callee.clone());
            async move { shards.answer(&host, &request).await }
        });
    }

    fn groups(&self) -> Vec<Arc<Group>> {
        let mut groups: Vec<_> = self.groups.lock().iter().filter_map(Weak::upgrade).collect();
        groups.retain(|group| !group.lock().machine::<Replica>().erased);
        groups
    }
}

impl Machines for Shards {
    fn open(&self, id: GroupId, replica: ReplicaId, log: &mut Log, group: Weak<Group>) -> io::Result<Box<dyn Machine>> {
        let home = Home { path: self.dir.join(replica.to_string()), budget: self.budget.clone() };
        let machine = log.space().insist(|| true, || Replica::open(home.clone(), self.signals.clone()))?;
        if machine.applied() < log.start() {
            let (applied, start) = (machine.applied(), log.start());
            return Err(io::Error::other(format!(
                "the store of shard {id} ends at {applied}, but its log starts at {start}"
            )));
        }
        let mut groups = self.groups.lock();
        groups.retain(|group| group.strong_count() > 0);
        groups.push(group);
        Ok(Box::new(machine))
    }
}
