//! Decides changes to topics.

use ballast_control::NodeId;
use ballast_control::catalog::{Edit, Group, GroupKind, Origin, PageId, Placer, Topic, is_valid_topic_name};
use ballast_control::messages::{Alteration, Denial, Ground, TopicChange};
use ballast_control::settings::{self, Config, Kind, MAX_TOPIC_PARTITIONS, MIN_IN_SYNC, TOPIC};
use ballast_crds::{MAX_REPLICAS, ReplicationSpec};

use super::Clerk;
use crate::layout::replay::{check_new_config, check_unneeded};
use crate::layout::replication::check_node_count;

const RESERVED_NAMES: [&str; 2] = ["__cluster_metadata", "__share_group_state"];

impl Clerk<'_> {
    pub(super) fn record(&mut self, change: &TopicChange, topic: &Topic) -> Result<(), Denial> {
        let edit = if let TopicChange::Delete(_) = change {
            self.layout.topic_ids.insert(topic.id);
            self.names.remove(&metric_name(&topic.name));
            self.layout.topic_deletion(topic, self.deleted_now())
        } else if self.catalog.topic(&topic.name) == Some(topic) {
            return Ok(());
        } else {
            self.fit_into_page(topic)?;
            self.names.insert(metric_name(&topic.name), topic.name.clone());
            Edit::PutTopic(topic.clone())
        };
        self.edit(edit);
        if let TopicChange::Create { assignment, .. } | TopicChange::Grow { assignment, .. } = change {
            for (partition, nodes) in (0..topic.partitions).rev().zip(assignment.iter().rev()) {
                nodes.iter().for_each(|&node| *self.holdings.entry(node).or_default() += 1);
                let group = Group::new(topic.group(partition), GroupKind::Partition, topic.replication, nodes.clone());
                self.edit(Edit::PutGroup(Group { placer: Placer::Hand, ..group }));
            }
        }
        Ok(())
    }

    pub(super) fn fit_into_page(&mut self, topic: &Topic) -> Result<(), Denial> {
        // The record has its name and its settings' names twice, and its mirror's name once.
        let size = |topic: &Topic| {
            let settings = topic.config.iter().map(|(name, value)| 2 * name.len() + value.len() + 3);
            2 * topic.name.len() + settings.sum::<usize>() + 100
        };
        let growth = size(topic).saturating_sub(self.catalog.topic(&topic.name).map_or(0, size));
        let fitting = self.layout.room.grow(&self.catalog, PageId::of_topic(&topic.name), growth, "topics or settings");
        fitting.map_err(|full| Ground::Full.because(full))
    }

    pub(super) fn changed_topic(&mut self, name: &str, change: &TopicChange) -> Result<Topic, Denial> {
        let missing = || Ground::Missing.because(format!("the topic {name:.249} does not exist"));
        let current = match (change, self.catalog.topic(name)) {
            (TopicChange::Create { partitions, replicas, config, assignment }, None) => {
                return self.created(name, *partitions, *replicas, config, assignment);
            }
            (TopicChange::Delete(Some(id)), Some(current)) if current.id != *id => return Err(missing()),
            (_, current) => current.ok_or_else(missing)?.clone(),
        };
        match change {
            TopicChange::Create { .. } => Err(Ground::Exists.because(format!("the topic {name} already exists"))),
            _ if current.is_internal() => {
                Err(Ground::Forbidden.because(format!("{name} is internal, and clients cannot change it")))
            }
            TopicChange::Delete(_) => {
                check_unneeded(&self.catalog, &current).map_err(|need| Ground::Forbidden.because(need))?;
                self.unclaimed(name, "delete that resource instead").map(|()| current)
            }
            TopicChange::Grow { partitions, assignment } => self.grown(current, *partitions, assignment),
            TopicChange::ReplaceConfig(config) => self.configured(current, checked(config)?),
            TopicChange::AlterConfig(alterations) => {
                let config = alterations.iter().try_fold(current.config.clone(), altered)?;
                self.configured(current, config)
            }
        }
    }

    fn created(
        &mut self,
        name: &str,
        partitions: Option<i32>,
        replicas: Option<i16>,
        config: &Config,
        assignment: &[Vec<NodeId>],
    ) -> Result<Topic, Denial> {
        self.check_name(name)?;
        self.unclaimed(name, "its status says why the topic does not exist")?;
        let partitions = partition_count(partitions.unwrap_or(self.catalog.broker_setting("num.partitions")))?;
        let replica_count = |count: i16| {
            let fitting = u8::try_from(count).ok().filter(|count| (1..=MAX_REPLICAS).contains(count));
            let refusal = || format!("the replication factor must be from 1 to {MAX_REPLICAS}, not {count}");
            fitting.ok_or_else(|| Ground::BadReplicas.because(refusal()))
        };
        let replicas = replicas.map(replica_count).transpose()?;
        let replication = self.layout.replication(ReplicationSpec { replicas, ..ReplicationSpec::default() });
        self.layout.check_assignment(assignment, partitions, replication.replicas, &self.holdings)?;
        check_node_count(replication, self.layout.declared_node_count(), "the cluster has")
            .map_err(|hold| Ground::BadReplicas.because(hold.message))?;
        let (id, name, origin) = (self.layout.owner_id("topic", name), name.to_owned(), Origin::default());
        let bare = Topic { id, name, partitions, replication, config: Config::new(), origin };
        let topic = self.configured(bare, checked(config)?)?;
        self.layout.room.take(partitions, replication.replicas).map_err(|full| Ground::Full.because(full))?;
        Ok(topic)
    }

    pub(super) fn check_name(&self, name: &str) -> Result<(), Denial> {
        let problem = if !is_valid_topic_name(name) {
            "a topic's name has 1 to 249 ASCII letters, digits, '.', '_' and '-', and is neither '.' nor '..'"
                .to_owned()
        } else if RESERVED_NAMES.contains(&name) {
            format!("the name {name} is reserved")
        } else if let Some(other) = self.names.get(&metric_name(name)) {
            format!("{name} collides with the topic {other}, since '.' and '_' count as the same")
        } else {
            return Ok(());
        };
        Err(Ground::BadName.because(problem))
    }

    fn grown(&mut self, topic: Topic, partitions: i32, assignment: &[Vec<NodeId>]) -> Result<Topic, Denial> {
        if i64::from(partitions) <= topic.partitions.into() {
            let message = format!("the topic has {} partitions, so {partitions} is no increase", topic.partitions);
            return Err(Ground::BadPartitions.because(message));
        }
        let partitions = partition_count(partitions)?;
        self.unclaimed(&topic.name, "raise its spec.partitions instead")?;
        let (more, replicas) = (partitions - topic.partitions, topic.replication.replicas);
        self.layout.check_assignment(assignment, more, replicas, &self.holdings)?;
        self.layout.room.take(more, replicas).map_err(|full| Ground::Full.because(full))?;
        Ok(Topic { partitions, ..topic })
    }

    fn configured(&self, topic: Topic, config: Config) -> Result<Topic, Denial> {
        settings::check_together(&config, topic.replication.durability).map_err(bad_config)?;
        check_new_config(&self.catalog, &topic, &config).map_err(|why| Ground::Forbidden.because(why))?;
        if let Some(resource) = self.layout.claims.get(topic.name.as_str()) {
            let Ok(listed) = resource.spec.settings() else {
                return Err(claimed(resource, "mend its spec.config first"));
            };
            if let Some((name, value)) = listed.iter().find(|&(name, value)| config.get(name) != Some(value)) {
                return Err(claimed(resource, &format!("it sets {name} to {value:?}, so change it there")));
            }
        }
        // Otherwise it stays as it is, since a resource's change to it may be held back.
        let is_new = config.get(MIN_IN_SYNC) != topic.config.get(MIN_IN_SYNC);
        let replication = if is_new { self.layout.configured(topic.replication, &config) } else { topic.replication };
        Ok(Topic { replication, config, ..topic })
    }

    pub(super) fn unclaimed(&self, name: &str, advice: &str) -> Result<(), Denial> {
        self.layout.claims.get(name).map_or(Ok(()), |resource| Err(claimed(resource, advice)))
    }
}

fn claimed(resource: &ballast_crds::Topic, advice: &str) -> Denial {
    let key = ballast_crds::Kind::Topic.key(&resource.metadata);
    Ground::Forbidden.because(format!("the resource {key} declares this topic; {advice}"))
}

/// Kafka refuses two topics whose metrics would have one name.
pub(super) fn metric_name(topic: &str) -> String {
    topic.replace('.', "_")
}

fn partition_count(count: i32) -> Result<u32, Denial> {
    let refusal = || format!("a topic has 1 to {MAX_TOPIC_PARTITIONS} partitions, not {count}");
    let fitting = u32::try_from(count).ok().filter(|count| (1..=MAX_TOPIC_PARTITIONS).contains(count));
    fitting.ok_or_else(|| Ground::BadPartitions.because(refusal()))
}

fn bad_config(error: settings::SettingError) -> Denial {
    Ground::BadConfig.because(error)
}

fn checked(config: &Config) -> Result<Config, Denial> {
    config.iter().map(|(name, value)| Ok((name.clone(), TOPIC.check(name, value).map_err(bad_config)?))).collect()
}

fn altered(mut config: Config, (name, alteration): &(String, Alteration)) -> Result<Config, Denial> {
    let list = || match TOPIC.find(name).map_err(bad_config)?.kind {
        Kind::Words(_) => Ok(TOPIC.get::<String>(&config, name)),
        _ => Err(Ground::BadConfig.because(format!("the setting {name:?} is not a list"))),
    };
    let items = |list: &str| -> Vec<String> {
        list.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned).collect()
    };
    let value = match alteration {
        Alteration::Reset => {
            config.remove(name);
            return Ok(config);
        }
        Alteration::Set(value) => value.clone(),
        Alteration::Append(more) => [items(&list()?), items(more)].concat().join(","),
        Alteration::Subtract(less) => {
            let (mut kept, less) = (items(&list()?), items(less));
            kept.retain(|item| !less.contains(item));
            kept.join(",")
        }
    };
    config.insert(name.clone(), TOPIC.check(name, &value).map_err(bad_config)?);
    Ok(config)
}
