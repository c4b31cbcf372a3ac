//! What goes wrong. Each seed draws its own mix, since a rare pair of faults hides among many kinds.

use std::time::Duration;

use ballast_control::catalog::ShardKind;
use ballast_control::messages::{Report, Standing, ToOperator};
use ballast_control::{Epoch, GroupId, Moment, NodeId};

use crate::agent::Agent;
use crate::cleaner;
use crate::network::Process;
use crate::world::{PARTITION, SHARD, World};

/// A process's place in the network, which outlasts its restarts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Place {
    Node(NodeId),
    Operator(u32),
}

impl Place {
    pub(crate) fn of(process: Process) -> Self {
        match process {
            Process::Agent(node, _) => Self::Node(node),
            Process::Operator(number) => Self::Operator(number),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Fault {
    Crash,
    /// An agent is told to stop, and does once it is dismissed or tired of waiting.
    Stop,
    /// Hand-overs wait for it.
    LongWrite,
    Pause,
    /// From one other process.
    Cut,
    Isolate,
    /// A leader is isolated, and is the last to find out.
    Eclipse,
    Wipe,
    Rot,
    /// A shard trims its log, or a partition raises its floor.
    Trim,
    Move,
    /// A second operator starts while the first runs.
    Takeover,
    /// An operator wrongly believes that a group has lost its leader.
    FalseAlarm,
    StoreTrouble,
    /// Pages are deleted, damaged or restored from a backup.
    LoseCatalog,
}

const FAULTS: [Fault; 15] = [
    Fault::Crash,
    Fault::Stop,
    Fault::LongWrite,
    Fault::Pause,
    Fault::Cut,
    Fault::Isolate,
    Fault::Eclipse,
    Fault::Wipe,
    Fault::Rot,
    Fault::Trim,
    Fault::Move,
    Fault::Takeover,
    Fault::FalseAlarm,
    Fault::StoreTrouble,
    Fault::LoseCatalog,
];

impl World {
    pub(crate) fn suffer(&mut self, duration: Duration) {
        let rng = &mut self.network.rng;
        let weight = |&fault| vec![fault; [0, 0, 1, 4][rng.usize(..4)]];
        let mix: Vec<_> = FAULTS.iter().flat_map(weight).chain([Fault::Crash, Fault::Cut]).collect();
        let (per_beat, per_change) = (rng.u32(10..150), [0, 20, 100][rng.usize(..3)]);
        self.write_rate = [30, 300, 800][rng.usize(..3)];
        (self.floor_rate, self.compaction_rate) = ([0, 0, 5, 50][rng.usize(..4)], [0, 10, 60][rng.usize(..3)]);
        self.network.congestion = [100, 1000][rng.usize(..2)];
        (self.network.slowness, self.network.strays) = ([0, 20, 200][rng.usize(..3)], [0, 10, 200][rng.usize(..3)]);

        self.network.catalog_lag = [4, 4, 100, 1500][self.network.rng.usize(..4)];
        self.losses.are_possible = mix.iter().any(|fault| matches!(fault, Fault::LoseCatalog));

        let end = self.network.now + duration;
        while self.network.now < end {
            if self.network.chance(per_beat) {
                let victim = self.any_process();
                self.strike(victim, &mix);
            }
            // Most of the time nothing is changing, so faults also aim at the moments when something is.
            self.beat(|world, process| {
                if std::mem::take(&mut world.network.is_eventful) && world.network.chance(per_change) {
                    let victim = if world.network.rng.bool() { Some(process) } else { world.any_process() };
                    world.strike(victim, &mix);
                }
            });
        }
    }

    pub(crate) fn move_every_group(&mut self) {
        for group in &mut self.setting.groups {
            group.replicas.rotate_left(1);
            group.replicas.pop();
            group.min_in_sync = group.min_in_sync.min(2);
        }
    }

    fn processes(&self) -> Vec<Process> {
        let agents = self.agents.iter().filter(|agent| agent.machine.is_up).map(|agent| agent.machine.process());
        agents.chain(self.operators.keys().copied()).collect()
    }

    fn any_process(&mut self) -> Option<Process> {
        let processes = self.processes();
        self.network.rng.choice(processes)
    }

    fn a_while_later(&mut self) -> Moment {
        let limit = [100, 1000, 3500][self.network.rng.usize(..3)];
        self.network.now + self.network.up_to(limit)
    }

    pub(crate) fn strike(&mut self, victim: Option<Process>, mix: &[Fault]) {
        let Some(victim) = victim.filter(|victim| self.processes().contains(victim)) else { return };
        if self.hides_a_restore() {
            return;
        }
        let (fault, until) = (mix[self.network.rng.usize(..mix.len())], self.a_while_later());
        let index = self.network.rng.usize(..self.setting.groups.len());
        let group = self.setting.groups[index].id;
        match (fault, victim) {
            (Fault::Crash | Fault::Wipe, Process::Agent(node, _)) => {
                self.crash(node, until);
                let may_wipe = matches!(fault, Fault::Wipe) && !self.is_last_witness(node);
                let (agent, outside) = self.agent(node);
                if may_wipe && outside.network.chance(300) {
                    agent.wipe();
                    self.has_lost_data = true;
                }
            }
            (Fault::Crash, Process::Operator(_)) => {
                self.operators.remove(&victim);
                self.network.sever(|_, ends| ends.contains(&victim));
            }
            (Fault::Stop, Process::Agent(node, _)) => {
                let (agent, outside) = self.agent(node);
                agent.begin_stop(until, outside.network);
            }
            (Fault::LongWrite, Process::Agent(node, _)) => {
                let (agent, mut outside) = self.agent(node);
                agent.begin_long_write(group, until, &mut outside);
            }
            (Fault::Pause, _) => _ = self.pauses.entry(victim).or_insert(until),
            (Fault::Cut, _) => self.any_process().into_iter().for_each(|other| self.cut([victim, other], until)),
            (Fault::Isolate, _) => self.isolate(victim, until),
            (Fault::Eclipse, _) => self.eclipse(group, until),
            (Fault::Rot, Process::Agent(node, _)) => {
                let (agent, mut outside) = self.agent(node);
                agent.copies.entry(group).and_modify(|copy| copy.disk.rot(&mut outside.network.rng));
                if outside.network.rng.bool() {
                    agent.scrub(group, &mut outside);
                }
                self.has_lost_data = true;
            }
            (Fault::Trim, Process::Agent(node, _)) => {
                let (agent, mut outside) = self.agent(node);
                match group {
                    SHARD => agent.trim(SHARD, &mut outside),
                    _ => _ = agent.drive(PARTITION, &mut outside, cleaner::raise_floor),
                }
            }
            (Fault::Move, _) => self.move_group(index),
            (Fault::Takeover, _) if self.operators.len() < 3 => self.start_operator(),
            (Fault::LoseCatalog, _) => self.lose_catalog(),
            (Fault::FalseAlarm, _) => self.raise_false_alarm(index),
            (Fault::StoreTrouble, _) => self.setting.store_failures = [0, 300, 700, 1000][self.network.rng.usize(..4)],
            _ => {}
        }
    }

    pub(crate) fn crash(&mut self, node: NodeId, until: Moment) {
        let (agent, outside) = self.agent(node);
        agent.crash(outside.network);
        self.outages.insert(node, until);
    }

    pub(crate) fn eclipse(&mut self, group: GroupId, until: Moment) {
        let leads = |agent: &&Agent| agent.replica(group).is_some_and(|replica| replica.serving().is_some());
        if let Some(leader) = self.agents.iter().find(leads).map(|agent| agent.machine.process()) {
            self.network.sever_unnoticed(Some((leader, until)), |_, ends| ends.contains(&leader));
            self.isolate(leader, until);
        }
    }

    fn isolate(&mut self, victim: Process, until: Moment) {
        self.processes().into_iter().for_each(|other| self.cut([victim, other], until));
    }

    pub(crate) fn cut(&mut self, ends: [Process; 2], until: Moment) {
        let mut places = ends.map(Place::of);
        places.sort_unstable();
        self.cuts.insert(places, until);
        self.network.sever(|_, wired| wired == ends || wired == [ends[1], ends[0]]);
    }

    fn move_group(&mut self, index: usize) {
        let rng = &mut self.network.rng;
        let mut nodes: Vec<_> = self.setting.nodes.iter().map(|node| node.id).collect();
        rng.shuffle(&mut nodes);
        nodes.truncate([1, 2, 3, 3, 3, 5][rng.usize(..6)]);
        let group = &mut self.setting.groups[index];
        if group.shard_kind == ShardKind::AnyReplica {
            nodes.truncate(1);
        }
        // A group that is marked as moving hands over without the usual wait.
        group.moved_from = if group.is_moving() { Vec::new() } else { group.replicas.clone() };
        (group.min_in_sync, group.replicas) = (rng.u8(1..=nodes.len() as u8), nodes);
    }

    fn raise_false_alarm(&mut self, index: usize) {
        let group = self.setting.groups[index].id;
        let Some(operator) = self.network.rng.choice(self.operators.values_mut().collect::<Vec<_>>()) else { return };
        for agent in &self.agents {
            let Some(replica) = agent.replica(group).map(|replica| replica.member().replica) else { continue };
            let report =
                Report { replica, promised: Epoch::default(), suspect: false, standing: Standing::Adrift, rank: None };
            let reports = vec![(group, Some(report).filter(|_| self.network.chance(750)))];
            operator.coordinator.heard(agent.machine.node, ToOperator::Reports(reports), self.network.now);
        }
    }
}
