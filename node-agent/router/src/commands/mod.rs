//! One file for each command. This one takes the options that they all have, and finds a command by its name.

pub(crate) mod catalog;
mod reads;
mod server;
mod sharding;
mod table;
mod writes;

use std::pin::Pin;
use std::time::Duration;

use ballast_query::{Code, Error, Result};
use bytes::Bytes;
use tokio::time::{Instant, timeout_at};

pub(crate) use self::server::build_info::VERSION as MONGO_VERSION;
pub(crate) use self::server::clients::Clients;
pub(crate) use self::server::hello;
pub(crate) use self::table::Command;
use crate::access::{Client, Rule};
use crate::fields::{Fields, whole_number};
use crate::outgoing::Outgoing;
use crate::reply::Refusal;
use crate::request::Request;
use crate::wire::{self, Contents};
use crate::{Router, causality, config};

/// The reply, still without its `ok`.
pub(crate) async fn run(
    router: &Router,
    client: &mut Client,
    command: Command,
    legacy: bool,
    message: &Bytes,
    contents: Contents<'_>,
) -> Result<Outgoing, Refusal> {
    let Contents { body, sequences } = contents;
    let Some(first) = ballast_query::fields(body).next() else {
        return Err(Error::new(Code::COMMAND_NOT_FOUND, "no such command: the request is empty").into());
    };
    let (name, argument) = (first.name(), first.value());
    if command == Command::Hello {
        return Ok(hello::run(router, client, body).await?.into());
    }
    let _running = (!client.is_stranger()).then(|| router.activity.begin());
    if legacy {
        return Err(wire::unsupported_query(name).into());
    }
    let mut fields = Fields::new(name, body)?;
    fields.value(name);
    take_common_options(&mut fields)?;
    server::stable_api::take_options(name, &mut fields)?;
    // A deadline would cut the pause after a wrong password short.
    let deadline = take_deadline(&mut fields)?.filter(|_| command != Command::SaslContinue);
    let (database, session) = (fields.required("$db", Fields::string)?, fields.document("lsid")?);
    let preference = fields.document("$readPreference")?;
    let mut request = Request {
        router,
        client,
        needs: Vec::new(),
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
    if command.rule() != Rule::Open {
        request.require(|request| command.rule().needs(database, body, &request.sequences))?;
    }
    // To a change stream, that of a `getMore` is how long to wait. So the cursor's node keeps it.
    let deadline = deadline.filter(|_| command != Command::GetMore);
    within(deadline.map(|deadline| deadline + writes::grace(name)), dispatch(command, name, request)).await
}

async fn dispatch(command: Command, name: &str, mut request: Request<'_>) -> Result<Outgoing, Refusal> {
    let reply = match command {
        Command::Aggregate => return Ok(boxed(reads::aggregate::run, request).await?),
        Command::Count => reads::count::parse(&mut request).await?.only_document(request.router).await?,
        Command::Distinct => reads::distinct::parse(&mut request).await?.only_document(request.router).await?,
        Command::Explain => boxed(reads::explain::run, request).await?,
        Command::Find => return Ok(reads::find::run(request).await?),
        Command::GetMore => return Ok(reads::get_more::run(request).await?),
        Command::KillCursors => reads::kill_cursors::run(request).await?,

        Command::Insert | Command::Update | Command::Delete if request.database == config::DATABASE => {
            boxed(|request| sharding::config_writes::run(name, request), request).await?
        }
        Command::BulkWrite => boxed(writes::bulk_write::run, request).await?,
        Command::Delete => writes::delete::run(request).await?,
        Command::FindAndModify => boxed(writes::find_and_modify::run, request).await?,
        Command::Insert => writes::insert::run(request).await?,
        Command::Update => writes::update::run(request).await?,

        Command::CollMod => boxed(catalog::coll_mod::run, request).await?,
        Command::CollStats => boxed(catalog::coll_stats::run, request).await?,
        Command::Create => boxed(catalog::create::run, request).await?,
        Command::CreateIndexes => boxed(catalog::create_indexes::run, request).await?,
        Command::DataSize => boxed(catalog::data_size::run, request).await?,
        Command::DbStats => boxed(catalog::db_stats::run, request).await?,
        Command::Drop => boxed(catalog::drop::run, request).await?,
        Command::DropDatabase => boxed(catalog::drop_database::run, request).await?,
        Command::DropIndexes => boxed(catalog::drop_indexes::run, request).await?,
        Command::EnableSharding => boxed(catalog::enable_sharding::run, request).await?,
        Command::ListCollections => return Ok(boxed(catalog::list_collections::run, request).await?),
        Command::ListDatabases => boxed(catalog::list_databases::run, request).await?,
        Command::ListIndexes => return Ok(boxed(catalog::list_indexes::run, request).await?),
        Command::ListShards => catalog::list_shards::run(request)?,
        Command::RenameCollection => boxed(catalog::rename_collection::run, request).await?,
        Command::ShardCollection => boxed(catalog::shard_collection::run, request).await?,

        Command::AddShardToZone => boxed(sharding::zones::add_shard, request).await?,
        Command::BalancerCollectionStatus => boxed(sharding::collection_balancing::status, request).await?,
        Command::BalancerStart => boxed(sharding::balancer::start, request).await?,
        Command::BalancerStatus => sharding::balancer::status(&request)?,
        Command::BalancerStop => boxed(sharding::balancer::stop, request).await?,
        Command::ClearJumboFlag => boxed(sharding::splits::clear_jumbo_flag, request).await?,
        Command::ConfigureCollectionBalancing => boxed(sharding::collection_balancing::configure, request).await?,
        Command::MergeAllChunksOnShard => boxed(sharding::merges::merge_all, request).await?,
        Command::MergeChunks => boxed(sharding::merges::merge_chunks, request).await?,
        Command::MoveChunk => boxed(sharding::moves::move_chunk, request).await?,
        Command::MoveCollection => boxed(sharding::moves::move_collection, request).await?,
        Command::MoveRange => boxed(sharding::moves::move_range, request).await?,
        Command::RemoveShardFromZone => boxed(sharding::zones::remove_shard, request).await?,
        Command::Split => boxed(sharding::splits::split, request).await?,
        Command::UpdateZoneKeyRange => boxed(sharding::zones::update_range, request).await?,

        Command::Authenticate => return Err(server::login::authenticate(request).into()),
        Command::BuildInfo => server::build_info::run(&request)?,
        Command::ConnectionStatus => server::connection_status::run(request)?,
        Command::EndSessions | Command::RefreshSessions => server::sessions::refresh_or_end(name, &request)?,
        Command::GetCmdLineOpts => server::get_cmd_line_opts::run(&request)?,
        Command::GetDefaultRwConcern => server::get_default_rw_concern::run(request)?,
        Command::GetLog => server::get_log::run(&request)?,
        Command::GetParameter => server::get_parameter::run(request)?,
        Command::HostInfo => server::host_info::run(&request)?,
        Command::IsDbGrid => server::is_db_grid::run(&request)?,
        Command::ListCommands => server::list_commands::run(&request)?,
        Command::Logout => server::login::log_out(request)?,
        Command::Ping => server::ping::run(&request)?,
        Command::SaslContinue => boxed(server::login::proceed, request).await?,
        Command::SaslStart => server::login::start(request)?,
        Command::ServerStatus => server::server_status::run(request)?,
        Command::StartSession => server::sessions::start(&request)?,
        Command::WhatsMyUri => server::whats_my_uri::run(&request)?,

        // `run` has answered a `hello`.
        Command::Hello | Command::Other => return Err(server::refused::error(name, &request).into()),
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
    fields.value("comment");
    fields.value("$clusterTime").map_or(Ok(()), causality::hear)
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
        let (all, largest) = (size(|request| dispatch(Command::Other, "", request)), common.into_iter().max().unwrap());
        assert!(all <= largest + 3 * size_of::<Request<'_>>(), "{all} bytes, against {common:?}");
    }
}
