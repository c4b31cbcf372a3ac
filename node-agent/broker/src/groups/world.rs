//! What groups need to know of one catalog.

use std::hash::BuildHasher;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use ballast_control::OwnerId;
use ballast_control::access::{Access, Object};
use ballast_control::catalog::Catalog;
use rustc_hash::{FxBuildHasher, FxHashSet};
use uuid::Uuid;

use super::text;
use crate::access::allows;
use crate::topics::{Topic, TopicKey, Topics};

pub(crate) struct World {
    pub(crate) topics: Arc<Topics>,
    pub(super) rules: Rules,
    /// Changes when a topic comes, goes or grows, and with the grants.
    pub(super) shape: u64,
    pub(super) deleted: FxHashSet<OwnerId>,
    binned: FxHashSet<OwnerId>,
}

/// The broker settings that concern groups.
pub(super) struct Rules {
    pub(super) initial_delay: Duration,
    pub(super) classic_sessions: RangeInclusive<Duration>,
    pub(super) consumer_session: Duration,
    pub(super) consumer_heartbeat_ms: i32,
    pub(super) max_metadata_length: usize,
    pub(super) retention_ms: i64,
    pub(super) sweep_interval: Duration,
}

impl World {
    pub(super) fn new(topics: Arc<Topics>) -> Self {
        let shapes: Vec<_> = topics.all().iter().map(|topic| (topic.owner, topic.partitions)).collect();
        let grants: Vec<_> = topics.catalog.users().map(|user| (&user.name, &user.grants)).collect();
        Self {
            rules: Rules::of(&topics.catalog),
            shape: FxBuildHasher.hash_one((shapes, grants)),
            deleted: topics.catalog.tombstones().collect(),
            binned: topics.catalog.binned_topics().iter().map(|it| it.topic.id).collect(),
            topics,
        }
    }

    pub(crate) fn topic(&self, name: &str) -> Option<&Topic> {
        self.topics.get(&TopicKey::Name(text(name))).ok()
    }

    pub(super) fn may_read(&self, user: &str, topic: OwnerId) -> bool {
        let both = self.topics.catalog.user(user).zip(self.topics.of_owner(topic));
        both.is_some_and(|(user, topic)| allows(user.rights(), Access::Read, Object::Topic(&topic.name)))
    }

    /// Mere absence does not count, since this node's catalog may lag.
    pub(super) fn is_deleted(&self, topic: Uuid) -> bool {
        self.deleted.contains(&owner(topic))
    }

    /// Whether `topic` no longer has this name. Its offsets are kept while it is in the bin, and return with it.
    pub(super) fn has_left(&self, topic: Uuid, name: &str) -> bool {
        match self.topics.of_owner(owner(topic)) {
            Some(current) => current.name.as_str() != name,
            None => self.is_deleted(topic) || self.binned.contains(&owner(topic)),
        }
    }
}

/// The owner that a topic's id starts with, even if the topic is gone.
pub(super) fn owner(topic: Uuid) -> OwnerId {
    OwnerId(topic.as_u64_pair().0)
}

impl Rules {
    pub(super) fn of(catalog: &Catalog) -> Self {
        // The cap of 49 days keeps every deadline within the clock's range.
        let time = |name| Duration::from_millis(catalog.broker_setting::<u64>(name).min(u32::MAX.into()));
        Self {
            initial_delay: time("group.initial.rebalance.delay.ms"),
            classic_sessions: time("group.min.session.timeout.ms")..=time("group.max.session.timeout.ms"),
            consumer_session: time("group.consumer.session.timeout.ms"),
            consumer_heartbeat_ms: catalog.broker_setting("group.consumer.heartbeat.interval.ms"),
            max_metadata_length: catalog.broker_setting("offset.metadata.max.bytes"),
            retention_ms: catalog.broker_setting::<i64>("offsets.retention.minutes") * 60_000,
            sweep_interval: time("offsets.retention.check.interval.ms"),
        }
    }
}

/// A timeout from a request. A negative one is zero.
pub(super) fn millis(ms: i32) -> Duration {
    Duration::from_millis(ms.try_into().unwrap_or(0))
}
