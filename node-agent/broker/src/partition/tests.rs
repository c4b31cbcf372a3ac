//! A partition's state on a real log, through restarts, cuts, snapshots and compaction.

use ballast_control::{Durability, OwnerId};
use ballast_log::{Disk, Options};
use bytes::BytesMut;
use tempfile::TempDir;

use super::*;
use crate::records::{TRANSACTIONAL, samples};

const ID: GroupId = GroupId { owner: OwnerId(1), index: 0 };

struct Replica {
    partition: Partition,
    log: Log,
    disk: Disk,
    folder: TempDir,
}

impl Replica {
    fn new() -> Self {
        Self::open(TempDir::new().unwrap())
    }

    fn open(folder: TempDir) -> Self {
        let (disk, mut found) = Disk::open(folder.path(), Options::default()).unwrap();
        let mut log = found.pop().map_or_else(|| disk.create(ReplicaId(1), b"meta").0, |found| found.log);
        Self { partition: Partition::load(ID, &mut log).unwrap(), log, disk, folder }
    }

    fn restart(self) -> Self {
        self.disk.close().unwrap();
        drop((self.log, self.disk));
        Self::open(self.folder)
    }

    fn append(&mut self, mut batch: BytesMut) -> Offset {
        let base = self.log.end();
        batch::stamp(&mut batch, base, 0);
        let batch = batch.freeze();
        self.log.append(batch.clone(), Durability::Replicated).unwrap();
        self.partition.appended(&batch);
        base
    }

    fn write(&mut self, producer: i64, sequence: i32) {
        self.append(samples::idempotent(producer, 0, sequence, 1));
    }

    fn write_in_transaction(&mut self, producer: i64) -> Offset {
        let mut batch = samples::idempotent(producer, 0, 0, 1);
        samples::patch(&mut batch, 21, &TRANSACTIONAL.to_be_bytes());
        self.append(batch)
    }

    fn end(&mut self, producer: i64, commits: bool) -> Offset {
        self.append(marker(producer, 0, commits, 1).batch(0))
    }

    /// A batch that compaction has emptied.
    fn write_header(&mut self, producer_id: i64, attributes: i16) {
        let mut batch = batch::begin(0);
        let header = Header { attributes, producer_id, producer_epoch: 0, record_count: 0, ..Header::new(1, -1) };
        batch::seal(&mut batch, &header);
        self.append(batch);
    }

    fn commit(&mut self) {
        self.partition.committed(self.log.end(), &mut self.log).unwrap();
    }

    fn cut(&mut self, end: u64) {
        self.log.truncate(Offset(end)).unwrap();
        self.partition.truncated(&mut self.log).unwrap();
    }

    fn offset_of(&self, producer: i64, sequence: i32) -> Option<u64> {
        match self.partition.producers.judge(&Header::parse(&samples::idempotent(producer, 0, sequence, 1)).unwrap()) {
            Ok(Verdict::Repeat(written)) => Some(written.base.0),
            _ => None,
        }
    }

    fn stable(&self) -> u64 {
        self.partition.last_stable(self.log.end()).0
    }

    fn aborted(&mut self, from: u64, to: u64) -> Vec<(i64, u64, u64)> {
        let all = self.partition.aborted(Offset(from)..Offset(to), &mut self.log).unwrap();
        all.iter().map(|aborted| (aborted.producer_id, aborted.first.0, aborted.marker.0)).collect()
    }

    fn copy_snapshot(&mut self, leader: &mut Self) -> Offset {
        let (at, mut source) = leader.partition.snapshot(leader.log.end(), &mut leader.log).unwrap();
        let mut sink = self.partition.restore(at).unwrap();
        while let Some(part) = source.next_part().unwrap() {
            sink.write(part).unwrap();
        }
        sink.finish().unwrap();
        let checkpoint = self.partition.install(at, sink).unwrap();
        self.log.reset(at, checkpoint.as_deref()).unwrap();
        self.partition.truncated(&mut self.log).unwrap();
        at
    }
}

fn marker(id: i64, epoch: i16, commits: bool, number: i32) -> Marker {
    Marker { producer: Identity { id, epoch }, commits, number: Number(number) }
}

#[test]
fn a_restart_knows_every_producer_and_reads_only_what_follows_the_checkpoint() {
    let mut replica = Replica::new();
    replica.write(7, 0);
    replica.partition.checkpoint.batches_since = CHECKPOINT_BATCHES;
    replica.write(7, 1);
    replica.commit();
    replica.write(8, 0);
    let replica = replica.restart();
    assert_eq!([(7, 0), (7, 1), (8, 0)].map(|(id, at)| replica.offset_of(id, at)), [Some(0), Some(1), Some(2)]);
    assert_eq!(replica.partition.checkpoint.batches_since, 1);
}

#[test]
fn a_cut_forgets_its_batches_even_below_the_commit() {
    let mut replica = Replica::new();
    (0..2).for_each(|sequence| replica.write(7, sequence));
    replica.commit();
    replica.write(7, 2);
    for end in [2, 1] {
        replica.cut(end);
        assert_eq!([end - 1, end].map(|sequence| replica.offset_of(7, sequence as i32)), [Some(end - 1), None]);
    }
}

#[test]
fn a_snapshot_carries_the_producers_and_transactions_whose_batches_are_gone() {
    let (mut leader, mut follower) = (Replica::new(), Replica::new());
    leader.write(7, 0);
    leader.write_in_transaction(5);
    leader.commit();
    leader.log.reset(Offset(2), None).unwrap();
    leader.write(8, 0);
    leader.write_in_transaction(6);
    leader.commit();
    follower.write(9, 0);

    assert_eq!(follower.copy_snapshot(&mut leader), Offset(2));
    let known = |replica: &Replica| {
        assert!(replica.partition.producers.unstable().eq([(Offset(1), 5)]));
        [7, 8, 9].map(|id| replica.offset_of(id, 0))
    };
    assert_eq!(known(&follower), [Some(0), None, None]);
    assert_eq!(known(&follower.restart()), [Some(0), None, None]);
}

#[test]
fn a_shards_last_change_outlasts_a_cut_a_trim_expiry_a_snapshot_and_a_restart() {
    let position = |offset| Position { kafka_epoch: 1, offset: Offset(offset) };
    let publish = |replica: &mut Replica, shard, offset| {
        let mut batch = batch::begin(0);
        batch::seal(&mut batch, &Stamp { shard, position: position(offset) }.on(Header::new(1, 0)));
        replica.append(batch);
    };
    let known = |replica: &Replica| [7, 8].map(|shard| replica.partition.sources.latest(shard));
    let (mut leader, mut follower) = (Replica::new(), Replica::new());
    publish(&mut leader, 7, 40);
    leader.commit();
    publish(&mut leader, 7, 41);
    leader.cut(1);
    leader.partition.will_trim(Offset(1), &mut leader.log).unwrap();
    leader.log.trim(Offset(1)).unwrap();
    leader.partition.producers.expire(i64::MAX);
    publish(&mut leader, 8, 3);
    let mut leader = leader.restart();
    assert_eq!(known(&leader), [Some(position(40)), Some(position(3))]);

    leader.commit();
    assert_eq!(follower.copy_snapshot(&mut leader), Offset(1));
    assert_eq!(known(&follower.restart()), [Some(position(40)), None]);
}

#[test]
fn the_stable_offset_waits_for_the_markers_commit_and_a_cut_takes_the_marker_back() {
    let mut replica = Replica::new();
    replica.write(1, 0);
    replica.write_in_transaction(7);
    replica.commit();
    replica.end(7, false);
    assert_eq!((replica.stable(), replica.partition.producers.lacks(&marker(7, 0, false, 1))), (1, false));
    replica.cut(2);
    assert!(replica.partition.producers.lacks(&marker(7, 0, false, 1)));
    replica.end(7, false);
    replica.commit();
    assert_eq!((replica.stable(), replica.aborted(0, 3)), (3, vec![(7, 1, 2)]));
    replica.cut(2);
    assert_eq!((replica.stable(), replica.aborted(0, 3)), (1, vec![]), "with no further commit");
}

#[test]
fn a_late_marker_is_not_wanted() {
    let mut replica = Replica::new();
    replica.append(marker(7, 3, true, 10).batch(0));
    let replica = replica.restart();
    let wanted = [(3, 9), (3, 10), (3, 11), (2, 11), (4, 11)]
        .map(|(epoch, number)| replica.partition.producers.lacks(&marker(7, epoch, true, number)));
    assert_eq!(wanted, [false, false, true, false, true]);
}

#[test]
fn transactions_outlast_a_trim_and_a_restart() {
    let mut replica = Replica::new();
    [7, 8, 9].into_iter().for_each(|producer| _ = replica.write_in_transaction(producer));
    replica.commit();
    replica.partition.will_trim(Offset(3), &mut replica.log).unwrap();
    replica.log.trim(Offset(3)).unwrap();
    assert_eq!(replica.log.start(), Offset(3));
    replica.write_in_transaction(7);
    replica.end(7, false);
    replica.end(8, true);
    let mut replica = replica.restart();
    replica.commit();
    assert_eq!((replica.stable(), replica.aborted(3, 6)), (2, vec![(7, 0, 4)]));
}

#[test]
fn what_compaction_leaves_opens_no_transaction() {
    let mut replica = Replica::new();
    replica.write_header(7, TRANSACTIONAL);
    replica.write_header(-1, 0);
    replica.end(9, false);
    replica.commit();
    assert_eq!((replica.stable(), replica.aborted(0, 3)), (3, vec![]));
}

#[test]
fn an_abort_goes_with_its_marker_and_stays_if_the_purge_fails() {
    let mut replica = Replica::new();
    (0..2).for_each(|_| replica.write_header(-1, 0));
    replica.partition.aborts.push(Aborted { producer_id: 7, first: Offset(0), marker: Offset(1) });
    replica.write_in_transaction(7);
    replica.end(7, false);
    replica.commit();
    replica.partition.will_purge(&[Offset(1), Offset(3)], &mut replica.log).unwrap();
    assert_eq!(replica.aborted(0, 4), [(7, 2, 3)]);
    assert_eq!(replica.restart().aborted(0, 4), [(7, 2, 3)]);
}

#[test]
fn a_purged_abort_leaves_no_stretch_of_the_log_to_search() {
    let mut replica = Replica::new();
    (0..3).for_each(|_| replica.write_header(-1, 0));
    replica.commit();
    replica.partition.aborts.push(Aborted { producer_id: 7, first: Offset(0), marker: Offset(2) });
    replica.partition.will_purge(&[Offset(2)], &mut replica.log).unwrap();
    let mut replica = replica.restart();
    assert_eq!(replica.aborted(0, 3), []);
    assert_eq!(envelope::seal(FORMAT, &replica.partition.aborts), envelope::seal(FORMAT, &Aborts::default()));
}

#[test]
fn every_abort_is_found_though_few_are_held() {
    let (mut replica, mut random) = (Replica::new(), fastrand::Rng::with_seed(5));
    let (mut open, mut expected) = (vec![Vec::new(); 6], Vec::new());
    while expected.len() < 4000 || open.iter().any(|offsets| !offsets.is_empty()) {
        // Higher ids have longer transactions.
        let producer = random.usize(..open.len());
        if expected.len() < 4000 && random.usize(..=producer * producer * producer + 1) > 0 {
            open[producer].push(replica.write_in_transaction(producer as i64).0);
            continue;
        }
        let commits = random.u8(..4) == 0;
        let (marker, offsets) = (replica.end(producer as i64, commits).0, std::mem::take(&mut open[producer]));
        expected.extend((!commits && !offsets.is_empty()).then_some((producer as i64, offsets, marker)));
        replica.commit();
    }
    replica.partition.store_checkpoint(&mut replica.log).unwrap();
    let mut replica = replica.restart();
    assert!(replica.log.checkpoint().unwrap().unwrap().1.len() < 8 << 10);
    let (end, mut from) = (replica.log.end().0, 0);
    for _ in 0..400 {
        from = if random.bool() { random.u64(..end) } else { (from + 20) % end };
        let to = end.min(from + random.u64(1..100));
        let found = replica.aborted(from, to);
        assert!(found.is_sorted_by_key(|&(_, first, _)| first));
        for (producer, offsets, marker) in expected.iter().filter(|(_, offsets, end)| offsets[0] < to && *end >= from) {
            let listed: Vec<_> = found.iter().filter(|found| (found.0, found.2) == (*producer, *marker)).collect();
            if let Some(inside) = offsets.iter().find(|offset| (from..to).contains(offset)) {
                assert!(listed.len() == 1 && (offsets[0]..=*inside).contains(&listed[0].1), "{from}..{to}: {marker}");
            }
        }
        assert!(found.iter().all(|found| expected.binary_search_by_key(&found.2, |abort| abort.2).is_ok()));
    }
}
