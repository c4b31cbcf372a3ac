//! One replica's log: the calls that change it. Those that read it are in `read`, and those that clean it in `clean`.

mod clean;
mod read;

use std::collections::VecDeque;
use std::io::{Error, ErrorKind, Result};
use std::os::unix::fs::FileExt;

use ballast_control::clock::wall_clock;
use ballast_control::{Durability, Offset, ReplicaId};
use bytes::Bytes;

pub use self::read::Span;
use crate::files::{self, SegmentKey};
use crate::segment::{Extent, FINE_SPACING, FIRST_POSITION, Mark, Segment, Times};
use crate::state::{Change, Content, Edit, Record};
use crate::{Disk, Space, Ticket, batch, is_out_of_room};

/// How many of the last batch boundaries are remembered.
const RECENT_MARKS: usize = 128;
/// How many segments of one log keep a fine index, besides the last.
const DETAILED_SEGMENTS: usize = 4;

/// What the journal knows of this log's durability.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Disk,
    /// The record that the log takes Replicated appends is on its way.
    Switching(Ticket),
    Replicated,
    Erased,
}

/// No method waits for a sync, unless it meets damage. Under `Disk`, a crash keeps the effects of the calls up to some
/// point and of none after it. Under `Replicated`, an append may outlive an earlier call whose ticket was not durable.
pub struct Log {
    disk: Disk,
    replica: ReplicaId,
    content: Content,
    mode: Mode,
    /// Consecutive boundaries up to the tip of the last segment, or none.
    recent: VecDeque<Mark>,
    /// The segments with a fine index, the last used at the back.
    detailed: VecDeque<u64>,
    /// Where the last read ended, and the next one probably starts.
    cursor: Option<(u64, Mark)>,
    /// The last segment that was reported as damaged.
    reported: Option<u64>,
    /// What closes a segment: its size, and its age in milliseconds.
    limits: (u64, i64),
    /// The last segment that was closed on demand. A restart may open it again, unless it was rewritten.
    closed: Option<u64>,
    /// Counts the calls that took entries back, since offsets may mean other entries after each.
    cuts: u64,
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

impl Log {
    pub(crate) fn new(disk: Disk, replica: ReplicaId, content: Content) -> Self {
        Self {
            limits: (disk.shared.options.segment_bytes, i64::MAX),
            disk,
            replica,
            content,
            mode: Mode::Disk,
            recent: VecDeque::new(),
            detailed: VecDeque::new(),
            cursor: None,
            reported: None,
            closed: None,
            cuts: 0,
        }
    }

    pub fn space(&self) -> &Space {
        self.disk.space()
    }

    pub fn start(&self) -> Offset {
        self.content.start
    }

    pub fn end(&self) -> Offset {
        self.content.end()
    }

    /// Bytes in all batches.
    pub fn size(&self) -> u64 {
        self.content.segments.iter().map(Segment::size).sum()
    }

    /// Appends stamped, verified batches that begin at `end()`. They are readable at once.
    ///
    /// Acknowledge them once the ticket is durable, or at once if there is none. The first `Replicated` appends get a
    /// ticket too: none may be acknowledged unsynced before a restart would know to report `lost_tail`.
    /// If the disk has no room, it changes nothing.
    pub fn append(&mut self, batches: Bytes, durability: Durability) -> Result<Option<Ticket>> {
        self.disk.shared.space.take(batches.len())?;
        self.append_uncounted(batches, durability)
    }

    fn append_uncounted(&mut self, batches: Bytes, durability: Durability) -> Result<Option<Ticket>> {
        self.writable()?;
        let now = wall_clock();
        let mut extent = self.next_extent(&batches, now);
        self.check_batches(extent.tip, &batches)?;
        let key = SegmentKey::appended(self.replica, extent.segment);
        let fresh = extent.tip.position == FIRST_POSITION;
        self.disk.shared.space.with_spare(|| self.write(key, extent.tip.position, &batches))?;

        if fresh || self.recent.is_empty() {
            self.recent.clear();
            self.recent.push_back(extent.tip);
            if let Some(last) = self.content.segments.last() {
                self.detail(last.id);
            }
        }
        for (header, _) in batch::split(&batches) {
            extent.tip = extent.tip.after(&header).expect("the batches were checked");
            extent.times.note(&header, now);
            self.content.extend(extent, FINE_SPACING);
            if self.recent.len() == RECENT_MARKS {
                self.recent.pop_front();
            }
            self.recent.push_back(extent.tip);
        }
        self.switch(durability);
        if self.mode == Mode::Replicated {
            return self.disk.shared.append_loose(key, extent, batches.len()).map(|()| None);
        }
        Ok(Some(self.disk.shared.append(key, extent, batches)))
    }

    fn write(&self, key: SegmentKey, position: u64, batches: &[u8]) -> Result<()> {
        let shared = &self.disk.shared;
        let file = if position == FIRST_POSITION { shared.files.create(key) } else { shared.files.get(key) }?;
        let Err(error) = file.write_all_at(batches, position) else { return Ok(()) };
        let path = shared.files.path(key);
        // Recovery could take the part that was written for a Replicated append.
        let is_undone =
            is_out_of_room(&error) && file.set_len(position).is_ok() && shared.files.sync(&file, &path).is_ok();
        let error = files::at(&path, error);
        if !is_undone {
            shared.fail(&error);
        }
        Err(error)
    }

    /// The segment that takes `batches`, as it is now.
    fn next_extent(&self, batches: &[u8], now: i64) -> Extent {
        let (bytes, age) = self.limits;
        let has_room = |active: &&Segment| {
            let mut times = active.times;
            batch::split(batches).take(1).for_each(|(header, _)| times.note(&header, now));
            active.size() + batches.len() as u64 <= bytes && times.age(now) < age
        };
        let fresh = || Segment::new(self.content.next_segment, self.end(), Times::starting(now)).extent();
        self.active().filter(has_room).map_or_else(fresh, Segment::extent)
    }

    fn active(&self) -> Option<&Segment> {
        self.content.active().filter(|active| self.closed != Some(active.id))
    }

    fn check_batches(&self, from: Mark, batches: &[u8]) -> Result<()> {
        let tip = batch::split(batches).try_fold(from, |mark, (header, _)| {
            mark.after(&header).ok_or_else(|| {
                invalid(format!("a batch at offset {} cannot follow offset {}", header.base_offset, mark.offset))
            })
        })?;
        if batches.is_empty() || tip.position - from.position != batches.len() as u64 {
            return Err(invalid(format!("an append to replica {} is not a run of whole batches", self.replica)));
        }
        Ok(())
    }

    fn switch(&mut self, durability: Durability) {
        self.mode = match (self.mode, durability) {
            (Mode::Disk, Durability::Replicated) => Mode::Switching(self.record(Change::Replicated(true))),
            (Mode::Switching(ticket), Durability::Replicated) if ticket <= *self.disk.shared.durable.borrow() => {
                Mode::Replicated
            }
            (Mode::Switching(_) | Mode::Replicated, Durability::Disk) => {
                self.disk.shared.secure(self.replica);
                self.record(Change::Replicated(false));
                Mode::Disk
            }
            (mode, _) => mode,
        };
    }

    /// Replaces the replica's small, opaque metadata.
    pub fn store_meta(&mut self, meta: &[u8]) -> Ticket {
        self.record(Change::Meta(Bytes::copy_from_slice(meta)))
    }

    /// Cuts the log at `end`, which lies in `start()..=end()`, between batches or inside a filler. Until the ticket
    /// is durable, a crash may take all of that filler.
    pub fn truncate(&mut self, end: Offset) -> Result<Ticket> {
        self.writable()?;
        let Some(index) = self.segment_holding(end)? else { return Ok(self.disk.shared.last_ticket()) };
        let tip = self.boundary_at(index, end)?;
        if tip.offset == end {
            return Ok(self.cut(index, tip));
        }
        let Some(filler) = self.header_at(index, tip)?.filter(batch::Header::is_filler) else {
            return Err(invalid(format!("offset {end} is inside the batch that starts at {}", tip.offset)));
        };
        let cut = self.cut(index, tip);
        let shorter = Bytes::copy_from_slice(&batch::filler(tip.offset..end, filler.leader_epoch));
        Ok(self.append_uncounted(shorter, Durability::Disk)?.unwrap_or(cut))
    }

    /// Like `truncate`, after a read from `from` met damage, and keeps the files in the folder `damaged`.
    /// The log ends before `from` if the damage hides where that batch starts.
    pub fn set_aside(&mut self, from: Offset) -> Result<Ticket> {
        self.writable()?;
        let Some(index) = self.segment_holding(from)? else { return Ok(self.disk.shared.last_ticket()) };
        let tip = self.reachable_boundary(index, from)?;
        let files = &self.disk.shared.files;
        for (later, segment) in self.content.segments[index..].iter().enumerate() {
            let key = segment.key(self.replica);
            // A missing file or a full disk must not keep the replica from healing.
            if let Err(error) = if later == 0 { files.copy_aside(key) } else { files.link_aside(key) } {
                tracing::warn!(%error, "part of a damaged log could not be kept");
            }
        }
        Ok(self.cut(index, tip))
    }

    fn cut(&mut self, index: usize, tip: Mark) -> Ticket {
        self.cuts += 1;
        self.reshape(self.content.cut_at(self.content.segments[index].id, tip))
    }

    /// Makes an edit that vouches for all that it keeps, and after which remembered boundaries may be wrong.
    fn reshape(&mut self, edit: Edit) -> Ticket {
        if self.mode == Mode::Replicated {
            self.disk.shared.secure(self.replica);
        }
        self.recent.clear();
        self.cursor = None;
        self.edit(edit)
    }

    /// Atomically makes this an empty log at `start`, with `checkpoint` as its state there.
    pub fn reset(&mut self, start: Offset, checkpoint: Option<&[u8]>) -> Result<Ticket> {
        self.writable()?;
        self.recent.clear();
        self.cuts += 1;
        let checkpoint = checkpoint.map(Bytes::copy_from_slice);
        Ok(self.edit(Edit::Reset { start, next_segment: self.content.next_segment + 1, checkpoint }))
    }

    /// Drops the segments that end at or before `before`.
    pub fn trim(&mut self, before: Offset) -> Result<()> {
        self.writable()?;
        let segments = &self.content.segments;
        let dropped = segments.partition_point(|segment| segment.tip.offset <= before);
        if let Some(last) = segments[..dropped].last() {
            let first_kept = segments.get(dropped).map_or(self.content.next_segment, |segment| segment.id);
            self.edit(Edit::Trim { start: last.tip.offset, first_kept });
        }
        Ok(())
    }

    /// Keeps a machine's state as of a committed offset. It is held in memory too, so it should be small.
    /// It becomes durable soon, and no later than a `trim` that follows.
    pub fn store_checkpoint(&mut self, at: Offset, state: &[u8]) -> Result<()> {
        self.writable()?;
        if at > self.end() {
            return Err(invalid(format!("a checkpoint at offset {at} is past the log's end {}", self.end())));
        }
        self.edit(Edit::Checkpoint { at, state: Bytes::copy_from_slice(state) });
        Ok(())
    }

    /// The last checkpoint, unless the log has since been cut below it.
    pub fn checkpoint(&mut self) -> Result<Option<(Offset, Vec<u8>)>> {
        Ok(self.content.checkpoint.as_ref().map(|(at, state)| (*at, state.to_vec())))
    }

    /// Removes the replica for good, with its metadata.
    pub fn erase(&mut self) -> Result<Ticket> {
        self.disk.shared.running()?;
        self.mode = Mode::Erased;
        self.cuts += 1;
        let content = std::mem::replace(&mut self.content, Content::new(0));
        Ok(self.record_dropping(Change::Erase, &content.segments))
    }

    fn writable(&self) -> Result<()> {
        if self.mode == Mode::Erased {
            return Err(Error::new(ErrorKind::NotFound, format!("replica {} was erased", self.replica)));
        }
        self.disk.shared.running()
    }

    fn edit(&mut self, edit: Edit) -> Ticket {
        let dropped = self.content.apply(edit.clone());
        self.record_dropping(Change::Content(edit), &dropped)
    }

    fn record(&self, change: Change) -> Ticket {
        self.record_dropping(change, &[])
    }

    fn record_dropping(&self, change: Change, dropped: &[Segment]) -> Ticket {
        let garbage = dropped.iter().map(|segment| segment.key(self.replica)).collect();
        self.disk.shared.record(Record { replica: self.replica, change }, garbage)
    }

    /// Notes that a segment has a fine index, and thins the one that was used longest ago.
    fn detail(&mut self, segment: u64) {
        self.detailed.retain(|&other| other != segment);
        self.detailed.push_back(segment);
        if self.detailed.len() > DETAILED_SEGMENTS
            && let Some(index) = self.detailed.pop_front().and_then(|oldest| self.content.index_of(oldest))
        {
            self.content.segments[index].coarsen();
        }
    }
}
