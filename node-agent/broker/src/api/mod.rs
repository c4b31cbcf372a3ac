//! The APIs that are served, and the way from a frame to its handler. A new API is a file and a row in its area's
//! table, which states the grants that it needs.

mod admin;
mod api_versions;
mod cluster;
mod delete_records;
mod fetch;
mod find_coordinator;
mod groups;
mod list_offsets;
mod metadata;
mod offset_for_leader_epoch;
mod produce;
#[cfg(test)]
mod samples;
mod sasl;
mod transactions;
mod verdicts;

use std::ops::RangeInclusive;
use std::sync::Arc;

use ballast_control::access::Access::{Read, Write};
use ballast_control::{GroupId, Offset};
use ballast_replication::Locked;
use bytes::{BufMut, BytesMut};
use futures::future::BoxFuture;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Decodable;

pub(crate) use self::admin::Demands;
pub(crate) use self::fetch::{Bookmarks, Sessions as FetchSessions};
pub(crate) use self::sasl::{Next, Stage};
use self::verdicts::Verdict;
use crate::Broker;
use crate::access::{Client, NEEDS, Permit, Rule};
use crate::connection::{Account, Output};
use crate::error::Hangup;
use crate::partition::{epochs, last_stable};
use crate::wire::Reader;

pub(crate) const MAX_FRAME_BYTES: usize = 100 << 20;
/// For every request but Produce. [`Reader`] bounds what they decode to.
const LIST_FRAME_BYTES: usize = 2 << 20;

/// What runs before it returns precedes the connection's next request, and may precede earlier replies.
type Handler = for<'a> fn(Asked<'a>) -> Reply<'a>;

pub(crate) struct Api {
    pub(crate) key: ApiKey,
    versions: RangeInclusive<i16>,
    rule: Rule,
    /// `None` for Produce, which [`Session::accept`] takes itself.
    handler: Option<Handler>,
}

static DATA: &[Api] = &[
    Api { key: ApiKey::Produce, versions: 3..=13, rule: NEEDS.topic(Write).transactional_id(Write), handler: None },
    Api::new(ApiKey::Fetch, 4..=18, NEEDS.topic(Read), |asked| Box::pin(fetch::answer(asked))),
    Api::new(ApiKey::ListOffsets, 1..=11, NEEDS.topic(Read), |asked| Box::pin(list_offsets::answer(asked))),
    Api::new(ApiKey::Metadata, 0..=13, NEEDS.topic(Read), |asked| Box::pin(metadata::answer(asked))),
    Api::new(ApiKey::FindCoordinator, 0..=6, NEEDS.group(Read).transactional_id(Read), |asked| {
        Box::pin(find_coordinator::answer(asked))
    }),
    Api::new(ApiKey::ApiVersions, 0..=5, NEEDS, |asked| Box::pin(api_versions::answer(asked))),
    Api::new(ApiKey::OffsetForLeaderEpoch, 2..=4, NEEDS.topic(Read), |asked| {
        Box::pin(offset_for_leader_epoch::answer(asked))
    }),
];

impl Api {
    const fn new(key: ApiKey, versions: RangeInclusive<i16>, rule: Rule, handler: Handler) -> Self {
        Self { key, versions, rule, handler: Some(handler) }
    }

    pub(crate) fn all() -> impl Iterator<Item = &'static Self> {
        [DATA, groups::APIS, transactions::APIS, admin::APIS, cluster::APIS, delete_records::APIS, sasl::APIS]
            .into_iter()
            .flatten()
    }

    /// ApiVersions is found at any version, since its answer is how a client learns the right one.
    pub(crate) fn find(key: i16, version: i16) -> Result<&'static Self, Hangup> {
        let serves = |api: &&Self| api.versions.contains(&version) || api.key == ApiKey::ApiVersions;
        Self::all().find(|api| api.key as i16 == key).filter(serves).ok_or(Hangup::Unsupported { key, version })
    }

    pub(crate) fn max_frame_bytes(&self) -> usize {
        if self.key == ApiKey::Produce { MAX_FRAME_BYTES } else { LIST_FRAME_BYTES }
    }
}

/// One request. Its bytes are slices of a shared buffer, so whatever outlives the reply must be copied.
struct Asked<'a> {
    broker: &'a Arc<Broker>,
    account: &'a Account,
    bookmarks: &'a Bookmarks,
    permit: Permit<'a>,
    call: Call,
    body: Reader,
}

/// Polled only once all earlier replies of its connection are ready.
pub(crate) type Reply<'a> = BoxFuture<'a, Result<Output, Hangup>>;

/// What a reply needs of its request's header.
#[derive(Clone, Copy)]
struct Call {
    key: ApiKey,
    version: i16,
    correlation_id: i32,
}

impl Call {
    /// Leaves the reader at the request's body.
    fn read(api: &Api, frame: BytesMut) -> Result<(Self, Reader), Hangup> {
        let mut reader = Reader::new(frame);
        let (_key, version, correlation_id) = (reader.i16()?, reader.i16()?, reader.i32()?);
        let call = Self { key: api.key, version, correlation_id };
        if api.versions.contains(&version) {
            reader.client_id = reader.raw_string()?.unwrap_or_default().freeze();
            reader.flexible = call.is_flexible();
            reader.tags()?;
        }
        Ok((call, reader))
    }

    fn is_flexible(self) -> bool {
        self.key.request_header_version(self.version) >= 2
    }

    fn decode<T: Decodable>(self, body: Reader) -> Result<T, Hangup> {
        body.message(self.version)
    }

    /// A reply with the body that `write` adds.
    fn frame(self, write: impl FnOnce(&mut Output) -> Result<(), Hangup>) -> Result<Output, Hangup> {
        let mut output = Output::default();
        output.bytes.reserve(256);
        output.bytes.put_i32(0);
        output.bytes.put_i32(self.correlation_id);
        if self.key.response_header_version(self.version) >= 1 {
            // No tagged fields.
            output.bytes.put_u8(0);
        }
        write(&mut output)?;
        let length = output.size() as u32 - 4;
        output.bytes[..4].copy_from_slice(&length.to_be_bytes());
        Ok(output)
    }

    fn reply(self, response: &impl Verdict) -> Result<Output, Hangup> {
        self.frame(|output| {
            output.has_error = response.has_error();
            response.encode(&mut output.bytes, self.version).map_err(|error| Hangup::Unencodable(error.to_string()))
        })
    }
}

/// What lasts from one request of a connection to the next.
pub(crate) struct Session<'a> {
    broker: &'a Arc<Broker>,
    account: &'a Account,
    bookmarks: &'a Bookmarks,
    client: &'a Client,
    refusals: produce::Refusals,
}

impl<'a> Session<'a> {
    pub(crate) fn new(
        broker: &'a Arc<Broker>,
        account: &'a Account,
        bookmarks: &'a Bookmarks,
        client: &'a Client,
    ) -> Self {
        Self { broker, account, bookmarks, client, refusals: Default::default() }
    }

    /// Does the part of a request that must precede the next one.
    pub(crate) async fn accept(&mut self, api: &Api, frame: BytesMut) -> Result<Option<Reply<'a>>, Hangup> {
        let (call, body) = Call::read(api, frame)?;
        let Self { broker, account, bookmarks, client, .. } = *self;
        let permit = Permit { client, rule: api.rule };
        match api.handler {
            Some(handler) => Ok(Some(handler(Asked { broker, account, bookmarks, permit, call, body }))),
            None => produce::accept(broker, permit, &mut self.refusals, call, body).await,
        }
    }
}

/// Runs `read` on a partition that this node serves as leader, in the epoch that the client claims, if any.
fn as_leader<T>(
    broker: &Broker,
    id: GroupId,
    claimed_epoch: i32,
    read: impl FnOnce(&mut Locked<'_>) -> Result<T, ResponseError>,
) -> Result<T, ResponseError> {
    let group = broker.host.group(id).ok_or(ResponseError::NotLeaderOrFollower)?;
    let mut locked = group.lock();
    let term = locked.serving().ok_or(ResponseError::NotLeaderOrFollower)?;
    epochs::check_fence(claimed_epoch, term.kafka_epoch)?;
    read(&mut locked)
}

/// Where a consumer's view of a partition ends.
fn visible_end(locked: &mut Locked<'_>, is_read_committed: bool) -> Offset {
    if is_read_committed { last_stable(locked) } else { locked.commit() }
}
