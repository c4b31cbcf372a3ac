//! Joins many documents of a `$lookup` at once: one read finds all their matches, and a hash table sorts them out.

use std::collections::VecDeque;
use std::sync::Arc;

use ballast_control::catalog::Namespace;
use ballast_query::pipeline::{Join, JoinTable, Lookup, Next};
use ballast_query::{Result, document};
use bson::RawDocument;
use bytes::Bytes;

use crate::Router;
use crate::memory::{Share, Use};
use crate::reads::Extent;
use crate::reads::job::Scope;
use crate::reads::step::{Inbox, PIECE_BYTES, Pulled, Want, weigh};
use crate::reads::stream::Query;
use crate::reads::worker::{Work, Worker};

const MAX_BATCH_DOCUMENTS: u64 = 8192;
/// A join under a pipeline starts with so few, and gives up where they have so many matches each.
const TRIAL_DOCUMENTS: u64 = 16;
const MAX_MEAN_MATCHES: u64 = 64;
/// A table up to this size needs no share of the pool.
const SMALL_TABLE_BYTES: usize = 256 << 10;
/// After so many documents, it is worth asking how large the other collection is.
const MIN_DOCUMENTS_FOR_WHOLE: u64 = 512;
/// About how many documents a scan passes in the time of one lookup by key.
const SEEK_DOCUMENTS: u64 = 8;
/// How much of one document is unwound at a time.
const UNWOUND_BYTES: usize = PIECE_BYTES;

pub(super) struct HashJoin {
    join: Join,
    /// A pipeline may do better on the shards, where an index and a limit spare it most of the matches.
    is_optional: bool,
    from: Namespace,
    scope: Scope,
    joiner: Worker<Joiner>,
    memory: Share,
    /// Falls while the matches of a batch do not fit in memory.
    batch_documents: u64,
    seen: u64,
    has_given_up: bool,
    whole: Whole,
}

/// Whether the table holds the entire other collection.
#[derive(Clone, Copy, PartialEq)]
enum Whole {
    Unasked,
    /// Not while it has so many more documents than were joined.
    Waits {
        documents: u64,
    },
    Loaded,
    TooLarge,
}

struct Joiner {
    lookup: Arc<Lookup>,
    table: JoinTable,
    /// The table has all the matches of these.
    locals: VecDeque<Bytes>,
    /// Under `$unwind`: how many matches of the first local are done, and those that are not yet given.
    unwound: usize,
    ready: VecDeque<Bytes>,
}

impl HashJoin {
    pub(super) fn new(lookup: &Arc<Lookup>, scope: &Scope) -> Option<Self> {
        let join = lookup.join.clone().or_else(|| lookup.implied_join())?;
        let (from, is_optional) =
            (scope.namespace(lookup.from.as_ref()?), lookup.pipeline.as_ref().is_some_and(|stages| !stages.is_empty()));
        let (locals, ready) = Default::default();
        let joiner = Joiner { lookup: lookup.clone(), table: JoinTable::new(&join), locals, unwound: 0, ready };
        Some(Self {
            join,
            is_optional,
            from,
            scope: scope.clone(),
            joiner: Worker::new(joiner, scope.may_run_long),
            memory: scope.share(),
            batch_documents: if is_optional { TRIAL_DOCUMENTS } else { MAX_BATCH_DOCUMENTS },
            seen: 0,
            has_given_up: false,
            whole: Whole::Unasked,
        })
    }

    /// Takes a batch from the inbox, and finds its matches. False if they are too many for a table.
    pub(super) async fn load(&mut self, router: &Router, inbox: &mut Inbox) -> Result<bool> {
        if self.has_given_up {
            return Ok(false);
        }
        if self.seen > 0 || !self.is_optional {
            self.consider_whole(router, self.seen + inbox.documents.len() as u64).await?;
        }
        let mut length = inbox.documents.len();
        while self.whole != Whole::Loaded {
            length = inbox.length_of(Want { documents: self.batch_documents, ..Want::ALL });
            let locals = inbox.documents.range(..length).map(|local| document(local)).collect::<Result<Vec<_>>>()?;
            let filter = self.join.filter(locals)?;
            let max_matches =
                if self.is_optional { TRIAL_DOCUMENTS.max(length as u64) * MAX_MEAN_MATCHES } else { u64::MAX };
            if self.fill_table(router, Some(filter), max_matches).await? {
                let growth = if self.is_optional { self.batch_documents } else { self.batch_documents.div_ceil(8) };
                self.batch_documents = MAX_BATCH_DOCUMENTS.min(self.batch_documents + growth);
                break;
            }
            self.has_given_up = self.is_optional;
            self.batch_documents = (length as u64).div_ceil(4);
            if length == 1 || self.has_given_up {
                return Ok(false);
            }
        }
        self.seen += length as u64;
        self.joiner.fill(weigh(inbox.documents.range(..length))).locals.extend(inbox.documents.drain(..length));
        Ok(true)
    }

    /// The joined documents, for a `$lookup` without a pipeline.
    pub(super) async fn pull(&mut self, want: Want) -> Result<Pulled> {
        self.joiner.pull(want).await
    }

    /// The next document of the batch, for a `$lookup` with a pipeline.
    pub(super) fn next_local(&mut self) -> Option<Bytes> {
        self.joiner.get().locals.pop_front()
    }

    /// What its pipeline must run on, if the table can tell.
    pub(super) fn matches(&self, local: &RawDocument) -> Result<Option<Vec<Bytes>>> {
        let joiner = self.joiner.get();
        if joiner.lookup.join.is_none() && !self.join.stands_for_equality(local) {
            return Ok(None);
        }
        Ok(Some(joiner.table.matches(local)?.map(|found| Bytes::copy_from_slice(found.as_bytes())).collect()))
    }

    pub(super) fn weight(&self) -> usize {
        let joiner = self.joiner.get();
        weigh(&joiner.locals) + weigh(&joiner.ready) + joiner.table.weight().saturating_sub(self.memory.bytes())
    }

    async fn consider_whole(&mut self, router: &Router, locals: u64) -> Result<()> {
        if self.whole == Whole::Unasked && locals >= MIN_DOCUMENTS_FOR_WHOLE {
            self.whole = match router.host.catalog().collection(&self.from) {
                Some(collection) if !collection.is_view() => {
                    let shards = router.statistics(collection, Extent::Stored).await.unwrap_or_default();
                    Whole::Waits { documents: shards.iter().map(|(_, statistics)| statistics.documents).sum() }
                }
                _ => Whole::TooLarge,
            };
        }
        if matches!(self.whole, Whole::Waits { documents } if documents <= locals * SEEK_DOCUMENTS) {
            self.whole = if self.fill_table(router, None, u64::MAX).await? { Whole::Loaded } else { Whole::TooLarge };
        }
        Ok(())
    }

    /// Tells whether all the matches fit.
    async fn fill_table(&mut self, router: &Router, filter: Option<Bytes>, max_matches: u64) -> Result<bool> {
        self.clear_table();
        let mut stream = Query::matching(self.from.clone(), filter, &self.scope)?.open(router)?;
        let (want, mut matches) = (Want { documents: max_matches.saturating_add(1), ..Want::ALL }, 0);
        while let Pulled::Documents(found) = stream.pull(router, want).await? {
            matches += found.len() as u64;
            let bytes = weigh(&found);
            let insert = move |joiner: &mut Joiner| {
                found.into_iter().for_each(|found| joiner.table.insert(found));
                Ok(())
            };
            self.joiner.feed(bytes, insert).await?;
            let weight = self.joiner.get().table.weight();
            if matches > max_matches || (weight > SMALL_TABLE_BYTES && !self.memory.resize_for(Use::Work, weight)) {
                self.clear_table();
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn clear_table(&mut self) {
        self.joiner.get().table = JoinTable::new(&self.join);
        self.memory.resize(0);
    }
}

impl Work for Joiner {
    fn pull(&mut self) -> Result<Next> {
        while self.ready.is_empty() {
            let Some(first) = self.locals.pop_front() else { return Ok(Next::Hungry) };
            let local = document(&first)?;
            let matches = self.table.matches(local)?;
            if !self.lookup.unwinds() {
                return self.lookup.attach(local, matches).map(Next::Document);
            }
            let (mut rest, mut bytes) = (matches.enumerate().skip(self.unwound).peekable(), 0);
            if rest.peek().is_none() {
                self.ready.extend(self.lookup.attach_one(local, None)?);
            }
            while let Some((index, found)) = rest.next_if(|_| bytes < UNWOUND_BYTES) {
                bytes += first.len() + found.as_bytes().len();
                self.ready.extend(self.lookup.attach_one(local, Some((index as u64, found)))?);
            }
            self.unwound = rest.next().map_or(0, |(index, _)| index);
            if self.unwound > 0 {
                self.locals.push_front(first.clone());
            }
        }
        Ok(self.ready.pop_front().map_or(Next::Hungry, Next::Document))
    }
}
