//! Decides when the balancer plans, and runs it on a thread of its own.

use std::sync::Arc;
use std::time::Duration;

use ballast_control::Moment;
use ballast_control::catalog::Edit;
use ballast_control::clock::wall_clock;
use ballast_plan::balance::Scene;
use ballast_plan::coordinator::Coordinator;
use ballast_plan::{Declared, bin};
use tokio::task::spawn_blocking;

/// How long a new operator waits for nodes that it has not heard from.
const HEARING_LIMIT: Duration = Duration::from_secs(3);
/// The least time between two rounds, and how many times its own length a round is followed by.
const BUSY_PAUSE: (Duration, u32) = (Duration::from_millis(20), 4);
/// Likewise while there is no news, since some waits end by the clock alone.
const IDLE_PAUSE: (Duration, u32) = (Duration::from_secs(1), 30);

#[derive(Default)]
pub(super) struct Rounds {
    /// When a round could first have run.
    opened_at: Option<Moment>,
    has_heard_all: bool,
    has_news: bool,
    running_since: Option<Moment>,
    ended_at: Moment,
    took: Duration,
}

impl Rounds {
    pub(super) fn is_running(&self) -> bool {
        self.running_since.is_some()
    }

    pub(super) fn notice(&mut self) {
        self.has_news = true;
    }

    /// A round, if one is due. Call [`Self::end`] once it has given its edits.
    pub(super) fn begin(
        &mut self,
        declared: Arc<Declared>,
        coordinator: &Coordinator,
        now: Moment,
    ) -> Option<impl Future<Output = Vec<Edit>> + use<>> {
        let catalog = coordinator.intended().filter(|_| self.is_due(now))?.clone();
        let observation = coordinator.observe();
        let waited = now.since(*self.opened_at.get_or_insert(now));
        self.has_heard_all |= waited >= HEARING_LIMIT || observation.nodes.values().all(|node| node.current);
        if !self.has_heard_all {
            self.ended_at = now;
            return None;
        }
        (self.running_since, self.has_news) = (Some(now), false);
        let round = spawn_blocking(move || {
            let scene = Scene { declared: &declared, catalog: &catalog, observation: &observation, now: wall_clock() };
            bin::round(&scene)
        });
        Some(async { round.await.unwrap_or_default() })
    }

    pub(super) fn end(&mut self, now: Moment) {
        self.took = self.running_since.take().map_or(Duration::ZERO, |began| now.since(began));
        self.ended_at = now;
    }

    fn is_due(&self, now: Moment) -> bool {
        let (least, factor) = if self.has_news { BUSY_PAUSE } else { IDLE_PAUSE };
        !self.is_running() && now.since(self.ended_at) >= least.max(self.took * factor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_round_earns_a_long_pause_and_a_longer_one_without_news() {
        let at = |seconds| Moment(0) + Duration::from_secs(seconds);
        let mut rounds = Rounds { running_since: Some(at(0)), ..Rounds::default() };
        assert!(!rounds.is_due(at(100)));
        rounds.end(at(1));
        assert_eq!([30, 31].map(|second| rounds.is_due(at(second))), [false, true]);
        rounds.notice();
        assert_eq!([4, 5].map(|second| rounds.is_due(at(second))), [false, true]);
    }
}
