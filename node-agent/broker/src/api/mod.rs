//! The APIs that are served, and the way from a frame to its handler. A new API is a file, a row in [`APIS`] and an
//! arm in [`Session::answer`].

mod api_versions;
mod fetch;
mod find_coordinator;
mod init_producer_id;
mod list_offsets;
mod metadata;
mod offset_fetch;
mod offset_for_leader_epoch;
mod produce;
#[cfg(test)]
mod samples;

use std::future::ready;
use std::ops::RangeInclusive;
use std::sync::Arc;

use ballast_control::GroupId;
use ballast_replication::Locked;
use bytes::{BufMut, BytesMut};
use futures::future::BoxFuture;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{Decodable, Encodable};

use crate::Broker;
use crate::connection::{Account, Output};
use crate::error::Hangup;
use crate::partition::epochs;
use crate::wire::Reader;

pub(crate) const NO_TRANSACTIONS: &str = "Ballast does not support transactions";
pub(crate) const MAX_FRAME_BYTES: usize = 100 << 20;
/// For requests that list partitions. [`Reader`] bounds what they decode to.
const LIST_FRAME_BYTES: usize = 2 << 20;
/// For requests that `kafka-protocol` decodes, which may take a hundred times their size.
const SMALL_FRAME_BYTES: usize = 64 << 10;

pub(crate) struct Api {
    key: ApiKey,
    versions: RangeInclusive<i16>,
    pub(crate) max_frame_bytes: usize,
}

static APIS: [Api; 9] = [
    Api { key: ApiKey::Produce, versions: 3..=13, max_frame_bytes: MAX_FRAME_BYTES },
    Api { key: ApiKey::Fetch, versions: 4..=18, max_frame_bytes: LIST_FRAME_BYTES },
    Api { key: ApiKey::ListOffsets, versions: 1..=11, max_frame_bytes: LIST_FRAME_BYTES },
    Api { key: ApiKey::Metadata, versions: 0..=13, max_frame_bytes: LIST_FRAME_BYTES },
    Api { key: ApiKey::OffsetFetch, versions: 1..=9, max_frame_bytes: SMALL_FRAME_BYTES },
    Api { key: ApiKey::FindCoordinator, versions: 0..=6, max_frame_bytes: SMALL_FRAME_BYTES },
    Api { key: ApiKey::ApiVersions, versions: 0..=4, max_frame_bytes: SMALL_FRAME_BYTES },
    Api { key: ApiKey::InitProducerId, versions: 0..=5, max_frame_bytes: SMALL_FRAME_BYTES },
    Api { key: ApiKey::OffsetForLeaderEpoch, versions: 2..=4, max_frame_bytes: LIST_FRAME_BYTES },
];

impl Api {
    /// ApiVersions is found at any version, since its answer is how a client learns the right one.
    pub(crate) fn find(key: i16, version: i16) -> Result<&'static Self, Hangup> {
        let serves = |api: &&Self| api.versions.contains(&version) || api.key == ApiKey::ApiVersions;
        APIS.iter().find(|api| api.key as i16 == key).filter(serves).ok_or(Hangup::Unsupported { key, version })
    }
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
            let _client_id = reader.raw_string()?;
            reader.flexible = call.is_flexible();
            reader.tags()?;
        }
        Ok((call, reader))
    }

    fn is_flexible(self) -> bool {
        self.key.request_header_version(self.version) >= 2
    }

    fn decode<T: Decodable>(self, mut body: Reader) -> Result<T, Hangup> {
        T::decode(body.rest(), self.version).map_err(|error| Hangup::Malformed(error.to_string()))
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

    fn reply(self, response: &impl Encodable) -> Result<Output, Hangup> {
        self.frame(|output| {
            response.encode(&mut output.bytes, self.version).map_err(|error| Hangup::Unencodable(error.to_string()))
        })
    }
}

/// What lasts from one request of a connection to the next.
pub(crate) struct Session<'a> {
    broker: &'a Broker,
    account: &'a Arc<Account>,
    refusals: produce::Refusals,
}

impl<'a> Session<'a> {
    pub(crate) fn new(broker: &'a Broker, account: &'a Arc<Account>) -> Self {
        Self { broker, account, refusals: Default::default() }
    }

    /// Does the part of a request that must precede the next one, which is only ever appending.
    pub(crate) async fn accept(&mut self, api: &Api, frame: BytesMut) -> Result<Option<Reply<'a>>, Hangup> {
        let (call, body) = Call::read(api, frame)?;
        match call.key {
            ApiKey::Produce => produce::accept(self.broker, &mut self.refusals, call, body).await,
            _ => self.answer(call, body).map(Some),
        }
    }

    fn answer(&self, call: Call, body: Reader) -> Result<Reply<'a>, Hangup> {
        let broker = self.broker;
        Ok(match call.key {
            ApiKey::Fetch => Box::pin(fetch::answer(broker, self.account, call, body)),
            ApiKey::ListOffsets => Box::pin(list_offsets::answer(broker, call, body)),
            ApiKey::Metadata => Box::pin(metadata::answer(broker, call, body)),
            ApiKey::OffsetFetch => Box::pin(async move { offset_fetch::answer(call, body) }),
            ApiKey::FindCoordinator => Box::pin(async move { find_coordinator::answer(broker, call, body) }),
            ApiKey::ApiVersions => Box::pin(ready(api_versions::answer(call, body))),
            ApiKey::InitProducerId => Box::pin(ready(init_producer_id::answer(call, body))),
            ApiKey::OffsetForLeaderEpoch => {
                Box::pin(async move { offset_for_leader_epoch::answer(broker, call, body) })
            }
            key => return Err(Hangup::Unsupported { key: key as i16, version: call.version }),
        })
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
