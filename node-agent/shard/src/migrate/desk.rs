//! What a leader keeps in memory about its migration. It is lost with the epoch.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ballast_control::key::KeyRange;
use ballast_control::messages::Progress;
use ballast_control::{Epoch, OwnerId, ids};
use parking_lot::Mutex;

use super::source::Copier;
use crate::derived::Luggage;
use crate::entry::{Entry, Operation};
use crate::protocol::Phase;

/// A session that has more changes to remember is given up.
const MAX_CHANGED_BYTES: usize = 64 << 20;
const KEY_OVERHEAD_BYTES: usize = 48;
/// Writes go on after this long without a word from the recipient.
const HUSH_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Desk {
    pub(super) session: Option<Session>,
    pub(super) arrival: Option<Arrival>,
}

/// The donor's side.
pub(super) struct Session {
    pub(super) id: u64,
    collection: OwnerId,
    /// The locators that may belong to the chunk.
    locators: KeyRange,
    pub(super) copier: Option<Arc<Mutex<Copier>>>,
    changed: BTreeSet<Vec<u8>>,
    /// Clients' sessions whose receipts have yet to be pulled.
    pub(super) clients: BTreeSet<[u8; 16]>,
    locator_bytes: usize,
    pub(super) luggage: Luggage,
    hush: Option<(Hush, Instant)>,
}

/// How much of a collection's writes the donor holds back. Each level lets the work end that the next must not meet.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum Hush {
    NoPrepares,
    OnlyDecisions,
    Frozen,
}

/// The recipient's side.
pub(super) struct Arrival {
    pub(super) id: Epoch,
    pub(super) began: Instant,
    pub(super) done: u64,
    pub(super) total: u64,
    pub(super) is_cloned: bool,
}

impl Desk {
    /// Hears of each entry as the leader logs it.
    #[inline]
    pub(crate) fn note(&mut self, entry: &Entry<'_>) {
        if let Some(session) = self.session.as_mut().filter(|session| session.collection == entry.collection) {
            session.note(entry);
            self.session.take_if(|session| session.bytes() > MAX_CHANGED_BYTES);
        }
    }

    #[inline]
    pub(crate) fn holds_back(&self, collection: OwnerId, phase: &Phase, now: Instant) -> bool {
        let Some((hush, since)) = self.session.as_ref().filter(|it| it.collection == collection).and_then(|it| it.hush)
        else {
            return false;
        };
        let from = match phase {
            Phase::Prepare { .. } => Hush::NoPrepares,
            Phase::Direct => Hush::OnlyDecisions,
            Phase::Decide(..) => Hush::Frozen,
        };
        hush >= from && now < since + HUSH_TIME
    }

    pub(crate) fn progress(&self) -> Option<(Epoch, Progress)> {
        let &Arrival { id, began, done, total, is_cloned } = self.arrival.as_ref()?;
        let per_second = (done as f64 / began.elapsed().as_secs_f64()) as u64;
        Some((id, Progress { done, total: if is_cloned { done } else { total.max(done) }, per_second }))
    }
}

impl Session {
    pub(super) fn new(collection: OwnerId, locators: KeyRange) -> Self {
        let (copier, changed, clients, locator_bytes, luggage, hush) = Default::default();
        Self { id: ids::random(), collection, locators, copier, changed, clients, locator_bytes, luggage, hush }
    }

    fn note(&mut self, entry: &Entry<'_>) {
        self.luggage.note(entry);
        self.clients.extend(entry.receipt.as_ref().map(|receipt| receipt.retry.session));
        if let Operation::Insert { key, .. } | Operation::Update { key, .. } | Operation::Delete { key, .. } =
            &entry.operation
            && let locator = [key.shard_key.0, key.id.0].concat()
            && self.locators.contains(&locator)
        {
            let bytes = locator.len();
            self.locator_bytes += if self.changed.insert(locator) { bytes } else { 0 };
        }
    }

    fn bytes(&self) -> usize {
        self.locator_bytes + self.luggage.changed_bytes + self.backlog() * KEY_OVERHEAD_BYTES
    }

    /// How many documents and clients have yet to be pulled.
    pub(super) fn backlog(&self) -> usize {
        self.changed.len() + self.clients.len() + self.luggage.backlog()
    }

    pub(super) fn take_changed(&mut self) -> Option<Vec<u8>> {
        self.changed.pop_first().inspect(|locator| self.locator_bytes -= locator.len())
    }

    /// Tells whether that lets writes go on that had to wait.
    pub(super) fn hush(&mut self, hush: Option<Hush>, now: Instant) -> bool {
        std::mem::replace(&mut self.hush, hush.map(|hush| (hush, now))).map(|(old, _)| old) > hush
    }
}
