//! Evens out how many replicas each node has, of each topic and in all, by moves that also narrow a gap in bytes or
//! copy nothing. That spreads empty groups, and lets every node lead its share of each topic.

use std::ops::Range;

use super::draft::{Class, Draft, narrows, outnumbers};

/// How many nodes of each zone a replica is offered to.
const SHORTLIST: usize = 8;

pub(super) fn plan(draft: &mut Draft) {
    let mut own = vec![0; draft.sites.len()];
    for class in [Class::Shard, Class::Sole, Class::Partition, Class::Internal] {
        let (mut zones, mut sorted_at) = (draft.usable_by_zone(), None);
        for family in 0..draft.families.len() {
            let pieces = draft.families[family].pieces.clone();
            if draft.is_full() || draft.pieces[pieces.start].class != class {
                continue;
            }
            if sorted_at.replace(draft.changes) != Some(draft.changes) {
                let total = |&site: &usize| draft.sites[site].replicas[class as usize];
                zones.iter_mut().for_each(|zone| zone.sort_by_key(total));
            }
            draft.pieces[pieces.clone()].iter().flat_map(|piece| &piece.sites).for_each(|&site| own[site] += 1);
            even_out(draft, pieces.clone(), &zones, &mut own);
            draft.pieces[pieces].iter().flat_map(|piece| &piece.sites).for_each(|&site| own[site] = 0);
        }
    }
}

/// `own` counts the family's replicas on each node, and `zones` lists the nodes with the fewest of its class first.
fn even_out(draft: &mut Draft, pieces: Range<usize>, zones: &[Vec<usize>], own: &mut [usize]) {
    let (class, selection) = (draft.pieces[pieces.start].class as usize, draft.pieces[pieces.start].selection);
    let targets = shortlist(zones, &draft.selections[selection].allows, own);
    let mut in_zones = vec![0; zones.len()];
    let sites = draft.pieces[pieces.clone()].iter().flat_map(|piece| &piece.sites).map(|&site| &draft.sites[site]);
    sites.filter(|site| site.is_usable()).for_each(|site| in_zones[site.zone] += 1);
    let in_all = (in_zones.iter().sum(), zones.iter().map(Vec::len).sum());
    for index in pieces {
        // Followers go first, since moving them takes no election.
        for position in (0..draft.pieces[index].sites.len()).rev() {
            let piece = &draft.pieces[index];
            let from = piece.sites[position];
            let total = |site: usize| draft.sites[site].replicas[class];
            // Any other move would have to be made up for by a second.
            let nears_mean = |to: usize| {
                let zone = draft.sites[from].zone;
                let is_near = zone == draft.sites[to].zone;
                let (replicas, nodes) = if is_near { (in_zones[zone], zones[zone].len()) } else { in_all };
                selection != 0 || (own[to] * nodes < replicas && replicas < own[from] * nodes)
            };
            let helps = |&to: &usize| {
                (own[from] > own[to] + 1 || (own[from] > own[to] && outnumbers(total(from), total(to))))
                    && nears_mean(to)
                    && narrows(piece.size.most(), draft.sites[from].size.above(draft.sites[to].size))
                    && draft.may_move(piece, from, to)
            };
            let best = targets.iter().copied().filter(helps).min_by_key(|&to| (own[to], total(to)));
            if let Some(to) = best.filter(|&to| draft.can_begin(piece, from, to)) {
                (own[from], own[to]) = (own[from] - 1, own[to] + 1);
                in_zones[draft.sites[from].zone] -= 1;
                in_zones[draft.sites[to].zone] += 1;
                draft.move_replica(index, from, to);
            }
        }
    }
}

/// The nodes of each zone with the fewest of the family. It looks at few more nodes than the family is on.
fn shortlist(zones: &[Vec<usize>], allows: &[bool], own: &[usize]) -> Vec<usize> {
    let mut targets = Vec::with_capacity(zones.len() * SHORTLIST);
    for zone in zones {
        let (first, mut bare) = (targets.len(), 0);
        for &site in zone.iter().filter(|&&site| allows[site]) {
            targets.push(site);
            bare += usize::from(own[site] == 0);
            if bare == SHORTLIST {
                break;
            }
        }
        targets[first..].sort_by_key(|&site| own[site]);
        targets.truncate(first + SHORTLIST);
    }
    targets
}
