//! A simulated operator: the real coordinator, with an API server whose writes may fail, land unseen or land late.

use std::collections::BTreeMap;

use ballast_control::catalog::{Edit, Group, Node};
use ballast_control::messages::{Command, ToAgent};
use ballast_control::{ClusterId, NodeId};
use ballast_plan::Slot;
use ballast_plan::coordinator::{Action, Coordinator, Patience, RecoveryOrder, STEP_INTERVAL, StoreRequest};

use crate::agent::Outside;
use crate::network::{Due, Event, Network, Packet, Process, Wire};
use crate::rebalancing::Wish;
use crate::store;

pub(crate) struct Operator {
    pub(crate) process: Process,
    pub(crate) coordinator: Coordinator,
    pub(crate) agents: BTreeMap<NodeId, Wire>,
    pub(crate) inquests: u32,
    has_claimed: bool,
}

/// What the user has asked for, and how the API server behaves.
pub(crate) struct Setting {
    pub(crate) nodes: Vec<Node>,
    pub(crate) groups: Vec<Group>,
    /// With one, the real planner places the groups.
    pub(crate) wish: Option<Wish>,
    pub(crate) recovery: Option<RecoveryOrder>,
    /// How many requests in a thousand seem to fail.
    pub(crate) store_failures: u32,
    pub(crate) has_lost_catalog: bool,
}

impl Operator {
    pub(crate) fn new(number: u32, patience: Patience, network: &mut Network) -> Self {
        let process = Process::Operator(number);
        network.soon(process, Event::Step);
        Self {
            process,
            coordinator: Coordinator::new(ClusterId(number.into()), patience),
            agents: BTreeMap::new(),
            inquests: 0,
            has_claimed: false,
        }
    }

    pub(crate) fn handle(&mut self, event: Event, setting: &Setting, outside: &mut Outside) {
        let now = outside.network.now;
        match event {
            Event::Packet(wire, Packet::ToOperator(node, message)) if self.agents.get(&node).copied() == wire => {
                self.coordinator.heard(node, message, now);
            }
            Event::Closed(wire) => {
                for (node, _) in self.agents.extract_if(.., |_, agent| *agent == wire) {
                    self.coordinator.lost(node, now);
                }
            }
            Event::StoreReply(reply) => self.coordinator.store_replied(reply, now),
            Event::Testified(inquest, node, testimony) if inquest == self.inquests => {
                self.coordinator.testified(node, testimony)
            }
            Event::Step => {
                outside.network.schedule(STEP_INTERVAL, self.process, Event::Step);
                self.coordinator.order_recovery(setting.recovery.clone());
                match &setting.wish {
                    Some(wish) => wish.pursue(setting, &mut self.coordinator, now),
                    None => self.place(setting),
                }
            }
            _ => {}
        }
        for action in self.coordinator.step(now) {
            match action {
                Action::Send(node, message) => self.send(node, message, outside),
                Action::Store(request) => self.ask_store(request, setting, outside.network),
            }
        }
        if self.coordinator.identity().is_none() && !std::mem::take(&mut self.agents).is_empty() {
            outside.network.sever(|_, ends| ends.contains(&self.process));
        }
        self.has_claimed |= self.coordinator.identity().is_some();
        if self.coordinator.lacks_volumes() {
            self.inquests += 1;
            outside.checker.require(
                setting.has_lost_catalog || !self.has_claimed,
                "an operator took a sound catalog for a lost one",
            );
            self.coordinator
                .found_volumes(setting.nodes.iter().filter(|_| setting.has_lost_catalog).map(Slot::of).collect());
        }
    }

    /// Stands in for the placement planner, which decides where replicas belong and never who votes.
    fn place(&mut self, setting: &Setting) {
        let Some(catalog) = self.coordinator.intended() else { return };
        let nodes = setting.nodes.iter().filter(|node| catalog.node(node.id).is_none());
        let is_placed = |wanted: &&Group| {
            catalog
                .group(wanted.id)
                .is_some_and(|group| (&group.replicas, group.min_in_sync) == (&wanted.replicas, wanted.min_in_sync))
        };
        let groups = setting.groups.iter().filter(|group| !is_placed(group));
        let edits: Vec<_> = nodes.cloned().map(Edit::PutNode).chain(groups.cloned().map(Edit::PutGroup)).collect();
        self.coordinator.edit(edits);
    }

    fn send(&self, node: NodeId, message: ToAgent, outside: &mut Outside) {
        if let ToAgent::Orders(orders) = &message
            && orders.iter().any(|order| matches!(order.command, Command::Appoint { .. }))
        {
            let lossy = self.coordinator.observe().groups.into_iter().filter(|(_, health)| health.possible_loss);
            lossy.for_each(|(group, _)| outside.checker.loss_reported(group));
        }
        if let Some(&wire) = self.agents.get(&node) {
            outside.network.send(wire, self.process, Packet::ToAgent(message));
        }
    }

    fn ask_store(&self, request: StoreRequest, setting: &Setting, network: &mut Network) {
        if !network.chance(setting.store_failures) {
            let arrival = network.now + network.delay();
            return network.schedule_at(arrival, Due::Store(Some(self.process), request));
        }
        network.soon(self.process, Event::StoreReply(store::failure(&request)));
        let lateness = [None, Some(0), Some(3000)][network.rng.usize(..3)];
        if let Some(lateness) = lateness {
            let arrival = network.now + network.up_to(lateness);
            network.schedule_at(arrival, Due::Store(None, request));
        }
    }
}
