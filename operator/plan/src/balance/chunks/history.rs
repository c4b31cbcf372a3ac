//! What the changelog says of each shard's latest migrations. It is in the catalog, so a new operator knows it too.

use std::collections::BTreeMap;

use ballast_control::OwnerId;
use ballast_control::catalog::{Catalog, Motive, Phase, What};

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

pub(super) fn pasts(catalog: &Catalog, now: i64) -> BTreeMap<OwnerId, Past> {
    let ends = catalog.changelog().filter(|it| is_within(it.deed.at, now, MEMORY_MS)).filter_map(|it| match it.what {
        What::Move { recipient, phase: phase @ (Phase::Done | Phase::Fail), .. } => Some((it, recipient, phase)),
        _ => None,
    });
    let mut ends: Vec<_> = ends.collect();
    ends.sort_by_key(|(happening, ..)| happening.deed.at);
    let mut pasts = BTreeMap::<_, Past>::new();
    for (happening, recipient, phase) in ends {
        let at = happening.deed.at;
        // The recipient waits longer, so that the donor tries another first.
        for (shard, first_pause) in [(happening.shard, FIRST_PAUSE_MS), (recipient, 2 * FIRST_PAUSE_MS)] {
            let past = pasts.entry(shard).or_default();
            if phase == Phase::Done {
                *past = Past { is_settling: is_within(at, now, SETTLING_MS), ..Past::default() };
            } else if happening.deed.motive != Motive::Hand {
                past.is_backing_off = is_within(at, now, first_pause << past.failures.min(MAX_DOUBLINGS));
                past.failures += 1;
            }
        }
    }
    pasts
}
