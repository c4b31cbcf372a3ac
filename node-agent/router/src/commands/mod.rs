//! One file for each command. This one takes the options that they all have.

pub(crate) mod catalog;
mod reads;
mod server;
mod writes;

use std::time::Duration;

use ballast_query::{Code, Error, Result};
use bson::RawDocumentBuf;
use bytes::Bytes;
use tokio::time::{Instant, timeout_at};

pub(crate) use self::server::clients::Clients;
pub(crate) use self::server::hello;
use crate::Router;
use crate::fields::{Fields, whole_number};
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
    within(deadline.map(|deadline| deadline + writes::grace(name)), reads::dispatch(name, request)).await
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
