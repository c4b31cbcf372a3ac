//! What a JoinGroup request does to a classic group.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError::{
    self, FencedInstanceId, GroupMaxSizeReached, InconsistentGroupProtocol, MemberIdRequired, RebalanceInProgress,
    UnknownMemberId,
};
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::{Classic, Member, Phase};
use crate::groups::roster::Client;
use crate::groups::world::millis;
use crate::groups::{Awaited, Caller, Name, Origin, Step, at_once, text};

/// Real clients offer a handful.
const MAX_PROTOCOLS: usize = 100;

/// What a classic member asks for when it joins.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::groups) struct Terms {
    pub(in crate::groups) session_timeout: Duration,
    pub(in crate::groups) rebalance_timeout: Duration,
    /// With their metadata, in its order of preference. Never empty.
    pub(in crate::groups) protocols: Vec<(Name, Bytes)>,
}

impl Terms {
    /// Fails unless one of its protocols is known to all `others`.
    pub(in crate::groups) fn new<'a>(
        request: &JoinGroupRequest,
        others: impl Iterator<Item = &'a Self> + Clone,
    ) -> Result<Self, ResponseError> {
        let is_shared = |name: &str| others.clone().all(|other| other.metadata(name).is_some());
        if request.protocols.len() > MAX_PROTOCOLS || !request.protocols.iter().any(|offer| is_shared(&offer.name)) {
            return Err(InconsistentGroupProtocol);
        }
        let protocols =
            request.protocols.iter().map(|offer| (Name::from(&*offer.name), Bytes::copy_from_slice(&offer.metadata)));
        let rebalance_ms = Some(request.rebalance_timeout_ms).filter(|&ms| ms != -1);
        Ok(Self {
            session_timeout: millis(request.session_timeout_ms),
            rebalance_timeout: millis(rebalance_ms.unwrap_or(request.session_timeout_ms)),
            protocols: protocols.collect(),
        })
    }

    pub(in crate::groups) fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|(name, _)| **name == *protocol).map(|(_, metadata)| metadata)
    }

    pub(in crate::groups) fn bytes(&self) -> usize {
        self.protocols.iter().map(|(name, metadata)| 64 + name.len() + metadata.len()).sum()
    }
}

/// The reply that has a new member join again with its id, if its version can. A join whose reply is lost then
/// leaves no member behind.
pub(in crate::groups) fn id_required(
    request: &JoinGroupRequest,
    origin: Origin<'_>,
    id: &str,
) -> Option<JoinGroupResponse> {
    let response = JoinGroupResponse::default().with_error_code(MemberIdRequired.code()).with_protocol_name(None);
    (request.member_id.is_empty() && request.group_instance_id.is_none() && origin.version >= 4)
        .then(|| response.with_member_id(text(id)))
}

impl Classic {
    pub(in crate::groups) fn join(
        &mut self,
        request: &JoinGroupRequest,
        origin: Origin<'_>,
        step: &mut Step<'_>,
    ) -> Result<Awaited<JoinGroupResponse>, ResponseError> {
        let caller = Caller::new(&request.member_id, &request.group_instance_id);
        if request.protocol_type.is_empty()
            || !self.members.is_empty() && *self.head.protocol_type != *request.protocol_type
        {
            return Err(InconsistentGroupProtocol);
        }
        let terms = Terms::new(request, self.members.values().map(|member| &member.terms))?;
        let mut member = Member::new(Client::new(origin, caller.instance), terms, Bytes::new());
        let (id, earlier) = match caller.member {
            "" => (member.client.new_member_id(step), self.members.of_instance(caller.instance).cloned()),
            id if caller.instance.is_none() && self.invited.contains_key(id) => (id.into(), None),
            _ => self.members.identify(caller).map(|(id, _)| (id.clone(), Some(id)))?,
        };
        if let Some(known) = earlier.as_ref().and_then(|id| self.members.get(id)) {
            member.assignment = known.assignment.clone();
            member.client.instance = known.client.instance.clone();
        }
        self.members.admit((&id, &member), earlier.as_deref(), step)?;
        if let Some(response) = id_required(request, origin, &id) {
            (self.invited.len() < self.members.vacancies()).then_some(()).ok_or(GroupMaxSizeReached)?;
            self.invited_bytes += id.len();
            self.invited.insert(id, step.after(member.terms.session_timeout));
            return Ok(at_once(response));
        }
        member.renew(step);
        let answer = match earlier {
            None => {
                self.welcome(&id, member, request, step);
                None
            }
            Some(earlier) if earlier == id => self.rejoin(&id, member)?,
            Some(earlier) => self.replace(&earlier, &id, member, origin.version),
        };
        if let Some(answer) = answer {
            return Ok(at_once(answer));
        }
        let (waiter, awaited) = oneshot::channel();
        self.members.get_mut(&id).ok_or(UnknownMemberId)?.joining = Some(waiter);
        self.rebalance(step);
        Ok(awaited)
    }

    fn welcome(&mut self, id: &Name, member: Member, request: &JoinGroupRequest, step: &mut Step<'_>) {
        self.uninvite(id);
        if self.members.is_empty() {
            self.head.protocol_type = Name::from(&*request.protocol_type);
            (self.head.leader, self.head.empty_since) = (id.clone(), None);
        }
        self.members.insert(id.clone(), member);
        self.gather(step);
    }

    pub(super) fn uninvite(&mut self, id: &str) -> bool {
        self.invited.remove(id).inspect(|_| self.invited_bytes -= id.len()).is_some()
    }

    /// A member that asks for nothing new has lost a reply. The leader of a stable group wants to assign again.
    fn rejoin(&mut self, id: &Name, member: Member) -> Result<Option<JoinGroupResponse>, ResponseError> {
        let known = self.members.get_mut(id).ok_or(UnknownMemberId)?;
        let is_repeat = known.terms.protocols == member.terms.protocols;
        known.expires = member.expires;
        if is_repeat
            && (self.head.phase == Phase::Syncing || self.head.phase == Phase::Stable && self.head.leader != *id)
        {
            return Ok(Some(self.joined(id)));
        }
        known.dismiss(RebalanceInProgress);
        if known.terms != member.terms {
            self.members.insert(id.clone(), member);
        }
        Ok(None)
    }

    /// A static member that has restarted takes its old place. A stable group need not rebalance for that.
    fn replace(&mut self, earlier: &Name, id: &Name, member: Member, version: i16) -> Option<JoinGroupResponse> {
        self.members.remove(earlier).into_iter().for_each(|mut replaced| replaced.dismiss(FencedInstanceId));
        self.members.insert(id.clone(), member);
        self.must_store = true;
        let leads = self.head.leader == *earlier;
        if leads {
            self.head.leader = id.clone();
        }
        (self.head.phase == Phase::Stable && self.vote() == self.head.protocol).then(|| match self.joined(id) {
            // Its assignment would be ignored. Before version 9 it can only be kept from knowing that it leads.
            response if leads && version < 9 => response.with_leader(text(earlier)).with_members(Vec::new()),
            response => response.with_skip_assignment(leads),
        })
    }

    /// Of the protocols that all members know, the first choice of most. The leader's order breaks a tie.
    pub(super) fn vote(&self) -> Option<Name> {
        let offers =
            |member: &'_ Member| member.terms.protocols.iter().map(|(name, _)| name.clone()).collect::<Vec<_>>();
        let mut shared = offers(self.members.get(&self.head.leader)?);
        shared.retain(|name| self.members.values().all(|member| member.terms.metadata(name).is_some()));
        let known: BTreeSet<_> = shared.iter().collect();
        let choices = self
            .members
            .values()
            .flat_map(|member| member.terms.protocols.iter().find(|(name, _)| known.contains(name)));
        let choices: Vec<_> = choices.map(|(name, _)| name).collect();
        shared.iter().rev().max_by_key(|name| choices.iter().filter(|choice| *choice == name).count()).cloned()
    }

    /// Only the leader is told the members.
    pub(super) fn joined(&self, id: &Name) -> JoinGroupResponse {
        let protocol = self.head.protocol.as_deref().unwrap_or_default();
        let told = (self.head.leader == *id).then(|| self.members.iter()).into_iter().flatten();
        let members = told.map(|(id, member)| {
            JoinGroupResponseMember::default()
                .with_member_id(text(id))
                .with_group_instance_id(member.client.instance_text())
                .with_metadata(member.terms.metadata(protocol).cloned().unwrap_or_default())
        });
        JoinGroupResponse::default()
            .with_generation_id(self.head.generation)
            .with_protocol_type(Some(text(&self.head.protocol_type)))
            .with_protocol_name(Some(text(protocol)))
            .with_leader(text(&self.head.leader))
            .with_member_id(text(id))
            .with_members(members.collect())
    }
}
