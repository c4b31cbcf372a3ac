//! A leader's unfinished commits, and the keys that they hold.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ballast_control::{Epoch, OwnerId};
use ballast_query::{Filter, document};
use bytes::Bytes;
use rustc_hash::{FxBuildHasher, FxHashMap};
use tokio::sync::Notify;

use super::departures::Departures;
use super::pins::Pins;
use super::records::{self, Part};
use crate::execute;
use crate::holding::Holding;
use crate::protocol::{Failure, Outcome, Retry, Txn};
use crate::store::Source;

/// A coordinator takes its router for dead after this long.
pub(super) const OPEN_TIME: Duration = Duration::from_secs(3);
/// A participant asks the coordinator after this long.
const DOUBT_TIME: Duration = Duration::from_secs(1);
/// How long nothing is prepared in a collection whose new version had to wait.
const DRAIN_TIME: Duration = Duration::from_secs(1);
/// Beyond these no commit begins or prepares, and inserts go one shard at a time.
const MAX_COMMITS: usize = 4096;
const MAX_CLAIMS: usize = 500_000;

/// The hash of something that one commit holds at a time. A collision only makes a write wait.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Claim(u64);

impl Claim {
    pub(crate) fn key(collection: OwnerId, key: &[u8]) -> Self {
        Self::of((collection, key))
    }

    /// A retry must not run while it is unknown what the first try did.
    pub(crate) fn session(retry: Retry) -> Self {
        Self::of(retry.session)
    }

    fn of(thing: impl Hash) -> Self {
        Self(FxBuildHasher.hash_one(thing))
    }
}

/// The coordinator's half of a move.
pub(crate) struct Departure {
    pub(crate) collection: OwnerId,
    /// `None` for an upsert.
    pub(crate) old: Option<Bytes>,
    pub(crate) outcome: Outcome,
    pub(crate) image: Option<Bytes>,
}

enum Role {
    Coordinator(Option<Departure>),
    Participant { collection: OwnerId, arrival: Option<Bytes> },
}

struct Pending {
    role: Role,
    /// Zero if it was loaded from the store.
    serial: u64,
    touched: Instant,
    claims: Vec<Claim>,
}

/// Open commits live only here. Prepared ones are loaded from the store at the start of an epoch.
pub(crate) struct Table {
    shard: OwnerId,
    /// `None` until it is loaded.
    epoch: Option<Epoch>,
    serial: u64,
    pending: BTreeMap<Txn, Pending>,
    claims: FxHashMap<Claim, Txn>,
    may_have_decisions: bool,
    /// When each collection's new version last had to wait.
    draining: FxHashMap<OwnerId, Instant>,
    pub(crate) departures: Departures,
    pub(crate) pins: Pins,
    /// Wakes those who wait for a key or a pin.
    pub(crate) released: Arc<Notify>,
}

impl Default for Table {
    fn default() -> Self {
        Self {
            shard: OwnerId::default(),
            epoch: None,
            serial: 0,
            pending: BTreeMap::new(),
            claims: FxHashMap::default(),
            may_have_decisions: true,
            draining: FxHashMap::default(),
            departures: Departures::since(Instant::now()),
            pins: Pins::default(),
            released: Arc::default(),
        }
    }
}

impl Table {
    pub(crate) fn is_loaded(&self, epoch: Epoch) -> bool {
        self.epoch == Some(epoch)
    }

    /// `head` must have all that earlier epochs committed.
    pub(crate) fn load(
        &mut self,
        (shard, epoch): (OwnerId, Epoch),
        head: &impl Source,
        holdings: &FxHashMap<OwnerId, Arc<Holding>>,
        now: Instant,
    ) -> Result<(), Failure> {
        let (pins, released) = (std::mem::take(&mut self.pins), self.released.clone());
        *self =
            Self { shard, serial: self.serial, departures: Departures::since(now), pins, released, ..Self::default() };
        for part in records::parts(head, None) {
            let (_, part) = part?;
            let mut claims = Vec::new();
            if let Some(ownership) = holdings.get(&part.collection).and_then(|holding| holding.ownership().ok()) {
                for (_, new) in &part.inserts {
                    claims.extend(execute::claims_of(part.collection, ownership, document(new)?)?);
                }
            }
            self.hold(part.txn, part.role(), claims.into_iter().chain(part.retry.map(Claim::session)), now);
        }
        self.pending.values_mut().for_each(|pending| pending.serial = 0);
        self.epoch = Some(epoch);
        Ok(())
    }

    /// The log has refused entries that this reflects. Loading it again aborts the open commits, which is always safe.
    pub(crate) fn distrust(&mut self) {
        self.epoch = None;
    }

    pub(crate) fn is_idle(&self, epoch: Epoch) -> bool {
        self.is_loaded(epoch) && self.pending.is_empty() && !self.may_have_decisions && self.pins.is_empty()
    }

    /// Only a leader that has caught up with a commit's epoch can tell how it ended.
    pub(crate) fn can_answer_for(&self, txn: Txn) -> bool {
        txn.coordinator == self.shard && Some(txn.epoch) <= self.epoch
    }

    pub(crate) fn open(
        &mut self,
        departure: Option<Departure>,
        claims: impl IntoIterator<Item = Claim>,
        now: Instant,
    ) -> Result<Txn, Failure> {
        let epoch = self.epoch.filter(|_| self.has_room()).ok_or(Failure::Blocked)?;
        let txn = Txn { coordinator: self.shard, epoch, serial: self.serial + 1 };
        self.hold(txn, Role::Coordinator(departure), claims, now);
        Ok(txn)
    }

    /// Whether the commit can still be decided. If so, its router has shown that it lives.
    pub(crate) fn renew(&mut self, txn: Txn, now: Instant) -> bool {
        self.pending.get_mut(&txn).map(|pending| pending.touched = now).is_some()
    }

    pub(crate) fn take_departure(&mut self, txn: Txn) -> Option<Departure> {
        let Role::Coordinator(departure) = &mut self.pending.get_mut(&txn)?.role else { return None };
        departure.take()
    }

    /// Takes the keys of the last insert of a part.
    pub(crate) fn prepare(&mut self, part: &Part, claims: Vec<Claim>, now: Instant) {
        self.hold(part.txn, part.role(), claims.into_iter().chain(part.retry.map(Claim::session)), now);
    }

    fn hold(&mut self, txn: Txn, role: Role, claims: impl IntoIterator<Item = Claim>, now: Instant) {
        self.serial += 1;
        let new = Pending { role, serial: self.serial, touched: now, claims: Vec::new() };
        let pending = self.pending.entry(txn).or_insert(new);
        pending.touched = now;
        pending.claims.extend(claims.into_iter().filter(|&claim| self.claims.insert(claim, txn).is_none()));
    }

    /// Closes an open commit, or ends a prepared one.
    pub(crate) fn release(&mut self, txn: Txn) {
        let Some(pending) = self.pending.remove(&txn) else { return };
        for claim in pending.claims {
            self.claims.remove(&claim);
        }
        self.released.notify_waiters();
    }

    pub(super) fn is_pending(&self, txn: Txn) -> bool {
        self.pending.contains_key(&txn)
    }

    pub(crate) fn holds_any(&self) -> bool {
        !self.claims.is_empty()
    }

    pub(crate) fn holder(&self, claim: Claim) -> Option<Txn> {
        self.claims.get(&claim).copied()
    }

    fn has_room(&self) -> bool {
        self.pending.len() < MAX_COMMITS && self.claims.len() < MAX_CLAIMS
    }

    pub(crate) fn may_prepare(&self, collection: OwnerId, now: Instant) -> bool {
        self.has_room() && self.draining.get(&collection).is_none_or(|&since| now > since + DRAIN_TIME)
    }

    /// Prepared inserts were checked against the present version of their collection, so a new one must wait for them.
    pub(crate) fn admit_version(&mut self, id: OwnerId, now: Instant) -> Result<(), Failure> {
        let waits = self.roles().any(|role| matches!(role, Role::Participant { collection, .. } if *collection == id));
        if waits {
            self.draining.insert(id, now);
            return Err(Failure::Blocked);
        }
        self.draining.remove(&id);
        Ok(())
    }

    /// Marks the present, for [`Self::arrivals`].
    pub(crate) fn serial(&self) -> u64 {
        self.serial
    }

    /// The documents that may have left their old shard, and do not show here yet. Those that were prepared after
    /// `serial` are left out, or a busy collection would hold a request for ever.
    pub(crate) fn arrivals(&self, id: OwnerId, serial: u64) -> impl Iterator<Item = &Bytes> {
        self.pending.values().filter(move |pending| pending.serial <= serial).filter_map(move |pending| match &pending
            .role
        {
            Role::Participant { collection, arrival } if *collection == id => arrival.as_ref(),
            _ => None,
        })
    }

    pub(crate) fn expects_match(&self, collection: OwnerId, serial: u64, filter: &Filter) -> bool {
        self.arrivals(collection, serial).any(|arrival| super::departures::may_match(filter, arrival))
    }

    pub(crate) fn has_departure(&self, id: OwnerId) -> bool {
        self.roles().any(|role| matches!(role, Role::Coordinator(Some(departure)) if departure.collection == id))
    }

    fn roles(&self) -> impl Iterator<Item = &Role> {
        self.pending.values().map(|pending| &pending.role)
    }

    /// Closes the commits whose routers have gone silent, and lists the prepared ones that are in doubt.
    pub(super) fn expire(&mut self, now: Instant) -> Vec<Txn> {
        let (mut abandoned, mut in_doubt) = (Vec::new(), Vec::new());
        for (&txn, pending) in &self.pending {
            match pending.role {
                Role::Coordinator(_) if now >= pending.touched + OPEN_TIME => abandoned.push(txn),
                Role::Participant { .. } if pending.serial == 0 || now >= pending.touched + DOUBT_TIME => {
                    in_doubt.push(txn);
                }
                _ => {}
            }
        }
        abandoned.into_iter().for_each(|txn| self.release(txn));
        self.pins.expire(now);
        self.draining.retain(|_, since| now <= *since + DRAIN_TIME);
        in_doubt
    }

    pub(super) fn note_decision(&mut self) {
        self.may_have_decisions = true;
    }

    pub(super) fn note_no_decisions(&mut self) {
        self.may_have_decisions = false;
    }
}

impl Part {
    fn role(&self) -> Role {
        let arrival = self.inserts.first().filter(|_| self.is_arrival).map(|(_, document)| document.clone());
        Role::Participant { collection: self.collection, arrival }
    }
}
