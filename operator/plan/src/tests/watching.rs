//! Consumer lag, and the figures for Prometheus.

use std::sync::Arc;

use ballast_control::messages::Commits;
use ballast_control::metrics::{Sheet, text};
use ballast_control::{GroupId, Offset};

use super::*;
use crate::status::measure;

fn world() -> World {
    World::settled(&["StorageCluster demo nodes: 4", "Topic orders partitions: 2"])
}

fn partition(world: &World, index: u32) -> GroupId {
    world.catalog.topic("orders").unwrap().group(index)
}

fn commit(observation: &mut Observation, node: u32, group: &str, offsets: Vec<(GroupId, Offset)>) {
    let commits = &mut observation.nodes.get_mut(&NodeId(node)).unwrap().commits;
    Arc::make_mut(commits).push(Commits { group: group.to_owned(), members: 1, offsets });
}

fn figure(world: &World, observation: &Observation, series: &str) -> Option<f64> {
    let mut sheet = Sheet::default();
    measure(&mut sheet, &crate::status(&world.declared, observation), observation);
    text(sheet).lines().find_map(|line| line.strip_prefix(&format!("ballast_{series} "))?.parse().ok())
}

#[test]
fn lag_counts_each_known_partition_once() {
    let world = world();
    let (first, second, deleted) =
        (partition(&world, 0), partition(&world, 1), GroupId { owner: OwnerId(1), index: 0 });
    let cases = [
        ("both behind", vec![(0, first, 4), (0, second, 9)], 7),
        ("ahead of the reported end", vec![(0, first, 12), (0, second, 9)], 1),
        ("reported by two coordinators", vec![(0, first, 8), (1, first, 3)], 2),
        ("of a deleted topic", vec![(0, deleted, 0)], 0),
    ];
    for (case, commits, lag) in cases {
        let mut observation = world.healthy();
        observation.groups.values_mut().for_each(|health| health.end = Some(Offset(10)));
        for (node, partition, offset) in commits {
            commit(&mut observation, node, "billing", vec![(partition, Offset(offset))]);
        }
        let groups = crate::status(&world.declared, &observation).consumer_groups;
        assert_eq!(groups.iter().map(|group| group.lag).collect::<Vec<_>>(), [lag], "{case}");
    }
}

#[test]
fn of_very_many_groups_with_long_names_those_furthest_behind_are_listed() {
    let world = world();
    let mut observation = world.healthy();
    observation.groups.values_mut().for_each(|health| health.end = Some(Offset(1000)));
    for number in 0..600 {
        let name = format!("{}{number}", "é".repeat(1000));
        commit(&mut observation, 0, &name, vec![(partition(&world, 0), Offset(1000 - number))]);
    }
    let groups = crate::status(&world.declared, &observation).consumer_groups;
    assert_eq!((groups[0].lag, groups[499].lag), (599, 100));
    assert_eq!(groups.iter().map(|it| &it.name).filter(|name| name.len() < 300).collect::<BTreeSet<_>>().len(), 500);
    assert_eq!(figure(&world, &observation, r#"omitted_names{kind="consumer_group"}"#), Some(100.0));
}

#[test]
fn a_lost_replica_counts_as_under_replication_and_a_move_does_not() {
    let world = world();
    let group = world.catalog.group(partition(&world, 0)).unwrap();
    let spare = (0..4).map(NodeId).find(|node| !group.replicas.contains(node)).unwrap();
    let cases = [(3, false, [0, 0, 0]), (3, true, [0, 0, 0]), (2, false, [1, 1, 0]), (1, false, [1, 0, 1])];
    for (in_sync, is_growing, expected) in cases {
        let mut observation = world.healthy();
        observation.groups.get_mut(&group.id).unwrap().in_sync.truncate(in_sync);
        if is_growing {
            let grown = group.moved_to([&group.replicas[..], &[spare]].concat(), 2, group.placer);
            observation.catalog.apply(Edit::PutGroup(grown));
        }
        let counts = ["under_replicated", "at_min_in_sync", "below_min_in_sync"]
            .map(|name| figure(&world, &observation, &format!(r#"groups_{name}{{kind="partition"}}"#)).unwrap() as u8);
        assert_eq!(counts, expected, "{in_sync} in sync, growing: {is_growing}");
    }
}

#[test]
fn a_topics_records_are_shown_only_once_every_end_is_known() {
    let world = world();
    let mut observation = world.healthy();
    let shown = [0, 1].map(|index| {
        observation.groups.get_mut(&partition(&world, index)).unwrap().end = Some(Offset(5));
        figure(&world, &observation, r#"topic_written_records{topic="orders"}"#)
    });
    assert_eq!(shown, [None, Some(10.0)]);
}
