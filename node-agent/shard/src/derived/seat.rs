//! One derived collection on a shard that this node leads, as the bridge sees it.

use std::io;
use std::sync::Arc;

use ballast_control::key::RangeSet;
use ballast_control::messages::{Derivation, Skips};
use ballast_control::{Offset, OwnerId};
use ballast_replication::{Group, Host};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::absorb::{Absorption, Advance};
use super::board::Posting;
use super::progress::Progress;
use crate::entry::decode;
use crate::gate::{Gate, PATIENCE, Purpose};
use crate::machine::Replica;
use crate::protocol::Failure;
use crate::store::Source;
use crate::{Shards, layout};

/// A shard has at most one for each collection at a time. Dropping it withdraws its reading.
pub struct Seat {
    shards: Arc<Shards>,
    host: Arc<Host>,
    group: Arc<Group>,
    collection: OwnerId,
}

/// Where a shard stands with a collection.
#[derive(Debug)]
pub struct Footing {
    pub keys: RangeSet,
    /// For each partition, the first offset that any of those keys lacks.
    pub next: Vec<Offset>,
    pub is_built: bool,
    pub skips: Skips,
}

impl Seat {
    pub fn new(shards: Arc<Shards>, host: Arc<Host>, group: Arc<Group>, collection: OwnerId) -> Self {
        Self { shards, host, group, collection }
    }

    /// Takes the collection up, if the shard has not yet.
    pub async fn footing(&self, version: u64, partitions: u32) -> Result<Footing, Failure> {
        let (gate, collection) = (self.gate(), self.collection);
        // Once the log is committed, the store has all that earlier advances have done.
        let end = gate.pass(Purpose::Resume, (collection, version), |locked, _, _| {
            let end = locked.log().end();
            Ok(locked.committed(end))
        });
        timeout(PATIENCE, end.await?).await.or(Err(Failure::Overloaded))?.or(Err(Failure::Unavailable))?;
        let look = gate.pass(Purpose::Resume, (collection, version), |locked, _, holding| {
            Ok((locked.machine::<Replica>().store.view(), holding.ownership()?.ranges.clone()))
        });
        let (view, keys) = look.await?;
        Ok(spawn_blocking(move || footing(&view, collection, keys, partitions)).await.map_err(io::Error::from)??)
    }

    /// Gives the records that it has skipped. After an error, any first part of the advance may have been applied.
    pub async fn advance(&self, version: u64, advance: &Advance) -> Result<Skips, Failure> {
        let mut absorption = Absorption::new(self.collection, advance);
        self.gate().run(&mut absorption, Some((self.collection, version))).await?;
        Ok(absorption.skips)
    }

    /// Resolves once the shard owns other keys than these.
    pub async fn outgrows(&self, keys: &RangeSet) {
        loop {
            let held = self.shards.signals.held.notified();
            let holding = self.group.lock().machine::<Replica>().holdings.get(&self.collection).cloned();
            if !holding.is_some_and(|holding| holding.ownership().is_ok_and(|it| it.ranges == *keys)) {
                return;
            }
            held.await;
        }
    }

    /// Tells the operator. `is_replacement` says that the shard counts as refilling until the collection is built.
    pub fn post(&self, reading: Option<Derivation>, is_replacement: bool) {
        let posting = Posting { reading, is_replacement };
        let mut locked = self.group.lock();
        let board = &mut locked.machine::<Replica>().derivations.0;
        if board.get(&self.collection) != Some(&posting) {
            board.insert(self.collection, posting);
            self.group.stir();
        }
    }

    fn gate(&self) -> Gate<'_> {
        Gate { host: &self.host, signals: &self.shards.signals, group: self.group.clone() }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.group.lock().machine::<Replica>().derivations.0.remove(&self.collection);
        self.group.stir();
    }
}

/// Blocks.
pub(super) fn footing(
    source: &impl Source,
    collection: OwnerId,
    keys: RangeSet,
    partitions: u32,
) -> io::Result<Footing> {
    let Progress(spans) = Progress::load(source, collection)?.cut_whole(&keys);
    let next = (0..partitions).map(|partition| spans.iter().map(|span| span.next(partition)).min().unwrap_or_default());
    let mut skips = Skips::default();
    for range in keys.ranges() {
        let [_, counts] = layout::lineage(collection, range);
        for pair in source.scan(&counts) {
            skips.add(decode(&pair?.1)?);
        }
    }
    Ok(Footing { next: next.collect(), is_built: spans.iter().all(|span| span.is_built), skips, keys })
}
