//! Counts of what the clients of this agent have sent.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use bson::{DateTime, RawDocumentBuf, rawdoc};

use crate::metrics::TOTALS;
use crate::seats::Seats;
use crate::wire::Contents;

pub(crate) struct Clients {
    pub(super) started: Instant,
    pub(super) since: DateTime,
    counts: Counts,
}

#[derive(Default)]
struct Counts {
    connections: AtomicI64,
    requests: AtomicI64,
    bytes_in: AtomicI64,
    bytes_out: AtomicI64,
    inserts: AtomicI64,
    queries: AtomicI64,
    updates: AtomicI64,
    deletes: AtomicI64,
    get_mores: AtomicI64,
    commands: AtomicI64,
}

impl Clients {
    pub(crate) fn new() -> Self {
        Self { started: Instant::now(), since: DateTime::now(), counts: Counts::default() }
    }

    pub(crate) fn count_connection(&self) {
        self.counts.connections.fetch_add(1, Relaxed);
    }

    /// As in MongoDB, a write counts once for each of its statements.
    pub(crate) fn count_operations(&self, contents: &Contents<'_>) {
        let statements = |name| match contents.sequences.first() {
            Some((_, documents)) => documents.len(),
            None => contents.body.get_array(name).map_or(0, |array| array.into_iter().count()),
        };
        let counts = &self.counts;
        let (counter, amount) = match ballast_query::fields(contents.body).next().map(|first| first.name()) {
            Some("insert") => (&counts.inserts, statements("documents")),
            Some("update") => (&counts.updates, statements("updates")),
            Some("delete") => (&counts.deletes, statements("deletes")),
            Some("find") => (&counts.queries, 1),
            Some("getMore") => (&counts.get_mores, 1),
            _ => (&counts.commands, 1),
        };
        counter.fetch_add(amount as i64, Relaxed);
    }

    /// `physical` is the length on the wire, where a message may be compressed.
    pub(crate) fn count_request(&self, bytes: usize, physical: usize) {
        self.counts.requests.fetch_add(1, Relaxed);
        self.counts.bytes_in.fetch_add(bytes as i64, Relaxed);
        TOTALS.received_bytes.inc_by(physical as u64);
    }

    pub(crate) fn count_reply(&self, bytes: usize, physical: usize) {
        self.counts.bytes_out.fetch_add(bytes as i64, Relaxed);
        TOTALS.sent_bytes.inc_by(physical as u64);
    }

    pub(super) fn connections(&self, seats: &Seats) -> RawDocumentBuf {
        let current = seats.count();
        rawdoc! {
            "current": current as i32,
            "available": seats.capacity.saturating_sub(current) as i32,
            "totalCreated": crate::reply::count(self.counts.connections.load(Relaxed) as u64),
        }
    }

    pub(super) fn network(&self) -> RawDocumentBuf {
        rawdoc! {
            "bytesIn": self.counts.bytes_in.load(Relaxed),
            "bytesOut": self.counts.bytes_out.load(Relaxed),
            "physicalBytesIn": TOTALS.received_bytes.get() as i64,
            "physicalBytesOut": TOTALS.sent_bytes.get() as i64,
            "numRequests": self.counts.requests.load(Relaxed),
        }
    }

    pub(super) fn operations(&self) -> RawDocumentBuf {
        rawdoc! {
            "insert": self.counts.inserts.load(Relaxed),
            "query": self.counts.queries.load(Relaxed),
            "update": self.counts.updates.load(Relaxed),
            "delete": self.counts.deletes.load(Relaxed),
            "getmore": self.counts.get_mores.load(Relaxed),
            "command": self.counts.commands.load(Relaxed),
        }
    }
}
