//! Leaders and the nodes that are stopping or shunned.

use ballast_control::messages::Vitals;

use super::*;

impl Scene {
    fn with(mut self, stopping: &[u32], shunned: &[u32]) -> Self {
        for node in stopping {
            let agent = self.nodes.get_mut(&NodeId(*node)).and_then(Contact::agent).unwrap();
            agent.vitals = Vitals { is_stopping: true, ..Vitals::default() };
        }
        Self { shunned: shunned.iter().copied().map(NodeId).collect(), ..self }
    }

    /// The heir that a new steward orders a hand-over to at once.
    fn first_heir(&self, bequests: &mut crate::coordinator::stops::Bequests) -> Option<u32> {
        let mut epoch = EPOCH;
        let mut desk = Desk::new(&mut epoch, bequests, Patience::default());
        assert_eq!(Steward::default().tend(&self.view(0), &mut desk), Ok(()));
        desk.commands.iter().find_map(|(_, command)| match command {
            Command::HandOver { heir, .. } => Some(heir.node.0),
            _ => None,
        })
    }
}

#[test]
fn a_leader_moves_only_to_a_better_node() {
    type Nodes<'a> = &'a [u32];
    // Node 0 leads. The columns are the replicas, and the nodes that are caught up, stopping and shunned.
    let cases: [(&str, [Nodes; 4], Nodes); 12] = [
        ("all is well", [&[0, 1, 2], &[0, 1, 2], &[], &[]], &[]),
        ("it stops", [&[0, 1, 2], &[0, 1, 2], &[0], &[]], &[1, 2]),
        ("it stops, and another is preferred", [&[2, 0, 1], &[0, 1, 2], &[0], &[]], &[2]),
        ("it stops, and one lags", [&[0, 1, 2], &[0, 2], &[0], &[]], &[2]),
        ("two stop", [&[1, 0, 2], &[0, 1, 2], &[0, 1], &[]], &[2]),
        ("all stop", [&[1, 0, 2], &[0, 1, 2], &[0, 1, 2], &[]], &[]),
        ("it stops, and one is shunned", [&[1, 0, 2], &[0, 1, 2], &[0], &[1]], &[2]),
        ("it stops, and the others are shunned", [&[0, 1, 2], &[0, 1, 2], &[0], &[1, 2]], &[1, 2]),
        ("it is shunned", [&[0, 1, 2], &[0, 1, 2], &[], &[0, 1]], &[2]),
        ("all are shunned", [&[1, 0, 2], &[0, 1, 2], &[], &[0, 1, 2]], &[]),
        ("the preferred one is shunned", [&[1, 0, 2], &[0, 1, 2], &[], &[1]], &[]),
        ("its replica moves away, and the rest are shunned", [&[1, 2], &[0, 1, 2], &[], &[1, 2]], &[1, 2]),
    ];
    for (case, [replicas, caught_up, stopping, shunned], expected) in cases {
        let mut scene = Scene::new(&[leading(caught_up), following(), following()]).with(stopping, shunned);
        scene.group.replicas = replicas.iter().copied().map(NodeId).collect();
        let heirs = election::heirs(&scene.view(0), view::leader(&scene.reports).unwrap());
        assert_eq!(heirs.iter().map(|heir| heir.node.0).collect::<Vec<_>>(), expected, "{case}");
    }
}

#[test]
fn the_groups_of_a_stopping_or_shunned_node_go_at_once_to_each_heir_in_turn() {
    for (stopping, shunned) in [(&[0][..], &[][..]), (&[], &[0])] {
        let scene = Scene::new(&[leading(&[0, 1, 2]), following(), following()]).with(stopping, shunned);
        let mut bequests = BTreeMap::new();
        assert_eq!([(); 4].map(|()| scene.first_heir(&mut bequests)), [1, 2, 1, 2].map(Some));
    }
}

#[test]
fn a_stopping_or_shunned_node_wins_only_if_no_better_one_can() {
    let (equal, ahead) = ([fenced(1, 9), fenced(1, 9), fenced(1, 9)], [fenced(1, 9), fenced(1, 8), None]);
    let cases: [(Reports, &[u32], &[u32], _, u32); 7] = [
        (&equal, &[0], &[], None, 1),
        (&equal, &[0], &[1], None, 2),
        (&equal, &[0], &[1, 2], None, 1),
        (&equal, &[1], &[], Some(1), 0),
        (&equal, &[], &[1], Some(1), 1),
        (&ahead, &[0], &[], None, 0),
        (&ahead, &[], &[0], None, 0),
    ];
    for (reports, stopping, shunned, heir, expected) in cases {
        let scene = Scene::new(reports).with(stopping, shunned);
        let winner = election::decide(&scene.view(0), EPOCH, Preference { heir: heir.map(member), avoid: None });
        assert_eq!(winner.unwrap().member, member(expected), "{stopping:?} stop, {shunned:?} are shunned, {heir:?}");
    }
}

#[test]
fn a_leader_leaves_a_full_disk_at_once_but_not_for_another() {
    for (full, expected) in [(&[0][..], Some(1)), (&[0, 1], Some(2)), (&[0, 1, 2], None), (&[1], None)] {
        let mut scene = Scene::new(&[leading(&[0, 1, 2]), following(), following()]);
        for node in full {
            scene.nodes.get_mut(&NodeId(*node)).and_then(Contact::agent).unwrap().vitals.is_full = true;
        }
        assert_eq!(scene.first_heir(&mut BTreeMap::new()), expected, "{full:?} are full");
        let mut moving = Scene::new(&[leading(&[0, 1, 2]), following(), following(), following()]);
        moving.nodes.extend(std::mem::take(&mut scene.nodes));
        moving.group.replicas = [0, 1, 2, 3].map(NodeId).into();
        let heirs = election::heirs(&moving.view(0), view::leader(&moving.reports).unwrap());
        assert_eq!(heirs.first().map(|heir| heir.node.0), expected, "{full:?} are full during a move");
    }
}
