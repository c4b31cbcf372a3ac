//! How current a read must be, and which replicas may serve it.

use std::sync::Arc;
use std::time::Duration;

use ballast_control::NodeId;
use ballast_control::catalog::Node;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Consistency {
    pub level: Level,
    /// `None` leaves only the leader.
    pub preference: Option<Arc<Preference>>,
    /// A cluster time. The read sees all that its session or cursor had seen of the shard by then.
    pub after: u64,
}

impl Consistency {
    /// Whether the client has asked for no more than some earlier state.
    pub fn allows_stale(&self) -> bool {
        self.after == 0 && self.tolerates(None) && (self.level == Level::Local || self.preference.is_some())
    }

    /// Whether a replica may answer by itself if it is at most this far behind. `None` is no bound at all.
    pub fn tolerates(&self, staleness: Option<Duration>) -> bool {
        let limit = self.preference.as_ref().and_then(|preference| preference.max_staleness);
        limit.is_none_or(|limit| staleness.is_some_and(|staleness| staleness <= limit))
    }
}

/// A read concern's level, on a leader. A follower serves what it knows to be committed under each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Level {
    /// The client named none, and gets `Majority`.
    #[default]
    Default,
    /// It need not be committed, nor current.
    Local,
    /// Committed, and current under the leader's lease.
    Majority,
    /// Committed, and confirmed by a quorum with no trust in clocks.
    Linearizable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    PrimaryPreferred,
    Secondary,
    SecondaryPreferred,
    Nearest,
}

/// Names and values that a node must all have.
pub type TagSet = Vec<(String, String)>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Preference {
    pub mode: Mode,
    /// The best first. With none, any node matches.
    pub tags: Vec<TagSet>,
    pub max_staleness: Option<Duration>,
}

/// Whom to ask for a read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Server {
    Leader(NodeId),
    /// It answers from what it has applied, whatever its role.
    Replica(NodeId),
}

impl Preference {
    /// The nodes that match, by tag set and then nearest first. Each agent breaks ties in its own fixed way, which
    /// spreads the load and keeps a cursor on one replica.
    pub fn rank<'a>(&self, me: &Node, nodes: impl IntoIterator<Item = &'a Node>) -> Vec<NodeId> {
        let place = |node: &Node| {
            let matches = |set: &TagSet| set.iter().all(|(name, value)| has_tag(node, name, value));
            let set = if self.tags.is_empty() { 0 } else { self.tags.iter().position(matches)? };
            Some((set, node.zone != me.zone, node.id.0.wrapping_sub(me.id.0), node.id))
        };
        let mut places: Vec<_> = nodes.into_iter().filter_map(place).collect();
        places.sort_unstable();
        places.into_iter().map(|(.., node)| node).collect()
    }

    /// The servers to try in turn. As in MongoDB, tags bind the leader only under `Nearest`.
    pub fn servers<'a>(
        &self,
        me: &Node,
        replicas: impl IntoIterator<Item = &'a Node>,
        leader: Option<NodeId>,
    ) -> Vec<Server> {
        let ranked = self.rank(me, replicas);
        let followers = ranked.iter().filter(|&&node| Some(node) != leader).map(|&node| Server::Replica(node));
        // A leader that has lost its quorum is as good as any other replica.
        let (in_charge, cut_off) = (leader.map(Server::Leader), leader.map(Server::Replica));
        match self.mode {
            Mode::PrimaryPreferred => in_charge.into_iter().chain(followers).chain(cut_off).collect(),
            Mode::Secondary => followers.collect(),
            Mode::SecondaryPreferred => followers.chain(in_charge).chain(cut_off).collect(),
            Mode::Nearest => {
                let ways = |&node: &NodeId| {
                    (Some(node) == leader).then_some(Server::Leader(node)).into_iter().chain([Server::Replica(node)])
                };
                ranked.iter().flat_map(ways).collect()
            }
        }
    }
}

fn has_tag(node: &Node, name: &str, value: &str) -> bool {
    match name {
        "zone" => node.zone == value,
        "pool" => node.pool == value,
        "node" => value.parse() == Ok(node.id.0),
        label => node.labels.get(label).is_some_and(|found| found == value),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nodes 0 and 3 share a zone.
    fn node(id: u32) -> Node {
        Node {
            id: NodeId(id),
            pool: "default".into(),
            zone: format!("z{}", id % 3),
            labels: [("disk".into(), if id == 2 { "fast" } else { "slow" }.into())].into(),
            peer_address: String::new(),
            client_host: String::new(),
            kafka_port: 0,
            mongo_port: 0,
            external: None,
        }
    }

    #[test]
    fn a_preference_orders_the_replicas() {
        let cases = [
            (Mode::Secondary, "", 2, Some(0), "2 1"),
            (Mode::Secondary, "", 0, Some(0), "1 2"),
            (Mode::Secondary, "", 3, None, "0 1 2"),
            (Mode::Secondary, "zone=z0", 1, Some(0), ""),
            (Mode::Secondary, "zone=z9 disk=fast pool=default", 1, Some(0), "2 1"),
            (Mode::Secondary, "node=1,disk=fast", 1, Some(0), ""),
            (Mode::SecondaryPreferred, "node=2", 1, Some(0), "2 leader 0"),
            (Mode::PrimaryPreferred, "zone=z1", 2, Some(0), "leader 1 0"),
            (Mode::PrimaryPreferred, "", 2, None, "2 0 1"),
            (Mode::Nearest, "", 3, Some(0), "leader 0 1 2"),
            (Mode::Nearest, "zone=z1", 0, Some(0), "1"),
        ];
        let replicas = [0, 1, 2].map(node);
        for (mode, tags, me, leader, expected) in cases {
            let tag = |tag: &str| tag.split_once('=').map(|(name, value)| (name.into(), value.into())).unwrap();
            let sets = tags.split_whitespace().map(|set| set.split(',').map(tag).collect()).collect();
            let preference = Preference { mode, tags: sets, max_staleness: None };
            let name = |server| match server {
                Server::Leader(_) => "leader".to_owned(),
                Server::Replica(node) => node.0.to_string(),
            };
            let servers = preference.servers(&node(me), &replicas, leader.map(NodeId));
            assert_eq!(servers.into_iter().map(name).collect::<Vec<_>>().join(" "), expected, "{mode:?} {tags}");
        }
    }
}
