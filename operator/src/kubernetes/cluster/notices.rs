//! Picks the events about nodes and leaders out of a cluster's observations.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ballast_control::{GroupId, Moment, NodeId};
use ballast_plan::coordinator::Observation;
use ballast_plan::{Slot, listed};

use crate::kubernetes::events::Notice;

/// A lost node changes many leaders, which make one event.
const SUMMARY_AFTER: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Notices {
    /// Whether each node is up, once it has been.
    nodes: BTreeMap<NodeId, bool>,
    /// Each group's latest leader, also while it has none.
    leaders: BTreeMap<GroupId, NodeId>,
    changes: Option<LeaderChanges>,
    is_recovering: bool,
    recovered: Option<String>,
}

struct LeaderChanges {
    since: Moment,
    count: usize,
    former: BTreeSet<NodeId>,
}

impl Notices {
    pub(super) fn are_pending(&self) -> bool {
        self.changes.is_some()
    }

    pub(super) fn observe(&mut self, cluster: &str, observation: &Observation, now: Moment) -> Vec<Notice> {
        let name =
            |id| observation.catalog.node(id).map_or_else(|| format!("node {id}"), |it| Slot::of(it).name(cluster));
        let mut notices = Vec::new();
        let was_recovering = std::mem::replace(&mut self.is_recovering, observation.halted.is_some());
        if self.is_recovering {
            return notices;
        }
        if let Some(recovered) = &observation.recovered
            && (self.recovered.replace(recovered.clone()).as_ref() != Some(recovered) || was_recovering)
        {
            notices.push(Notice::warning("CatalogRecovered", recovered.clone()));
        }
        for (id, _) in self.nodes.extract_if(.., |id, _| !observation.nodes.contains_key(id)) {
            notices.push(match observation.catalog.emptied_nodes().contains(&id) {
                true => Notice::normal("NodeRemoved", format!("node {id} is empty; its Pod and claim are deleted")),
                false => Notice::warning("NodeRemoved", format!("node {id} was lost; its claim is kept")),
            });
        }
        for (&id, health) in &observation.nodes {
            match (self.nodes.get(&id), health.up) {
                (None, false) => continue,
                (Some(true), false) => {
                    notices.push(Notice::warning("NodeLost", format!("{} does not answer", name(id))))
                }
                (Some(false), true) => notices.push(Notice::normal("NodeBack", format!("{} answers again", name(id)))),
                _ => {}
            }
            self.nodes.insert(id, health.up);
        }
        self.leaders.retain(|group, _| observation.groups.contains_key(group));
        for (group, leader) in observation.groups.iter().filter_map(|(&group, health)| Some((group, health.leader?))) {
            if let Some(former) = self.leaders.insert(group, leader).filter(|&former| former != leader) {
                let changes =
                    self.changes.get_or_insert(LeaderChanges { since: now, count: 0, former: BTreeSet::new() });
                changes.count += 1;
                changes.former.insert(former);
            }
        }
        if let Some(LeaderChanges { count, former, .. }) =
            self.changes.take_if(|it| now.since(it.since) >= SUMMARY_AFTER)
        {
            let former = listed(former.into_iter().map(name)).unwrap_or_default();
            notices.push(Notice::normal(
                "LeadersChanged",
                format!("partitions and shards that {former} no longer leads: {count}"),
            ));
        }
        notices
    }
}

#[cfg(test)]
mod tests {
    use ballast_control::OwnerId;
    use ballast_plan::coordinator::{GroupHealth, NodeHealth};

    use super::*;

    #[test]
    fn a_failover_of_many_groups_is_told_once() {
        let steps = [
            (0, false, None, vec![]),
            (1, true, Some(0), vec![]),
            (2, false, None, vec!["node 0 does not answer"]),
            (3, false, Some(1), vec![]),
            (4, true, Some(1), vec!["node 0 answers again"]),
            (5, true, Some(1), vec!["partitions and shards that node 0 no longer leads: 100"]),
            (9, true, Some(1), vec![]),
        ];
        let mut notices = Notices::default();
        for (second, up, leader, expected) in steps {
            let health = GroupHealth { leader: leader.map(NodeId), ..GroupHealth::default() };
            let observation = Observation {
                nodes: [(NodeId(0), NodeHealth { up, ..NodeHealth::default() })].into(),
                groups: (0..100).map(|index| (GroupId { owner: OwnerId(1), index }, health.clone())).collect(),
                ..Observation::default()
            };
            let told = notices.observe("demo", &observation, Moment(0) + Duration::from_secs(second));
            assert_eq!(told.iter().map(|notice| notice.note.as_str()).collect::<Vec<_>>(), expected, "at {second} s");
        }
    }
}
