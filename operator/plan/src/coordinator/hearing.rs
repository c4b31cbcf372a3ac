//! A new operator listens before it acts, since only the agents can show that its catalog is an old one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ballast_control::catalog::Catalog;
use ballast_control::messages::Refusal;
use ballast_control::{Moment, NodeId};

use super::view::Contact;

/// How long it waits for the other nodes, once most, some or none have answered. The last holds only for a
/// cluster that has never had data: edits to a restored catalog would make it look newer than the nodes' copies.
const PATIENCE: [Duration; 3] = [Duration::from_millis(500), Duration::from_secs(5), Duration::from_secs(300)];
/// How long the nodes that a recovery rests on have to accept its generation.
const OATH_LIMIT: Duration = Duration::from_secs(10);

pub(super) enum Hearing {
    /// Since when most, some or none of the nodes have answered.
    Takeover([Option<Moment>; 3]),
    /// A rival may have sent a node newer pages after its testimony. Each that accepts us shows what it holds by then.
    Recovery { awaited: BTreeSet<NodeId>, since: Option<Moment> },
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Running,
    Over,
    Failed,
}

impl Hearing {
    pub(super) const TAKEOVER: Self = Self::Takeover([None; 3]);

    pub(super) fn outcome(&mut self, nodes: &BTreeMap<NodeId, Contact>, catalog: &Catalog, now: Moment) -> Outcome {
        match self {
            Self::Takeover(since) => {
                let is_silent =
                    |it: &Contact| matches!(it, Contact::Down { refusal: None | Some(Refusal::OtherNode), .. });
                let answered = nodes.values().filter(|it| !is_silent(it)).count();
                let is_new = catalog.groups().all(|group| group.membership.is_none());
                let mut stages = [are_most_informed(nodes), answered > 0, is_new].into_iter().zip(since).zip(PATIENCE);
                let has_waited =
                    stages.any(|((holds, since), wait)| holds && now.since(*since.get_or_insert(now)) >= wait);
                if answered == nodes.len() || has_waited { Outcome::Over } else { Outcome::Running }
            }
            Self::Recovery { awaited, since } => {
                awaited.retain(|node| !matches!(nodes.get(node), Some(Contact::Up(_))));
                match now.since(*since.get_or_insert(now)) {
                    _ if awaited.is_empty() => Outcome::Over,
                    waited if waited >= OATH_LIMIT => Outcome::Failed,
                    _ => Outcome::Running,
                }
            }
        }
    }
}

/// An empty disk shows nothing.
pub(super) fn are_most_informed(nodes: &BTreeMap<NodeId, Contact>) -> bool {
    2 * nodes.values().filter(|it| matches!(it, Contact::Up(agent) if !agent.pages.is_empty())).count() > nodes.len()
}
