//! The topics of one catalog, by name and by id, with their settings parsed.

use std::sync::Arc;

use ballast_control::catalog::Catalog;
pub(crate) use ballast_control::catalog::is_valid_topic_name as is_valid_name;
use ballast_control::{GroupId, OwnerId};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::StrBytes;
use rustc_hash::FxHashMap;
use uuid::Uuid;

use crate::settings::Settings;

/// How a request names a topic.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum TopicKey {
    Name(StrBytes),
    Id(Uuid),
}

impl TopicKey {
    /// Empty for an id, as in the versions that have no name.
    pub(crate) fn name(&self) -> TopicName {
        match self {
            Self::Name(name) => TopicName(name.clone()),
            Self::Id(_) => TopicName::default(),
        }
    }

    /// Zero for a name, as in the versions that have no id.
    pub(crate) fn id(&self) -> Uuid {
        match self {
            Self::Name(_) => Uuid::nil(),
            Self::Id(id) => *id,
        }
    }
}

pub(crate) struct Topic {
    pub(crate) name: StrBytes,
    pub(crate) id: Uuid,
    pub(crate) settings: Settings,
    pub(crate) is_internal: bool,
    pub(crate) owner: OwnerId,
    pub(crate) partitions: u32,
}

impl Topic {
    pub(crate) fn groups(&self) -> impl Iterator<Item = GroupId> {
        (0..self.partitions).map(|index| GroupId { owner: self.owner, index })
    }

    pub(crate) fn partition(&self, index: i32) -> Result<GroupId, ResponseError> {
        let index = u32::try_from(index).ok().filter(|&index| index < self.partitions);
        Ok(GroupId { owner: self.owner, index: index.ok_or(ResponseError::UnknownTopicOrPartition)? })
    }
}

#[derive(Default)]
pub(crate) struct Topics {
    pub(crate) catalog: Arc<Catalog>,
    all: Vec<Topic>,
    positions: FxHashMap<TopicKey, usize>,
    owners: FxHashMap<OwnerId, usize>,
}

impl Topics {
    pub(crate) fn new(catalog: Arc<Catalog>) -> Self {
        let all: Vec<_> = catalog
            .topics()
            .map(|topic| Topic {
                name: topic.name.clone().into(),
                id: topic_id(&catalog, topic.id),
                settings: Settings::parse(&topic.config),
                is_internal: topic.is_internal(),
                owner: topic.id,
                partitions: topic.partitions,
            })
            .collect();
        let keys =
            |(at, topic): (usize, &Topic)| [(TopicKey::Name(topic.name.clone()), at), (TopicKey::Id(topic.id), at)];
        let owners = all.iter().enumerate().map(|(at, topic)| (topic.owner, at)).collect();
        Self { positions: all.iter().enumerate().flat_map(keys).collect(), owners, all, catalog }
    }

    pub(crate) fn all(&self) -> &[Topic] {
        &self.all
    }

    /// Handlers look through their `Permit`.
    pub(crate) fn get(&self, key: &TopicKey) -> Result<&Topic, ResponseError> {
        self.positions.get(key).map(|&position| &self.all[position]).ok_or(match key {
            TopicKey::Name(_) => ResponseError::UnknownTopicOrPartition,
            TopicKey::Id(_) => ResponseError::UnknownTopicId,
        })
    }

    pub(crate) fn of_owner(&self, owner: OwnerId) -> Option<&Topic> {
        self.owners.get(&owner).map(|&position| &self.all[position])
    }
}

/// The id that clients see, which differs among clusters.
pub(crate) fn topic_id(catalog: &Catalog, owner: OwnerId) -> Uuid {
    Uuid::from_u64_pair(owner.0, catalog.cluster().unwrap_or_default().0)
}

#[cfg(test)]
pub(crate) mod tests {
    use ballast_control::catalog::{self, Edit, Replication};
    use ballast_control::{ClusterId, Durability};

    use super::*;

    pub(crate) fn orders(owner: u64) -> Topics {
        let mut catalog = Catalog::default();
        catalog.apply(Edit::Identify(ClusterId(7)));
        catalog.apply(Edit::PutTopic(catalog::Topic {
            id: OwnerId(owner),
            name: "orders".into(),
            partitions: 2,
            replication: Replication { replicas: 3, min_in_sync: 2, durability: Durability::Disk },
            config: [("max.message.bytes".into(), "100".into())].into(),
            origin: Default::default(),
        }));
        Topics::new(Arc::new(catalog))
    }

    #[test]
    fn a_topic_made_again_does_not_answer_to_its_old_id() {
        let (name, old, new) = (TopicKey::Name("orders".into()), orders(1), orders(2));
        let old_id = TopicKey::Id(old.get(&name).unwrap().id);
        assert_eq!(old.get(&old_id).unwrap().settings.max_message_bytes, 100);
        assert_eq!(new.get(&old_id).err(), Some(ResponseError::UnknownTopicId));
        assert_eq!(new.all()[0].partition(1).unwrap(), GroupId { owner: OwnerId(2), index: 1 });
        for index in [-1, 2] {
            assert_eq!(new.all()[0].partition(index).err(), Some(ResponseError::UnknownTopicOrPartition));
        }
    }
}
