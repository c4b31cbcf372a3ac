//! One open change stream, between its cursor and its shards.

use std::sync::Arc;
use std::time::Duration;

use ballast_control::access::Grant;
use ballast_control::catalog::Namespace;
use ballast_query::pipeline::{Chain, Pipeline, Step, Workspace};
use ballast_query::{Code, Error, MAX_DOCUMENT_BYTES, Result, document};
use ballast_shard::{Event, Stamp, Subject, Token, Watched};
use bson::rawdoc;
use bytes::Bytes;
use tokio::time::Instant;

use super::Options;
use super::options::{check_collection, check_stages};
use super::shaper::Shaper;
use super::sources::Sources;
use crate::Router;
use crate::access::{Visitor, may_read};
use crate::memory::{Share, Use};
use crate::reads::job::Scope;

/// MongoDB's.
const DEFAULT_WAIT: Duration = Duration::from_secs(1);
/// A `getMore` outlives a client that has left. One that is still there only asks again.
const MAX_WAIT: Duration = Duration::from_secs(60);
/// Of the events that the stages get at a time.
const TAKEN_BYTES: usize = 2 << 20;
/// An event's place in the reply's array.
const ELEMENT_BYTES: usize = 9;
const STREAM_BYTES: usize = 2048;

pub(crate) struct ChangeStream {
    /// What its cursor goes by.
    pub(crate) namespace: Namespace,
    watched: Watched,
    sources: Sources,
    shaper: Shaper,
    scope: Scope,
    /// Where its client would resume.
    delivered: Token,
    /// The `invalidate`, once the stages have it.
    end: Option<Token>,
    /// Those by which the events in `shaper` were chosen.
    grants: Option<Vec<Grant>>,
    has_answered: bool,
    memory: Share,
}

pub(crate) struct Batch {
    pub(crate) events: Vec<Bytes>,
    pub(crate) token: Token,
    pub(crate) stays_open: bool,
}

/// Tells drivers whether to open the stream again from their last token.
fn labelled(error: Error) -> Error {
    let label = match error.code {
        Code::HOST_UNREACHABLE | Code::SHUTDOWN_IN_PROGRESS => "ResumableChangeStreamError",
        Code::CHANGE_STREAM_HISTORY_LOST | Code::CHANGE_STREAM_FATAL_ERROR => "NonResumableChangeStreamError",
        _ => return error,
    };
    error.with_details(rawdoc! { "errorLabels": [label] })
}

impl ChangeStream {
    pub(crate) async fn open(
        router: &Router,
        namespace: Namespace,
        options: Options,
        (stages, splits): (Bytes, bool),
        scope: Scope,
    ) -> Result<Self> {
        let spec = stages.clone();
        let pipeline = scope.compute(move |variables| Pipeline::parse(document(&spec)?, variables)).await?;
        check_stages(document(&stages)?)?;
        check_collection(&router.host.catalog(), &namespace)?;
        let workspace: Arc<dyn Workspace> = scope.job.clone();
        let chain = match &pipeline.steps()[..] {
            [] => None,
            [Step::Pure(stages)] => Some(Chain::new(stages, &workspace)),
            _ => return Err(Error::new(Code::INTERNAL_ERROR, "the stages of a change stream need other collections")),
        };
        let sources = Sources::open(router, &options).await.map_err(labelled)?;
        let mut stream = Self {
            namespace,
            watched: options.watched,
            delivered: sources.merge.position(),
            sources,
            shaper: Shaper { chain, splits, ..Shaper::default() },
            scope,
            end: None,
            grants: None,
            has_answered: false,
            memory: router.cursor_memory.share(),
        };
        stream.park().map(|()| stream)
    }

    pub(crate) fn token(&self) -> Token {
        self.delivered
    }

    /// The highest cluster time that it has heard of.
    pub(crate) fn latest_time(&self) -> u64 {
        self.sources.merge.latest()
    }

    /// Returns as soon as it has an event, or with none after `wait`.
    pub(crate) async fn next_batch(
        &mut self,
        router: &Router,
        visitor: &Visitor,
        count: usize,
        wait: Option<Duration>,
    ) -> Result<Batch> {
        // A stream would stay for good. Opened anew, it goes elsewhere once its driver prefers another agent.
        if std::mem::replace(&mut self.has_answered, true) && router.is_departing() {
            return Err(labelled(Error::new(Code::HOST_UNREACHABLE, "this node is leaving; resume the stream")));
        }
        if self.grants != visitor.grants {
            self.grants.clone_from(&visitor.grants);
            if !self.shaper.is_empty() {
                self.rewind();
            }
        }
        let deadline = Instant::now() + wait.unwrap_or(DEFAULT_WAIT).min(MAX_WAIT);
        let filled = tokio::select! {
            filled = self.fill(router, visitor, count, deadline) => filled,
            Err(stopping) = router.hold_hello(Duration::MAX) => Err(stopping),
        };
        filled.and_then(|()| self.cut_batch(count)).map_err(labelled)
    }

    async fn fill(&mut self, router: &Router, visitor: &Visitor, count: usize, deadline: Instant) -> Result<()> {
        let grants = || Some(router.host.catalog().user(visitor.user.as_deref()?)?.grants.clone());
        let (granted, mut is_late) = (grants(), false);
        loop {
            self.sources.remind(router, self.delivered).await;
            self.sources.follow_catalog(router).await?;
            // The next `getMore` brings the new grants.
            if grants() != granted {
                return Ok(());
            }
            let is_drained = self.shaper.is_empty() && self.take(router, visitor, count).await?;
            if self.shaper.output.is_empty() && !self.shaper.input.is_empty() {
                self.shape().await?;
            }
            let has_ended = self.shaper.failure.is_some() || (self.end.is_some() && self.shaper.input.is_empty());
            if is_late || has_ended || !self.shaper.output.is_empty() {
                return Ok(());
            }
            if is_drained && self.sources.merge.is_idle() {
                // It may have been made since.
                check_collection(&router.host.catalog(), &self.namespace)?;
                self.sources.listen(router, self.delivered, deadline.saturating_duration_since(Instant::now())).await?;
            }
            is_late = Instant::now() >= deadline;
            match is_drained {
                true => self.sources.level(router, self.delivered).await?,
                false => tokio::task::yield_now().await,
            }
        }
    }

    /// Passes events on to the stages, and tells whether the next must wait for a shard.
    async fn take(&mut self, router: &Router, visitor: &Visitor, count: usize) -> Result<bool> {
        let mut bytes = 0;
        while self.end.is_none() && self.shaper.input.len() < count && bytes < TAKEN_BYTES {
            let Some(event) = self.sources.merge.next()? else { return Ok(true) };
            bytes += event.document.len();
            let ends_stream = match (&event.subject, &self.watched) {
                _ if !is_readable(&event, visitor)? => continue,
                (Subject::Name(ending), _) if !self.sources.is_last(router, ending, event.token).await? => continue,
                (Subject::Name(_), Watched::Collection(_)) | (Subject::Database, Watched::Database(_)) => true,
                _ => false,
            };
            let Event { token, wall_time, document, .. } = event;
            self.shaper.input.push_back((token, document));
            if ends_stream {
                let stamp = Stamp { shard: token.shard, cluster_time: token.time, wall_time };
                let end = *self.end.insert(stamp.token(Token::INVALIDATE));
                self.shaper.input.push_back((end, stamp.invalidate().into_bytes().into()));
            }
        }
        Ok(false)
    }

    async fn shape(&mut self) -> Result<()> {
        let (mut shaper, delivered) = (std::mem::take(&mut self.shaper), self.delivered);
        let run = move |_: &_| {
            shaper.run(delivered);
            Ok(shaper)
        };
        self.shaper = self.scope.compute(run).await?;
        Ok(())
    }

    /// A failure waits until the events before it are out.
    fn cut_batch(&mut self, count: usize) -> Result<Batch> {
        if let Some(failure) = self.shaper.failure.take_if(|_| self.shaper.output.is_empty()) {
            return Err(failure);
        }
        let (mut events, mut bytes) = (Vec::new(), 0);
        while events.len() < count
            && let Some((token, event)) =
                self.shaper.output.pop_front_if(|(_, next)| bytes == 0 || bytes + next.len() <= MAX_DOCUMENT_BYTES)
        {
            (self.delivered, bytes) = (token, bytes + event.len() + ELEMENT_BYTES);
            events.push(event);
        }
        if self.shaper.is_empty() {
            self.delivered = self.end.unwrap_or(self.sources.merge.position());
        }
        let stays_open = self.end != Some(self.delivered);
        self.park().map(|()| Batch { events, token: self.delivered, stays_open })
    }

    /// Claims the memory to wait for the next `getMore`. What it has read ahead can be read again.
    fn park(&mut self) -> Result<()> {
        if !self.memory.resize_for(Use::Waiting, self.weight()) {
            self.rewind();
            if !self.memory.resize(self.weight()) {
                let message = "open cursors hold too much of this agent's memory; close some";
                return Err(Error::new(Code::EXCEEDED_MEMORY_LIMIT, message));
            }
        }
        Ok(())
    }

    fn rewind(&mut self) {
        self.sources.merge.rewind(self.delivered);
        self.shaper.clear();
        self.end = None;
    }

    fn weight(&self) -> usize {
        STREAM_BYTES + self.sources.merge.weight() + self.shaper.weight()
    }
}

/// A rename shows to the readers of either name.
fn is_readable(event: &Event, visitor: &Visitor) -> Result<bool> {
    if visitor.grants.is_none() || event.subject == Subject::Database {
        return Ok(true);
    }
    let event = document(&event.document)?;
    let name_in = |field| {
        let name = event.get_document(field).ok()?;
        Some(Namespace { database: name.get_str("db").ok()?.into(), collection: name.get_str("coll").ok()?.into() })
    };
    Ok(["ns", "to"].into_iter().filter_map(name_in).any(|name| may_read(visitor.rights(), &name)))
}
