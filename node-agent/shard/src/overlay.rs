//! The leader's own entries that the store does not hold yet. Writes read through them, so none waits for a commit.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::{io, iter};

use ballast_control::Offset;
use bytes::Bytes;

use crate::store::{Pairs, Source, Store, Stored};
use ballast_control::key::KeyRange;

const MIN_SWEEP_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct Overlay {
    changes: BTreeMap<Vec<u8>, Change>,
    /// What the newest batch overwrote, in case the log refuses it.
    replaced: Vec<(Vec<u8>, Change)>,
    newest: Offset,
    /// Changes of earlier batches are in the store too. They stay here until a sweep is worth its time.
    applied: Offset,
    bytes: usize,
    sweep_at_bytes: usize,
}

struct Change {
    /// Where its batch begins.
    batch: Offset,
    value: Option<Bytes>,
}

impl Overlay {
    pub(crate) fn set(&mut self, batch: Offset, key: Vec<u8>, value: Option<Bytes>) {
        use std::collections::btree_map::Entry;
        self.newest = batch;
        self.bytes += weight(&key, value.as_ref());
        match self.changes.entry(key) {
            Entry::Vacant(slot) => drop(slot.insert(Change { batch, value })),
            Entry::Occupied(mut slot) => {
                let old = slot.insert(Change { batch, value });
                if old.batch != batch {
                    self.replaced.push((slot.key().clone(), old));
                }
            }
        }
    }

    pub(crate) fn contains(&self, key: &[u8]) -> bool {
        self.changes.get(key).is_some_and(|change| change.batch >= self.applied)
    }

    pub(crate) fn contains_any(&self, prefix: &[u8]) -> bool {
        self.changes
            .range::<[u8], _>(KeyRange::prefixed(prefix).bounds())
            .any(|(_, change)| change.batch >= self.applied)
    }

    /// The newest batch is in the log.
    pub(crate) fn settle(&mut self) {
        self.replaced.clear();
    }

    /// The newest batch, which began at `batch`, is not in the log.
    pub(crate) fn undo(&mut self, batch: Offset) {
        self.changes.retain(|_, change| change.batch != batch);
        self.changes.extend(self.replaced.drain(..));
    }

    /// The store has changed keys that applied changes here would hide.
    pub(crate) fn sweep_soon(&mut self) {
        self.sweep_at_bytes = 0;
    }

    pub(crate) fn forget_below(&mut self, applied: Offset) {
        self.applied = applied;
        if self.newest < applied || self.bytes >= self.sweep_at_bytes {
            self.changes.retain(|_, change| change.batch >= applied);
            self.bytes = self.changes.iter().map(|(key, change)| weight(key, change.value.as_ref())).sum();
            self.sweep_at_bytes = 2 * self.bytes + MIN_SWEEP_BYTES;
        }
    }
}

fn weight(key: &[u8], value: Option<&Bytes>) -> usize {
    size_of::<(Vec<u8>, Change)>() + key.len() + value.map_or(0, Bytes::len)
}

/// The state at the end of the leader's log.
pub(crate) struct Head<'a> {
    pub(crate) overlay: &'a Overlay,
    pub(crate) store: &'a Store,
}

impl Source for Head<'_> {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        match self.overlay.changes.get(key) {
            Some(change) => Ok(change.value.clone()),
            None => self.store.get(key),
        }
    }

    fn scan(&self, range: &KeyRange) -> Pairs<'_> {
        let mut stored = self.store.scan(range).peekable();
        let mut changes = self.overlay.changes.range::<[u8], _>(range.bounds()).peekable();
        Box::new(iter::from_fn(move || {
            loop {
                let order = match (stored.peek(), changes.peek()) {
                    (Some(Ok((key, _))), Some((changed, _))) => key[..].cmp(changed),
                    (None, Some(_)) => Ordering::Greater,
                    _ => Ordering::Less,
                };
                match order {
                    Ordering::Less => return stored.next(),
                    Ordering::Equal => drop(stored.next()),
                    Ordering::Greater => {}
                }
                if let (key, Change { value: Some(value), .. }) = changes.next()? {
                    return Some(Ok((Bytes::copy_from_slice(key), value.clone())));
                }
            }
        }))
    }

    fn visit<B>(
        &self,
        range: &KeyRange,
        backward: bool,
        mut visit: impl FnMut(&[u8], Option<Stored<'_>>) -> ControlFlow<B>,
    ) -> io::Result<ControlFlow<B>> {
        let mut changes = self.overlay.changes.range::<[u8], _>(range.bounds());
        let mut changes = iter::from_fn(|| if backward { changes.next_back() } else { changes.next() }).peekable();
        // Visits the changes up to a stored pair, and then that pair unless it is changed. With none, all the rest.
        let mut merge = |stored: Option<(&[u8], Option<Stored<'_>>)>| {
            let is_due =
                |key: &[u8]| stored.is_none_or(|(limit, _)| if backward { key >= limit } else { key <= limit });
            let mut is_hidden = false;
            while let Some((key, change)) = changes.next_if(|(key, _)| is_due(key)) {
                is_hidden = stored.is_some_and(|(stored, _)| stored == key);
                change.value.iter().try_for_each(|value| visit(key, Some(Stored::Shared(value))))?;
            }
            stored.filter(|_| !is_hidden).map_or(ControlFlow::Continue(()), |(key, value)| visit(key, value))
        };
        let flow = self.store.visit(range, backward, |key, value| merge(Some((key, value))))?;
        Ok(if flow.is_break() { flow } else { merge(None) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::budget::Budget;

    #[test]
    fn changes_hide_the_store_until_they_are_undone_or_applied() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path(), Budget::new(1 << 20)).unwrap();
        store.write(None, |batch| [b"a", b"b", b"c"].into_iter().for_each(|key| batch.set(key, Some(b"0"))));
        let seen = |overlay: &Overlay| {
            let head = Head { overlay, store: &store };
            let pairs = head.scan(&KeyRange::default()).flat_map(|pair| <[Bytes; 2]>::from(pair.unwrap()));
            String::from_utf8(pairs.flatten().collect()).unwrap()
        };
        let mut overlay = Overlay::default();
        overlay.set(Offset(1), b"b".into(), None);
        overlay.set(Offset(1), b"d".into(), Some("1".into()));
        overlay.settle();
        overlay.set(Offset(3), b"a".into(), Some("2".into()));
        overlay.set(Offset(3), b"d".into(), None);
        assert_eq!(seen(&overlay), "a2c0");
        overlay.undo(Offset(3));
        assert_eq!(seen(&overlay), "a0c0d1");
        overlay.forget_below(Offset(3));
        assert_eq!(seen(&overlay), "a0b0c0");
    }
}
