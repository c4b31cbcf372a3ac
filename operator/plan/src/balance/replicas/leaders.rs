//! Chooses leaders among each group's replicas: evenly for each topic first, then by load, then by number.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap, VecDeque};
use std::ops::Range;

use ballast_control::catalog::Placer;

use super::draft::{Draft, narrows, outnumbers};

/// In bytes a second, as all loads.
const SMALLEST_GAP: u64 = 256 << 10;
const IDLE_LOAD: u64 = 1 << 10;
/// Of the busier node's load.
const TOLERANCE_PERCENT: u64 = 25;

/// The pieces of one family that each of its nodes leads.
type Led = BTreeMap<usize, Vec<usize>>;

pub(super) fn plan(draft: &mut Draft) {
    // A new leader measures from nothing, so its node's load cannot be trusted for a while.
    let mut is_measured = vec![true; draft.sites.len()];
    for piece in draft.pieces.iter().filter(|piece| piece.health.leader.is_some()) {
        is_measured[piece.sites[0]] &= piece.health.has_settled_leader && !piece.group.is_moving();
    }
    for family in 0..draft.families.len() {
        let pieces = draft.families[family].pieces.clone();
        let mut led = Led::new();
        for index in pieces.clone() {
            led.entry(draft.pieces[index].sites[0]).or_default().push(index);
        }
        even_out(draft, &mut led);
        share_out(draft, pieces, &mut led, &is_measured);
    }
}

fn count(led: &Led, site: usize) -> usize {
    led.get(&site).map_or(0, Vec::len)
}

fn heirs<'a>(draft: &'a Draft, piece: usize) -> impl Iterator<Item = usize> + use<'a> {
    let piece = &draft.pieces[piece];
    let is_open = piece.is_sound && !draft.is_full();
    piece.sites[1..].iter().copied().filter(move |&site| is_open && draft.sites[site].can_bear(1))
}

fn hand_over(draft: &mut Draft, led: &mut Led, piece: usize, to: usize, placer: Placer) {
    led.entry(draft.pieces[piece].sites[0]).or_default().retain(|&other| other != piece);
    led.entry(to).or_default().push(piece);
    draft.move_leader(piece, to);
    draft.pieces[piece].placer = placer;
}

/// Leaves no node leading two more of the family than one that it could pass a leader to, even by way of others.
fn even_out(draft: &mut Draft, led: &mut Led) {
    let crowded = led.iter().filter(|(_, pieces)| pieces.len() > 1);
    let mut most: BinaryHeap<_> = crowded.map(|(&site, pieces)| (pieces.len(), site)).collect();
    // What a node could not reach, no node with fewer can by way of it. That keeps the searches linear.
    let mut dead_ends = BTreeSet::new();
    while let Some((_, from)) = most.pop() {
        if let Some(chain) = chain(draft, led, from, &mut dead_ends) {
            chain.into_iter().for_each(|(piece, to)| hand_over(draft, led, piece, to, Placer::Balancer));
            most.push((count(led, from), from));
        }
    }
}

/// The fewest hand-overs that take a leader from `from`, and give one to a node with at least two fewer.
fn chain(draft: &Draft, led: &Led, from: usize, dead_ends: &mut BTreeSet<usize>) -> Option<Vec<(usize, usize)>> {
    let limit = count(led, from).checked_sub(2).filter(|_| !dead_ends.contains(&from))?;
    let (mut reached_by, mut queue) = (BTreeMap::from([(from, None)]), VecDeque::from([from]));
    while let Some(site) = queue.pop_front() {
        let mut ends = Vec::new();
        for &piece in led.get(&site).into_iter().flatten() {
            for heir in heirs(draft, piece).filter(|heir| !dead_ends.contains(heir)) {
                reached_by.entry(heir).or_insert_with(|| {
                    ends.extend((count(led, heir) <= limit).then_some(heir));
                    queue.push_back(heir);
                    Some(piece)
                });
            }
        }
        if let Some(mut to) = ends.into_iter().min_by_key(|&end| (count(led, end), draft.sites[end].load)) {
            let mut chain = Vec::new();
            while let Some(piece) = reached_by[&to] {
                chain.push((piece, to));
                to = draft.pieces[piece].sites[0];
            }
            return Some(chain);
        }
    }
    dead_ends.extend(reached_by.into_keys());
    None
}

/// Makes only hand-overs that leave the family as even as it is.
fn share_out(draft: &mut Draft, pieces: Range<usize>, led: &mut Led, is_measured: &[bool]) {
    for piece in pieces {
        let from = draft.pieces[piece].sites[0];
        let with_fewer = heirs(draft, piece).find(|&to| evens_numbers(draft, led, piece, to));
        let cooler = heirs(draft, piece).filter(|&to| is_measured[from] && is_measured[to]);
        let relief = cooler.filter_map(|to| Some((to, relief(draft, led, piece, to)?)));
        if let Some((to, returned)) = relief.min_by_key(|&(to, _)| draft.sites[to].load) {
            hand_over(draft, led, piece, to, Placer::Load);
            returned.into_iter().for_each(|returned| hand_over(draft, led, returned, from, Placer::Load));
        } else if let Some(to) = with_fewer {
            hand_over(draft, led, piece, to, Placer::Balancer);
        }
    }
}

/// `Some` if `to` should take over for the sake of load, with the piece that it must give in return, if any.
fn relief(draft: &Draft, led: &Led, piece: usize, to: usize) -> Option<Option<usize>> {
    let (from, load) = (draft.pieces[piece].sites[0], draft.pieces[piece].load);
    let gap = draft.sites[from].load.saturating_sub(draft.sites[to].load);
    let tolerance = (draft.sites[from].load / 100 * TOLERANCE_PERCENT).max(SMALLEST_GAP);
    // An election is worth it only for a group that is at least about as busy as its node's others.
    let leaders: usize = draft.sites[from].leaders.iter().sum();
    let least = (gap / 8).min(draft.sites[from].load / leaders as u64 / 2).max(IDLE_LOAD);
    let helps = |shifted: u64| shifted >= least && narrows(shifted, gap);
    if gap <= tolerance || load < least {
        return None;
    }
    if count(led, from) > count(led, to) && helps(load) {
        return Some(None);
    }
    let returnable = led.get(&to)?.iter().copied().filter(|&other| heirs(draft, other).any(|heir| heir == from));
    let shifted = |&other: &usize| load.saturating_sub(draft.pieces[other].load);
    returnable.filter(|other| helps(shifted(other))).max_by_key(shifted).map(Some)
}

fn evens_numbers(draft: &Draft, led: &Led, piece: usize, to: usize) -> bool {
    let piece = &draft.pieces[piece];
    let (source, target) = (&draft.sites[piece.sites[0]], &draft.sites[to]);
    let keeps_load_even = || match piece.placer {
        Placer::Load => piece.health.has_settled_leader && piece.load < IDLE_LOAD,
        _ => piece.load < IDLE_LOAD || narrows(piece.load, source.load.saturating_sub(target.load)),
    };
    outnumbers(source.leaders[piece.class as usize], target.leaders[piece.class as usize])
        && count(led, piece.sites[0]) > count(led, to)
        && keeps_load_even()
}
