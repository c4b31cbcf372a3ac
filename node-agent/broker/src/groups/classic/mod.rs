//! The classic protocol. All members join, one of them assigns, and all fetch their share by a sync.
//!
//! The group is stored when a member goes, when all have joined and when the assignment arrives. A join that only
//! waits is not: its client repeats it to the next coordinator.

pub(super) mod embedded;
mod join;
mod rebalance;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ballast_control::Moment;
use bytes::Bytes;
use kafka_protocol::ResponseError::{self, IllegalGeneration, InconsistentGroupProtocol, RebalanceInProgress};
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::{JoinGroupResponse, SyncGroupRequest, SyncGroupResponse};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

pub(super) use self::join::{Terms, id_required};
use super::records::ByProtocol;
use super::roster::{Client, Enrolled, MEMBER_BYTES, Roster};
use super::{Awaited, Caller, Committer, Name, Step, Waiter, at_once, tell, text};

/// The protocol type whose subscriptions and assignments the coordinator can read.
pub(super) const CONSUMER_TYPE: &str = "consumer";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Phase {
    #[default]
    Empty,
    Joining,
    Syncing,
    Stable,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Head {
    phase: Phase,
    pub(super) generation: i32,
    pub(super) protocol_type: Name,
    pub(super) protocol: Option<Name>,
    leader: Name,
    empty_since: Option<i64>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Member {
    pub(super) client: Client,
    pub(super) terms: Terms,
    /// The last that it was given.
    pub(super) assignment: Bytes,
    #[serde(skip)]
    expires: Moment,
    #[serde(skip)]
    joining: Option<Waiter<JoinGroupResponse>>,
    #[serde(skip)]
    syncing: Option<Waiter<SyncGroupResponse>>,
    #[serde(skip)]
    owes_sync: bool,
}

impl Member {
    pub(super) fn new(client: Client, terms: Terms, assignment: Bytes) -> Self {
        Self { client, terms, assignment, expires: Moment(0), joining: None, syncing: None, owes_sync: false }
    }

    fn renew(&mut self, step: &mut Step<'_>) {
        self.expires = step.after(self.terms.session_timeout);
    }

    /// It cannot send heartbeats meanwhile.
    fn is_waiting(&self) -> bool {
        self.joining.is_some() || self.syncing.is_some()
    }

    fn dismiss(&mut self, error: ResponseError) {
        tell(self.joining.take(), Err(error));
        tell(self.syncing.take(), Err(error));
    }
}

impl Enrolled for Member {
    fn client(&self) -> &Client {
        &self.client
    }

    fn bytes(&self) -> usize {
        self.client.bytes() + self.terms.bytes() + self.assignment.len()
    }

    fn record(&self) -> Vec<u8> {
        ByProtocol::<_, ()>::Classic(self).seal()
    }
}

#[derive(Default)]
pub(super) struct Classic {
    pub(super) head: Head,
    pub(super) members: Roster<Member>,
    /// Ids that were handed out for a second join, until they lapse. A rebalance waits for them.
    invited: BTreeMap<Name, Moment>,
    invited_bytes: usize,
    /// For all to join, or to sync.
    deadline: Option<Moment>,
    /// While an empty group's first rebalance waits for more members: the latest that it may end.
    gathering: Option<Moment>,
    must_store: bool,
}

impl Classic {
    pub(super) fn restore(head: Head, members: BTreeMap<Name, Member>, stored_head: Vec<u8>) -> Self {
        Self { head, members: Roster::restore(members, stored_head), ..Self::default() }
    }

    /// In place of an empty group of the other protocol.
    pub(super) fn after(empty_since: Option<i64>) -> Self {
        Self { head: Head { empty_since, ..Head::default() }, must_store: true, ..Self::default() }
    }

    /// In place of a group of the other protocol that has only classic members left.
    pub(super) fn of_consumers(generation: i32, members: Vec<(Name, Member)>, step: &mut Step<'_>) -> Self {
        let head = Head { phase: Phase::Stable, generation, protocol_type: CONSUMER_TYPE.into(), ..Head::default() };
        let mut group = Self { head, must_store: true, ..Self::default() };
        for (id, mut member) in members {
            member.renew(step);
            group.members.insert(id, member);
        }
        group.rebalance(step);
        group
    }

    pub(super) fn is_in_use(&self) -> bool {
        !self.members.is_empty() || !self.invited.is_empty()
    }

    pub(super) fn empty_since(&self) -> Option<i64> {
        self.head.empty_since
    }

    pub(super) fn bytes(&mut self, name: &str) -> usize {
        self.members.bytes(name) + self.invited_bytes + self.invited.len() * MEMBER_BYTES
    }

    pub(super) fn store(&mut self, step: &mut Step<'_>) {
        if std::mem::take(&mut self.must_store) {
            self.members.store(ByProtocol::<_, ()>::Classic(&self.head).seal(), step);
        }
    }

    pub(super) fn dismiss_waiters(&mut self) {
        self.members.iter_mut().for_each(|(_, member)| member.dismiss(RebalanceInProgress));
    }

    fn rebalance_timeout(&self) -> Duration {
        self.members.values().map(|member| member.terms.rebalance_timeout).max().unwrap_or_default()
    }

    fn current(&mut self, caller: Caller<'_>, generation: i32) -> Result<&mut Member, ResponseError> {
        let (_, member) = self.members.identify(caller)?;
        (generation == self.head.generation).then_some(member).ok_or(IllegalGeneration)
    }

    pub(super) fn classic_heartbeat(
        &mut self,
        caller: Caller<'_>,
        generation: i32,
        step: &mut Step<'_>,
    ) -> Result<(), ResponseError> {
        self.current(caller, generation)?.renew(step);
        if self.head.phase == Phase::Joining { Err(RebalanceInProgress) } else { Ok(()) }
    }

    /// Members commit while they prepare to join, but own nothing between the join and the sync.
    pub(super) fn check_commit(&mut self, committer: &Committer<'_>, step: &mut Step<'_>) -> Result<(), ResponseError> {
        let phase = self.head.phase;
        let member = self.current(committer.caller, committer.epoch)?;
        match committer.producer {
            None if phase == Phase::Syncing => return Err(RebalanceInProgress),
            None => member.renew(step),
            Some(_) => {}
        }
        Ok(())
    }

    pub(super) fn sync(
        &mut self,
        request: &SyncGroupRequest,
        step: &mut Step<'_>,
    ) -> Result<Awaited<SyncGroupResponse>, ResponseError> {
        let (caller, head) = (Caller::new(&request.member_id, &request.group_instance_id), &self.head);
        let (phase, is_leader) = (head.phase, *head.leader == *caller.member);
        let agrees = agrees(request, &head.protocol_type, head.protocol.as_deref());
        let response = synced(&head.protocol_type, head.protocol.as_deref());
        let member = self.current(caller, request.generation_id)?;
        agrees?;
        if phase == Phase::Joining {
            return Err(RebalanceInProgress);
        }
        member.owes_sync = false;
        member.renew(step);
        if phase == Phase::Stable {
            return Ok(at_once(response.with_assignment(member.assignment.clone())));
        }
        let (waiter, awaited) = oneshot::channel();
        tell(member.syncing.replace(waiter), Err(RebalanceInProgress));
        if is_leader {
            self.assign(request, &response, step);
        }
        Ok(awaited)
    }

    /// A member that the leader left out gets an empty assignment.
    fn assign(&mut self, request: &SyncGroupRequest, response: &SyncGroupResponse, step: &mut Step<'_>) {
        let shares: BTreeMap<_, _> =
            request.assignments.iter().map(|share| (&*share.member_id, &*share.assignment)).collect();
        let share = |id: &str| shares.get(id).copied().unwrap_or_default();
        let (old, new) = self
            .members
            .iter()
            .fold((0, 0), |(old, new), (id, member)| (old + member.assignment.len(), new + share(id).len()));
        if !step.admits(new.saturating_sub(old)) {
            return self.rebalance(step);
        }
        let mut changed = Vec::new();
        for (id, member) in self.members.iter_mut() {
            if member.assignment != share(id) {
                member.assignment = Bytes::copy_from_slice(share(id));
                changed.push(id.clone());
            }
            if let Some(waiter) = member.syncing.take() {
                waiter.send(Ok(response.clone().with_assignment(member.assignment.clone()))).ok();
                member.renew(step);
            }
        }
        changed.iter().for_each(|id| self.members.changed(id));
        (self.head.phase, self.must_store) = (Phase::Stable, true);
    }

    /// The topics that members read, if they are consumers and have settled on a protocol.
    pub(super) fn subscribed(&self) -> Option<BTreeSet<Name>> {
        let mut topics = BTreeSet::new();
        for member in self.members.values() {
            let protocol = self.head.protocol.as_deref().filter(|_| *self.head.protocol_type == *CONSUMER_TYPE)?;
            let subscription = embedded::subscription(member.terms.metadata(protocol)?)?;
            topics.extend(subscription.topics.iter().map(|topic| Name::from(&**topic)));
        }
        Some(topics)
    }

    pub(super) fn state(&self) -> &'static str {
        match self.head.phase {
            Phase::Empty => "Empty",
            Phase::Joining => "PreparingRebalance",
            Phase::Syncing => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    /// Only a stable group tells its protocol and its assignments.
    pub(super) fn describe(&self) -> DescribedGroup {
        let protocol = self.head.protocol.as_deref().filter(|_| self.head.phase == Phase::Stable);
        let members = self.members.iter().map(|(id, member)| {
            DescribedGroupMember::default()
                .with_member_id(text(id))
                .with_group_instance_id(member.client.instance_text())
                .with_client_id(text(&member.client.id))
                .with_client_host(member.client.host())
                .with_member_metadata(
                    protocol.and_then(|name| member.terms.metadata(name)).cloned().unwrap_or_default(),
                )
                .with_member_assignment(protocol.map(|_| member.assignment.clone()).unwrap_or_default())
        });
        DescribedGroup::default()
            .with_group_state(self.state().into())
            .with_protocol_type(text(&self.head.protocol_type))
            .with_protocol_data(text(protocol.unwrap_or_default()))
            .with_members(members.collect())
    }
}

/// Whether a sync names the protocol that its join was told, if it names one.
pub(super) fn agrees(
    request: &SyncGroupRequest,
    protocol_type: &str,
    protocol: Option<&str>,
) -> Result<(), ResponseError> {
    let agrees = request.protocol_type.as_deref().is_none_or(|named| named == protocol_type)
        && (request.protocol_name.is_none() || request.protocol_name.as_deref() == protocol);
    agrees.then_some(()).ok_or(InconsistentGroupProtocol)
}

pub(super) fn synced(protocol_type: &str, protocol: Option<&str>) -> SyncGroupResponse {
    SyncGroupResponse::default().with_protocol_type(Some(text(protocol_type))).with_protocol_name(protocol.map(text))
}
