//! Splits and moves the ranges that make one shard much busier than the others of its zone.

use ballast_control::catalog::Motive;

use super::Planner;
use super::census::Site;
use super::notes::Note;
use super::pieces::{Piece, REST_MS, admits};

/// In operations a second. No shard with fewer is hot.
const HOT_LOAD: u64 = 200;
/// The load of a chunk that was split or moved for its heat is known again after this long.
const COOLING_MS: i64 = 15_000;
/// The halves of a hot chunk need this long to show where their load lies.
const SPLIT_PAUSE_MS: i64 = 5_000;

impl<'a> Planner<'a> {
    pub(super) fn cool(&mut self, zone: usize) {
        let mut ascending = self.census.zones[zone].sites.clone();
        ascending.sort_by_key(|&site| (self.census.sites[site].load, self.census.sites[site].bytes));
        let is_steady = |site: &Site| site.can_take_more() && !site.past.is_settling;
        for &donor in ascending.iter().rev() {
            let (sites, load) = (&self.census.sites, self.census.sites[donor].load);
            if !self.is_hot(zone, load) {
                break;
            }
            // A new leader reports no load for its chunks at first, but soon does for the shard as a whole.
            let traffic = self.traffic(&sites[donor]);
            let is_cooler = |site: &Site| site.load * 2 < load && self.traffic(site) <= traffic / 4 * 3;
            let coolest = ascending.iter().find(|&&it| is_steady(&sites[it]) && is_cooler(&sites[it]));
            if let Some(&recipient) = coolest.filter(|_| is_steady(&sites[donor])) {
                self.shed_load(donor, recipient);
            }
        }
    }

    fn traffic(&self, site: &Site) -> u64 {
        site.shard.groups().filter_map(|id| self.scene.observation.gauges.group(id)).map(|reading| reading.load).sum()
    }

    fn shed_load(&mut self, donor: usize, recipient: usize) {
        let (from, to) = (&self.census.sites[donor], &self.census.sites[recipient]);
        let gap = from.load - to.load;
        // A rising key would take its heat along.
        let warm = from.pieces.iter().filter(|piece| piece.load() >= gap / 32 && !piece.is_rising());
        let warm = warm.filter(|piece| self.census.terms(piece).is_sharded && admits(to.shard, piece.tag));
        let (fitting, excessive): (Vec<Piece>, Vec<Piece>) = warm.partition(|piece| piece.load() <= gap / 4 * 3);
        let best =
            fitting.into_iter().min_by_key(|piece| (piece.failures, piece.load().abs_diff(gap / 2), piece.bytes));
        let hottest = excessive.into_iter().max_by_key(Piece::load);
        match (best, hottest) {
            (Some(piece), None) => self.begin_move(piece, donor, recipient, Motive::Heat),
            (_, Some(piece)) => match piece.reading.and_then(|reading| reading.hot_middle.as_ref()) {
                _ if piece.was_changed(Motive::Heat, self.scene.now, SPLIT_PAUSE_MS) => {}
                Some(middle) => self.split_to_move(piece, donor, middle, Motive::Heat),
                None => self.notes.add(Note::HotKey, self.census.map(&piece)),
            },
            (None, None) => {}
        }
    }

    /// Whether a shard with this load has more than twice the mean of the others.
    fn is_hot(&self, zone: usize, load: u64) -> bool {
        let zone = &self.census.zones[zone];
        load >= HOT_LOAD && load * (zone.sites.len() as u64 - 1) > 2 * zone.load.saturating_sub(load)
    }

    /// Whether a move for bytes would make a hot shard, which would give the chunk back.
    pub(super) fn would_overheat(&self, zone: usize, piece: &Piece, from: &Site, to: &Site) -> bool {
        let after = to.load + piece.load();
        after > from.load && piece.load() >= after / 32 && self.is_hot(zone, after)
    }

    /// It may be hot, though its readings do not say so yet.
    pub(super) fn is_cooling(&self, piece: &Piece) -> bool {
        piece.was_changed(Motive::Heat, self.scene.now, COOLING_MS)
    }

    /// A merge would undo a split for heat, or call for one.
    pub(super) fn is_kept_apart(&self, piece: &Piece) -> bool {
        piece.load() >= HOT_LOAD / 4 || piece.was_changed(Motive::Heat, self.scene.now, REST_MS)
    }
}
