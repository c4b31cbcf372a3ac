//! Tells how far each node's Pod has come, from what Kubernetes holds and what the operator hears.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use ballast_control::Moment;
use ballast_plan::Slot;
use ballast_plan::coordinator::NodeHealth;
use ballast_plan::disruption::{Presence, Runner};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::judge::Facts;
use crate::kubernetes::objects;
use crate::kubernetes::snapshot::{AgentPod, Life};

/// Longer than it takes every agent to miss the node's earlier process, which may have ended in silence.
const STEADY_AFTER: Duration = Duration::from_secs(2);
const RESTED_AFTER: Duration = Duration::from_secs(4);
const JOIN_LIMIT: Duration = Duration::from_secs(30);
/// The kubelet grows a mounted file system at its next sync, if the driver can.
const ONLINE_GROWTH_LIMIT: SignedDuration = SignedDuration::from_mins(3);

/// Since when each running Pod, by uid, has answered or has not. A new operator starts every wait afresh.
#[derive(Default)]
pub(super) struct Spells(BTreeMap<String, (bool, Moment)>);

impl Spells {
    pub(super) fn runners(&mut self, facts: &Facts, slots: &[Slot], now: Moment, time: Timestamp) -> Vec<Runner> {
        let earlier = std::mem::take(&mut self.0);
        let runner = |slot: &Slot| {
            let mut runner = facts.runner(slot, time);
            let Some(pod) = facts.pod(slot).filter(|pod| pod.is_running) else { return runner };
            let answers = runner.presence == Presence::Arriving;
            let since = earlier.get(&pod.uid).filter(|spell| spell.0 == answers).map_or(now, |spell| spell.1);
            self.0.insert(pod.uid.clone(), (answers, since));
            match (answers, now.since(since)) {
                (true, _) if pod.life != Life::Ready => {}
                (true, spell) if spell >= RESTED_AFTER => runner.presence = Presence::Rested,
                (true, spell) if spell >= STEADY_AFTER => runner.presence = Presence::Steady,
                (false, spell) if spell >= JOIN_LIMIT => {
                    let problem = facts.observation.nodes.get(&slot.id).and_then(|health| health.problem.as_deref());
                    let cause = problem.unwrap_or("it does not answer the operator");
                    runner.fault.get_or_insert(format!("runs, and has not joined the cluster: {cause}"));
                }
                _ => {}
            }
            runner
        };
        slots.iter().map(runner).collect()
    }
}

impl Facts<'_> {
    fn pod(&self, slot: &Slot) -> Option<&AgentPod> {
        let pod = self.snapshot.pods.get(&slot.name(&self.cluster.name_any()))?;
        matches!(pod.life, Life::Ready | Life::NotReady).then_some(pod)
    }

    /// At most `Arriving`.
    fn runner(&self, slot: &Slot, time: Timestamp) -> Runner {
        let (pod, claim) = (self.pod(slot), self.snapshot.claims.get(&objects::claim_name(self.cluster, slot)));
        let template = objects::template(self.cluster, slot, self.installation);
        let has_pool = slot.has_pool(&self.cluster.spec);
        let machine = pod.and_then(|pod| self.snapshot.machines.get(pod.machine.as_ref()?));
        let is_placed = pod.is_some_and(|pod| pod.machine.is_some());
        let is_overdue = |grown_at: Timestamp| {
            pod.is_some_and(|pod| pod.created_at < Some(grown_at))
                && time.duration_since(grown_at) > ONLINE_GROWTH_LIMIT
        };
        Runner {
            slot: slot.clone(),
            name: slot.name(&self.cluster.name_any()),
            presence: match pod {
                None => Presence::Gone,
                Some(pod) if self.answers(pod) => Presence::Arriving,
                Some(pod) if pod.life == Life::Ready => Presence::Unreached,
                Some(_) => Presence::Down,
            },
            is_cordoned: machine.is_some_and(|machine| machine.is_cordoned),
            is_outdated: has_pool && pod.is_some_and(|pod| pod.template != template),
            is_unproven: has_pool && claim.and_then(|it| it.proven.as_ref()).is_some_and(|proven| *proven != template),
            awaits_remount: claim.and_then(|claim| claim.grown_at).is_some_and(is_overdue),
            is_volume_going: is_placed && claim.is_some_and(|claim| claim.is_deleted),
            // A first placement often takes a few tries.
            fault: pod.and_then(|pod| pod.fault.clone()).filter(|_| claim.is_some_and(|claim| claim.volume.is_some())),
        }
    }

    /// Whether the agent that the operator hears is the one in this Pod.
    fn answers(&self, pod: &AgentPod) -> bool {
        let dialed = self.observation.catalog.node(pod.slot.id).and_then(|it| it.peer_address.parse().ok());
        let serves = |health: &NodeHealth| health.up && !health.vitals.is_stopping;
        dialed.is_some_and(|dialed: SocketAddr| pod.ip.as_ref().and_then(|ip| ip.parse().ok()) == Some(dialed.ip()))
            && self.observation.nodes.get(&pod.slot.id).is_some_and(serves)
    }
}
