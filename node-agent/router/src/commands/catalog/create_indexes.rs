//! `createIndexes`. It waits for the builds, which go on if the client does not.

use ballast_control::catalog::{Catalog, Collection, Index, MAX_INDEXES, Namespace, ShardKind, shard_key};
use ballast_control::messages::{Blueprint, Change, NewIndex, Revision};
use ballast_query::index::IndexSpec;
use ballast_query::{Code, Error, Result, Value, Writer, document};
use bson::RawDocumentBuf;

use super::create::creation;
use super::{gridfs, indexes, names, operator, shard_collection};
use crate::Router;
use crate::fields::{Fields, whole_number};
use crate::request::Request;

/// What a call has done.
pub(super) struct Built {
    collection: Collection,
    before: usize,
    added: usize,
}

pub(crate) async fn run(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let namespace = names::subject(&request)?;
    let is_lenient = request.fields.flag("ignoreUnknownIndexOptions")? == Some(true);
    let parse = if is_lenient { IndexSpec::parse_ignoring_unknown } else { IndexSpec::parse };
    let mismatch = || Error::new(Code::TYPE_MISMATCH, "'indexes' must hold only documents");
    let specs = ballast_query::fields(request.fields.required("indexes", Fields::array)?);
    let specs: Vec<_> = specs.map(|spec| parse(spec.document().ok_or_else(mismatch)?)).collect::<Result<_>>()?;
    if specs.is_empty() {
        return Err(Error::new(Code::BAD_VALUE, "'indexes' must hold at least one index"));
    }
    let quorum = request.fields.value("commitQuorum").unwrap_or(Value::String("votingMembers"));
    check_quorum(&request.router.host.catalog(), quorum)?;
    operator::finish(&mut request)?;

    let Built { collection, before, added } = request.router.create_indexes(&namespace, &specs).await?;
    if let Some(key) = gridfs::shard_key(&namespace, &specs).filter(|_| added > 0 && collection.shard_key.is_empty()) {
        // The client asked only for the index. Its resource, documents or other indexes may rule the key out.
        shard_collection::shard(request.router, namespace, &shard_key::pattern(&key), false).await.ok();
    }
    let mut answer = Writer::with_capacity(128);
    answer.value("numIndexesBefore", Value::Int32(1 + before as i32));
    answer.value("numIndexesAfter", Value::Int32(1 + (before + added) as i32));
    if added > 0 {
        // A mongos says so too, since it makes the collection before its shard is asked.
        answer.value("createdCollectionAutomatically", Value::Boolean(false));
    }
    answer.value("commitQuorum", quorum);
    if added == 0 {
        answer.value("note", Value::String("all indexes already exist"));
    }
    Ok(indexes::from_shards(&request.router.host.catalog(), &collection, &answer.finish()))
}

/// A build is part of the shard's log, so every replica gets it, whichever quorum is named.
fn check_quorum(catalog: &Catalog, quorum: Value<'_>) -> Result<()> {
    let replicas = catalog.shards().map(|shard| shard.replication.replicas).max().unwrap_or(0);
    let (code, problem) = match (quorum, whole_number(quorum)) {
        (Value::String("votingMembers" | "majority"), _) => return Ok(()),
        (Value::String(mode), _) => (Code::UNKNOWN_REPL_WRITE_CONCERN, format!("'{mode}' is not supported")),
        (_, Some(count)) if (0..=replicas.into()).contains(&count) => return Ok(()),
        (_, Some(count)) => {
            (Code::UNSATISFIABLE_COMMIT_QUORUM, format!("{count} cannot be met by {replicas} replicas"))
        }
        _ => (Code::TYPE_MISMATCH, "must be a string or a whole number".to_owned()),
    };
    Err(Error::new(code, format!("commitQuorum {problem}")))
}

impl Router {
    /// Makes the collection if it is missing. The new indexes come about together or not at all.
    pub(super) async fn create_indexes(&self, namespace: &Namespace, specs: &[IndexSpec]) -> Result<Built> {
        let aborted = |cause| Error::new(Code::INDEX_BUILD_ABORTED, format!("the index build was aborted: {cause}"));
        loop {
            let (seen, changed) = self.propose(|catalog| plan(catalog, namespace, specs)).await?;
            let before = seen.as_ref().map_or(0, |seen| seen.indexes.len());
            let own = changed.as_ref().map(|changed| changed.version);
            let proposed = changed.or(seen).ok_or_else(|| names::not_found(namespace))?;
            let is_asked = |index: &&Index| specs.iter().any(|spec| spec.name() == index.name);
            let awaited: Vec<_> = proposed.indexes.iter().filter(is_asked).collect();
            let is_settled = |now: &Collection| {
                now.indexes.iter().all(|index| index.unbuilt.is_empty() || awaited.iter().all(|it| it.id != index.id))
            };
            let now =
                self.await_reports(&proposed, is_settled).await.ok_or_else(|| aborted("the collection was dropped"))?;
            let mut lost = awaited.iter().filter(|awaited| now.indexes.iter().all(|index| index.id != awaited.id));
            let Some(lost) = lost.next_back() else {
                return Ok(Built { added: proposed.indexes.len() - before, before, collection: now });
            };
            let refusal = operator::refusal(&now, lost.proposal).ok_or_else(|| aborted("the index was dropped"))?;
            // Otherwise it was another client's build, which may have failed for an index that this one does not want.
            if own == Some(lost.proposal) {
                self.await_agents().await;
                return Err(refusal);
            }
        }
    }
}

/// The collection as it is, and the change that adds what it lacks.
fn plan(catalog: &Catalog, namespace: &Namespace, specs: &[IndexSpec]) -> Result<(Option<Collection>, Option<Change>)> {
    let current = names::lookup(catalog, namespace)?;
    let indexes = missing(current, specs)?;
    let change = match current {
        None => {
            let shard_key = gridfs::shard_key(namespace, specs).unwrap_or_default();
            Some(creation(catalog, namespace, Blueprint { indexes, shard_key, ..Blueprint::default() })?)
        }
        Some(_) if indexes.is_empty() => None,
        Some(current) => Some(operator::revise(current, Revision::AddIndexes(indexes))),
    };
    Ok((current.cloned(), change))
}

pub(super) fn missing(current: Option<&Collection>, specs: &[IndexSpec]) -> Result<Vec<NewIndex>> {
    // A resource's index that does not parse is about to be removed.
    let stored = current.iter().flat_map(|current| &current.indexes);
    let mut known: Vec<_> = stored.filter_map(|index| IndexSpec::parse(document(&index.spec).ok()?).ok()).collect();
    known.push(IndexSpec::id());
    let (key, mut new) = (current.map_or(&[][..], Collection::coming_shard_key), Vec::new());
    for spec in specs {
        if spec.is_id() || spec.is_among(&known)? {
            continue;
        }
        if spec.refuses_duplicates() && current.is_some_and(|it| it.kind == ShardKind::AnyReplica) {
            let reason = "two replicas could each accept the same key";
            let message =
                format!("the index {} cannot be unique under writes: AnyReplica, since {reason}", spec.name());
            return Err(Error::new(Code::CANNOT_CREATE_INDEX, message));
        }
        if spec.is_unique() && !shard_key::allows_unique(key, spec.pattern()) {
            let message = format!("the unique index {} must start with the collection's shard key", spec.name());
            return Err(Error::new(Code::CANNOT_CREATE_INDEX, message));
        }
        if known.len() > MAX_INDEXES {
            let message = format!("a collection has at most {MAX_INDEXES} indexes besides _id_");
            return Err(Error::new(Code::CANNOT_CREATE_INDEX, message));
        }
        known.push(spec.clone());
        new.push(NewIndex { name: spec.name().to_owned(), spec: spec.document().as_bytes().to_vec() });
    }
    Ok(new)
}
