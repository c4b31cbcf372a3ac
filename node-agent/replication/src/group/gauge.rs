//! Turns what a leader counts into the readings that the operator hears of.

use std::time::Duration;

use ballast_control::NodeId;
use ballast_control::messages::{GroupReading, Progress};

/// The time constant with which rates are smoothed.
const SMOOTHING: Duration = Duration::from_secs(3);
/// After this long with no byte, a rate is zero.
const SILENCE: Duration = Duration::from_secs(5);
/// While they keep changing, bytes and load are reported in steps of these shares.
const BYTES_STEP: f64 = 0.01;
const LOAD_STEP: f64 = 0.15;

/// For one term of one leader.
#[derive(Default)]
pub(super) struct Gauge {
    load: Rate,
    /// With the bytes that each had at the last look.
    copies: Vec<(NodeId, u64, Rate)>,
    seen: GroupReading,
    pub(super) sent: Option<GroupReading>,
}

/// A moving average of only the time that it has seen, so that a new leader's does not start too low.
#[derive(Clone, Copy, Default)]
struct Rate {
    sum: f64,
    weight: f64,
    quiet: Duration,
}

impl Rate {
    fn add(&mut self, bytes: u64, elapsed: Duration) -> u64 {
        let seconds = elapsed.as_secs_f64().max(1e-3);
        let kept = (-seconds / SMOOTHING.as_secs_f64()).exp();
        self.sum = kept * self.sum + (1.0 - kept) * bytes as f64 / seconds;
        self.weight = kept * self.weight + (1.0 - kept);
        self.quiet = if bytes == 0 { self.quiet + elapsed } else { Duration::ZERO };
        if self.quiet >= SILENCE {
            self.sum = 0.0;
        }
        (self.sum / self.weight).round() as u64
    }
}

impl Gauge {
    /// Fills in the rates of `reading`, and returns it if it is news. Clients have moved `served` bytes in `elapsed`.
    pub(super) fn look(&mut self, mut reading: GroupReading, served: u64, elapsed: Duration) -> Option<GroupReading> {
        reading.load = self.load.add(served, elapsed);
        let earlier = std::mem::take(&mut self.copies);
        for (node, Progress { done, per_second, .. }) in &mut reading.copies {
            let mut rate = Rate::default();
            if let Some(&(_, before, known)) = earlier.iter().find(|(known, ..)| known == node) {
                rate = known;
                *per_second = rate.add(done.saturating_sub(before), elapsed);
            }
            self.copies.push((*node, *done, rate));
        }
        let has_settled = self.seen.bytes == reading.bytes;
        let is_news = self.sent.as_ref().is_none_or(|sent| {
            differs(sent.bytes, reading.bytes, if has_settled { 0.0 } else { BYTES_STEP })
                || sent.stalls != reading.stalls
                || differs(sent.load, reading.load, LOAD_STEP)
                || (sent.is_refilling, &sent.conflicts) != (reading.is_refilling, &reading.conflicts)
                || sent.derivations != reading.derivations
                || (&sent.copies, sent.migration, sent.is_vacant)
                    != (&reading.copies, reading.migration, reading.is_vacant)
        });
        self.seen = reading;
        is_news.then(|| self.sent.insert(self.seen.clone()).clone())
    }

    /// Whether further looks would bring no news unless something happens.
    pub(super) fn is_at_rest(&self) -> bool {
        let is_copying = self.seen.copies.iter().any(|(_, progress)| progress.per_second > 0);
        self.seen.load == 0 && !is_copying && self.sent.as_ref() == Some(&self.seen)
    }
}

fn differs(old: u64, new: u64, share: f64) -> bool {
    old.abs_diff(new) as f64 > share * old.max(new) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEP: Duration = Duration::from_millis(500);

    fn sized(bytes: u64) -> GroupReading {
        GroupReading { bytes, ..GroupReading::default() }
    }

    #[test]
    fn steady_load_is_told_once_and_then_decays_to_zero_and_silence() {
        let mut gauge = Gauge::default();
        assert_eq!(gauge.look(sized(7), 500_000, STEP).unwrap().load, 1_000_000);
        for served in [450_000, 550_000].repeat(20) {
            assert_eq!(gauge.look(sized(7), served, STEP), None);
        }
        let mut loads = Vec::new();
        while !gauge.is_at_rest() {
            loads.extend(gauge.look(sized(7), 0, STEP).map(|reading| reading.load));
            assert!(loads.len() <= 10, "{loads:?}");
        }
        assert!(loads.is_sorted_by(|a, b| a > b) && loads.ends_with(&[0]), "{loads:?}");
        assert_eq!(gauge.look(sized(7), 0, STEP), None);
    }

    #[test]
    fn small_growth_is_told_when_it_adds_up_or_stops() {
        let mut gauge = Gauge::default();
        let told = [1000, 1004, 1008, 1012, 1013, 1013, 1013].map(|bytes| gauge.look(sized(bytes), 0, STEP).is_some());
        assert_eq!(told, [true, false, false, true, false, true, false]);
    }

    #[test]
    fn a_copy_has_the_rate_of_what_it_gained_and_rests_when_it_stalls() {
        let mut gauge = Gauge::default();
        let mut look = |done| {
            let copies = vec![(NodeId(2), Progress { done, total: 9000, per_second: 0 })];
            gauge.look(GroupReading { copies, ..sized(9000) }, 0, STEP);
            (gauge.seen.copies[0].1.per_second, gauge.is_at_rest())
        };
        assert_eq!([5000, 5100, 5200].map(&mut look), [(0, true), (200, false), (200, false)]);
        assert_eq!([5200; 10].map(look)[9], (0, true));
    }
}
