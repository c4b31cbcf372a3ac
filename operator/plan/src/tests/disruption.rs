//! Which Pod may go, for a rollout or a drain, and what a pause holds back.

use super::*;
use crate::balance::{self, Scene};
use crate::disruption::{Presence, Risk, Runner, Standing, fragile, standings};
use crate::rollout::{Step, budget, next_step};

const CLUSTER: &str = "StorageCluster demo nodes: 3";

/// Each node is given as words that say how it differs from a healthy one. Topic `one` has its only copy on node 0.
/// A node that is `lagging` is so in every group that it shares.
fn judged(nodes: &[&str]) -> Vec<Standing> {
    let mut world = World::settled(&[CLUSTER, "Topic one partitions: 1, replication: {replicas: 1}"]);
    let sole = catalog::Group { replicas: vec![NodeId(0)], ..world.partitions("one")[0].clone() };
    world.catalog.apply(Edit::PutGroup(sole));
    let mut observation = world.healthy();
    let mut runners = Vec::new();
    for (ordinal, words) in (0..).zip(nodes) {
        let has = |word| words.split(' ').any(|it| it == word);
        let slot = Slot { id: NodeId(ordinal), pool: "default".into(), ordinal };
        if has("lagging") {
            let shared = observation.groups.values_mut().filter(|health| health.in_sync.len() > 1);
            shared.for_each(|health| health.in_sync.retain(|&id| id != slot.id));
        }
        let presences = [
            ("gone", Presence::Gone),
            ("down", Presence::Down),
            ("unreached", Presence::Unreached),
            ("arriving", Presence::Arriving),
            ("steady", Presence::Steady),
        ];
        runners.push(Runner {
            name: slot.name("demo"),
            slot,
            presence: presences.into_iter().find(|(word, _)| has(word)).map_or(Presence::Rested, |it| it.1),
            is_cordoned: has("cordoned"),
            is_outdated: has("old"),
            is_unproven: has("old") || has("unproven"),
            awaits_remount: has("grown"),
            is_volume_going: has("doomed"),
            fault: has("failing").then(|| "fails".to_owned()),
        });
    }
    standings(runners, &observation)
}

#[test]
fn a_rollout_takes_one_pod_at_a_time_and_stops_at_a_bad_one() {
    let cases: [(&[&str], &str); 22] = [
        (&["", "", ""], "done"),
        (&["", "", "down failing"], "done"),
        (&["old", "old", "old"], "restart demo-2"),
        (&["old", "old", "old cordoned"], "restart demo-1"),
        (&["old", "", ""], "restart demo-0"),
        (&["", "grown", ""], "restart demo-1"),
        // Leaders may still count the earlier process as caught up.
        (&["old", "old", "gone"], "wait"),
        (&["old", "old", "arriving"], "wait"),
        (&["old", "old", "steady"], "wait"),
        (&["old", "old", "lagging"], "wait"),
        (&["", "", "unproven lagging"], "wait"),
        // A new operator, and one that is cut off.
        (&["old arriving", "old arriving", "old arriving"], "wait"),
        (&["old unreached", "old unreached", "old unreached"], "wait"),
        (&["old", "old", "down failing"], "stuck"),
        // The fourth node holds nothing, as when its replicas have been rebuilt elsewhere.
        (&["old", "old", "old", "down failing"], "stuck"),
        (&["old down", "old", "down failing"], "stuck"),
        (&["", "", "old down failing"], "restart demo-2"),
        (&["old", "old unreached", "old"], "restart demo-1"),
        (&["old down failing", "old down failing", "down failing"], "restart demo-1"),
        (&["old lagging", "old", "old"], "restart demo-0"),
        (&["doomed", "doomed", ""], "restart demo-1"),
        (&["doomed", "", ""], "stuck"),
    ];
    for (nodes, expected) in cases {
        let standings = judged(nodes);
        let step = match next_step(&standings, false) {
            Step::Done => "done".to_owned(),
            Step::Restart(runner) => format!("restart {}", runner.name),
            Step::Wait(_) => "wait".to_owned(),
            Step::Stuck(_) => "stuck".to_owned(),
            Step::Paused => "paused".to_owned(),
        };
        assert_eq!(step, expected, "given {nodes:?}");
        assert_eq!(next_step(&standings, true), if expected == "done" { Step::Done } else { Step::Paused });
    }
}

#[test]
fn the_budget_opens_only_while_any_guarded_pod_may_go() {
    let cases: [(&[&str], &[u32], bool); 10] = [
        (&["", "", "steady"], &[0, 1, 2], true),
        (&["", "", "gone"], &[0, 1], false),
        (&["", "", "arriving"], &[0, 1], false),
        (&["", "", "lagging"], &[0, 1], false),
        (&["", "lagging", "down"], &[0, 1], false),
        (&["", "lagging", "lagging"], &[0, 1, 2], false),
        (&["unreached", "unreached", "unreached"], &[0, 1, 2], false),
        (&["", "", "", "down"], &[0, 1, 2], true),
        (&["", "doomed", ""], &[0, 1, 2], true),
        (&["doomed", "", ""], &[0, 1, 2], false),
    ];
    for (nodes, guarded, is_open) in cases {
        let budget = budget(&judged(nodes));
        assert_eq!(
            (budget.guarded.iter().map(|id| id.0).collect(), budget.is_open),
            (guarded.to_vec(), is_open),
            "{nodes:?}"
        );
    }
}

#[test]
fn a_volume_is_given_up_only_if_its_groups_commit_without_it() {
    let needed = |owner: &str| Err(Risk::Needed { owner: owner.to_owned() });
    assert_eq!(judged(&["", "", "down"])[2].may_lose, Ok(()));
    assert_eq!(judged(&["down", "", ""])[0].may_lose, needed("one"));
    for other in ["lagging", "arriving", "unreached", "down"] {
        assert!(matches!(judged(&["", other, "down"])[2].may_lose, Err(Risk::Needed { .. })), "{other}");
    }
    assert_eq!(judged(&["", "", "", "down"])[3].may_lose, Err(Risk::Unknown));
    let runners = judged(&["", "", "down"]).into_iter().map(|node| node.runner).collect();
    let halted = Observation { halted: Some("restored".into()), ..World::settled(&[CLUSTER]).healthy() };
    assert!(standings(runners, &halted).iter().all(|node| node.may_lose.is_err() && !node.is_caught_up));
}

#[test]
fn a_topic_in_the_bin_keeps_its_volume_while_it_has_a_leader() {
    let world = World::settled(&[CLUSTER, "Topic one partitions: 1, replication: {replicas: 1}"]);
    let sole = world.partitions("one")[0].clone();
    let mut observation = world.healthy();
    observation.catalog.apply(Edit::BinTopic("one".into(), sole.id.owner, catalog::Deletion::UNDATED));
    let may_lose = |observation: &Observation| {
        let runners = judged(&["", "", ""]).into_iter().map(|node| node.runner).collect();
        standings(runners, observation)[sole.replicas[0].0 as usize].may_lose.clone()
    };
    assert_eq!(may_lose(&observation), Err(Risk::Needed { owner: "one".into() }));
    observation.groups.remove(&sole.id);
    assert_eq!(may_lose(&observation), Ok(()));
}

#[test]
fn what_needs_all_its_copies_is_named() {
    let topics =
        ["Topic one replication: {replicas: 1}", "Topic all replication: {minInSync: 3}", "Topic t partitions: 1"];
    assert_eq!(fragile(&World::settled(&[&[CLUSTER], &topics[..]].concat()).catalog), ["all", "one"].into());
}

#[test]
fn a_pause_holds_scaling_back_and_still_makes_topics() {
    for spec in ["nodes: 6", "nodes: 3", "nodes: 4, shards: 2", "nodes: 4, pools: [{name: us, nodes: 1}]"] {
        let mut world = World::settled(&["StorageCluster demo nodes: 4, pools: [{name: eu, nodes: 1}]"]);
        let sizes =
            |catalog: &Catalog| (catalog.nodes().count(), catalog.shards().filter(|it| !it.is_draining).count());
        world.declare(&[&format!("StorageCluster demo paused: true, {spec}"), "Topic t partitions: 1"]);
        world.declared.heed_pause(&world.catalog);
        world.apply(&[]);
        assert_eq!((sizes(&world.catalog), world.partitions("t").len()), ((5, 4), 1), "{spec}");
        let status = crate::assess(&world.declared, &world.healthy(), 0);
        let cluster = &status.resources[0];
        assert!(cluster.is("Paused") && cluster.is("Ready") && status.nodes.iter().all(|node| !node.leaving));
        assert_eq!(cluster.condition("Applied").unwrap().reason, "Paused");
    }
}

#[test]
fn a_pause_holds_a_rebuild_back() {
    for is_paused in [false, true] {
        let world = World::settled(&[&format!("StorageCluster demo nodes: 4, paused: {is_paused}")]);
        let mut observation = world.healthy();
        observation
            .nodes
            .insert(NodeId(3), NodeHealth { down_for: Duration::from_secs(3600), ..NodeHealth::default() });
        let scene =
            Scene { declared: &world.declared, catalog: &observation.catalog, observation: &observation, now: 0 };
        assert_eq!(balance::round(&scene).edits.is_empty(), is_paused);
    }
}
