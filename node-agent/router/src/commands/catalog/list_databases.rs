//! `listDatabases`. A database exists while it has a collection or a view.

use std::collections::BTreeMap;

use ballast_query::{Filter, Result, Value, Variables, Writer, fields};
use bson::{RawArrayBuf, RawDocumentBuf, rawdoc};

use super::options;
use crate::access::may_measure;
use crate::request::Request;

pub(crate) async fn run(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    request.require_admin()?;
    let conditions = request.fields.document("filter")?.unwrap_or(options::empty());
    let filter = Filter::parse(conditions, &Variables::at_present())?;
    let tests_only_names = fields(conditions).all(|condition| condition.name() == "name");
    let name_only = request.fields.flag("nameOnly")?.unwrap_or(false);
    // The list always has just those.
    request.fields.flag("authorizedDatabases")?;
    request.finish()?;
    let catalog = request.router.host.catalog();
    let mut databases = BTreeMap::<_, Vec<_>>::new();
    let rights = request.rights(&catalog)?;
    for collection in catalog.collections().filter(|it| may_measure(rights, &it.namespace)) {
        let members = databases.entry(collection.namespace.database.as_str()).or_default();
        members.extend(Some(collection).filter(|collection| !collection.is_view()));
    }
    let (mut entries, mut total) = (RawArrayBuf::new(), 0);
    for (name, collections) in databases {
        let mut entry = rawdoc! { "name": name };
        let mut size = 0;
        if !name_only && (!tests_only_names || filter.matches(&entry)?) {
            let mut shards = Writer::with_capacity(128);
            for (shard, totals) in request.router.totals(&collections).await? {
                shards.value(
                    catalog.shard(shard).map_or("", |shard| &shard.name),
                    Value::Int64(totals.all_bytes() as i64),
                );
                size += totals.all_bytes() as i64;
            }
            entry = rawdoc! { "name": name, "sizeOnDisk": size, "empty": false, "shards": shards.finish() };
        }
        if filter.matches(&entry)? {
            entries.push(entry);
            total += size;
        }
    }
    Ok(match name_only {
        true => rawdoc! { "databases": entries },
        false => rawdoc! { "databases": entries, "totalSize": total, "totalSizeMb": total >> 20 },
    })
}
