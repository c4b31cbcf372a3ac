//! Finds the documents of a selection, a bounded step at a time and always in the same order.

mod step;

use std::ops::ControlFlow;
use std::sync::Arc;

use ballast_control::OwnerId;
use ballast_control::catalog::KeyField;
use ballast_query::index::IndexSpec;
use ballast_query::{Error, Filter, document};
use bson::{RawDocument, RawDocumentBuf};
use bytes::Bytes;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use self::step::Step;
use crate::entry::{decode, encode};
use crate::holding::Ownership;
use crate::index::{Choice, Plan, Planner, Space};
use crate::layout::DOCUMENTS;
use crate::protocol::{Failure, Selection};
use crate::store::{Source, Stored};
use ballast_control::key::RangeSet;

/// What looking at one key costs, in the measure of a document's bytes.
const KEY_EFFORT: usize = 1024;
/// A walk that has more to remember goes on as a scan, which meets no document twice.
const MAX_VISITED_BYTES: usize = if cfg!(test) { 2 << 10 } else { 8 << 20 };

/// The work that a step may still do, in bytes handled.
pub(crate) struct Effort(pub(crate) usize);

impl Effort {
    #[inline]
    pub(crate) fn spend(&mut self, bytes: usize) {
        self.0 = self.0.saturating_sub(KEY_EFFORT + bytes);
    }

    #[inline]
    pub(crate) fn is_spent(&self) -> bool {
        self.0 == 0
    }
}

/// Why a step ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Halt {
    End,
    Visitor,
    Effort,
}

/// A match, lent to a visitor.
#[derive(Clone, Copy)]
pub(crate) struct Found<'a> {
    document: &'a RawDocument,
    stored: Stored<'a>,
}

impl<'a> Found<'a> {
    #[inline]
    pub(crate) fn document(self) -> &'a RawDocument {
        self.document
    }

    pub(crate) fn share(self) -> Bytes {
        self.stored.share()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Examined {
    pub keys: u64,
    pub documents: u64,
}

/// Where a walk goes on.
#[derive(Default, Serialize, Deserialize)]
struct Position {
    leg: usize,
    /// The keys of that leg below this one are done; going backwards, the others are.
    edge: Option<Vec<u8>>,
}

/// How a walk keeps to its ranges of the shard key, where the ranges of its plan do not.
enum Fence {
    Open,
    ByLocator,
    ByDocument(Vec<KeyField>),
}

/// The locators that a walk has passed on, while an update may move documents ahead of it.
struct Visited {
    locators: FxHashSet<Box<[u8]>>,
    bytes: usize,
    latest: Vec<u8>,
    /// The plan to go on with when they are too many. `None` once that has happened.
    scan: Option<Plan>,
    /// A sparse or partial index, whose documents that scan must keep to.
    only_in: Option<Arc<IndexSpec>>,
}

pub(crate) struct Walk {
    pub(crate) filter: Filter,
    written_filter: Bytes,
    collection: OwnerId,
    ranges: RangeSet,
    is_placed: bool,
    /// The ranges are all that the shard's totals count.
    is_whole: bool,
    fence: Fence,
    plan: Plan,
    position: Position,
    visited: Option<Visited>,
    examined: Examined,
}

impl Walk {
    /// Plans a walk, or takes one up at its [`Walk::position`].
    pub(crate) fn open(
        source: &impl Source,
        collection: OwnerId,
        ownership: &Ownership,
        selection: &Selection,
        resume: &[u8],
    ) -> Result<Self, Failure> {
        let ranges = &selection.ranges;
        ownership.check(ranges)?;
        let filter = Filter::parse(document(&selection.filter)?, &selection.variables)?;
        let sort = selection.sort.as_deref().map(document).transpose()?.filter(|sort| !sort.is_empty());
        let planner = Planner { source, collection, ownership, ranges, sort };
        let (plan, position) = if resume.is_empty() {
            (planner.choose(&filter, selection.hint.as_ref())?, Position::default())
        } else {
            let (choice, position): (Choice, _) = decode(resume)?;
            (planner.repeat(&filter, &choice)?, position)
        };
        let is_placed = !ownership.layout().is_empty();
        let fence = match () {
            () if ranges.is_everything() => Fence::Open,
            () if is_placed => Fence::ByLocator,
            () if selection.has_all_matches => Fence::Open,
            () => Fence::ByDocument(ownership.shard_key.clone()),
        };
        let is_whole = *ranges == ownership.ranges && !(ownership.counts_foreign && ownership.foreign.is_some());
        let (ranges, examined) = (ranges.clone(), Examined::default());
        let written_filter = selection.filter.clone();
        Ok(Self {
            filter,
            written_filter,
            collection,
            ranges,
            is_placed,
            is_whole,
            fence,
            plan,
            position,
            visited: None,
            examined,
        })
    }

    /// Passes no document on twice, even if its indexed values change between steps.
    pub(crate) fn visit_once(&mut self) {
        let only_in = match &self.plan.legs[..] {
            [leg] if !matches!(leg.space, Space::Entries) => return,
            [leg] => leg.spec.clone().filter(|spec| !spec.is_complete()),
            _ => None,
        };
        let scan = Plan::scan(if self.is_placed { self.ranges.clone() } else { RangeSet::everything() });
        self.visited =
            Some(Visited { locators: FxHashSet::default(), bytes: 0, latest: Vec::new(), scan: Some(scan), only_in });
    }

    /// After a visitor has broken off, makes the next visit begin with the same document.
    pub(crate) fn revisit_last(&mut self) {
        match &mut self.position.edge {
            Some(edge) if self.plan.backward => edge.push(0),
            Some(edge) => edge.truncate(edge.len() - 1),
            None => {}
        }
        if let Some(visited) = self.visited.as_mut().filter(|visited| visited.scan.is_some()) {
            visited.locators.remove(&visited.latest[..]);
        }
    }

    /// Whether it can go on under what the shard holds now.
    pub(crate) fn check(&self, ownership: &Ownership) -> Result<(), Failure> {
        ownership.check(&self.ranges)?;
        Ok(self.plan.check(ownership)?)
    }

    /// Whether documents come in the order of the selection's sort.
    pub(crate) fn is_sorted(&self) -> bool {
        self.plan.is_sorted
    }

    /// It names the plan too, so that any leader can go on, and any later owner of the ranges.
    pub(crate) fn position(&self) -> Bytes {
        encode(&(self.plan.choice(), &self.position)).into()
    }

    pub(crate) fn describe(&self) -> RawDocumentBuf {
        self.plan.describe(&self.filter, document(&self.written_filter).expect("the filter has been parsed"))
    }

    pub(crate) fn examined(&self) -> Examined {
        self.examined
    }

    /// Passes the next matches to `visit`.
    pub(crate) fn visit(
        &mut self,
        source: &impl Source,
        effort: &mut Effort,
        mut visit: impl FnMut(Found<'_>) -> Result<ControlFlow<()>, Error>,
    ) -> Result<Halt, Failure> {
        let overflowing = self.visited.as_mut().filter(|visited| visited.bytes > MAX_VISITED_BYTES);
        if let Some(scan) = overflowing.and_then(|visited| visited.scan.take()) {
            (self.plan, self.position) = (scan, Position::default());
        }
        Step::run(self, source, effort, false, |found| found.map_or(Ok(ControlFlow::Continue(())), &mut visit))
    }

    /// Counts the next matches, up to `limit`. It reads no document if stored totals or keys alone can tell.
    pub(crate) fn count(
        &mut self,
        source: &impl Source,
        effort: &mut Effort,
        limit: u64,
    ) -> Result<(u64, Halt), Failure> {
        let is_fresh = self.position.leg == 0 && self.position.edge.is_none();
        let holds_all = self.plan.legs.iter().all(|leg| leg.spec.as_ref().is_none_or(|spec| spec.is_complete()));
        if self.filter.is_empty()
            && (is_fresh && self.is_whole && holds_all)
            && let Some(totals) = source.totals(self.collection, DOCUMENTS)?
        {
            return Ok((limit.min(totals.count as u64), Halt::End));
        }
        if limit == 0 {
            return Ok((0, Halt::Visitor));
        }
        let paths = self.plan.exact_paths.as_ref().map(|paths| paths.iter().map(String::as_str).collect::<Vec<_>>());
        let keys_suffice = !matches!(self.fence, Fence::ByDocument(_))
            && paths.is_some_and(|paths| self.filter.is_empty() || self.filter.is_decided_by(&paths));
        let mut count = 0;
        let halt = Step::run(self, source, effort, keys_suffice, |_| {
            count += 1;
            Ok(if count < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        Ok((count, halt))
    }
}
