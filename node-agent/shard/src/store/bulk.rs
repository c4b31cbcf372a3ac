//! What index builds and migrations need: sorted runs skip the memtable, a range goes at once, and a build learns
//! which keys change meanwhile.

use std::iter;
use std::sync::Arc;

use ballast_control::key::KeyRange;
use rustc_hash::FxHashSet;

use super::{Batch, Gaps, Store};

/// Less than this is not worth a layer that every read must check until the next flush.
const MIN_LOAD_BYTES: usize = 32 << 10;
const LENGTHS_BYTES: usize = 6;
const MAX_WATCHED_BYTES: usize = 16 << 20;
const WATCHED_KEY_OVERHEAD_BYTES: usize = 48;

/// Pairs in one buffer, each as a key's 16-bit length, a value's 32-bit length, the key and the value.
#[derive(Default)]
pub(crate) struct Packed(pub(crate) Vec<u8>);

impl Packed {
    /// The key and the value each come in parts.
    pub(crate) fn push(&mut self, key: &[&[u8]], value: &[&[u8]]) {
        let length = |parts: &[&[u8]]| parts.iter().map(|part| part.len()).sum::<usize>();
        self.0.extend((length(key) as u16).to_le_bytes());
        self.0.extend((length(value) as u32).to_le_bytes());
        key.iter().chain(value).for_each(|part| self.0.extend_from_slice(part));
    }

    pub(crate) fn size_of(key: &[u8], value: &[u8]) -> usize {
        LENGTHS_BYTES + key.len() + value.len()
    }

    pub(crate) fn sorted(&self) -> Self {
        let (mut pairs, mut sorted) = (unpack(&self.0).collect::<Vec<_>>(), Self(Vec::with_capacity(self.0.len())));
        pairs.sort_unstable_by_key(|&(key, _)| key);
        pairs.into_iter().for_each(|(key, value)| sorted.push(&[key], &[value]));
        sorted
    }
}

#[inline]
pub(crate) fn unpack(mut packed: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    iter::from_fn(move || {
        let &[a, b, value @ ..] = packed.split_off(..LENGTHS_BYTES)?.first_chunk::<LENGTHS_BYTES>()?;
        let key = packed.split_off(..u16::from_le_bytes([a, b]).into())?;
        Some((key, packed.split_off(..u32::from_le_bytes(value) as usize)?))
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

    pub(crate) fn erase(&mut self, range: KeyRange) {
        self.bytes += size_of_val(&range);
        self.store.tree.erase(range);
        self.state.has_erasures = true;
        self.store.budget.pressure.notify_one();
    }
}

impl Store {
    /// Whether a flush would give the space of erased ranges back.
    pub(crate) fn has_erasures(&self) -> bool {
        self.state.lock().has_erasures
    }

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
