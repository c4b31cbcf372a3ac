//! Where in a collection's keys its clients are busy, from a sample of their latest operations.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::meter::Outline;

/// Load is the average over this time. It counts only if no third of that was nearly idle, as a burst leaves one.
const WINDOW: Duration = Duration::from_secs(6);
const TOUCHES_PER_ROUND: usize = 128;
/// Keys that differ only later count as one.
const MAX_KEY_BYTES: usize = 256;
/// Fewer show no pattern.
const MIN_TOUCHES: usize = 24;
/// A split that leaves less of the load on one side is of no use.
const MIN_SHARE: f64 = 0.125;

struct Touch {
    serial: u64,
    key: Vec<u8>,
    is_insert: bool,
}

/// A reservoir sample of the operations of one round.
#[derive(Default)]
pub(super) struct Touches {
    count: u64,
    kept: Vec<Touch>,
}

impl Touches {
    pub(super) fn add(&mut self, key: &[u8], is_insert: bool) {
        self.count += 1;
        let touch = || Touch { serial: self.count, key: key[..key.len().min(MAX_KEY_BYTES)].to_vec(), is_insert };
        if self.kept.len() < TOUCHES_PER_ROUND {
            self.kept.push(touch());
        } else if let Some(replaced) = self.kept.get_mut(fastrand::u64(..self.count) as usize) {
            *replaced = touch();
        }
    }
}

/// It is kept by key and not by chunk, so the halves of a split have their load at once.
#[derive(Default)]
pub(super) struct Heat(VecDeque<(Instant, Touches)>);

impl Heat {
    pub(super) fn add(&mut self, mut touches: Touches, now: Instant) {
        while self.0.pop_front_if(|(at, _)| now - *at >= WINDOW).is_some() {}
        if touches.count > 0 {
            touches.kept.sort_unstable_by_key(|touch| touch.serial);
            self.0.push_back((now, touches));
        }
    }

    pub(super) fn is_cold(&self) -> bool {
        self.0.is_empty()
    }

    /// By the places of the chunks that have any.
    pub(super) fn spots(&self, outline: &Outline, now: Instant) -> FxHashMap<usize, Spot<'_>> {
        let mut spots = FxHashMap::<usize, Spot<'_>>::default();
        if !self.is_sustained(now) {
            return spots;
        }
        for (_, Touches { count, kept }) in &self.0 {
            let load = *count as f64 / kept.len() as f64 / WINDOW.as_secs_f64();
            for touch in kept {
                if let Some(place) = outline.place_of(&touch.key) {
                    spots.entry(place).or_default().0.push((touch, load));
                }
            }
        }
        spots
    }

    fn is_sustained(&self, now: Instant) -> bool {
        let mut thirds = [0; 3];
        for (at, touches) in &self.0 {
            thirds[((3 * (now - *at)).div_duration_f64(WINDOW) as usize).min(2)] += touches.count;
        }
        thirds.iter().all(|third| 4 * 3 * third >= thirds.iter().sum())
    }
}

/// The touches of one chunk, oldest first, each with the operations a second that it stands for.
#[derive(Default)]
pub(super) struct Spot<'a>(Vec<(&'a Touch, f64)>);

impl<'a> Spot<'a> {
    pub(super) fn load(&self) -> f64 {
        self.load_of(|_| true)
    }

    pub(super) fn share_below(&self, key: &[u8]) -> f64 {
        self.load_of(|touch| touch.key.as_slice() < key) / self.load()
    }

    /// Whether most operations are inserts, and the latest third of them lies beyond the first. Concurrent clients
    /// blur the order of single inserts, but not that.
    pub(super) fn is_rising(&self) -> bool {
        let mut keys: Vec<_> = self.0.iter().filter(|(it, _)| it.is_insert).map(|(it, _)| &it.key).collect();
        if keys.len() < MIN_TOUCHES || 2.0 * self.load_of(|touch| touch.is_insert) < self.load() {
            return false;
        }
        let (count, third) = (keys.len(), keys.len() / 3);
        let [early, late] = [0, count - third].map(|start| {
            let part = &mut keys[start..start + third];
            part.sort_unstable();
            part[third / 10]..part[third - 1 - third / 10]
        });
        early.end < late.start || late.end < early.start
    }

    /// The lowest key of the upper half of the load.
    pub(super) fn middle(&self) -> Option<&'a [u8]> {
        if self.0.len() < MIN_TOUCHES {
            return None;
        }
        let (mut sorted, load, mut below) = (self.0.clone(), self.load(), 0.0);
        sorted.sort_unstable_by_key(|(touch, _)| &touch.key);
        let splits = sorted.chunk_by(|a, b| a.0.key == b.0.key).map(|same| {
            let lesser_share = f64::min(below, load - below) / load;
            below += same.iter().map(|(_, load)| load).sum::<f64>();
            (same[0].0.key.as_slice(), lesser_share)
        });
        splits.max_by(|a, b| a.1.total_cmp(&b.1)).filter(|(_, share)| *share >= MIN_SHARE).map(|(key, _)| key)
    }

    fn load_of(&self, counts: impl Fn(&Touch) -> bool) -> f64 {
        self.0.iter().filter(|(touch, _)| counts(touch)).map(|(_, load)| load).sum()
    }
}
