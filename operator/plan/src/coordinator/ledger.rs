//! The catalog's pages in the store: taking them over, and writing them by compare-and-swap.
//!
//! Only a successful swap settles a write. After any failure the page is read and written again with all that is
//! intended for it, because the failed write may have landed or may yet land.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ballast_control::catalog::{Catalog, Edit, Page, PageId};
use ballast_control::{ClusterId, Generation, Moment};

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

/// Why an operator may no longer act.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stop {
    #[error("another operator has taken over")]
    Superseded,
    #[error(
        "catalog page {0} is missing or older than it was, so the voters and owners that the catalog names cannot be trusted"
    )]
    RolledBack(PageId),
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
    fn is_due(&self, now: Moment) -> bool {
        self.in_flight.is_none() && self.read_at.map_or(self.is_dirty, |at| at <= now)
    }
}

enum InFlight {
    Read,
    Swap(Arc<Page>),
}

impl Ledger {
    pub(super) fn new(fresh_id: ClusterId) -> Self {
        Self {
            fresh_id,
            generation: Generation(0),
            listing: Listing::Due(Moment(0)),
            slots: [(PageId::Root, Slot { read_at: Some(Moment(0)), ..Slot::default() })].into(),
            stored: Catalog::default(),
            intended: Catalog::default(),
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
    pub(super) fn is_taken_over(&self) -> bool {
        let is_ours = |(id, slot): (&PageId, &Slot)| {
            self.stored.pages.contains_key(id) || (slot.inherited == 0 && !slot.known_to_agents)
        };
        matches!(self.listing, Listing::Done) && self.slots.iter().all(is_ours)
    }

    /// An edit that must wait for another to be stored is left out. Its planner will look again.
    pub(super) fn edit(&mut self, edit: Edit) {
        if edit.check(&self.stored, &self.intended).is_err() {
            return;
        }
        self.slots.entry(PageId::of_edit(&edit)).or_default().is_dirty = true;
        self.intended.apply(edit);
    }

    /// An agent holds this version of a page, which the store must therefore have had.
    pub(super) fn witness(&mut self, id: PageId, stamp: Generation, version: u64) {
        let slot = self.slots.entry(id).or_insert_with(|| Slot { read_at: Some(Moment(0)), ..Slot::default() });
        slot.known_to_agents = true;
        if let Some(stored) = self.stored.pages.get(&id)
            && version > if stamp == self.generation { stored.version } else { slot.inherited }
        {
            self.stop.get_or_insert(Stop::RolledBack(id));
        }
    }

    /// An agent has obeyed a later generation. The root page tells a successor from a restored catalog.
    pub(super) fn outranked(&mut self) {
        let root = self.slots.entry(PageId::Root).or_default();
        // A read that is already under way may be older than that generation.
        if !matches!(root.in_flight, Some(InFlight::Read)) {
            root.read_at = Some(Moment(0));
            root.must_be_outranked = true;
        }
    }

    pub(super) fn requests(&mut self, now: Moment) -> Vec<StoreRequest> {
        let mut requests = Vec::new();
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
        if !was_taken_over
            && self.is_taken_over()
            && let Some(page) = self.stored.page_that_lacks_a_segment()
        {
            self.stop.get_or_insert(Stop::RolledBack(page));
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
                slot.is_dirty |= matches!(slot.in_flight.take(), Some(InFlight::Swap(_)));
                slot.read_at = Some(now + RETRY_DELAY);
            }
            StoreReply::Swapped(id, token) => {
                let root_version = self.slots[&PageId::Root].version;
                let slot = self.slots.get_mut(&id)?;
                let Some(InFlight::Swap(content)) = slot.in_flight.take() else { return None };
                slot.token = Some(token);
                slot.root_at_birth.get_or_insert(root_version);
                self.stored.pages.insert(id, content);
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
        let is_rolled_back = self.stored.pages.get(&id).is_some_and(|stored| {
            slot.must_be_outranked || page.stamp < self.generation || page.version < stored.version
        });
        if page.stamp > self.generation {
            self.stop.get_or_insert(Stop::Superseded);
        } else if is_rolled_back {
            self.stop.get_or_insert(Stop::RolledBack(id));
        }
        slot.version = slot.version.max(page.version);
        slot.is_dirty |= !self.stored.pages.contains_key(&id);
        // Our edits were planned without this content. Their planners will look again.
        if page.stamp < self.generation && (token.is_some() || is_claiming) {
            slot.inherited = page.version;
            self.intended.pages.insert(id, Arc::new(page));
        }
        slot.token = token;
        if is_claiming {
            self.edit(Edit::Identify(self.fresh_id));
        }
    }
}
