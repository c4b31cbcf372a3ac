//! The catalog's pages in the store: taking them over, and writing them by compare-and-swap.
//!
//! Only a successful swap settles a write. After any failure the page is read and written again with all that is
//! intended for it, because the failed write may have landed or may yet land.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use ballast_control::catalog::{Catalog, Edit, Page, PageId};
use ballast_control::{ClusterId, Generation, Moment};

use super::inquest::{ERA, Salvage};

const AUDIT_INTERVAL: Duration = Duration::from_secs(2);
const RETRY_DELAY: Duration = Duration::from_millis(200);
/// A takeover rewrites every page, and those of segments must not keep the store from those that elections need.
const SEGMENT_PAGES_AT_ONCE: usize = 8;

/// What a swap must name to succeed: Kubernetes' `resourceVersion`.
pub type Token = String;

#[derive(Clone, Debug)]
pub enum StoreRequest {
    List,
    Read(PageId),
    /// With no `expected` token, the page must not exist.
    Swap {
        page: PageId,
        expected: Option<Token>,
        content: Arc<Page>,
    },
}

/// Each request gets exactly one reply.
#[derive(Clone, Debug)]
pub enum StoreReply {
    Listed(Vec<(PageId, Token, Page)>),
    ListFailed,
    Read(PageId, Option<(Token, Box<Page>)>),
    Swapped(PageId, Token),
    /// A read or a swap failed, or its outcome is unknown.
    Failed(PageId),
}

/// Why a ledger may no longer be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stop {
    Superseded,
    /// A page is missing, damaged or older than it was.
    Unsound,
    /// The root page has changed since the inquest.
    Overtaken,
}

pub(super) struct Ledger {
    /// The id that the cluster gets if it has none.
    fresh_id: ClusterId,
    /// Ours once the root page is in `stored`.
    generation: Generation,
    listing: Listing,
    slots: BTreeMap<PageId, Slot>,
    /// The pages that carry our stamp, as last swapped.
    stored: Catalog,
    /// `stored` and the edits on their way there.
    intended: Catalog,
    /// What a running recovery has yet to write.
    salvage: Option<Salvage>,
    is_outranked: bool,
    /// When the last was due, and how many were.
    audits: (Moment, usize),
    stop: Option<Stop>,
}

enum Listing {
    Due(Moment),
    Running,
    /// Running, but it may miss a page.
    Outdated,
    Done,
}

#[derive(Default)]
struct Slot {
    token: Option<Token>,
    /// The highest version that was read or sent.
    version: u64,
    /// The version that earlier operators left.
    inherited: u64,
    /// The edits of that version, and the most that an agent has from earlier operators.
    inherited_edits: u64,
    witnessed_edits: u64,
    /// It has a later stamp, so it is never written.
    is_foreign: bool,
    /// An agent holds this page, so it is part of the takeover even if no listing showed it.
    known_to_agents: bool,
    /// An agent has obeyed a later generation, so the next read must show one.
    must_be_outranked: bool,
    /// The root page's highest version when this page was first stored.
    root_at_birth: Option<u64>,
    is_dirty: bool,
    read_at: Option<Moment>,
    in_flight: Option<InFlight>,
    /// Of pages that have to take turns, the one that has waited longest goes first.
    asked_at: Moment,
}

impl Slot {
    fn unread() -> Self {
        Self { read_at: Some(Moment(0)), ..Self::default() }
    }

    fn is_behind(&self) -> bool {
        self.witnessed_edits > self.inherited_edits
    }

    fn is_due(&self, now: Moment) -> bool {
        self.in_flight.is_none() && !self.is_foreign && self.read_at.map_or(self.is_dirty, |at| at <= now)
    }
}

enum InFlight {
    Read,
    /// A read that is not tried again.
    Audit,
    Swap(Arc<Page>),
}

impl Ledger {
    pub(super) fn new(fresh_id: ClusterId, salvage: Option<Salvage>) -> Self {
        Self {
            fresh_id,
            generation: salvage.as_ref().map_or(Generation(0), |salvage| salvage.generation),
            listing: Listing::Due(Moment(0)),
            slots: [(PageId::Root, Slot::unread())].into(),
            stored: Catalog::default(),
            intended: Catalog::default(),
            salvage,
            is_outranked: false,
            audits: (Moment(0), 0),
            stop: None,
        }
    }

    pub(super) fn generation(&self) -> Option<Generation> {
        self.stored.pages.contains_key(&PageId::Root).then_some(self.generation)
    }

    pub(super) fn stored(&self) -> &Catalog {
        &self.stored
    }

    pub(super) fn intended(&self) -> &Catalog {
        &self.intended
    }

    pub(super) fn stop(&self) -> Option<Stop> {
        self.stop
    }

    /// Whether every page that earlier operators left carries our stamp.
    fn is_taken_over(&self) -> bool {
        let is_ours = |(id, slot): (&PageId, &Slot)| {
            self.stored.pages.contains_key(id) || (slot.inherited == 0 && !slot.known_to_agents)
        };
        matches!(self.listing, Listing::Done) && self.slots.iter().all(is_ours)
    }

    /// Whether it is taken over, and no recovery is left to do.
    pub(super) fn is_whole(&self) -> bool {
        self.stop.is_none() && self.is_taken_over() && !self.is_recovering()
    }

    /// The version that earlier operators left of a page that we have stamped and not edited.
    pub(super) fn inherited_version(&self, id: PageId) -> Option<u64> {
        let (slot, page) = self.slots.get(&id).zip(self.stored.pages.get(&id))?;
        (page.edits == slot.inherited_edits && !self.is_recovering()).then_some(slot.inherited)
    }

    fn is_recovering(&self) -> bool {
        self.salvage.is_some() || self.stored.pages.get(&PageId::Root).is_some_and(|root| root.needs_recovery)
    }

    /// An edit that must wait for another to be stored is left out. Its planner will look again.
    pub(super) fn edit(&mut self, edit: Edit) {
        if edit.check(&self.stored, &self.intended).is_err() {
            return;
        }
        let id = PageId::of_edit(&edit);
        self.slots.entry(id).or_default().is_dirty = true;
        self.intended.apply(edit);
        let era = self.intended.pages.get(&PageId::Root).map_or(0, |root| root.edits / ERA * ERA);
        let page = Arc::make_mut(self.intended.pages.entry(id).or_default());
        page.edits = page.edits.max(era) + 1;
    }

    /// An agent holds a page with this many edits, which the store must therefore have had.
    pub(super) fn witness(&mut self, id: PageId, stamp: Generation, edits: u64) {
        let slot = self.slots.entry(id).or_insert_with(Slot::unread);
        slot.known_to_agents = true;
        if stamp != self.generation {
            slot.witnessed_edits = slot.witnessed_edits.max(edits);
        }
        if self.stored.pages.contains_key(&id) && slot.is_behind() {
            self.distrust();
        }
    }

    pub(super) fn distrust(&mut self) {
        self.stop.get_or_insert(Stop::Unsound);
    }

    /// An agent or a page shows a later generation. The root page tells a successor from a restored catalog.
    pub(super) fn outranked(&mut self) {
        self.is_outranked = true;
    }

    pub(super) fn is_outranked(&self) -> bool {
        self.is_outranked
    }

    /// Takes the mark off the root page once every page is written. Until then a successor begins the recovery again.
    pub(super) fn end_recovery(&mut self) {
        if self.salvage.is_some() && self.is_taken_over() {
            self.salvage = None;
            let root = Arc::make_mut(self.intended.pages.entry(PageId::Root).or_default());
            self.slots.entry(PageId::Root).or_default().is_dirty |= mem::take(&mut root.needs_recovery);
        }
    }

    /// Reads a page now and then, so that an idle cluster notices a loss too. Every other one is the root.
    fn audit(&mut self, now: Moment) -> Option<StoreRequest> {
        if now.since(self.audits.0) < AUDIT_INTERVAL || !self.is_whole() {
            return None;
        }
        self.audits = (now, self.audits.1 + 1);
        let place = if self.audits.1.is_multiple_of(2) { 0 } else { self.audits.1 / 2 % self.stored.pages.len() };
        let &id = self.stored.pages.keys().nth(place)?;
        let slot =
            self.slots.get_mut(&id).filter(|it| it.in_flight.is_none() && it.read_at.is_none() && !it.is_dirty)?;
        slot.in_flight = Some(InFlight::Audit);
        Some(StoreRequest::Read(id))
    }

    pub(super) fn requests(&mut self, now: Moment) -> Vec<StoreRequest> {
        let mut requests = Vec::new();
        let root = self.slots.entry(PageId::Root).or_default();
        // A read that is already under way may be older than the later generation.
        if self.is_outranked
            && !root.must_be_outranked
            && !matches!(root.in_flight, Some(InFlight::Read | InFlight::Audit))
        {
            (root.read_at, root.must_be_outranked) = (Some(Moment(0)), true);
        }
        let is_claimed = self.generation().is_some();
        // Listed after the claim, so that the old operator has had its last chance to be unaware of us.
        if is_claimed && matches!(self.listing, Listing::Due(at) if at <= now) {
            self.listing = Listing::Running;
            requests.push(StoreRequest::List);
        }
        let premature = self.hold_back();
        let busy = self.slots.range(PageId::Chunks(0)..).filter(|(_, slot)| slot.in_flight.is_some()).count();
        let waits = |id, slot: &Slot| premature.contains(&id) && slot.root_at_birth.is_some() && slot.read_at.is_none();
        let mut due: Vec<_> =
            self.slots.iter_mut().filter(|(id, slot)| slot.is_due(now) && !waits(**id, slot)).collect();
        let first_of_segments = due.partition_point(|(id, _)| **id < PageId::Chunks(0));
        due[first_of_segments..].sort_by_key(|(_, slot)| slot.asked_at);
        due.truncate(first_of_segments + SEGMENT_PAGES_AT_ONCE.saturating_sub(busy));
        for (&id, slot) in due {
            slot.asked_at = now;
            if slot.read_at.take_if(|at| *at <= now).is_some() {
                slot.in_flight = Some(InFlight::Read);
                requests.push(StoreRequest::Read(id));
            } else {
                (slot.is_dirty, slot.version) = (premature.contains(&id), slot.version + 1);
                let intended = self.intended.pages.get(&id).filter(|_| !premature.contains(&id));
                let intended = intended.map(|page| Page::clone(page)).unwrap_or_default();
                let content = Arc::new(Page { stamp: self.generation, version: slot.version, ..intended });
                slot.in_flight = Some(InFlight::Swap(content.clone()));
                requests.push(StoreRequest::Swap { page: id, expected: slot.token.clone(), content });
            }
        }
        requests.extend(self.audit(now));
        requests
    }

    /// The new pages that may not yet name others. A successor's listing may have missed them, and when they turned up
    /// later, a rename or a directory there would undo its work. So such a page is created empty, and filled once a
    /// write of the root page has shown that there is no successor.
    fn hold_back(&mut self) -> Vec<PageId> {
        let confirmed = self.stored.pages.get(&PageId::Root).map_or(0, |root| root.version);
        let is_premature = |(id, slot): &(&PageId, &Slot)| {
            slot.is_dirty
                && slot.inherited == 0
                && slot.root_at_birth.is_none_or(|version| confirmed <= version)
                && self.intended.pages.get(id).is_some_and(|page| page.names_other_pages())
        };
        let (premature, births): (Vec<_>, Vec<_>) =
            self.slots.iter().filter(is_premature).map(|(&id, slot)| (id, slot.root_at_birth)).unzip();
        let root = self.slots.entry(PageId::Root).or_default();
        root.is_dirty |= births.contains(&Some(root.version));
        premature
    }

    /// Returns the page whose stored content changed.
    pub(super) fn reply(&mut self, reply: StoreReply, now: Moment) -> Option<PageId> {
        let was_taken_over = self.is_taken_over();
        let changed = self.settle(reply, now);
        // The chunks before a missing segment would seem to reach over its keys.
        if !was_taken_over && self.is_taken_over() && self.stored.page_that_lacks_a_segment().is_some() {
            self.distrust();
        }
        changed
    }

    fn settle(&mut self, reply: StoreReply, now: Moment) -> Option<PageId> {
        match reply {
            StoreReply::ListFailed => self.listing = Listing::Due(now + RETRY_DELAY),
            StoreReply::Listed(pages) => {
                self.listing =
                    if matches!(self.listing, Listing::Outdated) { Listing::Due(now) } else { Listing::Done };
                for (id, token, page) in pages {
                    if !self.slots.contains_key(&id) {
                        self.found(id, Some((token, page)));
                    }
                }
            }
            StoreReply::Read(id, found) => {
                self.slots.get_mut(&id)?.in_flight = None;
                // An old operator has written this, maybe since the listing. It may name a page that is just as new.
                if found.as_ref().is_some_and(|(_, page)| page.stamp < self.generation) {
                    self.listing = match self.listing {
                        Listing::Running | Listing::Outdated => Listing::Outdated,
                        Listing::Due(_) | Listing::Done => Listing::Due(now),
                    };
                }
                self.found(id, found.map(|(token, page)| (token, *page)));
            }
            StoreReply::Failed(id) => {
                let slot = self.slots.get_mut(&id)?;
                let failed = slot.in_flight.take();
                slot.is_dirty |= matches!(failed, Some(InFlight::Swap(_)));
                if !matches!(failed, Some(InFlight::Audit)) {
                    slot.read_at = Some(now + RETRY_DELAY);
                }
            }
            StoreReply::Swapped(id, token) => {
                let root_version = self.slots[&PageId::Root].version;
                let slot = self.slots.get_mut(&id)?;
                let Some(InFlight::Swap(content)) = slot.in_flight.take() else { return None };
                slot.token = Some(token);
                slot.root_at_birth.get_or_insert(root_version);
                if slot.is_behind() {
                    self.distrust();
                }
                self.stored.pages.insert(id, content);
                // Like any other page, these are read only after the claim.
                for &held in self.salvage.iter().flat_map(|it| it.catalog.pages.keys()).filter(|_| id == PageId::Root) {
                    self.slots.entry(held).or_insert_with(Slot::unread).known_to_agents = true;
                }
                return Some(id);
            }
        }
        None
    }

    fn found(&mut self, id: PageId, found: Option<(Token, Page)>) {
        let (token, page) = found.map_or((None, Page::default()), |(token, page)| (Some(token), page));
        let is_claiming = self.generation().is_none();
        if is_claiming {
            // A stamp equal to the one that we sent may be a rival's, so each try takes a new generation.
            self.generation = Generation(page.stamp.0.max(self.generation.0) + 1);
        }
        let slot = self.slots.entry(id).or_default();
        let is_lost = match (self.stored.pages.get(&id), &self.salvage) {
            // We never sent it, so an operator before the root page was restored had our generation.
            _ if page.stamp == self.generation && page.version > slot.version => true,
            (Some(stored), _) => {
                slot.must_be_outranked || page.stamp < self.generation || page.version < stored.version
            }
            (None, None) => page.needs_recovery || (is_claiming && token.is_none()),
            (None, Some(_)) => false,
        };
        if page.stamp > self.generation {
            (slot.is_foreign, self.is_outranked) = (true, true);
            self.stop = self.stop.or((id == PageId::Root).then_some(Stop::Superseded));
        } else if is_lost {
            self.stop.get_or_insert(Stop::Unsound);
        } else if is_claiming && self.salvage.as_ref().is_some_and(|salvage| salvage.root_token != token) {
            self.stop.get_or_insert(Stop::Overtaken);
        }
        slot.version = slot.version.max(page.version);
        slot.is_dirty |= !self.stored.pages.contains_key(&id);
        // Our edits were planned without this content. Their planners will look again.
        if page.stamp < self.generation && (token.is_some() || is_claiming || self.salvage.is_some()) {
            let page = match &self.salvage {
                Some(salvage) => salvage.mend(id, page),
                None => page,
            };
            (slot.inherited, slot.inherited_edits) = (page.version, page.edits);
            slot.version = slot.version.max(page.version);
            self.intended.pages.insert(id, Arc::new(page));
        }
        slot.token = token;
        if is_claiming && self.intended.cluster().is_none() {
            self.edit(Edit::Identify(self.fresh_id));
        }
    }
}
