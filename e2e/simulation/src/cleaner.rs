//! Retention and compaction, which each agent does for its own replica in its own time.

use ballast_control::Offset;
use ballast_replication::protocol::Replica;

use crate::access::Access;
use crate::disk::Change;
use crate::entries;

const SEGMENT_ENTRIES: usize = 4;

/// Asks for a floor anywhere up to the log's end, and often right there.
pub(crate) fn raise_floor(replica: &mut Replica, io: &mut Access) {
    let end = io.disk.cached.end().0;
    let to = if io.network.chance(300) { end } else { io.network.rng.u64(replica.floor().0..=end) };
    replica.raise_floor(Offset(to), io).ok();
}

/// Drops the whole segments below the floor.
pub(crate) fn trim(replica: &Replica, io: &mut Access) {
    let (floor, log) = (replica.floor().0 as usize, &io.disk.cached);
    let start = if floor == log.entries.len() { floor } else { floor - floor % SEGMENT_ENTRIES };
    if start > log.start {
        io.change(Change::Trim(start));
    }
}

/// Finishes the purge that the last pass announced, compacts, and announces the next purge.
pub(crate) fn pass(replica: &mut Replica, io: &mut Access) {
    if let Some((ticket, tombstones)) = io.disk.announced_purge.take()
        && io.disk.is_durable(ticket)
    {
        io.change(Change::Compact(tombstones));
    }
    let (log, commit) = (&io.disk.cached, replica.commit().0 as usize);
    let reach = if io.network.rng.bool() { commit } else { io.network.rng.usize(..=commit) };
    let superseded = entries::superseded(&log.entries, log.start..reach).collect();
    io.change(Change::Compact(superseded));

    let (log, limit) = (&io.disk.cached, reach.min(replica.purge_limit().0 as usize));
    let tombstones: Vec<_> = entries::spent_tombstones(&log.entries, log.start..limit).collect();
    if let Some(&last) = tombstones.last() {
        io.disk.announced_purge = Some((replica.will_purge(Offset(last as u64 + 1), io), tombstones));
    }
}
