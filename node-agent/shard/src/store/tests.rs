use std::collections::BTreeMap;

use super::*;

type Model = BTreeMap<Vec<u8>, Vec<u8>>;

fn open(path: &Path, budget: &Arc<Budget>) -> Store {
    let store = Store::open(path, budget.clone()).unwrap();
    store.keep(true);
    store
}

fn contents(pairs: Pairs<'_>) -> Model {
    pairs.map(Result::unwrap).map(|(key, value)| (key.to_vec(), value.to_vec())).collect()
}

#[test]
fn it_matches_a_model_through_flushes_compactions_and_crashes() {
    let (dir, budget) = (tempfile::tempdir().unwrap(), Budget::new(1 << 20));
    let mut random = fastrand::Rng::with_seed(7);
    let everything = KeyRange::prefixed(b"k");
    let mut store = open(dir.path(), &budget);
    let (mut model, mut durable) = (Model::new(), (Model::new(), Position::default()));
    for step in 1..600 {
        let position = Position { applied: Offset(step), cluster_time: step * 3 };
        let (earlier_scan, earlier_model) = (store.detached_scan(&everything), model.clone());
        store.write(Some(position), |batch| {
            for _ in 0..random.usize(1..6) {
                let key = vec![b'k', random.u8(..40)];
                let size = random.usize(..300) + if random.u8(..20) == 0 { SHAPE.apart_bytes } else { 0 };
                let value = (random.u8(..4) > 0).then(|| vec![random.u8(..); size]);
                batch.set(&key, value.as_deref());
                match value {
                    Some(value) => model.insert(key, value),
                    None => model.remove(&key),
                };
            }
        });
        if random.u8(..12) == 0 {
            store.flush().unwrap();
            while store.compact().unwrap() {}
            assert_eq!((store.flushed(), store.unflushed_bytes()), (position.applied, 0));
            durable = (model.clone(), position);
        }
        assert_eq!(contents(earlier_scan), earlier_model, "a scan sees the moment of its start");
        if random.u8(..40) == 0 {
            drop(store);
            store = open(dir.path(), &budget);
            assert_eq!(store.position(), durable.1);
            model = durable.0.clone();
        }
        let key = [b'k', random.u8(..40)];
        assert_eq!(store.get(&key).unwrap().as_deref(), model.get(&key[..]).map(Vec::as_slice));
    }
}

#[test]
fn a_scan_never_sees_half_a_batch() {
    let dir = tempfile::tempdir().unwrap();
    let store = open(dir.path(), &Budget::new(1 << 20));
    std::thread::scope(|threads| {
        let writer = threads.spawn(|| {
            for round in 0..200 {
                store.write(None, |batch| (0..50).for_each(|key| batch.set(&[b'k', key], Some(&[round]))));
            }
        });
        threads.spawn(|| (0..10).for_each(|_| store.flush().and_then(|()| store.compact()).map(drop).unwrap()));
        while !writer.is_finished() {
            let values: Vec<_> = contents(store.scan(&KeyRange::prefixed(b"k"))).into_values().collect();
            assert!(values.is_empty() || values == vec![values[0].clone(); 50]);
        }
    });
}

#[test]
fn the_budget_comes_back_on_flush_and_on_close() {
    let (dir, budget) = (tempfile::tempdir().unwrap(), Budget::new(4096));
    let store = open(dir.path(), &budget);
    let fill = |store: &Store| store.write(None, |batch| batch.set(b"key", Some(&[0; 2048])));
    fill(&store);
    assert!(budget.is_spent());
    store.flush().unwrap();
    assert!(!budget.wants_flush());
    fill(&store);
    drop(store);
    assert!(!budget.wants_flush());
}

#[test]
fn a_view_keeps_its_moment_through_flushes_and_compactions() {
    let dir = tempfile::tempdir().unwrap();
    let store = Arc::new(open(dir.path(), &Budget::new(1 << 20)));
    let large = vec![1; SHAPE.apart_bytes];
    store.write(None, |batch| batch.set(b"key", Some(&large)));
    store.flush().unwrap();
    let view = store.view();
    for round in 0..6 {
        store.write(None, |batch| batch.set(b"key", Some(&[round])));
        store.flush().unwrap();
        while store.compact().unwrap() {}
    }
    assert_eq!(view.get(b"key").unwrap().unwrap(), large);
    let lies_apart = view.visit(&KeyRange::prefixed(b"k"), true, |_, value| ControlFlow::Break(value.is_none()));
    assert_eq!(lies_apart.unwrap(), ControlFlow::Break(true));
    assert_eq!(store.view().get(b"key").unwrap().unwrap(), [5][..]);
}

#[test]
fn known_gaps_hide_no_key_from_any_view() {
    let dir = tempfile::tempdir().unwrap();
    let store = Arc::new(open(dir.path(), &Budget::new(1 << 20)));
    let (mut random, mut skipped) = (fastrand::Rng::with_seed(5), 0);
    let mut older = store.view();
    for _ in 0..1500 {
        store.write(None, |batch| batch.set(&[b'k', random.u8(..30)], (random.u8(..4) == 0).then_some(&b"v"[..])));
        let range = KeyRange { min: vec![b'k', random.u8(..15)], max: Some(vec![b'k', random.u8(15..30)]) };
        let latest = store.view();
        skipped += usize::from(store.state.lock().gaps.end_of(&range.min, u64::MAX).is_some());
        for view in [&latest, &older] {
            let first = view.visit(&range, false, |key, _| ControlFlow::Break(key.to_vec())).unwrap().break_value();
            assert_eq!(first, contents(view.scan(&range)).into_keys().next());
        }
        if random.u8(..10) == 0 {
            older = latest;
        }
    }
    assert!(skipped > 500, "{skipped}");
}

#[test]
fn a_deep_store_awaits_compaction_unless_that_fails() {
    let dir = tempfile::tempdir().unwrap();
    let store = open(dir.path(), &Budget::new(1 << 20));
    for _ in 0..=MAX_DEPTH {
        assert!(!store.awaits_compaction());
        store.write(None, |batch| batch.set(b"key", Some(b"")));
        store.flush().unwrap();
    }
    assert!(store.awaits_compaction());
    fs::remove_dir_all(dir.path()).unwrap();
    assert!(store.compact().is_err() && !store.awaits_compaction());
}

#[test]
fn repeated_scans_ask_for_a_flush_until_the_next_write() {
    let dir = tempfile::tempdir().unwrap();
    let store = open(dir.path(), &Budget::new(64 << 20));
    store.write(None, |batch| (0..2000_u16).for_each(|key| batch.set(&key.to_be_bytes(), Some(&[0; 400]))));
    let scan = || _ = store.visit(&KeyRange::default(), false, |_, _| ControlFlow::<()>::Continue(())).unwrap();
    scan();
    assert!(!store.is_read_mostly());
    (0..10).for_each(|_| scan());
    assert!(store.is_read_mostly());
    store.write(None, |batch| batch.set(b"key", None));
    assert!(!store.is_read_mostly());
}
