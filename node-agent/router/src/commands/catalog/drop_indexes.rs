//! `dropIndexes`. Dropping an index that is being built aborts the build.

use ballast_control::catalog::{Catalog, Collection};
use ballast_control::messages::Revision;
use ballast_query::{Code, Error, Result, Value, fields};
use bson::raw::cstr;
use bson::{RawDocumentBuf, rawdoc};

use super::{indexes, names, operator, options};
use crate::request::Request;

pub(crate) async fn run(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let namespace = names::subject(&request)?;
    let wanted: Vec<_> = match request.fields.required("index", |fields, name| Ok(fields.value(name)))? {
        one @ (Value::String(_) | Value::Document(_)) => vec![one],
        Value::Array(names) if fields(names).all(|name| name.value().as_str().is_some()) => {
            fields(names).map(|name| name.value()).collect()
        }
        _ => return Err(Error::new(Code::TYPE_MISMATCH, "'index' must be a name, a list of names or a key pattern")),
    };
    operator::finish(&mut request)?;
    let is_all = wanted == [Value::String("*")];
    let plan = |catalog: &Catalog| {
        let collection = names::existing(catalog, &namespace)?;
        let mut answer = rawdoc! { "nIndexesWas": 1 + collection.indexes.len() as i32 };
        let ids = if is_all {
            let kept = if collection.shard_key.is_empty() { "" } else { " and non-shard key indexes" };
            answer.append(cstr!("msg"), format!("non-_id indexes{kept} dropped for collection"));
            let dispensable = collection.indexes.iter().filter(|index| !indexes::guards_shard_key(collection, index));
            dispensable.map(|index| index.id).collect()
        } else {
            named(collection, &wanted)?
        };
        let change = (!ids.is_empty()).then(|| operator::revise(collection, Revision::DropIndexes(ids)));
        Ok((indexes::from_shards(catalog, collection, &answer), change))
    };
    Ok(request.router.propose(plan).await?.0)
}

fn named(collection: &Collection, wanted: &[Value<'_>]) -> Result<Vec<u32>> {
    let mut ids = Vec::new();
    for &wanted in wanted {
        let index =
            indexes::find(collection, wanted)?.ok_or_else(|| options::invalid("the index _id_ cannot be dropped"))?;
        if ids.contains(&index.id) {
            return Err(Error::new(Code::INDEX_NOT_FOUND, format!("the index {} is named twice", index.name)));
        }
        ids.push(index.id);
    }
    match indexes::are_indispensable(collection, &ids) {
        true => Err(Error::new(
            Code::CANNOT_DROP_SHARD_KEY_INDEX,
            "the last index that supports the shard key cannot be dropped",
        )),
        false => Ok(ids),
    }
}
