//! Open cursors. An id names the node that holds the cursor, and any other node passes requests on to it.

use std::time::Duration;

use ballast_control::catalog::Namespace;
use ballast_control::{NodeId, envelope, ids};
use ballast_query::{Code, Error, Result, Value};
use ballast_shard::Shards;
use bson::RawDocumentBuf;
use bytes::Bytes;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::cursor::Cursor;
use super::stream::Stream;
use crate::access::{Ticket, Visitor};
use crate::changes::{Batch, ChangeStream};
use crate::commands::within;
use crate::outgoing::Outgoing;
use crate::{Router, causality};

/// MongoDB's default.
const FIRST_BATCH_DOCUMENTS: u64 = 101;
/// Even with `noCursorTimeout`, a client that has died must not hold memory for good.
const LONGEST_IDLE_TIME: Duration = Duration::from_secs(24 * 3600);
const MIN_SWEEP_PAUSE: Duration = Duration::from_millis(10);
/// Above these random bits, an id has its node's number plus one.
const RANDOM_BITS: u32 = 40;
const ERRAND_VERSION: u16 = 1;

#[derive(Default)]
pub(crate) struct Cursors(Mutex<FxHashMap<i64, (Ticket, Slot)>>);

enum Open {
    Query(Box<Cursor>),
    Changes(Box<ChangeStream>),
}

enum Slot {
    Idle(Open, Instant),
    /// Dropping the sender stops the `getMore` that has the cursor.
    InUse {
        _alive: oneshot::Sender<()>,
    },
}

/// Forgets a cursor whose `getMore` ends in any way but by putting it back.
struct Loan<'a>(&'a Cursors, i64);

/// A request about one cursor. Variants are only ever added at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum Errand {
    More { namespace: Namespace, count: Option<u64>, time_limit: Option<Duration> },
    Kill,
}

/// How a client wants its first batch.
#[derive(Clone, Copy, Default)]
pub(crate) struct FirstBatch {
    pub(crate) count: Option<u64>,
    /// No cursor is to stay open.
    pub(crate) is_single: bool,
    pub(crate) deadline: Option<Instant>,
}

fn new_id(node: NodeId) -> i64 {
    (((u64::from(node.0) + 1) << RANDOM_BITS) | (ids::random() >> (64 - RANDOM_BITS))) as i64
}

fn owner(id: i64) -> Option<NodeId> {
    u32::try_from(id >> RANDOM_BITS).ok()?.checked_sub(1).map(NodeId)
}

fn not_found(id: i64) -> Error {
    Error::new(Code::CURSOR_NOT_FOUND, format!("cursor id {id} not found"))
}

fn of_changes(batch_name: &str, batch: Batch, id: i64, namespace: &Namespace) -> Outgoing {
    let (id, token) = (if batch.stays_open { id } else { 0 }, batch.token.to_document());
    Outgoing::cursor_with(
        batch_name,
        batch.events,
        id,
        namespace,
        Some(("postBatchResumeToken", Value::Document(&token))),
    )
}

impl Cursors {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    fn kill(&self, id: i64, visitor: &Visitor) -> Result<()> {
        let mut slots = self.0.lock();
        slots.get(&id).ok_or_else(|| not_found(id))?.0.check_killer(visitor)?;
        let _killed = slots.remove(&id);
        // Freeing a cursor may take a while.
        drop(slots);
        Ok(())
    }

    /// Also gives what ends when the cursor is killed.
    fn lend(&self, id: i64, visitor: &Visitor) -> Result<(Open, oneshot::Receiver<()>)> {
        let mut slots = self.0.lock();
        let (ticket, slot) = slots.get_mut(&id).ok_or_else(|| not_found(id))?;
        ticket.check_reader(visitor)?;
        let (alive, killed) = oneshot::channel();
        match std::mem::replace(slot, Slot::InUse { _alive: alive }) {
            Slot::Idle(cursor, _) => Ok((cursor, killed)),
            in_use => {
                *slot = in_use;
                Err(Error::new(Code::CURSOR_IN_USE, format!("cursor id {id} is in use")))
            }
        }
    }
}

impl Loan<'_> {
    fn put_back(self, cursor: Open) {
        if let Some((_, slot)) = self.0.0.lock().get_mut(&self.1) {
            *slot = Slot::Idle(cursor, Instant::now());
        }
        std::mem::forget(self);
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

impl Router {
    /// The reply with a cursor's first batch.
    pub(crate) async fn open_cursor(&self, mut cursor: Cursor, ticket: Ticket, first: FirstBatch) -> Result<Outgoing> {
        cursor.ticket_bytes = ticket.weight();
        cursor.has_one_batch = first.is_single;
        let documents = cursor.next_batch(self, first.count.unwrap_or(FIRST_BATCH_DOCUMENTS)).await?;
        let stays_open = !first.is_single && cursor.park(self, first.deadline).await?;
        let id = if stays_open { new_id(self.host.node()) } else { 0 };
        let reply = Outgoing::cursor("firstBatch", documents, id, &cursor.namespace, cursor.is_partial());
        if stays_open {
            self.cursors.0.lock().insert(id, (ticket, Slot::Idle(Open::Query(Box::new(cursor)), Instant::now())));
        }
        Ok(reply)
    }

    pub(crate) fn open_change_cursor(&self, stream: ChangeStream, ticket: Ticket) -> Outgoing {
        let (id, batch) =
            (new_id(self.host.node()), Batch { events: Vec::new(), token: stream.token(), stays_open: true });
        let reply = of_changes("firstBatch", batch, id, &stream.namespace);
        self.cursors.0.lock().insert(id, (ticket, Slot::Idle(Open::Changes(Box::new(stream)), Instant::now())));
        reply
    }

    /// The reply with the first batch of a result that is known already.
    pub(crate) async fn open_listing(
        &self,
        namespace: Namespace,
        ticket: Ticket,
        documents: Vec<RawDocumentBuf>,
        count: Option<u64>,
    ) -> Result<Outgoing> {
        let stream = Stream::of(documents.into_iter().map(|document| document.into_bytes().into()));
        let first = FirstBatch { count: count.or(Some(u64::MAX)), ..FirstBatch::default() };
        self.open_cursor(Cursor::over(self, namespace, stream), ticket, first).await
    }

    /// Runs an errand on the node that holds the cursor. A cursor whose node is out of reach is lost.
    pub(crate) async fn visit_cursor(&self, id: i64, visitor: &Visitor, errand: Errand) -> Result<Outgoing> {
        let node = owner(id).filter(|&node| self.host.catalog().node(node).is_some()).ok_or_else(|| not_found(id))?;
        if node == self.host.node() {
            return self.run_errand(id, visitor, errand).await;
        }
        let lost =
            || Error::new(Code::CURSOR_NOT_FOUND, format!("cursor id {id} not found: its node {node} does not answer"));
        let request = envelope::seal(ERRAND_VERSION, &(id, visitor, errand));
        let reply = Shards::call_router(&self.host, node, request.into()).await.map_err(|_| lost())?;
        let (reply, time): (Result<Bytes>, u64) = envelope::open(ERRAND_VERSION, &reply).map_err(|_| lost())?;
        causality::observe(time);
        RawDocumentBuf::from_bytes(reply?.into()).map(Into::into).map_err(|_| lost())
    }

    /// Answers another node's [`Router::visit_cursor`].
    pub(crate) async fn answer_errand(&self, request: &[u8]) -> Bytes {
        let result = match envelope::open::<(_, Visitor, _)>(ERRAND_VERSION, request) {
            Ok((id, visitor, errand)) => {
                self.run_errand(id, &visitor, errand).await.map(|reply| Bytes::from(reply.into_bytes()))
            }
            Err(error) => Err(Error::new(Code::INTERNAL_ERROR, format!("cannot read a request for a cursor: {error}"))),
        };
        envelope::seal(ERRAND_VERSION, &(result, causality::latest())).into()
    }

    async fn run_errand(&self, id: i64, visitor: &Visitor, errand: Errand) -> Result<Outgoing> {
        let Errand::More { namespace, count, time_limit } = errand else {
            return self.cursors.kill(id, visitor).map(|()| RawDocumentBuf::new().into());
        };
        let (mut cursor, killed) = self.cursors.lend(id, visitor)?;
        let loan = Loan(&self.cursors, id);
        let count = count.unwrap_or(u64::MAX);
        let making = async {
            match &mut cursor {
                Open::Query(cursor) => self.next_of_query(cursor, (id, &namespace), count, time_limit).await,
                Open::Changes(stream) => {
                    let batch = Box::pin(stream.next_batch(self, visitor, count as usize, time_limit)).await?;
                    Ok((batch.stays_open, of_changes("nextBatch", batch, id, &namespace)))
                }
            }
        };
        let (stays_open, reply) = tokio::select! {
            made = making => made?,
            _ = killed => return Err(Error::new(Code::CURSOR_KILLED, format!("cursor id {id} was killed"))),
        };
        if stays_open {
            loan.put_back(cursor);
        }
        Ok(reply)
    }

    /// Tells too whether the cursor stays open.
    async fn next_of_query(
        &self,
        cursor: &mut Cursor,
        (id, namespace): (i64, &Namespace),
        count: u64,
        time_limit: Option<Duration>,
    ) -> Result<(bool, Outgoing)> {
        cursor.check_collection(self)?;
        let [deadline, own] = [cursor.time_left, time_limit].map(|left| left.map(|left| Instant::now() + left));
        let making = within(deadline.into_iter().chain(own).min(), async {
            let documents = cursor.next_batch(self, count).await?;
            Ok::<_, Error>((documents, cursor.park(self, deadline).await?))
        });
        let (documents, stays_open) = making.await?;
        let id = if stays_open { id } else { 0 };
        Ok((stays_open, Outgoing::cursor("nextBatch", documents, id, namespace, cursor.is_partial())))
    }

    pub(crate) async fn expire_cursors(&self) {
        let mut catalogs = self.host.catalog_changes();
        loop {
            let limit = Duration::from_millis(catalogs.borrow_and_update().mongo_setting("cursorTimeoutMillis"));
            self.cursors.0.lock().retain(|_, (_, slot)| match slot {
                Slot::Idle(Open::Query(cursor), since) if cursor.never_times_out => {
                    since.elapsed() < limit.max(LONGEST_IDLE_TIME)
                }
                Slot::Idle(_, since) => since.elapsed() < limit,
                Slot::InUse { .. } => true,
            });
            if let Ok(Err(_)) = timeout((limit / 10).max(MIN_SWEEP_PAUSE), catalogs.changed()).await {
                return;
            }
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
