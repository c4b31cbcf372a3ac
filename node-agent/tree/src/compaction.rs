//! Merges the upper tables of some regions into one new table.

use std::cmp::Reverse;
use std::io;
use std::sync::Arc;

use ballast_control::key::KeyRange;
use rustc_hash::FxHashMap;

use crate::Shape;
use crate::merge::{Item, Merge};
use crate::regions::{Piece, Region, Regions};
use crate::table::{Table, Tally, Writer};

/// The most tables that a read of a settled region looks at.
const MAX_DEPTH: usize = 5;
/// A shallower stack is not merged for its size alone.
const WHOLE_MERGE_DEPTH: usize = 4;

/// In key order.
pub(crate) struct Job(Vec<Part>);

struct Part {
    range: KeyRange,
    /// The region, with only the pieces to merge.
    inputs: Region,
    /// Nothing lies below them, so deleted keys can go.
    is_whole: bool,
    compress: bool,
}

/// How many of a stack's newest pieces to merge for the sake of reads and of space in the region.
pub(crate) fn pieces_due(stack: &[Tally]) -> usize {
    let (Some(oldest), total) = (stack.last(), stack.iter().copied().sum::<Tally>()) else { return 0 };
    let has_doubled = stack.len() >= WHOLE_MERGE_DEPTH && total.bytes >= 2 * oldest.bytes;
    if has_doubled || 4 * total.deleted >= total.items {
        return stack.len();
    }
    if stack.len() <= MAX_DEPTH {
        return 0;
    }
    // The merge reaches down to the piece that it grows the most, which keeps the rewrites of each byte few.
    let growth = |count: usize| {
        stack[..count].iter().map(|tally| tally.bytes).sum::<u64>() as f64 / stack[count - 1].bytes as f64
    };
    (stack.len() + 1 - MAX_DEPTH..=stack.len()).max_by(|&a, &b| growth(a).total_cmp(&growth(b))).unwrap_or(0)
}

/// All of them if one key in 32 is a deletion.
pub(crate) fn pieces_with_waste(stack: &[Tally]) -> usize {
    let total: Tally = stack.iter().copied().sum();
    if 32 * total.deleted >= total.items { stack.len() } else { 0 }
}

impl Job {
    pub(crate) fn most_urgent(regions: &Regions, shape: &Shape, pieces_due: fn(&[Tally]) -> usize) -> Option<Self> {
        let mut used_bytes = FxHashMap::<u64, u64>::default();
        regions.pieces().for_each(|piece| *used_bytes.entry(piece.table.id).or_default() += piece.tally.bytes);
        let pins_waste = |Piece { table, .. }: &Piece| {
            let used = used_bytes[&table.id];
            table.bytes() - used > used.max(shape.section_bytes)
        };
        let count_due = |stack: &[Piece]| {
            let for_itself = pieces_due(&stack.iter().map(|piece| piece.tally).collect::<Vec<_>>());
            for_itself.max(stack.iter().rposition(pins_waste).map_or(0, |place| place + 1))
        };
        let all = regions.iter().enumerate().map(|(place, region)| (place, region, count_due(&region.stack)));
        let mut due: Vec<_> = all.filter(|&(_, _, count)| count > 0).collect();
        due.sort_by_key(|(_, region, _)| Reverse(region.stack.len()));

        let is_large = used_bytes.values().sum::<u64>() >= shape.compress_from_bytes;
        let (mut parts, mut bytes) = (Vec::new(), 0);
        for (place, region, count) in due {
            let inputs = Region { start: region.start.clone(), stack: region.stack[..count].to_vec() };
            let is_whole = count == region.stack.len();
            bytes += inputs.bytes();
            parts.push(Part { range: regions.range(place), inputs, is_whole, compress: is_whole && is_large });
            if bytes >= shape.small_bytes() {
                break;
            }
        }
        parts.sort_by(|a, b| a.range.min.cmp(&b.range.min));
        (!parts.is_empty()).then_some(Self(parts))
    }

    pub(crate) fn write(&self, writer: &mut Writer<'_>) -> io::Result<()> {
        self.0.iter().try_for_each(|part| {
            writer.compress = part.compress;
            Merge::new(part.inputs.cursors(&part.range, false), false)?.try_for_each(|key, item| match item {
                Item::Deleted if part.is_whole => Ok(()),
                _ => writer.add(key, item),
            })
        })
    }

    /// Puts `output` in the place of the inputs. Meanwhile, flushes may have split, erased or added to the regions.
    pub(crate) fn install(&self, regions: &mut Regions, output: &Arc<Table>, shape: &Shape) -> io::Result<()> {
        for part in &self.0 {
            let is_input = |piece: &Piece| part.inputs.stack.iter().any(|input| input.table.id == piece.table.id);
            regions.edit_stacks(&part.range, |range, stack| {
                if let Some(newest) = stack.iter().position(is_input) {
                    stack.retain(|piece| !is_input(piece));
                    stack.splice(newest..newest, Piece::of(output, range)?);
                }
                Ok(())
            })?;
        }
        regions.separate_families(output, shape).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sized(bytes: &[u64]) -> Vec<Tally> {
        bytes.iter().map(|&bytes| Tally { bytes, items: bytes, deleted: 0 }).collect()
    }

    #[test]
    fn a_stack_is_merged_when_it_is_deep_has_doubled_or_is_much_deleted() {
        assert_eq!(pieces_due(&[]), 0);
        assert_eq!(pieces_due(&sized(&[9, 9, 9])), 0);
        assert_eq!(pieces_due(&sized(&[9, 9, 9, 9])), 4);
        assert_eq!(pieces_due(&sized(&[1, 1, 1, 9, 99])), 0);
        assert_eq!(pieces_due(&sized(&[1, 1, 1, 1, 9, 99])), 4);
        assert_eq!(pieces_due(&[Tally { bytes: 1, items: 33, deleted: 33 }, sized(&[99])[0]]), 2);
    }

    #[test]
    fn a_full_disk_merges_for_fewer_deletions() {
        let stack = |deleted| [Tally { bytes: 1, items: deleted, deleted }, sized(&[99])[0]];
        assert_eq!(
            [3, 4].map(|deleted| (pieces_due(&stack(deleted)), pieces_with_waste(&stack(deleted)))),
            [(0, 0), (0, 2)]
        );
    }

    #[test]
    fn small_flushes_into_a_region_rewrite_each_byte_a_few_times() {
        let (mut stack, mut written, flushes) = (Vec::new(), 0, 5000);
        for _ in 0..flushes {
            stack.splice(..0, sized(&[1]));
            let merged: Tally = stack.drain(..pieces_due(&stack)).sum();
            stack.splice(..0, Some(merged).filter(|merged| merged.items > 0));
            written += merged.bytes;
            assert!(stack.len() <= MAX_DEPTH);
        }
        assert!(written < 12 * flushes, "{written}");
    }
}
