//! Splits, merges, moves, recuts, renames and drops through the real coordinator and reception. Writes are lost, land
//! late or go unconfirmed, and operators are replaced while the old ones run on.

mod takeovers;
mod truth;

use std::sync::Arc;

use ballast_control::Moment;
use ballast_control::catalog::{Chunk, ChunkError, ChunkMap, Collection, Deed, Page, PageId};
use ballast_control::key::KeyRange;
use ballast_control::messages::{ChunkChange, Parcel, ToOperator};
use fastrand::Rng;
use truth::{PLACES, SHARDS, Truth, cut};

use super::*;
use crate::coordinator::{Action, Coordinator, Gauges, Patience, StoreReply, StoreRequest};
use crate::{Outlook, Reception};

const NAMES: [&str; 3] = ["a", "b", "c"];

struct Operator {
    coordinator: Coordinator,
    reception: Reception,
    pending: Vec<StoreRequest>,
}

struct Model {
    random: Rng,
    declared: Declared,
    now: Moment,
    /// The last is the active one.
    operators: Vec<Operator>,
    /// What a crash would leave. A page's token is its number in `revisions`.
    store: Catalog,
    revisions: std::collections::BTreeMap<PageId, u64>,
    /// Swaps that were reported as failed, and may yet land.
    late: Vec<StoreRequest>,
    truth: Truth,
}

impl Model {
    fn new(seed: u64) -> Self {
        let mut model = Self {
            random: Rng::with_seed(seed),
            declared: World::new(&["StorageCluster demo nodes: 3"]).declared,
            now: Moment(0),
            operators: Vec::new(),
            store: Catalog::default(),
            revisions: Default::default(),
            late: Vec::new(),
            truth: Truth::default(),
        };
        model.take_over();
        model
    }

    fn take_over(&mut self) {
        let coordinator = Coordinator::new(ClusterId(7), Patience::default());
        self.operators.push(Operator { coordinator, reception: Reception::default(), pending: Vec::new() });
        if self.operators.len() > 2 {
            self.late.extend(self.operators.remove(0).pending);
        }
    }

    fn step(&mut self, has_faults: bool) {
        self.now = self.now + Duration::from_millis(50);
        if has_faults && self.random.u32(..60) == 0 {
            self.take_over();
        }
        if !self.late.is_empty() && self.random.u32(..8) == 0 {
            let request = self.late.swap_remove(self.random.usize(..self.late.len()));
            self.serve(request);
        }
        for at in 0..self.operators.len() {
            if has_faults {
                self.balance(at);
                self.act_as_client(at);
            }
            self.act_as_shards(at);
            self.run(at);
            for request in std::mem::take(&mut self.operators[at].pending) {
                self.answer(at, request, has_faults);
            }
        }
    }

    fn run(&mut self, at: usize) {
        let Operator { coordinator, reception, pending } = &mut self.operators[at];
        let turn = reception.step(Outlook {
            declared: Some(&self.declared),
            stored: coordinator.stored(),
            intended: coordinator.intended(),
            gauges: &Gauges::default(),
            now: self.now,
            wall_clock: 0,
        });
        coordinator.edit(turn.edits);
        reception.probed(Ok(()));
        coordinator.found_volumes(Vec::new());
        let requests = coordinator.step(self.now).into_iter();
        pending.extend(requests.filter_map(|it| if let Action::Store(request) = it { Some(request) } else { None }));
    }

    fn answer(&mut self, at: usize, request: StoreRequest, has_faults: bool) {
        let failure = match request {
            StoreRequest::List => StoreReply::ListFailed,
            StoreRequest::Read(page) | StoreRequest::Swap { page, .. } => StoreReply::Failed(page),
        };
        let reply = match self.random.u32(..40) + if has_faults { 0 } else { 40 } {
            0 => failure,
            1 => (self.serve(request), failure).1,
            2 => (self.late.push(request), failure).1,
            3..20 => return self.operators[at].pending.push(request),
            _ => self.serve(request),
        };
        let coordinator = &mut self.operators[at].coordinator;
        coordinator.store_replied(reply, self.now);
        if coordinator.intended().is_some() {
            // This is what agents are sent.
            truth::assert_whole(coordinator.stored());
        }
    }

    fn serve(&mut self, request: StoreRequest) -> StoreReply {
        let read = |id: PageId| Some((self.revisions.get(&id)?.to_string(), Page::clone(&self.store.pages[&id])));
        match request {
            StoreRequest::List => {
                let pages = self.store.pages.keys().filter_map(|&id| read(id).map(|(token, page)| (id, token, page)));
                StoreReply::Listed(pages.collect())
            }
            StoreRequest::Read(id) => StoreReply::Read(id, read(id).map(|(token, page)| (token, Box::new(page)))),
            StoreRequest::Swap { page, expected, .. } if expected != self.revisions.get(&page).map(u64::to_string) => {
                StoreReply::Failed(page)
            }
            StoreRequest::Swap { page, content, .. } => {
                self.store.pages.insert(page, Arc::clone(&content));
                self.truth.check(&self.store);
                let revision = self.revisions.entry(page).or_default();
                *revision += 1;
                StoreReply::Swapped(page, revision.to_string())
            }
        }
    }

    /// Several edits from one map, on different chunks and shards.
    fn balance(&mut self, at: usize) {
        let Some(catalog) = self.operators[at].coordinator.intended().cloned() else { return };
        let Some(collection) = catalog.collection(&shop(NAMES[self.random.usize(..NAMES.len())])) else { return };
        let (map, mut touched, mut edits) = (catalog.chunks(collection), Vec::<KeyRange>::new(), Vec::new());
        for _ in 0..self.random.usize(..8) {
            let place = self.random.u16(1..PLACES);
            let parts: Vec<_> = map.starting_at(&cut(place).key).take(self.random.usize(1..5)).collect();
            let range = KeyRange { min: parts[0].chunk.min.clone(), max: parts[parts.len() - 1].range().max };
            if !touched.iter().any(|other| other.overlaps(&range)) {
                edits.extend(self.edit_of(map, place, &range).ok());
                touched.push(range);
            }
        }
        self.operators[at].coordinator.edit(edits);
    }

    fn edit_of(&mut self, map: ChunkMap, place: u16, range: &KeyRange) -> Result<Edit, ChunkError> {
        let (id, key, deed) = (map.collection().id, cut(place).key, Deed::default());
        match self.random.u32(..10) {
            0..6 => map.split(vec![cut(place)], deed).inspect(|_| self.truth.allow_split(id, key)),
            6..8 => map.merge(range.clone(), deed).inspect(|_| self.truth.allow_merge(map, range)),
            8 => map.mark_jumbo(&key, self.random.bool()),
            _ => {
                let other = (map.containing(&key).chunk.shard.0 + self.random.u64(1..SHARDS)) % SHARDS;
                map.begin_move(&key, OwnerId(other), deed)
            }
        }
    }

    fn act_as_client(&mut self, at: usize) {
        let Some(catalog) = self.operators[at].coordinator.intended() else { return };
        let [name, other] = [(); 2].map(|()| shop(NAMES[self.random.usize(..NAMES.len())]));
        let change = match (catalog.collection(&name), self.random.u32(..200)) {
            (None, 0..40) if !catalog.is_renaming(&name) => {
                let (id, chunk) = (self.truth.found(), Chunk::new(cut(0), OwnerId(0)));
                let collection = Collection::new(id, name, Vec::new(), vec![chunk]);
                return self.operators[at].coordinator.edit([Edit::PutCollection(collection)]);
            }
            (Some(_), 0) if name.collection == "c" => CollectionChange::Drop(None),
            (Some(source), 1..4) if catalog.collection(&other).is_none() || other.collection == "c" => {
                let replaces = catalog.collection(&other).map(Into::into);
                CollectionChange::Rename { seen: source.into(), to: other, replaces }
            }
            _ => return,
        };
        self.send(at, Change::Collection(name, change));
    }

    fn act_as_shards(&mut self, at: usize) {
        let coordinator = &self.operators[at].coordinator;
        let seen = coordinator.stored().migrations().filter(|_| coordinator.intended().is_some());
        for migration in seen.cloned().collect::<Vec<_>>() {
            if self.random.u32(..4) == 0 {
                let phase = self.truth.advance(&migration, &mut self.random);
                let report = ChunkChange::Migrated { id: migration.id, phase, failure: None };
                self.send(at, Change::Chunks(migration.collection, report));
            }
        }
    }

    fn send(&mut self, at: usize, change: Change) {
        let request = Request { patience: Duration::from_secs(2), ..request(vec![change]) };
        self.operators[at].reception.heard(NodeId(0), &ToOperator::Request(Parcel::new(0, &request)), self.now);
    }

    fn calm_down(&mut self) {
        self.operators.drain(..self.operators.len() - 1).for_each(drop);
        self.take_over();
        self.operators.remove(0);
        (0..120).for_each(|_| self.step(false));
    }
}

#[test]
fn every_state_between_writes_is_valid_and_all_work_ends() {
    let (mut segment_pages, mut moves) = (0, 0);
    for seed in 0..std::env::var("SEEDS").map_or(5, |seeds| seeds.parse().unwrap()) {
        println!("seed {seed}");
        let mut model = Model::new(seed);
        (0..1200).for_each(|_| model.step(true));
        model.calm_down();
        let store = model.store.clone();
        assert_eq!((store.migrations().count(), store.renames().count()), (0, 0));
        assert_eq!(store.segment_edits(&store), []);
        for map in store.records().map(|it| store.chunks(it)) {
            assert!(map.iter().all(|extent| map.mark_jumbo(&extent.chunk.min, true).is_ok()), "a chunk stays frozen");
        }
        segment_pages += store.pages.range(PageId::Chunks(0)..).count();
        moves += model.truth.moves();

        let drops = store.records().map(|it| Edit::DeleteCollection(it.namespace.clone(), it.id));
        model.operators[0].coordinator.edit(drops);
        (0..20).for_each(|_| model.step(false));
        assert!(model.store.pages.values().all(|page| page.segments.is_empty()));
    }
    assert!(segment_pages > 15 && moves > 100, "only {segment_pages} pages of segments and {moves} moves");
}
