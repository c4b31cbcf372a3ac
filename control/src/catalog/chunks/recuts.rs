//! Keeps pages small by copying chunks into new segments.
//!
//! A recut freezes a range, copies it, switches the directory to the copies, and thaws it. Each step waits until the one
//! before is stored, and follows from the pages alone. So whichever writes a crash keeps, the directory names segments
//! that exist and have every stored change, and the next operator goes on from there.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::segments::{Entry, Recut, Segment, SegmentId, bytes_of, directory_bytes, intent_bytes, replace};
use super::steps::{Home, Step};
use super::{Chunk, ChunkMap, Deed, Happening};
use crate::OwnerId;
use crate::catalog::{Catalog, Collection, Edit, PageId};
use crate::key::KeyRange;

/// A new segment, and one that is due to be cut.
const PIECE_BYTES: usize = 128 << 10;
const LARGE_SEGMENT_BYTES: usize = 256 << 10;
/// A page takes new segments up to the first size, and loses its largest from the second on.
const FILLED_PAGE_BYTES: usize = 384 << 10;
const CROWDED_PAGE_BYTES: usize = 640 << 10;
/// Likewise for a map in its record, and for all those of one page.
const LARGE_INLINE_BYTES: usize = 32 << 10;
const CROWDED_RECORDS_BYTES: usize = 96 << 10;
/// Directories stop growing here, so that other collections of the page can still split.
const DIRECTORIES_BYTES: usize = 160 << 10;
/// Each step copies and compares the frozen chunks, on the thread that also runs elections.
const MAX_FROZEN_BYTES: usize = 8 << 20;

impl Catalog {
    /// The next steps for this catalog, which is `stored` with the edits on their way. Both must have all pages.
    pub fn segment_edits(&self, stored: &Catalog) -> Vec<Edit> {
        let loads = self.pages.iter().map(|(&id, page)| (id, page.chunk_bytes())).collect();
        let mut upkeep = Upkeep { stored, intended: self, loads, frozen_bytes: 0, edits: Vec::new() };
        let renamed: HashSet<_> = self.renames().chain(stored.renames()).flat_map(|(old, new)| [old, new]).collect();
        let mut parts: BTreeMap<PageId, Vec<Part>> = BTreeMap::new();
        for collection in self.records().filter(|it| !renamed.contains(&it.namespace)) {
            let map = self.chunks(collection);
            collection.chunks.recuts.iter().for_each(|recut| _ = upkeep.advance(map, recut));
            parts_of(map).for_each(|(page, part)| parts.entry(page).or_default().push(part));
        }
        upkeep.frozen_bytes = parts.values().flatten().filter(|part| part.is_frozen()).map(|part| part.bytes).sum();
        parts.into_iter().for_each(|(page, parts)| upkeep.relieve(page, parts));
        upkeep.discard_unnamed();
        upkeep.edits
    }
}

struct Upkeep<'a> {
    stored: &'a Catalog,
    intended: &'a Catalog,
    /// The bytes of chunks on each page, with what `edits` add.
    loads: BTreeMap<PageId, usize>,
    frozen_bytes: usize,
    edits: Vec<Edit>,
}

/// A segment, or a map in its record, that could leave its page.
struct Part<'a> {
    map: ChunkMap<'a>,
    /// Its place in the directory.
    at: usize,
    bytes: usize,
}

impl Part<'_> {
    fn range(&self) -> KeyRange {
        self.map.collection.chunks.range_of(self.at..self.at + 1)
    }

    fn is_frozen(&self) -> bool {
        let chunks = &self.map.collection.chunks;
        !chunks.recuts.is_empty() && chunks.is_frozen(&self.range())
    }
}

fn parts_of(map: ChunkMap<'_>) -> impl Iterator<Item = (PageId, Part<'_>)> {
    let Collection { namespace, chunks, .. } = map.collection;
    let inline = (chunks.inline.len() > 1)
        .then(|| (PageId::of_collection(namespace), Part { map, at: 0, bytes: bytes_of(&chunks.inline) }));
    let segments = chunks.directory.iter().enumerate().filter_map(move |(at, entry)| {
        Some((PageId::Chunks(entry.page), Part { map, at, bytes: map.segment(entry)?.bytes }))
    });
    inline.into_iter().chain(segments)
}

impl Upkeep<'_> {
    /// Freezes the parts that are too large, and the largest of a crowded page.
    fn relieve(&mut self, page: PageId, mut parts: Vec<Part>) {
        let (large, crowded, mut load) = match page {
            PageId::Chunks(_) => (LARGE_SEGMENT_BYTES, CROWDED_PAGE_BYTES, parts.iter().map(|it| it.bytes).sum()),
            _ => (LARGE_INLINE_BYTES, CROWDED_RECORDS_BYTES, self.loads[&page]),
        };
        if load <= crowded && parts.iter().all(|part| part.bytes <= large) {
            return;
        }
        load -= parts.extract_if(.., |part| part.is_frozen()).map(|part| part.bytes).sum::<usize>();
        parts.sort_by_key(|part| Reverse(part.bytes));
        for part in parts {
            if (load <= crowded && part.bytes <= large) || self.frozen_bytes >= MAX_FROZEN_BYTES {
                break;
            }
            // A migration may take long, and all neighbours of its chunk would stay frozen until it ends.
            let (map, range) = (part.map, part.range());
            if part.bytes <= 2 * large && map.is_moving(&range) {
                continue;
            }
            let growth = directory_growth(map, &range, &entries(0, &map.copies(&range, None).0));
            // The intent counts too, or it could be what makes the recut give up.
            if growth == 0 || self.lengthen_record(map, growth + intent_bytes(&range)) {
                load -= part.bytes;
                self.frozen_bytes += part.bytes;
                self.edits.push(map.freeze(range, None));
            }
        }
    }

    /// `None` while it waits.
    fn advance(&mut self, map: ChunkMap, recut: &Recut) -> Option<()> {
        let Collection { id, namespace, .. } = map.collection;
        let Recut { number, range, merge, is_switched } = recut;
        let record = self.stored.record(namespace).filter(|it| it.id == *id && it.chunks.recuts.contains(recut))?;
        let (stored, home) = (self.stored.chunks(record), Home::Record(namespace.clone()));
        if *is_switched {
            self.edits.push(home.edit(Step::Thaw(*number), None));
            return Some(());
        }
        // An edit may have come in the same round as the freeze.
        let is_stored = || map.within(range).map(|it| it.chunk).eq(stored.within(range).map(|it| it.chunk));
        if map.is_moving(range) || stored.is_moving(range) || !is_stored() {
            return None;
        }
        let (pieces, happening) = map.copies(range, merge.as_ref());
        let mut entries = entries(*number, &pieces);
        if !self.lengthen_record(map, directory_growth(map, range, &entries)) {
            self.edits.push(home.edit(Step::Thaw(*number), None));
            return Some(());
        }
        let copied = entries.iter_mut().zip(pieces).map(|(entry, piece)| self.copy(*id, entry, piece));
        if copied.filter(|&is_stored| !is_stored).count() == 0 {
            self.edits.push(home.edit(Step::Switch(*number, entries), happening));
        }
        Some(())
    }

    /// Gives `entry` its page, and tells whether the store has the piece there.
    fn copy(&mut self, collection: OwnerId, entry: &mut Entry, piece: Segment) -> bool {
        let (_, id) = entry.place(collection);
        let earlier = self.intended.pages.iter().find_map(|(&page, content)| match page {
            PageId::Chunks(page) => Some((page, content.segments.get(&id)?)),
            _ => None,
        });
        match earlier {
            Some((page, copy)) if **copy == piece => {
                entry.page = page;
                return self.stored.pages.get(&PageId::Chunks(page)).and_then(|it| it.segments.get(&id)) == Some(copy);
            }
            // It is from before an edit, and the new one may not fit in its place.
            Some((page, _)) => self.edits.push(Home::Segment(PageId::Chunks(page), id).edit(Step::Discard, None)),
            None => {
                let has_room =
                    |page: &PageId| self.loads.get(page).is_none_or(|it| it + piece.bytes <= FILLED_PAGE_BYTES);
                let page = (0..=u16::MAX).map(PageId::Chunks).find(has_room).expect("splits stop long before");
                *self.loads.entry(page).or_default() += piece.bytes;
                self.edits.push(Home::Segment(page, id).edit(Step::Copy(Arc::new(piece)), None));
            }
        }
        false
    }

    /// Counts more bytes for the directory, if they fit.
    fn lengthen_record(&mut self, map: ChunkMap, growth: usize) -> bool {
        let load = self.loads.entry(PageId::of_collection(&map.collection.namespace)).or_default();
        let fits = growth == 0 || *load + growth <= DIRECTORIES_BYTES;
        *load += if fits { growth } else { 0 };
        fits
    }

    /// A segment goes once no record that the store may hold names it, or a recut that could come to name it.
    fn discard_unnamed(&mut self) {
        let pages = self.intended.pages.iter();
        let mut unnamed: Vec<_> = pages.flat_map(|(&page, it)| it.segments.keys().map(move |&id| (page, id))).collect();
        for catalog in [self.intended, self.stored] {
            if unnamed.is_empty() {
                return;
            }
            let (mut named, mut open) = (HashSet::<(PageId, SegmentId)>::new(), HashSet::new());
            for Collection { id, chunks, .. } in catalog.records() {
                named.extend(chunks.directory.iter().map(|entry| entry.place(*id)));
                open.extend(chunks.recuts.iter().map(|recut| (*id, recut.number)));
            }
            unnamed.retain(|place @ (_, id)| !named.contains(place) && !open.contains(&(id.collection, id.recut)));
        }
        self.edits.extend(unnamed.into_iter().map(|(page, id)| Home::Segment(page, id).edit(Step::Discard, None)));
    }
}

impl ChunkMap<'_> {
    /// Whether the directory can take what a recut of `range` makes of it.
    pub(super) fn has_room_to_merge(self, range: &KeyRange, merge: &(KeyRange, Deed)) -> bool {
        let growth = directory_growth(self, range, &entries(0, &self.copies(range, Some(merge)).0));
        let page = self.catalog.pages.get(&PageId::of_collection(&self.collection.namespace));
        let load = page.map_or(0, |page| page.chunk_bytes()) + intent_bytes(range) + intent_bytes(&merge.0);
        growth == 0 || load + growth <= DIRECTORIES_BYTES
    }

    /// The new segments of a recut, and the changelog's entry for its merge.
    fn copies(self, range: &KeyRange, merge: Option<&(KeyRange, Deed)>) -> (Vec<Segment>, Option<Happening>) {
        let mut chunks = self.within(range).map(|extent| extent.chunk.clone()).collect();
        let happening = merge.and_then(|(merged, deed)| {
            let (chunk, happening) = self.merged(merged, *deed).ok()?;
            replace(&mut chunks, merged, vec![chunk]);
            Some(happening)
        });
        (cut(chunks), happening)
    }
}

/// Into pieces of about equal size.
fn cut(chunks: Vec<Chunk>) -> Vec<Segment> {
    let total = bytes_of(&chunks);
    let share = total.div_ceil(total.div_ceil(PIECE_BYTES).max(1));
    let (mut pieces, mut before) = (Vec::<Vec<Chunk>>::new(), 0);
    for chunk in chunks {
        if before >= pieces.len() * share {
            pieces.push(Vec::new());
        }
        before += bytes_of(std::slice::from_ref(&chunk));
        pieces.last_mut().expect("the first chunk starts a piece").push(chunk);
    }
    pieces.into_iter().map(Segment::new).collect()
}

/// With no pages yet.
fn entries(recut: u64, pieces: &[Segment]) -> Vec<Entry> {
    pieces.iter().zip(0..).map(|(it, piece)| Entry { min: it.chunks[0].min.clone(), page: 0, recut, piece }).collect()
}

/// How much longer the record gets when `entries` take the place of `range`.
fn directory_growth(map: ChunkMap, range: &KeyRange, entries: &[Entry]) -> usize {
    let chunks = &map.collection.chunks;
    let freed = directory_bytes(&chunks.directory[chunks.entries_over(range)]) + bytes_of(&chunks.inline[1..]);
    directory_bytes(entries).saturating_sub(freed)
}
