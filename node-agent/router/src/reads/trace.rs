//! What the shards did for one scan, for `explain`.

use std::sync::Arc;

use ballast_control::OwnerId;
use ballast_control::catalog::Namespace;
use ballast_query::Result;
use ballast_shard::{Explanation, Read};
use futures::future::try_join_all;
use parking_lot::Mutex;

use crate::Router;

#[derive(Clone, Default)]
pub(crate) struct Trace(Arc<Mutex<Traced>>);

#[derive(Default)]
struct Traced {
    namespace: Option<Namespace>,
    shards: Vec<(OwnerId, Read, Option<Explanation>)>,
}

/// One shard's part in a scan.
pub(crate) struct Part {
    pub(crate) shard: OwnerId,
    pub(crate) read: Read,
    pub(crate) report: Explanation,
}

impl Trace {
    pub(super) fn begin(&self, namespace: &Namespace, reads: &[(OwnerId, Read)]) {
        let shards = reads.iter().map(|(shard, read)| (*shard, read.clone(), None)).collect();
        *self.0.lock() = Traced { namespace: Some(namespace.clone()), shards };
    }

    pub(super) fn add(&self, shard: OwnerId, step: Explanation) {
        match self.0.lock().shards.iter_mut().find(|(other, ..)| *other == shard) {
            Some((.., Some(sum))) => {
                sum.keys += step.keys;
                sum.documents += step.documents;
                sum.matched += step.matched;
            }
            Some((.., first)) => *first = Some(step),
            None => {}
        }
    }

    /// The collection that was scanned, and each shard's part. A shard that ran no step is asked for its plan now,
    /// and left out if its ranges have moved.
    pub(crate) async fn finish(&self, router: &Router) -> Result<(Option<Namespace>, Vec<Part>)> {
        let Traced { namespace, shards } = std::mem::take(&mut *self.0.lock());
        let parts = shards.into_iter().map(async |(shard, read, report)| {
            let read = Read { limit: 0, reports: true, ..read };
            let report = match report {
                Some(report) => Some(report),
                None => router.read(shard, &read).await?.ok().map(|page| *page.report.unwrap_or_default()),
            };
            Ok(report.map(|report| Part { shard, read, report }))
        });
        try_join_all(parts).await.map(|parts| (namespace, parts.into_iter().flatten().collect()))
    }
}
