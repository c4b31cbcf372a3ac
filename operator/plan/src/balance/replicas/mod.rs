//! Decides which nodes hold each partition and shard, and which of them leads.
//!
//! It only changes where the catalog says that replicas belong. The coordinator keeps an old voter until the new ones
//! have caught up, so no plan can lose data. `docs/placement.md` gives the rules.

mod bytes;
mod census;
mod counts;
mod draft;
mod endings;
mod leaders;
mod remarks;
mod repairs;

use super::{Round, Scene, Weight};

/// `of_chunks` is the chunk planner's round on the same scene. While that has work, shards are changing in size.
pub fn plan(scene: &Scene, of_chunks: &Round) -> Round {
    let chunks_move = !of_chunks.edits.is_empty() || of_chunks.remarks.iter().any(|it| it.weight == Weight::Due);
    let mut draft = census::take(scene, chunks_move);
    let obstacles = repairs::plan(&mut draft);
    let evens_out = scene.catalog.balancing().is_enabled && census::has_all_nodes(scene);
    let is_measuring = evens_out && draft.pieces.iter().any(|piece| piece.awaits_reading);
    // Replicas that wait for a node would upset any evenness once they get one.
    if evens_out && !is_measuring && !obstacles.iter().any(|(_, obstacle)| *obstacle == repairs::Obstacle::Turn) {
        counts::plan(&mut draft);
        bytes::plan(&mut draft);
        leaders::plan(&mut draft);
    }
    let mut edits: Vec<_> = draft.pieces.iter().filter_map(|piece| endings::edit(scene, &draft, piece)).collect();
    edits.extend(endings::forgotten_nodes(scene, &draft));
    Round { edits, remarks: remarks::of(scene, &draft, &obstacles, is_measuring) }
}
