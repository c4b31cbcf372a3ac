//! Maps of all sizes, in a catalog whose every edit is stored at once.

use std::sync::Arc;

use super::*;
use crate::catalog::{Edit, Namespace, Page};

const PAGE_LIMIT: usize = 900 << 10;

fn name(number: u64) -> Namespace {
    Namespace { database: "shop".to_owned(), collection: format!("c{number}") }
}

/// As large as a cut of a hashed key.
fn cut(place: u64) -> Cut {
    Cut {
        key: if place == 0 { Vec::new() } else { u128::from(place).to_be_bytes()[6..].to_vec() },
        document: vec![0; 18],
    }
}

/// Chunks start at the multiples of ten, and lie on each shard in runs of four.
fn put(catalog: &mut Catalog, number: u64, count: u64) {
    let chunk = |at: u64| Chunk {
        changed: Deed { at: 1 << 41, motive: Motive::Size },
        ..Chunk::new(cut(at * 10), OwnerId(u64::MAX - at / 4 % 5))
    };
    let collection = Collection::new(OwnerId(number), name(number), Vec::new(), (0..count).map(chunk).collect());
    catalog.apply(Edit::PutCollection(collection));
}

fn settle(catalog: &mut Catalog) {
    for _ in 0..100 {
        let edits = catalog.segment_edits(catalog);
        if edits.is_empty() {
            return;
        }
        edits.into_iter().for_each(|edit| catalog.apply(edit));
    }
    panic!("recuts never end");
}

fn settled(count: u64) -> Catalog {
    let mut catalog = Catalog::default();
    put(&mut catalog, 0, count);
    settle(&mut catalog);
    catalog
}

fn map(catalog: &Catalog) -> ChunkMap<'_> {
    catalog.chunks(catalog.collection(&name(0)).unwrap())
}

/// Returns how many pages the edit, and all that follows from it, has changed.
fn change(catalog: &mut Catalog, edit: impl FnOnce(ChunkMap) -> Result<Edit, ChunkError>) -> usize {
    let before = catalog.clone();
    catalog.apply(edit(map(&before)).unwrap());
    settle(catalog);
    catalog.pages.iter().filter(|(id, page)| before.pages.get(id).is_none_or(|old| !Arc::ptr_eq(old, page))).count()
}

fn assert_pages_fit(catalog: &Catalog) {
    let fullest = catalog.pages.values().max_by_key(|page| page.chunk_bytes()).unwrap();
    let encoded = fullest.encode();
    assert!(encoded.len() < PAGE_LIMIT, "a page has {} bytes", encoded.len());
    assert_eq!(Page::decode(&encoded).unwrap(), **fullest);
    assert!(catalog.pages.keys().all(|id| id.to_string().parse().ok() == Some(*id)));
}

#[test]
fn in_a_map_of_a_million_chunks_a_split_a_merge_and_each_phase_of_a_move_change_one_page() {
    let (mut catalog, deed) = (settled(1_000_000), Deed::default());
    assert_pages_fit(&catalog);
    assert!(map(&catalog).iter().zip(0..).all(|(extent, at)| extent.chunk.min == cut(at * 10).key));
    for place in [0, 9, 10, 5_000_001, 9_999_990, 99_999_999] {
        assert_eq!(map(&catalog).containing(&cut(place).key).chunk.min, cut(place.min(9_999_990) / 10 * 10).key);
    }
    let key = cut(4_000_005).key;
    assert_eq!(change(&mut catalog, |map| map.split(vec![cut(4_000_005)], deed)), 1);
    let range = KeyRange { min: key.clone(), max: Some(cut(4_000_020).key) };
    assert_eq!(change(&mut catalog, |map| map.merge(range.clone(), deed)), 1);
    assert_eq!(change(&mut catalog, |map| map.begin_move(&key, OwnerId(9), deed)), 1);
    assert_eq!(change(&mut catalog, |map| Ok(map.advance(map.migrations().next().unwrap(), Phase::Done, None, 0))), 1);
    assert_eq!((map(&catalog).count(), map(&catalog).ranges_of(OwnerId(9)).ranges()), (1_000_000, &[range][..]));
}

#[test]
fn a_million_chunks_fit_in_many_collections() {
    let mut catalog = Catalog::default();
    (0..5_000).for_each(|number| put(&mut catalog, number, 200));
    settle(&mut catalog);
    assert_pages_fit(&catalog);
    assert_eq!(catalog.collections().map(|it| catalog.chunks(it).iter().count()).sum::<usize>(), 1_000_000);
}

#[test]
fn a_merge_across_segments_freezes_them_and_ends_as_any_other() {
    let mut catalog = settled(10_000);
    let border = map(&catalog).collection.chunks.directory[1].min.clone();
    let below = map(&catalog).iter().find(|extent| extent.max() == Some(&border)).unwrap();
    let range = KeyRange { min: below.chunk.min.clone(), max: map(&catalog).containing(&border).range().max };
    let shard = below.chunk.shard;
    change(&mut catalog, |map| map.begin_move(&border, shard, Deed::default()));
    change(&mut catalog, |map| Ok(map.advance(map.migrations().next().unwrap(), Phase::Done, None, 0)));

    catalog.apply(map(&catalog).merge(range.clone(), Deed::default()).unwrap());
    assert_eq!(map(&catalog).split(vec![cut(5)], Deed::default()), Err(ChunkError::Unsettled));
    assert!(map(&catalog).split(vec![cut(99_995)], Deed::default()).is_ok());
    settle(&mut catalog);
    assert_eq!((map(&catalog).count(), map(&catalog).containing(&border).range()), (9_999, range));
    assert_eq!(catalog.changelog().filter(|it| it.what == What::Merge(2)).count(), 1);
    assert!(map(&catalog).split(vec![cut(5)], Deed::default()).is_ok());
}

#[test]
fn a_drop_takes_segments_and_intents_along() {
    for count in [3, 10_000] {
        let mut catalog = settled(count);
        change(&mut catalog, |map| map.begin_move(&[], OwnerId(9), Deed::default()));
        change(&mut catalog, |_| Ok(Edit::DeleteCollection(name(0), OwnerId(0))));
        assert_eq!(catalog.pages.values().map(|page| page.chunk_bytes()).sum::<usize>(), 0);
    }
}

fn long(place: u64, bytes: usize) -> Cut {
    Cut { key: [cut(place).key, vec![0; bytes]].concat(), document: vec![0; bytes] }
}

/// Its directory and its last segment's page have no room for another long cut.
fn full() -> Catalog {
    let mut catalog = settled(1);
    let refusal = (1..1000).find_map(|place| {
        let edit = map(&catalog).split(vec![long(place, 8_000)], Deed::default()).unwrap();
        let refusal = edit.check(&catalog, &catalog).err();
        refusal.is_none().then(|| change(&mut catalog, |_| Ok(edit)));
        refusal
    });
    assert_eq!(refusal, Some(ChunkError::Crowded));
    catalog
}

#[test]
fn long_cuts_fill_no_page_and_are_refused_in_the_end() {
    let catalog = full();
    assert_eq!(map(&catalog).split(vec![long(1, 9_000)], Deed::default()), Err(ChunkError::TooLong));
    assert_pages_fit(&catalog);
    assert!(catalog.pages[&PageId::of_collection(&name(0))].chunk_bytes() < RECORD_PAGE_BYTES);
}

#[test]
fn a_chunk_of_a_full_page_can_still_move() {
    let mut catalog = full();
    let last_but_one = map(&catalog).iter().filter(|it| it.next.is_some()).last().unwrap().chunk.min.clone();
    let edit = map(&catalog).begin_move(&last_but_one, OwnerId(9), Deed::default()).unwrap();
    assert_eq!(edit.check(&catalog, &catalog), Ok(()));
    catalog.apply(edit);
    assert_pages_fit(&catalog);
}

#[test]
fn a_merge_whose_segments_would_outgrow_the_directory_is_refused_at_once() {
    let catalog = full();
    let border = &map(&catalog).collection.chunks.directory.last().unwrap().min;
    let below = map(&catalog).iter().find(|extent| extent.max() == Some(border)).unwrap();
    let range = KeyRange { min: below.chunk.min.clone(), max: map(&catalog).containing(border).range().max };
    assert_eq!(map(&catalog).merge(range, Deed::default()).err(), Some(ChunkError::Full));
}

#[test]
fn a_catalog_that_lacks_segments_still_covers_every_key() {
    let mut catalog = settled(10_000);
    assert_eq!(catalog.page_that_lacks_a_segment(), None);
    catalog.pages.remove(&PageId::Chunks(0));
    assert_eq!(catalog.page_that_lacks_a_segment(), Some(PageId::Chunks(0)));
    assert!(map(&catalog).containing(&cut(15).key).chunk.min.is_empty());
    assert_eq!(map(&catalog).containing(&cut(99_995).key).chunk.min, cut(99_990).key);
}

#[test]
fn a_change_concerns_only_the_shards_of_its_chunk() {
    for count in [40, 10_000] {
        let before = settled(count);
        let (owner, recipient) = (map(&before).containing(&cut(70).key).chunk.shard, OwnerId(7));
        let concerned = |after: &Catalog| {
            let shards = map(&before).shards().into_iter().chain([recipient]);
            shards.filter(|&shard| !map(after).is_same_for(shard, map(&before))).collect::<Vec<_>>()
        };
        let mut split = before.clone();
        change(&mut split, |map| map.split(vec![cut(75)], Deed::default()));
        assert_eq!(concerned(&split), [owner]);

        let mut moved = before.clone();
        change(&mut moved, |map| map.begin_move(&cut(70).key, recipient, Deed::default()));
        assert_eq!(concerned(&moved), []);
        change(&mut moved, |map| Ok(map.advance(map.migrations().next().unwrap(), Phase::Done, None, 0)));
        assert_eq!(concerned(&moved), [owner, recipient]);
    }
}
