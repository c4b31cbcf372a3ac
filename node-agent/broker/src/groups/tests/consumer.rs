use std::collections::BTreeSet;
use std::time::Duration;

use ballast_control::OwnerId;
use ballast_control::catalog::Edit;
use kafka_protocol::ResponseError::UnknownMemberId;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, SyncGroupRequest, TopicName};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::classic::join_request;
use super::{Bench, GROUP, ORIGIN};
use crate::error::Failure;
use crate::groups::{Group, check_heartbeat};

const SECOND: Duration = Duration::from_secs(1);
const SESSION: Duration = Duration::from_secs(45);

type Partitions = BTreeSet<(Uuid, i32)>;

#[derive(Default)]
struct Client {
    id: String,
    instance: Option<String>,
    topics: Vec<&'static str>,
    pattern: &'static str,
    assignor: &'static str,
    epoch: i32,
    /// It takes up what it was told only later.
    told: Partitions,
    owned: Partitions,
    sends_all: bool,
}

impl Client {
    fn new(number: usize) -> Self {
        let (id, instance) = (fastrand::u64(..).to_string(), (number < 2).then(|| number.to_string()));
        Self { id, instance, topics: vec!["t1", "t2"], assignor: "uniform", ..Self::default() }
    }

    fn heartbeat(&mut self, bench: &mut Bench, hears: bool) -> Result<(), Failure> {
        let sends_all = self.sends_all || self.epoch == 0;
        // The protocol trusts a client to report all that it may yet take up.
        self.owned.extend(self.told.iter().filter(|_| sends_all));
        let owned =
            self.owned.iter().map(|&(id, at)| TopicPartitions::default().with_topic_id(id).with_partitions(vec![at]));
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(kafka_protocol::messages::GroupId(GROUP.into()))
            .with_member_id(self.id.clone().into())
            .with_instance_id(self.instance.clone().map(Into::into))
            .with_member_epoch(self.epoch)
            .with_rebalance_timeout_ms(if sends_all { 60_000 } else { -1 })
            .with_subscribed_topic_names(
                sends_all.then(|| self.topics.iter().map(|&name| TopicName(name.into())).collect()),
            )
            .with_subscribed_topic_regex(sends_all.then(|| self.pattern.into()))
            .with_server_assignor(sends_all.then(|| self.assignor.into()))
            // As real clients do, it reports what it has once it has done as it was told.
            .with_topic_partitions((sends_all || self.owned == self.told).then(|| owned.collect()));
        check_heartbeat(&request, 1).unwrap();
        let reply = bench.with(|group, step| group.consumer_heartbeat(&request, ORIGIN, step));
        // Java then sends every field, and librdkafka only those that it has changed.
        self.sends_all = !hears && (sends_all || bench.random.bool());
        let (true, reply) = (hears, reply?) else { return Ok(()) };
        self.epoch = reply.member_epoch;
        if let Some(assignment) = reply.assignment {
            let topics = assignment.topic_partitions.iter();
            self.told = topics.flat_map(|topic| topic.partitions.iter().map(|&at| (topic.topic_id, at))).collect();
        }
        Ok(())
    }

    /// After an error it releases everything, and joins again.
    fn act(&mut self, bench: &mut Bench, hears: bool) {
        if self.heartbeat(bench, hears).is_err() {
            (self.epoch, self.told, self.owned) = Default::default();
        }
    }
}

/// Everybody does as told until nothing changes.
fn settle(bench: &mut Bench, clients: &mut [Client]) {
    for _ in 0..6 {
        for client in &mut *clients {
            client.owned = client.told.clone();
            client.act(bench, true);
        }
        bench.pass(SECOND);
    }
}

fn loads(clients: &[Client]) -> Vec<usize> {
    clients.iter().map(|client| client.owned.len()).collect()
}

#[test]
fn no_partition_ever_has_two_owners_and_all_end_up_owned() {
    for seed in 0..100 {
        let mut bench = Bench::new(seed);
        let mut clients: Vec<_> = (0..5).map(Client::new).collect();
        let (mut size, mut third) = (5, 3);
        for _ in 0..300 {
            let number = bench.random.usize(..5);
            let client = &mut clients[number];
            match bench.random.u8(..50) {
                0 => bench.fail_over_unchanged(),
                1 | 2 => {
                    client.epoch = if client.instance.is_some() { -2 } else { -1 };
                    client.act(&mut bench, true);
                    *client = Client::new(number);
                }
                3 | 4 => {
                    client.topics = ["t1", "t2", "t3"].into_iter().filter(|_| bench.random.bool()).collect();
                    client.pattern = bench.random.choice(["", "t[23]"]).unwrap();
                    (client.assignor, client.sends_all) = (bench.random.choice(["uniform", "range"]).unwrap(), true);
                }
                5 => {
                    size += 1;
                    bench.put_topic("t1", 1, size);
                }
                6 => {
                    bench.edit(Edit::DeleteTopic("t3".into(), OwnerId(third)));
                    third += 1;
                    bench.put_topic("t3", third, 2);
                }
                7..11 => client.act(&mut bench, false),
                11..25 => client.owned = client.told.clone(),
                _ => client.act(&mut bench, true),
            }
            let all: BTreeSet<_> = clients.iter().flat_map(|client| &client.owned).collect();
            assert_eq!(all.len(), loads(&clients).iter().sum::<usize>(), "seed {seed}");
        }
        (clients[4].topics, clients[4].sends_all) = (vec!["t1", "t2", "t3"], true);
        // Long enough for the members that were left behind to expire.
        (0..10).for_each(|_| settle(&mut bench, &mut clients));
        let all: u32 = bench.world.topics.all().iter().map(|topic| topic.partitions).sum();
        assert_eq!((bench.state(), loads(&clients).iter().sum()), ("Stable", all as usize), "seed {seed}");
        bench.fail_over_unchanged();
        let written = bench.log.len();
        settle(&mut bench, &mut clients);
        assert_eq!(bench.log.len(), written, "seed {seed}");
        bench.pass(SESSION);
        assert!(["Empty", "Dead"].contains(&bench.state()));
    }
}

#[test]
fn uniform_is_balanced_and_moves_only_what_a_newcomer_gets_or_a_leaver_had() {
    let mut bench = Bench::new(0);
    bench.put_topic("t1", 1, 61);
    let mut clients = Vec::new();
    for number in 2..40 {
        let leaves = number > 25;
        if leaves {
            let mut leaver: Client = clients.swap_remove(bench.random.usize(..clients.len()));
            leaver.epoch = -1;
            leaver.act(&mut bench, true);
        }
        let before: Vec<_> = clients.iter().map(|client| client.owned.clone()).collect();
        clients.extend((!leaves).then(|| Client::new(number)));
        settle(&mut bench, &mut clients);
        let (loads, fair) = (loads(&clients), 64 / clients.len());
        assert!(loads.iter().all(|load| (fair..=fair + 1).contains(load)) && loads.iter().sum::<usize>() == 64);
        let is_sticky = |(old, new): (&Partitions, &Client)| {
            if leaves { old.is_subset(&new.owned) } else { new.owned.is_subset(old) }
        };
        assert!(before.iter().zip(&clients).all(is_sticky));
    }
}

#[test]
fn uniform_leaves_no_partition_that_a_far_less_loaded_member_could_take() {
    for seed in 0..100 {
        let mut bench = Bench::new(seed);
        bench.put_topic("t3", 3, 17);
        let mut clients: Vec<_> = (0..6).map(Client::new).collect();
        for client in &mut clients {
            client.topics = ["t1", "t2", "t3"].into_iter().filter(|_| bench.random.bool()).collect();
        }
        settle(&mut bench, &mut clients);
        for (giver, taker) in clients.iter().flat_map(|giver| clients.iter().map(move |taker| (giver, taker))) {
            let wants = |id| taker.topics.iter().any(|name| bench.world.topic(name).unwrap().id == id);
            assert!(giver.owned.len() <= taker.owned.len() + 1 || !giver.owned.iter().any(|&(id, _)| wants(id)));
        }
    }
}

#[test]
fn a_member_that_does_not_release_in_time_is_removed() {
    let (mut bench, mut clients) = (Bench::new(0), vec![Client::new(2)]);
    settle(&mut bench, &mut clients);
    let (mut stubborn, mut others) = (clients.remove(0), [Client::new(3)]);
    let refusal = (0..12).find_map(|_| {
        assert_eq!(loads(&others), [0]);
        settle(&mut bench, &mut others);
        stubborn.heartbeat(&mut bench, true).err()
    });
    settle(&mut bench, &mut others);
    assert_eq!((refusal, loads(&others)), (Some(UnknownMemberId.into()), vec![8]));
}

#[test]
fn a_revocation_is_repeated_to_a_member_that_missed_it() {
    let (mut bench, mut clients) = (Bench::new(0), vec![Client::new(2), Client::new(3)]);
    settle(&mut bench, &mut clients[..1]);
    clients[1].act(&mut bench, true);
    clients[0].act(&mut bench, false);
    clients[0].sends_all = false;
    settle(&mut bench, &mut clients);
    assert_eq!(loads(&clients), [4, 4]);
}

#[test]
fn a_change_of_protocol_waits_for_what_a_cooperative_member_is_still_releasing() {
    let join = |bench: &mut Bench, id: &StrBytes, owned: &[u8]| {
        let subscription = [b"\0\x01\0\0\0\x01\0\x02t2\0\0\0\0", owned].concat();
        let request = join_request(id, &Some("classic".into()), subscription.into()).with_session_timeout_ms(60_000);
        let mut awaited = bench.with(|group, step| group.join(&request, ORIGIN, step)).unwrap();
        bench.pass(3 * SECOND);
        awaited.try_recv().unwrap().unwrap().member_id
    };
    let mut bench = Bench::new(0);
    // It owns partition 0 of t2, and is assigned nothing.
    let id = join(&mut bench, &StrBytes::new(), b"\0\0\0\x01\0\x02t2\0\0\0\x01\0\0\0\0");
    let shares = vec![SyncGroupRequestAssignment::default().with_member_id(id.clone())];
    let sync = SyncGroupRequest::default().with_member_id(id.clone()).with_generation_id(1).with_assignments(shares);
    bench.with(|group, step| group.sync(&sync, step)).unwrap();

    let mut newcomers = [Client { topics: vec!["t2"], assignor: "range", ..Client::new(0) }];
    let indexes = |client: &Client| client.owned.iter().map(|&(_, index)| index).collect::<Vec<_>>();
    settle(&mut bench, &mut newcomers);
    assert_eq!(indexes(&newcomers[0]), [1]);
    join(&mut bench, &id, b"\0\0\0\0");
    settle(&mut bench, &mut newcomers);
    assert_eq!(indexes(&newcomers[0]), [0, 1]);
}

#[test]
fn a_crowd_that_joins_at_once_is_not_assigned_anew_for_each_member() {
    let mut bench = Bench::new(0);
    bench.put_topic("t1", 1, 9_997);
    let mut clients: Vec<_> = (0..1000).map(Client::new).collect();
    clients.iter_mut().for_each(|client| client.act(&mut bench, true));
    let described = Group::describe_consumer(bench.coordinator.group(GROUP), GROUP, &bench.world).unwrap();
    assert_eq!((described.group_epoch, described.assignment_epoch), (1000, 100));
    settle(&mut bench, &mut clients);
    assert_eq!(loads(&clients), [10; 1000]);
}
