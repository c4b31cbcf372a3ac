//! Virtual time, and connections that deliver in order until they break.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem::{Discriminant, discriminant};
use std::time::Duration;

use ballast_control::messages::{Testimony, ToAgent, ToOperator};
use ballast_control::{Epoch, GroupId, Moment, NodeId};
use ballast_plan::coordinator::{StoreReply, StoreRequest};
use ballast_replication::protocol::{LeaderMessage, Message, Ticket};
use bytes::Bytes;
use fastrand::Rng;

use crate::entries::Entry;
use crate::faults::Place;

/// One run of an agent or an operator. A restart makes a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Process {
    Agent(NodeId, u32),
    Operator(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Wire(usize);

#[derive(Clone, Debug)]
pub(crate) enum Packet {
    Peer(NodeId, GroupId, Message, Bytes),
    Snapshot(GroupId, Epoch, Vec<Entry>),
    ToAgent(ToAgent),
    ToOperator(NodeId, ToOperator),
}

#[derive(Clone, Debug)]
pub(crate) enum Event {
    /// With no wire, a stray copy of a packet from long ago.
    Packet(Option<Wire>, Packet),
    /// The process learns that a connection has broken.
    Closed(Wire),
    Synced(Ticket),
    Tick(GroupId),
    Room(GroupId, NodeId),
    SnapshotEnded(GroupId, NodeId),
    CatalogWritten,
    StoreReply(StoreReply),
    /// With the number of the inquest that asked.
    Testified(u32, NodeId, Testimony),
    Step,
}

pub(crate) enum Due {
    At(Process, Event),
    /// A request reaches the API server. Its sender may no longer be listening.
    Store(Option<Process>, StoreRequest),
}

struct Connection {
    ends: [Process; 2],
    is_broken: bool,
    /// When the last packet to each end arrives.
    busy_until: [Moment; 2],
}

pub(crate) struct Network {
    pub(crate) rng: Rng,
    pub(crate) now: Moment,
    /// How many in a thousand delays are long, and how many packets stray.
    pub(crate) slowness: u32,
    pub(crate) strays: u32,
    /// How many in a thousand reads from a log fill the link that they are for.
    pub(crate) congestion: u32,
    /// At most how many milliseconds an agent takes to write its catalog.
    pub(crate) catalog_lag: u64,
    /// The last event sent an order or a report.
    pub(crate) is_eventful: bool,
    agenda: BTreeMap<(Moment, u64), Due>,
    scheduled: u64,
    connections: Vec<Connection>,
    intact: BTreeSet<Wire>,
    last_sent: HashMap<(Place, GroupId, Discriminant<LeaderMessage>), Packet>,
}

impl Network {
    pub(crate) fn new(rng: Rng) -> Self {
        let (agenda, connections, intact, last_sent) = Default::default();
        Self {
            rng,
            now: Moment(1 << 40),
            slowness: 0,
            strays: 0,
            congestion: 100,
            catalog_lag: 4,
            is_eventful: false,
            agenda,
            scheduled: 0,
            connections,
            intact,
            last_sent,
        }
    }

    pub(crate) fn chance(&mut self, per_thousand: u32) -> bool {
        self.rng.u32(..1000) < per_thousand
    }

    pub(crate) fn up_to(&mut self, milliseconds: u64) -> Duration {
        Duration::from_micros(self.rng.u64(..=milliseconds * 1000))
    }

    pub(crate) fn delay(&mut self) -> Duration {
        let limit = if self.chance(self.slowness) { 600 } else { 4 };
        self.up_to(limit)
    }

    pub(crate) fn schedule_at(&mut self, time: Moment, due: Due) {
        self.scheduled += 1;
        self.agenda.insert((time, self.scheduled), due);
    }

    pub(crate) fn schedule(&mut self, after: Duration, process: Process, event: Event) {
        self.schedule_at(self.now + after, Due::At(process, event));
    }

    pub(crate) fn soon(&mut self, process: Process, event: Event) {
        let delay = self.delay();
        self.schedule(delay, process, event);
    }

    pub(crate) fn defer(&mut self, until: Moment, process: Process, event: Event) {
        self.schedule_at(until, Due::At(process, event));
    }

    /// Moves time to the next event, or to `limit`.
    pub(crate) fn next(&mut self, limit: Moment) -> Option<Due> {
        let next = self.agenda.first_entry().filter(|next| next.key().0 <= limit);
        self.now = next.as_ref().map_or(limit, |next| next.key().0);
        Some(next?.remove())
    }

    pub(crate) fn connect(&mut self, ends: [Process; 2]) -> Wire {
        let wire = Wire(self.connections.len());
        self.connections.push(Connection { ends, is_broken: false, busy_until: [self.now; 2] });
        self.intact.insert(wire);
        wire
    }

    pub(crate) fn is_broken(&self, wire: Wire) -> bool {
        self.connections[wire.0].is_broken
    }

    pub(crate) fn send(&mut self, wire: Wire, from: Process, packet: Packet) {
        let arrival = self.now + self.delay();
        let connection = &mut self.connections[wire.0];
        let side = usize::from(connection.ends[0] == from);
        let (to, arrival) = (connection.ends[side], arrival.max(connection.busy_until[side]));
        connection.busy_until[side] = arrival;
        self.is_eventful |=
            matches!(packet, Packet::ToAgent(ToAgent::Orders(_)) | Packet::ToOperator(_, ToOperator::Reports(_)));
        let may_stray = matches!(packet, Packet::Peer(..) | Packet::ToAgent(ToAgent::Orders(_)));
        if may_stray && self.chance(self.strays) {
            let lateness = self.up_to(3000);
            self.schedule(lateness, to, Event::Packet(None, packet.clone()));
        }
        // A stray misleads most where it arrives just ahead of the answer that is awaited.
        if let Packet::Peer(_, group, Message::FromLeader(_, message), _) = &packet
            && let Some(echo) = self.last_sent.insert((Place::of(to), *group, discriminant(message)), packet.clone())
            && !matches!(message, LeaderMessage::Append { .. })
            && self.chance(self.strays)
        {
            self.schedule_at(arrival, Due::At(to, Event::Packet(None, echo)));
        }
        self.schedule_at(arrival, Due::At(to, Event::Packet(Some(wire), packet)));
    }

    /// Drops what is in flight. Each end finds out in its own time: at once, or after a silence.
    pub(crate) fn sever(&mut self, matches: impl Fn(Wire, [Process; 2]) -> bool) {
        self.sever_unnoticed(None, matches);
    }

    /// The same, but one process notices nothing until a given time.
    pub(crate) fn sever_unnoticed(
        &mut self,
        oblivious: Option<(Process, Moment)>,
        matches: impl Fn(Wire, [Process; 2]) -> bool,
    ) {
        let wires: Vec<_> = self.intact.extract_if(.., |&wire| matches(wire, self.connections[wire.0].ends)).collect();
        for wire in wires {
            self.connections[wire.0].is_broken = true;
            for end in self.connections[wire.0].ends {
                let silence = if self.rng.bool() { self.up_to(1500) } else { self.delay() };
                let late = oblivious.filter(|&(process, _)| process == end).map(|(_, until)| until);
                self.defer(late.unwrap_or(self.now + silence), end, Event::Closed(wire));
            }
        }
    }
}
