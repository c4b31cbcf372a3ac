//! Balances chunks.
//!
//! A shard is in one migration at a time, so the order of the steps is their priority.

mod bytes;
mod census;
mod eviction;
mod heat;
mod history;
mod notes;
mod pieces;
mod shares;
mod upkeep;

use ballast_control::catalog::{ChunkError, Cut, Deed, Edit, Motive};

use super::{Round, Scene};
use census::Census;
use notes::{Note, Notes};
use pieces::Piece;

/// Bounds the pages that one round rewrites, and the chunks that shards must measure anew.
const MAX_MAP_EDITS: usize = 256;

pub fn plan(scene: &Scene) -> Round {
    let mut planner = Planner::new(scene);
    planner.recall_moves();
    planner.retire_shards();
    planner.evict_strays();
    planner.do_chores();
    for zone in 0..planner.census.zones.len() {
        planner.even_out(zone);
        planner.spread_collections(zone);
        planner.cool(zone);
        planner.merge_neighbours(zone);
    }
    Round { edits: planner.edits, remarks: planner.notes.into_remarks(scene) }
}

/// Those of a round's edits that call off a move which cannot end.
pub(crate) fn recalls(scene: &Scene) -> Vec<Edit> {
    let mut planner = Planner::new(scene);
    planner.recall_moves();
    planner.edits
}

struct Planner<'a> {
    scene: Scene<'a>,
    census: Census<'a>,
    notes: Notes<'a>,
    edits: Vec<Edit>,
    /// Those of `edits` that split, merge or mark.
    map_edits: usize,
    /// One of them merges across segments.
    has_recut: bool,
}

impl<'a> Planner<'a> {
    fn new(scene: &Scene<'a>) -> Self {
        let mut notes = Notes::default();
        let census = Census::take(scene, &mut notes);
        Self { scene: *scene, census, notes, edits: Vec::new(), map_edits: 0, has_recut: false }
    }

    fn begin_move(&mut self, piece: Piece<'a>, donor: usize, recipient: usize, motive: Motive) {
        let (map, to) = (self.census.map(&piece), self.census.sites[recipient].shard.id);
        // What refuses a move passes, and a later round plans it again.
        self.edits.extend(map.begin_move(&piece.extent.chunk.min, to, self.deed(motive)));
        self.notes.add(Note::Moving, map);
        self.census.sites[donor].is_busy = true;
        self.census.sites[recipient].is_busy = true;
    }

    /// Its shard does nothing else in this round, so that no other edit concerns the chunk.
    fn split_to_move(&mut self, piece: Piece<'a>, site: usize, cut: &Cut, motive: Motive) {
        self.split(piece, vec![cut.clone()], motive);
        self.census.sites[site].is_busy = true;
    }

    fn split(&mut self, piece: Piece<'a>, cuts: Vec<Cut>, motive: Motive) {
        let (map, deed) = (self.census.map(&piece), self.deed(motive));
        self.edit_map(piece, || map.split(cuts, deed));
    }

    fn edit_map(&mut self, piece: Piece<'a>, edit: impl FnOnce() -> Result<Edit, ChunkError>) {
        if self.map_edits == MAX_MAP_EDITS {
            return;
        }
        let map = self.census.map(&piece);
        match edit() {
            Ok(edit) => {
                self.edits.push(edit);
                self.map_edits += 1;
                self.notes.add(Note::Resizing, map);
            }
            Err(ChunkError::Full | ChunkError::TooLong) => self.notes.add(Note::Full, map),
            Err(ChunkError::Unsettled | ChunkError::Crowded) => self.notes.add(Note::Resizing, map),
            Err(_) => {}
        }
    }

    fn deed(&self, motive: Motive) -> Deed {
        Deed { at: self.scene.now, motive }
    }
}
