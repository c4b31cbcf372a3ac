//! Layout and status, driven by manifests as a user writes them.

mod balancing;
mod changes;
mod chunk_balancer;
mod chunk_changes;
mod collections;
mod conditions;
mod disruption;
mod kinds;
mod layout;
mod mirrors;
mod paging;
mod placing;
mod reception;
mod replicas;
mod slots;
mod watching;
mod zones;

use std::collections::BTreeSet;
use std::time::Duration;

use ballast_control::catalog::{self, Catalog, Edit, Namespace, Node};
use ballast_control::messages::{Alteration, Change, CollectionChange, Outcome, Request, TopicChange};
use ballast_control::settings::Config;
use ballast_control::{ClusterId, Member, Membership, NodeId, OwnerId, ReplicaId};
use ballast_crds::{Kind, Resource, ResourceKey, parse_manifest};

use crate::coordinator::{GroupHealth, NodeHealth, Observation};
use crate::layout::Clerk;
use crate::{Declared, Numbering, Slot, catalog_edits, node_slots};

const WITH_EU: &str = "StorageCluster demo nodes: 3, pools: [{name: eu, nodes: 3}]";

/// From `<kind> <name> <spec fields>`.
fn resource(line: &str) -> Resource {
    let [kind, name, spec] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("{line} has no spec") };
    let cluster = if kind == "StorageCluster" { "" } else { "cluster: demo," };
    let head = format!("apiVersion: ballast.dev/v1alpha1, kind: {kind}, metadata: {{name: {name}, generation: 1}}");
    parse_manifest(&format!("{{{head}, spec: {{{cluster} {spec}}}}}")).unwrap().remove(0)
}

fn key(kind: Kind, name: &str) -> ResourceKey {
    ResourceKey { kind, name: name.to_owned() }
}

fn node(slot: &Slot) -> Node {
    Node {
        id: slot.id,
        pool: slot.pool.clone(),
        zone: format!("zone-{}", slot.id.0 % 3 + 1),
        labels: slot.labels(),
        peer_address: format!("{}:7400", slot.name("demo")),
        client_host: slot.name("demo"),
        kafka_port: 9092,
        mongo_port: 27017,
        external: None,
    }
}

fn create(config: &[(&str, &str)]) -> TopicChange {
    let config = config.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
    TopicChange::Create { partitions: None, replicas: None, config, assignment: Vec::new() }
}

fn grow(partitions: i32) -> TopicChange {
    TopicChange::Grow { partitions, assignment: Vec::new() }
}

fn set(name: &str, value: &str) -> TopicChange {
    TopicChange::AlterConfig(vec![(name.to_owned(), Alteration::Set(value.to_owned()))])
}

fn shop(collection: &str) -> Namespace {
    Namespace { database: "shop".to_owned(), collection: collection.to_owned() }
}

fn request(changes: Vec<Change>) -> Request {
    Request { changes, is_trial: false, patience: Duration::from_secs(30) }
}

#[derive(Clone)]
struct World {
    declared: Declared,
    catalog: Catalog,
    down: BTreeSet<NodeId>,
}

impl World {
    /// With nothing planned yet. The first line is the cluster.
    fn new(lines: &[&str]) -> Self {
        let Resource::StorageCluster(cluster) = resource(lines[0]) else { panic!("the cluster comes first") };
        let mut world = Self { declared: Declared::new(cluster), catalog: Catalog::default(), down: BTreeSet::new() };
        world.catalog.apply(Edit::Identify(ClusterId(7)));
        world.declare(lines);
        world
    }

    fn settled(lines: &[&str]) -> Self {
        let mut world = Self::new(lines);
        world.settle();
        world
    }

    fn declare(&mut self, lines: &[&str]) {
        for resource in lines.iter().map(|line| resource(line)) {
            let changed = resource.key();
            self.declared.topics.retain(|it| Kind::Topic.key(&it.metadata) != changed);
            self.declared.collections.retain(|it| Kind::Collection.key(&it.metadata) != changed);
            self.declared.zones.retain(|it| Kind::ShardZone.key(&it.metadata) != changed);
            self.declared.add(resource);
        }
        let slots = node_slots(&self.declared.cluster.spec, &self.catalog, &[], Numbering::Dense);
        self.declared.nodes = slots.iter().map(node).collect();
    }

    fn apply(&mut self, lines: &[&str]) {
        self.declare(lines);
        self.settle();
    }

    fn settle(&mut self) {
        for _ in 0..5 {
            catalog_edits(&self.declared, &self.catalog).into_iter().for_each(|edit| self.catalog.apply(edit));
        }
        assert_eq!(catalog_edits(&self.declared, &self.catalog), []);
    }

    fn decide(&mut self, request: &Request) -> Vec<Outcome> {
        let mut clerk = Clerk::new(&self.declared, &self.catalog, self.down.clone()).unwrap();
        let outcomes = clerk.decide(request).unwrap();
        clerk.into_edits().into_iter().for_each(|edit| self.catalog.apply(edit));
        self.settle();
        outcomes
    }

    /// As a client would.
    fn change(&mut self, topic: &str, change: TopicChange) -> Outcome {
        self.decide(&request(vec![Change::Topic(topic.to_owned(), change)])).remove(0)
    }

    fn ask(&mut self, collection: &str, change: CollectionChange) -> Outcome {
        self.decide(&request(vec![Change::Collection(shop(collection), change)])).remove(0)
    }

    fn objections(&self) -> String {
        conditions::objections(&self.declared, &self.healthy())
    }

    fn settings(&self, topic: &str) -> String {
        let config = self.catalog.topic(topic).unwrap().config.iter();
        config.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
    }

    fn partitions(&self, topic: &str) -> Vec<&catalog::Group> {
        let topic = self.catalog.topic(topic).unwrap();
        (0..topic.partitions).map(|partition| self.catalog.group(topic.group(partition)).unwrap()).collect()
    }

    fn collection(&self, name: &str) -> Option<&catalog::Collection> {
        self.catalog.collection(&shop(name))
    }

    /// What the coordinator reports once all is well.
    fn healthy(&self) -> Observation {
        let mut observation = Observation { catalog: self.catalog.clone(), ..Observation::default() };
        for node in self.catalog.nodes() {
            observation.nodes.insert(node.id, NodeHealth { up: true, current: true, ..NodeHealth::default() });
        }
        for group in self.catalog.groups() {
            let voters = group.replicas.iter().map(|&node| Member { node, replica: ReplicaId(1) });
            observation.catalog.apply(Edit::SetMembership(group.id, Membership::new(voters, group.min_in_sync)));
            let health = GroupHealth {
                leader: Some(group.replicas[0]),
                in_sync: group.replicas.clone(),
                ..GroupHealth::default()
            };
            observation.groups.insert(group.id, health);
        }
        observation
    }
}
