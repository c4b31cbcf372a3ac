//! Gives each topic that no user's resource claims a Topic resource that repeats the catalog.
//!
//! A mirror is never a wish: it creates and changes nothing, and deleting it erases only the topic whose id it bears.
//! Once a user edits its spec, its generation passes the one in its label, and it counts as that user's resource.

use std::collections::{BTreeMap, BTreeSet};

use ballast_control::{Durability, OwnerId, catalog};
use ballast_crds::{ReplicationSpec, Resource, Topic, TopicSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::Declared;
use crate::coordinator::Observation;

/// The id of what it mirrors.
const OWNER_LABEL: &str = "ballast.dev/mirror";
/// The `metadata.generation` that the operator's last write left.
pub const GENERATION_LABEL: &str = "ballast.dev/mirror-generation";
const STEM_LENGTH: usize = 46;

#[derive(Clone, Debug, PartialEq)]
pub enum MirrorStep {
    Create(Resource),
    /// Its spec and labels, over the version in its metadata.
    Update(Resource),
    /// Takes the resource away and leaves the data.
    Remove(Resource),
}

/// What the resource was made to mirror, even if a user has edited it since. A copy under another name mirrors nothing.
pub(crate) fn made_for(metadata: &ObjectMeta) -> Option<OwnerId> {
    let (name, owner) = (metadata.name.as_ref()?, metadata.labels.as_ref()?.get(OWNER_LABEL)?);
    u64::from_str_radix(owner, 16).ok().filter(|_| name.ends_with(owner)).map(OwnerId)
}

/// What the resource mirrors, while its spec is as the operator wrote it.
pub fn mirrored(metadata: &ObjectMeta) -> Option<OwnerId> {
    let written: i64 = metadata.labels.as_ref()?.get(GENERATION_LABEL)?.parse().ok()?;
    // Kubernetes counts a deletion as a generation, and starts again at 1 for a resource from a backup.
    let generation = metadata.generation? - i64::from(metadata.deletion_timestamp.is_some());
    made_for(metadata).filter(|_| generation <= written)
}

pub fn mirror_steps(declared: &Declared, observation: &Observation) -> Vec<MirrorStep> {
    let catalog = &observation.catalog;
    if catalog.cluster().is_none() || observation.halted.is_some() {
        return Vec::new();
    }
    let (mirrors, applied): (Vec<_>, Vec<_>) = declared.topics.iter().partition(|it| mirrored(&it.metadata).is_some());
    let claimed: BTreeSet<_> = applied.iter().map(|topic| topic.topic_name()).collect();
    let unclaimed = catalog.topics().filter(|topic| !topic.is_internal() && !claimed.contains(topic.name.as_str()));
    let mut unclaimed: BTreeMap<_, _> = unclaimed.map(|topic| (Some(topic.id), topic)).collect();
    let cluster = declared.cluster.metadata.name.as_deref().unwrap_or_default();

    let mut steps = Vec::new();
    for mirror in mirrors {
        let topic = unclaimed.remove(&mirrored(&mirror.metadata));
        if mirror.metadata.deletion_timestamp.is_some() {
            continue;
        }
        let Some(topic) = topic else {
            steps.push(MirrorStep::Remove(Resource::Topic(mirror.clone())));
            continue;
        };
        let spec = spec_of(cluster, topic);
        let generation = mirror.metadata.generation.unwrap_or_default() + i64::from(spec != mirror.spec);
        let label = mirror.metadata.labels.as_ref().and_then(|labels| labels.get(GENERATION_LABEL));
        if spec != mirror.spec || label != Some(&generation.to_string()) {
            steps.push(MirrorStep::Update(marked(Topic { spec, ..mirror.clone() }, topic.id, generation)));
        }
    }
    let new = |topic: &catalog::Topic| marked(Topic::new(&name_of(topic), spec_of(cluster, topic)), topic.id, 1);
    steps.extend(unclaimed.into_values().map(new).map(MirrorStep::Create));
    steps
}

fn marked(mut mirror: Topic, owner: OwnerId, generation: i64) -> Resource {
    let marks = [(OWNER_LABEL.to_owned(), owner.to_string()), (GENERATION_LABEL.to_owned(), generation.to_string())];
    mirror.metadata.labels.get_or_insert_default().extend(marks);
    mirror.metadata.generation = Some(generation);
    Resource::Topic(mirror)
}

/// What Kubernetes allows of the topic's name, and then its id.
fn name_of(topic: &catalog::Topic) -> String {
    let stem = topic.name.to_ascii_lowercase().replace(['.', '_'], "-");
    format!("{stem:.STEM_LENGTH$}-{}", topic.id).trim_start_matches('-').to_owned()
}

/// Says all that a manifest must, to keep the topic as it is.
fn spec_of(cluster: &str, topic: &catalog::Topic) -> TopicSpec {
    let durability = match topic.replication.durability {
        Durability::Disk => ballast_crds::Durability::Disk,
        Durability::Replicated => ballast_crds::Durability::Replicated,
    };
    TopicSpec {
        cluster: cluster.to_owned(),
        name: Some(topic.name.clone()),
        partitions: topic.partitions,
        replication: ReplicationSpec {
            replicas: Some(topic.replication.replicas),
            min_in_sync: None,
            durability: Some(durability),
        },
        config: topic.config.iter().map(|(name, value)| (name.clone(), value.as_str().into())).collect(),
    }
}
