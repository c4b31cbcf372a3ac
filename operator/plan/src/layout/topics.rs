//! Creates, changes and deletes topics.

use ballast_control::catalog::{Edit, Topic};
use ballast_crds::{Kind, ResourceKey};

use super::replication::{check_min_in_sync, check_node_count};
use super::{Effect, Hold, Layout};

impl Layout<'_> {
    pub(super) fn plan_topics(&mut self) {
        let topics = &self.declared.topics;
        for (key, resource) in
            self.owners(Kind::Topic, topics, |topic| (&topic.metadata, topic.topic_name().to_owned()))
        {
            let current = self.catalog.topic(resource.topic_name());
            if self.declared.deletions.contains(&key) {
                if let Some(current) = current {
                    self.edit(&key, Edit::DeleteTopic(current.name.clone(), current.id));
                }
                continue;
            }
            match self.wanted_topic(&key, resource, current) {
                Ok(wanted) if Some(&wanted) == current => {}
                Ok(wanted) => self.edit(&key, Edit::PutTopic(wanted)),
                Err(hold) => self.hold(&key, hold),
            }
        }
    }

    fn wanted_topic(
        &mut self,
        key: &ResourceKey,
        resource: &ballast_crds::Topic,
        current: Option<&Topic>,
    ) -> Result<Topic, Hold> {
        let (name, mut partitions) = (resource.topic_name().to_owned(), resource.spec.partitions);
        let config =
            resource.spec.settings().map_err(|error| Effect::Blocks.because("InvalidConfig", error.to_string()))?;
        let replication = self.replication(resource.spec.replication);
        check_min_in_sync(replication)?;
        let Some(current) = current else {
            check_node_count(replication, self.declared_node_count(), "the cluster has")?;
            self.nodes_are_known()?;
            return Ok(Topic { id: self.owner_id("topic", &name), name, partitions, replication, config });
        };
        if partitions < current.partitions {
            let message = format!("the topic already has {} partitions, which cannot be reduced", current.partitions);
            self.hold(key, Effect::Harmless.because("MorePartitionsExist", message));
            partitions = current.partitions;
        }
        if let Some(hold) = self.awaited_nodes.clone().filter(|_| partitions > current.partitions) {
            self.hold(key, hold);
            partitions = current.partitions;
        }
        let replication = self.changed_replication(key, current.replication, replication);
        Ok(Topic { id: current.id, name, partitions, replication, config })
    }
}
