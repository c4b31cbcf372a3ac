//! `config.shards`, `databases`, `settings`, `mongos` and `version`.

use std::collections::BTreeMap;

use ballast_control::OwnerId;
use ballast_control::catalog::{Catalog, Node, Shard, ShardKind};
use bson::raw::cstr;
use bson::{DateTime, RawArrayBuf, RawDocumentBuf, rawdoc};

use super::{MEBIBYTE, digest, object_id, shard_name, timestamp, uuid};
use crate::commands::MONGO_VERSION;
use crate::reply;

pub(crate) fn shards(catalog: &Catalog) -> Vec<RawDocumentBuf> {
    let mut shards: Vec<_> = catalog.shards().collect();
    shards.sort_unstable_by_key(|shard| &shard.name);
    let entry = |shard: &Shard| {
        let mut entry = rawdoc! { "_id": shard.name.as_str(), "host": host_of(catalog, shard), "state": 1 };
        if shard.is_draining {
            entry.append(cstr!("draining"), true);
        }
        if zones_of(shard).next().is_some() {
            entry.append(cstr!("tags"), zones_of(shard).collect::<RawArrayBuf>());
        }
        entry
    };
    shards.into_iter().map(entry).collect()
}

/// That of its ShardZone, and those that clients have added it to.
fn zones_of(shard: &Shard) -> impl Iterator<Item = &str> {
    let declared = shard.zone.iter().filter(|zone| !shard.tags.contains(*zone));
    declared.chain(&shard.tags).map(String::as_str)
}

/// It lists the agents that hold the shard's replicas.
pub(crate) fn host_of(catalog: &Catalog, shard: &Shard) -> String {
    let replicas = shard.groups().filter_map(|id| catalog.group(id)).flat_map(|group| &group.replicas);
    let hosts: Vec<_> = replicas.filter_map(|&node| catalog.node(node)).map(address).collect();
    format!("{}/{}", shard.name, hosts.join(","))
}

fn address(node: &Node) -> String {
    format!("{}:{}", node.client_host, node.mongo_port)
}

/// A database that was given no primary shard shows one that holds some of its data.
pub(super) fn databases(catalog: &Catalog) -> Vec<RawDocumentBuf> {
    let mut primaries = BTreeMap::new();
    for collection in catalog.collections() {
        let primary = primaries.entry(collection.namespace.database.as_str()).or_insert(None);
        *primary = primary.or_else(|| catalog.chunks(collection).iter().next().map(|first| first.chunk.shard));
    }
    primaries.extend(catalog.databases().map(|database| (database.name.as_str(), Some(database.primary))));
    let entry = |(name, primary): (&str, Option<OwnerId>)| {
        let primary = primary.or_else(|| catalog.shards().find(|it| it.kind == ShardKind::Leader).map(|it| it.id))?;
        let id = uuid(catalog, OwnerId(digest(name.as_bytes())));
        let version = rawdoc! { "uuid": id, "timestamp": timestamp(0), "lastMod": 1 };
        Some(rawdoc! { "_id": name, "primary": shard_name(catalog, primary), "version": version })
    };
    primaries.into_iter().filter(|(name, _)| *name != "admin").filter_map(entry).collect()
}

pub(crate) fn balancer_mode(catalog: &Catalog) -> &'static str {
    let balancing = catalog.balancing();
    if balancing.is_enabled && !balancing.is_stopped { "full" } else { "off" }
}

/// Chunks merge while the balancer runs, and always split.
pub(crate) fn settings(catalog: &Catalog) -> Vec<RawDocumentBuf> {
    let mode = balancer_mode(catalog);
    vec![
        rawdoc! { "_id": "automerge", "enabled": mode == "full" },
        rawdoc! { "_id": "autosplit", "enabled": true },
        rawdoc! { "_id": "balancer", "mode": mode, "stopped": mode == "off" },
        rawdoc! { "_id": "chunksize", "value": reply::count(catalog.balancing().chunk_size / MEBIBYTE) },
    ]
}

/// Every agent of the cluster, also one that is down.
pub(super) fn routers(catalog: &Catalog) -> Vec<RawDocumentBuf> {
    let entry = |node| {
        rawdoc! {
            "_id": address(node),
            "advisoryHostFQDNs": [],
            "mongoVersion": MONGO_VERSION,
            "ping": DateTime::now(),
            "waiting": true,
        }
    };
    catalog.nodes().map(entry).collect()
}

pub(super) fn version(catalog: &Catalog) -> RawDocumentBuf {
    rawdoc! { "_id": 1, "clusterId": object_id(catalog.cluster().unwrap_or_default().0, &[]) }
}
