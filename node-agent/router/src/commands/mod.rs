//! One file for each command. This one takes the options that they all have.

mod aggregate;
mod build_info;
mod count;
mod delete;
mod end_sessions;
mod find;
mod get_more;
pub(crate) mod hello;
mod insert;
mod kill_cursors;
mod list_collections;
mod list_databases;
mod list_shards;
mod ping;
mod update;

use std::time::Duration;

use ballast_query::{Code, Error, Result};
use bson::RawDocumentBuf;
use bytes::Bytes;
use tokio::time::timeout;

use crate::Router;
use crate::fields::Fields;
use crate::reply::Refusal;
use crate::request::Request;
use crate::wire::{self, Contents};

/// The reply, still without its `ok`.
pub(crate) async fn run(
    router: &Router,
    connection: i64,
    legacy: bool,
    message: &Bytes,
    contents: Contents<'_>,
) -> Result<RawDocumentBuf, Refusal> {
    let Contents { body, sequences } = contents;
    let Some(Ok((name, argument))) = body.iter().next() else {
        return Err(Error::new(Code::COMMAND_NOT_FOUND, "no such command: the request is empty").into());
    };
    let name = name.as_str();
    if hello::has_name(name) {
        return Ok(hello::run(router, connection, body).await?);
    }
    if legacy {
        return Err(wire::unsupported_query(name).into());
    }
    let mut fields = Fields::new(name, body)?;
    fields.value(name);
    take_common_options(&mut fields)?;
    let time_limit = fields.count("maxTimeMS")?.filter(|&millis| millis > 0);
    let (database, session) = (fields.required("$db", Fields::string)?, fields.document("lsid")?);
    let preference = fields.document("$readPreference")?;
    let running =
        dispatch(name, Request { router, argument, database, fields, session, preference, sequences, message });
    let Some(millis) = time_limit else { return running.await };
    let expired = |_| Err(Error::new(Code::MAX_TIME_MS_EXPIRED, "operation exceeded time limit").into());
    Box::pin(timeout(Duration::from_millis(millis), running)).await.unwrap_or_else(expired)
}

fn take_common_options(fields: &mut Fields<'_>) -> Result<()> {
    if fields.value("autocommit").or(fields.value("startTransaction")).is_some() {
        return Err(Error::unsupported("a multi-document transaction (startTransaction, autocommit)"));
    }
    // Neither asks for anything.
    fields.value("comment");
    fields.value("$clusterTime");
    if let Some(version) = fields.string("apiVersion")?.filter(|&version| version != "1") {
        return Err(Error::new(Code::API_VERSION_ERROR, format!("apiVersion '{version}' is not supported")));
    }
    fields.unset(&["apiStrict", "apiDeprecationErrors"])
}

async fn dispatch(name: &str, request: Request<'_>) -> Result<RawDocumentBuf, Refusal> {
    Ok(match name {
        "find" => find::run(request).await?,
        "insert" => insert::run(request).await?,
        "update" => update::run(request).await?,
        "delete" => delete::run(request).await?,
        "getMore" => get_more::run(request).await?,
        "killCursors" => kill_cursors::run(request).await?,
        "count" => count::run(request).await?,
        "aggregate" => aggregate::run(request).await?,
        "listCollections" => list_collections::run(request).await?,
        "listDatabases" => list_databases::run(request)?,
        "listShards" | "listshards" => list_shards::run(&request)?,
        "buildInfo" | "buildinfo" => build_info::run(&request)?,
        "endSessions" => end_sessions::run(&request)?,
        "ping" => ping::run(&request)?,
        _ => return Err(Error::new(Code::COMMAND_NOT_FOUND, format!("no such command: '{name}'")).into()),
    })
}
