//! Chooses how to find the documents of a selection. It keeps no statistics and no cache: where rules leave a doubt,
//! it counts the first keys of each rival.

use std::io;
use std::ops::ControlFlow;

use ballast_control::OwnerId;
use ballast_query::index::{IndexSpec, Marks};
use ballast_query::{Code, Error, Filter, Value, compare, document, find};
use bson::RawDocument;
use serde::{Deserialize, Serialize};

use super::access::{Access, Leg, Space};
use crate::holding::{Index, Ownership, Stage};
use crate::layout::{self, DOCUMENTS, ID_INDEX};
use crate::protocol::{Failure, Hint};
use crate::store::Source;
use ballast_control::key::RangeSet;

/// How many keys each rival may have in the rounds of a race.
const RACE_ROUNDS: [usize; 3] = [16, 128, 1024];
const KEYS_PER_SEEK: usize = 4;

pub(crate) struct Planner<'a, S> {
    pub(crate) source: &'a S,
    pub(crate) collection: OwnerId,
    pub(crate) ownership: &'a Ownership,
    pub(crate) ranges: &'a RangeSet,
    pub(crate) sort: Option<&'a RawDocument>,
}

pub(crate) struct Plan {
    pub(crate) legs: Vec<Leg>,
    /// In a union, the filter of each leg. A document belongs to the first that it matches.
    pub(crate) branches: Vec<Filter>,
    pub(crate) backward: bool,
    pub(crate) is_sorted: bool,
    /// The paths whose bounds the single leg keeps exactly, if it keeps them all.
    pub(crate) exact_paths: Option<Vec<String>>,
}

/// Enough to make the same plan again.
#[derive(Serialize, Deserialize)]
pub(crate) struct Choice {
    indexes: Vec<u32>,
    backward: bool,
    is_sorted: bool,
}

impl Plan {
    fn of(access: Access<'_>) -> Self {
        Self {
            exact_paths: access.is_exact.then(|| access.paths.iter().map(|&path| path.into()).collect()),
            backward: access.direction == Some(true),
            is_sorted: access.direction.is_some(),
            legs: vec![access.leg],
            branches: Vec::new(),
        }
    }

    /// Of the documents in these ranges of the layout.
    pub(crate) fn scan(ranges: RangeSet) -> Self {
        let leg =
            Leg { index: DOCUMENTS, spec: None, space: Space::Documents, ranges, marks: Marks::default(), bounded: 0 };
        Self { exact_paths: Some(Vec::new()), ..Self::union(vec![leg], Vec::new()) }
    }

    fn union(legs: Vec<Leg>, branches: Vec<Filter>) -> Self {
        Self { legs, branches, backward: false, is_sorted: false, exact_paths: None }
    }

    pub(crate) fn choice(&self) -> Choice {
        let indexes = self.legs.iter().map(|leg| leg.index).collect();
        Choice { indexes, backward: self.backward, is_sorted: self.is_sorted }
    }

    pub(crate) fn check(&self, ownership: &Ownership) -> Result<(), Error> {
        let is_gone = |leg: &Leg| leg.spec.is_some() && ownership.index(leg.index).is_none();
        if self.legs.iter().any(is_gone) { Err(killed()) } else { Ok(()) }
    }
}

fn killed() -> Error {
    Error::new(Code::QUERY_PLAN_KILLED, "an index of the query's plan was dropped")
}

impl<'a, S: Source> Planner<'a, S> {
    pub(crate) fn choose(&self, filter: &Filter, hint: Option<&Hint>) -> Result<Plan, Failure> {
        if let Some(plan) = hint.map(|hint| self.hinted(hint, filter)).transpose()?.flatten() {
            return Ok(plan);
        }
        let mut ranked = self.ranked(filter)?;
        let to_beat = ranked.iter().map(Access::narrowness).max().unwrap_or_default();
        if !ranked.first().is_some_and(|best| best.is_lookup)
            && let Some(union) = self.union(filter, to_beat)?
        {
            return Ok(union);
        }
        if ranked.is_empty() {
            return Ok(self.scan());
        }
        let winner = self.race(&ranked)?;
        Ok(Plan::of(ranked.swap_remove(winner)))
    }

    fn scan(&self) -> Plan {
        Plan::of(self.everything())
    }

    /// The bounds may be wider than before, if the index has met its first array meanwhile.
    pub(crate) fn repeat(&self, filter: &Filter, choice: &Choice) -> Result<Plan, Failure> {
        let access = |index, filter| match index {
            DOCUMENTS => Ok::<_, Failure>(self.everything()),
            ID_INDEX => Ok(self.by_id(filter)),
            _ => Ok(self.by_index(self.ownership.index(index).ok_or_else(killed)?, filter)?),
        };
        if let [index] = choice.indexes[..] {
            let plan = Plan::of(access(index, filter)?);
            return Ok(Plan { backward: choice.backward, is_sorted: choice.is_sorted, ..plan });
        }
        let branches = filter.or_branches().filter(|it| it.len() == choice.indexes.len()).ok_or_else(killed)?;
        let legs = choice.indexes.iter().zip(&branches).map(|(&index, branch)| Ok(access(index, branch)?.leg));
        let legs = legs.collect::<Result<_, Failure>>()?;
        Ok(Plan::union(legs, branches))
    }

    /// As in MongoDB, a hint holds even if its index is sparse or partial, and lacks some of the matches.
    fn hinted(&self, hint: &Hint, filter: &Filter) -> Result<Option<Plan>, Failure> {
        let bad = |message| Failure::from(Error::new(Code::BAD_VALUE, message));
        let pattern = if let Hint::Pattern(pattern) = hint { Some(document(pattern)?) } else { None };
        if pattern.is_some_and(RawDocument::is_empty) {
            return Ok(None);
        }
        if let Some(natural) = pattern.and_then(|pattern| find(pattern, "$natural")) {
            return Ok(Some(Plan { backward: compare(natural.value(), Value::Int32(0)).is_lt(), ..self.scan() }));
        }
        let is_meant = |spec: &IndexSpec| match hint {
            Hint::Name(name) => spec.name() == name,
            Hint::Pattern(_) => pattern.is_some_and(|pattern| spec.has_pattern(pattern)),
        };
        let mut meant = self.usable().filter(|index| is_meant(&index.spec));
        match (meant.next(), meant.next()) {
            (Some(index), None) => Ok(Some(Plan::of(self.by_index(index, filter)?))),
            (Some(_), Some(_)) => {
                Err(Error::new(Code::INDEX_NOT_FOUND, "the hint fits several indexes; give a name").into())
            }
            (None, _) if is_meant(&IndexSpec::id()) => Ok(Some(Plan::of(self.by_id(filter)))),
            (None, _) => Err(bad("hint provided does not correspond to an existing index")),
        }
    }

    fn usable(&self) -> impl Iterator<Item = &'a Index> {
        self.ownership.indexes.iter().filter(|index| index.stage == Stage::Ready && !index.spec.is_hidden())
    }

    /// The accesses that have bounds or give the sort, the most promising first.
    fn ranked(&self, filter: &Filter) -> io::Result<Vec<Access<'a>>> {
        let mut all = vec![self.by_id(filter)];
        if all[0].is_lookup {
            return Ok(all);
        }
        for index in self.usable().filter(|index| self.may_help(&index.spec, filter) && holds_all(&index.spec, filter))
        {
            all.push(self.by_index(index, filter)?);
        }
        all.retain(|access| !access.paths.is_empty() || access.direction.is_some());
        all.sort_by_key(|access| {
            let (is_sorted, is_direct) = (access.direction.is_some(), matches!(access.leg.space, Space::Documents));
            let Access { is_lookup, listed, paths, .. } = access;
            let width = access.leg.spec.as_ref().map_or(1, |spec| spec.columns().len());
            (std::cmp::Reverse((*is_lookup, *listed, is_sorted, paths.len(), is_direct)), width)
        });
        Ok(all)
    }

    /// Spares the read of an index's marks.
    fn may_help(&self, spec: &IndexSpec, filter: &Filter) -> bool {
        let first = &spec.columns()[0].path;
        self.sort.is_some_and(|sort| find(sort, first).is_some()) || filter.index_bounds(first, false).is_some()
    }

    /// One leg for each branch of an `$or`, if each is narrower than the best single leg, or looks keys up.
    fn union(&self, filter: &Filter, to_beat: (usize, usize)) -> io::Result<Option<Plan>> {
        let Some(branches) = filter.or_branches().filter(|branches| branches.len() > 1) else { return Ok(None) };
        let mut legs = Vec::with_capacity(branches.len());
        for branch in &branches {
            let narrows = |access: &Access<'_>| access.is_lookup || access.narrowness() > to_beat;
            let Some(access) = self.ranked(branch)?.into_iter().find(narrows) else { return Ok(None) };
            legs.push(access.leg);
        }
        Ok(Some(Plan::union(legs, branches)))
    }

    /// The position of the first, unless one that has bounds on some other field proves to have far fewer keys.
    fn race(&self, ranked: &[Access<'_>]) -> io::Result<usize> {
        let best = &ranked[0];
        let is_rival = |&at: &usize| ranked[at].paths.iter().any(|path| !best.paths.contains(path));
        let rivals: Vec<_> = (1..ranked.len()).filter(is_rival).collect();
        if best.is_lookup || rivals.is_empty() {
            return Ok(0);
        }
        for most in RACE_ROUNDS {
            for &at in [0].iter().chain(&rivals) {
                if self.has_at_most(&ranked[at].leg, if at == 0 { most } else { most / 2 })? {
                    return Ok(at);
                }
            }
        }
        Ok(0)
    }

    fn has_at_most(&self, leg: &Leg, most: usize) -> io::Result<bool> {
        let prefix = layout::prefix(self.collection, leg.stored_under());
        let Some(mut left) = most.checked_sub(leg.ranges.ranges().len() * KEYS_PER_SEEK) else { return Ok(false) };
        for range in leg.ranges.ranges() {
            let counted = self.source.visit(&range.under(&prefix), false, |_, _| {
                let Some(less) = left.checked_sub(1) else { return ControlFlow::Break(()) };
                left = less;
                ControlFlow::Continue(())
            })?;
            if counted.is_break() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Whether an index has entries for every document that matches.
fn holds_all(spec: &IndexSpec, filter: &Filter) -> bool {
    spec.partial().is_none_or(|partial| filter.implies(partial))
        && (!spec.is_sparse() || spec.columns().iter().any(|column| !filter.may_match_missing(&column.path)))
}
