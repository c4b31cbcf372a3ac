//! Consumer groups, and how far behind they are.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ballast_control::{GroupId, Offset, OwnerId};
use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};

use crate::coordinator::Observation;

/// The most groups that are listed, and the most topics of each.
const LISTED_GROUPS: usize = 500;
const LISTED_TOPICS: usize = 20;
const NAME_BYTES: usize = 255;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConsumerGroupStatus {
    pub name: String,
    pub members: u32,
    /// The records after its committed offsets.
    pub lag: u64,
    /// Those that it is furthest behind on.
    pub topics: Vec<TopicLag>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TopicLag {
    pub name: String,
    pub lag: u64,
}

/// The groups that are furthest behind, and the number of all.
pub(super) fn survey(observation: &Observation) -> (Vec<ConsumerGroupStatus>, usize) {
    // While a group's coordinator moves, two nodes may report it.
    let mut reported = BTreeMap::<&str, (u32, BTreeMap<GroupId, Offset>)>::new();
    for commits in observation.nodes.values().flat_map(|node| node.commits.iter()) {
        let (members, offsets) = reported.entry(&commits.group).or_default();
        *members = commits.members.max(*members);
        for &(partition, offset) in &commits.offsets {
            offsets.entry(partition).and_modify(|known| *known = offset.max(*known)).or_insert(offset);
        }
    }
    let names: BTreeMap<OwnerId, &str> = observation.catalog.topics().map(|it| (it.id, it.name.as_str())).collect();
    let status = |(name, (members, offsets)): (&str, (u32, BTreeMap<GroupId, Offset>))| {
        let mut lags = BTreeMap::<&str, u64>::new();
        for (partition, committed) in offsets {
            let end = observation.groups.get(&partition).and_then(|health| health.end);
            if let Some((topic, end)) = names.get(&partition.owner).zip(end) {
                // An end is reported at intervals, so a commit may be ahead of it.
                *lags.entry(topic).or_default() += end.0.saturating_sub(committed.0);
            }
        }
        let lag = lags.values().sum();
        let mut topics: Vec<_> = lags.into_iter().map(|(name, lag)| TopicLag { name: name.to_owned(), lag }).collect();
        topics.sort_by_key(|topic| Reverse(topic.lag));
        topics.truncate(LISTED_TOPICS);
        ConsumerGroupStatus { name: shortened(name), members, lag, topics }
    };
    let mut groups: Vec<_> = reported.into_iter().map(status).collect();
    let count = groups.len();
    groups.sort_by_key(|group| Reverse(group.lag));
    groups.truncate(LISTED_GROUPS);
    (groups, count)
}

/// The digest keeps two long names apart, which as one label would be a duplicate series.
fn shortened(name: &str) -> String {
    if name.len() <= NAME_BYTES {
        return name.to_owned();
    }
    format!("{}…{:x}", &name[..name.floor_char_boundary(NAME_BYTES)], Md5::digest(name))
}
