//! A coordinator with a log in memory and a clock in the test's hand.

mod classic;
mod consumer;
mod offsets;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use ballast_control::catalog::{self, Catalog, Edit, Replication};
use ballast_control::{Durability, Moment, Offset, OwnerId};
use fastrand::Rng;

use super::records::ByProtocol;
use super::roster::Enrolled;
use super::{Coordinator, Group, Origin, Step, World};
use crate::ledger::{Entry, replay};
use crate::records::{Builder, Record};
use crate::topics::Topics;

const GROUP: &str = "g";
const ORIGIN: Origin<'_> =
    Origin { client_id: "test", user: None, address: std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), version: 9 };

enum Logged {
    Record { key: Vec<u8>, value: Option<Vec<u8>>, producer: Option<i64> },
    Marker { producer_id: i64, commits: bool },
}

struct Bench {
    coordinator: Coordinator,
    catalog: Catalog,
    world: World,
    log: Vec<Logged>,
    now: Moment,
    room: usize,
    random: Rng,
}

impl Bench {
    /// With the topics `t1` and `t2`, whose owners are 1 and 2.
    fn new(seed: u64) -> Self {
        fastrand::seed(seed);
        let mut bench = Self {
            coordinator: Coordinator::default(),
            catalog: Catalog::default(),
            world: World::new(Arc::default()),
            log: Vec::new(),
            now: Moment(1),
            room: usize::MAX,
            random: Rng::with_seed(!seed),
        };
        bench.put_topic("t1", 1, 5);
        bench.put_topic("t2", 2, 3);
        bench
    }

    fn edit(&mut self, edit: Edit) {
        self.catalog.apply(edit);
        self.world = World::new(Arc::new(Topics::new(Arc::new(self.catalog.clone()))));
    }

    fn put_topic(&mut self, name: &str, owner: u64, partitions: u32) {
        let replication = Replication { replicas: 1, min_in_sync: 1, durability: Durability::Disk };
        let (id, name) = (OwnerId(owner), name.into());
        self.edit(Edit::PutTopic(catalog::Topic {
            id,
            name,
            partitions,
            replication,
            config: BTreeMap::new(),
            origin: Default::default(),
        }));
    }

    fn step<T>(&mut self, act: impl FnOnce(&mut Coordinator, &mut Step<'_>) -> T) -> T {
        let (mut batch, wall) = (Builder::default(), (self.now.0 / 1_000_000) as i64);
        let room = self.room.saturating_sub(self.coordinator.bytes());
        let step = &mut Step::new(&self.world, self.now, wall, room, || fastrand::u64(..), &mut batch);
        let result = act(&mut self.coordinator, step);
        let take = |entry: Entry<'_>| {
            let Entry::Record(_, Record { key: Some(key), value, .. }, producer) = entry else { panic!("no record") };
            self.log.push(Logged::Record { key: key.to_vec(), value: value.map(<[u8]>::to_vec), producer });
            Ok(())
        };
        replay(&batch.finish(wall).unwrap_or_default(), take).unwrap();
        result
    }

    fn with<T>(&mut self, act: impl FnOnce(&mut Group, &mut Step<'_>) -> T) -> T {
        self.step(|coordinator, step| coordinator.with(GROUP, step, act))
    }

    fn state(&self) -> &'static str {
        self.coordinator.group(GROUP).map_or("Dead", Group::state)
    }

    /// Ticks only when the coordinator has asked for it.
    fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(deadline) = self.coordinator.deadline().filter(|&deadline| deadline <= end) {
            self.now = self.now.max(deadline);
            self.step(Coordinator::tick);
        }
        self.now = end;
    }

    fn end_transaction(&mut self, producer_id: i64, commits: bool) {
        self.log.push(Logged::Marker { producer_id, commits });
        self.coordinator.replay(Entry::Marker { producer_id, commits }).unwrap();
    }

    /// Drops the records that a later plain one of their key replaces, up to a random point, and some tombstones.
    fn compact(&mut self) {
        let has_transactions = |entry: &Logged| matches!(entry, Logged::Record { producer: Some(_), .. });
        let end = self.random.usize(..=self.log.iter().position(has_transactions).unwrap_or(self.log.len()));
        let (tail, mut seen) = (self.log.split_off(end), std::collections::BTreeSet::new());
        self.log.reverse();
        self.log.retain(|entry| match entry {
            Logged::Record { key, value, .. } => seen.insert(key.clone()) && (value.is_some() || self.random.bool()),
            Logged::Marker { .. } => true,
        });
        self.log.reverse();
        self.log.extend(tail);
    }

    /// Hands over to a coordinator that has read the compacted log, and returns the old one.
    fn fail_over(&mut self) -> Coordinator {
        self.compact();
        let mut next = Coordinator::default();
        for entry in &self.log {
            let entry = match *entry {
                Logged::Marker { producer_id, commits } => Entry::Marker { producer_id, commits },
                Logged::Record { ref key, ref value, producer } => {
                    let (key, value) = (Some(&key[..]), value.as_deref());
                    let record = Record { offset_delta: 0, key, value };
                    Entry::Record(Offset(0), record, producer)
                }
            };
            next.replay(entry).unwrap();
        }
        next.loaded(self.now, &self.world.rules);
        std::mem::replace(&mut self.coordinator, next)
    }

    /// The successor must know what its predecessor knew, but for the joins of a rebalance that has not ended.
    fn fail_over_unchanged(&mut self) {
        let members = |coordinator: &Coordinator| {
            let group = coordinator.group(GROUP).filter(|group| group.has_members())?;
            let (head, members): (_, Vec<_>) = match &group.membership {
                ByProtocol::Classic(classic) => (
                    ByProtocol::<_, ()>::Classic(&classic.head).seal(),
                    classic.members.iter().map(|(id, member)| (id.clone(), member.record())).collect(),
                ),
                ByProtocol::Consumer(consumer) => (
                    format!("{:?}", consumer.describe(&World::new(Arc::default()))).into_bytes(),
                    consumer.members.iter().map(|(id, member)| (id.clone(), member.record())).collect(),
                ),
            };
            Some((head, members))
        };
        let is_joining = self.state() == "PreparingRebalance";
        let earlier = self.fail_over();
        assert!(is_joining || members(&earlier) == members(&self.coordinator));
    }
}
