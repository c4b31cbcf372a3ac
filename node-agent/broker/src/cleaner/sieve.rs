//! What one pass does with each batch. No I/O.

use std::io;

use ballast_control::Offset;
use ballast_log::Cleaned;
use ballast_log::batch::Header;
use bytes::BytesMut;
use rustc_hash::FxHashSet;

use super::keys::KeyMap;
use super::plan::Plan;
use crate::records::{self, CONTROL, TRANSACTIONAL, delete_horizon, with_records};

pub(super) enum Verdict {
    Keep,
    Replace(BytesMut),
    Drop,
}

/// The tombstones and markers that have been dropped.
#[derive(Default)]
pub(super) struct Purged {
    pub(super) below: Option<Offset>,
    pub(super) markers: Vec<Offset>,
}

pub(super) struct Sieve {
    pub(super) keys: KeyMap,
    purge_below: Offset,
    now: i64,
    /// For tombstones that are cleaned for the first time, and markers whose last record has gone.
    horizon: i64,
    /// The producers that have a batch left since their last marker.
    in_transaction: FxHashSet<i64>,
    /// The offset deltas that stay in the current batch.
    kept: Vec<u32>,
    pub(super) purged: Purged,
    /// True once every batch below its offset has been judged.
    pub(super) cleaned: Cleaned,
}

impl Sieve {
    pub(super) fn new(plan: &Plan, mut keys: KeyMap, now: i64, delete_retention_ms: i64) -> Self {
        keys.complete();
        Self {
            cleaned: Cleaned { to: keys.range.end, is_partial: keys.range.end < plan.dirty.end, ..Cleaned::default() },
            keys,
            purge_below: plan.purge_below,
            now,
            horizon: now.saturating_add(delete_retention_ms),
            in_transaction: FxHashSet::default(),
            kept: Vec::new(),
            purged: Purged::default(),
        }
    }

    /// Takes every batch from the log's start on, in order.
    pub(super) fn judge(
        &mut self,
        header: &Header,
        batch: &[u8],
        is_needed: impl FnOnce() -> bool,
    ) -> io::Result<Verdict> {
        if header.base_offset >= self.keys.range.end || header.is_filler() {
            return Ok(Verdict::Keep);
        }
        if header.attributes & CONTROL != 0 {
            return self.judge_marker(header, batch, is_needed);
        }
        let verdict = self.judge_data(header, batch, is_needed)?;
        if header.attributes & TRANSACTIONAL != 0 && !matches!(verdict, Verdict::Drop) {
            self.in_transaction.insert(header.producer_id);
        }
        Ok(verdict)
    }

    fn judge_marker(&mut self, header: &Header, batch: &[u8], is_needed: impl FnOnce() -> bool) -> io::Result<Verdict> {
        if self.in_transaction.remove(&header.producer_id) {
            return Ok(Verdict::Keep);
        }
        if !self.may_purge(header) {
            let horizon = self.postpone(header);
            if delete_horizon(header).is_none() {
                return records::retain(header, batch, &[0], Some(horizon)).map(Verdict::Replace);
            }
        } else if !is_needed() {
            self.purged.markers.push(header.base_offset);
            self.purged.below = Some(header.end_offset);
            return Ok(Verdict::Drop);
        }
        Ok(Verdict::Keep)
    }

    fn judge_data(&mut self, header: &Header, batch: &[u8], is_needed: impl FnOnce() -> bool) -> io::Result<Verdict> {
        let old_horizon = delete_horizon(header);
        let is_clean = self.keys.is_empty() && header.end_offset <= self.keys.range.start;
        if is_clean && header.record_count > 0 && old_horizon.is_none() {
            return Ok(Verdict::Keep);
        }
        let has_tombstones = self.choose_records(header, batch)?;
        if self.kept.is_empty() && !(header.producer_id != -1 && is_needed()) {
            return Ok(Verdict::Drop);
        }
        let horizon = match has_tombstones {
            true if header.end_offset <= self.keys.range.end => Some(self.postpone(header)),
            true => old_horizon,
            false => None,
        };
        if self.kept.len() == header.record_count as usize && horizon == old_horizon {
            return Ok(Verdict::Keep);
        }
        records::retain(header, batch, &self.kept, horizon).map(Verdict::Replace)
    }

    /// Fills `kept`, and tells whether it has tombstones.
    fn choose_records(&mut self, header: &Header, batch: &[u8]) -> io::Result<bool> {
        let (may_purge, mut has_tombstones) = (self.may_purge(header), false);
        self.kept.clear();
        let mut keep = |offset: Offset, is_tombstone| {
            if is_tombstone && may_purge {
                self.purged.below = Some(header.end_offset);
            } else {
                self.kept.push((offset - header.base_offset) as u32);
                has_tombstones |= is_tombstone;
            }
        };
        match self.keys.live_in(header.base_offset..header.end_offset) {
            // The map was made from this batch, so it need not be expanded again.
            Some(live) => live.for_each(|(offset, is_tombstone)| keep(offset, is_tombstone)),
            None => with_records(header, batch, usize::MAX, |records| {
                for _ in 0..header.record_count {
                    let record = self.keys.next_record(header, records)?;
                    if self.keys.keeps(&record) {
                        keep(record.offset, record.is_tombstone);
                    }
                }
                Ok(())
            })?,
        }
        Ok(has_tombstones)
    }

    fn may_purge(&self, header: &Header) -> bool {
        delete_horizon(header).is_some_and(|horizon| horizon <= self.now) && header.end_offset <= self.purge_below
    }

    /// Notes what the batch's tombstones or marker wait for, and returns its horizon.
    fn postpone(&mut self, header: &Header) -> i64 {
        let horizon = delete_horizon(header).unwrap_or(self.horizon);
        if horizon > self.now {
            self.cleaned.revisit_at = Some(self.cleaned.revisit_at.map_or(horizon, |at| at.min(horizon)));
        } else {
            self.cleaned.revisit_from.get_or_insert(header.end_offset);
        }
        horizon
    }
}
