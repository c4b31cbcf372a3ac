//! TTL indexes. A shard's leader removes expired documents as a client's delete would.

use std::sync::Arc;
use std::time::Duration;

use ballast_control::OwnerId;
use ballast_control::clock::wall_clock;
use ballast_query::index::IndexSpec;
use ballast_query::{Value, Writer, find};
use ballast_replication::{Group, Host};
use bson::spec::ElementType;
use bytes::Bytes;
use tokio::time::sleep;

use crate::Shards;
use crate::gate::Gate;
use crate::holding::{Holding, Stage};
use crate::machine::Replica;
use crate::protocol::{Change, Selection, Statement, Write};

/// Sleeps without a timer while this node leads no shard with a TTL index.
pub(crate) async fn expire(shards: Arc<Shards>, host: Arc<Host>) {
    loop {
        shards.signals.expiry.notified().await;
        sleep(Duration::from_secs(host.catalog().mongo_setting("ttlMonitorSleepSecs"))).await;
        for group in shards.groups() {
            let deletes = deletes(&group, wall_clock());
            let gate = Gate { host: &host, signals: &shards.signals, group };
            for delete in deletes {
                shards.signals.expiry.notify_one();
                if let Err(failure) = gate.write(&delete).await {
                    tracing::debug!(collection = %delete.collection, ?failure, "documents expire in a later round");
                }
            }
        }
    }
}

fn deletes(group: &Group, now: i64) -> Vec<Write> {
    let mut locked = group.lock();
    if locked.serving().is_none() {
        return Vec::new();
    }
    let holdings = &locked.machine::<Replica>().holdings;
    holdings.iter().filter_map(|(&collection, holding)| delete(collection, holding, now)).collect()
}

fn delete(collection: OwnerId, holding: &Holding, now: i64) -> Option<Write> {
    let Holding::Owns(ownership) = holding else { return None };
    let ready = ownership.indexes.iter().filter(|index| index.stage == Stage::Ready);
    let statement = |filter| {
        let selection = Selection { filter, ranges: ownership.ranges.clone(), ..Selection::default() };
        Statement::Change(Box::new(Change::delete_all(selection)))
    };
    let statements: Vec<_> = (0..).zip(ready.filter_map(|index| expired(&index.spec, now)).map(statement)).collect();
    (!statements.is_empty()).then(|| Write::new(collection, ownership.version, statements))
}

/// Only dates expire, and an array does with its earliest.
fn expired(spec: &IndexSpec, now: i64) -> Option<Bytes> {
    let limit = now - i64::from(spec.expire_after_seconds()?) * 1000;
    let mut filter = Writer::with_capacity(64);
    let condition = filter.open(ElementType::EmbeddedDocument, &spec.columns()[0].path);
    filter.value("$lte", Value::DateTime(limit));
    filter.close(condition);
    if let Some(partial) = find(spec.document(), "partialFilterExpression") {
        let others = filter.open(ElementType::Array, "$and");
        filter.value("0", partial.value());
        filter.close(others);
    }
    Some(filter.finish().into_bytes().into())
}
