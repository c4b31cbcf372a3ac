//! A real coordinator, whose store and agents do at once what it asks.

use std::collections::BTreeMap;

use ballast_control::catalog::Page;
use ballast_control::messages::{Command, Leadership, Order, Report, Standing, ToAgent, ToOperator, Welcome};
use ballast_control::{Epoch, Generation, GroupId, Moment, Offset, Rank};

use super::*;
use crate::coordinator::{Action, Coordinator, Patience, StoreReply, StoreRequest};

const LOST_AFTER: u64 = 60;

struct Stage {
    coordinator: Coordinator,
    pages: BTreeMap<catalog::PageId, Page>,
    /// What each node's disk holds, and whether that is being refilled.
    disks: BTreeMap<(NodeId, GroupId), (Report, bool)>,
    up: BTreeSet<NodeId>,
    replay: GroupId,
    copies: Vec<GroupId>,
    now: Moment,
    made: u64,
}

impl Stage {
    fn new() -> Self {
        let world = World::settled(&["StorageCluster demo nodes: 4, shards: 1", KEPT, CARTS, PAID]);
        let pages = world.catalog.pages.iter().map(|(&id, page)| (id, Page::clone(page)));
        let mut stage = Self {
            coordinator: Coordinator::new(ClusterId(7), Patience::default()),
            pages: pages.collect(),
            disks: BTreeMap::new(),
            up: BTreeSet::new(),
            replay: Shard::group(world.named_shard("shard-0-replay").id),
            copies: world.named_shard("shard-0-any3").groups().collect(),
            now: Moment(0),
            made: 0,
        };
        stage.coordinator.give_up_nodes_after(Duration::from_secs(LOST_AFTER));
        stage.run(1);
        (0..4).for_each(|node| stage.start(NodeId(node)));
        stage.run(3);
        stage
    }

    fn group(&self, id: GroupId) -> &catalog::Group {
        self.coordinator.stored().group(id).unwrap()
    }

    fn voter(&self, id: GroupId) -> Member {
        self.group(id).membership.as_ref().unwrap().voters[0]
    }

    fn start(&mut self, node: NodeId) {
        self.up.insert(node);
        let pages = [(catalog::PageId::Root, (Generation(0), 0))].into();
        let held = self.disks.iter().filter(|((on, _), _)| *on == node);
        let reports = held.map(|((_, id), (report, _))| (*id, report.clone())).collect();
        let welcome = Welcome { pages, edits: [].into(), peers: [].into(), reports };
        self.coordinator.heard(node, ToOperator::Welcome(welcome), self.now);
    }

    fn stop(&mut self, node: NodeId) {
        self.up.remove(&node);
        self.coordinator.lost(node, self.now);
    }

    fn wipe(&mut self, id: GroupId) {
        let node = self.voter(id).node;
        self.stop(node);
        self.disks.remove(&(node, id));
        self.start(node);
        self.run(3);
    }

    /// As the balancer would, to the node that has no copy.
    fn reassign(&mut self, id: GroupId) {
        let spare = (0..4).map(NodeId).find(|&node| self.copies.iter().all(|&it| self.voter(it).node != node));
        let moved = self.group(id).moved_to(vec![spare.unwrap()], 1, catalog::Placer::Balancer);
        self.coordinator.edit([Edit::PutGroup(moved)]);
    }

    fn finish_refills(&mut self) {
        self.disks.values_mut().for_each(|(_, is_refilling)| *is_refilling = false);
        self.run(1);
    }

    fn run(&mut self, seconds: u64) {
        for _ in 0..seconds * 10 {
            self.now = self.now + Duration::from_millis(100);
            for action in self.coordinator.step(self.now) {
                match action {
                    Action::Store(request) => self.store(request),
                    Action::Send(node, ToAgent::Orders(orders)) => orders.iter().for_each(|it| self.obey(node, it)),
                    Action::Send(..) => {}
                }
            }
            self.report();
        }
    }

    fn store(&mut self, request: StoreRequest) {
        let token = |page: &Page| page.version.to_string();
        let reply = match request {
            StoreRequest::List => {
                StoreReply::Listed(self.pages.iter().map(|(&id, it)| (id, token(it), it.clone())).collect())
            }
            StoreRequest::Read(id) => {
                StoreReply::Read(id, self.pages.get(&id).map(|it| (token(it), it.clone().into())))
            }
            StoreRequest::Swap { page, content, .. } => {
                self.pages.insert(page, Page::clone(&content));
                StoreReply::Swapped(page, token(&content))
            }
        };
        self.coordinator.store_replied(reply, self.now);
    }

    fn obey(&mut self, node: NodeId, order: &Order) {
        let Some((report, is_refilling)) = self.disks.get_mut(&(node, order.group)) else { return };
        match order.command {
            Command::Fence { epoch } => {
                let fenced =
                    Standing::Fenced { rank: Rank::default(), kafka_epoch: 0, floor: (Epoch::default(), Offset(0)) };
                (report.promised, report.standing) = (epoch, fenced);
            }
            Command::Appoint { charter, .. } => {
                *is_refilling |= charter.follows_loss;
                let (caught_up, change, heir) = (vec![Member { node, replica: report.replica }], None, None);
                let leadership =
                    Leadership { kafka_epoch: 0, serving: true, stalled: false, sequence: 0, change, caught_up, heir };
                report.standing = Standing::Leading(leadership);
            }
            Command::Erase { .. } => {
                self.disks.remove(&(node, order.group));
                self.coordinator.heard(node, ToOperator::Reports(vec![(order.group, None)]), self.now);
            }
            _ => {}
        }
    }

    fn report(&mut self) {
        for group in self.coordinator.stored().clone().groups().filter(|group| group.is_sole()) {
            for &node in group.replicas.iter().filter(|node| self.up.contains(node)) {
                self.made += 1;
                let (replica, promised) = (ReplicaId(self.made), Epoch::default());
                let newborn = Report { replica, promised, suspect: false, standing: Standing::Adrift, rank: None };
                self.disks.entry((node, group.id)).or_insert((newborn, false));
            }
        }
        for (&(node, id), (report, is_refilling)) in self.disks.iter().filter(|((node, _), _)| self.up.contains(node)) {
            self.coordinator.heard(node, ToOperator::Reports(vec![(id, Some(report.clone()))]), self.now);
            if let Standing::Leading(_) = report.standing {
                let groups = vec![(id, GroupReading { is_refilling: *is_refilling, ..GroupReading::default() })];
                self.coordinator.heard(node, ToOperator::Readings(Readings { groups, surveys: Vec::new() }), self.now);
            }
        }
    }

    /// What has happened to a group, in words.
    fn state(&self, id: GroupId) -> String {
        let observation = self.coordinator.observe();
        let words = [
            (self.group(id).recovery.is_some(), "replaced"),
            (observation.is_whole(id), "whole"),
            (observation.stranded.contains_key(&id), "stranded"),
            (observation.groups[&id].possible_loss, "lossy"),
        ];
        words.iter().filter(|(holds, _)| *holds).map(|(_, word)| *word).collect::<Vec<_>>().join(" ")
    }
}

#[test]
fn a_wiped_replica_is_replaced_at_once_and_is_whole_only_when_it_says_so() {
    let mut stage = Stage::new();
    for id in [stage.replay, stage.copies[0]] {
        assert_eq!(stage.state(id), "whole");
        let old = stage.voter(id);
        stage.wipe(id);
        assert_eq!((stage.state(id).as_str(), stage.voter(id).node), ("replaced", old.node));
        assert_ne!(stage.voter(id).replica, old.replica);
        let recovery = stage.group(id).recovery;
        stage.finish_refills();
        stage.run(5);
        assert_eq!((stage.state(id).as_str(), stage.group(id).recovery), ("replaced whole", recovery));
    }
}

#[test]
fn a_second_wiped_copy_may_lose_writes_and_the_last_waits_for_a_person() {
    let mut stage = Stage::new();
    let copies = stage.copies.clone();
    copies.iter().for_each(|&id| stage.wipe(id));
    assert_eq!(
        copies.iter().map(|&id| stage.state(id)).collect::<Vec<_>>(),
        ["replaced", "replaced lossy", "stranded"]
    );
}

#[test]
fn a_lost_replica_is_replaced_in_time_and_erased_if_it_returns() {
    let mut stage = Stage::new();
    let (id, old) = (stage.copies[0], stage.voter(stage.copies[0]));
    stage.stop(old.node);
    stage.reassign(id);
    stage.run(LOST_AFTER - 2);
    assert_eq!(stage.state(id), "");
    stage.run(5);
    assert_eq!(stage.state(id), "replaced");

    stage.start(old.node);
    stage.report();
    assert_eq!(stage.state(id), "replaced", "the old replica's reading does not count");
    stage.run(3);
    assert!(stage.voter(id).node != old.node && !stage.disks.contains_key(&(old.node, id)));
}

#[test]
fn a_lost_copy_is_kept_while_another_is_away() {
    let mut stage = Stage::new();
    let (id, [first, second]) = (stage.copies[0], [0, 1].map(|index| stage.voter(stage.copies[index]).node));
    [first, second].into_iter().for_each(|node| stage.stop(node));
    stage.reassign(id);
    stage.run(2 * LOST_AFTER);
    assert_eq!(stage.state(id), "stranded");
    stage.start(second);
    stage.run(4);
    assert_eq!(stage.state(id), "replaced");
}
