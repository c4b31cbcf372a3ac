//! Drops a partition's oldest segments, by age and by size.

use ballast_control::Offset;
use ballast_log::Summary;
use ballast_replication::Locked;

use crate::settings::Settings;

pub(super) fn apply(locked: &mut Locked<'_>, settings: &Settings, now: i64) {
    let (floor, commit) = (locked.floor(), locked.commit());
    if locked.serving().is_none() || floor == commit {
        return;
    }
    let expired = expired_to(locked.log().segments(), commit, settings, now);
    if let Some(to) = expired.filter(|&to| to > floor) {
        // After a refusal, the next check or the next leader tries again.
        locked.raise_floor(to).ok();
    }
}

/// The end of the last segment that may go, along with all before it.
fn expired_to(
    segments: impl Iterator<Item = Summary> + Clone,
    commit: Offset,
    settings: &Settings,
    now: i64,
) -> Option<Offset> {
    let mut left: u64 = segments.clone().map(|segment| segment.size).sum();
    let expired = segments.take_while(|segment| {
        left -= segment.size;
        let is_old = settings.retention_ms.is_some_and(|limit| now - segment.times.newest > limit);
        segment.offsets.end <= commit && (is_old || settings.retention_bytes.is_some_and(|limit| left >= limit))
    });
    expired.last().map(|segment| segment.offsets.end)
}

#[cfg(test)]
mod tests {
    use super::super::tests::{segments, settings};
    use super::*;

    #[test]
    fn committed_segments_go_from_the_front_by_age_or_while_enough_is_left() {
        for (config, commit, expected) in [
            ("retention.ms=850", 30, Some(10)),
            ("retention.ms=750", 30, Some(10)),
            ("retention.ms=0", 30, Some(30)),
            ("retention.ms=0", 29, Some(20)),
            ("retention.ms=-1", 30, None),
            ("retention.bytes=201", 30, None),
            ("retention.bytes=200", 30, Some(10)),
            ("retention.bytes=0", 30, Some(30)),
            ("retention.bytes=100 retention.ms=750", 30, Some(30)),
            ("retention.bytes=0 retention.ms=0 cleanup.policy=compact", 30, None),
            ("retention.ms=0 cleanup.policy=compact,delete", 30, Some(30)),
            ("retention.ms=0 cleanup.policy=", 30, None),
        ] {
            let to = expired_to(segments(&[100, 900, 200]), Offset(commit), &settings(config), 1000);
            assert_eq!(to, expected.map(Offset), "given {config}");
        }
    }
}
