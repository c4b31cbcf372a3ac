//! Runs one cluster's coordinator: the I/O between it, the page store and the agents. Both shells use it.

mod publisher;
mod rounds;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use ballast_control::catalog::{Edit, Page, PageId};
use ballast_control::messages::{Caller, Hello, ToAgent, ToOperator};
use ballast_control::transport::{self, Connection, HEARTBEAT_INTERVAL, Keyring};
use ballast_control::{ClusterId, Moment, NodeId, ids};
pub use ballast_plan::coordinator::Token;
use ballast_plan::coordinator::{Action, Coordinator, Observation, Patience, Stop, StoreReply, StoreRequest};
use ballast_plan::{Declared, Outlook, Reception, catalog_edits};
use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tracing::{Instrument, debug, error, info, info_span, warn};

use self::publisher::Publisher;
use self::rounds::Rounds;

const REDIAL_DELAY: Duration = Duration::from_millis(50);
const REFUSED_DELAY: Duration = Duration::from_secs(1);
const QUEUED_EVENTS: usize = 256;

/// Where a catalog's pages are kept. Every call must end in bounded time.
pub trait PageStore: Send + Sync + 'static {
    fn list(&self) -> impl Future<Output = anyhow::Result<Vec<(PageId, Token, Vec<u8>)>>> + Send;

    /// Never from a cache.
    fn read(&self, page: PageId) -> impl Future<Output = anyhow::Result<Option<(Token, Vec<u8>)>>> + Send;

    /// Writes only if the page's token is `expected`, or with `None` if it does not exist.
    fn swap(
        &self,
        page: PageId,
        expected: Option<Token>,
        bytes: Vec<u8>,
    ) -> impl Future<Output = anyhow::Result<Token>> + Send;
}

/// Dropping it stops the coordinator.
pub struct Conductor {
    declared: watch::Sender<Option<Arc<Declared>>>,
    observations: watch::Receiver<Arc<Observation>>,
    task: AbortHandle,
}

impl Conductor {
    /// Takes the catalog over, and dials the nodes in it.
    pub fn start(cluster_name: String, store: impl PageStore, keyring: Keyring) -> Self {
        let (declared, wishes) = watch::channel(None);
        let (publisher, observations) = watch::channel(Arc::default());
        let (events, inbox) = mpsc::channel(QUEUED_EVENTS);
        let span = info_span!("cluster", name = cluster_name);
        let shell = Shell {
            coordinator: Coordinator::new(ClusterId(ids::random()), Patience::default()),
            reception: Reception::default(),
            cluster_name,
            keyring,
            store: Arc::new(store),
            events,
            tasks: JoinSet::new(),
            dials: BTreeMap::new(),
            publisher: Publisher::new(publisher),
            rounds: Rounds::default(),
        };
        Self { declared, observations, task: tokio::spawn(shell.run(inbox, wishes).instrument(span)).abort_handle() }
    }

    /// The latest wishes. Elections need none.
    pub fn declare(&self, declared: Arc<Declared>) {
        let declared = Some(declared);
        if *self.declared.borrow() != declared {
            self.declared.send_replace(declared);
        }
    }

    /// The first value is the default, which says nothing about the cluster.
    pub fn observations(&self) -> watch::Receiver<Arc<Observation>> {
        self.observations.clone()
    }

    /// Resolves once another operator has taken over.
    pub async fn superseded(&self) {
        self.declared.closed().await;
    }
}

impl Drop for Conductor {
    fn drop(&mut self) {
        self.task.abort();
    }
}

enum Event {
    Store(StoreReply),
    Probed(Result<(), String>),
    /// What a round of the balancer wants.
    Planned(Vec<Edit>),
    /// From the node that was dialed at this address.
    Agent(NodeId, Arc<str>, AgentEvent),
}

enum AgentEvent {
    Connected(mpsc::UnboundedSender<ToAgent>),
    Heard(ToOperator),
    Lost,
}

struct Dial {
    address: Arc<str>,
    task: AbortHandle,
    outbox: Option<mpsc::UnboundedSender<ToAgent>>,
}

struct Shell<S> {
    coordinator: Coordinator,
    reception: Reception,
    cluster_name: String,
    keyring: Keyring,
    store: Arc<S>,
    events: mpsc::Sender<Event>,
    tasks: JoinSet<()>,
    dials: BTreeMap<NodeId, Dial>,
    publisher: Publisher,
    rounds: Rounds,
}

impl<S: PageStore> Shell<S> {
    async fn run(mut self, mut inbox: mpsc::Receiver<Event>, mut wishes: watch::Receiver<Option<Arc<Declared>>>) {
        let (mut events, mut must_plan) = (Vec::new(), false);
        while self.coordinator.stop().is_none() {
            tokio::select! {
                _ = inbox.recv_many(&mut events, QUEUED_EVENTS) => {}
                Ok(()) = wishes.changed() => must_plan = true,
                () = sleep(self.publisher.pause()) => {}
            }
            let now = Moment::now();
            for event in events.drain(..) {
                must_plan |= matches!(&event, Event::Store(_));
                must_plan |= matches!(&event, Event::Planned(edits) if !edits.is_empty());
                self.take(event, now);
            }
            let declared = {
                let declared = wishes.borrow_and_update();
                must_plan |= declared.has_changed();
                declared.clone()
            };
            if must_plan {
                self.dial_nodes(now);
                declared.iter().for_each(|declared| self.coordinator.shun(&declared.shunned));
            }
            // A round's edits must fit the catalog that it saw, so nothing else plans meanwhile. Elections go on.
            if !self.rounds.is_running() {
                if mem::take(&mut must_plan) {
                    self.rounds.notice();
                    declared.iter().for_each(|declared| self.plan(declared));
                }
                self.receive(declared.as_deref(), now);
            }
            self.coordinator.step(now).into_iter().for_each(|action| self.act(action, now));
            self.publisher.publish(&self.coordinator, now);
            if let Some(round) = declared.and_then(|declared| self.rounds.begin(declared, &self.coordinator, now)) {
                let events = self.events.clone();
                self.tasks.spawn(async move { _ = events.send(Event::Planned(round.await)).await });
            }
            while self.tasks.try_join_next().is_some() {}
        }
        self.tasks.shutdown().await;
        if let Some(stop @ Stop::RolledBack(_)) = self.coordinator.stop() {
            error!("refusing to act: {stop}");
            self.publisher.sender.send_replace(Arc::new(self.coordinator.observe()));
            // Starting again would only take another generation on the same stale catalog.
            std::future::pending::<()>().await;
        }
    }

    fn take(&mut self, event: Event, now: Moment) {
        if !matches!(event, Event::Planned(_)) {
            self.publisher.changed_at.get_or_insert(now);
            self.rounds.notice();
        }
        let (node, address, event) = match event {
            Event::Planned(edits) => {
                self.rounds.end(now);
                return self.coordinator.edit(edits.into_iter().filter(|edit| self.reception.admits(edit)));
            }
            Event::Store(reply) => return self.coordinator.store_replied(reply, now),
            Event::Probed(result) => return self.reception.probed(result),
            Event::Agent(node, address, event) => (node, address, event),
        };
        let Some(dial) = self.dials.get_mut(&node).filter(|dial| Arc::ptr_eq(&dial.address, &address)) else { return };
        match event {
            AgentEvent::Connected(outbox) => dial.outbox = Some(outbox),
            AgentEvent::Heard(message) => {
                self.reception.heard(node, &message, now);
                self.coordinator.heard(node, message, now);
            }
            AgentEvent::Lost => self.lose(node, now),
        }
    }

    fn lose(&mut self, node: NodeId, now: Moment) {
        self.reception.lost(node);
        self.coordinator.lost(node, now);
    }

    /// Moves clients' requests on.
    fn receive(&mut self, declared: Option<&Declared>, now: Moment) {
        let turn = self.reception.step(Outlook {
            declared,
            stored: self.coordinator.stored(),
            intended: self.coordinator.intended(),
            gauges: self.coordinator.gauges(),
            now,
            wall_clock: ballast_control::clock::wall_clock(),
        });
        if let Some(declared) = declared.filter(|_| !turn.edits.is_empty()) {
            self.coordinator.edit(turn.edits);
            self.plan(declared);
        }
        if turn.must_publish {
            self.publisher.sender.send_replace(Arc::new(self.coordinator.observe()));
        }
        turn.answers.into_iter().for_each(|(node, answer)| self.act(Action::Send(node, answer), now));
        if turn.must_probe {
            let (store, events) = (self.store.clone(), self.events.clone());
            self.tasks.spawn(async move {
                let read = store.read(PageId::Root).await;
                let result = read.map(drop).map_err(|error| format!("the operator cannot reach its catalog: {error}"));
                _ = events.send(Event::Probed(result)).await;
            });
        }
    }

    /// Each round of edits lets the planners see further.
    fn plan(&mut self, declared: &Declared) {
        while let Some(catalog) = self.coordinator.intended()
            && let edits = catalog_edits(declared, catalog)
            && !edits.is_empty()
        {
            self.coordinator.edit(edits.into_iter().map(|edit| edit.dated(ballast_control::clock::wall_clock())));
        }
    }

    fn dial_nodes(&mut self, now: Moment) {
        let Some((cluster, generation)) = self.coordinator.identity() else { return };
        let catalog = self.coordinator.stored().clone();
        for (id, dial) in self.dials.extract_if(.., |&id, _| catalog.node(id).is_none()).collect::<Vec<_>>() {
            dial.task.abort();
            self.lose(id, now);
        }
        for node in catalog.nodes() {
            if self.dials.get(&node.id).is_some_and(|dial| *dial.address == node.peer_address) {
                continue;
            }
            let address: Arc<str> = node.peer_address.as_str().into();
            let from = Caller::Operator(generation);
            let hello = Hello { cluster, cluster_name: self.cluster_name.clone(), to: node.id, from };
            let connected = keep_connected(address.clone(), hello, self.keyring.clone(), self.events.clone());
            let task = self.tasks.spawn(connected.in_current_span());
            if let Some(moved) = self.dials.insert(node.id, Dial { address, task, outbox: None }) {
                moved.task.abort();
                self.lose(node.id, now);
            }
        }
    }

    fn act(&mut self, action: Action, now: Moment) {
        self.publisher.changed_at.get_or_insert(now);
        match action {
            Action::Send(node, message) => {
                // If the connection is gone, its loss is already on its way to the coordinator.
                self.dials.get(&node).and_then(|dial| dial.outbox.as_ref()?.send(message).ok());
            }
            Action::Store(request) => {
                let (store, events) = (self.store.clone(), self.events.clone());
                let task = async move { _ = events.send(Event::Store(ask(&*store, request).await)).await };
                self.tasks.spawn(task.in_current_span());
            }
        }
    }
}

async fn ask(store: &impl PageStore, request: StoreRequest) -> StoreReply {
    let decode = |id: PageId, bytes: &[u8]| {
        Page::decode(bytes).map_err(|cause| anyhow::anyhow!("cannot read catalog page {id}: {cause}"))
    };
    let (failure, reply) = match request {
        StoreRequest::List => {
            let decode_all = |pages: Vec<(PageId, Token, Vec<u8>)>| {
                pages.into_iter().map(|(id, token, bytes)| Ok((id, token, decode(id, &bytes)?))).collect()
            };
            (StoreReply::ListFailed, store.list().await.and_then(decode_all).map(StoreReply::Listed))
        }
        StoreRequest::Read(id) => {
            let decode_one = |(token, bytes): (Token, Vec<u8>)| Ok((token, Box::new(decode(id, &bytes)?)));
            let found = store.read(id).await.and_then(|found| found.map(decode_one).transpose());
            (StoreReply::Failed(id), found.map(|found| StoreReply::Read(id, found)))
        }
        StoreRequest::Swap { page, expected, content } => {
            let token = store.swap(page, expected, content.encode()).await;
            (StoreReply::Failed(page), token.map(|token| StoreReply::Swapped(page, token)))
        }
    };
    reply.unwrap_or_else(|error| {
        warn!("a catalog request failed: {error:#}");
        failure
    })
}

async fn keep_connected(address: Arc<str>, hello: Hello, keyring: Keyring, events: mpsc::Sender<Event>) {
    let node = hello.to;
    let tell = async |event| _ = events.send(Event::Agent(node, address.clone(), event)).await;
    loop {
        let mut delay = REDIAL_DELAY;
        match Connection::dial(&address, &hello, &keyring).await {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                warn!(%node, "cannot trust an agent: {error}");
                delay = REFUSED_DELAY;
            }
            Err(error) => debug!(%node, "cannot reach an agent: {error}"),
            Ok(Connection { mut reader, mut writer }) => {
                let (outbox, mut outgoing) = mpsc::unbounded_channel();
                tell(AgentEvent::Connected(outbox)).await;
                let mut is_welcome = false;
                let listen = async {
                    loop {
                        let message = reader.next_or_silence().await?;
                        match &message {
                            ToOperator::Heartbeat => continue,
                            ToOperator::Refused(_) => delay = REFUSED_DELAY,
                            ToOperator::Welcome(_) => {
                                is_welcome = true;
                                info!(%node, "reached an agent");
                            }
                            _ => {}
                        }
                        tell(AgentEvent::Heard(message)).await;
                    }
                };
                let speak = async {
                    loop {
                        let message = timeout(HEARTBEAT_INTERVAL, outgoing.recv()).await.ok().flatten();
                        for frame in message.unwrap_or(ToAgent::Heartbeat).into_frames() {
                            transport::send(&mut writer, &frame).await?;
                        }
                    }
                };
                let ended: io::Result<()> = tokio::select! {
                    ended = listen => ended,
                    ended = speak => ended,
                };
                if let (true, Err(error)) = (is_welcome, ended) {
                    info!(%node, "lost an agent: {error}");
                    tell(AgentEvent::Lost).await;
                }
            }
        }
        sleep(delay).await;
    }
}
