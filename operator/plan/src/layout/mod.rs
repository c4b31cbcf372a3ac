//! Turns what is declared into catalog edits, or into reasons to hold back.
//!
//! Pages are stored independently, so any subset of the edits may survive a crash. Two things make that safe. A record
//! is planned from the catalog alone whenever it is missing, and an owner's id follows from its name. So a lost topic
//! or shard comes back as the one that the surviving groups and chunks refer to.

mod assignments;
mod balancer;
pub mod bin;
mod brokers;
mod changes;
mod chunks;
mod collections;
mod declarations;
mod derivations;
mod groups;
mod placement;
mod ranges;
mod replay;
mod replication;
mod room;
mod shards;
mod siblings;
mod streams;
mod tags;
mod topics;
mod users;

use std::collections::{BTreeMap, BTreeSet};

use ballast_control::catalog::{Catalog, Edit, Namespace, Node, PageId, Shard};
use ballast_control::settings::{Config, SettingError};
use ballast_control::{ClusterId, NodeId, OwnerId};
use ballast_crds::{Kind, ResourceKey};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use md5::{Digest, Md5};

pub(crate) use changes::{Backdrop, Clerk};
pub(crate) use collections::namespace_of;
use ranges::{Ranges, Usage, ranges_of};
pub(crate) use replication::declared_node_count;
use room::Room;
pub(crate) use shards::{selects, zone_name};
use streams::Feeds;
pub(crate) use streams::pipeline_text;

use crate::mirrors::made_for;
use crate::wording::listed;
use crate::{Declared, Numbering, Slot, node_slots};

/// The edits that are due. They come in rounds (nodes, shards and topics, their siblings, groups and collections), so call
/// again with them applied until none is left. Nothing is due before the catalog has its cluster id.
pub fn catalog_edits(declared: &Declared, catalog: &Catalog) -> Vec<Edit> {
    edits_around(BTreeSet::new(), declared, catalog)
}

/// Keeps new groups off the nodes that are `down`, where it can. That is for clients, who wait: a resource is often
/// applied with nodes that are still starting, and those would stay empty.
fn edits_around(down: BTreeSet<NodeId>, declared: &Declared, catalog: &Catalog) -> Vec<Edit> {
    let Some(mut layout) = Layout::plan(declared, catalog) else { return Vec::new() };
    layout.down = down;
    layout.plan_groups();
    layout.edits
}

/// Why part of a resource's spec is not in effect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Hold {
    pub effect: Effect,
    pub reason: &'static str,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Effect {
    /// The resource is not Ready.
    Blocks,
    /// Clients can go on.
    Harmless,
}

impl Effect {
    fn because(self, reason: &'static str, message: impl Into<String>) -> Hold {
        Hold { effect: self, reason, message: message.into() }
    }
}

/// One comparison of what is declared with the catalog.
pub(crate) struct Layout<'a> {
    declared: &'a Declared,
    catalog: &'a Catalog,
    cluster: ClusterId,
    /// Those of topics and shards. Collections have many more, and no groups.
    tombstones: BTreeSet<OwnerId>,
    /// Of topics, also those in the bin. One may have got its id under another name.
    topic_ids: BTreeSet<OwnerId>,
    shards: BTreeMap<&'a str, &'a Shard>,
    /// The resource that a user applied for each topic name.
    claims: BTreeMap<&'a str, &'a ballast_crds::Topic>,
    collection_claims: BTreeMap<Namespace, &'a ballast_crds::Collection>,
    ranges: Ranges<'a>,
    /// Found when they are first needed.
    feeds: Option<Feeds>,
    /// Counted when it is first needed.
    usage: Option<Usage>,
    room: Room,
    down: BTreeSet<NodeId>,
    edits: Vec<Edit>,
    /// Set while a declared node is not in the catalog. Nothing is placed meanwhile, or that node would stay empty.
    pub awaited_nodes: Option<Hold>,
    pub holds: BTreeMap<ResourceKey, Vec<Hold>>,
    /// The resources that have an edit due.
    pub changing: BTreeSet<ResourceKey>,
}

impl<'a> Layout<'a> {
    /// Plans everything but groups.
    pub(crate) fn plan(declared: &'a Declared, catalog: &'a Catalog) -> Option<Self> {
        let owner_pages = catalog.pages.iter().filter(|(id, _)| matches!(id, PageId::Root | PageId::Topics(_)));
        let mut layout = Self {
            declared,
            catalog,
            cluster: catalog.cluster()?,
            tombstones: owner_pages.flat_map(|(_, page)| page.tombstones.iter().copied()).collect(),
            topic_ids: catalog
                .topics()
                .chain(catalog.binned_topic_records().map(|it| &it.topic))
                .map(|it| it.id)
                .collect(),
            shards: catalog.shards().map(|shard| (shard.name.as_str(), shard)).collect(),
            claims: BTreeMap::new(),
            collection_claims: BTreeMap::new(),
            ranges: ranges_of(&declared.zones),
            feeds: None,
            usage: None,
            room: Room::of(&declared.cluster.spec, catalog),
            down: BTreeSet::new(),
            edits: Vec::new(),
            awaited_nodes: None,
            holds: BTreeMap::new(),
            changing: BTreeSet::new(),
        };
        layout.plan_nodes();
        layout.plan_balancer();
        layout.plan_shards();
        layout.plan_siblings();
        layout.plan_brokers();
        layout.plan_topics();
        layout.configure(declared.cluster.spec.mongodb.settings(), catalog.mongo_config(), Edit::ConfigureMongo);
        layout.plan_collections();
        layout.drop_stray_shadows();
        layout.plan_users();
        layout.edits.append(&mut layout.room.purges);
        Some(layout)
    }

    fn plan_nodes(&mut self) {
        let Self { declared, catalog, .. } = *self;
        let (key, spec) = (self.cluster_key(), &declared.cluster.spec);
        // One for each id, or two that differ would replace each other for ever.
        let nodes: BTreeMap<_, _> = declared.nodes.iter().map(|node| (node.id, node)).collect();
        // A node that has been emptied and forgotten may still be running.
        let belongs = |node: &&Node| catalog.node(node.id).is_some() || Slot::of(node).is_declared(spec);
        for node in nodes.into_values().filter(belongs).filter(|&node| catalog.node(node.id) != Some(node)) {
            self.edit(&key, Edit::PutNode(node.clone()));
        }
        let slots = node_slots(spec, catalog, &[], Numbering::Apart);
        let awaited = slots.iter().filter(|slot| catalog.node(slot.id).is_none());
        if let Some(awaited) = listed(awaited.map(|slot| slot.name(&key.name))) {
            let message = format!("waiting for nodes to be scheduled: {awaited}");
            self.awaited_nodes = Some(Effect::Blocks.because("WaitingForNodes", &message));
            self.hold(&key, Effect::Harmless.because("WaitingForNodes", message));
        }
    }

    fn configure(&mut self, wanted: Result<Config, SettingError>, current: &Config, edit: fn(Config) -> Edit) {
        match wanted {
            Ok(config) if config == *current => {}
            Ok(config) => self.edit(&self.cluster_key(), edit(config)),
            Err(error) => self.hold(&self.cluster_key(), Effect::Blocks.because("InvalidConfig", error.to_string())),
        }
    }

    fn cluster_key(&self) -> ResourceKey {
        Kind::StorageCluster.key(&self.declared.cluster.metadata)
    }

    fn edit(&mut self, key: &ResourceKey, edit: Edit) {
        self.changing.insert(key.clone());
        self.edits.push(edit);
    }

    fn hold(&mut self, key: &ResourceKey, hold: Hold) {
        let holds = self.holds.entry(key.clone()).or_default();
        if !holds.iter().any(|earlier| earlier.reason == hold.reason) {
            holds.push(hold);
        }
    }

    fn nodes_are_known(&self) -> Result<(), Hold> {
        self.awaited_nodes.clone().map_or(Ok(()), Err)
    }

    /// Differs among clusters and names, and from that of any deleted topic of the same name.
    fn owner_id(&self, kind: &str, name: &str) -> OwnerId {
        let mut ids = (0_u64..).map(|attempt| {
            let digest: [u8; 16] = Md5::digest(format!("{} {kind} {attempt} {name}", self.cluster)).into();
            OwnerId(u128::from_le_bytes(digest) as u64)
        });
        let is_free = |id: &OwnerId| !self.tombstones.contains(id) && !self.topic_ids.contains(id);
        ids.find(|id| is_free(id) && (kind != "shard" || self.is_tag_free(*id, name))).expect("few ids are taken")
    }

    /// Whether no other shard has, had or is about to get the [`Shard::tag`] of this id.
    fn is_tag_free(&self, id: OwnerId, name: &str) -> bool {
        let planned =
            self.edits.iter().filter_map(|it| if let Edit::PutShard(shard) = it { Some(shard) } else { None });
        let others = self.catalog.shards().chain(planned).filter(|shard| shard.name != name).map(|shard| shard.id);
        others.chain(self.tombstones.iter().copied()).all(|other| Shard::tag(other) != Shard::tag(id))
    }

    /// The resources that own their data name. Each of the others gets a hold that names the owner.
    fn owners<T>(
        &mut self,
        kind: Kind,
        resources: impl IntoIterator<Item = &'a T>,
        claim: impl Fn(&'a T) -> (&'a ObjectMeta, String),
    ) -> Vec<(ResourceKey, &'a T)> {
        let mut claims: Vec<_> = resources.into_iter().map(|resource| (claim(resource), resource)).collect();
        claims.sort_by_key(|&((metadata, _), _)| precedence(metadata));
        let mut taken = BTreeMap::new();
        let mut owners = Vec::new();
        for ((metadata, name), resource) in claims {
            let key = kind.key(metadata);
            if let Some(owner) = taken.get(&name) {
                self.hold(&key, Effect::Blocks.because("NameTaken", format!("{name:?} belongs to {owner}")));
            } else {
                taken.insert(name, key.clone());
                owners.push((key, resource));
            }
        }
        owners
    }
}

/// Orders the claims to one data name: a mirror, even an edited one, comes after manifests, and they go by age.
pub(crate) fn precedence(metadata: &ObjectMeta) -> impl Ord {
    // Creation times are whole seconds, so the name settles a tie the same way for every operator.
    (made_for(metadata).is_some(), metadata.creation_timestamp.as_ref().map(|time| (time.0, &metadata.name)))
}
