//! A tree as of one moment.

use std::collections::VecDeque;
use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;

use ballast_control::key::KeyRange;
use bytes::Bytes;

use crate::merge::{Cursor, Item, Layer, Memtable, Merge, Stored, next_from, spans};
use crate::regions::Regions;
use crate::table::Needle;

const FIRST_BATCH_BYTES: usize = 1 << 10;
const MAX_BATCH_BYTES: usize = 256 << 10;

/// It keeps its memtables and files alive, however old they get.
#[derive(Clone)]
pub struct Snapshot {
    pub(crate) memtable: Memtable,
    pub(crate) layers: Arc<Layers>,
}

/// All that lies below the memtable.
#[derive(Clone)]
pub(crate) struct Layers {
    /// The newest comes first.
    pub(crate) sealed: Vec<Layer>,
    pub(crate) regions: Arc<Regions>,
}

impl Layers {
    pub(crate) fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        let needle = Needle::new(key);
        let sealed = self.sealed.iter().map(|layer| layer.get(needle));
        let flushed = self.regions.of(key).stack.iter().map(|piece| piece.table.get(needle));
        sealed.chain(flushed).find_map(Result::transpose).unwrap_or(Ok(None))
    }
}

impl Snapshot {
    pub(crate) fn seal(&mut self) {
        let memtable = std::mem::take(&mut self.memtable);
        if !memtable.is_empty() {
            Arc::make_mut(&mut self.layers).sealed.insert(0, Layer::Memtable(memtable));
        }
    }

    pub fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        self.memtable.get(key).map_or_else(|| self.layers.get(key), |value| Ok(value.clone()))
    }

    /// Lends each pair of a range. A value that lies apart comes as `None`, and [`Snapshot::get`] reads it.
    #[inline]
    pub fn visit<B>(
        &self,
        range: &KeyRange,
        backward: bool,
        mut visit: impl FnMut(&[u8], Option<Stored<'_>>) -> ControlFlow<B>,
    ) -> io::Result<ControlFlow<B>> {
        self.visit_items(range, backward, |key, item| {
            let value = match item {
                Item::Deleted => return ControlFlow::Continue(()),
                Item::Here(stored) => Some(stored),
                Item::Apart(..) => None,
            };
            visit(key, value)
        })
    }

    pub fn into_pairs(self, range: KeyRange) -> Pairs {
        Pairs { snapshot: self, rest: Some(range), batch: VecDeque::new(), batch_bytes: FIRST_BATCH_BYTES }
    }

    #[inline]
    pub(crate) fn visit_items<B>(
        &self,
        range: &KeyRange,
        backward: bool,
        mut visit: impl FnMut(&[u8], Item<'_>) -> ControlFlow<B>,
    ) -> io::Result<ControlFlow<B>> {
        let spans = spans(&self.layers.sealed, range);
        let mut spans = spans.iter();
        while let Some(span) = next_from(&mut spans, backward) {
            let mut parts = self.layers.regions.within(&span.range);
            while let Some((region, part)) = next_from(&mut parts, backward) {
                let sealed = span.layers.iter().filter_map(|layer| layer.cursor(&part, backward));
                let unflushed = Cursor::of_memtable(&self.memtable, &part).into_iter().chain(sealed);
                let flushed = region.cursors(&part, backward).take_while(|_| !span.is_erased);
                let flow = Merge::new(unflushed.chain(flushed), backward)?.visit(&mut visit)?;
                if flow.is_break() {
                    return Ok(flow);
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

/// Copies of the pairs of a range, in ascending order. It ends after an error.
pub struct Pairs {
    snapshot: Snapshot,
    rest: Option<KeyRange>,
    batch: VecDeque<(Bytes, Bytes)>,
    batch_bytes: usize,
}

impl Pairs {
    fn refill(&mut self) -> io::Result<()> {
        let Some(range) = self.rest.take() else { return Ok(()) };
        let mut bytes = 0;
        let flow = self.snapshot.visit_items(&range, false, |key, item| {
            if bytes >= self.batch_bytes {
                return ControlFlow::Break(Ok(key.to_vec()));
            }
            match item.to_bytes() {
                Ok(None) => {}
                Ok(Some(value)) => {
                    bytes += size_of::<(Bytes, Bytes)>() + key.len() + value.len();
                    self.batch.push_back((Bytes::copy_from_slice(key), value));
                }
                Err(error) => return ControlFlow::Break(Err(error)),
            }
            ControlFlow::Continue(())
        })?;
        self.rest = flow.break_value().transpose()?.map(|min| KeyRange { min, ..range });
        self.batch_bytes = MAX_BATCH_BYTES.min(4 * self.batch_bytes);
        Ok(())
    }
}

impl Iterator for Pairs {
    type Item = io::Result<(Bytes, Bytes)>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.batch.is_empty()
            && let Err(error) = self.refill()
        {
            self.batch.clear();
            return Some(Err(error));
        }
        self.batch.pop_front().map(Ok)
    }
}
