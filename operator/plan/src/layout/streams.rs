//! Gives a collection its kind, and ties it to the topics that its resource names.

use std::collections::{BTreeMap, BTreeSet};

use ballast_control::OwnerId;
use ballast_control::catalog::{Catalog, Collection, KeyField, Namespace, ShardKind, Source, Topic};
use ballast_crds::{Kind, ResourceKey};
use bson::{Bson, Document};

use super::replay::check_retention;
use super::{Effect, Hold, Layout, namespace_of};
use crate::status::WAITING_FOR_TOPIC;

/// The source and the change topic of each collection that has both.
pub(super) type Feeds = BTreeMap<Namespace, (OwnerId, OwnerId)>;

/// What sets a collection apart from those that clients make, as its resource says it.
pub(super) fn peculiarity(kind: ShardKind, has_source: bool) -> Option<&'static str> {
    match (kind, has_source) {
        (ShardKind::AnyReplica, _) => Some("writes: AnyReplica"),
        (ShardKind::Replay, _) => Some("a source with recovery: Replay"),
        (ShardKind::Leader, true) => Some("a source with recovery: Replicas"),
        (ShardKind::Leader, false) => None,
    }
}

/// A resource cannot adopt a collection that is stored in another way.
pub(super) fn check_kind(resource: &ballast_crds::Collection, current: &Collection) -> Result<(), Hold> {
    let has = peculiarity(current.kind, current.source.is_some());
    if has == peculiarity(resource.shard_kind(), resource.spec.source.is_some()) {
        return Ok(());
    }
    let (name, has) = (&current.namespace, has.unwrap_or("writes: Leader and no source"));
    let message = format!("{name} already exists with {has}, which cannot be changed; choose another name");
    Err(Effect::Blocks.because("KindConflict", message))
}

/// One leader must judge a new shard key by all the documents that there are.
pub(super) fn check_late_shard_key(collection: &Collection) -> Result<(), String> {
    let refusal = |has| Err(format!("{} has {has}, so it cannot get a shard key later", collection.namespace));
    peculiarity(collection.kind, collection.source.is_some()).map_or(Ok(()), refusal)
}

impl<'a> Layout<'a> {
    /// The first record, which already has all that shards must know before the first write.
    pub(super) fn founded_collection(
        &mut self,
        key: &ResourceKey,
        resource: &ballast_crds::Collection,
        shard_key: Vec<KeyField>,
    ) -> Result<Collection, Hold> {
        let source = resource.spec.source.as_ref().map(|_| self.wanted_source(resource)).transpose()?;
        let change_topic = self.wanted_change_topic(resource)?;
        self.check_cycle(resource)?;
        let (namespace, kind) = (namespace_of(resource), resource.shard_kind());
        let bare = self.new_collection(self.catalog, namespace, shard_key, kind, Some(key))?;
        Ok(Collection { source, change_topic, ..bare })
    }

    /// Returns why some of the spec is not in effect. The collection then keeps what it has.
    pub(super) fn follow_streams(
        &mut self,
        key: &ResourceKey,
        resource: &ballast_crds::Collection,
        collection: &mut Collection,
    ) -> Vec<Hold> {
        let harmless = |hold| Hold { effect: Effect::Harmless, ..hold };
        // Ready promises that each write gets its record.
        let effect = if self.publishes_as_declared(resource, collection) { Effect::Harmless } else { Effect::Blocks };
        if let Err(hold) = self.check_cycle(resource) {
            return vec![Hold { effect, ..hold }];
        }
        let mut holds = Vec::new();
        match self.wanted_change_topic(resource) {
            Ok(topic) if topic == collection.change_topic => {}
            Ok(topic) => (collection.change_topic, collection.version) = (topic, collection.version + 1),
            Err(hold) => holds.push(Hold { effect, ..hold }),
        }
        if resource.spec.source.is_some() {
            let source = self.wanted_source(resource).map_err(harmless);
            holds.extend(source.and_then(|source| self.follow_source(key, source, collection)).err());
        }
        holds
    }

    /// For a resource that has a source.
    pub(super) fn wanted_source(&self, resource: &ballast_crds::Collection) -> Result<Source, Hold> {
        let source = resource.spec.source.as_ref().expect("the caller has looked");
        let pipeline = parse_pipeline(source.pipeline.as_deref().unwrap_or("[]")).map_err(|cause| {
            let message = format!("source.pipeline is not an array of stages in Extended JSON: {cause}");
            Effect::Blocks.because("InvalidPipeline", message)
        })?;
        let topic = self.named_topic("source.topic", &source.topic)?;
        if resource.shard_kind() == ShardKind::Replay {
            check_retention(&topic.name, &topic.config).map_err(|why| Effect::Blocks.because("TopicNotKept", why))?;
        }
        Ok(Source { topic: topic.id, pipeline })
    }

    fn wanted_change_topic(&self, resource: &ballast_crds::Collection) -> Result<Option<String>, Hold> {
        let name = resource.spec.change_topic.as_deref();
        name.map(|name| self.named_topic("changeTopic", name).map(|topic| topic.name.clone())).transpose()
    }

    /// Also while that topic is being changed or has been deleted, since changes then wait for it.
    fn publishes_as_declared(&self, resource: &ballast_crds::Collection, collection: &Collection) -> bool {
        let wanted = resource.spec.change_topic.as_deref().map(|name| {
            let topic = self.declared.topics.iter().find(|it| it.metadata.name.as_deref() == Some(name));
            topic.map_or(name, |it| it.topic_name())
        });
        wanted == collection.change_topic.as_deref()
    }

    /// The topic of a Topic resource, once no edit of it is due.
    fn named_topic(&self, field: &str, name: &str) -> Result<&'a Topic, Hold> {
        let key = Kind::Topic.named(name);
        let Some(resource) = self.declared.topics.iter().find(|it| it.metadata.name.as_deref() == Some(name)) else {
            let message = format!("{field} names {key}, which this cluster does not have");
            return Err(Effect::Blocks.because("TopicMissing", message));
        };
        let topic = self.catalog.topic(resource.topic_name()).filter(|_| !self.changing.contains(&key));
        topic.ok_or_else(|| Effect::Blocks.because(WAITING_FOR_TOPIC, format!("waiting for {key}")))
    }

    /// Refuses the collection that would close a cycle. Those that are already in effect go on.
    fn check_cycle(&mut self, resource: &ballast_crds::Collection) -> Result<(), Hold> {
        let Some((source, change_topic)) = resource.spec.source.as_ref().zip(resource.spec.change_topic.as_ref())
        else {
            return Ok(());
        };
        let (from, to) =
            (self.named_topic("source.topic", &source.topic)?, self.named_topic("changeTopic", change_topic)?);
        let (own, catalog) = (namespace_of(resource), self.catalog);
        let feeds = self.feeds.get_or_insert_with(|| feeds_of(catalog));
        check_feed(feeds, &own, (from.id, to.id)).map_err(|why| Effect::Blocks.because("TopicCycle", why))?;
        feeds.insert(own, (from.id, to.id));
        Ok(())
    }
}

/// A collection that returns from the bin may close a cycle too.
pub(super) fn check_returning_feed(catalog: &Catalog, binned: &Collection) -> Result<(), String> {
    feed_of(catalog, binned).map_or(Ok(()), |feed| check_feed(&feeds_of(catalog), &binned.namespace, feed))
}

fn check_feed(feeds: &Feeds, own: &Namespace, (from, to): (OwnerId, OwnerId)) -> Result<(), String> {
    let (mut reached, mut due) = (BTreeSet::from([to]), vec![to]);
    while let Some(topic) = due.pop() {
        for (name, &(_, next)) in feeds.iter().filter(|(name, feed)| *name != own && feed.0 == topic) {
            if next == from {
                return Err(format!("the collection would feed itself, since its changes return through {name}"));
            }
            due.extend(reached.insert(next).then_some(next));
        }
    }
    if from == to {
        Err("the collection would feed itself, since it reads its change topic".to_owned())
    } else {
        Ok(())
    }
}

fn feed_of(catalog: &Catalog, collection: &Collection) -> Option<(OwnerId, OwnerId)> {
    Some((collection.source.as_ref()?.topic, catalog.topic(collection.change_topic.as_ref()?)?.id))
}

fn feeds_of(catalog: &Catalog) -> Feeds {
    catalog.collections().filter_map(|it| feed_of(catalog, it).map(|feed| (it.namespace.clone(), feed))).collect()
}

/// What the stages mean is for the agents to check.
fn parse_pipeline(text: &str) -> Result<Vec<u8>, String> {
    let stages: Vec<serde_json::Map<_, _>> = serde_json::from_str(text).map_err(|error| error.to_string())?;
    let mut array = Document::new();
    for (number, stage) in stages.into_iter().enumerate() {
        array.insert(number.to_string(), Document::try_from(stage).map_err(|error| error.to_string())?);
    }
    array.to_vec().map_err(|error| error.to_string())
}

/// As a resource writes it. `None` for no stages.
pub(crate) fn pipeline_text(source: &Source) -> Option<String> {
    let stages: Vec<_> =
        Document::from_reader(&source.pipeline[..]).ok()?.into_iter().map(|(_, stage)| stage).collect();
    (!stages.is_empty()).then(|| Bson::Array(stages).into_relaxed_extjson().to_string())
}
