//! Keeps chunks near their size and within their tags. It changes only the map, and copies nothing.

use std::{mem, ptr};

use ballast_control::catalog::{ChunkError, Cut, Edit, Motive};
use ballast_control::key::KeyRange;

use super::Planner;
use super::bytes::outweighs;
use super::census::Site;
use super::notes::Note;
use super::pieces::{Chore, Piece, tags_from};

/// Keeps one edit, and its entry in the changelog, small.
const MAX_CUTS: usize = 32;
/// Keeps one merge within a few segments.
const MAX_MERGED: usize = 1024;

impl<'a> Planner<'a> {
    pub(super) fn do_chores(&mut self) {
        for (piece, chore) in mem::take(&mut self.census.chores) {
            let (map, min) = (self.census.map(&piece), &piece.extent.chunk.min);
            match chore {
                Chore::Halve => {
                    let cuts = piece.reading.iter().filter_map(|reading| reading.middle.clone());
                    self.split(piece, cuts.collect(), Motive::Size);
                }
                Chore::MarkJumbo(is_jumbo) => self.edit_map(piece, || map.mark_jumbo(min, is_jumbo)),
                Chore::SplitAtTags => {
                    let range = piece.extent.range();
                    let tags = tags_from(&map.collection().tags, min);
                    let bounds = tags.iter().flat_map(|tag| [Some(&tag.min), tag.max.as_ref()]).flatten();
                    let inside = bounds.filter(|cut| cut.key > *min).take_while(|cut| range.ends_after(&cut.key));
                    let mut bytes = 0;
                    let fits = |cut: &&Cut| {
                        bytes += cut.bytes();
                        bytes <= Cut::MAX_BYTES
                    };
                    let mut cuts: Vec<_> = inside.take(MAX_CUTS).take_while(fits).cloned().collect();
                    cuts.dedup_by(|a, b| a.key == b.key);
                    self.split(piece, cuts, Motive::Zone);
                    self.notes.add_zoned(Note::Misplaced, map, piece.tag, None);
                }
            }
        }
    }

    /// Small chunks may be what the balancer has just split off to move, so only empty ones merge while it has work.
    pub(super) fn merge_neighbours(&mut self, zone: usize) {
        let is_quiet = self.census.sites_of(zone).all(Site::can_take_more);
        let lightest = self.census.sites_of(zone).map(|site| site.bytes).min().unwrap_or_default();
        for at in self.census.zones[zone].sites.clone() {
            let site = &mut self.census.sites[at];
            if site.is_busy {
                continue;
            }
            let (joins_small, pieces) = (is_quiet && !outweighs(site.bytes, lightest), mem::take(&mut site.pieces));
            let mut rest = pieces.as_slice();
            while let [first, ..] = rest {
                let (run, later) = rest.split_at(self.mergeable(rest, joins_small));
                if let [_, .., last] = run {
                    let range = KeyRange { min: first.extent.chunk.min.clone(), max: last.extent.range().max };
                    self.merge(*first, range);
                }
                rest = later;
            }
        }
    }

    /// A merge across segments copies them on the operator's main thread, so a round begins only one.
    fn merge(&mut self, first: Piece<'a>, range: KeyRange) {
        let (map, deed, mut has_recut) = (self.census.map(&first), self.deed(Motive::Size), self.has_recut);
        self.edit_map(first, || match map.merge(range, deed)? {
            Edit::Chunks(edit) if edit.is_preparatory() && mem::replace(&mut has_recut, true) => {
                Err(ChunkError::Unsettled)
            }
            edit => Ok(edit),
        });
        self.has_recut = has_recut;
    }

    /// How many pieces make one chunk with the first. It stays at half the size, so that it does not soon split again.
    fn mergeable(&self, pieces: &[Piece<'a>], joins_small: bool) -> usize {
        let mut bytes = pieces[0].bytes;
        let joins = |pair: &&[Piece<'a>]| {
            let (left, right) = (&pair[0], &pair[1]);
            let touch = left.extent.next.is_some_and(|next| ptr::eq(next, right.extent.chunk));
            let is_small = || joins_small && bytes + right.bytes <= self.census.terms(left).chunk_size / 2;
            let fits = touch && (bytes == 0 || right.bytes == 0 || is_small());
            bytes += right.bytes;
            fits && left.tag.map(ptr::from_ref) == right.tag.map(ptr::from_ref)
                && pair.iter().all(|piece| !piece.extent.chunk.is_jumbo && !self.is_kept_apart(piece))
        };
        1 + pieces.windows(2).take(MAX_MERGED - 1).take_while(joins).count()
    }
}
