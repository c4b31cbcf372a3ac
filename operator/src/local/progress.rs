//! Whether what a command waits for has happened.

use std::collections::BTreeSet;

use ballast_control::NodeId;
use ballast_crds::ResourceKey;
use ballast_plan::Status;
use ballast_plan::status::{APPLIED, READY, RECOVERING};

pub(super) enum Goal {
    /// Clients can use every resource.
    Usable,
    /// Clients can use these, with all of their spec in effect.
    InEffect(BTreeSet<ResourceKey>),
    Erased(BTreeSet<ResourceKey>),
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Progress {
    /// Empty once the goal is reached.
    pub(super) obstacles: Vec<String>,
    /// Waiting will not remove one of them.
    pub(super) is_stuck: bool,
}

impl Goal {
    pub(super) fn progress(&self, status: &Status, starting: &[NodeId]) -> Progress {
        let mut progress = Progress::default();
        for report in &status.resources {
            let wanted: &[&str] = match self {
                Goal::Usable => &[READY],
                Goal::InEffect(keys) if keys.contains(&report.key) => &[READY, APPLIED],
                // It is never Ready, and leaves the status once it is erased.
                Goal::Erased(keys) if keys.contains(&report.key) => &[READY],
                _ => &[],
            };
            let mut findings = wanted.iter().filter_map(|type_| report.condition(type_));
            if let Some(finding) = findings.find(|finding| !finding.status && !finding.is_moving) {
                progress.obstacles.push(format!("{}: {}", report.key, finding.message));
                progress.is_stuck |=
                    !finding.is_routine() && !["LeaderMissing", RECOVERING].contains(&&*finding.reason);
            }
        }
        if matches!(self, Goal::Erased(_)) && status.nodes.iter().any(|node| node.up && !node.current) {
            progress.obstacles.push("the deletion has not reached every node".to_owned());
        }
        progress.obstacles.extend(starting.iter().map(|node| format!("node {} is starting", node.0)));
        progress
    }
}

#[cfg(test)]
mod tests {
    use ballast_crds::Kind;
    use ballast_plan::ResourceReport;
    use ballast_plan::status::Finding;

    use super::*;

    fn key(name: &str) -> ResourceKey {
        ResourceKey { kind: Kind::Topic, name: name.to_owned() }
    }

    fn status_where(type_: &str, reason: &str) -> Status {
        let finding = Finding::new(type_, false, reason, "why");
        let report =
            ResourceReport { key: key("a"), generation: None, conditions: vec![finding], erased: false, nodes: None };
        Status { resources: vec![report], ..Status::default() }
    }

    #[test]
    fn a_command_waits_only_for_its_own_resources_and_for_what_can_pass() {
        let in_effect = |name| Goal::InEffect([key(name)].into());
        let blocked = |is_stuck| Progress { obstacles: vec!["Topic a: why".into()], is_stuck };
        let cases = [
            (Goal::Usable, READY, "Creating", blocked(false)),
            (Goal::Usable, READY, "LeaderMissing", blocked(false)),
            (Goal::Usable, READY, "NameTaken", blocked(true)),
            (Goal::Usable, APPLIED, "MorePartitionsExist", Progress::default()),
            (in_effect("a"), APPLIED, "MorePartitionsExist", blocked(true)),
            (in_effect("b"), READY, "NameTaken", Progress::default()),
            (Goal::Erased([key("a")].into()), READY, "Deleting", blocked(false)),
        ];
        for (goal, type_, reason, expected) in cases {
            assert_eq!(goal.progress(&status_where(type_, reason), &[]), expected, "{type_} {reason}");
        }
        assert_eq!(Goal::Usable.progress(&Status::default(), &[NodeId(2)]).obstacles, ["node 2 is starting"]);
    }
}
