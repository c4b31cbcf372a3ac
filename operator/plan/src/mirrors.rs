//! Gives each topic and collection that no user's resource claims a resource that repeats the catalog.
//!
//! A mirror is never a wish: it creates and changes nothing, and deleting it erases only the data whose id it bears.
//! Once a user edits its spec, its generation passes the one in its label, and it counts as that user's resource.

use std::collections::{BTreeMap, BTreeSet};

use ballast_control::catalog::{Catalog, ShardKind};
use ballast_control::{Durability, OwnerId, catalog};
use ballast_crds::{
    Collection, CollectionSpec, Quantity, Recovery, ReplicationSpec, Resource, ShardKeyField, Source, Topic, TopicSpec,
    Writes, is_key_path,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::object::HasSpec;

use crate::coordinator::Observation;
use crate::layout::{namespace_of, pipeline_text, precedence};
use crate::{Declared, indexes};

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
    let cluster = declared.cluster.metadata.name.as_deref().unwrap_or_default();
    let topics = catalog.topics().filter(|topic| !topic.is_internal());
    let topics = topics.map(|it| (it.id, Topic::new(&name_of(&it.name, it.id), topic_spec(cluster, it))));
    let former: BTreeSet<_> = catalog.renames().map(|(old, _)| old).collect();
    let collections = catalog.collections().filter(|it| can_be_declared(it) && !former.contains(&it.namespace));
    let collections = collections.map(|it| {
        (it.id, Collection::new(&name_of(&it.namespace.to_string(), it.id), collection_spec(declared, catalog, it)))
    });
    let mut steps = steps_of(&declared.topics, topics, |topic| topic.topic_name().to_owned(), Resource::Topic);
    steps.extend(steps_of(&declared.collections, collections, namespace_of, Resource::Collection));
    steps
}

/// `ideals` are the mirrors that all data would have, if users claimed none of it.
fn steps_of<R: kube::Resource + HasSpec<Spec: Clone + PartialEq> + Clone, Name: Ord>(
    resources: &[R],
    ideals: impl Iterator<Item = (OwnerId, R)>,
    data_name: fn(&R) -> Name,
    wrap: fn(R) -> Resource,
) -> Vec<MirrorStep> {
    let (mirrors, applied): (Vec<_>, Vec<_>) = resources.iter().partition(|it| mirrored(it.meta()).is_some());
    let claimed: BTreeSet<_> = applied.into_iter().map(data_name).collect();
    let ideals = ideals.map(|(id, ideal)| ((Some(id), data_name(&ideal)), (id, ideal)));
    let mut unclaimed: BTreeMap<_, _> = ideals.filter(|((_, name), _)| !claimed.contains(name)).collect();

    let mut steps = Vec::new();
    for mirror in mirrors {
        let metadata = mirror.meta();
        let ideal = unclaimed.remove(&(mirrored(metadata), data_name(mirror)));
        if metadata.deletion_timestamp.is_some() {
            continue;
        }
        let Some((id, ideal)) = ideal else {
            steps.push(MirrorStep::Remove(wrap(mirror.clone())));
            continue;
        };
        let differs = ideal.spec() != mirror.spec();
        let generation = metadata.generation.unwrap_or_default() + i64::from(differs);
        let label = metadata.labels.as_ref().and_then(|labels| labels.get(GENERATION_LABEL));
        if differs || label != Some(&generation.to_string()) {
            let mut updated = mirror.clone();
            updated.spec_mut().clone_from(ideal.spec());
            steps.push(MirrorStep::Update(marked(wrap(updated), id, generation)));
        }
    }
    steps.extend(unclaimed.into_values().map(|(id, ideal)| MirrorStep::Create(marked(wrap(ideal), id, 1))));
    steps
}

fn marked(mut mirror: Resource, owner: OwnerId, generation: i64) -> Resource {
    let marks = [(OWNER_LABEL.to_owned(), owner.to_string()), (GENERATION_LABEL.to_owned(), generation.to_string())];
    mirror.metadata_mut().labels.get_or_insert_default().extend(marks);
    mirror.metadata_mut().generation = Some(generation);
    mirror
}

/// What Kubernetes allows of the data's name, and then its id.
fn name_of(data_name: &str, id: OwnerId) -> String {
    let stem = data_name.to_ascii_lowercase().replace(|it: char| !it.is_ascii_alphanumeric(), "-");
    format!("{stem:.STEM_LENGTH$}-{id}").trim_start_matches('-').to_owned()
}

fn can_be_declared(collection: &catalog::Collection) -> bool {
    let namespace = &collection.namespace;
    let is_reserved = namespace.database == "admin" || namespace.collection.starts_with("system.");
    !(collection.is_view() || namespace.is_temporary() || is_reserved)
}

/// Leaves out a shard key or an index that a manifest could not say.
fn collection_spec(declared: &Declared, catalog: &Catalog, collection: &catalog::Collection) -> CollectionSpec {
    let source = |source: &catalog::Source| Source {
        topic: (catalog.topics().find(|topic| topic.id == source.topic))
            .map_or_else(|| name_of("deleted", source.topic), |topic| resource_of(declared, topic)),
        pipeline: pipeline_text(source),
        recovery: if collection.kind == ShardKind::Replay { Recovery::Replay } else { Recovery::Replicas },
    };
    let change_topic = collection.change_topic.as_ref().and_then(|name| catalog.topic(name));
    let field = |key: &catalog::KeyField| {
        is_key_path(&key.path).then(|| ShardKeyField { field: key.path.clone(), hashed: key.hashed })
    };
    let built = collection.indexes.iter().filter(|index| index.unbuilt.is_empty());
    CollectionSpec {
        chunk_size: collection.chunk_size.map(size),
        cluster: declared.cluster_name().to_owned(),
        database: collection.namespace.database.clone(),
        name: Some(collection.namespace.collection.clone()),
        shard_key: collection.shard_key.iter().map(field).collect::<Option<_>>().unwrap_or_default(),
        indexes: built.filter_map(indexes::declared).collect(),
        writes: if collection.kind == ShardKind::AnyReplica { Writes::AnyReplica } else { Writes::Leader },
        change_topic: change_topic.map(|topic| resource_of(declared, topic)),
        source: collection.source.as_ref().map(source),
    }
}

/// The name of the resource that declares or mirrors it.
fn resource_of(declared: &Declared, topic: &catalog::Topic) -> String {
    let claims = declared.topics.iter().filter(|it| it.topic_name() == topic.name && mirrored(&it.metadata).is_none());
    let first = claims.min_by_key(|&it| precedence(&it.metadata)).and_then(|it| it.metadata.name.clone());
    first.unwrap_or_else(|| name_of(&topic.name, topic.id))
}

fn size(bytes: u64) -> Quantity {
    Quantity::Text(if bytes.is_multiple_of(1 << 20) { format!("{}Mi", bytes >> 20) } else { bytes.to_string() })
}

/// Says all that a manifest must, to keep the topic as it is.
fn topic_spec(cluster: &str, topic: &catalog::Topic) -> TopicSpec {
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
