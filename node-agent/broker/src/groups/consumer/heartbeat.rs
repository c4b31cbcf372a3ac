//! What a ConsumerGroupHeartbeat request does to a group. A field that is null has not changed.

use std::collections::BTreeSet;

use ballast_control::GroupId as Partition;
use kafka_protocol::ResponseError::{FencedMemberEpoch, InvalidRequest, UnknownMemberId, UnreleasedInstanceId};
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest as Request, ConsumerGroupHeartbeatResponse as Response};

use super::assignors::Assignor;
use super::member::{AWAY, by_topic};
use super::subscription::Subscription;
use super::{Consumer, Member};
use crate::error::Failure;
use crate::groups::roster::Client;
use crate::groups::world::{millis, owner};
use crate::groups::{Caller, MAX_NAME_BYTES, Name, Origin, Step, text};

const JOINING: i32 = 0;
const UNCHANGED: i32 = -1;

/// The checks that need no group.
pub(crate) fn check_heartbeat(request: &Request, version: i16) -> Result<(), Failure> {
    let joins = request.member_epoch == JOINING;
    let names = [Some(&*request.member_id), request.instance_id.as_deref(), request.rack_id.as_deref()];
    let is_blank = |name: Option<&str>| name.is_some_and(|name| name.trim().is_empty());
    let has_subscription = request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
    let faults = [
        (is_blank(Some(&request.group_id)), "the group id is empty"),
        (is_blank(names[0]) && (version > 0 || !joins), "the member id is empty"),
        (is_blank(names[1]), "the instance id is empty"),
        (is_blank(names[2]), "the rack id is empty"),
        (names.iter().flatten().any(|name| name.len() > MAX_NAME_BYTES), "an id is over 32767 bytes"),
        (request.member_epoch < AWAY, "the member epoch is below -2"),
        (request.member_epoch == AWAY && names[1].is_none(), "only a static member may leave with epoch -2"),
        (joins && request.rebalance_timeout_ms == UNCHANGED, "a join needs a rebalance timeout"),
        (
            joins && request.topic_partitions.as_ref().is_none_or(|owned| !owned.is_empty()),
            "a join needs an empty list of partitions",
        ),
        (joins && !has_subscription, "a join needs topic names or a pattern"),
    ];
    if let Some((_, fault)) = faults.into_iter().find(|(is_faulty, _)| *is_faulty) {
        return Err(Failure::new(InvalidRequest, fault));
    }
    request.server_assignor.as_deref().map(Assignor::named).transpose().map(drop)
}

impl Consumer {
    pub(in crate::groups) fn heartbeat(
        &mut self,
        request: &Request,
        origin: Origin<'_>,
        step: &mut Step<'_>,
    ) -> Result<Response, Failure> {
        let caller = Caller::new(&request.member_id, &request.instance_id);
        let owned = request.topic_partitions.as_ref().map(|topics| {
            let indexes = topics.iter().flat_map(|topic| topic.partitions.iter().map(|&index| (topic.topic_id, index)));
            indexes
                .map(|(topic, index)| Partition { owner: owner(topic), index: index as u32 })
                .collect::<BTreeSet<_>>()
        });
        let (id, earlier) = match request.member_epoch {
            JOINING => self.place(caller, step)?,
            epoch if epoch < JOINING => return self.depart(caller, epoch, step),
            epoch => {
                let (id, member) = self.members.identify(caller)?;
                check_epoch(member, epoch, owned.as_ref())?;
                (id.clone(), Some(id))
            }
        };
        if let Some(member) = self.updated(request, origin, &id, earlier.as_ref())? {
            self.enrol(&id, member, earlier.as_ref(), step)?;
        }
        let has_changed = self.reconcile(&id, owned.as_ref(), step);

        // The assignment is repeated until it is confirmed, since librdkafka does not ask again after a lost reply.
        let member = self.members.get_mut(&id).ok_or(UnknownMemberId)?;
        member.has_confirmed = match &owned {
            Some(owned) => owned.iter().eq(member.assigned.keys()),
            None => member.has_confirmed && !has_changed,
        };
        let is_full = request.rebalance_timeout_ms != UNCHANGED && owned.is_some();
        let assignment = (has_changed || is_full || !member.has_confirmed).then(|| {
            let topics = by_topic(member.assigned.keys().copied(), step.world).into_iter();
            let topics = topics
                .map(|(topic, indexes)| TopicPartitions::default().with_topic_id(topic.id).with_partitions(indexes));
            Assignment::default().with_topic_partitions(topics.collect())
        });
        let interval = step.world.rules.consumer_heartbeat_ms;
        Ok(reply(&id, member.epoch).with_heartbeat_interval_ms(interval).with_assignment(assignment))
    }

    /// The id of a joining member, and of the member whose place it takes, which may be itself.
    fn place(&mut self, caller: Caller<'_>, step: &Step<'_>) -> Result<(Name, Option<Name>), Failure> {
        let id: Name = if caller.member.is_empty() { step.uuid().to_string().into() } else { caller.member.into() };
        if self.members.contains_key(&id) {
            return Ok((id, Some(self.members.identify(caller)?.0)));
        }
        let earlier = self.members.of_instance(caller.instance);
        // A classic static member never says that it leaves.
        if earlier.map(|id| &self.members[id]).is_some_and(|holder| holder.epoch != AWAY && holder.classic.is_none()) {
            return Err(Failure::new(UnreleasedInstanceId, "a member with this instance id has not left the group"));
        }
        Ok((id, earlier.cloned()))
    }

    /// The member as the request describes it, unless that is as it was.
    fn updated(
        &self,
        request: &Request,
        origin: Origin<'_>,
        id: &Name,
        earlier: Option<&Name>,
    ) -> Result<Option<Member>, Failure> {
        let known = earlier.filter(|_| request.member_epoch != JOINING).map(|id| &self.members[id]);
        let tells_nothing = request.rebalance_timeout_ms == UNCHANGED
            && request.subscribed_topic_names.is_none()
            && [&request.rack_id, &request.subscribed_topic_regex, &request.server_assignor]
                .iter()
                .all(|field| field.is_none());
        if known.is_some() && tells_nothing {
            return Ok(None);
        }
        let mut subscription = known.map_or_else(Subscription::default, |known| known.subscription.clone());
        if let Some(topics) = &request.subscribed_topic_names {
            subscription.set_topics(topics.iter().map(|topic| &***topic));
        }
        if let Some(pattern) = &request.subscribed_topic_regex {
            subscription.pattern = Name::from(&**pattern);
            subscription.reader = origin.user.filter(|_| !pattern.is_empty()).map(Name::from);
            self.resolver.check(pattern)?;
        }
        subscription.assignor =
            request.server_assignor.as_deref().map(Assignor::named).transpose()?.or(subscription.assignor);
        let rack = request.rack_id.as_deref().map(Name::from).or_else(|| known?.rack.clone());
        let timeout = match known {
            Some(known) if request.rebalance_timeout_ms == UNCHANGED => known.rebalance_timeout,
            _ => millis(request.rebalance_timeout_ms),
        };
        let instance =
            self.members.get(id).map_or(request.instance_id.as_deref(), |known| known.client.instance.as_deref());
        let is_same = |known: &Member| {
            (&known.rack, known.rebalance_timeout, &known.subscription) == (&rack, timeout, &subscription)
        };
        Ok((!known.is_some_and(is_same))
            .then(|| Member::new(Client::new(origin, instance), rack, timeout, subscription)))
    }

    /// A static member that means to come back keeps its partitions until its session ends.
    fn depart(&mut self, caller: Caller<'_>, epoch: i32, step: &mut Step<'_>) -> Result<Response, Failure> {
        let (id, member) = self.members.identify(caller)?;
        if epoch == AWAY {
            member.epoch = AWAY;
            member.release_revoked(&mut self.owned);
            self.members.changed(&id);
            self.must_store = true;
        } else {
            self.remove(&id, step);
        }
        Ok(reply(&id, epoch))
    }
}

/// The epoch before is taken from a member that missed the reply with the new one, and has released what it had to.
fn check_epoch(member: &Member, epoch: i32, owned: Option<&BTreeSet<Partition>>) -> Result<(), Failure> {
    let has_released = || owned.is_none_or(|owned| owned.iter().all(|held| member.assigned.contains_key(held)));
    let missed_reply = || epoch == member.previous_epoch && epoch < member.epoch && has_released();
    if member.classic.is_none() && (epoch == member.epoch || missed_reply()) {
        return Ok(());
    }
    let cause =
        format!("the member's epoch is {}, not {epoch}; it must release its partitions and join again", member.epoch);
    Err(Failure::new(FencedMemberEpoch, cause))
}

fn reply(id: &str, epoch: i32) -> Response {
    Response::default().with_error_message(None).with_member_id(Some(text(id))).with_member_epoch(epoch)
}
