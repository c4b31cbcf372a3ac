//! Carries a request to a shard's leader: directly on this node, or as a call to another.

use std::pin::Pin;

use ballast_control::catalog::{Namespace, Shard};
use ballast_control::transport::READ_BYTES;
use ballast_control::{GroupId, NodeId, Offset, OwnerId};
use ballast_query::{Code, Error};
use ballast_replication::{Answer, CallError, Callee, Host};
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::entry::{decode, encode};
use crate::gate::Gate;
use crate::merge::bequest::Bequest;
use crate::merge::{self, leaderless};
use crate::migrate::{self, Reply, roaming};
use crate::protocol::{Failure, Page, Read, Step, Stepped, Write, Written};
use crate::{Shards, feed};

const FORMAT_VERSION: u8 = 1;

/// Answers a command that another node's router has passed on.
pub type RouterHandler = Box<dyn Fn(Bytes) -> Pin<Box<dyn Future<Output = Bytes> + Send>> + Send + Sync>;

/// Sent with references and received as values. Variants are only ever added at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum Call<R = Read, W = Write> {
    Read(OwnerId, R),
    Write(OwnerId, W),
    Router(Bytes),
    Step(OwnerId, Step),
    Migrate(migrate::Request),
    ReadApplied(OwnerId, R),
    CommitOffset(OwnerId, (OwnerId, u64)),
    Feed(OwnerId, feed::Ask),
    ClearOutbox(OwnerId, String, u64),
    Collection(Namespace),
    ReadCopy(GroupId, R),
    WriteCopy(GroupId, W),
    Merge(merge::Request),
    Roam(roaming::Request),
    Inherit(GroupId, Bequest),
    OwesIndex(GroupId, (OwnerId, u32)),
}

impl Shards {
    /// One try at one step of a query.
    pub async fn read(&self, host: &Host, shard: OwnerId, read: &Read) -> Result<Page, Failure> {
        if leaderless(host, shard) {
            return Box::pin(self.read_anywhere(host, shard, read)).await;
        }
        match leader(host, shard)? {
            node if node == host.node() => self.gate(host, shard)?.read(read).await,
            node => open(&exchange(host, node, Call::Read(shard, read)).await?),
        }
    }

    /// One try at a write.
    pub async fn write(&self, host: &Host, shard: OwnerId, write: &Write) -> Result<Written, Failure> {
        if leaderless(host, shard) {
            return Box::pin(self.write_anywhere(host, shard, write)).await;
        }
        match leader(host, shard)? {
            node if node == host.node() => self.gate(host, shard)?.write(write).await,
            node => call(host, node, Call::Write(shard, write)).await,
        }
    }

    /// One try at one step of a query on the replica of `node`, which may be behind.
    pub async fn read_follower(&self, host: &Host, shard: OwnerId, node: NodeId, read: &Read) -> Result<Page, Failure> {
        match node == host.node() {
            true => self.read_applied(host, shard, read).await,
            false => open(&exchange(host, node, Call::ReadApplied(shard, read)).await?),
        }
    }

    /// One try at learning what a replica must apply to be current, and to hold this version of a collection.
    pub(crate) async fn commit_offset(
        &self,
        host: &Host,
        shard: OwnerId,
        collection: (OwnerId, u64),
    ) -> Result<Offset, Failure> {
        match leader(host, shard)? {
            node if node == host.node() => self.gate(host, shard)?.commit_offset(collection).await,
            node => call(host, node, Call::CommitOffset(shard, collection)).await,
        }
    }

    /// One try at a step of a commit across shards.
    pub async fn step(&self, host: &Host, shard: OwnerId, step: &Step) -> Result<Stepped, Failure> {
        match leader(host, shard)? {
            node if node == host.node() => self.gate(host, shard)?.step(step).await,
            node => call(host, node, Call::Step(shard, step.clone())).await,
        }
    }

    /// One try at a question to the donor of a chunk.
    pub(crate) async fn migrate(
        &self,
        host: &Host,
        donor: OwnerId,
        request: migrate::Request,
    ) -> Result<Reply, Failure> {
        match leader(host, donor)? {
            node if node == host.node() => migrate::answer(self, host, request).await,
            node => open(&exchange(host, node, Call::Migrate(request)).await?),
        }
    }

    /// One try at waiting until a shard has published the items of an outbox below `end`.
    pub(crate) async fn clear_outbox(&self, host: &Host, shard: OwnerId, topic: &str, end: u64) -> Result<(), Failure> {
        match leader(host, shard)? {
            node if node == host.node() => self.gate(host, shard)?.clear_outbox(topic, end).await,
            node => call(host, node, Call::ClearOutbox(shard, topic.into(), end)).await,
        }
    }

    /// The id under which `node`'s catalog has a collection.
    pub async fn collection_on(host: &Host, node: NodeId, namespace: &Namespace) -> Result<Option<OwnerId>, Failure> {
        match node == host.node() {
            true => Ok(host.catalog().collection(namespace).map(|collection| collection.id)),
            false => call(host, node, Call::Collection(namespace.clone())).await,
        }
    }

    pub(crate) async fn read_copy(
        &self,
        host: &Host,
        (copy, node): (GroupId, NodeId),
        read: &Read,
    ) -> Result<Page, Failure> {
        match node == host.node() {
            true => self.gate_of(host, copy)?.read_on_copy(read).await,
            false => open(&exchange(host, node, Call::ReadCopy(copy, read)).await?),
        }
    }

    pub(crate) async fn write_copy(
        &self,
        host: &Host,
        (copy, node): (GroupId, NodeId),
        write: &Write,
    ) -> Result<Written, Failure> {
        match node == host.node() {
            true => self.gate_of(host, copy)?.write_on_copy(write).await,
            false => call(host, node, Call::WriteCopy(copy, write)).await,
        }
    }

    /// Passes a command to the router of another node.
    pub async fn call_router(host: &Host, node: NodeId, command: Bytes) -> Result<Bytes, Failure> {
        call(host, node, Call::Router(command)).await
    }

    /// Sets who answers [`Shards::call_router`] on this node. The first handler stays.
    pub fn serve_routers(&self, handler: RouterHandler) {
        self.router.get_or_init(|| handler);
    }

    pub(crate) fn gate<'a>(&'a self, host: &'a Host, shard: OwnerId) -> Result<Gate<'a>, Failure> {
        self.gate_of(host, Shard::group(shard))
    }

    pub(crate) fn gate_of<'a>(&'a self, host: &'a Host, group: GroupId) -> Result<Gate<'a>, Failure> {
        Ok(Gate { host, signals: &self.signals, group: host.group(group).ok_or(Failure::Unavailable)? })
    }

    pub(crate) async fn answer(&self, host: &Host, request: &[u8]) -> Answer {
        let reply = match decode::<(u8, Call)>(request) {
            Ok((FORMAT_VERSION, Call::Read(shard, read))) => {
                return seal(async { self.gate(host, shard)?.read(&read).await }.await);
            }
            Ok((FORMAT_VERSION, Call::Migrate(request))) => return seal(migrate::answer(self, host, request).await),
            Ok((FORMAT_VERSION, Call::Write(shard, write))) => {
                encode(&async { self.gate(host, shard)?.write(&write).await }.await)
            }
            Ok((FORMAT_VERSION, Call::ReadApplied(shard, read))) => {
                return seal(self.read_applied(host, shard, &read).await);
            }
            Ok((FORMAT_VERSION, Call::CommitOffset(shard, collection))) => {
                encode(&async { self.gate(host, shard)?.commit_offset(collection).await }.await)
            }
            Ok((FORMAT_VERSION, Call::Collection(namespace))) => {
                encode(&Self::collection_on(host, host.node(), &namespace).await)
            }
            Ok((FORMAT_VERSION, Call::Step(shard, step))) => {
                encode(&async { self.gate(host, shard)?.step(&step).await }.await)
            }
            Ok((FORMAT_VERSION, Call::Feed(shard, ask))) => {
                encode(&Box::pin(async { self.gate(host, shard)?.tell(ask).await }).await)
            }
            Ok((FORMAT_VERSION, Call::ClearOutbox(shard, topic, end))) => {
                encode(&async { self.gate(host, shard)?.clear_outbox(&topic, end).await }.await)
            }
            Ok((FORMAT_VERSION, Call::ReadCopy(copy, read))) => {
                return seal(Box::pin(self.read_copy(host, (copy, host.node()), &read)).await);
            }
            Ok((FORMAT_VERSION, Call::WriteCopy(copy, write))) => {
                encode(&Box::pin(self.write_copy(host, (copy, host.node()), &write)).await)
            }
            Ok((FORMAT_VERSION, Call::Merge(request))) => {
                encode(&Box::pin(async { self.gate_of(host, request.to)?.answer_copy(request).await }).await)
            }
            Ok((FORMAT_VERSION, Call::Roam(request))) => encode(&Box::pin(roaming::answer(self, host, request)).await),
            Ok((FORMAT_VERSION, Call::OwesIndex(copy, (collection, index)))) => {
                encode(&self.gate_of(host, copy).map(|gate| gate.owes_index(collection, index)))
            }
            Ok((FORMAT_VERSION, Call::Inherit(copy, bequest))) => {
                encode(&Box::pin(async { self.gate_of(host, copy)?.inherit(bequest).await }).await)
            }
            Ok((FORMAT_VERSION, Call::Router(command))) => match self.router.get() {
                Some(router) => encode(&Ok::<_, Failure>(router(command).await)),
                None => encode(&Err::<(), _>(Failure::Unavailable)),
            },
            _ => {
                let message = format!("node {} reads only version {FORMAT_VERSION} of shard requests", host.node());
                encode(&Err::<(), Failure>(Error::new(Code::INTERNAL_ERROR, message).into()))
            }
        };
        Bytes::from(reply).into()
    }
}

pub(crate) async fn call_copy(host: &Host, node: NodeId, request: merge::Request) -> Result<merge::Reply, Failure> {
    call(host, node, Call::Merge(request)).await
}

pub(crate) async fn call_roaming(
    host: &Host,
    node: NodeId,
    request: roaming::Request,
) -> Result<roaming::Reply, Failure> {
    call(host, node, Call::Roam(request)).await
}

pub(crate) async fn call_builder(
    host: &Host,
    node: NodeId,
    copy: GroupId,
    index: (OwnerId, u32),
) -> Result<bool, Failure> {
    call(host, node, Call::OwesIndex(copy, index)).await
}

pub(crate) async fn call_heir(
    host: &Host,
    node: NodeId,
    copy: GroupId,
    bequest: Bequest,
) -> Result<Option<u64>, Failure> {
    call(host, node, Call::Inherit(copy, bequest)).await
}

pub(crate) fn leader(host: &Host, shard: OwnerId) -> Result<NodeId, Failure> {
    host.leader(Shard::group(shard)).map(|leader| leader.node).ok_or(Failure::Unavailable)
}

pub(crate) async fn call<T: DeserializeOwned>(
    host: &Host,
    node: NodeId,
    call: Call<&Read, &Write>,
) -> Result<T, Failure> {
    decode(&exchange(host, node, call).await?).unwrap_or(Err(Failure::Unknown))
}

/// The reply has the version of the request.
async fn exchange(host: &Host, node: NodeId, call: Call<&Read, &Write>) -> Result<Bytes, Failure> {
    host.call(node, Callee::Shards, encode(&(FORMAT_VERSION, call)).into()).await.map_err(|error| match error {
        CallError::NotSent => Failure::Unavailable,
        CallError::Lost => Failure::Unknown,
    })
}

/// An answer whose bulk follows the rest of it, so that it needs no copy.
trait Bulky: Serialize + DeserializeOwned {
    fn replace_bulk(&mut self, bulk: Bytes) -> Bytes;
}

impl Bulky for Page {
    fn replace_bulk(&mut self, bulk: Bytes) -> Bytes {
        self.rows.replace_bytes(bulk)
    }
}

impl Bulky for Reply {
    fn replace_bulk(&mut self, bulk: Bytes) -> Bytes {
        self.bulk().map(|old| std::mem::replace(old, bulk)).unwrap_or_default()
    }
}

fn seal(mut answer: Result<impl Bulky, Failure>) -> Answer {
    let bulk = answer.as_mut().map(|answer| answer.replace_bulk(Bytes::new())).unwrap_or_default();
    Answer([encode(&answer).into(), bulk])
}

fn open<T: Bulky>(sealed: &Bytes) -> Result<T, Failure> {
    let (answer, bulk) = postcard::take_from_bytes::<Result<T, Failure>>(sealed).or(Err(Failure::Unknown))?;
    let mut answer = answer?;
    // A cursor would keep the whole buffer that a small answer shares with others.
    answer.replace_bulk(if sealed.len() > READ_BYTES { sealed.slice_ref(bulk) } else { Bytes::copy_from_slice(bulk) });
    Ok(answer)
}
