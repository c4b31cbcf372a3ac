//! `dbStats`. It leaves out the sizes of the file systems.

use ballast_query::number::Number;
use ballast_query::{Code, Error, Result, Value, Writer};
use bson::raw::cstr;
use bson::{RawDocumentBuf, rawdoc};

use super::names;
use super::sizes::Totals;
use crate::access::may_measure;
use crate::config::host_of;
use crate::reply::{self, count};
use crate::request::Request;

pub(crate) async fn run(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let database = request.database;
    names::check_database(database)?;
    let scale = match request.fields.value("scale").map(|scale| Number::of(scale).map(|scale| scale.to_f64() as u64)) {
        None => 1,
        Some(None) => return Err(Error::new(Code::TYPE_MISMATCH, "scale must be a number")),
        Some(Some(0)) => return Err(Error::new(Code::BAD_VALUE, "scale must be at least 1")),
        Some(Some(scale)) => scale.min(i32::MAX as u64),
    };
    let shows_free = request.fields.flag("freeStorage")?.unwrap_or(false);
    request.read_options()?;
    request.finish()?;
    let catalog = request.router.host.catalog();
    let rights = request.rights(&catalog)?;
    let counted = catalog.collections_in(database).filter(|it| may_measure(rights, &it.namespace));
    let (views, collections): (Vec<_>, Vec<_>) = counted.partition(|it| it.is_view());
    let by_shard = request.router.totals(&collections).await?;
    let figures = |totals: Totals, views: usize| {
        let scaled = |bytes: u64| bytes as f64 / scale as f64;
        let mut figures = rawdoc! {
            "db": database,
            "collections": count(totals.collections),
            "views": count(views as u64),
            "objects": count(totals.documents),
            "avgObjSize": totals.bytes as f64 / totals.documents.max(1) as f64,
            "dataSize": scaled(totals.bytes),
            "storageSize": scaled(totals.bytes),
            "indexes": count(totals.indexes),
            "indexSize": scaled(totals.index_bytes),
            "totalSize": scaled(totals.all_bytes()),
            "scaleFactor": count(scale),
        };
        let free = [cstr!("freeStorageSize"), cstr!("indexFreeStorageSize"), cstr!("totalFreeStorageSize")];
        free.into_iter().filter(|_| shows_free).for_each(|name| figures.append(name, 0.0));
        figures
    };
    let mut raw = Writer::with_capacity(1024);
    for shard in catalog.shards() {
        let part = figures(by_shard.get(&shard.id).copied().unwrap_or_default(), 0);
        raw.value(&host_of(&catalog, shard), Value::Document(&reply::finish(Ok(part))));
    }
    // As in MongoDB, a collection and its indexes count once for each shard.
    let whole = figures(by_shard.into_values().fold(Totals::default(), Totals::and), views.len());
    Ok(reply::joined(&rawdoc! { "raw": raw.finish() }, &whole))
}
