//! Keeps leaders off some nodes, and tells a stopping node when it may go.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ballast_control::messages::{Dismissal, ToAgent, Vitals};
use ballast_control::{Moment, NodeId};

use super::view::Contact;
use super::{Action, Blocker, Coordinator, Tracked};

/// How long a new operator may take to reach a node that is up, and that could take over from a stopping one.
const DIAL_PATIENCE: Duration = Duration::from_secs(1);

/// How many groups each node has been asked to hand to each other one.
pub(super) type Bequests = BTreeMap<(NodeId, NodeId), u64>;

impl Coordinator {
    /// Leaders leave these nodes and do not return. One still wins an election that no other node can.
    pub fn shun(&mut self, nodes: &BTreeSet<NodeId>) {
        self.shunned.clone_from(nodes);
    }

    pub(super) fn hear_vitals(&mut self, node: NodeId, vitals: Vitals) {
        let Some(agent) = self.nodes.get_mut(&node).and_then(Contact::agent) else { return };
        if (agent.vitals.is_stopping, agent.vitals.is_full) != (vitals.is_stopping, vitals.is_full) {
            let held = self.groups.iter().filter(|(_, tracked)| tracked.reports.contains_key(&node));
            self.changed.extend(held.map(|(id, _)| id));
        }
        agent.vitals = vitals;
    }

    /// Comes after the groups have been tended.
    pub(super) fn dismiss(&mut self, now: Moment) -> Vec<Action> {
        let is_dialing = |contact: &Contact| matches!(contact, Contact::Down { since, was_up: false, .. } if now.since(*since) < DIAL_PATIENCE);
        if self.intended().is_none() || self.nodes.values().any(is_dialing) {
            return Vec::new();
        }
        let stays = |contact: &Contact| matches!(contact, Contact::Up(agent) if !agent.vitals.is_stopping);
        let dismissal = Dismissal { others_stay: self.nodes.values().any(stays) };
        let sends = self.nodes.iter_mut().filter_map(|(&node, contact)| {
            let agent = contact.agent().filter(|agent| agent.vitals.is_stopping && agent.told != Some(dismissal))?;
            if dismissal.others_stay && self.groups.values().any(|tracked| tracked.needs(node)) {
                return None;
            }
            agent.told = Some(dismissal);
            Some(Action::Send(node, ToAgent::Dismissal(dismissal)))
        });
        sends.collect()
    }
}

impl Tracked {
    /// Whether `node` is handing this group over, or an election may need its answer.
    fn needs(&self, node: NodeId) -> bool {
        let hands_over = self.steward.has_heir() && self.reign.is_some_and(|(leader, _)| leader == node);
        hands_over || (self.waiting == Some(Blocker::Electing) && self.reports.contains_key(&node))
    }
}
