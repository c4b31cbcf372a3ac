//! The notices that changes do not reach their change topic.

use std::collections::BTreeSet;

use ballast_control::catalog::{Collection, Shard};

use crate::coordinator::Observation;
use crate::status::Finding;
use crate::wording::listed;

const PUBLISHING_STALLED: &str = "PublishingStalled";

pub(super) fn notice(collection: &Collection, observation: &Observation) -> Option<Finding> {
    let message = describe(collection.change_topic.as_ref()?, observation)?;
    Some(Finding::new(PUBLISHING_STALLED, true, PUBLISHING_STALLED, message))
}

/// For the cluster: the stalls that no Collection shows, since theirs is deleted or names another topic by now.
pub(super) fn notice_of_former_topics(observation: &Observation) -> Option<Finding> {
    let readings = observation.catalog.shards().filter_map(|shard| observation.gauges.group(Shard::group(shard.id)));
    let mut topics: BTreeSet<_> = readings.flat_map(|it| &it.stalls).map(|stall| stall.topic.as_str()).collect();
    for named in observation.catalog.collections().filter_map(|it| it.change_topic.as_deref()) {
        topics.remove(named);
    }
    let first = describe(topics.pop_first()?, observation)?;
    let others = listed(topics).map(|others| format!("; changes also wait for {others}")).unwrap_or_default();
    Some(Finding::new(PUBLISHING_STALLED, true, PUBLISHING_STALLED, format!("{first}{others}")))
}

fn describe(topic: &str, observation: &Observation) -> Option<String> {
    // Also a shard that has given its chunks away may have changes left.
    let stalled = observation.catalog.shards().filter_map(|shard| {
        let stalls = &observation.gauges.group(Shard::group(shard.id))?.stalls;
        Some((shard.name.as_str(), stalls.iter().find(|stall| stall.topic == topic)?.cause.as_str()))
    });
    let mut stalled: Vec<_> = stalled.collect();
    stalled.sort_unstable();
    let (names, cause) = (listed(stalled.iter().map(|(name, _)| name))?, stalled[0].1);
    Some(format!("changes for {topic} are kept on {names}, and will follow; the first waits because {cause}"))
}
