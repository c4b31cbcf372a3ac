//! Classic members in a consumer group, while a rolling restart takes it from one protocol to the other.
//!
//! A classic member's generation is its epoch. It learns of a change by a heartbeat's error, says what it owns in a
//! join, and gets its assignment by a sync. None of these waits for another member.

use std::collections::BTreeSet;

use ballast_control::GroupId as Partition;
use bytes::Bytes;
use kafka_protocol::ResponseError::{
    self, GroupIdNotFound, IllegalGeneration, InconsistentGroupProtocol, RebalanceInProgress, UnknownMemberId,
};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse, TopicName,
};

use super::member::by_topic;
use super::subscription::Subscription;
use super::{Consumer, Head, Member};
use crate::error::Failure;
use crate::groups::classic::{self, CONSUMER_TYPE, Classic, Terms, embedded};
use crate::groups::roster::Client;
use crate::groups::{Caller, Name, Origin, Step, World, text};

impl Consumer {
    /// The same members with the same partitions. They must be consumers whose assignments hold nothing else.
    pub(in crate::groups) fn upgrade(classic: &Classic, step: &mut Step<'_>) -> Result<Self, Failure> {
        let refusal = |why| {
            Failure::new(GroupIdNotFound, format!("a classic group has this id, and cannot change protocol: {why}"))
        };
        let epoch = classic.head.generation;
        // librdkafka's sticky assignor sends its own state back in assignments, and members can do without it.
        let is_built_in = classic.head.protocol.as_deref() == Some("cooperative-sticky");
        let mut group = Self { head: Head { epoch, target_epoch: epoch, ..Head::default() }, ..Self::default() };
        let mut claims = Vec::new();
        for (id, old) in classic.members.iter() {
            let read = (*classic.head.protocol_type == *CONSUMER_TYPE).then(|| {
                Some((
                    read_member(old.client.clone(), old.terms.clone(), step.world)?,
                    embedded::assignment(&old.assignment)?,
                ))
            });
            let ((mut member, claimed), assignment) =
                read.flatten().ok_or_else(|| refusal("its members are not consumers"))?;
            if !is_built_in && assignment.user_data.is_some_and(|data| !data.is_empty()) {
                return Err(refusal("it uses a custom assignor"));
            }
            let topics = assignment.assigned_partitions.iter().map(|topic| (&**topic.topic, &*topic.partitions));
            member.target = resolve(topics, step.world).into_iter().filter(|&held| group.owned.insert(held)).collect();
            member.assigned = member.target.iter().map(|&partition| (partition, epoch)).collect();
            member.epoch = epoch;
            member.renew(step);
            group.members.insert(id.clone(), member);
            claims.push(claimed);
        }
        // A cooperative rebalance gives nobody what must move. Its owner may read it until it joins again.
        for ((_, member), claimed) in group.members.iter_mut().zip(claims) {
            let unassigned = claimed.into_iter().filter(|&held| group.owned.insert(held));
            member.revoking = unassigned.map(|partition| (partition, epoch)).collect();
        }
        Ok(group)
    }

    /// Once only classic members are left, their own assignor takes over again.
    pub(in crate::groups) fn downgrade(&self, step: &mut Step<'_>) -> Option<Classic> {
        if self.members.is_empty() || self.members.values().any(|member| member.classic.is_none()) {
            return None;
        }
        let members = self.members.iter().flat_map(|(id, member)| {
            let assignment = encode(member.held(), step.world);
            Some((id.clone(), classic::Member::new(member.client.clone(), member.classic.clone()?, assignment)))
        });
        Some(Classic::of_consumers(self.head.target_epoch, members.collect(), step))
    }

    pub(in crate::groups) fn classic_join(
        &mut self,
        request: &JoinGroupRequest,
        origin: Origin<'_>,
        step: &mut Step<'_>,
    ) -> Result<JoinGroupResponse, ResponseError> {
        let caller = Caller::new(&request.member_id, &request.group_instance_id);
        let terms = Terms::new(request, self.members.values().flat_map(|member| &member.classic))?;
        let protocol = text(&terms.protocols[0].0);
        let read = read_member(Client::new(origin, caller.instance), terms, step.world);
        let (member, owned) =
            read.filter(|_| *request.protocol_type == *CONSUMER_TYPE).ok_or(InconsistentGroupProtocol)?;
        let (id, earlier) = match caller.member {
            "" => (member.client.new_member_id(step), self.members.of_instance(caller.instance).cloned()),
            id if caller.instance.is_none() && !self.members.contains_key(id) => (id.into(), None),
            _ => self.members.identify(caller).map(|(id, _)| (id.clone(), Some(id)))?,
        };
        if let Some(response) = classic::id_required(request, origin, &id) {
            return Ok(response);
        }
        let timeout = member.rebalance_timeout;
        self.enrol(&id, member, earlier.as_ref(), step)?;
        self.reconcile(&id, Some(&owned), step);
        let member = self.members.get_mut(&id).ok_or(UnknownMemberId)?;
        member.due = Some(step.after(timeout));
        Ok(JoinGroupResponse::default()
            .with_generation_id(member.epoch)
            .with_protocol_type(Some(CONSUMER_TYPE.into()))
            .with_protocol_name(Some(protocol))
            .with_member_id(text(&id)))
    }

    pub(in crate::groups) fn classic_sync(
        &mut self,
        request: &SyncGroupRequest,
        step: &mut Step<'_>,
    ) -> Result<SyncGroupResponse, ResponseError> {
        let target_epoch = self.head.target_epoch;
        let caller = Caller::new(&request.member_id, &request.group_instance_id);
        let member = self.classic_member(caller, request.generation_id, step)?;
        let protocol = member.classic.as_ref().map(|terms| &*terms.protocols[0].0);
        classic::agrees(request, CONSUMER_TYPE, protocol)?;
        if member.epoch < target_epoch && member.revoking.is_empty() {
            return Err(RebalanceInProgress);
        }
        member.due = None;
        Ok(classic::synced(CONSUMER_TYPE, protocol)
            .with_assignment(encode(member.assigned.keys().copied(), step.world)))
    }

    pub(in crate::groups) fn classic_heartbeat(
        &mut self,
        caller: Caller<'_>,
        generation: i32,
        step: &mut Step<'_>,
    ) -> Result<(), ResponseError> {
        self.classic_member(caller, generation, step)?;
        self.retarget(step);
        let member = self.members.get_mut(caller.member).ok_or(UnknownMemberId)?;
        let can_gain = || member.target.iter().any(|partition| !self.owned.contains(partition));
        if member.epoch == self.head.target_epoch && !can_gain() {
            return Ok(());
        }
        member.due.get_or_insert_with(|| step.after(member.rebalance_timeout));
        Err(RebalanceInProgress)
    }

    fn classic_member(
        &mut self,
        caller: Caller<'_>,
        generation: i32,
        step: &mut Step<'_>,
    ) -> Result<&mut Member, ResponseError> {
        let (_, member) = self.members.identify(caller)?;
        member.classic.as_ref().ok_or(UnknownMemberId)?;
        (member.epoch == generation).then(|| member.renew(step)).ok_or(IllegalGeneration)?;
        Ok(member)
    }
}

/// With the partitions that it says it owns.
fn read_member(client: Client, terms: Terms, world: &World) -> Option<(Member, BTreeSet<Partition>)> {
    let told = embedded::subscription(&terms.protocols.first()?.1)?;
    let mut subscription = Subscription::default();
    subscription.set_topics(told.topics.iter().map(|topic| &**topic));
    let rack = told.rack_id.as_deref().filter(|rack| !rack.is_empty()).map(Name::from);
    let mut member = Member::new(client, rack, terms.rebalance_timeout, subscription);
    member.classic = Some(terms);
    Some((member, resolve(told.owned_partitions.iter().map(|topic| (&**topic.topic, &*topic.partitions)), world)))
}

fn resolve<'a>(topics: impl Iterator<Item = (&'a str, &'a [i32])>, world: &World) -> BTreeSet<Partition> {
    let known = topics.flat_map(|(name, indexes)| Some((world.topic(name)?.owner, indexes)));
    known
        .flat_map(|(owner, indexes)| indexes.iter().map(move |&index| Partition { owner, index: index as u32 }))
        .collect()
}

fn encode(partitions: impl Iterator<Item = Partition>, world: &World) -> Bytes {
    let topics = by_topic(partitions, world).into_iter().map(|(topic, indexes)| {
        TopicPartition::default().with_topic(TopicName(topic.name.clone())).with_partitions(indexes)
    });
    embedded::encode(&ConsumerProtocolAssignment::default().with_assigned_partitions(topics.collect()))
}
