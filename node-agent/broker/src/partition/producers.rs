//! What a partition remembers of its idempotent producers, to tell a repeat from a new batch and from a gap.

use std::collections::{BTreeMap, VecDeque};

use ballast_control::Offset;
use ballast_log::batch::Header;
use kafka_protocol::ResponseError::{InvalidProducerEpoch, OutOfOrderSequenceNumber};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::error::Failure;

/// Clients keep at most this many batches of a partition in flight.
const REMEMBERED_BATCHES: usize = 5;
const EXPIRY_MS: i64 = 24 * 3_600_000;
/// Past this, the quarter that wrote longest ago is forgotten.
const MAX_PRODUCERS: usize = 10_000;

/// Where an idempotent batch is in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Written {
    pub(crate) base: Offset,
    pub(crate) max_timestamp: i64,
    first_sequence: i32,
    records: i32,
}

impl Written {
    pub(crate) fn end(&self) -> Offset {
        self.base + self.records as u64
    }

    /// Sequence numbers wrap to 0.
    fn next_sequence(&self) -> i32 {
        self.first_sequence.wrapping_add(self.records) & i32::MAX
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Producer {
    epoch: i16,
    /// Oldest first, all of `epoch`.
    batches: SmallVec<[Written; REMEMBERED_BATCHES]>,
    /// By this node's clock, since a batch's own timestamps may be anything.
    last_seen: i64,
}

impl Producer {
    fn record(&mut self, write: &Write) {
        if self.epoch != write.epoch {
            self.batches.clear();
        } else if self.batches.len() == REMEMBERED_BATCHES {
            self.batches.remove(0);
        }
        self.batches.push(write.batch);
        (self.epoch, self.last_seen) = (write.epoch, write.seen);
    }

    fn end(&self) -> Offset {
        self.batches.last().map_or(Offset(0), Written::end)
    }
}

struct Write {
    producer: i64,
    epoch: i16,
    batch: Written,
    seen: i64,
}

/// The producers as of a committed offset: what checkpoints and snapshots hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Settled(BTreeMap<i64, Producer>);

impl Settled {
    /// The part that a log which starts at `start` cannot rebuild.
    pub(super) fn below(&self, start: Offset) -> Self {
        let mut part = self.clone();
        part.0.retain(|_, producer| {
            producer.batches.retain(|batch| batch.base < start);
            !producer.batches.is_empty()
        });
        part
    }

    /// Goes by offsets, so that replicas forget the same producers.
    fn forget_oldest(&mut self) {
        let mut ends: Vec<_> = self.0.values().map(Producer::end).collect();
        let oldest_kept = *ends.select_nth_unstable(MAX_PRODUCERS / 4).1;
        self.0.retain(|_, producer| producer.end() >= oldest_kept);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Next,
    /// Nothing is known of this producer, so it may start at any sequence number.
    Stranger,
    Repeat(Written),
}

/// The committed state and the uncommitted tail are apart, so that cutting the tail reads no file.
#[derive(Default)]
pub(super) struct Producers {
    settled: Settled,
    tail: VecDeque<Write>,
    /// The producers that have a batch in `tail`, as of its end.
    tips: BTreeMap<i64, Producer>,
}

impl Producers {
    pub(super) fn new(settled: Settled) -> Self {
        Self { settled, ..Self::default() }
    }

    pub(super) fn settled(&self) -> &Settled {
        &self.settled
    }

    pub(super) fn judge(&self, header: &Header) -> Result<Verdict, Failure> {
        let Header { producer_id: id, producer_epoch: epoch, base_sequence: sequence, .. } = *header;
        if id < 0 {
            return Ok(Verdict::Next);
        }
        let Some(known) = self.tips.get(&id).or_else(|| self.settled.0.get(&id)) else { return Ok(Verdict::Stranger) };
        if epoch < known.epoch {
            let cause = format!("producer {id} sent epoch {epoch}, and its newest is {}", known.epoch);
            return Err(Failure::new(InvalidProducerEpoch, cause));
        }
        let batches = if epoch == known.epoch { known.batches.as_slice() } else { &[] };
        let is_same = |batch: &&Written| (batch.first_sequence, batch.records) == (sequence, header.record_count);
        if let Some(&original) = batches.iter().find(is_same) {
            return Ok(Verdict::Repeat(original));
        }
        match batches.last().map_or(0, Written::next_sequence) {
            expected if expected == sequence => Ok(Verdict::Next),
            expected => Err(out_of_order(header, expected)),
        }
    }

    pub(super) fn append(&mut self, header: &Header, now: i64) {
        if header.producer_id >= 0 {
            let batch = Written {
                base: header.base_offset,
                max_timestamp: header.max_timestamp,
                first_sequence: header.base_sequence,
                records: (header.end_offset - header.base_offset) as i32,
            };
            self.push(Write { producer: header.producer_id, epoch: header.producer_epoch, batch, seen: now });
        }
    }

    fn push(&mut self, write: Write) {
        let settled = || self.settled.0.get(&write.producer).cloned().unwrap_or_default();
        self.tips.entry(write.producer).or_insert_with(settled).record(&write);
        self.tail.push_back(write);
    }

    pub(super) fn commit(&mut self, commit: Offset) {
        while let Some(write) = self.tail.pop_front_if(|write| write.batch.end() <= commit) {
            self.settled.0.entry(write.producer).or_default().record(&write);
            if self.tips.get(&write.producer).is_some_and(|tip| tip.end() == write.batch.end()) {
                self.tips.remove(&write.producer);
            }
            if self.settled.0.len() > MAX_PRODUCERS {
                self.settled.forget_oldest();
            }
        }
        // A restart puts all batches since the last checkpoint into the tail.
        if self.tail.is_empty() {
            self.tail.shrink_to(64);
        }
    }

    pub(super) fn truncate(&mut self, end: Offset) {
        self.tips.clear();
        for write in std::mem::take(&mut self.tail).into_iter().take_while(|write| write.batch.end() <= end) {
            self.push(write);
        }
    }

    pub(super) fn expire(&mut self, now: i64) {
        self.settled.0.retain(|id, producer| now - producer.last_seen < EXPIRY_MS || self.tips.contains_key(id));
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
            producers.append(&batch(1, 3, 2 * index, 2, 100 + 2 * index as u64), 0);
        }
        producers.append(&batch(2, 0, i32::MAX - 1, 3, 112), 0);
        for commit in [0, 106, 115] {
            producers.commit(Offset(commit));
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
                    producers.commit(Offset(commit as u64));
                }
                _ => {
                    log.push(batch(random.i64(0..3), random.i16(0..9) / 8, random.i32(0..9), 1, log.len() as u64));
                    producers.append(&log[log.len() - 1], 0);
                }
            }
            let mut replay = Producers::default();
            log.iter().for_each(|header| replay.append(header, 0));
            for probe in (0..27).map(|probe| batch(i64::from(probe / 9), 0, probe % 9, 1, 0)) {
                assert_eq!(producers.judge(&probe), replay.judge(&probe));
            }
        }
    }

    #[test]
    fn idle_and_surplus_producers_are_forgotten() {
        let mut producers = Producers::default();
        for id in 0..=MAX_PRODUCERS as i64 {
            producers.append(&batch(id, 0, 0, 1, id as u64), id);
        }
        producers.commit(Offset(u64::MAX));
        assert_eq!([2499, 2500].map(|id| verdict(&producers, id, 0, 0, 1)), ["Stranger", "at 2500"]);
        producers.expire(EXPIRY_MS + 9000);
        assert_eq!([9000, 9001].map(|id| verdict(&producers, id, 0, 0, 1)), ["Stranger", "at 9001"]);
    }
}
