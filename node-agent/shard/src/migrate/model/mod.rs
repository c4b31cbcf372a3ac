//! Runs real migrations under a seeded schedule, while clients write, retry and change shard keys. At any step a leader
//! can fail and lose the end of its log, a message can be lost or come late, the catalog can lag or recall the move,
//! and the clock can jump.

mod clients;
mod world;

use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ballast_control::catalog::{Deed, KeyField, Migration, Phase};
use ballast_control::key::{KeyRange, RangeSet};
use ballast_control::{Epoch, OwnerId};
use ballast_query::index::IndexSpec;
use bson::rawdoc;
use parking_lot::Mutex;

use self::clients::{CHUNK_WIDTH, CHUNKS, CLIENTS, Documents, KEYS, encoded};
use self::world::{Flaw, Leader, State, World};
use super::driver::{duty, news, perform};
use crate::commit::resolve;
use crate::draft::Draft;
use crate::entry::Operation;
use crate::execute::Execution;
use crate::holding::{Index, Ownership, Stage};
use crate::index::IndexChanges;
use crate::layout::{self, DATA_PREFIX_BYTES, DOCUMENTS, FIRST_INDEX, ID_INDEX};
use crate::played::{Shard, Task, poll_one, seeds};
use crate::protocol::{Concern, Failure, Hint, Selection, Write};
use crate::publication::played::{TOPIC, Topic};
use crate::store::Source;
use crate::walk::{Effort, Walk};
use crate::write::{Job, Proof, Turn};

const SHARDS: usize = 3;
const SEEDS: u64 = 40;

fn chunk(number: usize) -> KeyRange {
    let bound = |number| (1..CHUNKS).contains(&number).then(|| encoded(number * CHUNK_WIDTH));
    KeyRange { min: bound(number as i32).unwrap_or_default(), max: bound(number as i32 + 1) }
}

fn ranges_of(map: &[OwnerId], shard: usize) -> RangeSet {
    (0..map.len()).filter(|&number| map[number].0 == shard as u64).map(chunk).collect()
}

/// Each way to delete a copy, and to find a chunk's documents, has its seeds.
fn layout_of(seed: u64) -> Ownership {
    let path = if seed % 4 == 3 { "_id" } else { "k" };
    let spec = Arc::new(IndexSpec::parse(&rawdoc! { "v": 2, "key": { "n": 1 }, "name": "n" }).unwrap());
    let index =
        seed.is_multiple_of(2).then_some(Index { id: FIRST_INDEX, spec, stage: Stage::Ready, is_layout: false });
    Ownership {
        version: 1,
        shard_key: vec![KeyField { path: path.into(), hashed: false }],
        keeps_id_layout: seed % 4 == 2,
        indexes: index.into_iter().collect(),
        change_topic: Some(TOPIC.into()),
        ..Ownership::default()
    }
}

struct Holds(OwnerId, Ownership);

impl Job for Holds {
    fn turn(&mut self, draft: &mut Draft<'_>) -> Result<Turn, Failure> {
        draft.log(self.0, Operation::Hold(self.1.clone().into()), IndexChanges::default(), None);
        Ok(Turn::Done)
    }

    fn concern(&self) -> Concern {
        Concern::default()
    }

    fn proof(&self) -> Proof {
        Proof::None
    }
}

fn ownership(shard: &Shard, collection: OwnerId) -> &Ownership {
    shard.replica.holdings[&collection].ownership().unwrap()
}

/// What a reader finds on a shard. Scans, indexes and totals must agree on it.
fn visible(shard: &Shard, collection: OwnerId) -> Documents {
    let (view, ownership) = (shard.replica.store.view(), ownership(shard, collection));
    let read = |hint| {
        let filter = rawdoc! {}.into_bytes().into();
        let selection = Selection { filter, ranges: ownership.ranges.clone(), hint, ..Selection::default() };
        let (mut walk, mut found) =
            (Walk::open(&view, collection, ownership, &selection, &[]).unwrap(), Documents::new());
        let visited = walk.visit(&view, &mut Effort(usize::MAX), |it| {
            let [id, key, count] = ["_id", "k", "n"].map(|field| it.document().get_i32(field).unwrap());
            assert_eq!(found.insert(id, (key, count)), None, "a shard shows a document once");
            Ok(ControlFlow::Continue(()))
        });
        visited.map(|_| found).unwrap()
    };
    let found = read(None);
    for name in ownership.indexes.iter().map(|index| index.spec.name()).chain(["_id_"]) {
        assert_eq!(read(Some(Hint::Name(name.into()))), found, "through the index {name}");
    }
    assert_eq!(view.totals(collection, DOCUMENTS).unwrap().unwrap().count, found.len() as i64);
    found
}

/// With no copy left, the sizes are those of what is stored.
fn check_sizes(shard: &Shard, collection: OwnerId) {
    let view = shard.replica.store.view();
    let stored = |index| {
        let pairs = view.scan(&KeyRange::prefixed(&layout::prefix(collection, index))).map(Result::unwrap);
        pairs.fold((0, 0), |sum, (key, value)| (sum.0 + key.len() - DATA_PREFIX_BYTES, sum.1 + value.len()))
    };
    let ((locators, documents), (entries, _)) = (stored(DOCUMENTS), stored(FIRST_INDEX));
    let total = |index| view.totals(collection, index).unwrap().unwrap().bytes as usize;
    assert_eq!([DOCUMENTS, ID_INDEX, FIRST_INDEX].map(total), [documents, locators, entries]);
}

fn check_owners(shards: &[Shard], collection: OwnerId) {
    for range in (0..CHUNKS as usize).map(chunk) {
        let owners = shards.iter().filter(|shard| ownership(shard, collection).ranges.contains(&range.min));
        assert!(owners.count() <= 1, "a chunk has two owners");
    }
}

/// The operator's part. Gives the phase if a migration has ended.
fn operate(state: &mut State, collection: OwnerId, shard: usize, may_begin: bool, id: Epoch) -> Option<Phase> {
    let Some(intent) = &mut state.intent else {
        let (number, recipient) = (state.random.usize(..CHUNKS as usize), OwnerId(shard as u64));
        let (donor, range, phase, began) = (state.map[number], chunk(number), Phase::Clone, Deed::default());
        let new = Migration { id, collection, range, donor, recipient, phase, is_recalled: false, began };
        state.intent = (may_begin && donor != recipient).then_some(new);
        return None;
    };
    intent.is_recalled |= state.has_faults && state.random.u32(..150) == 0;
    (intent.phase, _) = news(&state.shards[shard].replica, OwnerId(shard as u64), intent)?;
    let ended = state.intent.take_if(|intent| intent.phase >= Phase::Done)?;
    if ended.phase == Phase::Done {
        state.map[(0..CHUNKS as usize).find(|&number| chunk(number) == ended.range).unwrap()] = ended.recipient;
    }
    Some(ended.phase)
}

/// Gives how each migration ended.
fn schedule(world: &World, mut clients: Vec<Task>, topic: &mut Topic, seed: u64) -> Vec<Phase> {
    let (mut random, collection, mut endings) = (fastrand::Rng::with_seed(seed), world.collection, Vec::new());
    let (mut others, mut duties): (Vec<Task>, [Vec<Task>; SHARDS]) = Default::default();
    let mut known: [Option<Migration>; SHARDS] = Default::default();
    for step in 1.. {
        assert!(step < 1_000_000, "the migrations never settle");
        let (at, shard, mut guard) = (random.usize(..1000), random.usize(..SHARDS), world.state.lock());
        let (state, id) = (&mut *guard, OwnerId(shard as u64));
        state.has_faults = !clients.is_empty();
        others.append(&mut state.spawned);
        topic.step(&mut state.shards, state.now);
        match random.u32(..1200) {
            0..2 if state.has_faults => {
                state.shards[shard].fail_over(at % 3);
                // Its node may be elected again, and not have noticed a thing.
                others.extend(duties[shard].drain(..).filter(|_| at % 2 == 0));
            }
            2..6 => state.now += Duration::from_millis(2 * at as u64),
            6..16 => drop(visible(&state.shards[shard], collection)),
            16..36 if !state.shards[shard].replica.commits.is_idle(state.shards[shard].epoch) => {
                let world = world.clone();
                others.push(Box::pin(async move { resolve(&world, id).await }));
            }
            36..76 => {
                let fresh = Epoch { counter: step, ..Epoch::default() };
                endings.extend(operate(state, collection, shard, !clients.is_empty(), fresh));
                let is_settled = |shard: &Shard| {
                    shard.replica.transit.as_ref().is_none_or(|transit| transit.has_ended())
                        && (shard.end == shard.commit && shard.replica.commits.is_idle(shard.epoch))
                };
                if clients.is_empty() && state.intent.is_none() && state.shards.iter().all(is_settled) {
                    break;
                }
            }
            76..116 => known[shard] = state.intent.clone().filter(|it| it.donor == id || it.recipient == id),
            116..300 => {
                state.shards[shard].commit(1 + at % 2);
                check_owners(&state.shards, collection);
            }
            300..600 if duties[shard].is_empty() => {
                if let Some((passage, duty)) = duty(&state.shards[shard].replica, id, known[shard].as_ref()) {
                    let leader = Leader(world.clone(), id);
                    duties[shard].push(Box::pin(async move { perform(&leader, &passage, duty).await.unwrap_or(()) }));
                }
            }
            draw => {
                drop(guard);
                let tasks = match draw {
                    ..600 => &mut duties[shard],
                    600..720 => &mut clients,
                    _ => &mut others,
                };
                poll_one(tasks, at);
            }
        }
    }
    endings
}

fn run(seed: u64, flaw: Option<Flaw>) -> Vec<Phase> {
    let (dir, collection, now, kind) = (tempfile::tempdir().unwrap(), OwnerId(9), Instant::now(), layout_of(seed));
    let mut shards: Vec<_> = (0..SHARDS).map(|shard| Shard::open(dir.path().join(shard.to_string()))).collect();
    let map = vec![OwnerId(0), OwnerId(0), OwnerId(1)];
    for (number, shard) in shards.iter_mut().enumerate() {
        let (id, ranges) = (OwnerId(number as u64), ranges_of(&map, number));
        let own = (0..KEYS).filter(|&key| ranges.contains(&encoded(key))).map(|key| clients::insert(key, key));
        let write = Write::new(collection, 1, (0..).zip(own).collect());
        shard.take_turn(id, &mut Holds(collection, Ownership { ranges, ..kind.clone() }), now).unwrap();
        shard.commit(1);
        shard.take_turn(id, &mut Execution::new(&write), now).unwrap();
        shard.commit(1);
    }
    let random = fastrand::Rng::with_seed(!seed);
    let state = State { shards, map, intent: None, random, now, has_faults: true, spawned: Vec::new() };
    let (world, expected) =
        (World { state: Arc::new(Mutex::new(state)), collection, flaw }, Arc::new(Mutex::default()));
    let client = |client| -> Task {
        let own = (0..KEYS).filter(|id| id % CLIENTS == client).map(|id| (id, (id, 0))).collect();
        let work = clients::run(world.clone(), client, own, kind.shard_key[0].path != "_id");
        let expected: Arc<Mutex<Documents>> = Arc::clone(&expected);
        Box::pin(async move {
            let documents = work.await;
            expected.lock().extend(documents);
        })
    };
    let mut topic = Topic::new(seed, flaw != Some(Flaw::ARecipientPublishesAtOnce));
    let endings = schedule(&world, (0..CLIENTS).map(client).collect(), &mut topic, seed);

    let (state, expected) = (&mut *world.state.lock(), expected.lock());
    state.spawned.clear();
    let published =
        topic.finish(&mut state.shards, state.now).map(|it| ["_id", "k", "n"].map(|field| it.get_i32(field).unwrap()));
    assert_eq!(
        published.map(|[id, key, count]| (id, (key, count))).collect::<Documents>(),
        *expected,
        "the change topic"
    );
    for (number, shard) in state.shards.iter().enumerate() {
        let ranges = ranges_of(&state.map, number);
        assert_eq!(ownership(shard, collection).ranges, ranges, "the catalog routes to the owners");
        let mut own = expected.clone();
        own.retain(|_, (key, _)| ranges.contains(&encoded(*key)));
        assert_eq!(visible(shard, collection), own, "each acknowledged write counts once");
        let count = |prefix: &[u8]| shard.replica.store.scan(&KeyRange::prefixed(prefix)).count();
        for (index, is_kept) in
            [(DOCUMENTS, true), (ID_INDEX, kind.indexes_ids()), (FIRST_INDEX, !kind.indexes.is_empty())]
        {
            assert_eq!(
                count(&layout::prefix(collection, index)),
                if is_kept { own.len() } else { 0 },
                "no copy is left"
            );
        }
        check_sizes(shard, collection);
        assert_eq!((count(layout::PARKED), shard.replica.is_vacant()), (0, ranges.is_empty()));
    }
    endings
}

#[test]
fn no_fault_in_a_migration_loses_or_repeats_a_write() {
    let run = |seed| {
        println!("seed {seed}");
        run(seed, None)
    };
    let endings: Vec<_> = seeds(SEEDS).flat_map(run).collect();
    let [done, failed] = [Phase::Done, Phase::Fail].map(|phase| endings.iter().filter(|&&it| it == phase).count());
    println!("{done} migrations were done, and {failed} failed");
    assert!(failed > 0 && done > 2 * failed);
}

#[test]
fn the_model_notices_each_planted_flaw() {
    for flaw in [
        Flaw::ReceiptsStayBehind,
        Flaw::StepsCountBeforeTheirCommit,
        Flaw::ALostPullIsAskedAgain,
        Flaw::ARecallOverridesTheHandOver,
        Flaw::NothingIsPulledOnceFrozen,
        Flaw::ARecipientPublishesAtOnce,
    ] {
        let is_noticed = |seed| catch_unwind(AssertUnwindSafe(|| run(seed, Some(flaw)))).is_err();
        assert!((0..10 * SEEDS).any(is_noticed), "{flaw:?}");
    }
}
