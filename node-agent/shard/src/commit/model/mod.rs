//! Runs the real shards, drivers and resolvers under a seeded schedule. At any step a router can die, a leader can fail
//! and lose the end of its log, a message can be lost or come late, and the clock can jump.

mod world;

use std::sync::Arc;
use std::time::{Duration, Instant};

use ballast_control::catalog::KeyField;
use ballast_control::{OwnerId, key};
use ballast_query::{Value, document};
use bson::oid::ObjectId;
use bson::{RawDocument, RawDocumentBuf, rawdoc};
use parking_lot::Mutex;

use self::world::{State, World};
use super::driver::{Courier, complete_move, insert_in_order};
use super::records;
use super::resolver::resolve;
use crate::execute::Execution;
use crate::holding::{Holding, Ownership};
use crate::layout;
use crate::played::{Shard, Task, poll_one, seeds};
use crate::protocol::*;
use crate::store::Source;
use ballast_control::key::{KeyRange, RangeSet};

const SHARDS: i32 = 3;
const SEEDS: u64 = 150;
/// The `_id` of the document that moves, and of one on each shard that inserts collide with.
const MOVER: i32 = -1;
const TAKEN: i32 = -2;

impl World {
    fn write_of(&self, retry: Option<Retry>, statements: Vec<(u32, Statement)>) -> Write {
        Write { retry, ordered: true, ..Write::new(self.collection, 0, statements) }
    }

    fn documents(&self) -> Vec<RawDocumentBuf> {
        let range = KeyRange::prefixed(&layout::document(self.collection, &[], &[]));
        let state = self.state.lock();
        let pairs = state.shards.iter().flat_map(|shard| shard.replica.store.scan(&range));
        let as_sent = |stored: &RawDocument| stored.get_document("is").unwrap_or(stored).to_owned();
        pairs.map(|pair| as_sent(document(&pair.unwrap().1).unwrap())).collect()
    }

    /// How many of the documents an ordered insert reports as inserted.
    async fn insert(&self, retry: Option<Retry>, documents: &[RawDocumentBuf]) -> Result<usize, Failure> {
        let insert = |at: usize| (at as u32, Statement::Insert(documents[at].clone().into_bytes().into()));
        let mut done = 0;
        while done < documents.len() {
            let of_shard =
                |shard| (done..documents.len()).filter(|&at| home(&documents[at]) == shard).map(insert).collect();
            let writes = shard_ids().map(|shard| (shard, self.write_of(retry, of_shard(shard))));
            let writes = writes.filter(|(_, write)| !write.statements.is_empty()).collect();
            done = (insert_in_order(self, writes).await?.cut as usize).clamp(done, documents.len());
            let Some(next) = documents.get(done) else { break };
            match self.deliver(home(next), &self.write_of(retry, vec![insert(done)])).await?.outcomes[..] {
                [Outcome::Failed(_)] => break,
                _ => done += 1,
            }
        }
        Ok(done)
    }

    /// Counts one change of the moving document if it is on `shard`, and gives it the shard key `key`.
    async fn change(&self, retry: Retry, shard: OwnerId, key: OwnerId) -> Result<Outcome, Failure> {
        let filter = rawdoc! { "_id": MOVER }.into_bytes().into();
        let spec = rawdoc! { "$set": { "k": key.0 as i32 }, "$inc": { "n": 1 } }.into_bytes().into();
        let change = Change {
            selection: Selection { filter, ranges: ranges_of(shard), ..Selection::default() },
            update: Some(Modification { spec, is_pipeline: false, array_filters: None }),
            is_alone: true,
            ..Change::default()
        };
        let write = self.write_of(Some(retry), vec![(0, Statement::Change(Box::new(change)))]);
        match self.deliver(shard, &write).await?.outcomes.remove(0) {
            Outcome::Leaving { txn, document } => {
                Ok(complete_move(self, (&write, 0), (txn, document), key).await?.outcomes.remove(0))
            }
            outcome => Ok(outcome),
        }
    }
}

fn shard_ids() -> impl Iterator<Item = OwnerId> {
    (0..SHARDS as u64).map(OwnerId)
}

fn home(document: &RawDocument) -> OwnerId {
    OwnerId(document.get_i32("k").unwrap() as u64)
}

fn ranges_of(shard: OwnerId) -> RangeSet {
    let mut encoded = Vec::new();
    key::encode(Value::Int64(shard.0 as i64), &mut encoded);
    [KeyRange::prefixed(&encoded)].into_iter().collect()
}

fn retry(world: &World, client: u8, transaction: i64) -> Retry {
    let session = u128::from(world.collection.0) << 8 | u128::from(client);
    Retry { session: session.to_be_bytes(), transaction }
}

/// Inserts a batch that may hold a duplicate, and checks that exactly the part before it is stored when it is answered.
async fn inserter(world: World, client: u8, mut random: fastrand::Rng) -> (Vec<RawDocumentBuf>, Option<usize>) {
    // Large ones make a shard take several turns.
    let padding = "x".repeat(if random.u8(..5) == 0 { 270_000 } else { 0 });
    let new = |id| rawdoc! { "_id": id, "k": random.i32(0..SHARDS), "padding": padding.as_str() };
    let mut documents: Vec<_> = (100 * i32::from(client)..).take(10).map(new).collect();
    let valid = random.usize(1..20).min(documents.len());
    if valid < documents.len() {
        documents[valid] = if random.bool() {
            documents[0].clone()
        } else {
            rawdoc! { "_id": TAKEN, "k": 1 }
        };
    }
    let retry = Some(retry(&world, client, 1));
    let with_fresh_ids = || async {
        let fresh =
            |new: &RawDocumentBuf| rawdoc! { "_id": ObjectId::new(), "k": home(new).0 as i32, "is": new.clone() };
        world.insert(retry, &documents.iter().map(fresh).collect::<Vec<_>>()).await
    };
    let answer = match random.u8(..3) {
        // As when the server makes them: only receipts can then stop a repeat.
        0 if valid == documents.len() => Some(world.until_answered(with_fresh_ids).await),
        0 | 1 => Some(world.until_answered(|| world.insert(retry, &documents)).await),
        _ => world.mortal(world.insert(None, &documents)).await.ok(),
    };
    documents.truncate(valid);
    if let Some(answer) = answer {
        assert_eq!(answer, valid, "an insert is answered as if nothing had failed");
    }
    (documents, answer)
}

async fn mover(world: World, client: u8, mut random: fastrand::Rng) {
    for transaction in 0..6 {
        let [shard, key] = [(); 2].map(|()| OwnerId(random.u64(..SHARDS as u64)));
        let change = || world.change(retry(&world, client, transaction), shard, key);
        let outcome = world.until_answered(change).await;
        assert_eq!(world.until_answered(change).await, outcome, "a retry gets the first answer");
        assert!([Outcome::ONE_CHANGE, Outcome::NO_MATCH].contains(&outcome), "{outcome:?}");
        world.state.lock().changes += i32::from(outcome == Outcome::ONE_CHANGE);
    }
}

/// Readers find the moving document once: in a store, or as an arrival that they wait for.
fn check_mover(world: &World) {
    let state = world.state.lock();
    let stores = || state.shards.iter().map(|shard| &*shard.replica.store);
    let mut id = Vec::new();
    key::encode(Value::Int32(MOVER), &mut id);
    let stored = stores().filter_map(|store| store.get(&layout::id_entry(world.collection, &id)).unwrap()).count();
    let is_arriving = || stores().flat_map(|store| records::parts(store, None)).any(|part| part.unwrap().1.is_arrival);
    assert!(stored == 1 || (stored == 0 && is_arriving()), "the moving document is stored {stored} times");
}

fn run(world: &World, seed: u64) -> i32 {
    let mut random = fastrand::Rng::with_seed(seed);
    let batches = Arc::new(Mutex::new(Vec::new()));
    let mut clients: Vec<Task> = Vec::new();
    for client in 0..2 {
        let (insert, batches) = (inserter(world.clone(), client, random.fork()), batches.clone());
        clients.push(Box::pin(async move {
            let batch = insert.await;
            batches.lock().push(batch);
        }));
        clients.push(Box::pin(mover(world.clone(), 2 + client, random.fork())));
    }
    let mut others: Vec<Task> = Vec::new();
    for step in 0.. {
        assert!(step < 200_000, "the commits never settle");
        let has_faults = step < 4000 && !clients.is_empty();
        let (shard, at) = (random.usize(..SHARDS as usize), random.usize(..1000));
        let mut state = world.state.lock();
        state.has_faults = has_faults;
        others.append(&mut state.spawned);
        match random.u32(..400) {
            0 if has_faults => state.shards[shard].fail_over(at % 3),
            1..4 => state.now += Duration::from_secs(at as u64 % 4),
            4..12 => {
                let is_settled =
                    |shard: &Shard| shard.replica.commits.is_idle(shard.epoch) && shard.end == shard.commit;
                if clients.is_empty() && others.is_empty() && state.shards.iter().all(is_settled) {
                    break;
                }
                if !state.shards[shard].replica.commits.is_idle(state.shards[shard].epoch) {
                    let world = world.clone();
                    others.push(Box::pin(async move { resolve(&world, OwnerId(shard as u64)).await }));
                }
            }
            12..100 if !state.shards[shard].uncommitted.is_empty() => {
                state.shards[shard].commit(1);
                drop(state);
                check_mover(world);
            }
            draw => {
                drop(state);
                poll_one(if draw % 3 == 0 { &mut clients } else { &mut others }, at);
            }
        }
    }
    let stored = world.documents();
    let mut inserted = 0;
    for (documents, answer) in batches.lock().iter() {
        let prefix = documents.iter().take_while(|new| stored.contains(new)).count();
        assert!(!documents[prefix..].iter().any(|new| stored.contains(new)), "an ordered insert leaves no gap");
        assert!(answer.is_none_or(|answer| answer == prefix), "what was acknowledged is stored");
        inserted += prefix;
    }
    assert_eq!(stored.len(), inserted + SHARDS as usize + 1, "nothing is repeated, or follows an error");
    let state = world.state.lock();
    let counts: Vec<_> = stored.iter().filter_map(|stored| stored.get_i32("n").ok()).collect();
    assert_eq!(counts, [state.changes], "each acknowledged change counts once");
    for store in state.shards.iter().map(|shard| &*shard.replica.store) {
        assert_eq!(records::parts(store, None).count() + records::decisions(store).count(), 0, "all is forgotten");
    }
    state.changes
}

#[test]
fn no_fault_loses_or_repeats_a_write_across_shards() {
    let dir = tempfile::tempdir().unwrap();
    let open = |seed: u64, id: OwnerId| Shard::open(dir.path().join(format!("{seed}-{id}")));
    let (mut shards, mut changes) = (Vec::new(), 0);
    for seed in seeds(SEEDS) {
        println!("seed {seed}");
        // Opening stores is slow, and so is scanning past the deleted records of many seeds.
        if shards.is_empty() || seed % 20 == 0 {
            shards = shard_ids().map(|id| open(seed, id)).collect();
        }
        let (collection, now) = (OwnerId(seed), Instant::now());
        for (id, shard) in shard_ids().zip(&mut shards) {
            let ownership = Ownership::new(vec![KeyField { path: "k".into(), hashed: false }], ranges_of(id));
            shard.replica.holdings.insert(collection, Arc::new(Holding::from(ownership)));
            let first = [rawdoc! { "_id": TAKEN, "k": id.0 as i32 }, rawdoc! { "_id": MOVER, "k": 0, "n": 0 }];
            let inserts =
                first.into_iter().filter(|new| home(new) == id).map(|new| Statement::Insert(new.into_bytes().into()));
            let write = Write::new(collection, 0, (0..).zip(inserts).collect());
            shard.take_turn(id, &mut Execution::new(&write), now).unwrap();
            shard.fail_over(1);
        }
        let random = fastrand::Rng::with_seed(!seed);
        let state = State { shards, random, now, has_faults: true, spawned: Vec::new(), changes: 0 };
        let world = World { state: Arc::new(Mutex::new(state)), collection };
        changes += run(&world, seed);
        shards = std::mem::take(&mut world.state.lock().shards);
    }
    assert!(changes > 0);
}
