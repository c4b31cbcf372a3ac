//! Tests of the whole crate through its public calls, on real files.

mod behaviour;
mod cleaning;
mod damage;
mod measure;
mod model;
mod platter;

use std::fs;
use std::path::{Path, PathBuf};

use ballast_control::{Durability, Offset, ReplicaId};
use bytes::Bytes;

pub(crate) use self::platter::Platter;
use crate::{Disk, Log, Options, Recovered, Ticket, batch};

const ONE: ReplicaId = ReplicaId(1);
const TWO: ReplicaId = ReplicaId(2);

fn batch_of(base: Offset, offsets: u32, timestamp: i64, body: &[u8]) -> Bytes {
    let mut batch = batch::begin(body.len());
    batch.extend_from_slice(body);
    batch::finish(&mut batch, offsets, timestamp);
    batch::stamp(&mut batch, base, 1);
    batch.freeze()
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

fn wait(disk: &Disk, ticket: Ticket) {
    let mut durable = disk.durable();
    block_on(async {
        tokio::select! {
            _ = durable.wait_for(|durable| *durable >= ticket) => {}
            error = disk.failure() => panic!("{error}"),
        }
    });
}

/// Appends one batch of one offset, and waits as a replica would before it acknowledges.
fn put(disk: &Disk, log: &mut Log, body: &[u8], durability: Durability) {
    if let Some(ticket) = log.append(batch_of(log.end(), 1, 0, body), durability).unwrap() {
        wait(disk, ticket);
    }
}

fn all_batches(log: &mut Log) -> Vec<Bytes> {
    let mut batches = Vec::new();
    let mut from = log.start();
    while from < log.end() {
        let bytes = log.read(from, log.end(), usize::MAX).unwrap();
        for (header, batch) in batch::split(&bytes) {
            batches.push(bytes.slice_ref(batch));
            from = header.end_offset;
        }
    }
    batches
}

fn bodies(log: &mut Log) -> Vec<Bytes> {
    all_batches(log).iter().map(|batch| batch.slice(batch::HEADER_BYTES..)).collect()
}

fn open(dir: &Path) -> (Disk, Vec<Recovered>) {
    Disk::open(dir, Options::default()).unwrap()
}

fn files_in(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}
