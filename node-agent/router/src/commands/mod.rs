//! One file for each command. This one takes the options that they all have, and finds a command by its name.

pub(crate) mod catalog;
mod reads;
mod server;
mod sharding;
mod writes;

use std::pin::Pin;
use std::time::Duration;

use ballast_query::{Code, Error, Result};
use bytes::Bytes;
use tokio::time::{Instant, timeout_at};

pub(crate) use self::server::build_info::VERSION as MONGO_VERSION;
pub(crate) use self::server::clients::Clients;
pub(crate) use self::server::hello;
use crate::fields::{Fields, whole_number};
use crate::outgoing::Outgoing;
use crate::reply::Refusal;
use crate::request::Request;
use crate::wire::{self, Contents};
use crate::{Router, config};

/// The reply, still without its `ok`.
pub(crate) async fn run(
    router: &Router,
    connection: i64,
    legacy: bool,
    message: &Bytes,
    contents: Contents<'_>,
) -> Result<Outgoing, Refusal> {
    let Contents { body, sequences } = contents;
    let Some(first) = ballast_query::fields(body).next() else {
        return Err(Error::new(Code::COMMAND_NOT_FOUND, "no such command: the request is empty").into());
    };
    let (name, argument) = (first.name(), first.value());
    if hello::has_name(name) {
        return Ok(hello::run(router, connection, body).await?.into());
    }
    let _running = router.activity.begin();
    if legacy {
        return Err(wire::unsupported_query(name).into());
    }
    let mut fields = Fields::new(name, body)?;
    fields.value(name);
    take_common_options(&mut fields)?;
    server::stable_api::take_options(name, &mut fields)?;
    let deadline = take_deadline(&mut fields)?;
    let (database, session) = (fields.required("$db", Fields::string)?, fields.document("lsid")?);
    let preference = fields.document("$readPreference")?;
    let request = Request {
        router,
        connection,
        argument,
        database,
        fields,
        session,
        preference,
        sequences,
        body,
        message,
        deadline,
    };
    within(deadline.map(|deadline| deadline + writes::grace(name)), dispatch(name, request)).await
}

async fn dispatch(name: &str, mut request: Request<'_>) -> Result<Outgoing, Refusal> {
    let reply = match name {
        "aggregate" => return Ok(boxed(reads::aggregate::run, request).await?),
        "count" => reads::count::parse(&mut request).await?.only_document(request.router).await?,
        "distinct" => reads::distinct::parse(&mut request).await?.only_document(request.router).await?,
        "explain" => boxed(reads::explain::run, request).await?,
        "find" => return Ok(reads::find::run(request).await?),
        "getMore" => return Ok(reads::get_more::run(request).await?),
        "killCursors" => reads::kill_cursors::run(request).await?,

        "insert" | "update" | "delete" if request.database == config::DATABASE => {
            boxed(|request| sharding::config_writes::run(name, request), request).await?
        }
        "bulkWrite" => boxed(writes::bulk_write::run, request).await?,
        "delete" => writes::delete::run(request).await?,
        "findAndModify" | "findandmodify" => boxed(writes::find_and_modify::run, request).await?,
        "insert" => writes::insert::run(request).await?,
        "update" => writes::update::run(request).await?,

        "collMod" => boxed(catalog::coll_mod::run, request).await?,
        "collStats" | "collstats" => boxed(catalog::coll_stats::run, request).await?,
        "create" => boxed(catalog::create::run, request).await?,
        "createIndexes" => boxed(catalog::create_indexes::run, request).await?,
        "dataSize" | "datasize" => boxed(catalog::data_size::run, request).await?,
        "dbStats" | "dbstats" => boxed(catalog::db_stats::run, request).await?,
        "drop" => boxed(catalog::drop::run, request).await?,
        "dropDatabase" => boxed(catalog::drop_database::run, request).await?,
        "dropIndexes" | "deleteIndexes" => boxed(catalog::drop_indexes::run, request).await?,
        "enableSharding" | "enablesharding" => boxed(catalog::enable_sharding::run, request).await?,
        "listCollections" => return Ok(boxed(catalog::list_collections::run, request).await?),
        "listDatabases" | "listdatabases" => boxed(catalog::list_databases::run, request).await?,
        "listIndexes" => return Ok(boxed(catalog::list_indexes::run, request).await?),
        "listShards" | "listshards" => catalog::list_shards::run(request)?,
        "renameCollection" => boxed(catalog::rename_collection::run, request).await?,
        "shardCollection" | "shardcollection" => boxed(catalog::shard_collection::run, request).await?,

        "buildInfo" | "buildinfo" => server::build_info::run(&request)?,
        "connectionStatus" => server::connection_status::run(request)?,
        "endSessions" | "refreshSessions" => server::sessions::refresh_or_end(name, &request)?,
        "getCmdLineOpts" => server::get_cmd_line_opts::run(&request)?,
        "getDefaultRWConcern" => server::get_default_rw_concern::run(request)?,
        "getLog" => server::get_log::run(&request)?,
        "getParameter" => server::get_parameter::run(request)?,
        "hostInfo" => server::host_info::run(&request)?,
        "isdbgrid" => server::is_db_grid::run(&request)?,
        // Nobody is logged in, so there is nothing to end.
        "ping" | "logout" => server::ping::run(&request)?,
        "serverStatus" => server::server_status::run(request)?,
        "startSession" => server::sessions::start(&request)?,
        "whatsmyuri" => server::whats_my_uri::run(&request)?,

        _ => boxed(|request| sharding::run(name, request), request).await?,
    };
    Ok(reply.into())
}

/// Keeps a rare or large command out of the future and the stack frame that all commands share.
fn boxed<'a, F: Future>(run: impl FnOnce(Request<'a>) -> F, request: Request<'a>) -> Pin<Box<F>> {
    Box::pin(run(request))
}

/// Stops the work when `maxTimeMS` runs out.
pub(crate) async fn within<T, E: From<Error>>(
    deadline: Option<Instant>,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    let Some(deadline) = deadline else { return work.await };
    let expired = |_| Err(Error::new(Code::MAX_TIME_MS_EXPIRED, "operation exceeded time limit").into());
    Box::pin(timeout_at(deadline, work)).await.unwrap_or_else(expired)
}

fn take_deadline(fields: &mut Fields<'_>) -> Result<Option<Instant>> {
    let Some(millis) = fields.value("maxTimeMS") else { return Ok(None) };
    match whole_number(millis).and_then(|millis| i32::try_from(millis).ok()) {
        Some(0) => Ok(None),
        Some(millis @ 1..) => Ok(Some(Instant::now() + Duration::from_millis(millis as u64))),
        _ => Err(Error::new(Code::BAD_VALUE, format!("maxTimeMS must be a whole number from 0 to {}", i32::MAX))),
    }
}

fn take_common_options(fields: &mut Fields<'_>) -> Result<()> {
    if fields.value("autocommit").or(fields.value("startTransaction")).is_some() {
        return Err(Error::unsupported("a multi-document transaction (startTransaction, autocommit)"));
    }
    // Neither asks for anything.
    fields.value("comment");
    fields.value("$clusterTime");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn size<F: Future>(_: impl FnOnce(Request<'static>) -> F) -> usize {
        size_of::<F>()
    }

    #[test]
    fn no_rare_command_adds_to_the_future_of_a_common_one() {
        let common =
            [size(reads::find::run), size(reads::get_more::run), size(writes::insert::run), size(writes::update::run)];
        let (all, largest) = (size(|request| dispatch("", request)), common.into_iter().max().unwrap());
        assert!(all <= largest + 3 * size_of::<Request<'_>>(), "{all} bytes, against {common:?}");
    }
}
