//! Decides when the shells see a new observation.

use std::sync::Arc;
use std::time::Duration;

use ballast_control::Moment;
use ballast_plan::coordinator::{Coordinator, Observation, STEP_INTERVAL};
use tokio::sync::watch;

/// How long a state that is about to pass, such as agents yet to be heard, is kept out of status.
const SETTLING_LIMIT: Duration = Duration::from_secs(2);
const PUBLISH_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct Publisher {
    pub(super) sender: watch::Sender<Arc<Observation>>,
    /// Since when there may be something new to publish.
    pub(super) changed_at: Option<Moment>,
    next_at: Moment,
}

impl Publisher {
    pub(super) fn new(sender: watch::Sender<Arc<Observation>>) -> Self {
        Self { sender, changed_at: None, next_at: Moment(0) }
    }

    pub(super) fn pause(&self) -> Duration {
        if self.changed_at.is_some() { PUBLISH_INTERVAL } else { STEP_INTERVAL }
    }

    pub(super) fn publish(&mut self, coordinator: &Coordinator, now: Moment) {
        let Some(changed_at) = self.changed_at else { return };
        if now < self.next_at || !coordinator.has_findings() {
            return;
        }
        let began = Moment::now();
        let observation = coordinator.observe();
        // Readings never stop coming under load, and this thread also holds the elections.
        self.next_at = now + PUBLISH_INTERVAL.max(10 * Moment::now().since(began));
        let is_first = self.sender.borrow().catalog.cluster().is_none();
        let is_settling = observation.nodes.values().any(|node| if node.up { !node.current } else { is_first });
        if is_settling && now.since(changed_at) < SETTLING_LIMIT {
            return;
        }
        self.changed_at = None;
        let before = self.sender.borrow().clone();
        for (old, new) in [(&before.halted, &observation.halted), (&before.recovered, &observation.recovered)] {
            new.iter().filter(|_| old != new).for_each(|news| tracing::warn!("{news}"));
        }
        if *before != observation {
            self.sender.send_replace(Arc::new(observation));
        }
    }
}
