//! Decides how one round of queued work becomes durable. No I/O.

use std::collections::hash_map;

use bytes::Bytes;
use rustc_hash::FxHashMap;

use crate::files::SegmentKey;
use crate::journal::Entry;
use crate::segment::Extent;
use crate::state::{Change, Edit, Record};

pub(crate) enum Work {
    /// Bytes written to a segment. Without `bytes`, only a sync of the segment makes them durable.
    Append { key: SegmentKey, extent: Extent, bytes: Option<Bytes> },
    /// A record, and the segments to delete once it is durable.
    Record { record: Record, garbage: Vec<SegmentKey> },
}

#[derive(Default)]
pub(crate) struct Round {
    /// To sync before the frame is written.
    pub(crate) direct: Vec<SegmentKey>,
    /// Segments whose new bytes the frame carries.
    pub(crate) journaled: Vec<SegmentKey>,
    pub(crate) entries: Vec<Entry>,
    pub(crate) data: Vec<Bytes>,
    pub(crate) garbage: Vec<SegmentKey>,
}

/// One segment's appends in a round.
struct Run {
    key: SegmentKey,
    entry: usize,
    parts: Option<Vec<Bytes>>,
}

pub(crate) fn extension(key: SegmentKey, extent: Extent) -> Record {
    Record { replica: key.replica, change: Change::Content(Edit::Extend(extent)) }
}

/// Merges each segment's appends into the place of its first. No record in between can cut or drop that segment,
/// or it would not have grown again.
pub(crate) fn plan(work: impl Iterator<Item = Work>, direct_bytes: usize) -> Round {
    let mut round = Round::default();
    let mut runs = Vec::new();
    let mut run_of = FxHashMap::default();
    for work in work {
        match work {
            Work::Record { record, garbage } => {
                round.entries.push((record, 0));
                round.garbage.extend(garbage);
            }
            Work::Append { key, extent, bytes } => match run_of.entry(key) {
                hash_map::Entry::Vacant(vacant) => {
                    vacant.insert(runs.len());
                    runs.push(Run { key, entry: round.entries.len(), parts: bytes.map(|bytes| vec![bytes]) });
                    round.entries.push((extension(key, extent), 0));
                }
                hash_map::Entry::Occupied(known) => {
                    let run = &mut runs[*known.get()];
                    round.entries[run.entry].0 = extension(key, extent);
                    match (&mut run.parts, bytes) {
                        (Some(parts), Some(bytes)) => parts.push(bytes),
                        (parts, _) => *parts = None,
                    }
                }
            },
        }
    }
    for Run { key, entry, parts } in runs {
        let length = parts.iter().flatten().map(Bytes::len).sum();
        match parts {
            Some(parts) if length < direct_bytes => {
                round.entries[entry].1 = length;
                round.data.extend(parts);
                round.journaled.push(key);
            }
            _ => round.direct.push(key),
        }
    }
    round
}
