//! One step of a walk. Every document that the product reads passes through here, so nothing is allocated for each.

use std::ops::ControlFlow;

use ballast_query::index::Keys;
use ballast_query::{Error, document, shard_key};
use bson::RawDocument;
use rustc_hash::FxHashMap;

use super::{Effort, Fence, Found, Halt, KEY_EFFORT, Position, Visited, Walk};
use crate::index::{IndexEntry, Leg, Plan, Space};
use crate::layout::{self, DATA_PREFIX_BYTES, DOCUMENTS};
use crate::protocol::Failure;
use crate::store::{Source, Stored};
use ballast_control::key::KeyRange;

const SEEK_EFFORT: usize = 4 * KEY_EFFORT;
const FETCH_EFFORT: usize = KEY_EFFORT;
const VISITED_OVERHEAD_BYTES: usize = 32;

type Flow = Result<ControlFlow<()>, Failure>;
const GO_ON: Flow = Ok(ControlFlow::Continue(()));

pub(super) struct Step<'a, S, V> {
    source: &'a S,
    walk: &'a Walk,
    effort: &'a mut Effort,
    /// Every key in the plan's ranges is a match, so the visitor gets `None` for its document.
    keys_suffice: bool,
    visit: V,
    leg: usize,
    visited: Option<Visited>,
    examined: super::Examined,
    buffer: Vec<u8>,
    keys: Keys,
    /// The lowest key in the leg's ranges, of each document whose keys had to be worked out.
    lowest_keys: FxHashMap<Vec<u8>, Vec<u8>>,
}

impl<'a, S: Source, V: FnMut(Option<Found<'_>>) -> Result<ControlFlow<()>, Error>> Step<'a, S, V> {
    pub(super) fn run(
        walk: &mut Walk,
        source: &S,
        effort: &mut Effort,
        keys_suffice: bool,
        visit: V,
    ) -> Result<Halt, Failure> {
        let (mut position, visited) = (std::mem::take(&mut walk.position), walk.visited.take());
        let mut step = Step {
            source,
            walk,
            effort,
            keys_suffice,
            visit,
            leg: 0,
            visited,
            examined: walk.examined,
            buffer: Vec::new(),
            keys: Keys::default(),
            lowest_keys: FxHashMap::default(),
        };
        let halt = step.through_legs(&mut position);
        (walk.visited, walk.examined, walk.position) = (step.visited, step.examined, position);
        halt
    }

    fn through_legs(&mut self, position: &mut Position) -> Result<Halt, Failure> {
        let Plan { legs, .. } = &self.walk.plan;
        while let Some(leg) = legs.get(position.leg) {
            self.leg = position.leg;
            self.lowest_keys.clear();
            let (halt, is_finished) = match &leg.space {
                Space::Ids(ids) => self.through_ids(ids, &mut position.edge)?,
                _ => self.through_ranges(leg, &mut position.edge)?,
            };
            let is_over = is_finished && position.leg + 1 == legs.len();
            if is_finished && halt != Some(Halt::Visitor) {
                *position = Position { leg: position.leg + 1, edge: None };
            }
            if let Some(halt) = halt {
                return Ok(if is_over { Halt::End } else { halt });
            }
        }
        Ok(Halt::End)
    }

    /// Why to halt after a key, if at all.
    #[inline]
    fn halt(&self, flow: ControlFlow<()>) -> Option<Halt> {
        if flow.is_break() { Some(Halt::Visitor) } else { self.effort.is_spent().then_some(Halt::Effort) }
    }

    fn edge_past(&self, key: &[u8]) -> Option<Vec<u8>> {
        Some(if self.walk.plan.backward { key.to_vec() } else { [key, &[0]].concat() })
    }

    /// Gives the reason to halt, if any, and tells whether the leg is finished.
    fn through_ids(
        &mut self,
        ids: &[(Vec<u8>, Option<Vec<u8>>)],
        edge: &mut Option<Vec<u8>>,
    ) -> Result<(Option<Halt>, bool), Failure> {
        let backward = self.walk.plan.backward;
        let split = edge.as_ref().map(|edge| ids.split_at(ids.partition_point(|(id, _)| id < edge)));
        let mut rest = split.map_or(ids, |(below, above)| if backward { below } else { above }).iter();
        while let Some((id, place)) = if backward { rest.next_back() } else { rest.next() } {
            self.effort.spend(0);
            let entry =
                if place.is_none() { self.source.get(&layout::id_entry(self.walk.collection, id))? } else { None };
            let before = self.examined.documents;
            let flow = place.as_deref().or(entry.as_deref()).map_or(GO_ON, |place| self.fetch([place, id], None))?;
            self.examined.keys += self.examined.documents - before;
            if let Some(halt) = self.halt(flow) {
                *edge = self.edge_past(id);
                return Ok((Some(halt), rest.len() == 0));
            }
        }
        Ok((None, true))
    }

    fn through_ranges(&mut self, leg: &Leg, edge: &mut Option<Vec<u8>>) -> Result<(Option<Halt>, bool), Failure> {
        let (source, backward) = (self.source, self.walk.plan.backward);
        let prefix = layout::prefix(self.walk.collection, leg.stored_under());
        let all = leg.ranges.ranges();
        let (left, rest) = match edge.clone() {
            None => (KeyRange::default(), all),
            Some(max) if backward => {
                let rest = &all[..all.partition_point(|range| range.min < max)];
                (KeyRange { min: Vec::new(), max: Some(max) }, rest)
            }
            Some(min) => (KeyRange { min: min.clone(), max: None }, leg.ranges.starting_at(&min)),
        };
        let mut rest = rest.iter();
        while let Some(range) = if backward { rest.next_back() } else { rest.next() } {
            let Some(part) = range.intersect(&left) else { continue };
            let stopped = source.visit(&part.under(&prefix), backward, |key, value| {
                match self.examine(leg, key, value).map(|flow| self.halt(flow)) {
                    Ok(None) => ControlFlow::Continue(()),
                    Ok(Some(halt)) => ControlFlow::Break(Ok((halt, self.edge_past(&key[DATA_PREFIX_BYTES..])))),
                    Err(failure) => ControlFlow::Break(Err(failure)),
                }
            })?;
            if let ControlFlow::Break(stop) = stopped {
                let halt;
                (halt, *edge) = stop?;
                return Ok((Some(halt), false));
            }
            self.effort.spend(SEEK_EFFORT);
            if self.effort.is_spent() {
                *edge = if backward { Some(part.min) } else { part.max };
                return Ok((Some(Halt::Effort), rest.len() == 0));
            }
        }
        Ok((None, true))
    }

    #[inline]
    fn examine(&mut self, leg: &Leg, stored_key: &[u8], value: Option<Stored<'_>>) -> Flow {
        let key = &stored_key[DATA_PREFIX_BYTES..];
        self.effort.spend(0);
        self.examined.keys += u64::from(leg.index != DOCUMENTS);
        match (&leg.space, value) {
            (Space::Documents, _) if self.keys_suffice => Ok((self.visit)(None)?),
            (Space::Documents, Some(stored)) => self.consider(key, stored, None),
            (Space::Documents, None) => self.fetch([key, &[]], None),
            // No entry is large enough to lie apart.
            (_, None) => GO_ON,
            (Space::IdEntries | Space::Ids(_), Some(place)) => self.fetch([place.bytes(), key], None),
            (Space::Entries, Some(value)) => {
                // A document counts at its lowest key within the ranges.
                let entry = IndexEntry::read(key, value.bytes())?;
                if entry.previous.is_empty() {
                    return self.fetch([entry.locator, &[]], None);
                }
                if self.is_within(leg, entry.previous, entry.locator) {
                    return GO_ON;
                }
                let is_lowest = match leg.ranges.ranges() {
                    [_] => Some(true),
                    _ => self.lowest_keys.get(entry.locator).map(|lowest| lowest == entry.key),
                };
                match is_lowest {
                    Some(false) => GO_ON,
                    Some(true) => self.fetch([entry.locator, &[]], None),
                    None => self.fetch([entry.locator, &[]], Some((leg, entry.key))),
                }
            }
        }
    }

    fn is_within(&mut self, leg: &Leg, key: &[u8], locator: &[u8]) -> bool {
        self.buffer.clear();
        [key, locator].iter().for_each(|part| self.buffer.extend_from_slice(part));
        leg.ranges.contains(&self.buffer)
    }

    /// Reads the document at a locator. With `if_lowest`, it counts only if that is its lowest key in the leg.
    fn fetch(&mut self, locator: [&[u8]; 2], if_lowest: Option<(&Leg, &[u8])>) -> Flow {
        let mut key = std::mem::take(&mut self.buffer);
        key.clear();
        key.extend(layout::prefix(self.walk.collection, DOCUMENTS));
        locator.iter().for_each(|part| key.extend_from_slice(part));
        let locator = &key[DATA_PREFIX_BYTES..];
        let flow = if matches!(self.walk.fence, Fence::ByLocator) && !self.walk.ranges.contains(locator) {
            GO_ON
        } else if self.keys_suffice && if_lowest.is_none() {
            Ok((self.visit)(None)?)
        } else {
            self.effort.spend(FETCH_EFFORT);
            self.source.get(&key)?.map_or(GO_ON, |found| self.consider(locator, Stored::Shared(&found), if_lowest))
        };
        self.buffer = key;
        flow
    }

    #[inline]
    fn consider(&mut self, locator: &[u8], stored: Stored<'_>, if_lowest: Option<(&Leg, &[u8])>) -> Flow {
        let document = document(stored.bytes())?;
        self.effort.0 = self.effort.0.saturating_sub(stored.bytes().len());
        self.examined.documents += 1;
        let counts = if_lowest.map_or(Ok(true), |(leg, key)| self.is_lowest(leg, key, locator, document))?
            && self.is_own_match(document)?
            && self.belongs_to_leg(document)?
            && self.is_new(locator, document)?;
        if counts { Ok((self.visit)(Some(Found { document, stored }))?) } else { GO_ON }
    }

    fn is_lowest(&mut self, leg: &Leg, key: &[u8], locator: &[u8], document: &RawDocument) -> Result<bool, Error> {
        let mut keys = std::mem::take(&mut self.keys);
        leg.spec.iter().try_for_each(|spec| spec.keys(document, &mut keys))?;
        let lowest = keys.iter().find(|key| self.is_within(leg, key, locator)).unwrap_or_default().to_vec();
        self.keys = keys;
        let is_lowest = lowest == key;
        self.lowest_keys.insert(locator.into(), lowest);
        Ok(is_lowest)
    }

    #[inline]
    fn belongs_to_leg(&self, document: &RawDocument) -> Result<bool, Error> {
        for (leg, branch) in self.walk.plan.branches.iter().enumerate().take(self.leg + 1) {
            if branch.matches(document)? {
                return Ok(leg == self.leg);
            }
        }
        Ok(self.walk.plan.branches.is_empty())
    }

    /// The filter's failure on a document beyond the fence does not count, since that may be an outdated copy.
    #[inline]
    fn is_own_match(&mut self, document: &RawDocument) -> Result<bool, Error> {
        match self.walk.filter.matches(document) {
            Ok(false) => Ok(false),
            matches if self.is_owned(document)? => matches,
            _ => Ok(false),
        }
    }

    #[inline]
    fn is_owned(&mut self, document: &RawDocument) -> Result<bool, Error> {
        let Fence::ByDocument(fields) = &self.walk.fence else { return Ok(true) };
        self.buffer.clear();
        shard_key(fields, document, &mut self.buffer)?;
        Ok(self.walk.ranges.contains(&self.buffer))
    }

    #[inline]
    fn is_new(&mut self, locator: &[u8], document: &RawDocument) -> Result<bool, Error> {
        let Some(visited) = &mut self.visited else { return Ok(true) };
        if visited.scan.is_some() {
            visited.bytes += locator.len() + VISITED_OVERHEAD_BYTES;
            locator.clone_into(&mut visited.latest);
            return Ok(visited.locators.insert(locator.into()));
        }
        if let Some(spec) = &visited.only_in {
            spec.keys(document, &mut self.keys)?;
            if self.keys.iter().next().is_none() {
                return Ok(false);
            }
        }
        Ok(!visited.locators.contains(locator))
    }
}
