//! What the changelog says of each shard's latest migrations. It is in the catalog, so a new operator knows it too.

use std::collections::BTreeMap;

use ballast_control::OwnerId;
use ballast_control::catalog::{Catalog, Chunk, Motive, Phase, What};

const FIRST_PAUSE_MS: i64 = 1000;
const MAX_DOUBLINGS: u32 = 5;
/// Failures further back are forgiven.
const MEMORY_MS: i64 = 10 * 60 * 1000;
/// A chunk's load is measured anew on its recipient, and takes some seconds to show.
const SETTLING_MS: i64 = 15_000;

#[derive(Clone, Copy, Default)]
pub(super) struct Past {
    pub is_backing_off: bool,
    /// A chunk has come or gone so lately that its load cannot be trusted.
    pub is_settling: bool,
    /// Since the last success.
    failures: u32,
}

/// Operators' clocks differ, so `at` may lie ahead.
pub(super) fn is_within(at: i64, now: i64, span_ms: i64) -> bool {
    (now - at).abs() < span_ms
}

#[derive(Default)]
pub(super) struct History<'a> {
    shards: BTreeMap<OwnerId, Past>,
    /// The recipient of each failed move, by the chunk's collection and lower bound.
    failures: BTreeMap<(OwnerId, &'a [u8]), Vec<OwnerId>>,
}

impl<'a> History<'a> {
    pub(super) fn of(catalog: &'a Catalog, now: i64) -> Self {
        let recent = catalog.changelog().filter(|it| is_within(it.deed.at, now, MEMORY_MS));
        let ends = recent.filter_map(|it| match it.what {
            What::Move { recipient, phase: Phase::Done, .. } => Some((it, recipient, true)),
            What::Move { recipient, phase: Phase::Fail, .. } if it.deed.motive != Motive::Hand => {
                Some((it, recipient, false))
            }
            _ => None,
        });
        let mut ends: Vec<_> = ends.collect();
        ends.sort_by_key(|(happening, ..)| happening.deed.at);
        let mut history = Self::default();
        for (happening, recipient, is_done) in ends {
            let at = happening.deed.at;
            // The recipient waits longer, so that the donor tries another first.
            for (shard, first_pause) in [(happening.shard, FIRST_PAUSE_MS), (recipient, 2 * FIRST_PAUSE_MS)] {
                let past = history.shards.entry(shard).or_default();
                if is_done {
                    *past = Past { is_settling: is_within(at, now, SETTLING_MS), ..Past::default() };
                } else {
                    past.is_backing_off = is_within(at, now, first_pause << past.failures.min(MAX_DOUBLINGS));
                    past.failures += 1;
                }
            }
            if !is_done {
                history.failures.entry((happening.collection, &happening.min)).or_default().push(recipient);
            }
        }
        history
    }

    pub(super) fn of_shard(&self, shard: OwnerId) -> Past {
        self.shards.get(&shard).copied().unwrap_or_default()
    }

    /// The shards that the chunk has failed to reach, once for each try. The cause may lie in its documents.
    pub(super) fn missed_by(&self, collection: OwnerId, chunk: &'a Chunk) -> &[OwnerId] {
        self.failures.get(&(collection, chunk.min_document.as_slice())).map_or(&[], Vec::as_slice)
    }
}
