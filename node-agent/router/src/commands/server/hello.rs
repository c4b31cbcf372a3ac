//! `hello` and `isMaster`, as a `mongos` answers them. Drivers offer features in fields that a server may pass over.

use std::time::Duration;

use ballast_query::{MAX_DOCUMENT_BYTES, Result};
use ballast_shard::SESSION_MINUTES;
use bson::raw::cstr;
use bson::{DateTime, RawArrayBuf, RawDocument, RawDocumentBuf, rawbson, rawdoc};

use crate::Router;
use crate::access::{Client, MECHANISM};
use crate::compression::Compressor;
use crate::fields::Fields;
use crate::wire::{MAX_BATCH_STATEMENTS, MAX_MESSAGE_BYTES};

/// MongoDB 8.0.
const WIRE_VERSION: i32 = 25;
/// Bounds on a long poll: a stream must not spin, and a client that has vanished must be noticed.
const MIN_WAIT_MILLIS: u64 = 10;
const MAX_WAIT_MILLIS: u64 = 60_000;
/// No driver asks for less.
const MIN_STRANGER_WAIT_MILLIS: u64 = 500;

pub(crate) fn is_long_poll(command: &RawDocument) -> bool {
    matches!(command.get("maxAwaitTimeMS"), Ok(Some(_)))
}

pub(crate) async fn run(router: &Router, client: &mut Client, command: &RawDocument) -> Result<RawDocumentBuf> {
    let known = command.get_document("topologyVersion").and_then(|version| version.get_object_id("processId"));
    if known.is_ok_and(|process_id| process_id == router.process_id) {
        return again(router, client, command).await;
    }
    router.dawdle_if_leaving().await?;
    let mut reply = describe(router, client.connection, command);
    // The answer is the same for any name, so it does not show which users exist.
    if command.get_str("saslSupportedMechs").is_ok() {
        reply.append(cstr!("saslSupportedMechs"), rawbson!([MECHANISM.name()]));
    }
    // A driver whose attempt gets no answer logs in the long way, and learns the cause then.
    if let Ok(attempt) = command.get_document("speculativeAuthenticate")
        && attempt.get_str("mechanism").is_ok_and(|mechanism| mechanism == MECHANISM.name())
        && let Ok(challenge) = client.begin_login(&mut Fields::new("saslStart", attempt)?, &router.host.catalog())
    {
        reply.append(cstr!("speculativeAuthenticate"), challenge);
    }
    Ok(reply)
}

/// Answers a client that knows the last answer. That never changes, so the poll runs its full time.
pub(crate) async fn again(router: &Router, client: &Client, command: &RawDocument) -> Result<RawDocumentBuf> {
    let millis = Fields::new("hello", command)?.count("maxAwaitTimeMS")?.unwrap_or(0);
    let least = if client.is_stranger() { MIN_STRANGER_WAIT_MILLIS } else { MIN_WAIT_MILLIS };
    router.hold_hello(Duration::from_millis(millis.clamp(least, MAX_WAIT_MILLIS))).await?;
    Ok(describe(router, client.connection, command))
}

fn describe(router: &Router, connection: i64, command: &RawDocument) -> RawDocumentBuf {
    let mut reply = rawdoc! {
        "msg": "isdbgrid",
        "topologyVersion": { "processId": router.process_id, "counter": 0_i64 },
        "maxBsonObjectSize": MAX_DOCUMENT_BYTES as i32,
        "maxMessageSizeBytes": MAX_MESSAGE_BYTES as i32,
        "maxWriteBatchSize": MAX_BATCH_STATEMENTS as i32,
        "localTime": DateTime::now(),
        "logicalSessionTimeoutMinutes": SESSION_MINUTES as i32,
        "connectionId": connection,
        "maxWireVersion": WIRE_VERSION,
        "minWireVersion": 0,
    };
    let modern = matches!(command.get("hello"), Ok(Some(_)));
    reply.append(if modern { cstr!("isWritablePrimary") } else { cstr!("ismaster") }, true);
    if command.get_bool("helloOk").unwrap_or(false) {
        reply.append(cstr!("helloOk"), true);
    }
    let offered = command.get_array("compression").into_iter().flatten().filter_map(|name| name.ok()?.as_str());
    let agreed: RawArrayBuf = offered.filter(|name| Compressor::is_known(name)).take(Compressor::ALL.len()).collect();
    if !agreed.is_empty() {
        reply.append(cstr!("compression"), agreed);
    }
    reply
}
