//! Who is connected to this agent, and counts of what they have sent.

use std::net::SocketAddr;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use bson::{DateTime, RawDocumentBuf, rawdoc};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::wire::Contents;

pub(crate) struct Clients {
    pub(super) started: Instant,
    pub(super) since: DateTime,
    most_connections: usize,
    addresses: Mutex<FxHashMap<i64, SocketAddr>>,
    counts: Counts,
}

#[derive(Default)]
struct Counts {
    connections: AtomicI64,
    requests: AtomicI64,
    bytes_in: AtomicI64,
    bytes_out: AtomicI64,
    physical_bytes_in: AtomicI64,
    physical_bytes_out: AtomicI64,
    inserts: AtomicI64,
    queries: AtomicI64,
    updates: AtomicI64,
    deletes: AtomicI64,
    get_mores: AtomicI64,
    commands: AtomicI64,
}

/// A connection counts as open until this is dropped.
pub(crate) struct Presence<'a>(&'a Clients, i64);

impl Drop for Presence<'_> {
    fn drop(&mut self) {
        self.0.addresses.lock().remove(&self.1);
    }
}

impl Clients {
    pub(crate) fn new(most_connections: usize) -> Self {
        let (started, since) = (Instant::now(), DateTime::now());
        Self { started, since, most_connections, addresses: Mutex::default(), counts: Counts::default() }
    }

    pub(crate) fn enter(&self, connection: i64, address: SocketAddr) -> Presence<'_> {
        self.addresses.lock().insert(connection, address);
        self.counts.connections.fetch_add(1, Relaxed);
        Presence(self, connection)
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
        self.counts.physical_bytes_in.fetch_add(physical as i64, Relaxed);
    }

    pub(crate) fn count_reply(&self, bytes: usize, physical: usize) {
        self.counts.bytes_out.fetch_add(bytes as i64, Relaxed);
        self.counts.physical_bytes_out.fetch_add(physical as i64, Relaxed);
    }

    pub(super) fn address(&self, connection: i64) -> String {
        self.addresses.lock().get(&connection).map(SocketAddr::to_string).unwrap_or_default()
    }

    pub(super) fn connections(&self) -> RawDocumentBuf {
        let current = self.addresses.lock().len();
        rawdoc! {
            "current": current as i32,
            "available": self.most_connections.saturating_sub(current) as i32,
            "totalCreated": crate::reply::count(self.counts.connections.load(Relaxed) as u64),
        }
    }

    pub(super) fn network(&self) -> RawDocumentBuf {
        rawdoc! {
            "bytesIn": self.counts.bytes_in.load(Relaxed),
            "bytesOut": self.counts.bytes_out.load(Relaxed),
            "physicalBytesIn": self.counts.physical_bytes_in.load(Relaxed),
            "physicalBytesOut": self.counts.physical_bytes_out.load(Relaxed),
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
