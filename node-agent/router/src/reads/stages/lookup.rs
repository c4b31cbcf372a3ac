//! `$lookup`. A join on fields goes through a hash table, and a pipeline runs for several documents side by side.

use std::collections::VecDeque;
use std::sync::Arc;

use ballast_control::envelope;
use ballast_query::pipeline::{Lookup, Pipeline};
use ballast_query::{ArrayWriter, Code, Error, Result, Value, Writer, document, fields};
use bson::RawDocument;
use bytes::Bytes;
use futures::future::try_join_all;

use super::hash_join::HashJoin;
use super::memo::{Found, Memo};
use crate::Router;
use crate::reads::job::{Scope, mentions};
use crate::reads::step::{Inbox, Pulled, Pulling, Step, Want, weigh};
use crate::reads::stream::{Query, Stream};

/// How many documents wait for their shards together.
const SIDE_BY_SIDE: usize = 16;
/// What each of them reads ahead.
const AHEAD_BYTES: usize = 64 << 10;
/// The largest result that is remembered of a pipeline that is the same for all documents.
const SHARED_BYTES: usize = 16 << 20;
/// MongoDB's limit on the matches of one document, unless they are unwound.
const MAX_MATCHES_BYTES: usize = 100 << 20;
const RANDOM_OPERATORS: [&str; 3] = ["$rand", "$sample", "$sampleRate"];

pub(super) struct LookupStep {
    lookup: Arc<Lookup>,
    scope: Scope,
    hash_join: Option<HashJoin>,
    /// `None` where two runs of the pipeline may differ.
    memo: Option<Memo>,
    started: VecDeque<Started>,
}

/// A document whose matches are on their way.
struct Started {
    local: Bytes,
    found: Found,
    rest: Option<Stream>,
    /// What to remember `found` under, if it turns out to be all.
    memo_key: Option<Vec<u8>>,
    /// Under `$unwind`: how many of `found` are given, and how many in all.
    position: usize,
    given: u64,
}

impl LookupStep {
    pub(super) fn new(lookup: Arc<Lookup>, scope: Scope) -> Self {
        let is_random = stages_of(&lookup).is_some_and(|stages| mentions(stages, &RANDOM_OPERATORS));
        let (hash_join, memo) = (HashJoin::new(&lookup, &scope), (!is_random).then(|| Memo::new(&scope)));
        Self { lookup, scope, hash_join, memo, started: VecDeque::new() }
    }

    fn scope_of(&self, local: &RawDocument) -> Result<Scope> {
        let mut scope = self.scope.clone();
        scope.variables = self.lookup.variables(local, &self.scope.variables)?;
        Ok(scope)
    }

    /// Runs the pipeline on what the hash join has found.
    fn start_on(&self, local: Bytes, matches: Vec<Bytes>, stages: &RawDocument) -> Result<Started> {
        let (scope, mut stream) = (self.scope_of(document(&local)?)?, Stream::of(matches));
        stream.append(&Pipeline::parse(stages, &scope.variables)?.steps(), &scope)?;
        Ok(Started::new(local, Found::default(), Some(stream)))
    }

    /// Runs the join and the pipeline on the other collection.
    fn start(&self, router: &Router, local: Bytes) -> Result<Started> {
        let scope = self.scope_of(document(&local)?)?;
        let filter = self.lookup.join.as_ref().map(|join| join.filter([document(&local)?])).transpose()?;
        let key = envelope::seal(0, &(&filter, self.lookup.is_correlated().then_some(&scope.variables)));
        if let Some(found) = self.memo.as_ref().and_then(|memo| memo.get(&key)) {
            return Ok(Started::new(local, found, None));
        }
        let from = self.lookup.from.as_ref().map(|from| scope.namespace(from));
        let stages = with_filter(stages_of(&self.lookup), filter.as_deref().map(document).transpose()?, from.is_none());
        let pipeline = Pipeline::parse(document(&stages)?, &scope.variables)?;
        let stream = Query::new(from, pipeline, scope).open(router)?;
        Ok(Started { memo_key: Some(key), ..Started::new(local, Found::default(), Some(stream)) })
    }

    async fn start_side_by_side(&mut self, router: &Router, inbox: &mut Inbox, wanted: u64) -> Result<()> {
        let (count, ahead_bytes) = match (&self.lookup.join, self.lookup.is_correlated()) {
            (None, true) => ((SIDE_BY_SIDE as u64).min(wanted) as usize, AHEAD_BYTES),
            (None, false) => (1, SHARED_BYTES),
            // Its matches were too many for the hash join.
            (Some(_), _) => (1, AHEAD_BYTES),
        };
        let locals = inbox.documents.drain(..count.min(inbox.documents.len()));
        self.started = locals.map(|local| self.start(router, local)).collect::<Result<_>>()?;
        try_join_all(self.started.iter_mut().map(|started| started.read_ahead(router, ahead_bytes))).await?;
        for started in self.started.iter_mut().filter(|started| started.rest.is_none()) {
            if let (Some(memo), Some(key)) = (&mut self.memo, started.memo_key.take()) {
                memo.put(key, &started.found);
            }
        }
        Ok(())
    }

    /// The next result of the first started document, if it has one.
    async fn advance(&mut self, router: &Router) -> Result<Option<Bytes>> {
        let Some(mut started) = self.started.pop_front() else { return Ok(None) };
        if !self.lookup.unwinds() {
            started.read_ahead(router, MAX_MATCHES_BYTES).await?;
            if started.rest.is_some() {
                let message = format!("the matches of one document in $lookup exceed {MAX_MATCHES_BYTES} bytes");
                return Err(Error::new(Code(4568), message));
            }
            let matches = started.found.iter().map(|found| document(found)).collect::<Result<Vec<_>>>()?;
            return self.lookup.attach(document(&started.local)?, matches).map(Some);
        }
        if started.position == started.found.len() {
            (started.found, started.position) = (Found::default(), 0);
            started.read_ahead(router, 0).await?;
        }
        let local = document(&started.local)?;
        let Some(found) = started.found.get(started.position) else {
            return if started.given == 0 { self.lookup.attach_one(local, None) } else { Ok(None) };
        };
        let unwound = self.lookup.attach_one(local, Some((started.given, document(found)?)))?;
        (started.position, started.given) = (started.position + 1, started.given + 1);
        self.started.push_front(started);
        Ok(unwound)
    }
}

impl Step for LookupStep {
    fn pull<'a>(&'a mut self, router: &'a Router, inbox: &'a mut Inbox, want: Want) -> Pulling<'a> {
        Box::pin(async move {
            let (mut results, mut bytes) = (Vec::new(), 0);
            while results.is_empty() || !want.is_met(results.len(), bytes) {
                tokio::task::coop::consume_budget().await;
                if !self.started.is_empty() {
                    results.extend(self.advance(router).await?.inspect(|result| bytes += result.len()));
                    continue;
                }
                match (&mut self.hash_join, stages_of(&self.lookup)) {
                    (Some(join), Some(stages)) => {
                        if let Some((local, matches)) = join.next_matches()? {
                            let started = self.start_on(local, matches, stages)?;
                            self.started.push_back(started);
                            continue;
                        }
                    }
                    (Some(join), None) => {
                        if let Pulled::Documents(joined) = join.pull(want).await? {
                            results.extend(joined);
                            break;
                        }
                    }
                    (None, _) => {}
                }
                if inbox.documents.is_empty() {
                    break;
                }
                let is_loaded = match &mut self.hash_join {
                    Some(join) => join.load(router, inbox).await?,
                    None => false,
                };
                if !is_loaded {
                    self.start_side_by_side(router, inbox, want.documents).await?;
                }
            }
            Ok(if results.is_empty() { inbox.when_empty() } else { Pulled::Documents(results) })
        })
    }

    fn weight(&self) -> usize {
        let started = self.started.iter().map(|started| {
            started.local.len() + weigh(started.found.iter()) + started.rest.as_ref().map_or(0, Stream::weight)
        });
        started.sum::<usize>() + self.hash_join.as_ref().map_or(0, HashJoin::weight)
    }
}

impl Started {
    fn new(local: Bytes, found: Found, rest: Option<Stream>) -> Self {
        Self { local, found, rest, memo_key: None, position: 0, given: 0 }
    }

    async fn read_ahead(&mut self, router: &Router, max_bytes: usize) -> Result<()> {
        if let Some(rest) = &mut self.rest
            && rest.collect(router, Arc::make_mut(&mut self.found), max_bytes).await?
        {
            self.rest = None;
        }
        Ok(())
    }
}

fn stages_of(lookup: &Lookup) -> Option<&RawDocument> {
    lookup.pipeline.as_deref().filter(|stages| !stages.is_empty())
}

/// The stages with a `$match` in front, or second where the first brings the documents.
fn with_filter(stages: Option<&RawDocument>, filter: Option<&RawDocument>, has_source: bool) -> Vec<u8> {
    let filter = filter.map(|filter| {
        let mut stage = Writer::with_capacity(filter.as_bytes().len() + 16);
        stage.value("$match", Value::Document(filter));
        stage.finish()
    });
    let mut stages: Vec<_> = stages.into_iter().flat_map(fields).map(|stage| stage.value()).collect();
    let at = usize::from(has_source).min(stages.len());
    stages.splice(at..at, filter.as_deref().map(Value::Document));
    ArrayWriter::from_iter(stages).finish().value().encoded()
}
