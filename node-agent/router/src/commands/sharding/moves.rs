//! `moveChunk`, `moveRange` and `moveCollection`. Each answers once the map shows the move, which goes on if the
//! client does not wait.

use ballast_control::OwnerId;
use ballast_control::catalog::{Catalog, Collection, Cut, Happening, Phase, What};
use ballast_control::key::compare;
use ballast_control::messages::ChunkChange;
use ballast_query::{Code, Error, Result, Value, document};
use bson::{RawDocument, RawDocumentBuf, rawdoc};
use tokio::time::Instant;

use super::bounds::{self, Codes, Pointer};
use super::change::{Plan, sharded, subject};
use crate::Router;
use crate::commands::catalog::{names, operator};
use crate::fields::Fields;
use crate::request::Request;

pub(crate) async fn move_chunk(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let (began, namespace) = (Instant::now(), subject(&request)?);
    let (to, pointer) = (request.fields.required("to", Fields::string)?, Pointer::require(&mut request.fields)?);
    finish(&mut request)?;
    let codes = Codes { no_key: Code(656_450), bad_bounds: Code(656_451), no_chunk: Code(656_452) };
    let plan = |catalog: &Catalog| {
        let (collection, to) = (sharded(catalog, &namespace)?, names::shard(catalog, to)?.id);
        let extent = pointer.follow(&collection.shard_key, catalog.chunks(collection), &codes)?;
        Ok(moving(catalog, collection, bounds::start_of(extent), bounds::end_of(extent), to))
    };
    request.router.carry_out_move(plan).await?;
    Ok(rawdoc! { "millis": crate::reply::count(began.elapsed().as_millis() as u64) })
}

pub(crate) async fn move_range(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let (namespace, to) = (subject(&request)?, request.fields.required("toShard", Fields::string)?);
    let (min, max) = (request.fields.document("min")?, request.fields.document("max")?);
    finish(&mut request)?;
    let plan = |catalog: &Catalog| {
        let (collection, to) = (sharded(catalog, &namespace)?, names::shard(catalog, to)?.id);
        let (min, max) = part_of_chunk(catalog, collection, min, max)?;
        Ok(moving(catalog, collection, min, max, to))
    };
    request.router.carry_out_move(plan).await.map(|()| RawDocumentBuf::new())
}

pub(crate) async fn move_collection(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let (namespace, to) = (subject(&request)?, request.fields.required("toShard", Fields::string)?);
    operator::finish(&mut request)?;
    let plan = |catalog: &Catalog| {
        let (collection, to) = (names::existing(catalog, &namespace)?, names::shard(catalog, to)?.id);
        if !collection.shard_key.is_empty() {
            let message = format!("moveCollection takes an unsharded collection, and {namespace} is sharded");
            return Err(Error::new(Code::NAMESPACE_NOT_FOUND, message));
        }
        Ok(moving(catalog, collection, bounds::start_of(catalog.chunks(collection).containing(&[])), None, to))
    };
    request.router.carry_out_move(plan).await.map(|()| RawDocumentBuf::new())
}

/// What these options ask for always holds: a chunk of any size moves, each step waits for its commit, and nobody can
/// read or count what the donor has yet to delete.
fn finish(request: &mut Request<'_>) -> Result<()> {
    for option in ["forceJumbo", "waitForDelete", "_waitForDelete", "secondaryThrottle", "_secondaryThrottle"] {
        request.fields.flag(option)?;
    }
    operator::finish(request)
}

/// A bound that is not given is that of the chunk in which the other lies.
fn part_of_chunk(
    catalog: &Catalog,
    collection: &Collection,
    min: Option<&RawDocument>,
    max: Option<&RawDocument>,
) -> Result<(Cut, Option<Cut>)> {
    let chunks = catalog.chunks(collection);
    let cut = |bound: Option<&RawDocument>| bound.map(|bound| bounds::cut(&collection.shard_key, bound)).transpose();
    let (min, max) = match (cut(min)?, cut(max)?) {
        (None, None) => return Err(Error::new(Code::INVALID_OPTIONS, "moveRange needs 'min' or 'max'")),
        (Some(min), None) => {
            let at_end = || Error::new(Code::BAD_VALUE, "'min' is the end of the key space");
            let min = bounds::unless_end(min).ok_or_else(at_end)?;
            let max = bounds::end_of(chunks.containing(&min.key));
            (min, max)
        }
        (None, Some(max)) => {
            let below = chunks.iter().take_while(|extent| extent.chunk.min < max.key).last();
            bounds::ordered(below.map(bounds::start_of).unwrap_or_default(), max)?
        }
        (Some(min), Some(max)) => bounds::ordered(min, max)?,
    };
    match chunks.containing(&min.key).max().is_none_or(|end| max.as_ref().is_some_and(|max| *max.key <= *end)) {
        true => Ok((min, max)),
        false => Err(Error::new(Code::STALE_CONFIG, "the range does not lie within one chunk")),
    }
}

fn moving(catalog: &Catalog, collection: &Collection, min: Cut, max: Option<Cut>, to: OwnerId) -> Plan {
    let chunks = catalog.chunks(collection);
    let is_leaving = chunks.migrations().any(|it| it.range.min <= min.key && it.range.ends_after(&min.key));
    let is_there = chunks.containing(&min.key).chunk.shard == to && !is_leaving;
    (!is_there).then_some((collection.id, ChunkChange::Move { min, max, to }))
}

impl Router {
    async fn carry_out_move(&self, plan: impl Fn(&Catalog) -> Result<Plan>) -> Result<()> {
        let begun = self.change_chunks(Code::STALE_CONFIG, plan).await?;
        let Some((collection, ChunkChange::Move { min, to, .. })) = begun else { return Ok(()) };
        let mut catalogs = self.host.catalog_changes();
        loop {
            let catalog = catalogs.borrow_and_update().clone();
            if has_arrived(&catalog, collection, &min, to)? {
                self.await_agents().await;
                return Ok(());
            }
            let stopping = |_| Error::new(Code::SHUTDOWN_IN_PROGRESS, "this agent is stopping, and the move goes on");
            catalogs.changed().await.map_err(stopping)?;
        }
    }
}

/// Of a move that this catalog, or an earlier one, has held as an intent.
fn has_arrived(catalog: &Catalog, id: OwnerId, min: &Cut, to: OwnerId) -> Result<bool> {
    let dropped = || Error::new(Code::NAMESPACE_NOT_FOUND, "the collection was dropped during the move");
    let chunks = catalog.chunks(catalog.collection_with_id(id).ok_or_else(dropped)?);
    if chunks.containing(&min.key).chunk.shard == to {
        return Ok(true);
    }
    if chunks.migrations().any(|it| it.range.min == min.key && it.recipient == to) {
        return Ok(false);
    }
    // It has failed, or the chunk has already moved on.
    let entries = catalog.changelog().filter(|it| it.collection == id && starts_at(it, min));
    let ends = entries.filter_map(|it| match &it.what {
        What::Move { id, recipient, phase, failure } if *recipient == to => Some((*id, *phase, failure.as_deref())),
        _ => None,
    });
    match ends.max() {
        Some((_, Phase::Done, _)) => Ok(true),
        end => {
            let cause = end.and_then(|(.., failure)| failure).unwrap_or("it was called off");
            Err(Error::new(Code::OPERATION_FAILED, format!("the move failed: {cause}")))
        }
    }
}

/// The client may have written the bound with other types of numbers.
fn starts_at(happening: &Happening, min: &Cut) -> bool {
    match (document(&happening.min), document(&min.document)) {
        (Ok(logged), Ok(asked)) => compare(Value::Document(logged), Value::Document(asked)).is_eq(),
        _ => happening.min == min.document,
    }
}
