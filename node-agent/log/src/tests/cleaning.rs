use std::fs;
use std::os::unix::fs::FileExt;

use ballast_control::Durability::{Disk as OnDisk, Replicated};
use ballast_control::Offset;
use ballast_control::clock::wall_clock;
use tempfile::tempdir;

use super::{ONE, TWO, all_batches, batch_of, bodies, files_in, open, put};
use crate::batch::{self, Header};
use crate::{Log, Rewrite, Rewritten, is_damage};

/// Of all closed segments, without the batches that are `unwanted`.
fn rewritten(log: &Log, unwanted: impl Fn(&Header) -> bool) -> Rewritten {
    let run: Vec<_> = log.closed_segments().collect();
    let mut rewrite = Rewrite::begin(&run[0], log.start()).unwrap();
    for (index, segment) in run.iter().enumerate() {
        if index > 0 {
            rewrite.extend(segment).unwrap();
        }
        let mut reader = segment.reader().unwrap();
        while let Some(batches) = reader.next_batches().unwrap() {
            for (header, batch) in batch::split(batches) {
                if unwanted(&header) { rewrite.skip(&header) } else { rewrite.keep(batch) }.unwrap();
            }
        }
    }
    rewrite.finish().unwrap()
}

fn ranges(log: &mut Log) -> Vec<(u64, u64)> {
    let headers = all_batches(log).into_iter().map(|batch| Header::parse(&batch).unwrap());
    headers.map(|header| (header.base_offset.0, header.end_offset.0)).collect()
}

#[test]
fn a_follower_goes_on_from_inside_a_filler_and_a_span_outlives_the_rewrite() {
    let dir = tempdir().unwrap();
    let (disk, _) = open(dir.path());
    let (mut leader, mut follower) = (disk.create(ONE, b"").0, disk.create(TWO, b"").0);
    for body in [b"a", b"b", b"c", b"d"] {
        put(&disk, &mut leader, body, Replicated);
        leader.close_segment();
    }
    put(&disk, &mut follower, b"a", OnDisk);
    let span = leader.locate(Offset(1), Offset(2), 100).unwrap().unwrap();
    assert!(leader.replace(rewritten(&leader, |header| header.base_offset < Offset(3))).unwrap());
    follower.append(leader.read(follower.end(), leader.end(), 1_000).unwrap(), OnDisk).unwrap();
    assert_eq!(ranges(&mut leader), [(0, 3), (3, 4)]);
    assert_eq!(ranges(&mut follower), [(0, 1), (1, 3), (3, 4)]);
    follower.truncate(Offset(2)).unwrap();
    assert_eq!(ranges(&mut follower), [(0, 1), (1, 2)]);

    disk.close().unwrap();
    assert_eq!(files_in(&dir.path().join("segments")).len(), 3);
    let mut bytes = vec![0; span.length];
    span.file.read_exact_at(&mut bytes, span.position).unwrap();
    assert_eq!(bytes, batch_of(Offset(1), 1, 0, b"b"));
}

#[test]
fn a_gap_too_long_for_one_batch_takes_several() {
    let dir = tempdir().unwrap();
    let (disk, _) = open(dir.path());
    let (mut log, _) = disk.create(ONE, b"");
    for _ in 0..3 {
        log.append(batch_of(log.end(), 1_000_000_000, 0, b"a"), OnDisk).unwrap();
    }
    log.close_segment();
    assert!(log.replace(rewritten(&log, |_| true)).unwrap());
    assert_eq!(ranges(&mut log), [(0, 2_000_000_000), (2_000_000_000, 3_000_000_000)]);
}

#[test]
fn a_refused_rewrite_leaves_no_file() {
    let dir = tempdir().unwrap();
    let (disk, _) = open(dir.path());
    let (mut log, _) = disk.create(ONE, b"");
    put(&disk, &mut log, b"a", OnDisk);
    log.close_segment();
    let (first, second) = (rewritten(&log, |_| false), rewritten(&log, |_| true));
    assert!(Rewrite::begin(&log.closed_segments().next().unwrap(), Offset(0)).unwrap().finish().is_err());
    assert_eq!([first, second].map(|rewritten| log.replace(rewritten).unwrap()), [true, false]);
    assert_eq!(bodies(&mut log), ["a"]);
    disk.close().unwrap();
    assert_eq!(files_in(&dir.path().join("segments")).len(), 1);
}

#[test]
fn a_reader_gives_batches_of_any_size_and_stops_at_a_damaged_one() {
    let dir = tempdir().unwrap();
    let (disk, _) = open(dir.path());
    let (mut log, _) = disk.create(ONE, b"");
    // The second header straddles the end of the first read.
    for size in [(256 << 10) - 90, 10, 900_000, 200_000, 200_000, 10] {
        put(&disk, &mut log, &vec![7; size], OnDisk);
    }
    log.close_segment();
    let (closed, mut read) = (log.closed_segments().next().unwrap(), Vec::new());
    let mut reader = closed.reader().unwrap();
    while let Some(batches) = reader.next_batches().unwrap() {
        read.extend_from_slice(batches);
    }
    assert!(read == all_batches(&mut log).concat());

    let file = fs::OpenOptions::new().write(true).open(&files_in(&dir.path().join("segments"))[0]).unwrap();
    file.write_all_at(b"x", read.len() as u64 - 1_000).unwrap();
    let mut reader = closed.reader().unwrap();
    let error = (0..6).find_map(|_| reader.next_batches().err()).unwrap();
    assert_eq!((is_damage(&error), reader.offset()), (true, Offset(4)));
}

#[test]
fn an_unset_or_future_timestamp_counts_as_the_time_of_writing_also_after_a_restart() {
    let dir = tempdir().unwrap();
    let (disk, _) = open(dir.path());
    let (mut log, _) = disk.create(ONE, b"");
    let before = wall_clock();
    for timestamps in [[5, 3], [5, -1], [i64::MAX, 5]] {
        for timestamp in timestamps {
            log.append(batch_of(log.end(), 1, timestamp, b""), OnDisk).unwrap();
        }
        log.close_segment();
    }
    let (writing, segments) = (before..=wall_clock(), log.segments().collect::<Vec<_>>());
    assert!(segments.iter().all(|segment| writing.contains(&segment.times.opened)));
    assert_eq!(segments[0].times.newest, 5);
    assert!(segments[1..].iter().all(|segment| writing.contains(&segment.times.newest)));
    disk.close().unwrap();
    assert!(open(dir.path()).1[0].log.segments().eq(segments));
}

#[test]
fn segments_close_at_the_logs_own_size_and_age() {
    let dir = tempdir().unwrap();
    let (disk, _) = open(dir.path());
    let (mut log, _) = disk.create(ONE, b"");
    for (bytes, age) in [(200, i64::MAX), (u64::MAX, 0)] {
        log.limit_segments(bytes, age);
        (0..4).for_each(|_| put(&disk, &mut log, b"a", OnDisk));
    }
    log.limit_segments(u64::MAX, 3_600_000);
    for timestamp in [3_599_999, 3_600_000, 0] {
        log.append(batch_of(log.end(), 1, timestamp, b""), OnDisk).unwrap();
    }
    assert_eq!(log.segments().map(|segment| segment.offsets.end.0).collect::<Vec<_>>(), [3, 4, 5, 6, 7, 9, 11]);
    assert_eq!(log.segment_bytes(), 64 << 20);
}
