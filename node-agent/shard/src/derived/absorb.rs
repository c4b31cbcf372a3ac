//! Applies a topic's records to the head of a shard's log.

use ballast_control::key::RangeSet;
use ballast_control::messages::{Skip, Skips};
use ballast_control::{Offset, OwnerId};
use ballast_query::{Code, Error, document};
use ballast_replication::Need;
use bson::{RawDocument, RawDocumentBuf};
use serde::{Deserialize, Serialize};

use super::progress::{Progress, Span};
use crate::draft::Draft;
use crate::entry::{Operation, Raw, decode, encode};
use crate::execute::Keys;
use crate::holding::Ownership;
use crate::protocol::{Concern, Failure, Phase};
use crate::store::Source;
use crate::write::{Job, Proof, Turn};
use crate::{index, layout};

const RECORDS_PER_TURN: usize = if cfg!(test) { 3 } else { 256 };
const TURN_BYTES: usize = 256 << 10;
const MAX_CAUSE_BYTES: usize = 200;

/// The next records for one shard.
#[derive(Debug, Default)]
pub struct Advance {
    /// Those that the shard owned when the records were picked.
    pub keys: RangeSet,
    pub stretches: Vec<Stretch>,
    /// With these, it has all that the topic had when the reader began.
    pub completes: bool,
    /// A first build may begin after the first records of the topic.
    pub may_start_late: bool,
}

#[derive(Debug, Default)]
pub struct Stretch {
    pub partition: u32,
    pub from: Offset,
    pub to: Offset,
    /// Tombstones below it may have been purged.
    pub horizon: Offset,
    /// No record below it replaces one of these. It is never under the horizon.
    pub cleaned_to: Offset,
    pub records: Vec<SourceRecord>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SourceRecord {
    pub offset: Offset,
    pub timestamp: i64,
    /// Orders the change events of one millisecond. Zero for other records.
    pub tick: u32,
    /// Encoded. Empty for a record that names no `_id`, so that the owner of the first chunk counts it.
    pub shard_key: Vec<u8>,
    /// A document of just the `_id`.
    pub id: Option<RawDocumentBuf>,
    /// Tells apart the keys that name the same `_id`.
    pub variant: u64,
    pub effect: Effect,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Put(RawDocumentBuf),
    Delete,
    Skip(String),
}

/// Says which partition and key an `_id` follows: those of its highest ranked record. Offsets order the records of one
/// key in one partition, and ranks all others. So the result does not depend on how partitions interleave.
#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
struct Stamp {
    timestamp: i64,
    tick: u32,
    /// A change of shard key deletes and inserts at one time.
    is_put: bool,
    origin: (u32, u64),
}

impl Stamp {
    /// The stamp after a record, or `None` if that is outdated.
    fn after(old: Option<Self>, new: Self) -> Option<Self> {
        old.filter(|old| *old >= new).map_or(Some(new), |old| (old.origin == new.origin).then_some(old))
    }
}

pub(super) struct Absorption<'a> {
    collection: OwnerId,
    advance: &'a Advance,
    /// Of the next record.
    stretch: usize,
    record: usize,
    turns: usize,
    pub(super) skips: Skips,
}

impl Job for Absorption<'_> {
    fn turn(&mut self, draft: &mut Draft<'_>) -> Result<Turn, Failure> {
        let holding = draft.holding(self.collection).ok_or(Failure::NotOwned)?;
        let (ownership, now) = (holding.ownership()?, draft.now);
        if draft.is_changing(self.collection) || draft.desk().holds_back(self.collection, &Phase::Direct, now) {
            return Ok(Turn::Blocked);
        }
        if ownership.ranges != self.advance.keys {
            return Err(Failure::NotOwned);
        }
        let mut progress = Progress::load(&draft.head(), self.collection)?;
        let mut owned = progress.cut_whole(&ownership.ranges);
        let turn = self.apply_some(draft, ownership, &mut owned.0)?;
        owned.0.iter_mut().for_each(|span| span.is_built |= turn == Turn::Done && self.advance.completes);
        progress.join(owned);
        for (key, value) in progress.changes(draft, self.collection)? {
            draft.keep(self.collection, &key, &value);
        }
        self.turns += 1;
        Ok(turn)
    }

    fn need(&self) -> Option<Need> {
        Some(Need::Growth)
    }

    fn concern(&self) -> Concern {
        Concern::default()
    }

    /// Nobody is told of the result, so only a backlog waits, to leave room in the log for clients.
    fn proof(&self) -> Proof {
        if self.turns > 1 { Proof::Concern } else { Proof::None }
    }
}

impl<'a> Absorption<'a> {
    pub(super) fn new(collection: OwnerId, advance: &'a Advance) -> Self {
        Self { collection, advance, stretch: 0, record: 0, turns: 0, skips: Skips::default() }
    }

    fn apply_some(
        &mut self,
        draft: &mut Draft<'_>,
        ownership: &Ownership,
        spans: &mut [Span],
    ) -> Result<Turn, Failure> {
        let (advance, mut applied) = (self.advance, 0);
        while let Some(stretch @ &Stretch { partition, .. }) = advance.stretches.get(self.stretch) {
            spans.iter().try_for_each(|span| self.check_adjoins(span, stretch))?;
            spans.iter().try_for_each(|span| check_tombstones(span, stretch))?;
            while let Some(record) = stretch.records.get(self.record) {
                if applied == RECORDS_PER_TURN || draft.bytes() >= TURN_BYTES {
                    spans.iter_mut().for_each(|span| span.raise(stretch, record.offset));
                    return Ok(Turn::More);
                }
                if spans
                    .iter()
                    .any(|span| span.keys.contains(&record.shard_key) && span.next(partition) <= record.offset)
                {
                    self.apply(draft, ownership, partition, record)?;
                }
                (self.record, applied) = (self.record + 1, applied + 1);
            }
            spans.iter_mut().for_each(|span| span.raise(stretch, stretch.to));
            (self.stretch, self.record) = (self.stretch + 1, 0);
        }
        Ok(Turn::Done)
    }

    fn check_adjoins(&self, span: &Span, &Stretch { partition, from, .. }: &Stretch) -> Result<(), Error> {
        let next = span.next(partition);
        if from <= next || (self.advance.may_start_late && !span.is_built && next == Offset(0)) {
            return Ok(());
        }
        let message = format!("partition {partition} starts at offset {from}, and offset {next} is needed");
        Err(Error::new(Advance::GAP, message))
    }

    fn apply(
        &mut self,
        draft: &mut Draft<'_>,
        ownership: &Ownership,
        partition: u32,
        record: &SourceRecord,
    ) -> Result<(), Failure> {
        let keys = record.id.as_deref().map(|id| Keys::of(ownership, id)).transpose()?;
        let locator = keys.as_ref().map(Keys::locator).unwrap_or_default();
        let new = match &record.effect {
            Effect::Put(new) => Some(&**new),
            Effect::Delete => None,
            Effect::Skip(cause) => return self.skip(draft, &locator, (partition, record), cause),
        };
        let Some((keys, id)) = keys.zip(record.id.as_deref()) else { return Ok(()) };
        let place = layout::stamp(self.collection, &locator);
        let old = draft.head().get(&place)?.map(|stored| decode::<Stamp>(&stored)).transpose()?;
        let &SourceRecord { timestamp, tick, variant, .. } = record;
        let own = Stamp { timestamp, tick, is_put: new.is_some(), origin: (partition, variant) };
        let Some(stamp) = Stamp::after(old, own) else { return Ok(()) };
        match self.change(draft, ownership, (&keys, id), new) {
            // An index cannot take the document.
            Err(Failure::Error(error)) if error.code != Code::INTERNAL_ERROR => {
                return self.skip(draft, &locator, (partition, record), &error.message);
            }
            changed => changed?,
        }
        if old != Some(stamp) {
            draft.keep(self.collection, &place, &encode(&stamp));
        }
        Ok(())
    }

    fn change(
        &self,
        draft: &mut Draft<'_>,
        ownership: &Ownership,
        (keys, id): (&Keys<'_>, &RawDocument),
        new: Option<&RawDocument>,
    ) -> Result<(), Failure> {
        let (place, encoded_id) = keys.pair();
        let stored = draft.head().get(&layout::document(self.collection, place, encoded_id))?;
        if stored.as_deref() == new.map(RawDocument::as_bytes) {
            return Ok(());
        }
        let old = stored.as_deref().map(document).transpose()?;
        let indexes = index::changes(&draft.head(), self.collection, ownership, keys.pair(), old, new)?;
        let key = keys.logged();
        let operation = match (old, new.map(|new| Raw(new.as_bytes()))) {
            (None, Some(document)) => Operation::Insert { key, document },
            (Some(_), Some(document)) => Operation::Update { key, document, description: None },
            (_, None) => Operation::Delete { key, key_document: Raw(id.as_bytes()) },
        };
        draft.log(self.collection, operation, indexes, None);
        Ok(())
    }

    /// Counts by `_id`, so that the counts move with their chunks.
    fn skip(
        &mut self,
        draft: &mut Draft<'_>,
        locator: &[u8],
        (partition, record): (u32, &SourceRecord),
        cause: &str,
    ) -> Result<(), Failure> {
        let cause = cause[..cause.floor_char_boundary(MAX_CAUSE_BYTES)].to_owned();
        let latest = Some(Skip { timestamp: record.timestamp, partition, offset: record.offset, cause });
        let (key, one) = (layout::skips(self.collection, locator), Skips { count: 1, latest });
        let mut all: Skips = draft.head().get(&key)?.map(|stored| decode(&stored)).transpose()?.unwrap_or_default();
        all.add(one.clone());
        draft.keep(self.collection, &key, &encode(&all));
        self.skips.add(one);
        Ok(())
    }
}

/// To read on past a purged tombstone would keep its document for good.
fn check_tombstones(span: &Span, &Stretch { partition, horizon, .. }: &Stretch) -> Result<(), Error> {
    let Some(needed) = span.needs_tombstones_from(partition).filter(|&needed| needed < horizon) else { return Ok(()) };
    let message = format!(
        "partition {partition} has purged deletions up to offset {horizon}, and those from offset {needed} are needed"
    );
    Err(Error::new(Advance::GAP, message))
}

impl Advance {
    /// The code of the error for a stretch before which records that are needed have gone.
    pub const GAP: Code = Code(136);
}
