//! `listShards`, which gives the documents of `config.shards`.

use ballast_query::{Filter, Result, Variables};
use bson::{RawArrayBuf, RawDocumentBuf, rawdoc};

use super::options;
use crate::config;
use crate::request::Request;

pub(crate) fn run(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    request.require_admin()?;
    let conditions = request.fields.document("filter")?.unwrap_or(options::empty());
    let (filter, mut shards) = (Filter::parse(conditions, &Variables::at_present())?, RawArrayBuf::new());
    request.finish()?;
    for shard in config::shards(&request.router.host.catalog()) {
        if filter.matches(&shard)? {
            shards.push(shard);
        }
    }
    Ok(rawdoc! { "shards": shards })
}
