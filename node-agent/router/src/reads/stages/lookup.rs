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
use crate::reads::job::Scope;
use crate::reads::step::{Inbox, Pulled, Pulling, Step, Want, weigh};
use crate::reads::stream::{Query, Stream};

/// How many documents wait for their shards together.
const SIDE_BY_SIDE: u64 = 16;
/// What each of them reads ahead.
const AHEAD_BYTES: usize = 64 << 10;
/// The largest result that is remembered of a pipeline that is the same for all documents.
const SHARED_BYTES: usize = 16 << 20;
/// MongoDB's limit on the matches of one document, unless they are unwound.
const MAX_MATCHES_BYTES: usize = 100 << 20;

pub(super) struct LookupStep {
    lookup: Arc<Lookup>,
    scope: Scope,
    is_correlated: bool,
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
        let (hash_join, memo) = (HashJoin::new(&lookup, &scope), (!lookup.is_random()).then(|| Memo::new(&scope)));
        Self { is_correlated: lookup.is_correlated(), lookup, scope, hash_join, memo, started: VecDeque::new() }
    }

    /// Starts the pipeline for one document: on its matches in the table, or else on the other collection.
    async fn start(&mut self, router: &Router, local: Bytes, is_in_table: bool) -> Result<Started> {
        let (parsed, mut scope) = (document(&local)?, self.scope.clone());
        let (lookup, input) = (self.lookup.clone(), local.clone());
        scope.variables = self.scope.compute(move |outer| lookup.variables(document(&input)?, outer)).await?;
        let filter = self.lookup.join.as_ref().map(|join| join.filter([parsed])).transpose()?;
        let key = envelope::seal(0, &(&filter, self.is_correlated.then_some(&scope.variables)));
        if let Some(found) = self.memo.as_ref().and_then(|memo| memo.get(&key)) {
            return Ok(Started::new(local, found, None));
        }
        let table = self.hash_join.as_ref().filter(|_| is_in_table);
        let matches = table.map(|table| table.matches(parsed)).transpose()?.flatten();
        let stream = if let Some((matches, stages)) = matches.zip(stages_of(&self.lookup)) {
            let mut stream = Stream::of(matches);
            stream.append(&parse(stages.as_bytes().to_vec(), &scope).await?.steps(), &scope)?;
            stream
        } else {
            let from = self.lookup.from.as_ref().map(|from| scope.namespace(from));
            let filter = filter.as_deref().map(document).transpose()?;
            let stages = with_filter(stages_of(&self.lookup), filter, from.is_none());
            Query::new(from, parse(stages, &scope).await?, scope).open(router)?
        };
        Ok(Started { memo_key: Some(key), ..Started::new(local, Found::default(), Some(stream)) })
    }

    /// Starts the next documents of the inbox side by side, without a table.
    async fn start_more(&mut self, router: &Router, inbox: &mut Inbox, wanted: u64) -> Result<()> {
        let has_variants = self.is_correlated || self.lookup.join.is_some();
        let count = if has_variants { wanted.min(SIDE_BY_SIDE) as usize } else { 1 };
        for local in inbox.documents.drain(..count.min(inbox.documents.len())) {
            let started = self.start(router, local, false).await?;
            self.started.push_back(started);
        }
        self.read_ahead(router, if has_variants { AHEAD_BYTES } else { SHARED_BYTES }).await
    }

    async fn read_ahead(&mut self, router: &Router, max_bytes: usize) -> Result<()> {
        try_join_all(self.started.iter_mut().map(|started| started.read_ahead(router, max_bytes))).await?;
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
                    (Some(join), Some(_)) => {
                        if let Some(local) = join.next_local() {
                            let started = self.start(router, local, true).await?;
                            self.started.push_back(started);
                            self.read_ahead(router, AHEAD_BYTES).await?;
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
                    self.start_more(router, inbox, want.documents).await?;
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

async fn parse(stages: Vec<u8>, scope: &Scope) -> Result<Pipeline> {
    scope.compute(move |variables| Pipeline::parse(document(&stages)?, variables)).await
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
