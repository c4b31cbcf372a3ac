//! One file for each command. This one takes the options that they all have.

pub(crate) mod catalog;
mod reads;
mod server;
mod writes;

use std::time::Duration;

use ballast_query::{Code, Error, Result};
use bson::RawDocumentBuf;
use bytes::Bytes;
use tokio::time::timeout;

pub(crate) use self::server::clients::Clients;
pub(crate) use self::server::hello;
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
    let Some(first) = ballast_query::fields(body).next() else {
        return Err(Error::new(Code::COMMAND_NOT_FOUND, "no such command: the request is empty").into());
    };
    let (name, argument) = (first.name(), first.value());
    if hello::has_name(name) {
        return Ok(hello::run(router, connection, body).await?);
    }
    if legacy {
        return Err(wire::unsupported_query(name).into());
    }
    let mut fields = Fields::new(name, body)?;
    fields.value(name);
    take_common_options(&mut fields)?;
    server::stable_api::take_options(name, &mut fields)?;
    let time_limit = fields.count("maxTimeMS")?.filter(|&millis| millis > 0);
    let (database, session) = (fields.required("$db", Fields::string)?, fields.document("lsid")?);
    let preference = fields.document("$readPreference")?;
    let deadline =
        time_limit.map(|millis| tokio::time::Instant::now() + Duration::from_millis(millis.min(i32::MAX as u64)));
    let running = reads::dispatch(
        name,
        Request { router, connection, argument, database, fields, session, preference, sequences, message, deadline },
    );
    let Some(millis) = time_limit else { return running.await };
    let expired = |_| Err(Error::new(Code::MAX_TIME_MS_EXPIRED, "operation exceeded time limit").into());
    Box::pin(timeout(Duration::from_millis(millis) + writes::grace(name), running)).await.unwrap_or_else(expired)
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
