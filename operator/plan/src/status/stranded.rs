//! Names the groups that only `ballast recover` can bring back.

use std::collections::BTreeMap;

use ballast_control::catalog::Shard;
use ballast_control::{GroupId, Offset};
use serde::{Deserialize, Serialize};

use crate::coordinator::{Observation, Stranding};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StrandedStatus {
    pub subject: Subject,
    #[serde(flatten)]
    pub stranding: Stranding,
    /// Where this operator last heard that the log ended.
    pub known_end: Option<Offset>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Subject {
    Shard {
        name: String,
        collections: Vec<String>,
    },
    Partition {
        topic: String,
        partition: u32,
    },
    /// Of a topic that has been deleted.
    Deleted(GroupId),
}

pub(super) fn list(observation: &Observation) -> Vec<StrandedStatus> {
    if observation.stranded.is_empty() {
        return Vec::new();
    }
    let catalog = &observation.catalog;
    let topics: BTreeMap<_, _> = catalog.topics().map(|topic| (topic.id, &topic.name)).collect();
    let of_shard = |shard: &Shard| {
        let held = catalog.collections().filter(|it| catalog.chunks(it).shards_and_recipients().contains(&shard.id));
        Subject::Shard { name: shard.name.clone(), collections: held.map(|it| it.namespace.to_string()).collect() }
    };
    let entry = |(&id, stranding): (&GroupId, &Stranding)| StrandedStatus {
        subject: match (catalog.shard(id.owner), topics.get(&id.owner)) {
            (Some(shard), _) => of_shard(shard),
            (None, Some(&topic)) => Subject::Partition { topic: topic.clone(), partition: id.index },
            (None, None) => Subject::Deleted(id),
        },
        stranding: stranding.clone(),
        known_end: observation.groups.get(&id).and_then(|health| health.end),
    };
    let mut entries: Vec<_> = observation.stranded.iter().map(entry).collect();
    entries.sort_by(|a, b| a.subject.cmp(&b.subject));
    entries
}
