//! Which operator is active. Safety rests on the catalog's generation, so these rules are only about being quick
//! when the active operator is gone, and still when it is not. They never compare two machines' clocks.

use std::time::Duration;

use ballast_control::Moment;

pub(super) const READ_INTERVAL: Duration = Duration::from_millis(250);
const RENEW_INTERVAL: Duration = Duration::from_millis(450);
/// How long a standby must watch the Lease stay unchanged.
pub(super) const TAKEOVER_AFTER: Duration = Duration::from_millis(2500);
/// After an outage the holder gets this long, since it must find its way back to the API server too.
const LONGEST_PATIENCE: Duration = Duration::from_secs(5);
/// A longer wait between two reads was a pause or a stall, and shows nothing about the holder.
const LONGEST_STEP: Duration = Duration::from_secs(1);
const YIELD_AFTER: Duration = Duration::from_secs(4);
/// The wait before yielding again doubles between these, as agents that are really down look the same to everyone.
const FIRST_YIELD_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_YIELD_PAUSE: Duration = Duration::from_secs(960);

/// The Lease as one read showed it. A missing Lease has no holder.
#[derive(Clone, Copy)]
pub(super) struct Sighting<'a> {
    pub holder: Holder,
    pub version: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Holder {
    Me,
    Other,
    Nobody,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Wait,
    /// Write this operator's name, whether to take the Lease or to renew it.
    Hold,
    /// Clear the holder. This operator stays active until it sees a successor, in case there is none.
    Yield,
}

/// How many agents have a Ready Pod, and how many of those the operator is connected to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::kubernetes) struct Reach {
    pub ready: usize,
    pub reached: usize,
}

#[derive(Default)]
pub(super) struct Candidate {
    /// While active, when the last successful hold was sent.
    held_at: Option<Moment>,
    version: Option<String>,
    /// How much longer `version` must be seen to stay.
    patience: Duration,
    last_attempt: Moment,
    blind: bool,
    cut_off_since: Option<Moment>,
    yielded_at: Option<Moment>,
    yield_pause: Duration,
}

impl Candidate {
    /// `None` on standby. Failing to renew does not end it: failover must go on while the API server is down.
    pub(super) fn held_at(&self) -> Option<Moment> {
        self.held_at
    }

    pub(super) fn held(&mut self, sent: Moment) {
        self.held_at = Some(sent);
    }

    pub(super) fn could_not_read(&mut self, now: Moment) {
        self.patience = (self.patience + now.since(self.last_attempt)).min(LONGEST_PATIENCE);
        (self.last_attempt, self.blind, self.cut_off_since) = (now, true, None);
    }

    pub(super) fn read(&mut self, now: Moment, lease: Sighting<'_>, reach: Reach) -> Step {
        self.watch(now, lease.version);
        if lease.holder == Holder::Other {
            (self.held_at, self.cut_off_since) = (None, None);
        }
        let just_yielded = self.yielded_at.is_some_and(|at| now.since(at) < TAKEOVER_AFTER);
        match lease.holder {
            Holder::Me if self.decide_to_yield(now, reach) => Step::Yield,
            Holder::Me if self.held_at.is_some_and(|at| now.since(at) < RENEW_INTERVAL) => Step::Wait,
            Holder::Other if !self.patience.is_zero() => Step::Wait,
            Holder::Nobody if just_yielded => Step::Wait,
            Holder::Me | Holder::Other | Holder::Nobody => Step::Hold,
        }
    }

    fn watch(&mut self, now: Moment, version: &str) {
        if self.version.as_deref() != Some(version) {
            self.version = Some(version.to_owned());
            // The change may date from before the outage, and so does not show that the holder is back.
            self.patience = if self.blind { self.patience.max(TAKEOVER_AFTER) } else { TAKEOVER_AFTER };
        } else if !self.blind {
            self.patience = self.patience.saturating_sub(now.since(self.last_attempt).min(LONGEST_STEP));
        }
        (self.last_attempt, self.blind) = (now, false);
    }

    fn decide_to_yield(&mut self, now: Moment, reach: Reach) -> bool {
        if 2 * reach.reached >= reach.ready {
            self.cut_off_since = None;
            return false;
        }
        let cut_off_for = now.since(*self.cut_off_since.get_or_insert(now));
        let since_last = self.yielded_at.map_or(Duration::MAX, |at| now.since(at));
        if cut_off_for < YIELD_AFTER || since_last < self.yield_pause {
            return false;
        }
        let same_trouble = since_last < 2 * LONGEST_YIELD_PAUSE;
        self.yield_pause =
            if same_trouble { (2 * self.yield_pause).min(LONGEST_YIELD_PAUSE) } else { FIRST_YIELD_PAUSE };
        self.yielded_at = Some(now);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL: Reach = Reach { ready: 3, reached: 3 };
    const FEW: Reach = Reach { ready: 3, reached: 1 };

    /// Two operators and their Lease, on virtual time.
    struct Pair {
        now: Moment,
        holder: Option<usize>,
        version: u64,
        candidates: [Candidate; 2],
        alive: [bool; 2],
        online: [bool; 2],
        reach: [Reach; 2],
        /// How often an operator has gone from standby to active since operator 0 first did.
        takeovers: usize,
    }

    impl Pair {
        fn settled() -> Self {
            let mut pair = Self {
                now: Moment(1),
                holder: None,
                version: 0,
                candidates: Default::default(),
                alive: [true; 2],
                online: [true; 2],
                reach: [ALL; 2],
                takeovers: 0,
            };
            pair.run(10.0);
            assert_eq!((pair.active(), pair.takeovers), ([true, false], 1));
            Self { takeovers: 0, ..pair }
        }

        fn active(&self) -> [bool; 2] {
            [0, 1].map(|me| self.alive[me] && self.candidates[me].held_at().is_some())
        }

        fn run(&mut self, seconds: f64) {
            for _ in 0..(seconds / READ_INTERVAL.as_secs_f64()) as usize {
                self.now = self.now + READ_INTERVAL;
                (0..2).for_each(|me| self.turn(me));
            }
        }

        fn turn(&mut self, me: usize) {
            let candidate = &mut self.candidates[me];
            if !self.alive[me] {
                return;
            }
            if !self.online[me] {
                return candidate.could_not_read(self.now);
            }
            let holder = self.holder.map_or(Holder::Nobody, |id| if id == me { Holder::Me } else { Holder::Other });
            match candidate.read(self.now, Sighting { holder, version: &self.version.to_string() }, self.reach[me]) {
                Step::Wait => return,
                Step::Yield => self.holder = None,
                Step::Hold => {
                    self.takeovers += usize::from(candidate.held_at().is_none());
                    self.holder = Some(me);
                    candidate.held(self.now);
                }
            }
            self.version += 1;
        }
    }

    #[test]
    fn the_standby_takes_over_from_a_dead_holder_after_two_and_a_half_seconds() {
        let mut pair = Pair::settled();
        pair.alive[0] = false;
        pair.run(2.0);
        assert_eq!(pair.active(), [false, false]);
        pair.run(0.5);
        assert_eq!(pair.active(), [false, true]);
    }

    #[test]
    fn a_released_lease_is_taken_at_the_next_read() {
        let mut pair = Pair::settled();
        (pair.alive[0], pair.holder) = (false, None);
        pair.run(0.25);
        assert_eq!(pair.active(), [false, true]);
    }

    #[test]
    fn a_restarted_holder_resumes_at_once() {
        let mut pair = Pair::settled();
        pair.candidates[0] = Candidate::default();
        pair.run(0.25);
        assert_eq!(pair.active(), [true, false]);
    }

    #[test]
    fn an_outage_changes_nothing_even_if_the_holder_gets_back_later() {
        for standby_misses_a_renewal in [false, true] {
            let mut pair = Pair::settled();
            pair.online[1] = !standby_misses_a_renewal;
            pair.run(1.0);
            pair.online = [false; 2];
            pair.run(300.0);
            assert_eq!(pair.active(), [true, false]);
            pair.online[1] = true;
            pair.run(4.5);
            pair.online[0] = true;
            pair.run(60.0);
            assert_eq!((pair.active(), pair.takeovers), ([true, false], 0));
        }
    }

    #[test]
    fn a_holder_that_died_in_an_outage_is_replaced_after_it() {
        let mut pair = Pair::settled();
        (pair.alive[0], pair.online[1]) = (false, false);
        pair.run(60.0);
        pair.online[1] = true;
        pair.run(5.25);
        assert_eq!(pair.active(), [false, true]);
    }

    #[test]
    fn a_pause_of_the_whole_machine_causes_no_takeover() {
        let mut pair = Pair::settled();
        pair.now = pair.now + Duration::from_secs(600);
        pair.turn(1);
        pair.run(10.0);
        assert_eq!((pair.active(), pair.takeovers), ([true, false], 0));
    }

    #[test]
    fn an_isolated_holder_stands_down_when_it_sees_its_successor() {
        let mut pair = Pair::settled();
        (pair.online[0], pair.reach[0]) = (false, FEW);
        pair.run(30.0);
        assert_eq!(pair.active(), [true, true]);
        pair.online[0] = true;
        pair.run(60.0);
        assert_eq!((pair.active(), pair.takeovers), ([false, true], 1));
    }

    #[test]
    fn a_holder_yields_only_when_it_has_long_missed_most_agents() {
        let cases = [
            (FEW, 3.5, 0),
            (FEW, 5.0, 1),
            (FEW, 600.0, 1),
            (Reach { ready: 4, reached: 2 }, 600.0, 0),
            (Reach::default(), 600.0, 0),
        ];
        for (reach, seconds, takeovers) in cases {
            let mut pair = Pair::settled();
            pair.reach[0] = reach;
            pair.run(seconds);
            let expected = [takeovers == 0, takeovers == 1];
            assert_eq!((pair.active(), pair.takeovers), (expected, takeovers), "{reach:?} for {seconds} s");
        }
    }

    #[test]
    fn yielding_to_nobody_interrupts_nothing() {
        let mut pair = Pair::settled();
        (pair.alive[1], pair.reach[0]) = (false, FEW);
        pair.run(30.0);
        assert_eq!((pair.active(), pair.holder, pair.takeovers), ([true, false], Some(0), 0));
    }

    #[test]
    fn operators_that_both_miss_the_agents_swap_ever_more_rarely() {
        let mut pair = Pair::settled();
        pair.reach = [FEW; 2];
        pair.run(60.0);
        assert_eq!(pair.takeovers, 2);
        pair.run(3540.0);
        assert_eq!(pair.takeovers, 14);
    }
}
