//! A store as of one moment, so that an index and its documents agree.

use std::io;
use std::ops::{Bound, ControlFlow, Deref};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ballast_control::OwnerId;
use bytes::Bytes;
use lsm_tree::{AbstractTree, Guard, SeqNo, Slice, Tree, ValueType};

use super::{Pairs, SEPARATE_BYTES, Source, Store, Totals, bounds, cut};
use crate::range::KeyRange;

/// A scan that takes this long to its first key has probably passed many deleted ones. Tests note every gap.
const SLOW_START: Duration = Duration::from_micros(if cfg!(test) { 0 } else { 50 });

const LONG_SCAN_KEYS: usize = 256;

/// It keeps old memtables and files alive, so it should last for one step of work.
pub(crate) struct View<S: Deref<Target = Store> = Arc<Store>> {
    store: S,
    moment: SeqNo,
    /// Why the entries of a finished index build are not in the tree.
    flaw: Option<String>,
}

/// A value that a scan lends.
#[derive(Clone, Copy)]
pub(crate) enum Stored<'a> {
    InTree(&'a Slice),
    Shared(&'a Bytes),
}

impl<'a> Stored<'a> {
    #[inline]
    pub(crate) fn bytes(self) -> &'a [u8] {
        match self {
            Self::InTree(slice) => slice,
            Self::Shared(bytes) => bytes,
        }
    }

    /// A small value is copied, or it would pin the whole block that it lies in.
    pub(crate) fn share(self) -> Bytes {
        match self {
            Self::Shared(bytes) if bytes.len() >= SEPARATE_BYTES as usize => bytes.clone(),
            small => Bytes::copy_from_slice(small.bytes()),
        }
    }
}

impl Store {
    pub(crate) fn view(self: &Arc<Self>) -> View {
        View::of(self.clone())
    }
}

impl<S: Deref<Target = Store>> View<S> {
    pub(super) fn of(store: S) -> Self {
        let (mut state, mut flaw) = (store.state.lock(), None);
        if state.loads.are_due() {
            // Only a replica that begins to lead within a moment of applying a build gets here before upkeep.
            drop(state);
            flaw = store.settle_loads().err().map(|error| error.to_string());
            state = store.state.lock();
        }
        let moment = store.sequence.get();
        state.views.push(moment);
        drop(state);
        Self { store, moment, flaw }
    }

    fn note_gap(&self, range: &KeyRange, first: Option<&[u8]>) {
        let mut state = self.store.state.lock();
        let end = first.or(range.max.as_deref().map(cut)).filter(|&end| end > &range.min[..]);
        if let Some(end) = end.filter(|_| self.moment == self.store.sequence.get()) {
            state.gaps.note(cut(&range.min), end, self.moment);
        }
    }
}

impl<S: Deref<Target = Store>> Source for View<S> {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        Ok(self.store.tree.get(cut(key), self.moment).map_err(io::Error::other)?.map(Bytes::from_owner))
    }

    fn scan(&self, range: &KeyRange) -> Pairs<'_> {
        self.store.scan_at(range, self.moment)
    }

    fn visit<B>(
        &self,
        range: &KeyRange,
        backward: bool,
        mut visit: impl FnMut(&[u8], Option<Stored<'_>>) -> ControlFlow<B>,
    ) -> io::Result<ControlFlow<B>> {
        if let Some(flaw) = &self.flaw {
            return Err(io::Error::other(flaw.clone()));
        }
        let (began, (start, end)) = (Instant::now(), bounds(range));
        let past_gap = if backward { None } else { self.store.state.lock().gaps.end_of(&range.min, self.moment) };
        if past_gap.as_ref().is_some_and(|start| !range.ends_after(start)) {
            return Ok(ControlFlow::Continue(()));
        }
        let start = past_gap.as_deref().map_or(start, Bound::Included);
        // The tree's public iterator boxes this one, and counts three references for each item.
        let version = self.store.tree.get_version_history_lock().get_version_for_snapshot(self.moment);
        let mut items = Tree::create_internal_range::<&[u8], _>(version, &(start, end), self.moment, None);
        let mut next = || if backward { items.next_back() } else { items.next() }.transpose().map_err(io::Error::other);
        let mut current = next()?;
        if !backward && (past_gap.is_some() || began.elapsed() >= SLOW_START) {
            self.note_gap(range, current.as_ref().map(|first| &first.key.user_key[..]));
        }
        let mut keys = 0;
        let flow = loop {
            let Some(item) = current else { break ControlFlow::Continue(()) };
            keys += 1;
            let value = (item.key.value_type != ValueType::Indirection).then_some(Stored::InTree(&item.value));
            if let ControlFlow::Break(result) = visit(&item.key.user_key, value) {
                break ControlFlow::Break(result);
            }
            current = next()?;
        };
        if keys >= LONG_SCAN_KEYS {
            self.store.note_scan(keys);
        }
        Ok(flow)
    }

    /// These are the latest, which may be newer than the view.
    fn totals(&self, collection: OwnerId, index: u32) -> io::Result<Option<Totals>> {
        self.store.latest_totals(collection, index).map(Some)
    }
}

impl Store {
    pub(super) fn scan_at(&self, range: &KeyRange, moment: SeqNo) -> Pairs<'static> {
        Box::new(self.tree.range::<&[u8], _>(bounds(range), moment, None).map(|pair| {
            let (key, value) = pair.into_inner().map_err(io::Error::other)?;
            Ok((Bytes::from_owner(key), Bytes::from_owner(value)))
        }))
    }
}

impl<S: Deref<Target = Store>> Drop for View<S> {
    fn drop(&mut self) {
        let views = &mut self.store.state.lock().views;
        if let Some(position) = views.iter().rposition(|&moment| moment == self.moment) {
            views.swap_remove(position);
        }
    }
}
