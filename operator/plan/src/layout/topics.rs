//! Creates, changes and deletes topics as their resources say.

use std::collections::{BTreeMap, BTreeSet};

use ballast_control::catalog::{Edit, Origin, Placer, Replication, Topic};
use ballast_control::settings::{self, Config, MIN_IN_SYNC};
use ballast_crds::{Kind, ReplicationSpec, ResourceKey};

use super::replay::check_new_config;
use super::replication::{check_min_in_sync, check_node_count};
use super::{Effect, Hold, Layout};
use crate::mirrors::{made_for, mirrored};
use crate::status::NEEDED_FOR_REPLAY;

impl Layout<'_> {
    pub(super) fn plan_topics(&mut self) {
        let (mirrors, applied): (Vec<_>, Vec<_>) =
            self.declared.topics.iter().partition(|topic| mirrored(&topic.metadata).is_some());
        for (key, resource) in
            self.owners(Kind::Topic, applied, |topic| (&topic.metadata, topic.topic_name().to_owned()))
        {
            self.claims.insert(resource.topic_name(), resource);
            let current = self.catalog.topic(resource.topic_name());
            if self.declared.deletions.contains(&key) {
                // A resource that never took effect has not adopted the topic, and so does not erase it.
                let is_own =
                    |it: &&Topic| it.origin.resource == key.name || made_for(&resource.metadata) == Some(it.id);
                if let Some(current) = current.filter(is_own) {
                    self.delete_topic(&key, current);
                }
                continue;
            }
            // A new operator sees the resource of an erased topic before it has confirmed the deletion again.
            if current.is_none() && resource.metadata.deletion_timestamp.is_some() {
                continue;
            }
            match self.wanted_topic(&key, resource, current) {
                Ok(wanted) if Some(&wanted) == current => {}
                Ok(wanted) => self.edit(&key, Edit::PutTopic(wanted)),
                Err(hold) => self.hold(&key, hold),
            }
        }
        let mirrors: BTreeMap<_, _> = mirrors.into_iter().map(|mirror| (mirrored(&mirror.metadata), mirror)).collect();
        for topic in self.catalog.topics() {
            if !topic.is_internal() && !self.claims.contains_key(topic.name.as_str()) {
                self.plan_unclaimed(topic, mirrors.get(&Some(topic.id)).copied());
            }
        }
    }

    fn plan_unclaimed(&mut self, current: &Topic, mirror: Option<&ballast_crds::Topic>) {
        if let Some(key) = mirror.map(|mirror| Kind::Topic.key(&mirror.metadata))
            && self.declared.deletions.contains(&key)
        {
            return self.delete_topic(&key, current);
        }
        let replicas = self.assigned_replicas(current).unwrap_or(current.replication.replicas);
        let replication = self.configured(Replication { replicas, ..current.replication }, &current.config);
        // Noted so that a user who takes a setting out of the mirror resets it.
        let origin = mirror.map_or_else(|| current.origin.clone(), |mirror| origin(mirror, mirror.spec.config.keys()));
        if (replication, &origin) != (current.replication, &current.origin) {
            self.edits.push(Edit::PutTopic(Topic { replication, origin, ..current.clone() }));
        }
    }

    /// The number of replicas that clients have given every one of its partitions.
    fn assigned_replicas(&self, topic: &Topic) -> Option<u8> {
        let count = |id| self.catalog.group(id).filter(|it| it.placer == Placer::Hand).map(|it| it.replicas.len());
        let first = count(topic.group(0))?;
        topic.groups().all(|id| count(id) == Some(first)).then(|| first.try_into().ok())?
    }

    fn wanted_topic(
        &mut self,
        key: &ResourceKey,
        resource: &ballast_crds::Topic,
        current: Option<&Topic>,
    ) -> Result<Topic, Hold> {
        let (name, mut partitions) = (resource.topic_name().to_owned(), resource.spec.partitions);
        let invalid = |error: settings::SettingError| Effect::Blocks.because("InvalidConfig", error.to_string());
        let listed = resource.spec.settings().map_err(invalid)?;
        let origin = origin(resource, listed.keys());
        let mut config = current.map(|current| set_by_others(current, key)).unwrap_or_default();
        config.extend(listed);
        if let Some(current) = current {
            let refused = |why| Effect::Harmless.because(NEEDED_FOR_REPLAY, why);
            check_new_config(self.catalog, current, &config).map_err(refused)?;
        }
        let own = resource.spec.replication;
        let replication = self.replication(own);
        check_min_in_sync(replication)?;
        let replication = self.configured(replication, &config);
        let durability = current.map_or(replication, |current| current.replication).durability;
        settings::check_together(&config, durability).map_err(invalid)?;

        let Some(current) = current else {
            check_node_count(replication, self.declared_node_count(), "the cluster has")?;
            self.make_room(partitions, replication.replicas)?;
            return Ok(Topic { id: self.owner_id("topic", &name), name, partitions, replication, config, origin });
        };
        if partitions < current.partitions {
            let message = format!("the topic already has {} partitions, which cannot be reduced", current.partitions);
            self.hold(key, Effect::Harmless.because("MorePartitionsExist", message));
            partitions = current.partitions;
        } else if partitions > current.partitions
            && let Err(hold) = self.make_room(partitions - current.partitions, current.replication.replicas)
        {
            self.hold(key, hold);
            partitions = current.partitions;
        }
        let mut replication = self.changed_replication(key, current.replication, own);
        let more = replication.replicas.saturating_sub(current.replication.replicas);
        if let Err(full) = self.room.take_replicas(u64::from(partitions) * u64::from(more)) {
            self.hold(key, Effect::Harmless.because("TooManyPartitions", full));
            replication = current.replication;
        }
        // While a count is held back, so is the minInSync that goes with it.
        if replication.replicas >= self.replication(own).replicas {
            replication = self.configured(replication, &config);
        }
        Ok(Topic { id: current.id, name, partitions, replication, config, origin })
    }

    fn make_room(&mut self, partitions: u32, replicas: u8) -> Result<(), Hold> {
        self.nodes_are_known()?;
        self.room.take(partitions, replicas).map_err(|full| Effect::Blocks.because("TooManyPartitions", full))
    }

    /// `replication` with the minInSync of `config`, or else the cluster's. Like Kafka, it caps both.
    pub(super) fn configured(&self, replication: Replication, config: &Config) -> Replication {
        let own = config.get(MIN_IN_SYNC).map(|count| count.parse().unwrap_or(u8::MAX).min(replication.replicas));
        let spec = ReplicationSpec { replicas: Some(replication.replicas), min_in_sync: own, durability: None };
        Replication { min_in_sync: self.replication(spec).min_in_sync, ..replication }
    }
}

fn origin<'a>(resource: &ballast_crds::Topic, settings: impl Iterator<Item = &'a String>) -> Origin {
    let settings: BTreeSet<_> = settings.cloned().collect();
    // A mirror with nothing to reset needs no write to the catalog.
    let is_noted = !settings.is_empty() || mirrored(&resource.metadata).is_none();
    let resource = resource.metadata.name.clone().filter(|_| is_noted).unwrap_or_default();
    Origin { resource, settings }
}

/// A resource resets only what it has listed itself. Dropping a client's retention or compaction could erase records.
fn set_by_others(topic: &Topic, resource: &ResourceKey) -> Config {
    let mut config = topic.config.clone();
    config.retain(|name, _| topic.origin.resource != resource.name || !topic.origin.settings.contains(name));
    config
}
