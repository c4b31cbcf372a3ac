//! Open cursors. An id names the node that holds the cursor, and any other node passes requests on to it.

use std::time::Duration;

use ballast_control::catalog::Namespace;
use ballast_control::{NodeId, envelope, ids};
use ballast_query::{Code, Error, Result};
use ballast_shard::Shards;
use bson::RawDocumentBuf;
use bytes::Bytes;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::reads::scan::Scan;
use crate::{Router, reply};

/// MongoDB's defaults.
const IDLE_LIMIT: Duration = Duration::from_secs(600);
const FIRST_BATCH_DOCUMENTS: u64 = 101;
/// Above these random bits, an id has its node's number plus one.
const RANDOM_BITS: u32 = 40;
const ERRAND_VERSION: u16 = 1;

/// A cursor is taken out while it is in use.
#[derive(Default)]
pub(crate) struct Cursors(Mutex<FxHashMap<i64, (Scan, Instant)>>);

/// A request about one cursor. Variants are only ever added at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum Errand {
    More { count: Option<u64> },
    Kill,
}

/// The documents, and whether the cursor stays open.
type Delivery = (Vec<Bytes>, bool);

fn new_id(node: NodeId) -> i64 {
    (((u64::from(node.0) + 1) << RANDOM_BITS) | (ids::random() >> (64 - RANDOM_BITS))) as i64
}

fn owner(id: i64) -> Option<NodeId> {
    u32::try_from(id >> RANDOM_BITS).ok()?.checked_sub(1).map(NodeId)
}

fn not_found(id: i64) -> Error {
    Error::new(Code::CURSOR_NOT_FOUND, format!("cursor id {id} not found"))
}

impl Router {
    /// The reply with a scan's first batch. A cursor keeps the rest, unless the client wants a `single` batch.
    pub(crate) async fn open_cursor(&self, mut scan: Scan, count: Option<u64>, single: bool) -> Result<RawDocumentBuf> {
        let documents = scan.next_batch(self, count.or(Some(FIRST_BATCH_DOCUMENTS))).await?;
        let id = if single || scan.is_finished() { 0 } else { new_id(self.host.node()) };
        let reply = reply::cursor("firstBatch", &documents, id, &scan.namespace);
        if id != 0 {
            self.park(id, scan)?;
        }
        Ok(reply)
    }

    /// The reply with the first batch of a result that is known already.
    pub(crate) async fn open_listing(
        &self,
        namespace: Namespace,
        documents: Vec<RawDocumentBuf>,
        count: Option<u64>,
    ) -> Result<RawDocumentBuf> {
        let documents = documents.into_iter().map(|document| document.into_bytes().into());
        self.open_cursor(Scan::of(self, namespace, documents), count.or(Some(u64::MAX)), false).await
    }

    /// Runs an errand on the node that holds the cursor.
    pub(crate) async fn visit_cursor(&self, id: i64, namespace: &Namespace, errand: Errand) -> Result<Delivery> {
        let node = owner(id).filter(|&node| self.host.catalog().node(node).is_some()).ok_or_else(|| not_found(id))?;
        if node == self.host.node() {
            return self.run_errand(id, namespace, errand).await;
        }
        let request = envelope::seal(ERRAND_VERSION, &(id, namespace, errand));
        let reply = Shards::call_router(&self.host, node, request.into()).await.ok();
        reply.and_then(|reply| envelope::open(ERRAND_VERSION, &reply).ok()).unwrap_or_else(|| {
            Err(Error::new(Code::HOST_UNREACHABLE, format!("node {node}, which holds cursor {id}, does not answer")))
        })
    }

    /// Answers another node's [`Router::visit_cursor`].
    pub(crate) async fn answer_errand(&self, request: &[u8]) -> Bytes {
        let result = match envelope::open::<(i64, Namespace, Errand)>(ERRAND_VERSION, request) {
            Ok((id, namespace, errand)) => self.run_errand(id, &namespace, errand).await,
            Err(error) => Err(Error::new(Code::INTERNAL_ERROR, format!("cannot read a request for a cursor: {error}"))),
        };
        envelope::seal(ERRAND_VERSION, &result).into()
    }

    async fn run_errand(&self, id: i64, namespace: &Namespace, errand: Errand) -> Result<Delivery> {
        let mut scan = self.take(id, namespace)?;
        let Errand::More { count } = errand else { return Ok((Vec::new(), false)) };
        let documents = scan.next_batch(self, count).await?;
        let stays_open = !scan.is_finished();
        if stays_open {
            self.park(id, scan)?;
        }
        Ok((documents, stays_open))
    }

    fn take(&self, id: i64, namespace: &Namespace) -> Result<Scan> {
        let mut cursors = self.cursors.0.lock();
        if cursors.get(&id).is_some_and(|(scan, _)| scan.namespace != *namespace) {
            return Err(Error::new(Code::UNAUTHORIZED, format!("cursor {id} does not belong to {namespace}")));
        }
        cursors.remove(&id).map(|(scan, _)| scan).ok_or_else(|| not_found(id))
    }

    fn park(&self, id: i64, mut scan: Scan) -> Result<()> {
        scan.park()?;
        self.cursors.0.lock().insert(id, (scan, Instant::now()));
        Ok(())
    }

    pub(crate) async fn expire_cursors(&self) {
        loop {
            sleep(IDLE_LIMIT / 10).await;
            self.cursors.0.lock().retain(|_, (_, used)| used.elapsed() < IDLE_LIMIT);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_positive_and_names_its_node() {
        for node in [0, 1, 4_000_000].map(NodeId) {
            let id = new_id(node);
            assert!(id > 0);
            assert_eq!(owner(id), Some(node));
        }
        assert_eq!([0, 12345, -1].map(owner), [None; 3]);
    }
}
