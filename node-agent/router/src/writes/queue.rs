//! The statements of a batch that can be sent together.

use std::collections::BTreeMap;

use ballast_control::OwnerId;
use ballast_shard::Statement;

/// Routed statements can be far larger than their message: lists of keys multiply, and so do shards.
pub(crate) const MAX_QUEUED_BYTES: usize = 2 << 20;

#[derive(Default)]
pub(crate) struct Queue {
    by_shard: BTreeMap<OwnerId, Vec<(u32, Statement)>>,
    bytes: usize,
}

impl Queue {
    pub(crate) fn push(&mut self, shard: OwnerId, number: u32, statement: Statement) {
        self.bytes += match &statement {
            Statement::Update { selection, update, .. } => size_of::<Statement>() + selection.weight() + update.len(),
            Statement::Delete { selection, .. } => size_of::<Statement>() + selection.weight(),
            // An insert goes to one shard, and is hardly larger than its part of the message.
            Statement::Insert(_) | Statement::Choose { .. } => 0,
        };
        self.by_shard.entry(shard).or_default().push((number, statement));
    }

    pub(crate) fn is_full(&self) -> bool {
        self.bytes >= MAX_QUEUED_BYTES
    }

    pub(crate) fn is_only_for(&self, shard: OwnerId) -> bool {
        self.by_shard.keys().all(|&queued| queued == shard)
    }

    pub(crate) fn take(&mut self) -> BTreeMap<OwnerId, Vec<(u32, Statement)>> {
        std::mem::take(self).by_shard
    }
}

#[cfg(test)]
mod tests {
    use ballast_shard::{KeyRange, Selection};
    use bytes::Bytes;

    use super::*;

    #[test]
    fn the_ranges_of_a_few_short_deletes_fill_it() {
        let ranges = (0..10_000_u32).map(|key| KeyRange::prefixed(&(2 * key).to_be_bytes())).collect();
        let delete = Statement::Delete {
            selection: Selection { filter: Bytes::new(), ranges, ..Selection::default() },
            multi: true,
        };
        let mut queue = Queue::default();
        let filled_by = (0..10).find(|&number| {
            queue.push(OwnerId(number.into()), number, delete.clone());
            queue.is_full()
        });
        assert_eq!(filled_by, Some(3));
        assert_eq!(queue.take().len(), 4);
        assert!(!queue.is_full());
    }
}
