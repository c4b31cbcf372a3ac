//! What the journal's records mean. No I/O: running logs, the committer and recovery all apply them here.

use std::collections::{BTreeMap, BTreeSet};

use ballast_control::{Offset, ReplicaId};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::files::SegmentKey;
use crate::segment::{COARSE_SPACING, Extent, Mark, Segment};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) replica: ReplicaId,
    pub(crate) change: Change,
}

/// Stored by position: add variants only at the end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Change {
    Create {
        meta: Bytes,
        next_segment: u64,
    },
    Meta(Bytes),
    Content(Edit),
    /// Whether appends may be acknowledged that the journal does not know of.
    Replicated(bool),
    Damaged {
        segment: u64,
    },
    Erase,
}

impl Change {
    pub(crate) fn payload_bytes(&self) -> usize {
        match self {
            Self::Create { meta: payload, .. }
            | Self::Meta(payload)
            | Self::Content(Edit::Checkpoint { state: payload, .. } | Edit::Reset { checkpoint: Some(payload), .. }) => {
                payload.len()
            }
            _ => 0,
        }
    }
}

/// Stored by position: add variants only at the end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Edit {
    Extend(Extent),
    Cut {
        segment: u64,
        tip: Mark,
        next_segment: u64,
    },
    Trim {
        start: Offset,
        first_kept: u64,
    },
    Reset {
        start: Offset,
        next_segment: u64,
        checkpoint: Option<Bytes>,
    },
    Checkpoint {
        at: Offset,
        state: Bytes,
    },
    /// `segment` takes the place of those with the ids from its own to `last`.
    Replace {
        segment: Box<Segment>,
        last: u64,
    },
    Cleaned(Cleaned),
}

/// How far compaction has come. The log only keeps it, and takes it back with a cut.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cleaned {
    /// Nothing is left that an entry below this offset has replaced.
    pub to: Offset,
    /// The last pass ran out of memory before its goal.
    pub is_partial: bool,
    /// More can go at this time.
    pub revisit_at: Option<i64>,
    /// More can go once purging up to this offset is allowed.
    pub revisit_from: Option<Offset>,
}

/// One log's segments, none of them empty.
///
/// No byte of a file is written twice and no name is used twice, so replaying a write can undo nothing later.
/// A cut or reset skips an id, which closes the last segment and breaks the chain that recovery follows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Content {
    pub(crate) start: Offset,
    pub(crate) segments: Vec<Segment>,
    pub(crate) next_segment: u64,
    pub(crate) checkpoint: Option<(Offset, Bytes)>,
    pub(crate) cleaned: Cleaned,
}

impl Content {
    pub(crate) fn new(next_segment: u64) -> Self {
        Self { start: Offset(0), segments: Vec::new(), next_segment, checkpoint: None, cleaned: Cleaned::default() }
    }

    pub(crate) fn end(&self) -> Offset {
        self.segments.last().map_or(self.start, |segment| segment.tip.offset)
    }

    /// The segment that may still grow.
    pub(crate) fn active(&self) -> Option<&Segment> {
        self.segments.last().filter(|segment| segment.id + 1 == self.next_segment && segment.revision == 0)
    }

    pub(crate) fn index_of(&self, segment: u64) -> Option<usize> {
        self.segments.binary_search_by_key(&segment, |segment| segment.id).ok()
    }

    pub(crate) fn cut_at(&self, segment: u64, tip: Mark) -> Edit {
        Edit::Cut { segment, tip, next_segment: self.next_segment + 1 }
    }

    pub(crate) fn extend(&mut self, extent: Extent, spacing: u64) {
        if extent.segment >= self.next_segment {
            self.segments.push(Segment::new(extent.segment, extent.base, extent.times));
            self.next_segment = extent.segment + 1;
        }
        if let Some(last) = self.segments.last_mut().filter(|last| last.id == extent.segment) {
            last.advance(extent.tip, spacing);
            last.times = last.times.join(extent.times);
        }
    }

    /// Returns the segments that the edit drops.
    pub(crate) fn apply(&mut self, edit: Edit) -> Vec<Segment> {
        match edit {
            Edit::Extend(extent) => {
                self.extend(extent, COARSE_SPACING);
                Vec::new()
            }
            Edit::Cut { segment, tip, next_segment } => {
                if let Some(index) = self.index_of(segment) {
                    self.segments[index].cut(tip);
                }
                self.next_segment = next_segment;
                self.forget_past(tip.offset);
                self.segments.extract_if(.., |each| each.id > segment || each.size() == 0).collect()
            }
            Edit::Trim { start, first_kept } => {
                self.start = start;
                self.next_segment = self.next_segment.max(first_kept);
                self.segments.extract_if(.., |each| each.id < first_kept).collect()
            }
            Edit::Reset { start, next_segment, checkpoint } => {
                let checkpoint = checkpoint.map(|state| (start, state));
                std::mem::replace(self, Self { start, checkpoint, ..Self::new(next_segment) }).segments
            }
            Edit::Checkpoint { at, state } => {
                self.checkpoint = Some((at, state));
                Vec::new()
            }
            Edit::Replace { segment, last } => {
                let from = self.segments.partition_point(|each| each.id < segment.id);
                let to = self.segments.partition_point(|each| each.id <= last);
                self.segments.splice(from..to, [*segment]).collect()
            }
            Edit::Cleaned(cleaned) => {
                self.cleaned = cleaned;
                Vec::new()
            }
        }
    }

    pub(crate) fn forget_past(&mut self, end: Offset) {
        self.checkpoint.take_if(|(at, _)| *at > end);
        self.cleaned.to = self.cleaned.to.min(end);
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Replica {
    pub(crate) meta: Option<Bytes>,
    pub(crate) content: Content,
    pub(crate) replicated: bool,
    pub(crate) lost_tail: bool,
    /// Segments in which a read met damage, for the next recovery to scan.
    pub(crate) damaged: BTreeSet<u64>,
}

impl Replica {
    pub(crate) fn new(meta: Option<Bytes>, next_segment: u64) -> Self {
        let lost_tail = meta.is_none();
        Self { meta, content: Content::new(next_segment), replicated: false, lost_tail, damaged: BTreeSet::new() }
    }
}

/// Every replica of the node, as far as it is durable.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub(crate) replicas: BTreeMap<ReplicaId, Replica>,
}

impl State {
    pub(crate) fn apply(&mut self, Record { replica: id, change }: Record) {
        match (change, self.replicas.get_mut(&id)) {
            (Change::Create { meta, next_segment }, _) => {
                self.replicas.insert(id, Replica::new(Some(meta), next_segment));
            }
            (Change::Erase, _) | (_, None) => drop(self.replicas.remove(&id)),
            (Change::Meta(meta), Some(replica)) => (replica.meta, replica.lost_tail) = (Some(meta), false),
            (Change::Content(edit), Some(replica)) => drop(replica.content.apply(edit)),
            (Change::Replicated(replicated), Some(replica)) => replica.replicated = replicated,
            (Change::Damaged { segment }, Some(replica)) => {
                replica.damaged.insert(segment);
            }
        }
    }

    pub(crate) fn segment(&self, key: SegmentKey) -> Option<&Segment> {
        let content = &self.replicas.get(&key.replica)?.content;
        Some(&content.segments[content.index_of(key.segment)?]).filter(|segment| segment.revision == key.revision)
    }
}

/// Random, so that a replica id that is created again never shares a file name with its past.
pub(crate) fn first_segment_id() -> u64 {
    ballast_control::ids::random() >> 16 << 15
}
