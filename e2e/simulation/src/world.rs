//! A whole cluster, from one seed.

use std::collections::BTreeMap;
use std::time::Duration;

use ballast_control::catalog::{Group, GroupKind, Node, Placer};
use ballast_control::messages::ToOperator;
use ballast_control::{Durability, GroupId, Moment, NodeId, Offset, OwnerId};
use ballast_plan::coordinator::{Blocker, Patience, RecoveryOrder};
use ballast_replication::protocol::Replica;
use fastrand::Rng;

use crate::agent::{Agent, Outside};
use crate::checker::Checker;
use crate::cleaner;
use crate::faults::Place;
use crate::losses::Losses;
use crate::network::{Due, Event, Network, Packet, Process};
use crate::operator::{Operator, Setting};
use crate::store::Store;

/// How often clients call, and processes try to connect.
const BEAT: Duration = Duration::from_millis(40);
const PATIENCE: Patience = Patience { return_leader: Duration::from_secs(2), drop_voter: Duration::from_secs(3) };
const RECOVERY_LIMIT: Duration = Duration::from_secs(60);
pub(crate) const PARTITION: GroupId = GroupId { owner: OwnerId(1), index: 0 };
pub(crate) const SHARD: GroupId = GroupId { owner: OwnerId(2), index: 0 };

pub(crate) struct World {
    pub(crate) network: Network,
    pub(crate) checker: Checker,
    pub(crate) store: Store,
    pub(crate) setting: Setting,
    pub(crate) agents: Vec<Agent>,
    pub(crate) operators: BTreeMap<Process, Operator>,
    /// Until when each pair cannot connect, each process stands still, and each crashed agent stays down.
    pub(crate) cuts: BTreeMap<[Place; 2], Moment>,
    pub(crate) pauses: BTreeMap<Process, Moment>,
    pub(crate) outages: BTreeMap<NodeId, Moment>,
    /// A disk has been wiped or has rotted, so a group may be past what it can repair by itself.
    pub(crate) has_lost_data: bool,
    /// How many in a thousand beats bring a write, a new floor, and a pass of each agent's cleaner.
    pub(crate) write_rate: u32,
    pub(crate) floor_rate: u32,
    pub(crate) compaction_rate: u32,
    pub(crate) losses: Losses,
    operators_started: u32,
    entries_written: u64,
}

/// Whether a consumer may read here.
pub(crate) fn serves(replica: &Replica) -> bool {
    replica.serving().is_some() || replica.following().is_some()
}

impl World {
    pub(crate) fn new(seed: u64) -> Self {
        let mut network = Network::new(Rng::with_seed(seed));
        let ids = (0..network.rng.u32(3..=5)).map(NodeId);
        let agents = ids.clone().map(|id| Agent::new(id, &mut network)).collect();
        let node = |id| Node {
            id,
            pool: String::new(),
            zone: String::new(),
            labels: BTreeMap::new(),
            peer_address: String::new(),
            client_host: String::new(),
            kafka_port: 0,
            mongo_port: 0,
            external: None,
        };
        let group = |(id, kind)| Group {
            id,
            kind,
            durability: if network.chance(300) { Durability::Replicated } else { Durability::Disk },
            replicas: ids.clone().take(3).collect(),
            moved_from: Vec::new(),
            placer: Placer::Balancer,
            min_in_sync: [1, 2, 2, 3][network.rng.usize(..4)],
            membership: None,
            recovery: None,
            shard_kind: Default::default(),
        };
        let groups = [(PARTITION, GroupKind::Partition), (SHARD, GroupKind::Shard)].map(group).into();
        Self {
            setting: Setting {
                nodes: ids.map(node).collect(),
                groups,
                wish: None,
                recovery: None,
                store_failures: 0,
                has_lost_catalog: false,
            },
            network,
            checker: Checker::new(seed),
            store: Store::default(),
            agents,
            operators: BTreeMap::new(),
            cuts: BTreeMap::new(),
            pauses: BTreeMap::new(),
            outages: BTreeMap::new(),
            has_lost_data: false,
            write_rate: 500,
            floor_rate: 0,
            compaction_rate: 0,
            losses: Losses::default(),
            operators_started: 0,
            entries_written: 0,
        }
    }

    pub(crate) fn run_for(&mut self, duration: Duration) {
        let end = self.network.now + duration;
        while self.network.now < end {
            self.beat(|_, _| {});
        }
    }

    /// Runs for one [`BEAT`], and lets `after` act on each process that has just handled an event.
    pub(crate) fn beat(&mut self, mut after: impl FnMut(&mut Self, Process)) {
        self.keep_running();
        self.connect_agents();
        self.connect_operators();
        self.call_as_clients();
        self.clean();
        let end = self.network.now + BEAT;
        while let Some(due) = self.network.next(end) {
            match due {
                Due::Store(listener, request) => {
                    let reply = self.store.serve(request);
                    listener.inspect(|&process| self.network.soon(process, Event::StoreReply(reply)));
                }
                Due::At(process, event) => {
                    self.deliver(process, event);
                    after(self, process);
                }
            }
        }
    }

    /// Ends all faults, and requires every group to become whole, take a write and a floor, and confirm a read.
    pub(crate) fn recover(&mut self) {
        (self.network.slowness, self.network.strays, self.setting.store_failures, self.write_rate) = (0, 0, 0, 0);
        (self.floor_rate, self.compaction_rate) = (0, 0);
        self.run_for(Duration::from_secs(4));
        // Stray packets and false alarms, which real connections never deliver, last until the next connection.
        self.network.sever(|_, _| true);
        self.run_for(Duration::from_secs(2));
        let deadline = self.network.now + RECOVERY_LIMIT;
        for index in 0..self.setting.groups.len() {
            while let Err(lack) = self.is_whole(index) {
                self.checker.require(self.network.now < deadline, &format!("no progress: {lack}"));
                self.run_for(Duration::from_millis(500));
            }
        }
    }

    /// As a person does who gives up every missing node. Tells whether any group was stranded.
    pub(crate) fn order_recovery(&mut self) -> bool {
        let Some(operator) = self.operators.values().last() else { return false };
        let stranded = operator.coordinator.observe().stranded;
        let lost = stranded.values().flat_map(|it| it.absent.clone()).collect();
        let seal = RecoveryOrder::seal_of(stranded.values().map(|it| it.seal));
        self.setting.recovery = Some(RecoveryOrder { lost, seal, until: i64::MAX });
        !stranded.is_empty()
    }

    pub(crate) fn start_operator(&mut self) {
        self.operators_started += 1;
        let operator = Operator::new(self.operators_started, PATIENCE, &mut self.network);
        self.operators.insert(operator.process, operator);
    }

    pub(crate) fn agent(&mut self, node: NodeId) -> (&mut Agent, Outside<'_>) {
        (&mut self.agents[node.0 as usize], Outside { network: &mut self.network, checker: &mut self.checker })
    }

    fn is_whole(&mut self, index: usize) -> Result<(), String> {
        let wanted = self.setting.groups[index].clone();
        let observation = self.operators.values().last().ok_or("no operator")?.coordinator.observe();
        let health = observation.groups.get(&wanted.id).ok_or("the group is not in the catalog")?;
        if self.has_lost_data && matches!(health.waiting, Some(Blocker::NoElectionQuorum { .. } | Blocker::Suspects)) {
            self.checker.reach("a group that needs a person");
            self.order_recovery();
        }
        let mut nodes = wanted.replicas.clone();
        nodes.sort_unstable();
        let holders = self.agents.iter().filter(|agent| agent.copies.contains_key(&wanted.id));
        let holders: Vec<_> = holders.map(|agent| agent.machine.node).collect();
        if health.leader != Some(wanted.replicas[0]) || health.in_sync != nodes || holders != nodes {
            return Err(format!("{wanted:?} is {health:?}, with replicas on {holders:?}"));
        }
        self.entries_written += 1;
        let entry = self.entries_written;
        let (leader, mut outside) = self.agent(wanted.replicas[0]);
        let end = leader.write(wanted.id, entry, &mut outside).ok_or("the leader refuses a write")?;
        let floor = match wanted.id == PARTITION {
            true => {
                leader.drive(PARTITION, &mut outside, |replica, io| replica.raise_floor(Offset(end.0 / 2), io).ok())
            }
            false => Some(Some(Offset(0))),
        };
        let floor = floor.flatten().ok_or("the leader refuses a floor")?;
        leader.read(wanted.id, false, &mut outside).ok_or("the leader refuses a read")?;
        self.run_for(Duration::from_millis(200));
        if self.agents.iter().any(|agent| agent.has_waiting_reads(wanted.id)) {
            return Err("a read is not confirmed".into());
        }
        let knows = |node: &NodeId| {
            self.agents[node.0 as usize]
                .replica(wanted.id)
                .is_some_and(|replica| serves(replica) && replica.commit() >= end && replica.floor() >= floor)
        };
        if nodes.iter().all(knows) { Ok(()) } else { Err("not every replica serves a new write and floor".into()) }
    }

    fn deliver(&mut self, process: Process, event: Event) {
        if let Some(&until) = self.pauses.get(&process).filter(|&&until| self.network.now < until) {
            return self.network.defer(until, process, event);
        }
        if matches!(event, Event::Packet(Some(wire), _) if self.network.is_broken(wire)) {
            return;
        }
        let outside = &mut Outside { network: &mut self.network, checker: &mut self.checker };
        match process {
            Process::Agent(node, _) => {
                let agent = &mut self.agents[node.0 as usize];
                if agent.machine.is_up
                    && (agent.machine.process() == process || matches!(event, Event::Packet(None, _)))
                {
                    agent.handle(event, outside);
                }
            }
            Process::Operator(_) => {
                if let Some(operator) = self.operators.get_mut(&process) {
                    operator.handle(event, &self.setting, outside);
                }
            }
        }
    }

    fn keep_running(&mut self) {
        let now = self.network.now;
        self.cuts.retain(|_, until| now < *until);
        self.pauses.retain(|_, until| now < *until);
        let stopped = self.agents.iter().filter(|agent| agent.machine.stops_at.is_some_and(|at| at <= now));
        for node in stopped.map(|agent| agent.machine.node).collect::<Vec<_>>() {
            let downtime = self.network.up_to(1000);
            self.crash(node, now + downtime);
        }
        for (node, _) in self.outages.extract_if(.., |_, until| *until <= now).collect::<Vec<_>>() {
            let (agent, mut outside) = self.agent(node);
            agent.boot(&mut outside);
        }
        let is_superseded = |_: &Process, operator: &mut Operator| operator.coordinator.is_superseded();
        for (process, _) in self.operators.extract_if(.., is_superseded) {
            self.checker.reach("a superseded operator");
            self.network.sever(|_, ends| ends.contains(&process));
        }
        if self.operators.is_empty() {
            self.start_operator();
        }
    }

    fn can_connect(&self, ends: [Process; 2]) -> bool {
        let mut places = ends.map(Place::of);
        places.sort_unstable();
        !self.cuts.contains_key(&places) && !ends.iter().any(|end| self.pauses.contains_key(end))
    }

    fn connect_agents(&mut self) {
        for first in 0..self.agents.len() {
            for second in 0..first {
                let [one, other] = [first, second].map(|index| &self.agents[index].machine);
                let (ends, nodes) = ([one.process(), other.process()], [one.node, other.node]);
                let is_free = !one.peers.contains_key(&other.node) && !other.peers.contains_key(&one.node);
                if one.is_up && other.is_up && is_free && self.can_connect(ends) {
                    let wire = self.network.connect(ends);
                    for [node, peer] in [nodes, [nodes[1], nodes[0]]] {
                        let (agent, mut outside) = self.agent(node);
                        agent.link(peer, Some(wire), &mut outside);
                    }
                }
            }
        }
    }

    fn connect_operators(&mut self) {
        for process in self.operators.keys().copied().collect::<Vec<_>>() {
            for index in 0..self.agents.len() {
                let (operator, machine) = (&self.operators[&process], &self.agents[index].machine);
                let (node, ends) = (machine.node, [machine.process(), process]);
                if operator.coordinator.lacks_testimony(node)
                    && self.setting.has_lost_catalog
                    && machine.is_up
                    && self.can_connect(ends)
                {
                    self.checker.reach("a lost catalog");
                    self.network.soon(process, Event::Testified(operator.inquests, node, self.agents[index].testify()));
                }
                let Some(identity) = operator.coordinator.identity() else { continue };
                let is_known = operator.coordinator.stored().node(node).is_some();
                if !is_known || !machine.is_up || operator.agents.contains_key(&node) || !self.can_connect(ends) {
                    continue;
                }
                let wire = self.network.connect(ends);
                let answer = self.agents[index].greet(wire, identity, &mut self.network);
                let is_refused = matches!(answer, ToOperator::Refused(_));
                self.network.send(wire, ends[0], Packet::ToOperator(node, answer));
                if is_refused {
                    self.network.schedule(Duration::from_secs(1), process, Event::Closed(wire));
                }
                self.operators.entry(process).and_modify(|operator| _ = operator.agents.insert(node, wire));
            }
        }
    }

    fn clean(&mut self) {
        let outside = &mut Outside { network: &mut self.network, checker: &mut self.checker };
        for agent in self.agents.iter_mut().filter(|agent| !self.pauses.contains_key(&agent.machine.process())) {
            if outside.network.chance(self.floor_rate) {
                agent.drive(PARTITION, outside, cleaner::raise_floor);
            }
            if outside.network.chance(self.compaction_rate) {
                agent.compact(PARTITION, outside);
            }
        }
    }

    /// Clients call every agent, so that a stale leader is called too.
    fn call_as_clients(&mut self) {
        let outside = &mut Outside { network: &mut self.network, checker: &mut self.checker };
        for agent in self.agents.iter_mut().filter(|agent| !self.pauses.contains_key(&agent.machine.process())) {
            for group in self.setting.groups.iter().map(|group| group.id) {
                if group == PARTITION && outside.network.chance(self.write_rate / 50) {
                    agent.drive(group, outside, |replica, io| replica.await_commit(io));
                }
                if agent.replica(group).is_none_or(|replica| replica.serving().is_none()) {
                    continue;
                }
                if outside.network.chance(self.write_rate) {
                    for _ in 0..outside.network.rng.u32(1..4) {
                        self.entries_written += 1;
                        agent.write(group, self.entries_written, outside);
                    }
                }
                if outside.network.chance(self.write_rate) {
                    agent.read(group, outside.network.chance(900), outside);
                }
            }
        }
    }
}
