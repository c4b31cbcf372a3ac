//! `<collection>.conflicts`: the versions that lost to a concurrent one.
//!
//! It has no record in the catalog. Its documents lie on their collection's shard under an id of their own, and in the
//! same place of the shard key, so they move and go with their chunk.

use std::borrow::Cow;
use std::sync::LazyLock;

use ballast_control::OwnerId;
use ballast_control::catalog::KeyField;
use ballast_control::messages::GroupReading;
use ballast_control::metrics::register;
use ballast_query::{Error, Value, Writer, document, key_value};
use bson::RawDocument;
use bson::oid::ObjectId;
use bson::spec::ElementType;
use prometheus_client::metrics::counter::Counter;
use xxhash_rust::xxh3::xxh3_128;

use super::tally::Increments;
use super::version::{Record, Version};
use crate::entry::encode;
use crate::holding::{Holding, Ownership};
use crate::layout::DOCUMENTS;
use crate::machine::Replica;
use crate::store::Source;

const KEY_FIELD: &str = "documentKey";

pub(super) static KEPT: LazyLock<Counter> = LazyLock::new(|| {
    register("mongodb_conflicts", "Losing versions that this node's copies have stored", Counter::default())
});

/// The id under which a collection's conflicts are stored. Given that one, the collection's.
pub(crate) fn conflicts_of(collection: OwnerId) -> OwnerId {
    OwnerId(!collection.0)
}

/// The id and the ownership to run a request with.
#[inline]
pub(crate) fn subject(collection: OwnerId, ownership: &Ownership, of_conflicts: bool) -> (OwnerId, Cow<'_, Ownership>) {
    match of_conflicts {
        true => (conflicts_of(collection), Cow::Owned(ownership_of_conflicts(ownership))),
        false => (collection, Cow::Borrowed(ownership)),
    }
}

/// Adds what a copy has to tell the operator.
pub(crate) fn complete_reading(replica: &Replica, reading: GroupReading) -> GroupReading {
    if replica.ledger.last_loss.is_none() {
        return reading;
    }
    let view = replica.store.view();
    let count = |id| Some(view.totals(conflicts_of(id), DOCUMENTS).ok()??.count as u64).filter(|&count| count > 0);
    let held = replica.holdings.iter().filter(|(_, holding)| matches!(***holding, Holding::Owns(_)));
    let mut conflicts: Vec<_> = held.filter_map(|(&id, _)| Some((id, count(id)?))).collect();
    conflicts.sort_unstable();
    GroupReading { is_refilling: replica.ledger.is_refilling(), conflicts, ..reading }
}

/// What a shard holds of the conflicts of a collection.
pub(crate) fn ownership_of_conflicts(of: &Ownership) -> Ownership {
    let within_key = |field: &KeyField| KeyField { path: format!("{KEY_FIELD}.{}", flat(&field.path)), ..*field };
    Ownership {
        version: of.version,
        namespace: format!("{}.conflicts", of.namespace),
        foreign: of.foreign.clone(),
        counts_foreign: of.counts_foreign,
        handed: of.handed.clone(),
        ..Ownership::new(of.shard_key.iter().map(within_key).collect(), of.ranges.clone())
    }
}

/// A name with a dot could not be queried.
fn flat(path: &str) -> String {
    path.replace('.', "/")
}

/// Every copy that sees a version lose makes the same record of it, so it is kept once, and stays gone once cleared.
/// `keyed` is any version of the document.
pub(super) fn record(of: &Ownership, locator: &[u8], loser: &Record, keyed: &RawDocument) -> Result<Record, Error> {
    let (stamp, shown) = (loser.version.rank.write, loser.shown());
    let hash = xxh3_128(&encode(&(locator, &loser.version.past.seen))).to_be_bytes();
    let seconds = ((stamp.time >> 32) as u32).to_be_bytes();
    let id = ObjectId::from_bytes(std::array::from_fn(|at| *seconds.get(at).unwrap_or(&hash[at])));

    let mut out = Writer::with_capacity(128 + shown.as_ref().map_or(0, |shown| shown.len()));
    out.value("_id", Value::ObjectId(id));
    let key = out.open(ElementType::EmbeddedDocument, KEY_FIELD);
    for path in of.shard_key.iter().map(|field| field.path.as_str()).filter(|&path| path != "_id").chain(["_id"]) {
        key_value(keyed, path).into_iter().for_each(|value| out.value(&flat(path), value));
    }
    out.close(key);
    out.value("clusterTime", Value::Timestamp(stamp.time));
    out.value("document", shown.as_deref().map(document).transpose()?.map_or(Value::Null, Value::Document));
    let version = Version::default().followed_by(stamp, &Increments::default(), None);
    Ok(Record { version, document: Some(out.finish().into_bytes().into()) })
}
