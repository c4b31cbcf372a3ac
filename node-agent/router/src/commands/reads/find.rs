//! `find`.

use ballast_query::{Projection, Result, Sort};
use bson::{RawDocument, RawDocumentBuf};
use bytes::Bytes;

use crate::reads::scan::Query;
use crate::request::Request;

pub(super) async fn run(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let linearizable = request.read_options()?;
    let fields = &mut request.fields;
    let filter = fields.document("filter")?;
    let projection = fields.document("projection")?.filter(|projection| !projection.is_empty());
    let sort = fields.document("sort")?.filter(|sort| !sort.is_empty());
    let skip = fields.count("skip")?.unwrap_or(0);
    let limit = fields.count("limit")?.filter(|&limit| limit > 0);
    let (batch_size, single) = (fields.count("batchSize")?, fields.flag("singleBatch")?.unwrap_or(false));
    // A sort that would need the disk fails with an error that names this option.
    fields.flag("allowDiskUse")?;
    fields.unset(&["tailable", "awaitData", "noCursorTimeout", "allowPartialResults", "returnKey", "showRecordId"])?;
    request.finish()?;
    // Checked here too, since a query may reach no shard.
    projection.map(Projection::parse).transpose()?;
    sort.map(Sort::parse).transpose()?;

    // Copies, since a cursor would otherwise pin the connection's buffer.
    let copy = |document: Option<&RawDocument>| document.map(|document| Bytes::copy_from_slice(document.as_bytes()));
    let namespace = request.namespace()?;
    let query = Query { namespace, filter: copy(filter), skip, limit: limit.unwrap_or(u64::MAX), linearizable };
    let scan = query.find(request.router, copy(projection), copy(sort)).await?;
    request.router.open_cursor(scan, batch_size.or(limit.filter(|_| single)), single).await
}
