//! The sorted entries of an index build. They go straight into tables, at a third of the cost of a memtable.
//!
//! Until then they wait in memory, unseen by scans. That is safe because nothing reads an index while it is filled.

use std::sync::{Arc, MutexGuard};
use std::{io, iter};

use bytes::Bytes;
use lsm_tree::{AbstractTree, InternalValue, SeqNo, Slice, ValueType};
use rustc_hash::FxHashSet;

use super::{Batch, Gaps, Store};

/// Less than this is not worth a table and its syncs.
const MIN_LOAD_BYTES: usize = 128 << 10;
const MAX_WATCHED_BYTES: usize = 16 << 20;
const WATCHED_KEY_OVERHEAD_BYTES: usize = 48;

/// Pairs in one buffer, each as two 16-bit lengths, its key and its value.
#[derive(Default)]
pub(crate) struct Packed(pub(crate) Vec<u8>);

impl Packed {
    /// The key and the value each come in parts.
    pub(crate) fn push(&mut self, key: &[&[u8]], value: &[&[u8]]) {
        for parts in [key, value] {
            self.0.extend((parts.iter().map(|part| part.len()).sum::<usize>() as u16).to_le_bytes());
        }
        key.iter().chain(value).for_each(|part| self.0.extend_from_slice(part));
    }
}

#[inline]
pub(crate) fn unpack(mut packed: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    iter::from_fn(move || {
        let &[a, b, c, d] = packed.split_off(..4)?.first_chunk()?;
        let key = packed.split_off(..u16::from_le_bytes([a, b]).into())?;
        Some((key, packed.split_off(..u16::from_le_bytes([c, d]).into())?))
    })
}

#[derive(Default)]
pub(super) struct Loads {
    waiting: Vec<Load>,
    watched: Option<Watched>,
}

#[derive(Clone)]
struct Load {
    prefix: Vec<u8>,
    /// With ascending keys.
    packed: Bytes,
    /// Its place among the store's changes: a later write of one of its keys wins.
    sequence: SeqNo,
    /// Its build has ended, so scans must see it.
    is_due: bool,
}

struct Watched {
    prefix: Vec<u8>,
    changed: FxHashSet<Vec<u8>>,
    bytes: usize,
}

impl Loads {
    #[inline]
    pub(super) fn are_due(&self) -> bool {
        self.waiting.iter().any(|load| load.is_due)
    }

    #[inline]
    pub(super) fn note_change(&mut self, key: &[u8]) {
        if let Some(watched) = &mut self.watched
            && let Some(rest) = key.strip_prefix(&watched.prefix[..])
            && watched.bytes <= MAX_WATCHED_BYTES
        {
            watched.bytes += rest.len() + WATCHED_KEY_OVERHEAD_BYTES;
            watched.changed.insert(rest.to_vec());
        }
    }
}

impl Batch<'_> {
    /// Sets the ascending keys of `packed` under `prefix`. Scans may miss them until [`Batch::end_loads`].
    pub(crate) fn load(&mut self, prefix: &[u8], packed: &Bytes) {
        if packed.len() < MIN_LOAD_BYTES {
            return unpack(packed).for_each(|(key, value)| self.set(&[prefix, key].concat(), Some(value)));
        }
        let sequence = self.store.sequence.next();
        self.state.loads.waiting.push(Load { prefix: prefix.into(), packed: packed.clone(), sequence, is_due: false });
        self.bytes += packed.len();
    }

    pub(crate) fn end_loads(&mut self, prefix: &[u8]) {
        for load in self.state.loads.waiting.iter_mut().filter(|load| load.prefix == prefix) {
            load.is_due = true;
            self.store.budget.pressure.notify_one();
        }
    }
}

impl Store {
    /// Whether a flush should come soon, since the next scan would otherwise have to wait for one.
    pub(crate) fn has_loads_due(&self) -> bool {
        self.state.lock().loads.are_due()
    }

    /// Blocks if any load waits.
    pub(crate) fn settle_loads(&self) -> io::Result<()> {
        let is_settled = self.state.lock().loads.waiting.is_empty();
        if is_settled { Ok(()) } else { self.write_loads(&self.tree.get_flush_lock()) }
    }

    /// A crash may leave these tables without the position that covers them. The log then sets the same keys again.
    pub(super) fn write_loads(&self, _flushing: &MutexGuard<'_, ()>) -> io::Result<()> {
        let waiting = self.state.lock().loads.waiting.clone();
        let continues = |a: &Load, b: &Load| {
            a.prefix == b.prefix
                && unpack(&a.packed).last().map(|(key, _)| key) < unpack(&b.packed).next().map(|(key, _)| key)
        };
        for run in waiting.chunk_by(continues) {
            let mut key = Vec::new();
            let pairs = run.iter().flat_map(|load| unpack(&load.packed).map(move |pair| (load, pair)));
            let items = pairs.map(|(load, (rest, value))| {
                key.clone_from(&load.prefix);
                key.extend_from_slice(rest);
                Ok(InternalValue::from_components(Slice::new(&key), value, load.sequence, ValueType::Value))
            });
            if let Some((tables, _)) = self.tree.index.flush_to_tables(items).map_err(io::Error::other)? {
                self.tree.register_tables(&tables, None, None, &[], self.watermark()).map_err(io::Error::other)?;
            }
            let mut state = self.state.lock();
            state.loads.waiting.drain(..run.len());
            state.gaps = Gaps::default();
        }
        Ok(())
    }

    /// Starts to note the keys under `prefix` that change. A store has one watch at a time.
    pub(crate) fn watch(self: &Arc<Self>, prefix: &[u8]) -> Watch {
        self.state.lock().loads.watched =
            Some(Watched { prefix: prefix.into(), changed: FxHashSet::default(), bytes: 0 });
        Watch { store: self.clone() }
    }
}

pub(crate) struct Watch {
    pub(crate) store: Arc<Store>,
}

impl Watch {
    /// Lends the changed keys, without their prefix. `None` if there were too many to note.
    pub(crate) fn changed<T>(&self, read: impl FnOnce(&FxHashSet<Vec<u8>>) -> T) -> Option<T> {
        let state = self.store.state.lock();
        state.loads.watched.as_ref().filter(|it| it.bytes <= MAX_WATCHED_BYTES).map(|it| read(&it.changed))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.store.state.lock().loads.watched = None;
    }
}
