//! Decides when a Pod must keep away from the others of its pool, and when it only prefers to.
//!
//! A volume ties a Pod to its first zone or machine for good, and the scheduler drops a preference the moment a machine
//! is not ready. So the first placement is a rule. A rule can be impossible to meet, so it holds only for a while.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ballast_control::{Moment, NodeId};
use ballast_crds::StorageCluster;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;

use super::objects::{HOST_LABEL, Labels};
use super::snapshot::Snapshot;

/// Long enough for a machine to restart.
const PATIENCE: Duration = Duration::from_secs(120);

/// What a pool's Pods are spread over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Spread {
    Zones,
    #[default]
    Machines,
}

impl Spread {
    /// A rule shuts out each machine that lacks its label, and says nothing if all have the same value.
    pub(super) fn among<'a>(machines: impl Iterator<Item = &'a Labels>, zone_label: &str) -> Self {
        let zones: BTreeSet<_> = machines.filter_map(|labels| labels.get(zone_label)).collect();
        if zones.len() > 1 { Self::Zones } else { Self::Machines }
    }

    pub(super) fn label(self, cluster: &StorageCluster) -> &str {
        match self {
            Self::Zones => cluster.spec.zone_label(),
            Self::Machines => HOST_LABEL,
        }
    }

    /// A Pod must follow its volume, however the others lie by now.
    pub(super) fn unless_bound(self, claim: &PersistentVolumeClaim) -> Option<Self> {
        claim.spec.as_ref().and_then(|spec| spec.volume_name.as_ref()).is_none().then_some(self)
    }
}

/// Since when each node has found no machine under the rule. After a takeover, the wait begins again.
#[derive(Default)]
pub(super) struct Waits(BTreeMap<NodeId, Moment>);

impl Waits {
    /// The nodes that have waited long enough. One stays so while its Pod is replaced, and until it has a machine.
    pub(super) fn overdue(&mut self, snapshot: &Snapshot, now: Moment) -> BTreeSet<NodeId> {
        for pod in snapshot.pods.values() {
            if pod.machine.is_some() {
                self.0.remove(&pod.slot.id);
            } else if pod.held_back_at.is_some() {
                self.0.entry(pod.slot.id).or_insert(now);
            }
        }
        self.0.iter().filter(|&(_, &since)| now.since(since) >= PATIENCE).map(|(&id, _)| id).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::kubernetes::fixtures::{cluster, installation, pod_mut, running, slot};
    use crate::kubernetes::objects;
    use crate::kubernetes::snapshot::AgentPod;

    #[test]
    fn pods_spread_over_machines_unless_there_are_several_zones() {
        let cases = [
            (vec![], Spread::Machines),
            (vec![None, None], Spread::Machines),
            (vec![Some("a"), Some("a"), None], Spread::Machines),
            (vec![Some("a"), Some("b"), None], Spread::Zones),
        ];
        for (zones, expected) in cases {
            let labels = |zone: &Option<&str>| zone.iter().map(|&zone| ("rack".into(), zone.into())).collect();
            let machines: Vec<Labels> = zones.iter().map(labels).collect();
            assert_eq!(Spread::among(machines.iter(), "rack"), expected, "{zones:?}");
        }
    }

    #[test]
    fn only_a_pod_without_a_volume_can_be_held_back() {
        let cluster = cluster(json!({"nodes": 3}));
        for (volume, reason, is_held_back) in
            [(None, "Unschedulable", true), (None, "SchedulerError", false), (Some("disk"), "Unschedulable", false)]
        {
            let mut claim = objects::claim(&cluster, &slot(0));
            claim.spec.as_mut().unwrap().volume_name = volume.map(String::from);
            let mut pod = json!(objects::pod(&cluster, &slot(0), &installation(), Spread::Zones.unless_bound(&claim)));
            assert_eq!(pod.to_string().contains("DoNotSchedule"), volume.is_none());
            pod["metadata"]["resourceVersion"] = json!("7");
            pod["status"] = json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": reason}]});
            let pod = AgentPod::of(serde_json::from_value(pod).unwrap()).unwrap();
            assert_eq!(pod.held_back_at.as_deref(), is_held_back.then_some("7"), "{volume:?}, {reason}");
        }
    }

    #[test]
    fn the_rule_is_dropped_after_two_minutes_and_until_the_pod_has_a_machine() {
        let steps = [
            (0, "pending", false),
            (500, "held", false),
            (619, "held", false),
            (620, "held", true),
            (621, "missing", true),
            (622, "pending", true),
            (623, "placed", false),
            (900, "held", false),
        ];
        let mut waits = Waits::default();
        for (second, state, expected) in steps {
            let mut snapshot = running(1);
            let pod = pod_mut(&mut snapshot, "demo-0");
            pod.machine.take_if(|_| state != "placed");
            pod.held_back_at = (state == "held").then(String::new);
            snapshot.pods.retain(|_, _| state != "missing");
            let overdue = waits.overdue(&snapshot, Moment(0) + Duration::from_secs(second));
            assert_eq!(overdue.contains(&NodeId(0)), expected, "at {second} s");
        }
    }
}
