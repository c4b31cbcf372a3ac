//! The connections to one other agent. They come up and go down together, and the lower node id dials.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ballast_control::messages::{Caller, Lane};
use ballast_control::tls::WriteHalf;
use ballast_control::transport::{self, Connection, FrameReader, HEARTBEAT_INTERVAL};
use ballast_control::{GroupId, NodeId};
use ballast_log::{Room, batch};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::{debug, info};

use crate::group::Relief;
use crate::host::Callee;
use crate::leaders::Advert;
use crate::peers::Peer;
use crate::protocol::Message;
use crate::{Host, snapshot};

const REDIAL_DELAY: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
pub(crate) enum Beat {
    /// Also the answer that accepts a connection of any lane.
    Alive,
    Leads(GroupId, Option<Advert>),
    Room(Room),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Call {
    Request(u64, Service),
    Answer(u64),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Service {
    /// The handler given to [`Host::serve_calls`].
    Application(Callee),
    Snapshot(snapshot::Step),
    Relief(Relief),
}

/// Keeps a link to a node with a higher id.
pub(crate) async fn dial(host: Arc<Host>, node: NodeId) {
    loop {
        // A node that was forgotten may join again under its id.
        host.catalog_changes().wait_for(|catalog| catalog.node(node).is_some()).await.ok();
        let connections = async {
            let heartbeats = dial_lane(&host, node, Lane::Heartbeats).await?;
            let replication = dial_lane(&host, node, Lane::Replication).await?;
            io::Result::Ok([heartbeats, replication, dial_lane(&host, node, Lane::Calls).await?])
        };
        match connections.await {
            Ok(connections) => carry(&host, node, connections, std::future::pending()).await,
            Err(error) => debug!(%node, "cannot reach a peer: {error}"),
        }
        sleep(REDIAL_DELAY).await;
    }
}

async fn dial_lane(host: &Host, node: NodeId, lane: Lane) -> io::Result<Connection> {
    let catalog = host.catalog();
    let (record, cluster) = catalog.node(node).zip(catalog.cluster()).ok_or(io::ErrorKind::NotFound)?;
    let hello = host.hello(cluster, node, Caller::Agent(host.node(), lane));
    let mut connection = Connection::dial(&record.peer_address, &hello, host.keyring()).await?;
    connection.reader.next_or_silence::<Beat>().await?;
    Ok(connection)
}

/// Keeps a link to a node with a lower id, from the connections that it makes, one lane after the other.
pub(crate) async fn answer(host: Arc<Host>, node: NodeId, mut arrivals: mpsc::Receiver<(Lane, Connection)>) {
    let mut gathered = Vec::new();
    let mut next = arrivals.recv().await;
    while let Some((lane, mut connection)) = next.take() {
        gathered.truncate(lane as usize);
        if gathered.len() == lane as usize && transport::send(&mut connection.writer, &Beat::Alive).await.is_ok() {
            gathered.push(connection);
        }
        match std::mem::take(&mut gathered).try_into() {
            // A new connection means that the peer has given this link up.
            Ok(connections) => carry(&host, node, connections, async { next = arrivals.recv().await }).await,
            Err(too_few) => gathered = too_few,
        }
        if next.is_none() {
            next = arrivals.recv().await;
        }
    }
}

/// Runs a link until a connection fails, the peer falls silent or `replaced` resolves.
async fn carry(host: &Arc<Host>, node: NodeId, connections: [Connection; 3], replaced: impl Future<Output = ()>) {
    let services = &host.services;
    let peer = services.peers.get(node);
    peer.reset(true);
    services.peers.reached.send_modify(|reached| _ = reached.insert(node));
    services.leaders.introduce(&peer);
    // Before anything is read, since a follower takes this to mean that its leader must introduce itself again.
    host.link_changed(node);
    info!(%node, "linked to a peer");

    let [heartbeats, replication, calls] = connections;
    let link = Link { host: host.clone(), peer: peer.clone(), node };
    let mut tasks = JoinSet::new();
    tasks.spawn(link.clone().send_heartbeats());
    tasks.spawn(link.clone().announce_room());
    tasks.spawn(link.clone().read_heartbeats(heartbeats.reader));
    tasks.spawn(link.clone().read_replication(replication.reader));
    tasks.spawn(link.clone().read_calls(calls.reader));
    for (lane, socket) in
        [(Lane::Heartbeats, heartbeats.writer), (Lane::Replication, replication.writer), (Lane::Calls, calls.writer)]
    {
        tasks.spawn(link.clone().write(lane, socket));
    }
    tokio::select! {
        Some(ended) = tasks.join_next() => {
            if let Err(error) = ended.map_err(io::Error::other).flatten() {
                info!(%node, "lost a peer: {error}");
            }
        }
        () = replaced => info!(%node, "a peer is linking again"),
    }
    tasks.shutdown().await;

    peer.reset(false);
    services.peers.reached.send_modify(|reached| _ = reached.remove(&node));
    services.leaders.lose(node);
    host.link_changed(node);
}

#[derive(Clone)]
struct Link {
    host: Arc<Host>,
    peer: Arc<Peer>,
    node: NodeId,
}

impl Link {
    async fn write(self, lane: Lane, socket: WriteHalf) -> io::Result<()> {
        let outbox = match lane {
            Lane::Heartbeats => &self.peer.heartbeats,
            Lane::Replication => &self.peer.replication,
            Lane::Calls => &self.peer.calls,
        };
        let give_turn = |group| {
            if let Some(group) = self.host.group(group) {
                group.drive(|replica, io| replica.room(self.node, io));
            }
        };
        outbox.drain(socket, give_turn).await
    }

    async fn send_heartbeats(self) -> io::Result<()> {
        loop {
            sleep(HEARTBEAT_INTERVAL).await;
            self.peer.beat(&Beat::Alive);
        }
    }

    async fn announce_room(self) -> io::Result<()> {
        let mut changes = self.host.space().changes();
        loop {
            let room = *changes.borrow_and_update();
            self.peer.beat(&Beat::Room(room));
            changes.changed().await.map_err(io::Error::other)?;
        }
    }

    async fn read_heartbeats(self, mut reader: FrameReader) -> io::Result<()> {
        loop {
            match reader.next_or_silence().await? {
                Beat::Leads(group, advert) => self.host.services.leaders.hear(self.node, group, advert),
                Beat::Room(room) if self.host.services.full_peers.hear(self.node, room) => {
                    self.host.groups().iter().for_each(|group| group.ration(self.node));
                }
                Beat::Alive | Beat::Room(_) => {}
            }
        }
    }

    async fn read_replication(self, mut reader: FrameReader) -> io::Result<()> {
        loop {
            let ((group, message), entries) = reader.next::<(GroupId, Message)>().await?;
            if !entries.is_empty() {
                verify(&entries).map_err(io::Error::other)?;
                self.host.room().await;
            }
            // A replica that is created later asks its leader to begin again.
            if let Some(group) = self.host.group(group) {
                group.drive(|replica, io| replica.receive(self.node, message, entries, io));
            }
        }
    }

    async fn read_calls(self, mut reader: FrameReader) -> io::Result<()> {
        loop {
            match reader.next_to_keep().await? {
                (Call::Answer(id), answer) => self.peer.answered(id, answer),
                (Call::Request(id, service), request) => drop(tokio::spawn(self.clone().serve(id, service, request))),
            }
        }
    }

    async fn serve(self, id: u64, service: Service, request: Bytes) {
        let answer = match service {
            Service::Application(callee) => self.host.handle_call(callee, request).await,
            Service::Snapshot(step) => snapshot::receive(&self.host, self.peer.clone(), step, request).await.into(),
            Service::Relief(relief) => {
                self.host.group(relief.group).inspect(|group| group.relieve(relief));
                Bytes::new().into()
            }
        };
        self.peer.calls.push_parts(&Call::Answer(id), answer.0);
    }
}

/// TCP's own checksum is too weak to store what it delivers.
fn verify(mut entries: &[u8]) -> Result<(), batch::BatchError> {
    while !entries.is_empty() {
        let size = batch::Header::parse(entries)?.size;
        batch::verify(entries.get(..size).unwrap_or(entries))?;
        entries = entries.get(size..).unwrap_or_default();
    }
    Ok(())
}
