//! The election and membership planners, on one group with voters on nodes 0, 1 and 2.

mod recovering;
mod stopping;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ballast_control::catalog::{Group, GroupKind, Placer};
use ballast_control::messages::{Command, Leadership, Report, Standing, ToOperator, Welcome};
use ballast_control::{
    ClusterId, Durability, Epoch, Generation, GroupId, Member, Membership, Moment, NodeId, Offset, OwnerId, Quorum,
    Rank, ReplicaId,
};

use super::election::{self, Preference};
use super::steward::{Desk, Steward};
use super::view::{self, Agent, Contact, GroupView};
use super::{Blocker, Coordinator, Patience, membership};

const EPOCH: Epoch = Epoch { generation: Generation(1), counter: 5 };

/// What each node reports, from node 0 on. `None` is a node that has been down since time began.
type Reports<'a> = &'a [Option<Report>];

struct Scene {
    group: Group,
    reports: BTreeMap<NodeId, Report>,
    nodes: BTreeMap<NodeId, Contact>,
    shunned: BTreeSet<NodeId>,
}

impl Scene {
    /// The nodes that are up all reach each other.
    fn new(reports: Reports) -> Self {
        let all = (0..).map(NodeId).zip(reports);
        let reports: BTreeMap<_, _> = all.clone().filter_map(|(node, report)| Some((node, report.clone()?))).collect();
        let contact = |is_up| match is_up {
            true => Contact::Up(Agent {
                peers: reports.keys().copied().collect(),
                pages: [].into(),
                applied: [].into(),
                replicas: 1,
                vitals: Default::default(),
                commits: Default::default(),
                told: None,
            }),
            false => Contact::Down { since: Moment(0), was_up: false, refusal: None },
        };
        let group = Group {
            id: GroupId { owner: OwnerId(1), index: 0 },
            kind: GroupKind::Partition,
            durability: Durability::Disk,
            replicas: [0, 1, 2].map(NodeId).into(),
            moved_from: Vec::new(),
            placer: Placer::Balancer,
            min_in_sync: 2,
            membership: Some(voters(&[0, 1, 2])),
            recovery: None,
            shard_kind: Default::default(),
        };
        let nodes = all.map(|(node, report)| (node, contact(report.is_some()))).collect();
        Self { group, nodes, reports, shunned: BTreeSet::new() }
    }

    fn view(&self, seconds: u64) -> GroupView<'_> {
        let (quorum, now) = (Quorum::settled(voters(&[0, 1, 2])), Moment(0) + Duration::from_secs(seconds));
        GroupView {
            group: &self.group,
            quorum,
            reports: &self.reports,
            nodes: &self.nodes,
            shunned: &self.shunned,
            now,
        }
    }
}

/// Every node's replica has the same id, unless it was wiped.
fn member(node: u32) -> Member {
    Member { node: NodeId(node), replica: ReplicaId(1) }
}

fn voters(nodes: &[u32]) -> Membership {
    Membership::new(nodes.iter().copied().map(member), 2)
}

fn report(standing: Standing) -> Option<Report> {
    Some(Report { replica: ReplicaId(1), promised: EPOCH, suspect: false, standing, rank: None })
}

fn adrift() -> Option<Report> {
    report(Standing::Adrift)
}

fn newborn() -> Option<Report> {
    adrift().map(|report| Report { promised: Epoch::default(), ..report })
}

fn wiped() -> Option<Report> {
    newborn().map(|report| Report { replica: ReplicaId(2), ..report })
}

fn following() -> Option<Report> {
    report(Standing::Following { leader: NodeId(0) })
}

fn leading(caught_up: &[u32]) -> Option<Report> {
    let caught_up = caught_up.iter().copied().map(member).collect();
    let leadership =
        Leadership { kafka_epoch: 0, serving: true, stalled: false, sequence: 0, change: None, caught_up, heir: None };
    report(Standing::Leading(leadership))
}

fn fenced(synced: u64, end: u64) -> Option<Report> {
    let rank = Rank { synced: Epoch { counter: synced, ..EPOCH }, end: Offset(end) };
    report(Standing::Fenced { rank, kafka_epoch: synced as i32 - 1, floor: (rank.synced, Offset(0)) })
}

fn suspect(synced: u64, end: u64) -> Option<Report> {
    fenced(synced, end).map(|report| Report { suspect: true, ..report })
}

#[test]
fn an_election_is_due_only_when_the_leader_cannot_go_on() {
    let promised_later = adrift().map(|report| Report { promised: Epoch { counter: 6, ..EPOCH }, ..report });
    let cases: [(&str, Reports, u64, bool); 7] = [
        ("all is well", &[leading(&[0, 1, 2]), following(), following()], 0, false),
        ("only the operator has lost the leader", &[None, following(), following()], 0, false),
        ("W voters may still be with it", &[None, following(), adrift()], 0, false),
        ("E voters have lost it", &[None, adrift(), adrift()], 0, true),
        ("a voter has promised a later epoch", &[leading(&[0, 1]), following(), promised_later], 0, true),
        ("it is stalled, and others could commit", &[leading(&[0]), adrift(), adrift()], 1, true),
        ("it is stalled, and so would anyone be", &[leading(&[0]), None, None], 1, false),
    ];
    for (case, reports, stalled_for, expected) in cases {
        let scene = Scene::new(reports);
        let is_due = election::is_due(&scene.view(0), view::leader(&scene.reports), Duration::from_secs(stalled_for));
        assert_eq!(is_due, expected, "{case}");
    }
}

#[test]
fn the_winner_ranks_as_high_as_an_election_quorum() {
    use Durability::{Disk, Replicated};
    let too_few = Blocker::NoElectionQuorum { reached: 1, needed: 2 };
    let cases: [(&str, Reports, _, _); 10] = [
        ("the preferred leader among equals", &[fenced(1, 9), fenced(1, 9), fenced(1, 9)], Disk, Ok((0, false))),
        ("the longer log", &[None, fenced(1, 8), fenced(1, 9)], Disk, Ok((2, false))),
        ("the later epoch before the longer log", &[None, fenced(1, 9), fenced(2, 3)], Disk, Ok((2, false))),
        ("no need to outrank all", &[fenced(1, 8), fenced(1, 7), fenced(1, 9)], Disk, Ok((0, false))),
        ("one answer so far", &[None, fenced(1, 9), report(Standing::Fencing)], Disk, Err(Blocker::Electing)),
        ("a wiped replica has no vote", &[None, fenced(1, 9), wiped()], Disk, Err(too_few)),
        ("a suspect that others vouch for", &[suspect(1, 9), fenced(1, 9), fenced(1, 8)], Disk, Ok((0, false))),
        ("suspects under Disk", &[suspect(1, 7), suspect(1, 9), fenced(1, 8)], Disk, Err(Blocker::Suspects)),
        ("suspects, and a voter away", &[None, suspect(1, 9), fenced(1, 8)], Replicated, Err(Blocker::Suspects)),
        ("suspects, and all heard", &[suspect(1, 7), suspect(1, 9), fenced(1, 8)], Replicated, Ok((1, true))),
    ];
    for (case, reports, durability, expected) in cases {
        let mut scene = Scene::new(reports);
        scene.group.durability = durability;
        let winner = election::decide(&scene.view(0), EPOCH, Preference::default());
        assert_eq!(winner.map(|winner| (winner.member.node.0, winner.possible_loss)), expected, "{case}");
    }
}

#[test]
fn the_winner_is_given_the_highest_floor_of_the_latest_leader() {
    let with_floor = |(counter, floor)| {
        let (rank, floor) = (Rank::default(), (Epoch { counter, ..EPOCH }, Offset(floor)));
        report(Standing::Fenced { rank, kafka_epoch: 0, floor })
    };
    for (floors, expected) in [([(2, 3), (2, 7), (2, 5)], 7), ([(2, 3), (1, 7), (2, 5)], 5)] {
        let scene = Scene::new(&floors.map(with_floor));
        let winner = election::decide(&scene.view(0), EPOCH, Preference::default()).unwrap();
        assert!(
            matches!(winner.appointment, Command::Appoint { floor, .. } if floor == Offset(expected)),
            "{floors:?}"
        );
    }
}

#[test]
fn only_a_first_election_waits_long_for_the_preferred_leader() {
    for (synced, decided_after) in [(0, 2), (1, 1)] {
        let scene = Scene::new(&[report(Standing::Fencing), fenced(synced, 0), fenced(synced, 0)]);
        let (mut steward, mut epoch) = (Steward::default(), Epoch { counter: EPOCH.counter - 1, ..EPOCH });
        let appoints = |&seconds: &u64| {
            let mut bequests = BTreeMap::new();
            let mut desk = Desk::new(&mut epoch, &mut bequests, Patience::default());
            assert_eq!(steward.tend(&scene.view(seconds), &mut desk), Err(Blocker::Electing));
            desk.commands.iter().any(|(_, command)| matches!(command, Command::Appoint { .. }))
        };
        assert_eq!((0..5).find(appoints), Some(decided_after));
    }
}

#[test]
fn a_group_is_founded_on_empty_replicas() {
    let cases: [(&str, Reports, u64, _); 5] = [
        ("all have reported", &[newborn(), newborn(), newborn()], 0, Ok(voters(&[0, 1, 2]))),
        ("a node may yet come", &[newborn(), newborn(), None], 9, Err(Blocker::Founding)),
        ("it is given up", &[newborn(), newborn(), None], 10, Ok(voters(&[0, 1]))),
        ("fewer than min_in_sync", &[newborn(), None, None], 10, Err(Blocker::Founding)),
        ("a replica has a past", &[newborn(), newborn(), adrift()], 0, Err(Blocker::UnknownData)),
    ];
    for (case, reports, seconds, expected) in cases {
        let scene = Scene::new(reports);
        let now = scene.view(seconds).now;
        assert_eq!(membership::found(&scene.group, &scene.reports, &scene.nodes, now), expected, "{case}");
    }
}

#[test]
fn a_new_group_does_not_wait_for_a_node_that_was_lost() {
    let mut scene = Scene::new(&[newborn(), newborn(), None]);
    scene.nodes.insert(NodeId(2), Contact::Down { since: Moment(0), was_up: true, refusal: None });
    assert_eq!(membership::found(&scene.group, &scene.reports, &scene.nodes, Moment(0)), Ok(voters(&[0, 1])));
}

#[test]
fn voters_leave_for_cause_and_never_below_min_in_sync() {
    let cases: [(&str, Reports, (u64, u64), _); 7] = [
        ("all is well", &[leading(&[0, 1, 2]), following(), following()], (900, 0), None),
        ("a short absence", &[leading(&[0, 1]), following(), None], (299, 0), None),
        ("a long absence", &[leading(&[0, 1]), following(), None], (300, 0), Some(voters(&[0, 1]))),
        ("two long absences", &[leading(&[0]), None, None], (300, 9), None),
        ("a laggard", &[leading(&[0, 1]), following(), following()], (900, 0), None),
        ("one that stalls commits", &[leading(&[0, 1]), following(), following()], (0, 1), Some(voters(&[0, 1]))),
        ("a wiped disk", &[leading(&[0, 1]), following(), wiped()], (0, 0), Some(voters(&[0, 1]))),
    ];
    for (case, reports, (seconds, stalled_for), expected) in cases {
        let (scene, stalled_for) = (Scene::new(reports), Duration::from_secs(stalled_for));
        let leader = view::leader(&scene.reports).unwrap();
        let wanted = membership::wanted(&scene.view(seconds), leader, stalled_for, Patience::default());
        assert_eq!(wanted, expected, "{case}");
    }
}

#[test]
fn a_moved_replica_keeps_its_vote_until_its_successor_has_caught_up() {
    for (caught_up, expected) in [(&[0, 1, 2][..], None), (&[0, 1, 2, 3], Some(voters(&[0, 1, 3])))] {
        let mut scene = Scene::new(&[leading(caught_up), following(), following(), following()]);
        scene.group.replicas = [0, 1, 3].map(NodeId).into();
        let (view, leader) = (scene.view(0), view::leader(&scene.reports).unwrap());
        assert_eq!(membership::wanted(&view, leader, Duration::ZERO, Patience::default()), expected);
        assert_eq!(membership::surplus(&view).count(), 0);
    }
}

#[test]
fn a_moving_group_hands_over_at_once_but_only_after_its_copies_and_not_again_soon() {
    let cases: [(&[u32], &[u32], &[u64]); 3] =
        [(&[1, 0, 2], &[], &[30]), (&[1, 0, 2], &[0, 1, 2], &[0, 3, 9, 30]), (&[1, 2, 3], &[0, 1, 2], &[])];
    for (replicas, moved_from, expected) in cases {
        let mut scene = Scene::new(&[leading(&[0, 1, 2]), following(), following(), following()]);
        [scene.group.replicas, scene.group.moved_from] =
            [replicas, moved_from].map(|nodes| nodes.iter().copied().map(NodeId).collect());
        let (mut steward, mut epoch) = (Steward::default(), EPOCH);
        let hands_over = |&seconds: &u64| {
            let mut bequests = BTreeMap::new();
            let mut desk = Desk::new(&mut epoch, &mut bequests, Patience::default());
            assert_eq!(steward.tend(&scene.view(seconds), &mut desk), Ok(()));
            desk.commands.iter().any(|(_, command)| matches!(command, Command::HandOver { .. }))
        };
        assert_eq!(
            [0, 2, 3, 8, 9, 20, 30].into_iter().filter(hands_over).collect::<Vec<_>>(),
            expected,
            "to {replicas:?}"
        );
    }
}

#[test]
fn a_node_is_not_counted_as_down_while_all_are() {
    let at = |seconds| Moment(0) + Duration::from_secs(seconds);
    let mut coordinator = Coordinator::new(ClusterId(1), Patience::default());
    coordinator.nodes = Scene::new(&[None, None, None]).nodes;
    for (node, second) in [(0, 600), (1, 610)] {
        let welcome = Welcome { pages: [].into(), edits: [].into(), peers: [].into(), reports: Vec::new() };
        coordinator.heard(NodeId(node), ToOperator::Welcome(welcome), at(second));
    }
    coordinator.step(at(615));
    assert_eq!(coordinator.observe().nodes[&NodeId(2)].down_for, Duration::from_secs(15));
}
