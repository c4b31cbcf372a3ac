use ballast_query::index::Keys;
use ballast_query::{Code, Filter, Sort, Value, Variables};
use bson::rawdoc;

use super::random::Random;
use super::*;
use crate::protocol::Hint;
use crate::walk::Examined;

const LAYOUTS: [&[(&str, bool)]; 5] = [&[], &[("k", false)], &[("_id", true)], &[("_id", false)], &[("k", true)]];

/// `INDEX_SEEDS` asks for a longer search.
#[test]
fn no_plan_changes_an_answer() {
    let seeds = std::env::var("INDEX_SEEDS").map_or(15, |seeds| seeds.parse().unwrap());
    let mut met = BTreeMap::new();
    for seed in 0..seeds {
        let rng = fastrand::Rng::with_seed(seed);
        let mut random = Random { rng, with_arrays: seed % 3 > 0, with_long_keys: seed % 7 == 0 };
        let mut leader = Leader::new(LAYOUTS[seed as usize % LAYOUTS.len()]);
        if seed % 5 == 1 {
            leader.add_index(rawdoc! { "key": { "k": 1 } });
        }
        (0..4).for_each(|_| _ = leader.add_index(random.index()));
        for round in 0..3 {
            for _ in 0..40 {
                let id = random.rng.i32(..).rem_euclid(40);
                // Parallel arrays are refused.
                _ = leader.put(id, (random.rng.u8(..6) > 0).then(|| random.document(id)));
            }
            if round != 1 {
                leader.commit();
            }
            for _ in 0..25 {
                check_query(&leader, &mut random, &mut met);
            }
        }
    }
    for kind in ["COLLSCAN", "IXSCAN", "OR", "backward", "sorted"] {
        assert!(met.get(kind).is_some_and(|&count| count > 2), "too few plans with {kind}: {met:?}");
    }
}

fn check_query(leader: &Leader, random: &mut Random, met: &mut BTreeMap<&str, usize>) {
    let written = random.filter(1);
    let filter = Filter::parse(&written, &Variables::default()).unwrap();
    let sort: Option<RawDocumentBuf> = random.rng.bool().then(|| random.pattern(2).into_iter().collect());
    let matches: Vec<_> = leader.documents.values().filter(|document| filter.matches(document).unwrap()).collect();
    let indexes = leader.ownership.indexes.iter().map(|index| (Some(index.spec.name()), Some(&index.spec)));
    for (hint, spec) in [(None, None), (Some("_id_"), None)].into_iter().chain(indexes) {
        let selection = Selection {
            sort: sort.clone().map(|sort| sort.into_bytes().into()),
            hint: hint.map(|name| Hint::Name(name.into())),
            ..select(&written)
        };
        let is_in_index = |document: &&&RawDocumentBuf| {
            let mut keys = Keys::default();
            spec.is_none_or(|spec| spec.keys(document, &mut keys).is_ok() && keys.iter().count() > 0)
        };
        let expected: Vec<_> = matches.iter().filter(is_in_index).map(|document| id_of(document)).collect();
        let (walk, effort) = (leader.walk(&selection, &[]).unwrap(), random.rng.usize(1..100_000));
        let (mut found, count) = match leader.uncommitted.is_empty() {
            true => (
                leader.find(&leader.store.view(), &selection, effort),
                leader.count(&leader.store.view(), &selection, effort),
            ),
            false => {
                (leader.find(&leader.head(), &selection, effort), leader.count(&leader.head(), &selection, effort))
            }
        };
        let plan = show(&walk.describe());
        let story =
            || format!("{} sorted by {:?}, hint {hint:?}, plan {plan}", show(&written), sort.as_deref().map(show));
        if let Some(sort) = sort.as_ref().filter(|_| walk.is_sorted() && found.len() > 1) {
            let sort = Sort::parse(sort).unwrap();
            let key = |id| sort.key(&leader.documents[id]).unwrap();
            assert!(found.iter().map(key).is_sorted(), "{}", story());
            *met.entry("sorted").or_default() += 1;
        }
        found.sort_unstable();
        let odd = expected.iter().chain(&found).find(|id| expected.contains(id) != found.contains(id));
        assert_eq!(found, expected, "{} at {:?}", story(), odd.map(|id| show(&leader.documents[id])));
        assert_eq!(count, expected.len() as u64, "{}", story());
        let kinds = ["COLLSCAN", "IXSCAN", "OR", "backward"].into_iter();
        kinds.filter(|kind| hint.is_none() && plan.contains(kind)).for_each(|kind| *met.entry(kind).or_default() += 1);
    }
}

fn show(document: &RawDocument) -> String {
    bson::Document::try_from(document).unwrap().to_string()
}

fn orders(key: &[(&str, bool)], specs: &[RawDocumentBuf]) -> Leader {
    let mut leader = Leader::new(key);
    specs.iter().for_each(|spec| _ = leader.add_index(spec.clone()));
    for id in 0..400 {
        leader.put(id, Some(rawdoc! { "_id": id, "k": id % 20, "a": id % 2, "b": id, "c": [id, id + 1] })).unwrap();
    }
    leader.commit();
    leader
}

/// Whether the plan gives the sort, and what it takes to find every match.
fn cost(leader: &Leader, filter: RawDocumentBuf, sort: RawDocumentBuf) -> (bool, u64) {
    let mut walk = leader.walk(&Selection { sort: Some(sort.into_bytes().into()), ..select(&filter) }, &[]).unwrap();
    walk.visit(&leader.head(), &mut Effort(usize::MAX), |_| Ok(ControlFlow::Continue(()))).unwrap();
    (walk.is_sorted(), walk.examined().documents)
}

#[test]
fn the_planner_reads_few_documents() {
    let specs = [rawdoc! { "key": { "a": 1 } }, rawdoc! { "key": { "b": -1 } }, rawdoc! { "key": { "k": 1, "b": 1 } }];
    let leader = orders(&[], &specs);
    assert_eq!(cost(&leader, rawdoc! { "a": 1, "b": { "$lt": 6 } }, rawdoc! {}), (false, 6), "the race");
    assert_eq!(cost(&leader, rawdoc! { "k": 3, "b": { "$gt": 300 } }, rawdoc! { "b": -1 }), (true, 5));
    assert_eq!(cost(&leader, rawdoc! { "k": { "$in": [1, 2] }, "b": 21 }, rawdoc! { "k": 1 }), (true, 1));
    assert_eq!(cost(&leader, rawdoc! { "$or": [{ "k": 3 }, { "b": 4 }] }, rawdoc! { "c": 1 }), (false, 21));
    assert_eq!(cost(&leader, rawdoc! { "a": 0 }, rawdoc! { "_id": -1 }), (true, 200));
    assert_eq!(cost(&leader, rawdoc! { "c": 7 }, rawdoc! { "_id": 1 }), (true, 400));
}

#[test]
fn every_layout_gives_its_own_order_and_that_of_ids() {
    let by_key = orders(&[("k", false)], &[rawdoc! { "key": { "k": 1 } }]);
    assert_eq!(cost(&by_key, rawdoc! { "k": { "$gte": 18 } }, rawdoc! { "k": -1 }), (true, 40));
    assert_eq!(cost(&by_key, rawdoc! { "k": 4 }, rawdoc! { "_id": 1 }), (true, 20));
    for leader in [by_key, orders(&[("_id", true)], &[])] {
        assert_eq!(cost(&leader, rawdoc! { "_id": { "$gt": 389 } }, rawdoc! { "_id": -1 }), (true, 10));
    }
}

#[test]
fn a_count_reads_totals_or_keys_where_it_can() {
    let leader = orders(&[], &[rawdoc! { "key": { "b": 1, "c": 1 } }]);
    let count = |filter: RawDocumentBuf| {
        let mut walk = leader.walk(&select(&filter), &[]).unwrap();
        (walk.count(&leader.store.view(), &mut Effort(usize::MAX), u64::MAX).unwrap().0, walk.examined())
    };
    assert_eq!(count(rawdoc! {}), (400, Examined::default()));
    assert_eq!(count(rawdoc! { "b": { "$lt": 9 } }), (9, Examined { keys: 18, documents: 0 }));
    assert_eq!(count(rawdoc! { "b": { "$lt": 9 }, "a": 1 }), (4, Examined { keys: 18, documents: 9 }));
}

#[test]
fn an_update_meets_each_document_once_while_it_moves_them_ahead() {
    let mut leader = orders(&[], &[rawdoc! { "key": { "b": 1 } }]);
    let mut walk = leader.walk(&select(&rawdoc! { "b": { "$gte": 100 } }), &[]).unwrap();
    walk.visit_once();
    let (mut met, mut is_put_off) = (Vec::new(), false);
    loop {
        let mut found = None;
        let halt = walk.visit(&leader.head(), &mut Effort(9000), |it| {
            found = Some((id_of(it.document()), it.document().get_i32("b").unwrap()));
            Ok(ControlFlow::Break(()))
        });
        is_put_off = !is_put_off;
        match found {
            Some(_) if is_put_off => walk.revisit_last(),
            Some((id, b)) => {
                leader.put(id, Some(rawdoc! { "_id": id, "b": b + 3 })).unwrap();
                met.push(id);
            }
            None if halt.unwrap() == Halt::End => break,
            None => {}
        }
    }
    assert_eq!(met, Vec::from_iter(100..400));
    assert!(show(&walk.describe()).contains("COLLSCAN"), "it had too many to remember");
}

#[test]
fn a_walk_ends_with_its_index() {
    let mut leader = orders(&[], &[rawdoc! { "key": { "b": 1 } }]);
    let selection = select(&rawdoc! { "b": { "$gt": 1 } });
    let walk = leader.walk(&selection, &[]).unwrap();
    leader.revise(|collection| collection.indexes.clear());
    for failure in [walk.check(&leader.ownership).err(), leader.walk(&selection, &walk.position()).err()] {
        assert!(matches!(failure, Some(Failure::Error(error)) if error.code == Code::QUERY_PLAN_KILLED));
    }
}

#[test]
fn a_plan_shows_its_bounds() {
    let mut leader = Leader::new(&[]);
    leader.add_index(rawdoc! { "key": { "a": 1, "b": -1 } });
    let (all, date) = ("[MaxKey, MinKey]", bson::DateTime::from_millis(5));
    let cases = [
        (rawdoc! { "a": 1, "b": { "$gt": 2.5 } }, "[1, 1]", "[inf.0, 2.5)"),
        (rawdoc! { "a": { "$in": ["x", null, 2.0] } }, r#"[null, null] [2.0, 2.0] ["x", "x"]"#, all),
        (rawdoc! { "a": { "$gt": "x" } }, r#"("x", {})"#, all),
        (rawdoc! { "a": { "$lte": "b" } }, r#"["", "b"]"#, all),
        (rawdoc! { "a": { "$lt": 3 } }, "[-inf.0, 3)", all),
        (rawdoc! { "a": { "$ne": 3 } }, "[MinKey, 3) (3, MaxKey]", all),
        (rawdoc! { "a": { "$gte": date } }, "[new Date(5), new Date(9223372036854775807)]", all),
        (rawdoc! { "a": { "x": 1 } }, "[{ x: 1 }, { x: 1 }]", all),
        (
            rawdoc! { "a": bson::Regex { pattern: bson::raw::cstr!("^ab").into(), options: bson::raw::cstr!("").into() } },
            r#"["ab", "ac") [/^ab/, /^ab/]"#,
            all,
        ),
    ];
    for (filter, a, b) in cases {
        let plan = leader.walk(&select(&filter), &[]).unwrap().describe();
        let bounds = plan.get_document("inputStage").unwrap().get_document("indexBounds").unwrap();
        let shown = |path| {
            let intervals = bounds.get_array(path).unwrap().into_iter().map(|it| it.unwrap().as_str().unwrap());
            intervals.collect::<Vec<_>>().join(" ")
        };
        assert_eq!(["a", "b"].map(shown), [a, b]);
    }
}

#[test]
fn a_filter_does_not_fail_on_a_document_beyond_the_fence() {
    let mut leader = Leader::new(&[]);
    (0..3).for_each(|id| leader.put(id, Some(rawdoc! { "_id": id, "k": id })).unwrap());
    let mut min = Vec::new();
    key::encode(Value::Int32(1), &mut min);
    let ranges = [key::KeyRange { min, max: None }].into_iter().collect();
    (leader.ownership.shard_key, leader.ownership.keeps_id_layout) = (key_fields(&[("k", false)]), true);
    let selection = Selection { ranges, ..select(&rawdoc! { "$expr": { "$divide": [1, "$k"] } }) };
    assert_eq!(leader.find(&leader.head(), &selection, usize::MAX), [1, 2]);
}
