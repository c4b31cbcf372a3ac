//! One group: its offsets, and its members under whichever protocol it speaks now.

use std::collections::{BTreeMap, BTreeSet};

use ballast_control::{GroupId, Moment};
use kafka_protocol::ResponseError::{self, GroupIdNotFound, GroupSubscribedToTopic, NonEmptyGroup, UnknownMemberId};
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, JoinGroupRequest, JoinGroupResponse,
    SyncGroupRequest, SyncGroupResponse, consumer_group_describe_response, describe_groups_response,
};

use super::classic::{self, CONSUMER_TYPE, Classic};
use super::consumer::{self, Consumer};
use super::records::ByProtocol::{self, Classic as Old, Consumer as New};
use super::records::Key;
use super::world::{Rules, millis};
use super::{Awaited, Caller, Committed, Name, Offsets, Origin, Step, World, at_once};
use crate::error::Failure;

/// About what a group takes beside its name, members and offsets.
const GROUP_BYTES: usize = 1024;

pub(super) type Head = ByProtocol<classic::Head, consumer::Head>;
pub(super) type Member = ByProtocol<classic::Member, consumer::Member>;
pub(super) type Membership = ByProtocol<Classic, Consumer>;

impl Default for Membership {
    fn default() -> Self {
        Old(Classic::default())
    }
}

impl Membership {
    pub(super) fn restore(head: Head, members: BTreeMap<Name, Member>) -> Self {
        let (stored, mut old, mut new) = (head.seal(), BTreeMap::new(), BTreeMap::new());
        for (id, member) in members {
            match member {
                Old(member) => drop(old.insert(id, member)),
                New(member) => drop(new.insert(id, member)),
            }
        }
        match head {
            Old(head) => Old(Classic::restore(head, old, stored)),
            New(head) => New(Consumer::restore(head, new, stored)),
        }
    }
}

/// Calls the method that both protocols have.
macro_rules! either {
    ($membership:expr, $group:ident => $call:expr) => {
        match $membership {
            Old($group) => $call,
            New($group) => $call,
        }
    };
}

/// Who commits offsets.
pub(crate) struct Committer<'a> {
    pub(crate) caller: Caller<'a>,
    /// The generation or member epoch. Negative from a client that is no member.
    pub(crate) epoch: i32,
    /// The id and epoch of a transaction's producer.
    pub(crate) producer: Option<(i64, i16)>,
    /// Whether the request's version has the errors of the consumer protocol.
    pub(crate) knows_member_epochs: bool,
}

impl Committer<'_> {
    pub(super) fn is_anonymous(&self) -> bool {
        self.epoch < 0 && self.caller.member.is_empty() && self.caller.instance.is_none()
    }
}

#[derive(Default)]
pub(crate) struct Group {
    /// From its first member or offset until it is deleted or swept.
    pub(super) exists: bool,
    pub(super) membership: Membership,
    pub(crate) offsets: Offsets,
}

impl Group {
    pub(super) fn member_count(&self) -> usize {
        either!(&self.membership, group => group.members.len())
    }

    pub(super) fn has_members(&self) -> bool {
        either!(&self.membership, group => !group.members.is_empty())
    }

    pub(super) fn bytes(&mut self, name: &str) -> usize {
        GROUP_BYTES + name.len() + self.offsets.bytes(name) + either!(&mut self.membership, group => group.bytes(name))
    }

    /// Ends every step.
    pub(super) fn conclude(&mut self, step: &mut Step<'_>) {
        either!(&mut self.membership, group => group.store(step));
        if let New(group) = &self.membership
            && let Some(mut classic) = group.downgrade(step)
        {
            classic.store(step);
            self.membership = Old(classic);
        }
        self.exists |= !self.offsets.is_empty() || either!(&self.membership, group => group.is_in_use());
    }

    pub(super) fn resume(&mut self, now: Moment, rules: &Rules) {
        match &mut self.membership {
            Old(group) => group.resume(now),
            New(group) => group.resume(now, rules),
        }
    }

    pub(super) fn tick(&mut self, step: &mut Step<'_>) {
        either!(&mut self.membership, group => group.tick(step));
    }

    pub(crate) fn join(
        &mut self,
        request: &JoinGroupRequest,
        origin: Origin<'_>,
        step: &mut Step<'_>,
    ) -> Result<Awaited<JoinGroupResponse>, ResponseError> {
        if !step.world.rules.classic_sessions.contains(&millis(request.session_timeout_ms)) {
            return Err(ResponseError::InvalidSessionTimeout);
        }
        match &mut self.membership {
            Old(group) => group.join(request, origin, step),
            New(group) if group.is_in_use() => group.classic_join(request, origin, step).map(at_once),
            New(empty) => {
                let mut group = Classic::after(empty.empty_since());
                let joined = group.join(request, origin, step)?;
                self.membership = Old(group);
                Ok(joined)
            }
        }
    }

    pub(crate) fn sync(
        &mut self,
        request: &SyncGroupRequest,
        step: &mut Step<'_>,
    ) -> Result<Awaited<SyncGroupResponse>, ResponseError> {
        match &mut self.membership {
            Old(group) => group.sync(request, step),
            New(group) => group.classic_sync(request, step).map(at_once),
        }
    }

    pub(crate) fn heartbeat(
        &mut self,
        caller: Caller<'_>,
        generation: i32,
        step: &mut Step<'_>,
    ) -> Result<(), ResponseError> {
        either!(&mut self.membership, group => group.classic_heartbeat(caller, generation, step))
    }

    /// The outcome for each of `callers`.
    pub(crate) fn leave(&mut self, callers: &[Caller<'_>], step: &mut Step<'_>) -> Vec<Result<(), ResponseError>> {
        either!(&mut self.membership, group => group.leave(callers, step))
    }

    /// Takes a request that has passed [`consumer::check_heartbeat`].
    pub(crate) fn consumer_heartbeat(
        &mut self,
        request: &ConsumerGroupHeartbeatRequest,
        origin: Origin<'_>,
        step: &mut Step<'_>,
    ) -> Result<ConsumerGroupHeartbeatResponse, Failure> {
        match &mut self.membership {
            New(group) => group.heartbeat(request, origin, step),
            Old(_) if request.member_epoch != 0 => Err(not_found(&step.group, self.exists.then_some("consumer"))),
            Old(classic) => {
                let mut group = Consumer::upgrade(classic, step)?;
                let response = group.heartbeat(request, origin, step)?;
                classic.dismiss_waiters();
                self.membership = New(group);
                Ok(response)
            }
        }
    }

    /// Whether the committer may commit for these partitions. If so, [`Self::commit`] takes each offset.
    pub(crate) fn check_commit(
        &mut self,
        committer: &Committer<'_>,
        partitions: impl Iterator<Item = GroupId>,
        step: &mut Step<'_>,
    ) -> Result<(), ResponseError> {
        let knows_more = committer.knows_member_epochs && committer.producer.is_none();
        let has_members = self.has_members();
        match &mut self.membership {
            _ if committer.epoch < 0 && !has_members => Ok(()),
            _ if !self.exists => Err(if knows_more { GroupIdNotFound } else { ResponseError::IllegalGeneration }),
            // Old producers name no member.
            _ if committer.is_anonymous() => committer.producer.map(drop).ok_or(UnknownMemberId),
            Old(group) => group.check_commit(committer, step),
            New(group) => group.check_commit(committer, partitions),
        }
    }

    pub(crate) fn commit(
        &mut self,
        committer: &Committer<'_>,
        partition: (&str, i32),
        committed: Committed,
        step: &mut Step<'_>,
    ) -> Result<(), ResponseError> {
        self.offsets.commit(partition, committed, committer.producer, step)
    }

    pub(crate) fn check_fetch(&self, member: &str, epoch: i32) -> Result<(), ResponseError> {
        match &self.membership {
            New(group) if !member.is_empty() || epoch >= 0 => group.check_fetch(member, epoch),
            _ => Ok(()),
        }
    }

    /// The topics that members may be reading. `None` if that could be any.
    fn subscribed(&mut self, world: &World) -> Option<BTreeSet<Name>> {
        match &mut self.membership {
            Old(group) => group.subscribed(),
            New(group) => Some(group.subscribed(world)),
        }
    }

    /// The outcome for each topic.
    pub(crate) fn delete_offsets<'a>(
        &mut self,
        topics: impl Iterator<Item = (&'a str, Vec<i32>)>,
        step: &mut Step<'_>,
    ) -> Result<Vec<Result<(), ResponseError>>, ResponseError> {
        self.exists.then_some(()).ok_or(GroupIdNotFound)?;
        if self.has_members() && self.protocol_type() != CONSUMER_TYPE {
            return Err(NonEmptyGroup);
        }
        let subscribed = self.subscribed(step.world);
        let outcomes = topics.map(|(topic, partitions)| {
            subscribed.as_ref().filter(|topics| !topics.contains(topic)).ok_or(GroupSubscribedToTopic)?;
            partitions.into_iter().for_each(|partition| self.offsets.delete((topic, partition), step));
            Ok(())
        });
        Ok(outcomes.collect())
    }

    pub(crate) fn delete(&mut self, step: &mut Step<'_>) -> Result<(), ResponseError> {
        self.exists.then_some(()).ok_or(GroupIdNotFound)?;
        if self.has_members() {
            return Err(NonEmptyGroup);
        }
        self.offsets.delete_all(step);
        step.write(Key::Head, None);
        *self = Self::default();
        Ok(())
    }

    /// An offset is kept while its topic is subscribed to, and for the retention time after both its commit and the
    /// last member's leaving. A group goes with its last offset.
    pub(super) fn sweep(&mut self, step: &mut Step<'_>) {
        if !self.offsets.is_empty() {
            let subscribed = self.subscribed(step.world);
            let empty_since = either!(&self.membership, group => group.empty_since()).unwrap_or(i64::MIN);
            let (wall, retention) = (step.wall, step.world.rules.retention_ms);
            let has_expired = |topic: &str, committed: &Committed| {
                subscribed.as_ref().is_some_and(|topics| !topics.contains(topic))
                    && wall >= committed.expiry.unwrap_or(committed.time.max(empty_since) + retention)
            };
            self.offsets.sweep(has_expired, step);
        }
        if self.offsets.is_empty() && !either!(&self.membership, group => group.is_in_use()) {
            self.delete(step).ok();
        }
    }

    pub(crate) fn kind(&self) -> &'static str {
        if matches!(self.membership, Old(_)) { "classic" } else { "consumer" }
    }

    pub(crate) fn state(&self) -> &'static str {
        either!(&self.membership, group => group.state())
    }

    pub(crate) fn protocol_type(&self) -> &str {
        match &self.membership {
            Old(group) => &group.head.protocol_type,
            New(_) => CONSUMER_TYPE,
        }
    }

    pub(crate) fn describe_classic(
        group: Option<&Self>,
        name: &str,
    ) -> Result<describe_groups_response::DescribedGroup, Failure> {
        match group.map(|group| &group.membership) {
            Some(Old(group)) => Ok(group.describe()),
            other => Err(not_found(name, other.map(|_| "classic"))),
        }
    }

    pub(crate) fn describe_consumer(
        group: Option<&Self>,
        name: &str,
        world: &World,
    ) -> Result<consumer_group_describe_response::DescribedGroup, Failure> {
        match group.map(|group| &group.membership) {
            Some(New(group)) => Ok(group.describe(world)),
            other => Err(not_found(name, other.map(|_| "consumer"))),
        }
    }
}

/// `wanted` is the kind of group that was asked for, if one of the other kind exists.
fn not_found(name: &str, wanted: Option<&str>) -> Failure {
    let reason = wanted.map_or("does not exist".into(), |kind| format!("does not use the {kind} protocol"));
    Failure::new(GroupIdNotFound, format!("the group {name:.1000} {reason}"))
}
