//! The members of a group, under either protocol, and which of them the log has yet to hear of.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::Deref;

use kafka_protocol::ResponseError::{self, FencedInstanceId, GroupMaxSizeReached, UnknownMemberId};
use kafka_protocol::protocol::StrBytes;
use serde::{Deserialize, Serialize};

use super::records::Key;
use super::{Name, Step, text};

const MAX_MEMBERS: usize = 10_000;
/// About what a member takes beside its names, subscriptions and assignments.
pub(super) const MEMBER_BYTES: usize = 512;

/// Where a request came from.
#[derive(Clone, Copy)]
pub(crate) struct Origin<'a> {
    pub(crate) client_id: &'a str,
    /// `None` where there is no login.
    pub(crate) user: Option<&'a str>,
    pub(crate) address: IpAddr,
    pub(crate) version: i16,
}

/// Who a request says it is from.
#[derive(Clone, Copy)]
pub(crate) struct Caller<'a> {
    pub(crate) member: &'a str,
    pub(crate) instance: Option<&'a str>,
}

impl<'a> Caller<'a> {
    pub(crate) fn new(member: &'a str, instance: &'a Option<StrBytes>) -> Self {
        Self { member, instance: instance.as_deref() }
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Client {
    /// Of a static member.
    pub(super) instance: Option<Name>,
    pub(super) id: Name,
    address: IpAddr,
}

impl Client {
    pub(super) fn new(origin: Origin<'_>, instance: Option<&str>) -> Self {
        Self { instance: instance.map(Name::from), id: origin.client_id.into(), address: origin.address }
    }

    /// As Java prints an address.
    pub(super) fn host(&self) -> StrBytes {
        format!("/{}", self.address.to_canonical()).into()
    }

    pub(super) fn instance_text(&self) -> Option<StrBytes> {
        self.instance.as_deref().map(text)
    }

    pub(super) fn new_member_id(&self, step: &Step<'_>) -> Name {
        format!("{:.1000}-{}", self.instance.as_ref().unwrap_or(&self.id), step.uuid()).into()
    }

    pub(super) fn bytes(&self) -> usize {
        MEMBER_BYTES + self.id.len() + self.instance.as_deref().map_or(0, str::len)
    }
}

pub(super) trait Enrolled {
    fn client(&self) -> &Client;
    fn bytes(&self) -> usize;
    fn record(&self) -> Vec<u8>;
}

pub(super) struct Roster<M> {
    members: BTreeMap<Name, M>,
    unstored: BTreeSet<Name>,
    stored_head: Vec<u8>,
    /// `None` after a change.
    bytes: Option<usize>,
}

impl<M> Default for Roster<M> {
    fn default() -> Self {
        Self::restore(BTreeMap::new(), Vec::new())
    }
}

impl<M> Deref for Roster<M> {
    type Target = BTreeMap<Name, M>;

    fn deref(&self) -> &Self::Target {
        &self.members
    }
}

impl<M> Roster<M> {
    pub(super) fn restore(members: BTreeMap<Name, M>, stored_head: Vec<u8>) -> Self {
        Self { members, unstored: BTreeSet::new(), stored_head, bytes: None }
    }

    /// For changes to what is not stored. After any other, call [`Self::changed`].
    pub(super) fn get_mut(&mut self, id: &str) -> Option<&mut M> {
        self.members.get_mut(id)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (&Name, &mut M)> {
        self.members.iter_mut()
    }

    pub(super) fn changed(&mut self, id: &Name) {
        self.unstored.insert(id.clone());
        self.bytes = None;
    }

    pub(super) fn insert(&mut self, id: Name, member: M) {
        self.changed(&id);
        self.members.insert(id, member);
    }

    pub(super) fn remove(&mut self, id: &str) -> Option<M> {
        let (id, member) = self.members.remove_entry(id)?;
        self.changed(&id);
        Some(member)
    }

    pub(super) fn vacancies(&self) -> usize {
        MAX_MEMBERS.saturating_sub(self.len())
    }

    pub(super) fn ids_where(&self, test: impl Fn(&M) -> bool) -> Vec<Name> {
        self.iter().filter(|(_, member)| test(member)).map(|(id, _)| id.clone()).collect()
    }
}

impl<M: Enrolled> Roster<M> {
    pub(super) fn of_instance(&self, instance: Option<&str>) -> Option<&Name> {
        instance?;
        self.iter().find(|(_, member)| member.client().instance.as_deref() == instance).map(|(id, _)| id)
    }

    /// The member that a request is from. A static member that has been replaced is fenced.
    pub(super) fn identify(&mut self, caller: Caller<'_>) -> Result<(Name, &mut M), ResponseError> {
        let is_caller =
            |member: &M| caller.instance.is_none() || member.client().instance.as_deref() == caller.instance;
        let Some((id, _)) = self.get_key_value(caller.member).filter(|(_, member)| is_caller(member)) else {
            return Err(self.of_instance(caller.instance).map_or(UnknownMemberId, |_| FencedInstanceId));
        };
        Ok((id.clone(), self.members.get_mut(caller.member).ok_or(UnknownMemberId)?))
    }

    /// Whom a LeaveGroup request means. An administrator names a static member by its instance alone.
    pub(super) fn leaver(&mut self, caller: Caller<'_>) -> Result<Name, ResponseError> {
        match caller.member {
            "" => self.of_instance(caller.instance).cloned().ok_or(UnknownMemberId),
            _ => self.identify(caller).map(|(id, _)| id),
        }
    }

    /// Whether there is room for `member`, in place of `earlier` if there is one.
    pub(super) fn admit(
        &self,
        (id, member): (&str, &M),
        earlier: Option<&str>,
        step: &mut Step<'_>,
    ) -> Result<(), ResponseError> {
        let earlier = earlier.and_then(|id| Some(id.len() + self.get(id)?.bytes()));
        let growth =
            earlier.map_or(step.group.len(), |_| 0) + (id.len() + member.bytes()).saturating_sub(earlier.unwrap_or(0));
        let fits = (earlier.is_some() || self.vacancies() > 0) && step.admits(growth);
        fits.then_some(()).ok_or(GroupMaxSizeReached)
    }

    /// Each record's key repeats the group's name.
    pub(super) fn bytes(&mut self, group: &str) -> usize {
        let each = self.members.iter().map(|(id, member)| group.len() + id.len() + member.bytes());
        *self.bytes.get_or_insert_with(|| each.sum()) + self.stored_head.len()
    }

    /// Writes the head and the members, as far as they have changed.
    pub(super) fn store(&mut self, head: Vec<u8>, step: &mut Step<'_>) {
        if head != self.stored_head {
            step.write(Key::Head, Some(&head));
            self.stored_head = head;
        }
        for id in std::mem::take(&mut self.unstored) {
            step.write(Key::Member(&id), self.members.get(&id).map(M::record).as_deref());
        }
    }
}
