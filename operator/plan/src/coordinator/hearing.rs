//! A new operator listens before it acts, since only the agents can show that its catalog is an old one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ballast_control::messages::Refusal;
use ballast_control::{Moment, NodeId};

use super::view::Contact;

/// How long it waits for the other nodes, once most, some or none have answered.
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

    pub(super) fn outcome(&mut self, nodes: &BTreeMap<NodeId, Contact>, now: Moment) -> Outcome {
        let count = |counts: fn(&Contact) -> bool| nodes.values().filter(|&contact| counts(contact)).count();
        match self {
            Self::Takeover(since) => {
                let answered =
                    count(|it| !matches!(it, Contact::Down { refusal: None | Some(Refusal::OtherNode), .. }));
                // An empty disk shows nothing.
                let informed = count(|it| matches!(it, Contact::Up(agent) if !agent.pages.is_empty()));
                let mut stages = [2 * informed > nodes.len(), answered > 0, true].into_iter().zip(since).zip(PATIENCE);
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
