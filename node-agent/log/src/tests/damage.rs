use std::fs;
use std::path::Path;

use ballast_control::Durability::{Disk as OnDisk, Replicated};
use ballast_control::{Offset, envelope};
use tempfile::{TempDir, tempdir};

use super::{ONE, TWO, bodies, files_in, open, put, wait};
use crate::batch::HEADER_BYTES;
use crate::segment::PREAMBLE;
use crate::{Disk, Options, Recovered, is_damage};

const BODIES: [&str; 6] = ["body-0", "body-1", "body-2", "body-3", "body-4", "body-5"];
const BATCH_BYTES: usize = HEADER_BYTES + BODIES[0].len();

/// Replica one has `BODIES` in three segments, and replica two is empty.
fn filled(then: impl FnOnce(&Disk, &mut crate::Log)) -> TempDir {
    let dir = tempdir().unwrap();
    let options = Options { segment_bytes: 2 * BATCH_BYTES as u64, ..Options::default() };
    let (disk, _) = Disk::open(dir.path(), options).unwrap();
    let (mut log, _) = disk.create(ONE, b"meta-one");
    disk.create(TWO, b"meta-two");
    BODIES.iter().for_each(|body| put(&disk, &mut log, body.as_bytes(), OnDisk));
    then(&disk, &mut log);
    dir
}

fn closed() -> TempDir {
    filled(|disk, _| disk.close().unwrap())
}

fn flip(path: &Path, position: impl FnOnce(&[u8]) -> usize) {
    let mut bytes = fs::read(path).unwrap();
    let position = position(&bytes);
    bytes[position] ^= 1;
    fs::write(path, bytes).unwrap();
}

fn flip_text(path: &Path, text: &str) {
    flip(path, |bytes| bytes.windows(text.len()).position(|window| window == text.as_bytes()).unwrap());
}

fn assert_holds(found: &mut Recovered, count: usize, lost_tail: bool) {
    assert_eq!(bodies(&mut found.log), BODIES[..count]);
    assert_eq!((found.meta.as_deref(), found.lost_tail), (Some(&b"meta-one"[..]), lost_tail));
}

fn assert_distrusted(dir: &TempDir) {
    for _ in 0..2 {
        let (_disk, recovered) = open(dir.path());
        assert_eq!(recovered[0].replica, ONE);
        assert!(recovered.iter().all(|found| found.meta.is_none() && found.lost_tail && found.log.size() == 0));
    }
    assert_eq!(files_in(&dir.path().join("damaged")).len(), 3);
}

#[test]
fn the_journal_restores_lost_segments() {
    let dir = filled(|_, _| {});
    fs::remove_dir_all(dir.path().join("segments")).unwrap();
    assert_holds(&mut open(dir.path()).1[0], 6, false);
}

#[test]
fn a_torn_last_frame_is_dropped_quietly() {
    let dir = filled(|_, _| {});
    flip_text(&dir.path().join("journal-0"), "body-5");
    assert_holds(&mut open(dir.path()).1[0], 5, false);
}

#[test]
fn damage_inside_the_journal_leaves_no_metadata() {
    let in_a_body = filled(|_, _| {});
    flip_text(&in_a_body.path().join("journal-0"), "body-4");
    assert_distrusted(&in_a_body);

    let in_a_header = filled(|_, _| {});
    flip(&in_a_header.path().join("journal-0"), |_| 25);
    assert_distrusted(&in_a_header);

    let missing = filled(|_, _| {});
    fs::remove_file(missing.path().join("journal-0")).unwrap();
    assert_distrusted(&missing);
}

#[test]
fn rot_in_the_last_metadata_does_not_roll_it_back() {
    let dir = filled(|disk, log| wait(disk, log.store_meta(b"promise")));
    flip_text(&dir.path().join("journal-0"), "promise");
    assert_distrusted(&dir);
}

#[test]
fn either_copy_of_the_table_is_enough() {
    for copy in ["table-0", "table-1"] {
        let dir = closed();
        flip_text(&dir.path().join(copy), "meta-one");
        assert_holds(&mut open(dir.path()).1[0], 6, false);
    }
}

#[test]
fn without_a_table_no_metadata_is_left() {
    let (rotten, missing) = (closed(), closed());
    for copy in ["table-0", "table-1"] {
        flip_text(&rotten.path().join(copy), "meta-one");
        fs::remove_file(missing.path().join(copy)).unwrap();
    }
    assert_distrusted(&rotten);
    assert_distrusted(&missing);
}

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    let dir = closed();
    fs::write(dir.path().join("table-0"), envelope::seal(2, "future")).unwrap();
    let refusal = Disk::open(dir.path(), Options::default()).err().unwrap();
    assert!(refusal.to_string().contains("format version 2"), "{refusal}");
    assert_eq!(files_in(&dir.path().join("segments")).len(), 3);
}

#[test]
fn a_read_that_meets_rot_makes_the_next_open_cut_the_log() {
    // The base offset, the length, the magic, the CRC, a timestamp and the body.
    for at in [7, 11, 16, 18, 40, HEADER_BYTES] {
        let dir = closed();
        flip(&files_in(&dir.path().join("segments"))[1], |_| PREAMBLE.len() + BATCH_BYTES + at);
        let (disk, mut recovered) = open(dir.path());
        assert!(is_damage(&recovered[0].log.read(Offset(2), Offset(6), 1_000).unwrap_err()));
        drop((disk, recovered));

        assert_holds(&mut open(dir.path()).1[0], 3, true);
        assert_eq!(files_in(&dir.path().join("damaged")).len(), 2);
        let (disk, mut recovered) = open(dir.path());
        assert_holds(&mut recovered[0], 3, true);
        assert!(!recovered[1].lost_tail);
        recovered[0].log.store_meta(b"meta-one");
        put(&disk, &mut recovered[0].log, b"body-3", OnDisk);
        drop((disk, recovered));
        assert_holds(&mut open(dir.path()).1[0], 4, false);
    }
}

#[test]
fn a_running_log_sets_its_damaged_tail_aside_and_goes_on() {
    // The damaged batch of the second segment, where the read starts, and what is left.
    for (damaged, from, left) in [(1, 3, 3), (1, 2, 2), (0, 3, 2)] {
        let dir = closed();
        let segment = &files_in(&dir.path().join("segments"))[1];
        flip(segment, |_| PREAMBLE.len() + damaged * BATCH_BYTES + 16);
        let rotten = fs::read(segment).unwrap();
        let (disk, mut recovered) = open(dir.path());
        let log = &mut recovered[0].log;
        assert!(is_damage(&log.read(Offset(from), Offset(6), 1_000).unwrap_err()));
        log.set_aside(Offset(from)).unwrap();
        assert_eq!(log.end(), Offset(left as u64));
        put(&disk, log, BODIES[left].as_bytes(), OnDisk);
        drop((disk, recovered));

        assert_holds(&mut open(dir.path()).1[0], left + 1, false);
        let aside = files_in(&dir.path().join("damaged"));
        assert_eq!((aside.len(), fs::read(&aside[0]).unwrap()), (2, rotten));
    }
}

#[test]
fn a_short_or_missing_segment_is_damage_at_open() {
    let short = closed();
    let segment = fs::OpenOptions::new().write(true).open(&files_in(&short.path().join("segments"))[2]).unwrap();
    segment.set_len(segment.metadata().unwrap().len() - 1).unwrap();
    assert_holds(&mut open(short.path()).1[0], 5, true);

    let missing = closed();
    fs::remove_file(&files_in(&missing.path().join("segments"))[1]).unwrap();
    assert_holds(&mut open(missing.path()).1[0], 2, true);
}

#[test]
fn a_replicated_tail_ends_before_an_epoch_that_may_be_wrong() {
    let dir = tempdir().unwrap();
    let (disk, _) = open(dir.path());
    let (mut log, _) = disk.create(ONE, b"meta-one");
    BODIES.iter().for_each(|body| put(&disk, &mut log, body.as_bytes(), Replicated));
    drop((disk, log));
    flip(&files_in(&dir.path().join("segments"))[0], |_| PREAMBLE.len() + 3 * BATCH_BYTES + 14);
    assert_holds(&mut open(dir.path()).1[0], 3, true);
}
