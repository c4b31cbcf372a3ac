//! What a partition remembers of the shards that publish changes to it: the last change of each, for ever.
//!
//! A batch of changes names its last one in the header's three producer fields. So replicas learn it without opening
//! the batch, and compaction can keep it without keeping a record. The producer id is negative, which to Kafka's
//! clients means no producer.

use std::collections::{BTreeMap, VecDeque};

use ballast_control::Offset;
use ballast_log::batch::Header;
use serde::{Deserialize, Serialize};

const EPOCH_BITS: u32 = 31;

/// Where a change is in its shard's log. The epoch comes first, since a shard that has lost entries uses their offsets
/// again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub kafka_epoch: i32,
    /// Below 2^48.
    pub offset: Offset,
}

/// The last change of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    /// Its [`ballast_control::catalog::Shard::tag`].
    pub(crate) shard: u32,
    pub(crate) position: Position,
}

impl Stamp {
    pub(crate) fn of(header: &Header) -> Option<Self> {
        let offset = u64::from(header.producer_epoch as u16) << 32 | u64::from(header.base_sequence as u32);
        let position = Position { kafka_epoch: header.producer_id as i32 & i32::MAX, offset: Offset(offset) };
        (header.producer_id < -1).then_some(Self { shard: (header.producer_id >> EPOCH_BITS) as u32, position })
    }

    pub(crate) fn on(self, header: Header) -> Header {
        let Position { kafka_epoch, offset: Offset(offset) } = self.position;
        let producer_id = i64::MIN | i64::from(self.shard) << EPOCH_BITS | i64::from(kafka_epoch);
        Header { producer_id, producer_epoch: (offset >> 32) as i16, base_sequence: offset as i32, ..header }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Mark {
    position: Position,
    /// Of its batch in the partition's log.
    end: Offset,
}

/// By shard, as of a committed offset: what checkpoints and snapshots hold.
pub(super) type Marks = BTreeMap<u32, Mark>;

pub(crate) struct Sources {
    settled: Marks,
    tail: VecDeque<(u32, Mark)>,
}

impl Sources {
    pub(super) fn new(settled: Marks) -> Self {
        Self { settled, tail: VecDeque::new() }
    }

    pub(super) fn settled(&self) -> &Marks {
        &self.settled
    }

    /// The part that a log which starts at `start` cannot rebuild.
    pub(super) fn below(&self, start: Offset) -> Marks {
        self.settled.iter().filter(|(_, mark)| mark.end <= start).map(|(&shard, &mark)| (shard, mark)).collect()
    }

    /// As of the log's end.
    pub(crate) fn latest(&self, shard: u32) -> Option<Position> {
        let uncommitted = self.tail.iter().rfind(|(other, _)| *other == shard).map(|(_, mark)| mark);
        uncommitted.or_else(|| self.settled.get(&shard)).map(|mark| mark.position)
    }

    /// Whether this is the batch that a shard is known by.
    pub(super) fn rests_on(&self, header: &Header) -> bool {
        Stamp::of(header).and_then(|it| self.settled.get(&it.shard)).is_some_and(|mark| mark.end == header.end_offset)
    }

    pub(super) fn append(&mut self, header: &Header) {
        self.tail
            .extend(Stamp::of(header).map(|it| (it.shard, Mark { position: it.position, end: header.end_offset })));
    }

    pub(super) fn commit(&mut self, commit: Offset) {
        while let Some((shard, mark)) = self.tail.pop_front_if(|(_, mark)| mark.end <= commit) {
            self.settled.insert(shard, mark);
        }
        // A restart puts all batches since the last checkpoint into the tail.
        if self.tail.is_empty() {
            self.tail.shrink_to(64);
        }
    }

    pub(super) fn truncate(&mut self, end: Offset) {
        self.tail.retain(|(_, mark)| mark.end <= end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch(shard: u32, kafka_epoch: i32, offset: u64, at: u64) -> Header {
        let header = Header { base_offset: Offset(at), end_offset: Offset(at + 1), ..Header::new(1, 0) };
        Stamp { shard, position: Position { kafka_epoch, offset: Offset(offset) } }.on(header)
    }

    #[test]
    fn a_stamp_reads_back_and_is_no_producer() {
        for (shard, kafka_epoch, offset) in [(0, 0, 0), (u32::MAX, i32::MAX - 1, (1 << 48) - 1), (1 << 31, 7, 1 << 31)]
        {
            let (header, position) =
                (batch(shard, kafka_epoch, offset, 0), Position { kafka_epoch, offset: Offset(offset) });
            assert!(header.producer_id < -1 && !Header { record_count: 0, ..header }.is_filler());
            assert_eq!(Stamp::of(&header), Some(Stamp { shard, position }));
        }
        for producer_id in [-1, 0, i64::MAX] {
            assert_eq!(Stamp::of(&Header { producer_id, ..Header::new(1, 0) }), None);
        }
    }

    #[test]
    fn an_offset_that_a_shard_uses_again_is_no_repeat() {
        assert!(Position { kafka_epoch: 4, offset: Offset(90) } > Position { kafka_epoch: 3, offset: Offset(100) });
    }

    #[test]
    fn a_copy_from_a_snapshot_and_a_compacted_log_knows_what_the_whole_log_says() {
        let mut random = fastrand::Rng::with_seed(5);
        let (mut sources, mut log, mut commit, mut start) = (Sources::new(Marks::new()), Vec::new(), 0, 0);
        for step in 0..2000 {
            match random.u8(..8) {
                0 => {
                    log.truncate(random.usize(commit..=log.len()));
                    sources.truncate(Offset(log.len() as u64));
                }
                1 => {
                    commit = random.usize(commit..=log.len());
                    sources.commit(Offset(commit as u64));
                }
                2 => start = random.usize(start..=commit),
                _ => {
                    log.push(batch(random.u32(..9), 1, step, log.len() as u64));
                    sources.append(&log[log.len() - 1]);
                }
            }
            let mut copy = Sources::new(sources.below(Offset(start as u64)));
            let compacted = log[start..commit].iter().filter(|header| sources.rests_on(header));
            compacted.chain(&log[commit..]).for_each(|header| copy.append(header));
            for shard in 0..9 {
                let expected = log.iter().filter_map(Stamp::of).rfind(|it| it.shard == shard).map(|it| it.position);
                assert_eq!((sources.latest(shard), copy.latest(shard)), (expected, expected), "step {step}");
            }
        }
    }
}
