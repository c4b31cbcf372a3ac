//! Rebuilds the state from the table and the journal, and makes the segment files agree with it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{IoSlice, Result};
use std::mem;

use ballast_control::ReplicaId;
use ballast_control::clock::wall_clock;
use bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::files::{self, Files, SegmentKey};
use crate::journal;
use crate::segment::{COARSE_SPACING, Extent, FIRST_POSITION, Mark, Segment, Times};
use crate::state::{self, Change, Content, Edit, Replica, State};
use crate::table::{self, Loaded};
use crate::walker::{self, Walker};

/// The journal's bytes for each segment, with their positions, ascending.
type Writes = BTreeMap<SegmentKey, Vec<(u64, Bytes)>>;

struct Recovery<'a> {
    files: &'a Files,
    lengths: FxHashMap<SegmentKey, u64>,
    unsynced: FxHashSet<SegmentKey>,
}

/// All that the returned state names is synced. It takes effect when it is stored as the table;
/// a crash before that leads here again, with the same outcome.
pub(crate) fn recover(files: &Files) -> Result<State> {
    let mut recovery = Recovery { files, lengths: files.list()?, unsynced: FxHashSet::default() };
    let mut state = State::default();
    let mut writes = Writes::new();
    let sound = match table::load(&files.root)? {
        Loaded::Absent => recovery.lengths.is_empty() && journal::is_blank(&files.root),
        Loaded::Damaged => false,
        Loaded::Sound(origin, stored) => {
            state = stored;
            journal::replay(files, origin, |record, data| {
                if let (Change::Content(Edit::Extend(extent)), false) = (&record.change, data.is_empty()) {
                    let key = SegmentKey::appended(record.replica, extent.segment);
                    writes.entry(key).or_default().push((extent.tip.position - data.len() as u64, data));
                }
                state.apply(record);
            })?
        }
    };
    for (key, writes) in writes.into_iter().filter(|(key, _)| state.segment(*key).is_some()) {
        recovery.rewrite(key, &writes).map_err(|error| files::at(&files.path(key), error))?;
    }
    if !sound {
        recovery.distrust(&mut state)?;
    }
    for (&id, replica) in &mut state.replicas {
        recovery.repair(id, replica)?;
    }
    recovery.tidy(&state)?;
    Ok(state)
}

impl Recovery<'_> {
    fn rewrite(&mut self, key: SegmentKey, writes: &[(u64, Bytes)]) -> Result<()> {
        for run in writes.chunk_by(|(position, data), (next, _)| position + data.len() as u64 == *next) {
            let position = run[0].0;
            let length = self.lengths.get(&key).copied().unwrap_or(0);
            let file = match position {
                FIRST_POSITION => self.files.create(key)?,
                // A hole would hide that synced bytes are gone.
                _ if length < position => break,
                _ => self.files.get(key)?,
            };
            let mut slices: Vec<_> = run.iter().map(|(_, data)| IoSlice::new(data)).collect();
            self.lengths.insert(key, length.max(journal::write_all(&file, &mut slices, position)?));
            self.unsynced.insert(key);
        }
        Ok(())
    }

    /// A lost record may have been about any replica, so none can be trusted.
    fn distrust(&mut self, state: &mut State) -> Result<()> {
        tracing::error!(folder = %self.files.root.display(), "the journal or table is damaged; setting every log aside");
        let known = state.replicas.keys().copied().chain(self.lengths.keys().map(|key| key.replica));
        state.replicas = known.map(|id| (id, Replica::new(None, state::first_segment_id()))).collect();
        self.lengths.drain().try_for_each(|(key, _)| self.files.move_aside(key))
    }

    fn repair(&mut self, id: ReplicaId, replica: &mut Replica) -> Result<()> {
        let content = &mut replica.content;
        if let Some((key, tip)) = self.first_damage(id, content, &mem::take(&mut replica.damaged))? {
            tracing::error!(replica = %id, offset = %tip.offset, "a log is damaged; setting its tail aside");
            content.apply(content.cut_at(key.segment, tip));
            self.set_aside(key)?;
            replica.lost_tail = true;
        } else if replica.replicated {
            self.adopt_tail(id, content)?;
        }
        replica.lost_tail |= mem::take(&mut replica.replicated);
        content.forget_past(content.end());
        Ok(())
    }

    /// Reads only segments that are too short, or in which a read met damage.
    fn first_damage(
        &self,
        id: ReplicaId,
        content: &Content,
        reported: &BTreeSet<u64>,
    ) -> Result<Option<(SegmentKey, Mark)>> {
        for segment in &content.segments {
            let key = segment.key(id);
            let length = self.lengths.get(&key).copied().unwrap_or(0);
            if length < segment.tip.position || reported.contains(&segment.id) {
                let mut tip = Mark::first(segment.base);
                self.scan(key, tip, length.min(segment.tip.position), |mark| tip = mark)?;
                if tip != segment.tip {
                    return Ok(Some((key, tip)));
                }
            }
        }
        Ok(None)
    }

    fn set_aside(&mut self, damaged: SegmentKey) -> Result<()> {
        if self.lengths.contains_key(&damaged) {
            self.files.copy_aside(damaged)?;
        }
        self.lengths
            .extract_if(|key, _| key.replica == damaged.replica && key.segment > damaged.segment)
            .try_for_each(|(key, _)| self.files.move_aside(key))
    }

    /// Takes in the Replicated appends that survived: in the active segment, then in those with the next ids.
    fn adopt_tail(&mut self, id: ReplicaId, content: &mut Content) -> Result<()> {
        // When they were written is not known, and now is the time that deletes nothing early.
        let times = Times { newest: wall_clock(), ..Times::starting(wall_clock()) };
        let successor = |content: &Content| Segment::new(content.next_segment, content.end(), times);
        let mut segment = content.active().cloned().unwrap_or_else(|| successor(content));
        loop {
            let key = segment.key(id);
            let Some(&length) = self.lengths.get(&key) else { return Ok(()) };
            self.scan(key, segment.tip, length, |tip| {
                content.extend(Extent { tip, times, ..segment.extent() }, COARSE_SPACING);
            })?;
            if content.end() > segment.tip.offset {
                self.unsynced.insert(key);
            }
            if content.next_segment == segment.id {
                return Ok(());
            }
            segment = successor(content);
        }
    }

    /// Reports the boundary after each sound batch, up to the first that is not.
    fn scan(&self, key: SegmentKey, from: Mark, limit: u64, mut visit: impl FnMut(Mark)) -> Result<()> {
        if from.position >= limit {
            return Ok(());
        }
        let file = self.files.get(key)?;
        let mut walker = Walker::new(&file, from, limit);
        let mut held: Option<(Mark, i32)> = None;
        loop {
            let header = match walker.step_checked() {
                Err(error) if walker::is_damage(&error) => None,
                step => step.map_err(|error| files::at(&self.files.path(key), error))?,
            };
            if let Some((mark, epoch)) = held {
                // Epochs have no CRC, but never fall. If they do, either of the two may be the wrong one.
                if header.is_some_and(|header| header.leader_epoch < epoch) {
                    return Ok(());
                }
                visit(mark);
            }
            let Some(header) = header else { return Ok(()) };
            held = Some((walker.mark, header.leader_epoch));
        }
    }

    /// Removes every byte that the state does not name, or a later recovery could take it for a Replicated append.
    fn tidy(mut self, state: &State) -> Result<()> {
        for (&key, &length) in &self.lengths {
            match state.segment(key) {
                None => self.files.remove(key)?,
                Some(segment) if length > segment.tip.position => {
                    self.files.get(key)?.set_len(segment.tip.position)?;
                    self.unsynced.insert(key);
                }
                Some(_) => {}
            }
        }
        let unsynced: Vec<_> = self.unsynced.into_iter().filter(|&key| state.segment(key).is_some()).collect();
        self.files.sync_segments(&unsynced)?;
        self.files.sync_entries()
    }
}
