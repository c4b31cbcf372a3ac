//! The real replica planner carries out a change of the spec, once for each fault at each of its steps.

use std::time::Duration;

use ballast_control::catalog::{Catalog, Edit, Group, Origin, Replication, Shard, Topic};
use ballast_control::messages::{GroupReading, Readings, ToOperator};
use ballast_control::{Durability, Moment, NodeId};
use ballast_crds::{DEFAULT_POOL, Resource, parse_manifest};
use ballast_plan::Declared;
use ballast_plan::balance::{Round, Scene, replicas};
use ballast_plan::coordinator::Coordinator;

use crate::faults::Fault;
use crate::operator::Setting;
use crate::world::{PARTITION, SHARD, World};

const NODES: usize = 5;
const TIME_LIMIT: Duration = Duration::from_secs(60);
const FOR_GOOD: Duration = Duration::from_secs(3600);

/// A fault, and whether it strikes the operator rather than the process that has just taken a step.
const BLOWS: [(Fault, bool); 6] = [
    (Fault::Crash, false),
    (Fault::Crash, true),
    (Fault::Isolate, false),
    (Fault::Eclipse, false),
    (Fault::Takeover, true),
    (Fault::StoreTrouble, true),
];

/// What the user has applied.
pub(crate) struct Wish {
    declared: Declared,
    replication: Replication,
}

#[derive(Clone, Copy)]
struct Story {
    /// Where both groups begin, and their minInSync.
    before: (&'static [u32], u8),
    nodes: u32,
    /// Replicas and minInSync.
    after: (u8, u8),
    lost: Option<u32>,
}

impl Wish {
    fn new(Story { nodes, after: (replicas, min_in_sync), .. }: Story) -> Self {
        let head = "apiVersion: ballast.dev/v1alpha1, kind: StorageCluster, metadata: {name: demo}";
        let manifest = format!("{{{head}, spec: {{nodes: {nodes}, replaceLostNodeAfter: 2s}}}}");
        let Some(Resource::StorageCluster(cluster)) = parse_manifest(&manifest).unwrap().pop() else { unreachable!() };
        let replication = Replication { replicas, min_in_sync, durability: Durability::Disk };
        Self { declared: Declared::new(cluster), replication }
    }

    /// Stands in for the layout and for the leaders' readings, and then runs a round.
    pub(crate) fn pursue(&self, setting: &Setting, coordinator: &mut Coordinator, now: Moment) {
        let Some(catalog) = coordinator.intended() else { return };
        let edits = self.records(catalog);
        coordinator.edit(edits);
        let reading = GroupReading { bytes: 1 << 20, ..GroupReading::default() };
        for node in &setting.nodes {
            let groups = [PARTITION, SHARD].map(|group| (group, reading.clone())).into();
            coordinator.heard(node.id, ToOperator::Readings(Readings { groups, ..Readings::default() }), now);
        }
        let edits = self.round(coordinator).map(|round| round.edits);
        coordinator.edit(edits.unwrap_or_default());
    }

    fn records(&self, catalog: &Catalog) -> Vec<Edit> {
        let (replication, name) = (self.replication, || "it".to_owned());
        let (config, origin, tags) = (Default::default(), Origin::default(), Default::default());
        let topic = Topic { id: PARTITION.owner, name: name(), partitions: 1, replication, config, origin };
        let shard = Shard {
            id: SHARD.owner,
            name: name(),
            zone: None,
            tags,
            is_draining: false,
            replication,
            kind: Default::default(),
        };
        let mut edits = Vec::new();
        edits.extend((catalog.topic(&topic.name) != Some(&topic)).then_some(Edit::PutTopic(topic)));
        edits.extend((catalog.shard(shard.id) != Some(&shard)).then_some(Edit::PutShard(shard)));
        for group in catalog.groups() {
            let min_in_sync = group.capped(replication.min_in_sync);
            edits.extend(
                (group.min_in_sync != min_in_sync).then(|| Edit::PutGroup(Group { min_in_sync, ..group.clone() })),
            );
        }
        edits
    }

    fn round(&self, coordinator: &Coordinator) -> Option<Round> {
        let (catalog, observation) = (coordinator.intended()?, &coordinator.observe());
        Some(replicas::plan(&Scene { declared: &self.declared, catalog, observation, now: 0 }, &Round::default()))
    }

    /// The groups, once all of it is stored and the only operator has nothing more to do.
    fn outcome(&self, world: &World) -> Option<Vec<Group>> {
        let coordinator = &world.operators.values().next().filter(|_| world.operators.len() == 1)?.coordinator;
        let stored = coordinator.stored();
        let is_over = self.round(coordinator)? == Round::default()
            && self.records(stored).is_empty()
            && stored.groups().eq(coordinator.intended()?.groups())
            && stored.nodes().count() == self.declared.cluster.spec.nodes as usize;
        is_over.then(|| stored.groups().cloned().collect())
    }
}

impl Story {
    fn begin(self) -> World {
        let mut world = (0..).map(World::new).find(|world| world.agents.len() == NODES).unwrap();
        world.setting.nodes.iter_mut().for_each(|node| node.pool = DEFAULT_POOL.to_owned());
        for group in &mut world.setting.groups {
            group.replicas = self.before.0.iter().copied().map(NodeId).collect();
            (group.min_in_sync, group.durability) = (self.before.1, Durability::Disk);
        }
        world.write_rate = 300;
        world.run_for(Duration::from_secs(1));
        self.lost.into_iter().for_each(|node| world.crash(NodeId(node), world.network.now + FOR_GOOD));
        (world.setting.wish, world.network.is_eventful) = (Some(Wish::new(self)), false);
        world
    }

    /// Returns how many steps it took.
    fn tell(self, blow: Option<(usize, (Fault, bool))>) -> usize {
        let (mut world, wish, mut steps) = (self.begin(), Wish::new(self), 0);
        let (mut deadline, mut calm_at) = (world.network.now + TIME_LIMIT, world.network.now);
        let groups = loop {
            world.beat(|world, process| {
                if !std::mem::take(&mut world.network.is_eventful) {
                    return;
                }
                if let Some((_, (fault, is_at_operator))) = blow.filter(|&(step, _)| step == steps) {
                    let operator = world.operators.keys().copied().next();
                    world.strike(if is_at_operator { operator } else { Some(process) }, &[fault]);
                    calm_at = world.network.now + Duration::from_secs(2);
                    deadline = calm_at + TIME_LIMIT;
                }
                steps += 1;
            });
            if world.network.now > calm_at {
                world.setting.store_failures = 0;
            }
            self.check(&mut world, blow.is_none());
            world.checker.require(world.network.now < deadline, &format!("no end after {blow:?}"));
            let is_rid_of_lost = |group: &Group| group.holders().all(|node| Some(node.0) != self.lost);
            let is_calm = world.cuts.is_empty() && world.outages.values().all(|&until| until > deadline);
            if let Some(groups) = wish.outcome(&world).filter(|groups| is_calm && groups.iter().all(is_rid_of_lost)) {
                break groups;
            }
        };
        for group in &groups {
            assert!(group.replicas.iter().all(|node| node.0 < self.nodes), "{blow:?}: {group:?}");
            assert_eq!((group.replicas.len() as u8, group.min_in_sync), self.after, "{blow:?}");
        }
        // A lost node returns, and is relieved of its stale replicas. Forgotten ones have given theirs up, or are gone.
        for agent in world.agents.iter_mut().skip(self.nodes as usize) {
            agent.wipe();
        }
        world.outages.retain(|node, _| node.0 >= self.nodes);
        self.lost.into_iter().for_each(|node| _ = world.outages.insert(NodeId(node), world.network.now));
        world.setting.nodes.truncate(self.nodes as usize);
        (world.setting.wish, world.setting.groups) = (None, groups);
        world.recover();
        steps
    }

    /// Stops each node that has been forgotten, as a shell would.
    fn check(self, world: &mut World, is_faultless: bool) {
        let stored = world.operators.values().map(|operator| &operator.coordinator).find(|it| it.intended().is_some());
        let Some(stored) = stored.map(|coordinator| coordinator.stored().clone()) else { return };
        let fewest = self.before.0.len().min(self.after.0.into());
        let is_thin = stored.groups().any(|group| group.voters().count() < fewest);
        world.checker.require(!(is_thin && is_faultless && self.lost.is_none()), "a move gave up a copy too early");
        for node in (0..NODES as u32).map(NodeId).filter(|&node| stored.node(node).is_none()) {
            let is_needed = stored.groups().flat_map(Group::holders).any(|holder| holder == node);
            world.checker.require(!is_needed, "a node was forgotten while a group named it");
            let agent = &world.agents[node.0 as usize];
            world.checker.require(!is_faultless || agent.copies.is_empty(), "a node was forgotten with a replica");
            if agent.machine.is_up {
                world.crash(node, world.network.now + FOR_GOOD);
            }
            world.outages.insert(node, world.network.now + FOR_GOOD);
        }
    }

    fn survives_every_fault(self) {
        let steps = self.tell(None);
        assert!(steps > 10, "only {steps} steps");
        for step in 0..steps {
            BLOWS.into_iter().for_each(|blow| _ = self.tell(Some((step, blow))));
        }
    }
}

#[test]
fn removed_nodes_are_emptied_and_forgotten() {
    Story { before: (&[4, 3, 2], 2), nodes: 3, after: (3, 2), lost: None }.survives_every_fault();
}

#[test]
fn a_lone_replica_moves() {
    Story { before: (&[4], 1), nodes: 4, after: (1, 1), lost: None }.survives_every_fault();
}

#[test]
fn replica_counts_rise() {
    Story { before: (&[0], 1), nodes: 5, after: (3, 2), lost: None }.survives_every_fault();
}

#[test]
fn replica_counts_fall() {
    Story { before: (&[0, 1, 2], 3), nodes: 5, after: (1, 1), lost: None }.survives_every_fault();
}

#[test]
fn a_lost_leader_is_rebuilt_elsewhere_and_returns() {
    Story { before: (&[0, 1, 2], 2), nodes: 5, after: (3, 2), lost: Some(0) }.survives_every_fault();
}

#[test]
fn a_lost_voter_is_replaced_where_every_voter_must_commit() {
    Story { before: (&[0, 1, 2], 3), nodes: 5, after: (3, 3), lost: Some(2) }.survives_every_fault();
}
