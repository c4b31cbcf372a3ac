//! Evens out the bytes of nodes: within each zone, and between zones where groups stay as well spread.

use std::collections::BinaryHeap;

use super::draft::{Class, Draft, LARGE_COPY_EFFORT, narrows};

/// Of the lighter node's bytes. It leaves a margin below the 10% that is promised.
const TOLERANCE_PERCENT: u64 = 8;
const SMALLEST_GAP: u64 = 512 << 10;
/// Readings are of different moments, so a gap must outweigh this many seconds of traffic.
const READING_AGE: u64 = 2;
/// How many of each zone's lightest nodes a node tries.
const PARTNERS: usize = 3;

/// A replica for the lighter node, and perhaps a smaller one in return.
struct Trade {
    given: usize,
    taken: Option<usize>,
}

/// What each node held when the pass began.
#[derive(Clone, Default)]
struct Stock {
    /// The pieces that may move and are not empty.
    pieces: Vec<usize>,
    /// The load of its partitions, led or not.
    traffic: u64,
}

pub(super) fn plan(draft: &mut Draft) {
    let mut stocks = vec![Stock::default(); draft.sites.len()];
    for (index, piece) in draft.pieces.iter().enumerate().filter(|(_, piece)| piece.size.most() > 0) {
        for &site in &piece.sites {
            stocks[site].pieces.extend(piece.is_free.then_some(index));
            stocks[site].traffic += if piece.class == Class::Partition { piece.load } else { 0 };
        }
    }
    let (mut zones, mut sorted_at) = (draft.usable_by_zone(), None);
    let weight = |draft: &Draft, site: usize| draft.sites[site].size.now;
    let mut heaviest: BinaryHeap<_> = zones.iter().flatten().map(|&site| (weight(draft, site), site, false)).collect();
    while let Some((_, from, has_begun)) = heaviest.pop().filter(|_| !draft.is_full()) {
        if !draft.sites[from].can_bear(1) {
            continue;
        }
        if sorted_at.replace(draft.changes) != Some(draft.changes) {
            zones.iter_mut().for_each(|zone| zone.sort_by_key(|&site| weight(draft, site)));
        }
        let mut partners: Vec<_> = zones.iter().flat_map(|zone| lightest(draft, zone)).collect();
        partners.sort_by_key(|&to| (draft.sites[to].zone != draft.sites[from].zone, weight(draft, to)));
        let found = partners.into_iter().find_map(|to| Some((to, trade(draft, &stocks, from, to, has_begun)?)));
        if let Some((to, Trade { given, taken })) = found {
            draft.move_replica(given, from, to);
            taken.into_iter().for_each(|taken| draft.move_replica(taken, to, from));
            heaviest.push((weight(draft, from), from, true));
        }
    }
}

/// Only from the lighter half of the zone, since the others would have to pass the bytes on.
fn lightest(draft: &Draft, zone: &[usize]) -> impl Iterator<Item = usize> {
    let middle = zone.get(zone.len() / 2).map_or(0, |&site| draft.sites[site].size.now);
    let lower = zone.iter().copied().take_while(move |&site| draft.sites[site].size.now <= middle);
    lower.filter(|&site| draft.sites[site].can_bear(LARGE_COPY_EFFORT)).take(PARTNERS)
}

fn trade(draft: &Draft, stocks: &[Stock], from: usize, to: usize, has_begun: bool) -> Option<Trade> {
    let (gap, lighter) = (draft.sites[from].size.above(draft.sites[to].size), draft.sites[to].size.now);
    // Once it has begun it goes further, so that the next small change starts nothing.
    let share = lighter / 100 * TOLERANCE_PERCENT / if has_begun { 2 } else { 1 };
    let tolerance = share.max(SMALLEST_GAP).max(READING_AGE * stocks[from].traffic);
    if gap <= tolerance {
        return None;
    }
    let size = |piece: usize| draft.pieces[piece].size.most();
    let offers = |from: usize, to: usize| -> Vec<usize> {
        let may_move = |&index: &usize| {
            let piece = &draft.pieces[index];
            piece.sites.contains(&from) && draft.may_move(piece, from, to) && draft.can_begin(piece, from, to)
        };
        stocks[from].pieces.iter().copied().filter(may_move).collect()
    };
    let given = offers(from, to);
    let fitting = || given.iter().copied().filter(|&piece| narrows(size(piece), gap));
    // Beside a large group that cannot move, crumbs are not worth moving.
    if fitting().map(size).sum::<u64>() >= (tolerance / 4).min((gap - tolerance).div_ceil(2)) {
        let given = fitting().min_by_key(|&piece| gap.abs_diff(2 * size(piece)))?;
        return Some(Trade { given, taken: None });
    }
    if given.is_empty() || has_begun {
        return None;
    }
    swap(draft, given, offers(to, from), gap, tolerance)
}

/// The pair that leaves the smallest gap. It copies much, so it must halve the gap or bring it within `tolerance`.
fn swap(draft: &Draft, mut given: Vec<usize>, mut taken: Vec<usize>, gap: u64, tolerance: u64) -> Option<Trade> {
    let size = |piece: usize| draft.pieces[piece].size.now;
    for pieces in [&mut given, &mut taken] {
        pieces.retain(|&piece| draft.pieces[piece].size.expected == size(piece));
    }
    taken.sort_unstable_by_key(|&piece| size(piece));
    let pairs = given.iter().flat_map(|&given| {
        let ideal = taken.partition_point(|&taken| size(taken) + gap / 2 < size(given));
        taken[ideal.saturating_sub(1)..].iter().take(2).map(move |&taken| (given, taken))
    });
    let left = |&(given, taken): &(usize, usize)| gap.abs_diff(2 * size(given).saturating_sub(size(taken)));
    let best = pairs.min_by_key(left).filter(|pair| left(pair) <= (gap / 2).max(tolerance - tolerance / 8));
    best.map(|(given, taken)| Trade { given, taken: Some(taken) })
}
