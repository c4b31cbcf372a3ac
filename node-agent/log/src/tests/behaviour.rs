use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;

use ballast_control::Durability::{Disk as OnDisk, Replicated};
use ballast_control::{Offset, ReplicaId};
use bytes::Bytes;
use tempfile::tempdir;

use super::{ONE, TWO, batch_of, block_on, bodies, files_in, open, put, wait};
use crate::batch::Header;
use crate::{Disk, Options};

#[test]
fn a_folder_has_one_user_at_a_time() {
    let dir = tempdir().unwrap();
    let (disk, _) = open(dir.path());
    let (mut log, _) = disk.create(ONE, b"");
    let refusal = Disk::open(dir.path(), Options::default()).err().unwrap();
    assert!(refusal.to_string().ends_with("another agent is using this folder"), "{refusal}");
    disk.close().unwrap();
    assert_eq!(open(dir.path()).1.len(), 1);
    assert_eq!(log.append(batch_of(Offset(0), 1, 0, b""), OnDisk).unwrap_err().to_string(), "the disk is closed");
}

#[test]
fn a_bad_call_is_refused_and_changes_nothing() {
    let dir = tempdir().unwrap();
    let (disk, _) = open(dir.path());
    let (mut log, _) = disk.create(ONE, b"");
    log.append(batch_of(Offset(0), 3, 0, b"a"), OnDisk).unwrap();
    let next = batch_of(Offset(3), 1, 0, b"b");
    let refusals = [
        log.append(batch_of(Offset(4), 1, 0, b"gap"), OnDisk).map(drop),
        log.append(next.slice(..next.len() - 1), OnDisk).map(drop),
        log.append(next.repeat(2).into(), OnDisk).map(drop),
        log.append(Bytes::new(), OnDisk).map(drop),
        log.truncate(Offset(1)).map(drop),
        log.truncate(Offset(4)).map(drop),
        log.read(Offset(4), Offset(5), 100).map(drop),
        log.store_checkpoint(Offset(4), b""),
    ];
    assert_eq!(refusals.map(|refusal| refusal.unwrap_err().kind()), [ErrorKind::InvalidInput; 8]);
    assert_eq!(bodies(&mut log), ["a"]);
    log.erase().unwrap();
    assert_eq!(log.append(batch_of(Offset(0), 1, 0, b""), OnDisk).unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn idle_replicas_have_no_files() {
    let dir = tempdir().unwrap();
    let (disk, _) = open(dir.path());
    let last = (0..10_000_u64).map(|id| disk.create(ReplicaId(id), &id.to_be_bytes()).1).max().unwrap();
    wait(&disk, last);
    drop(disk);
    let (_disk, recovered) = open(dir.path());
    assert_eq!(recovered.len(), 10_000);
    assert!(recovered.iter().all(|found| found.meta.as_deref() == Some(&found.replica.0.to_be_bytes())));
    assert!(files_in(&dir.path().join("segments")).is_empty());
}

#[test]
fn open_files_are_bounded() {
    let dir = tempdir().unwrap();
    let (disk, _) = Disk::open(dir.path(), Options { open_files: 8, ..Options::default() }).unwrap();
    let mut logs: Vec<_> = (0..300).map(|id| disk.create(ReplicaId(id), b"").0).collect();
    logs.iter_mut().for_each(|log| put(&disk, log, b"a", OnDisk));
    assert!(logs.iter_mut().all(|log| bodies(log) == ["a"]));
    let targets = files_in("/proc/self/fd".as_ref()).into_iter().filter_map(|link| fs::read_link(link).ok());
    let open_segments = targets.filter(|target| target.starts_with(dir.path()) && target.extension().is_some()).count();
    assert!((1..=8).contains(&open_segments), "{open_segments}");
}

#[test]
fn a_span_outlives_its_batches() {
    let dir = tempdir().unwrap();
    let (disk, _) = open(dir.path());
    let (mut log, _) = disk.create(ONE, b"");
    put(&disk, &mut log, b"kept", OnDisk);
    put(&disk, &mut log, b"old", OnDisk);
    let span = log.locate(Offset(1), Offset(2), 100).unwrap().unwrap();
    log.truncate(Offset(1)).unwrap();
    put(&disk, &mut log, b"new", OnDisk);
    log.erase().unwrap();
    disk.close().unwrap();
    assert!(files_in(&dir.path().join("segments")).is_empty());
    let mut bytes = vec![0; span.length];
    span.file.read_exact_at(&mut bytes, span.position).unwrap();
    assert_eq!(bytes, batch_of(Offset(1), 1, 0, b"old"));
}

#[test]
fn the_journal_is_bounded_and_large_batches_skip_it() {
    let dir = tempdir().unwrap();
    let options = Options { journal_bytes: 100_000, backlog_bytes: 0, ..Options::default() };
    let (disk, _) = Disk::open(dir.path(), options).unwrap();
    let (mut log, _) = disk.create(ONE, b"");
    for size in [40_000; 100].into_iter().chain([2 << 20]) {
        let ticket = log.append(batch_of(log.end(), 1, 0, &vec![7; size]), OnDisk).unwrap().unwrap();
        block_on(disk.room());
        wait(&disk, ticket);
    }
    for name in ["journal-0", "journal-1"] {
        assert!(fs::metadata(dir.path().join(name)).unwrap().len() < 600_000);
    }
    drop((disk, log));
    assert_eq!(bodies(&mut open(dir.path()).1[0].log).len(), 101);
}

#[test]
fn only_an_unclean_stop_after_replicated_appends_loses_a_tail_and_the_mark_stays_until_new_meta() {
    let dir = tempdir().unwrap();
    let lost_tails = || open(dir.path()).1.iter().map(|found| found.lost_tail).collect::<Vec<_>>();
    let (disk, _) = Disk::open(dir.path(), Options { segment_bytes: 200, ..Options::default() }).unwrap();
    let (mut replicated, mut synced) = (disk.create(ONE, b"").0, disk.create(TWO, b"").0);
    put(&disk, &mut synced, b"a", OnDisk);
    let first = replicated.append(batch_of(Offset(0), 1, 0, b"a"), Replicated).unwrap();
    wait(&disk, first.expect("the first Replicated append waits for its mark"));
    for offset in 1..10 {
        assert_eq!(replicated.append(batch_of(Offset(offset), 1, 0, b"a"), Replicated).unwrap(), None);
    }
    drop((disk, replicated, synced));
    assert_eq!(lost_tails(), [true, false]);
    assert_eq!(lost_tails(), [true, false]);

    let (disk, mut recovered) = open(dir.path());
    let log = &mut recovered[0].log;
    assert_eq!(bodies(log), ["a"; 10], "the page cache kept them");
    log.store_meta(b"suspect");
    (0..3).for_each(|_| put(&disk, log, b"b", Replicated));
    disk.close().unwrap();
    assert_eq!(lost_tails(), [false, false]);
}

#[test]
fn any_offset_or_time_is_found_in_large_segments_before_and_after_a_restart() {
    const BATCHES: u64 = 3_000;
    let dir = tempdir().unwrap();
    let (disk, _) = Disk::open(dir.path(), Options { segment_bytes: 5 << 20, ..Options::default() }).unwrap();
    let (mut log, _) = disk.create(ONE, b"");
    let mut rng = fastrand::Rng::with_seed(1);
    for index in 0..BATCHES {
        let body = vec![0; if rng.bool() { 100 } else { 20_000 }];
        log.append(batch_of(log.end(), 2, index.cast_signed(), &body), Replicated).unwrap();
        wait(&disk, disk.shared.last_ticket());
    }
    disk.close().unwrap();
    for log in [&mut log, &mut open(dir.path()).1[0].log] {
        for _ in 0..500 {
            let index = rng.u64(..BATCHES);
            let batch = log.read(Offset(2 * index + 1), log.end(), 1).unwrap();
            let header = Header::parse(&batch).unwrap();
            assert_eq!((header.base_offset, header.size), (Offset(2 * index), batch.len()));
            let time = rng.u64(..BATCHES);
            let found = log.seek(log.start()..log.end(), time.cast_signed(), |_| true).unwrap();
            assert_eq!(found.unwrap().base_offset, Offset(2 * time));
        }
    }
}

#[test]
fn a_failed_write_stops_every_later_ticket() {
    let dir = tempdir().unwrap();
    let (disk, _) = Disk::open(dir.path(), Options { journal_bytes: 1, ..Options::default() }).unwrap();
    // The table is staged under this name.
    fs::create_dir(dir.path().join("table-0.new")).unwrap();
    let (mut log, _) = disk.create(ONE, b"old");
    assert!(block_on(disk.failure()).to_string().contains("table-0"));
    let ticket = log.store_meta(b"new");
    assert!(log.append(batch_of(Offset(0), 1, 0, b""), OnDisk).is_err());
    assert!(disk.close().is_err());
    assert!(*disk.durable().borrow() < ticket);
    fs::remove_dir(dir.path().join("table-0.new")).unwrap();
    assert_eq!(open(dir.path()).1[0].meta.as_deref(), Some(&b"old"[..]));
}
