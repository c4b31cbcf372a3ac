//! The cluster times of a command: the one that its client gossips, and those that its reply carries.
//!
//! They follow the task, since every path to a shard would otherwise have to pass them along.

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ballast_control::clock::cluster_clock;
use ballast_query::{Code, Error, Result, Value, find};
use bson::spec::BinarySubtype;
use bson::{Binary, RawDocumentBuf, Timestamp, rawdoc};

use crate::commands::Command;

/// MongoDB's limit. Shards follow a client for much less, and only what is absurd is refused, so that a node with a
/// slow clock still serves.
const MAX_LEAD_SECONDS: u64 = 365 * 24 * 60 * 60;

/// The latest time that any shard has told this agent.
static LATEST: AtomicU64 = AtomicU64::new(0);

/// The fields that end a reply. Times are not signed, since no client can push a clock far.
static FIELDS: LazyLock<RawDocumentBuf> = LazyLock::new(|| {
    let time = Timestamp { time: 0, increment: 0 };
    let hash = Binary { subtype: BinarySubtype::Generic, bytes: vec![0; 20] };
    rawdoc! {
        "operationTime": time,
        "$clusterTime": { "clusterTime": time, "signature": { "hash": hash, "keyId": 0_i64 } },
    }
});
const OPERATION_TIME_AT: usize = b"\x11operationTime\0".len();
const CLUSTER_TIME_AT: usize = OPERATION_TIME_AT + 8 + b"\x03$clusterTime\0size\x11clusterTime\0".len();

#[derive(Default)]
struct Times {
    gossiped: Cell<u64>,
    observed: Cell<u64>,
}

tokio::task_local! {
    static TIMES: Times;
}

/// Runs a command, and gives the latest time that it [`observe`]d, or 0.
pub(crate) async fn track<T>(command: impl Future<Output = T>) -> (T, u64) {
    TIMES.scope(Times::default(), async { (command.await, TIMES.with(|times| times.observed.get())) }).await
}

/// The running command has written or read a shard's log up to this time.
pub(crate) fn observe(time: u64) {
    if time > LATEST.load(Relaxed) {
        LATEST.fetch_max(time, Relaxed);
    }
    TIMES.try_with(|times| times.observed.set(time.max(times.observed.get()))).ok();
}

/// No read through this agent has shown anything later.
pub(crate) fn latest() -> u64 {
    LATEST.load(Relaxed)
}

/// Takes a command's `$clusterTime`.
pub(crate) fn hear(gossip: Value<'_>) -> Result<()> {
    let time = gossip.as_document().and_then(|gossip| find(gossip, "clusterTime"));
    let Some(Value::Timestamp(time)) = time.map(|time| time.value()) else {
        return Err(Error::new(Code::TYPE_MISMATCH, "$clusterTime must be a document with a timestamp 'clusterTime'"));
    };
    if time >> 32 > (cluster_clock() >> 32) + MAX_LEAD_SECONDS {
        let message = "$clusterTime is more than a year ahead of this node's clock";
        return Err(Error::new(Code::CLUSTER_TIME_FAILS_RATE_LIMITER, message));
    }
    TIMES.try_with(|times| times.gossiped.set(time)).ok();
    Ok(())
}

/// What the running command's writes must follow.
pub(crate) fn gossiped() -> u64 {
    TIMES.try_with(|times| times.gossiped.get()).unwrap_or(0)
}

/// Adds `operationTime` and `$clusterTime`.
pub(crate) fn stamp(reply: RawDocumentBuf, command: Command, observed: u64) -> RawDocumentBuf {
    let cluster_time = latest().max(cluster_clock());
    let operation_time = if observed > 0 && observes_all(command) { observed } else { cluster_time };
    let mut bytes = reply.into_bytes();
    bytes.pop();
    let start = bytes.len();
    bytes.extend_from_slice(&FIELDS.as_bytes()[4..]);
    for (at, time) in [(OPERATION_TIME_AT, operation_time), (CLUSTER_TIME_AT, cluster_time)] {
        bytes[start + at..][..8].copy_from_slice(&time.to_le_bytes());
    }
    let length = bytes.len() as u32;
    bytes[..4].copy_from_slice(&length.to_le_bytes());
    RawDocumentBuf::from_bytes(bytes).expect("the length and the end are right")
}

/// Any other may rest on work of the operator, or of an earlier command.
fn observes_all(command: Command) -> bool {
    use Command::*;
    matches!(command, Aggregate | Count | Distinct | Find | BulkWrite | Delete | FindAndModify | Insert | Update)
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_reply_has_the_latest_time_that_its_own_command_observed() {
        let work = async { [3 << 32 | 4, 2 << 32].into_iter().for_each(observe) };
        let ((), observed) = track(work).now_or_never().unwrap();
        observe(9 << 32);
        let reply = stamp(rawdoc! { "ok": 1.0 }, Command::Insert, observed);
        assert_eq!(reply.get_f64("ok").unwrap(), 1.0);
        assert_eq!(reply.get_timestamp("operationTime").unwrap(), Timestamp { time: 3, increment: 4 });
        let gossip = reply.get_document("$clusterTime").unwrap();
        assert!(u64::from(gossip.get_timestamp("clusterTime").unwrap().time) + 60 > cluster_clock() >> 32);
        assert_eq!(hear(Value::Document(gossip)), Ok(()));
    }
}
