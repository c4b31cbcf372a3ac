//! What an index build needs: its sorted entries skip the memtable, and it learns which keys change meanwhile.

use std::iter;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::{Batch, Gaps, Store};

/// Less than this is not worth a layer that every read must check until the next flush.
const MIN_LOAD_BYTES: usize = 32 << 10;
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

pub(super) struct Watched {
    prefix: Vec<u8>,
    changed: FxHashSet<Vec<u8>>,
    bytes: usize,
}

impl Watched {
    #[inline]
    pub(super) fn note_change(&mut self, key: &[u8]) {
        if let Some(rest) = key.strip_prefix(&self.prefix[..])
            && self.bytes <= MAX_WATCHED_BYTES
        {
            self.bytes += rest.len() + WATCHED_KEY_OVERHEAD_BYTES;
            self.changed.insert(rest.to_vec());
        }
    }
}

impl Batch<'_> {
    /// Sets the ascending keys of `packed` under `prefix`.
    pub(crate) fn load(&mut self, prefix: &[u8], packed: &[u8]) {
        if packed.len() < MIN_LOAD_BYTES {
            return unpack(packed).for_each(|(key, value)| self.set(&[prefix, key].concat(), Some(value)));
        }
        self.bytes += self.store.tree.load(prefix, unpack(packed));
        self.state.gaps = Gaps::default();
    }
}

impl Store {
    /// Starts to note the keys under `prefix` that change. A store has one watch at a time.
    pub(crate) fn watch(self: &Arc<Self>, prefix: &[u8]) -> Watch {
        self.state.lock().watched = Some(Watched { prefix: prefix.into(), changed: FxHashSet::default(), bytes: 0 });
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
        state.watched.as_ref().filter(|it| it.bytes <= MAX_WATCHED_BYTES).map(|it| read(&it.changed))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.store.state.lock().watched = None;
    }
}
