use ballast_control::Moment;
use ballast_control::catalog::{Cut, Deed, PageId, Phase};
use ballast_control::messages::{
    Answer, Blueprint, ChunkChange, ChunkReading, Ground, Parcel, Readings, Record, Seen, Survey, ToAgent, ToOperator,
    Undecided,
};

use super::chunk_changes::cut;
use super::*;
use crate::coordinator::Gauges;
use crate::{Outlook, Reception, Turn};

/// The world's catalog is the intended one.
struct Operator {
    world: World,
    stored: Catalog,
    reception: Reception,
    gauges: Gauges,
    now: Moment,
}

impl Operator {
    fn new() -> Self {
        let world = World::settled(&["StorageCluster demo nodes: 3"]);
        let mut it = Self {
            world,
            stored: Catalog::default(),
            reception: Reception::default(),
            gauges: Gauges::default(),
            now: Moment(0),
        };
        it.store();
        it.spread(0..3);
        it
    }

    fn ask(&mut self, change: TopicChange, probe: Result<(), String>) {
        self.send(Change::Topic("t".into(), change), probe);
    }

    fn send(&mut self, change: Change, probe: Result<(), String>) {
        let parcel = Parcel::new(1, &request(vec![change]));
        self.reception.heard(NodeId(0), &ToOperator::Request(parcel), self.now);
        assert!(self.turn(false).must_probe);
        self.reception.probed(probe);
    }

    fn turn(&mut self, has_started: bool) -> Turn {
        self.reception.step(Outlook {
            declared: has_started.then_some(&self.world.declared),
            stored: &self.stored,
            intended: has_started.then_some(&self.world.catalog),
            gauges: &self.gauges,
            now: self.now,
            wall_clock: 0,
        })
    }

    fn step(&mut self) -> Vec<Answer> {
        let turn = self.turn(true);
        turn.edits.into_iter().for_each(|edit| self.world.catalog.apply(edit));
        self.world.settle();
        let open = |(_, message)| if let ToAgent::Answer(parcel) = message { parcel.open().ok() } else { None };
        turn.answers.into_iter().filter_map(open).collect()
    }

    fn store(&mut self) {
        self.world.catalog = self.world.healthy().catalog;
        self.world.catalog.pages.values_mut().for_each(|page| std::sync::Arc::make_mut(page).version += 1);
        self.stored = self.world.catalog.clone();
    }

    fn spread(&mut self, nodes: std::ops::Range<u32>) {
        let applied = ToOperator::Applied(self.stored.pages.iter().map(|(&id, page)| (id, page.version)).collect());
        nodes.for_each(|node| self.reception.heard(NodeId(node), &applied, self.now));
    }
}

#[test]
fn an_answer_waits_for_the_store_the_voters_and_every_node_that_is_up() {
    let mut operator = Operator::new();
    operator.ask(create(&[]), Ok(()));
    assert_eq!([operator.step(), operator.step()], [[], []]);
    operator.stored = operator.world.catalog.clone();
    operator.spread(0..3);
    assert_eq!(operator.step(), []);
    operator.store();
    operator.spread(0..2);
    assert_eq!(operator.step(), []);
    operator.reception.lost(NodeId(2));
    assert!(matches!(&operator.step()[..], [Ok(outcomes)] if outcomes[0].is_ok()));
}

#[test]
fn a_topic_takes_one_change_at_a_time() {
    let mut operator = Operator::new();
    operator.ask(create(&[]), Ok(()));
    operator.ask(create(&[]), Ok(()));
    operator.ask(TopicChange::Delete(None), Ok(()));
    let mut grounds = Vec::new();
    for exists in [true, false, false] {
        let outcomes = operator.step().into_iter().flatten().flatten();
        grounds.extend(outcomes.map(|outcome| outcome.err().map(|denial| denial.ground)));
        assert_eq!(operator.world.catalog.topic("t").is_some(), exists);
        operator.store();
        operator.spread(0..3);
    }
    assert_eq!(grounds, [None, Some(Ground::Exists), None]);
}

#[test]
fn nothing_is_queued_without_the_store_or_for_a_client_that_gave_up() {
    let mut operator = Operator::new();
    operator.ask(create(&[]), Err("it is down".into()));
    assert_eq!(operator.step(), [Err(Undecided::Unavailable("it is down".into()))]);
    operator.ask(create(&[]), Ok(()));
    operator.now = operator.now + Duration::from_secs(60);
    assert_eq!(operator.step(), []);
    assert_eq!(operator.world.catalog.topic("t"), None);
}

#[test]
fn a_request_from_a_newer_build_fails_alone() {
    let mut operator = Operator::new();
    let parcel = Parcel { number: 1, sealed: ballast_control::envelope::seal(99, "news") };
    operator.reception.heard(NodeId(0), &ToOperator::Request(parcel), operator.now);
    assert!(matches!(&operator.step()[..], [Err(Undecided::Unavailable(cause))] if cause.contains("version 99")));
}

#[test]
fn a_rename_keeps_the_collection_whichever_pages_are_stored_before_a_crash() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut operator = Operator::new();
        let [source, target] = ["from", "to"].map(|name| {
            operator.world.ask(name, CollectionChange::Create(Blueprint::default())).unwrap();
            Seen::from(operator.world.collection(name).unwrap())
        });
        operator.store();
        let rename = CollectionChange::Rename { seen: source, to: shop("to"), replaces: Some(target) };
        operator.send(Change::Collection(shop("from"), rename), Ok(()));
        for _ in 0..random.u8(1..6) {
            operator.step();
            let pages = operator.world.catalog.pages.clone();
            operator.stored.pages.extend(pages.into_iter().filter(|_| random.bool()));
        }
        (operator.world.catalog, operator.reception) = (operator.stored.clone(), Reception::default());
        for _ in 0..3 {
            operator.step();
            operator.store();
        }
        let ids = ["from", "to"].map(|name| operator.world.collection(name).map(|collection| collection.id));
        let deleted: Vec<_> = operator.stored.bin().iter().map(|it| it.id()).collect();
        assert_eq!(operator.stored.tombstones().count(), 0, "seed {seed}");
        let is_done = (ids, &deleted[..]) == ([None, Some(source.id)], &[target.id]);
        assert!(is_done || (ids, &deleted[..]) == ([Some(source.id), Some(target.id)], &[]), "seed {seed}");
        assert_eq!(operator.stored.renames().count(), 0, "seed {seed}");
    }
}

#[test]
fn dropping_the_old_name_waits_for_the_rename_and_erases_nothing() {
    let mut operator = Operator::new();
    operator.world.ask("from", CollectionChange::Create(Blueprint::default())).unwrap();
    operator.store();
    let seen = Seen::from(operator.world.collection("from").unwrap());
    for change in [CollectionChange::Rename { seen, to: shop("to"), replaces: None }, CollectionChange::Drop(None)] {
        operator.send(Change::Collection(shop("from"), change), Ok(()));
    }
    let mut grounds = Vec::new();
    for _ in 0..5 {
        grounds.extend(operator.step().into_iter().flatten().flatten().map(|it| it.err().map(|it| it.ground)));
        operator.store();
        operator.spread(0..3);
    }
    assert_eq!((grounds, operator.stored.tombstones().count()), (vec![None, Some(Ground::Missing)], 0));
}

/// `from` has been renamed to `to`, and only the first step is stored.
fn midway_through_a_rename() -> Operator {
    let mut operator = Operator::new();
    operator.world.ask("from", CollectionChange::Create(Blueprint::default())).unwrap();
    let seen = Seen::from(operator.world.collection("from").unwrap());
    operator.world.ask("from", CollectionChange::Rename { seen, to: shop("to"), replaces: None }).unwrap();
    operator.store();
    operator
}

#[test]
fn a_rename_that_a_new_operator_ends_spares_the_next_collection_of_the_old_name() {
    let mut operator = midway_through_a_rename();
    operator.world.apply(&["Collection mine database: shop, name: from"]);
    operator.step();
    operator.store();
    operator.step();
    let (page, next) = (catalog::PageId::of_collection(&shop("from")), operator.world.collection("from").unwrap().id);
    operator.stored.pages.insert(page, operator.world.catalog.pages[&page].clone());
    assert_eq!(operator.stored.renames().count(), 1);

    (operator.world.catalog, operator.reception) = (operator.stored.clone(), Reception::default());
    for _ in 0..3 {
        operator.step();
        operator.store();
    }
    assert_eq!((operator.world.collection("from").unwrap().id, operator.stored.renames().count()), (next, 0));
}

#[test]
fn a_collection_that_is_erased_midway_through_a_rename_keeps_neither_name() {
    let mut operator = midway_through_a_rename();
    let id = operator.world.collection("to").unwrap().id;
    operator.world.catalog.apply(Edit::DeleteCollection(shop("to"), id));
    for _ in 0..3 {
        operator.step();
        operator.store();
    }
    assert_eq!((operator.stored.collections().count(), operator.stored.renames().count()), (0, 0));
}

impl Operator {
    fn with_sharded() -> Self {
        let mut it = Self { world: World::with_sharded(&["StorageCluster demo nodes: 3"]), ..Self::new() };
        it.store();
        it.spread(0..3);
        it
    }

    fn send_chunks(&mut self, change: ChunkChange) {
        self.send(Change::Chunks(self.world.chunk_map().collection().id, change), Ok(()));
    }

    /// Steps and stores for this long, and returns the denials among the outcomes.
    fn outcomes_within(&mut self, milliseconds: u64) -> Vec<Option<Ground>> {
        let mut outcomes = Vec::new();
        for _ in 0..milliseconds / 100 {
            outcomes.extend(self.step().into_iter().flat_map(Result::unwrap));
            self.now = self.now + Duration::from_millis(100);
            self.store();
            self.spread(0..3);
        }
        outcomes.into_iter().map(|outcome| outcome.err().map(|denial| denial.ground)).collect()
    }
}

#[test]
fn a_split_is_answered_once_it_is_stored_though_later_ones_are_not() {
    let mut operator = Operator::with_sharded();
    operator.send_chunks(ChunkChange::Split(vec![cut("m")]));
    assert_eq!([operator.step(), operator.step()], [[], []]);
    operator.store();
    operator.spread(0..3);
    let later = operator.world.chunk_map().split(vec![cut("t")], Deed::default()).unwrap();
    operator.world.catalog.apply(later);
    assert_eq!(operator.step(), [Ok(vec![Ok(Record::Nothing)])]);
}

#[test]
fn halving_waits_a_while_for_a_reading() {
    let mut operator = Operator::with_sharded();
    operator.send_chunks(ChunkChange::Halve(Vec::new()));
    assert_eq!([2000, 1000].map(|time| operator.outcomes_within(time)), [vec![], vec![Some(Ground::BadRange)]]);

    operator.send_chunks(ChunkChange::Halve(Vec::new()));
    assert_eq!(operator.outcomes_within(1000), []);
    let (collection, shard) = (operator.world.chunk_map().collection().id, operator.world.home_and_others()[0]);
    let chunks = vec![ChunkReading { middle: Some(cut("m")), ..ChunkReading::default() }];
    operator.gauges.record(Readings { groups: Vec::new(), surveys: vec![Survey { collection, shard, chunks }] });
    assert_eq!(operator.outcomes_within(300), [None]);
    assert_eq!(operator.world.chunk_map().containing(b"z").chunk.min, b"m");
}

#[test]
fn the_balancer_gives_way_to_a_client_for_as_long_as_it_may_come_back() {
    let mut operator = Operator::with_sharded();
    let [_, other, third] = operator.world.home_and_others();
    let of_balancer = operator.world.chunk_map().begin_move(&[], third, Deed::default()).unwrap();
    assert!(operator.reception.admits(&of_balancer));
    for (min, max, to, outcome) in [("t", None, other, None), ("m", Some("t"), third, Some(Ground::Busy))] {
        operator.send_chunks(ChunkChange::Move { min: cut(min), max: max.map(cut), to });
        assert_eq!(operator.outcomes_within(3000), [outcome]);
    }
    operator.send_chunks(ChunkChange::Migrated { id: Default::default(), phase: Phase::Done, failure: None });
    for (time, is_admitted) in [(1000, false), (2000, true)] {
        operator.outcomes_within(time);
        assert_eq!(operator.reception.admits(&of_balancer), is_admitted);
    }
}

#[test]
fn a_merge_across_segments_is_answered_once_it_has_happened() {
    let mut operator = Operator::with_sharded();
    for first in 0..10 {
        let cuts = (0..10).map(|second| Cut { key: vec![1 + first, second], document: vec![0; 6000] });
        operator.send_chunks(ChunkChange::Split(cuts.collect()));
        assert_eq!(operator.outcomes_within(800), [None]);
    }
    assert!(operator.stored.pages.contains_key(&PageId::Chunks(1)));
    operator.send_chunks(ChunkChange::MergeAll(operator.world.home_and_others()[0]));
    while operator.outcomes_within(100).is_empty() {}
    assert_eq!(operator.stored.chunks(operator.stored.collection(&shop("c")).unwrap()).count(), 1);
}
