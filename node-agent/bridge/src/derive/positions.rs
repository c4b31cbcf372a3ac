//! Where a consumer stands in each partition, and how far behind that is.

use std::time::{Duration, Instant};

use ballast_control::Offset;
use ballast_control::messages::Derivation;

const LATE: Duration = Duration::from_secs(Derivation::LATE_SECONDS);

pub(super) struct Positions(Vec<Position>);

#[derive(Clone, Copy, Default)]
struct Position {
    next: Offset,
    /// The end that a build must reach. `None` until the partition has been seen.
    goal: Option<Offset>,
    end: Offset,
    /// An end that it has yet to reach, and when that was seen.
    mark: Option<(Offset, Instant)>,
    /// Since when it has had no leader that serves it.
    missed: Option<Instant>,
}

impl Positions {
    pub(super) fn new(next: &[Offset]) -> Self {
        Self(next.iter().map(|&next| Position { next, ..Position::default() }).collect())
    }

    pub(super) fn next(&self, partition: u32) -> Offset {
        self.0[partition as usize].next
    }

    /// It has been read, and has not been missed since.
    pub(super) fn is_in_sight(&self, partition: u32) -> bool {
        let position = &self.0[partition as usize];
        position.goal.is_some() && position.missed.is_none()
    }

    pub(super) fn has_seen_all(&self) -> bool {
        self.0.iter().all(|it| it.goal.is_some())
    }

    /// What compaction has taken out of a read has its successor before `end`, so a build must then get that far.
    pub(super) fn pass(&mut self, partition: u32, to: Offset, end: Offset, has_gaps: bool, now: Instant) {
        let position = &mut self.0[partition as usize];
        let mark = position.mark.filter(|&(mark, _)| to < mark).or((to < end).then_some((end, now)));
        let goal = position.goal.filter(|_| !has_gaps).or(Some(end));
        *position = Position { next: to, goal, end, mark, missed: None };
    }

    pub(super) fn miss(&mut self, partition: u32, now: Instant) {
        self.0[partition as usize].missed.get_or_insert(now);
    }

    /// The partition that has been missed longest, and when that becomes a stall.
    pub(super) fn next_stall(&self) -> Option<(Instant, u32)> {
        self.0.iter().zip(0..).filter_map(|(it, partition)| Some((it.missed? + LATE, partition))).min()
    }

    pub(super) fn is_complete(&self) -> bool {
        self.0.iter().all(|it| it.goal.is_some_and(|end| it.next >= end))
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
            positions.pass(partition, Offset(to), Offset(end), false, now);
            (positions.is_complete(), positions.lag(), positions.is_late(now))
        };
        assert_eq!(pass(0, 10, 10, 0), (false, 0, false));
        assert_eq!(pass(1, 6, 20, 1), (false, 14, false));
        assert_eq!(pass(1, 19, 50, 12), (false, 31, true));
        assert_eq!(pass(1, 20, 60, 13), (true, 40, false));
        assert_eq!(pass(1, 60, 60, 30), (true, 0, false));
    }

    #[test]
    fn a_build_goes_on_to_the_records_that_have_replaced_what_it_missed() {
        let mut positions = Positions::new(&[Offset(0)]);
        for (to, end, has_gaps, is_complete) in
            [(10, 100, false, false), (100, 150, true, false), (149, 200, false, false), (150, 250, false, true)]
        {
            positions.pass(0, Offset(to), Offset(end), has_gaps, Instant::now());
            assert_eq!(positions.is_complete(), is_complete, "at {to}");
        }
    }

    #[test]
    fn a_partition_stalls_from_its_first_miss_until_it_is_read() {
        let (mut positions, start) = (Positions::new(&[Offset(0); 2]), Instant::now());
        positions.pass(1, Offset(5), Offset(5), false, start);
        positions.miss(1, start);
        positions.miss(1, start + LATE);
        positions.pass(0, Offset(5), Offset(5), false, start + LATE);
        assert_eq!((positions.next_stall(), positions.is_in_sight(1)), (Some((start + LATE, 1)), false));
        positions.pass(1, Offset(5), Offset(5), false, start + LATE);
        assert_eq!((positions.next_stall(), positions.is_in_sight(1)), (None, true));
    }
}
