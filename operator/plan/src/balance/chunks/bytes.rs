//! Evens out bytes among the shards of a zone: their totals first, and then each collection.
//!
//! The moves end, because each lowers one of three measures and raises no earlier one: the unevenness of anchored
//! bytes, the collections' overflow, and the unevenness of totals.

use std::cmp::Reverse;

use ballast_control::catalog::{Cut, Motive};

use super::Planner;
use super::census::Site;
use super::notes::Note;
use super::pieces::{Piece, admits};
use super::shares::Standing;

/// Of the promised 10%, the rest is for errors of measurement.
const TOLERANCE_PERCENT: u64 = 7;
/// A shard that holds nothing is content up to this gap.
const SMALL_GAP: u64 = 1 << 20;
/// No chunk is split to get a piece below this size.
const SMALLEST_PIECE: u64 = 64 << 10;
/// Tags may bar the lightest shards.
const RECIPIENTS_TRIED: usize = 8;

/// The gap to a shard of `light` bytes that counts as even.
fn tolerance(light: u64) -> u64 {
    (light / 100 * TOLERANCE_PERCENT).max(SMALL_GAP.saturating_sub(light / 4))
}

pub(super) fn outweighs(heavy: u64, light: u64) -> bool {
    heavy > light + tolerance(light)
}

enum Remedy<'a> {
    Move(Piece<'a>),
    Split(Piece<'a>, &'a Cut),
    /// A chunk that could help was just changed for its load.
    Wait(Piece<'a>),
}

impl<'a> Remedy<'a> {
    fn piece(&self) -> &Piece<'a> {
        let (Self::Move(piece) | Self::Split(piece, _) | Self::Wait(piece)) = self;
        piece
    }
}

impl<'a> Planner<'a> {
    /// The heaviest shard gives to the lightest. Only those above the mean give, so no chunk moves twice.
    pub(super) fn even_out(&mut self, zone: usize) {
        let mut ascending = self.census.zones[zone].sites.clone();
        ascending.sort_by_key(|&site| self.census.sites[site].bytes);
        let is_quiet = self.census.sites_of(zone).all(Site::can_take_more);
        let mut sum: u64 = self.census.sites_of(zone).map(|site| site.bytes).sum();
        let mut count = ascending.len() as u64;
        for &donor in ascending.iter().rev() {
            let (sites, mean) = (&self.census.sites, sum / count);
            let Site { bytes, shard, is_busy, .. } = sites[donor];
            if bytes < mean || !outweighs(bytes, sites[ascending[0]].bytes) {
                break;
            }
            if is_busy {
                continue;
            }
            let light =
                ascending.iter().take_while(|&&it| sites[it].bytes <= mean && outweighs(bytes, sites[it].bytes));
            let mut recipients = light.filter(|&&it| sites[it].can_take_more()).take(RECIPIENTS_TRIED).peekable();
            let is_blurred = bytes - sites[ascending[0]].bytes <= self.census.zones[zone].blur;
            let has_recipient = recipients.peek().is_some();
            match recipients.find_map(|&recipient| Some((recipient, self.remedy(zone, donor, recipient)?))) {
                Some((recipient, remedy)) if bytes - sites[recipient].bytes <= self.census.zones[zone].blur => {
                    self.notes.add(Note::Measuring, self.census.map(remedy.piece()));
                }
                Some((recipient, Remedy::Move(piece))) => self.begin_move(piece, donor, recipient, Motive::Size),
                Some((_, Remedy::Split(piece, middle))) => self.split_to_move(piece, donor, middle, Motive::Size),
                Some((_, Remedy::Wait(piece))) => self.notes.add(Note::Measuring, self.census.map(&piece)),
                // What it cannot give must not keep the others from evening out among themselves.
                None => {
                    (sum, count) = (sum - bytes, count - 1);
                    if is_quiet && has_recipient && !is_blurred {
                        self.notes.add_shard(Note::Uneven, shard);
                    }
                }
            }
        }
    }

    /// A chunk of about half the gap, or else a split that leads to one, or else small chunks that add up.
    fn remedy(&self, zone: usize, donor: usize, recipient: usize) -> Option<Remedy<'a>> {
        let (from, to) = (&self.census.sites[donor], &self.census.sites[recipient]);
        let gap = from.bytes - to.bytes;
        let (mut fitting, mut large, mut small, mut small_bytes, mut cooling) = (None, None, None, 0, None);
        for run in from.pieces.chunk_by(|a, b| a.collection == b.collection) {
            let (giver, taker) = (self.standing(zone, from, &run[0]), self.standing(zone, to, &run[0]));
            let chunk_size = self.census.terms(&run[0]).chunk_size;
            for piece in run.iter().filter(|piece| piece.bytes > 0 && admits(to.shard, piece.tag)) {
                let (limit, surplus) = match piece.is_anchored {
                    true => (gap.min(from.anchored.saturating_sub(to.anchored)) / 4 * 3, 0),
                    false => ((gap / 4 * 3).min(taker.room().max(giver.overflow())), giver.excess - taker.excess),
                };
                let rank =
                    (Reverse(piece.failures), !piece.is_rising(), surplus, Reverse(piece.bytes.abs_diff(gap / 2)));
                if piece.bytes > limit {
                    let middle = piece.reading.and_then(|reading| reading.middle.as_ref());
                    let is_sharded = self.census.terms(piece).is_sharded;
                    if let Some(middle) = middle.filter(|_| is_sharded && limit >= 2 * SMALLEST_PIECE) {
                        keep_best(&mut large, rank, Remedy::Split(*piece, middle));
                    }
                } else if self.is_cooling(piece) {
                    cooling = Some(Remedy::Wait(*piece));
                } else if self.would_overheat(zone, piece, from, to) {
                    continue;
                } else if piece.bytes >= gap.min(chunk_size) / 8 {
                    keep_best(&mut fitting, rank, Remedy::Move(*piece));
                } else {
                    small_bytes += piece.bytes;
                    keep_best(&mut small, (Reverse(piece.failures), piece.bytes), Remedy::Move(*piece));
                }
            }
        }
        if fitting.is_some() || from.unmeasured > 0 {
            return fitting.map(|(_, remedy)| remedy);
        }
        let tolerance = tolerance(to.bytes);
        let small = small.filter(|_| small_bytes >= tolerance.min((gap - tolerance) / 2));
        cooling.or(large.map(|(_, remedy)| remedy)).or(small.map(|(_, remedy)| remedy))
    }

    /// Totals can be even while each shard has a collection to itself, and takes all of that one's load.
    pub(super) fn spread_collections(&mut self, zone: usize) {
        let sum = |count: fn(&Site) -> usize| self.census.sites_of(zone).map(count).sum::<usize>();
        if sum(|site| site.unmeasured) * 16 > sum(|site| site.chunks) {
            return;
        }
        for donor in self.census.zones[zone].sites.clone() {
            if let Some((piece, recipient)) = self.overflowing(zone, &self.census.sites[donor]) {
                self.begin_move(piece, donor, recipient, Motive::Size);
            }
        }
    }

    fn overflowing(&self, zone: usize, from: &Site<'a>) -> Option<(Piece<'a>, usize)> {
        if from.is_busy {
            return None;
        }
        let runs = from.pieces.chunk_by(|a, b| a.collection == b.collection);
        let runs = runs.map(|run| (self.standing(zone, from, &run[0]).overflow(), run));
        let is_free = |piece: &&Piece| !piece.is_anchored && piece.bytes > 0 && !self.is_cooling(piece);
        let blur = self.census.zones[zone].blur;
        let runs = runs.filter(|(overflow, run)| *overflow > blur && run.iter().any(|piece| is_free(&piece)));
        let (_, run) = runs.max_by_key(|&(overflow, _)| overflow)?;
        let sites = self.census.zones[zone].sites.iter().map(|&at| (at, &self.census.sites[at]));
        let takers =
            sites.filter(|(_, to)| to.can_take_more()).map(|(at, to)| (at, to, self.standing(zone, to, &run[0])));
        let (recipient, to, _) = takers.filter(|(.., it)| it.excess < 0).min_by_key(|(.., it)| it.excess)?;
        let pieces = run.iter().filter(is_free).filter(|piece| !self.would_overheat(zone, piece, from, to));
        Some((*pieces.max_by_key(|piece| (Reverse(piece.failures), !piece.is_rising(), piece.bytes))?, recipient))
    }

    /// That of the piece's collection on `site`.
    fn standing(&self, zone: usize, site: &Site, piece: &Piece) -> Standing {
        let share = self.census.zones[zone].stakes.of(piece.collection) as f64 * site.share;
        Standing::new(site.stakes.of(piece.collection), share, self.census.terms(piece).chunk_size)
    }
}

fn keep_best<Rank: Ord, T>(best: &mut Option<(Rank, T)>, rank: Rank, candidate: T) {
    if best.as_ref().is_none_or(|(highest, _)| rank > *highest) {
        *best = Some((rank, candidate));
    }
}
