//! The notice that a collection's changes do not reach its change topic.

use ballast_control::catalog::{Collection, Shard};

use crate::coordinator::Observation;
use crate::status::Finding;
use crate::wording::listed;

const PUBLISHING_STALLED: &str = "PublishingStalled";

pub(super) fn notice(collection: &Collection, observation: &Observation) -> Option<Finding> {
    let topic = collection.change_topic.as_ref()?;
    // Also a shard that has given its chunks away may have changes left.
    let stalled = observation.catalog.shards().filter_map(|shard| {
        let stalls = &observation.gauges.group(Shard::group(shard.id))?.stalls;
        Some((shard.name.as_str(), stalls.iter().find(|stall| stall.topic == *topic)?.cause.as_str()))
    });
    let mut stalled: Vec<_> = stalled.collect();
    stalled.sort_unstable();
    let (names, cause) = (listed(stalled.iter().map(|(name, _)| name))?, stalled[0].1);
    let message = format!("changes for {topic} are kept on {names}, and will follow; the first waits because {cause}");
    Some(Finding::new(PUBLISHING_STALLED, true, PUBLISHING_STALLED, message))
}
