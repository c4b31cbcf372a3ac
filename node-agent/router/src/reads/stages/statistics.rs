//! `$collStats` and `$indexStats`, which give documents for each shard.

use ballast_control::OwnerId;
use ballast_control::catalog::{Catalog, Collection, Namespace};
use ballast_query::index::IndexSpec;
use ballast_query::pipeline::CollStats;
use ballast_query::{Code, Error, Result, document};
use bson::raw::cstr;
use bson::{DateTime, RawDocument, RawDocumentBuf, rawdoc};

use crate::commands::catalog::storage_stats;
use crate::reads::Extent;
use crate::reads::step::{Inbox, Pulling, Step, Want};
use crate::{Router, reply};

pub(crate) struct StatisticsStep {
    namespace: Namespace,
    /// `None` for `$indexStats`.
    wanted: Option<CollStats>,
}

impl StatisticsStep {
    pub(crate) fn of_collection(namespace: Namespace, wanted: CollStats) -> Self {
        Self { namespace, wanted: Some(wanted) }
    }

    pub(crate) fn of_indexes(namespace: Namespace) -> Self {
        Self { namespace, wanted: None }
    }
}

impl Step for StatisticsStep {
    fn pull<'a>(&'a mut self, router: &'a Router, inbox: &'a mut Inbox, want: Want) -> Pulling<'a> {
        Box::pin(async move {
            if !std::mem::replace(&mut inbox.has_ended, true) {
                let catalog = router.host.catalog();
                let collection = catalog.collection(&self.namespace);
                let documents = match &self.wanted {
                    Some(wanted) => collection_stats(router, &self.namespace, collection, wanted).await?,
                    None => {
                        collection.map_or(Ok(Vec::new()), |collection| index_stats(router, &catalog, collection))?
                    }
                };
                inbox.documents.extend(documents.into_iter().map(|document| document.into_bytes().into()));
            }
            Ok(inbox.take(want))
        })
    }
}

async fn collection_stats(
    router: &Router,
    namespace: &Namespace,
    collection: Option<&Collection>,
    wanted: &CollStats,
) -> Result<Vec<RawDocumentBuf>> {
    if wanted.latency || wanted.query_exec {
        return Err(Error::unsupported("latencyStats or queryExecStats in $collStats"));
    }
    let head = |shard: OwnerId| {
        let (name, host) = router.describe_shard(shard);
        rawdoc! { "ns": namespace.to_string(), "shard": name, "host": host, "localTime": DateTime::now() }
    };
    let Some(collection) = collection.filter(|collection| !collection.is_view()) else {
        return match collection {
            _ if !wanted.count && wanted.storage_scale.is_none() => {
                Ok(router.host.catalog().shards().take(1).map(|shard| head(shard.id)).collect())
            }
            Some(_) => Err(Error::new(Code::COMMAND_NOT_SUPPORTED_ON_VIEW, format!("{namespace} is a view"))),
            None => Err(Error::new(Code::NAMESPACE_NOT_FOUND, format!("collection {namespace} not found"))),
        };
    };
    let documents = router.statistics(collection, Extent::Whole).await?.into_iter().map(|(shard, statistics)| {
        let mut document = head(shard);
        if let Some(scale) = wanted.storage_scale {
            document.append(cstr!("storageStats"), storage_stats(collection, &statistics, scale));
        }
        if wanted.count {
            document.append(cstr!("count"), reply::count(statistics.documents));
        }
        document
    });
    Ok(documents.collect())
}

fn index_stats(router: &Router, catalog: &Catalog, collection: &Collection) -> Result<Vec<RawDocumentBuf>> {
    let (id_index, mut documents) = (IndexSpec::id(), Vec::new());
    for shard in catalog.chunks(collection).shards() {
        documents.push(index_entry(router, shard, id_index.document(), false));
        for index in &collection.indexes {
            documents.push(index_entry(router, shard, document(&index.spec)?, index.unbuilt.contains(&shard)));
        }
    }
    Ok(documents)
}

/// It has no `accesses`: nothing counts them, and a zero would call the index unused.
fn index_entry(router: &Router, shard: OwnerId, spec: &RawDocument, is_building: bool) -> RawDocumentBuf {
    let (shard, host) = router.describe_shard(shard);
    let mut entry = rawdoc! {
        "name": spec.get_str("name").unwrap_or_default(),
        "key": spec.get_document("key").map(RawDocument::to_owned).unwrap_or_default(),
        "host": host,
        "shard": shard,
        "spec": spec.to_owned(),
    };
    if is_building {
        entry.append(cstr!("building"), true);
    }
    entry
}
