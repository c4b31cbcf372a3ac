//! A recipient's looks at the other copies, and its pulls from them.

use std::time::Instant;

use ballast_control::catalog::Catalog;
use ballast_control::{Epoch, GroupId, OwnerId};
use ballast_replication::Need;
use futures::future::join_all;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::time::timeout;

use super::asks::{Ask, Page, Reply, Request, answer, look};
use super::parts::Roster;
use super::steps::Sighting;
use crate::calls::call_roaming;
use crate::gate::PATIENCE;
use crate::machine::Replica;
use crate::merge::transfer::{Absorption, Item, PARCEL_BYTES};
use crate::migrate::desk::Arrival;
use crate::migrate::post::Post;
use crate::migrate::records::Passage;
use crate::migrate::tend::Leader;
use crate::protocol::Failure;

/// Tries from this long before a clone come along, since their retries may arrive after the move. In cluster time, 15 s.
const RETRY_WINDOW: u64 = 15 << 32;

/// A copy in the epoch in which it was sighted.
pub(super) type Source = (GroupId, Epoch);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pace {
    Ordinary,
    /// The range is sealed, so even a full disk takes the rest.
    Urgent,
}

/// One copy's pulls for one move.
pub(super) struct Fetch<'a> {
    copy: &'a Leader<'a>,
    pub(super) passage: Passage,
    /// Up to which time of its sequence each source is merged.
    marks: Mutex<FxHashMap<GroupId, (Epoch, u64)>>,
}

/// For each of the shard's copies, the epoch before which it was another.
pub(super) fn roster(catalog: &Catalog, shard: OwnerId) -> Roster {
    let recovery = |copy| Some(catalog.group(copy)?.recovery?.epoch);
    let copies = catalog.shard(shard).into_iter().flat_map(|shard| shard.groups());
    copies.map(|copy| recovery(copy).unwrap_or_default()).collect()
}

/// Those that answered.
pub(super) fn sources(shard: OwnerId, sightings: &[Option<Sighting>]) -> Vec<Source> {
    let source =
        |(index, sighting): (u32, &Option<Sighting>)| Some((GroupId { owner: shard, index }, sighting.as_ref()?.epoch));
    (0..).zip(sightings).filter_map(source).collect()
}

impl<'a> Fetch<'a> {
    pub(super) fn new(copy: &'a Leader<'a>, passage: Passage) -> Self {
        Self { copy, passage, marks: Mutex::default() }
    }

    pub(super) async fn look_at(&self, catalog: &Catalog, shard: OwnerId) -> Vec<Option<Sighting>> {
        let look = |(index, since): (u32, Epoch)| async move {
            match timeout(PATIENCE, self.ask(GroupId { owner: shard, index }, None, Ask::Look)).await {
                Ok(Ok(Reply::Sighting(sighting))) if sighting.epoch >= since => Some(sighting),
                _ => None,
            }
        };
        join_all((0..).zip(roster(catalog, shard)).map(look)).await
    }

    pub(super) async fn seal(&self, (donor, epoch): Source, roster: Roster) -> Result<(), Failure> {
        self.ask(donor, Some(epoch), Ask::Seal(roster)).await.map(drop)
    }

    /// One after the other, so that each sends only the pages in which it differs from those before.
    pub(super) async fn clone_from(&self, mut sources: Vec<Source>) -> Result<(), Failure> {
        let (host, id) = (self.copy.gate.host, self.passage.id);
        let is_far = |copy| host.leader(copy).is_none_or(|leader| leader.node != host.node());
        sources.retain(|&(copy, _)| copy != self.copy.gate.group.id());
        sources.sort_by_key(|&(copy, _)| (copy.owner != self.passage.donor, is_far(copy)));
        let arrival = Arrival { id, began: Instant::now(), done: 0, total: 0, is_cloned: false };
        self.copy.gate.group.lock().machine::<Replica>().desk.arrival = Some(arrival);
        for source in sources {
            self.pull(source, Pace::Ordinary).await?;
        }
        self.note(|arrival| arrival.is_cloned = true);
        Ok(())
    }

    /// Merges all that the source has committed in the range by now.
    pub(super) async fn pull(&self, source @ (from, epoch): Source, pace: Pace) -> Result<(), Failure> {
        let mark = self.marks.lock().get(&from).filter(|mark| mark.0 == epoch).map(|mark| mark.1);
        let (mut after, known) = match mark {
            Some(time) => (time, time),
            None => self.pull_pages(source).await.map(|time| (time.saturating_sub(RETRY_WINDOW), time))?,
        };
        loop {
            let Reply::Changes { items, next, time } =
                self.ask(from, Some(epoch), Ask::Changes { after, known }).await?
            else {
                return Err(Failure::Unknown);
            };
            self.absorb(&items, pace).await?;
            let Some(next) = next else {
                self.marks.lock().insert(from, (epoch, time));
                return Ok(());
            };
            after = next;
        }
    }

    /// Gives the time of the source's sequence as it began.
    async fn pull_pages(&self, (from, epoch): Source) -> Result<u64, Failure> {
        let (mut after, mut began, is_first) = (None, None, self.marks.lock().is_empty());
        loop {
            let ((_, view, _), passage, start) =
                (look(&self.copy.gate, &self.passage).await?, self.passage.clone(), after.clone());
            let digest = self.copy.aside(move || Page::read(&view, &passage, start.as_ref())).await?.digest;
            let Reply::Page { items, next, time, total_bytes } =
                self.ask(from, Some(epoch), Ask::Page { after, digest }).await?
            else {
                return Err(Failure::Unknown);
            };
            self.absorb(&items, Pace::Ordinary).await?;
            if is_first {
                self.note(|arrival| {
                    arrival.total = total_bytes.unwrap_or(arrival.total);
                    arrival.done = arrival.total.min(arrival.done + PARCEL_BYTES as u64);
                });
            }
            let began = *began.get_or_insert(time);
            after = next;
            if after.is_none() {
                return Ok(began);
            }
        }
    }

    async fn absorb(&self, items: &[Item], pace: Pace) -> Result<(), Failure> {
        let mut absorption = Absorption::new(items);
        if pace == Pace::Urgent {
            absorption.need = Need::Removal;
        }
        if items.is_empty() { Ok(()) } else { self.copy.gate.absorb(absorption).await }
    }

    fn note(&self, change: impl FnOnce(&mut Arrival)) {
        if let Some(arrival) = &mut self.copy.gate.group.lock().machine::<Replica>().desk.arrival {
            change(arrival);
        }
        self.copy.gate.group.stir();
    }

    async fn ask(&self, to: GroupId, epoch: Option<Epoch>, ask: Ask) -> Result<Reply, Failure> {
        let (host, request) = (self.copy.gate.host, Request { to, passage: self.passage.clone(), epoch, ask });
        match host.leader(to).ok_or(Failure::Unavailable)?.node {
            node if node == host.node() => answer(self.copy.shards, host, request).await,
            node => call_roaming(host, node, request).await,
        }
    }
}
