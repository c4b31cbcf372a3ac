use std::collections::BTreeMap;
use std::fs;
use std::ops::ControlFlow;

use fastrand::Rng;
use tempfile::TempDir;

use super::*;

type Model = BTreeMap<Vec<u8>, Vec<u8>>;

/// A few hundred keys fill many blocks, sections and regions.
const TINY: Shape = Shape {
    family_prefix_bytes: 1,
    block_bytes: 100,
    apart_bytes: 200,
    section_bytes: 1000,
    region_bytes: 16_000,
    compress_from_bytes: 20_000,
};

fn open(folder: &TempDir) -> Tree {
    Tree::open(folder.path(), Cache::new(1 << 16), TINY).unwrap()
}

fn flush(tree: &Tree, erased: &[KeyRange]) {
    let mut flush = tree.begin_flush();
    flush.seal();
    flush.finish(Bytes::new(), erased).unwrap();
}

fn settle(tree: &Tree) -> usize {
    (0..).take_while(|_| tree.compact().unwrap()).count()
}

fn fill(tree: &Tree, family: u8, numbers: impl Iterator<Item = u16>, value: Option<&[u8]>) {
    for number in numbers {
        tree.set(&[&[family], &number.to_be_bytes()[..]].concat(), value.map(Bytes::copy_from_slice));
    }
}

fn tables(folder: &TempDir) -> Vec<PathBuf> {
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|path| table::TableFile::id_of(path).is_some()).collect()
}

fn disk_bytes(folder: &TempDir) -> u64 {
    tables(folder).iter().map(|path| path.metadata().unwrap().len()).sum()
}

fn random_key(random: &mut Rng) -> Vec<u8> {
    let mut key = vec![random.choice([0, 1, 2, 255]).unwrap(), random.u8(..), 0];
    key.truncate(if random.u8(..40) == 0 { random.usize(..2) } else { random.usize(2..4) });
    key
}

fn random_value(random: &mut Rng) -> Vec<u8> {
    let most = if random.u8(..10) == 0 { 400 } else { 80 };
    vec![random.u8(..); random.usize(..most)]
}

fn random_range(random: &mut Rng) -> KeyRange {
    KeyRange { min: random_key(random), max: (random.u8(..5) > 0).then(|| random_key(random)) }
}

fn assert_reads(snapshot: &Snapshot, model: &Model, range: &KeyRange) {
    let within = model.iter().filter(|(key, _)| **key >= range.min && range.ends_after(key));
    let expected: Vec<_> = within.map(|(key, value)| (key.clone(), value.clone())).collect();
    let pairs = snapshot.clone().into_pairs(range.clone()).map(Result::unwrap);
    assert_eq!(pairs.map(|(key, value)| (key.into(), value.into())).collect::<Vec<_>>(), expected);
    let mut backward = Vec::new();
    let flow = snapshot.visit(range, true, |key, value| {
        let value = value.map_or_else(|| snapshot.get(key).unwrap().unwrap(), Stored::share);
        backward.push((key.to_vec(), value.to_vec()));
        ControlFlow::<()>::Continue(())
    });
    assert!(flow.unwrap().is_continue() && backward.iter().rev().eq(&expected));
}

fn write_randomly(tree: &Tree, model: &mut Model, random: &mut Rng) {
    if random.u8(..12) == 0 {
        let (min, width) = (random_key(random), random.u8(..120));
        let near = min.get(..2).map(|start| vec![start[0], start[1].saturating_add(width)]);
        let range = KeyRange { max: near.filter(|_| width > 4), min };
        model.retain(|key, _| !range.contains(key));
        tree.erase(range);
    }
    if random.u8(..6) == 0 {
        let prefix = [random.u8(..3)];
        let pairs: Model = (0..random.u8(..60)).map(|_| (vec![random.u8(..)], random_value(random))).collect();
        tree.load(&prefix, pairs.iter().map(|(key, value)| (&key[..], &value[..])));
        model.extend(pairs.into_iter().map(|(key, value)| ([&prefix, &key[..]].concat(), value)));
    }
    for _ in 0..random.u8(..40) {
        let (key, value) = (random_key(random), (random.u8(..6) > 0).then(|| random_value(random)));
        tree.set(&key, value.clone().map(Bytes::from));
        match value {
            Some(value) => model.insert(key, value),
            None => model.remove(&key),
        };
    }
}

/// Writes come between a flush's seal and its end, and flushes between a merge's start and its end.
#[test]
fn it_matches_a_model_through_overlapping_flushes_merges_erasures_and_crashes() {
    for seed in 0..4 {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), Rng::with_seed(seed));
        let mut tree = open(&folder);
        let (mut model, mut durable) = (Model::new(), (Model::new(), Bytes::new()));
        let (mut merge, mut earlier, mut most_regions) = (None, (tree.snapshot(), Model::new()), 0);
        for step in 0..300_u32 {
            write_randomly(&tree, &mut model, &mut random);
            if random.u8(..3) == 0 {
                let mut flush = tree.begin_flush();
                flush.seal();
                let erased = Vec::from_iter((random.u8(..8) == 0).then(|| random_range(&mut random)));
                model.retain(|key, _| !erased.iter().any(|range| *key >= range.min && range.ends_after(key)));
                durable = (model.clone(), step.to_string().into());
                write_randomly(&tree, &mut model, &mut random);
                flush.finish(durable.1.clone(), &erased).unwrap();
            }
            merge = match merge {
                None => Job::most_urgent(&tree.regions(), &TINY, crate::compaction::pieces_due),
                Some(job) => {
                    let table = tree.write_table(|writer| job.write(writer)).unwrap();
                    tree.commit(None, 0, |regions| job.install(regions, &table, &TINY)).unwrap();
                    None
                }
            };
            assert_reads(&earlier.0, &earlier.1, &random_range(&mut random));
            if random.u8(..50) == 0 {
                drop(tree);
                (tree, model, merge) = (open(&folder), durable.0.clone(), None);
                assert_eq!(tree.note(), durable.1);
                assert_reads(&tree.snapshot(), &model, &KeyRange::default());
                earlier = (tree.snapshot(), model.clone());
            } else if random.u8(..10) == 0 {
                earlier = (tree.snapshot(), model.clone());
            }
            assert_reads(&tree.snapshot(), &model, &random_range(&mut random));
            for key in (0..20).map(|_| random_key(&mut random)) {
                assert_eq!(tree.get(&key).unwrap().as_deref(), model.get(&key).map(Vec::as_slice));
            }
            most_regions = most_regions.max(tree.regions().iter().count());
        }
        assert!(most_regions > 8, "{most_regions}");
    }
}

#[test]
fn overwritten_deleted_and_erased_keys_give_their_space_back() {
    let folder = tempfile::tempdir().unwrap();
    let (tree, mut random) = (open(&folder), Rng::with_seed(1));
    let value: Vec<_> = (0..300).map(|_| random.u8(..)).collect();
    for _ in 0..12 {
        (1..4).for_each(|family| fill(&tree, family, 0..100, Some(&value)));
        flush(&tree, &[]);
        settle(&tree);
        assert!(disk_bytes(&folder) < 4 * 300 * 300 && tree.depth() <= 5, "{}", disk_bytes(&folder));
    }
    fill(&tree, 1, 0..100, None);
    flush(&tree, &[KeyRange::prefixed(&[2]), KeyRange { min: vec![3, 0, 1], max: None }]);
    settle(&tree);
    assert!(disk_bytes(&folder) < 4000, "{}", disk_bytes(&folder));
    assert_eq!(tree.snapshot().into_pairs(KeyRange::default()).count(), 1);
}

#[test]
fn rising_keys_are_never_rewritten() {
    let folder = tempfile::tempdir().unwrap();
    let tree = open(&folder);
    for round in 0..20 {
        fill(&tree, 1, round * 50..(round + 1) * 50, Some(&[0; 50]));
        flush(&tree, &[]);
        assert_eq!(settle(&tree), 0);
    }
}

#[test]
fn a_family_is_not_rewritten_for_its_neighbours() {
    let folder = tempfile::tempdir().unwrap();
    let tree = open(&folder);
    fill(&tree, 2, 0..100, Some(&[0; 50]));
    flush(&tree, &[]);
    let first = tables(&folder).remove(0);
    for _ in 0..10 {
        [1, 3].into_iter().for_each(|family| fill(&tree, family, 0..100, Some(&[0; 50])));
        flush(&tree, &[]);
        settle(&tree);
    }
    assert!(first.exists());
}

#[test]
fn a_failed_flush_loses_nothing_and_the_next_one_has_its_keys() {
    let folder = tempfile::tempdir().unwrap();
    let (tree, obstacle) = (open(&folder), folder.path().join("manifest.new"));
    tree.set(b"a", Some("1".into()));
    fs::create_dir(&obstacle).unwrap();
    let mut failing = tree.begin_flush();
    failing.seal();
    assert!(failing.finish("note".into(), &[]).is_err());
    drop(failing);
    assert!(tables(&folder).is_empty());
    assert_eq!((tree.get(b"a").unwrap(), tree.note()), (Some("1".into()), Bytes::new()));
    fs::remove_dir(&obstacle).unwrap();
    flush(&tree, &[]);
    drop(tree);
    assert_eq!(open(&folder).get(b"a").unwrap().unwrap(), "1");
    assert_eq!(tables(&folder).len(), 1);
}

#[test]
fn a_damaged_or_missing_file_is_named_and_never_gives_a_wrong_answer() {
    let folder = tempfile::tempdir().unwrap();
    let tree = open(&folder);
    fill(&tree, 1, 0..20, Some(&[7; 30]));
    fill(&tree, 2, 0..1, Some(&[7; 300]));
    flush(&tree, &[]);
    drop(tree);
    let read_all = || -> io::Result<Vec<(Bytes, Bytes)>> {
        let tree = Tree::open(folder.path(), Cache::new(1 << 16), TINY)?;
        let pairs: Vec<_> = tree.snapshot().into_pairs(KeyRange::default()).collect::<io::Result<_>>()?;
        pairs.into_iter().map(|(key, _)| Ok((key.clone(), tree.get(&key)?.unwrap()))).collect()
    };
    let whole = read_all().unwrap();
    for path in [tables(&folder).remove(0), folder.path().join("manifest")] {
        let (bytes, name) = (fs::read(&path).unwrap(), path.display().to_string());
        let is_named = |error: io::Error| error.to_string().contains(&name);
        for at in 0..bytes.len() {
            let mut rotten = bytes.clone();
            rotten[at] ^= 1 << (at % 8);
            fs::write(&path, rotten).unwrap();
            // A table's version is checked where the checksum covers it, in the summary.
            assert!(read_all().map_or_else(is_named, |read| at < 2 && read == whole), "byte {at} of {name}");
        }
        fs::write(&path, &bytes[..bytes.len() / 2]).unwrap();
        assert!(read_all().is_err_and(is_named));
        fs::remove_file(&path).unwrap();
        assert!(read_all().is_err_and(is_named));
        fs::write(&path, bytes).unwrap();
    }
    assert_eq!(read_all().unwrap(), whole);
}

#[test]
fn a_damaged_table_fails_no_flush() {
    let folder = tempfile::tempdir().unwrap();
    let tree = open(&folder);
    fill(&tree, 1, 0..200, Some(&[1; 50]));
    flush(&tree, &[]);
    drop(tree);
    let tree = open(&folder);
    fs::write(tables(&folder).remove(0), []).unwrap();
    fill(&tree, 1, 0..199, Some(&[2; 50]));
    flush(&tree, &[]);
    assert_eq!(tree.get(&[1, 0, 198]).unwrap().unwrap(), [2; 50][..]);
    assert!(tree.get(&[1, 0, 199]).is_err());
}
