use std::time::Instant;

use ballast_control::OwnerId;
use ballast_control::key::{KeyRange, RangeSet};
use bson::rawdoc;

use super::steps::{Clearing, Routing};
use super::{Next, Route, items};
use crate::draft::Draft;
use crate::entry::Operation;
use crate::execute::Execution;
use crate::holding::{Holding, Ownership};
use crate::index::IndexChanges;
use crate::played::Shard;
use crate::protocol::{Concern, Failure, Statement, Write};
use crate::store::Source;
use crate::write::{Job, Proof, Turn};

const SHARD: OwnerId = OwnerId(1);
const COLLECTION: OwnerId = OwnerId(2);

struct Holds(Holding);

impl Job for Holds {
    fn turn(&mut self, draft: &mut Draft<'_>) -> Result<Turn, Failure> {
        draft.log(COLLECTION, Operation::Hold(self.0.clone()), IndexChanges::default(), None);
        Ok(Turn::Done)
    }

    fn concern(&self) -> Concern {
        Concern::default()
    }

    fn proof(&self) -> Proof {
        Proof::None
    }
}

fn run(shard: &mut Shard, mut job: impl Job) -> Turn {
    loop {
        let (turn, _) = shard.take_turn(SHARD, &mut job, Instant::now()).unwrap();
        shard.commit(usize::MAX);
        if turn != Turn::More {
            return turn;
        }
    }
}

fn name_topic(shard: &mut Shard, topic: Option<&str>) {
    let whole = Ownership::new(Vec::new(), RangeSet::from_iter([KeyRange::default()]));
    run(shard, Holds(Ownership { change_topic: topic.map(str::to_owned), ..whole }.into()));
}

fn insert(shard: &mut Shard, ids: impl IntoIterator<Item = i32>) {
    let statements = ids.into_iter().map(|id| Statement::Insert(rawdoc! { "_id": id }.into_bytes().into()));
    run(shard, Execution::new(&Write::new(COLLECTION, 0, (0..).zip(statements).collect())));
}

/// The `_id` of each change, with the number of partitions that it is spread over.
fn routed(shard: &mut Shard, topic: &str, id: u64, partitions: u32) -> Vec<(i32, u32)> {
    let route = Route { topic: OwnerId(id), partitions };
    run(shard, Routing(topic, route));
    let queue = &shard.replica.outboxes.0[topic];
    let change = |number| match items::read(&*shard.replica.store, topic, queue.stretch(number, route).unwrap(), 0) {
        Ok(Next::Changes(it, count)) => (it[0].event(SHARD).unwrap().document_key.get_i32("_id").unwrap(), count),
        _ => panic!("item {number} is no change"),
    };
    queue.numbers.clone().map(change).collect()
}

#[test]
fn a_change_goes_to_the_topic_of_its_time_and_outlives_its_collection_and_a_restart() {
    let dir = tempfile::tempdir().unwrap();
    let mut shard = Shard::open(dir.path().join("shard"));
    for (id, topic) in (0..).zip([None, Some("a"), Some("b"), Some("a"), None, Some("b")]) {
        name_topic(&mut shard, topic);
        insert(&mut shard, [id]);
    }
    run(&mut shard, Holds(Holding::Dropped));
    shard.replica.store.flush().unwrap();
    let end = shard.end;
    drop(shard);

    let mut shard = Shard { commit: end, end, ..Shard::open(dir.path().join("shard")) };
    assert_eq!(routed(&mut shard, "a", 7, 1), [(1, 1), (3, 1)]);
    assert_eq!(routed(&mut shard, "b", 8, 1), [(2, 1), (5, 1)]);
    for topic in ["a", "b"] {
        assert!(!shard.replica.is_vacant());
        assert_eq!(run(&mut shard, Clearing::new(topic, u64::MAX)), Turn::Blocked, "nothing is delivered");
        shard.replica.outboxes.0.get_mut(topic).unwrap().delivered = u64::MAX;
        assert_eq!(run(&mut shard, Clearing::new(topic, u64::MAX)), Turn::Done);
    }
    assert!(shard.replica.is_vacant() && shard.replica.outboxes.0.is_empty());
    assert_eq!(shard.replica.store.scan(&KeyRange { min: vec![20], max: Some(vec![22]) }).count(), 0);
}

#[test]
fn a_change_keeps_its_partition_whatever_a_later_leader_knows_of_the_topic() {
    let dir = tempfile::tempdir().unwrap();
    let mut shard = Shard::open(dir.path().join("shard"));
    name_topic(&mut shard, Some("a"));
    insert(&mut shard, [0]);
    assert_eq!(routed(&mut shard, "a", 7, 2), [(0, 2)]);
    insert(&mut shard, [1]);
    assert_eq!(routed(&mut shard, "a", 7, 4), [(0, 2), (1, 2)], "the topic has grown");
    insert(&mut shard, [2]);
    assert_eq!(routed(&mut shard, "a", 7, 2), [(0, 2), (1, 2), (2, 4)], "the leader's catalog is old");
    assert_eq!(routed(&mut shard, "a", 8, 3), [(0, 3), (1, 3), (2, 3)], "the topic is another");
    assert_eq!(routed(&mut shard, "a", 7, 4), [(0, 2), (1, 2), (2, 4)], "the first is back");
}
