//! The sources that read the catalog: a collection of the database `config`, and `$shardedDataDistribution`.

use std::collections::VecDeque;

use ballast_control::catalog::{Catalog, Collection, Namespace};
use ballast_query::pipeline::{Pipeline, Source};
use ballast_query::{Code, Error, Result, document};
use ballast_shard::Hint;
use bson::{RawArrayBuf, rawdoc};
use bytes::Bytes;
use futures::future::try_join_all;

use crate::config::{self, Documents};
use crate::fields::natural_direction;
use crate::reads::step::{Inbox, Pulled, Pulling, Step, Want};
use crate::{Router, reply};

/// Making documents does not wait for anything, so other clients get their turn between such pieces.
const PIECE_DOCUMENTS: usize = 256;
/// A cursor keeps the catalog that it began on, of which little is its own as a rule.
const SNAPSHOT_BYTES: usize = 64 << 10;
const ASKED_AT_ONCE: usize = 32;

pub(crate) struct ConfigStep(Documents);

impl ConfigStep {
    /// It gives at least what the pipeline's first filter matches.
    pub(crate) fn new(
        router: &Router,
        table: &str,
        pipeline: &Pipeline,
        hint: Option<&Hint>,
        shows_keys: bool,
    ) -> Result<Self> {
        let Source::Scan(scan) = pipeline.clone().plan().source else {
            return Err(Error::unsupported(format_args!("a stage that does not read the documents of config.{table}")));
        };
        let direction = match hint {
            None => Some(1),
            Some(Hint::Pattern(pattern)) => natural_direction(document(pattern)?)?,
            Some(Hint::Name(_)) => None,
        };
        let catalog = router.host.catalog();
        let documents = match direction {
            Some(1) => Some(config::documents(&catalog, table, &scan.parsed)?),
            Some(_) => config::newest_first(&catalog, table),
            None => None,
        };
        let documents = documents.map(|all| if shows_keys { all } else { config::without_keys(table, all) });
        documents.map(Self).ok_or_else(|| Error::unsupported(format_args!("this hint on config.{table}")))
    }
}

impl Step for ConfigStep {
    fn pull<'a>(&'a mut self, _: &'a Router, _: &'a mut Inbox, want: Want) -> Pulling<'a> {
        Box::pin(async move {
            let (mut piece, mut bytes) = (Vec::new(), 0);
            for entry in self.0.by_ref().take(PIECE_DOCUMENTS) {
                bytes += entry.as_bytes().len();
                piece.push(Bytes::from(entry.into_bytes()));
                if want.is_met(piece.len(), bytes) {
                    break;
                }
            }
            if piece.len() == PIECE_DOCUMENTS {
                tokio::task::yield_now().await;
            }
            Ok(if piece.is_empty() { Pulled::Done } else { Pulled::Documents(piece) })
        })
    }

    fn weight(&self) -> usize {
        SNAPSHOT_BYTES
    }
}

/// The sharded collections that are yet to be measured.
pub(crate) struct DistributionStep(VecDeque<Namespace>);

impl DistributionStep {
    pub(crate) fn new(catalog: &Catalog, database: &str, collection: Option<&Namespace>) -> Result<Self> {
        if database != "admin" || collection.is_some() {
            let message = "$shardedDataDistribution needs {aggregate: 1} on the database admin";
            return Err(Error::new(Code(6_789_102), message));
        }
        let sharded = catalog.collections().filter(|it| !it.shard_key.is_empty());
        let mut names: Vec<_> = sharded.map(|it| it.namespace.clone()).collect();
        names.sort_unstable();
        Ok(Self(names.into()))
    }
}

impl Step for DistributionStep {
    fn pull<'a>(&'a mut self, router: &'a Router, inbox: &'a mut Inbox, want: Want) -> Pulling<'a> {
        Box::pin(async move {
            while inbox.documents.is_empty() && !self.0.is_empty() {
                let (catalog, count) = (router.host.catalog(), self.0.len().min(ASKED_AT_ONCE));
                let next: Vec<_> = self.0.iter().take(count).filter_map(|name| catalog.collection(name)).collect();
                let asks: Vec<_> = next.into_iter().map(|it| distribution(router, &catalog, it)).collect();
                inbox.documents.extend(try_join_all(asks).await?);
                self.0.drain(..count);
            }
            inbox.has_ended = self.0.is_empty();
            Ok(inbox.take(want))
        })
    }

    fn weight(&self) -> usize {
        self.0.iter().map(|name| size_of::<Namespace>() + name.database.len() + name.collection.len()).sum()
    }
}

/// Nothing counts what a donor has yet to delete, so there are no orphans.
async fn distribution(router: &Router, catalog: &Catalog, collection: &Collection) -> Result<Bytes> {
    let shards = router.sizes(collection).await?.into_iter().map(|(shard, sizes)| {
        rawdoc! {
            "shardName": config::shard_name(catalog, shard),
            "numOrphanedDocs": 0,
            "numOwnedDocuments": reply::count(sizes.documents),
            "ownedSizeBytes": reply::count(sizes.bytes),
            "orphanedSizeBytes": 0,
        }
    });
    let entry = rawdoc! { "ns": collection.namespace.to_string(), "shards": shards.collect::<RawArrayBuf>() };
    Ok(entry.into_bytes().into())
}
