//! Orders of events after which a group must not be left waiting. The simulation checks safety.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use ballast_control::messages::{Charter, Command, Standing};
use ballast_control::{Epoch, Generation, Member, Membership, Moment, NodeId, Offset, Quorum, Rank, ReplicaId};
use bytes::Bytes;

use super::{
    AppendFailed, Confirmation, Damaged, FollowerMessage, Io, LeaderMessage, Message, Replica, Stored, TICK, Ticket,
};

const EPOCH: Epoch = Epoch { generation: Generation(1), counter: 1 };

/// Nodes that all reach each other. They share `end`, so only a group of one may append.
#[derive(Default)]
struct World {
    end: Offset,
    now: Moment,
    sender: NodeId,
    messages: VecDeque<(NodeId, NodeId, Message)>,
    /// How many more reads the throttle passes.
    permits: usize,
}

impl Io for World {
    fn now(&self) -> Moment {
        self.now
    }

    fn start(&self) -> Offset {
        Offset(0)
    }

    fn end(&self) -> Offset {
        self.end
    }

    fn store(&mut self, _: &Stored) -> Ticket {
        Ticket(1)
    }

    fn append(&mut self, entries: Bytes) -> Result<Option<Ticket>, AppendFailed> {
        self.end = self.end + entries.len() as u64;
        Ok(None)
    }

    fn read(&mut self, from: Offset) -> Result<(Bytes, Offset), Damaged> {
        Ok((Bytes::from_static(&[0]), from + 1))
    }

    fn truncate(&mut self, _: Offset) -> Ticket {
        unreachable!("the logs are empty")
    }

    fn set_aside(&mut self, _: Offset) -> Ticket {
        unreachable!("the logs are empty")
    }

    fn clear(&mut self) -> Ticket {
        unreachable!("the logs are empty")
    }

    fn install_snapshot(&mut self, _: Offset) -> Ticket {
        unreachable!("the logs are empty")
    }

    fn reaches(&self, _: NodeId) -> bool {
        true
    }

    fn has_room(&mut self, _: NodeId) -> bool {
        true
    }

    fn may_copy(&mut self, _: NodeId, _: Range<Offset>) -> bool {
        self.permits.checked_sub(1).inspect(|&left| self.permits = left).is_some()
    }

    fn send(&mut self, node: NodeId, message: Message, _: Bytes) {
        self.messages.push_back((self.sender, node, message));
    }

    fn send_snapshot(&mut self, _: NodeId, _: Epoch) {
        unreachable!("the logs are empty")
    }
}

#[derive(Default)]
struct Group {
    replicas: BTreeMap<NodeId, Replica>,
    world: World,
}

fn member(node: u32) -> Member {
    Member { node: NodeId(node), replica: ReplicaId(node.into()) }
}

fn quorum(voters: u32) -> Quorum {
    Quorum::settled(Membership::new((0..voters).map(member), 1))
}

impl Group {
    /// Node 0 leads.
    fn with_voters(voters: u32) -> Self {
        let (mut group, nodes) = (Self::default(), Vec::from_iter((0..voters).map(NodeId)));
        (0..voters).for_each(|node| group.create(node, &nodes));
        group.obey(Command::Fence { epoch: EPOCH });
        group.obey(Command::Appoint {
            epoch: EPOCH,
            rank: Rank::default(),
            floor: Offset(0),
            kafka_epoch: 0,
            quorum: quorum(voters),
            charter: Charter::default(),
        });
        group
    }

    fn create(&mut self, node: u32, placed_on: &[NodeId]) {
        self.replicas.insert(NodeId(node), Replica::create(member(node), 0, &mut self.world));
        self.drive(node, |replica, io| replica.place_on(placed_on, io));
    }

    /// Passes on one event, and all the syncs and messages that follow from it.
    fn drive<T>(&mut self, node: u32, event: impl FnOnce(&mut Replica, &mut World) -> T) -> T {
        self.world.sender = NodeId(node);
        let replica = self.replicas.get_mut(&NodeId(node)).unwrap();
        let result = event(replica, &mut self.world);
        while let Some(ticket) = replica.awaited_ticket() {
            replica.synced(ticket, &mut self.world);
        }
        self.deliver();
        result
    }

    fn deliver(&mut self) {
        while let Some((from, to, message)) = self.world.messages.pop_front() {
            if self.replicas.contains_key(&to) {
                self.drive(to.0, |replica, io| replica.receive(from, message, Bytes::new(), io));
            }
        }
    }

    fn obey(&mut self, command: Command) {
        self.drive(0, |leader, io| leader.obey(command, io));
    }

    fn confirms_a_read(&mut self) -> bool {
        let confirmation = self.drive(0, |leader, io| leader.confirm(false, io));
        confirmation == Ok(Confirmation::AfterRound(self.replicas[&NodeId(0)].confirmed_round()))
    }
}

#[test]
fn reads_are_confirmed_after_every_follower_has_rejoined() {
    let mut group = Group::with_voters(3);
    assert!(group.confirms_a_read());
    for follower in [1, 2] {
        group.drive(follower, |replica, io| replica.link_changed(NodeId(0), io));
        group.drive(0, |leader, io| leader.link_changed(NodeId(follower), io));
    }
    assert!(group.confirms_a_read());
}

#[test]
fn reads_are_confirmed_by_a_voter_that_joined_after_the_last_one() {
    let (mut group, nodes) = (Group::with_voters(1), [NodeId(0), NodeId(1)]);
    assert!(group.confirms_a_read());
    group.drive(0, |leader, io| leader.place_on(&nodes, io));
    group.create(1, &nodes);
    group.obey(Command::Reconfigure { epoch: EPOCH, sequence: 1, quorum: quorum(2) });
    assert!(group.confirms_a_read());
}

#[test]
fn a_leader_that_is_being_moved_finds_a_replica_that_was_created_late() {
    let (mut group, nodes) = (Group::with_voters(1), [NodeId(1)]);
    group.drive(0, |leader, io| leader.place_on(&nodes, io));
    group.create(1, &nodes);
    while group.replicas[&NodeId(0)].needs_tick(&group.world) {
        assert!(group.world.now < Moment(0) + Duration::from_secs(10), "the leader never comes to rest");
        group.world.now = group.world.now + TICK;
        group.drive(0, |leader, io| leader.tick(io));
    }
    let report = group.replicas[&NodeId(1)].report(&group.world).unwrap();
    assert_eq!(report.standing, Standing::Following { leader: NodeId(0) });
}

#[test]
fn a_reader_holds_purging_back_until_it_moves_on_or_its_term_ends() {
    let mut group = Group::with_voters(1);
    group.drive(0, |leader, io| leader.append(Bytes::from_static(&[0; 9]), io)).unwrap();
    for (replayed, limit) in [(4, 4), (12, 9), (0, 0)] {
        group.drive(0, |leader, _| leader.spare_from(Offset(replayed)));
        assert_eq!(group.replicas[&NodeId(0)].purge_limit(), Offset(limit));
    }
    let (epoch, rank) = (Epoch { counter: 2, ..EPOCH }, Rank { synced: EPOCH, end: Offset(9) });
    group.obey(Command::Fence { epoch });
    group.obey(Command::Appoint {
        epoch,
        rank,
        floor: Offset(0),
        kafka_epoch: 1,
        quorum: quorum(1),
        charter: Charter::default(),
    });
    assert_eq!(group.replicas[&NodeId(0)].purge_limit(), Offset(9));
}

/// A leader of one with five entries, and an empty replica on node 1 that has just joined.
fn joined_by_a_learner() -> (Replica, World) {
    let mut group = Group::with_voters(1);
    group.drive(0, |leader, io| leader.append(Bytes::from_static(&[0; 5]), io)).unwrap();
    group.drive(0, |leader, io| leader.place_on(&[NodeId(0), NodeId(1)], io));
    let (mut leader, mut io) = (group.replicas.remove(&NodeId(0)).unwrap(), group.world);
    join(&mut leader, 0, &mut io);
    (leader, io)
}

fn join(leader: &mut Replica, end: u64, io: &mut World) {
    let joined = FollowerMessage::Joined { end: Offset(end), durable: Offset(end), floor: Offset(0), suspect: None };
    leader.receive(NodeId(1), Message::FromFollower(EPOCH, member(1).replica, joined), Bytes::new(), io);
}

/// Where the entries start that are sent with this many permits.
fn copied(leader: &mut Replica, permits: usize, io: &mut World) -> Vec<u64> {
    io.permits = permits;
    leader.room(NodeId(1), io);
    let start = |(_, _, message)| match message {
        Message::FromLeader(_, LeaderMessage::Append { from, .. }) => Some(from.0),
        _ => None,
    };
    io.messages.drain(..).filter_map(start).collect()
}

#[test]
fn only_the_backlog_of_a_learner_is_throttled_and_commits_go_on() {
    let (mut leader, mut io) = joined_by_a_learner();
    assert_eq!(copied(&mut leader, 0, &mut io), [0; 0]);
    assert_eq!(copied(&mut leader, 2, &mut io), [0, 1]);
    leader.append(Bytes::from_static(&[0; 3]), &mut io).unwrap();
    assert_eq!(leader.commit(), Offset(8));

    // As after a snapshot, which must not make a backlog of what was written meanwhile.
    leader.receive(NodeId(1), Message::Rejoin, Bytes::new(), &mut io);
    join(&mut leader, 3, &mut io);
    assert_eq!(copied(&mut leader, 2, &mut io), [3, 4, 5, 6, 7]);
}

#[test]
fn a_voter_is_never_throttled() {
    let (mut leader, mut io) = joined_by_a_learner();
    leader.obey(Command::Reconfigure { epoch: EPOCH, sequence: 1, quorum: quorum(2) }, &mut io);
    assert_eq!(copied(&mut leader, 0, &mut io), [0, 1, 2, 3, 4]);
}
