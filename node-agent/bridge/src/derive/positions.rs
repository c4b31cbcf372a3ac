//! Where a consumer stands in each partition, and how far behind that is.

use std::time::{Duration, Instant};

use ballast_control::Offset;
use ballast_control::messages::Derivation;

const LATE: Duration = Duration::from_secs(Derivation::LATE_SECONDS);

pub(super) struct Positions(Vec<Position>);

#[derive(Clone, Copy, Default)]
struct Position {
    next: Offset,
    /// As it was first seen, which a build must reach.
    first_end: Option<Offset>,
    end: Offset,
    /// An end that it has yet to reach, and when that was seen.
    mark: Option<(Offset, Instant)>,
}

impl Positions {
    pub(super) fn new(next: &[Offset]) -> Self {
        Self(next.iter().map(|&next| Position { next, ..Position::default() }).collect())
    }

    pub(super) fn next(&self, partition: u32) -> Offset {
        self.0[partition as usize].next
    }

    pub(super) fn has_seen(&self, partition: u32) -> bool {
        self.0[partition as usize].first_end.is_some()
    }

    pub(super) fn has_seen_all(&self) -> bool {
        self.0.iter().all(|it| it.first_end.is_some())
    }

    pub(super) fn pass(&mut self, partition: u32, to: Offset, end: Offset, now: Instant) {
        let position = &mut self.0[partition as usize];
        let mark = position.mark.filter(|&(mark, _)| to < mark).or((to < end).then_some((end, now)));
        *position = Position { next: to, first_end: position.first_end.or(Some(end)), end, mark };
    }

    pub(super) fn is_complete(&self) -> bool {
        self.0.iter().all(|it| it.first_end.is_some_and(|end| it.next >= end))
    }

    pub(super) fn lag(&self) -> u64 {
        self.0.iter().map(|it| it.end.0.saturating_sub(it.next.0)).sum()
    }

    pub(super) fn is_late(&self, now: Instant) -> bool {
        self.0.iter().filter_map(|it| it.mark).any(|(_, since)| now > since + LATE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_build_ends_at_the_first_end_of_every_partition_however_they_grow() {
        let (mut positions, start) = (Positions::new(&[Offset(0), Offset(5)]), Instant::now());
        let mut pass = |partition, to, end, seconds| {
            let now = start + Duration::from_secs(seconds);
            positions.pass(partition, Offset(to), Offset(end), now);
            (positions.is_complete(), positions.lag(), positions.is_late(now))
        };
        assert_eq!(pass(0, 10, 10, 0), (false, 0, false));
        assert_eq!(pass(1, 6, 20, 1), (false, 14, false));
        assert_eq!(pass(1, 19, 50, 12), (false, 31, true));
        assert_eq!(pass(1, 20, 60, 13), (true, 40, false));
        assert_eq!(pass(1, 60, 60, 30), (true, 0, false));
    }
}
