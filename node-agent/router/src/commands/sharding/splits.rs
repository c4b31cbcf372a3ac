//! `split` and `clearJumboFlag`.

use ballast_control::catalog::{Catalog, Namespace};
use ballast_control::messages::ChunkChange;
use ballast_query::{Code, Error, Result};
use bson::{RawDocument, RawDocumentBuf};

use super::bounds::{self, Codes, Pointer};
use super::change::{Plan, sharded, subject};
use crate::commands::catalog::operator;
use crate::request::Request;

pub(crate) async fn split(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let namespace = subject(&request)?;
    let (middle, pointer) = (request.fields.document("middle")?, Pointer::take(&mut request.fields)?);
    operator::finish(&mut request)?;
    let plan = |catalog: &Catalog| match (middle, pointer) {
        (Some(middle), None) => split_at(catalog, &namespace, middle),
        (None, Some(pointer)) => halve(catalog, &namespace, pointer),
        _ => Err(Error::new(Code::INVALID_OPTIONS, "split takes one of 'middle', 'find' and 'bounds'")),
    };
    request.router.change_chunks(Code::CANNOT_SPLIT, plan).await.map(|_| RawDocumentBuf::new())
}

fn split_at(catalog: &Catalog, namespace: &Namespace, middle: &RawDocument) -> Result<Plan> {
    let collection = sharded(catalog, namespace)?;
    let cut = bounds::cut(&collection.shard_key, middle).map_err(|error| match error.code {
        Code::INVALID_OPTIONS => Error { code: Code::CANNOT_SPLIT, ..error },
        _ => error,
    })?;
    let inside =
        bounds::unless_end(cut).filter(|cut| catalog.chunks(collection).containing(&cut.key).chunk.min != cut.key);
    let cut = inside.ok_or_else(|| Error::new(Code::CANNOT_SPLIT, "the split point is already a bound of a chunk"))?;
    Ok(Some((collection.id, ChunkChange::Split(vec![cut]))))
}

fn halve(catalog: &Catalog, namespace: &Namespace, pointer: Pointer<'_>) -> Result<Plan> {
    let codes = Codes { no_key: Code::SHARD_KEY_NOT_FOUND, bad_bounds: Code::BAD_VALUE, no_chunk: Code::BAD_VALUE };
    let collection = sharded(catalog, namespace)?;
    let extent = pointer.follow(&collection.shard_key, catalog.chunks(collection), &codes)?;
    Ok(Some((collection.id, ChunkChange::Halve(extent.chunk.min.clone()))))
}

pub(crate) async fn clear_jumbo_flag(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let (namespace, pointer) = (subject(&request)?, Pointer::require(&mut request.fields)?);
    operator::finish(&mut request)?;
    let codes = Codes { no_key: Code(51260), bad_bounds: Code::BAD_VALUE, no_chunk: Code(51261) };
    let plan = |catalog: &Catalog| {
        let collection = sharded(catalog, &namespace)?;
        let chunk = pointer.follow(&collection.shard_key, catalog.chunks(collection), &codes)?.chunk;
        Ok(chunk.is_jumbo.then(|| (collection.id, ChunkChange::ClearJumbo(chunk.min.clone()))))
    };
    request.router.change_chunks(codes.no_chunk, plan).await.map(|_| RawDocumentBuf::new())
}
