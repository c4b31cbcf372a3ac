//! Lets a resource's failed index or shard key be tried again, since the documents in its way may have been mended.

use std::collections::BTreeMap;
use std::time::Duration;

use ballast_control::catalog::{Catalog, Collection, Edit};
use ballast_control::{Moment, OwnerId};

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// It doubles with each failure, because each attempt reads the whole collection.
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(crate) struct Retries {
    next_sweep: Moment,
    waits: BTreeMap<OwnerId, Wait>,
}

struct Wait {
    pause: Duration,
    /// `None` during an attempt.
    until: Option<Moment>,
}

impl Retries {
    /// Edits that forget the failures whose pause is over. The planner then asks again.
    pub(crate) fn due(&mut self, catalog: &Catalog, now: Moment) -> Vec<Edit> {
        if now < self.next_sweep {
            return Vec::new();
        }
        self.next_sweep = now + SWEEP_INTERVAL;
        let (mut earlier, mut edits) = (std::mem::take(&mut self.waits), Vec::new());
        for collection in catalog.collections().filter(|it| has_failed(it) || is_under_way(it)) {
            let mut wait = earlier.remove(&collection.id).unwrap_or(Wait { pause: FIRST_PAUSE, until: None });
            wait.until = has_failed(collection).then(|| wait.until.unwrap_or(now + wait.pause));
            if wait.until.take_if(|until| *until <= now).is_some() {
                wait.pause = LONGEST_PAUSE.min(2 * wait.pause);
                let mut forgiven = collection.clone();
                forgiven.declaration.failed_indexes.clear();
                forgiven.declaration.failed_shard_key = None;
                edits.push(Edit::PutCollection(forgiven));
            }
            self.waits.insert(collection.id, wait);
        }
        edits
    }
}

fn has_failed(collection: &Collection) -> bool {
    !collection.declaration.failed_indexes.is_empty() || collection.declaration.failed_shard_key.is_some()
}

fn is_under_way(collection: &Collection) -> bool {
    collection.sharding.is_some() || collection.indexes.iter().any(|index| !index.unbuilt.is_empty())
}
