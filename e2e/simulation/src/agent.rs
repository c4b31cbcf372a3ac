//! A simulated agent: real replicas on simulated disks and links.

use std::collections::BTreeMap;

use ballast_control::catalog::{Catalog, GroupKind};
use ballast_control::messages::{Order, Refusal, Report, Testimony, ToAgent, ToOperator, Vitals, Welcome};
use ballast_control::{ClusterId, Durability, Generation, GroupId, Member, Moment, NodeId, Offset, ReplicaId};
use ballast_replication::protocol::{Confirmation, Found, Io, Replica, TICK, Term, Ticket};

use crate::access::{Access, encode};
use crate::checker::Checker;
use crate::cleaner;
use crate::disk::{Change, Disk};
use crate::entries::Entry;
use crate::network::{Event, Network, Packet, Process, Wire};

/// What lies outside an agent.
pub(crate) struct Outside<'a> {
    pub(crate) network: &'a mut Network,
    pub(crate) checker: &'a mut Checker,
}

pub(crate) struct Agent {
    pub(crate) machine: Machine,
    pub(crate) copies: BTreeMap<GroupId, Holding>,
    catalog: Catalog,
    /// The catalog on its disk, the one on its way there, and the orders that wait for that.
    pub(crate) written: Catalog,
    writing: Option<Catalog>,
    held: BTreeMap<GroupId, Order>,
    generation: Generation,
    cluster: Option<ClusterId>,
}

/// What the replicas of one agent share.
pub(crate) struct Machine {
    pub(crate) node: NodeId,
    boots: u32,
    pub(crate) is_up: bool,
    pub(crate) peers: BTreeMap<NodeId, Wire>,
    pub(crate) control: Option<Wire>,
    /// When it exits, if it has been told to stop.
    pub(crate) stops_at: Option<Moment>,
    /// Its clock's speed, in thousandths of the true one.
    pub(crate) clock_rate: u64,
    pub(crate) ticket: Ticket,
    is_syncing: bool,
}

pub(crate) struct Holding {
    id: ReplicaId,
    kind: GroupKind,
    durability: Durability,
    pub(crate) disk: Disk,
    /// `None` while the agent is down.
    running: Option<Running>,
}

struct Running {
    replica: Replica,
    report: Option<Report>,
    is_ticking: bool,
    /// When each one ends.
    long_writes: Vec<Moment>,
    /// How much of its commit offset the checker has seen.
    checked: usize,
    /// Reads that wait for a round: their term, the round, and whether they missed a committed entry.
    reads: Vec<(Term, u64, bool)>,
}

impl Machine {
    pub(crate) fn process(&self) -> Process {
        Process::Agent(self.node, self.boots)
    }

    fn tell_operator(&self, message: ToOperator, network: &mut Network) {
        if let Some(wire) = self.control {
            network.send(wire, self.process(), Packet::ToOperator(self.node, message));
        }
    }
}

impl Agent {
    pub(crate) fn new(node: NodeId, network: &mut Network) -> Self {
        let machine = Machine {
            node,
            boots: 0,
            is_up: true,
            peers: BTreeMap::new(),
            control: None,
            stops_at: None,
            clock_rate: network.rng.u64(960..=1040),
            ticket: Ticket(0),
            is_syncing: false,
        };
        Self {
            machine,
            copies: BTreeMap::new(),
            catalog: Catalog::default(),
            written: Catalog::default(),
            writing: None,
            held: BTreeMap::new(),
            generation: Generation(0),
            cluster: None,
        }
    }

    pub(crate) fn crash(&mut self, network: &mut Network) {
        let process = self.machine.process();
        network.sever(|_, ends| ends.contains(&process));
        let machine = &mut self.machine;
        (machine.is_up, machine.is_syncing, machine.control) = (false, false, None);
        machine.peers.clear();
        (self.catalog, self.writing, self.held) = (self.written.clone(), None, BTreeMap::new());
        machine.stops_at = None;
        for copy in self.copies.values_mut() {
            copy.running = None;
            copy.disk.crash(copy.durability, &mut network.rng);
        }
        self.copies.retain(|_, copy| copy.disk.cached.stored.is_some());
    }

    pub(crate) fn begin_stop(&mut self, deadline: Moment, network: &mut Network) {
        self.machine.stops_at.get_or_insert(deadline);
        self.machine.tell_operator(ToOperator::Vitals(Vitals { is_stopping: true, ..Vitals::default() }), network);
    }

    pub(crate) fn begin_long_write(&mut self, group: GroupId, until: Moment, outside: &mut Outside) {
        if self.drive(group, outside, |replica, _| replica.begin_long_write()) == Some(Ok(())) {
            self.running(group).into_iter().for_each(|running| running.long_writes.push(until));
        }
    }

    pub(crate) fn wipe(&mut self) {
        self.copies.clear();
        (self.catalog, self.written, self.generation, self.cluster) = Default::default();
    }

    pub(crate) fn boot(&mut self, outside: &mut Outside) {
        (self.machine.is_up, self.machine.boots) = (true, self.machine.boots + 1);
        for (&group, copy) in &mut self.copies {
            let image = &copy.disk.cached;
            let found = image.stored.clone().map(|stored| Found {
                stored,
                commit: Offset(image.start as u64),
                lost_tail: image.lost_tail,
                grants_leases: copy.kind == GroupKind::Shard,
            });
            copy.start(group, found, &mut self.machine, outside.network);
        }
        self.place(outside);
    }

    pub(crate) fn testify(&self) -> Testimony {
        let promised = self.copies.values().filter_map(|copy| copy.running.as_ref()?.report.as_ref());
        let generation = promised.map(|report| report.promised.generation).fold(self.generation, Ord::max);
        Testimony { cluster: self.cluster, generation, pages: self.catalog.pages.clone().into_iter().collect() }
    }

    /// Answers an operator that dials it.
    pub(crate) fn greet(
        &mut self,
        wire: Wire,
        (cluster, generation): (ClusterId, Generation),
        network: &mut Network,
    ) -> ToOperator {
        if let Some(other) = self.cluster.filter(|&sworn| sworn != cluster) {
            return ToOperator::Refused(Refusal::OtherCatalog(other));
        }
        if generation < self.generation {
            return ToOperator::Refused(Refusal::Superseded(self.generation));
        }
        let earlier = self.machine.control.replace(wire);
        network.sever(|wire, _| Some(wire) == earlier);
        (self.cluster, self.generation, self.held) = (Some(cluster), generation, BTreeMap::new());
        let report = |(&group, copy): (&GroupId, &Holding)| Some((group, copy.running.as_ref()?.report.clone()?));
        ToOperator::Welcome(Welcome {
            pages: self.catalog.pages.iter().map(|(&id, page)| (id, (page.stamp, page.version))).collect(),
            edits: self.catalog.pages.iter().map(|(&id, page)| (id, page.edits)).collect(),
            peers: self.machine.peers.keys().copied().collect(),
            reports: self.copies.iter().filter_map(report).collect(),
        })
    }

    pub(crate) fn link(&mut self, node: NodeId, wire: Option<Wire>, outside: &mut Outside) {
        match wire {
            Some(wire) => self.machine.peers.insert(node, wire),
            None => self.machine.peers.remove(&node),
        };
        self.machine.tell_operator(ToOperator::Peers(self.machine.peers.keys().copied().collect()), outside.network);
        self.drive_all(outside, |replica, io| replica.link_changed(node, io));
    }

    pub(crate) fn handle(&mut self, event: Event, outside: &mut Outside) {
        match event {
            Event::Packet(wire, packet) => {
                let is_current =
                    |wire| self.machine.control == Some(wire) || self.machine.peers.values().any(|&peer| peer == wire);
                if wire.is_none_or(is_current) {
                    self.receive(packet, outside);
                }
            }
            Event::Closed(wire) => {
                self.machine.control.take_if(|control| *control == wire);
                if let Some((&node, _)) = self.machine.peers.iter().find(|&(_, &peer)| peer == wire) {
                    self.link(node, None, outside);
                }
            }
            Event::Synced(ticket) => {
                self.machine.is_syncing = false;
                self.copies.values_mut().for_each(|copy| copy.disk.sync(ticket));
                self.drive_all(outside, |replica, io| replica.synced(ticket, io));
            }
            Event::Tick(group) => {
                if let Some(running) = self.running(group) {
                    running.is_ticking = false;
                }
                self.drive(group, outside, |replica, io| replica.tick(io));
            }
            Event::Room(group, node) => _ = self.drive(group, outside, |replica, io| replica.room(node, io)),
            Event::SnapshotEnded(group, node) => {
                self.drive(group, outside, |replica, io| replica.snapshot_ended(node, io));
            }
            Event::CatalogWritten => {
                self.written = self.writing.take().expect("one write runs at a time");
                self.write_catalog(outside.network);
                std::mem::take(&mut self.held).into_values().for_each(|order| self.obey(order, outside));
            }
            Event::StoreReply(_) | Event::Testified(..) | Event::Step => unreachable!("only operators get these"),
        }
    }

    /// A client's write. Returns where the log then ends.
    pub(crate) fn write(&mut self, group: GroupId, entry: Entry, outside: &mut Outside) -> Option<Offset> {
        self.drive(group, outside, |replica, io| replica.append(encode(&[entry]), io).ok().map(|()| io.end()))?
    }

    /// A client's strong read.
    pub(crate) fn read(&mut self, group: GroupId, trust_lease: bool, outside: &mut Outside) -> Option<()> {
        let trust_lease = trust_lease && self.copies.get(&group)?.kind == GroupKind::Shard;
        let replica = &self.running(group)?.replica;
        let (term, is_stale) = (replica.serving()?, replica.commit() < outside.checker.committed(group));
        match self.drive(group, outside, |replica, io| replica.confirm(trust_lease, io))?.ok()? {
            Confirmation::Leased => outside.checker.read(group, is_stale, "a read under a lease"),
            Confirmation::AfterRound(round) => self.running(group)?.reads.push((term, round, is_stale)),
        }
        // A lone voter has confirmed its round already, and no event may follow.
        self.drive(group, outside, |_, _| {})
    }

    pub(crate) fn compact(&mut self, group: GroupId, outside: &mut Outside) {
        // The checker looks at the whole log again.
        self.running(group).into_iter().for_each(|running| running.checked = 0);
        self.drive(group, outside, cleaner::pass);
    }

    /// As a shard does, with no floor.
    pub(crate) fn trim(&mut self, group: GroupId, outside: &mut Outside) {
        self.drive(group, outside, |replica, io| io.change(Change::Trim(replica.commit().0 as usize)));
    }

    /// Finds rot as a consumer's read would.
    pub(crate) fn scrub(&mut self, group: GroupId, outside: &mut Outside) {
        self.drive(group, outside, |replica, io| {
            io.disk.cached.rot.inspect(|&rot| replica.damaged(Offset(rot as u64), io));
        });
    }

    pub(crate) fn replica(&self, group: GroupId) -> Option<&Replica> {
        Some(&self.copies.get(&group)?.running.as_ref()?.replica)
    }

    pub(crate) fn has_waiting_reads(&self, group: GroupId) -> bool {
        self.copies.get(&group).and_then(|copy| copy.running.as_ref()).is_some_and(|running| !running.reads.is_empty())
    }

    fn running(&mut self, group: GroupId) -> Option<&mut Running> {
        self.copies.get_mut(&group)?.running.as_mut()
    }

    fn receive(&mut self, packet: Packet, outside: &mut Outside) {
        match packet {
            Packet::Peer(from, group, message, entries) => {
                self.drive(group, outside, |replica, io| replica.receive(from, message, entries, io));
            }
            Packet::Snapshot(group, epoch, entries) => {
                self.drive(group, outside, |replica, io| {
                    let at = Offset(entries.len() as u64);
                    io.arrived = entries;
                    replica.snapshot_arrived(epoch, at, io);
                });
            }
            Packet::ToAgent(ToAgent::Pages(pages)) => {
                self.catalog.pages.extend(pages);
                self.write_catalog(outside.network);
                self.place(outside);
            }
            Packet::ToAgent(ToAgent::Orders(orders)) => orders.into_iter().for_each(|order| self.obey(order, outside)),
            Packet::ToAgent(ToAgent::Dismissal(_)) => {
                outside.checker.reach("a dismissed node");
                self.machine.stops_at = self.machine.stops_at.map(|_| outside.network.now);
            }
            Packet::ToAgent(_) | Packet::ToOperator(..) => {}
        }
    }

    fn write_catalog(&mut self, network: &mut Network) {
        if self.writing.is_none() && self.written != self.catalog {
            self.writing = Some(self.catalog.clone());
            let time = network.up_to(network.catalog_lag);
            network.schedule(time, self.machine.process(), Event::CatalogWritten);
        }
    }

    fn obey(&mut self, order: Order, outside: &mut Outside) {
        if order.awaits_disk(&self.catalog, &self.written) {
            self.held.insert(order.group, order);
        } else if self.copies.get(&order.group).is_some_and(|copy| copy.id == order.replica) {
            self.drive(order.group, outside, |replica, io| replica.obey(order.command, io));
        }
    }

    fn place(&mut self, outside: &mut Outside) {
        for record in self.catalog.clone().groups() {
            if record.replicas.contains(&self.machine.node) && !self.copies.contains_key(&record.id) {
                let id = ReplicaId(outside.network.rng.u64(..));
                let mut copy = Holding {
                    id,
                    kind: record.kind,
                    durability: record.durability,
                    disk: Disk::default(),
                    running: None,
                };
                copy.start(record.id, None, &mut self.machine, outside.network);
                self.copies.insert(record.id, copy);
            }
            self.drive(record.id, outside, |replica, io| replica.place_on(&record.replicas, io));
        }
    }

    fn drive_all(&mut self, outside: &mut Outside, event: impl Fn(&mut Replica, &mut Access)) {
        for group in self.copies.keys().copied().collect::<Vec<_>>() {
            self.drive(group, outside, &event);
        }
    }

    pub(crate) fn drive<T>(
        &mut self,
        group: GroupId,
        outside: &mut Outside,
        event: impl FnOnce(&mut Replica, &mut Access) -> T,
    ) -> Option<T> {
        let Holding { durability, disk, running, .. } = self.copies.get_mut(&group)?;
        let Running { replica, report, is_ticking, long_writes, checked, reads } = running.as_mut()?;
        let (machine, network) = (&mut self.machine, &mut *outside.network);
        let io = &mut Access {
            group,
            durability: *durability,
            disk,
            machine,
            network,
            arrived: Vec::new(),
            has_read: false,
        };
        let now = io.network.now;
        long_writes.extract_if(.., |end| *end <= now).for_each(|_| replica.end_long_write(io));
        let result = event(replica, io);
        cleaner::trim(replica, io);

        let (process, latest) = (io.machine.process(), replica.report(io));
        outside.checker.replica(group, process, replica, latest.as_ref(), io.disk, checked);
        reads.retain(|&(term, ..)| replica.in_charge() == Ok(term));
        for (_, _, is_stale) in reads.extract_if(.., |(_, round, _)| *round <= replica.confirmed_round()) {
            outside.checker.read(group, is_stale, "a confirmed read");
        }
        if *report != latest {
            io.machine.tell_operator(ToOperator::Reports(vec![(group, latest.clone())]), io.network);
            *report = latest;
        }
        if replica.needs_tick(io) && !std::mem::replace(is_ticking, true) {
            io.network.schedule(TICK, process, Event::Tick(group));
        }
        if replica.awaited_ticket().is_some() && !std::mem::replace(&mut io.machine.is_syncing, true) {
            io.network.soon(process, Event::Synced(io.machine.ticket));
        }
        if let Some(ending) = replica.ending() {
            outside.checker.ended(group, ending);
            self.copies.remove(&group);
            self.place(outside);
        }
        Some(result)
    }
}

impl Holding {
    fn start(&mut self, group: GroupId, found: Option<Found>, machine: &mut Machine, network: &mut Network) {
        let (me, incarnation) = (Member { node: machine.node, replica: self.id }, network.rng.u64(..));
        let (durability, disk) = (self.durability, &mut self.disk);
        let io = &mut Access { group, durability, disk, machine, network, arrived: Vec::new(), has_read: false };
        let replica = match found {
            Some(found) => Replica::recover(me, found, incarnation, io),
            None => Replica::create(me, incarnation, io),
        };
        self.running = Some(Running {
            replica,
            report: None,
            is_ticking: false,
            long_writes: Vec::new(),
            checked: 0,
            reads: Vec::new(),
        });
    }
}
