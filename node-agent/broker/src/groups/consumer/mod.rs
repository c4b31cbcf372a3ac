//! The consumer protocol (KIP-848). The coordinator computes a target for each member, and heartbeats lead the members
//! there one by one. A partition is given only once its last owner has released it.
//!
//! Every change is stored before it is told. A heartbeat that changes nothing writes nothing.

mod assignors;
mod heartbeat;
mod member;
mod mixed;
mod subscription;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::time::Duration;

use ballast_control::{GroupId as Partition, Moment};
use kafka_protocol::ResponseError::{self, IllegalGeneration, StaleMemberEpoch, UnknownMemberId, UnsupportedVersion};
use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use rustc_hash::{FxBuildHasher, FxHashSet};
use serde::{Deserialize, Serialize};

use self::assignors::{Assignor, Candidate};
pub(crate) use self::heartbeat::check_heartbeat;
pub(super) use self::member::Member;
use self::subscription::Resolver;
use super::records::ByProtocol;
use super::roster::Roster;
use super::world::Rules;
use super::{Caller, Committer, Name, Step, World};

/// A group of this size gets a new target at most once in [`CROWD_PAUSE`], however many members come and go.
const CROWD: usize = 100;
const CROWD_PAUSE: Duration = Duration::from_secs(1);
/// About what it takes to hold one partition in a target, an assignment and the set of those that are owned.
const PARTITION_BYTES: usize = 96;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Head {
    /// Rises when the members, their subscriptions or the subscribed topics change.
    epoch: i32,
    /// The epoch that the members' targets were computed for.
    target_epoch: i32,
    /// A hash of the topics, with their sizes, that the targets were computed from.
    target_shape: u64,
    empty_since: Option<i64>,
}

#[derive(Default)]
pub(super) struct Consumer {
    head: Head,
    pub(super) members: Roster<Member>,
    /// The partitions that some member has, or has yet to release.
    owned: FxHashSet<Partition>,
    resolver: Resolver,
    /// The shape of the world that the head was last compared with.
    checked_shape: Option<u64>,
    next_target: Moment,
    must_store: bool,
}

impl Consumer {
    pub(super) fn restore(head: Head, members: BTreeMap<Name, Member>, stored_head: Vec<u8>) -> Self {
        let owned = members.values().flat_map(Member::held).collect();
        Self { head, owned, members: Roster::restore(members, stored_head), ..Self::default() }
    }

    pub(super) fn is_in_use(&self) -> bool {
        !self.members.is_empty()
    }

    pub(super) fn empty_since(&self) -> Option<i64> {
        self.head.empty_since
    }

    pub(super) fn bytes(&mut self, name: &str) -> usize {
        self.members.bytes(name) + self.owned.len() * PARTITION_BYTES + self.resolver.bytes()
    }

    pub(super) fn store(&mut self, step: &mut Step<'_>) {
        if std::mem::take(&mut self.must_store) {
            self.members.store(ByProtocol::<(), _>::Consumer(&self.head).seal(), step);
        }
    }

    fn raise_epoch(&mut self) {
        (self.head.epoch, self.must_store) = (self.head.epoch + 1, true);
    }

    /// Puts in a new member, or one in place of `earlier`, whose partitions it then takes over.
    fn enrol(
        &mut self,
        id: &Name,
        mut member: Member,
        earlier: Option<&Name>,
        step: &mut Step<'_>,
    ) -> Result<(), ResponseError> {
        self.members.admit((id, &member), earlier.map(|id| &**id), step)?;
        let replaced = earlier.and_then(|id| self.members.remove(id));
        if replaced.as_ref().is_none_or(|replaced| replaced.subscription != member.subscription) {
            self.raise_epoch();
        }
        if let Some(replaced) = replaced {
            member.inherit(replaced, earlier != Some(id));
        }
        self.members.insert(id.clone(), member);
        (self.head.empty_since, self.must_store) = (None, true);
        Ok(())
    }

    fn remove(&mut self, id: &str, step: &Step<'_>) {
        for partition in self.members.remove(id).iter().flat_map(Member::held) {
            self.owned.remove(&partition);
        }
        self.raise_epoch();
        if self.members.is_empty() {
            (self.head.empty_since, self.head.target_epoch) = (Some(step.wall), self.head.epoch);
            (self.owned, self.resolver) = Default::default();
        }
    }

    /// Brings the targets up to date with the members and the topics.
    fn retarget(&mut self, step: &Step<'_>) {
        let is_due = self.head.epoch > self.head.target_epoch;
        if !is_due && self.checked_shape == Some(step.world.shape) || step.now < self.next_target {
            return;
        }
        let classes = self.resolver.classes(self.members.values().map(|member| &member.subscription), step.world);
        let shape = FxBuildHasher.hash_one(&classes.topics);
        self.checked_shape = Some(step.world.shape);
        if !is_due {
            if shape == self.head.target_shape {
                return;
            }
            self.raise_epoch();
        }
        let candidates = self.members.values().zip(&classes.of_member).map(|(member, &class)| Candidate {
            instance: member.client.instance.as_deref(),
            class,
            target: &member.target,
        });
        let targets = self.assignor().assign(&candidates.collect::<Vec<_>>(), &classes);
        let changed = self.members.iter_mut().zip(targets).filter(|((_, member), target)| member.target != *target);
        let changed = changed.map(|((id, member), target)| {
            member.target = target;
            id.clone()
        });
        changed.collect::<Vec<_>>().iter().for_each(|id| self.members.changed(id));
        (self.head.target_epoch, self.head.target_shape, self.must_store) = (self.head.epoch, shape, true);
        if self.members.len() >= CROWD {
            self.next_target = step.now + CROWD_PAUSE;
        }
    }

    /// The one that most members ask for.
    fn assignor(&self) -> Assignor {
        let votes =
            |choice| self.members.values().filter(|member| member.subscription.assignor == Some(choice)).count();
        if votes(Assignor::Range) > votes(Assignor::Uniform) { Assignor::Range } else { Assignor::Uniform }
    }

    /// Moves a member towards its target. `owned` is what it says it has. Tells whether it changed.
    fn reconcile(&mut self, id: &Name, owned: Option<&BTreeSet<Partition>>, step: &mut Step<'_>) -> bool {
        self.retarget(step);
        let Some(member) = self.members.get_mut(id) else { return false };
        member.renew(step);
        let has_changed = member.reconcile(self.head.target_epoch, owned, &mut self.owned, step);
        if has_changed {
            self.members.changed(id);
            self.must_store = true;
        }
        has_changed
    }

    pub(super) fn leave(&mut self, callers: &[Caller<'_>], step: &mut Step<'_>) -> Vec<Result<(), ResponseError>> {
        callers.iter().map(|&caller| self.members.leaver(caller).map(|id| self.remove(&id, step))).collect()
    }

    pub(super) fn tick(&mut self, step: &mut Step<'_>) {
        for id in self.members.ids_where(|member| member.deadline() <= step.now) {
            self.remove(&id, step);
        }
        self.members.values().for_each(|member| step.wake_at(member.deadline()));
    }

    pub(super) fn resume(&mut self, now: Moment, rules: &Rules) {
        self.members.iter_mut().for_each(|(_, member)| member.resume(now, rules));
    }

    /// An older epoch will do for partitions that the member has had ever since (KIP-1251).
    pub(super) fn check_commit(
        &self,
        committer: &Committer<'_>,
        mut partitions: impl Iterator<Item = Partition>,
    ) -> Result<(), ResponseError> {
        let (member, epoch) = (self.members.get(committer.caller.member).ok_or(UnknownMemberId)?, committer.epoch);
        if member.classic.is_none() && !committer.knows_member_epochs {
            return Err(UnsupportedVersion);
        }
        let has_had = |partition| member.held_since(partition).is_some_and(|since| since <= epoch);
        if epoch == member.epoch || epoch < member.epoch && partitions.all(has_had) {
            return Ok(());
        }
        Err(if member.classic.is_none() && committer.producer.is_none() { StaleMemberEpoch } else { IllegalGeneration })
    }

    pub(super) fn check_fetch(&self, id: &str, epoch: i32) -> Result<(), ResponseError> {
        let member = self.members.get(id).ok_or(UnknownMemberId)?;
        let stale = if member.classic.is_none() { StaleMemberEpoch } else { IllegalGeneration };
        (epoch == member.epoch).then_some(()).ok_or(stale)
    }

    pub(super) fn subscribed(&mut self, world: &World) -> BTreeSet<Name> {
        let classes = self.resolver.classes(self.members.values().map(|member| &member.subscription), world);
        let existing = classes.topics.iter().flat_map(|&(owner, _)| world.topics.of_owner(owner));
        let named = self.members.values().flat_map(|member| member.subscription.topics.iter().cloned());
        existing.map(|topic| Name::from(&*topic.name)).chain(named).collect()
    }

    pub(super) fn state(&self) -> &'static str {
        if self.members.is_empty() {
            "Empty"
        } else if self.head.epoch > self.head.target_epoch {
            "Assigning"
        } else if self.members.values().all(|member| member.is_settled(self.head.target_epoch)) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    pub(super) fn describe(&self, world: &World) -> DescribedGroup {
        DescribedGroup::default()
            .with_group_state(self.state().into())
            .with_group_epoch(self.head.epoch)
            .with_assignment_epoch(self.head.target_epoch)
            .with_assignor_name(self.assignor().name().into())
            .with_members(self.members.iter().map(|(id, member)| member.describe(id, world)).collect())
    }
}
