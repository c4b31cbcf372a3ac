//! What a partition remembers of its producers: enough to tell a repeat from a new batch and from a gap, and which
//! transactions are open.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ballast_control::Offset;
use ballast_log::batch::Header;
use kafka_protocol::ResponseError::{InvalidProducerEpoch, InvalidTxnState, OutOfOrderSequenceNumber};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::Aborted;
use super::write::{Effect, Identity, Marker, Number, Write, Written};
use crate::error::Failure;
use crate::records::TRANSACTIONAL;

/// Clients keep at most this many batches of a partition in flight.
const REMEMBERED_BATCHES: usize = 5;
/// Of those without an open transaction. Past this, the quarter that wrote longest ago is forgotten.
const MAX_PRODUCERS: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Producer {
    pub(crate) epoch: i16,
    /// The first offset of its open transaction.
    pub(crate) open: Option<Offset>,
    /// The last transaction that it ended here.
    pub(crate) ended: Option<Number>,
    pub(crate) last_timestamp: i64,
    /// Oldest first, all of `epoch`.
    batches: SmallVec<[Written; REMEMBERED_BATCHES]>,
    /// Of its last batch or marker.
    end: Offset,
    /// By this node's clock, since a batch's own timestamps may be anything.
    last_seen: i64,
}

impl Producer {
    fn record(&mut self, write: &Write, now: i64) {
        let Write { producer, ref offsets, max_timestamp, effect } = *write;
        if self.epoch != producer.epoch {
            self.batches.clear();
        }
        match effect {
            Effect::Data { first_sequence, is_in_transaction } => {
                if let Some(first_sequence) = first_sequence {
                    if self.batches.len() == REMEMBERED_BATCHES {
                        self.batches.remove(0);
                    }
                    let records = (offsets.end - offsets.start) as i32;
                    self.batches.push(Written { base: offsets.start, max_timestamp, first_sequence, records });
                }
                self.open = self.open.or(is_in_transaction.then_some(offsets.start));
            }
            Effect::End { number, .. } => (self.open, self.ended) = (None, number.or(self.ended)),
        }
        (self.epoch, self.end, self.last_timestamp, self.last_seen) = (producer.epoch, offsets.end, max_timestamp, now);
    }

    pub(crate) fn last_sequence(&self) -> Option<i32> {
        self.batches.last().map(|batch| batch.next_sequence().wrapping_sub(1) & i32::MAX)
    }

    pub(crate) fn has_ended(&self, number: Number) -> bool {
        self.ended.is_some_and(|ended| ended.has_reached(number))
    }

    pub(crate) fn fence(&self, Identity { id, epoch }: Identity) -> Result<(), Failure> {
        if epoch >= self.epoch {
            return Ok(());
        }
        let cause = format!("producer {id} sent epoch {epoch}, and its newest is {}", self.epoch);
        Err(Failure::new(InvalidProducerEpoch, cause))
    }
}

/// The producers as of a committed offset: what checkpoints and snapshots hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Settled {
    producers: BTreeMap<i64, Producer>,
    /// No forgotten producer wrote at or past this offset.
    forgotten: Offset,
}

impl Settled {
    /// The part that a log which starts at `start` cannot rebuild.
    pub(super) fn below(&self, start: Offset) -> Self {
        let mut part = self.clone();
        part.producers.retain(|_, producer| {
            producer.batches.retain(|batch| batch.base < start);
            producer.open.take_if(|first| *first >= start);
            producer.end <= start || producer.open.is_some() || !producer.batches.is_empty()
        });
        part
    }

    /// Whether this is one of the batches that a producer is known by.
    pub(super) fn rests_on(&self, header: &Header) -> bool {
        self.producers.get(&header.producer_id).is_some_and(|producer| {
            producer.end == header.end_offset || producer.batches.iter().any(|batch| batch.base == header.base_offset)
        })
    }

    /// Goes by offsets, so that replicas forget the same producers.
    fn forget_oldest(&mut self) {
        let idle = self.producers.values().filter(|producer| producer.open.is_none());
        let mut ends: Vec<_> = idle.map(|producer| producer.end).collect();
        let oldest_kept = *ends.select_nth_unstable(MAX_PRODUCERS / 4).1;
        self.forget(|_, producer| producer.end < oldest_kept);
    }

    fn forget(&mut self, is_due: impl Fn(i64, &Producer) -> bool) {
        let gone = self.producers.extract_if(.., |&id, producer| producer.open.is_none() && is_due(id, producer));
        self.forgotten = gone.map(|(_, producer)| producer.end).fold(self.forgotten, Offset::max);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Next,
    /// No sequence number of this producer is known, so it may start at any.
    Stranger,
    Repeat(Written),
}

/// The committed state and the uncommitted tail are apart, so that cutting the tail reads no file.
#[derive(Default)]
pub(crate) struct Producers {
    settled: Settled,
    /// The first offsets of the transactions that are open in `settled`, with their producers.
    open: BTreeSet<(Offset, i64)>,
    /// Each with the time when it came.
    tail: VecDeque<(Write, i64)>,
    /// The producers that have a batch in `tail`, as of its end.
    tips: BTreeMap<i64, Producer>,
}

impl Producers {
    pub(super) fn new(settled: Settled) -> Self {
        let open = settled.producers.iter().filter_map(|(&id, producer)| Some((producer.open?, id))).collect();
        Self { settled, open, ..Self::default() }
    }

    pub(super) fn settled(&self) -> &Settled {
        &self.settled
    }

    /// The transactions whose first batch is committed and whose marker is not, oldest first, with their producers.
    pub(crate) fn unstable(&self) -> impl Iterator<Item = (Offset, i64)> {
        self.open.iter().copied()
    }

    /// As of the log's end.
    pub(crate) fn get(&self, id: i64) -> Option<&Producer> {
        self.tips.get(&id).or_else(|| self.settled.producers.get(&id))
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = (i64, &Producer)> {
        let at_rest = self.settled.producers.iter().filter(|(id, _)| !self.tips.contains_key(id));
        at_rest.chain(&self.tips).map(|(&id, producer)| (id, producer))
    }

    pub(crate) fn has_forgotten_since(&self, offset: Offset) -> bool {
        self.settled.forgotten > offset
    }

    /// Whether a client's batch may be appended now.
    pub(crate) fn judge(&self, header: &Header) -> Result<Verdict, Failure> {
        let Header { producer_id: id, producer_epoch: epoch, base_sequence: sequence, .. } = *header;
        if id < 0 {
            return Ok(Verdict::Next);
        }
        let Some(known) = self.get(id) else { return Ok(Verdict::Stranger) };
        known.fence(Identity::of(header))?;
        let batches = if epoch == known.epoch { known.batches.as_slice() } else { &[] };
        let is_same = |batch: &&Written| (batch.first_sequence, batch.records) == (sequence, header.record_count);
        if let Some(&original) = batches.iter().find(is_same) {
            return Ok(Verdict::Repeat(original));
        }
        if known.open.is_some() && header.attributes & TRANSACTIONAL == 0 {
            let cause = format!("producer {id} has an open transaction here, and the batch is not transactional");
            return Err(Failure::new(InvalidTxnState, cause));
        }
        match batches.last().map_or(0, Written::next_sequence) {
            expected if expected == sequence => Ok(Verdict::Next),
            _ if epoch == known.epoch && batches.is_empty() => Ok(Verdict::Stranger),
            expected => Err(out_of_order(header, expected)),
        }
    }

    /// False for a marker that is here already or has been overtaken: it would end a later transaction.
    pub(crate) fn lacks(&self, marker: &Marker) -> bool {
        self.get(marker.producer.id).is_none_or(|known| {
            let epoch = marker.producer.epoch;
            epoch > known.epoch || (epoch == known.epoch && !known.has_ended(marker.number))
        })
    }

    pub(crate) fn append(&mut self, write: Write, now: i64) {
        let settled = || self.settled.producers.get(&write.producer.id).cloned().unwrap_or_default();
        self.tips.entry(write.producer.id).or_insert_with(settled).record(&write, now);
        self.tail.push_back((write, now));
    }

    pub(crate) fn commit(&mut self, commit: Offset, mut aborted: impl FnMut(Aborted)) {
        while let Some((write, seen)) = self.tail.pop_front_if(|(write, _)| write.offsets.end <= commit) {
            let id = write.producer.id;
            let producer = self.settled.producers.entry(id).or_default();
            let was_open = producer.open;
            producer.record(&write, seen);
            match (was_open, producer.open) {
                (None, Some(first)) => drop(self.open.insert((first, id))),
                (Some(first), None) => {
                    self.open.remove(&(first, id));
                    if matches!(write.effect, Effect::End { aborts: true, .. }) {
                        aborted(Aborted { producer_id: id, first, marker: write.offsets.start });
                    }
                }
                _ => {}
            }
            if self.tips.get(&id).is_some_and(|tip| tip.end == write.offsets.end) {
                self.tips.remove(&id);
            }
            if self.settled.producers.len() - self.open.len() > MAX_PRODUCERS {
                self.settled.forget_oldest();
            }
        }
        // A restart puts all batches since the last checkpoint into the tail.
        if self.tail.is_empty() {
            self.tail.shrink_to(64);
        }
    }

    pub(crate) fn truncate(&mut self, end: Offset) {
        self.tips.clear();
        for (write, seen) in std::mem::take(&mut self.tail) {
            if write.offsets.end <= end {
                self.append(write, seen);
            }
        }
    }

    /// Forgets those that were last seen at or before `time`.
    pub(crate) fn expire(&mut self, time: i64) {
        self.settled.forget(|id, producer| producer.last_seen <= time && !self.tips.contains_key(&id));
    }
}

pub(crate) fn out_of_order(header: &Header, expected: i32) -> Failure {
    let (id, sequence) = (header.producer_id, header.base_sequence);
    Failure::new(
        OutOfOrderSequenceNumber,
        format!("producer {id} sent sequence number {sequence}, and {expected} is next"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch(producer_id: i64, producer_epoch: i16, base_sequence: i32, record_count: i32, base: u64) -> Header {
        Header {
            base_offset: Offset(base),
            end_offset: Offset(base + record_count as u64),
            size: 100,
            leader_epoch: 0,
            attributes: 0,
            base_timestamp: -1,
            max_timestamp: -1,
            producer_id,
            producer_epoch,
            base_sequence,
            record_count,
        }
    }

    fn append(producers: &mut Producers, header: &Header, now: i64) {
        producers.append(Write::of(header, &[]).unwrap(), now);
    }

    fn verdict(producers: &Producers, id: i64, epoch: i16, sequence: i32, records: i32) -> String {
        match producers.judge(&batch(id, epoch, sequence, records, 0)) {
            Ok(Verdict::Repeat(written)) => format!("at {}", written.base),
            Ok(verdict) => format!("{verdict:?}"),
            Err(failure) => failure.code.code().to_string(),
        }
    }

    #[test]
    fn sequences_follow_kafkas_rules() {
        let mut producers = Producers::default();
        for index in 0..6 {
            append(&mut producers, &batch(1, 3, 2 * index, 2, 100 + 2 * index as u64), 0);
        }
        append(&mut producers, &batch(2, 0, i32::MAX - 1, 3, 112), 0);
        for commit in [0, 106, 115] {
            producers.commit(Offset(commit), drop);
            for (id, epoch, sequence, records, expected) in [
                (1, 3, 12, 1, "Next"),
                (1, 3, 2, 2, "at 102"),
                (1, 3, 10, 2, "at 110"),
                (1, 3, 0, 2, "45"),
                (1, 3, 10, 1, "45"),
                (1, 3, 13, 1, "45"),
                (1, 2, 12, 1, "47"),
                (1, 4, 0, 1, "Next"),
                (1, 4, 10, 2, "45"),
                (2, 0, 1, 1, "Next"),
                (9, 0, 77, 1, "Stranger"),
                (-1, -1, -1, 1, "Next"),
            ] {
                assert_eq!(verdict(&producers, id, epoch, sequence, records), expected, "{id} {epoch} {sequence}");
            }
        }
    }

    #[test]
    fn commits_and_cuts_leave_the_state_of_a_plain_replay() {
        let mut random = fastrand::Rng::with_seed(3);
        let (mut producers, mut log, mut commit) = (Producers::default(), Vec::new(), 0);
        for _ in 0..500 {
            match random.u8(..8) {
                0 => {
                    log.truncate(random.usize(commit..=log.len()));
                    producers.truncate(Offset(log.len() as u64));
                }
                1 => {
                    commit = random.usize(commit..=log.len());
                    producers.commit(Offset(commit as u64), drop);
                }
                _ => {
                    log.push(batch(random.i64(0..3), random.i16(0..9) / 8, random.i32(0..9), 1, log.len() as u64));
                    append(&mut producers, &log[log.len() - 1], 0);
                }
            }
            let mut replay = Producers::default();
            log.iter().for_each(|header| append(&mut replay, header, 0));
            for probe in (0..27).map(|probe| batch(i64::from(probe / 9), 0, probe % 9, 1, 0)) {
                assert_eq!(producers.judge(&probe), replay.judge(&probe));
            }
        }
    }

    #[test]
    fn idle_and_surplus_producers_are_forgotten_unless_a_transaction_is_open() {
        let mut producers = Producers::default();
        append(&mut producers, &Header { attributes: TRANSACTIONAL, ..batch(0, 0, 0, 1, 0) }, 0);
        for id in 1..=MAX_PRODUCERS as i64 + 1 {
            append(&mut producers, &batch(id, 0, 0, 1, id as u64), id);
        }
        producers.commit(Offset(u64::MAX), drop);
        assert_eq!([2500, 2501].map(|id| verdict(&producers, id, 0, 0, 1)), ["Stranger", "at 2501"]);
        producers.expire(9000);
        assert_eq!([0, 9000, 9001].map(|id| verdict(&producers, id, 0, 0, 1)), ["at 0", "Stranger", "at 9001"]);
    }
}
