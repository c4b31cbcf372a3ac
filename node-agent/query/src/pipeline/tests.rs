//! What recorded cases cannot reach: a result must not depend on shards, steps, memory or the optimiser.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bson::{RawDocument, RawDocumentBuf, rawbson, rawdoc};
use bytes::Bytes;

use super::run::Sorter;
use super::*;
use crate::{Code, Sort, Value, find};

struct Memory {
    limit: usize,
    allows_disk_use: bool,
    claimed: AtomicUsize,
    files: AtomicUsize,
}

fn memory(limit: usize, allows_disk_use: bool) -> (Arc<Memory>, Arc<dyn Workspace>) {
    let memory = Arc::new(Memory { limit, allows_disk_use, claimed: 0.into(), files: 0.into() });
    (memory.clone(), memory)
}

impl Workspace for Memory {
    fn claim(&self, bytes: usize) -> bool {
        let fits = self.claimed.load(Relaxed) + bytes <= self.limit;
        self.claimed.fetch_add(if fits { bytes } else { 0 }, Relaxed);
        fits
    }

    fn release(&self, bytes: usize) {
        self.claimed.fetch_sub(bytes, Relaxed);
    }

    fn allows_disk_use(&self) -> bool {
        self.allows_disk_use
    }

    fn file(&self) -> io::Result<Box<dyn SpillFile>> {
        self.files.fetch_add(1, Relaxed);
        Ok(Box::new(Vec::new()))
    }
}

impl SpillFile for Vec<u8> {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.extend_from_slice(bytes);
        Ok(())
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        into.copy_from_slice(&self[offset as usize..][..into.len()]);
        Ok(())
    }
}

fn parse(stages: bson::RawBson) -> Pipeline {
    let holder = rawdoc! {"stages": stages};
    Pipeline::parse(find(&holder, "stages").unwrap().array().unwrap(), &Variables::default()).unwrap()
}

fn run_chain(stages: &Stages, input: Vec<Bytes>, workspace: &Arc<dyn Workspace>) -> Result<Vec<Bytes>> {
    let (mut chain, mut input, mut output) = (Chain::new(stages, workspace), input.into_iter(), Vec::new());
    loop {
        match chain.pull()? {
            Next::Document(document) => output.push(document),
            Next::Hungry => match input.next() {
                Some(document) => chain.push(document),
                None => chain.end(),
            },
            Next::Busy => {}
            Next::Done => return Ok(output),
        }
    }
}

/// Stage by stage as written, in one place.
fn run_as_written(pipeline: &Pipeline, input: &[Bytes]) -> Result<Vec<Bytes>> {
    run_chain(&Stages(pipeline.stages.clone().into()), input.to_vec(), &memory(usize::MAX, true).1)
}

/// On three shards, in steps of `step_bytes`. The first `indexed` shards give a leading sort's order themselves.
fn run_planned(
    pipeline: &Pipeline,
    input: &[Bytes],
    (step_bytes, indexed): (usize, usize),
    workspace: &Arc<dyn Workspace>,
) -> Result<Vec<Bytes>> {
    let Plan { source: Source::Scan(scan), steps } = pipeline.clone().plan() else { panic!("no scan") };
    let filter = crate::Filter::parse(document(&scan.filter)?, &Variables::default())?;
    let mut shards: [Vec<&RawDocument>; 3] = Default::default();
    input.iter().enumerate().for_each(|(place, each)| shards[place % 3].push(document(each).unwrap()));
    if let Some(sort) = &scan.sort {
        let sort = Sort::parse(document(sort)?)?;
        shards[..indexed].iter_mut().for_each(|shard| shard.sort_by_cached_key(|each| sort.key(each).unwrap()));
    }
    let mut shards: Vec<_> = (0..).zip(shards).map(|(at, shard)| (shard.into_iter(), at < indexed)).collect();
    let mut steps_taken = 0;
    let (mut gather, mut output) = (Gather::new(&scan, 3, workspace), Vec::new());
    loop {
        match gather.pull()? {
            Next::Document(document) => output.push(document),
            Next::Busy => {}
            Next::Done => break,
            Next::Hungry => {
                for (shard, rows) in gather.requests(7) {
                    let is_indexed = shards[shard].1;
                    steps_taken += 1;
                    if [2, 7, 12].contains(&steps_taken) {
                        // Half of what is left has moved to another shard.
                        let halves = shards[shard].0.by_ref().partition(|each| each.as_bytes()[9] % 2 == 0);
                        let (kept, moved): (Vec<_>, Vec<_>) = halves;
                        shards[shard].0 = kept.into_iter();
                        shards.push((moved.into_iter(), is_indexed));
                        gather.add_shards(1);
                        continue;
                    }
                    let is_sorted = is_indexed && scan.sort.is_some();
                    let bounds = Bounds { rows, bytes: step_bytes, is_sorted };
                    let mut collector = Collector::new(&scan.shard, &Variables::default(), bounds)?;
                    for found in shards[shard].0.by_ref() {
                        if filter.matches(found)? && !collector.push(found)? {
                            break;
                        }
                    }
                    gather.feed(shard, collector.finish()?, shards[shard].0.len() == 0)?;
                }
            }
        }
    }
    steps.iter().try_fold(output, |input, step| match step {
        Step::Pure(stages) => run_chain(stages, input, workspace),
        _ => panic!("a step needs another collection"),
    })
}

fn documents(count: i32, padding: usize) -> Vec<Bytes> {
    let mut random = fastrand::Rng::with_seed(7);
    let one = |id: i32| {
        let tags = [random.i32(0..5), random.i32(0..5)];
        let (group, number, pad) = (random.i32(0..count / 3), random.i32(0..50), format!("{id:padding$}"));
        shared(rawdoc! {"_id": id, "g": group, "n": number, "t": [tags[0], tags[1]], "pad": pad})
    };
    (0..count).map(one).collect()
}

/// Each ends in a total order.
fn pipelines() -> Vec<Pipeline> {
    let all = [
        rawbson!([{"$sort": {"n": -1, "_id": 1}}]),
        rawbson!([{"$sort": {"t": 1, "_id": -1}}, {"$skip": 20}, {"$project": {"pad": 0}}, {"$limit": 100}, {"$skip": 1}]),
        rawbson!([{"$set": {"m": {"$mod": ["$n", 7]}}}, {"$sort": {"m": 1, "_id": 1}}, {"$match": {"m": 3, "n": {"$gt": 9}}}]),
        rawbson!([{"$sort": {"_id": 1}}, {"$limit": 50}, {"$match": {"n": {"$lt": 25}}}, {"$project": {"x": "$n"}}]),
        rawbson!([{"$sort": {"n": 1}}, {"$skip": 5}, {"$limit": 200}, {"$count": "n"}]),
        rawbson!([{"$unwind": "$t"}, {"$match": {"t": 1, "n": {"$gt": 3}}}, {"$sortByCount": "$g"}, {"$sort": {"_id": 1}}]),
        rawbson!([
            {"$group": {
                "_id": "$g", "s": {"$sum": "$n"}, "a": {"$avg": "$n"}, "m": {"$max": "$pad"}, "u": {"$addToSet": "$t"},
                "k": {"$topN": {"n": 2, "output": "$_id", "sortBy": {"n": 1, "_id": 1}}},
                "p": {"$median": {"input": "$n", "method": "approximate"}},
            }},
            {"$sort": {"_id": 1}},
        ]),
        rawbson!([
            {"$sort": {"_id": -1}},
            {"$group": {"_id": "$g", "f": {"$first": "$n"}, "p": {"$push": "$pad"}, "l": {"$lastN": {"n": 2, "input": "$n"}}}},
            {"$sort": {"_id": 1}},
        ]),
        rawbson!([{"$bucketAuto": {"groupBy": "$n", "buckets": 4, "output": {"m": {"$min": "$pad"}}}}]),
        rawbson!([{"$setWindowFields": {"sortBy": {"_id": 1}, "output": {"s": {"$sum": "$n", "window": {"documents": [-9, 2]}}}}}]),
    ];
    let distinct = Pipeline::for_distinct(None, "t", &Variables::default()).unwrap();
    all.into_iter().map(parse).chain([distinct]).collect()
}

#[test]
fn a_plan_gives_what_the_stages_would_one_by_one() {
    let (input, (_, workspace)) = (documents(300, 1), memory(usize::MAX, true));
    for (number, pipeline) in pipelines().iter().enumerate() {
        let expected = run_as_written(pipeline, &input).unwrap();
        assert!(!expected.is_empty());
        for steps in [(1, 0), (900, 1), (usize::MAX, 0), (900, 3)] {
            assert!(run_planned(pipeline, &input, steps, &workspace).unwrap() == expected, "{number} in {steps:?}");
        }
    }
}

#[test]
fn spilling_changes_no_result_and_all_memory_comes_back() {
    let input = documents(600, 20_000);
    for (number, pipeline) in pipelines().iter().enumerate() {
        let (memory, workspace) = memory(1 << 20, false);
        let result = run_planned(pipeline, &input, (1 << 20, 0), &workspace).unwrap();
        assert!(result == run_as_written(pipeline, &input).unwrap(), "pipeline {number}");
        assert_eq!(memory.claimed.load(Relaxed), 0);
        assert!(memory.files.load(Relaxed) > 0 || ![0, 6, 7, 8, 9].contains(&number), "pipeline {number}");
    }
}

#[test]
fn pages_of_a_sort_with_ties_fit_together() {
    let (input, (_, workspace)) = (documents(300, 1), memory(usize::MAX, true));
    let page = |skip: i32, limit: i32| {
        let pipeline = parse(rawbson!([{"$sort": {"n": 1}}, {"$skip": skip}, {"$limit": limit}]));
        run_planned(&pipeline, &input, (2000, 1), &workspace).unwrap()
    };
    assert_eq!((0..10).flat_map(|number| page(30 * number, 30)).collect::<Vec<_>>(), page(0, 300));
}

#[test]
fn the_sorter_stays_stable_through_several_rounds_of_merging() {
    let (memory, workspace) = memory(0, true);
    let (mut sorter, mut random) = (Sorter::new(u64::MAX, &workspace), fastrand::Rng::with_seed(1));
    let mut rows: Vec<_> = (0..40u8).map(|serial| (random.u8(..4), vec![serial; random.usize(1..3 << 19)])).collect();
    rows.iter().for_each(|(key, value)| sorter.push(&[*key], value).unwrap());
    let mut sorted = sorter.finish().unwrap();
    rows.sort_by_key(|(key, _)| *key);
    assert!(std::iter::from_fn(|| sorted.take().unwrap()).eq(rows.into_iter().map(|(_, value)| value)));
    assert!(memory.files.load(Relaxed) > 2);
}

#[test]
fn without_disk_use_only_a_sort_past_the_limit_fails() {
    let sort = |top| {
        let (mut sorter, value) = (Sorter::new(top, &memory(0, false).1), vec![0; 1 << 20]);
        (0..110u8).rev().try_for_each(|key| sorter.push(&[key], &value))
    };
    assert_eq!(sort(u64::MAX).unwrap_err().code, Code::QUERY_EXCEEDED_MEMORY_LIMIT_NO_DISK_USE_ALLOWED);
    assert_eq!(sort(5), Ok(()));
}

#[test]
fn filters_limits_and_counts_reach_the_shards() {
    let scan = |stages| match parse(stages).plan() {
        Plan { source: Source::Scan(scan), steps } => (scan, steps.len()),
        _ => panic!("no scan"),
    };
    let (late, steps) =
        scan(rawbson!([{"$sort": {"a": 1}}, {"$project": {"b": 1}}, {"$match": {"b": 2}}, {"$limit": 3}]));
    assert_eq!(
        (&late.filter[..], late.slice.limit, late.sort.is_some(), steps),
        (rawdoc! {"b": 2}.as_bytes(), 3, true, 0)
    );
    let (count, steps) = scan(rawbson!([{"$match": {}}, {"$skip": 1}, {"$group": {"_id": 1, "n": {"$sum": 1}}}]));
    assert!(count.shard.only_counts() && steps == 0);

    let (trimmed, _) = scan(rawbson!([{"$sort": {"n": 1}}, {"$group": {"_id": "$g", "f": {"$first": "$_id"}}}]));
    let bounds = Bounds { rows: 1, bytes: 1, is_sorted: false };
    let mut collector = Collector::new(&trimmed.shard, &Variables::default(), bounds).unwrap();
    collector.push(&rawdoc! {"_id": 1, "n": 2, "g": 3, "pad": 4}).unwrap();
    let row = collector.finish().unwrap().into_iter().next().unwrap();
    assert_eq!(row.document, rawdoc! {"_id": 1, "g": 3}.as_bytes());
}

#[test]
fn a_random_filter_stays_behind_an_unwind() {
    let by_chance =
        [rawdoc! {"$expr": {"$lt": [{"$rand": {}}, "$p"]}}, rawdoc! {"$or": [{"p": 1}, {"$sampleRate": 0.5}]}];
    for filter in by_chance {
        let plan = parse(rawbson!([{"$unwind": "$t"}, {"$match": filter}])).plan();
        assert!(matches!(plan.source, Source::Scan(scan) if scan.parsed.is_empty()));
    }
}

#[test]
fn a_match_does_not_keep_the_page_that_it_came_in() {
    let page = Bytes::from(documents(300, 1).concat());
    let first = page.slice(..documents(300, 1)[0].len());
    let found = run_as_written(&parse(rawbson!([{"$match": {"_id": 0}}])), &[first]).unwrap();
    assert!(found.len() == 1 && page.is_unique());
}

#[test]
fn sliding_windows_agree_with_a_fresh_look_at_each() {
    let input = documents(200, 1);
    for (lower, upper) in [(-7, 0), (-3, 11), (4, 9), (-20, -5), (0, 500)] {
        let window = rawdoc! {"documents": [lower, upper]};
        let output = rawdoc! {
            "all": {"$push": "$n", "window": window.clone()},
            "max": {"$max": "$n", "window": window.clone()},
            "sum": {"$sum": "$n", "window": window.clone()},
            "set": {"$addToSet": "$n", "window": window.clone()},
            "mid": {"$median": {"input": "$n", "method": "approximate"}, "window": window.clone()},
            "last": {"$lastN": {"n": 2, "input": "$n"}, "window": window},
        };
        let set = rawdoc! {"$sortArray": {"input": {"$setUnion": ["$all"]}, "sortBy": 1}};
        let median = rawdoc! {"$median": {"input": "$all", "method": "approximate"}};
        let fresh = rawbson!([{"$max": "$all"}, {"$sum": "$all"}, {"$slice": ["$all", -2]}, set, median]);
        let pipeline = parse(rawbson!([
            {"$setWindowFields": {"sortBy": {"_id": 1}, "output": output}},
            {"$match": {"$expr": {"$eq": [["$max", "$sum", "$last", "$set", "$mid"], fresh]}}},
        ]));
        assert_eq!(run_as_written(&pipeline, &input).unwrap().len(), input.len(), "from {lower} to {upper}");
    }
}

#[test]
fn computed_documents_have_bounds() {
    let repeated = |stage: RawDocumentBuf, count| {
        let pipeline = parse(bson::RawArrayBuf::from_iter(vec![stage; count]).into());
        run_as_written(&pipeline, &documents(3, 60_000)[..1]).map_err(|error| error.code)
    };
    let wrap = rawdoc! {"$replaceWith": {"a": "$$ROOT"}};
    assert!(repeated(wrap.clone(), 190).is_ok());
    assert_eq!(repeated(wrap, 1000).err(), Some(Code::OVERFLOW));
    assert_eq!(repeated(rawdoc! {"$set": {"a": "$$ROOT", "b": "$$ROOT"}}, 12).err(), Some(Code::BSON_OBJECT_TOO_LARGE));
}

#[test]
fn the_deepest_documents_and_paths_fit_on_the_stack() {
    let (deep, path) = (shared(crate::testing::nested(199)), ["a"; 198].join("."));
    let set = single("$set", Value::Document(&single(&path, Value::Int32(1))));
    let pipeline = parse(rawbson!([
        set,
        {"$redact": "$$DESCEND"},
        {"$unwind": format!("${path}")},
        {"$unset": path},
        {"$group": {"_id": "$$ROOT"}},
    ]));
    assert_eq!(run_planned(&pipeline, &[deep], (1, 0), &memory(0, true).1).unwrap().len(), 1);
}
