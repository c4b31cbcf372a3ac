//! The rounds in which one leader keeps the readings of its shard's chunks.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ballast_control::OwnerId;
use ballast_control::catalog::{Catalog, Collection};
use ballast_control::key::RangeSet;
use ballast_control::messages::Survey;
use rustc_hash::FxHashMap;
use tokio::sync::Notify;

use super::measure::Order;
use super::meter::{Activity, Meter, Outline};
use super::sheet::Sheet;
use crate::holding::{Holding, Ownership};
use crate::index::statistics;
use crate::machine::Replica;
use crate::store::View;

/// A round starts no further measurement after this, so that the first readings need not wait for the last.
const MEASURING_TIME: Duration = Duration::from_millis(100);

/// The outlines that have changed. One without chunks ends the survey of its collection.
type Redrawn = Vec<(OwnerId, Arc<Outline>)>;

#[derive(Default)]
pub(super) struct Surveyor {
    shard: OwnerId,
    catalog: Arc<Catalog>,
    sheets: FxHashMap<OwnerId, Sheet>,
    /// Of each collection's documents and indexes. `None` before the first round.
    bytes: Option<FxHashMap<OwnerId, u64>>,
    /// The last round found activity, perhaps in a collection that has no sheet here.
    was_active: bool,
}

/// A replica at one moment: every write is either in the view, or in the activity of a later glimpse.
pub(super) struct Glimpse {
    redrawn: Redrawn,
    activity: FxHashMap<OwnerId, Activity>,
    view: View,
    holdings: FxHashMap<OwnerId, Arc<Holding>>,
    is_behind: bool,
}

impl Glimpse {
    pub(super) fn written_bytes(&self) -> usize {
        self.activity.values().map(|activity| activity.written_bytes).sum()
    }
}

impl Surveyor {
    pub(super) fn new(shard: OwnerId) -> Self {
        Self { shard, ..Self::default() }
    }

    pub(super) fn bytes(&self) -> Option<u64> {
        self.bytes.as_ref().map(|bytes| bytes.values().sum())
    }

    pub(super) fn is_at_rest(&self) -> bool {
        !self.was_active && self.sheets.values().all(|sheet| sheet.is_at_rest)
    }

    /// Only then may the shard call itself vacant. An earlier reading could outlive the arrival of a chunk.
    pub(super) fn is_retired(&self) -> bool {
        let is_draining = self.catalog.shard(self.shard).is_some_and(|shard| shard.is_draining);
        is_draining && self.sheets.is_empty() && !self.catalog.is_migrating(self.shard)
    }

    pub(super) fn forget_sent(&mut self) {
        self.sheets.values_mut().for_each(Sheet::forget_sent);
    }

    /// The first step of a round.
    pub(super) fn follow(&mut self, catalog: Arc<Catalog>) -> Redrawn {
        if Arc::ptr_eq(&catalog, &self.catalog) {
            return Redrawn::new();
        }
        let mut latest = FxHashMap::<OwnerId, &Collection>::default();
        for collection in catalog.records() {
            let known = latest.entry(collection.id).or_insert(collection);
            *known = std::cmp::max_by_key(*known, collection, |it| it.version);
        }
        let gone = self.sheets.keys().filter(|id| !latest.contains_key(id));
        let mut redrawn: Redrawn = gone.map(|&id| (id, Arc::default())).collect();
        for (&id, collection) in &latest {
            let map = catalog.chunks(collection);
            let before = self.catalog.record(&collection.namespace).filter(|it| it.version == collection.version);
            let before = before.filter(|it| it.id == id && it.shard_key == collection.shard_key);
            if before.is_some_and(|before| map.is_same_for(self.shard, self.catalog.chunks(before))) {
                continue;
            }
            let own = map.iter().filter(|extent| extent.chunk.shard == self.shard);
            let chunks = own.map(|extent| (extent.range(), extent.chunk.changed)).collect();
            let outline = Outline { shard_key: collection.shard_key.clone(), chunks };
            if self.sheets.get(&id).map_or(!outline.chunks.is_empty(), |sheet| *sheet.outline != outline) {
                redrawn.push((id, Arc::new(outline)));
            }
        }
        self.catalog = catalog;
        redrawn
    }

    /// The second step, and the only one under the group's lock. `stirred` hears of the next activity.
    pub(super) fn glimpse(&self, redrawn: Redrawn, replica: &mut Replica, stirred: &Arc<Notify>) -> Glimpse {
        let meter = &mut replica.meter;
        if self.bytes.is_none() {
            *meter = Meter { stirred: Some(stirred.clone()), ..Meter::default() };
        }
        for (id, outline) in &redrawn {
            match outline.chunks.is_empty() {
                true => meter.outlines.remove(id),
                false => meter.outlines.insert(*id, outline.clone()),
            };
        }
        Glimpse {
            redrawn,
            activity: std::mem::take(&mut meter.activity),
            view: replica.store.view(),
            holdings: replica.holdings.clone(),
            is_behind: replica.is_behind(),
        }
    }

    /// The last step. It gives what the operator has yet to hear. Blocks.
    pub(super) fn survey(&mut self, mut glimpse: Glimpse, now: Instant) -> io::Result<Vec<Survey>> {
        self.weigh(&glimpse)?;
        self.was_active = !glimpse.activity.is_empty();
        for (id, sheet) in &mut self.sheets {
            if let Some(activity) = glimpse.activity.remove(id).or((!sheet.is_at_rest).then(Activity::default)) {
                sheet.note(activity, now);
            }
        }
        for (id, outline) in glimpse.redrawn.drain(..) {
            match outline.chunks.is_empty() {
                true => drop(self.sheets.remove(&id)),
                false => self.sheets.entry(id).or_default().redraw(outline),
            }
        }
        let untouched = Ownership::default();
        let ownership = |id| glimpse.holdings.get(&id).and_then(|it| it.ownership().ok()).unwrap_or(&untouched);

        let awake = self.sheets.iter().filter(|(_, sheet)| !sheet.is_at_rest);
        let mut due: Vec<_> =
            awake.flat_map(|(&id, sheet)| sheet.due().map(move |(place, at)| (at, id, place))).collect();
        due.sort_unstable();
        let began = Instant::now();
        for (_, id, place) in due.into_iter().take_while(|_| began.elapsed() < MEASURING_TIME) {
            let Some(sheet) = self.sheets.get_mut(&id) else { continue };
            let Outline { shard_key, chunks } = &*sheet.outline;
            let range = &chunks[place].0;
            // The entries that bring a chunk may be committed, and not in the store yet.
            let has_arrived = !glimpse.is_behind || ownership(id).ranges.covers(&RangeSet::from_iter([range.clone()]));
            if let Some(order) = Order::of(&glimpse.view, id, ownership(id), shard_key).filter(|_| has_arrived) {
                let size = order.measure(range)?;
                sheet.measured(place, size, now);
            }
        }

        let mut surveys = Vec::new();
        for (&collection, sheet) in self.sheets.iter_mut().filter(|(_, sheet)| !sheet.is_at_rest) {
            let outline = sheet.outline.clone();
            if let Some(order) = Order::of(&glimpse.view, collection, ownership(collection), &outline.shard_key) {
                surveys.push(Survey { collection, shard: self.shard, chunks: sheet.news(&order, now)? });
            }
        }
        surveys.retain(|survey| !survey.chunks.is_empty());
        Ok(surveys)
    }

    /// Reads the totals of the collections that may have changed.
    fn weigh(&mut self, glimpse: &Glimpse) -> io::Result<()> {
        let changed: Vec<_> = match self.bytes {
            Some(_) => glimpse.activity.keys().chain(glimpse.redrawn.iter().map(|(id, _)| id)).collect(),
            None => glimpse.holdings.keys().collect(),
        };
        let bytes = self.bytes.get_or_insert_default();
        for &id in changed {
            bytes.remove(&id);
            if let Some(Holding::Owns(ownership)) = glimpse.holdings.get(&id).map(|holding| &**holding) {
                let whole = statistics(&glimpse.view, id, ownership)?;
                bytes.insert(id, whole.bytes + whole.indexes.iter().map(|(_, bytes)| bytes).sum::<u64>());
            }
        }
        Ok(())
    }
}
