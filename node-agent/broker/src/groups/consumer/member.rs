//! One member of a consumer group, on its way from what it has to its target.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ballast_control::{GroupId as Partition, Moment};
use kafka_protocol::messages::TopicName;
use kafka_protocol::messages::consumer_group_describe_response::{self as described, Assignment, TopicPartitions};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::subscription::Subscription;
use crate::groups::classic::Terms;
use crate::groups::records::ByProtocol;
use crate::groups::roster::{Client, Enrolled};
use crate::groups::world::Rules;
use crate::groups::{Name, Step, World, text};
use crate::topics::Topic;

/// The epoch of a static member that has left for a while.
pub(super) const AWAY: i32 = -2;

#[derive(Serialize, Deserialize)]
pub(in crate::groups) struct Member {
    pub(super) client: Client,
    /// Only shown. No assignor looks at it, as in Kafka.
    pub(super) rack: Option<Name>,
    pub(super) rebalance_timeout: Duration,
    pub(super) subscription: Subscription,
    /// If it speaks the classic protocol.
    pub(super) classic: Option<Terms>,
    pub(super) epoch: i32,
    pub(super) previous_epoch: i32,
    pub(super) target: BTreeSet<Partition>,
    /// What it may read, each with the epoch in which it got it.
    pub(super) assigned: BTreeMap<Partition, i32>,
    /// What it has been told to release. It stays in its epoch until it has.
    pub(super) revoking: BTreeMap<Partition, i32>,
    #[serde(skip)]
    expires: Moment,
    /// By when it must release partitions, or in the classic protocol join or sync.
    #[serde(skip)]
    pub(super) due: Option<Moment>,
    /// Whether it has said that it owns exactly what it is assigned.
    #[serde(skip)]
    pub(super) has_confirmed: bool,
}

impl Member {
    pub(super) fn new(
        client: Client,
        rack: Option<Name>,
        rebalance_timeout: Duration,
        subscription: Subscription,
    ) -> Self {
        Self {
            client,
            rack,
            rebalance_timeout,
            subscription,
            classic: None,
            epoch: 0,
            previous_epoch: 0,
            target: BTreeSet::new(),
            assigned: BTreeMap::new(),
            revoking: BTreeMap::new(),
            expires: Moment(0),
            due: None,
            has_confirmed: false,
        }
    }

    /// A successor is another process, which starts without an epoch.
    pub(super) fn inherit(&mut self, earlier: Self, is_successor: bool) {
        (self.target, self.assigned, self.revoking) = (earlier.target, earlier.assigned, earlier.revoking);
        if !is_successor {
            (self.epoch, self.previous_epoch, self.due) = (earlier.epoch, earlier.previous_epoch, earlier.due);
        }
    }

    pub(super) fn held(&self) -> impl Iterator<Item = Partition> {
        self.assigned.keys().chain(self.revoking.keys()).copied()
    }

    pub(super) fn held_since(&self, partition: Partition) -> Option<i32> {
        self.assigned.get(&partition).or(self.revoking.get(&partition)).copied()
    }

    fn session_timeout(&self, rules: &Rules) -> Duration {
        self.classic.as_ref().map_or(rules.consumer_session, |terms| terms.session_timeout)
    }

    pub(super) fn renew(&mut self, step: &mut Step<'_>) {
        self.expires = step.after(self.session_timeout(&step.world.rules));
    }

    pub(super) fn resume(&mut self, now: Moment, rules: &Rules) {
        self.expires = now + self.session_timeout(rules);
        self.due = (!self.revoking.is_empty()).then(|| now + self.rebalance_timeout);
    }

    pub(super) fn deadline(&self) -> Moment {
        self.due.map_or(self.expires, |due| due.min(self.expires))
    }

    /// In the target's epoch, it has nothing outside the target.
    pub(super) fn is_settled(&self, target_epoch: i32) -> bool {
        self.epoch == target_epoch && self.assigned.len() == self.target.len()
    }

    pub(super) fn release_revoked(&mut self, taken: &mut FxHashSet<Partition>) {
        for partition in std::mem::take(&mut self.revoking).keys() {
            taken.remove(partition);
        }
        self.due = None;
    }

    /// `owned` is what the member says it has, and `taken` what the whole group holds. Tells whether it changed.
    pub(super) fn reconcile(
        &mut self,
        target_epoch: i32,
        owned: Option<&BTreeSet<Partition>>,
        taken: &mut FxHashSet<Partition>,
        step: &mut Step<'_>,
    ) -> bool {
        let still_has =
            |revoking: &BTreeMap<_, _>| revoking.keys().any(|held| owned.is_none_or(|owned| owned.contains(held)));
        if self.is_settled(target_epoch) || still_has(&self.revoking) {
            return false;
        }
        let had = self.assigned.len();
        if self.epoch != target_epoch {
            self.release_revoked(taken);
            self.revoking = self.assigned.extract_if(.., |partition, _| !self.target.contains(partition)).collect();
            if still_has(&self.revoking) {
                self.due = Some(step.after(self.rebalance_timeout));
                return true;
            }
            self.release_revoked(taken);
        }
        let free = self.target.iter().filter(|&&partition| taken.insert(partition));
        self.assigned.extend(free.map(|&partition| (partition, target_epoch)));
        if self.epoch == target_epoch {
            return self.assigned.len() != had;
        }
        (self.previous_epoch, self.epoch) = (self.epoch, target_epoch);
        true
    }

    pub(super) fn describe(&self, id: &str, world: &World) -> described::Member {
        let describe = |partitions: Vec<(&Topic, Vec<i32>)>| {
            let topics = partitions.into_iter().map(|(topic, partitions)| {
                let named =
                    TopicPartitions::default().with_topic_id(topic.id).with_topic_name(TopicName(topic.name.clone()));
                named.with_partitions(partitions)
            });
            Assignment::default().with_topic_partitions(topics.collect())
        };
        described::Member::default()
            .with_member_id(text(id))
            .with_instance_id(self.client.instance_text())
            .with_rack_id(self.rack.as_deref().map(text))
            .with_member_epoch(self.epoch)
            .with_client_id(text(&self.client.id))
            .with_client_host(self.client.host())
            .with_subscribed_topic_names(self.subscription.topics.iter().map(|name| TopicName(text(name))).collect())
            .with_subscribed_topic_regex(Some(text(&self.subscription.pattern)))
            .with_assignment(describe(by_topic(self.assigned.keys().copied(), world)))
            .with_target_assignment(describe(by_topic(self.target.iter().copied(), world)))
            .with_member_type(self.classic.is_none().into())
    }
}

/// Leaves out the topics that are gone.
pub(super) fn by_topic(partitions: impl Iterator<Item = Partition>, world: &World) -> Vec<(&Topic, Vec<i32>)> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    partitions.for_each(|partition| topics.entry(partition.owner).or_default().push(partition.index as i32));
    topics.into_iter().filter_map(|(owner, indexes)| Some((world.topics.of_owner(owner)?, indexes))).collect()
}

impl Enrolled for Member {
    fn client(&self) -> &Client {
        &self.client
    }

    /// The group counts the partitions.
    fn bytes(&self) -> usize {
        let rack = self.rack.as_deref().map_or(0, str::len);
        self.client.bytes() + rack + self.subscription.bytes() + self.classic.as_ref().map_or(0, Terms::bytes)
    }

    fn record(&self) -> Vec<u8> {
        ByProtocol::<(), _>::Consumer(self).seal()
    }
}
