//! Whether a partition is due for a pass of compaction, and over which offsets.

use std::ops::Range;

use ballast_control::Offset;
use ballast_log::{Cleaned, Summary};
use ballast_replication::Locked;

use crate::partition::Partition;
use crate::settings::Settings;

#[derive(Debug, PartialEq)]
pub(super) struct Plan {
    /// The offsets whose keys are new. Empty if the pass is only for tombstones and markers.
    pub(super) dirty: Range<Offset>,
    pub(super) dirty_ratio: f64,
    /// Only below here is all gone that a tombstone covers, and does replication allow purging.
    pub(super) purge_below: Offset,
}

/// Where a replica stands.
struct Position {
    cleaned: Cleaned,
    stable: Offset,
    purge_limit: Offset,
}

impl Plan {
    pub(super) fn of(locked: &mut Locked<'_>, settings: &Settings, now: i64) -> Option<Self> {
        let (commit, purge_limit) = (locked.commit(), locked.purge_limit());
        let (partition, log) = locked.machine_and_log::<Partition>();
        let cleaned = Cleaned { to: log.cleaned().to.max(log.start()), ..log.cleaned() };
        let closed_to = log.active_segment().map_or(log.end(), |active| active.offsets.start);
        let is_idle =
            closed_to <= cleaned.to && cleaned.revisit_at.is_none_or(|at| now < at) && cleaned.revisit_from.is_none();
        if is_idle {
            return None;
        }
        let closed = log.segments().take_while(|segment| segment.offsets.end <= closed_to);
        Self::decide(closed, &Position { cleaned, stable: partition.last_stable(commit), purge_limit }, settings, now)
    }

    fn decide(
        closed: impl Iterator<Item = Summary>,
        position: &Position,
        settings: &Settings,
        now: i64,
    ) -> Option<Self> {
        let Position { cleaned, stable, purge_limit } = *position;
        let (mut goal, mut clean_bytes, mut dirty_bytes, mut is_overdue) = (cleaned.to, 0, 0, cleaned.is_partial);
        for Summary { offsets, size, times } in closed {
            if offsets.end <= cleaned.to {
                clean_bytes += size;
            } else if offsets.end <= stable && (now - times.newest).max(0) >= settings.min_compaction_lag_ms {
                (goal, dirty_bytes) = (offsets.end, dirty_bytes + size);
                is_overdue |= now - times.opened >= settings.max_compaction_lag_ms;
            } else {
                break;
            }
        }
        let dirty_ratio = dirty_bytes as f64 / (clean_bytes + dirty_bytes).max(1) as f64;
        let purge_below = purge_limit.min(cleaned.to);
        if dirty_bytes > 0 && (is_overdue || dirty_ratio > settings.min_dirty_ratio) {
            return Some(Self { dirty: cleaned.to..goal, dirty_ratio, purge_below });
        }
        // It takes no new keys, or their tombstones would call for the next pass, whatever the ratio.
        let can_purge = cleaned.revisit_at.is_some_and(|at| at <= now)
            || cleaned.revisit_from.is_some_and(|from| from <= purge_below);
        (can_purge && cleaned.to <= stable).then_some(Self {
            dirty: cleaned.to..cleaned.to,
            dirty_ratio: 0.0,
            purge_below,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::{segments, settings};
    use super::*;

    #[test]
    fn a_pass_is_due_by_ratio_lag_or_an_expired_tombstone() {
        let at = |to| Cleaned { to: Offset(to), ..Cleaned::default() };
        for (config, cleaned, stable, expected) in [
            ("", at(0), 40, Some(0..40)),
            ("", at(0), 39, Some(0..30)),
            ("", at(20), 40, None),
            ("", Cleaned { is_partial: true, ..at(35) }, 40, Some(35..40)),
            ("min.cleanable.dirty.ratio=0.4", at(20), 40, Some(20..40)),
            ("min.cleanable.dirty.ratio=0", at(40), 40, None),
            ("min.compaction.lag.ms=800", at(0), 40, Some(0..20)),
            ("max.compaction.lag.ms=600", at(30), 40, Some(30..40)),
            ("max.compaction.lag.ms=601", at(30), 40, None),
            ("", Cleaned { revisit_at: Some(1000), ..at(30) }, 40, Some(30..30)),
            ("", Cleaned { revisit_at: Some(1000), ..at(30) }, 0, None),
            ("", Cleaned { revisit_at: Some(1001), ..at(30) }, 40, None),
            ("", Cleaned { revisit_from: Some(Offset(25)), ..at(30) }, 40, Some(30..30)),
            ("", Cleaned { revisit_from: Some(Offset(26)), ..at(30) }, 40, None),
        ] {
            let position = Position { cleaned, stable: Offset(stable), purge_limit: Offset(25) };
            let plan = Plan::decide(segments(&[100, 200, 300, 400]), &position, &settings(config), 1000);
            assert_eq!(plan.map(|plan| plan.dirty.start.0..plan.dirty.end.0), expected, "given {config} {cleaned:?}");
        }
    }
}
