//! What is known about a shard's chunks of one collection, and which of it is news to the operator.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ballast_control::key::KeyRange;
use ballast_control::messages::ChunkReading;

use super::heat::{Heat, Spot};
use super::measure::{Order, Size};
use super::meter::{Activity, Outline};

/// Writes keep a chunk's size up to date, but not its middle. So it is measured again once this part of it has changed:
/// a larger one while writes go on, and a smaller one when they pause.
const BUSY_CHURN_DIVISOR: u64 = 8;
const QUIET_CHURN_DIVISOR: u64 = 64;
/// While they keep changing, bytes, drift and load are reported in steps of these shares.
const BYTES_STEP: f64 = 0.01;
const DRIFT_STEP: f64 = 0.5;
const LOAD_STEP: f64 = 0.2;
/// A change by a smaller share of the collection's load is noise of the sample.
const LOAD_NOISE: f64 = 0.01;
/// A hot middle stands until the share of the load below it is this far from a half.
const MIDDLE_DRIFT: f64 = 0.15;
/// More than lies between the moments at which two busy shards report.
const DRIFT_WINDOW: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Sheet {
    pub(super) outline: Arc<Outline>,
    /// As the outline's chunks.
    rows: Vec<Row>,
    heat: Heat,
    /// Another round would find nothing to do.
    pub(super) is_at_rest: bool,
}

#[derive(Default)]
struct Row {
    /// With the time of the measurement.
    size: Option<(Size, Instant)>,
    churn: u64,
    has_just_changed: bool,
    /// The net change of its bytes in each round of the last [`DRIFT_WINDOW`].
    changes: VecDeque<(Instant, i64)>,
    /// With the sampled key that its hot middle was found from.
    sent: Option<(ChunkReading, Option<Vec<u8>>)>,
}

impl Sheet {
    /// `activity` is by the present outline.
    pub(super) fn note(&mut self, activity: Activity, now: Instant) {
        self.is_at_rest = false;
        self.heat.add(activity.touches, now);
        for (place, row) in self.rows.iter_mut().enumerate() {
            let growth = activity.growth.get(&place).copied().unwrap_or_default();
            (row.churn, row.has_just_changed) = (row.churn + growth.churn, growth.churn > 0);
            while row.changes.pop_front_if(|(at, _)| now - *at >= DRIFT_WINDOW).is_some() {}
            row.changes.extend((growth.net.bytes != 0).then_some((now, growth.net.bytes)));
            row.size.iter_mut().for_each(|(size, _)| size.totals = size.totals.plus(growth.net));
        }
    }

    /// Keeps what is known of the chunks that have stayed as they were.
    pub(super) fn redraw(&mut self, outline: Arc<Outline>) {
        let old = std::mem::replace(&mut self.outline, outline);
        let mut old_rows = std::mem::take(&mut self.rows);
        for chunk in &self.outline.chunks {
            let place = old.place_of(&chunk.0.min).filter(|_| old.shard_key == self.outline.shard_key);
            self.rows.push(match place {
                Some(place) if old.chunks[place] == *chunk => std::mem::take(&mut old_rows[place]),
                // The first part of a split keeps the drift of the whole, so that the shard's sum stays.
                Some(place) => Row { changes: std::mem::take(&mut old_rows[place].changes), ..Row::default() },
                None => Row::default(),
            });
        }
        self.is_at_rest = false;
    }

    pub(super) fn forget_sent(&mut self) {
        self.rows.iter_mut().for_each(|row| row.sent = None);
        self.is_at_rest = false;
    }

    /// The places of the chunks to measure, with the times of their last measurements.
    pub(super) fn due(&self) -> impl Iterator<Item = (usize, Option<Instant>)> {
        let due = self.rows.iter().enumerate().filter(|(_, row)| row.is_due());
        due.map(|(place, row)| (place, row.size.as_ref().map(|(_, at)| *at)))
    }

    pub(super) fn measured(&mut self, place: usize, size: Size, now: Instant) {
        (self.rows[place].size, self.rows[place].churn) = (Some((size, now)), 0);
    }

    /// The readings that differ enough from those sent before. They count as sent.
    pub(super) fn news(&mut self, order: &Order<'_>, now: Instant) -> io::Result<Vec<ChunkReading>> {
        let (spots, cold, mut news) = (self.heat.spots(&self.outline, now), Spot::default(), Vec::new());
        let noise = LOAD_NOISE * spots.values().map(Spot::load).sum::<f64>();
        for (place, (row, (range, _))) in self.rows.iter_mut().zip(&self.outline.chunks).enumerate() {
            let Some((Size { totals, middle }, _)) = &row.size else { continue };
            let spot = spots.get(&place).unwrap_or(&cold);
            let (bytes, documents) = (totals.bytes.max(0) as u64, totals.count.max(0) as u64);
            let drift = row.changes.iter().map(|(_, bytes)| bytes).sum::<i64>().unsigned_abs();
            let drift = if drift as f64 > BYTES_STEP * bytes as f64 { drift } else { 0 };
            let (load, is_rising) = (spot.load().ceil() as u64, spot.is_rising());
            let hot_key = spot.middle().filter(|_| !is_rising);
            let is_known = row.sent.as_ref().is_some_and(|(sent, sent_key)| {
                let is_near = |old: u64, new: u64, share: f64, noise: f64| {
                    old.abs_diff(new) as f64 <= noise.max(share * old.max(new) as f64)
                };
                let step = if row.has_just_changed { BYTES_STEP } else { 0.0 };
                let still_halves = |key| hot_key.is_some() && (spot.share_below(key) - 0.5).abs() <= MIDDLE_DRIFT;
                (is_near(sent.bytes, bytes, step, 0.0) && is_near(sent.documents, documents, step, 0.0))
                    && is_near(sent.drift, drift, DRIFT_STEP, 0.0)
                    && is_near(sent.load, load, LOAD_STEP, noise)
                    && (&sent.middle, sent.is_rising) == (middle, is_rising)
                    && (sent_key.as_deref() == hot_key || sent_key.as_deref().is_some_and(still_halves))
            });
            if !is_known {
                let upper_half = hot_key.map(|key| KeyRange { min: key.to_vec(), max: range.max.clone() });
                let hot_middle = upper_half.map(|half| order.first(&half)).transpose()?.flatten();
                let (range, middle, is_keyless) = (range.clone(), middle.clone(), self.outline.shard_key.is_empty());
                let reading =
                    ChunkReading { range, bytes, documents, drift, is_keyless, load, middle, hot_middle, is_rising };
                row.sent = Some((reading.clone(), hot_key.map(<[u8]>::to_vec)));
                news.push(reading);
            }
        }
        let is_still = |row: &Row| !row.has_just_changed && row.changes.is_empty() && !row.is_due();
        self.is_at_rest = self.heat.is_cold() && self.rows.iter().all(is_still);
        Ok(news)
    }
}

impl Row {
    fn is_due(&self) -> bool {
        let Some((size, _)) = &self.size else { return true };
        let divisor = if self.has_just_changed { BUSY_CHURN_DIVISOR } else { QUIET_CHURN_DIVISOR };
        // One more document can make a chunk divisible.
        self.churn > 0 && (size.middle.is_none() || (self.churn * divisor) as i64 >= size.totals.bytes)
    }
}
