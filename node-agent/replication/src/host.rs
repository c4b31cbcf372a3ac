//! The replicas of one node: which exist, and the tasks that keep them running.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use ballast_control::catalog::{self, Catalog, GroupKind, Page, PageId};
use ballast_control::envelope::OpenError;
use ballast_control::lobby::Lobby;
use ballast_control::messages::{Caller, Hello};
use ballast_control::transport::{Connection, Keyring};
use ballast_control::{ClusterId, GroupId, NodeId, ReplicaId, ids};
use ballast_log::{Disk, Level, Recovered, Ticket};
use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::sync::{OwnedMutexGuard, SetOnce, mpsc, watch};
use tokio::task::{JoinError, JoinSet, spawn_blocking};
use tracing::{debug, info, warn};

use crate::chores::{self, Chore};
use crate::departure::Departure;
use crate::leaders::{Leader, Leaders};
use crate::link::{self, Service};
use crate::node_files::{Allegiance, NodeFiles};
use crate::operator::{self, Reports};
use crate::peers::{Answer, CallError, Peers};
use crate::protocol::Stored;
use crate::room::{self, FullPeers};
use crate::storage::{Description, decode_meta, encode_meta, or_exit};
use crate::{Group, Machines, Throttle};

/// Callers that have yet to show who they are. One more closes the oldest, and a real peer dials again.
const MAX_GREETINGS: usize = 256;

const RETRY_DELAY: Duration = Duration::from_millis(100);

pub struct HostOptions {
    pub cluster_name: String,
    pub node: NodeId,
    pub dir: PathBuf,
    pub keyring: Keyring,
    pub partitions: Arc<dyn Machines>,
    pub shards: Arc<dyn Machines>,
}

/// What all groups of a node share.
pub(crate) struct Services {
    pub(crate) node: NodeId,
    pub(crate) disk: Disk,
    pub(crate) peers: Peers,
    pub(crate) full_peers: FullPeers,
    pub(crate) leaders: Leaders,
    pub(crate) reports: Reports,
    pub(crate) throttle: Throttle,
    pub(crate) departure: Departure,
    pub(crate) chores: mpsc::UnboundedSender<Chore>,
}

/// The part of another agent that a call is for.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Callee {
    Shards,
    Broker,
    /// Appends changes to a partition.
    Inlet,
    /// Reads committed records from a partition.
    Outlet,
}

type CallHandler = Box<dyn Fn(Bytes) -> Pin<Box<dyn Future<Output = Answer> + Send>> + Send + Sync>;

pub struct Host {
    options: HostOptions,
    pub(crate) services: Arc<Services>,
    pub(crate) files: NodeFiles,
    pub(crate) allegiance: watch::Sender<Option<Allegiance>>,
    catalog: watch::Sender<Arc<Catalog>>,
    groups: RwLock<FxHashMap<GroupId, Arc<Group>>>,
    /// Held while replicas are created, so that no group gets two and pages are taken in order.
    placing: Arc<tokio::sync::Mutex<()>>,
    /// By [`Callee`].
    call_handlers: [SetOnce<CallHandler>; 4],
    /// Until [`Self::run`] takes it.
    chores: Mutex<Option<mpsc::UnboundedReceiver<Chore>>>,
}

impl Host {
    /// Recovers the replicas on an opened disk.
    pub fn open(options: HostOptions, disk: Disk, recovered: Vec<Recovered>) -> io::Result<Arc<Self>> {
        let (node, files) = (options.node, NodeFiles::in_folder(&options.dir));
        let allegiance = files.allegiance()?;
        if let Some(other) = allegiance.filter(|allegiance| allegiance.node != node) {
            return Err(io::Error::other(format!("the folder holds the data of node {}, not {node}", other.node)));
        }
        let catalog = files.catalog()?;
        let (sender, chores) = mpsc::unbounded_channel();
        let (peers, leaders, reports) = (Peers::default(), Leaders::new(node), Reports::default());
        let host = Self {
            options,
            services: Arc::new(Services {
                node,
                disk,
                peers,
                full_peers: FullPeers::default(),
                leaders,
                reports,
                throttle: Throttle::default(),
                departure: Departure::default(),
                chores: sender,
            }),
            files,
            allegiance: watch::Sender::new(allegiance),
            catalog: watch::Sender::default(),
            groups: RwLock::default(),
            placing: Arc::default(),
            call_handlers: Default::default(),
            chores: Mutex::new(Some(chores)),
        };
        recovered.into_iter().try_for_each(|recovered| host.recover(recovered))?;
        host.take_pages(catalog.pages.into_iter().collect());
        Ok(Arc::new(host))
    }

    /// Serves the operator and other agents. Returns only on a failure that the agent must stop for.
    pub async fn run(self: Arc<Self>, listener: TcpListener) -> io::Error {
        let mut tasks = JoinSet::new();
        tasks.spawn(chores::run(self.clone(), self.chores.lock().take().expect("a host runs once")));
        tasks.spawn(self.clone().accept(listener));
        tasks.spawn(self.clone().dial());
        tasks.spawn(room::watch(self.clone()));
        tasks.spawn(room::offer_relief(self.clone()));
        tasks.spawn(self.clone().store_catalogs());
        tokio::select! {
            error = self.services.disk.failure() => io::Error::other(error),
            ended = tasks.join_next() => io::Error::other(format!("a replication task ended: {ended:?}")),
        }
    }

    pub fn node(&self) -> NodeId {
        self.options.node
    }

    /// The node's data folder.
    pub fn dir(&self) -> &Path {
        &self.options.dir
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.borrow().clone()
    }

    pub fn catalog_changes(&self) -> watch::Receiver<Arc<Catalog>> {
        self.catalog.subscribe()
    }

    /// Whether it has a catalog that lists this node.
    pub fn is_ready(&self) -> bool {
        self.catalog.borrow().node(self.node()).is_some()
    }

    /// This node's replica.
    pub fn group(&self, id: GroupId) -> Option<Arc<Group>> {
        self.groups.read().get(&id).cloned()
    }

    /// The group's leader, if it serves and this node reaches it.
    pub fn leader(&self, id: GroupId) -> Option<Leader> {
        self.services.leaders.of(id)
    }

    pub fn leader_changes(&self) -> watch::Receiver<()> {
        self.services.leaders.changes()
    }

    pub fn reaches(&self, node: NodeId) -> bool {
        node == self.node() || self.services.peers.reaches(node)
    }

    /// What every copy that this node sends for a move must pass.
    pub fn throttle(&self) -> &Throttle {
        &self.services.throttle
    }

    /// Waits while the disk is too far behind to take more writes.
    pub async fn room(&self) {
        self.services.disk.room().await;
    }

    /// Waits until `ticket` is durable. After a failed sync that is never, and the agent stops.
    pub async fn durable(&self, ticket: Ticket) {
        if self.services.disk.durable().wait_for(|durable| *durable >= ticket).await.is_err() {
            std::future::pending().await
        }
    }

    /// Has `node`'s handler answer a request. There is no timeout but the link's own.
    pub async fn call(&self, node: NodeId, callee: Callee, request: Bytes) -> Result<Bytes, CallError> {
        // It has no link to itself, and may hold two copies of one shard after a recovery.
        if node == self.node() {
            return Ok(self.handle_call(callee, request).await.0.concat().into());
        }
        self.services.peers.get(node).call(Service::Application(callee), request).await
    }

    pub fn serve_calls<F: Future<Output: Into<Answer>> + Send + 'static>(
        &self,
        callee: Callee,
        handler: impl Fn(Bytes) -> F + Send + Sync + 'static,
    ) {
        let handler: CallHandler = Box::new(move |request| {
            let answering = handler(request);
            Box::pin(async move { answering.await.into() })
        });
        assert!(self.call_handlers[callee as usize].set(handler).is_ok(), "a callee has one handler");
    }

    pub(crate) async fn handle_call(&self, callee: Callee, request: Bytes) -> Answer {
        self.call_handlers[callee as usize].wait().await(request).await
    }

    /// This node's replicas.
    pub fn groups(&self) -> Vec<Arc<Group>> {
        self.groups.read().values().cloned().collect()
    }

    pub(crate) fn keyring(&self) -> &Keyring {
        &self.options.keyring
    }

    pub(crate) fn hello(&self, cluster: ClusterId, to: NodeId, from: Caller) -> Hello {
        Hello { cluster, cluster_name: self.options.cluster_name.clone(), to, from }
    }

    pub(crate) fn is_meant(&self, hello: &Hello) -> bool {
        hello.to == self.node() && hello.cluster_name == self.options.cluster_name
    }

    pub(crate) fn link_changed(&self, node: NodeId) {
        for group in self.groups() {
            group.drive(|replica, io| replica.link_changed(node, io));
            group.ration(node);
        }
    }

    /// Takes new pages into the catalog, and creates and erases replicas to match.
    pub(crate) async fn adopt(self: &Arc<Self>, pages: Vec<(PageId, Arc<Page>)>) {
        let placing = self.placing.clone().lock_owned().await;
        let is_missing = |record: &catalog::Group| {
            record.kind == GroupKind::Shard && record.replicas.contains(&self.node()) && self.group(record.id).is_none()
        };
        match pages.iter().flat_map(|(_, page)| page.groups.values()).any(is_missing) {
            true => self.place_aside(placing, |host| host.take_pages(pages)).await,
            false => self.take_pages(pages),
        }
    }

    /// A new shard's store takes several syncs, for which a network thread would leave the whole node silent.
    /// The work keeps `placing` to its end, even if its caller is cancelled.
    async fn place_aside(self: &Arc<Self>, placing: OwnedMutexGuard<()>, work: impl FnOnce(&Self) + Send + 'static) {
        let host = self.clone();
        let done = spawn_blocking(move || {
            work(&host);
            drop(placing);
        });
        if let Err(Ok(panic)) = done.await.map_err(JoinError::try_into_panic) {
            std::panic::resume_unwind(panic);
        }
    }

    fn take_pages(&self, pages: Vec<(PageId, Arc<Page>)>) {
        let mut catalog = Catalog::clone(&self.catalog());
        catalog.pages.extend(pages.iter().cloned());
        self.services.throttle.limit_to(catalog.balancing().bandwidth);
        let deleted: FxHashSet<_> = catalog.tombstones().collect();
        for record in pages.iter().flat_map(|(_, page)| page.groups.values()) {
            if !deleted.contains(&record.id.owner) {
                self.place(record);
            }
        }
        if pages.iter().any(|(_, page)| !page.tombstones.is_empty()) {
            for group in self.groups().iter().filter(|group| deleted.contains(&group.id().owner)) {
                group.drive(|replica, io| replica.delete(io));
            }
            self.services.leaders.retain(|group| !deleted.contains(&group.owner));
        }
        self.catalog.send_replace(Arc::new(catalog));
    }

    /// Creates the replicas for which the disk had no room.
    pub(crate) async fn place_missing(self: Arc<Self>) {
        let placing = self.placing.clone().lock_owned().await;
        let place = |host: &Self| {
            let catalog = host.catalog();
            let missing =
                catalog.groups().filter(|record| record.kind == GroupKind::Shard && host.group(record.id).is_none());
            missing.filter(|record| !catalog.is_deleted(record.id.owner)).for_each(|record| host.place(record));
        };
        self.place_aside(placing, place).await;
    }

    /// Erases a replica that has ended, and starts a new one if this node should still hold the group.
    pub(crate) async fn erase(self: Arc<Self>, group: Weak<Group>) {
        let Some(group) = group.upgrade() else { return };
        let id = group.id();
        while let Err(error) = self.salvage(&group).await {
            let is_busy = error.kind() == io::ErrorKind::WouldBlock;
            if !is_busy {
                warn!(group = %id, "a deleted replica stays until its writes are set aside: {error}");
            }
            tokio::time::sleep(if is_busy { RETRY_DELAY } else { RETRY_DELAY * 50 }).await;
        }
        let ticket = or_exit(group.lock().log().erase(), id, "erase the log");
        // With the machine's state gone first, a crash could bring the replica back without it.
        self.durable(ticket).await;
        let erased = spawn_blocking(move || group.lock().any_machine_and_log().0.erase()).await;
        or_exit(erased.map_err(io::Error::other).flatten(), id, "erase the replica's state");
        info!(group = %id, "erased a replica");
        let placing = self.placing.clone().lock_owned().await;
        self.groups.write().remove(&id);
        let catalog = self.catalog();
        let is_wanted =
            |record: &&catalog::Group| record.replicas.contains(&self.node()) && !catalog.is_deleted(id.owner);
        if let Some(record) = catalog.group(id).filter(is_wanted).cloned() {
            self.place_aside(placing, move |host| host.place(&record)).await;
        }
    }

    /// A replica that was cut off while its group was emptied and deleted may have taken writes since.
    async fn salvage(&self, group: &Group) -> io::Result<()> {
        // The catalog that has ended the replica is published under this lock.
        drop(self.placing.lock().await);
        let (catalog, dir) = (self.catalog(), self.dir().to_owned());
        if !catalog.is_deleted(group.id().owner) {
            return Ok(());
        }
        let salvage = {
            let mut locked = group.lock();
            let (machine, log) = locked.any_machine_and_log();
            machine.salvage(group.id(), &catalog, log)?
        };
        match salvage {
            Some(salvage) => spawn_blocking(move || salvage(&dir)).await?,
            None => Ok(()),
        }
    }

    fn machines(&self, kind: GroupKind) -> &dyn Machines {
        match kind {
            GroupKind::Partition => &*self.options.partitions,
            GroupKind::Shard => &*self.options.shards,
        }
    }

    fn recover(&self, Recovered { replica, meta, log, lost_tail }: Recovered) -> io::Result<()> {
        let (description, stored) = match meta.map_or(Err(OpenError::Damaged), |meta| decode_meta(&meta)) {
            Ok(meta) => meta,
            Err(OpenError::Damaged) => {
                warn!(%replica, "a replica's metadata is damaged; its files stay, and a new replica takes its place");
                return Ok(());
            }
            Err(error) => return Err(io::Error::other(format!("cannot read replica {replica}: {error}"))),
        };
        if lost_tail {
            info!(group = %description.group, "the replica is suspect until a leader has refilled it");
        }
        let (machines, services) = (self.machines(description.kind), self.services.clone());
        let group = Group::open(description, replica, log, Some((stored, lost_tail)), machines, services)?;
        group.drive(|replica, io| replica.tick(io));
        self.groups.write().insert(group.id(), group);
        Ok(())
    }

    fn place(&self, record: &catalog::Group) {
        // A shard's store needs files at once.
        let has_room = record.kind == GroupKind::Partition || self.space().level() < Level::Spent;
        let create = || (has_room && record.replicas.contains(&self.node())).then(|| self.create(record));
        if let Some(group) = self.group(record.id).or_else(create) {
            group.drive(|replica, io| replica.place_on(&record.replicas, io));
        }
    }

    fn create(&self, record: &catalog::Group) -> Arc<Group> {
        let description = Description { group: record.id, kind: record.kind, durability: record.durability };
        let replica = ReplicaId(ids::random());
        let (log, _) = self.services.disk.create(replica, &encode_meta(&description, &Stored::default()));
        let opened = Group::open(description, replica, log, None, self.machines(record.kind), self.services.clone());
        let group = or_exit(opened, record.id, "create a replica");
        self.groups.write().insert(record.id, group.clone());
        group
    }

    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let (operators, arrivals) = mpsc::channel(1);
        let (mut greetings, mut tasks) = (JoinSet::new(), JoinSet::new());
        tasks.spawn(operator::admit(self.clone(), arrivals));
        let (mut agents, lobby) = (FxHashMap::default(), Lobby::new(MAX_GREETINGS));
        loop {
            let (connection, hello) = tokio::select! {
                accepted = listener.accept() => {
                    match accepted {
                        Ok((stream, _)) => {
                            greetings.spawn(lobby.enter().during(Connection::accept(stream, self.keyring().clone())));
                        }
                        Err(error) => {
                            warn!("cannot accept a peer: {error}");
                            tokio::time::sleep(RETRY_DELAY).await;
                        }
                    }
                    continue;
                }
                Some(greeted) = greetings.join_next() => match greeted.ok().flatten() {
                    Some(Ok(greeted)) => greeted,
                    Some(Err(error)) => {
                        debug!("refused a connection: {error}");
                        continue;
                    }
                    None => continue,
                },
                _ = tasks.join_next() => return,
            };
            let is_ours = self.is_meant(&hello) && self.catalog().cluster() == Some(hello.cluster);
            // A caller whose connection finds no room dials again.
            match hello.from {
                Caller::Operator(generation) => drop(operators.try_send((hello, generation, connection))),
                Caller::Agent(node, lane) if is_ours && node < self.node() => {
                    let arrivals = agents.entry(node).or_insert_with(|| {
                        let (sender, arrivals) = mpsc::channel(1);
                        tasks.spawn(link::answer(self.clone(), node, arrivals));
                        sender
                    });
                    arrivals.try_send((lane, connection)).ok();
                }
                Caller::Agent(..) => {}
            }
        }
    }

    async fn dial(self: Arc<Self>) {
        let (mut catalogs, mut dialed, mut tasks) = (self.catalog_changes(), BTreeSet::new(), JoinSet::new());
        loop {
            let catalog = catalogs.borrow_and_update().clone();
            for node in catalog.nodes().filter(|node| node.id > self.node() && dialed.insert(node.id)) {
                tasks.spawn(link::dial(self.clone(), node.id));
            }
            tokio::select! {
                _ = catalogs.changed() => {}
                Some(_) = tasks.join_next() => return,
            }
        }
    }

    /// Off the path of elections. A crash before it leaves an older catalog, which erases nothing.
    async fn store_catalogs(self: Arc<Self>) {
        let mut catalogs = self.catalog_changes();
        while catalogs.changed().await.is_ok() {
            let (files, catalog) = (self.files.clone(), catalogs.borrow_and_update().clone());
            let stored = spawn_blocking(move || files.store_catalog(&catalog)).await;
            if let Err(error) = stored.map_err(io::Error::other).flatten() {
                warn!("cannot store the catalog: {error}");
                catalogs.mark_changed();
                tokio::time::sleep(RETRY_DELAY * 50).await;
            }
        }
    }
}
