//! TTL indexes. A shard's leader removes expired documents as a client's delete would.

use std::sync::Arc;
use std::time::Duration;

use ballast_control::OwnerId;
use ballast_control::catalog::{Catalog, Collection};
use ballast_control::clock::wall_clock;
use ballast_query::index::IndexSpec;
use ballast_query::{Value, Writer, find};
use ballast_replication::Host;
use bson::spec::ElementType;
use bytes::Bytes;
use tokio::time::sleep;

use crate::Shards;
use crate::gate::Gate;
use crate::holding::{Holding, Stage};
use crate::machine::Replica;
use crate::protocol::{Change, Outcome, Selection, Statement, Write};

/// Sleeps without a timer while this node leads no shard with a TTL index.
pub(crate) async fn expire(shards: Arc<Shards>, host: Arc<Host>) {
    loop {
        shards.signals.expiry.notified().await;
        sleep(Duration::from_secs(host.catalog().mongo_setting("ttlMonitorSleepSecs"))).await;
        for group in shards.groups().into_iter().filter(|group| group.lock().serving().is_some()) {
            let (gate, catalog) = (Gate { host: &host, signals: &shards.signals, group }, host.catalog());
            for collection in catalog.collections() {
                gate.expire(collection).await;
            }
        }
    }
}

impl Gate<'_> {
    /// Stops as soon as the collection changes, since its documents may have been given a longer life.
    async fn expire(&self, Collection { id, namespace, .. }: &Collection) {
        let holding = self.group.lock().machine::<Replica>().holdings.get(id).cloned();
        let Some(delete) = holding.and_then(|holding| delete(*id, &holding, wall_clock())) else { return };
        self.signals.expiry.notify_one();
        let is_outdated = |catalog: &Arc<Catalog>| {
            catalog.collection(namespace).is_none_or(|now| now.id != *id || now.version > delete.version)
        };
        let mut catalogs = self.host.catalog_changes();
        let written = tokio::select! {
            biased;
            _ = catalogs.wait_for(is_outdated) => return,
            written = self.write_with_quorum(&delete) => written,
        };
        match written.as_ref().map(|written| written.outcomes.iter().find(|it| matches!(it, Outcome::Failed(_)))) {
            Ok(None) => {}
            Ok(Some(outcome)) => tracing::warn!(%namespace, ?outcome, "cannot remove expired documents"),
            Err(failure) => tracing::debug!(%namespace, ?failure, "documents expire in a later round"),
        }
    }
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
