use ballast_control::NodeId;

use super::*;

fn ids(cluster: &str, catalog: &Catalog, started: &[Slot], numbering: Numbering) -> String {
    let Resource::StorageCluster(cluster) = resource(&format!("StorageCluster demo {cluster}")) else { unreachable!() };
    let slots = node_slots(&cluster.spec, catalog, started, numbering);
    slots.iter().map(|slot| format!("{}={}", slot.name("n"), slot.id)).collect::<Vec<_>>().join(" ")
}

#[test]
fn ids_survive_changes_to_the_pools() {
    let world = World::settled(&["StorageCluster demo nodes: 1, pools: [{name: eu, nodes: 2}]"]);
    let cases = [
        ("nodes: 1, pools: [{name: us, nodes: 1}, {name: eu, nodes: 2}]", "n-0=0 n-eu-0=1 n-eu-1=2 n-us-0=3"),
        ("nodes: 4, pools: [{name: eu, nodes: 3}]", "n-0=0 n-eu-0=1 n-eu-1=2 n-3=3 n-1=4 n-2=5 n-eu-2=6"),
        ("nodes: 1, pools: [{name: us, nodes: 1}]", "n-0=0 n-eu-0=1 n-eu-1=2 n-us-0=3"),
    ];
    for (cluster, expected) in cases {
        assert_eq!(ids(cluster, &world.catalog, &[], Numbering::Dense), expected, "given {cluster}");
    }
}

#[test]
fn apart_leaves_the_default_pool_room_and_keeps_started_nodes() {
    let cluster = "nodes: 2, pools: [{name: us, nodes: 1}, {name: eu, nodes: 1}]";
    let started = |pool: &str| [Slot { id: NodeId(1000), pool: pool.to_owned(), ordinal: 0 }];
    let cases = [("eu", "n-0=0 n-1=1 n-eu-0=1000 n-us-0=1001"), ("gone", "n-0=0 n-1=1 n-us-0=1001 n-eu-0=1002")];
    for (pool, expected) in cases {
        assert_eq!(ids(cluster, &Catalog::default(), &started(pool), Numbering::Apart), expected);
    }
}
