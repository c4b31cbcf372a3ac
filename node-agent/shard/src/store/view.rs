//! A store as of one moment, so that an index and its documents agree.

use std::io;
use std::ops::{ControlFlow, Deref};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ballast_control::OwnerId;
use ballast_tree::{Sampled, Snapshot};
use bytes::Bytes;

use super::{Pairs, Source, Store, Stored, Totals};
use ballast_control::key::KeyRange;

/// A scan that takes this long to its first key has probably passed many deleted ones. Tests note every gap.
const SLOW_START: Duration = Duration::from_micros(if cfg!(test) { 0 } else { 50 });
const LONG_SCAN_KEYS: usize = 256;

/// It keeps old memtables and files alive, so it should last for one step of work.
pub(crate) struct View<S: Deref<Target = Store> = Arc<Store>> {
    snapshot: Snapshot,
    moment: u64,
    store: S,
}

impl Store {
    pub(crate) fn view(self: &Arc<Self>) -> View {
        View::of(self.clone())
    }
}

impl<S: Deref<Target = Store>> View<S> {
    pub(super) fn of(store: S) -> Self {
        let between_batches = store.state.lock();
        let (snapshot, moment) = (store.tree.snapshot(), between_batches.moment);
        drop(between_batches);
        Self { snapshot, moment, store }
    }

    pub(super) fn pairs(&self, range: &KeyRange) -> Pairs<'static> {
        Box::new(self.snapshot.clone().into_pairs(range.clone()))
    }

    pub(crate) fn sample(&self, range: &KeyRange) -> io::Result<Vec<Sampled>> {
        self.snapshot.sample(range)
    }

    fn note_gap(&self, range: &KeyRange, first: Option<&[u8]>) {
        let mut state = self.store.state.lock();
        let end = first.or(range.max.as_deref()).filter(|&end| end > &range.min[..]);
        if let Some(end) = end.filter(|_| self.moment == state.moment) {
            state.gaps.note(&range.min, end, self.moment);
        }
    }
}

impl<S: Deref<Target = Store>> Source for View<S> {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        self.snapshot.get(key)
    }

    fn scan(&self, range: &KeyRange) -> Pairs<'_> {
        self.pairs(range)
    }

    fn visit<B>(
        &self,
        range: &KeyRange,
        backward: bool,
        mut visit: impl FnMut(&[u8], Option<Stored<'_>>) -> ControlFlow<B>,
    ) -> io::Result<ControlFlow<B>> {
        let past_gap = if backward { None } else { self.store.state.lock().gaps.end_of(&range.min, self.moment) };
        let rest = past_gap.map(|min| KeyRange { min, max: range.max.clone() });
        let began = Instant::now();
        let reach = |first: Option<&[u8]>| {
            if !backward && (rest.is_some() || began.elapsed() >= SLOW_START) {
                self.note_gap(range, first);
            }
        };
        let mut keys = 0;
        let flow = self.snapshot.visit(rest.as_ref().unwrap_or(range), backward, |key, value| {
            if keys == 0 {
                reach(Some(key));
            }
            keys += 1;
            visit(key, value)
        })?;
        match keys {
            0 => reach(None),
            LONG_SCAN_KEYS.. => self.store.note_scan(keys),
            _ => {}
        }
        Ok(flow)
    }

    /// These are the latest, which may be newer than the view.
    fn totals(&self, collection: OwnerId, index: u32) -> io::Result<Option<Totals>> {
        self.store.latest_totals(collection, index, self.moment).map(Some)
    }
}
