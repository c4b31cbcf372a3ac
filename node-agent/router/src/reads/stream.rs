//! A running pipeline: its steps in a row, driven by one loop so that a long pipeline takes no stack.

use ballast_control::catalog::Namespace;
use ballast_query::pipeline::{self, Find, Pipeline, Source};
use ballast_query::{Code, Error, Result, document};
use ballast_shard::Hint;
use bson::RawDocumentBuf;
use bytes::Bytes;

use super::job::Scope;
use super::scan::{Origin, ScanStep};
use super::stages::{self, ConfigStep, DistributionStep, StatisticsStep};
use super::step::{Inbox, PIECE_BYTES, Pass, Pulled, Step, Want, weigh};
use super::trace::Trace;
use super::views;
use crate::{Router, config};

/// What a step costs apart from documents.
const STEP_BYTES: usize = 512;

/// What to read, before views are resolved.
pub(crate) struct Query {
    /// `None` for a pipeline that brings its own documents.
    pub(crate) namespace: Option<Namespace>,
    pub(crate) pipeline: Pipeline,
    pub(crate) hint: Option<Hint>,
    pub(crate) scope: Scope,
    /// Takes what the shards report for `explain`.
    pub(crate) trace: Option<Trace>,
}

pub(crate) struct Stream {
    /// Never empty. Those that are done are dropped, but for the last.
    steps: Vec<(Inbox, Box<dyn Step>)>,
    pub(super) origin: Option<Origin>,
}

impl Query {
    pub(crate) fn new(namespace: Option<Namespace>, pipeline: Pipeline, scope: Scope) -> Self {
        Self { namespace, pipeline, hint: None, scope, trace: None }
    }

    /// The documents of a collection that match a filter.
    pub(super) fn matching(namespace: Namespace, filter: Option<Bytes>, scope: &Scope) -> Result<Self> {
        let pipeline = Pipeline::for_find(Find { filter, ..Find::default() }, &scope.variables)?;
        Ok(Self::new(Some(namespace), pipeline, scope.clone()))
    }

    /// The result of a pipeline that always gives one document.
    pub(crate) async fn only_document(self, router: &Router) -> Result<RawDocumentBuf> {
        let documents = self.open(router)?.next(router).await?.unwrap_or_default();
        let only = documents.first().ok_or_else(|| Error::new(Code::INTERNAL_ERROR, "a query gave no result"))?;
        Ok(document(only)?.to_owned())
    }

    pub(crate) fn open(self, router: &Router) -> Result<Stream> {
        let Self { namespace, pipeline, hint, mut scope, trace } = self;
        if let Some(namespace) = namespace.as_ref().filter(|it| it.database == config::DATABASE) {
            if trace.is_some() {
                return Err(Error::unsupported("explain on the database 'config'"));
            }
            let source = ConfigStep::new(router, &namespace.collection, &pipeline, hint.as_ref(), scope.shows_keys)?;
            let mut stream = Stream::starting_with(source);
            return stream.append(&pipeline.steps(), &scope).map(|()| stream);
        }
        let catalog = router.host.catalog();
        let (source, pipeline) = match &namespace {
            Some(namespace) => views::resolve(&catalog, namespace, pipeline, &mut scope)?,
            None => (None, pipeline),
        };
        let plan = pipeline.plan();
        let mut stream = match (plan.source, source.or(namespace)) {
            (Source::DataDistribution, namespace) => {
                Stream::starting_with(DistributionStep::new(&catalog, &scope.database, namespace.as_ref())?)
            }
            (Source::Documents(documents), None) => Stream::of(documents),
            (Source::Documents(_), Some(_)) => {
                return Err(Error::new(Code::INVALID_NAMESPACE, "$documents can only be run with {aggregate: 1}"));
            }
            (_, None) => {
                let message = "{aggregate: 1} needs a pipeline that starts with $documents";
                return Err(Error::new(Code::INVALID_NAMESPACE, message));
            }
            (Source::Scan(scan), Some(namespace)) => {
                let step = ScanStep::new(&catalog, namespace, scan, hint, scope.clone(), trace);
                Stream { origin: step.origin(), ..Stream::starting_with(step) }
            }
            (Source::CollStats(wanted), Some(namespace)) => {
                Stream::starting_with(StatisticsStep::of_collection(namespace, wanted))
            }
            (Source::IndexStats, Some(namespace)) => Stream::starting_with(StatisticsStep::of_indexes(namespace)),
        };
        stream.append(&plan.steps, &scope)?;
        Ok(stream)
    }
}

impl Stream {
    fn starting_with(step: impl Step + 'static) -> Self {
        Self { steps: vec![(Inbox::default(), Box::new(step))], origin: None }
    }

    /// One that is hungry until [`Stream::feed`] ends it.
    pub(super) fn fed() -> Self {
        Self::starting_with(Pass)
    }

    pub(super) fn of(documents: impl IntoIterator<Item = Bytes>) -> Self {
        let mut stream = Self::fed();
        stream.feed(documents, true);
        stream
    }

    pub(super) fn append(&mut self, steps: &[pipeline::Step], scope: &Scope) -> Result<()> {
        for step in steps {
            self.steps.push((Inbox::default(), stages::start(step, scope)?));
        }
        Ok(())
    }

    pub(super) fn feed(&mut self, documents: impl IntoIterator<Item = Bytes>, is_last: bool) {
        let (inbox, _) = &mut self.steps[0];
        inbox.documents.extend(documents);
        inbox.has_ended = is_last;
    }

    pub(super) async fn pull(&mut self, router: &Router, want: Want) -> Result<Pulled> {
        let mut at = self.steps.len() - 1;
        loop {
            let later = &self.steps[at + 1..];
            let is_last = later.is_empty();
            let documents = later.iter().rev().fold(want.documents, |wanted, (_, step)| step.demand(wanted).max(1));
            let want = Want { documents, bytes: if is_last { want.bytes } else { PIECE_BYTES }, ..want };
            let (inbox, step) = &mut self.steps[at];
            match step.pull(router, inbox, want).await? {
                Pulled::Hungry if at > 0 => at -= 1,
                Pulled::Documents(documents) if !is_last => {
                    at += 1;
                    self.steps[at].0.documents.extend(documents);
                }
                Pulled::Done if !is_last => {
                    self.steps.drain(..=at);
                    at = 0;
                    self.steps[at].0.has_ended = true;
                }
                pulled => return Ok(pulled),
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    /// The next piece of a stream that has a source. `None` at its end.
    pub(crate) async fn next(&mut self, router: &Router) -> Result<Option<Vec<Bytes>>> {
        Ok(match self.pull(router, Want::ALL).await? {
            Pulled::Documents(documents) => Some(documents),
            Pulled::Hungry | Pulled::Done => None,
        })
    }

    /// Adds to `found` until it passes `max_bytes`, and tells whether the stream ended before that.
    pub(super) async fn collect(&mut self, router: &Router, found: &mut Vec<Bytes>, max_bytes: usize) -> Result<bool> {
        let mut bytes: usize = found.iter().map(Bytes::len).sum();
        while bytes <= max_bytes {
            let Some(documents) = self.next(router).await? else { return Ok(true) };
            bytes += documents.iter().map(Bytes::len).sum::<usize>();
            found.extend(documents);
        }
        Ok(false)
    }

    pub(super) fn weight(&self) -> usize {
        self.steps.iter().map(|(inbox, step)| STEP_BYTES + weigh(&inbox.documents) + step.weight()).sum()
    }
}
