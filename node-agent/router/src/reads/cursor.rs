//! Cuts a stream into batches, and holds what is left between them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ballast_control::catalog::Namespace;
use ballast_query::{Code, Error, MAX_DOCUMENT_BYTES, Result};
use bytes::Bytes;
use tokio::time::Instant;

use super::job::Job;
use super::scan::Origin;
use super::shelf::Shelf;
use super::step::{PIECE_BYTES, Pulled, Want, weigh};
use super::stream::{Query, Stream};
use crate::Router;
use crate::memory::{Share, Use};

/// A batch up to this size takes no share of the pool, so every cursor makes progress.
const SMALL_BATCH_BYTES: usize = 128 << 10;
/// A document's place in the reply's array.
const ELEMENT_BYTES: usize = 9;
/// A cursor that holds less gains too little from a file.
const MIN_SHELVED_BYTES: usize = 16 << 10;
/// Enough to empty a cursor's buffers. A result that goes on after this comes from a sort's own file.
const MAX_SHELVED_BYTES: u64 = 64 << 20;
const CURSOR_BYTES: usize = 512;

pub(crate) struct Cursor {
    pub(super) namespace: Namespace,
    /// What is left of `maxTimeMS`, which counts only while a batch is made.
    pub(super) time_left: Option<Duration>,
    pub(crate) never_times_out: bool,
    /// No `getMore` will fetch what a short batch leaves out.
    pub(super) has_one_batch: bool,
    pub(super) ticket_bytes: usize,
    /// Until then, as after `batchSize: 0`, it does no work at all.
    was_asked: bool,
    /// The rest of the result is these three, in this order.
    ahead: VecDeque<Bytes>,
    shelf: Option<Shelf>,
    stream: Option<Stream>,
    origin: Option<Origin>,
    job: Option<Arc<Job>>,
    memory: Share,
}

impl Cursor {
    pub(crate) fn new(router: &Router, namespace: Namespace, query: Query) -> Result<Self> {
        let job = Some(query.scope.job.clone());
        Ok(Self { job, ..Self::over(router, namespace, query.open(router)?) })
    }

    pub(super) fn over(router: &Router, namespace: Namespace, mut stream: Stream) -> Self {
        Self {
            namespace,
            time_left: None,
            never_times_out: false,
            has_one_batch: false,
            ticket_bytes: 0,
            was_asked: false,
            ahead: VecDeque::new(),
            shelf: None,
            origin: stream.origin.take(),
            stream: Some(stream),
            job: None,
            memory: router.cursor_memory.share(),
        }
    }

    pub(super) fn is_partial(&self) -> bool {
        self.job.as_ref().is_some_and(|job| job.is_partial.load(Relaxed))
    }

    pub(super) fn check_collection(&self, router: &Router) -> Result<()> {
        self.origin.as_ref().map_or(Ok(()), |origin| origin.find(&router.host.catalog()).map(drop))
    }

    /// Up to `count` documents and 16 MiB, or less while memory is short. An only batch fails instead.
    pub(super) async fn next_batch(&mut self, router: &Router, count: u64) -> Result<Vec<Bytes>> {
        let (mut batch, mut bytes, mut memory) = (Vec::new(), 0, router.cursor_memory.share());
        self.was_asked |= count > 0;
        while (batch.len() as u64) < count {
            let Some(next) = self.ahead.front() else {
                let room = MAX_DOCUMENT_BYTES.saturating_sub(bytes).min(PIECE_BYTES);
                let want = Want { documents: count - batch.len() as u64, bytes: room, asks_shards: true };
                let has_memory = bytes < SMALL_BATCH_BYTES || memory.resize_for(Use::Transit, bytes + room);
                if !(has_memory || self.has_one_batch) || !self.refill(router, want).await? {
                    break;
                }
                if has_memory || memory.resize(bytes + room) {
                    continue;
                }
                let message = "this agent has too little free memory for a single batch of this size; use a cursor";
                return Err(Error::new(Code::EXCEEDED_MEMORY_LIMIT, message));
            };
            check_size(next)?;
            bytes += next.len() + ELEMENT_BYTES;
            if bytes > MAX_DOCUMENT_BYTES && !batch.is_empty() {
                break;
            }
            batch.extend(self.ahead.pop_front());
        }
        Ok(batch)
    }

    /// Whether documents may be left. If so, claims the memory to wait for the next `getMore`.
    pub(super) async fn park(&mut self, router: &Router, deadline: Option<Instant>) -> Result<bool> {
        if self.was_asked && self.ahead.is_empty() && self.shelf.as_ref().is_none_or(|shelf| shelf.bytes() == 0) {
            self.refill(router, Want { documents: 1, asks_shards: false, ..Want::ALL }).await?;
            if self.ahead.is_empty() && self.stream.is_none() {
                return Ok(false);
            }
        }
        if let Some(shelf) = &mut self.shelf {
            shelf.put_back(self.ahead.drain(..));
        }
        self.ahead.shrink_to_fit();
        let weight = self.weight();
        if !self.memory.resize_for(Use::Waiting, weight) {
            if weight > MIN_SHELVED_BYTES {
                Box::pin(self.shelve(router)).await?;
            }
            if !self.memory.resize(self.weight()) {
                let message = "open cursors hold too much of this agent's memory; close some";
                return Err(Error::new(Code::EXCEEDED_MEMORY_LIMIT, message));
            }
        }
        self.time_left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        Ok(true)
    }

    /// Tells whether it found documents for the empty `ahead`. While there is a shelf, they are from there.
    async fn refill(&mut self, router: &Router, want: Want) -> Result<bool> {
        self.shelf.take_if(|shelf| shelf.bytes() == 0);
        self.ahead = match &mut self.shelf {
            Some(shelf) => shelf.take().await?.into(),
            None => self.pull(router, want).await?.into(),
        };
        Ok(!self.ahead.is_empty())
    }

    async fn pull(&mut self, router: &Router, want: Want) -> Result<Vec<Bytes>> {
        let Some(stream) = &mut self.stream else { return Ok(Vec::new()) };
        match stream.pull(router, want).await? {
            Pulled::Documents(documents) => return Ok(documents),
            Pulled::Hungry => {}
            Pulled::Done => self.stream = None,
        }
        Ok(Vec::new())
    }

    /// Moves what can be had without asking the shards to a file.
    async fn shelve(&mut self, router: &Router) -> Result<()> {
        let mut shelf = match self.shelf.take() {
            Some(shelf) => shelf,
            None => Shelf::new(router.spills.clone()).await?,
        };
        shelf.put(std::mem::take(&mut self.ahead).into()).await?;
        while shelf.bytes() < MAX_SHELVED_BYTES {
            let documents = self.pull(router, Want { asks_shards: false, ..Want::ALL }).await?;
            if documents.is_empty() {
                break;
            }
            shelf.put(documents).await?;
        }
        self.shelf = Some(shelf);
        Ok(())
    }

    fn weight(&self) -> usize {
        CURSOR_BYTES + self.ticket_bytes + weigh(&self.ahead) + self.stream.as_ref().map_or(0, Stream::weight)
    }
}

fn check_size(document: &[u8]) -> Result<()> {
    if document.len() <= MAX_DOCUMENT_BYTES {
        return Ok(());
    }
    let message = format!("a result of {} bytes is larger than the limit of {MAX_DOCUMENT_BYTES}", document.len());
    Err(Error::new(Code::BSON_OBJECT_TOO_LARGE, message))
}
