//! `listShards`. A shard's `host` lists the agents that hold its replicas.

use ballast_control::catalog::{Catalog, Shard};
use ballast_query::Result;
use bson::raw::cstr;
use bson::{RawArrayBuf, RawDocumentBuf, rawbson, rawdoc};

use crate::request::Request;

pub(crate) fn run(request: &Request<'_>) -> Result<RawDocumentBuf> {
    request.require_admin()?;
    request.finish()?;
    let catalog = request.router.host.catalog();
    let mut shards: Vec<_> = catalog.shards().collect();
    shards.sort_unstable_by_key(|shard| &shard.name);
    let entries = shards.into_iter().map(|shard| {
        let mut entry = rawdoc! { "_id": shard.name.as_str(), "host": host_of(&catalog, shard), "state": 1 };
        if let Some(zone) = &shard.zone {
            entry.append(cstr!("tags"), rawbson!([zone.as_str()]));
        }
        entry
    });
    Ok(rawdoc! { "shards": RawArrayBuf::from_iter(entries) })
}

pub(super) fn host_of(catalog: &Catalog, shard: &Shard) -> String {
    let replicas = catalog.group(Shard::group(shard.id)).into_iter().flat_map(|group| &group.replicas);
    let nodes = replicas.filter_map(|&node| catalog.node(node));
    let hosts: Vec<_> = nodes.map(|node| format!("{}:{}", node.client_host, node.mongo_port)).collect();
    format!("{}/{}", shard.name, hosts.join(","))
}
