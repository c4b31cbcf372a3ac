use std::time::Duration;

use ballast_control::OwnerId;
use ballast_control::catalog::Edit;
use bytes::Bytes;
use kafka_protocol::ResponseError::{self, InvalidCommitOffsetSize, UnstableOffsetCommit};
use kafka_protocol::messages::SyncGroupRequest;
use kafka_protocol::protocol::StrBytes;

use super::classic::join_request;
use super::{Bench, GROUP, ORIGIN};
use crate::groups::{Caller, Committed, Committer, Coordinator, Group};

const DAY: Duration = Duration::from_secs(86_400);

impl Bench {
    pub(super) fn commit(
        &mut self,
        partition: (&str, i32),
        offset: i64,
        producer: Option<i64>,
    ) -> Result<(), ResponseError> {
        self.commit_until(partition, offset, producer, None)
    }

    fn commit_until(
        &mut self,
        partition: (&str, i32),
        offset: i64,
        producer: Option<i64>,
        expiry: Option<i64>,
    ) -> Result<(), ResponseError> {
        let (caller, topic) = (Caller::new("", &None), self.world.topic(partition.0).unwrap().id);
        let committer =
            Committer { caller, epoch: -1, producer: producer.map(|id| (id, 0)), knows_member_epochs: true };
        self.with(|group, step| {
            let committed =
                Committed { topic, offset, leader_epoch: 3, metadata: "é".into(), time: step.wall, expiry };
            group.commit(&committer, partition, committed, step)
        })
    }

    fn fetch(&self, partition: (&str, i32), require_stable: bool) -> Result<Option<i64>, ResponseError> {
        let Some(group) = self.coordinator.group(GROUP) else { return Ok(None) };
        Ok(group.offsets.get(partition, require_stable, &self.world)?.map(|committed| committed.offset))
    }

    fn offsets(&self) -> [Option<i64>; 2] {
        ["t1", "t2"].map(|topic| self.fetch((topic, 0), false).unwrap())
    }
}

#[test]
fn the_last_record_that_counts_is_the_offset_on_every_coordinator() {
    for seed in 0..200 {
        let mut bench = Bench::new(seed);
        // Each partition's writes, with the producers whose transactions are still open.
        let mut writes: [Vec<(i64, Option<i64>)>; 3] = Default::default();
        for offset in 0..150 {
            let (at, producer) = (bench.random.usize(..3), bench.random.i64(..).rem_euclid(3));
            match bench.random.u8(..20) {
                0 => drop(bench.fail_over()),
                1 => {
                    bench.with(Group::delete).ok();
                    writes = Default::default();
                }
                2 => {
                    bench.with(|group, step| group.delete_offsets([("t1", vec![at as i32])].into_iter(), step)).ok();
                    writes[at].clear();
                }
                action @ 3..8 => {
                    bench.end_transaction(producer, action < 6);
                    for writes in &mut writes {
                        writes.retain_mut(|(_, open)| open.take_if(|open| *open == producer).is_none() || action < 6);
                    }
                }
                action => {
                    let producer = (action < 14 && offset > 30).then_some(producer);
                    bench.commit(("t1", at as i32), offset, producer).unwrap();
                    writes[at].push((offset, producer));
                }
            }
            for (at, writes) in (0..).zip(&writes) {
                let last = writes.iter().rfind(|(_, open)| open.is_none()).map(|&(offset, _)| offset);
                let stable = writes.iter().all(|(_, open)| open.is_none()).then_some(last).ok_or(UnstableOffsetCommit);
                assert_eq!(
                    [false, true].map(|strict| bench.fetch(("t1", at), strict)),
                    [Ok(last), stable],
                    "seed {seed}"
                );
            }
        }
    }
}

#[test]
fn offsets_expire_unless_they_are_subscribed_to_and_the_group_goes_with_the_last() {
    let mut bench = Bench::new(0);
    let settings = [("group.initial.rebalance.delay.ms", "0"), ("offsets.retention.minutes", "60")];
    bench.edit(Edit::ConfigureBrokers(settings.map(|(name, value)| (name.into(), value.into())).into()));
    ["t1", "t2"].into_iter().for_each(|topic| bench.commit((topic, 0), 7, None).unwrap());
    let subscription = Bytes::from_static(b"\0\0\0\0\0\x01\0\x02t1\0\0\0\0");
    let request = join_request(&StrBytes::new(), &Some("i".into()), subscription).with_session_timeout_ms(1_800_000);
    let id =
        bench.with(|group, step| group.join(&request, ORIGIN, step)).unwrap().try_recv().unwrap().unwrap().member_id;
    let sync = SyncGroupRequest::default().with_member_id(id.clone()).with_generation_id(1);
    let minutes = |count: u64| Duration::from_secs(60 * count);
    for _ in 0..10 {
        bench.with(|group, step| group.sync(&sync, step)).unwrap();
        bench.pass(minutes(20));
    }
    assert_eq!(bench.offsets(), [Some(7), None]);
    bench.with(|group, step| group.leave(&[Caller::new(&id, &None)], step));
    bench.pass(minutes(30));
    bench.fail_over();
    bench.pass(minutes(29));
    assert_eq!(bench.offsets(), [Some(7), None]);
    bench.pass(minutes(11));
    assert_eq!((bench.state(), bench.coordinator.bytes()), ("Dead", 0));
}

#[test]
fn a_clients_own_expiry_is_stored_and_a_transaction_holds_an_offset() {
    let mut bench = Bench::new(0);
    bench.commit_until(("t1", 0), 1, None, Some(30 * 86_400_000)).unwrap();
    bench.commit(("t2", 0), 2, None).unwrap();
    bench.commit(("t2", 0), 3, Some(9)).unwrap();
    bench.fail_over();
    bench.pass(8 * DAY);
    assert_eq!(bench.offsets(), [Some(1), Some(2)]);
    bench.end_transaction(9, false);
    bench.pass(DAY);
    assert_eq!(bench.offsets(), [Some(1), None]);
    bench.pass(22 * DAY);
    assert_eq!(bench.state(), "Dead");
}

#[test]
fn only_a_tombstone_in_the_catalog_deletes_a_topics_offsets() {
    let mut bench = Bench::new(0);
    ["t1", "t2"].into_iter().for_each(|topic| bench.commit((topic, 0), 7, None).unwrap());
    bench.catalog = Default::default();
    bench.edit(Edit::DeleteTopic("t1".into(), OwnerId(1)));
    bench.put_topic("t1", 3, 1);
    assert_eq!(bench.offsets(), [None, Some(7)]);
    let held = bench.coordinator.bytes();
    bench.step(Coordinator::tick);
    bench.fail_over();
    assert!(bench.coordinator.bytes() < held && bench.offsets() == [None, Some(7)]);
}

#[test]
fn a_full_node_takes_no_new_offset_but_moves_those_that_it_has() {
    let mut bench = Bench::new(0);
    bench.commit(("t1", 0), 1, None).unwrap();
    bench.room = bench.coordinator.bytes();
    assert_eq!(bench.commit(("t2", 0), 1, None), Err(InvalidCommitOffsetSize));
    assert_eq!([None, Some(9)].map(|producer| bench.commit(("t1", 0), 2, producer)), [Ok(()); 2]);
}
