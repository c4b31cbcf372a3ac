//! The groups in memory, and their way through the sorter when they outgrow it.

use std::sync::Arc;

use bson::RawDocument;
use bytes::Bytes;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Group, IdParts, State};
use crate::pipeline::limits::check_memory;
use crate::pipeline::run::{Blocking, Claim, Sorted, Sorter, Stream, Workspace};
use crate::{Code, Error, OwnedValue, Result, document};

/// About what a group takes besides its key, its `_id` and its states.
const GROUP_BYTES: usize = 64;

/// A group's key, `_id` and states, as they travel and spill.
type Partial<'a> = (&'a [u8], OwnedValue, SmallVec<[State; 4]>);

pub(crate) struct Table {
    group: Arc<Group>,
    places: FxHashMap<Box<[u8]>, usize>,
    ids: Vec<OwnedValue>,
    /// One for each output of each group.
    states: Vec<State>,
    weight: usize,
    /// A buffer for the key of a group, and then for the ranks of its inputs.
    key: Vec<u8>,
}

impl Table {
    pub(crate) fn new(group: Arc<Group>) -> Self {
        Self { group, places: FxHashMap::default(), ids: Vec::new(), states: Vec::new(), weight: 0, key: Vec::new() }
    }

    pub(crate) fn weight(&self) -> usize {
        self.weight
    }

    #[inline]
    pub(crate) fn add(&mut self, document: &RawDocument) -> Result<()> {
        let Group { id, outputs } = &*self.group;
        let (mut parts, width) = (IdParts::new(), outputs.0.len());
        self.key.clear();
        id.evaluate(document, &mut parts, &mut self.key)?;
        let place = match self.places.get(&self.key[..]) {
            Some(&place) => place,
            None => {
                let id = id.build(&parts);
                outputs.start(id.value(), &mut self.states)?;
                self.weight += empty_weight(&self.key, &id, width);
                self.places.insert(self.key[..].into(), self.ids.len());
                self.ids.push(id);
                self.ids.len() - 1
            }
        };
        outputs.add(document, &mut self.states[place * width..][..width], &mut self.key, &mut self.weight)
    }

    fn merge(&mut self, partial: &[u8]) -> Result<()> {
        let (key, id, states): Partial<'_> = postcard::from_bytes(partial).map_err(malformed)?;
        let outputs = &self.group.outputs;
        let width = outputs.0.len();
        let place = match self.places.get(key) {
            Some(&place) => place,
            None => {
                outputs.start(id.value(), &mut self.states)?;
                self.weight += empty_weight(key, &id, width);
                self.places.insert(key.into(), self.ids.len());
                self.ids.push(id);
                self.ids.len() - 1
            }
        };
        let mut pairs = outputs.0.iter().zip(&mut self.states[place * width..]).zip(&states);
        pairs.try_for_each(|(((_, accumulator), state), later)| state.merge(&accumulator.kind, later, &mut self.weight))
    }

    /// Gives each group's key and partial form, in the order in which the groups began, and forgets them.
    pub(crate) fn drain(&mut self, mut take: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        let Self { group, places, ids, states, .. } = std::mem::replace(self, Self::new(self.group.clone()));
        let mut keys = vec![&[][..]; ids.len()];
        places.iter().for_each(|(key, &place)| keys[place] = key);
        let (mut states, mut bytes) = (states.into_iter(), Vec::new());
        for (key, id) in keys.into_iter().zip(ids) {
            let partial: Partial<'_> = (key, id, states.by_ref().take(group.outputs.0.len()).collect());
            bytes.clear();
            bytes = postcard::to_extend(&partial, bytes).map_err(malformed)?;
            take(key, &bytes)?;
        }
        Ok(())
    }

    fn document(&mut self, place: usize) -> Result<Option<Bytes>> {
        let (outputs, width) = (&self.group.outputs, self.group.outputs.0.len());
        let build = |id: &OwnedValue| outputs.document(id.value(), &mut self.states[place * width..][..width]);
        self.ids.get(place).map(build).transpose()
    }

    /// Merges the partial groups of the next key.
    fn next_spilled(&mut self, sorted: &mut Sorted) -> Result<Option<Bytes>> {
        self.places.clear();
        self.ids.clear();
        self.states.clear();
        self.weight = 0;
        while let Some(row) = sorted.peek().filter(|row| self.ids.is_empty() || self.places.contains_key(row.key)) {
            self.merge(row.value)?;
            check_memory(self.weight, 146, "one group")?;
            sorted.take()?;
        }
        self.document(0)
    }
}

fn empty_weight(key: &[u8], id: &OwnedValue, width: usize) -> usize {
    GROUP_BYTES + key.len() + id.weight() + width * size_of::<State>()
}

fn malformed(error: postcard::Error) -> Error {
    Error::new(Code::INTERNAL_ERROR, format!("a partial group is malformed: {error}"))
}

/// `$group` in the router.
pub(crate) struct Grouping {
    table: Table,
    add: fn(&mut Table, &[u8]) -> Result<()>,
    claim: Claim,
    spilled: Option<Sorter>,
}

impl Grouping {
    pub(crate) fn of_documents(group: Arc<Group>, workspace: &Arc<dyn Workspace>) -> Self {
        Self { add: |table, input| table.add(document(input)?), ..Self::of_partial_groups(group, workspace) }
    }

    pub(crate) fn of_partial_groups(group: Arc<Group>, workspace: &Arc<dyn Workspace>) -> Self {
        Self { table: Table::new(group), add: Table::merge, claim: Claim::new(workspace), spilled: None }
    }

    fn spill(&mut self) -> Result<()> {
        self.claim.check_disk_use(self.table.weight)?;
        let sorter = self.spilled.get_or_insert_with(|| Sorter::new(u64::MAX, &self.claim.workspace));
        self.table.drain(|key, partial| sorter.push(key, partial))?;
        self.claim.release();
        Ok(())
    }
}

impl Blocking for Grouping {
    fn add(&mut self, input: Bytes) -> Result<()> {
        (self.add)(&mut self.table, &input)?;
        if self.claim.covers(self.table.weight) { Ok(()) } else { self.spill() }
    }

    fn finish(mut self) -> Result<Stream> {
        if self.spilled.is_some() {
            self.spill()?;
        }
        let (mut sorted, mut given) = (self.spilled.take().map(Sorter::finish).transpose()?, 0);
        Ok(Box::new(move || {
            // Names the whole, so that the claim lives as long as the table.
            let grouping = &mut self;
            given += 1;
            match &mut sorted {
                Some(sorted) => grouping.table.next_spilled(sorted),
                None => grouping.table.document(given - 1),
            }
        }))
    }
}
