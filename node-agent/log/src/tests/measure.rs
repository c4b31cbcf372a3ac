//! The figures in `docs/storage-format.md`.

use std::time::Instant;

use ballast_control::{Durability, ReplicaId};
use tempfile::tempdir;

use super::{batch_of, open, wait};
use crate::{Disk, Options};

/// The time of a round in microseconds, checkpoints and the final sync included.
fn round_time(logs: u64, batch_bytes: usize, direct_bytes: usize) -> u128 {
    let dir = tempdir().unwrap();
    let (disk, _) = Disk::open(dir.path(), Options { direct_bytes, ..Options::default() }).unwrap();
    let mut logs: Vec<_> = (0..logs).map(|id| disk.create(ReplicaId(id), b"").0).collect();
    let rounds = ((96 << 20) / batch_bytes / logs.len()).min(1_000);
    let body = vec![1; batch_bytes];
    let batches: Vec<_> = (0..rounds).map(|round| batch_of(logs[0].end() + round as u64, 1, 0, &body)).collect();
    let began = Instant::now();
    for batch in batches {
        let tickets = logs.iter_mut().map(|log| log.append(batch.clone(), Durability::Disk).unwrap());
        wait(&disk, tickets.max().flatten().unwrap());
    }
    disk.close().unwrap();
    let time = began.elapsed().as_micros() / rounds as u128;
    assert!(logs.iter().all(|log| log.end().0 == rounds as u64));
    time
}

#[test]
#[ignore = "a measurement"]
fn crossover() {
    for logs in [1, 8] {
        for kib in [4, 16, 64, 128, 256, 1024] {
            let runs = [(); 3].map(|()| [usize::MAX, 0].map(|direct| round_time(logs, kib << 10, direct)));
            let [journal, direct] = [0, 1].map(|path| runs.iter().map(|run| run[path]).min().unwrap());
            println!("{logs} logs, {kib} KiB: journal {journal} us, direct {direct} us");
        }
    }
}

#[test]
#[ignore = "a measurement that writes 10 GiB"]
fn restart() {
    let dir = tempdir().unwrap();
    let (disk, _) = open(dir.path());
    let mut logs: Vec<_> = (0..10_000).map(|id| disk.create(ReplicaId(id), &[0; 100]).0).collect();
    for (count, body) in [(10 << 10, vec![1; 1 << 20]), (24 << 10, vec![1; 1 << 10])] {
        for index in 0..count {
            let log = &mut logs[index % 100];
            log.append(batch_of(log.end(), 1, 0, &body), Durability::Disk).unwrap();
            super::block_on(disk.room());
        }
    }
    let size: u64 = logs.iter().map(crate::Log::size).sum();
    drop((disk, logs));
    let began = Instant::now();
    let (_disk, recovered) = open(dir.path());
    println!("opened {} replicas with {size} bytes in {:?}", recovered.len(), began.elapsed());
    assert_eq!(recovered.iter().map(|found| found.log.size()).sum::<u64>(), size);
}
