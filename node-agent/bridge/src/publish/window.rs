//! The records that a publisher has read and their partitions have yet to commit. No I/O.
//!
//! Each partition has one batch on its way at a time, which begins with its oldest record here. So a batch that is
//! lost or late leaves no gap, and what arrives meanwhile makes the next batch.

use std::collections::{BTreeMap, VecDeque};

use ballast_broker::ChangeRecord;

pub(super) struct Window {
    /// The number in the outbox of the first item that it has not had.
    next: u64,
    /// By partition. None is empty.
    lanes: BTreeMap<u32, Lane>,
    bytes: usize,
}

#[derive(Default)]
struct Lane {
    records: VecDeque<(u64, ChangeRecord)>,
    /// How many of them are on their way.
    sent: usize,
}

impl Window {
    pub(super) fn new(next: u64) -> Self {
        Self { next, lanes: BTreeMap::new(), bytes: 0 }
    }

    pub(super) fn next(&self) -> u64 {
        self.next
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// All items below this number are done with.
    pub(super) fn delivered(&self) -> u64 {
        self.lanes.values().map(|lane| lane.records[0].0).min().unwrap_or(self.next)
    }

    pub(super) fn push(&mut self, partition: u32, record: ChangeRecord) {
        self.bytes += record.size();
        self.lanes.entry(partition).or_default().records.push_back((self.next, record));
        self.next += 1;
    }

    /// Passes an item that is no change.
    pub(super) fn skip(&mut self) {
        self.next += 1;
    }

    /// A batch for each partition that has none on its way. Only one with a single record can be over `max_bytes`.
    pub(super) fn send(&mut self, max_bytes: usize) -> impl Iterator<Item = (u32, Vec<ChangeRecord>)> {
        self.lanes.iter_mut().filter(|(_, lane)| lane.sent == 0).map(move |(&partition, lane)| {
            let mut bytes = ChangeRecord::BATCH_OVERHEAD_BYTES;
            let fitting = lane.records.iter().take_while(|(_, record)| {
                bytes += record.size();
                bytes <= max_bytes
            });
            lane.sent = fitting.count().max(1);
            (partition, lane.records.range(..lane.sent).map(|(_, record)| record.clone()).collect())
        })
    }

    /// The partition's batch may or may not have arrived.
    pub(super) fn fail(&mut self, partition: u32) {
        self.lanes.entry(partition).and_modify(|lane| lane.sent = 0);
    }

    /// The partition has committed its batch. Gives the number of records in it.
    pub(super) fn confirm(&mut self, partition: u32) -> usize {
        let Some(lane) = self.lanes.get_mut(&partition) else { return 0 };
        let count = std::mem::take(&mut lane.sent);
        self.bytes -= lane.records.drain(..count).map(|(_, record)| record.size()).sum::<usize>();
        if lane.records.is_empty() {
            self.lanes.remove(&partition);
        }
        count
    }
}

#[cfg(test)]
mod tests {
    use ballast_broker::Position;
    use ballast_control::Offset;

    use super::*;

    const CHANGES: u64 = 300;
    const PARTITIONS: u64 = 4;

    fn record(number: u64) -> ChangeRecord {
        let position = Position { kafka_epoch: 0, offset: Offset(number) };
        ChangeRecord {
            position,
            timestamp: 0,
            key: "k".into(),
            value: vec![0; (number * number % 300) as usize].into(),
        }
    }

    fn partition_of(number: u64) -> usize {
        (number * 7 / 3 % PARTITIONS) as usize
    }

    /// Deposed leaders go on sending, and batches and answers are lost, late or repeated.
    fn run(seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut leaders, mut logged) = (vec![Window::new(0)], 0);
        let mut logs = vec![Vec::<u64>::new(); PARTITIONS as usize];
        let mut network: Vec<(Option<usize>, u32, Vec<ChangeRecord>)> = Vec::new();
        while logged < CHANGES {
            let newest = leaders.len() - 1;
            let at = if random.bool() { newest } else { random.usize(..=newest) };
            match random.u8(..100) {
                0 if newest < 8 => leaders.push(Window::new(logged)),
                1..4 => logged = leaders[newest].delivered(),
                4..50 if leaders[at].next() < CHANGES => {
                    let number = leaders[at].next();
                    leaders[at].push(partition_of(number) as u32, record(number));
                }
                50..70 => {
                    for (partition, batch) in leaders[at].send(300) {
                        let bytes = batch.iter().map(ChangeRecord::size).sum::<usize>();
                        assert!(batch.len() == 1 || ChangeRecord::BATCH_OVERHEAD_BYTES + bytes <= 300);
                        network.push((Some(at), partition, batch));
                    }
                }
                _ if network.is_empty() => {}
                fate => {
                    let (sender, partition, batch) = network.swap_remove(random.usize(..network.len()));
                    if fate % 5 == 0 {
                        sender.into_iter().for_each(|sender| leaders[sender].fail(partition));
                        network.extend(random.bool().then_some((None, partition, batch)));
                        continue;
                    }
                    let log = &mut logs[partition as usize];
                    let latest = log.last().copied();
                    log.extend(batch.iter().map(|it| it.position.offset.0).filter(|&it| Some(it) > latest));
                    sender.into_iter().for_each(|it| assert_eq!(leaders[it].confirm(partition), batch.len()));
                }
            }
        }
        for (partition, log) in logs.into_iter().enumerate() {
            assert_eq!(
                log,
                (0..CHANGES).filter(|&it| partition_of(it) == partition).collect::<Vec<_>>(),
                "seed {seed}"
            );
        }
        assert_eq!(leaders[leaders.len() - 1].bytes(), 0);
    }

    #[test]
    fn each_partition_gets_each_change_once_and_in_order() {
        (0..100).for_each(run);
    }
}
