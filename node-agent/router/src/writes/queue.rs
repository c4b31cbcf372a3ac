//! The statements of a batch that can be sent together.

use std::collections::BTreeMap;

use ballast_control::OwnerId;
use ballast_control::key::RangeSet;
use ballast_shard::{Change, Modification, Statement, Upsert};

/// Routed statements can be far larger than their message: lists of keys multiply, and so do shards and variables.
pub(super) const MAX_QUEUED_BYTES: usize = 2 << 20;

#[derive(Clone)]
pub(super) struct Routed {
    pub(super) shard: OwnerId,
    pub(super) number: u32,
    pub(super) statement: Statement,
}

#[derive(Default)]
pub(super) struct Queue {
    pub(super) statements: Vec<Routed>,
    /// The ranges of the statements that need pins.
    pub(super) pinned: BTreeMap<OwnerId, Vec<RangeSet>>,
    pub(super) spans_shards: bool,
    /// Inserts do not count: each goes to one shard, and is hardly larger than its part of the message.
    change_bytes: usize,
}

impl Queue {
    pub(super) fn push(&mut self, shard: OwnerId, number: u32, statement: Statement) {
        if let Statement::Change(change) = &statement {
            self.change_bytes += weight(change);
        }
        self.spans_shards = !self.is_only_for(shard);
        self.statements.push(Routed { shard, number, statement });
    }

    pub(super) fn pin(&mut self, shard: OwnerId, statement: &Statement) {
        if let Statement::Change(change) = statement {
            self.pinned.entry(shard).or_default().push(change.selection.ranges.clone());
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.change_bytes >= MAX_QUEUED_BYTES
    }

    /// Whether an error of a queued statement would still keep this one from happening: a shard stops at an error, and
    /// so does a commit of inserts across shards.
    pub(super) fn keeps_order(&self, shard: OwnerId, statement: &Statement) -> bool {
        self.is_only_for(shard) || (self.change_bytes == 0 && matches!(statement, Statement::Insert(_)))
    }

    fn is_only_for(&self, shard: OwnerId) -> bool {
        !self.spans_shards && self.statements.last().is_none_or(|last| last.shard == shard)
    }
}

fn weight(change: &Change) -> usize {
    let bound = change.selection.variables.bound.iter();
    let variables: usize =
        bound.map(|(name, value)| name.len() + value.as_ref().map_or(0, |value| value.weight())).sum();
    let upsert = if let Upsert::Document(new) = &change.upsert { new.len() } else { 0 };
    size_of::<Change>()
        + change.selection.weight()
        + change.update.as_ref().map_or(0, Modification::weight)
        + variables
        + upsert
}

#[cfg(test)]
mod tests {
    use ballast_control::key::KeyRange;
    use ballast_shard::Selection;

    use super::*;

    #[test]
    fn the_ranges_of_a_few_short_deletes_fill_it() {
        let ranges = (0..10_000_u32).map(|key| KeyRange::prefixed(&(2 * key).to_be_bytes())).collect();
        let delete = Statement::Change(Box::new(Change::delete_all(Selection { ranges, ..Selection::default() })));
        let mut queue = Queue::default();
        let filled_by = (0..10).find(|&number| {
            queue.push(OwnerId(number.into()), number, delete.clone());
            queue.is_full()
        });
        assert_eq!(filled_by, Some(3));
    }
}
