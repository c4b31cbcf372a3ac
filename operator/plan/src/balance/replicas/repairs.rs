//! The moves that are made even with the balancer off: for lost and removed nodes, selectors, replica counts and zones.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::census::position;
use super::draft::{Class, Draft, Piece};

/// Each looks at every node.
const ROUND_SEARCHES: usize = 2048;
/// A draining shard above this size is not worth copying, since it is about to be emptied.
const DRAINED_BYTES: u64 = 1 << 20;

/// Why a group's replicas stay where they do not belong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Obstacle {
    TooFewNodes,
    NoSpace,
    /// There is no leader to copy from.
    NoLeader,
    /// The nodes that could take it are down.
    NodesDown,
    /// Other copies go first.
    Turn,
}

/// Returns the pieces that it could not mend. Those with the fewest copies are served first.
pub(super) fn plan(draft: &mut Draft) -> Vec<(usize, Obstacle)> {
    let mut due: Vec<_> = (0..draft.pieces.len()).filter(|&piece| is_due(draft, &draft.pieces[piece])).collect();
    due.sort_by_cached_key(|&piece| (copies_up(draft, &draft.pieces[piece]), draft.pieces[piece].size.now));
    let mut searches = ROUND_SEARCHES;
    due.into_iter().filter_map(|piece| Some((piece, mend(draft, piece, &mut searches).err()?))).collect()
}

fn is_due(draft: &Draft, piece: &Piece) -> bool {
    piece.sites.len() != piece.wanted || misplaced(draft, piece).is_some() || crowded(draft, piece).is_some()
}

fn copies_up(draft: &Draft, piece: &Piece) -> usize {
    piece.group.voters().filter_map(|node| position(&draft.sites, node)).filter(|&site| draft.sites[site].is_up).count()
}

/// A replica on a node that is lost, or else on one that the spec rules out, or that a recovery gave two copies.
fn misplaced(draft: &Draft, piece: &Piece) -> Option<usize> {
    let is_spared = (piece.class == Class::Draining && piece.size.now > DRAINED_BYTES) || draft.is_squeezed(piece);
    let allows = &draft.selections[piece.selection].allows;
    let sites = || piece.sites.iter().copied();
    let is_ruled_out =
        |&site: &usize| (!is_spared && !allows[site]) || draft.sites_of_fellows(piece).any(|it| it == site);
    sites().find(|&site| draft.sites[site].is_lost).or_else(|| sites().find(is_ruled_out))
}

/// A replica that would have fewer neighbours in another zone.
fn crowded(draft: &Draft, piece: &Piece) -> Option<usize> {
    let neighbours = |site: usize| draft.in_zone(piece, draft.sites[site].zone, Some(site));
    let site = piece.sites.iter().copied().max_by_key(|&site| neighbours(site)).filter(|_| piece.is_free)?;
    let (most, zones) = (neighbours(site), &draft.selections[piece.selection].zones_up);
    (most > 0 && zones.iter().any(|&zone| draft.in_zone(piece, zone, Some(site)) < most)).then_some(site)
}

fn mend(draft: &mut Draft, index: usize, searches: &mut usize) -> Result<(), Obstacle> {
    let piece = &draft.pieces[index];
    let is_lost = |node| position(&draft.sites, node).is_none_or(|site| draft.sites[site].is_lost);
    let starts_afresh = piece.is_replaceable && piece.group.voters().all(is_lost);
    if !starts_afresh && (piece.is_stranded() || (piece.group.membership.is_some() && copies_up(draft, piece) == 0)) {
        return Err(Obstacle::NoLeader);
    }
    if draft.is_full() {
        return Err(Obstacle::Turn);
    }
    if draft.pieces[index].sites.len() > draft.pieces[index].wanted {
        trim(draft, index);
    }
    loop {
        let piece = &draft.pieces[index];
        let from = misplaced(draft, piece);
        if from.is_none() && piece.sites.len() >= piece.wanted {
            spread(draft, index, searches);
            return Ok(());
        }
        let is_lost = from.is_some_and(|site| draft.sites[site].is_lost);
        check_nodes(draft, piece, is_lost)?;
        *searches = searches.checked_sub(1).ok_or(Obstacle::Turn)?;
        let to = target(draft, piece, from, is_lost)?;
        match from {
            Some(from) if !is_lost => draft.move_replica(index, from, to),
            _ => add(draft, index, to, from),
        }
    }
}

fn check_nodes(draft: &Draft, piece: &Piece, is_for_loss: bool) -> Result<(), Obstacle> {
    let selection = &draft.selections[piece.selection];
    let sites: BTreeSet<_> = piece.sites.iter().copied().chain(draft.sites_of_fellows(piece)).collect();
    let taken = sites.into_iter().filter(|&site| selection.allows[site] && !draft.sites[site].is_lost).count();
    match (selection.count < piece.nodes_needed(), selection.count_not_lost > taken) {
        // A spec that cannot be met moves nothing, but it does not keep a lost copy from being rebuilt.
        (true, has_spare) if !(is_for_loss && has_spare) => Err(Obstacle::TooFewNodes),
        (_, false) => Err(Obstacle::NodesDown),
        (_, true) => Ok(()),
    }
}

/// A rebuild takes the best node that can begin now. Any other move waits for the best, or it would be moved again.
fn target(draft: &Draft, piece: &Piece, from: Option<usize>, is_for_loss: bool) -> Result<usize, Obstacle> {
    let allows = &draft.selections[piece.selection].allows;
    let sites = draft.sites.iter().enumerate();
    let mut open = sites.filter(|&(at, site)| allows[at] && !site.is_lost && !draft.is_taken(piece, at)).peekable();
    if open.peek().is_none() && !piece.copies.is_empty() {
        // Another copy has yet to leave the node that is to spare.
        return Err(Obstacle::NodesDown);
    }
    let (at, site) = (open.filter(|(_, site)| site.has_space_for(piece)))
        .min_by_key(|(_, site)| {
            let is_late = is_for_loss && !site.can_bear(piece.effort());
            let bytes = if piece.size.most() > 0 { site.size.expected } else { 0 };
            let neighbours = draft.in_zone(piece, site.zone, from);
            let fullness = (bytes, site.replicas[piece.class as usize]);
            (is_for_loss && !site.is_up, neighbours, !site.is_up, !piece.votes_on(site.id), is_late, fullness)
        })
        .ok_or(Obstacle::NoSpace)?;
    match (site.is_up, site.can_bear(piece.effort())) {
        (false, _) => Err(Obstacle::NodesDown),
        (true, false) => Err(Obstacle::Turn),
        (true, true) => Ok(at),
    }
}

/// Whoever took over from a lost leader goes on leading, so that a rebuild causes no further election.
fn add(draft: &mut Draft, index: usize, to: usize, lost: Option<usize>) {
    let piece = &draft.pieces[index];
    let leader = piece.health.leader.and_then(|node| position(&draft.sites, node));
    draft.sites[to].effort += piece.effort();
    draft.change(index, |sites| {
        if lost == sites.first().copied() {
            sites.sort_by_key(|&site| Some(site) != leader);
        }
        sites.retain(|&site| Some(site) != lost);
        sites.push(to);
    });
}

fn trim(draft: &mut Draft, index: usize) {
    let piece = &draft.pieces[index];
    let allows = &draft.selections[piece.selection].allows;
    let mut kept = piece.sites.clone();
    while kept.len() > piece.wanted {
        let dispensability = |&at: &usize| {
            let site = &draft.sites[at];
            let neighbours = kept.iter().filter(|&&other| draft.sites[other].zone == site.zone).count();
            let is_behind = !piece.health.in_sync.contains(&site.id);
            let fullness = (site.size.expected, site.replicas[piece.class as usize], Reverse(at));
            (site.is_lost, !allows[at], is_behind, neighbours, at != piece.sites[0], fullness)
        };
        let dropped = kept.iter().copied().max_by_key(dispensability);
        kept.retain(|&site| Some(site) != dropped);
    }
    draft.change(index, |sites| *sites = kept);
}

fn spread(draft: &mut Draft, index: usize, searches: &mut usize) {
    let piece = &draft.pieces[index];
    let Some(from) = crowded(draft, piece).filter(|_| *searches > 0) else { return };
    *searches -= 1;
    let neighbours = |site: usize| draft.in_zone(piece, draft.sites[site].zone, Some(from));
    if let Some(to) = target(draft, piece, Some(from), false).ok().filter(|&to| neighbours(to) < neighbours(from)) {
        draft.move_replica(index, from, to);
    }
}
