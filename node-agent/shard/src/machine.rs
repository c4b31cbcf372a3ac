//! One replica of a shard: applies committed entries to its store.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;
use std::{fs, io};

use ballast_control::messages::GroupReading;
use ballast_control::{Epoch, GroupId, Moment, Offset, OwnerId};
use ballast_log::Log;
use ballast_log::batch::{self, Header};
use ballast_replication::{Machine, Salvage, SnapshotSink, SnapshotSource};
use bytes::Bytes;
use rustc_hash::FxHashMap;

use crate::commit::Table;
use crate::derived::Board;
use crate::entry::{self, Operation};
use crate::feed::{Chronicle, Readers};
use crate::holding::Holding;
use crate::merge::{self, Ledger};
use crate::migrate::{Desk, Transit};
use crate::overlay::{Head, Overlay};
use crate::protocol::Failure;
use crate::publication::Outboxes;
use crate::snapshot::{Home, Outgoing, Sink};
use crate::store::{Position, Source, Store};
use crate::survey::Meter;
use crate::upkeep::Signals;
use crate::{layout, receipts};
use ballast_control::catalog::Catalog;
use ballast_control::key::KeyRange;

/// A leader takes no write while this much is uncommitted; a follower reads the excess back from its log.
const MAX_UNAPPLIED_BYTES: usize = 8 << 20;
/// The most to apply in one turn of the group's lock.
const APPLY_BYTES: usize = 2 << 20;

pub(crate) struct Replica {
    home: Home,
    signals: Arc<Signals>,
    pub(crate) store: Arc<Store>,
    /// The store's holdings, decoded.
    pub(crate) holdings: FxHashMap<OwnerId, Arc<Holding>>,
    /// Collections that may still have dead keys in the store.
    pub(crate) to_purge: Vec<OwnerId>,
    pub(crate) overlay: Overlay,
    /// Kept up only while it leads.
    pub(crate) commits: Table,
    pub(crate) meter: Meter,
    pub(crate) chronicle: Chronicle,
    pub(crate) readers: Readers,
    /// The store's, decoded.
    pub(crate) transit: Option<Box<Transit>>,
    pub(crate) desk: Desk,
    pub(crate) outboxes: Outboxes,
    pub(crate) ledger: Ledger,
    pub(crate) derivations: Board,
    /// The highest one applied or, as leader, appended.
    pub(crate) cluster_time: u64,
    /// The end of the last write that was answered before its commit. Reads wait for it.
    pub(crate) answered: Offset,
    /// It has applied all that was committed by then.
    pub(crate) current_at: Option<Moment>,
    /// Where the log could not be read. Upkeep reports it to the group.
    pub(crate) damage: Option<Offset>,
    pub(crate) erased: bool,
    applied: Offset,
    commit: Offset,
    /// Appended batches, so that applying them needs no read. There may be gaps.
    unapplied: VecDeque<(Header, Bytes)>,
    unapplied_bytes: usize,
}

impl Replica {
    pub(crate) fn open(home: Home, signals: Arc<Signals>) -> io::Result<Self> {
        let store = Arc::new(home.open()?);
        let mut replica = Self {
            home,
            signals,
            store,
            holdings: FxHashMap::default(),
            to_purge: Vec::new(),
            overlay: Overlay::default(),
            commits: Table::default(),
            meter: Meter::default(),
            chronicle: Chronicle::default(),
            readers: Readers::default(),
            transit: None,
            desk: Desk::default(),
            outboxes: Outboxes::default(),
            ledger: Ledger::default(),
            derivations: Board::default(),
            cluster_time: 0,
            answered: Offset(0),
            current_at: None,
            damage: None,
            erased: false,
            applied: Offset(0),
            commit: Offset(0),
            unapplied: VecDeque::new(),
            unapplied_bytes: 0,
        };
        replica.load()?;
        Ok(replica)
    }

    fn load(&mut self) -> io::Result<()> {
        let Position { applied, cluster_time } = self.store.position();
        (self.applied, self.commit, self.cluster_time) = (applied, applied, cluster_time);
        self.transit = self.store.get(layout::TRANSIT)?.map(|stored| entry::decode(&stored)).transpose()?;
        self.chronicle = Chronicle::load(&self.store)?;
        self.outboxes = Outboxes::load(&*self.store)?;
        self.ledger.load(&self.store)?;
        self.holdings.clear();
        for pair in self.store.detached_scan(&KeyRange::prefixed(layout::HOLDINGS)) {
            let (collection, holding) = entry::decode(&pair?.1)?;
            self.hold(collection, holding);
        }
        Ok(())
    }

    fn hold(&mut self, collection: OwnerId, holding: Holding) {
        if holding.leaves_garbage() {
            self.to_purge.push(collection);
            self.signals.compaction.notify_one();
        }
        self.holdings.insert(collection, Arc::new(holding));
        self.signals.held.notify_waiters();
    }

    /// Takes up the unfinished commits of earlier epochs, whose entries must all be applied.
    pub(crate) fn lead(&mut self, shard: OwnerId, epoch: Epoch, now: impl FnOnce() -> Instant) -> Result<(), Failure> {
        if self.commits.is_loaded(epoch) {
            return Ok(());
        }
        self.desk = Desk::default();
        self.commits.load((shard, epoch), &Head { overlay: &self.overlay, store: &self.store }, &self.holdings, now())
    }

    /// Whether committed entries wait for memory or for their turn. A leader then serves nothing, which slows its clients.
    pub(crate) fn is_behind(&self) -> bool {
        self.applied < self.commit
    }

    /// Whether it owns no keys, and holds nothing that another shard may still ask for.
    pub(crate) fn is_vacant(&self) -> bool {
        let head = Head { overlay: &self.overlay, store: &self.store };
        self.holdings.values().all(|holding| !matches!(&**holding, Holding::Owns(it) if !it.ranges.is_empty()))
            && self.transit.as_ref().is_none_or(|transit| transit.has_ended())
            && !self.is_behind()
            && !self.readers.lag_behind(self.chronicle.marks.last_change, Instant::now())
            && self.outboxes.are_empty()
            && [layout::PREPARED, layout::DECISIONS]
                .iter()
                .all(|it| head.scan(&KeyRange::prefixed(it)).next().is_none())
    }

    pub(crate) fn has_room_to_append(&self) -> bool {
        self.unapplied_bytes < MAX_UNAPPLIED_BYTES
    }

    /// Applies some committed batches. What is left stays in the log for upkeep, so nobody blocks on a full memtable.
    pub(crate) fn catch_up(&mut self, log: &mut Log) -> io::Result<()> {
        let mut bytes = 0;
        // The log ends before the commit offset while a damaged tail is fetched again.
        let end = self.commit.min(log.end());
        while self.applied < end && !self.home.budget.is_spent() {
            if bytes >= APPLY_BYTES {
                self.signals.behind.notify_one();
                break;
            }
            let batches = match self.unapplied.front() {
                Some((header, batch)) if header.base_offset == self.applied => batch.clone(),
                _ => match log.read(self.applied, end, APPLY_BYTES) {
                    Err(error) if ballast_log::is_damage(&error) => {
                        tracing::error!(%error, "a shard's log is damaged after offset {}", self.applied);
                        self.damage = Some(self.applied);
                        self.signals.behind.notify_one();
                        break;
                    }
                    read => read?,
                },
            };
            bytes += batches.len();
            batch::split(&batches).try_for_each(|(header, batch)| self.apply(&header, batch))?;
        }
        self.overlay.forget_below(self.applied);
        Ok(())
    }

    pub(crate) fn apply(&mut self, header: &Header, batch: &[u8]) -> io::Result<()> {
        if header.base_offset != self.applied {
            let message =
                format!("a shard's store ends at {}, but its log goes on at {}", self.applied, header.base_offset);
            return Err(io::Error::other(message));
        }
        let entries = entry::entries(batch)?;
        let cluster_time =
            entries.last().map_or_else(|| self.store.position().cluster_time, |entry| entry.cluster_time);
        let logged = entries.iter().filter_map(|entry| Some((entry.collection, entry.receipt.as_ref()?)));
        let pages = receipts::pages(&*self.store, logged, cluster_time)?;
        let chronicled = self.chronicle.note(&entries, &self.holdings);
        self.store.write(Some(Position { applied: header.end_offset, cluster_time }), |batch| {
            entries.iter().for_each(|entry| entry.apply(batch));
            pages.iter().for_each(|(key, page)| batch.set(key, Some(page)));
            chronicled.iter().for_each(|(key, value)| batch.set(key, value.as_deref()));
            if self.outboxes.apply((header, &entries), &self.holdings, batch) {
                self.signals.outbox.notify_one();
            }
        });
        self.ledger.applied(&entries)?;
        for entry in entries {
            self.meter.applied(&entry);
            match entry.operation {
                Operation::Hold(holding) => self.hold(entry.collection, holding),
                Operation::Transit(transit) => self.transit = Some(transit),
                Operation::Load { .. } | Operation::Erase(_) => {
                    self.overlay.sweep_soon();
                    continue;
                }
                _ => continue,
            }
            self.commits.released.notify_waiters();
            if self.transit.is_some() {
                self.signals.migration.notify_one();
            }
        }
        self.applied = header.end_offset;
        self.cluster_time = self.cluster_time.max(cluster_time);
        while let Some((_, batch)) = self.unapplied.pop_front_if(|(queued, _)| queued.end_offset <= header.end_offset) {
            self.unapplied_bytes -= batch.len();
        }
        Ok(())
    }
}

impl Machine for Replica {
    fn appended(&mut self, batches: &Bytes) {
        if self.is_behind() {
            self.signals.behind.notify_one();
        }
        for (header, batch) in batch::split(batches) {
            if self.has_room_to_append() && header.base_offset >= self.applied {
                self.unapplied_bytes += batch.len();
                self.unapplied.push_back((header, batches.slice_ref(batch)));
            }
        }
    }

    fn must_sync(&self, batches: &[u8]) -> bool {
        batch::split(batches).any(|(header, _)| header.attributes & entry::MUST_SYNC != 0)
    }

    fn truncated(&mut self, _: &mut Log) -> io::Result<()> {
        // A replica that leads again first commits and applies its whole log, so it needs none of this.
        self.overlay = Overlay::default();
        self.answered = Offset(0);
        self.unapplied.clear();
        self.unapplied_bytes = 0;
        Ok(())
    }

    fn committed(&mut self, commit: Offset, log: &mut Log) -> io::Result<()> {
        self.commit = commit;
        self.catch_up(log)
    }

    fn applied(&self) -> Offset {
        self.applied
    }

    fn may_have_unshared_writes(&self) -> bool {
        self.ledger.may_have_unshared_writes()
    }

    fn salvage(&mut self, id: GroupId, catalog: &Catalog, log: &mut Log) -> io::Result<Option<Salvage>> {
        if !self.ledger.may_have_unshared_writes() {
            return Ok(None);
        }
        // A copy is its own quorum, and may have restarted a moment ago.
        self.committed(log.end(), log)?;
        if self.is_behind() && self.damage.is_none() {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        Ok(merge::salvage::plan(self, id, catalog, 0))
    }

    fn state_bytes(&self) -> Option<u64> {
        let view = self.store.view();
        let owned = self.holdings.iter().filter(|(_, holding)| matches!(***holding, Holding::Owns(_)));
        owned.map(|(&id, _)| u64::try_from(view.totals(id, layout::DOCUMENTS).ok()??.bytes).ok()).sum()
    }

    fn sync(&mut self) -> io::Result<()> {
        self.store.flush()
    }

    fn reading(&mut self, _: &Log) -> Option<GroupReading> {
        let (migration, is_vacant) =
            (self.desk.progress(), self.meter.is_retired && self.has_bequeathed() && self.is_vacant());
        let stalls = self.outboxes.stalls();
        let (derivations, is_refilling) = (self.derivations.readings(), self.derivations.is_refilling());
        let reading =
            GroupReading { bytes: self.meter.bytes?, migration, is_vacant, stalls, ..GroupReading::default() };
        Some(merge::complete_reading(self, GroupReading { derivations, is_refilling, ..reading }))
    }

    fn snapshot(&mut self, _: Offset, _: &mut Log) -> io::Result<(Offset, Box<dyn SnapshotSource>)> {
        Ok((self.applied, Box::new(Outgoing::new(self.store.clone()))))
    }

    fn restore(&mut self, _: Offset) -> io::Result<Box<dyn SnapshotSink>> {
        Ok(Box::new(Sink { home: self.home.clone(), incoming: None }))
    }

    fn install(&mut self, at: Offset, sink: Box<dyn SnapshotSink>) -> io::Result<Option<Vec<u8>>> {
        let sink = (sink as Box<dyn std::any::Any>).downcast::<Sink>().expect("the sink came from `restore`");
        let Some(incoming) = sink.incoming.filter(|incoming| incoming.store.flushed() == at) else {
            return Err(io::Error::other(format!("a shard's snapshot does not end at offset {at}")));
        };
        let store = Arc::new(self.home.install(incoming)?);
        std::mem::replace(&mut self.store, store).keep(false);
        self.signals.behind.notify_one();
        self.signals.compaction.notify_one();
        self.load().map(|()| None)
    }

    fn erase(&mut self) -> io::Result<()> {
        self.erased = true;
        // A flush may be running, so the files go when the store is closed.
        self.store.keep(false);
        self.signals.behind.notify_one();
        fs::remove_file(self.home.current_file())
    }
}
