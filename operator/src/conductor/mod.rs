//! Runs one cluster's coordinator: the I/O between it, the page store and the agents. Both shells use it.

mod calls;
mod publisher;
mod rounds;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::mem;
use std::sync::Arc;

use ballast_control::catalog::{Catalog, Edit, Node, PageId};
use ballast_control::clock::wall_clock;
use ballast_control::messages::{Caller, Hello, INQUIRY, Testimony, ToAgent, ToOperator};
use ballast_control::transport::Keyring;
use ballast_control::{ClusterId, Generation, Moment, NodeId, ids};
pub use ballast_plan::coordinator::Token;
use ballast_plan::coordinator::{
    Action, Coordinator, Observation, Patience, RECOVER_WITHOUT, RecoveryOrder, StoreReply,
};
use ballast_plan::{Declared, Outlook, Reception, Slot, catalog_edits};
use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::sleep;
use tracing::{Instrument, info_span};

use self::publisher::Publisher;
use self::rounds::Rounds;

const QUEUED_EVENTS: usize = 256;

/// Where a catalog's pages are kept. Every call must end in bounded time.
pub trait PageStore: Send + Sync + 'static {
    fn list(&self) -> impl Future<Output = anyhow::Result<Vec<(PageId, Token, Vec<u8>)>>> + Send;

    /// The nodes that may have data on a disk, whatever the catalog says. Never from a cache.
    fn volumes(&self) -> impl Future<Output = anyhow::Result<Vec<Slot>>> + Send;

    /// Never from a cache. The bytes of a damaged page are any that do not decode.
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
            stage: (None, false),
            is_listing_volumes: false,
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
    Volumes(Vec<Slot>),
    /// What a round of the balancer wants.
    Planned(Vec<Edit>),
    /// From the node that was dialed at this address.
    Agent(NodeId, Arc<str>, AgentEvent),
}

enum AgentEvent {
    Connected(mpsc::UnboundedSender<ToAgent>),
    Heard(ToOperator),
    Lost,
    Testified(Testimony),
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
    /// Whose operator the coordinator was when last looked at, and whether it took edits.
    stage: (Option<(ClusterId, Generation)>, bool),
    is_listing_volumes: bool,
}

impl<S: PageStore> Shell<S> {
    async fn run(mut self, mut inbox: mpsc::Receiver<Event>, mut wishes: watch::Receiver<Option<Arc<Declared>>>) {
        let (mut events, mut must_plan) = (Vec::new(), false);
        while !self.coordinator.is_superseded() {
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
                declared.clone().map(|declared| without_guesses(declared, self.coordinator.stored()))
            };
            self.coordinator.recover_without(declared.as_ref().and_then(|it| it.annotation(RECOVER_WITHOUT)));
            self.coordinator.order_recovery(declared.as_ref().and_then(|it| RecoveryOrder::of(it, wall_clock())));
            if must_plan {
                self.dial_nodes(declared.as_deref(), now);
                if let Some(declared) = &declared {
                    self.coordinator.shun(&declared.shunned);
                    self.coordinator.give_up_nodes_after(declared.cluster.spec.lost_node_patience());
                }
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
            must_plan |= self.follow_coordinator(now);
            self.publisher.publish(&self.coordinator, now);
            if let Some(round) = declared.and_then(|declared| self.rounds.begin(declared, &self.coordinator, now)) {
                let events = self.events.clone();
                self.tasks.spawn(async move { _ = events.send(Event::Planned(round.await)).await });
            }
            while self.tasks.try_join_next().is_some() {}
        }
        self.tasks.shutdown().await;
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
            Event::Volumes(volumes) => {
                self.is_listing_volumes = false;
                return self.coordinator.found_volumes(volumes);
            }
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
            AgentEvent::Testified(testimony) => self.coordinator.testified(node, testimony),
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
            wall_clock: wall_clock(),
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
            self.coordinator.edit(edits.into_iter().map(|edit| edit.dated(wall_clock())));
        }
    }

    /// Keeps up with the coordinator as it opens the catalog or gives it up. Returns whether it has done either.
    fn follow_coordinator(&mut self, now: Moment) -> bool {
        if self.coordinator.lacks_volumes() && !mem::replace(&mut self.is_listing_volumes, true) {
            let (store, events) = (self.store.clone(), self.events.clone());
            let task = async move { _ = events.send(Event::Volumes(calls::list_volumes(&*store).await)).await };
            self.tasks.spawn(task.in_current_span());
        }
        let stage = (self.coordinator.identity(), self.coordinator.intended().is_some());
        let before = mem::replace(&mut self.stage, stage);
        if before.0 != stage.0 {
            mem::take(&mut self.dials).into_values().for_each(|dial| dial.task.abort());
            self.reception = Reception::default();
            self.dial_nodes(None, now);
        }
        if before != stage {
            self.publisher.changed_at.get_or_insert(now);
        }
        before != stage
    }

    /// A declared address goes first: the catalog's may be old, and is not edited before the agents have been heard.
    fn dial_nodes(&mut self, declared: Option<&Declared>, now: Moment) {
        let (identity, catalog) = (self.coordinator.identity(), self.coordinator.stored().clone());
        let is_due = |node: &&Node| catalog.node(node.id).is_some() || self.coordinator.lacks_testimony(node.id);
        let nodes = catalog.nodes().chain(declared.iter().flat_map(|declared| &declared.nodes).filter(is_due));
        let addresses: BTreeMap<_, _> = nodes.map(|node| (node.id, node.peer_address.as_str())).collect();
        let is_outdated = |id: &NodeId, dial: &mut Dial| addresses.get(id) != Some(&&*dial.address);
        for (id, dial) in self.dials.extract_if(.., is_outdated).collect::<Vec<_>>() {
            dial.task.abort();
            self.lose(id, now);
        }
        for (id, address) in addresses {
            let Entry::Vacant(entry) = self.dials.entry(id) else { continue };
            let (cluster, generation) = identity.unwrap_or((ClusterId::default(), INQUIRY));
            let hello =
                Hello { cluster, cluster_name: self.cluster_name.clone(), to: id, from: Caller::Operator(generation) };
            let (address, keyring, events) = (Arc::<str>::from(address), self.keyring.clone(), self.events.clone());
            let task = match identity {
                Some(_) => {
                    self.tasks.spawn(calls::keep_connected(address.clone(), hello, keyring, events).in_current_span())
                }
                None => self.tasks.spawn(calls::inquire(address.clone(), hello, keyring, events).in_current_span()),
            };
            entry.insert(Dial { address, task, outbox: None });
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
                let task = async move { _ = events.send(Event::Store(calls::ask(&*store, request).await)).await };
                self.tasks.spawn(task.in_current_span());
            }
        }
    }
}

/// While the catalog was lost, a shell may have given a node another place or id than the one that it turns out to have.
fn without_guesses(mut declared: Arc<Declared>, catalog: &Catalog) -> Arc<Declared> {
    let is_guess = |node: &Node| match catalog.node(node.id) {
        Some(known) => Slot::of(known) != Slot::of(node),
        None => catalog.nodes().any(|known| Slot { id: node.id, ..Slot::of(known) } == Slot::of(node)),
    };
    if declared.nodes.iter().any(is_guess) {
        Arc::make_mut(&mut declared).nodes.retain(|node| !is_guess(node));
    }
    declared
}
