//! Creates the topics that Metadata requests name.
//!
//! Clients ask for an unknown topic again and again, and each request to the operator costs it a read of its store and
//! a pass over the catalog. So a node asks for a name once a second at most.

use std::time::Duration;

use ballast_control::messages::{Change, Record, Request, TopicChange};
use ballast_control::settings::Config;
use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use tokio::time::{Instant, timeout};

use crate::Broker;

/// How long Metadata waits for a topic that it has asked for. Its connection's other replies wait too.
const WAIT: Duration = Duration::from_millis(700);
/// Short, since a late creation could bring back a topic that has been deleted meanwhile.
const PATIENCE: Duration = Duration::from_secs(5);
const WINDOW: Duration = Duration::from_secs(1);
const NAMES_PER_WINDOW: usize = 1024;

/// The names that this node has lately asked for, and that have not come about.
#[derive(Default)]
pub(crate) struct Demands(Mutex<Window>);

#[derive(Default)]
struct Window {
    end: Option<Instant>,
    names: FxHashSet<String>,
}

impl Demands {
    /// Those of `names` that may be asked for now. Their clients will ask for the others again.
    fn admit(&self, mut names: Vec<String>, now: Instant) -> Vec<String> {
        let mut window = self.0.lock();
        if window.end.is_none_or(|end| end <= now) {
            *window = Window { end: Some(now + WINDOW), ..Window::default() };
        }
        names.retain(|name| window.names.len() < NAMES_PER_WINDOW && window.names.insert(name.clone()));
        names
    }
}

/// Asks for topics with the cluster's defaults. Whether they came about shows in the catalog.
pub(in crate::api) async fn create_on_demand(broker: &Broker, names: Vec<String>) {
    let names = broker.demands.admit(names, Instant::now());
    if names.is_empty() {
        return;
    }
    let create =
        TopicChange::Create { partitions: None, replicas: None, config: Config::new(), assignment: Vec::new() };
    let changes = names.into_iter().map(|name| Change::Topic(name, create.clone())).collect();
    let request = Request { changes, is_trial: false, patience: PATIENCE };
    let Ok(Ok(outcomes)) = timeout(WAIT, broker.host.ask_operator(&request)).await else { return };
    for outcome in outcomes {
        match outcome {
            Ok(Record::Topic(topic)) => drop(broker.demands.0.lock().names.remove(&topic.name)),
            Ok(_) => {}
            Err(denial) => tracing::debug!("did not create a topic that a client named: {}", denial.message),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_asked_for_once_in_a_window_and_a_flood_in_parts() {
        let (demands, start) = (Demands::default(), Instant::now());
        let names = |count: usize| (0..count).map(|number| number.to_string()).collect();
        assert_eq!(demands.admit(names(1), start), ["0"]);
        assert_eq!(demands.admit(names(2), start + WINDOW / 2), ["1"]);
        assert_eq!(demands.admit(names(5000), start + WINDOW / 2).len(), NAMES_PER_WINDOW - 2);
        assert_eq!(demands.admit(names(1), start + WINDOW), ["0"]);
    }
}
