//! The database `config`: the catalog, in the documents that MongoDB's config servers keep.

mod changelog;
mod chunks;
mod cluster;

use std::sync::Arc;

use ballast_control::OwnerId;
use ballast_control::catalog::Catalog;
use ballast_control::key::hash;
use ballast_query::{Error, Filter, Result, Value, Writer, fields};
use bson::oid::ObjectId;
use bson::spec::BinarySubtype;
use bson::{Binary, RawDocument, RawDocumentBuf, Timestamp};

pub(crate) use self::cluster::{balancer_mode, host_of, settings, shards};

pub(crate) const DATABASE: &str = "config";
pub(crate) const MEBIBYTE: u64 = 1 << 20;
/// Shells look into `actionlog` and `locks`, which stay empty.
pub(crate) const TABLES: [&str; 11] = [
    "actionlog",
    "changelog",
    "chunks",
    "collections",
    "databases",
    "locks",
    "mongos",
    "settings",
    "shards",
    "tags",
    "version",
];

pub(crate) type Documents = Box<dyn Iterator<Item = RawDocumentBuf> + Send>;

/// The documents of one collection, each made when it is taken. `filter` only spares some that cannot match.
pub(crate) fn documents(catalog: &Arc<Catalog>, table: &str, filter: &Filter) -> Result<Documents> {
    let few = match table {
        "changelog" => return Ok(changelog::documents(catalog, false)),
        "chunks" => return Ok(chunks::chunks(catalog, filter)),
        "collections" => return Ok(chunks::collections(catalog, filter)),
        "tags" => return Ok(chunks::tags(catalog, filter)),
        "actionlog" | "locks" => Vec::new(),
        "databases" => cluster::databases(catalog),
        "mongos" => cluster::routers(catalog),
        "settings" => settings(catalog),
        "shards" => shards(catalog),
        "version" => vec![cluster::version(catalog)],
        // MongoDB keeps its own state in the others, so an empty result would mislead.
        _ => return Err(Error::unsupported(format_args!("the collection config.{table}"))),
    };
    Ok(Box::new(few.into_iter()))
}

/// Only the changelog has an order that is worth turning around.
pub(crate) fn newest_first(catalog: &Arc<Catalog>, table: &str) -> Option<Documents> {
    (table == "changelog").then(|| changelog::documents(catalog, true))
}

/// Leaves out the bounds of ranges, and the ids that are hashes of them.
pub(crate) fn without_keys(table: &str, documents: Documents) -> Documents {
    fn strip(document: &RawDocument) -> RawDocumentBuf {
        let mut out = Writer::with_capacity(document.as_bytes().len());
        for field in fields(document).filter(|field| !matches!(field.name(), "_id" | "min" | "max")) {
            match field.document() {
                Some(inner) => out.value(field.name(), Value::Document(&strip(inner))),
                None => out.copy(&field),
            }
        }
        out.finish()
    }
    if matches!(table, "changelog" | "chunks" | "tags") { Box::new(documents.map(|it| strip(&it))) } else { documents }
}

/// The ids of a collection and its cluster, marked as a random UUID.
pub(crate) fn uuid(catalog: &Catalog, owner: OwnerId) -> Binary {
    let mut bytes = [owner.0, catalog.cluster().unwrap_or_default().0].map(u64::to_be_bytes).concat();
    (bytes[6], bytes[8]) = (bytes[6] & 0x0F | 0x40, bytes[8] & 0x3F | 0x80);
    Binary { subtype: BinarySubtype::Uuid, bytes }
}

/// An id for a record that has none, which is the same on every agent.
fn object_id(owner: u64, name: &[u8]) -> ObjectId {
    let mut bytes = [0; 12];
    bytes[..4].copy_from_slice(&(owner as u32).to_be_bytes());
    bytes[4..].copy_from_slice(&digest(&[&owner.to_be_bytes(), name].concat()).to_be_bytes());
    ObjectId::from_bytes(bytes)
}

fn digest(bytes: &[u8]) -> u64 {
    hash(Value::Binary(BinarySubtype::Generic, bytes)) as u64
}

/// The earliest one stands for a time that the catalog does not keep.
fn timestamp(millis: i64) -> Timestamp {
    Timestamp { time: ((millis / 1000) as u32).max(1), increment: (millis % 1000) as u32 }
}

/// A shard that has left the cluster goes by its id.
pub(crate) fn shard_name(catalog: &Catalog, shard: OwnerId) -> String {
    catalog.shard(shard).map_or_else(|| shard.to_string(), |shard| shard.name.clone())
}
