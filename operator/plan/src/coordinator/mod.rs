//! Elections, membership changes and catalog writes for one cluster, as a state machine with no I/O.
//!
//! Its owner tells it what the store and the agents say, then calls [`Coordinator::step`] and carries out the
//! actions. `docs/replication.md` gives the rules.

mod copies;
mod election;
mod gauges;
mod hearing;
mod inquest;
mod ledger;
mod membership;
mod observation;
mod recovery;
mod replacement;
mod steward;
mod stops;
mod stranding;
mod tally;
#[cfg(test)]
mod tests;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use ballast_control::catalog::{Catalog, Edit, Group};
use ballast_control::messages::{Order, Refusal, Report, ToAgent, ToOperator, Vitals};
use ballast_control::{ClusterId, Epoch, Generation, GroupId, Moment, NodeId, Offset, Quorum};
pub use gauges::Gauges;
use hearing::Hearing;
use inquest::Inquest;
pub use inquest::RECOVER_WITHOUT;
use ledger::{Ledger, Stop};
pub use ledger::{StoreReply, StoreRequest, Token};
pub use observation::{Blocker, GroupHealth, NodeHealth, Observation};
use steward::{Desk, Steward};
pub use stranding::{RECOVER_ANNOTATION, RecoveryOrder, Stranding};
pub use tally::Tally;
use view::{Agent, Contact, GroupView};

/// How often [`Coordinator::step`] is due when nothing else happens.
pub const STEP_INTERVAL: Duration = Duration::from_millis(100);
/// How often every group is looked at, for the waits of [`Patience`].
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// How long a group is led before the balancer goes by its load. A short burst is no reason for an election.
const SETTLING_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug)]
pub struct Patience {
    /// How long a preferred leader must have kept up before it leads again.
    pub return_leader: Duration,
    /// How long a voter's node may be down before it loses its vote.
    pub drop_voter: Duration,
}

impl Default for Patience {
    fn default() -> Self {
        Self { return_leader: Duration::from_secs(30), drop_voter: Duration::from_secs(300) }
    }
}

#[derive(Clone, Debug)]
pub enum Action {
    Store(StoreRequest),
    Send(NodeId, ToAgent),
}

pub struct Coordinator {
    patience: Patience,
    fresh_id: ClusterId,
    ledger: Ledger,
    /// While either runs, nothing is edited or ordered. The ledger is idle during an inquest.
    inquest: Option<Inquest>,
    hearing: Option<Hearing>,
    has_heard_most: bool,
    /// The notice of its latest recovery.
    recovered: Option<String>,
    /// The store's requests under way, and those of an earlier ledger. None is made before the latter have ended.
    asked: usize,
    abandoned: usize,
    /// The last epoch that it took.
    epoch: Epoch,
    nodes: BTreeMap<NodeId, Contact>,
    groups: BTreeMap<GroupId, Tracked>,
    gauges: Gauges,
    tally: Tally,
    shunned: BTreeSet<NodeId>,
    bequests: stops::Bequests,
    recovery_order: Option<RecoveryOrder>,
    lost_node_patience: Duration,
    /// The groups that something happened to, and those whose stewards wait on the clock.
    changed: BTreeSet<GroupId>,
    busy: BTreeSet<GroupId>,
    stepped_at: Moment,
    swept_at: Moment,
    /// Some agent may lack a page.
    pages_changed: bool,
}

#[derive(Default)]
struct Tracked {
    reports: BTreeMap<NodeId, Report>,
    steward: Steward,
    waiting: Option<Blocker>,
    lag: u64,
    end: Option<Offset>,
    /// Who leads, and since when.
    reign: Option<(NodeId, Moment)>,
}

impl Coordinator {
    /// `fresh_id` is random. It becomes the cluster's id if there is no catalog yet.
    pub fn new(fresh_id: ClusterId, patience: Patience) -> Self {
        Self {
            patience,
            fresh_id,
            ledger: Ledger::new(fresh_id, None),
            inquest: None,
            hearing: Some(Hearing::TAKEOVER),
            has_heard_most: false,
            recovered: None,
            asked: 0,
            abandoned: 0,
            epoch: Epoch::default(),
            nodes: BTreeMap::new(),
            groups: BTreeMap::new(),
            gauges: Gauges::default(),
            tally: Tally::default(),
            shunned: BTreeSet::new(),
            bequests: BTreeMap::new(),
            recovery_order: None,
            lost_node_patience: Duration::MAX,
            changed: BTreeSet::new(),
            busy: BTreeSet::new(),
            stepped_at: Moment(0),
            swept_at: Moment(0),
            pages_changed: false,
        }
    }

    /// What it introduces itself to agents with, once it has claimed the catalog.
    pub fn identity(&self) -> Option<(ClusterId, Generation)> {
        self.ledger.stored().cluster().zip(self.ledger.generation())
    }

    /// Another operator has taken over, so this one does nothing more.
    pub fn is_superseded(&self) -> bool {
        self.ledger.stop() == Some(Stop::Superseded)
    }

    pub fn stored(&self) -> &Catalog {
        self.ledger.stored()
    }

    pub fn gauges(&self) -> &Gauges {
        &self.gauges
    }

    /// The catalog with the edits that are on their way, once it is all taken over and edits may be planned.
    pub fn intended(&self) -> Option<&Catalog> {
        (self.ledger.is_whole() && self.hearing.is_none()).then(|| self.ledger.intended())
    }

    /// Queues edits that were planned from [`Self::intended`].
    pub fn edit(&mut self, edits: impl IntoIterator<Item = Edit>) {
        if self.hearing.is_some() {
            return;
        }
        for mut edit in edits {
            if let (Edit::Chunks(edit), Some(generation)) = (&mut edit, self.ledger.generation()) {
                edit.number(|| {
                    self.epoch = Epoch { generation, counter: self.epoch.counter + 1 };
                    self.epoch
                });
            }
            self.tally.count(&edit, self.ledger.intended());
            self.ledger.edit(edit);
        }
    }

    pub fn store_replied(&mut self, reply: StoreReply, now: Moment) {
        if self.abandoned > 0 {
            return self.abandoned -= 1;
        }
        self.asked -= 1;
        if let Some(inquest) = &mut self.inquest {
            return inquest.store_replied(reply, now);
        }
        self.pages_changed = true;
        let Some(page) = self.ledger.reply(reply, now) else { return };
        let page = &self.ledger.stored().pages[&page];
        self.changed.extend(page.groups.keys());
        if page.cluster.is_some() {
            // One that comes back under its number has not been down all that time.
            self.nodes.retain(|node, contact| page.nodes.contains_key(node) || matches!(contact, Contact::Up(_)));
        }
        for &node in page.nodes.keys() {
            self.nodes.entry(node).or_insert(Contact::Down { since: now, was_up: false, refusal: None });
        }
    }

    /// A connection begins with a welcome or a refusal, and ends with [`Self::lost`].
    pub fn heard(&mut self, node: NodeId, message: ToOperator, now: Moment) {
        match (message, self.nodes.get_mut(&node)) {
            (ToOperator::Welcome(welcome), _) => {
                self.lost(node, now);
                self.end_outage(now);
                self.examine(&welcome);
                let agent = Agent {
                    peers: welcome.peers,
                    pages: welcome.pages,
                    applied: BTreeMap::new(),
                    replicas: 0,
                    vitals: Vitals::default(),
                    commits: Arc::default(),
                    told: None,
                };
                self.nodes.insert(node, Contact::Up(agent));
                self.pages_changed = true;
                welcome.reports.into_iter().for_each(|(group, report)| self.record(node, group, Some(report)));
            }
            (ToOperator::Refused(reason), Some(Contact::Down { refusal, .. })) => {
                *refusal = Some(reason);
                if let Refusal::Superseded(_) = reason {
                    self.ledger.outranked();
                }
            }
            (ToOperator::Reports(reports), Some(Contact::Up(_))) => {
                reports.into_iter().for_each(|(group, report)| self.record(node, group, report));
            }
            (ToOperator::Peers(peers), Some(Contact::Up(agent))) => agent.peers = peers,
            (ToOperator::Vitals(vitals), _) => self.hear_vitals(node, vitals),
            (ToOperator::Commits(commits), Some(Contact::Up(agent))) => agent.commits = commits,
            (ToOperator::Applied(applied), Some(Contact::Up(agent))) => agent.applied = applied,
            (ToOperator::Readings(mut readings), _) => {
                readings.groups.retain(|(id, _)| self.speaks_for(node, *id));
                readings.surveys.retain(|survey| self.speaks_for_shard(node, survey.shard));
                self.gauges.record(readings);
            }
            (ToOperator::Positions(positions), _) => {
                for (group, positions) in positions {
                    let lag = positions.lag.iter().map(|&(_, lag)| lag).max().unwrap_or(0);
                    self.groups
                        .entry(group)
                        .and_modify(|tracked| (tracked.lag, tracked.end) = (lag, Some(positions.end)));
                }
            }
            _ => {}
        }
    }

    pub fn lost(&mut self, node: NodeId, now: Moment) {
        if let Some(contact @ Contact::Up(_)) = self.nodes.get_mut(&node) {
            *contact = Contact::Down { since: now, was_up: true, refusal: None };
            let held = self.groups.iter_mut().filter_map(|(id, tracked)| tracked.reports.remove(&node).map(|_| id));
            self.changed.extend(held);
        }
        if self.ledger.stored().node(node).is_none() {
            self.nodes.remove(&node);
        }
    }

    pub fn step(&mut self, now: Moment) -> Vec<Action> {
        self.review(now);
        if self.is_superseded() {
            return Vec::new();
        }
        let mut actions = if mem::take(&mut self.pages_changed) { self.spread_pages() } else { Vec::new() };
        if now.since(self.swept_at) >= SWEEP_INTERVAL {
            self.swept_at = now;
            self.recover(now);
            self.replace_sole_replicas(now);
            let catalog = self.ledger.stored();
            self.groups.retain(|&id, tracked| !tracked.reports.is_empty() || catalog.group(id).is_some());
            if self.ledger.is_whole() {
                self.gauges.prune(catalog);
            }
            self.changed.extend(catalog.groups().map(|group| group.id));
        }
        if now.since(self.stepped_at) >= STEP_INTERVAL / 2 {
            self.stepped_at = now;
            self.changed.append(&mut self.busy);
        }
        let mut orders = BTreeMap::new();
        for id in mem::take(&mut self.changed) {
            if self.may_tend(id) {
                self.tend(id, now, &mut orders);
            } else {
                self.busy.insert(id);
            }
        }
        actions.extend(orders.into_iter().map(|(node, orders)| Action::Send(node, ToAgent::Orders(orders))));
        actions.extend(self.dismiss(now));
        actions.extend(self.requests(now).into_iter().map(Action::Store));
        actions
    }

    pub fn observe(&self) -> Observation {
        let catalog = self.ledger.stored();
        let now = self.stepped_at;
        let health = |group: &Group| self.groups.get(&group.id).map(|it| it.health(group, now)).unwrap_or_default();
        Observation {
            catalog: catalog.clone(),
            nodes: self.nodes.iter().map(|(&node, contact)| (node, contact.health(catalog, now))).collect(),
            groups: catalog.groups().map(|group| (group.id, health(group))).collect(),
            stranded: self.stranded(now),
            gauges: self.gauges.clone(),
            tally: self.tally,
            halted: self.halt(),
            sought: self.inquest.as_ref().map(Inquest::sought).unwrap_or_default(),
            is_provisional: self.hearing.is_some(),
            is_unconfirmed: !self.has_heard_most,
            recovered: self.recovered.clone(),
        }
    }

    /// The time in which no node was up counts for none. Or the first to return would replace those just behind it.
    fn end_outage(&mut self, now: Moment) {
        if self.nodes.values().all(|contact| matches!(contact, Contact::Down { .. })) {
            for contact in self.nodes.values_mut() {
                if let Contact::Down { since, .. } = contact {
                    *since = now;
                }
            }
        }
    }

    fn record(&mut self, node: NodeId, group: GroupId, report: Option<Report>) {
        let reports = &mut self.groups.entry(group).or_default().reports;
        let is_held = report.is_some();
        let earlier = match report {
            Some(report) => reports.insert(node, report),
            None => reports.remove(&node),
        };
        if let Some(agent) = self.nodes.get_mut(&node).and_then(Contact::agent) {
            agent.replicas = agent.replicas + usize::from(is_held) - usize::from(earlier.is_some());
        }
        self.changed.insert(group);
    }

    fn spread_pages(&mut self) -> Vec<Action> {
        // An agent with part of the catalog would tell clients that their topics do not exist.
        if self.intended().is_none() {
            return Vec::new();
        }
        let agents = self.nodes.iter_mut().filter_map(|(node, contact)| Some((node, contact.agent()?)));
        let sends = agents.filter_map(|(node, agent)| {
            let pages = self.ledger.stored().pages.iter();
            let news: Vec<_> = pages
                .filter(|&(&id, page)| {
                    agent.pages.insert(id, (page.stamp, page.version)) != Some((page.stamp, page.version))
                })
                .map(|(&id, page)| (id, page.clone()))
                .collect();
            (!news.is_empty()).then_some(Action::Send(*node, ToAgent::Pages(news)))
        });
        sends.collect()
    }

    /// Acts on a group only from its page as stamped.
    fn tend(&mut self, id: GroupId, now: Moment, orders: &mut BTreeMap<NodeId, Vec<Order>>) {
        let Some((group, generation)) = self.ledger.stored().group(id).zip(self.ledger.generation()) else { return };
        let intended = self.ledger.intended().group(id).and_then(|group| group.membership.as_ref());
        let tracked = self.groups.entry(id).or_default();
        self.epoch.generation = generation;
        let earlier = self.epoch.counter;
        let mut desk = Desk::new(&mut self.epoch, &mut self.bequests, self.patience);
        let outcome = match &group.membership {
            _ if tracked.reports.values().any(|report| report.promised.generation > generation) => {
                Err(Blocker::Electing)
            }
            Some(current) => {
                let quorum =
                    Quorum { current: current.clone(), next: intended.filter(|&next| next != current).cloned() };
                let view = GroupView {
                    group,
                    quorum,
                    reports: &tracked.reports,
                    nodes: &self.nodes,
                    shunned: &self.shunned,
                    now,
                };
                tracked.steward.tend(&view, &mut desk)
            }
            None if intended.is_some() => Err(Blocker::Founding),
            None => membership::found(group, &tracked.reports, &self.nodes, now).and_then(|founders| {
                desk.store = Some(founders);
                Err(Blocker::Founding)
            }),
        };
        tracked.waiting = outcome.err();
        // Each election takes an epoch.
        self.tally.elections += u64::from(desk.epoch.counter != earlier);
        let leader = view::leader(&tracked.reports).map(|leader| leader.member.node);
        tracked.reign = leader.map(|node| tracked.reign.filter(|reign| reign.0 == node).unwrap_or((node, now)));
        if tracked.steward.is_busy() {
            self.busy.insert(id);
        }
        for (member, command) in desk.commands {
            orders.entry(member.node).or_default().push(Order { group: id, replica: member.replica, command });
        }
        if let Some(membership) = desk.store {
            self.ledger.edit(Edit::SetMembership(id, membership));
        }
    }
}

impl Tracked {
    fn has_deposed(&self, node: NodeId) -> bool {
        let own = self.reports.get(&node);
        own.is_some_and(|own| self.reports.values().any(|other| other.promised > own.promised))
    }

    fn health(&self, group: &Group, now: Moment) -> GroupHealth {
        let leader = view::leader(&self.reports);
        let voters = group.membership.as_ref().map_or(&[][..], |members| &members.voters);
        let caught_up = leader.iter().flat_map(|leader| &leader.leadership.caught_up);
        GroupHealth {
            leader: leader.filter(|_| self.waiting.is_none()).map(|leader| leader.member.node),
            has_settled_leader: self.reign.is_some_and(|(_, since)| now.since(since) >= SETTLING_TIME),
            in_sync: caught_up.filter(|member| voters.contains(member)).map(|member| member.node).collect(),
            lag: self.lag,
            end: self.end,
            waiting: self.waiting,
            possible_loss: self.steward.possible_loss,
        }
    }
}

impl Contact {
    fn agent(&mut self) -> Option<&mut Agent> {
        if let Self::Up(agent) = self { Some(agent) } else { None }
    }

    fn health(&self, catalog: &Catalog, now: Moment) -> NodeHealth {
        match self {
            Self::Up(agent) => {
                let current = catalog.pages.iter().all(|(id, page)| agent.applied.get(id) == Some(&page.version));
                NodeHealth {
                    up: true,
                    current,
                    vitals: agent.vitals.clone(),
                    commits: agent.commits.clone(),
                    replicas: agent.replicas,
                    ..NodeHealth::default()
                }
            }
            Self::Down { since, refusal, .. } => NodeHealth {
                problem: refusal.map(|refusal| refusal.to_string()),
                down_for: Duration::from_secs(now.since(*since).as_secs()),
                ..NodeHealth::default()
            },
        }
    }
}
