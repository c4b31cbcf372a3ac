//! Groups whose quorum is gone.

use ballast_control::catalog::Recovery;

use super::*;
use crate::coordinator::stranding::stranding;

const RECOVERY: Recovery = Recovery { epoch: Epoch { counter: 7, ..EPOCH }, kafka_epoch: 1_000_000, order: 1, seal: 1 };

fn holding(synced: u64, end: u64) -> Option<Report> {
    let rank = Some(Rank { synced: Epoch { counter: synced, ..EPOCH }, end: Offset(end) });
    adrift().map(|report| Report { rank, ..report })
}

fn recovered(scene: &mut Scene, keeper: u32) -> GroupView<'_> {
    scene.group.recovery = Some(RECOVERY);
    GroupView { quorum: Quorum::settled(Membership::new([member(keeper)], 1)), ..scene.view(0) }
}

#[test]
fn a_stranded_group_names_its_absent_voters_and_its_best_copy() {
    let doubted = |report: Option<Report>| report.map(|report| Report { suspect: true, ..report });
    type Expected<'a> = Option<(&'a [u32], &'a [u32], Option<u64>)>;
    let cases: [(&str, Reports, u64, Expected); 7] = [
        ("two may be restarting", &[holding(1, 9), None, None], 4, None),
        ("two are down", &[holding(1, 9), None, None], 5, Some((&[1, 2], &[0], Some(9)))),
        ("two were wiped", &[wiped(), holding(1, 9), wiped()], 0, Some((&[0, 2], &[1], Some(9)))),
        ("all were wiped", &[wiped(), wiped(), wiped()], 0, Some((&[0, 1, 2], &[], None))),
        ("a copy with no vote", &[holding(1, 9), None, None, holding(2, 4)], 5, Some((&[1, 2], &[3, 0], Some(4)))),
        ("a suspect is ahead", &[holding(1, 8), doubted(holding(1, 9)), wiped()], 0, Some((&[2], &[1, 0], Some(9)))),
        ("a suspect is level", &[doubted(holding(1, 9)), holding(1, 9), wiped()], 0, Some((&[2], &[1, 0], Some(9)))),
    ];
    let nodes = |ids: &[u32]| ids.iter().copied().map(NodeId).collect::<Vec<_>>();
    for (case, reports, seconds, expected) in cases {
        let found = stranding(&Scene::new(reports).view(seconds)).map(|it| (it.absent, it.survivors, it.end));
        assert_eq!(found, expected.map(|(absent, kept, end)| (nodes(absent), nodes(kept), end.map(Offset))), "{case}");
    }
}

#[test]
fn a_node_that_another_agent_reaches_is_not_lost() {
    let mut scene = Scene::new(&[holding(1, 9), None, None]);
    scene.nodes.get_mut(&NodeId(0)).and_then(Contact::agent).unwrap().peers.insert(NodeId(2));
    assert_eq!(stranding(&scene.view(60)), None);
}

#[test]
fn a_seal_changes_with_the_kept_copy_and_with_each_recovery_but_not_as_wiped_nodes_return() {
    let seal = |scene: &Scene| stranding(&scene.view(60)).unwrap().seal;
    let mut scene = Scene::new(&[holding(1, 9), None, None]);
    let first = seal(&scene);
    assert_eq!(seal(&Scene::new(&[holding(1, 9), wiped(), None])), first);
    assert_ne!(seal(&Scene::new(&[holding(2, 9), None, None])), first);
    scene.group.recovery = Some(RECOVERY);
    assert_ne!(seal(&scene), first);
}

#[test]
fn the_kept_copy_leads_with_a_leap_in_kafkas_epoch_and_is_forgiven_only_once() {
    let cases: [(&str, Reports, _); 4] = [
        ("a sound copy", &[fenced(1, 9), fenced(2, 20), fenced(2, 20)], Ok((true, 1_000_000))),
        ("a suspect", &[suspect(1, 9), None, None], Ok((true, 1_000_000))),
        ("it has led since", &[fenced(1_000_008, 9), None, None], Ok((false, 1_000_008))),
        ("a suspect that has led since", &[suspect(8, 9), None, None], Err(Blocker::Suspects)),
    ];
    for (case, reports, expected) in cases {
        let winner = election::decide(&recovered(&mut Scene::new(reports), 0), EPOCH, Preference::default());
        let outcome = winner.map(|winner| match winner.appointment {
            Command::Appoint { kafka_epoch, .. } if winner.member == member(0) => (winner.possible_loss, kafka_epoch),
            other => panic!("{case}: {other:?} to {:?}", winner.member),
        });
        assert_eq!(outcome, expected, "{case}");
    }
}

#[test]
fn old_voters_that_return_with_a_leader_are_fenced_and_elect_nobody() {
    let mut scene = Scene::new(&[leading(&[0, 1]), following(), None]);
    let (mut steward, mut epoch, mut bequests) = (Steward::default(), RECOVERY.epoch, BTreeMap::new());
    let mut desk = Desk::new(&mut epoch, &mut bequests, Patience::default());
    assert_eq!(steward.tend(&recovered(&mut scene, 2), &mut desk), Err(Blocker::Electing));
    let fences = [0, 1].map(|node| (member(node), Command::Fence { epoch: RECOVERY.epoch }));
    assert_eq!(desk.commands, fences);

    let mut scene = Scene::new(&[fenced(1, 9), fenced(1, 9), None]);
    let waiting = steward.tend(&recovered(&mut scene, 2), &mut desk);
    assert_eq!((waiting, desk.commands), (Err(Blocker::NoElectionQuorum { reached: 0, needed: 1 }), fences.into()));
}
